"""Arithmetic on shapes and axes."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeVar

from portops._core.dtypes import Shape

T = TypeVar("T")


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


def checked_count(value: Any, name: str, least: int = 0) -> int:
    """Return a size or a number of steps as an int, or raise."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an int, got {value!r}")
    try:
        count = operator.index(value)
    except TypeError as error:  # an array has the method, whatever its dtype and shape
        error.args = (f"{name} must be an int: {error}",)
        raise
    if count < least:
        limit = f"be at least {least}" if least else "not be negative"
        raise ValueError(f"{name} must {limit}, got {count}")
    return count


def normalize_shape(shape: Any) -> Shape:
    """Return an int or a sequence of ints as a tuple."""
    sizes = shape if isinstance(shape, (tuple, list)) else (shape,)
    if not all(hasattr(size, "__index__") for size in sizes):
        raise TypeError(f"shape must be an int or a tuple of ints, got {shape!r}")
    return tuple([operator.index(size) for size in sizes])


def resolve_shape(shape: Shape, size: int) -> Shape:
    """Replace a -1 in `shape` by what makes it hold `size` elements."""
    shape = normalize_shape(shape)
    known = math.prod(each for each in shape if each != -1)
    resolved = tuple(size // known if each == -1 and known else each for each in shape)
    if shape.count(-1) > 1 or min(resolved, default=0) < 0 or math.prod(resolved) != size:
        raise ValueError(f"shape {shape} cannot hold {size} elements")
    return resolved


def resolve_order(axes: Sequence[int], ndim: int) -> tuple[int, ...]:
    """Return a permutation of all `ndim` axes, counted from the front."""
    order = normalize_axes(tuple(axes), ndim, "axes")
    if len(order) != ndim:
        raise ValueError(f"axes {axes} must name each of {ndim} dimensions")
    return order


def inverse_order(order: Sequence[int]) -> tuple[int, ...]:
    """Return the permutation that undoes `order`."""
    return tuple(map(order.index, range(len(order))))


def resolve_broadcast(shape: Shape, target: Any) -> Shape:
    """Return `target` as a tuple, or raise if an array of `shape` cannot be repeated to it."""
    target = normalize_shape(target)
    if broadcast_shapes(shape, target) != target:
        raise ValueError(f"shape {shape} does not broadcast to {target}")
    return target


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


def replaced(shape: tuple[T, ...], axis: int, count: int, sizes: tuple[T, ...]) -> tuple[T, ...]:
    """Return `shape` with `sizes` in place of `count` axes, from `axis` on."""
    return (*shape[:axis], *sizes, *shape[axis + count :])


def reduced_shape(shape: Shape, axes: tuple[int, ...], keepdims: bool) -> Shape:
    """Return the shape that a reduction over normalised `axes` leaves."""
    if keepdims:
        return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])
    return tuple([size for axis, size in enumerate(shape) if axis not in axes])
