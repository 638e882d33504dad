"""Reshaping, permuting and broadcasting.

These three and `_slice` only change how an array is indexed, so kernels fold them into their
addressing. The two primitives that write through slices, `_unslice` and `_set_slice`, are here too.
"""

from __future__ import annotations

import math

import numpy as np

from portops._core import (
    Array,
    DType,
    Namespace,
    Shape,
    device_of,
    linear_op,
    normalize_shape,
)
from portops._core.aliasing import permuted, reshaped
from portops._core.builtin import link
from portops._core.dtypes import Spec
from portops._core.shapes import inverse_order, resolve_broadcast, resolve_order, resolve_shape
from portops._graph.graph import Graph, Node
from portops._graph.lowering import lowering, require_held
from portops._graph.placing import assigned

#: One range of indices for each axis.
Ranges = tuple[range, ...]


@linear_op(primitive=True, view=lambda copy: not copy)
def reshape(xp: Namespace, x: Array, /, shape: Shape, *, copy: bool | None = None) -> Array:
    """Return the elements of `x`, in row-major order, in a new shape.

    Parameters
    ----------
    x
        An array.
    shape
        A tuple of lengths whose product is the size of `x`. One may be -1, to be worked out.
    copy
        True always copies, and None only if it must. False asks for a view, and on NumPy raises
        ValueError if there can be none.

    Examples
    --------
    >>> po.reshape(np.arange(6), (2, -1))
    array([[0, 1, 2],
           [3, 4, 5]])
    """
    return xp.native.reshape(x, shape, copy=copy)


@reshape.implement("numpy")
def _(xp: Namespace, x: Array, /, shape: Shape, *, copy: bool | None = None) -> Array:
    return x.reshape(shape) if copy is None else xp.native.reshape(x, shape, copy=copy)


@reshape.implement("torch", "jax", "cupy")
def _(xp: Namespace, x: Array, /, shape: Shape, *, copy: bool | None = None) -> Array:
    result = xp.native.reshape(x, resolve_shape(shape, math.prod(x.shape)))
    return xp.astype(result, x.dtype, copy=True) if copy else result


@reshape.implement("dask")
def _(xp: Namespace, x: Array, /, shape: Shape, *, copy: bool | None = None) -> Array:
    shape = resolve_shape(shape, x.size)
    if not x.size:
        return xp.zeros(shape, dtype=x.dtype)
    try:
        result = x.reshape(shape)
    except NotImplementedError:  # it can merge axes or split them, but not both in one step
        result = x.reshape(-1).reshape(shape)
    return result.copy() if copy else result


reshape.deftranspose("x")(lambda g, xp, x_shape: xp.reshape(g, x_shape))
reshape.defshape(lambda x, shape: (resolve_shape(shape, x.size), x.dtype))
lowering(reshape, computes=False)(lambda g, x, out: g.reshape(x, out.shape))
link(reshape)(reshaped)


@reshape.defbatch
def _(size: int, xp: Namespace, x: Array, shape: Shape) -> Array:
    return xp.reshape(x, (size, *resolve_shape(shape, math.prod(x.shape[1:]))))


def flattened(xp: Namespace, x: Array) -> Array:
    """Return the elements of `x` as a vector."""
    return xp.reshape(x, (math.prod(x.shape),))


