"""Least squares."""

from __future__ import annotations

from typing import Any

from portops._core import Array, Namespace, Shape, broadcast_shapes, is_array, op
from portops._primitives.linalg.matmul import conjugate, transposed
from portops._primitives.linalg.matrices import adjoint, chained, check_right_side
from portops._primitives.linalg.singular_values import check_tolerance, from_dropped, negligible
from portops._primitives.tools.formats import bits_of


@op(fusible=False)
def _lstsq(xp: Namespace, a: Array, b: Array, rtol: Array | None = None, /) -> Array:
    # Forming the pseudo-inverse first would leave a residual that grows with the condition number.
    u, s, vh = xp.linalg.svd(a, full_matrices=False)
    kept = xp.where(negligible(xp, s, a.shape, rtol), xp.inf, s)
    return xp.matmul(adjoint(xp, vh), xp.divide(xp.matmul(adjoint(xp, u), b), kept[..., None]))


_lstsq.defconstant("rtol")
_lstsq.defjvp("b")(lambda t, xp, a, rtol: chained(xp, xp._pinv(a, rtol), t))
_lstsq.defvjp("b")(lambda g, xp, a, rtol: chained(xp, transposed(xp, xp._pinv(a, rtol)), g))


@_lstsq.defjvp("a")
def _(t: Array, xp: Namespace, a: Array, b: Array, out: Array, rtol: Any) -> Array:
    # Golub and Pereyra's formula, which needs no derivative of the singular vectors.
    inverse, th = xp._pinv(a, rtol), adjoint(xp, t)
    from_residual = chained(xp, adjoint(xp, inverse), chained(xp, th, b - xp.matmul(a, out)))
    turned = chained(xp, th, xp.matmul(adjoint(xp, inverse), out))
    result = turned + chained(
        xp, inverse, from_residual - chained(xp, t, out) - chained(xp, a, turned)
    )
    if rtol is None:
        return result
    return result + chained(xp, adjoint(xp, from_dropped(xp, t, a, rtol)), b)


@_lstsq.defvjp("a")
def _(g: Array, xp: Namespace, a: Array, b: Array, out: Array, rtol: Any) -> Array:
    inverse, g = xp._pinv(a, rtol), conjugate(xp, g)
    pulled = chained(xp, adjoint(xp, inverse), g)
    result = chained(xp, b - xp.matmul(a, out), adjoint(xp, chained(xp, inverse, pulled)))
    result = result - chained(xp, pulled, adjoint(xp, out))
    off_rows = g - chained(xp, adjoint(xp, a), pulled)
    result = result + chained(xp, adjoint(xp, inverse), out, adjoint(xp, off_rows))
    if rtol is not None:
        result = result + from_dropped(xp, chained(xp, b, adjoint(xp, g)), a, rtol)
    return conjugate(xp, result)


@op(name="linalg.lstsq", composite=True, accepts="floating", widen=False, fusible=False)
def lstsq(xp: Namespace, a: Array, b: Array, *, rtol: Array | None = None) -> Array:
    """Return ``pinv(a) @ b``: of all `x` that minimise the norm of ``a @ x - b``, the shortest.

    `a` may have any shape and rank. Derivatives hold that rank fixed, and are right at repeated
    singular values too.

    Parameters
    ----------
    a
        Real or complex matrices of shape ``(..., m, n)``.
    b
        A vector of length `m`, or matrices of shape ``(..., m, k)``. The stacks broadcast.
    rtol
        Singular values up to `rtol` times the largest count as zero, as in `pinv`. It is a
        number, or an array with one for each matrix; by default ``max(m, n) * eps``. Below float64
        that is capped at ``4 * sqrt(max(m, n)) * eps``, or tall matrices would lose good columns.

    Examples
    --------
    >>> a = np.array([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]])
    >>> po.linalg.lstsq(a, np.array([1.0, 3.0, 2.0]))
    array([1.5, 0.5])
    """
    dtype = xp.result_type(a, b)
    a, b = (xp.astype(x, dtype, copy=False) for x in (a, b))
    if rtol is None and bits_of(xp, a) < 64 and (length := max(a.shape[-2:])) > 16:
        rtol = 4 * length**0.5 * float(xp.finfo(xp.float32).eps)
    elif is_array(rtol):  # it must not decide the precision
        rtol = xp.astype(rtol, xp.float64 if bits_of(xp, a) == 64 else xp.float32)
    x = _lstsq(a, b[:, None], rtol)[..., 0] if b.ndim == 1 else _lstsq(a, b, rtol)
    return xp.astype(x, dtype, copy=False)


@lstsq.defcheck
def _(xp: Namespace, a_shape: Shape, b_shape: Shape, rtol: Any) -> None:
    check_tolerance(xp, a_shape, rtol)
    check_right_side(a_shape, b_shape)
    broadcast_shapes(a_shape[:-2], b_shape[:-2], tuple(getattr(rtol, "shape", ())))
