"""Diagonals, matrix powers and norms, outer and cross products: short compositions of other ops."""

from __future__ import annotations

import math
from typing import Literal

from portops._core import Array, DType, Namespace, Shape, device_of, op
from portops._primitives.linalg.matmul import axis_last, check_matrices
from portops._primitives.linalg.matrices import check_square


@op(name="linalg.diagonal", composite=True, view=True)
def diagonal(xp: Namespace, x: Array, /, *, offset: int = 0) -> Array:
    """Return the diagonal of each matrix.

    Parameters
    ----------
    x
        Matrices of shape ``(..., m, n)`` and any dtype.
    offset
        0 for the main diagonal, positive for one above it, and negative for one below.

    Examples
    --------
    >>> po.linalg.diagonal(np.array([[1, 2, 3], [4, 5, 6]]), offset=1)
    array([2, 6])
    """
    *stack, rows, columns = x.shape
    row, column = max(-offset, 0), max(offset, 0)
    start, length = row * columns + column, min(rows - row, columns - column)
    picked = range(start, start + length * (columns + 1), columns + 1)
    return xp._slice(xp.reshape(x, (*stack, rows * columns)), (*map(range, stack), picked))


@op(name="linalg.trace", composite=True, accepts="numeric", widen=False, fusible=False)
def trace(xp: Namespace, x: Array, /, *, offset: int = 0, dtype: DType = None) -> Array:
    """Return the sum of each matrix's diagonal.

    Parameters
    ----------
    x
        Matrices of numbers, of shape ``(..., m, n)``.
    offset
        Which diagonal to add up, as in `diagonal`.
    dtype
        The dtype to add in, and that of the result; by default, as in `sum`.

    Examples
    --------
    >>> po.linalg.trace(np.array([[1, 2], [3, 4]]))
    array(5)
    """
    return xp.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


@op(name="linalg.outer", composite=True, accepts="numeric")
def outer(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return the matrix ``x1[i] * x2[j]`` of two vectors.

    Parameters
    ----------
    x1, x2
        Vectors of numbers, of any two lengths. Neither is conjugated.

    Examples
    --------
    >>> po.linalg.outer(np.array([1, 2]), np.array([1, 10, 100]))
    array([[  1,  10, 100],
           [  2,  20, 200]])
    """
    return x1[:, None] * x2


@outer.defcheck
def _(x1_shape: Shape, x2_shape: Shape) -> None:
    if len(x1_shape) != 1 or len(x2_shape) != 1:
        raise ValueError(f"expected two vectors, got shapes {x1_shape} and {x2_shape}")


@op(name="linalg.cross", composite=True, accepts="numeric", fusible=False)
def cross(xp: Namespace, x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """Return the cross product of the 3-vectors along `axis`.

    Parameters
    ----------
    x1, x2
        Arrays of numbers, of length 3 along `axis`. Their other axes broadcast.
    axis
        The axis that holds the three components, in both arguments and in the result.

    Examples
    --------
    >>> po.linalg.cross(np.array([1, 0, 0]), np.array([0, 1, 0]))
    array([0, 0, 1])
    """
    a, b = axis_last(xp, x1, axis), axis_last(xp, x2, axis)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError(f"axis {axis} must have length 3, got {a.shape[-1]} and {b.shape[-1]}")
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return xp.stack(parts, axis=axis)


@op(name="linalg.matrix_power", composite=True, accepts="numeric", fusible=False)
def matrix_power(xp: Namespace, x: Array, n: int, /) -> Array:
    """Return each square matrix to the integer power `n`, by repeated squaring.

    Parameters
    ----------
    x
        Matrices of numbers, of shape ``(..., m, m)``.
    n
        A Python int. 0 gives the identity. A negative one gives a power of the inverse, and needs a
        floating-point `x`.

    Examples
    --------
    >>> po.linalg.matrix_power(np.array([[1, 1], [1, 0]]), 10)  # Fibonacci numbers
    array([[89, 55],
           [55, 34]])
    """
    if n == 0:
        identity = xp.eye(x.shape[-1], dtype=x.dtype, device=device_of(x))
        return xp.astype(xp.broadcast_to(identity, tuple(x.shape)), x.dtype, copy=True)
    if n == 1:
        return xp.astype(x, x.dtype, copy=True)
    base = result = xp.linalg.inv(x) if n < 0 else x
    for digit in f"{abs(n):b}"[1:]:
        result = xp.matmul(result, result)
        if digit == "1":
            result = xp.matmul(result, base)
    return result


@matrix_power.defcheck
def _(x_shape: Shape, n: int) -> None:
    check_square(x_shape)
    if not isinstance(n, int):
        raise TypeError(f"n must be an int, got {n!r}")


@op(name="linalg.matrix_norm", composite=True, accepts="floating", fusible=False)
def matrix_norm(
    xp: Namespace,
    x: Array,
    /,
    *,
    keepdims: bool = False,
    ord: float | Literal["fro", "nuc"] | None = "fro",
) -> Array:
    """Return the norm of each matrix.

    Nothing overflows unless the norm does. A norm of 0 has gradient 0, and tied rows, columns
    or singular values share the slope. See `svdvals` for repeated singular values.

    Parameters
    ----------
    x
        Real or complex matrices of shape ``(..., m, n)``.
    keepdims
        Keep the last two axes, with length 1.
    ord
        "fro" or None for the 2-norm of all the entries, and "nuc" for the sum of the singular
        values. 2 gives the largest singular value, 1 the largest sum of magnitudes in a column, and
        ``inf`` that in a row. -2, -1 and ``-inf`` give the smallest instead.

    Examples
    --------
    >>> x = np.array([[1.0, -2.0], [2.0, 4.0]])
    >>> po.linalg.matrix_norm(x), po.linalg.matrix_norm(x, ord=1)
    (array(5.), array(6.))
    """
    if ord in ("fro", None):
        return xp.linalg.vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    if ord in ("nuc", 2, -2):
        sizes = xp.linalg.svdvals(x)
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = xp.sum(xp.abs(x), axis=-2 if ord in (1, -1) else -1)
    else:
        raise ValueError(f"ord must be 'fro', 'nuc', or plus or minus 1, 2 or inf, got {ord!r}")
    if ord in (-1, -2, -math.inf):
        norm = xp.min(sizes, axis=-1)
    else:
        norm = xp.sum(sizes, axis=-1) if ord == "nuc" or 0 in x.shape else xp.max(sizes, axis=-1)
    norm = xp.where(norm == 0, 0, norm)
    return xp.reshape(norm, (*norm.shape, 1, 1)) if keepdims else norm


for _op in (diagonal, trace, matrix_norm):
    _op.defcheck(check_matrices)
