"""The polar decomposition."""

from __future__ import annotations

from typing import NamedTuple

from portops._core import Array, Namespace, gives_several, op
from portops._ops.linalg.stacks import finite_only, identity_like
from portops._ops.linalg.sylvester import _sylvester
from portops._ops.validity import nan_unless
from portops._primitives.linalg.matmul import check_matrices, conjugate
from portops._primitives.linalg.matrices import adjoint, chained, hermitian_part, skew_part


class PolarResult(NamedTuple):
    """What `polar` returns."""

    u: Array
    p: Array


@op(fusible=False)
def _unitary_factor(xp: Namespace, a: Array, /) -> Array:
    """Return the nearest matrix with orthonormal columns. `a` is square or tall."""
    a, is_finite = finite_only(xp, a)
    left, _, right = xp.linalg.svd(a, full_matrices=False)
    return nan_unless(xp, is_finite, xp.matmul(left, right))


@_unitary_factor.defjvp("a")
def _moved(t: Array, xp: Namespace, a: Array, out: Array) -> Array:
    # This divides by sums of singular values, and never by their differences.
    p, within = hermitian_part(xp, xp.matmul(adjoint(xp, out), a)), chained(xp, adjoint(xp, out), t)
    turn = chained(xp, out, skew_part(xp, _sylvester(p, p, 2 * skew_part(xp, within))))
    if a.shape[-2] == a.shape[-1]:
        return turn
    inverse = _sylvester(p, p, xp.zeros_like(p) + 2 * identity_like(xp, p))  # `inv` might raise
    return turn + chained(xp, t - chained(xp, out, within), inverse)


@_unitary_factor.defvjp("a")
def _(g: Array, xp: Namespace, a: Array, out: Array) -> Array:
    # The factor is the gradient of the nuclear norm, so its Jacobian is a Hessian.
    return conjugate(xp, _moved(conjugate(xp, g), xp, a, out))


@gives_several
@op(name="linalg.polar", composite=True, accepts="floating", fusible=False)
def polar(xp: Namespace, a: Array, /) -> PolarResult:
    """Return `u` and `p` with ``u @ p == a``, where `p` is Hermitian and positive semidefinite.

    `u` has the shape of `a`, and is the nearest matrix to it with orthonormal columns, or rows if
    `a` is wide. Derivatives are right at repeated singular values. They need full rank: without
    it `u` is not unique, and they may be NaN or huge. They are found by `solve_sylvester`.

    Parameters
    ----------
    a
        Real or complex matrices of shape ``(..., m, n)``. `p` has shape ``(..., n, n)``.

    Examples
    --------
    >>> u, p = po.linalg.polar(np.array([[0.0, -3.0], [2.0, 0.0]]))
    >>> p
    array([[2., 0.],
           [0., 3.]])
    """
    is_wide = a.shape[-2] < a.shape[-1]
    u = adjoint(xp, _unitary_factor(adjoint(xp, a))) if is_wide else _unitary_factor(a)
    return PolarResult(u, hermitian_part(xp, xp.matmul(adjoint(xp, u), a)))


polar.defcheck(lambda a_shape: check_matrices(a_shape))
