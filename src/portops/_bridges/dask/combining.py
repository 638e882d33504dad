"""Sums and matrix products over axes of many chunks: a result for each chunk, then their sum."""

from __future__ import annotations

from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from portops._bridges.dask.chunking import are_known, common_chunks, fitted
from portops._core import Array, Axes, DType, Namespace, normalize_axes
from portops._core.config import override
from portops._core.namespace import OPS
from portops._primitives.arrays.views import with_shape
from portops._primitives.linalg.matmul import as_matrices, product_shape
from portops._primitives.reductions import products  # noqa: F401 - adds to `OPS`


def _on_chunk(name: str, *args: Any, **keywords: Any) -> Array:
    with override(num_threads=1):
        return OPS[name](*args, **keywords)


def _sum_chunk(x: Array, axis: Axes, keepdims: bool, dtype: DType) -> Array:
    return _on_chunk("sum", x, axis, dtype=dtype, keepdims=keepdims)


def _sum(x: Array, /, axis: Axes = None, *, dtype: DType = None, keepdims: bool = False) -> Array:
    x = x if dtype is None else OPS["astype"](x, dtype, copy=False)
    dtype = OPS["sum"](np.empty(0, x.dtype), dtype=dtype).dtype
    wide = np.dtype(np.float32) if dtype.kind in "fV" and dtype.itemsize == 2 else dtype
    axes = normalize_axes(axis, x.ndim)
    meta = np.empty((0,) * (x.ndim if keepdims else x.ndim - len(axes)), wide)
    total = da.reduction(x, _sum_chunk, _sum_chunk, axes, keepdims, wide, name="sum", meta=meta)
    if wide == dtype:
        return total
    return total.map_blocks(partial(_round, dtype), meta=np.empty(meta.shape, dtype))


def _round(dtype: DType, x: Array) -> Array:
    return _on_chunk("astype", x, dtype)


def _multiply_chunks(name: str, a: Array, b: Array) -> Array:
    return _on_chunk(name, a, b)[..., None]


def _product(name: str, xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Multiply chunk by chunk, so that no task waits for the whole of an operand."""
    if not are_known((x1, x2)):
        return da.matmul(x1, x2)
    shape, dtype = product_shape(x1.shape, x2.shape), np.result_type(x1.dtype, x2.dtype)
    if not (x1.size and x2.size):
        return xp.zeros(shape, dtype=dtype)
    a, b = as_matrices(xp, x1, x2)
    stack = range(2 - max(a.ndim, b.ndim), 0)
    shares = da.blockwise(
        *(partial(_multiply_chunks, name), (*stack, 0, 1, 2)),
        *(a, (*range(2 - a.ndim, 0), 0, 2), b, (*range(2 - b.ndim, 0), 2, 1)),
        adjust_chunks={2: 1},
        meta=np.empty((0,) * (len(stack) + 3), dtype),
        token=name.lstrip("_"),
    )
    total = shares[..., 0] if shares.shape[-1] == 1 else _sum(shares, -1, dtype=dtype)
    return with_shape(xp, total, shape)


def _along_rows(name: str, x: Array, /, *others: Array) -> Array:
    """Run an op that needs the whole of the last axis."""
    chunks = (*common_chunks([each.chunks for each in (x, *others)])[:-1], (x.shape[-1],))
    axes = tuple(range(x.ndim))
    return da.blockwise(
        *(partial(_on_chunk, name), axes),
        *[item for each in (x, *others) for item in (fitted(each, chunks), axes)],
        align_arrays=False,
        adjust_chunks={axes[-1]: 1} if name == "_row_prod" else None,
        meta=np.empty((0,) * x.ndim, x.dtype),
        token=name.lstrip("_"),
    )


def register() -> None:
    """Replace Dask's functions, which warn about infinities and add 16-bit floats in 16 bits."""
    OPS["sum"].implement("dask")(_sum)
    for name in ("matmul", "chain_matmul"):
        OPS[name].implement("dask")(partial(_product, name))
    for name in ("_row_prod", "_running_prod", "_running_prod_pullback"):
        OPS[name].implement("dask")(partial(_along_rows, name))
    OPS["_row_prod_pullback"].implement("dask")(
        lambda g, x: _along_rows("_row_prod_pullback", da.broadcast_to(g, x.shape), x)
    )
