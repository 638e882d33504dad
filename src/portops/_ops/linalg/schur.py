"""The Schur form ``a = q @ t @ q^H``, and the work that it reduces to triangular matrices.

The ops on triangles read only the upper one, but their rules take whole tangents. So `q` can be
held constant in a derivative, and it does not matter that at a tie it has none of its own.
"""

from __future__ import annotations

from portops._core import Array, Namespace, device_of, op
from portops._core.op import Op
from portops._ops.linalg.stacks import finite_only, identity_like, in_one_stack, norm
from portops._ops.validity import nan_unless
from portops._primitives.linalg.matmul import transposed
from portops._primitives.linalg.matrices import (
    adjoint,
    chained,
    diagonal_matrix,
    on_diagonal,
    run_dask_by_matrix,
)
from portops._primitives.tools.formats import float_format
from portops._primitives.tools.scaling import unit_of


def rounding_in(xp: Namespace, a: Array) -> Array:
    """Return the size up to which an entry of the Schur form may be nothing but rounding."""
    return 16 * float_format(xp, a)[0] * norm(xp, a)


def in_basis(xp: Namespace, q: Array, a: Array) -> Array:
    """Return ``q^H @ a @ q``."""
    return xp.matmul(xp.matmul(adjoint(xp, q), a), q)


def from_basis(xp: Namespace, q: Array, t: Array) -> Array:
    """Return ``q @ t @ q^H``."""
    return xp.matmul(xp.matmul(q, t), adjoint(xp, q))


@op(primitive=True, fusible=False)
def _schur_vectors(xp: Namespace, a: Array, /) -> Array:
    """Return the unitary `q` that makes a complex `a` upper triangular, or NaN.

    The standard has no such function. Eigenvectors, made orthonormal in turn, are Schur vectors;
    but if they are nearly parallel only the first can be trusted, and the rest are found anew.
    """
    a, is_finite = finite_only(xp, a)
    a = a / unit_of(xp, norm(xp, a))
    q, t, noise = xp.zeros_like(a) + identity_like(xp, a), a, rounding_in(xp, a)
    for k in range(a.shape[-1] - 1):
        below = xp.abs(t[..., k + 1 :, k : k + 1])
        if xp._on_host and xp.all(below <= (noise if k else 0)):
            continue
        # A heavy diagonal stops LAPACK from balancing, which can spoil an eigenvector.
        rest = t[..., k:, k:]
        rest = rest + 2 * norm(xp, rest) * identity_like(xp, rest)
        turn = xp.linalg.qr(xp.linalg.eig(rest).eigenvectors).Q
        q = xp.concat([q[..., :k], xp.matmul(q[..., k:], turn)], axis=-1)
        t = in_basis(xp, q, a)
    return nan_unless(xp, is_finite & (norm(xp, xp.tril(t, k=-1)) <= 64 * a.shape[-1] * noise), q)


_schur_vectors.defconstant("a")
_schur_vectors.defshape(lambda a: (a.shape, a.dtype))
_schur_vectors.defbatch(lambda size, a: _schur_vectors(a))
run_dask_by_matrix(_schur_vectors)


def schur_vectors(xp: Namespace, a: Array) -> Array:
    """Return the Schur vectors of complex matrices, as constants."""
    return _schur_vectors(xp._stop_gradient(a))


def _solve_shifted(xp: Namespace, t: Array, shift: Array, b: Array, noise: Array | float) -> Array:
    """Solve ``(t + shift * I) @ x == b``. At a zero pivot `x` is 0 if that will do, or else NaN."""
    pivots = xp.linalg.diagonal(t)[..., None] + shift
    is_zero = pivots == 0
    shifted = xp.where(on_diagonal(xp, t.shape[-1], t), xp.where(is_zero, 1, pivots), t)
    x = xp._solve_triangular(shifted, b, lower=False)
    return xp.where(is_zero, nan_unless(xp, xp.abs(x) <= noise, xp.zeros_like(x)), x)


@op(primitive=True, fusible=False)
def _triangular_sylvester(xp: Namespace, a: Array, b: Array, q: Array, /) -> Array:
    """Solve ``a @ x + x @ b == q`` for upper triangular `a` and `b`, column by column."""
    x, columns = xp.zeros_like(q), xp.arange(q.shape[-1], device=device_of(q))
    for j in range(q.shape[-1]):
        own = slice(j, j + 1)
        rest = q[..., own] - xp.matmul(x, b[..., own])
        x = xp.where(columns == j, _solve_shifted(xp, a, b[..., own, own], rest, 0.0), x)
    return x


