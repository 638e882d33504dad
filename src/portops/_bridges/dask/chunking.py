"""How the arrays that ops create are cut into chunks.

Rules keep only the shapes of most inputs, yet a cotangent that is broadcast to such a shape
should be cut as that input was. So the chunks last seen for each shape are remembered.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import dask.array as da
import numpy as np

from portops._core import Array, Device, DType, Namespace, Shape, broadcast_shapes, normalize_shape
from portops._core.backend import Backend
from portops._core.cache import BoundedCache
from portops._core.namespace import OPS

#: For each axis, the length of each chunk.
Chunks = tuple[tuple[int, ...], ...]

#: By shape, the chunks of the last array that had it.
_SEEN: BoundedCache[Chunks] = BoundedCache(1024)
#: By Dask's name for an array, the one value that portops filled it with.
_FILLED: BoundedCache[Array] = BoundedCache(1024)


def are_known(values: Iterable[Any]) -> bool:
    """Tell whether Dask knows the shape of each array, as it does not after a boolean mask."""
    return not any(math.isnan(x.size) for x in values if isinstance(x, da.Array))


def remember(x: Array) -> None:
    """Let later arrays of this shape follow the chunks of `x`."""
    if x.size > 1:
        _SEEN.put(x.shape, x.chunks)


def chunks_for(shape: Shape) -> Chunks:
    """Return the chunks for a new array: ones seen before, or else Dask's default."""
    if not math.prod(shape):
        return tuple((length,) for length in shape)
    return _SEEN.get(shape) or da.core.normalize_chunks("auto", shape, dtype=np.float64)


def common_chunks(operands: Sequence[Chunks]) -> Chunks:
    """Return the chunks of what `operands` broadcast to, cut wherever one of them is."""
    shape = broadcast_shapes(*[tuple(map(sum, chunks)) for chunks in operands])
    common = []
    for axis, length in enumerate(shape, -len(shape)):
        along = [x[axis] for x in operands if len(x) >= -axis and sum(x[axis]) == length]
        cuts = sorted({0}.union(*map(itertools.accumulate, along)))
        common.append(tuple([end - start for start, end in itertools.pairwise(cuts)]) or (0,))
    return tuple(common)


def fitted(x: Array, chunks: Chunks) -> Array:
    """Return `x` cut as `chunks` are on the last axes, and whole where the lengths differ."""
    pairs = zip(x.shape, chunks[len(chunks) - x.ndim :], strict=True)
    wanted = tuple([cut if sum(cut) == length else (length,) for length, cut in pairs])
    if wanted == x.chunks:
        return x
    return x.rechunk(wanted) if x.size else da.empty(x.shape, dtype=x.dtype, chunks=wanted)


def constant_of(x: Any) -> Array | None:
    """Return the value that portops filled `x` with, if it did, as a 0-d NumPy array."""
    return _FILLED.get(x.name) if isinstance(x, da.Array) else None


def _full(xp: Namespace, shape: Shape, value: Any, dtype: DType, device: Device, /) -> Array:
    array = xp.native.full(shape, value, dtype=dtype, device=device, chunks=chunks_for(shape))
    _FILLED.put(array.name, np.full((), value, array.dtype))
    return array


def _iota(shape: Shape, dtype: DType, device: Device, /) -> Array:
    chunks = chunks_for(shape)
    if not shape or not math.prod(shape):
        return da.zeros(shape, dtype=dtype, chunks=chunks)
    offsets = []
    for axis, length in enumerate(shape):
        along = da.arange(length, dtype=dtype, chunks=(chunks[axis],))
        offsets += [along * math.prod(shape[axis + 1 :]), (axis,)]
    meta = np.empty((0,) * len(shape), dtype)
    return da.blockwise(
        _outer_sum, tuple(range(len(shape))), *offsets, align_arrays=False, meta=meta
    )


def _outer_sum(*offsets: Array) -> Array:
    return sum(np.meshgrid(*offsets, indexing="ij", sparse=True))


def _broadcast_to(x: Array, /, shape: Shape) -> Array:
    shape = normalize_shape(shape)
    if not are_known([x]):
        return da.broadcast_to(x, shape)
    if broadcast_shapes(x.shape, shape) != shape:
        raise ValueError(f"shape {x.shape} does not broadcast to {shape}")
    if not math.prod(shape):
        return da.empty(shape, dtype=x.dtype, chunks=chunks_for(shape))
    own = (*[(1,)] * (len(shape) - x.ndim), *x.chunks)
    pairs = zip(own, chunks_for(shape), strict=True)
    chunks = tuple([new if sum(old) == 1 else old for old, new in pairs])
    return da.broadcast_to(fitted(x, chunks), shape, chunks=chunks)


def register(backend: Backend) -> None:
    """Make creation follow the chunks of the arrays that ops have seen."""
    plain_device_of = backend.device_of

    def device_of(x: Array) -> Device:  # whoever asks is about to create an array beside `x`
        remember(x)
        return plain_device_of(x)

    backend.device_of = device_of
    for name, stand_in in (("_full", _full), ("_iota", _iota), ("broadcast_to", _broadcast_to)):
        OPS[name].implement("dask")(stand_in)
