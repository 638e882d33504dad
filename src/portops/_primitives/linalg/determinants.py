"""Determinants. That of a singular matrix has derivatives too, of every order."""

from __future__ import annotations

from typing import NamedTuple

from portops._core import Array, Namespace, gives_several, op
from portops._graph.lowering import lowering
from portops._graph.matrices import cofactors, determinants, log_determinants
from portops._primitives.linalg.equilibration import scaled, units
from portops._primitives.linalg.matmul import transposed
from portops._primitives.linalg.matrices import (
    adjoint,
    chained,
    check_square,
    diagonal_matrix,
    from_library,
    on_diagonal,
    run_dask_by_matrix,
)
from portops._primitives.tools.formats import is_complex, real_dtype


class SlogdetResult(NamedTuple):
    """What `slogdet` returns."""

    sign: Array
    logabsdet: Array


@gives_several
@op(name="linalg.slogdet", primitive=True, accepts="floating", fusible=False)
def slogdet(xp: Namespace, x: Array, /) -> SlogdetResult:
    """Return the sign of each determinant and the logarithm of its magnitude.

    A singular matrix gives 0 and ``-inf``, with derivative NaN unless the cotangent is zero.

    Parameters
    ----------
    x
        Real or complex matrices of shape ``(..., n, n)``. Their determinants may be out of range.
        The sign of a complex one has magnitude 1.

    Examples
    --------
    >>> sign, logabsdet = po.linalg.slogdet(np.diag([-1e200, 1e200]))
    >>> float(sign), round(float(logabsdet), 3)
    (-1.0, 921.034)
    """
    return SlogdetResult(*from_library(xp, "slogdet")(x))


slogdet.defcheck(check_square)
slogdet.defshape(lambda xp, x: [(x.shape[:-2], x.dtype), (x.shape[:-2], real_dtype(xp, x))])
slogdet.defbatch(lambda size, x: slogdet(x))
lowering(slogdet)(log_determinants)
run_dask_by_matrix(slogdet, SlogdetResult)


def _log_slope(xp: Namespace, x: Array, singular: Array) -> Array:
    """Return the transposed inverse, and NaN where the library would raise."""
    singular = singular[..., None, None]
    identity = xp.astype(on_diagonal(xp, x.shape[-1], x), x.dtype)
    inverse = xp.linalg.inv(xp.where(singular, identity, x))
    return xp.where(singular, xp.nan, transposed(xp, inverse))


@slogdet.defjvp("x")
def _(t: Array, xp: Namespace, x: Array, out: tuple[Array, Array]) -> tuple[Array, Array]:
    sign, _ = out
    change = xp.sum(xp.chain(t, _log_slope(xp, x, sign == 0)), axis=(-2, -1))
    of_sign = xp.chain(sign, xp._imaginary(xp.imag(change))) if is_complex(xp, x) else None
    return of_sign, xp.real(change)


@slogdet.defvjp("x")
def _(g: tuple[Array, Array], xp: Namespace, x: Array, out: tuple[Array, Array]) -> Array:
    (g_sign, weight), (sign, _) = g, out
    if is_complex(xp, x):
        turn = g_sign * sign
        weight = weight + 0.5 * (turn - xp.conj(turn))
    return xp.chain(weight[..., None, None], _log_slope(xp, x, sign == 0))


@op(name="linalg.det", primitive=True, accepts="floating", fusible=False)
def det(xp: Namespace, x: Array, /) -> Array:
    """Return each determinant. Its derivatives are right at singular matrices too.

    The first two cost O(n^3), and each further order `n` times more. They keep their digits
    when rows or columns differ greatly in scale.

    Parameters
    ----------
    x
        Real or complex matrices of shape ``(..., n, n)``.

    Examples
    --------
    >>> singular = np.array([[1.0, 2.0], [2.0, 4.0]])
    >>> float(abs(po.linalg.det(singular)))
    0.0
    >>> po.grad(po.linalg.det)(singular)
    array([[ 4., -2.],
           [-2.,  1.]])
    """
    return from_library(xp, "det")(x)


det.defcheck(check_square)
det.defshape(lambda x: (x.shape[:-2], x.dtype))
det.defbatch(lambda size, x: det(x))
det.defjvp("x")(lambda t, xp, x: xp.sum(xp.chain(t, _det_slope(xp, x)), axis=(-2, -1)))
det.defvjp("x")(lambda g, xp, x: xp.chain(g[..., None, None], _det_slope(xp, x)))
lowering(det)(determinants)
run_dask_by_matrix(det)


def _det_slope(xp: Namespace, x: Array) -> Array:
    """Return the cofactors, written out for the smallest matrices."""
    n = x.shape[-1]
    if n < 2:
        return xp.ones_like(x)
    if n == 2:
        opposite = xp.flip(x, axis=(-2, -1))
        return xp.where(on_diagonal(xp, 2, x), opposite, -opposite)
    if n == 3:
        return xp.linalg.cross(xp.roll(x, -1, axis=-2), xp.roll(x, -2, axis=-2))
    return xp._cofactors(x)


@op(primitive=True, fusible=False)
def _cofactors(xp: Namespace, x: Array, /) -> Array:
    """Return ``det(x) * inv(x)^T``, or its limit."""
    determinant = xp.linalg.det(x)
    unusable = xp.abs(determinant) < xp.finfo(x.dtype).smallest_normal
    direct = determinant[..., None, None] * _log_slope(xp, x, unusable)
    usable = xp.all(xp.isfinite(direct), axis=(-2, -1), keepdims=True)
    if xp._on_host and usable.all():
        return direct
    rows, columns = units(xp, x)
    exponents = -(rows + columns)
    u, s, vh, phase = _diagonalized(xp, scaled(xp, x, exponents))
    all_but_one = xp.prod(s[..., :-1], axis=-1, keepdims=True) * _ratio(xp, s[..., -1:], s)
    limit = phase * xp.conj(xp.matmul(u * all_but_one[..., None, :], vh))
    return xp.where(usable, direct, scaled(xp, limit, exponents))


