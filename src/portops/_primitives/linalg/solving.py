"""Linear systems and inverses."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from portops._core import Array, Namespace, Shape, broadcast_shapes, op
from portops._core.shapes import inverse_order
from portops._core.shelter import imported
from portops._graph.lowering import lowering
from portops._graph.matrices import inverted, solved, substituted
from portops._primitives.linalg.matmul import (
    product_summed_to,
    regroup,
    transposed,
    with_rank,
)
from portops._primitives.linalg.matrices import (
    adjoint,
    chained,
    check_right_side,
    check_square,
    from_library,
    run_dask_by_matrix,
)

# A triangle up to this size goes to the general solver, whose cubic cost is then negligible.
_BLOCK = 64


@op(name="linalg.inv", primitive=True, accepts="floating", fusible=False)
def inv(xp: Namespace, x: Array, /) -> Array:
    """Return the inverse of each square matrix.

    A singular matrix raises on NumPy and PyTorch, and gives inf or NaN on JAX and CuPy.

    Parameters
    ----------
    x
        Real or complex matrices of shape ``(..., n, n)``. For ``inv(x) @ b``, `solve` is quicker
        and more accurate.

    Examples
    --------
    >>> po.linalg.inv(np.array([[2.0, 1.0], [1.0, 1.0]]))
    array([[ 1., -1.],
           [-1.,  2.]])
    """
    return from_library(xp, "inv")(x)


inv.defcheck(check_square)
inv.defshape(lambda x: (x.shape, x.dtype))
inv.defbatch(lambda size, x: inv(x))
inv.defjvp("x")(lambda t, xp, out: -chained(xp, out, t, out))
inv.defvjp("x")(lambda g, xp, out: -chained(xp, transposed(xp, out), g, transposed(xp, out)))
lowering(inv)(inverted)
run_dask_by_matrix(inv)


# The two primitives take matrices only, of one dtype and one rank.
@op(primitive=True, fusible=False)
def _solve(xp: Namespace, a: Array, b: Array, /) -> Array:
    return _per_system(xp, from_library(xp, "solve"), a, b)


@op(primitive=True, fusible=False)
def _solve_triangular(xp: Namespace, a: Array, b: Array, /, *, lower: bool) -> Array:
    return _per_system(xp, partial(_substitute, xp, lower=lower), a, b)


def _substitute(xp: Namespace, a: Array, b: Array, *, lower: bool) -> Array:
    """Solve for half of the unknowns, take their share out of `b`, and solve for the rest."""
    half = a.shape[-1] // 2
    if a.shape[-1] <= _BLOCK:
        # Given an upper triangle, the general solver exchanges no rows and only substitutes.
        order = slice(None, None, -1 if lower else 1)
        upper = xp.native.triu(a[..., order, order])
        return from_library(xp, "solve")(upper, b[..., order, :])[..., order, :]
    first, rest = slice(None, half), slice(half, None)
    if not lower:
        first, rest = rest, first
    known = _substitute(xp, a[..., first, first], b[..., first, :], lower=lower)
    remainder = b[..., rest, :] - xp.matmul(a[..., rest, first], known)
    others = _substitute(xp, a[..., rest, rest], remainder, lower=lower)
    return xp.concat([known, others] if lower else [others, known], axis=-2)


@_solve_triangular.implement("torch")
def _(xp: Namespace, a: Array, b: Array, /, *, lower: bool) -> Array:
    return _per_system(xp, partial(xp.native.linalg.solve_triangular, upper=not lower), a, b)


@_solve_triangular.implement("jax")
def _(xp: Namespace, a: Array, b: Array, /, *, lower: bool) -> Array:
    linalg = imported("jax.scipy.linalg")
    return _per_system(xp, partial(linalg.solve_triangular, lower=lower), a, b)


@_solve_triangular.implement("cupy")
def _(xp: Namespace, a: Array, b: Array, /, *, lower: bool) -> Array:
    linalg = imported("cupyx.scipy.linalg")
    return _per_system(xp, partial(linalg.solve_triangular, lower=lower), a, b)


def _solution_shape(a: Array, b: Array) -> Shape:
    return (*broadcast_shapes(tuple(a.shape[:-2]), tuple(b.shape[:-2])), *b.shape[-2:])


def _per_system(xp: Namespace, solver: Callable[..., Array], a: Array, b: Array) -> Array:
    """Call `solver` with each matrix of `a` once, and all of its right-hand sides as columns."""
    shape = _solution_shape(a, b)
    b = b if b.shape == shape else xp.broadcast_to(b, shape)
    if 0 in shape:
        return xp.astype(b, b.dtype, copy=True)
    if a.ndim == 2:
        return solver(a, b)
    rows, columns = a.ndim - 2, a.ndim - 1
    own = [axis for axis in range(rows) if a.shape[axis] != 1]
    shared = [axis for axis in range(rows) if a.shape[axis] == 1]
    stack = [own] if own else []
    a = regroup(xp, a, *stack, [rows], [*shared, columns])
    x = solver(a, regroup(xp, b, *stack, [rows], [*shared, columns]))
    order = [*own, rows, *shared, columns]
    x = xp.reshape(x, tuple(shape[axis] for axis in order))
    return xp.permute_dims(x, inverse_order(order))


def _pull_matrix(xp: Namespace, b_cotangent: Array, out: Array, a_shape: Shape) -> Array:
    return -product_summed_to(xp, b_cotangent, transposed(xp, out), a_shape)


_solve.defjvp("a")(lambda t, xp, a, out: xp._solve(a, -chained(xp, t, out)))
_solve.defjvp("b")(lambda t, xp, a: xp._solve(a, t))
_solve.defbatch(lambda size, a, b: _solve(a, b))


@_solve.defvjp("b")
def _solve_transposed(g: Array, xp: Namespace, a: Array) -> Array:
    return xp._solve(transposed(xp, a), g)


@_solve.defvjp("a")
def _(g: Array, xp: Namespace, a: Array, out: Array) -> Array:
    return _pull_matrix(xp, _solve_transposed(g, xp, a), out, a.shape)


_solve_triangular.defjvp("b")(lambda t, xp, a, lower: xp._solve_triangular(a, t, lower=lower))
_solve_triangular.defbatch(lambda size, a, b, lower: _solve_triangular(a, b, lower=lower))


@_solve_triangular.defjvp("a")
def _(t: Array, xp: Namespace, a: Array, out: Array, lower: bool) -> Array:
    triangle = xp.tril(t) if lower else xp.triu(t)
    return xp._solve_triangular(a, -chained(xp, triangle, out), lower=lower)


@_solve_triangular.defvjp("b")
def _substitute_transposed(g: Array, xp: Namespace, a: Array, lower: bool) -> Array:
    return xp._solve_triangular(transposed(xp, a), g, lower=not lower)


@_solve_triangular.defvjp("a")
def _(g: Array, xp: Namespace, a: Array, out: Array, lower: bool) -> Array:
    whole = _pull_matrix(xp, _substitute_transposed(g, xp, a, lower), out, a.shape)
    return xp.tril(whole) if lower else xp.triu(whole)


lowering(_solve)(solved)
lowering(_solve_triangular)(substituted)
for _solver in (_solve, _solve_triangular):
    _solver.defshape(lambda a, b: (_solution_shape(a, b), b.dtype))
    run_dask_by_matrix(_solver)


def _check_system(a_shape: Shape, b_shape: Shape) -> None:
    check_square(a_shape)
    check_right_side(a_shape, b_shape)
    broadcast_shapes(a_shape[:-2], b_shape[:-2])


def _solve_with(xp: Namespace, solver: Callable[..., Array], a: Array, b: Array) -> Array:
    """Call `solver` with matrices of one dtype and rank, taking a 1-d `b` as a column."""
    if a.dtype != b.dtype:
        dtype = xp.result_type(a, b)
        a, b = (xp.astype(x, dtype, copy=False) for x in (a, b))
    if b.ndim == 1:
        return _solve_with(xp, solver, a, b[:, None])[..., 0]
    ndim = max(a.ndim, b.ndim)
    return solver(with_rank(xp, a, ndim), with_rank(xp, b, ndim))


@op(name="linalg.solve", composite=True, accepts="floating", fusible=False)
def solve(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return the `x` for which ``x1 @ x == x2``.

    A singular matrix raises on NumPy and PyTorch, and gives inf or NaN on JAX and CuPy.

    Parameters
    ----------
    x1
        Real or complex matrices of shape ``(..., n, n)``.
    x2
        A vector of length `n`, or matrices of shape ``(..., n, k)``. The stacks broadcast.

    Examples
    --------
    >>> po.linalg.solve(np.array([[2.0, 1.0], [1.0, 3.0]]), np.array([4.0, 7.0])).round(6)
    array([1., 2.])
    """
    return _solve_with(xp, _solve, x1, x2)


