"""Choose how arrays get to their places in a larger one: in joins, writes and complex numbers.

A few plain ones are *selected*: each element of the result is picked from slices that overhang
their array's edges, and that a "guarded" instruction reads only inside those edges. The
result then need not lie in memory. The others are written in place, which costs only that part.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from portops._core.dtypes import Shape
from portops._core.shapes import replaced
from portops._graph.graph import (
    BOOL,
    VIEWS,
    Graph,
    Kind,
    Node,
    Write,
    literal_value,
    live_nodes,
    rearranged,
    viewed,
)
from portops._graph.lowering import NoKernelError
from portops._graph.picking import totals_for

Ranges = tuple[range, ...]

_COUNTER = np.dtype(np.int32)
_MOST_SELECTED = 4  # pieces or writes, each of which costs a branch for every vector
_SMALL = 2**12  # elements that a kernel can pass over in the time of another launch
_SHORT_ROW = 16
_PLACED = (Kind.JOIN, Kind.COMPLEX, Kind.WRITE)


def _inside(g: Graph, ranges: Ranges, shape: Shape) -> Node:
    """Return where an array of `shape` lies within `ranges`."""
    inside = g.literal(True, BOOL)
    for axis, (picked, size) in enumerate(zip(ranges, shape, strict=True)):
        index = g.add(Kind.INDEX, (), None, (size, *[1] * (len(shape) - axis - 1)), _COUNTER)
        if picked.start > 0:
            inside = g.map("and", inside, g.compare("le", picked.start, index))
        if picked.stop < size:
            inside = g.map("and", inside, g.compare("lt", index, picked.stop))
    return inside


def _selected(g: Graph, x: Node, how: Write, shape: Shape, rest: Node | None) -> Node:
    """Return an array of `shape` with `x` written to it; elsewhere `rest`, or else anything."""
    core, inside = g.unstretched(x), _inside(g, how.ranges, shape)
    sizes = zip(core.shape[::-1], shape[::-1], strict=False)
    repeats = all(own in (1, whole) for own, whole in sizes)
    if x.shape == shape or (repeats and core.size <= max(math.prod(shape) // 8, 1)):
        spread = g.broadcast(core, shape)
    else:
        pairs = zip(how.ranges, shape, strict=True)
        ranges = tuple([range(-at.start, n - at.start) for at, n in pairs])
        overhanging = g.add(Kind.SLICE, (x,), ranges, shape, x.dtype)
        spread = g.add(Kind.MAP, (inside, overhanging), "guarded", shape, x.dtype)
    if rest is None:
        return spread
    if how.adds:
        return g.map("add", rest, g.map("select", inside, spread, g.literal(0, x.dtype)))
    return g.map("select", inside, spread, rest)


def _can_select(node: Node) -> bool:
    if max(node.shape, default=0) >= 2**31 - 2**10:  # a last vector counts on past the end
        return False
    if node.kind is Kind.WRITE:
        is_plain = node.attr.axis is None and all(each.step == 1 for each in node.attr.ranges)
        return is_plain and node.inputs[0].kind is not Kind.EMPTY
    return node.kind is Kind.JOIN and len(node.inputs) <= _MOST_SELECTED


def _pieces(join: Node, inputs: Sequence[Node], ranges: Ranges) -> Iterator[tuple[Node, Ranges]]:
    """Yield each of a join's inputs with its place, if the whole lies at `ranges`."""
    axis, start = join.attr, 0
    for x in inputs:
        yield x, replaced(ranges, axis, 1, (ranges[axis][start : start + x.shape[axis]],))
        start += x.shape[axis]


def _by_selecting(g: Graph, node: Node, inputs: Sequence[Node]) -> Node:
    if node.kind is Kind.WRITE:
        return _selected(g, inputs[1], node.attr, node.shape, inputs[0])
    result: Any = None
    for x, ranges in _pieces(node, inputs, tuple(map(range, node.shape))):
        result = _selected(g, x, Write(ranges), node.shape, result)
    return result


def _now_if_in_body(g: Graph, node: Node) -> Node:
    """A loop's body is not rewritten, and has code of its own for what cannot be selected."""
    if not g.for_body or node.kind not in _PLACED:
        return node
    if not _can_select(node):
        raise NoKernelError("it is written in place")
    return _by_selecting(g, node, node.inputs)


def assigned(g: Graph, x: Node, value: Node, ranges: Ranges) -> Node:
    """Return `x` with `value` broadcast to `ranges`."""
    if not all(ranges):
        return x
    ranges = tuple([each if len(each) > 1 else range(each[0], each[0] + 1) for each in ranges])
    value = g.broadcast(value, tuple(map(len, ranges)))
    return _now_if_in_body(g, g.write(x, Write(ranges), value))


def joined(g: Graph, axis: int, pieces: Sequence[Node]) -> Node:
    """Concatenate `pieces`."""
    return _now_if_in_body(g, g.join(axis, pieces))


def _is_gather(node: Node) -> bool:
    return node.kind is Kind.MAP and node.attr == "gather"


def _before(write: Node) -> Node:
    """Return the node whose memory a WRITE could take over."""
    return rearranged(write.inputs[0])


