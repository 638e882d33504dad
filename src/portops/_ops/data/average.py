"""The weighted mean."""

from __future__ import annotations

from portops._core import Array, Axes, Namespace, is_array, normalize_axes, op, reduction
from portops._primitives.reductions.statistics import divided_sum
from portops._primitives.tools.formats import is_complex
from portops._primitives.tools.scaling import unit_over


@op(accepts="floating", discrete=("weights",), composite=True)
def average(
    xp: Namespace,
    x: Array,
    /,
    axis: Axes = None,
    weights: Array | None = None,
    *,
    keepdims: bool = False,
) -> Array:
    """Return ``sum(weights * x) / sum(weights)`` over `axis`, even if either sum overflows.

    An element of weight 0 does not count, even if it is infinite or NaN. Weights that are all
    0 give NaN.

    Parameters
    ----------
    x
        A floating-point array.
    axis
        None for all axes, an int, or a tuple of ints.
    weights
        Real, and differentiable too. Either they have as many dimensions as `x` and broadcast
        against it, or they have the shape of the axes in `axis`. None gives the plain mean.
    keepdims
        Keep the reduced axes, with length 1.

    Examples
    --------
    >>> po.average(np.array([[1.0, 2.0], [3.0, 6.0]]), axis=0, weights=np.array([3.0, 1.0]))
    array([1.5, 3. ])
    """
    if weights is None:
        return xp.mean(x, axis, keepdims=keepdims)
    if not is_array(weights) or is_complex(xp, weights):
        raise TypeError(f"weights must be a real array, got {getattr(weights, 'dtype', weights)}")
    if not is_array(x):
        raise TypeError(f"x must be an array when weights are given, got {x!r}")
    if not xp._info(weights.dtype).inexact:
        weights = xp.astype(weights, xp.real(x).dtype)
    axes = normalize_axes(axis, x.ndim)
    if weights.ndim != x.ndim:
        if tuple(weights.shape) != (wanted := tuple(x.shape[each] for each in axes)):
            raise ValueError(f"weights must have the dimensions of x, or the shape {wanted}")
        weights = xp.permute_dims(weights, tuple(map(axes.index, sorted(axes))))
        weights = xp.reshape(weights, tuple(n if at in axes else 1 for at, n in enumerate(x.shape)))
    return xp._weighted_mean(x, weights, axes, keepdims=keepdims)


def _scaled(xp: Namespace, x: Array, weights: Array, axis: Axes) -> tuple[Array, Array, Array]:
    """Return the weights times ``scale / 4``, which are 1 or less, their sum, and `scale`."""
    shape = xp.broadcast_shapes(x.shape, weights.shape)
    counted = [shape[at] if at in axis else n for at, n in enumerate(weights.shape)]  # type: ignore[operator]
    weights = xp.broadcast_to(weights, tuple(counted))
    scale = 1.0 if 0 in shape else 1 / unit_over(xp, xp._stop_gradient(weights), axis)
    weights = weights * scale * 0.25
    return weights, xp.sum(weights, axis=axis, keepdims=True), scale


@reduction
def _weighted_mean(
    xp: Namespace, x: Array, weights: Array, /, axis: Axes = None, *, keepdims: bool = False
) -> Array:
    weights, total, _ = _scaled(xp, x, weights, axis)
    return divided_sum(xp, xp.chain(weights, x), axis, total)


def _slope(xp: Namespace, x: Array, weights: Array, axis: Axes) -> Array:
    weights, total, _ = _scaled(xp, x, weights, axis)
    return weights / total


def _slope_in_weights(xp: Namespace, x: Array, weights: Array, axis: Axes, out: Array) -> Array:
    # ``x - out`` alone would magnify the rounding of `out`. Halves cannot overflow.
    halves = 0.5 * x - 0.5 * xp._stop_gradient(out)
    _, total, scale = _scaled(xp, x, weights, axis)
    centered = halves - xp._weighted_mean(halves, weights, axis, keepdims=True)
    return centered * (0.5 / total * scale)


_weighted_mean.defpartials(x=_slope, weights=_slope_in_weights)
