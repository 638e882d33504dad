"""Choosing between values: by a condition, by size, or within bounds."""

from __future__ import annotations

from typing import Any

from portops._core import Array, Namespace, elementwise, is_array, is_scalar, library_function
from portops._graph.lowering import lower_elementwise


def _check_fits(xp: Namespace, name: str, number: Any, like: Any) -> None:
    """Raise if `number` is a Python int that the integer array `like` could not hold."""
    if type(number) is not int or not is_array(like):
        return
    if xp._info(like.dtype).kind in ("signed", "unsigned"):
        limits = xp.iinfo(like.dtype)
        if not limits.min <= number <= limits.max:
            raise OverflowError(f"{name} ({number}) is out of range for {like.dtype}")


@library_function(accepts="any", discrete=("condition",))
def where(xp: Namespace, condition: Array, x1: Array, x2: Array, /) -> Array:
    """Return `x1` where `condition` holds and `x2` elsewhere.

    The branch not taken gets a derivative of exactly zero, even if it is infinite or NaN.

    Parameters
    ----------
    condition
        An array of booleans.
    x1, x2
        Arrays or Python numbers, which broadcast with `condition`. A Python int that the other's
        integer dtype cannot hold raises OverflowError.

    Examples
    --------
    >>> root = lambda x: po.where(x > 0, po.sqrt(x), 0)
    >>> root(np.array([-1.0, 4.0]))
    array([0., 2.])
    >>> po.grad(root)(-1.0)
    array(0.)
    """
    return xp.native.where(condition, x1, x2)


where.defconstant("condition")
where.defsymmetric("x1")(lambda t, xp, condition: xp.where(condition, t, 0))
where.defsymmetric("x2")(lambda t, xp, condition: xp.where(condition, 0, t))
lower_elementwise(where, numbers="select", booleans="select")
where.derivatives.same_as_library = True


@where.defcheck
def _(xp: Namespace, x1: Any, x2: Any) -> None:
    _check_fits(xp, "x1", x1, x2)  # NumPy would wrap the number around
    _check_fits(xp, "x2", x2, x1)


def _share(xp: Namespace, t: Array, loser: Any, winner: Any) -> Array:
    """Return nothing where ``loser < winner``, half of `t` at a tie, and else all of it."""
    return xp.where(loser < winner, 0, xp.where(loser == winner, 0.5 * t, t))


@library_function(accepts="real")
def maximum(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return the larger, or NaN if either is NaN. At a tie each has slope 1/2.

    Parameters
    ----------
    x1, x2
        Real arrays or Python numbers, which broadcast.

    Examples
    --------
    >>> po.maximum(np.array([-1.0, 2.0, np.nan]), 0)
    array([ 0.,  2., nan])
    >>> po.grad(po.maximum)(1.0, 1.0)
    array(0.5)
    """
    return xp.native.maximum(x1, x2)


maximum.defsymmetric("x1")(lambda t, xp, x1, x2: _share(xp, t, x1, x2))
maximum.defsymmetric("x2")(lambda t, xp, x1, x2: _share(xp, t, x2, x1))
lower_elementwise(maximum, numbers="max", booleans="or")


@library_function(accepts="real")
def minimum(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return the smaller, or NaN if either is NaN. At a tie each has slope 1/2.

    Parameters
    ----------
    x1, x2
        Real arrays or Python numbers, which broadcast.

    Examples
    --------
    >>> po.minimum(np.array([1, 5]), np.array([3, 2]))
    array([1, 2])
    """
    return xp.native.minimum(x1, x2)


minimum.defsymmetric("x1")(lambda t, xp, x1, x2: _share(xp, t, x2, x1))
minimum.defsymmetric("x2")(lambda t, xp, x1, x2: _share(xp, t, x1, x2))
lower_elementwise(minimum, numbers="min", booleans="and")


def _saturated(xp: Namespace, bound: Array, like: Array) -> Array:
    """Cast an integer `bound` to the dtype of `like`, stopping at that dtype's limits.

    Promoting both instead could round: uint64 beside a signed dtype becomes float64.
    """
    if bound.dtype != like.dtype and xp._info(bound.dtype).kind != "bool":
        own, wanted = xp.iinfo(bound.dtype), xp.iinfo(like.dtype)
        bound = xp.maximum(bound, wanted.min) if own.min < wanted.min else bound
        bound = xp.minimum(bound, wanted.max) if own.max > wanted.max else bound
    return xp.astype(bound, like.dtype, copy=False)


@elementwise(accepts="real", widen=False)
def clip(
    xp: Namespace, x: Array, /, min: Array | float | None = None, max: Array | float | None = None
) -> Array:
    """Limit `x` to the interval from `min` to `max`, keeping its dtype.

    The slope in `x` is 1 on the closed interval, both bounds included, and 0 outside, where
    the bound has it instead. A NaN bound gives NaN. Numbers with ``min > max`` raise
    ValueError; arrays are not read, and give `max` there. Likewise, a number that would take an
    integer `x` out of its dtype's range raises OverflowError, and an array saturates.

    Parameters
    ----------
    x
        An array of integers or of real floating-point numbers.
    min, max
        The bounds: numbers, arrays that broadcast with `x`, or None for no bound. They must be
        integers if `x` is.

    Examples
    --------
    >>> po.clip(np.array([-1.0, 0.5, 2.0]), 0.0, 1.0)
    array([0. , 0.5, 1. ])
    """
    x = xp.scalar_like(x, min if is_array(min) else max) if is_scalar(x) else x
    if not xp._info(x.dtype).inexact:  # a number beyond the dtype's range limits nothing
        limits = xp.iinfo(x.dtype)
        min = None if type(min) is int and min <= limits.min else min
        max = None if type(max) is int and max >= limits.max else max
        _check_fits(xp, "min", min, x)
        _check_fits(xp, "max", max, x)
        min, max = (_saturated(xp, each, x) if is_array(each) else each for each in (min, max))
    result = x if min is None else xp.maximum(x, min)
    result = result if max is None else xp.minimum(result, max)
    return xp.astype(result, x.dtype, copy=result is x)


# The bounds have no say in the dtype of the result.
clip.weak_operands.update(map(clip.parameters.slot, ("min", "max")))


@clip.defcheck
def _(xp: Namespace, x: Array, min: Any, max: Any) -> None:
    if is_scalar(min) and is_scalar(max) and min > max:
        raise ValueError(f"min ({min}) must not exceed max ({max})")
    if is_array(x) and not xp._info(x.dtype).inexact:
        if xp._info(x.dtype).kind == "bool":
            raise TypeError(f"x must have a numeric dtype, got {x.dtype}")
        for name, bound in (("min", min), ("max", max)):
            if type(bound) is float or (hasattr(bound, "dtype") and xp._info(bound.dtype).inexact):
                raise TypeError(f"{name} must be an integer when x is, got {bound!r}")


@clip.defsymmetric("x")
def _(t: Array, xp: Namespace, x: Array, min: Any, max: Any) -> Array:
    x = xp.scalar_like(x, t) if is_scalar(x) else x
    t = t if min is None else xp.where(x >= min, t, 0)
    return t if max is None else xp.where(x <= max, t, 0)


@clip.defsymmetric("min")
def _(t: Array, xp: Namespace, x: Array, min: Array, max: Any) -> Array:
    return xp.where(x < min if max is None else (x < min) & (min <= max), t, 0)


@clip.defsymmetric("max")
def _(t: Array, xp: Namespace, x: Array, min: Any, max: Array) -> Array:
    return xp.where(x > max if min is None else (x > max) | (min > max), t, 0)
