"""Eigenvalues and eigenvectors."""

from __future__ import annotations

from typing import NamedTuple

from portops._core import Array, Namespace, gives_several, op
from portops._primitives.linalg import ties
from portops._primitives.linalg.matmul import conjugate, transposed
from portops._primitives.linalg.matrices import (
    adjoint,
    chained,
    check_square,
    diagonal_matrix,
    from_library,
    hermitian_part,
    run_dask_by_matrix,
)
from portops._primitives.tools.formats import complex_dtype, float_format, real_dtype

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
    of eigenvalues that agree within rounding have no derivative: using one gives NaN. The others
    keep their first derivatives, but their second ones may be NaN. For a function of a matrix, use
    `hermitian_function`, `expm`, `logm` or `sqrtm`, whose derivatives are right there too.
    A complex eigenvector's phase is arbitrary, and the derivative is right for any function that
    does not depend on it.

    Parameters
    ----------
    x
        Real symmetric or complex Hermitian matrices, of shape ``(..., n, n)``.

    Examples
    --------
    >>> w, v = po.linalg.eigh(np.array([[2.0, 1.0], [1.0, 2.0]]))
    >>> w.round(6)
    array([1., 3.])
    >>> ((v * w) @ v.T).round(6)
    array([[2., 1.],
           [1., 2.]])
    """
    return EigResult(*from_library(xp, "eigh")(hermitian_part(xp, x)))


eigh.defshape(lambda xp, x: [(x.shape[:-1], real_dtype(xp, x)), (x.shape, x.dtype)])
eigh.defbatch(lambda size, x: eigh(x))
run_dask_by_matrix(eigh, EigResult)


@eigh.defjvp("x")
def _(t: Array, xp: Namespace, out: Pair) -> Pair:
    w, v = out
    turned = chained(xp, adjoint(xp, v), hermitian_part(xp, t), v)
    mixing = xp.chain_divide(turned, ties.gaps(xp, w, v))
    dw = ties.splitting(xp, xp.real(xp.linalg.diagonal(turned)), w, lambda: turned)
    return dw, chained(xp, v, mixing)


@eigh.defvjp("x")
def _(g: Pair, xp: Namespace, out: Pair) -> Array:
    w, v = out
    if g[1] is None:
        return _pull_eigenvalues(xp, g[0], w, v)
    gaps = ties.gaps(xp, w, v)
    turned = xp.chain_divide(chained(xp, transposed(xp, v), g[1]), gaps)
    turned = turned if g[0] is None else turned + diagonal_matrix(xp, g[0])
    result = hermitian_part(xp, chained(xp, conjugate(xp, v), turned, transposed(xp, v)))
    return result if g[0] is None else ties.with_vectors(xp, result, g[0], w, gaps)


def _pull_eigenvalues(xp: Namespace, g: Array, w: Array, v: Array) -> Array:
    weighted = xp.chain(conjugate(xp, v), g[..., None, :])
    result = hermitian_part(xp, chained(xp, weighted, transposed(xp, v)))
    return ties.without_vectors(xp, result, g, w)


@op(name="linalg.eigvalsh", primitive=True, accepts="floating", fusible=False)
def eigvalsh(xp: Namespace, x: Array, /) -> Array:
    """Return the ascending eigenvalues of each Hermitian matrix, read as ``(x + x^H) / 2``.

    Where eigenvalues agree within rounding the gradient is finite, and right for any function that
    treats them alike. A second derivative that involves them is NaN: for a sum of ``f(w)``, take
    the trace of `hermitian_function` instead.

    Parameters
    ----------
    x
        Real symmetric or complex Hermitian matrices, of shape ``(..., n, n)``. The result is real.

    Examples
    --------
    >>> po.linalg.eigvalsh(np.array([[2, 1j], [-1j, 2]])).round(6)
    array([1., 3.])
    """
    return from_library(xp, "eigvalsh")(hermitian_part(xp, x))


eigvalsh.defshape(lambda xp, x: (x.shape[:-1], real_dtype(xp, x)))
eigvalsh.defbatch(lambda size, x: eigvalsh(x))
run_dask_by_matrix(eigvalsh)


@eigvalsh.defjvp("x")
def _(t: Array, xp: Namespace, x: Array) -> Array:
    w, v = xp.linalg.eigh(x)
    moved = chained(xp, t, v)
    dw = xp.real(xp.sum(xp.chain(conjugate(xp, v), moved), axis=-2))
    return ties.splitting(xp, dw, w, lambda: hermitian_part(xp, chained(xp, adjoint(xp, v), moved)))


@eigvalsh.defvjp("x")
def _(g: Array, xp: Namespace, x: Array) -> Array:
    return _pull_eigenvalues(xp, g, *xp.linalg.eigh(x))


@gives_several
@op(name="linalg.eig", primitive=True, accepts="floating", fusible=False)
def eig(xp: Namespace, x: Array, /) -> EigResult:
    """Return the eigenvalues of each square matrix, and its unit eigenvectors as columns.

    Both are complex, in no set order. The derivative keeps the phase of each eigenvector's
    largest entry, as LAPACK does. Repeated eigenvalues behave as in `eigh`, but may make any
    second derivative NaN. An eigenvalue that lacks a full set of eigenvectors, within rounding,
    has no derivative, and gives NaN or raises. `expm`, `logm` and `sqrtm` are right there too.

    Parameters
    ----------
    x
        Real or complex matrices of shape ``(..., n, n)``. For Hermitian ones, `eigh` is quicker.

    Examples
    --------
    >>> x = np.array([[0.0, 1.0], [-2.0, 3.0]])
    >>> w, v = po.linalg.eig(x)
    >>> np.sort(w.real).round(6), np.allclose(x @ v, v * w)
    (array([1., 2.]), True)
    """
    results = from_library(xp, "eig")(x)
    return EigResult(*[xp.astype(each, complex_dtype(xp, x), copy=False) for each in results])


eig.defshape(lambda xp, x: [(shape, complex_dtype(xp, x)) for shape in (x.shape[:-1], x.shape)])
eig.defbatch(lambda size, x: eig(x))
run_dask_by_matrix(eig, EigResult)


def _phase_gauge(xp: Namespace, v: Array) -> Array:
    """Return columns `p`: ``imag(sum(p * dv))`` is the change in each largest entry's phase."""
    size = xp.abs(xp.real(v))
    pivot = xp.where(size == xp.max(size, axis=-2, keepdims=True), xp.conj(v), 0)
    return pivot / _column_dot(xp, pivot, v)


