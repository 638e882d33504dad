"""Order statistics: running maxima."""

from __future__ import annotations

import math

import numpy as np

from portops._core import Array, Namespace, linear_op, op
from portops._graph.graph import Graph, Node
from portops._graph.lowering import as_wide_operands, lowering
from portops._graph.scanning import Monoid, narrowed, scanned
from portops._primitives.reductions import fading  # noqa: F401 - adds to `xp`
from portops._primitives.reductions.cumulative import running_axis
from portops._primitives.reductions.halving import combined_through


@op(primitive=True)
def _running_max(xp: Namespace, x: Array, /) -> Array:
    """Return the largest element so far along the last axis, which must have two or more."""
    if xp._on_host:
        return np.maximum.accumulate(x, -1)
    return combined_through(xp, lambda a, b: (xp.maximum(*a, *b),), (x,))[0]


@lowering(_running_max)
def _(g: Graph, x: Node) -> Node:
    (wide,) = as_wide_operands(g, (x,), x.dtype)
    lowest = -math.inf if wide.dtype.kind == "f" else np.iinfo(wide.dtype).min
    larger = Monoid((lowest,), lambda g, a, b: (g.map("max", *a, *b),))
    return narrowed(g, scanned(g, larger, [wide], len(x.shape) - 1).through[0], x.dtype)


def _ties(xp: Namespace, x: Array) -> tuple[Array, Array, Array]:
    """Tell which elements equal the maximum so far, and where that maximum stays as it was.

    The third result counts the elements that share it, and is NaN where the maximum is.
    """
    earlier = xp._peak_before(x)
    reaches, stays = x >= earlier, xp.astype(~(x > earlier), x.dtype)
    count = xp._fading_sum(stays, xp.astype(reaches, x.dtype), 1)
    return reaches, stays, xp.where(xp.isnan(earlier) | xp.isnan(x), xp.nan, count)


@linear_op
def _mean_at_peaks(xp: Namespace, t: Array, x: Array, /) -> Array:
    """Return, for each prefix, the mean of `t` over the places where `x` is largest."""
    reaches, stays, count = _ties(xp, x)
    return xp.chain_divide(xp._fading_sum(stays, xp.where(reaches | xp.isnan(x), t, 0), 1), count)


@linear_op
def _spread_to_peaks(xp: Namespace, g: Array, x: Array, /) -> Array:
    """Return the transpose of `_mean_at_peaks`."""
    reaches, stays, count = _ties(xp, x)
    shares = xp.chain_divide(g, count)
    later = xp._fading_sum(stays, xp.chain(stays, shares), -1)
    return xp.where(reaches | xp.isnan(x), shares + later, 0)


_running_max.defshape(lambda x: (x.shape, x.dtype))
_running_max.defbatch(lambda size, xp, x: xp._running_max(x))
_running_max.defjvp("x")(lambda t, xp, x: xp._mean_at_peaks(t, x))
_running_max.defvjp("x")(lambda g, xp, x: xp._spread_to_peaks(g, x))
_mean_at_peaks.deftranspose("t")(lambda g, xp, x: xp._spread_to_peaks(g, x))
_spread_to_peaks.deftranspose("g")(lambda t, xp, x: xp._mean_at_peaks(t, x))
_mean_at_peaks.defconstant("x")
_spread_to_peaks.defconstant("x")


@op(accepts="real", composite=True)
def cumulative_max(xp: Namespace, x: Array, /, axis: int | None = None) -> Array:
    """Return the running maxima along `axis`: ``out[k] = max(x[: k + 1])``.

    From a NaN on, every result is NaN. As in `max`, the elements of a prefix that tie for its
    maximum share the slope evenly. Work and memory are linear in the length.

    Parameters
    ----------
    x
        Real numbers, integers or booleans. The result has the same dtype.
    axis
        It may be left out only for a vector.

    Examples
    --------
    >>> po.cumulative_max(np.array([1, 3, 2, 5]))
    array([1, 3, 3, 5])
    """
    axis = running_axis(x, axis)
    if 0 in x.shape or x.shape[axis] == 1:
        return xp.astype(x, x.dtype, copy=True)
    is_bool = xp._info(x.dtype).kind == "bool"  # the standard does not order these
    lines = xp.moveaxis(xp.astype(x, xp.int8) if is_bool else x, axis, -1)
    peaks = xp.moveaxis(xp._running_max(lines), -1, axis)
    return peaks != 0 if is_bool else peaks
