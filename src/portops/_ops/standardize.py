"""The one computation behind every normalisation, and its derivatives.

It is ``y = c * r``, where `c` is `x` less its mean (or `x` itself) and ``r`` is
``1 / sqrt(mean(c**2) + eps)``. No square leaves the range and no offset is rounded into `c`.
The branches that this takes stay out of every derivative, since each op here has rules.
"""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple

from portops._core import Array, Namespace, op
from portops._ops.simplex import AxisTuple, total

#: What `x` is divided by: its standard deviation, its root mean square or its 2-norm.
Measure = Literal["deviation", "rms", "norm"]


class _Spread(NamedTuple):
    """The size of each row, in a unit of its own that keeps every square in range."""

    scaled: Array  # `c` in that unit
    squares: Array  # the sum of ``scaled**2 + eps``, in that unit
    eps_share: Array  # the part of that sum that `eps` makes up
    inverse: Array  # `r` in that unit, so that ``y = scaled * inverse``
    r: Array


def _mean(xp: Namespace, x: Array, axes: AxisTuple, measure: Measure = "deviation") -> Array:
    return total(xp, x, axes) / _count(x, axes, measure)


def _count(x: Array, axes: AxisTuple, measure: Measure = "deviation") -> float:
    return 1.0 if measure == "norm" else float(max(math.prod(x.shape[at] for at in axes), 1))


def _rough_mean(xp: Namespace, x: Array, axes: AxisTuple) -> Array:
    return total(xp, x * (1 / _count(x, axes)), axes)  # divided first, so as not to overflow


def _less_mean(xp: Namespace, t: Array, axes: AxisTuple, measure: Measure) -> Array:
    if measure != "deviation":
        return t
    near = t - _rough_mean(xp, t, axes)
    return near - _mean(xp, near, axes)  # the second mean is the rounding error of the first


def _scaled_deviations(xp: Namespace, x: Array, axes: AxisTuple, eps: Any) -> tuple[Array, Array]:
    """Return ``(x - mean(x)) * unit`` and `unit`, a power of two so that this rounds nothing."""
    low, high = xp.min(x, axis=axes, keepdims=True), xp.max(x, axis=axes, keepdims=True)
    limit = 2.0**48 if xp._info(x.dtype).bits == 32 else 2.0**400
    width, one = high - low, xp._scalar_like(1.0, x)
    is_tiny = (width > 0) & (width * width + eps < limit**-2)
    unit = xp.where(width > limit, limit**-1.75, xp.where(is_tiny, limit**2, one))
    rough = xp.minimum(xp.maximum(_rough_mean(xp, x, axes), low), high)
    near = xp._multiply_add(x, unit, -rough * unit)
    return near - _mean(xp, near, axes), unit


def _spread(xp: Namespace, x: Array, axes: AxisTuple, eps: Any, measure: Measure) -> _Spread:
    if 0 in x.shape:
        nothing = total(xp, x, axes)
        return _Spread(x, nothing, nothing, nothing, nothing)
    if measure == "deviation":
        scaled, unit = _scaled_deviations(xp, x, axes, eps)
        floor = eps * unit * unit
    else:
        root_eps = xp.sqrt(xp._scalar_like(eps, x))
        size = xp.maximum(xp.max(xp.abs(x), axis=axes, keepdims=True), root_eps)
        size = xp.where(size == 0, 1, size)
        # A true division, which makes a dominant entry exactly 1.
        scaled = xp.where(xp.abs(x) == size, xp.sign(x), x / size)
        floor = xp.square(root_eps / size)
    count = _count(x, axes, measure)
    squares = total(xp, scaled * scaled, axes) + count * floor
    squares = xp.where(squares == 0, xp.inf, squares)  # so that such a row gives 0
    inverse = xp.sqrt(count / squares)
    r = inverse * unit if measure == "deviation" else inverse / size
    return _Spread(scaled, squares, count * floor / squares, inverse, r)


@op
def _standardize(
    xp: Namespace,
    x: Array,
    axes: AxisTuple,
    eps: float,
    measure: Measure,
    scale: Array | None = None,
    shift: Array | None = None,
    /,
) -> Array:
    """Return ``y * scale + shift``, where `scale` and `shift` broadcast to the shape of `x`."""
    spread = _spread(xp, x, axes, eps, measure)
    y = spread.scaled * spread.inverse
    y = y if scale is None else y * scale
    return y if shift is None else y + shift


