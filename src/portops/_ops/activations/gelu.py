"""Activation functions: the Gaussian error linear unit.

Both forms are ``relu(x)`` less a dip that depends on ``abs(x)`` alone, and only that is computed.
"""

from __future__ import annotations

from typing import Any

from portops._core import Array, Namespace, elementwise
from portops._ops.special import tables
from portops._ops.special.bell import REACH, Bell, corrected_exp
from portops._ops.special.rational import at_most, rational
from portops._ops.special.wide import Wide, high_and_low
from portops._primitives.tools.formats import bits_of
from portops._primitives.tools.precision import polynomial

_LINEAR, _CUBIC = float(tables.GELU_LINEAR), float(tables.GELU_CUBIC)


def _magnitude(xp: Namespace, x: Array) -> Array:
    return at_most(xp, xp.abs(x), REACH)


def _odds(xp: Namespace, a: Array) -> tuple[Array, Array]:
    """Return ``exp(-logit)`` as the two factors of `corrected_exp`.

    The approximate form is ``a * sigmoid(logit)``, where `logit` is a cubic in `a`.
    """
    exponent = (Wide(xp, a) * a * -tables.GELU_CUBIC - tables.GELU_LINEAR) * a
    return corrected_exp(xp, exponent.high, exponent.low)


def _twice_dip(xp: Namespace, a: Array) -> Array:
    """Return ``2 * a * ndtr(-a)``, as `Bell.tail` would but with one division, for speed.

    Both sides of the quotient are built on the table's denominator, so its rounding cancels.
    """
    numerator, denominator = tables.GELU[bits_of(xp, a)]
    doubled = polynomial(xp, [2 * each for each in denominator], a)
    dividend = a * doubled
    growth = xp.multiply_add(a, polynomial(xp, numerator, a), dividend)
    exponent, error = Bell.NORMAL.exponent(xp, a)
    divisor = growth + xp.multiply_add(-(growth + doubled), error, doubled)
    return dividend / divisor * xp.exp(exponent)


@elementwise(accepts="real floating")
def gelu(xp: Namespace, x: Array, /, approximate: bool = False) -> Array:
    """Return ``x * ndtr(x)``.

    It is 0 at ``-inf``, with slope 0, and ``inf`` at ``inf``, with slope 1.

    Parameters
    ----------
    x
        Real numbers.
    approximate
        True gives ``x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)))`` instead, as models
        trained with that formula need. It is no faster.

    Examples
    --------
    >>> po.gelu(np.array([-np.inf, -1.0, 1.0]))
    array([-0.        , -0.15865525,  0.84134475])
    >>> po.gelu(np.array([1.0]), approximate=True)
    array([0.84119199])
    """
    a = _magnitude(xp, x)
    relu = xp.where(x < 0, -0.0, x)
    if approximate:
        odds, drop = _odds(xp, a)
        return relu - a / (1 + odds) * odds * drop
    return xp.multiply_add(_twice_dip(xp, a), -0.5, relu)


@gelu.defcheck
def _(approximate: Any) -> None:
    if type(approximate) is not bool:
        raise TypeError(f"approximate must be True or False, got {approximate!r}")


@elementwise(accepts="real floating")
def _gelu_slope(xp: Namespace, x: Array, /) -> Array:
    """Return ``ndtr(x) + x * density(x)``, with its root taken out as a factor."""
    a = _magnitude(xp, x)
    root, root_error = high_and_low(tables.GELU_MINIMUM, bits_of(xp, x))
    distance = (root - a) + root_error
    left = distance * (0.5 + rational(xp, tables.GELU_SLOPE, a))
    exponent, error = Bell.NORMAL.exponent(xp, a)
    if bits_of(xp, x) == 32:
        # `left` is too small to magnify a subnormal's rounding, so this can share `gelu`'s `exp`.
        left = xp.multiply_add(left, error, left) * xp.exp(exponent)
    else:
        decay, drop = corrected_exp(xp, exponent, error)
        left = left * decay * drop
    return xp.where(x > 0, 1 - left, left)


@elementwise(accepts="real floating")
def _gelu_curvature(xp: Namespace, x: Array, /) -> Array:
    """Return ``(2 - x**2) * density(x)``, accurately at its roots too."""
    exponent, error = Bell.NORMAL.exponent(xp, _magnitude(xp, x))
    decay, drop = corrected_exp(xp, exponent, error)
    return ((1 + exponent) + error) * float(2 * Bell.NORMAL.peak) * decay * drop


@elementwise(accepts="real floating")
def _tanh_gelu_slope(xp: Namespace, x: Array, /) -> Array:
    a = _magnitude(xp, x)
    odds, drop = _odds(xp, a)
    total = Wide(xp, odds) + 1.0
    growth = (Wide(xp, a) * a * (3 * tables.GELU_CUBIC) + tables.GELU_LINEAR) * a
    left = (total - growth).rounded() / (total**2).rounded() * odds * drop
    return xp.where(x > 0, 1 - left, left)


@elementwise(accepts="real floating")
def _tanh_gelu_curvature(xp: Namespace, x: Array, /) -> Array:
    a = _magnitude(xp, x)
    odds, drop = _odds(xp, a)
    total, square = Wide(xp, odds) + 1.0, Wide(xp, a) * a
    rate = square * (3 * tables.GELU_CUBIC) + tables.GELU_LINEAR
    rising = square * (12 * tables.GELU_CUBIC) + 2 * tables.GELU_LINEAR
    factor = (rising + rate**2 * a * (total - 2.0) / total) / total**2
    return factor.rounded() * odds * drop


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
_gelu_slope.defpartials(x=lambda xp, x: xp._gelu_curvature(x))
_gelu_curvature.defpartials(x=lambda xp, x: xp._bell(x, Bell.NORMAL, (0, -4, 0, 1)))
_tanh_gelu_slope.defpartials(x=lambda xp, x: xp._tanh_gelu_curvature(x))
_tanh_gelu_curvature.defpartials(x=_tanh_gelu_third_derivative)
