"""Lower the ops that read or write at arrays of indices."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from portops._core.dtypes import Shape
from portops._core.shapes import replaced
from portops._graph.graph import BOOL, FLOAT32, Graph, Kind, Node, Write, is_half
from portops._graph.lowering import NoKernelError, require_program

INDEX = np.dtype(np.int64)
#: So many float32 terms may be added one after another.
FEW_TERMS = 8
# A chunk needs its own totals, so it must have several terms for each, and be worth a thread.
_TERMS_PER_TOTAL, _LEAST_CHUNK, _MOST_CHUNKS = 4, 2**13, 64


def in_range(g: Graph, index: Node, size: int) -> Node:
    """Count indices from the front. One out of range raises on the CPU, and wraps on a GPU."""
    require_program(g)
    if not size:
        raise NoKernelError("an array is empty")
    core = index.inputs[0] if index.kind is Kind.AXES else index
    if index.dtype == np.uint64:  # a huge one must not turn negative
        index = g.map("min", index, g.literal(np.iinfo(INDEX).max, index.dtype))
    if core.kind is Kind.INDEX and core.size <= min(size, np.iinfo(core.dtype).max):
        return g.cast(index, INDEX)
    # A vector holds twice as many narrow indices, so they are checked before they are widened.
    index = index if index.dtype == np.int32 and size < 2**31 else g.cast(index, INDEX)
    return g.cast(g.map("in_range", index, g.literal(size, index.dtype)), INDEX)


def _beside(g: Graph, index: Node, axis: int, shape: Shape) -> Node:
    """Line up indices with an array of `shape`, which is indexed along `axis`."""
    after = (1,) * (len(shape) - axis - 1)
    return g.reshape(in_range(g, index, shape[axis]), (*index.shape, *after))


def gathered(g: Graph, x: Node, index: Node, axis: int) -> Node:
    """Return the elements of `x` at `index` along `axis`."""
    table = g.add(Kind.TABLE, (x,), axis, replaced(x.shape, axis, 1, (1,)), x.dtype)
    spread = g.reshape(table, replaced(x.shape, axis, 1, (1,) * len(index.shape)))
    return g.map("gather", _beside(g, index, axis, x.shape), spread)


def scattered(g: Graph, x: Node, index: Node, value: Node, axis: int) -> Node:
    """Return `x` with `value` at indices that do not repeat."""
    how = Write(tuple(map(range, x.shape)), axis=axis)
    return g.write(x, how, value, _beside(g, index, axis, x.shape))


def summed_at(g: Graph, x: Node, index: Node, axis: int, shape: Shape) -> Node:
    """Return zeros of `shape`, plus `x` at `index`. On the CPU each total is added in order."""
    if x.dtype == BOOL or (g.target.has_atomics and x.dtype.itemsize < 4 and not is_half(x.dtype)):
        raise NoKernelError(f"kernels do not add {x.dtype} at indices")
    how = Write(tuple(map(range, shape)), adds=True, axis=axis)
    return g.write(g.full(0, shape, x.dtype), how, x, _beside(g, index, axis, shape))


def totals_for(g: Graph, writes: list[Node]) -> tuple[np.dtype[Any], int]:
    """Return the dtype in which to add up successive scatters, and in how many chunks."""
    last, dtype = writes[-1], FLOAT32 if is_half(writes[-1].dtype) else writes[-1].dtype
    if g.target.has_atomics:
        return dtype, 1
    counts = [each.inputs[2].size for each in writes]
    fewest = min(counts) * last.size // last.shape[last.attr.axis] // _LEAST_CHUNK
    repaid = sum(counts) // last.shape[last.attr.axis] // _TERMS_PER_TOTAL
    if repaid == 1 and last.size == last.shape[last.attr.axis]:  # no other axis can be shared out
        repaid = 2
    most = min(repaid, fewest, min(counts))
    wide = np.dtype(float) if dtype == FLOAT32 and max(counts) > FEW_TERMS else dtype
    return wide, 2 ** int(math.log2(min(max(most, 1), _MOST_CHUNKS)))
