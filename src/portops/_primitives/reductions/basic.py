"""Sums, extremes and tests of truth: the reductions that kernels do themselves."""

from __future__ import annotations

import builtins
import math
from functools import partial
from typing import Any

import numpy as np

from portops._core import Array, Axes, DType, Namespace, normalize_axes, reduction
from portops._core.dtypes import Spec
from portops._graph.graph import BOOL, FLOAT32, Graph, Node, is_half
from portops._graph.lowering import NoKernelError, converted, lowering
from portops._primitives.tools.formats import bits_of

# NumPy adds pairwise only along the contiguous axis; elsewhere its error grows with the length.
_SERIAL_SUM_LIMIT = 256
# Even there it may add one buffer after another: before 2.3 always, and since then if it converts.
_BUFFER = 8192


def _in_kernel(name: str, g: Graph, x: Node, axis: tuple[int, ...], out: Spec) -> Node:
    if name == "sum" and out.dtype == BOOL:
        raise NoKernelError("kernels do not add booleans")
    wide = FLOAT32 if is_half(out.dtype) else np.dtype(np.uint8) if out.dtype == BOOL else out.dtype
    result = g.reduce(name, g.cast(converted(g, x, out.dtype), wide), axis)
    return g.reshape(g.cast(result, out.dtype), out.shape)


@reduction(accepts="any", primitive=True, widen=False)
def sum(
    xp: Namespace, x: Array, /, axis: Axes = None, *, dtype: DType = None, keepdims: bool = False
) -> Array:
    """Return the sum over `axis`. 16-bit floats are added in float32 and rounded once.

    Parameters
    ----------
    x
        An array of any dtype. The sum of no elements is 0.
    axis
        None for all axes, an int, or a tuple of ints.
    dtype
        The dtype to cast `x` to first, and that of the result. By default floats keep theirs, and
        booleans and narrow integers widen to the library's default width.
    keepdims
        Keep the reduced axes, with length 1.

    Examples
    --------
    >>> po.sum(np.array([[1, 2], [3, 4]]), axis=0)
    array([4, 6])
    """
    if dtype is not None:
        x = xp.astype(x, dtype, copy=False)
    info = xp._info(x.dtype)
    if info.inexact and info.bits == 16:
        return xp.astype(xp.sum(xp.astype(x, xp.float32), axis, keepdims=keepdims), x.dtype)
    if xp._on_host:
        return _numpy_sum(x, axis, x.dtype if info.inexact else dtype, keepdims)
    if info.kind == "bool":
        x = xp.astype(x, xp.int8)
    return xp.native.sum(x, axis=axis, dtype=dtype, keepdims=keepdims)


def _numpy_sum(x: Any, axis: Axes, dtype: DType, keepdims: bool) -> Array:
    """Add with NumPy, in blocks wherever it would add a long run one element at a time."""
    if x.size > _SERIAL_SUM_LIMIT and x.dtype.kind in "fc":
        axes = normalize_axes(axis, x.ndim)
        count, kept = math.prod([x.shape[each] for each in axes]), x.ndim - len(axes)
        if x.flags.c_contiguous and builtins.min(axes, default=0) == kept:
            if count > 4 * _BUFFER:
                rows = x.reshape(*x.shape[:kept], count, *[1] * (len(axes) - 1))
                return _numpy_sum(_sum_blocks(rows, kept, _BUFFER), axis, dtype, keepdims)
        elif count > _SERIAL_SUM_LIMIT:
            longest = builtins.max(axes, key=x.shape.__getitem__)
            if x.shape[longest] > 64:
                x = _sum_blocks(x, longest, 32)
            else:
                x = np.add.reduce(x, longest, keepdims=True)
            return _numpy_sum(x, axis, dtype, keepdims)
    return np.add.reduce(x, axis, dtype, keepdims=keepdims)  # type: ignore[call-overload]


def _sum_blocks(x: Any, axis: int, length: int) -> Array:
    """Add each run of `length` elements along `axis`."""
    moved = np.moveaxis(x, axis, 0)
    whole = len(moved) // length * length
    blocks = np.add.reduce(moved[:whole].reshape(-1, length, *moved.shape[1:]), 1)
    blocks[-1] += np.add.reduce(moved[whole:], 0)
    return np.moveaxis(blocks, 0, axis)


