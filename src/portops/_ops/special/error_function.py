"""Error functions and the normal distribution: `erf` and its complements."""

from __future__ import annotations

import math

from portops._core import Array, Namespace, elementwise
from portops._ops.special import tables
from portops._ops.special.bell import REACH, Bell, tail_ratios
from portops._ops.special.rational import at_most, flat_from, rational


@elementwise(accepts="real floating")
def erf(xp: Namespace, x: Array, /) -> Array:
    """Return the error function, ``2 / sqrt(pi)`` times the integral of ``exp(-t**2)`` to `x`.

    It is odd, and 1 at ``inf``, where every derivative is 0.

    Parameters
    ----------
    x
        Real numbers. The slope is ``2 / sqrt(pi) * exp(-x**2)``.

    Examples
    --------
    >>> po.erf(np.array([0.0, 1.0, np.inf]))
    array([0.        , 0.84270079, 1.        ])
    """
    near = xp.multiply_add(x, rational(xp, tables.ERF, x * x), x)
    return xp.where(xp.abs(x) < 1, near, xp.copysign(1 - Bell.ERROR.tail(xp, x), x))


erf.defpartials(x=lambda xp, x: xp._bell(x, Bell.ERROR))


@elementwise(accepts="real floating")
def erfc(xp: Namespace, x: Array, /) -> Array:
    """Return ``1 - erf(x)``, accurately until it underflows. It is 2 at ``-inf``.

    Parameters
    ----------
    x
        Real numbers. The result underflows from about 9.2 in float32 and 26.5 in float64, where
        `erfcx` still serves.

    Examples
    --------
    >>> po.erfc(np.array([0.0, 10.0]))
    array([1.00000000e+00, 2.08848758e-45])
    """
    tail = Bell.ERROR.tail(xp, x)
    return xp.where(x < 0, 2 - tail, tail)


erfc.defpartials(x=lambda xp, x: xp._bell(x, Bell.ERROR, (-1,)))


@elementwise(accepts="real floating")
def erfcx(xp: Namespace, x: Array, /) -> Array:
    """Return ``exp(x**2) * erfc(x)``, without the overflow and underflow of that product.

    It falls from ``inf`` at ``-inf`` to 0 at ``inf``, like ``1 / (sqrt(pi) * x)``.

    Parameters
    ----------
    x
        Real numbers. The result overflows below about -9.4 in float32 and -26.6 in float64.

    Examples
    --------
    >>> po.erfcx(np.array([0.0, 100.0]))
    array([1.        , 0.00564161])
    """
    a = xp.abs(x)
    far = float(1 / tables.ROOT_PI) / a
    right = xp.where(a > flat_from(xp, x), far, 1 / Bell.ERROR.divisor(xp, a))
    exponent, error = Bell.ERROR.exponent(xp, at_most(xp, a, REACH))
    growth = 2 * xp.exp(-exponent)
    left = xp.where(xp.isinf(growth), growth, growth - xp.multiply_add(growth, error, right))
    return xp.where(x < 0, left, right)


@elementwise(accepts="real floating")
def _erfcx_derivative(xp: Namespace, x: Array, order: int, /) -> Array:
    """Return a derivative of `erfcx`, by whichever formula has terms of one sign."""
    value = xp.erfcx(x)
    lower, left = value, 2 * x * value - float(Bell.ERROR.peak)
    for n in range(1, order):
        lower, left = left, 2 * x * left + 2 * n * lower
    right = value * ((-1) ** order * 2 ** (order / 2))
    for ratio in tail_ratios(xp, x * math.sqrt(2), order):
        right = right * ratio
    return xp.where(x < 0, left, right)


erfcx.defpartials(x=lambda xp, x: xp._erfcx_derivative(x, 1))
_erfcx_derivative.defpartials(x=lambda xp, x, order: xp._erfcx_derivative(x, order + 1))
