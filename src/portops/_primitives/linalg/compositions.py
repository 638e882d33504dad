"""The `linalg` functions that are short compositions of other ops."""

from __future__ import annotations

import math
from typing import Literal

from portops._core import Array, DType, Namespace, Shape, device_of, op
from portops._primitives.linalg.matmul import axis_last, check_matrices
from portops._primitives.linalg.matrices import check_square


@op(name="linalg.diagonal", composite=True, view=True)
def diagonal(xp: Namespace, x: Array, /, *, offset: int = 0) -> Array:
    """Return the diagonal of each matrix; a positive `offset` is above the main one."""
    *stack, rows, columns = x.shape
    row, column = max(-offset, 0), max(offset, 0)
    start, length = row * columns + column, min(rows - row, columns - column)
    picked = range(start, start + length * (columns + 1), columns + 1)
    return xp._slice(xp.reshape(x, (*stack, rows * columns)), (*map(range, stack), picked))


@op(name="linalg.trace", composite=True, accepts="numeric", widen=False, fusible=False)
def trace(xp: Namespace, x: Array, /, *, offset: int = 0, dtype: DType = None) -> Array:
    """Return the sum of each matrix's diagonal."""
    return xp.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


@op(name="linalg.outer", composite=True, accepts="numeric")
def outer(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return the matrix ``x1[i] * x2[j]`` of two vectors."""
    return x1[:, None] * x2


@outer.defcheck
def _(x1_shape: Shape, x2_shape: Shape) -> None:
    if len(x1_shape) != 1 or len(x2_shape) != 1:
        raise ValueError(f"expected two vectors, got shapes {x1_shape} and {x2_shape}")


@op(name="linalg.cross", composite=True, accepts="numeric", fusible=False)
def cross(xp: Namespace, x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """Return the cross product of the 3-vectors along `axis`."""
    a, b = axis_last(xp, x1, axis), axis_last(xp, x2, axis)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError(f"axis {axis} must have length 3, got {a.shape[-1]} and {b.shape[-1]}")
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return xp.stack(parts, axis=axis)


@op(name="linalg.matrix_power", composite=True, accepts="numeric", fusible=False)
def matrix_power(xp: Namespace, x: Array, n: int, /) -> Array:
    """Return each square matrix to the integer power `n`, by repeated squaring."""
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
    """Return the norm of each matrix: "fro", "nuc", or plus or minus 1, 2 or inf.

    Nothing overflows unless the norm does. A norm of 0 has gradient 0, and tied rows, columns
    or singular values share the slope. See `svdvals` for repeated singular values.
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