def _diagonalized(xp: Namespace, x: Array) -> tuple[Array, Array, Array, Array]:
    """Return the SVD and ``det(U @ Vh)``, which is NaN if `x` is not finite."""
    finite = xp.all(xp.isfinite(x), axis=(-2, -1), keepdims=True)
    u, s, vh = xp.linalg.svd(xp.where(finite, x, 0))
    phase = xp.linalg.slogdet(xp.matmul(u, vh)).sign[..., None, None]
    return u, s, vh, xp.where(finite, phase, xp.nan)


def _ratio(xp: Namespace, small: Array, large: Array) -> Array:
    return xp.where(small == large, 1, small / large)


@op(fusible=False)
def _cofactors_along(xp: Namespace, x: Array, step: Array, /) -> Array:
    """Return the derivative of the cofactors along `step`: the Hessian of `det` times `step`."""
    if 0 in x.shape or 0 in step.shape:
        return x * step
    rows, columns = units(xp, x)
    exponents = -(rows + columns)
    x, step = scaled(xp, x, exponents), scaled(xp, step, exponents)
    # A row or column of the result does not depend on that of the step: its terms cancel. For the
    # row and the column with the smallest scale, their rounding errors would swamp the rest, so
    # those are computed from a step with zeros there.
    row, column = _least(xp, rows, -2), _least(xp, columns, -1)
    steps = xp.stack([step, *[xp.where(each, 0, step) for each in (row, column, row | column)]])
    each = _along_in_one_unit(xp, x, steps)
    outside, inside = (xp.where(row, each[at + 1, ...], each[at, ...]) for at in (0, 2))
    return scaled(xp, xp.where(column, inside, outside), exponents)


def _least(xp: Namespace, exponents: Array, axis: int) -> Array:
    """Mark the first of the least exponents along `axis`."""
    is_least = exponents == xp.min(exponents, axis=axis, keepdims=True)
    return is_least & (xp.cumulative_sum(xp.astype(is_least, exponents.dtype), axis=axis) == 1)


def _along_in_one_unit(xp: Namespace, x: Array, step: Array) -> Array:
    """Do the work of `_cofactors_along`, once the rows and columns have been scaled alike.

    The formula with the inverse suffers least from what is left of their scales. Where its terms
    would cancel, the SVD is used instead.
    """
    determinant = xp.linalg.det(x)
    slope = _log_slope(xp, x, xp.abs(determinant) < xp.finfo(x.dtype).smallest_normal)
    cofactors = determinant[..., None, None] * slope
    trace = xp.sum(xp.chain(step, slope), axis=(-2, -1), keepdims=True)
    direct = xp.chain(trace, cofactors) - chained(xp, slope, transposed(xp, step), cofactors)
    # Scaling does not change this condition number. For a random matrix it is about ``n ** 1.5``.
    condition = xp.sum(xp.abs(x * slope), axis=(-2, -1), keepdims=True)
    in_range = xp.all(xp.isfinite(cofactors), axis=(-2, -1), keepdims=True)
    usable = in_range & (condition <= 8 * x.shape[-1] ** 1.5)
    if xp._on_host and usable.all():
        return direct
    return xp.where(usable, direct, _along_by_svd(xp, x, step))


def _along_by_svd(xp: Namespace, x: Array, step: Array) -> Array:
    u, s, vh, phase = _diagonalized(xp, x)
    turned = chained(xp, adjoint(xp, u), step, adjoint(xp, vh))
    # The product of all singular values but two, dividing only by what is at least as large.
    pair = s[..., :, None], s[..., None, :]
    all_but_two = (
        xp.prod(s[..., :-2], axis=-1)[..., None, None]
        * _ratio(xp, s[..., -2:-1, None], xp.maximum(*pair))
        * _ratio(xp, s[..., -1:, None], xp.minimum(*pair))
    )
    all_but_two = xp.where(on_diagonal(xp, x.shape[-1], x), 0, all_but_two)
    diagonal = xp.sum(xp.chain(all_but_two, xp.linalg.diagonal(turned)[..., None, :]), axis=-1)
    change = diagonal_matrix(xp, diagonal) - xp.chain(all_but_two, transposed(xp, turned))
    return xp.chain(phase, chained(xp, xp.conj(u), change, xp.conj(vh)))


# Derivatives of a scalar function are symmetric, so each rule serves both modes.
_cofactors.defsymmetric("x")(lambda t, x: _cofactors_along(x, t))
_cofactors.defshape(lambda x: (x.shape, x.dtype))
lowering(_cofactors)(cofactors)
_cofactors.defbatch(lambda size, x: _cofactors(x))
_cofactors_along.defsymmetric("step")(lambda t, x: _cofactors_along(x, t))


@_cofactors_along.defsymmetric("x")
def _(t: Array, xp: Namespace, x: Array, step: Array) -> Array:
    # `det` is linear in each row, so its derivative is a sum over rows replaced by those of `t`.
    replaced = on_diagonal(xp, x.shape[-1], x)[:, :, None]
    each = _cofactors_along(
        xp.where(replaced, t[..., None, :, :], x[..., None, :, :]),
        xp.where(replaced, 0, step[..., None, :, :]),
    )
    return xp.sum(xp.where(replaced, 0, each), axis=-3)