sum.defvjp("x")(lambda g: g)
sum.defjvp("x")(lambda t, xp, axis, dtype: xp.sum(t, axis, dtype=dtype, keepdims=True))
sum.derivatives.same_as_library = True
lowering(sum)(partial(_in_kernel, "sum"))


def _share_of_ties(xp: Namespace, x: Array, out: Array, axis: Axes) -> Array:
    ties = xp.astype(x == out, x.dtype if bits_of(xp, x) > 16 else xp.float32)
    return ties / xp.sum(ties, axis=axis, keepdims=True)


def _extreme_of(xp: Namespace, reduce: Any, x: Array, axis: Axes, keepdims: bool) -> Array:
    if 0 in x.shape:  # only a kept axis can be empty here, but Dask would refuse that too
        return xp.sum(x, axis, dtype=x.dtype, keepdims=keepdims)
    return reduce(x, axis=axis, keepdims=keepdims)


def _check_not_empty(x_shape: tuple[int, ...], axis: tuple[int, ...]) -> None:
    for each in axis:
        if x_shape[each] == 0:
            raise ValueError(f"axis {each} is empty, so there is no element to return")


@reduction(accepts="real", primitive=True, widen=False)
def max(xp: Namespace, x: Array, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Return the largest element over `axis`, or NaN if any is NaN. Ties share the slope equally.

    Parameters
    ----------
    x
        A real array.
    axis
        None for all axes, an int, or a tuple of ints. An empty axis raises ValueError.
    keepdims
        Keep the reduced axes, with length 1.

    Examples
    --------
    >>> po.max(np.array([[1, 5], [4, 2]]), axis=1)
    array([5, 4])
    >>> po.grad(po.max)(np.array([3.0, 3.0, 1.0]))
    array([0.5, 0.5, 0. ])
    """
    return _extreme_of(xp, xp.native.max, x, axis, keepdims)


@reduction(accepts="real", primitive=True, widen=False)
def min(xp: Namespace, x: Array, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Return the smallest element over `axis`, or NaN if any is NaN. Ties share the slope equally.

    Parameters
    ----------
    x
        A real array.
    axis
        None for all axes, an int, or a tuple of ints. An empty axis raises ValueError.
    keepdims
        Keep the reduced axes, with length 1.

    Examples
    --------
    >>> po.min(np.array([[1.0, 5.0], [np.nan, 2.0]]), axis=1)
    array([ 1., nan])
    """
    return _extreme_of(xp, xp.native.min, x, axis, keepdims)


for _extreme, _ufunc in ((max, np.maximum), (min, np.minimum)):
    _extreme.defpartials(x=_share_of_ties)
    _extreme.defcheck(_check_not_empty)
    lowering(_extreme)(partial(_in_kernel, _extreme.name))
    # The ufunc itself, since `np.max` costs more than the work on a small array.
    _extreme.implement("numpy")(
        lambda xp, x, axis=None, *, keepdims=False, reduce=_ufunc.reduce: reduce(
            x, axis, None, None, keepdims
        )
    )


@reduction(accepts="any", primitive=True, widen=False)
def all(xp: Namespace, x: Array, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Return whether every element over `axis` is true. That holds if there are none.

    Parameters
    ----------
    x
        An array of any dtype. Whatever is not zero counts as true, NaN included.
    axis
        None for all axes, an int, or a tuple of ints.
    keepdims
        Keep the reduced axes, with length 1.

    Examples
    --------
    >>> po.all(np.array([[1, 2], [0, 3]]), axis=1)
    array([ True, False])
    """
    return xp.native.all(x, axis=axis, keepdims=keepdims)


lowering(all)(partial(_in_kernel, "min"))


@reduction(accepts="any", primitive=True, widen=False)
def any(xp: Namespace, x: Array, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Return whether some element over `axis` is true. That is false if there are none.

    Parameters
    ----------
    x
        An array of any dtype. Whatever is not zero counts as true, NaN included.
    axis
        None for all axes, an int, or a tuple of ints.
    keepdims
        Keep the reduced axes, with length 1.

    Examples
    --------
    >>> po.any(np.array([[0, 2], [0, 0]]), axis=1)
    array([ True, False])
    """
    return xp.native.any(x, axis=axis, keepdims=keepdims)


lowering(any)(partial(_in_kernel, "max"))