def declare_sylvester_rules(solver: Op[..., Array]) -> None:
    """Give its rules to a primitive that solves ``a @ x + x @ b == q``, all in one stack."""

    def pulled(g: Array, xp: Namespace, a: Array, b: Array) -> Array:
        return transposed(xp, solver(b, a, transposed(xp, g)))

    solver.defjvp("a")(lambda t, xp, a, b, out: solver(a, b, -chained(xp, t, out)))
    solver.defjvp("b")(lambda t, xp, a, b, out: solver(a, b, -chained(xp, out, t)))
    solver.defjvp("q")(lambda t, a, b: solver(a, b, t))
    solver.defvjp("a")(
        lambda g, xp, a, b, out: -chained(xp, pulled(g, xp, a, b), transposed(xp, out))
    )
    solver.defvjp("b")(
        lambda g, xp, a, b, out: -chained(xp, transposed(xp, out), pulled(g, xp, a, b))
    )
    solver.defvjp("q")(pulled)
    solver.defshape(lambda q: (q.shape, q.dtype))
    solver.defbatch(lambda size, xp, a, b, q: solver(*in_one_stack(xp, a, b, q)))
    run_dask_by_matrix(solver)


def diagonal_rounding(xp: Namespace, q: Array, a: Array, triangle: Array) -> Array:
    """Return how far rounding may have moved each eigenvalue in `triangle`, the Schur form of `a`.

    A small eigenvalue beside large ones is often exact, so the norm of `a` would say too much.
    """
    terms = xp.sum(xp.abs(q) * xp.matmul(xp.abs(a), xp.abs(q)), axis=-2)
    return 16 * float_format(xp, a)[0] * terms + norm(xp, xp.tril(triangle, k=-1))[..., 0]


def snapped(xp: Namespace, triangle: Array, noise: Array) -> Array:
    """Put eigenvalues within `noise` of the negative axis on it, or at 0 if that is as near.

    Rounding must not choose the side of the branch cut. The derivative is that of `triangle`.
    """
    values = xp.linalg.diagonal(xp._stop_gradient(triangle))
    is_near = (xp.real(values) < 0) & (xp.abs(xp.imag(values)) <= noise)
    excess = xp.where(xp.real(values) >= -noise, values, values - xp.real(values))
    return xp.subtract(triangle, diagonal_matrix(xp, xp.where(is_near, excess, 0)))


def on_negative_axis(xp: Namespace, triangle: Array) -> Array:
    """Tell which diagonal entries are negative and real."""
    values = xp.linalg.diagonal(triangle)
    return (xp.real(values) < 0) & (xp.imag(values) == 0)


@op(primitive=True, fusible=False)
def _triangular_root(xp: Namespace, a: Array, /) -> Array:
    """Return the principal square root of an upper triangle, column by column."""
    values, noise = xp.linalg.diagonal(a), rounding_in(xp, a)
    roots = xp.where(on_negative_axis(xp, a), xp.sqrt(-values) * 1j, xp.sqrt(values))
    root, above = diagonal_matrix(xp, roots), xp.triu(a, k=1)
    index = xp.arange(a.shape[-1], device=device_of(a))
    for j in range(1, a.shape[-1]):
        column = _solve_shifted(xp, root, roots[..., j, None, None], above[..., j, None], noise)
        root = xp.where((index == j) & (index[:, None] < j), column, root)
    return root


def declare_root_rules(root: Op[..., Array], solver: Op[..., Array]) -> None:
    """Give its rules to a primitive for the square root of `a`, from a Sylvester solver."""
    root.defjvp("a")(lambda t, out: solver(out, out, t))
    root.defvjp("a")(lambda g, xp, out: transposed(xp, solver(out, out, transposed(xp, g))))
    root.defshape(lambda a: (a.shape, a.dtype))
    root.defbatch(lambda size, a: root(a))
    run_dask_by_matrix(root)


declare_sylvester_rules(_triangular_sylvester)
declare_root_rules(_triangular_root, _triangular_sylvester)
