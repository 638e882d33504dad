"""Groups: labels, and the totals of the rows that have each."""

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

    Parameters
    ----------
    x
        Integer labels. One outside ``[0, num_classes)`` gives all zeros.
    num_classes
        The length of the new axis.
    dtype
        That of the result; by default, the library's default floating-point type.
    axis
        Where the new axis stands in the result.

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

    Parameters
    ----------
    x
        The array to add to. It is not changed.
    indices
        An array of integers, or any other NumPy index. An index out of range is treated as in
        reading: NumPy and PyTorch raise, CuPy wraps it round, and JAX drops its update.
    updates
        An array or a number, which broadcasts to the shape that `indices` select.
    axis
        The first axis that `indices` apply to.

    Examples
    --------
    >>> po.scatter_add(np.zeros(3), np.array([2, 0, 2]), np.array([1.0, 2.0, 4.0]))
    array([2., 0., 5.])
    """
    skipped = [slice(None)] * normalize_axis(axis, max(x.ndim, 1))
    index = (*skipped, *(indices if isinstance(indices, tuple) else (indices,)))
    return add_at(xp, x, index, updates)


def slots_of(xp: Namespace, labels: Array, count: int) -> Array:
    """Return `labels` as indices. Those out of range become `count`: a spare slot to cut off."""
    labels = xp.astype(labels, xp._index_dtype(device_of(labels)), copy=False)
    return xp.where((labels >= 0) & (labels < count), labels, count)


def _sum_by_label(xp: Namespace, data: Array, labels: Array, count: int) -> Array:
    slots = slots_of(xp, labels, count)
    if xp._info(data.dtype).kind == "bool":
        data = xp.astype(data, slots.dtype)
    return xp._getitem(xp._ungather(data, slots, 0, count + 1), slice(count))


def _labels_needed(xp: Namespace, labels: Array, name: str, instead: str) -> int:
    """Return the largest label plus 1. Errors call the labels `name`, and ask for `instead`."""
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


def checked_segment_count(xp: Namespace, data: Array, ids: Array, count: int | None) -> int:
    """Check the arguments of `segment_sum` or `segment_max`, and return the number of segments."""
    check_indices(xp, ids, "segment_ids")
    if not is_array(data):
        raise TypeError(f"data must be an array, got {data!r}")
    if data.shape[: ids.ndim] != ids.shape:
        raise ValueError(
            f"the shape of data must begin with that of segment_ids, "
            f"got {tuple(data.shape)} and {tuple(ids.shape)}"
        )
    if count is None:
        return _labels_needed(xp, ids, "segment_ids", "num_segments")
    return checked_count(count, "num_segments")


@op(composite=True, widen=False, fusible=False)
def segment_sum(
    xp: Namespace, data: Array, /, segment_ids: Array, num_segments: int | None = None
) -> Array:
    """Return the sum of the rows of `data` that have each id: ``out[k] = sum(data[ids == k])``.

    Parameters
    ----------
    data
        An array whose shape begins with that of `segment_ids`. Booleans are counted.
    segment_ids
        Integers, in any order. Rows with an id outside ``[0, num_segments)`` are left out, and
        have gradient zero.
    num_segments
        The length of the result. If it is None the ids are read to find it, which `fuse` and
        `vmap` cannot do and a GPU must be waited for; a negative id then raises ValueError.

    Examples
    --------
    >>> po.segment_sum(np.array([1.0, 2.0, 4.0]), np.array([1, 0, 1]), 3)
    array([2., 5., 0.])
    """
    count = checked_segment_count(xp, data, segment_ids, num_segments)
    return _sum_by_label(xp, data, segment_ids, count)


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

    Parameters
    ----------
    x
        A vector of integers.
    weights
        What each element adds, in the shape of `x`; by default 1. The result is linear in them.
    minlength
        The least length of the result.
    length
        The length of the result; values outside ``[0, length)`` are left out. If it is None `x`
        is read, which `fuse` and `vmap` cannot do and a GPU must be waited for: the length is
        then ``max(max(x) + 1, minlength)``, and a negative value raises ValueError.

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
