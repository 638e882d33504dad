"""Order statistics: quantiles and the median."""

from __future__ import annotations

import math

from portops._core import Array, Axes, Namespace, is_array, is_scalar, normalize_axes, op
from portops._core.shapes import reduced_shape


def sorted_lines(xp: Namespace, x: Array, axes: tuple[int, ...]) -> Array:
    """Return `x` with `axes` merged into a last one, and sorted along that. NaN comes last."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    shape = (*[x.shape[axis] for axis in others], math.prod(x.shape[axis] for axis in axes))
    return xp.sort(xp.reshape(xp.permute_dims(x, (*others, *axes)), shape), stable=False)


def between_neighbours(xp: Namespace, lines: Array, below: Array, share: Array) -> Array:
    """Return what lies a `share` of the way from the element at `below` to the next in its line."""
    above = xp.minimum(below + 1, lines.shape[-1] - 1)
    low, high = (xp.take_along_axis(lines, at) for at in (below, above))
    return xp.linear_interpolate(share, high, low)


@op(composite=True, accepts="real floating", fusible=False)
def quantile(
    xp: Namespace, x: Array, /, q: Array | float, *, axis: Axes = None, keepdims: bool = False
) -> Array:
    """Return the value below which a share `q` of `x` lies, as NumPy's default method does.

    Of ``n`` sorted elements, that is the one at position ``q * (n - 1)``, with straight lines
    between them. It is differentiable in `x`, where tied elements count in their order, and in
    `q`, where the slope at an element is that on its right. A NaN, or no element, gives NaN.

    Parameters
    ----------
    x
        A real floating-point array.
    q
        A number from 0 to 1, or an array of them, whose axes come first in the result. Outside
        that range a number raises ValueError, and an array's element gives NaN.
    axis
        None for all axes, an int, or a tuple of ints.
    keepdims
        Keep the reduced axes, with length 1.

    Examples
    --------
    >>> po.quantile(np.array([4.0, 1.0, 2.0]), np.array([0.25, 1.0]))
    array([1.5, 4. ])
    """
    axes = normalize_axes(axis, x.ndim)
    shape = (*getattr(q, "shape", ()), *reduced_shape(tuple(x.shape), axes, keepdims))
    lines = sorted_lines(xp, x, axes)
    if not (count := lines.shape[-1]):
        return xp.broadcast_to(xp.sum(x) * xp.nan, shape)
    row = (*[1] * (lines.ndim - 1), math.prod(getattr(q, "shape", ())))
    if is_scalar(q):  # in double precision, whatever that of `x` is
        whole, share = divmod(q * (count - 1.0), 1)
        below = xp._positions(row, x) + int(whole)
        found = between_neighbours(xp, lines, below, share)
    else:
        q = xp.reshape(q, row)
        is_valid = (q >= 0) & (q <= 1)
        whole = xp.floor(xp.where(is_valid, q, 0) * (count - 1))
        below = xp.minimum(xp.astype(whole, xp._positions((), x).dtype), count - 1)
        found = between_neighbours(xp, lines, below, q * (count - 1) - whole)
        found = xp.where(is_valid, found, xp.nan)
    found = xp.where(xp.isnan(lines[..., -1:]), xp.nan, found)
    return xp.reshape(xp.moveaxis(found, -1, 0), shape)


@quantile.defcheck
def _(x: Array, q: Array | float) -> None:
    if not is_array(x):
        raise TypeError(f"x must be an array, got {x!r}")
    if is_scalar(q) and not 0 <= q <= 1:
        raise ValueError(f"q must be from 0 to 1, got {q}")


@op(composite=True, accepts="real floating", fusible=False)
def median(xp: Namespace, x: Array, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Return the middle element over `axis`, or the mean of the middle two.

    This is `quantile` at 0.5, so tied elements count in their order in the derivatives. A NaN,
    or no element, gives NaN.

    Parameters
    ----------
    x
        A real floating-point array.
    axis
        None for all axes, an int, or a tuple of ints.
    keepdims
        Keep the reduced axes, with length 1.

    Examples
    --------
    >>> po.median(np.array([[4.0, 1.0, 2.0], [0.0, 8.0, 9.0]]), axis=1)
    array([2., 8.])
    """
    return xp.quantile(x, 0.5, axis=axis, keepdims=keepdims)
