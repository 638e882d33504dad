"""Singular values, rank and the pseudo-inverse."""

from __future__ import annotations

from typing import Any, NamedTuple

from portops._core import Array, Namespace, Shape, broadcast_shapes, gives_several, is_array, op
from portops._primitives.linalg import ties
from portops._primitives.linalg.factorizations import pull_basis, push_basis
from portops._primitives.linalg.matmul import check_matrices, conjugate, transposed
from portops._primitives.linalg.matrices import (
    adjoint,
    chained,
    diagonal_matrix,
    from_library,
    hermitian_part,
    on_diagonal,
    run_dask_by_matrix,
    skew_part,
)
from portops._primitives.tools.formats import bits_of, float_format, is_complex, real_dtype

Triple = tuple[Array, Array, Array]


class SVDResult(NamedTuple):
    """What `svd` returns."""

    U: Array
    S: Array
    Vh: Array


@gives_several
@op(name="linalg.svd", primitive=True, accepts="floating", fusible=False)
def svd(xp: Namespace, x: Array, /, *, full_matrices: bool = True) -> SVDResult:
    """Return `U`, the descending singular values `S`, and `Vh`, with ``(U * S) @ Vh == x``.

    The vectors of singular values that agree within rounding have no derivative, nor have those of
    a zero one unless `x` is real and square: using one gives NaN. The others keep their first
    derivatives, but their second ones may be NaN. `polar`, `pinv` and `hermitian_function` are
    right at repeated values too.

    The common phase of a complex pair of vectors is arbitrary, as are the vectors that
    `full_matrices` adds but for their span. The derivative is right for any function that does not
    depend on those choices.

    Parameters
    ----------
    x
        Real or complex matrices of shape ``(..., m, n)``. `S` has ``k = min(m, n)`` values for
        each.
    full_matrices
        Make `U` and `Vh` square. If false they have `k` columns and `k` rows, which are those that
        the product above needs.

    Examples
    --------
    >>> u, s, vh = po.linalg.svd(np.array([[1.0, 2.0, 2.0]]), full_matrices=False)
    >>> s.round(6), ((u * s) @ vh).round(6)
    (array([3.]), array([[1., 2., 2.]]))
    """
    return SVDResult(*from_library(xp, "svd")(x, full_matrices=bool(full_matrices)))


svd.defbatch(lambda size, x, full_matrices: svd(x, full_matrices=full_matrices))
run_dask_by_matrix(svd, SVDResult)


@svd.defshape
def _(xp: Namespace, x: Array, full_matrices: bool) -> Any:
    *stack, m, n = x.shape
    k = min(m, n)
    return [
        ((*stack, m, m if full_matrices else k), x.dtype),
        ((*stack, k), real_dtype(xp, x)),
        ((*stack, n if full_matrices else k, n), x.dtype),
    ]


def _sums(xp: Namespace, s: Array, vectors: Array) -> Array:
    """Return ``s[i] + s[j]``, to divide by.

    The diagonal only changes the phases of the vectors. Real ones have none, so there it is inf.
    """
    sums = s[..., None, :] + s[..., :, None]
    if is_complex(xp, vectors):
        return sums
    return xp.where(on_diagonal(xp, s.shape[-1], s), xp.inf, sums)


def _pull_values(xp: Namespace, g: Array, u: Array, s: Array, vh: Array) -> Array:
    result = chained(xp, xp.chain(u, g[..., None, :]), vh)
    zero_counts = u.shape[-2] != vh.shape[-1] or is_complex(xp, u)
    return ties.without_vectors(xp, result, g, s, zero_counts=zero_counts)


def _divisors(xp: Namespace, s: Array, left: Array, right: Array) -> Triple:
    """Return the values' differences, sums and themselves, each NaN if within rounding of 0."""
    k, sums = s.shape[-1], _sums(xp, s, left)
    bases = left[..., :k], right[..., :k]
    gaps = ties.gaps(xp, s, *bases)
    size = max(left.shape[-2], right.shape[-2])
    if xp._on_host and ties.is_none(xp, s <= s[..., :1] * ties.rounding(xp, s, size)):
        return gaps, sums, s
    errors = ties.uncertainty(xp, s, *bases)
    return gaps, ties.unless_noise(xp, sums, errors), xp.where(s <= errors, xp.nan, s)


