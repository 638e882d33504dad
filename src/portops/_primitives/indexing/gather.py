"""Reading at integer indices.

`_gather` reads along one axis, and its transpose, `_ungather`, adds at the indices. Every other use
of index arrays comes down to these, once `_ravel` has merged several into one.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from portops._core import (
    Array,
    Namespace,
    Shape,
    broadcast_shapes,
    device_of,
    elementwise,
    is_array,
    linear_op,
    normalize_axis,
    op,
)
from portops._core.dtypes import Spec
from portops._core.shapes import replaced
from portops._graph.graph import FLOAT32, Graph, Node
from portops._graph.lowering import lowering
from portops._graph.picking import FEW_TERMS, INDEX, gathered, in_range, summed_at
from portops._primitives.arrays.views import flattened, whole_batch


def check_indices(xp: Namespace, indices: Any, name: str = "indices") -> None:
    """Raise unless `indices` is an array of integers."""
    if not is_array(indices) or xp._info(indices.dtype).kind not in ("signed", "unsigned"):
        found = indices.dtype if is_array(indices) else type(indices).__name__
        raise TypeError(f"{name} must be an array of integers, got {found}")


def as_index(xp: Namespace, index: Array) -> Array:
    """Return integers in the dtype that the library indexes with."""
    return xp.astype(index, xp._index_dtype(device_of(index)), copy=False)


def _in_range(xp: Namespace, index: Array, size: int) -> Array:
    """Make negative indices count from the start. The library deals with any out of range."""
    return xp._gather(xp._positions((size,), index), index, 0)


@elementwise(accepts="integer", primitive=True, widen=False, fusible=False)
def _ravel(xp: Namespace, sizes: Shape, /, *indices: Array) -> Array:
    """Return the row-major position of `indices`, which broadcast, within axes of `sizes`."""
    flat = _in_range(xp, indices[0], sizes[0])
    for index, size in zip(indices[1:], sizes[1:], strict=True):
        flat = flat * size + _in_range(xp, index, size)
    return flat


@_ravel.implement("numpy")
def _(sizes: Shape, /, *indices: Array) -> Array:
    flat: Any = None
    for index, size in zip(indices, sizes, strict=True):
        low, high = (int(index.min()), int(index.max())) if index.size else (0, -1)
        if low < -size or high >= size:
            worst = high if high >= size else low
            raise IndexError(f"index {worst} is out of bounds for an axis of size {size}")
        index = index.astype(np.int64, copy=False)
        index = index % size if low < 0 else index
        flat = index if flat is None else flat * size + index
    return flat


@_ravel.implement("jax", "dask")
def _(xp: Namespace, sizes: Shape, /, *indices: Array) -> Array:
    # Neither can raise yet, so a bad index must stay out of range when it is merged.
    flat: Any = 0
    valid: Any = True
    for index, size in zip(indices, sizes, strict=True):
        index = as_index(xp, index)
        flat = flat * size + xp.where(index < 0, index + size, index)
        valid = valid & (index >= -size) & (index < size)
    return xp.where(valid, flat, math.prod(sizes))


@lowering(_ravel)
def _(g: Graph, sizes: Shape, indices: tuple[Node, ...]) -> Node:
    flat = in_range(g, indices[0], sizes[0])
    for index, size in zip(indices[1:], sizes[1:], strict=True):
        flat = g.map("add", g.map("mul", flat, g.literal(size, INDEX)), in_range(g, index, size))
    return flat


@_ravel.defshape
def _(xp: Namespace, indices_shape: tuple[Shape, ...]) -> Any:
    return broadcast_shapes(*indices_shape), xp._index_dtype()


@linear_op(primitive=True, widen=False, fusible=False)
def _gather(xp: Namespace, x: Array, index: Array, axis: int, /) -> Array:
    """Return ``x[:, ..., :, index]``, with `index` at `axis`."""
    flat = flattened(xp, as_index(xp, index))
    return xp.reshape(xp.native.take(x, flat, axis=axis), replaced(x.shape, axis, 1, index.shape))


@_gather.implement("numpy", "cupy")
def _(x: Array, index: Array, axis: int, /) -> Array:
    return x.take(index.astype(np.int64, copy=False), axis)


@_gather.implement("torch")
def _(x: Array, index: Array, axis: int, /) -> Array:
    picked = x[(*[slice(None)] * axis, index.long().reshape(-1))]
    return picked.reshape(replaced(x.shape, axis, 1, index.shape))


@_gather.implement("dask")
def _(xp: Namespace, x: Array, index: Array, axis: int, /) -> Array:
    # Each chunk of `x` answers the indices that fall in it, so no task needs the whole axis.
    own, picked = range(x.ndim), range(x.ndim, x.ndim + index.ndim)
    held = xp.native.arange(x.shape[axis], chunks=(x.chunks[axis],))
    shares = xp.native.blockwise(
        *(_gather_block, replaced(tuple(own), axis + 1, 0, tuple(picked))),
        *(x, own, index, picked, held, (axis,), axis, None, x.shape[axis], None),
        adjust_chunks={axis: 1},
        meta=np.empty((0,) * (x.ndim + index.ndim), x.dtype),
    )
    return shares.sum(axis=axis, dtype=x.dtype)


def _gather_block(x: Array, index: Array, held: Array, axis: int, size: int) -> Array:
    local = _ravel((size,), index) - (held[0] if held.size else 0)
    inside = (local >= 0) & (local < held.size)
    share = np.zeros(replaced(x.shape, axis, 1, (1, *index.shape)), x.dtype)
    share[(*[slice(None)] * axis, inside[None])] = x.take(local[inside], axis)
    return share


@linear_op(primitive=True, widen=False, fusible=False)
def _ungather(xp: Namespace, x: Array, index: Array, axis: int, size: int, /) -> Array:
    """Return zeros, `size` long at `axis`, plus `x` at `index`: the transpose of `_gather`."""
    count = math.prod(index.shape)
    shape = replaced(tuple(x.shape), axis, index.ndim, (size,))
    if not count or not math.prod(x.shape):
        return xp.zeros(shape, dtype=x.dtype, device=device_of(x))
    before, after = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    rows = xp.reshape(x, (before, count, after))
    index = xp.reshape(as_index(xp, index), (count,))
    info = xp._info(x.dtype)
    if info.inexact and info.bits == 16:
        rows = xp.astype(rows, xp.float32)
    totals = _ADD_ROWS.get(xp._backend.name, _add_by_sorting)(xp, rows, index, size)
    return xp.reshape(xp.astype(totals, x.dtype, copy=False), shape)


def _runs(xp: Namespace, index: Array, size: int) -> tuple[Array, Array, Array, Array]:
    """Sort `index` into runs of equal values.

    Returns the order, the sorted values, and for each target its run's end and if it has one.
    """
    native, index = xp.native, _in_range(xp, index, size)
    order = native.argsort(index, stable=True)
    keys, targets = native.take(index, order), xp._positions((size,), index)
    last = native.searchsorted(keys, targets, side="right") - 1
    return order, keys, last, native.take(keys, last) == targets


def _add_by_sorting(xp: Namespace, rows: Array, index: Array, size: int) -> Array:
    """The standard cannot write at indices, so add within each run by doubling strides."""
    native = xp.native
    order, keys, last, present = _runs(xp, index, size)
    sums, stride = native.take(rows, order, axis=1), 1
    while stride < keys.shape[0]:
        same = (keys[stride:] == keys[:-stride])[:, None]
        later = sums[:, stride:, :]
        later = native.where(same, later + sums[:, :-stride, :], later)
        sums, stride = native.concat((sums[:, :stride, :], later), axis=1), 2 * stride
    totals = native.take(sums, last, axis=1)
    return native.where(present[:, None], totals, native.zeros_like(totals))


def _add_numpy(xp: Namespace, rows: Array, index: Array, size: int) -> Array:
    before, count, after = rows.shape
    index = xp._ravel((size,), index)
    # `add.at` adds in sequence, so long sums of single precision need a wider total.
    wide = rows.dtype in (np.float32, np.complex64) and count > FEW_TERMS
    wide = wide and np.bincount(index).max() > FEW_TERMS
    dtype = np.result_type(rows.dtype, np.float64) if wide else rows.dtype
    if before > 1 or after > 1:  # it is many times quicker with one flat index
        index = (np.arange(before)[:, None] * size + index)[..., None] * after + np.arange(after)
    totals = np.zeros(before * size * after, dtype)
    np.add.at(totals, index.ravel(), rows.astype(dtype, copy=False).ravel())
    return totals


def _add_cupy(xp: Namespace, rows: Array, index: Array, size: int) -> Array:
    info = xp._info(rows.dtype)
    wide = rows.dtype if info.bits >= 32 else xp.int32
    totals = xp.zeros((rows.shape[0], size, rows.shape[2]), dtype=wide, device=device_of(rows))
    if info.kind == "complex":  # there are no atomic sums of these, nor of short integers
        parts = (_add_cupy(xp, part, index, size) for part in (rows.real, rows.imag))
        totals.real, totals.imag = parts
    else:
        xp.native.add.at(totals, (slice(None), index), rows.astype(wide, copy=False))
    return totals


def _add_torch(xp: Namespace, rows: Array, index: Array, size: int) -> Array:
    zeros = rows.new_zeros((rows.shape[0], size, rows.shape[2]))
    return zeros.index_add(1, xp.where(index < 0, index + size, index), rows)


def _add_jax(xp: Namespace, rows: Array, index: Array, size: int) -> Array:
    zeros = xp.native.zeros_like(rows, shape=(rows.shape[0], size, rows.shape[2]))
    return zeros.at[:, index].add(rows)


def _add_dask(xp: Namespace, rows: Array, index: Array, size: int) -> Array:
    partial_sums = xp.native.blockwise(
        *(_add_block, "bnsa", rows, "bna", index, "n", size, None),
        new_axes={"s": size},
        adjust_chunks={"n": 1},
        meta=np.empty((0,) * 4, rows.dtype),
    )
    return partial_sums.sum(axis=1, dtype=rows.dtype)


def _add_block(rows: Array, index: Array, size: int) -> Array:
    return _ungather(rows, index, 1, size)[:, None]


_ADD_ROWS = {
    "numpy": _add_numpy,
    "cupy": _add_cupy,
    "torch": _add_torch,
    "jax": _add_jax,
    "dask": _add_dask,
}

_gather.deftranspose("x")(
    lambda g, xp, index, axis, x_shape: xp._ungather(g, index, axis, x_shape[axis])
)
_ungather.deftranspose("x")(lambda g, xp, index, axis: xp._gather(g, index, axis))
_gather.defshape(lambda x, index, axis: (replaced(x.shape, axis, 1, index.shape), x.dtype))
_ungather.defshape(
    lambda x, index, axis, size: (replaced(x.shape, axis, index.ndim, (size,)), x.dtype)
)


lowering(_gather)(gathered)


@lowering(_ungather)
def _(g: Graph, x: Node, index: Node, axis: int, size: int, out: Spec) -> Node:
    is_sparse = FEW_TERMS < index.size < size // 4
    if is_sparse and x.dtype == FLOAT32 and not (g.target.has_atomics or g.for_body):
        return g.traced(partial(_add_sparsely, axis=axis, size=size), x, index)[0]
    return summed_at(g, x, index, axis, out.shape)


def _add_sparsely(xp: Namespace, x: Array, index: Array, *, axis: int, size: int) -> Array:
    """Keep totals, which are wider than the result, only for the targets that are mentioned."""
    last = xp._last_mention(flattened(xp, xp._ravel((size,), index)), size)
    found = xp._ungather(x, xp._gather(last, index, 0), axis, math.prod(index.shape))
    is_mentioned = xp.reshape(last >= 0, (size, *[1] * (found.ndim - axis - 1)))
    return xp.where(is_mentioned, xp._gather(found, last, axis), 0)


def with_batch(xp: Namespace, index: Array, size: int) -> Array:
    """Return a batch of indices as indices into the batch's axes of `size`, laid end to end."""
    members = xp._positions((index.shape[0], *[1] * (index.ndim - 1)), index)
    return xp._ravel((index.shape[0], size), members, index)


