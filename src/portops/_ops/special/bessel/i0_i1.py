"""Bessel functions: the modified ones of orders 0 and 1, plain and scaled by ``exp(-abs(x))``.

For ``x >= 0``, a scaled one is the mean of ``cos(kind * angle) * exp(-x * (1 - cos(angle)))``
over a half turn. Its derivatives come from that mean, since ``i1e - i0e`` and the like cancel.
"""

from __future__ import annotations

import math
from fractions import Fraction

from portops._core import Array, Namespace, elementwise
from portops._ops.special import tables
from portops._ops.special.rational import Table, at_most, rational
from portops._ops.special.wide import Wide
from portops._primitives.tools.formats import bits_of, by_precision
from portops._primitives.tools.precision import polynomial


def _asymptotic_from(xp: Namespace, x: Array) -> int:
    """Return where the series takes over. Below it, that many nodes give the mean in full."""
    return bits_of(xp, x) // 2


def _asymptotic(xp: Namespace, a: Array, kind: int, order: int) -> Array:
    """Return a derivative from the series in ``1 / a``, differentiated term by term."""
    coefficients, term = [], Fraction(1)
    for k in range(3 * _asymptotic_from(xp, a) // 4):
        coefficients.append(term * math.prod(Fraction(-1, 2) - k - j for j in range(order)))
        term *= Fraction((2 * k + 1) ** 2 - 4 * kind, 8 * (k + 1))
    scaled = [float(each / tables.ROOT_2PI) for each in coefficients]
    result = polynomial(xp, scaled, 1 / a) / xp.sqrt(a)
    for _ in range(order):
        result = result / a
    return result


def _scaled_bessel(xp: Namespace, a: Array, kind: int, table: Table, factor: Array) -> Array:
    square = xp.multiply_add(a, 4.0, xp.multiply_add(a, rational(xp, table, a), 1.0))
    near = factor / xp.sqrt(square)
    return xp.where(a < _asymptotic_from(xp, a), near, _asymptotic(xp, a, kind, 0))


@elementwise(accepts="real floating")
def i0e(xp: Namespace, x: Array, /) -> Array:
    """Return ``exp(-abs(x)) * I0(x)``, where `I0` is the modified Bessel function of order 0.

    It is even, and 0 at both infinities. It has a kink at 0, where the slope is 0.

    Parameters
    ----------
    x
        Real numbers of any size. Far out, the result is about ``1 / sqrt(2 * pi * abs(x))``.

    Examples
    --------
    >>> po.i0e(np.array([0.0, 1.0, 1000.0]))
    array([1.        , 0.46575961, 0.01261724])
    """
    return _scaled_bessel(xp, xp.abs(x), 0, tables.I0E, 1.0)


@elementwise(accepts="real floating")
def i1e(xp: Namespace, x: Array, /) -> Array:
    """Return ``exp(-abs(x)) * I1(x)``, where `I1` is the modified Bessel function of order 1.

    It is odd, and 0 at both infinities. At 0 its slope is 1/2, and its second derivative,
    which jumps there, is 0.

    Parameters
    ----------
    x
        Real numbers of any size, also where `i1` overflows.

    Examples
    --------
    >>> po.i1e(np.array([0.0, 1.0, -1000.0]))
    array([ 0.        ,  0.20791042, -0.01261093])
    """
    a = xp.abs(x)
    return xp.copysign(_scaled_bessel(xp, a, 1, tables.I1E, a / (2 + a)), x)


@elementwise(accepts="real floating")
def _bessel_derivative(xp: Namespace, x: Array, kind: int, order: int, /) -> Array:
    """Return a derivative of `i0e` or `i1e`. One that jumps at 0 is 0 there."""
    a, count = xp.abs(x), _asymptotic_from(xp, x)
    terms = []
    for node in range(count):  # the midpoint rule converges geometrically on a periodic function
        depth = 2 * math.sin(math.pi * (2 * node + 1) / (4 * count)) ** 2
        terms.append((-depth) ** order * (1 - depth) ** kind / count * xp.exp(a * -depth))
    near = sum(terms[1:], Wide(xp, terms[0])).rounded()
    result = xp.where(a < count, near, _asymptotic(xp, a, kind, order))
    return result * xp.sign(x) if (kind + order) % 2 else result


i0e.defpartials(x=lambda xp, x: xp._bessel_derivative(x, 0, 1))
i1e.defpartials(x=lambda xp, x: xp._bessel_derivative(x, 1, 1))
_bessel_derivative.defpartials(
    x=lambda xp, x, kind, order: xp._bessel_derivative(x, kind, order + 1)
)


def _series(xp: Namespace, a: Array, order: int, reach: int) -> Array:
    """Return a derivative of `i0` from Taylor's series, for `a` up to a power of two, `reach`."""
    terms: list[float] = []
    least = 2.0 ** -by_precision(xp, a, 27, 56)
    while not terms or terms[-1] > least * sum(terms):
        power = 2 * len(terms) + order % 2
        half = (power + order) // 2
        even_power = reach ** (2 * len(terms))
        terms.append(math.comb(2 * half, half) * even_power / (4**half * math.factorial(power)))
    total = polynomial(xp, terms, xp.square(a * (1 / reach)))
    return total * a if order % 2 else total


def _scaled_by_recurrence(xp: Namespace, a: Array, order: int) -> Array:
    """Return ``exp(-a)`` times a derivative of `i0`, by differentiating Bessel's equation."""
    if order < 2:
        return (i0e, i1e)[order].forward(xp, a)
    third, second, last = 0.0, i0e.forward(xp, a), i1e.forward(xp, a)
    for n in range(order - 1):
        third, second, last = second, last, second + (n * third - (n + 1) * last) / a
    return last


def _times_exp(xp: Namespace, scaled: Array, a: Array) -> Array:
    """Return ``scaled * exp(a)``, which overflows later than the exponential does."""
    # There, take out ``exp(7)``. As ``2 ** 10 * (1 + excess)``, it goes back with little rounding.
    is_high, excess = a > by_precision(xp, a, 88, 709), math.expm1(7 - 10 * tables.LOG_2)
    growth = xp.exp(xp.where(is_high, a - 7, a))
    plain = scaled * growth
    return xp.where(is_high, xp.multiply_add(scaled, growth, plain * excess) * 2.0**10, plain)


@elementwise(accepts="real floating")
def _i0_derivative(xp: Namespace, x: Array, order: int, /) -> Array:
    """Return a derivative of `i0`. The first is `i1`."""
    a = at_most(xp, xp.abs(x), 1000.0)  # all have overflowed by then
    reach = max(4, 2 ** order.bit_length())  # the recurrence cancels below `order`
    far = _times_exp(xp, _scaled_by_recurrence(xp, a, order), a)
    result = xp.where(a < reach, _series(xp, a, order, reach), far)
    return xp.copysign(result, x) if order % 2 else result


@elementwise(accepts="real floating")
def i0(xp: Namespace, x: Array, /) -> Array:
    """Return the modified Bessel function of order 0: the sum of ``((x / 2) ** k / k!) ** 2``.

    It is even, 1 at 0 and ``inf`` at both infinities. Its derivative is `i1`.

    Parameters
    ----------
    x
        Real numbers. The result overflows beyond about 91.9 in float32 and 713.9 in float64,
        where `i0e` still serves.

    Examples
    --------
    >>> po.i0(np.array([0.0, 1.0, -2.0]))
    array([1.        , 1.26606588, 2.2795853 ])
    """
    return _i0_derivative.forward(xp, x, 0)


@elementwise(accepts="real floating")
def i1(xp: Namespace, x: Array, /) -> Array:
    """Return the modified Bessel function of order 1: the derivative of `i0`.

    It is odd, and leaves zeros and infinities as they are. Its slope is ``i0(x) - i1(x) / x``,
    and 1/2 at 0.

    Parameters
    ----------
    x
        Real numbers. The result overflows beyond about 91.9 in float32 and 713.9 in float64,
        where `i1e` still serves.

    Examples
    --------
    >>> po.i1(np.array([0.0, 1.0, -2.0]))
    array([ 0.        ,  0.5651591 , -1.59063685])
    """
    return _i0_derivative.forward(xp, x, 1)


i0.defpartials(x=lambda xp, x: xp.i1(x))
i1.defpartials(x=lambda xp, x: xp._i0_derivative(x, 2))
_i0_derivative.defpartials(x=lambda xp, x, order: xp._i0_derivative(x, order + 1))
