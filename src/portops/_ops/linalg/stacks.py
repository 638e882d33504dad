"""What the matrix functions share: sizes and flags, with one for each matrix of a stack."""

from __future__ import annotations

from portops._core import Array, Namespace, broadcast_shapes, device_of
from portops._primitives.tools.formats import complex_dtype, is_complex

#: The axes of one matrix.
MATRIX = (-2, -1)


def identity_like(xp: Namespace, a: Array) -> Array:
    """Return one identity matrix with the size, dtype and device of those in `a`."""
    return xp.eye(a.shape[-1], dtype=a.dtype, device=device_of(a))


def norm(xp: Namespace, a: Array) -> Array:
    """Return the largest sum of magnitudes in a row, with shape ``(..., 1, 1)``."""
    return xp.max(xp.sum(xp.abs(a), axis=-1, keepdims=True), axis=-2, keepdims=True)


def finite_only(xp: Namespace, a: Array) -> tuple[Array, Array]:
    """Return `a` with zeros for the matrices that LAPACK would refuse, and which ones are kept."""
    is_finite = xp.all(xp.isfinite(a), axis=MATRIX, keepdims=True)
    return xp.where(is_finite, a, 0), is_finite


def as_complex(xp: Namespace, x: Array) -> Array:
    """Return `x` in the complex dtype of its precision."""
    return xp.astype(x, complex_dtype(xp, x), copy=False)


def real_if(xp: Namespace, like: Array, x: Array) -> Array:
    """Return the real part of a complex `x` if `like` is real, and else all of it."""
    return x if is_complex(xp, like) else xp.real(x)


def in_one_stack(xp: Namespace, *arrays: Array, core: int = 2) -> list[Array]:
    """Give arrays one dtype, and broadcast all but their last `core` axes."""
    dtype = xp.result_type(*arrays)
    stack = broadcast_shapes(*[tuple(x.shape[:-core]) for x in arrays])
    same = [xp.astype(x, dtype, copy=False) for x in arrays]
    return [
        x if tuple(x.shape[:-core]) == stack else xp.broadcast_to(x, (*stack, *x.shape[-core:]))
        for x in same
    ]
