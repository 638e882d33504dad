"""Running sums and differences."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from portops._core import (
    Array,
    DType,
    Namespace,
    device_of,
    is_scalar,
    linear_op,
    normalize_axis,
    op,
)
from portops._core.shapes import replaced
from portops._graph.graph import BOOL, Graph, Node
from portops._graph.lowering import NoKernelError, lowering
from portops._graph.scanning import Monoid, narrowed, scanned
from portops._primitives.arrays.views import sliced


def running_axis(x: Array, axis: int | None) -> int:
    """Return the axis of a cumulative function, which only a vector may leave out."""
    if axis is None and x.ndim != 1:
        raise ValueError(f"axis must be given, since x has {x.ndim} dimensions")
    return normalize_axis(0 if axis is None else axis, x.ndim)


def accumulator(xp: Namespace, x: Array, dtype: DType) -> Array:
    """Return `x` in `dtype`, or else in the dtype that its sum would have."""
    if dtype is None and not xp._info(x.dtype).inexact:
        dtype = xp.sum(xp.zeros((), dtype=x.dtype, device=device_of(x))).dtype
    return x if dtype is None or dtype == x.dtype else xp.astype(x, dtype)


def after(xp: Namespace, initial: int, x: Array, axis: int) -> Array:
    """Return `x` with `initial` put first along `axis`."""
    shape = replaced(x.shape, axis, 1, (1,))
    return xp.concat([xp.full(shape, initial, dtype=x.dtype, device=device_of(x)), x], axis=axis)


@op(accepts="any", composite=True, widen=False)
def cumulative_sum(
    xp: Namespace,
    x: Array,
    /,
    axis: int | None = None,
    *,
    dtype: DType = None,
    include_initial: bool = False,
) -> Array:
    """Return the running sums along `axis`. 16-bit floats are added in float32.

    Parameters
    ----------
    x
        An array with at least one axis.
    axis
        The axis to add along. Only for a vector may it be None.
    dtype
        The dtype to cast `x` to first, and that of the result; by default, as in `sum`.
    include_initial
        Start with 0, the sum of no elements, which makes the axis longer by one.

    Examples
    --------
    >>> po.cumulative_sum(np.array([1, 2, 3]), include_initial=True)
    array([0, 1, 3, 6])
    """
    axis = running_axis(x, axis)
    sums = xp._running_sum(accumulator(xp, x, dtype), axis, 1)
    return after(xp, 0, sums, axis) if include_initial else sums


@linear_op(primitive=True)
def _running_sum(xp: Namespace, x: Array, axis: int, step: int, /) -> Array:
    """Add along `axis`, from its end if `step` is -1."""
    if step < 0:
        return xp.flip(xp._running_sum(xp.flip(x, axis=axis), axis, 1), axis=axis)
    if not xp._on_host:
        return xp.native.cumulative_sum(x, axis=axis, dtype=x.dtype)
    # NumPy adds one element at a time, so that in float32 its error grows with the length.
    wide = np.promote_types(x.dtype, np.float64) if x.dtype.kind in "fc" else x.dtype
    return np.add.accumulate(x, axis, wide).astype(x.dtype, copy=False)


_running_sum.defshape(lambda x: (x.shape, x.dtype))
_running_sum.defbatch(lambda size, xp, x, axis, step: xp._running_sum(x, axis + 1, step))
_running_sum.deftranspose("x")(lambda g, xp, axis, step: xp._running_sum(g, axis, -step))

_SUM = Monoid((-0.0,), lambda g, a, b: (g.map("add", *a, *b),))


@lowering(_running_sum)
def _(g: Graph, x: Node, axis: int, step: int) -> Node:
    if x.dtype == BOOL:
        raise NoKernelError("kernels do not add booleans")
    terms = x if x.dtype.kind in "iu" else g.cast(x, np.dtype(float))
    return narrowed(g, scanned(g, _SUM, [terms], axis, step).through[0], x.dtype)


@op(accepts="any", composite=True)
def diff(
    xp: Namespace,
    x: Array,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: Array | None = None,
    append: Array | None = None,
) -> Array:
    """Return the differences ``x[i + 1] - x[i]`` along `axis`, taken `n` times over.

    Parameters
    ----------
    x
        An array with at least one axis. For booleans, the result tells where neighbours differ.
    axis
        The axis to work along. Each round makes it shorter by one.
    n
        How many rounds to make, 0 or more.
    prepend, append
        What to join to the start and the end of `x` first: an array whose other axes agree with
        those of `x`, or a number.

    Examples
    --------
    >>> po.diff(np.array([1, 4, 9, 16]), prepend=0)
    array([1, 3, 5, 7])
    >>> po.diff(np.array([1, 4, 9, 16]), n=2)
    array([2, 2])
    """
    axis = normalize_axis(axis, x.ndim)
    pieces = [_as_piece(xp, each, x, axis) for each in (prepend, x, append) if each is not None]
    if len(pieces) > 1 or n == 0:
        x = xp.concat(pieces, axis=axis)
    step = xp.not_equal if xp._info(x.dtype).kind == "bool" else xp.subtract
    for _ in range(n):
        x = step(sliced(xp, x, axis, slice(1, None)), sliced(xp, x, axis, slice(-1)))
    return x


def _as_piece(xp: Namespace, piece: Any, x: Array, axis: int) -> Array:
    """Spread a number or a 0-d array across one step of `axis`."""
    if is_scalar(piece):
        piece = xp.scalar_like(piece, x)
    if piece.ndim:
        return piece
    return xp.broadcast_to(piece, replaced(x.shape, axis, 1, (1,)))


@diff.defcheck
def _(n: Any) -> None:
    if not hasattr(n, "__index__"):
        raise TypeError(f"n must be an int, got {n!r}")
    if operator.index(n) < 0:
        raise ValueError(f"n must not be negative, got {n}")
