"""Functions that give an array another shape, or its elements another order."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

import portops as po
from portops._core import Array, normalize_axes, normalize_axis
from portops._numpy.adapter import Leeway, Raw, adapter, adapts, array_adapter
from portops._numpy.arrays import (
    as_indices,
    flat,
    flat_unless,
    full,
    ints,
    is_contiguous_vector,
    is_host_data,
    one_of,
    perhaps_view,
)


def _axes(axis: Any) -> tuple[int, ...] | None:
    return None if axis is None else ints(axis)


@array_adapter
def reshape(
    a: Array, shape: Any = None, order: str = "C", *, newshape: Any = None, copy: bool | None = None
) -> Array:
    one_of("order", order or "C", ("C", "F"))  # the others follow the layout, which is not known
    shape = ints(newshape if shape is None else shape)
    if order == "F":
        return po.reshape(a.T, shape[::-1], copy=copy).T
    return po.reshape(a, shape, copy=copy)


@array_adapter
def ravel(a: Array, order: str = "C") -> Array:
    if (a._is_row_major and order == "C") or (a.ndim == 1 and is_contiguous_vector(a)):
        return reshape(a, -1, order)
    return perhaps_view(reshape(a.copy(), a.size, order), a)  # NumPy's may be a copy


@adapts("permute_dims", gives_scalars=False)
def transpose(a: Array, axes: Any = None) -> Array:
    return a.T if axes is None else po.permute_dims(a, ints(axes))


@adapts("linalg.matrix_transpose")
def matrix_transpose(x: Array, /) -> Array:
    return po.matrix_transpose(x)


@array_adapter
def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    order = list(range(a.ndim))
    first, second = normalize_axis(axis1, a.ndim), normalize_axis(axis2, a.ndim)
    order[first], order[second] = second, first
    return po.permute_dims(a, tuple(order))


@array_adapter
def moveaxis(a: Array, source: Any, destination: Any) -> Array:
    return po.moveaxis(a, ints(source), ints(destination))


@array_adapter
def rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    axis = normalize_axis(axis, a.ndim)
    start = start if start == a.ndim else normalize_axis(start, a.ndim, "start")
    return po.moveaxis(a, axis, start - (axis < start))


@array_adapter
def squeeze(a: Array, axis: Any = None) -> Array:
    short = tuple([at for at, size in enumerate(a.shape) if size == 1])
    return po.squeeze(a, short if axis is None else ints(axis))


@array_adapter
def expand_dims(a: Array, axis: Any) -> Array:
    return po.expand_dims(a, ints(axis))


def with_ndim(x: Array, ndim: int) -> Array:
    """Return `x` with new leading axes, if it has fewer than `ndim`."""
    return x[(None,) * (ndim - x.ndim)] if x.ndim < ndim else x


def _one_or_all(results: list[Array]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


@array_adapter
def atleast_1d(*arys: Array) -> Any:
    return _one_or_all([with_ndim(x, 1) for x in arys])


@array_adapter
def atleast_2d(*arys: Array) -> Any:
    return _one_or_all([with_ndim(x, 2) for x in arys])


@array_adapter
def atleast_3d(*arys: Array) -> Any:
    return _one_or_all([x if x.ndim > 2 else with_ndim(x, 2)[..., None] for x in arys])


@array_adapter
def broadcast_to(array: Array, shape: Any, subok: Leeway = False) -> Array:
    return po.broadcast_to(array, ints(shape))


@array_adapter
def broadcast_arrays(*args: Array, subok: Leeway = False) -> tuple[Array, ...]:
    return po.broadcast_arrays(*args)


@adapter
def flip(m: Array, axis: Any = None) -> Array:
    return po.flip(m, axis=_axes(axis))


@array_adapter
def fliplr(m: Array) -> Array:
    return po.flip(m, axis=1)


@array_adapter
def flipud(m: Array) -> Array:
    return po.flip(m, axis=0)


@array_adapter
def rot90(m: Array, k: int = 1, axes: Any = (0, 1)) -> Array:
    first, second = normalize_axes(ints(axes), m.ndim, "axes")
    for _ in range(k % 4):
        m = swapaxes(po.flip(m, axis=second), first, second)
    return m[...]


@array_adapter
def roll(a: Array, shift: Any, axis: Any = None) -> Array:
    shifts = ints(shift)
    if axis is None:
        return po.roll(a, sum(shifts))
    axes = ints(axis)
    count = max(len(axes), len(shifts))
    return po.roll(a, shifts * (count // len(shifts)), axis=axes * (count // len(axes)))


@array_adapter
def tile(A: Array, reps: Any) -> Array:
    return po.tile(A, ints(reps))


@array_adapter
def repeat(a: Array, repeats: Raw, axis: int | None = None) -> Array:
    a, axis = flat_unless(axis, with_ndim(a, 1))
    if not is_host_data(repeats):
        return po.repeat(a, as_indices(repeats), axis=axis)
    if np.ndim(repeats):
        return po.take(a, as_indices(np.arange(a.shape[axis]).repeat(repeats)), axis=axis)
    return po.repeat(a, operator.index(repeats), axis=axis)


@array_adapter
def resize(a: Array, new_shape: Any) -> Array:
    shape = ints(new_shape)
    if not a.size:
        return full(shape, False, a.dtype)
    size = math.prod(shape)
    return po.reshape(po.tile(flat(a), (-(-size // a.size),))[:size], shape).copy()


@adapts(within="lib.stride_tricks.")
def sliding_window_view(
    x: Array, window_shape: Any, axis: Any = None, *, subok: Leeway = False, writeable: bool = False
) -> Array:
    one_of("writeable", writeable, (False,))
    sizes, axes, windows = ints(window_shape), _axes(axis) or range(x.ndim), x
    if len(sizes) != len(axes):
        raise ValueError(f"window_shape {sizes} must have a size for each of {len(axes)} axes")
    for size, each in zip(sizes, axes, strict=True):
        windows = po.sliding_window(windows, size, axis=normalize_axis(each, x.ndim))
    return perhaps_view(windows, x)
