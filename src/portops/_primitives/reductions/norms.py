"""Vector norms: of every order, with no overflow or underflow where the result fits."""

from __future__ import annotations

import math
from typing import Any

from portops._core import Array, Axes, Namespace, check_number, op, reduction
from portops._primitives.tools.formats import is_complex
from portops._primitives.tools.scaling import unit_of


@reduction(name="linalg.vector_norm", composite=True)
def vector_norm(
    xp: Namespace, x: Array, /, axis: Axes = None, *, keepdims: bool = False, ord: float = 2
) -> Array:
    """Return ``sum(abs(x) ** ord) ** (1 / ord)`` over `axis`, even if the powers are out of range.

    The gradient is 0 where the norm is 0, and in each element that is 0. Infinite elements act as
    equal ones that grow without bound. The square of a 2-norm is smooth at 0.

    Parameters
    ----------
    x
        A real or complex floating-point array. The result is real.
    axis
        None for all axes, an int, or a tuple of ints.
    keepdims
        Keep the reduced axes, with length 1.
    ord
        Any real number. 0 counts the elements that are not zero; ``inf`` and ``-inf`` give the
        largest and the smallest magnitude, whose ties share the slope.

    Examples
    --------
    >>> po.linalg.vector_norm(np.array([[3.0, -4.0], [5.0, 12.0]]), axis=1)
    array([ 5., 13.])
    >>> po.grad(po.linalg.vector_norm)(np.zeros(2))
    array([0., 0.])
    """

    if ord == 0:
        return xp.sum(xp.astype(x != 0, xp.real(x).dtype), axis=axis, keepdims=True)
    if ord == 1 or 0 in x.shape:
        total = xp.sum(xp.abs(x), axis=axis, keepdims=True)
        return total if ord > 0 else total + xp.inf
    if abs(ord) == math.inf:
        return (xp.max if ord > 0 else xp.min)(xp.abs(x), axis=axis, keepdims=True)
    if is_complex(xp, x) and ord == 2:  # `abs` would put a kink at each zero
        parts = xp.stack([xp.real(x), xp.imag(x)], axis=-1)
        return xp._norm(parts, (*axis, x.ndim), ord=2)  # type: ignore[misc]
    return xp._norm(xp.abs(x) if is_complex(xp, x) else x, axis, keepdims=True, ord=ord)


@vector_norm.defcheck
def _(ord: Any) -> None:
    check_number("ord", ord)
    if ord != ord:
        raise ValueError("ord must not be NaN")


def _peak(xp: Namespace, x: Array, axis: Axes, ord: float) -> Array:
    """Return the magnitude that gives the largest term."""
    return (xp.max if ord > 0 else xp.min)(xp.abs(x), axis=axis, keepdims=True)


def _relative_power(xp: Namespace, x: Array, peak: Array, power: float) -> Array:
    """Return ``(abs(x) / peak) ** power``, where ``0 / 0`` and ``inf / inf`` are 1."""
    top, bottom = (xp.abs(x), peak) if power > 0 else (peak, xp.abs(x))
    power = abs(power)
    # A root brings a quotient that is out of range back into it.
    ratio = top**power / bottom**power if power < 1 else (top / bottom) ** power
    return xp.where(top == bottom, 1, ratio)


@reduction(accepts="real floating")
def _norm(
    xp: Namespace, x: Array, /, axis: Axes = None, *, keepdims: bool = False, ord: float = 2
) -> Array:
    """Return a norm of finite order, other than 0 and 1."""
    peak = _peak(xp, x, axis, ord)
    if ord == 2:
        unit = unit_of(xp, peak)
        return xp.sqrt(xp.sum(xp.square(x * (1 / unit)), axis=axis, keepdims=True)) * unit
    total = xp.sum(_relative_power(xp, x, peak, ord), axis=axis, keepdims=True)
    if abs(ord) >= 1:
        return peak * total ** (1 / ord)
    root = total ** (0.5 / ord)
    return xp.where((peak == 0) | xp.isinf(peak), peak, peak * root * root)


@op
def _norm_slope(xp: Namespace, x: Array, axis: Axes, ord: float, /) -> Array:
    """Return the gradient of `_norm`, which is bounded even where that overflows."""
    peak = _peak(xp, x, axis, ord)
    if ord == 2:
        scaled = x * (1 / unit_of(xp, peak))
        total = xp.sum(xp.square(scaled), axis=axis, keepdims=True)
        infinite = xp.where(xp.isinf(x), xp.sign(x), 0)
        ties = xp.sum(xp.abs(infinite), axis=axis, keepdims=True)
        length = xp.sqrt(xp.where(xp.isinf(peak), ties, xp.where(peak == 0, 1, total)))
        return xp.where(xp.isinf(peak), infinite, scaled) / length
    total = xp.sum(_relative_power(xp, x, peak, ord), axis=axis, keepdims=True)
    return xp.chain(xp.sign(x), _relative_power(xp, x, peak, ord - 1) * total ** (1 / ord) / total)


_norm.defpartials(x=lambda xp, x, axis, ord: xp._norm_slope(x, axis, ord))


@_norm_slope.defsymmetric("x")
def _(t: Array, xp: Namespace, x: Array, out: Array, axis: Axes, ord: float) -> Array:
    def total(terms: Array) -> Array:
        return xp.sum(terms, axis=axis, keepdims=True)

    length = xp._norm(x, axis, keepdims=True, ord=ord)
    length = xp.where(length == 0, xp.inf, length)
    unit = out if ord == 2 else xp.chain_divide(x, length)
    own = t if ord == 2 else xp.chain(t, (unit if ord % 2 == 0 else xp.abs(unit)) ** (ord - 2))
    # The shares add up to 1. A dominant element needs 1 less its own: the sum of the others.
    shares, along = xp.chain(unit, out), xp.chain(out, t)
    dominant = shares > 0.75
    of_dominant = xp.chain(own, total(xp.where(dominant, 0, shares))) - xp.chain(
        out, total(xp.where(dominant, 0, along))
    )
    turned = xp.where(dominant, of_dominant, own - xp.chain(out, total(along)))
    return xp.chain_divide(turned, length) * (ord - 1)