@_gather.defbatch
def _(batch: int, xp: Namespace, x: Array, index: Array, axis: int) -> Array:
    if index.shape[0] == 1:
        return xp._gather(x, xp.reshape(index, index.shape[1:]), axis + 1)
    size = x.shape[axis + 1]
    index = index if x.shape[0] == 1 else with_batch(xp, index, size)
    x = xp.moveaxis(x, 0, axis)
    x = xp.reshape(x, replaced(x.shape, axis, 2, (x.shape[axis] * size,)))
    return xp.moveaxis(xp._gather(x, index, axis), axis, 0)


@_ungather.defbatch
def _(batch: int, xp: Namespace, x: Array, index: Array, axis: int, size: int) -> Array:
    if index.shape[0] == 1:
        return xp._ungather(x, xp.reshape(index, index.shape[1:]), axis + 1, size)
    x = xp.moveaxis(*whole_batch(xp, batch, x), 0, axis)
    totals = xp._ungather(x, with_batch(xp, index, size), axis, batch * size)
    return xp.moveaxis(xp.reshape(totals, replaced(totals.shape, axis, 1, (batch, size))), axis, 0)


@op(accepts="integer", primitive=True, widen=False, fusible=False)
def _last_mention(xp: Namespace, index: Array, size: int, /) -> Array:
    """Return where each of `size` targets last stands in a flat, non-empty `index`, or -1."""
    order, _, last, present = _runs(xp, index, size)
    return xp.where(present, xp.native.take(order, last), -1)


