"""`numpy.linalg`."""

from __future__ import annotations

import itertools
import math
import string
from functools import reduce
from typing import Any

import numpy as np

import portops as po
from portops._core import Array, normalize_axes
from portops._numpy import indexing, products
from portops._numpy.adapter import Arrays, Floats, Operand, Out, adapts
from portops._numpy.arrays import (
    as_floats,
    cast,
    dtype_of,
    flat,
    full,
    ints,
    kept,
    kind,
    one_of,
    positions,
    promoted,
    seen,
)
from portops._numpy.elementwise import real_if_seen_to_be
from portops._primitives.linalg.eigenvalues import EigResult

adapter = adapts(within="linalg.")
_GIVES_REAL_EIGENVALUES = np.linalg.eigvals(np.eye(1)).dtype.kind == "f"


def _from_triangle(a: Array, which: str = "L") -> Array:
    """Return the Hermitian matrix made from one triangle of `a`, which is all that NumPy reads."""
    if which.upper() not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', got {which!r}")
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"expected square matrices, got shape {a.shape}")
    offsets = positions(a.shape[-1], 1) - positions(a.shape[-1])
    mirrored = po.where(offsets > 0 if which.upper() == "L" else offsets < 0, a, po.conj(a.mT))
    return po.where(offsets == 0, po.real(a), mirrored) if kind(a) == "complex" else mirrored


@adapter
def cholesky(a: Floats, /, *, upper: bool = False) -> Array:
    return po.linalg.cholesky(_from_triangle(a, "U" if upper else "L"), upper=upper)


@adapter
def eigh(a: Floats, UPLO: str = "L") -> Any:
    return po.linalg.eigh(_from_triangle(a, UPLO))


@adapter
def eigvalsh(a: Floats, UPLO: str = "L") -> Array:
    return po.linalg.eigvalsh(_from_triangle(a, UPLO))


@adapter
def eigvals(a: Floats) -> Array:
    values = po.linalg.eigvals(a)
    return real_if_seen_to_be(values) if _GIVES_REAL_EIGENVALUES and kind(a) == "real" else values


@adapter
def eig(a: Floats) -> EigResult:
    values, vectors = po.linalg.eig(a)
    if _GIVES_REAL_EIGENVALUES and kind(a) == "real" and seen(po.all(po.imag(values) == 0)):
        return EigResult(po.real(values).copy(), po.real(vectors).copy())
    return EigResult(values, vectors)


