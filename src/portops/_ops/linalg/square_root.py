"""Functions of matrices: the principal square root."""

from __future__ import annotations

from portops._core import Array, Namespace, gives_several, op
from portops._ops.linalg.balancing import ratios, units_of
from portops._ops.linalg.newton import iterate, with_fallback
from portops._ops.linalg.schur import (
    declare_root_rules,
    diagonal_rounding,
    from_basis,
    in_basis,
    on_negative_axis,
    schur_vectors,
    snapped,
)
from portops._ops.linalg.stacks import as_complex, identity_like, norm, real_if
from portops._ops.linalg.sylvester import _sylvester
from portops._ops.validity import nan_unless
from portops._primitives.linalg.matrices import check_square
from portops._primitives.tools.formats import float_format, is_complex
from portops._primitives.tools.scaling import unit_of


def is_principal_root(xp: Namespace, root: Array, a: Array, triangle: Array) -> Array:
    """Tell whether a root that was found from `triangle`, the Schur form of `a`, can be trusted.

    Where there is no root, rounding may still give the triangle one, which is then huge.
    """
    is_root = norm(xp, xp.matmul(root, root) - a) <= float_format(xp, a)[0] ** 0.5 * norm(xp, a)
    if is_complex(xp, a):
        return is_root
    return is_root & ~xp.any(on_negative_axis(xp, triangle), axis=-1)[..., None, None]


def _by_schur(xp: Namespace, a: Array) -> Array:
    q = schur_vectors(xp, as_complex(xp, a))
    triangle = in_basis(xp, q, as_complex(xp, a))
    triangle = snapped(xp, triangle, diagonal_rounding(xp, q, a, triangle))
    root = real_if(xp, a, from_basis(xp, q, xp._triangular_root(triangle)))
    return nan_unless(xp, is_principal_root(xp, root, a, triangle), root)


@gives_several
@op
def _root_start(xp: Namespace, a: Array, /) -> tuple[Array, Array]:
    """Return a multiple of I with about the norm of the root, and Newton's step from there."""
    unit = unit_of(xp, xp.sqrt(2 * norm(xp, a)))
    x = unit * identity_like(xp, a)
    return x, 0.5 * (a / unit - x)


@gives_several
@op
def _root_step(xp: Namespace, x: Array, step: Array, /) -> tuple[Array, Array, Array]:
    """Take Newton's step and find the next, in Iannazzo's form, which damps rounding errors."""
    x = x + step
    step = -0.5 * (step @ xp.linalg.solve(x, step))
    return norm(xp, step) <= float_format(xp, x)[0] * norm(xp, x), x, step


@op
def _squares_to(xp: Namespace, x: Array, a: Array, /) -> Array:
    allowed = 8 * float_format(xp, a)[0] * norm(xp, a)
    return (norm(xp, x @ x - a) <= allowed) & xp.isfinite(allowed)


def _by_newton(xp: Namespace, a: Array) -> tuple[Array, Array]:
    has_settled, (x, step) = iterate(_root_step, *_root_start(a))
    x = x + step
    return has_settled & _squares_to(x, a), x


@op(primitive=True, fusible=False)
def _sqrtm(xp: Namespace, a: Array, /) -> Array:
    return with_fallback(xp, _by_newton, _by_schur, a)


declare_root_rules(_sqrtm, _sylvester)


@op(name="linalg.sqrtm", composite=True, accepts="floating", fusible=False)
def sqrtm(xp: Namespace, a: Array, /) -> Array:
    """Return the principal square root: ``x @ x == a``, with eigenvalues in the right half-plane.

    Values and derivatives are right at repeated eigenvalues and on defective matrices. The result
    has the dtype of `a`, so a real matrix with a negative eigenvalue gives NaN; in a complex one,
    -1 has the root ``1j``. An eigenvalue that only rounding has made negative counts as 0. A
    singular matrix has no derivative, and gives NaN or huge values for it; one that has no root
    does the same for its value. On libraries other than NumPy the cost grows as ``n ** 4``, and
    `eig` must be available. For Hermitian matrices, `hermitian_function` has neither limit.

    Parameters
    ----------
    a
        Real or complex matrices of shape ``(..., n, n)``.

    Examples
    --------
    >>> po.linalg.sqrtm(np.array([[4.0, 4.0], [0.0, 4.0]]))
    array([[2., 1.],
           [0., 2.]])
    """
    units = units_of(xp, a)
    factors = ratios(xp, units, units)
    return xp.divide(_sqrtm(xp.multiply(a, factors)), factors)


sqrtm.defcheck(lambda a_shape: check_square(a_shape))
