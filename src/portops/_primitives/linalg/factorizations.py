"""The Cholesky and QR factorizations.

A cotangent here is a plain transpose, so each VJP is the usual adjoint formula, evaluated at
the conjugates of the factors.
"""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from portops._core import Array, Namespace, Shape, gives_several, op
from portops._graph.lowering import lowering
from portops._graph.matrices import cholesky_factors
from portops._primitives.linalg.matrices import (
    adjoint,
    chained,
    check_square,
    from_library,
    hermitian_part,
    lower_half,
    on_diagonal,
    run_dask_by_matrix,
)
from portops._primitives.matmul import check_matrices, conjugate
from portops._primitives.views import zero_padded


@op(name="linalg.cholesky", primitive=True, accepts="floating", fusible=False)
def cholesky(xp: Namespace, x: Array, /, *, upper: bool = False) -> Array:
    """Return the lower triangular `L` with ``L @ L^H == x``, or ``L^H`` if `upper`.

    It reads both triangles, as ``(x + x^H) / 2``, so its gradient is Hermitian. A matrix that
    is not positive definite raises on NumPy and PyTorch, and has no valid factor elsewhere.
    """
    return _swapped_if(xp, upper, from_library(xp, "cholesky")(hermitian_part(xp, x)))


cholesky.defcheck(check_square)
cholesky.defshape(lambda x: (x.shape, x.dtype))
cholesky.defbatch(lambda size, x, upper: cholesky(x, upper=upper))
lowering(cholesky)(cholesky_factors)
run_dask_by_matrix(cholesky)


def _swapped_if(xp: Namespace, upper: bool, factor: Array) -> Array:
    return adjoint(xp, factor) if upper else factor


def _divided_on_both_sides(xp: Namespace, x: Array, triangle: Array, *, lower: bool) -> Array:
    """Return ``inv(triangle) @ x^H @ inv(triangle)^H``."""
    once = xp._solve_triangular(triangle, x, lower=lower)
    return xp._solve_triangular(triangle, adjoint(xp, once), lower=lower)


@cholesky.defjvp("x")
def _(t: Array, xp: Namespace, out: Array, upper: bool) -> Array:
    factor = _swapped_if(xp, upper, out)
    relative = _divided_on_both_sides(xp, hermitian_part(xp, t), factor, lower=True)
    return _swapped_if(xp, upper, chained(xp, factor, lower_half(xp, relative)))


@cholesky.defvjp("x")
def _(g: Array, xp: Namespace, out: Array, upper: bool) -> Array:
    factor = conjugate(xp, _swapped_if(xp, not upper, out))
    relative = lower_half(xp, chained(xp, factor, xp.tril(_swapped_if(xp, upper, g))))
    # Symmetrising only at the end leaves the first solve a triangle, which is a third of the work.
    divided = _divided_on_both_sides(xp, adjoint(xp, relative), factor, lower=False)
    return hermitian_part(xp, divided)


def push_basis(xp: Namespace, basis: Array, turn: Array, escape: Array | None) -> Array:
    """Return the tangent of orthonormal columns, the first `k` of which are determined.

    Those turn among themselves by the `k` by `k` matrix `turn`, and leave their span by
    `escape`. Any further columns move only as far as they must to stay orthogonal to them.
    """
    k = turn.shape[-1]
    tangent = chained(xp, basis[..., :k], turn)
    if escape is None:
        return tangent
    if basis.shape[-1] == k:
        return tangent + escape
    others = chained(xp, basis[..., :k], chained(xp, adjoint(xp, escape), basis[..., k:]))
    return xp.concat([tangent + escape, -others], axis=-1)


def pull_basis(xp: Namespace, basis: Array, g: Array, k: int) -> tuple[Array, Array | None]:
    """Return the cotangents of `turn` and `escape`: the adjoint of `push_basis`."""
    first = basis[..., :k]
    turn = chained(xp, adjoint(xp, first), g[..., :k])
    if basis.shape[-2] == k:
        return turn, None
    escape = g[..., :k] - chained(xp, first, turn)
    if basis.shape[-1] > k:
        escape = escape - chained(xp, basis[..., k:], chained(xp, adjoint(xp, g[..., k:]), first))
    return turn, escape


class QRResult(NamedTuple):
    """What `qr` returns."""

    Q: Array
    R: Array


@gives_several
@op(name="linalg.qr", primitive=True, accepts="floating", fusible=False)
def qr(xp: Namespace, x: Array, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """Return `Q` with orthonormal columns and an upper triangular `R` with ``Q @ R == x``.

    Derivatives exist if the first ``min(m, n)`` columns of `x` are independent; otherwise a
    nonzero cotangent gives huge values or NaN. The further columns of a complete `Q` are
    arbitrary but for their span, and the derivative is right for any function of that span.
    """
    return QRResult(*from_library(xp, "qr")(x, mode=mode))


qr.defbatch(lambda size, x, mode: qr(x, mode=mode))
run_dask_by_matrix(qr, QRResult)


@qr.defcheck
def _(x_shape: Shape, mode: str) -> None:
    check_matrices(x_shape)
    if mode not in ("reduced", "complete"):
        raise ValueError(f"mode must be 'reduced' or 'complete', got {mode!r}")


@qr.defshape
def _(x: Array, mode: str) -> Any:
    *stack, m, n = x.shape
    k = m if mode == "complete" else min(m, n)
    return [((*stack, m, k), x.dtype), ((*stack, k, n), x.dtype)]


def _divided_by(xp: Namespace, x: Array, triangle: Array, *, lower: bool) -> Array:
    """Return ``x @ inv(triangle)``. A zero pivot gives NaN, unless what it divides is zero."""
    singular = xp.linalg.diagonal(triangle)[..., None, :] == 0
    regular = xp.where(singular & on_diagonal(xp, x.shape[-1], x), 1, triangle)
    y = adjoint(xp, xp._solve_triangular(adjoint(xp, regular), adjoint(xp, x), lower=not lower))
    return xp.chain(y, xp.where(singular, xp.nan, xp.ones_like(singular, dtype=y.dtype)))


@qr.defjvp("x")
def _(t: Array, xp: Namespace, out: tuple[Array, Array]) -> tuple[Array, Array]:
    k = min(t.shape[-2:])
    q, r = out[0][..., :k], out[1][..., :k, :]
    moved = _divided_by(xp, t[..., :k], r[..., :k], lower=False)
    inside = chained(xp, adjoint(xp, q), moved)
    turn = lower_half(xp, inside)
    turn = turn - adjoint(xp, turn)
    escape = moved - chained(xp, q, inside) if t.shape[-2] > k else None
    dr = xp.triu(chained(xp, adjoint(xp, q), t) - chained(xp, turn, r))
    return push_basis(xp, out[0], turn, escape), zero_padded(xp, dr, out[1].shape)


@qr.defvjp("x")
def _(g: tuple[Array, Array], xp: Namespace, x_shape: Shape, out: tuple[Array, Array]) -> Array:
    k = min(x_shape[-2:])
    basis = conjugate(xp, out[0])
    q, r, gr = basis[..., :k], conjugate(xp, out[1][..., :k, :]), xp.triu(g[1][..., :k, :])
    turn, escape = pull_basis(xp, basis, g[0], k)
    turn = turn - chained(xp, gr, adjoint(xp, r))
    moved = push_basis(xp, q, lower_half(xp, turn - adjoint(xp, turn)), escape)
    leading = _divided_by(xp, moved, adjoint(xp, r[..., :k]), lower=True)
    return chained(xp, q, gr) + zero_padded(xp, leading, x_shape)
