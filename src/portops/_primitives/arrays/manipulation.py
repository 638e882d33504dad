"""Joining, splitting and rearranging arrays."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, Literal

from portops._core import (
    Array,
    Axes,
    Namespace,
    Shape,
    arrangement,
    device_of,
    exported,
    gives_several,
    linear_op,
    normalize_axes,
    normalize_axis,
    normalize_shape,
    op,
)
from portops._core.shapes import broadcast_shapes as common_shape
from portops._core.shapes import replaced
from portops._core.tracer import Tracer
from portops._graph.lowering import lowering
from portops._graph.placing import joined
from portops._primitives.arrays.creation import as_arrays
from portops._primitives.arrays.views import flattened, sliced, whole_batch
from portops._primitives.indexing.gather import check_indices

#: Where each part starts along an axis, and where the last one ends.
Bounds = tuple[int, ...]


@linear_op(primitive=True, widen=False, fusible=False)
def _concat(xp: Namespace, axis: int, bounds: Bounds, /, *arrays: Array) -> Array:
    return xp.native.concat(arrays, axis=axis)


@_concat.deftranspose("arrays")
def _(g: Array, xp: Namespace, axis: int, bounds: Bounds, position: int) -> Array:
    return sliced(xp, g, axis, slice(bounds[position], bounds[position + 1]))


@_concat.defshape
def _(axis: int, bounds: Bounds, arrays: tuple[Array, ...]) -> Any:
    return replaced(arrays[0].shape, axis, 1, bounds[-1:]), arrays[0].dtype


lowering(_concat)(lambda g, axis, arrays: joined(g, axis, arrays))


@_concat.defbatch
def _(size: int, xp: Namespace, axis: int, bounds: Bounds, arrays: tuple[Array, ...]) -> Array:
    return xp._concat(axis + 1, bounds, *whole_batch(xp, size, *arrays))


@linear_op(widen=False, fusible=False)
def _split(xp: Namespace, x: Array, axis: int, bounds: Bounds, /) -> tuple[Array, ...]:
    """Slices that share one transpose, so that n of them cost one pass backward and not n."""
    return tuple([sliced(xp, x, axis, slice(*pair)) for pair in itertools.pairwise(bounds)])


_split.shares_memory = True
_split.deftranspose("x")(lambda g, xp, axis, bounds: xp._concat(axis, bounds, *g))


def split_at(xp: Namespace, x: Array, axis: int, bounds: Bounds) -> tuple[Array, ...]:
    """Return views of `x` between `bounds`, which ascend from 0 to the length of `axis`."""
    indices = [(*[slice(None)] * axis, slice(*pair)) for pair in itertools.pairwise(bounds)]
    if len(indices) < 2:
        return tuple(xp._getitem(x, index) for index in indices)
    parts = xp._split(x, axis, bounds)
    if isinstance(x, Tracer):
        for part, index in zip(parts, indices, strict=True):
            part._share_memory(x, index)
    return parts


def of_one_dtype(xp: Namespace, arrays: Sequence[Array]) -> list[Array]:
    """Return arrays and numbers as arrays of the dtype that they promote to."""
    if not arrays:
        raise ValueError("there must be at least one array")
    lifted = as_arrays(xp, arrays)
    if len({x.dtype for x in lifted}) == 1:
        return lifted
    dtype = xp.result_type(*arrays)
    return [x if x.dtype == dtype else xp.astype(x, dtype) for x in lifted]


@arrangement()
def concat(xp: Namespace, arrays: Sequence[Array], /, *, axis: int | None = 0) -> Array:
    """Join `arrays` along an axis that they have.

    Parameters
    ----------
    arrays
        A list or a tuple of arrays, whose other axes must agree. Their dtypes are promoted.
    axis
        The axis to join along, or None to flatten the arrays first.

    Examples
    --------
    >>> po.concat([np.array([[1, 2]]), np.array([[3]])], axis=1)
    array([[1, 2, 3]])
    """
    arrays = of_one_dtype(xp, arrays)
    if axis is None:
        arrays, axis = [flattened(xp, x) for x in arrays], 0
    first = tuple(arrays[0].shape)
    axis = normalize_axis(axis, len(first))
    for x in arrays:
        if x.ndim != len(first) or replaced(x.shape, axis, 1, (first[axis],)) != first:
            raise ValueError(f"shapes {first} and {tuple(x.shape)} differ beside axis {axis}")
    return xp._concat(axis, (0, *itertools.accumulate(x.shape[axis] for x in arrays)), *arrays)


@arrangement()
def stack(xp: Namespace, arrays: Sequence[Array], /, *, axis: int = 0) -> Array:
    """Join `arrays`, which have one shape, along a new axis.

    Parameters
    ----------
    arrays
        A list or a tuple of arrays, whose dtypes are promoted. A number counts as a 0-d array.
    axis
        Where the new axis stands in the result.

    Examples
    --------
    >>> po.stack([np.array([1, 2]), np.array([3, 4])], axis=1)
    array([[1, 3],
           [2, 4]])
    """
    arrays = of_one_dtype(xp, arrays)
    first = tuple(arrays[0].shape)
    axis = normalize_axis(axis, len(first) + 1)
    for x in arrays:
        if x.shape != first:
            raise ValueError(f"the arrays must have one shape, got {first} and {tuple(x.shape)}")
    layers = [xp.reshape(x, replaced(first, axis, 0, (1,))) for x in arrays]
    return xp._concat(axis, tuple(range(len(arrays) + 1)), *layers)


@gives_several
@arrangement(view=True)
def unstack(xp: Namespace, x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    """Return the slices of `x` along `axis`, as a tuple of views without that axis.

    The gradient through all of them takes one pass over `x`, not one for each.

    Parameters
    ----------
    x
        An array with at least one axis.
    axis
        The axis to take apart.

    Examples
    --------
    >>> po.unstack(np.array([[1, 2], [3, 4]]), axis=1)
    (array([1, 3]), array([2, 4]))
    """
    axis = normalize_axis(axis, x.ndim)
    layers = split_at(xp, x, axis, tuple(range(x.shape[axis] + 1)))
    return tuple([xp._getitem(layer, (*[slice(None)] * axis, 0, ...)) for layer in layers])


def _indexed(xp: Namespace, x: Array, ndim: int, axes: tuple[int, ...], item: Any) -> Array:
    """Index with `item` at `axes`, which gives a view that follows writes."""
    return xp._getitem(x, (*[item if axis in axes else slice(None) for axis in range(ndim)], ...))


class _AxisError(ValueError, IndexError):
    """A bad axis is a ValueError here, but the standard asks `expand_dims` for an IndexError."""


@arrangement(view=True)
def expand_dims(xp: Namespace, x: Array, /, axis: int | tuple[int, ...] = 0) -> Array:
    """Return a view of `x` with new axes of length 1.

    Parameters
    ----------
    x
        An array.
    axis
        Where the new axes stand in the result: an int, or a tuple of ints.

    Examples
    --------
    >>> po.expand_dims(np.ones((2, 3)), axis=(0, -1)).shape
    (1, 2, 3, 1)
    """
    added = axis if isinstance(axis, tuple) else (axis,)
    ndim = x.ndim + len(added)
    try:
        axes = normalize_axes(added, ndim)
    except ValueError as error:
        raise _AxisError(*error.args) from None
    return _indexed(xp, x, ndim, axes, None)


@arrangement(view=True)
def squeeze(xp: Namespace, x: Array, /, axis: int | tuple[int, ...]) -> Array:
    """Return a view of `x` without some axes of length 1.

    Parameters
    ----------
    x
        An array.
    axis
        The axes to drop: an int, or a tuple of ints. Any other length raises ValueError.

    Examples
    --------
    >>> po.squeeze(np.ones((1, 3, 1)), axis=0).shape
    (3, 1)
    """
    axes = normalize_axes(axis if isinstance(axis, tuple) else (axis,), x.ndim)
    for each in axes:
        if x.shape[each] != 1:
            raise ValueError(f"axis {each} has length {x.shape[each]}, not 1")
    return _indexed(xp, x, x.ndim, axes, 0)


@arrangement(view=True)
def flip(xp: Namespace, x: Array, /, *, axis: Axes = None) -> Array:
    """Return `x` reversed along `axis`.

    Parameters
    ----------
    x
        An array. The result is a view of it, where the library allows.
    axis
        None for all axes, an int, or a tuple of ints.

    Examples
    --------
    >>> po.flip(np.array([[1, 2], [3, 4]]), axis=1)
    array([[2, 1],
           [4, 3]])
    """
    return _indexed(xp, x, x.ndim, normalize_axes(axis, x.ndim), slice(None, None, -1))


@arrangement(view=True)
def moveaxis(
    xp: Namespace, x: Array, source: int | tuple[int, ...], destination: int | tuple[int, ...], /
) -> Array:
    """Return `x` with the axes `source` at `destination`, and the others in their order.

    Parameters
    ----------
    x
        An array, of which the result is a view.
    source, destination
        The axes to move, and their places in the result: two ints, or two tuples of one length.

    Examples
    --------
    >>> po.moveaxis(np.ones((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    sources = normalize_axes(source, x.ndim, "source")
    targets = normalize_axes(destination, x.ndim, "destination")
    if len(sources) != len(targets):
        raise ValueError(f"source {source} and destination {destination} differ in length")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for target, axis in sorted(zip(targets, sources, strict=True)):
        order.insert(target, axis)
    return xp.permute_dims(x, tuple(order))


@op(composite=True, widen=False, fusible=False)
def roll(xp: Namespace, x: Array, /, shift: int | tuple[int, ...], *, axis: Axes = None) -> Array:
    """Shift the elements along `axis`. Those that leave at one end come back at the other.

    Parameters
    ----------
    x
        An array.
    shift
        How many places to move towards the end, or towards the start if negative. An int serves
        every axis, and a tuple has an entry for each.
    axis
        An int or a tuple of ints. None shifts the flattened array, and restores its shape.

    Examples
    --------
    >>> po.roll(np.array([1, 2, 3, 4]), 1)
    array([4, 1, 2, 3])
    """
    if axis is None:
        return xp.reshape(xp.roll(flattened(xp, x), shift, axis=0), tuple(x.shape))
    axes = axis if isinstance(axis, tuple) else (axis,)
    shifts = shift if isinstance(shift, tuple) else (shift,) * len(axes)
    if len(shifts) != len(axes):
        raise ValueError(f"shift {shift} and axis {axis} differ in length")
    for steps, each in zip(shifts, axes, strict=True):
        each = normalize_axis(each, x.ndim)
        size = x.shape[each]
        head, tail = xp._split(x, each, (0, -operator.index(steps) % max(size, 1), size))
        x = xp.concat((tail, head), axis=each)
    return x if axes else xp.astype(x, x.dtype)


def _copies(xp: Namespace, x: Array, outer: Shape, inner: Shape) -> Array:
    """Repeat each axis whole `outer` times, and each element along it `inner` times."""
    padded = (*[1] * (len(outer) - x.ndim), *x.shape)
    triples = list(zip(outer, padded, inner, strict=True))
    # Axes of length 1 are left out, since libraries limit the rank.
    pairs = [
        (size if part == 1 else 1, size)
        for triple in triples
        for part, size in enumerate(triple)
        if size != 1
    ]
    spread = xp.reshape(x, tuple(own for own, _ in pairs))
    spread = xp.broadcast_to(spread, tuple(size for _, size in pairs))
    return xp.reshape(spread, tuple(map(math.prod, triples)), copy=True)


@op(composite=True, widen=False, fusible=False)
def tile(xp: Namespace, x: Array, repetitions: tuple[int, ...], /) -> Array:
    """Return `x` laid side by side, `repetitions` times along each of the last axes.

    Parameters
    ----------
    x
        The array to copy. It gains leading axes if it has fewer than `repetitions` has entries.
    repetitions
        A tuple of counts, none negative. The last one is for the last axis.

    Examples
    --------
    >>> po.tile(np.array([1, 2]), (2, 2))
    array([[1, 2, 1, 2],
           [1, 2, 1, 2]])
    """
    counts = normalize_shape(repetitions)
    if min(counts, default=0) < 0:
        raise ValueError(f"repetitions must not be negative, got {repetitions}")
    counts = (*[1] * (x.ndim - len(counts)), *counts)
    return _copies(xp, x, counts, (1,) * len(counts))


@op(composite=True, widen=False, fusible=False)
def repeat(xp: Namespace, x: Array, repeats: int | Array, /, *, axis: int | None = None) -> Array:
    """Repeat each element along `axis`. The gradients of an element's copies add up.

    Parameters
    ----------
    x
        An array.
    repeats
        An int, or an integer array with a count for each element along `axis`. An array decides the
        shape of the result, so under `fuse` and `vmap` it must be a constant.
    axis
        The axis to lengthen, or None to flatten `x` first.

    Examples
    --------
    >>> po.repeat(np.array([7, 8, 9]), np.array([2, 0, 1]))
    array([7, 7, 9])
    """
    if axis is None:
        x, axis = flattened(xp, x), 0
    axis, ones = normalize_axis(axis, x.ndim), (1,) * x.ndim
    if isinstance(repeats, int):
        return _copies(xp, x, ones, replaced(ones, axis, 1, (repeats,)))
    return xp._gather(x, xp._repeated_positions(xp.broadcast_to(repeats, (x.shape[axis],))), axis)


@repeat.defcheck
def _(xp: Namespace, repeats: Any) -> None:
    if type(repeats) is not int:
        check_indices(xp, repeats, "repeats")
    elif repeats < 0:
        raise ValueError(f"repeats must not be negative, got {repeats}")


@repeat.implement("numpy")
def _(x: Array, repeats: Any, /, *, axis: int | None = None) -> Array:
    counts = repeats if type(repeats) is int else repeats.astype("int64")
    return x.repeat(counts, axis if axis is None else normalize_axis(axis, x.ndim))


@exported("broadcast_shapes")
def broadcast_shapes(*shapes: Shape) -> Shape:
    """Return the shape to which all the given shapes broadcast.

    Parameters
    ----------
    *shapes
        Tuples of ints, lined up at their ends. Lengths that meet must be equal or 1; otherwise it
        raises ValueError.

    Examples
    --------
    >>> po.broadcast_shapes((5, 1, 3), (4, 1))
    (5, 4, 3)
    """
    return common_shape(*map(normalize_shape, shapes))


@gives_several
@arrangement(view=True)
def broadcast_arrays(xp: Namespace, /, *arrays: Array) -> tuple[Array, ...]:
    """Return `arrays` broadcast to one shape, without copying.

    Parameters
    ----------
    *arrays
        Arrays whose shapes broadcast. Each keeps its dtype.

    Examples
    --------
    >>> [x.shape for x in po.broadcast_arrays(np.ones((2, 1)), np.ones(3))]
    [(2, 3), (2, 3)]
    """
    shape = broadcast_shapes(*[x.shape for x in arrays])
    return tuple([x if x.shape == shape else xp.broadcast_to(x, shape) for x in arrays])


@gives_several
@arrangement()
def meshgrid(
    xp: Namespace, /, *arrays: Array, indexing: Literal["xy", "ij"] = "xy"
) -> tuple[Array, ...]:
    """Return the coordinates of each point of the grid whose axes are `arrays`.

    Parameters
    ----------
    *arrays
        Vectors, each with the coordinates along one axis.
    indexing
        With "ij", vector ``i`` runs along axis ``i`` of the results. "xy" swaps the first two axes,
        so that x runs along each row.

    Examples
    --------
    >>> x, y = po.meshgrid(np.array([1, 2, 3]), np.array([7, 8]))
    >>> x.tolist(), y.tolist()
    ([[1, 2, 3], [1, 2, 3]], [[7, 7, 7], [8, 8, 8]])
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', got {indexing!r}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    lines = [
        xp.reshape(x, replaced((1,) * len(axes), axis, 1, (math.prod(x.shape),)))
        for x, axis in zip(arrays, axes, strict=True)
    ]
    return tuple([xp.astype(grid, grid.dtype) for grid in xp.broadcast_arrays(*lines)])


def _diagonal_numbers(xp: Namespace, x: Array) -> Array:
    if x.ndim < 2:
        raise ValueError(f"x must have at least 2 dimensions, got {x.ndim}")
    return xp._positions((x.shape[-1],), x) - xp._positions((x.shape[-2], 1), x)


def _keep(xp: Namespace, condition: Array, x: Array) -> Array:
    return xp.where(condition, x, xp.zeros((), dtype=x.dtype, device=device_of(x)))


@op(composite=True, widen=False)
def tril(xp: Namespace, x: Array, /, *, k: int = 0) -> Array:
    """Return `x` with zeros above the `k`-th diagonal of each matrix.

    Parameters
    ----------
    x
        Matrices of shape ``(..., m, n)``.
    k
        The highest diagonal to keep: 0 is the main one, and a positive `k` is above it.

    Examples
    --------
    >>> po.tril(np.array([[1, 2], [3, 4]]))
    array([[1, 0],
           [3, 4]])
    """
    return _keep(xp, _diagonal_numbers(xp, x) <= operator.index(k), x)


@op(composite=True, widen=False)
def triu(xp: Namespace, x: Array, /, *, k: int = 0) -> Array:
    """Return `x` with zeros below the `k`-th diagonal of each matrix.

    Parameters
    ----------
    x
        Matrices of shape ``(..., m, n)``.
    k
        The lowest diagonal to keep: 0 is the main one, and a positive `k` is above it.

    Examples
    --------
    >>> po.triu(np.array([[1, 2, 3], [4, 5, 6]]), k=1)
    array([[0, 2, 3],
           [0, 0, 6]])
    """
    return _keep(xp, _diagonal_numbers(xp, x) >= operator.index(k), x)
