"""The shifted exponentials that `logsumexp`, `softmax` and their kin are made of.

A row's *peak* is its largest element. Its *excess* is ``sum(exp(x - peak)) - 1``, so that
``logsumexp(x) == peak + log1p(excess)``.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from portops._core import Array, Namespace, is_array
from portops._ops.log_domain.simplex import AxisTuple, total
from portops._primitives.tools.formats import bits_of, by_precision


def masked(xp: Namespace, x: Array, where: Array | None, fill: float) -> Array:
    """Return `x` with `fill` wherever a mask, if there is one, is false."""
    return x if where is None else xp.where(where, x, fill)


def check_mask(xp: Namespace, x: Any, where: Any) -> None:
    """Raise unless `where` is None, or a boolean array that has an array to mask."""
    if where is not None and not is_array(x):
        raise TypeError(f"x must be an array when where is given, got {x!r}")
    if where is not None and not (is_array(where) and xp._info(where.dtype).kind == "bool"):
        raise TypeError(f"where must be a boolean array, got {getattr(where, 'dtype', where)}")


def at_least_float32(xp: Namespace, x: Array) -> Array:
    """Return a 16-bit array as float32.

    Ops that also return the peak and the excess do this themselves. With ``widen=True`` those would
    be rounded to 16 bits along with the result.
    """
    return xp.astype(x, xp.float32) if bits_of(xp, x) == 16 else x


def peak_of(xp: Namespace, x: Array, axes: AxisTuple) -> Array:
    """Return the largest element over `axes`, and ``-inf`` if there is none."""
    if 0 in x.shape:
        return total(xp, x, axes) - xp.inf
    return xp.max(x, axis=axes, keepdims=True)


def exp_of_difference(xp: Namespace, a: Array, b: Array) -> Array:
    """Return ``exp(a - b)``, corrected for the rounding of ``a - b``, which `exp` magnifies."""
    difference = a - b
    minus_b = difference - a
    lost = (a - (difference - minus_b)) - (b + minus_b)  # Knuth's two-sum
    rough = xp.exp(difference)
    corrected = xp.multiply_add(rough, lost, rough)
    return xp.where(corrected > 0, corrected, rough)  # `lost` is NaN at an infinity


def _exp_below_peak(xp: Namespace, x: Array, peak: Array) -> Array:
    """Return ``exp(x - peak)`` as `exp_of_difference` does, but with less work for each element.

    Subtracting a whole number is exact if it moves `x` towards 0. So rows are shifted by such a
    number, and only as far as keeps `exp` in range. Far from 0, near neighbours subtract exactly.
    """
    room = by_precision(xp, x, 87, 708)
    whole = xp.ceil(peak)
    origin = xp.where(peak < 2**20, xp.minimum(whole, xp.maximum(whole - room, 0)), whole)
    return xp.exp(x - origin) * xp.where(xp.isinf(peak), 1, xp.exp(origin - peak))


class Exponentials(NamedTuple):
    """``exp(x - peak)``, with its ones set apart so that they round no other term away."""

    peak: Array
    top: Array  # where `x` equals `peak`
    others: Array  # the terms, with 0 at `top`
    excess: Array  # the sum of all the terms, less 1


def excess_of(xp: Namespace, top: Array, others: Array, axes: AxisTuple) -> Array:
    """Return `Exponentials.excess`."""
    return total(xp, others, axes) + (total(xp, xp.astype(top, others.dtype), axes) - 1)


def split_terms(xp: Namespace, x: Array, peak: Array) -> tuple[Array, Array]:
    """Return `Exponentials.top` and `Exponentials.others`."""
    top = x == peak
    return top, xp.where(top, 0, _exp_below_peak(xp, x, peak))


def exponentials(xp: Namespace, x: Array, axes: AxisTuple) -> Exponentials:
    """Return the terms of `logsumexp`. Under `fuse`, an op and its rules share this work."""
    peak = peak_of(xp, x, axes)
    top, others = split_terms(xp, x, peak)
    return Exponentials(peak, top, others, excess_of(xp, top, others, axes))


def log_probability(xp: Namespace, chosen: Array, terms: Exponentials) -> Array:
    """Return ``chosen - logsumexp(x)``, for `chosen` elements of the `x` behind `terms`."""
    peak, _, _, excess = terms
    spread = xp.where(peak == -xp.inf, xp.inf, xp.log1p(excess))
    return xp.where(chosen == peak, 0, chosen - peak) - spread
