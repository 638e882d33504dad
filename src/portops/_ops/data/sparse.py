"""Sparse products: those with a matrix that is given as arrays."""

from __future__ import annotations

from portops._core import Array, Namespace, Shape, is_array, op
from portops._core.shapes import checked_count
from portops._primitives.indexing.gather import check_indices
from portops._primitives.linalg.sparse_products import product_of_entries


@op(accepts="numeric")
def _sparse_product(
    xp: Namespace,
    values: Array,
    rows: Array,
    columns: Array,
    x: Array,
    num_rows: int,
    zero_wins: bool,
    /,
) -> Array:
    """Do the work of `sparse_matmul`. Rules ask that `zero_wins` over inf and NaN."""
    return product_of_entries(xp, values, rows, columns, x, num_rows, zero_wins)


@_sparse_product.defjvp("values")
def _(t: Array, xp: Namespace, rows: Array, columns: Array, x: Array, num_rows: int) -> Array:
    return xp._sparse_product(t, rows, columns, x, num_rows, True)


@_sparse_product.defjvp("x")
def _(t: Array, xp: Namespace, values: Array, rows: Array, columns: Array, num_rows: int) -> Array:
    return xp._sparse_product(values, rows, columns, t, num_rows, True)


@_sparse_product.defvjp("values")
def _(g: Array, xp: Namespace, rows: Array, columns: Array, x: Array) -> Array:
    terms = xp.chain(xp._gather(g, rows, 0), xp._gather(x, columns, 0))
    return xp.sum(terms, axis=tuple(range(1, x.ndim)))


@_sparse_product.defvjp("x")
def _(g: Array, xp: Namespace, values: Array, rows: Array, columns: Array, x_shape: Shape) -> Array:
    return xp._sparse_product(values, columns, rows, g, x_shape[0], True)


@op(composite=True, accepts="numeric")
def sparse_matmul(
    xp: Namespace, values: Array, rows: Array, columns: Array, x: Array, /, *, num_rows: int
) -> Array:
    """Return ``S @ x``, where ``S[rows[k], columns[k]]`` is ``values[k]`` and the rest is zero.

    It is differentiable in `values` and in `x`. Entries may come in any order, and repeated ones
    add up. A negative index counts from the end, and one out of range is treated as in
    `scatter_add`. A constant SciPy or CuPy sparse matrix can go straight to `matmul`.

    Parameters
    ----------
    values
        A vector with a number for each entry.
    rows, columns
        Vectors of integers, as long as `values`.
    x
        A vector or a matrix, with a row for each column of ``S``. Any further axes are treated
        as more columns.
    num_rows
        The number of rows of ``S``, and so of the result.

    Examples
    --------
    >>> rows, columns = np.array([0, 2, 2]), np.array([1, 0, 1])
    >>> values, x = np.array([1.0, 2.0, 3.0]), np.array([10.0, 1.0])
    >>> po.sparse_matmul(values, rows, columns, x, num_rows=3)
    array([ 1.,  0., 23.])
    """
    check_indices(xp, rows, "rows")
    check_indices(xp, columns, "columns")
    if not (is_array(values) and is_array(x) and x.ndim):
        raise TypeError("values must be an array, and x one with at least one axis")
    if values.ndim != 1 or not values.shape == rows.shape == columns.shape:
        raise ValueError("values, rows and columns must be vectors of one length")
    return xp._sparse_product(values, rows, columns, x, checked_count(num_rows, "num_rows"), False)
