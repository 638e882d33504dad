"""Arithmetic on shapes and axes."""

from __future__ import annotations

import operator
from functools import lru_cache
from typing import Any

from portops._core.dtypes import Shape


def normalize_axis(axis: Any, ndim: int, name: str = "axis") -> int:
    """Return `axis` counted from the front."""
    if isinstance(axis, bool) or not hasattr(axis, "__index__"):
        raise TypeError(f"{name} must be an int, got {axis!r}")
    position = operator.index(axis)
    if not -ndim <= position < ndim:
        raise ValueError(f"{name} {axis} is out of range for {ndim} dimensions")
    return position % ndim


def normalize_axes(axis: Any, ndim: int, name: str = "axis") -> tuple[int, ...]:
    """Return None, an int or a tuple of ints as a tuple of distinct axes, in the order given."""
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    if axis is None:
        return tuple(range(ndim))
    if not isinstance(axis, tuple):
        if not hasattr(axis, "__index__"):
            raise TypeError(f"{name} must be None, an int or a tuple of ints, got {axis!r}")
        axis = (axis,)
    axes = tuple([normalize_axis(each, ndim, name) for each in axis])
    if len(set(axes)) < len(axes):
        raise ValueError(f"{name} {axis} repeats an axis")
    return axes


def normalize_shape(shape: Any) -> Shape:
    """Return an int or a sequence of ints as a tuple."""
    sizes = shape if isinstance(shape, (tuple, list)) else (shape,)
    if not all(hasattr(size, "__index__") for size in sizes):
        raise TypeError(f"shape must be an int or a tuple of ints, got {shape!r}")
    return tuple([operator.index(size) for size in sizes])


@lru_cache(maxsize=1024)
def broadcast_shapes(*shapes: Shape) -> Shape:
    """Return the shape to which all of `shapes` broadcast."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size not in (1, result[axis]):
                listed = " and ".join(str(tuple(each)) for each in shapes)
                raise ValueError(f"shapes {listed} do not broadcast")
    return tuple(result)


def reduced_shape(shape: Shape, axes: tuple[int, ...], keepdims: bool) -> Shape:
    """Return the shape that a reduction over normalised `axes` leaves."""
    if keepdims:
        return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])
    return tuple([size for axis, size in enumerate(shape) if axis not in axes])
