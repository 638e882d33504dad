"""The one computation behind every normalisation, and its derivatives.

It is ``y = c * r``, where `c` is `x` less its mean (or `x` itself) and ``r`` is
``1 / sqrt(mean(c**2) + eps)``. No square leaves the range and no offset is rounded into `c`.
The branches that this takes stay out of every derivative, since each op here has rules.
"""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple

from portops._core import Array, Namespace, op
from portops._ops.log_domain.simplex import AxisTuple, total
from portops._primitives.tools.scaling import unit_of

#: What `x` is divided by: its standard deviation, its root mean square or its 2-norm.
Measure = Literal["deviation", "rms", "norm"]


class _Spread(NamedTuple):
    """The size of each row, in a unit of its own that keeps every square in range."""

    near: Array  # `c` in that unit, plus `offset`
    offset: Array | None
    squares: Array  # the sum of ``c**2 + eps``, in that unit
    eps_share: Array  # the part of that sum that `eps` makes up
    inverse: Array  # `r` in that unit
    r: Array

    @property
    def scaled(self) -> Array:
        """`c` in the row's unit."""
        return self.near if self.offset is None else self.near - self.offset


def _count(x: Array, axes: AxisTuple, measure: Measure = "deviation") -> float:
    """Return what the sum of squares is divided by."""
    return 1.0 if measure == "norm" else float(max(math.prod(x.shape[at] for at in axes), 1))


def _mean(xp: Namespace, x: Array, axes: AxisTuple, measure: Measure = "deviation") -> Array:
    return total(xp, x, axes) / _count(x, axes, measure)


def _less_mean(xp: Namespace, t: Array, axes: AxisTuple, measure: Measure) -> Array:
    if measure != "deviation":
        return t
    near = t - _mean(xp, t, axes)
    return near - _mean(xp, near, axes)  # the second mean is the rounding error of the first


def _finish(
    xp: Namespace, near: Array, offset: Any, squares: Array, floor: Array, count: float, unit: Array
) -> _Spread:
    """Complete a `_Spread`. `floor` is `eps` in the row's unit."""
    squares = squares + count * floor
    squares = xp.where(squares == 0, xp.inf, squares)  # so that such a row gives 0
    inverse = xp.sqrt(count / squares)
    return _Spread(near, offset, squares, count * floor / squares, inverse, inverse / unit)


def _about_mean(xp: Namespace, x: Array, axes: AxisTuple, root_eps: Array) -> _Spread:
    """Measure `x` in two passes: one for a rough mean and size, and one for the rest."""
    count = _count(x, axes)
    room = 2.0 ** math.ceil(math.log2(2 * count))
    part = x * (1 / room)  # exact, and its sums cannot overflow
    size = total(xp, xp.abs(part), axes) * (room / count)
    unit = unit_of(xp, xp.maximum(size, root_eps))
    rough = total(xp, part, axes) / unit * (room / count)
    near = xp.multiply_add(x, 1 / unit, -rough)
    first, second = total(xp, near, axes), total(xp, near * near, axes)
    offset = first / count
    # This cancels only if the row varies by a few ULP. Its sums are then exact, like the products.
    leftover = (first - offset * count) - xp.product_error(offset, count)
    squares = (second - offset * first) - xp.product_error(offset, first) - offset * leftover
    squares = xp.maximum(squares, 0)
    # A constant row is all 0 in any unit, and `eps` could underflow in its own.
    unit = xp.where((squares == 0) & (size > root_eps), 1, unit)
    return _finish(xp, near, offset, squares, xp.square(root_eps / unit), count, unit)


def _about_zero(xp: Namespace, x: Array, axes: AxisTuple, root_eps: Array, count: float) -> _Spread:
    """Measure `x` against its largest entry, which so becomes exactly 1."""
    size = xp.abs(x)
    unit = xp.maximum(xp.max(size, axis=axes, keepdims=True), root_eps)
    unit = xp.where(unit == 0, 1, unit)
    near = xp.copysign(xp.where(size == unit, 1, size / unit), x)
    squares = total(xp, near * near, axes)
    return _finish(xp, near, None, squares, xp.square(root_eps / unit), count, unit)


def _spread(xp: Namespace, x: Array, axes: AxisTuple, eps: Any, measure: Measure) -> _Spread:
    if 0 in x.shape:
        nothing = total(xp, x, axes)
        return _Spread(x, None, nothing, nothing, nothing, nothing)
    root_eps = xp.sqrt(xp.scalar_like(eps, x))
    if measure == "deviation":
        return _about_mean(xp, x, axes, root_eps)
    return _about_zero(xp, x, axes, root_eps, _count(x, axes, measure))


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
    if scale is not None and shift is not None:
        return xp.multiply_add(y, scale, shift)
    y = y if scale is None else y * scale
    return y if shift is None else y + shift


