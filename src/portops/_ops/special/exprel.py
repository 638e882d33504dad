"""More elementary functions: `exprel`.

Its `n`-th derivative is the integral of ``t**n * exp(x * t)`` from 0 to 1.
"""

from __future__ import annotations

import math

from portops._core import Array, Namespace, elementwise
from portops._primitives.tools.formats import float_format
from portops._primitives.tools.precision import polynomial

#: Beyond this, 1 is negligible beside ``exp(x)``, which may overflow before the result does.
_HUGE = 64.0


def _by_parts(xp: Namespace, x: Array, order: int) -> Array:
    """Return a derivative by the recurrence that is stable where `x` is larger than the order."""
    is_huge = x > _HUGE
    growth = xp.exp(xp.where(is_huge, 0.5 * x, x))
    total = xp.where(is_huge, growth, xp.expm1(x)) / x
    for n in range(1, order + 1):
        total = xp.multiply_add(total, -n, growth) / x
    return xp.where(is_huge, xp.where(growth == xp.inf, growth, total * growth), total)


@elementwise(accepts="real floating")
def exprel(xp: Namespace, x: Array, /) -> Array:
    """Return ``(exp(x) - 1) / x``, which is 1 at 0.

    It is smooth there, with the derivatives 1/2, 1/3, and so on. It is 0 at ``-inf``.

    Parameters
    ----------
    x
        Real numbers. The result stays finite a little beyond where ``exp(x)`` overflows.

    Examples
    --------
    >>> po.exprel(np.array([0.0, 1.0]))
    array([1.        , 1.71828183])
    >>> po.grad(po.exprel)(0.0)
    array(0.5)
    """
    return xp.where(xp.abs(x) < float_format(xp, x)[0] / 4, 1.0, _by_parts(xp, x, 0))


@elementwise(accepts="real floating")
def _exprel_derivative(xp: Namespace, x: Array, order: int, /) -> Array:
    reach, count, last = order + 2, 1, 1.0
    while last > float_format(xp, x)[0] / 4:
        count, last = count + 1, last * reach / count
    # On each side of 0 there is a series whose terms are all positive.
    right = [1 / (math.factorial(k) * (order + k + 1)) for k in range(count)]
    left = [1 / math.perm(order + k + 1, k + 1) for k in range(count)]
    near = xp.where(x < 0, xp.exp(x) * polynomial(xp, left, -x), polynomial(xp, right, x))
    return xp.where(xp.abs(x) < reach, near, _by_parts(xp, x, order))


exprel.defpartials(x=lambda x: _exprel_derivative(x, 1))
_exprel_derivative.defpartials(x=lambda x, order: _exprel_derivative(x, order + 1))