@svd.defjvp("x")
def _(t: Array, xp: Namespace, out: Triple) -> Triple:
    left, s, right = out[0], out[1], adjoint(xp, out[2])
    k = s.shape[-1]
    turned = chained(xp, adjoint(xp, left[..., :k]), t, right[..., :k])
    gaps, sums, sizes = _divisors(xp, s, left, right)
    together = xp.chain_divide(hermitian_part(xp, turned), gaps)
    apart = xp.chain_divide(skew_part(xp, turned), sums)

    def escape(t: Array, own: Array, other: Array, turned: Array) -> Array | None:
        if own.shape[-2] == k:
            return None
        outside = chained(xp, t, other[..., :k]) - chained(xp, own[..., :k], turned)
        return xp.chain_divide(outside, sizes[..., None, :])

    du = push_basis(xp, left, together + apart, escape(t, left, right, turned))
    escape_right = escape(adjoint(xp, t), right, left, adjoint(xp, turned))
    dv = push_basis(xp, right, together - apart, escape_right)
    ds = xp.real(xp.linalg.diagonal(turned))
    return du, ties.splitting(xp, ds, s, lambda: hermitian_part(xp, turned)), adjoint(xp, dv)


@svd.defvjp("x")
def _(g: Triple, xp: Namespace, out: Triple) -> Array:
    left, s, right = conjugate(xp, out[0]), out[1], transposed(xp, out[2])
    k = s.shape[-1]
    u, vh = left[..., :k], adjoint(xp, right[..., :k])
    if g[0] is None and g[2] is None:
        return _pull_values(xp, g[1], u, s, vh)
    gu, gs, gvh = (
        xp.zeros_like(x) if each is None else each for each, x in zip(g, out, strict=True)
    )
    turn_u, escape_u = pull_basis(xp, left, gu, k)
    turn_v, escape_v = pull_basis(xp, right, adjoint(xp, gvh), k)
    gaps, sums, sizes = _divisors(xp, s, left, right)
    together = xp.chain_divide(turn_u + turn_v, gaps)
    apart = xp.chain_divide(turn_u - turn_v, sums)
    weights = diagonal_matrix(xp, gs)
    result = chained(xp, u, hermitian_part(xp, together) + skew_part(xp, apart) + weights, vh)

    def over_values(escape: Array) -> Array:
        if sizes is s or 0 in escape.shape:
            return xp.chain_divide(escape, s[..., None, :])
        # A cotangent that has a tiny value as a factor, as that of ``(U * S) @ Vh`` has, can be
        # divided by it however it was rounded.
        bound = xp.max(xp.abs(gs), axis=-1, keepdims=True) * float_format(xp, s)[0] ** -0.5
        cancels = xp.max(xp.abs(escape), axis=-2) < s * bound
        return xp.chain_divide(escape, xp.where(cancels, s, sizes)[..., None, :])

    if escape_u is not None:
        result = result + chained(xp, over_values(escape_u), vh)
    if escape_v is not None:
        result = result + chained(xp, u, adjoint(xp, over_values(escape_v)))
    return ties.with_vectors(xp, result, gs, s, gaps)


@op(name="linalg.svdvals", primitive=True, accepts="floating", fusible=False)
def svdvals(xp: Namespace, x: Array, /) -> Array:
    """Return the descending singular values of each matrix.

    Where values agree within rounding the gradient is finite, and right for any function that
    treats them alike. A second derivative that involves them is NaN: see `polar` and
    `hermitian_function`. At a zero value the gradient is the slope on one side.

    Parameters
    ----------
    x
        Real or complex matrices of shape ``(..., m, n)``. Each has ``min(m, n)`` real values.

    Examples
    --------
    >>> po.linalg.svdvals(np.array([[0.0, -3.0], [2.0, 0.0]])).round(6)
    array([3., 2.])
    """
    return from_library(xp, "svdvals")(x)


svdvals.defshape(lambda xp, x: ((*x.shape[:-2], min(x.shape[-2:])), real_dtype(xp, x)))
svdvals.defbatch(lambda size, x: svdvals(x))
run_dask_by_matrix(svdvals)
svd.defcheck(check_matrices)
svdvals.defcheck(check_matrices)
svd.nan_advice = svdvals.nan_advice = ties.ADVICE
svd.remember, svd.derivatives.sees_unused = ties.remember_vectors, True


@svdvals.defjvp("x")
def _(t: Array, xp: Namespace, x: Array) -> Array:
    u, s, vh = xp.linalg.svd(x, full_matrices=False)
    moved = chained(xp, t, adjoint(xp, vh))
    ds = xp.real(xp.sum(xp.chain(conjugate(xp, u), moved), axis=-2))
    return ties.splitting(xp, ds, s, lambda: hermitian_part(xp, chained(xp, adjoint(xp, u), moved)))