@_standardize.defvjp("x")
def _(g: Array, xp: Namespace, x: Array, axes: Any, eps: Any, measure: Any, scale: Any) -> Array:
    return xp._standardize_slope(g if scale is None else xp.chain(g, scale), x, axes, eps, measure)


@_standardize.defjvp("x")
def _(t: Array, xp: Namespace, x: Array, axes: Any, eps: Any, measure: Any, scale: Any) -> Array:
    slope = xp._standardize_slope(t, x, axes, eps, measure)
    return slope if scale is None else xp.chain(slope, scale)


@_standardize.defsymmetric("scale")
def _(t: Array, xp: Namespace, x: Array, axes: AxisTuple, eps: float, measure: Measure) -> Array:
    return xp.chain(t, xp._standardize(x, axes, eps, measure))


_standardize.defsymmetric("shift")(lambda t: t)


@op(widen=False)
def _standardize_slope(
    xp: Namespace, t: Array, x: Array, axes: AxisTuple, eps: float, measure: Measure, /
) -> Array:
    """Return the symmetric Jacobian of `y` times `t`: ``r * (t - mean(t) - y * mean(y * t))``."""
    spread = _spread(xp, x, axes, eps, measure)
    scaled = spread.scaled
    if _count(x, axes) == (2 if measure == "deviation" else 1):
        # `t` lies along `y`, so all else would cancel.
        return xp.chain(_less_mean(xp, t, axes, measure), spread.eps_share * spread.r)
    still = (total(xp, xp.abs(t), axes) == 0) | (
        spread.r == 0
    )  # such a row gives 0, even beside inf
    if spread.offset is None:
        along = total(xp, scaled * t, axes) / spread.squares
        across = xp.multiply_add(scaled, -along, t)
        # A second step recovers what cancelled at a dominant entry.
        along = total(xp, scaled * across, axes) / spread.squares - along * spread.eps_share
    else:  # these sums share the two passes over `x`
        t = t - _mean(xp, t, axes)
        error = total(xp, t, axes)
        along = (total(xp, spread.near * t, axes) - spread.offset * error) / spread.squares
        across = t - error / _count(x, axes)
    return xp.where(still, 0, xp.multiply_add(scaled, -along, across) * spread.r)


@_standardize_slope.defsymmetric("t")
def _(dt: Array, xp: Namespace, x: Array, axes: AxisTuple, eps: float, measure: Measure) -> Array:
    return xp._standardize_slope(dt, x, axes, eps, measure)


@_standardize_slope.defsymmetric("x")
def _(
    h: Array, xp: Namespace, t: Array, x: Array, out: Array, axes: Any, eps: Any, measure: Any
) -> Array:
    y, slope = (
        xp._standardize(x, axes, eps, measure),
        xp._standardize_slope(h, x, axes, eps, measure),
    )
    h, t = _less_mean(xp, h, axes, measure), _less_mean(xp, t, axes, measure)
    terms = [
        xp.chain(_mean(xp, xp.chain(a, b), axes, measure), c)
        for a, b, c in ((y, h, out), (y, t, slope), (slope, t, y))
    ]
    return xp.chain(sum(terms[1:], terms[0]), -xp._inverse_spread(x, axes, eps, measure))


@op(widen=False)
def _inverse_spread(
    xp: Namespace, x: Array, axes: AxisTuple, eps: float, measure: Measure, /
) -> Array:
    """Return `r`, which is 0 by convention where it would be infinite."""
    return _spread(xp, x, axes, eps, measure).r


@_inverse_spread.defvjp("x")
def _(g: Array, xp: Namespace, x: Array, out: Array, axes: Any, eps: Any, measure: Any) -> Array:
    factor = xp.chain(xp.chain(g, out), out) / -_count(x, axes, measure)
    return xp.chain(factor, xp._standardize(x, axes, eps, measure))


@_inverse_spread.defjvp("x")
def _(t: Array, xp: Namespace, x: Array, out: Array, axes: Any, eps: Any, measure: Any) -> Array:
    along = _mean(xp, xp.chain(t, xp._standardize(x, axes, eps, measure)), axes, measure)
    return -xp.chain(xp.chain(along, out), out)
