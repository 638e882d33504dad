"""Means, spreads and counts. They are right for huge and tiny values and under large offsets."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from portops._core import (
    Array,
    Axes,
    Namespace,
    Shape,
    check_number,
    linear_op,
    op,
    reduction,
)
from portops._primitives.tools.formats import is_complex
from portops._primitives.tools.scaling import unit_over

# No array has so many elements that their sum overflows once they are divided by this.
_HEADROOM = 2.0**40


def _count(shape: Shape, axis: Any) -> int:
    return math.prod([shape[each] for each in axis])


def divided_sum(xp: Namespace, x: Array, axis: Axes, divisor: Any) -> Array:
    """Return ``sum(x) / divisor``, even if the sum overflows. A kernel needs one pass."""
    total = xp.sum(x, axis=axis, keepdims=True)
    fits = xp.isfinite(total)
    if xp._on_host and np.count_nonzero(fits) == fits.size:
        return total / divisor
    reduced = xp.sum(x * (1 / _HEADROOM), axis=axis, keepdims=True)
    return xp.where(fits, total / divisor, reduced / divisor * _HEADROOM)


@reduction
def mean(xp: Namespace, x: Array, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Return the arithmetic mean over `axis`, even if the sum overflows; NaN if it is empty.

    Parameters
    ----------
    x
        A real or complex floating-point array.
    axis
        None for all axes, an int, or a tuple of ints.
    keepdims
        Keep the reduced axes, with length 1.

    Examples
    --------
    >>> po.mean(np.array([[1.0, 2.0], [3.0, 6.0]]), axis=0)
    array([2., 4.])
    >>> po.mean(np.array([1e308, 1e308]))
    array(1.e+308)
    """
    return divided_sum(xp, x, axis, float(_count(x.shape, axis)))


mean.defvjp("x")(lambda g, x_shape, axis: g / float(_count(x_shape, axis)))
mean.defjvp("x")(lambda t, xp, axis: xp.mean(t, axis, keepdims=True))


def _residuals(xp: Namespace, x: Array, axis: Any) -> tuple[Array, Array, Array]:
    """Return `x` less its rounded mean, the mean of those residuals, and a power of two.

    The first two are divided by that power, so that their squares stay in range. A kernel needs
    two passes.
    """
    if 0 in x.shape:
        zero = xp.sum(x, axis=axis, keepdims=True)
        return x, zero, zero + 1
    # Measured from one of the values, the mean of a tight cluster is correctly rounded.
    first = xp._slice(x, tuple([range(1 if at in axis else n) for at, n in enumerate(x.shape)]))
    count = float(_count(x.shape, axis))
    half_mean = 0.5 * first + divided_sum(xp, 0.5 * x - 0.5 * first, axis, count)
    unit = unit_over(xp, x, axis)
    scale = 1 / unit
    residuals = x * scale - half_mean * (2 * scale)
    return residuals, xp.sum(residuals, axis=axis, keepdims=True) / count, unit


def _squared_deviations(xp: Namespace, residuals: Array, drift: Array, axis: Axes) -> Array:
    squares = xp.sum(residuals * residuals, axis=axis, keepdims=True)
    return xp.maximum(squares - drift * drift * float(_count(residuals.shape, axis)), 0.0)


def _degrees_of_freedom(shape: Shape, axis: Axes, correction: float) -> float:
    count = _count(shape, axis)
    return float(count) - correction if count and count > correction else math.nan


def _check_correction(correction: Any) -> None:
    check_number("correction", correction)


@linear_op
def _deviations(xp: Namespace, x: Array, axis: Axes, divisor: float, /) -> Array:
    """Return ``(x - mean(x)) / divisor``."""
    residuals, drift, unit = _residuals(xp, x, axis)
    return (residuals - drift) * (1 / divisor) * unit


_deviations.deftranspose("x")(lambda g, xp, axis, divisor: xp._deviations(g, axis, divisor))


def _of_parts(xp: Namespace, spread: Any, x: Array, axis: Axes, correction: float) -> list[Array]:
    """Return a spread of the real parts, and that of the imaginary ones."""
    parts = xp.real(x), xp.imag(x)
    return [spread.forward(xp, part, axis, correction=correction) for part in parts]


def _conjugate_deviations(xp: Namespace, x: Array, axis: Axes, divisor: float) -> Array:
    """Return ``conj(x - mean(x)) / divisor``."""
    if not is_complex(xp, x):
        return xp._deviations(x, axis, divisor)
    real, imag = (xp._deviations(part, axis, divisor) for part in (xp.real(x), xp.imag(x)))
    return real - 1j * imag


