"""Lower the ops that put arrays at places in a larger one: `concat`, and assignment to a slice.

Each element of the result is selected from *windows*: slices that run past their array's edges,
and that a "guarded" instruction reads only inside them. The result then need not lie in memory.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from portops._core.dtypes import Shape
from portops._core.shapes import replaced
from portops._graph.graph import BOOL, Graph, Kind, Node
from portops._graph.lowering import NoKernelError

_COUNTER = np.dtype(np.int32)
_MAX_PIECES = 4  # each costs a branch for every vector


def _inside(g: Graph, ranges: tuple[range, ...], shape: Shape) -> Node:
    """Return where an array of `shape` lies within `ranges`."""
    inside = g.literal(True, BOOL)
    for axis, (picked, size) in enumerate(zip(ranges, shape, strict=True)):
        index = g.add(Kind.INDEX, (), None, (size, *[1] * (len(shape) - axis - 1)), _COUNTER)
        if picked.start > 0:
            inside = g.map("and", inside, g.compare("le", picked.start, index))
        if picked.stop < size:
            inside = g.map("and", inside, g.compare("lt", index, picked.stop))
    return inside


def _put(g: Graph, x: Node, ranges: tuple[range, ...], shape: Shape, rest: Node | None) -> Node:
    """Return an array of `shape` with `x` at `ranges`; elsewhere `rest`, or else anything."""
    core, inside = g.unstretched(x), _inside(g, ranges, shape)
    sizes = zip(core.shape[::-1], shape[::-1], strict=False)
    repeats = all(own in (1, whole) for own, whole in sizes)
    if x.shape == shape or (repeats and core.size <= max(math.prod(shape) // 8, 1)):
        spread = g.broadcast(core, shape)
    else:
        window = tuple(
            [range(-at.start, n - at.start) for at, n in zip(ranges, shape, strict=True)]
        )
        spread = g.add(Kind.MAP, (inside, g.slice(x, window)), "guarded", shape, x.dtype)
    return spread if rest is None else g.map("select", inside, spread, rest)


def _require_countable(shape: Shape) -> None:
    if max(shape, default=0) >= 2**31 - 2**10:  # a last vector counts on past the end
        raise NoKernelError("an axis is too long for a 32-bit index")


def assigned(g: Graph, x: Node, value: Node, ranges: tuple[range, ...]) -> Node:
    """Return `x` with `value` broadcast to `ranges`."""
    _require_countable(x.shape)
    if not all(picked and picked.step == 1 for picked in ranges):
        raise NoKernelError("the slice has a step, or is empty")
    return _put(g, g.broadcast(value, tuple(map(len, ranges))), ranges, x.shape, x)


def joined(g: Graph, axis: int, bounds: tuple[int, ...], *pieces: Node) -> Node:
    """Concatenate `pieces`, which lie between `bounds` along `axis`."""
    shape = replaced(pieces[0].shape, axis, 1, bounds[-1:])
    _require_countable(shape)
    if len(pieces) > _MAX_PIECES:
        raise NoKernelError(f"it joins more than {_MAX_PIECES} arrays")
    result: Any = None
    for x, span in zip(pieces, itertools.pairwise(bounds), strict=True):
        ranges = tuple([range(*span) if at == axis else range(n) for at, n in enumerate(shape)])
        result = _put(g, x, ranges, shape, result)
    return result