@linear_op(primitive=True, view=True)
def permute_dims(xp: Namespace, x: Array, /, axes: tuple[int, ...]) -> Array:
    """Return `x` with its axes in the order `axes`.

    Parameters
    ----------
    x
        An array, of which the result is a view.
    axes
        Each axis of `x` once. Axis ``i`` of the result is axis ``axes[i]`` of `x`.

    Examples
    --------
    >>> po.permute_dims(np.ones((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    return xp.native.permute_dims(x, resolve_order(axes, x.ndim))


@permute_dims.defshape
def _(x: Array, axes: tuple[int, ...]) -> tuple[Shape, DType]:
    return tuple([x.shape[axis] for axis in resolve_order(axes, x.ndim)]), x.dtype


@lowering(permute_dims, computes=False)
def _(g: Graph, x: Node, axes: tuple[int, ...]) -> Node:
    return g.permute(x, resolve_order(axes, len(x.shape)))


link(permute_dims)(lambda base, view, axes: permuted(axes))


@permute_dims.deftranspose("x")
def _(g: Array, xp: Namespace, axes: tuple[int, ...]) -> Array:
    return xp.permute_dims(g, inverse_order(resolve_order(axes, g.ndim)))


@permute_dims.defbatch
def _(size: int, xp: Namespace, x: Array, axes: tuple[int, ...]) -> Array:
    return xp.permute_dims(x, (0, *[axis + 1 for axis in resolve_order(axes, x.ndim - 1)]))


@linear_op(primitive=True, view=True)
def broadcast_to(xp: Namespace, x: Array, /, shape: Shape) -> Array:
    """Return `x` repeated to `shape`, without copying.

    Parameters
    ----------
    x
        An array. Its gradient is summed over the copies.
    shape
        The shape of the result. It may add leading axes, and lengthen those of length 1.

    Examples
    --------
    >>> po.broadcast_to(np.array([1, 2, 3]), (2, 3))
    array([[1, 2, 3],
           [1, 2, 3]])
    """
    return xp.native.broadcast_to(x, resolve_broadcast(tuple(x.shape), shape))


broadcast_to.deftranspose("x")(lambda g: g)
broadcast_to.defshape(lambda x, shape: (resolve_broadcast(x.shape, shape), x.dtype))
lowering(broadcast_to, computes=False)(lambda g, x, out: g.broadcast(x, out.shape))


@broadcast_to.defbatch
def _(size: int, xp: Namespace, x: Array, shape: Shape) -> Array:
    shape = normalize_shape(shape)
    padded = (size, *[1] * (len(shape) + 1 - x.ndim), *x.shape[1:])
    return xp.broadcast_to(xp.reshape(x, padded), (size, *shape))


def _as_slice(picked: range) -> slice:
    if not picked:
        return slice(0, 0)
    stop = picked[-1] + (1 if picked.step > 0 else -1)
    return slice(picked.start, stop if stop >= 0 else None, picked.step)


def as_slices(ranges: Ranges) -> tuple[slice, ...]:
    """Return the slices that pick `ranges`, with every bound inside its axis."""
    return tuple(map(_as_slice, ranges))


def with_shape(xp: Namespace, x: Array, shape: Shape) -> Array:
    """Reshape `x`, unless it has that shape."""
    return x if x.shape == shape else xp.reshape(x, shape)


def sliced(xp: Namespace, x: Array, axis: int, part: slice) -> Array:
    """Return a slice of one axis."""
    ranges = tuple(map(range, x.shape))
    return xp._slice(x, (*ranges[:axis], ranges[axis][part], *ranges[axis + 1 :]))


def zero_padded(xp: Namespace, x: Array, shape: Shape) -> Array:
    """Extend each axis of `x` with zeros, to `shape`."""
    return x if x.shape == shape else xp._unslice(x, tuple(map(range, x.shape)), tuple(shape))


def whole_batch(xp: Namespace, size: int, *arrays: Array) -> list[Array]:
    """In a batching rule, repeat those arrays that are not mapped to the batch's `size`."""
    return [xp.broadcast_to(each, (size, *each.shape[1:])) for each in arrays]


def _ascending(xp: Namespace, x: Array, ranges: Ranges) -> tuple[Array, tuple[slice, ...]]:
    """Flip `x` where `ranges` descend, and return slices that do not."""
    axes = tuple(axis for axis, picked in enumerate(ranges) if picked.step < 0)
    slices = as_slices(tuple(picked[::-1] if picked.step < 0 else picked for picked in ranges))
    return xp.native.flip(x, axis=axes) if axes else x, slices


@linear_op(primitive=True, view=True)
def _slice(xp: Namespace, x: Array, ranges: Ranges, /) -> Array:
    return x[as_slices(ranges)] if ranges else x


@_slice.implement("torch")  # it has no negative steps
def _(xp: Namespace, x: Array, ranges: Ranges, /) -> Array:
    slices = as_slices(tuple(picked[::-1] if picked.step < 0 else picked for picked in ranges))
    return _ascending(xp, x[slices], ranges)[0]


