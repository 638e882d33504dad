"""Floating-point arrays with their exponents held apart, so that they never leave the range."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from portops._core import Array, Namespace
from portops._primitives.reductions.halving import (
    Parts,
    combined_before,
    combined_in_all,
    combined_through,
)
from portops._primitives.tools.formats import float_format
from portops._primitives.tools.scaling import unit_of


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

    @property
    def parts(self) -> Parts:
        return (self.mantissa,) if self.exponent is None else (self.mantissa, self.exponent)

    def _of(self, parts: Parts) -> Unbounded:
        return Unbounded(self.xp, parts[0], parts[1] if parts[1:] else None, self.zero_wins)

    def _product(self, a: Parts, b: Parts) -> Parts:
        return (self._of(a) * self._of(b)).parts

    def _composed(self, first: Parts, then: Parts) -> Parts:
        """Compose two maps ``y -> a * y + b``, each as the parts of `a` and those of `b`."""
        half = len(first) // 2
        offset = self._of(then[:half]) * self._of(first[half:]) + self._of(then[half:])
        return self._product(first[:half], then[:half]) + offset.parts

    def row_product(self) -> Unbounded:
        """Return the product along the last axis."""
        if self.exponent is None:
            return self._of((np.multiply.reduce(self.mantissa, -1, keepdims=True),))
        return self._of(combined_in_all(self.xp, self._product, self.parts))

    def running_product(self) -> Unbounded:
        """Return the running products along the last axis."""
        if self.exponent is None:
            return self._of((np.multiply.accumulate(self.mantissa, -1),))
        return self._of(combined_through(self.xp, self._product, self.parts))

    def before(self, terms: Unbounded | None = None, step: int = 1) -> Unbounded:
        """Solve ``y[k + step] = self[k] * y[k] + terms[k]`` along the last axis, from 0.

        Without `terms`, start from 1.
        """
        combine = self._composed if terms else self._product
        identity = (1, 0)[: len(self.parts)] + (0,) * len(terms.parts if terms else ())
        parts = self.parts + (terms.parts if terms else ())
        found = combined_before(self.xp, combine, identity, parts, step)
        return self._of(found[-len(self.parts) :])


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