solve.defcheck(lambda x1_shape, x2_shape: _check_system(x1_shape, x2_shape))


@op(name="linalg.solve_triangular", composite=True, accepts="floating", fusible=False)
def solve_triangular(xp: Namespace, a: Array, b: Array, *, lower: bool = False) -> Array:
    """Return the `x` for which ``a @ x == b``, for a triangular `a`, in O(n^2) per column.

    Only the triangle is read, and the rest of `a` has gradient 0. A zero on the diagonal raises
    on NumPy, and gives inf or NaN on PyTorch, JAX and CuPy.

    Parameters
    ----------
    a
        Matrices of shape ``(..., n, n)``.
    b
        A vector of length `n`, or matrices of shape ``(..., n, k)``. The stacks broadcast.
    lower
        Use the lower triangle of `a`, instead of the upper.

    Examples
    --------
    >>> a = np.array([[2.0, 0.0], [1.0, 1.0]])
    >>> po.linalg.solve_triangular(a, np.array([4.0, 5.0]), lower=True)
    array([2., 3.])
    """
    return _solve_with(xp, partial(_solve_triangular, lower=bool(lower)), a, b)


@op(name="linalg.cho_solve", composite=True, accepts="floating", fusible=False)
def cho_solve(xp: Namespace, a: Array, b: Array, *, lower: bool = True) -> Array:
    """Solve a positive-definite system, given its Cholesky factor, in O(n^2) per column.

    The result `x` satisfies ``a @ a^H @ x == b``, or ``a^H @ a @ x == b`` for an upper factor.
    Only the factor's triangle is read, as in `solve_triangular`.

    Parameters
    ----------
    a
        Factors of shape ``(..., n, n)``, as `cholesky` returns them.
    b
        A vector of length `n`, or matrices of shape ``(..., n, k)``. The stacks broadcast.
    lower
        Whether `a` is the lower factor, as it is by default in `cholesky`.

    Examples
    --------
    >>> factor = po.linalg.cholesky(np.array([[4.0, 2.0], [2.0, 2.0]]))
    >>> po.linalg.cho_solve(factor, np.array([8.0, 6.0]))
    array([1., 2.])
    """

    def both_triangles(a: Array, b: Array) -> Array:
        left, right = (a, adjoint(xp, a)) if lower else (adjoint(xp, a), a)
        return _solve_triangular(right, _solve_triangular(left, b, lower=True), lower=False)

    return _solve_with(xp, both_triangles, a, b)


solve_triangular.defcheck(_check_system)
cho_solve.defcheck(_check_system)
