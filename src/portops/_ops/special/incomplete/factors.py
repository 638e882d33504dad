"""Parts of the logarithm of the factor that stands before a series or a continued fraction.

Its terms are as large as the parameters and nearly cancel, and `exp` turns what is lost there
into a relative error. So the large ones are formed in twice the precision.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

from portops._core import Array, Namespace
from portops._ops.special import tables
from portops._ops.special.gamma import STIRLING_FROM, stirling_remainder
from portops._ops.special.incomplete.taylor import Taylor
from portops._ops.special.rational import rational
from portops._ops.special.zeta import bernoulli_weight
from portops._primitives.tools.formats import bits_of, by_precision
from portops._primitives.tools.precision import polynomial


def lgamma1p(xp: Namespace, a: Array) -> Array:
    """Return ``lgamma(1 + a)`` for `a` up to 2, without rounding the sum."""
    return a * (a - 1) / (0.5 * a + 1.75 + rational(xp, tables.LGAMMA, a))


def lgamma1p_over(a: Taylor) -> Taylor:
    """Return the series of ``lgamma(1 + a) / a``, for `a` up to 2."""

    def horner(weights: Sequence[float]) -> Taylor:
        total = a * weights[-1]
        for weight in weights[-2:0:-1]:
            total = (total + weight) * a
        return total + weights[0]

    top, bottom = map(horner, tables.LGAMMA[bits_of(a.xp, a.value)])
    return (a - 1.0) / (a * 0.5 + 1.75 + top / bottom)


def anchored(xp: Namespace, a: Array) -> tuple[Array, Array, Array]:
    """Return `base`, `linear` and `rest` with ``lgamma(1 + a) == a * log(base) - linear + rest``.

    `rest` is small, and the other two are exact, so a caller can cancel the large terms first.
    """
    large, above_one = a >= STIRLING_FROM, a >= 1
    base, linear = xp.where(above_one, a, 1.0), xp.where(above_one, a, 0.0)
    logarithm = xp.log(base)
    small = lgamma1p(xp, xp.where(above_one, a - 1, a)) + xp.multiply_add(1 - a, logarithm, linear)
    stirling = 0.5 * logarithm + (stirling_remainder(xp, base) + float(tables.LOG_ROOT_2PI))
    return base, linear, xp.where(large, stirling, small)


def _asymptotic(xp: Namespace, like: Array, order: int) -> tuple[int, list[Fraction]]:
    """Return where Stirling's series becomes accurate, and the weights of its odd inverse powers.

    Those are for `lgamma`. With an `order` of 1, they are the weights of the even inverse powers in
    its derivative.
    """
    start, count = by_precision(xp, like, (4, 4), (9, 8))
    weights = [bernoulli_weight(2 * j) * math.factorial(2 * j - 2) for j in range(1, count + 1)]
    return start, [each * (-1 - 2 * j) ** order for j, each in enumerate(weights)]


def _divided_difference(xp: Namespace, weights: list[Fraction], u: Array, v: Array) -> Array:
    """Return ``(f(u) - f(v)) / (u - v)``, for ``f(u) = u * polynomial(weights, u)``."""
    value = quotient = float(weights[-1])
    for weight in reversed(weights[:-1]):
        value = xp.multiply_add(value, u, float(weight))
        quotient = xp.multiply_add(quotient, v, value)
    return quotient


def log_rising(xp: Namespace, q: Array, p: Array, x: Array) -> Array:
    """Return ``lgamma(1 + q + p) - lgamma(1 + q) + p * log(x)``, with an error that scales as p."""
    start, weights = _asymptotic(xp, q, 0)
    growth = p / (q + 1)  # the product of the first factors, less 1
    for k in range(2, start):
        growth = xp.multiply_add(growth + 1, p / (q + k), growth)
    end = q + start
    near, far = 1 / end, 1 / (end + p)
    # The series is an even polynomial over its argument; the product rule gives its difference.
    even = polynomial(xp, [float(each) for each in weights], far * far)
    slope = _divided_difference(xp, weights[1:], near * near, far * far) * (near + far)
    remainder = p * near * far * xp.multiply_add(slope, near, even)
    leading = (end - 0.5) * xp.log1p(p * near) - p
    return p * xp.log((end + p) * x) + (leading - remainder - xp.log1p(growth))


def digamma_rise(xp: Namespace, p: Array, q: Array, log_x: Array, gap: Array, y: Array) -> Array:
    """Return ``log_x + digamma(1 + p + q) - digamma(1 + p)``, term by term so that nothing cancels.

    Near the mean that takes ``y = 1 - x`` and ``gap = p * y - q * x``. A `gap` of NaN is not used.
    """
    start, weights = _asymptotic(xp, p, 1)
    end = p + start
    near, far = 1 / end, 1 / (end + q)
    slope = _divided_difference(xp, weights, near * near, far * far) * (near + far)
    total = near * far * (0.5 - slope)
    for k in range(start - 1, 0, -1):
        total = total + 1 / ((p + k) * (p + q + k))
    joint = -(gap + start * y) * near  # ``x * (1 + q * near) - 1``
    is_central = xp.abs(joint) < 0.5
    logarithm = xp.log1p(xp.where(is_central, joint, q * near)) + xp.where(is_central, 0.0, log_x)
    return xp.multiply_add(q, total, logarithm)


def log_less_digamma(xp: Namespace, a: Array) -> Array:
    """Return ``log(maximum(a, 1)) - digamma(1 + a)``, which is small for a large `a`."""
    start, weights = _asymptotic(xp, a, 1)
    near = 1 / (a + start)
    square = near * near
    total = 0.5 * near - square * polynomial(xp, [float(each) for each in weights], square)
    for k in range(start - 1, 0, -1):
        total = total + 1 / (a + k)
    return total - xp.log1p(xp.where(a < 1, a + (start - 1), start / a))