@linear_op(primitive=True, widen=False, fusible=False)
def _unslice(xp: Namespace, x: Array, ranges: Ranges, shape: Shape, /) -> Array:
    """Return zeros of `shape`, with `x` at `ranges`."""
    result = xp.zeros(shape, dtype=x.dtype, device=device_of(x))
    result[as_slices(ranges)] = x
    return result


@_unslice.implement("numpy")  # its zeros cost nothing until they are touched
def _(x: Array, ranges: Ranges, shape: Shape, /) -> Array:
    result = np.zeros(shape, x.dtype)
    result[as_slices(ranges)] = x
    return result


@_unslice.implement("torch", "jax", "dask")
def _(xp: Namespace, x: Array, ranges: Ranges, shape: Shape, /) -> Array:
    return xp._set_slice(xp.zeros(shape, dtype=x.dtype, device=device_of(x)), x, ranges)


_slice.deftranspose("x")(lambda g, xp, ranges, x_shape: xp._unslice(g, ranges, x_shape))
_slice.defbatch(lambda size, xp, x, ranges: xp._slice(x, (range(size), *ranges)))
_slice.defshape(lambda x, ranges: (tuple(map(len, ranges)), x.dtype))
lowering(_slice, computes=False)(lambda g, x, ranges: g.slice(x, ranges))
_unslice.deftranspose("x")(lambda g, xp, ranges: xp._slice(g, ranges))
_unslice.defshape(lambda x, shape: (shape, x.dtype))
_unslice.derivatives.same_as_library = False  # PyTorch has none for complex numbers


@lowering(_unslice, computes=False)
def _(g: Graph, x: Node, ranges: Ranges, out: Spec) -> Node:
    require_held(g, out)  # `x` may be empty
    return assigned(g, g.full(0, out.shape, x.dtype), x, ranges)


@_unslice.defbatch
def _(size: int, xp: Namespace, x: Array, ranges: Ranges, shape: Shape) -> Array:
    return xp._unslice(x, (range(size), *ranges), (size, *shape))


@linear_op(primitive=True, widen=False, fusible=False)
def _set_slice(xp: Namespace, x: Array, value: Array, ranges: Ranges, /) -> Array:
    """Return a copy of `x` with `value`, of the same rank and dtype, broadcast to `ranges`."""
    result = xp.native.astype(x, x.dtype, copy=True)
    result[as_slices(ranges)] = value
    return result


@_set_slice.implement("jax")
def _(x: Array, value: Array, ranges: Ranges, /) -> Array:
    return x.at[as_slices(ranges)].set(value)


@_set_slice.implement("dask")
def _(xp: Namespace, x: Array, value: Array, ranges: Ranges, /) -> Array:
    result = x.copy()
    if all(ranges):
        value, slices = _ascending(xp, value, ranges)
        result[slices] = value
    return result


@_set_slice.implement("torch")
def _(xp: Namespace, x: Array, value: Array, ranges: Ranges, /) -> Array:
    # Out of place, since under torch.vmap `value` may be batched where `x` is not.
    value, slices = _ascending(xp, value.expand(tuple(map(len, ranges))), ranges)
    for axis, picked in reversed(list(enumerate(slices))):
        if value.shape[axis] != x.shape[axis]:
            value = x[slices[:axis]].slice_scatter(
                value, axis, picked.start, picked.stop, picked.step or 1
            )
    return value.clone() if tuple(map(len, ranges)) == x.shape else value


_set_slice.deftranspose("value")(lambda g, xp, ranges: xp._slice(g, ranges))
_set_slice.defshape(lambda x: (tuple(x.shape), x.dtype))
_set_slice.derivatives.same_as_library = False  # as for `_unslice`
lowering(_set_slice)(assigned)


@_set_slice.deftranspose("x")
def _(g: Array, xp: Namespace, ranges: Ranges) -> Array:
    return xp._set_slice(g, xp.zeros((1,) * g.ndim, dtype=g.dtype, device=device_of(g)), ranges)


@_set_slice.defbatch
def _(size: int, xp: Namespace, x: Array, value: Array, ranges: Ranges) -> Array:
    return xp._set_slice(*whole_batch(xp, size, x), value, (range(size), *ranges))
