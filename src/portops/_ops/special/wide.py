"""Arithmetic that carries its rounding errors along, for sums that cancel and for high powers."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

from portops._core import Array, Namespace
from portops._ops.special import tables
from portops._primitives.tools.formats import bits_of
from portops._primitives.tools.scaling import unit_of


@lru_cache(maxsize=1024)
def high_and_low(value: Fraction, bits: int) -> tuple[float, float]:
    """Return `value` rounded to a float of that many bits, and what the rounding left out."""
    dtype = np.dtype(f"float{bits}")
    if abs(value) > float(np.finfo(dtype).max):
        return (math.inf if value > 0 else -math.inf), 0.0
    high = float(dtype.type(float(value)))
    return high, float(value - Fraction(high))


class Wide:
    """A value of about twice the dtype's precision: the plain result, and its rounding error.

    The other operand may be an array, a `Fraction`, or a float that the dtype holds exactly.
    Where `high` leaves the range, `low` is NaN, and `rounded` gives the plain result.
    """

    __slots__ = ("high", "low", "xp")

    def __init__(self, xp: Namespace, high: Array, low: Array = None) -> None:
        self.xp, self.high, self.low = xp, high, low

    def _lift(self, other: Any) -> Wide:
        if type(other) is Fraction:
            high, low = high_and_low(other, bits_of(self.xp, self.high))
            return Wide(self.xp, high, low or None)
        return other if isinstance(other, Wide) else Wide(self.xp, other)

    def __neg__(self) -> Wide:
        return Wide(self.xp, -self.high, None if self.low is None else -self.low)

    def __add__(self, other: Any) -> Wide:
        other = self._lift(other)
        total = self.high + other.high
        absorbed = total - self.high  # Knuth's two-sum
        error = (self.high - (total - absorbed)) + (other.high - absorbed)
        for low in (self.low, other.low):
            error = error if low is None else error + low
        return Wide(self.xp, total, error)

    def __sub__(self, other: Any) -> Wide:
        return self + -other

    def __mul__(self, other: Any) -> Wide:
        xp, other = self.xp, self._lift(other)
        error = xp.product_error(self.high, other.high)
        error = xp.where(xp.isfinite(error), error, 0.0)  # near overflow, keep the others at least
        for high, low in ((self.high, other.low), (other.high, self.low)):
            error = error if low is None else xp.multiply_add(high, low, error)
        return Wide(xp, self.high * other.high, error)

    def __truediv__(self, other: Any) -> Wide:
        return self._lift(other).into(self)

    def into(self, dividend: Any) -> Wide:
        """Return ``dividend / self``."""
        dividend = self._lift(dividend)
        quotient = dividend.high / self.high
        product = self * quotient
        remainder = (dividend.high - product.high) - product.low
        remainder = remainder if dividend.low is None else remainder + dividend.low
        return Wide(self.xp, quotient, remainder / self.high)

    def __pow__(self, exponent: int) -> Wide:
        if exponent == 1:
            return self
        half = self ** (exponent // 2)
        return half * half * self if exponent % 2 else half * half

    def where(self, condition: Array, other: Wide) -> Wide:
        """Return this value where `condition` holds, and `other` elsewhere."""
        xp = self.xp
        lows = [0.0 if each.low is None else each.low for each in (self, other)]
        return Wide(xp, xp.where(condition, self.high, other.high), xp.where(condition, *lows))

    def rounded(self) -> Array:
        """Return the nearest value of the dtype."""
        return self.xp.where(self.xp.isfinite(self.low), self.high + self.low, self.high)

    def normalized(self) -> Wide:
        """Fold `low` into `high`, as a product or a quotient needs after a cancellation."""
        high = self.rounded()
        return Wide(self.xp, high, (self.high - high) + self.low)

    def log(self) -> Wide:
        """Return the logarithm, to about half a unit of roundoff however large it is."""
        xp = self.xp
        unit = unit_of(xp, self.high * math.sqrt(2))
        exponent = xp.round(xp.log(unit) * (1 / math.log(2)))
        whole = Wide(xp, exponent) * tables.LOG_2 + xp.log(self.high / unit)
        if self.low is None:
            return whole
        return Wide(xp, whole.high, whole.low + self.low / self.high).normalized()
