"""Bessel functions: those of the first kind, of orders 0 and 1.

All are derivatives of `j0`. Near 0 they come from Taylor's series, and further out from Hankel's
form: a sine and a cosine, each with a factor that varies slowly.
"""

from __future__ import annotations

import math
from fractions import Fraction

from portops._core import Array, Namespace, elementwise
from portops._ops.special import tables
from portops._ops.special.rational import at_most, rational
from portops._ops.special.wide import Wide
from portops._primitives.tools.formats import by_precision
from portops._primitives.tools.precision import polynomial

_HANKEL_FROM = 4


def _series(xp: Namespace, a: Array, order: int, reach: int) -> Array:
    """Return a derivative of `j0`, for `a` up to `reach`."""
    large: list[Fraction] = []  # these terms cancel, so their rounding errors are carried along
    small: list[float] = []
    for power in range(order % 2, 40 + 4 * reach, 2):
        half = (power + order) // 2
        term = Fraction(math.comb(2 * half, half), (-4) ** half * math.factorial(power))
        size = abs(term) * reach**power
        if size > 2**-8:
            large.append(term)
        elif size > 2.0 ** -by_precision(xp, a, 32, 61):
            small.append(float(term))
    square = Wide(xp, a) * a
    total = Wide(xp, polynomial(xp, small, square.high))
    for term in reversed(large):
        total = total * square + term
    return (total.normalized() * a if order % 2 else total).rounded()


def _waves(xp: Namespace, a: Array) -> tuple[Wide, Wide]:
    """Return ``sin(a) + cos(a)`` and ``sin(a) - cos(a)``.

    The one that cancels is taken from their product, which is ``-cos(2 * a)``.
    """
    sine, cosine, double = xp.sin(a), xp.cos(a), 2 * a
    plus, minus = Wide(xp, sine) + cosine, Wide(xp, sine) - cosine
    fits, plus_cancels = double < xp.inf, sine * cosine < 0
    product = -xp.cos(xp.where(fits, double, 0.0))
    lesser = minus.where(plus_cancels, plus).into(product)
    return lesser.where(fits & plus_cancels, plus), lesser.where(fits & ~plus_cancels, minus)


def _hankel(xp: Namespace, a: Array, order: int) -> Array:
    """Return a derivative of `j0`, for `a` from 4 on, and above `order`."""
    (plus, minus), inverse = _waves(xp, a), 1 / a
    square = inverse * inverse

    def scaled(kind: int) -> Wide:
        """Return ``sqrt(pi * a)`` times `j0` or `j1`."""
        along, across = (minus, plus) if kind else (plus, -minus)
        p, q = (tables.J1_P, tables.J1_Q) if kind else (tables.J0_P, tables.J0_Q)
        lead = xp.multiply_add(square, rational(xp, q, square), (4 * kind - 1) / 8)
        rest = along.high * (square * rational(xp, p, square)) + across.high * (lead / a)
        return along + rest

    if order < 2:
        total = -scaled(1) if order else scaled(0)
    else:  # differentiate Bessel's equation, again and again
        second, last = scaled(0), -scaled(1)
        third = second  # its factor is 0 at first
        for n in range(order - 1):
            following = -(second + (last * float(n + 1) + third * float(n)) / a)
            third, second, last = second, last, following.normalized()
        total = last
    root = xp.sqrt(a)
    correction = (a - root * root - xp.product_error(root, root)) / (2 * root)
    return (total.normalized() / (Wide(xp, root, correction) * tables.ROOT_PI)).rounded()


@elementwise(accepts="real floating")
def _j0_derivative(xp: Namespace, x: Array, order: int, /) -> Array:
    """Return a derivative of `j0`. The first is ``-j1``."""
    a, reach = xp.abs(x), max(_HANKEL_FROM, order)
    near = _series(xp, at_most(xp, a, float(reach)), order, reach)
    result = xp.where(a < reach, near, xp.where(a == xp.inf, 0.0, _hankel(xp, a, order)))
    return xp.where(xp.signbit(x), -result, result) if order % 2 else result


@elementwise(accepts="real floating")
def j0(xp: Namespace, x: Array, /) -> Array:
    """Return the Bessel function of order 0: the sum of ``(-1) ** k * ((x / 2) ** k / k!) ** 2``.

    It is even, 1 at 0 and 0 at both infinities. Its derivative is ``-j1(x)``.

    Parameters
    ----------
    x
        Real numbers of any size. Very close to a zero of the function, the error is small
        beside the height of the waves there, but not beside the result.

    Examples
    --------
    >>> po.j0(np.array([0.0, 1.0, -10.0]))
    array([ 1.        ,  0.76519769, -0.24593576])
    """
    return _j0_derivative.forward(xp, x, 0)


@elementwise(accepts="real floating")
def j1(xp: Namespace, x: Array, /) -> Array:
    """Return the Bessel function of order 1: the derivative of ``-j0(x)``.

    It is odd, and 0 at both infinities. Its slope is ``j0(x) - j1(x) / x``, and 1/2 at 0.

    Parameters
    ----------
    x
        Real numbers of any size, as for `j0`.

    Examples
    --------
    >>> po.j1(np.array([0.0, 1.0, -10.0]))
    array([ 0.        ,  0.44005059, -0.04347275])
    """
    return xp.where(x == 0, x, -_j0_derivative.forward(xp, x, 1))


j0.defpartials(x=lambda xp, x: -xp.j1(x))
j1.defpartials(x=lambda xp, x: -xp._j0_derivative(x, 2))
_j0_derivative.defpartials(x=lambda xp, x, order: xp._j0_derivative(x, order + 1))