@reduction
def var(
    xp: Namespace,
    x: Array,
    /,
    axis: Axes = None,
    *,
    correction: float = 0.0,
    keepdims: bool = False,
) -> Array:
    """Return ``sum(abs(x - mean(x)) ** 2) / (n - correction)``; NaN unless ``n > correction``.

    For complex `x` it is real: the sum of the variances of the two parts.

    Parameters
    ----------
    x
        A floating-point array. A large offset common to its elements costs no accuracy.
    axis
        None for all axes, an int, or a tuple of ints. They have ``n`` elements together.
    correction
        0 for the variance of a whole population, and 1 for the unbiased estimate from a sample.
    keepdims
        Keep the reduced axes, with length 1.

    Examples
    --------
    >>> po.var(1e9 + np.array([1.0, 2.0, 3.0]), correction=1)
    array(1.)
    """
    if is_complex(xp, x):
        real, imag = _of_parts(xp, var, x, axis, correction)
        return real + imag
    residuals, drift, unit = _residuals(xp, x, axis)
    freedom = _degrees_of_freedom(x.shape, axis, correction)
    return _squared_deviations(xp, residuals, drift, axis) / freedom * unit * unit


var.defcheck(_check_correction)
var.defpartials(
    x=lambda xp, x, axis, correction: _conjugate_deviations(
        xp, x, axis, _degrees_of_freedom(x.shape, axis, correction) / 2
    )
)


@reduction
def std(
    xp: Namespace,
    x: Array,
    /,
    axis: Axes = None,
    *,
    correction: float = 0.0,
    keepdims: bool = False,
) -> Array:
    """Return the square root of `var`, even if that is out of range.

    Where all the values are equal, every derivative is 0; its square has those of `var`.

    Parameters
    ----------
    x
        A real or complex floating-point array. The result is real.
    axis
        None for all axes, an int, or a tuple of ints.
    correction
        What to take from the number of elements before dividing by it, as in `var`.
    keepdims
        Keep the reduced axes, with length 1.

    Examples
    --------
    >>> po.std(np.array([[1.0, 5.0], [2.0, 2.0]]), axis=1)
    array([2., 0.])
    >>> po.grad(po.std)(np.array([2.0, 2.0, 2.0]))
    array([0., 0., 0.])
    """
    if is_complex(xp, x):
        return xp.hypot(*_of_parts(xp, std, x, axis, correction))
    residuals, drift, unit = _residuals(xp, x, axis)
    freedom = _degrees_of_freedom(x.shape, axis, correction)
    return xp.sqrt(_squared_deviations(xp, residuals, drift, axis) / freedom) * unit


@op
def _std_slope(xp: Namespace, x: Array, axis: Axes, correction: float, /) -> Array:
    """Return the gradient of `std`, which does not depend on the scale of `x`."""
    residuals, drift, _ = _residuals(xp, x, axis)
    squares = _squared_deviations(xp, residuals, drift, axis)
    freedom = _degrees_of_freedom(x.shape, axis, correction)
    return (residuals - drift) * (1 / xp.sqrt(xp.where(squares == 0, xp.inf, squares) * freedom))


def _std_partial(xp: Namespace, x: Array, axis: Axes, correction: float) -> Array:
    if not is_complex(xp, x):
        return xp._std_slope(x, axis, correction)
    freedom = _degrees_of_freedom(x.shape, axis, correction)
    spread = xp.std(x, axis, correction=correction, keepdims=True)
    real, imag = (
        xp.chain_divide(xp._deviations(part, axis, freedom), xp.where(spread == 0, xp.inf, spread))
        for part in (xp.real(x), xp.imag(x))
    )
    return real - 1j * imag


std.defcheck(_check_correction)
std.defpartials(x=_std_partial)


@_std_slope.defsymmetric("x")
def _(t: Array, xp: Namespace, x: Array, out: Array, axis: Axes, correction: float) -> Array:
    if _count(x.shape, axis) <= 2:  # the spread of two values is piecewise linear
        return None
    freedom = _degrees_of_freedom(x.shape, axis, correction)
    centered = xp._deviations(t, axis, freedom)
    along = xp.sum(xp.chain(out, centered), axis=axis, keepdims=True) * freedom
    spread = xp.std(x, axis, correction=correction, keepdims=True)
    return xp.chain_divide(centered - xp.chain(out, along), xp.where(spread == 0, xp.inf, spread))


@reduction(accepts="any", composite=True, widen=False)
def count_nonzero(
    xp: Namespace, x: Array, /, axis: Axes = None, *, keepdims: bool = False
) -> Array:
    """Return how many elements over `axis` are not zero. NaN counts.

    Parameters
    ----------
    x
        An array of any dtype.
    axis
        None for all axes, an int, or a tuple of ints.
    keepdims
        Keep the reduced axes, with length 1.

    Examples
    --------
    >>> po.count_nonzero(np.array([[0.0, 2.0], [np.nan, 1.0]]), axis=1)
    array([1, 2])
    """
    truth = x if xp._info(x.dtype).kind == "bool" else x != 0
    return xp.sum(truth, axis=axis, keepdims=True)