@adapter
def svd(
    a: Floats, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    a = _from_triangle(a) if hermitian else a
    return po.linalg.svd(a, full_matrices=full_matrices) if compute_uv else po.linalg.svdvals(a)


@adapter
def svdvals(x: Floats, /) -> Array:
    return po.linalg.svdvals(x)


@adapter
def qr(a: Floats, mode: Any = "reduced") -> Any:
    one_of("mode", mode, ("reduced", "complete", "r"))
    return po.linalg.qr(a).R if mode == "r" else po.linalg.qr(a, mode=mode)


@adapter
def det(a: Floats) -> Array:
    return po.linalg.det(a)


@adapter
def slogdet(a: Floats) -> Any:
    return po.linalg.slogdet(a)


@adapter
def inv(a: Floats) -> Array:
    return po.linalg.inv(a)


@adapter
def solve(a: Floats, b: Floats) -> Array:
    return po.linalg.solve(*promoted(a, b))


@adapter
def pinv(
    a: Floats,
    rcond: Operand | None = None,
    hermitian: bool = False,
    *,
    rtol: Operand | None = 1e-15,
) -> Array:
    return po.linalg.pinv(
        _from_triangle(a) if hermitian else a, rtol=rtol if rcond is None else rcond
    )


@adapter
def matrix_rank(
    A: Floats, tol: Array | None = None, hermitian: bool = False, *, rtol: Operand | None = None
) -> Array:
    if tol is not None and rtol is not None:
        raise ValueError("give either tol or rtol")
    if A.ndim < 2:
        return cast(po.any(A != 0), int)
    A = _from_triangle(A) if hermitian else A
    if tol is None:
        return po.linalg.matrix_rank(A, rtol=rtol)
    return po.count_nonzero(po.linalg.svdvals(po.stop_gradient(A)) > tol[..., None], axis=-1)


@adapter
def lstsq(a: Floats, b: Floats, rcond: float | None = None) -> tuple[Array, ...]:
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError(f"a of shape {a.shape} and b of {b.shape} do not fit")
    a, b = promoted(a, b)
    dtype, epsilon = dtype_of(a), float(np.finfo(float).eps)
    a, b = (cast(each, np.result_type(dtype, float)) for each in (a, b))  # as NumPy does
    rtol = epsilon * max(a.shape) if rcond is None else rcond if rcond >= 0 else epsilon
    x, values = po.linalg.lstsq(a, b, rtol=rtol), po.linalg.svdvals(a)
    rank, misses = cast(po.count_nonzero(values > rtol * values[:1]), np.int32), b - a @ x
    squares = flat(po.sum(po.real(misses * po.conj(misses)), axis=0))
    # NumPy leaves these out unless the rank is full. If the rank cannot be read, they are given.
    has_squares = a.shape[0] > a.shape[1] and not seen(rank < a.shape[1])
    real = np.finfo(dtype).dtype
    squares = cast(squares, real) if has_squares else full((0,), 0, real)
    return cast(x, dtype), squares, rank, cast(values, real)


@adapter
def matrix_power(a: Array, n: int) -> Array:
    return a if n == 1 else po.linalg.matrix_power(as_floats(a) if n < 0 else a, n)


@adapter
def vector_norm(x: Floats, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    return po.linalg.vector_norm(x, axis, keepdims=keepdims, ord=2 if ord is None else ord)


@adapter
def matrix_norm(x: Floats, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return po.linalg.matrix_norm(x, keepdims=keepdims, ord="fro" if ord == "f" else ord)


@adapter
def norm(x: Floats, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    axes = normalize_axes(axis, x.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError(f"a norm is over 1 or 2 axes, got {len(axes)}")
    result = matrix_norm(po.moveaxis(x, axes, (-2, -1)), ord=ord)
    return po.expand_dims(result, axes).copy() if keepdims else result


@adapter
def cond(x: Floats, p: Any = None) -> Array:
    if p in (None, 2, -2):
        values = po.linalg.svdvals(x)
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
        return kept(values[..., 0] != 0, ratio, math.inf)
    is_regular = po.linalg.slogdet(po.stop_gradient(x)).sign != 0
    identity = cast(positions(x.shape[-1], 1) == positions(x.shape[-1]), x.dtype)
    x = po.where(is_regular[..., None, None], x, identity)  # a singular one would raise
    return kept(is_regular, matrix_norm(x, ord=p) * matrix_norm(inv(x), ord=p), math.inf)


@adapter
def multi_dot(arrays: Arrays, *, out: Out = None) -> Array:
    if len(arrays) < 2:
        raise ValueError(f"expected at least two arrays, got {len(arrays)}")
    if len(arrays) == 2 or len(arrays) >= len(letters := string.ascii_letters):
        return reduce(products.dot, arrays)
    # `einsum` finds a cheap order. The first and the last may be vectors.
    terms = [letters[at : at + 2] for at in range(len(arrays))]
    terms[0], terms[-1] = terms[0][-arrays[0].ndim :], terms[-1][: arrays[-1].ndim]
    if any(a.shape[-1] != b.shape[0] for a, b in itertools.pairwise(arrays)):
        raise ValueError(f"the shapes {[each.shape for each in arrays]} do not form a chain")
    return products.einsum(f"{','.join(terms)}->{terms[0][:-1]}{terms[-1][1:]}", *arrays)


@adapter
def tensorinv(a: Floats, ind: int = 2) -> Array:
    if ind <= 0:
        raise ValueError(f"ind must be positive, got {ind}")
    inverse = inv(po.reshape(a, (math.prod(a.shape[:ind]), -1)))
    return po.reshape(inverse, (*a.shape[ind:], *a.shape[:ind])).copy()


@adapter
def tensorsolve(a: Floats, b: Floats, axes: Any = None) -> Array:
    last = () if axes is None else ints(axes)
    a = po.moveaxis(a, last, tuple(range(-len(last), 0)))
    return po.reshape(solve(po.reshape(a, (b.size, -1)), flat(b)), a.shape[b.ndim :]).copy()


@adapter
def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    return indexing.diagonal(x, offset, -2, -1)


@adapter
def trace(x: Array, /, *, offset: int = 0, dtype: Any = None) -> Array:
    return products.trace(x, offset, -2, -1, dtype)


@adapter
def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    if (lengths := (x1.shape[axis], x2.shape[axis])) != (3, 3):
        raise ValueError(f"the vectors must have 3 elements, got {lengths}")
    return products.cross(x1, x2, axis=axis)


@adapter
def outer(x1: Array, x2: Array, /) -> Array:
    return po.linalg.outer(x1, x2)


@adapter
def tensordot(x1: Array, x2: Array, /, *, axes: Any = 2) -> Array:
    return products.tensordot(x1, x2, axes)


@adapter
def matmul(x1: Array, x2: Array, /) -> Array:
    return po.matmul(x1, x2)


@adapter
def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    return products.contracted(lambda a, b: po.vecdot(a, b, axis=axis), x1, x2)
