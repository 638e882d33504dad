"""Gamma, beta and zeta functions: `lgamma`, `digamma`, `gamma` and `multigammaln`."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial, reduce
from operator import add
from typing import Any

from portops._core import Array, Namespace, device_of, elementwise
from portops._core.shapes import checked_count
from portops._ops.special import tables
from portops._ops.special.rational import at_most, flat_from, rational
from portops._ops.special.wide import Wide
from portops._ops.special.wide_functions import log_of_product, wide_exp

#: From here on, Stirling's formula and its remainder give `lgamma`.
STIRLING_FROM = 3.0


def stirling_remainder(xp: Namespace, x: Array) -> Array:
    """Return ``lgamma(x) - (x - 1 / 2) * log(x) + x - log(2 * pi) / 2``."""
    inverse = 1 / x
    return inverse * rational(xp, tables.STIRLING, inverse * inverse)


def _unreflected_lgamma(xp: Namespace, x: Array, log: Callable[[Wide], Wide]) -> Wide:
    """Return `lgamma` from ``-1 / 2`` on. Its roots are factors, so it is accurate beside them."""
    shifted = x < 0.5
    t = xp.where(shifted, x, x - 1)
    divisor = Wide(xp, 0.5 * t) + 1.75 + rational(xp, tables.LGAMMA, t)
    middle = (Wide(xp, t) - 1.0) * t / divisor
    logarithm = log(Wide(xp, xp.abs(x)))
    large = (Wide(xp, x) - 0.5) * (logarithm - 1.0) + (tables.LOG_ROOT_2PI - Fraction(1, 2))
    small = (middle - logarithm).where(shifted, middle)
    return small.where(x < STIRLING_FROM, large + stirling_remainder(xp, x))


def wide_lgamma(
    xp: Namespace, x: Array, offset: Array | None = None, log: Callable[[Wide], Wide] = Wide.log
) -> Wide:
    """Return `lgamma` before its last rounding.

    If `x` was rounded, `offset` may give the reflection its true distance from an integer.
    `log` may give a better logarithm for Stirling's formula, which multiplies its error by `x`.
    """
    reflected = x < -0.5
    direct = _unreflected_lgamma(xp, xp.where(reflected, -x, x), log)
    offset = xp.abs(x - xp.round(x) if offset is None else offset)
    square = offset * offset
    sine = Wide(xp, offset) + offset * square * rational(xp, tables.SINC, square)
    mirrored = -((sine * -x).log() + direct)
    pole = Wide(xp, xp.scalar_like(xp.inf, x))
    return pole.where(reflected & ~(offset > 0), mirrored.where(reflected, direct))


@elementwise(accepts="real floating")
def lgamma(xp: Namespace, x: Array, /) -> Array:
    """Return ``log(abs(gamma(x)))``.

    It is ``inf`` at the poles 0, -1, -2, ... and at both infinities, and exactly 0 at 1 and 2.
    Its derivative is `digamma`.

    Parameters
    ----------
    x
        Real numbers of either sign.

    Examples
    --------
    >>> po.lgamma(np.array([1.0, 5.0, -0.5, 0.0]))
    array([0.        , 3.17805383, 1.26551212,        inf])
    """
    return wide_lgamma(xp, x).rounded()


lgamma.defpartials(x=lambda xp, x: xp.digamma(x))


def pi_cotangent(xp: Namespace, x: Array) -> Wide:
    """Return ``pi * cot(pi * x)``."""
    offset = x - xp.round(x)
    square = Wide(xp, offset) * offset
    roots = (square * -4.0 + 1.0).normalized()
    return (roots + roots.high * square.high * rational(xp, tables.COTANGENT, square.high)) / offset


@elementwise(accepts="real floating")
def digamma(xp: Namespace, x: Array, /) -> Array:
    """Return the derivative of `lgamma`.

    It is ``-inf`` at 0, ``inf`` at -0 and at ``inf``, and NaN at the other poles -1, -2, ...
    and at ``-inf``. Its derivatives are `polygamma`.

    Parameters
    ----------
    x
        Real numbers of either sign.

    Examples
    --------
    >>> po.digamma(np.array([1.0, -0.5]))
    array([-0.57721566,  0.03648997])
    """
    # Below 1, the recurrence or the reflection starts from the value at ``1 + abs(x)``.
    direct, a = x >= 1, xp.abs(x)
    argument = Wide(xp, x).where(direct, Wide(xp, a) + 1.0)
    distance = (argument - tables.DIGAMMA_ROOT).normalized()
    t = at_most(xp, xp.where(direct, x - 1, a), flat_from(xp, x))
    regular = (distance + distance.high * rational(xp, tables.DIGAMMA, t) + 1.0).log()
    singular = pi_cotangent(xp, x).where(x < 0, Wide(xp, x).into(1.0))
    result = regular.where(direct, regular - singular).rounded()
    return xp.where(x == xp.inf, x, xp.where((x < 0) & (x == xp.round(x)), xp.nan, result))


digamma.defpartials(x=lambda xp, x: xp.polygamma(1, x))


@elementwise(accepts="real floating")
def gamma(xp: Namespace, x: Array, /) -> Array:
    """Return the gamma function, which is ``(x - 1)!`` for a positive whole `x`.

    It is ``inf`` at 0 and at ``inf``, ``-inf`` at -0, and NaN at the other poles -1, -2, ... and
    at ``-inf``. It overflows above 171.6, or 35.04 in float32; `lgamma` does not. Its derivative is
    ``gamma(x) * digamma(x)``.

    Parameters
    ----------
    x
        Real numbers of either sign.

    Examples
    --------
    >>> po.gamma(np.array([5.0, 0.5, -0.5]))
    array([24.        ,  1.77245385, -3.5449077 ])
    """
    return _gamma_times(xp, x, None)


def _gamma_times(xp: Namespace, x: Array, factor: Array | None) -> Array:
    """Return ``gamma(x) * factor``, or ``gamma(x)`` if there is no factor."""
    log = wide_lgamma(xp, x, log=partial(log_of_product, xp))
    if factor is None:
        size = wide_exp(xp, log)
    else:  # the product may have digits where the function itself has underflowed
        is_tiny = log.high < -60
        lifted = (log + Wide(xp, xp.scalar_like(64.0, x)) * tables.LOG_2).where(is_tiny, log)
        size = wide_exp(xp, lifted) * factor
        size = xp.where(is_tiny, size * 2.0**-64, size)
    below = xp.floor(x)
    signed = xp.where((x < 0) & (xp.floor(0.5 * below) * 2 != below), -size, size)
    at_zero = 1 / x if factor is None else factor / x
    return xp.where(x == 0, at_zero, xp.where((x < 0) & (x == below), xp.nan, signed))


@elementwise(accepts="real floating")
def _gamma_derivative(xp: Namespace, x: Array, order: int, /) -> Array:
    """Return a derivative of `gamma`: itself times a polynomial in the derivatives of `lgamma`."""
    slopes = [xp.digamma(x), *[xp.polygamma(n, x) for n in range(1, order)]]
    bell: list[Any] = [1.0]  # the complete Bell polynomials
    for n in range(order):
        bell.append(reduce(add, [math.comb(n, k) * bell[n - k] * slopes[k] for k in range(n + 1)]))
    return _gamma_times(xp, x, bell[order])


gamma.defpartials(x=lambda x: _gamma_derivative(x, 1))
_gamma_derivative.defpartials(x=lambda x, order: _gamma_derivative(x, order + 1))


def _sum_of_halves(xp: Namespace, a: Array, d: int, order: int) -> Array:
    """Add up a derivative of `lgamma` at ``a``, ``a - 1 / 2``, ..., for `d` terms."""
    points = a[..., None] - 0.5 * xp.arange(d, dtype=a.dtype, device=device_of(a))
    terms = xp.polygamma(order - 1, points) if order else xp.lgamma(points)
    return xp.where(a > (d - 1) / 2, xp.sum(terms, axis=-1), xp.nan)


@elementwise(accepts="real floating")
def multigammaln(xp: Namespace, a: Array, /, d: int) -> Array:
    """Return the logarithm of the multivariate gamma function.

    That is ``d * (d - 1) / 4 * log(pi)``, plus ``lgamma(a - j / 2)`` for each `j` in ``range(d)``.

    Parameters
    ----------
    a
        The result is NaN unless ``a > (d - 1) / 2``.
    d
        The dimension, 1 or more.

    Examples
    --------
    >>> po.multigammaln(np.array([0.5, 1.5, 3.0]), 2)
    array([       nan, 0.45158271, 1.55019499])
    """
    return _sum_of_halves(xp, a, d, 0) + d * (d - 1) / 4 * math.log(math.pi)


@multigammaln.defcheck
def _(d: Any) -> None:
    checked_count(d, "d", least=1)


@elementwise(accepts="real floating")
def _multigammaln_derivative(xp: Namespace, a: Array, d: int, order: int, /) -> Array:
    return _sum_of_halves(xp, a, d, order)


multigammaln.defpartials(a=lambda a, d: _multigammaln_derivative(a, d, 1))
_multigammaln_derivative.defpartials(
    a=lambda a, d, order: _multigammaln_derivative(a, d, order + 1)
)
