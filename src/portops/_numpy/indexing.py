"""Functions that read or write chosen elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import portops as po
from portops._core import Array, is_scalar, normalize_axes
from portops._numpy.adapter import (
    Arrays,
    Indices,
    Operand,
    Out,
    Raw,
    Written,
    adapter,
    array_adapter,
)
from portops._numpy.arrays import (
    as_array,
    as_indices,
    as_operand,
    as_truth,
    cast,
    dtype_of,
    flat,
    flat_unless,
    ints,
    is_host_data,
    kept,
    kind,
    one_of,
    positions,
    promoted,
)
from portops._numpy.shapes import with_ndim


def _by_mode(indices: Array, size: int, mode: str | None) -> Array:
    if mode not in (None, "raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', got {mode!r}")
    indices = cast(indices, int, "same_kind")
    if mode == "wrap":
        return indices % size
    return po.clip(indices, 0, size - 1) if mode == "clip" else indices


def _not_from_the_end(indices: Array, size: int, mode: str | None) -> Array:
    """Like `_by_mode`, but put a negative index out of range, so that using it raises."""
    indices = _by_mode(indices, size, mode)
    return kept(indices >= 0, indices, size)


@adapter
def take(
    a: Array, indices: Indices, axis: int | None = None, out: Out = None, mode: str = "raise"
) -> Array:
    a, axis = flat_unless(axis, with_ndim(a, 1))
    return po.take(a, _by_mode(indices, a.shape[axis], mode), axis=axis)


@adapter
def take_along_axis(arr: Array, indices: Indices, axis: int | None = -1) -> Array:
    arr, axis = flat_unless(axis, arr)
    return po.take_along_axis(arr, indices, axis=axis)


def write_flat(a: Array, index: Any, values: Any) -> None:
    """Do ``a.flat[index] = values``, where the values repeat as often as it takes."""
    targets, values = positions(a.size)[index], flat(as_array(values))
    if values.size and targets.size:
        elements = flat(a)
        elements[index] = values[positions(*targets.shape) % values.size]
        a[...] = po.reshape(elements, a.shape)


@adapter
def put(a: Written, ind: Indices, v: Array, mode: str = "raise") -> None:
    write_flat(a, _by_mode(flat(ind), a.size, mode), v)


@adapter
def put_along_axis(arr: Written, indices: Indices, values: Array, axis: int | None) -> None:
    places, axis = flat_unless(axis, positions(*arr.shape))
    targets = po.take_along_axis(places, indices, axis=axis)
    write_flat(arr, targets, po.broadcast_to(values, targets.shape))


def _write_where(a: Array, mask: Array, values: Array, count: Any) -> None:
    """Write where `mask` holds. ``count(mask)`` gives each element's index into `values`."""
    if mask.size != a.size:
        raise ValueError(f"the mask has {mask.size} elements, but the array has {a.size}")
    mask = flat(as_truth(mask))
    if values.size:
        new = cast(flat(values), a.dtype)[count(mask) % values.size]
        a[...] = po.reshape(po.where(mask, new, flat(a)), a.shape)


@adapter
def putmask(a: Written, mask: Indices, values: Array) -> None:
    _write_where(a, mask, values, lambda mask: positions(mask.size))


@adapter
def place(arr: Written, mask: Indices, vals: Array) -> None:
    _write_where(arr, mask, vals, lambda mask: po.cumulative_sum(mask) - 1)


@adapter
def copyto(dst: Written, src: Operand, casting: str = "same_kind", where: Raw = True) -> None:
    src = cast(promoted(dst, src)[1] if is_scalar(src) else src, dst.dtype, casting)
    dst[...] = src if where is True else po.where(cast(as_indices(where), bool, "safe"), src, dst)


@adapter
def fill_diagonal(a: Written, val: Array, wrap: bool = False) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"the array must be a matrix, or have equal sides; got shape {a.shape}")
    step = sum(math.prod(a.shape[at + 1 :]) for at in range(a.ndim))
    write_flat(a, slice(0, a.shape[1] ** 2 if a.ndim == 2 and not wrap else None, step), val)


@adapter
def nonzero(a: Array) -> tuple[Array, ...]:
    return po.nonzero(a)


@adapter
def flatnonzero(a: Array) -> Array:
    return po.nonzero(flat(a))[0]


@adapter
def argwhere(a: Array) -> Array:
    return po.stack(po.nonzero(with_ndim(a, 1)), axis=1)[:, : a.ndim].copy()


@adapter
def compress(condition: Raw, a: Array, axis: int | None = None, out: Out = None) -> Array:
    condition = condition if is_host_data(condition) else as_indices(condition)
    if np.ndim(condition) != 1:
        raise ValueError(f"condition must have one dimension, got {np.ndim(condition)}")
    return take(a, np.nonzero(condition)[0], axis)


@adapter
def extract(condition: Indices, arr: Array) -> Array:
    return compress(flat(condition), arr)


@array_adapter
def where(condition: Indices, x: Operand | None = None, y: Operand | None = None, /) -> Any:
    if x is None and y is None:
        return po.nonzero(condition)
    if x is None or y is None:
        raise ValueError("either both or neither of x and y should be given")
    return po.where(as_truth(condition), *promoted(x, y))


