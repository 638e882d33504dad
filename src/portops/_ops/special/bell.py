"""What the error function and the normal distribution share: a bell curve, and its tail.

The area beyond ``a >= 0`` is ``exp(-rate * a**2) / divisor(a)``. The divisor is close to a
straight line, so one rational function covers the whole range.
"""

from __future__ import annotations

import math
from enum import Enum
from itertools import zip_longest

from portops._core import Array, Namespace, elementwise
from portops._ops.special import tables
from portops._ops.special.rational import at_most, flat_from, rational
from portops._primitives.tools.formats import bits_of
from portops._primitives.tools.precision import lifted_exp, polynomial

#: Beyond this, a bell has underflowed in every dtype, even times a polynomial.
REACH = 40.0


class Bell(Enum):
    """The curve ``peak * exp(-rate * x**2)``: the slope of `erf`, or of `ndtr`."""

    ERROR = 1.0
    NORMAL = 0.5

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self.peak = 2 / tables.ROOT_PI if rate == 1 else 1 / tables.ROOT_2PI
        self.table = tables.ERFC_TAIL if rate == 1 else tables.NORMAL_TAIL

    def exponent(self, xp: Namespace, x: Array) -> tuple[Array, Array]:
        """Return ``-rate * x**2`` and its rounding error, which `exp` would magnify."""
        scaled = x * -self.rate
        return scaled * x, xp.product_error(scaled, x)

    def excess(self, xp: Namespace, a: Array) -> Array:
        """Return ``divisor(a) - 2 * a``, up to `flat_from`."""
        return xp.multiply_add(a, rational(xp, self.table, a), 1 / self.rate)

    def divisor(self, xp: Namespace, a: Array) -> Array:
        """Return ``exp(-rate * a**2)`` over the area beyond `a`, up to `flat_from`."""
        return xp.multiply_add(a, 2.0, self.excess(xp, a))

    def tail(self, xp: Namespace, x: Array) -> Array:
        """Return the area beyond ``abs(x)``."""
        a = at_most(xp, xp.abs(x), REACH)
        exponent, error = self.exponent(xp, a)
        excess = self.excess(xp, a)
        # The error goes into the smaller part of the divisor, where it costs the least rounding.
        excess = xp.multiply_add(xp.multiply_add(a, -2.0, -excess), error, excess)
        return xp.exp(exponent) / xp.multiply_add(a, 2.0, excess)


def corrected_exp(xp: Namespace, exponent: Array, error: Array) -> tuple[Array, Array]:
    """Return ``exp(exponent + error)`` as the two factors of `lifted_exp`."""
    lifted, drop = lifted_exp(xp, exponent)
    return xp.multiply_add(lifted, error, lifted), drop


@elementwise(accepts="real floating")
def _bell(xp: Namespace, x: Array, bell: Bell, weight: tuple[int, ...] = (1,), /) -> Array:
    """Return the bell curve times the polynomial `weight`. Each derivative has that form too."""
    x = xp.where(xp.abs(x) > REACH, xp.copysign(xp.scalar_like(REACH, x), x), x)
    factor = polynomial(xp, [float(each) for each in weight], x) * float(bell.peak)
    decay, drop = corrected_exp(xp, *bell.exponent(xp, x))
    return factor * decay * drop


def _bell_slope(xp: Namespace, x: Array, bell: Bell, weight: tuple[int, ...]) -> Array:
    from_weight = [power * each for power, each in enumerate(weight)][1:]
    from_curve = [0, *(round(-2 * bell.rate) * each for each in weight)]
    return xp._bell(x, bell, tuple(map(sum, zip_longest(from_weight, from_curve, fillvalue=0))))


_bell.defpartials(x=_bell_slope)


def tail_ratios(xp: Namespace, a: Array, count: int) -> list[Array]:
    """Return the first remainders of the normal tail's continued fraction, at ``a >= 0``.

    They obey ``r[n] = n / (a + r[n + 1])``, and the Mills ratio is ``1 / (a + r[1])``. Its
    derivatives are products of them, which do not cancel as the usual recurrence does.
    """
    limit = 2 * math.sqrt(flat_from(xp, a))
    ratios = [xp.where(a > limit, 3 / a, rational(xp, tables.MILLS_REMAINDER, a))]
    for n in (2, 1):
        ratios.insert(0, n / (a + ratios[0]))
    if count <= 3:
        return ratios[:count]
    # Upwards is stable for a small argument. For a large one, downwards forgets its start.
    depth = count + bits_of(xp, a)
    ratio = 2 * depth / (a + xp.sqrt(a * a + 4 * depth))
    downwards = {}
    for n in range(depth - 1, 3, -1):
        ratio = downwards[n] = n / (a + ratio)
    for n in range(3, count):
        ratios.append(xp.where(a < 2, n / ratios[-1] - a, downwards[n + 1]))
    return ratios
