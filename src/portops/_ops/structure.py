"""Splitting, padding, windows, and adding up by index."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from portops._core import (
    Array,
    DType,
    Namespace,
    arrangement,
    device_of,
    gives_several,
    is_array,
    is_scalar,
    normalize_axis,
    op,
)
from portops._primitives.formats import default_real_dtype
from portops._primitives.gather import check_indices
from portops._primitives.indexing import add_at
from portops._primitives.manipulation import split_at


def _count(value: Any, name: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an int, got {value!r}")
    if operator.index(value) < 0:
        raise ValueError(f"{name} must not be negative, got {value}")
    return operator.index(value)


@gives_several
@arrangement(view=True)
def split(
    xp: Namespace, x: Array, /, indices_or_sections: int | Sequence[int], axis: int = 0
) -> tuple[Array, ...]:
    """Cut `x` along `axis` into views: a number of equal parts, or at the given indices.

    As in NumPy, indices ``[i, j]`` give ``x[:i]``, ``x[i:j]`` and ``x[j:]``. A part that goes
    unused has gradient zero.

    Examples
    --------
    >>> po.split(np.arange(4.0), 2)
    (array([0., 1.]), array([2., 3.]))
    >>> po.split(np.arange(4.0), [1])
    (array([0.]), array([1., 2., 3.]))
    """
    axis = normalize_axis(axis, x.ndim)
    given: Any = indices_or_sections
    size = x.shape[axis]
    if isinstance(given, Sequence) or getattr(given, "ndim", 0) > 0:
        cuts = [slice(operator.index(cut)).indices(size)[1] for cut in given]
    else:
        sections = _count(given, "indices_or_sections")
        if not sections or size % sections:
            raise ValueError(f"an axis of length {size} has no {sections} equal parts")
        cuts = [part * (size // sections) for part in range(1, sections)]
    bounds = (0, *cuts, size)
    if cuts == sorted(cuts):
        return split_at(xp, x, axis, bounds)
    before = [slice(None)] * axis
    return tuple(xp._getitem(x, (*before, slice(*pair))) for pair in itertools.pairwise(bounds))


def _pad_widths(pad_width: Any, ndim: int) -> list[tuple[int, int]]:
    try:
        table = np.broadcast_to(np.asarray(pad_width, dtype=object), (ndim, 2))
    except ValueError:
        raise ValueError(
            f"pad_width must be an int, a pair, or a pair for each of {ndim} axes; got {pad_width}"
        ) from None
    return [(_count(before, "pad_width"), _count(after, "pad_width")) for before, after in table]


def _pad_sources(xp: Namespace, places: Array, size: int, mode: str) -> Array:
    """Return which element is repeated at each of `places`, which lie outside the axis."""
    if mode == "edge" or size == 1:
        return xp.clip(places, 0, size - 1)
    if mode == "wrap":
        return places % size
    folded = places % (2 * size - 2)
    return xp.minimum(folded, 2 * size - 2 - folded)


@op(composite=True, widen=False, fusible=False)
def pad(
    xp: Namespace,
    x: Array,
    /,
    pad_width: int | tuple[int, int] | Sequence[tuple[int, int]],
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
    *,
    constant_values: Array | complex = 0,
) -> Array:
    """Extend each axis of `x` at both ends, as NumPy's ``pad`` does.

    `pad_width` is one width, a ``(before, after)`` pair, or a pair for each axis. The new
    elements are `constant_values` (a number, or a 0-d array, which has a derivative), copies of
    the ``"edge"``, a mirror image that does not repeat the edge (``"reflect"``), or those from
    the other end (``"wrap"``). An element's gradient is the sum over all its copies.

    Examples
    --------
    >>> po.pad(np.array([1, 2, 3]), (2, 1))
    array([0, 0, 1, 2, 3, 0])
    >>> po.pad(np.array([1, 2, 3]), (2, 1), "reflect")
    array([3, 2, 1, 2, 3, 2])
    """
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise ValueError(f"mode must be 'constant', 'edge', 'reflect' or 'wrap', got {mode!r}")
    widths = _pad_widths(pad_width, x.ndim)
    if mode == "constant" or not any(map(sum, widths)):
        return _pad_constant(xp, x, widths, constant_values)
    for axis, (size, (before, after)) in enumerate(zip(x.shape, widths, strict=True)):
        if before or after:
            if not size:
                raise ValueError(f"axis {axis} is empty, so mode {mode!r} has nothing to repeat")
            margins = (xp._positions((before,), x) - before, xp._positions((after,), x) + size)
            head, tail = (xp._gather(x, _pad_sources(xp, at, size, mode), axis) for at in margins)
            x = xp.concat((head, x, tail), axis=axis)
    return x


def _pad_constant(xp: Namespace, x: Array, widths: list[tuple[int, int]], value: Any) -> Array:
    if not is_scalar(value) and value.ndim:
        raise ValueError(f"constant_values must be one value, got shape {tuple(value.shape)}")
    pairs = list(zip(x.shape, widths, strict=True))
    shape = tuple(before + size + after for size, (before, after) in pairs)
    inside = tuple(slice(before, before + size) for size, (before, _) in pairs)
    fill = xp.full((), value, dtype=x.dtype, device=device_of(x))
    return xp._setitem(xp.broadcast_to(fill, shape), inside, x)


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
    axis, size, step = normalize_axis(axis, x.ndim), _count(size, "size"), _count(step, "step")
    length = x.shape[axis]
    if not step:
        raise ValueError("step must be at least 1, got 0")
    if size > length:
        raise ValueError(f"a window of size {size} does not fit in an axis of length {length}")
    starts = xp._positions(((length - size) // step + 1, 1), x) * min(step, length)
    return xp.moveaxis(xp._gather(x, starts + xp._positions((size,), x), axis), axis + 1, -1)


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
    classes = xp._positions((_count(num_classes, "num_classes"), *[1] * (x.ndim - axis)), x)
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
    return _sum_by_label(xp, data, segment_ids, _count(num_segments, "num_segments"))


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
    minlength = _count(minlength, "minlength")
    if length is None:
        length = max(_labels_needed(xp, x, "x", "length"), minlength)
    elif _count(length, "length") < minlength:
        raise ValueError(f"length ({length}) must not be less than minlength ({minlength})")
    return _sum_by_label(xp, weights, x, length)
