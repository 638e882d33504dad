"""Groups: the largest element of each."""

from __future__ import annotations

import math

import numpy as np

from portops._core import Array, Namespace, device_of, op
from portops._ops.data.groups import checked_segment_count, slots_of
from portops._primitives.arrays.views import whole_batch
from portops._primitives.indexing.gather import with_batch
from portops._primitives.tools.formats import bits_of, lowest


def _all_lowest(xp: Namespace, rows: Array, size: int) -> Array:
    shape = (size, rows.shape[1])
    return xp.full(shape, lowest(xp, rows), dtype=rows.dtype, device=device_of(rows))


@op(primitive=True, widen=False, fusible=False)
def _max_by_slot(xp: Namespace, rows: Array, slots: Array, size: int, /) -> Array:
    """Return ``out[k] = max(rows[slots == k])`` for a matrix, and slots from 0 to ``size - 1``."""
    # The standard cannot write at indices, so sort, and compare within runs by doubling strides.
    order = xp.argsort(slots, stable=False)
    keys, peaks, stride = xp.take(slots, order), xp.take(rows, order, axis=0), 1
    while stride < keys.shape[0]:
        same, later = (keys[stride:] == keys[:-stride])[:, None], peaks[stride:, :]
        later = xp.where(same, xp.maximum(later, peaks[:-stride, :]), later)
        peaks, stride = xp.concat((peaks[:stride, :], later)), 2 * stride
    wanted = xp._positions((size,), slots)
    last = xp.searchsorted(keys, wanted, side="right") - 1
    is_present = (xp.take(keys, last) == wanted)[:, None]
    return xp.where(is_present, xp.take(peaks, last, axis=0), _all_lowest(xp, rows, size))


@_max_by_slot.implement("numpy")
def _(xp: Namespace, rows: Array, slots: Array, size: int, /) -> Array:
    peaks, width = _all_lowest(xp, rows, size), rows.shape[1]
    flat = slots if width == 1 else slots[:, None] * width + np.arange(width)
    np.maximum.at(peaks.reshape(-1), flat.ravel(), rows.ravel())  # quickest with one flat index
    return peaks


@_max_by_slot.implement("torch")
def _(xp: Namespace, rows: Array, slots: Array, size: int, /) -> Array:
    index = slots[:, None].expand(rows.shape)
    return _all_lowest(xp, rows, size).scatter_reduce(0, index, rows, "amax")


@_max_by_slot.implement("jax")
def _(xp: Namespace, rows: Array, slots: Array, size: int, /) -> Array:
    return _all_lowest(xp, rows, size).at[slots].max(rows)


@_max_by_slot.implement("dask")
def _(xp: Namespace, rows: Array, slots: Array, size: int, /) -> Array:
    of_chunks = xp.native.blockwise(
        *(_max_in_chunk, "nsw", rows, "nw", slots, "n", size, None),
        new_axes={"s": size},
        adjust_chunks={"n": 1},
        meta=np.empty((0,) * 3, rows.dtype),
    )
    return xp.max(of_chunks, axis=0)


def _max_in_chunk(rows: Array, slots: Array, size: int) -> Array:
    return _max_by_slot(rows, slots, size)[None]


_max_by_slot.defshape(lambda rows, size: ((size, rows.shape[1]), rows.dtype))


@_max_by_slot.defbatch
def _(batch: int, xp: Namespace, rows: Array, slots: Array, size: int) -> Array:
    rows, slots = whole_batch(xp, batch, rows, slots)
    width, slots = rows.shape[2], xp.reshape(with_batch(xp, slots, size), (-1,))
    peaks = xp._max_by_slot(xp.reshape(rows, (slots.shape[0], width)), slots, batch * size)
    return xp.reshape(peaks, (batch, size, width))


def _shares(xp: Namespace, rows: Array, slots: Array, peaks: Array) -> Array:
    """Return 1 / count for the elements that tie for their slot's maximum, and 0 for the rest."""
    is_peak = rows == xp._gather(peaks, slots, 0)
    ties = xp.astype(is_peak, rows.dtype if bits_of(xp, rows) > 16 else xp.float32)
    return ties / xp._gather(xp._ungather(ties, slots, 0, peaks.shape[0]), slots, 0)


@_max_by_slot.defvjp("rows")
def _(g: Array, xp: Namespace, rows: Array, slots: Array, out: Array) -> Array:
    return xp.chain(xp._gather(g, slots, 0), _shares(xp, rows, slots, out))


@_max_by_slot.defjvp("rows")
def _(t: Array, xp: Namespace, rows: Array, slots: Array, size: int, out: Array) -> Array:
    return xp._ungather(xp.chain(t, _shares(xp, rows, slots, out)), slots, 0, size)


@op(accepts="real", discrete=("segment_ids",), composite=True, widen=False, fusible=False)
def segment_max(
    xp: Namespace, data: Array, /, segment_ids: Array, num_segments: int | None = None
) -> Array:
    """Return the maximum of the rows of `data` that have each id: ``out[k] = max(data[ids == k])``.

    As in `max`, elements that tie share the slope evenly, and a NaN gives NaN. A segment with no
    rows gives the lowest value of the dtype: ``-inf``, the least integer, or False.

    Parameters
    ----------
    data
        Real numbers, integers or booleans, whose shape begins with that of `segment_ids`.
    segment_ids
        Integers, in any order. Rows with an id outside ``[0, num_segments)`` are left out, and
        have gradient zero.
    num_segments
        The length of the result. If it is None the ids are read to find it, which `fuse` and
        `vmap` cannot do and a GPU must be waited for; a negative id then raises ValueError.

    Examples
    --------
    >>> po.segment_max(np.array([1.0, 2.0, 4.0]), np.array([1, 0, 1]), 3)
    array([  2.,   4., -inf])
    """
    count = checked_segment_count(xp, data, segment_ids, num_segments)
    if xp._info(data.dtype).kind == "bool":  # the standard does not order these
        return xp.segment_sum(data, segment_ids, count) > 0
    row_shape, length = tuple(data.shape[segment_ids.ndim :]), math.prod(segment_ids.shape)
    rows = xp.reshape(data, (length, math.prod(row_shape)))
    if 0 in rows.shape:
        return xp.reshape(_all_lowest(xp, rows, count), (count, *row_shape))
    slots = xp.reshape(slots_of(xp, segment_ids, count), (length,))
    return xp.reshape(xp._max_by_slot(rows, slots, count + 1)[:count, :], (count, *row_shape))
