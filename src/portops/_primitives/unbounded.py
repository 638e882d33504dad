"""Floating-point arrays with their exponents held apart, so that they never leave the range."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from portops._core import Array, Namespace
from portops._primitives.formats import float_format
from portops._primitives.scaling import unit_of


def _has_frexp(xp: Namespace, x: Array) -> bool:
    """Tell whether the library has C's `frexp` and `ldexp`, right over the whole range."""
    return xp._backend.has_frexp and xp._info(x.dtype).kind == "real"


def _ldexp(xp: Namespace, x: Array, exponent: Array) -> Array:
    """Return ``x * 2 ** exponent``, for a whole `exponent` and an `x` or a result near 1."""
    if _has_frexp(xp, x):
        return xp.native.ldexp(x, exponent.clip(-4096, 4096).astype(np.intc))
    limit = -1.5 * float_format(xp, x)[1]
    exponent = xp.minimum(xp.maximum(exponent, -limit), limit)
    half = xp.floor(0.5 * exponent)
    for part in (half, exponent - half):  # no library promises that its powers of 2 are exact
        x = x * unit_of(xp, 1.5 * xp.exp(part * math.log(2)))
    return x


def _split(xp: Namespace, x: Array) -> tuple[Array, Array]:
    """Return a mantissa near 1, and the whole exponent that goes with it."""
    if _has_frexp(xp, x):
        mantissa, exponent = xp.native.frexp(x)
        return mantissa, exponent.astype(x.dtype)
    size = xp.maximum(xp.abs(xp.real(x)), xp.abs(xp.imag(x)))
    exponent = xp.round(xp.log(xp.where(size == 0, 1.0, size)) * (1 / math.log(2)))
    exponent = xp.where(xp.isfinite(exponent), exponent, 0.0)
    return _ldexp(xp, x, -exponent), exponent


class Unbounded:
    """The array ``mantissa * 2 ** exponent``, or just `mantissa` if `exponent` is None.

    With `zero_wins`, zero times an infinity or a NaN is zero, as in the chain rule.
    """

    def __init__(
        self, xp: Namespace, mantissa: Array, exponent: Array | None, zero_wins: bool
    ) -> None:
        self.xp, self.mantissa, self.exponent, self.zero_wins = xp, mantissa, exponent, zero_wins

    def _normalized(self, mantissa: Array, exponent: Array) -> Unbounded:
        mantissa, shift = _split(self.xp, mantissa)
        return Unbounded(self.xp, mantissa, exponent + shift, self.zero_wins)

    def __mul__(self, other: Unbounded) -> Unbounded:
        multiply = self.xp.chain if self.zero_wins else self.xp.multiply
        product = multiply(self.mantissa, other.mantissa)
        if self.exponent is None:
            return Unbounded(self.xp, product, None, self.zero_wins)
        return self._normalized(product, self.exponent + other.exponent)

    def __add__(self, other: Unbounded) -> Unbounded:
        xp = self.xp
        if self.exponent is None:
            return Unbounded(xp, self.mantissa + other.mantissa, None, self.zero_wins)
        leads = (other.mantissa == 0) | ((self.exponent > other.exponent) & (self.mantissa != 0))
        top = xp.where(leads, self.exponent, other.exponent)
        first, second = (_ldexp(xp, x.mantissa, x.exponent - top) for x in (self, other))
        return self._normalized(first + second, top)

    def __getitem__(self, part: slice) -> Unbounded:
        """Slice the last axis."""
        return self.rearrange(lambda x: x[..., part])

    def __len__(self) -> int:
        return self.mantissa.shape[-1]

    def rearrange(self, function: Callable[..., Array], *others: Unbounded) -> Unbounded:
        """Apply a function that only moves the elements of this array and `others`."""
        every = (self, *others)
        mantissa = function(*[each.mantissa for each in every])
        exponent = None if self.exponent is None else function(*[each.exponent for each in every])
        return Unbounded(self.xp, mantissa, exponent, self.zero_wins)


def without_bounds(
    xp: Namespace, function: Callable[..., Unbounded], *arrays: Any, zero_wins: bool
) -> Array:
    """Apply `function` to plain arrays as if exponents had no limit, and round its result."""
    if xp._on_host:
        try:  # NumPy tells whether ordinary floats were enough
            with np.errstate(over="raise", under="raise"):
                return function(*[Unbounded(xp, x, None, zero_wins) for x in arrays]).mantissa
        except FloatingPointError:
            pass
    result = function(*[Unbounded(xp, *_split(xp, x), zero_wins) for x in arrays])
    return _ldexp(xp, result.mantissa, result.exponent)
