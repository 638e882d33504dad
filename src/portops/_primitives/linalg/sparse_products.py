"""`matmul` of a sparse matrix and an array."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from portops._core import Array, Namespace, Shape, is_array, op
from portops._core.backend import common_backend
from portops._core.sparse import NO_DERIVATIVE, Layout, SparseParts, is_sparse, parts_of
from portops._primitives.arrays.views import flattened, whole_batch, with_shape
from portops._primitives.linalg.matmul import product_shape


def sparse_product(x1: Any, x2: Any, *, zero_wins: bool) -> Array:
    """Return ``x1 @ x2``, where one of them is a sparse matrix."""
    is_left = is_sparse(x1)
    matrix, x = (parts_of(x1), x2) if is_left else (parts_of(x2), x1)
    xp = _namespace_for(matrix, x)
    shape = product_shape(tuple(x1.shape), tuple(x2.shape))
    inner = max(x.ndim - 2, 0) if is_left else x.ndim - 1
    x = xp.moveaxis(x, inner, 0) if inner else x
    # A sparse vector counts as a row, whichever side it is on.
    transposed = matrix.ndim == 2 and matrix.is_transposed == is_left
    product = _times_sparse if xp._backend.on_host else _by_entries
    out = product(x, tuple(matrix.layout), transposed, zero_wins, *matrix.arrays)
    return with_shape(xp, xp.moveaxis(out, 0, inner) if inner else out, shape)


def _namespace_for(matrix: SparseParts, x: Any) -> Namespace:
    """Raise unless `matrix` can be multiplied by `x`."""
    if not is_array(x):
        found = "another sparse matrix" if is_sparse(x) else type(x).__name__
        raise TypeError(f"a sparse matrix can be multiplied only by an array, got {found}")
    if matrix.ndim > 2:
        raise ValueError(f"a sparse operand must have one or two axes, got shape {matrix.shape}")
    own, backend = common_backend(matrix.arrays), common_backend([x])
    if own is not backend:
        raise TypeError(
            f"the sparse matrix holds {own.name} arrays, but the other operand is a "
            f"{backend.name} array; sparse_matmul works in any one library"
        )
    return backend.namespace


def _result_shape(x_shape: Shape, layout: Any, transposed: bool) -> Shape:
    rows, columns = (1, *Layout(*layout).shape)[-2:]
    return (columns if transposed else rows, *x_shape[1:])


@op(primitive=True, fusible=False)
def _times_sparse(
    xp: Namespace, x: Array, layout: Any, transposed: bool, zero_wins: bool, /, *arrays: Array
) -> Array:
    """Multiply the first axis of `x` by the SciPy matrix of this `Layout` and these `arrays`."""
    matrix, shape = Layout(*layout).build(*arrays), _result_shape(x.shape, layout, transposed)
    matrix = matrix.reshape(1, -1) if len(matrix.shape) == 1 else matrix
    columns = x if x.ndim <= 2 else x.reshape(len(x), math.prod(x.shape[1:]))
    out = np.asarray((matrix.T if transposed else matrix) @ columns).reshape(shape)
    if zero_wins and np.count_nonzero(np.isnan(out)):
        entries = parts_of(matrix.tocoo())
        return _by_entries(x, tuple(entries.layout), transposed, True, *entries.arrays)
    return out.astype(xp.result_type(x.dtype, arrays[0].dtype), copy=False)


_times_sparse.defshape(
    lambda xp, x, layout, transposed, arrays: (
        _result_shape(x.shape, layout, transposed),
        xp.result_type(x.dtype, arrays[0].dtype),
    )
)
_times_sparse.defvjp("x")(
    lambda g, layout, transposed, arrays: _times_sparse(g, layout, not transposed, True, *arrays)
)
_times_sparse.defjvp("x")(
    lambda t, layout, transposed, arrays: _times_sparse(t, layout, transposed, True, *arrays)
)
_times_sparse.derivatives.missing = NO_DERIVATIVE


@_times_sparse.defbatch
def _(
    size: int, xp: Namespace, x: Array, layout: Any, transposed: bool, zero_wins: bool, arrays: Any
) -> Array:
    settings = layout, transposed, zero_wins
    if all(each.shape[0] == 1 for each in arrays):  # the batch is only more columns
        shared = [each[0, ...] for each in arrays]
        return xp.moveaxis(_times_sparse(xp.moveaxis(x, 0, -1), *settings, *shared), -1, 0)
    # A matrix is mapped if it is carried by a loop whose members stop at different steps.
    members = zip(*map(xp.unstack, whole_batch(xp, size, x, *arrays)), strict=True)
    return xp.stack([_times_sparse(own, *settings, *rest) for own, *rest in members])


def _entries(xp: Namespace, layout: Layout, values: Array, *indices: Array) -> list[Array]:
    """Return the row and the column of each value. Those of padding are out of range."""
    first, *others = [xp.astype(each, xp._index_dtype(), copy=False) for each in indices]
    if layout.format == "coo":
        return [first, *others]
    if layout.format == "dia":
        columns = xp.broadcast_to(xp._positions(values.shape[1:], values), values.shape)
        return [flattened(xp, columns - first[:, None]), flattened(xp, columns)]
    lines = xp.searchsorted(others[0], xp._positions(values.shape, values), side="right") - 1
    return [lines, first] if layout.format == "csr" else [first, lines]


def product_of_entries(
    xp: Namespace, values: Array, rows: Array, columns: Array, x: Array, count: int, zero_wins: bool
) -> Array:
    """Multiply `x` by the matrix of `count` rows that has `values` at these places."""
    factors = with_shape(xp, values, (*values.shape, *[1] * (x.ndim - 1)))
    terms = (xp.chain if zero_wins else xp.multiply)(factors, xp._gather(x, columns, 0))
    return xp._ungather(terms, rows, 0, count)


@op(composite=True)
def _by_entries(
    xp: Namespace, x: Array, layout: Any, transposed: bool, zero_wins: bool, /, *arrays: Array
) -> Array:
    """Like `_times_sparse`, as a gather and a scatter.

    CuPy's own product waits for the device to look for duplicates, and may reorder the arrays.
    """
    rows, columns = _entries(xp, Layout(*layout), *arrays)[:: -1 if transposed else 1]
    count, values = _result_shape(x.shape, layout, transposed)[0], flattened(xp, arrays[0])
    if not x.shape[0]:
        rows, columns, values = rows[:0], columns[:0], values[:0]
    is_inside = (rows >= 0) & (rows < count) & (columns >= 0) & (columns < x.shape[0])
    rows, columns = xp.where(is_inside, rows, count), xp.where(is_inside, columns, 0)
    return product_of_entries(xp, values, rows, columns, x, count + 1, zero_wins)[:count, ...]
