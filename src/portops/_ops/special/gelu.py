"""The Gaussian error linear unit.

Both forms are ``relu(x)`` less a dip that depends on ``abs(x)`` alone, and only that is computed.
"""

from __future__ import annotations

from typing import Any

from portops._core import Array, Namespace, elementwise
from portops._ops.special import tables
from portops._ops.special.bell import REACH, Bell, times_exp
from portops._ops.special.rational import at_most, bits_of, rational
from portops._ops.special.wide import Wide, split

_LINEAR, _CUBIC = float(tables.GELU_LINEAR), float(tables.GELU_CUBIC)


def _magnitude(xp: Namespace, x: Array) -> Array:
    return at_most(xp, xp.abs(x), REACH)


def _logit(xp: Namespace, a: Array) -> Wide:
    """Return the cubic whose sigmoid stands for `ndtr` in the approximate form."""
    return (Wide(xp, a) * a * tables.GELU_CUBIC + tables.GELU_LINEAR) * a


def _odds(xp: Namespace, logit: Wide) -> Array:
    """Return ``exp(-logit)``."""
    odds = xp.exp(-logit.high)
    return xp._multiply_add(odds, -logit.low, odds)


@elementwise(accepts="real floating")
def gelu(xp: Namespace, x: Array, /, approximate: bool = False) -> Array:
    """Return ``x * ndtr(x)``.

    It is 0 at ``-inf``, with slope 0, and ``inf`` at ``inf``, with slope 1.

    Parameters
    ----------
    approximate : bool
        Return ``x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)))`` instead, as models
        trained with that formula need. It is no faster.

    Examples
    --------
    >>> po.gelu(np.array([-np.inf, -1.0, 1.0]))
    array([-0.        , -0.15865525,  0.84134475])
    >>> po.gelu(np.array([1.0]), approximate=True)
    array([0.84119199])
    """
    a = _magnitude(xp, x)
    if approximate:
        logit = _logit(xp, a)
        dip = times_exp(xp, a / (1 + _odds(xp, logit)), -logit.high, -logit.low)
    else:
        decay, divisor = Bell.NORMAL.tail_parts(xp, a)
        dip = a / divisor * decay
    return xp.where(x < 0, -dip, x - dip)


@gelu.defcheck
def _(approximate: Any) -> None:
    if type(approximate) is not bool:
        raise TypeError(f"approximate must be True or False, got {approximate!r}")


@elementwise(accepts="real floating")
def _gelu_slope(xp: Namespace, x: Array, /) -> Array:
    """Return ``ndtr(x) + x * density(x)``, with its root taken out as a factor."""
    a = _magnitude(xp, x)
    root, root_error = split(tables.GELU_MINIMUM, bits_of(xp, x))
    distance = (root - a) + root_error
    factor = distance * (0.5 + rational(xp, tables.GELU_SLOPE, a))
    left = times_exp(xp, factor, *Bell.NORMAL.exponent(xp, a))
    return xp.where(x > 0, 1 - left, left)


@elementwise(accepts="real floating")
def _tanh_gelu_slope(xp: Namespace, x: Array, /) -> Array:
    a = _magnitude(xp, x)
    logit = _logit(xp, a)
    total = Wide(xp, _odds(xp, logit)) + 1.0
    growth = (Wide(xp, a) * a * (3 * tables.GELU_CUBIC) + tables.GELU_LINEAR) * a
    factor = (total - growth) / total**2
    left = times_exp(xp, factor.rounded(), -logit.high, -logit.low)
    return xp.where(x > 0, 1 - left, left)


@elementwise(accepts="real floating")
def _tanh_gelu_curvature(xp: Namespace, x: Array, /) -> Array:
    a = _magnitude(xp, x)
    logit = _logit(xp, a)
    odds = Wide(xp, _odds(xp, logit))
    total, square = odds + 1.0, Wide(xp, a) * a
    rate = square * (3 * tables.GELU_CUBIC) + tables.GELU_LINEAR
    rising = square * (12 * tables.GELU_CUBIC) + 2 * tables.GELU_LINEAR
    factor = (rising + rate**2 * a * (odds - 1.0) / total) / total**2
    return times_exp(xp, factor.rounded(), -logit.high, -logit.low)


def _tanh_gelu_third_derivative(xp: Namespace, x: Array) -> Array:
    x = xp.clip(x, -REACH, REACH)
    logit = x * (_LINEAR + _CUBIC * x * x)
    rate, bend = _LINEAR + 3 * _CUBIC * x * x, 6 * _CUBIC * x
    # The sigmoid's first three derivatives are `spread` times 1, `tilt` and ``1 - 6 * spread``.
    spread, tilt = xp.sigmoid(logit) * xp.sigmoid(-logit), -xp.tanh(0.5 * logit)
    second = tilt * rate * rate + bend
    third = (1 - 6 * spread) * rate * rate * rate + 3 * tilt * rate * bend + 6 * _CUBIC
    return spread * (3 * second + x * third)


gelu.defpartials(
    x=lambda xp, x, approximate: xp._tanh_gelu_slope(x) if approximate else xp._gelu_slope(x)
)
_gelu_slope.defpartials(x=lambda xp, x: xp._bell(x, Bell.NORMAL, (2, 0, -1)))
_tanh_gelu_slope.defpartials(x=lambda xp, x: xp._tanh_gelu_curvature(x))
_tanh_gelu_curvature.defpartials(x=_tanh_gelu_third_derivative)
