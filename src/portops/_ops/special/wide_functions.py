"""A logarithm and an exponential for powers whose exponents would magnify a rounding error."""

from __future__ import annotations

import math

from portops._core import Array, Namespace
from portops._ops.special import tables
from portops._ops.special.wide import Wide
from portops._primitives.tools.formats import by_precision
from portops._primitives.tools.precision import polynomial
from portops._primitives.tools.scaling import unit_of


def log_of_product(xp: Namespace, x: Wide, factor: Wide | None = None) -> Wide:
    """Return ``log(x * factor)`` to a hundredth of a unit of roundoff, and better near 1."""
    shift = by_precision(xp, x.high, 100, 900)
    tiny = (x.high if factor is None else x.high * factor.high) < 2.0**-shift
    lift = xp.where(tiny, 2.0**shift, xp.scalar_like(1, x.high))
    x = Wide(xp, x.high * lift, None if x.low is None else x.low * lift)
    x = x if factor is None else x * factor
    unit = unit_of(xp, xp.minimum(x.high, 2.0 ** by_precision(xp, x.high, 126, 1022)) * 2**0.5)
    exponent = xp.round(xp.log(unit) * (1 / math.log(2)))
    exponent = xp.where(tiny, exponent - shift, exponent)
    scale = 1 / unit
    near_one, low = x.high * scale, 0.0 if x.low is None else x.low * scale
    # The logarithm is twice the inverse hyperbolic tangent of this.
    ratio = (Wide(xp, near_one - 1) + low) / (Wide(xp, near_one) + 1.0 + low)
    square = ratio.high * ratio.high
    weights = [2 / (2 * n + 3) for n in range(by_precision(xp, square, 5, 11))]
    rest = ratio.high * square * polynomial(xp, weights, square)
    total = Wide(xp, 2 * ratio.high, 2 * ratio.low * (1 + square)) + rest
    total = Wide(xp, exponent) * tables.LOG_2 + total
    # Within a factor 4 of overflow `near_one` may not be near 1. There the plain `log` must do.
    return Wide(xp, xp.log(x.high)).where(near_one > 1.5, total.normalized())


def wide_exp(xp: Namespace, exponent: Wide) -> Array:
    """Return the exponential of a wide number."""
    exponent = exponent.normalized()
    value = xp.exp(exponent.high)
    return xp.where(value * xp.abs(exponent.low) < value, value + value * exponent.low, value)
