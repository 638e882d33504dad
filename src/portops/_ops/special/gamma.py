"""The logarithm of the gamma function, and its first derivative."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction

from portops._core import Array, Namespace, elementwise
from portops._ops.special import tables
from portops._ops.special.rational import at_most, flat_from, rational
from portops._ops.special.wide import Wide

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
