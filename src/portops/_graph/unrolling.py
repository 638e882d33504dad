"""Take apart the short axes of large arrays, as of many points or many small matrices.

Vectors along such an axis would be mostly idle. Instead each index along it gets an array of its
own, a *component*. Slices, joins and reductions along the axis then cost nothing or become
elementwise work, and a kernel's vectors run along the long axes.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from functools import reduce

import numpy as np

from portops._core.dtypes import Shape
from portops._graph.graph import COMBINED_BY, VIEWS, Graph, Kind, Node, live_nodes, trailing, viewed

#: An axis of a node; and for some axes of one, an index along each.
Axis = tuple[Node, int]
Picks = dict[int, int]

#: An axis up to the first length is worth taking apart if it is cut or joined, and up to the second
#: if it is reduced or broadcast along.
_LONGEST_CUT, SHORT = 16, 4
FEWEST_ROWS = 512  # with fewer, compiling the longer kernel would never pay
# Components in all: so many are always allowed, and with enough rows to repay them so many.
_FEW_COMPONENTS, _MOST_COMPONENTS, _ROWS_PER_COMPONENT = 2_000, 12_000, 8
_ALIGNED = (Kind.SLICE, Kind.REDUCE, Kind.JOIN, Kind.WRITE)


def _common_start(first: Shape, second: Shape) -> int:
    """Return how many leading axes two shapes share."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(first), len(second)))


def _can_split(node: Node) -> bool:
    if node.kind is Kind.WRITE:
        return node.attr.axis is None
    if node.kind is Kind.RESHAPE:
        start = _common_start(node.shape, node.inputs[0].shape)
        return math.prod(node.shape[start:]) <= _LONGEST_CUT
    if node.kind is Kind.INDEX:
        return node.size <= _LONGEST_CUT
    return node.size > 0 and node.kind in (Kind.MAP, Kind.AXES, *_ALIGNED)


def _links(node: Node) -> Iterator[tuple[Axis, Axis]]:
    """Yield the pairs of axes that must both be taken apart, or neither."""
    for source in (node,) if node.kind is Kind.INDEX else node.inputs:
        own, theirs = range(len(node.shape)), range(len(source.shape))
        if node.kind in (Kind.RESHAPE, Kind.INDEX):
            start = _common_start(node.shape, source.shape) * (node.kind is Kind.RESHAPE)
            pairs = [(at, at) for at in range(start)]
            pairs += itertools.product(own[start:], theirs[start:])
        else:
            placement = node.attr if node.kind is Kind.AXES else trailing(source.shape, len(own))
            pairs = [(at, axis) for axis, at in enumerate(placement) if at is not None]
        yield from (((node, at), (source, axis)) for at, axis in pairs)


def _awkward_axes(node: Node, longest: int) -> Iterator[Axis]:
    """Yield the innermost axes along which a large node is more than elementwise."""
    wide = max((node, *node.inputs), key=lambda each: each.size)
    is_cut = node.kind in (Kind.SLICE, Kind.JOIN, Kind.WRITE)
    if node.kind not in (Kind.MAP, Kind.REDUCE) and not is_cut:
        return
    terms = wide.inputs[0] if wide.kind is Kind.MAP and wide.attr == "cast" else wide
    if node.kind is Kind.REDUCE and not _can_split(viewed(terms)):  # one loop reads it as well
        return
    shapes = [(1,) * (len(wide.shape) - len(x.shape)) + x.shape for x in (node, *node.inputs)]
    shapes = [shape for shape in shapes if math.prod(shape) > 1 or node.kind is not Kind.MAP]
    axes = []
    for axis, size in reversed(list(enumerate(wide.shape))):
        differs = any(shape[axis] != size for shape in shapes)
        if size > (longest if is_cut and differs else SHORT):
            break
        axes += [axis] * (size > 1)
    rows = wide.size // math.prod([wide.shape[axis] for axis in axes])
    # Broadcasting or reducing along any axis keeps the short ones from merging with the others.
    telling = axes if is_cut else range(len(wide.shape))
    if rows >= FEWEST_ROWS and any(x[axis] != wide.shape[axis] for x in shapes for axis in telling):
        yield from ((each, axis) for axis in axes for each in {node, wide})


def _short_axes(nodes: list[Node], longest: int) -> dict[Node, list[int]]:
    """Spread out from the awkward axes, to all the short ones that are computed with them."""
    able = [node for node in nodes if _can_split(node)]
    unvisited = [axis for node in able for axis in _awkward_axes(node, longest)]
    neighbours: dict[Axis, list[Axis]] = defaultdict(list)
    for first, second in itertools.chain.from_iterable(map(_links, able if unvisited else ())):
        neighbours[first].append(second)
        neighbours[second].append(first)
    found, can_split = defaultdict[Node, list[int]](list), set(able)
    while unvisited:
        node, at = unvisited.pop()
        if 1 < node.shape[at] <= longest and at not in found[node]:
            bisect.insort(found[node], at)
            unvisited += neighbours[node, at] if node in can_split else ()
    return found


def _to_split(nodes: list[Node], short: dict[Node, list[int]]) -> dict[Node, list[int]]:
    """Leave out what lies in memory, and views of that: their components are slices."""
    split: dict[Node, list[int]] = {}
    for node in filter(short.get, nodes):
        if _can_split(node) and (node.kind not in VIEWS or node.inputs[0] in split):
            split[node] = short[node]
    return split


def _indices(shape: Shape, axes: list[int]) -> Iterator[Picks]:
    for index in itertools.product(*[range(shape[axis]) for axis in axes]):
        yield dict(zip(axes, index, strict=True))


