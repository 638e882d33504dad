"""Eigenvalues and eigenvectors."""

from __future__ import annotations

from typing import NamedTuple

from portops._core import Array, Namespace, gives_several, op
from portops._primitives.formats import complex_dtype, real_dtype
from portops._primitives.linalg.matrices import (
    adjoint,
    chained,
    check_square,
    diagonal_matrix,
    from_library,
    gaps,
    hermitian_part,
    run_dask_by_matrix,
)
from portops._primitives.matmul import conjugate, transposed

Pair = tuple[Array, Array]


class EigResult(NamedTuple):
    """What `eig` and `eigh` return."""

    eigenvalues: Array
    eigenvectors: Array


@gives_several
@op(name="linalg.eigh", primitive=True, accepts="floating", fusible=False)
def eigh(xp: Namespace, x: Array, /) -> EigResult:
    """Return the ascending eigenvalues of each Hermitian matrix, and its eigenvectors as columns.

    It reads both triangles, as ``(x + x^H) / 2``, so its gradient is Hermitian. The eigenvectors
    of a repeated eigenvalue have no derivative: using one gives inf or NaN, or huge values if
    rounding has split it, while the others are unaffected. A complex eigenvector's phase is
    arbitrary, and the derivative is right for any function that does not depend on it.
    """
    return EigResult(*from_library(xp, "eigh")(hermitian_part(xp, x)))


eigh.defshape(lambda xp, x: [(x.shape[:-1], real_dtype(xp, x)), (x.shape, x.dtype)])
eigh.defbatch(lambda size, x: eigh(x))
run_dask_by_matrix(eigh, EigResult)


@eigh.defjvp("x")
def _(t: Array, xp: Namespace, out: Pair) -> Pair:
    w, v = out
    turned = chained(xp, adjoint(xp, v), hermitian_part(xp, t), v)
    mixing = xp.chain_divide(turned, gaps(xp, w))
    return xp.real(xp.linalg.diagonal(turned)), chained(xp, v, mixing)


@eigh.defvjp("x")
def _(g: Pair, xp: Namespace, out: Pair) -> Array:
    w, v = out
    mixing = xp.chain_divide(chained(xp, transposed(xp, v), g[1]), gaps(xp, w))
    turned = mixing + diagonal_matrix(xp, g[0])
    return hermitian_part(xp, chained(xp, conjugate(xp, v), turned, transposed(xp, v)))


@op(name="linalg.eigvalsh", primitive=True, accepts="floating", fusible=False)
def eigvalsh(xp: Namespace, x: Array, /) -> Array:
    """Return the ascending eigenvalues of each Hermitian matrix, read as ``(x + x^H) / 2``.

    At a repeated eigenvalue the gradient is finite, and right for any function that treats the
    copies alike. A second derivative that involves them is inf or NaN.
    """
    return from_library(xp, "eigvalsh")(hermitian_part(xp, x))


eigvalsh.defshape(lambda xp, x: (x.shape[:-1], real_dtype(xp, x)))
eigvalsh.defbatch(lambda size, x: eigvalsh(x))
run_dask_by_matrix(eigvalsh)


@eigvalsh.defjvp("x")
def _(t: Array, xp: Namespace, x: Array) -> Array:
    v = xp.linalg.eigh(x).eigenvectors
    return xp.real(xp.sum(xp.chain(conjugate(xp, v), chained(xp, t, v)), axis=-2))


@eigvalsh.defvjp("x")
def _(g: Array, xp: Namespace, x: Array) -> Array:
    v = xp.linalg.eigh(x).eigenvectors
    return hermitian_part(
        xp, chained(xp, xp.chain(conjugate(xp, v), g[..., None, :]), transposed(xp, v))
    )


@gives_several
@op(name="linalg.eig", primitive=True, accepts="floating", fusible=False)
def eig(xp: Namespace, x: Array, /) -> EigResult:
    """Return the eigenvalues of each square matrix, and its unit eigenvectors as columns.

    Both are complex, in no set order. The derivative keeps the phase of each eigenvector's
    largest entry, as LAPACK does. Repeated eigenvalues behave as in `eigh`, but may make any
    second derivative NaN. A matrix that lacks a full set of eigenvectors has no derivative, and
    gives huge values or raises.
    """
    results = from_library(xp, "eig")(x)
    return EigResult(*[xp.astype(each, complex_dtype(xp, x), copy=False) for each in results])


eig.defshape(lambda xp, x: [(shape, complex_dtype(xp, x)) for shape in (x.shape[:-1], x.shape)])
eig.defbatch(lambda size, x: eig(x))
run_dask_by_matrix(eig, EigResult)


def _phase_gauge(xp: Namespace, v: Array) -> Array:
    """Return columns `p` for which ``imag(sum(p * dv))`` is the turn of each largest entry."""
    size = xp.abs(xp.real(v))
    pivot = xp.where(size == xp.max(size, axis=-2, keepdims=True), xp.conj(v), 0)
    return pivot / _column_dot(xp, pivot, v)


def _column_dot(xp: Namespace, a: Array, b: Array) -> Array:
    return xp.sum(xp.chain(a, b), axis=-2, keepdims=True)


@eig.defjvp("x")
def _(t: Array, xp: Namespace, out: Pair) -> Pair | None:
    w, v = out
    if 0 in v.shape:
        return None
    turned = xp._solve(v, chained(xp, xp.astype(t, v.dtype, copy=False), v))
    moved = chained(xp, v, xp.chain_divide(turned, gaps(xp, w)))
    stretch, turn = _column_dot(xp, xp.conj(v), moved), _column_dot(xp, _phase_gauge(xp, v), moved)
    drift = xp.real(stretch) + (turn - xp.real(turn))
    return xp.linalg.diagonal(turned), moved - xp.chain(v, drift)


@eig.defvjp("x")
def _(g: Pair, xp: Namespace, out: Pair) -> Array | None:
    w, v = out
    if 0 in v.shape:
        return None
    drift = _column_dot(xp, g[1], v)
    stretch, turn = xp.real(drift), drift - xp.real(drift)
    moved = g[1] - xp.chain(xp.conj(v), stretch) - xp.chain(_phase_gauge(xp, v), turn)
    mixing = xp.chain_divide(chained(xp, transposed(xp, v), moved), gaps(xp, w))
    turned = mixing + diagonal_matrix(xp, g[0])
    return xp._solve(transposed(xp, v), chained(xp, turned, transposed(xp, v)))


@op(name="linalg.eigvals", composite=True, accepts="floating", fusible=False)
def eigvals(xp: Namespace, x: Array, /) -> Array:
    """Return the complex eigenvalues of each square matrix, in the order that `eig` gives."""
    return eig(x).eigenvalues


for _op in (eigh, eigvalsh, eig, eigvals):
    _op.defcheck(check_square)