@svdvals.defvjp("x")
def _(g: Array, xp: Namespace, x: Array) -> Array:
    return conjugate(xp, _pull_values(xp, g, *xp.linalg.svd(x, full_matrices=False)))


def negligible(xp: Namespace, s: Array, x_shape: Shape, rtol: Any) -> Array:
    """Tell which singular values count as zero."""
    if rtol is None:
        rtol = max(x_shape[-2:]) * float(xp.finfo(s.dtype).eps)
    largest = s[..., : min(s.shape[-1], 1)]
    return s <= (rtol[..., None] if is_array(rtol) else rtol) * largest


def check_tolerance(xp: Namespace, x_shape: Shape, rtol: Any) -> None:
    """Raise unless these are matrices, and `rtol` suits them."""
    check_matrices(x_shape)
    if is_array(rtol):
        if is_complex(xp, rtol):
            raise TypeError(f"rtol must be real, got {rtol.dtype}")
        broadcast_shapes(x_shape[:-2], tuple(rtol.shape))


@op(name="linalg.matrix_rank", composite=True, accepts="floating", fusible=False)
def matrix_rank(xp: Namespace, x: Array, /, *, rtol: Array | None = None) -> Array:
    """Return how many singular values of each matrix are above `rtol` times the largest.

    Parameters
    ----------
    x
        Real or complex matrices of shape ``(..., m, n)``.
    rtol
        A number, or a real array with one for each matrix; by default ``max(m, n) * eps``. For a
        16-bit `x`, `eps` is that of float32.

    Examples
    --------
    >>> x = np.diag([1.0, 1e-6])
    >>> po.linalg.matrix_rank(x), po.linalg.matrix_rank(x, rtol=1e-3)
    (array(2), array(1))
    """
    s = svdvals(xp._stop_gradient(x))
    return xp.count_nonzero(~negligible(xp, s, x.shape, rtol), axis=-1)


@op(name="linalg.pinv", composite=True, accepts="floating", widen=False, fusible=False)
def pinv(xp: Namespace, x: Array, /, *, rtol: Array | None = None) -> Array:
    """Return the pseudo-inverse, dropping the singular values that `matrix_rank` does not count.

    Derivatives hold that rank fixed, and are right at repeated singular values too.

    Parameters
    ----------
    x
        Real or complex matrices of shape ``(..., m, n)``. The result has shape ``(..., n, m)``.
    rtol
        Singular values up to `rtol` times the largest count as zero. It is a number, or a real
        array with one for each matrix; by default ``max(m, n) * eps``.

    Examples
    --------
    >>> po.linalg.pinv(np.array([[1.0, 2.0], [2.0, 4.0]])).round(6)
    array([[0.04, 0.08],
           [0.08, 0.16]])
    """
    if is_array(rtol):  # it must not decide the precision
        rtol = xp.astype(rtol, xp.float64 if bits_of(xp, x) == 64 else xp.float32)
    return xp.astype(_pinv(x, rtol), x.dtype, copy=False)


@op(fusible=False)
def _pinv(xp: Namespace, x: Array, rtol: Array | None = None, /) -> Array:
    u, s, vh = xp.linalg.svd(x, full_matrices=False)
    kept = xp.where(negligible(xp, s, x.shape, rtol), xp.inf, s)
    return xp.matmul(xp.divide(adjoint(xp, vh), kept[..., None, :]), adjoint(xp, u))


matrix_rank.defcheck(check_tolerance)
pinv.defcheck(check_tolerance)
_pinv.defconstant("rtol")


@_pinv.defjvp("x")
def _push_pinv(t: Array, xp: Namespace, x: Array, out: Array, rtol: Any) -> Array:
    # Golub and Pereyra's formula, ordered so that no product is larger than `x` or the result.
    th, outh = adjoint(xp, t), adjoint(xp, out)
    if x.shape[-2] < x.shape[-1]:
        return adjoint(xp, _push_pinv(th, xp, adjoint(xp, x), outh, rtol))
    off_range = th - chained(xp, th, x, out)
    through = chained(xp, th, outh, out)
    off_rows = through - chained(xp, out, x, through)
    result = chained(xp, out, chained(xp, outh, off_range)) + off_rows - chained(xp, out, t, out)
    return result if rtol is None else result + adjoint(xp, from_dropped(xp, t, x, rtol))


