"""The Cholesky and QR factorizations.

A cotangent here is a plain transpose, so each VJP is the usual adjoint formula, evaluated at
the conjugates of the factors.
"""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from portops._core import Array, Namespace, Shape, device_of, gives_several, op
from portops._graph.lowering import lowering
from portops._graph.matrices import cholesky_factors
from portops._primitives.arrays.views import zero_padded
from portops._primitives.linalg import ties
from portops._primitives.linalg.matmul import check_matrices, conjugate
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
from portops._primitives.tools.formats import is_complex


@op(name="linalg.cholesky", primitive=True, accepts="floating", fusible=False)
def cholesky(xp: Namespace, x: Array, /, *, upper: bool = False) -> Array:
    """Return the lower triangular `L` with ``L @ L^H == x``, or ``L^H`` if `upper`.

    It reads both triangles, as ``(x + x^H) / 2``, so its gradient is Hermitian. A matrix that
    is not positive definite raises on NumPy and PyTorch, and has no valid factor elsewhere.

    Parameters
    ----------
    x
        Positive-definite matrices, real or complex, of shape ``(..., n, n)``.
    upper
        Return the upper factor ``U = L^H``, for which ``U^H @ U == x``.

    Examples
    --------
    >>> po.linalg.cholesky(np.array([[4.0, 2.0], [2.0, 10.0]]))
    array([[2., 0.],
           [1., 3.]])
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

    Derivatives exist if the first ``min(m, n)`` columns of `x` are independent. If one lies
    within rounding of the span of the earlier ones, what depends on its column of `Q` or its row
    of `R` has the derivative NaN; `pinv` and `lstsq` are smooth among matrices of one rank.
    The further columns of a complete `Q` are arbitrary but for their span, and the derivative is
    right for any function of that span.

    A gradient through both `Q` and `R` loses digits if a column of `x` is much smaller than the
    later ones, but not zero, and the two parts cancel, as they do for ``Q @ R``. That column's
    gradient then has a relative error of about ``eps`` over the ratio of their sizes: at a ratio of
    1e-20 no digit is left, and nothing warns of it. Scale the columns alike first, or put the small
    one last.

    Parameters
    ----------
    x
        Real or complex matrices of shape ``(..., m, n)``.
    mode
        "reduced" gives `Q` ``min(m, n)`` columns and `R` as many rows. "complete" gives them `m`.

    Examples
    --------
    >>> q, r = po.linalg.qr(np.array([[3.0, 1.0], [4.0, 2.0]]))
    >>> abs(r).round(6)  # the sign of each row is the library's choice
    array([[5. , 2.2],
           [0. , 0.4]])
    >>> (q @ r).round(6)
    array([[3., 1.],
           [4., 2.]])
    """
    return QRResult(*from_library(xp, "qr")(x, mode=mode))


qr.nan_advice = (
    "If columns are dependent, Q has no derivative: use portops.linalg.pinv or lstsq, or polar "
    "for the nearest orthonormal columns"
)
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


def _dependent(xp: Namespace, r: Array, rows: int) -> Array:
    """Tell from a square `r` which columns lie within rounding of the earlier ones' span."""
    sizes = xp.abs(xp._stop_gradient(r))
    pivots = xp.linalg.diagonal(sizes)
    if 0 in r.shape:
        return pivots == 0
    return pivots <= xp.max(sizes, axis=-2) * ties.rounding(xp, sizes, rows)


def _undetermined(xp: Namespace, dependent: Array, q: Array) -> Array:
    """Tell which columns of `q` are arbitrary, given the `dependent` columns of the matrix.

    The last of a real square `q` never is: the others fix it, up to its sign.
    """
    rows, k = q.shape[-2:]
    if rows != k or is_complex(xp, q) or ties.is_none(xp, dependent):
        return dependent
    return dependent & (xp.arange(k, device=device_of(q)) < k - 1)


def _divided_by(
    xp: Namespace, x: Array, triangle: Array, dependent: Array, lost: Array, *, lower: bool
) -> Array:
    """Return ``x @ inv(triangle)``, with 1 for the pivots of `dependent` columns.

    Those that are `lost` give NaN, unless what they divide is zero.
    """
    regular = triangle
    if not ties.is_none(xp, dependent):
        regular = xp.where(dependent[..., None, :] & on_diagonal(xp, x.shape[-1], x), 1, triangle)
    y = adjoint(xp, xp._solve_triangular(adjoint(xp, regular), adjoint(xp, x), lower=not lower))
    if ties.is_none(xp, lost):
        return y
    # Each column of `y` has a say in those that are solved for after it.
    nans = ties.nan_where(xp, lost[..., None, :], xp.where(lost[..., None, :], y, 0))
    return y + chained(xp, nans, (xp.tril if lower else xp.triu)(xp.ones_like(triangle)))


@qr.defjvp("x")
def _(t: Array, xp: Namespace, out: tuple[Array, Array]) -> tuple[Array, Array]:
    k = min(t.shape[-2:])
    q, r = out[0][..., :k], out[1][..., :k, :]
    dependent = _dependent(xp, r[..., :k], t.shape[-2])
    lost = _undetermined(xp, dependent, q)
    moved = _divided_by(xp, t[..., :k], r[..., :k], dependent, lost, lower=False)
    inside = chained(xp, adjoint(xp, q), moved)
    turn = lower_half(xp, inside)
    turn = turn - adjoint(xp, turn)
    escape = moved - chained(xp, q, inside) if t.shape[-2] > k else None
    dr = xp.triu(chained(xp, adjoint(xp, q), t) - chained(xp, turn, r))
    if not ties.is_none(xp, lost):  # a row of zeros in `r` would win over its column's NaN
        nans = xp.where(lost, xp.sum(moved, axis=-2), 0)
        dr = xp.triu(dr + nans[..., None])
    return push_basis(xp, out[0], turn, escape), zero_padded(xp, dr, out[1].shape)


@qr.defvjp("x")
def _(g: tuple[Array, Array], xp: Namespace, x_shape: Shape, out: tuple[Array, Array]) -> Array:
    k = min(x_shape[-2:])
    basis = conjugate(xp, out[0])
    q, r, gr = basis[..., :k], conjugate(xp, out[1][..., :k, :]), xp.triu(g[1][..., :k, :])
    turn, escape = pull_basis(xp, basis, g[0], k)
    turn = turn - chained(xp, gr, adjoint(xp, r))
    moved = push_basis(xp, q, lower_half(xp, turn - adjoint(xp, turn)), escape)
    dependent = _dependent(xp, r[..., :k], x_shape[-2])
    lost = _undetermined(xp, dependent, q)
    if not ties.is_none(xp, lost):  # a row of `r` that is used depends on its column of `q`
        moved = xp.where((lost & xp.any(gr != 0, axis=-1))[..., None, :], xp.nan, moved)
    leading = _divided_by(xp, moved, adjoint(xp, r[..., :k]), dependent, lost, lower=True)
    return chained(xp, q, gr) + zero_padded(xp, leading, x_shape)