@adapter
def choose(a: Indices, choices: Raw, out: Out = None, mode: str = "raise") -> Array:
    a, *choices = po.broadcast_arrays(a, *promoted(*map(as_operand, choices)))
    chosen = _not_from_the_end(a, len(choices), mode)[None]
    return po.take_along_axis(po.stack(choices), chosen, axis=0)[0].copy()


@array_adapter
def select(condlist: Arrays, choicelist: Raw, default: Operand = 0) -> Array:
    if len(condlist) != len(choicelist) or not condlist:
        raise ValueError("there must be one choice for each condition, and at least one")
    result, *choices = promoted(default, *map(as_operand, choicelist))
    for condition, choice in zip(condlist[::-1], choices[::-1], strict=True):
        result = po.where(cast(condition, bool, "safe"), choice, result)
    return result


@array_adapter
def piecewise(x: Array, condlist: Raw, funclist: Raw, *args: Raw, **kw: Any) -> Array:
    masks = as_truth(as_indices(condlist))
    masks = list(masks) if masks.ndim > x.ndim else [masks]
    if len(funclist) == len(masks) + 1:
        masks.append(~po.any(po.stack(masks), axis=0))
    if len(funclist) != len(masks):
        raise ValueError(f"got {len(funclist)} functions for {len(masks)} conditions")
    result = po.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        result[mask] = piece(x[mask], *args, **kw) if callable(piece) else piece
    return result


@adapter
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return po.linalg.diagonal(po.moveaxis(a, (axis1, axis2), (-2, -1)), offset=offset)


@adapter
def diag(v: Array, k: int = 0) -> Array:
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError(f"the input must have 1 or 2 dimensions, got {v.ndim}")
    size = len(v) + abs(k)
    columns = po.pad(v, (k, 0) if k >= 0 else (0, -k))
    return kept(positions(size) - positions(size, 1) == k, columns, False)


@adapter
def diagflat(v: Array, k: int = 0) -> Array:
    return diag(flat(v), k)


def _as_matrices(m: Array) -> Array:
    return po.broadcast_to(m, m.shape * 2) if m.ndim == 1 else m


@adapter
def tril(m: Array, k: int = 0) -> Array:
    return po.tril(_as_matrices(m), k=k)


@adapter
def triu(m: Array, k: int = 0) -> Array:
    return po.triu(_as_matrices(m), k=k)


@adapter
def ix_(*args: Indices) -> tuple[Array, ...]:
    if any(each.ndim != 1 for each in args):
        raise ValueError("each index must have one dimension")
    lines = [po.nonzero(x)[0] if kind(x) == "bool" else x for x in args]
    return tuple(
        [x[(None,) * at + (..., *[None] * (len(args) - at - 1))] for at, x in enumerate(lines)]
    )


@adapter
def unravel_index(indices: Indices, shape: Any, order: str = "C") -> tuple[Array, ...]:
    one_of("order", order, ("C", "F"))
    sizes = ints(shape)[:: 1 if order == "C" else -1]
    strides = [math.prod(sizes[at + 1 :]) for at in range(len(sizes))]
    indices = _not_from_the_end(indices, math.prod(sizes), "raise")
    first = positions(sizes[0])[indices // strides[0]]  # which raises if it is out of range
    rest = [indices // stride % size for size, stride in zip(sizes[1:], strides[1:], strict=True)]
    return (first, *rest)[:: 1 if order == "C" else -1]


@adapter
def ravel_multi_index(multi_index: Raw, dims: Any, mode: Any = "raise", order: str = "C") -> Array:
    one_of("order", order, ("C", "F"))
    sizes = ints(dims)
    modes = [mode] * len(sizes) if isinstance(mode, str) else mode
    axes = list(zip(map(as_indices, multi_index), sizes, modes, strict=True))
    result: Any = 0
    for indices, size, each in axes[:: 1 if order == "C" else -1]:
        result = result * size + positions(size)[_not_from_the_end(indices, size, each)]
    return result


@array_adapter
def apply_along_axis(func1d: Raw, axis: int, arr: Array, *args: Raw, **kwargs: Any) -> Array:
    (axis,) = normalize_axes(axis, arr.ndim)
    others = (*arr.shape[:axis], *arr.shape[axis + 1 :])
    lines = po.reshape(po.moveaxis(arr, axis, -1), (math.prod(others), arr.shape[axis]))
    results = [as_array(func1d(line, *args, **kwargs)) for line in po.unstack(lines)]
    if not results:
        raise ValueError("there is no line to apply the function to")
    new = range(len(others), len(others) + results[0].ndim)
    stacked = po.stack(promoted(*results, dtype=dtype_of(results[0])))
    stacked = po.reshape(stacked, (*others, *results[0].shape))
    return po.moveaxis(stacked, tuple(new), tuple(range(axis, axis + len(new)))).copy()


@adapter
def apply_over_axes(func: Raw, a: Array, axes: Any) -> Array:
    for axis in normalize_axes(ints(axes), a.ndim):
        result = as_array(func(a, axis))
        a = result if result.ndim == a.ndim else po.expand_dims(result, axis)
    return a