@_last_mention.implement("numpy")
def _(xp: Namespace, index: Array, size: int, /) -> Array:
    last = np.full(size, -1)
    np.maximum.at(last, as_index(xp, index), np.arange(index.size))
    return last


@_last_mention.implement("jax")
def _(xp: Namespace, index: Array, size: int, /) -> Array:
    order = xp._positions(index.shape, index)
    return xp.native.full_like(order, -1, shape=size).at[as_index(xp, index)].max(order)


@_last_mention.implement("dask")
def _(index: Array, size: int, /) -> Array:
    return index.rechunk(-1).map_blocks(
        _last_mention, size, chunks=((size,),), meta=np.empty(0, np.int64)
    )


_last_mention.defshape(lambda xp, size: ((size,), xp._index_dtype()))
_last_mention.derivatives.same_as_library = False  # PyTorch batches its steps poorly


@_last_mention.defbatch
def _(batch: int, xp: Namespace, index: Array, size: int) -> Array:
    last = xp._last_mention(xp.reshape(with_batch(xp, index, size), (-1,)), batch * size)
    last = xp.reshape(last, (batch, size))
    return xp.where(last < 0, last, last - xp._positions((batch, 1), index) * index.shape[1])


@op(composite=True, widen=False, fusible=False)
def take(xp: Namespace, x: Array, indices: Array, /, *, axis: int | None = None) -> Array:
    """Return the elements of `x` at `indices` along `axis`. Repeats add up in the gradient.

    An index out of range raises IndexError, except that CuPy wraps it round and JAX gives NaN.

    Parameters
    ----------
    x
        The array to read.
    indices
        An integer array, whose axes replace `axis` in the result. Negative ones count from the end.
    axis
        The axis to index. Only for a vector may it be None.

    Examples
    --------
    >>> po.take(np.array([10, 20, 30]), np.array([2, 0, -1]))
    array([30, 10, 30])
    """
    check_indices(xp, indices)
    if axis is None and x.ndim != 1:
        raise ValueError(f"axis must be given for an array of {x.ndim} dimensions")
    return xp._gather(x, indices, normalize_axis(0 if axis is None else axis, x.ndim))


