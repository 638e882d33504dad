"""Sylvester's equation."""

from __future__ import annotations

from portops._core import Array, Namespace, Shape, broadcast_shapes, gives_several, op
from portops._ops.linalg.balancing import ratios, units_of
from portops._ops.linalg.newton import iterate, with_fallback
from portops._ops.linalg.schur import declare_sylvester_rules, in_basis, schur_vectors
from portops._ops.linalg.stacks import (
    MATRIX,
    as_complex,
    finite_only,
    in_one_stack,
    norm,
    real_if,
)
from portops._ops.validity import nan_unless
from portops._primitives.linalg.matrices import adjoint, check_square
from portops._primitives.tools.formats import float_format
from portops._primitives.tools.scaling import unit_of


def _by_schur(xp: Namespace, a: Array, b: Array, q: Array) -> Array:
    """Solve by the method of Bartels and Stewart."""
    a, b = as_complex(xp, a), as_complex(xp, b)
    left, right = schur_vectors(xp, a), schur_vectors(xp, b)
    turned = xp.matmul(xp.matmul(adjoint(xp, left), as_complex(xp, q)), right)
    x = xp._triangular_sylvester(in_basis(xp, left, a), in_basis(xp, right, b), turned)
    x = real_if(xp, q, xp.matmul(xp.matmul(left, x), adjoint(xp, right)))
    # In a rule, the zero cotangent of a matrix that is masked out must win over its NaN.
    return xp.where(xp.all(q == 0, axis=MATRIX, keepdims=True), 0, x)


@gives_several
@op
def _sylvester_start(xp: Namespace, a: Array, b: Array, q: Array, /) -> tuple[Array, ...]:
    unit = unit_of(xp, xp.maximum(norm(xp, a), norm(xp, b)))
    return a / unit, b / unit, 0.5 * q / unit


@gives_several
@op
def _sylvester_step(xp: Namespace, a: Array, b: Array, x: Array, /) -> tuple[Array, ...]:
    """Take a step of Roberts' iteration. `x` becomes the solution if `a` and `b` tend to I."""
    left, right = xp.linalg.inv(a), xp.linalg.inv(b)
    change = norm(xp, a - left) + norm(xp, b - right)
    has_settled = change * change <= float_format(xp, a)[0]  # the next change is about the square
    return has_settled, 0.5 * (a + left), 0.5 * (b + right), 0.5 * (x + left @ x @ right)


@op
def _solves_sylvester(xp: Namespace, a: Array, b: Array, q: Array, x: Array, /) -> Array:
    allowed = 4 * float_format(xp, a)[0] * (norm(xp, a) + norm(xp, b)) * norm(xp, x)
    return (norm(xp, a @ x + x @ b - q) <= allowed) & xp.isfinite(allowed)


def _by_newton(xp: Namespace, a: Array, b: Array, q: Array) -> tuple[Array, Array]:
    has_settled, (*_, x) = iterate(_sylvester_step, *_sylvester_start(a, b, q))
    return has_settled & _solves_sylvester(a, b, q, x), x


@op(primitive=True, fusible=False)
def _sylvester(xp: Namespace, a: Array, b: Array, q: Array, /) -> Array:
    """Like `solve_sylvester`, for arrays of one dtype and one stack."""
    return with_fallback(xp, _by_newton, _by_schur, a, b, q)


declare_sylvester_rules(_sylvester)


@op(name="linalg.solve_sylvester", composite=True, accepts="floating", fusible=False)
def solve_sylvester(xp: Namespace, a: Array, b: Array, q: Array) -> Array:
    """Return the `x` for which ``a @ x + x @ b == q``.

    There is exactly one if no eigenvalue of `a` is the negative of one of `b`. Otherwise the result
    is NaN, or huge if rounding hides the fact, unless `q` allows a solution. Eigenvalues may
    repeat, and the matrices may be defective. On libraries other than NumPy the cost grows as the
    fourth power of the size, and `eig` must be available.

    Parameters
    ----------
    a, b
        Real or complex matrices of shapes ``(..., m, m)`` and ``(..., n, n)``.
    q
        Matrices of shape ``(..., m, n)``. The three stacks broadcast.

    Examples
    --------
    >>> a, b = np.array([[1.0, 1.0], [0.0, 1.0]]), np.array([[3.0]])
    >>> po.linalg.solve_sylvester(a, b, np.array([[6.0], [8.0]]))
    array([[1.],
           [2.]])
    """
    is_finite = xp.logical_and(finite_only(xp, a)[1], finite_only(xp, b)[1])
    a, b, q = in_one_stack(xp, a, b, q)
    rows, columns = units_of(xp, a), units_of(xp, b)
    a, b = xp.multiply(a, ratios(xp, rows, rows)), xp.multiply(b, ratios(xp, columns, columns))
    factors = ratios(xp, rows, columns)
    return nan_unless(xp, is_finite, xp.divide(_sylvester(a, b, xp.multiply(q, factors)), factors))


@solve_sylvester.defcheck
def _(a_shape: Shape, b_shape: Shape, q_shape: Shape) -> None:
    check_square(a_shape)
    check_square(b_shape)
    if tuple(q_shape[-2:]) != (a_shape[-1], b_shape[-1]):
        raise ValueError(f"q needs {a_shape[-1]} rows and {b_shape[-1]} columns, got {q_shape}")
    broadcast_shapes(a_shape[:-2], b_shape[:-2], q_shape[:-2])