def _cut(ranges: tuple[range, ...], picks: Picks) -> tuple[range, ...]:
    return tuple([range(1) if axis in picks else each for axis, each in enumerate(ranges)])


class _Unrolling:
    def __init__(self, g: Graph, nodes: list[Node], short: dict[Node, list[int]]) -> None:
        self._g, self._short, self._split = g, short, _to_split(nodes, short)
        #: What each node has become, by its indices along the axes that are taken apart.
        self._components: dict[tuple[Node | int, ...], Node] = {}
        g.start_over()
        for node in nodes:
            for picks in _indices(node.shape, self._split.get(node, [])):
                self._components[node, *picks.values()] = self._component(node, picks)

    def part(self, node: Node, picks: Picks) -> Node:
        """Return what a node holds at these indices. Their axes stay, with length 1."""
        g, axes = self._g, self._split.get(node, [])
        for axis in axes:
            if axis not in picks:
                parts = [self.part(node, picks | {axis: at}) for at in range(node.shape[axis])]
                return g.join(axis, parts)
        x = self._components[node, *[picks[axis] for axis in axes]]
        if not picks:
            return x
        rest = {axis: range(at, at + 1) for axis, at in picks.items() if x.shape[axis] > 1}
        return g.slice(x, tuple([rest.get(axis, range(n)) for axis, n in enumerate(x.shape)]))

    def _component(self, node: Node, picks: Picks) -> Node:
        g, sources = self._g, node.inputs
        shape = tuple([1 if axis in picks else n for axis, n in enumerate(node.shape)])
        if node.kind is Kind.SLICE:
            return self._of_slice(node, picks)
        if node.kind is Kind.REDUCE:
            name, axes = node.attr
            short = [axis for axis in self._short.get(sources[0], ()) if axis in axes]
            terms = [self.part(sources[0], picks | x) for x in _indices(sources[0].shape, short)]
            return g.reduce(name, reduce(lambda a, b: g.map(COMBINED_BY[name], a, b), terms), axes)
        if not picks:
            return g.remade(node, [self.part(x, {}) for x in sources])
        if node.kind is Kind.INDEX:
            index = [picks.get(axis, 0) for axis in range(len(shape))]
            return g.full(np.ravel_multi_index(index, node.shape), shape, node.dtype)
        if node.kind is Kind.AXES:
            own = {axis: picks[at] for axis, at in enumerate(node.attr) if at in picks}
            placement = tuple([None if at in picks else at for at in node.attr])
            return g.axes(self.part(sources[0], own), placement, shape)
        if node.kind is Kind.RESHAPE:
            return g.reshape(self.part(sources[0], self._before_reshape(node, picks)), shape)
        if node.kind is Kind.JOIN:
            return self._of_join(node, picks)
        if node.kind is Kind.WRITE:
            return self._of_write(node, picks)
        inputs = []
        for x in sources:
            extra = len(shape) - len(x.shape)
            inputs.append(
                self.part(x, {axis - extra: at for axis, at in picks.items() if axis >= extra})
            )
        return g.broadcast(g.map(node.attr, *inputs, dtype=node.dtype), shape)

    def _of_slice(self, node: Node, picks: Picks) -> Node:
        own = {axis: each[0] for axis, each in enumerate(node.attr) if len(each) == 1}
        own |= {axis: node.attr[axis][at] for axis, at in picks.items()}
        own = {
            axis: own[axis] for axis in {*picks, *self._split.get(node.inputs[0], ())} & own.keys()
        }
        return self._g.slice(self.part(node.inputs[0], own), _cut(node.attr, own))

    def _before_reshape(self, node: Node, picks: Picks) -> Picks:
        before = node.inputs[0].shape
        start = _common_start(node.shape, before)
        own = {axis: at for axis, at in picks.items() if axis < start}
        if len(own) < len(picks):
            index = [picks.get(axis, 0) for axis in range(start, len(node.shape))]
            flat = np.ravel_multi_index(index, node.shape[start:])
            own |= dict(enumerate(map(int, np.unravel_index(flat, before[start:])), start))
        return own

    def _of_join(self, node: Node, picks: Picks) -> Node:
        if (axis := node.attr) not in picks:
            return self._g.join(axis, [self.part(x, picks) for x in node.inputs])
        x, at = [(x, at) for x in node.inputs for at in range(x.shape[axis])][picks[axis]]
        return self.part(x, picks | {axis: at})

    def _of_write(self, node: Node, picks: Picks) -> Node:
        (whole, value), how = node.inputs, node.attr
        old = self.part(whole, picks)
        if any(at not in how.ranges[axis] for axis, at in picks.items()):
            return old
        new = self.part(value, {axis: how.ranges[axis].index(at) for axis, at in picks.items()})
        if (ranges := _cut(how.ranges, picks)) != tuple(map(range, old.shape)):
            return self._g.write(old, how._replace(ranges=ranges), new)
        return self._g.map("add", old, new) if how.adds else new


def unrolled(g: Graph, outputs: list[Node]) -> list[Node]:
    """Rewrite a function with its short axes taken apart, if that is worth it."""
    nodes = live_nodes(outputs)
    for longest in (_LONGEST_CUT, SHORT):
        if not (short := _short_axes(nodes, longest)):
            break
        counts = {node: math.prod([node.shape[at] for at in short[node]]) for node in short}
        repaid = max(node.size // count for node, count in counts.items()) // _ROWS_PER_COMPONENT
        total = sum(count for node, count in counts.items() if node.kind is Kind.MAP)
        if total <= min(max(repaid, _FEW_COMPONENTS), _MOST_COMPONENTS):
            unrolling = _Unrolling(g, nodes, short)
            return [unrolling.part(node, {}) for node in outputs]
    return outputs
