"""Change an array at integer indices along one axis. In a compiled loop, these work in place."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from portops._core import Array, Namespace, device_of, linear_op
from portops._core.op import Op
from portops._core.shapes import replaced
from portops._graph.graph import Graph, Node
from portops._graph.lowering import lowering, require_program
from portops._graph.picking import scattered
from portops._primitives.arrays.views import flattened, whole_batch
from portops._primitives.indexing.gather import with_batch


@linear_op(primitive=True, widen=False, fusible=False)
def _scatter(xp: Namespace, x: Array, index: Array, value: Array, axis: int, /) -> Array:
    """Return a copy of `x` of which ``_gather(x, index, axis)`` is `value`. No index may repeat."""
    index = flattened(xp, index)
    if not index.shape[0]:
        return xp.astype(x, x.dtype, copy=True)
    source = xp._last_mention(index, x.shape[axis])
    values = xp._gather(xp.reshape(value, replaced(x.shape, axis, 1, index.shape)), source, axis)
    return xp.where(xp.reshape(source >= 0, (-1, *[1] * (x.ndim - axis - 1))), values, x)


@_scatter.implement("numpy", "cupy")
def _(x: Array, index: Array, value: Array, axis: int, /) -> Array:
    result = x.copy()
    flat = index.astype(np.int64, copy=False).reshape(-1)  # CuPy would wait to read a 0-d index
    result[(*[slice(None)] * axis, flat)] = value.reshape(replaced(x.shape, axis, 1, flat.shape))
    return result


@_scatter.implement("jax")
def _(x: Array, index: Array, value: Array, axis: int, /) -> Array:
    return x.at[(*[slice(None)] * axis, index)].set(value)


@linear_op(primitive=True, widen=False, fusible=False)
def _add_at(xp: Namespace, x: Array, index: Array, value: Array, axis: int, /) -> Array:
    """Like `_scatter`, but it adds `value`, and so indices may repeat."""
    return xp.add(x, xp._ungather(value, index, axis, x.shape[axis]))


@_add_at.implement("jax")
def _(x: Array, index: Array, value: Array, axis: int, /) -> Array:
    return x.at[(*[slice(None)] * axis, index)].add(value)


@_scatter.deftranspose("x")
def _(g: Array, xp: Namespace, index: Array, axis: int) -> Array:
    shape = replaced(tuple(g.shape), axis, 1, tuple(index.shape))
    return xp._scatter(g, index, xp.zeros(shape, dtype=g.dtype, device=device_of(g)), axis)


_add_at.deftranspose("x")(lambda g: g)
lowering(_scatter)(scattered)


@lowering(_add_at)
def _(g: Graph, x: Node, index: Node, value: Node, axis: int) -> Node:
    require_program(g)
    return g.traced(
        lambda xp, x, at, value: _add_at.forward(xp, x, at, value, axis), x, index, value
    )[0]


def _batched(
    update: Op[..., Any], batch: int, xp: Namespace, x: Array, index: Array, value: Array, axis: int
) -> Array:
    x, value = whole_batch(xp, batch, x, value)
    if index.shape[0] == 1:
        return update(x, xp.reshape(index, index.shape[1:]), value, axis + 1)
    size, x = x.shape[axis + 1], xp.moveaxis(x, 0, axis)
    merged = xp.reshape(x, replaced(x.shape, axis, 2, (batch * size,)))
    merged = update(merged, with_batch(xp, index, size), xp.moveaxis(value, 0, axis), axis)
    return xp.moveaxis(xp.reshape(merged, x.shape), axis, 0)


for _update in (_scatter, _add_at):
    _update.deftranspose("value")(lambda g, xp, index, axis: xp._gather(g, index, axis))
    _update.defshape(lambda x: (tuple(x.shape), x.dtype))
    _update.defbatch(partial(_batched, _update))
    _update.derivatives.same_as_library = False
