"""Order statistics: the largest few elements of each line."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from portops._core import Array, Namespace, gives_several, is_array, normalize_axis, op
from portops._core.shapes import checked_count

# In a shorter line, sorting all of it is as quick as selecting first.
_SHORT_LINE = 32


class TopK(NamedTuple):
    values: Array
    indices: Array


@op(primitive=True, widen=False, fusible=False)
def _top_indices(xp: Namespace, x: Array, k: int, /) -> Array:
    """Return where the `k` largest elements are along the last axis, the largest first."""
    # Libraries agree on where NaN goes only in an ascending sort.
    order = xp.argsort(xp.flip(x, axis=-1))
    return (x.shape[-1] - 1) - xp.flip(order[..., x.shape[-1] - k :], axis=-1)


@_top_indices.implement("numpy")
def _(xp: Namespace, x: Array, k: int, /) -> Array:
    length = x.shape[-1]
    if length < max(_SHORT_LINE, 2 * k) or x.dtype.kind not in "fiu":
        return _top_indices.forward(xp, x, k)
    least = np.partition(x, length - k)[..., length - k, None]
    found = np.flatnonzero(~(x < least))  # with every NaN, and so k or more in each line
    if found.size > k * least.size:  # of those that tie for the last place, take the first
        is_nan, ends_in_nan = np.isnan(x), np.isnan(least)
        above, ties = (x > least) | (is_nan & ~ends_in_nan), (x == least) | (is_nan & ends_in_nan)
        room = k - np.count_nonzero(above, axis=-1, keepdims=True)
        found = np.flatnonzero(above | (ties & (ties.cumsum(-1) <= room)))
    found = (found % length).reshape(*x.shape[:-1], k)
    order = _top_indices.forward(xp, np.take_along_axis(x, found, -1), k)
    return np.take_along_axis(found, order, -1)


_top_indices.defshape(lambda xp, x, k: ((*x.shape[:-1], k), xp._index_dtype()))
_top_indices.defbatch(lambda size, x, k: _top_indices(x, k))


@gives_several
@op(accepts="real", composite=True, widen=False, fusible=False)
def top_k(xp: Namespace, x: Array, /, k: int, *, axis: int = -1) -> TopK:
    """Return the `values` and the `indices` of the `k` largest elements along `axis`.

    The largest comes first. Of equal elements, that with the lower index comes first, and NaN
    counts as larger than any number. Each value has slope 1 in the element that it came from.

    Parameters
    ----------
    x
        Real numbers, integers or booleans.
    k
        How many to take from each line, from 0 to its length.
    axis
        The axis of the lines. In both results its length is `k`.

    Examples
    --------
    >>> po.top_k(np.array([1.0, 7.0, 3.0, 7.0]), 3)
    TopK(values=array([7., 7., 3.]), indices=array([1, 3, 2]))
    """
    if not is_array(x):
        raise TypeError(f"x must be an array, got {x!r}")
    axis, k = normalize_axis(axis, x.ndim), checked_count(k, "k")
    if k > x.shape[axis]:
        raise ValueError(f"k is {k}, but axis {axis} has only {x.shape[axis]} elements")
    lines = xp.moveaxis(x, axis, -1)
    if k == 0 or 0 in x.shape:
        values = xp.moveaxis(lines[..., :k], -1, axis)
        return TopK(xp.astype(values, x.dtype), xp._positions(tuple(values.shape), x))
    found = xp.argmax(lines, axis=-1, keepdims=True) if k == 1 else xp._top_indices(lines, k)
    indices = xp.moveaxis(found, -1, axis)
    return TopK(xp.take_along_axis(x, indices, axis=axis), indices)