@op(composite=True, widen=False, fusible=False)
def take_along_axis(xp: Namespace, x: Array, indices: Array, /, *, axis: int = -1) -> Array:
    """Return, from each line of `x` along `axis`, the elements at that line's `indices`.

    Parameters
    ----------
    x
        The array to read.
    indices
        An integer array with as many axes as `x`. All but `axis` broadcast with those of `x`.
        Negative and bad indices are treated as in `take`.
    axis
        The axis to index.

    Examples
    --------
    >>> po.take_along_axis(np.array([[10, 20], [30, 40]]), np.array([[1], [0]]), axis=1)
    array([[20],
           [30]])
    """
    check_indices(xp, indices)
    if indices.ndim != x.ndim:
        raise ValueError(f"indices must have the {x.ndim} dimensions of x, got {indices.ndim}")
    shape, axis = tuple(x.shape), normalize_axis(axis, x.ndim)
    lines = replaced(shape, axis, 1, (1,))
    broadcast_shapes(lines, replaced(tuple(indices.shape), axis, 1, (1,)))
    after = math.prod(shape[axis + 1 :])
    outer = xp._positions((*shape[:axis], *[1] * (x.ndim - axis)), x)
    inner = xp._positions(shape[axis + 1 :], x)
    flat = xp._ravel((math.prod(shape[:axis]), shape[axis], after), outer, indices, inner)
    return xp._gather(flattened(xp, x), flat, 0)
