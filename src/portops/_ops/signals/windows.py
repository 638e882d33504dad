"""Sliding windows."""

from __future__ import annotations

from portops._core import (
    Array,
    Namespace,
    normalize_axis,
    op,
)
from portops._core.shapes import checked_count


@op(composite=True, widen=False)
def sliding_window(xp: Namespace, x: Array, size: int, *, axis: int = -1, step: int = 1) -> Array:
    """Return runs of `size` elements along `axis`: ``out[..., i, j] = x[..., i * step + j]``.

    The windows take the place of `axis`, and their elements lie along a new last axis. The
    result is a copy, not a view. An element's gradient is the sum over the windows that hold it.

    Parameters
    ----------
    x
        An array of any dtype.
    size
        The length of a window, from 0 to the length `n` of the axis.
    axis
        The axis to slide along.
    step
        The distance between windows, at least 1. There are ``(n - size) // step + 1`` of them.

    Examples
    --------
    >>> po.sliding_window(np.arange(5), 3, step=2)
    array([[0, 1, 2],
           [2, 3, 4]])
    """
    axis, size, step = (
        normalize_axis(axis, x.ndim),
        checked_count(size, "size"),
        checked_count(step, "step"),
    )
    length = x.shape[axis]
    if not step:
        raise ValueError("step must be at least 1, got 0")
    if size > length:
        raise ValueError(f"a window of size {size} does not fit in an axis of length {length}")
    starts = xp._positions(((length - size) // step + 1, 1), x) * min(step, length)
    return xp.moveaxis(xp._gather(x, starts + xp._positions((size,), x), axis), axis + 1, -1)