@_standardize.defvjp("x")
def _(g: Array, xp: Namespace, x: Array, axes: Any, eps: Any, measure: Any, scale: Any) -> Array:
    return xp._standardize_slope(g if scale is None else xp._chain(g, scale), x, axes, eps, measure)


@_standardize.defjvp("x")
def _(t: Array, xp: Namespace, x: Array, axes: Any, eps: Any, measure: Any, scale: Any) -> Array:
    slope = xp._standardize_slope(t, x, axes, eps, measure)
    return slope if scale is None else xp._chain(slope, scale)


@_standardize.defvjp("scale")
@_standardize.defjvp("scale")
def _(t: Array, xp: Namespace, x: Array, axes: AxisTuple, eps: float, measure: Measure) -> Array:
    return xp._chain(t, xp._standardize(x, axes, eps, measure))


_standardize.defvjp("shift")(_standardize.defjvp("shift")(lambda t: t))


@op
def _standardize_slope(
    xp: Namespace, t: Array, x: Array, axes: AxisTuple, eps: float, measure: Measure, /
) -> Array:
    """Return the symmetric Jacobian of `y` times `t`: ``r * (t - mean(t) - y * mean(y * t))``."""
    scaled, squares, eps_share, _, r = _spread(xp, x, axes, eps, measure)

    def along(t: Array) -> Array:
        return total(xp, scaled * t, axes) / squares

    t = _less_mean(xp, t, axes, measure)
    if _count(x, axes) == (2 if measure == "deviation" else 1):
        return xp._chain(t, eps_share * r)  # `t` lies along `y`, so all else would cancel
    first = along(t)
    across = t - scaled * first
    if measure != "deviation":  # a second step recovers what cancelled at a dominant entry
        across = across + scaled * (first * eps_share - along(across))
    # A NaN in `x` spoils its whole row, unless that row's `t` is zero.
    return xp.where(xp.any(t != 0, axis=axes, keepdims=True), xp._chain(across, r), 0)


@_standardize_slope.defvjp("t")
@_standardize_slope.defjvp("t")
def _(dt: Array, xp: Namespace, x: Array, axes: AxisTuple, eps: float, measure: Measure) -> Array:
    return xp._standardize_slope(dt, x, axes, eps, measure)


@_standardize_slope.defvjp("x")
@_standardize_slope.defjvp("x")
def _(
    h: Array, xp: Namespace, t: Array, x: Array, out: Array, axes: Any, eps: Any, measure: Any
) -> Array:
    y, slope = (
        xp._standardize(x, axes, eps, measure),
        xp._standardize_slope(h, x, axes, eps, measure),
    )
    h, t = _less_mean(xp, h, axes, measure), _less_mean(xp, t, axes, measure)
    terms = [
        xp._chain(_mean(xp, xp._chain(a, b), axes, measure), c)
        for a, b, c in ((y, h, out), (y, t, slope), (slope, t, y))
    ]
    return xp._chain(sum(terms[1:], terms[0]), -xp._inverse_spread(x, axes, eps, measure))


@op
def _inverse_spread(
    xp: Namespace, x: Array, axes: AxisTuple, eps: float, measure: Measure, /
) -> Array:
    """Return `r`, which is 0 by convention where it would be infinite."""
    return _spread(xp, x, axes, eps, measure).r


@_inverse_spread.defvjp("x")
def _(g: Array, xp: Namespace, x: Array, out: Array, axes: Any, eps: Any, measure: Any) -> Array:
    factor = xp._chain(xp._chain(g, out), out) / -_count(x, axes, measure)
    return xp._chain(factor, xp._standardize(x, axes, eps, measure))


@_inverse_spread.defjvp("x")
def _(t: Array, xp: Namespace, x: Array, out: Array, axes: Any, eps: Any, measure: Any) -> Array:
    along = _mean(xp, xp._chain(t, xp._standardize(x, axes, eps, measure)), axes, measure)
    return -xp._chain(xp._chain(along, out), out)