def _column_dot(xp: Namespace, a: Array, b: Array) -> Array:
    return xp.sum(xp.chain(a, b), axis=-2, keepdims=True)


def _eig_gaps(xp: Namespace, x: Array, w: Array, v: Array) -> tuple[Array, Array]:
    """Return what `ties.gaps` would for a general matrix, and which eigenvalues are defective."""
    x, fixed, v = (xp._stop_gradient(each) for each in (x, w, v))
    left, right = xp.abs(xp.linalg.inv(v)), xp.abs(v)
    # How far each eigenvalue moves if every entry of `x` is rounded, in whatever units it has.
    reach = xp.sum(xp.chain(transposed(xp, left), chained(xp, xp.abs(x), right)), axis=-2)
    errors = xp.maximum(reach * ties.rounding(xp, x, x.shape[-1]), ties.uncertainty(xp, fixed, v))
    # A huge error would tie an eigenvalue with all the others, so both must reach across a gap.
    plain = ties.differences(xp, w)
    tied = xp.abs(plain) <= xp.minimum(errors[..., None, :], errors[..., :, None])
    gaps = xp.where(tied, xp.nan, ties.gaps(xp, w, v))
    # Nearly parallel eigenvectors have a huge inverse.
    is_parallel = ~(xp.max(left, axis=-1) < float_format(xp, x)[0] ** -0.25)
    return gaps, is_parallel & xp.any(xp.isnan(gaps), axis=-1)


def _is_moved(xp: Namespace, turned: Array) -> Array:
    """Tell for each eigenvalue whether a step, in the basis of the vectors, touches it at all."""
    return xp.any(turned != 0, axis=-1) | xp.any(turned != 0, axis=-2)


@eig.defjvp("x")
def _(t: Array, xp: Namespace, x: Array, out: Pair) -> Pair | None:
    w, v = out
    if 0 in v.shape:
        return None
    turned = xp._solve(v, chained(xp, xp.astype(t, v.dtype, copy=False), v))
    gaps, defective = _eig_gaps(xp, x, w, v)
    moved = chained(xp, v, xp.chain_divide(turned, gaps))
    stretch, turn = _column_dot(xp, xp.conj(v), moved), _column_dot(xp, _phase_gauge(xp, v), moved)
    drift = xp.real(stretch) + (turn - xp.real(turn))
    dw = ties.splitting(xp, xp.linalg.diagonal(turned), w, lambda: turned)
    return xp.where(defective & _is_moved(xp, turned), xp.nan, dw), moved - xp.chain(v, drift)


@eig.defvjp("x")
def _(g: Pair, xp: Namespace, x: Array, out: Pair) -> Array | None:
    w, v = out
    if 0 in v.shape:
        return None
    gaps, defective = _eig_gaps(xp, x, w, v)
    weights = xp.zeros_like(w) if g[0] is None else ties.nan_where(xp, defective, g[0])
    turned = diagonal_matrix(xp, weights)
    if g[1] is not None:
        drift = _column_dot(xp, g[1], v)
        stretch, turn = xp.real(drift), drift - xp.real(drift)
        moved = g[1] - xp.chain(xp.conj(v), stretch) - xp.chain(_phase_gauge(xp, v), turn)
        turned = turned + xp.chain_divide(chained(xp, transposed(xp, v), moved), gaps)
    result = xp._solve(transposed(xp, v), chained(xp, turned, transposed(xp, v)))
    if g[1] is None:
        return ties.without_vectors(xp, result, weights, w)
    return ties.with_vectors(xp, result, weights, w, gaps)


@op(name="linalg.eigvals", composite=True, accepts="floating", fusible=False)
def eigvals(xp: Namespace, x: Array, /) -> Array:
    """Return the complex eigenvalues of each square matrix, in the order that `eig` gives.

    Parameters
    ----------
    x
        Real or complex matrices of shape ``(..., n, n)``.

    Examples
    --------
    >>> quarter_turn = np.array([[0.0, -1.0], [1.0, 0.0]])
    >>> np.sort(po.linalg.eigvals(quarter_turn).imag).round(6)
    array([-1.,  1.])
    """
    return eig(x).eigenvalues


for _op in (eigh, eigvalsh, eig, eigvals):
    _op.defcheck(check_square)
    _op.nan_advice = ties.ADVICE
for _op in (eigh, eig):
    _op.remember, _op.derivatives.sees_unused = ties.remember_vectors, True