@_pinv.defvjp("x")
def _(g: Array, xp: Namespace, x: Array, out: Array, rtol: Any) -> Array:
    # `pinv(x)^H` is the gradient of the sum of the kept `log(s)`, so its Jacobian is symmetric.
    return transposed(xp, _push_pinv(transposed(xp, g), xp, x, out, rtol))


def from_dropped(xp: Namespace, t: Array, x: Array, rtol: Any) -> Array:
    """Return what the tangent of ``pinv(x)^H`` gains where dropped values are not zero.

    Singular vectors have no derivative at a repeated value, so here they are only constants.
    """
    if 0 in x.shape:
        return t
    if x.shape[-2] < x.shape[-1]:
        return adjoint(xp, from_dropped(xp, adjoint(xp, t), adjoint(xp, x), rtol))
    u, s, vh = xp.linalg.svd(xp._stop_gradient(x), full_matrices=False)
    dropped = negligible(xp, s, x.shape, rtol)
    kept, small = (xp.where(dropped, *pair)[..., None, :] for pair in ((xp.inf, s), (s, 0)))
    # The dropped part of `x` has the derivatives of this difference, which rounds too much itself.
    inverse = _pinv(x, rtol)
    rough = x - xp.matmul(x, xp.matmul(inverse, x))
    rest = rough - xp._stop_gradient(rough) + xp.matmul(u * small, vh)
    # In units of the least value that is kept, the squares below stay in range.
    unit = xp.min(kept, axis=-1, keepdims=True)
    unit = xp.where(xp.isinf(unit), 1, unit)
    rest, inverse = xp.divide(rest, unit), inverse * unit
    resth, inverseh = adjoint(xp, rest), adjoint(xp, inverse)
    left, right = xp.matmul(resth, rest), xp.matmul(inverse, inverseh)
    # `turn` is how much further the kept rows turn than they would if `rest` were zero.
    plain, ratios = chained(xp, adjoint(xp, t), inverseh), transposed(xp, small) / kept
    source = chained(xp, chained(xp, resth, t) + chained(xp, left, plain), right)
    turn = _stein(source, left, right, adjoint(xp, vh), (1 - ratios) * (1 + ratios))
    gain = chained(xp, rest, plain + turn, right) + chained(xp, inverseh, adjoint(xp, turn))
    return xp.divide(xp.divide(gain, unit), unit)


@op(fusible=False)
def _stein(xp: Namespace, c: Array, a: Array, b: Array, basis: Array, divisors: Array, /) -> Array:
    """Solve Stein's equation, ``y - a @ y @ b == c``.

    Both `a` and `b` are diagonal in the unitary `basis`, where `divisors` is ``1 - a[i] * b[j]``.
    Those two only say how to solve it, so the derivatives are all in `a`, `b` and `c`.
    """
    turned = xp.chain_divide(chained(xp, adjoint(xp, basis), c, basis), divisors)
    return chained(xp, basis, turned, adjoint(xp, basis))


@_stein.defvjp("c")
def _pull_stein(
    g: Array, xp: Namespace, a: Array, b: Array, basis: Array, divisors: Array
) -> Array:
    return _stein(g, transposed(xp, a), transposed(xp, b), conjugate(xp, basis), divisors)


_stein.defconstant("basis", "divisors")
_stein.defjvp("c")(lambda t, a, b, basis, divisors: _stein(t, a, b, basis, divisors))
_stein.defjvp("a")(
    lambda t, xp, a, b, basis, divisors, out: _stein(chained(xp, t, out, b), a, b, basis, divisors)
)
_stein.defjvp("b")(
    lambda t, xp, a, b, basis, divisors, out: _stein(chained(xp, a, out, t), a, b, basis, divisors)
)


@_stein.defvjp("a")
def _(
    g: Array, xp: Namespace, a: Array, b: Array, basis: Array, divisors: Array, out: Array
) -> Array:
    pulled = _pull_stein(g, xp, a, b, basis, divisors)
    return chained(xp, pulled, transposed(xp, chained(xp, out, b)))


@_stein.defvjp("b")
def _(
    g: Array, xp: Namespace, a: Array, b: Array, basis: Array, divisors: Array, out: Array
) -> Array:
    pulled = _pull_stein(g, xp, a, b, basis, divisors)
    return chained(xp, transposed(xp, chained(xp, a, out)), pulled)
