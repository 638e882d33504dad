"""The modified Bessel functions of orders 0 and 1, scaled by ``exp(-abs(x))``.

For ``x >= 0``, each is the mean of ``cos(kind * angle) * exp(-x * (1 - cos(angle)))`` over a
half turn. Its derivatives come from that mean, since ``i1e - i0e`` and the like cancel.
"""

from __future__ import annotations

import math
from fractions import Fraction

from portops._core import Array, Namespace, elementwise
from portops._ops.special import tables
from portops._ops.special.rational import Table, rational
from portops._ops.special.wide import Wide
from portops._primitives.formats import bits_of
from portops._primitives.precision import polynomial


def _asymptotic_from(xp: Namespace, x: Array) -> int:
    """Return where the series takes over. Below it, as many nodes give the mean exactly."""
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
