"""Random arrays: truncated and correlated normal draws, differentiable in their parameters."""

from __future__ import annotations

import math

from portops._core import Array, Namespace, Shape, elementwise, exported, is_scalar
from portops._ops.random.arguments import real_parameters
from portops._ops.random.keys import Rng, draw_key
from portops._ops.random.sampling import on_namespace
from portops._primitives.tools.formats import float_format


def _quantile_of_log(xp: Namespace, log: Array) -> Array:
    """Return ``ndtri(exp(log))``, also where the exponential underflows."""
    far = -xp.sqrt(-2 * log - xp.log(-4 * math.pi * log))
    for _ in range(3):  # Newton's steps, from an error of 1e-3 at most
        far = far - (xp.log_ndtr(far) - log) / xp._log_ndtr_slope(far)
    return xp.where(log > -80, xp.ndtri(xp.exp(log)), far)


@elementwise(accepts="real floating")
def _truncated_quantile(xp: Namespace, lower: Array, upper: Array, odds: Array, /) -> Array:
    """Return the point with a share ``sigmoid(odds)`` of the interval's probability below it."""
    share, rest = xp.log_sigmoid(odds), xp.log_sigmoid(-odds)
    below = xp.logaddexp(rest + xp.log_ndtr(lower), share + xp.log_ndtr(upper))
    above = xp.logaddexp(rest + xp.log_ndtr(-lower), share + xp.log_ndtr(-upper))
    left = _quantile_of_log(xp, xp.minimum(below, above))
    # The probabilities do not resolve a very narrow interval, over which the density is flat.
    width = upper - lower
    is_flat = width * (1 + xp.abs(lower)) < math.sqrt(float_format(xp, odds)[0])
    x = xp.where(is_flat, lower + xp.exp(share) * width, xp.where(below < above, left, -left))
    return xp.where(lower < upper, xp.minimum(xp.maximum(x, lower), upper), math.nan)


def _slope_in_end(xp: Namespace, end: Array, other: Array, odds: Array, out: Array) -> Array:
    """Return ``sigmoid(odds) * pdf(end) / pdf(out)``, from factors that a far tail keeps."""
    side = xp.where(out > 0, xp.scalar_like(-1.0, out), 1.0)
    weight = xp.sigmoid(odds + (xp.log_ndtr(side * end) - xp.log_ndtr(side * other)))
    return xp.chain(weight, xp._log_ndtr_slope(side * end)) / xp._log_ndtr_slope(side * out)


_truncated_quantile.defpartials(
    lower=lambda xp, lower, upper, odds, out: _slope_in_end(xp, lower, upper, -odds, out),
    upper=lambda xp, lower, upper, odds, out: _slope_in_end(xp, upper, lower, odds, out),
)
_truncated_quantile.defconstant("odds")


@on_namespace
@exported("random.truncated_normal")
def truncated_normal(
    shape: int | Shape | None = None,
    lower: Array | float = -math.inf,
    upper: Array | float = math.inf,
    *,
    like: Array | None = None,
    rng: Rng = None,
) -> Array:
    """Return standard normal numbers, given that they lie from `lower` to `upper`.

    Each is the quantile of a uniform number, and so is differentiable in both bounds.

    Parameters
    ----------
    shape
        The shape of the result; by default that of `like` and the bounds, broadcast together.
    lower, upper
        Numbers, or arrays that broadcast to `shape`. They may be infinite, or lie far out in one
        tail. Unless ``lower < upper``, numbers raise ValueError and the entries of arrays give NaN.
    like, rng
        As for `normal`.

    Examples
    --------
    >>> po.random.truncated_normal(3, 1000.0, np.inf, rng=0).round(1)
    array([1000., 1000., 1000.])
    """
    name, bounds = "random.truncated_normal", {"lower": (lower, 0), "upper": (upper, 0)}
    xp, shape, dtype, (first, last) = real_parameters(name, shape, like, rng, **bounds)
    if is_scalar(lower) and is_scalar(upper) and not lower < upper:
        raise ValueError(f"{name}: lower must be below upper, got {lower} and {upper}")
    z = xp._normal(xp.broadcast_to(xp._stop_gradient(first), shape), *draw_key(rng))
    odds = xp.subtract(xp.log_ndtr(z), xp.log_ndtr(xp.negative(z)))
    return xp.astype(_truncated_quantile(first, last, odds), dtype, copy=False)


@on_namespace
@exported("random.multivariate_normal")
def multivariate_normal(
    shape: int | Shape | None = None,
    mean: Array | None = None,
    cov: Array | None = None,
    *,
    like: Array | None = None,
    rng: Rng = None,
) -> Array:
    """Return ``mean + cholesky(cov) @ z`` for standard normal `z`, differentiably in both.

    Parameters
    ----------
    shape
        How many vectors, as NumPy's `size`: the result has shape ``(*shape, k)``.
    mean, cov
        Of shapes ``(..., k)`` and ``(..., k, k)``, whose leading axes broadcast to `shape`. Unless
        `cov` is positive definite, `portops.linalg.cholesky` raises or gives NaN.
    like, rng
        As for `normal`.

    Examples
    --------
    >>> cov = np.array([[2.0, 1.0], [1.0, 3.0]])
    >>> np.cov(po.random.multivariate_normal(10_000, np.zeros(2), cov, rng=0).T).round()
    array([[2., 1.],
           [1., 3.]])
    """
    name, moments = "random.multivariate_normal", {"mean": (mean, 1), "cov": (cov, 2)}
    xp, shape, dtype, (center, spread) = real_parameters(name, shape, like, rng, **moments)
    size = center.shape[-1]
    if tuple(spread.shape[-2:]) != (size, size):
        raise ValueError(f"{name}: cov must be {size} by {size}, got shape {tuple(spread.shape)}")
    z = xp._normal(xp.broadcast_to(xp._stop_gradient(center), (*shape, size)), *draw_key(rng))
    factor = xp.linalg.cholesky(spread)
    mixed = (
        xp.matmul(z, xp.matrix_transpose(factor))
        if factor.ndim == 2
        else xp.matmul(factor, z[..., None])[..., 0]
    )
    return xp.astype(xp.add(center, mixed), dtype, copy=False)