def _in_memory(nodes: list[Node]) -> set[Node]:
    """Return the nodes that are better written than selected."""
    runs: dict[Node, list[Node]] = {}  # the writes that follow each other on one array
    found = set()
    for node in nodes:
        if node.kind is Kind.WRITE:
            runs[node] = runs.get(_before(node), [])
            runs[node].append(node)
    for node in nodes:
        if node.kind is Kind.JOIN:
            is_costly = math.prod(node.shape[node.attr :]) < _SHORT_ROW
            is_costly |= any(x.kind is Kind.JOIN and x in found for x in node.inputs)
        else:
            is_costly = len(runs.get(node, ())) > _MOST_SELECTED
        if node.kind in _PLACED and (not _can_select(node) or (is_costly and node.size > _SMALL)):
            found.add(node)
    return found


def _scatters(nodes: list[Node], outputs: list[Node]) -> dict[Node, list[Node]]:
    """Return for each WRITE that adds at indices its run of such, where only the last is read."""
    uses, runs = Counter(outputs), dict[Node, list[Node]]()
    uses.update(source for node in nodes for source in node.inputs)
    for node in nodes:
        if node.kind is Kind.WRITE and node.attr.adds and node.attr.axis is not None:
            old = node.inputs[0]
            runs[node] = (
                runs[old] if old in runs and (uses[old], old.attr) == (1, node.attr) else []
            )
            runs[node].append(node)
    return runs


class _Placing:
    def __init__(self, g: Graph, nodes: list[Node], outputs: list[Node]) -> None:
        self._g, self._written, self._scatters = g, _in_memory(nodes), _scatters(nodes, outputs)
        #: What each node has become.
        self.new: dict[Node, Node] = {}
        writes = {x for x in self._written if x.kind is Kind.WRITE}
        self._overwritten = self._written.intersection(map(_before, writes))
        reads = defaultdict(list)
        for node in nodes:
            if node.kind in VIEWS or _is_gather(node):
                reads[viewed(node.inputs[-1])].append(node)
        g.start_over()
        for node in nodes:
            # Parts of the old value are read first, as far as their indices are known.
            early = reads.pop(_before(node), ()) if node in writes else ()
            for each in (*early, node):
                if each not in self.new and all(x in self.new for x in each.inputs):
                    self.new[each] = self._rewritten(each, [self.new[x] for x in each.inputs])

    def _copy(self, x: Node) -> Node:
        return self._g.new(Kind.MAP, (x,), "copy", x.shape, x.dtype)

    def _rewritten(self, node: Node, inputs: list[Node]) -> Node:
        g = self._g
        if node.kind not in _PLACED:
            new = g.remade(node, inputs)
            return self._copy(new) if self._is_saved(node) else new
        if node not in self._written:
            return _by_selecting(g, node, inputs)
        if node.kind is Kind.WRITE:
            return self._write(node, inputs)
        result = g.new(Kind.EMPTY, (), None, node.shape, node.dtype)
        for x, how in self._contents(node, Write(tuple(map(range, node.shape)))):
            result = g.write(result, how, self.new[x])
        return result

    def _write(self, node: Node, inputs: list[Node]) -> Node:
        g, run = self._g, self._scatters.get(node, [])
        if run and (totals := totals_for(g, run)) != (node.dtype, 1):
            return self._added_apart(run, *totals) if node is run[-1] else inputs[0]
        is_own = _before(node) in self._written and viewed(inputs[0]).kind is Kind.WRITE
        is_own |= inputs[0].kind is Kind.EMPTY
        return g.write(inputs[0] if is_own else self._copy(inputs[0]), node.attr, *inputs[1:])

    def _added_apart(self, run: list[Node], dtype: np.dtype[Any], chunks: int) -> Node:
        """Scatter to totals that are wider than the array, or of which each chunk has its own."""
        g, old = self._g, self.new[run[0].inputs[0]]
        totals = self._copy(g.full(0, (chunks, *old.shape) if chunks > 1 else old.shape, dtype))
        for each in run:
            value, index = map(self.new.__getitem__, each.inputs[1:])
            totals = g.write(totals, each.attr._replace(chunks=chunks), g.cast(value, dtype), index)
        totals = g.reshape(g.reduce("sum", totals, (0,)), old.shape) if chunks > 1 else totals
        totals = totals if literal_value(old) == 0 else g.map("add", g.cast(old, dtype), totals)
        return g.cast(totals, old.dtype)

    def _is_saved(self, node: Node) -> bool:
        """Tell whether to copy this part of an array that is overwritten, and so not the whole."""
        if node.kind is not Kind.SLICE and not _is_gather(node):
            return False
        whole = viewed(node.inputs[-1])
        is_held = self._g.holds(node.dtype)
        return whole in self._overwritten and 0 < 4 * node.size <= whole.size and is_held

    def _contents(self, node: Node, how: Write) -> Iterator[tuple[Node, Write]]:
        """Yield what goes into a join or a complex array, which may hold others."""
        if node.kind is Kind.JOIN:
            for x, ranges in _pieces(node, node.inputs, how.ranges):
                yield from self._contents(x, how._replace(ranges=ranges))
        elif node.kind is Kind.COMPLEX:
            for part, x in enumerate(node.inputs):
                yield from self._contents(x, how._replace(part=part))
        else:
            yield node, how


def placed(g: Graph, outputs: list[Node]) -> list[Node]:
    """Rewrite a function so that it has no JOIN or COMPLEX, and each WRITE has memory to use."""
    nodes = live_nodes(outputs)
    if not any(node.kind in _PLACED for node in nodes):
        return outputs
    new = _Placing(g, nodes, outputs).new
    return [new[node] for node in outputs]
