"""Labels, and the totals of the groups that they name."""

from __future__ import annotations

import math
from typing import Any

from portops._core import (
    Array,
    DType,
    Namespace,
    arrangement,
    device_of,
    is_array,
    normalize_axis,
    op,
)
from portops._core.shapes import checked_count
from portops._primitives.indexing.gather import check_indices
from portops._primitives.indexing.subscripts import add_at
from portops._primitives.tools.formats import default_real_dtype


@op(composite=True, widen=False)
def one_hot(
    xp: Namespace, x: Array, /, num_classes: int, *, dtype: DType = None, axis: int = -1
) -> Array:
    """Return 1 where the label `x` equals the position along a new `axis`, and 0 elsewhere.

    A label outside ``[0, num_classes)`` gives all zeros. `dtype` defaults to the library's
    default floating-point type.

    Examples
    --------
    >>> po.one_hot(np.array([2, 0]), 3)
    array([[0., 0., 1.],
           [1., 0., 0.]])
    """
    check_indices(xp, x, "x")
    axis = normalize_axis(axis, x.ndim + 1)
    classes = xp._positions((checked_count(num_classes, "num_classes"), *[1] * (x.ndim - axis)), x)
    dtype = default_real_dtype(xp, device_of(x)) if dtype is None else dtype
    labels = xp.expand_dims(xp.astype(x, classes.dtype, copy=False), axis=axis)
    return xp.astype(labels == classes, dtype)


@arrangement()
def scatter_add(
    xp: Namespace, x: Array, /, indices: Any, updates: Array | complex, *, axis: int = 0
) -> Array:
    """Return a copy of `x` with `updates` added at ``x[indices]``. Repeated indices add up.

    `indices` is an array of integers or any other NumPy index, and applies from `axis` on.
    `updates` broadcast to what it selects. An index out of range is treated as in reading:
    NumPy and PyTorch raise, CuPy wraps it round, and JAX drops its update.

    Examples
    --------
    >>> po.scatter_add(np.zeros(3), np.array([2, 0, 2]), np.array([1.0, 2.0, 4.0]))
    array([2., 0., 5.])
    """
    skipped = [slice(None)] * normalize_axis(axis, max(x.ndim, 1))
    index = (*skipped, *(indices if isinstance(indices, tuple) else (indices,)))
    return add_at(xp, x, index, updates)


def _sum_by_label(xp: Namespace, data: Array, labels: Array, count: int) -> Array:
    """Add up `data` by label, sending those out of range to a spare slot that is cut off."""
    labels = xp.astype(labels, xp._index_dtype(device_of(labels)), copy=False)
    slots = xp.where((labels >= 0) & (labels < count), labels, count)
    if xp._info(data.dtype).kind == "bool":
        data = xp.astype(data, labels.dtype)
    return xp._getitem(xp._ungather(data, slots, 0, count + 1), slice(count))


def _labels_needed(xp: Namespace, labels: Array, name: str, instead: str) -> int:
    """Read `labels`, to find how many there are."""
    if not math.prod(labels.shape):
        return 0
    try:
        low, high = int(xp.min(labels)), int(xp.max(labels))
    except TypeError as error:
        raise TypeError(
            f"under fuse or vmap no shape may depend on data; give {instead}"
        ) from error
    if low < 0:
        raise ValueError(f"{name} must not be negative, got {low}")
    return high + 1


@op(composite=True, widen=False, fusible=False)
def segment_sum(
    xp: Namespace, data: Array, /, segment_ids: Array, num_segments: int | None = None
) -> Array:
    """Return the sum of the rows of `data` that have each id: ``out[k] = sum(data[ids == k])``.

    The ids need not be sorted. Rows with an id outside ``[0, num_segments)`` are left out, and
    have gradient zero. If `num_segments` is None the ids are read to find it, which `fuse` and
    `vmap` cannot do and a GPU must be waited for; a negative id then raises ValueError.

    Examples
    --------
    >>> po.segment_sum(np.array([1.0, 2.0, 4.0]), np.array([1, 0, 1]), 3)
    array([2., 5., 0.])
    """
    check_indices(xp, segment_ids, "segment_ids")
    if not is_array(data):
        raise TypeError(f"data must be an array, got {data!r}")
    if data.shape[: segment_ids.ndim] != segment_ids.shape:
        raise ValueError("the shape of data must begin with that of segment_ids")
    if num_segments is None:
        num_segments = _labels_needed(xp, segment_ids, "segment_ids", "num_segments")
    return _sum_by_label(xp, data, segment_ids, checked_count(num_segments, "num_segments"))


@op(composite=True, widen=False, fusible=False)
def bincount(
    xp: Namespace,
    x: Array,
    /,
    weights: Array | None = None,
    minlength: int = 0,
    *,
    length: int | None = None,
) -> Array:
    """Return how often each integer occurs in the vector `x`, or the sum of its `weights`.

    With `length`, that is the result's length, and values outside ``[0, length)`` are left out.
    Without it `x` is read, which `fuse` and `vmap` cannot do and a GPU must be waited for: the
    length is ``max(max(x) + 1, minlength)``, and a negative value raises ValueError.

    Examples
    --------
    >>> po.bincount(np.array([2, 0, 2]))
    array([1, 0, 2])
    >>> po.bincount(np.array([2, 0, 2]), np.array([0.5, 1.0, 2.0]), length=4)
    array([1. , 0. , 2.5, 0. ])
    """
    check_indices(xp, x, "x")
    if x.ndim != 1:
        raise ValueError(f"x must have one dimension, got {x.ndim}")
    if weights is None:
        weights = xp.ones_like(x, dtype=xp._index_dtype(device_of(x)))
    elif not is_array(weights) or weights.shape != x.shape:
        raise ValueError("weights must be an array with the shape of x")
    minlength = checked_count(minlength, "minlength")
    if length is None:
        length = max(_labels_needed(xp, x, "x", "length"), minlength)
    elif checked_count(length, "length") < minlength:
        raise ValueError(f"length ({length}) must not be less than minlength ({minlength})")
    return _sum_by_label(xp, weights, x, length)
