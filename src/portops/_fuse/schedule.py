"""Group a graph's nodes into kernels, and order those among the back end's own calls.

Some nodes are *anchors*: they are computed in one place. The rest are cheap or have one use, and
are computed wherever they are needed. Each anchor in turn joins the latest group that it reads
from, if their loops agree, so the time taken is linear in the size of the graph.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from portops._fuse.kernel import Target, cost_of
from portops._fuse.partials import in_two_steps
from portops._graph.graph import (
    INLINE,
    NUMBERS,
    VIEWS,
    Kind,
    Node,
    Placement,
    Write,
    trailing,
    viewed,
)

# In additions: reading an array from memory, and writing one for another kernel to read.
_LOAD_COST, _WORTH_STORING = 8, 32
# These bound recursion, a kernel's compile time and its number of arguments.
_MAX_DEPTH, _MAX_TREE, _MAX_INSTRUCTIONS, _MAX_ARGUMENTS = 48, 64, 1500, 48
_LOOK_BACK = 8
_ADDRESS_REGISTERS = 3  # of 32 bits, for each operand: a pointer, and at times a step
_NEVER_INLINE = (Kind.REDUCE, Kind.SCAN, Kind.WRITE)

Access = tuple[Node, Placement]


class Group:
    """The anchors that one kernel computes, over a space with no axis of size 1."""

    def __init__(self, extents: tuple[int, ...]) -> None:
        self.extents = extents
        self.reduced: frozenset[int] = frozenset()
        #: Into how many pieces the reduced axes are cut. Each piece gives a partial result.
        self.chunks = 1
        #: The step, if it goes along its one reduced axis in order, with running values.
        self.scans = 0
        #: Where each anchor stands in the space; for a reduction or a write, where its value does.
        self.members: dict[Node, Placement] = {}
        self.reads: set[Node] = set()
        #: The nodes that it computes, each with its placement in some member's own space.
        self.work: set[Access] = set()
        #: The results that many elements share, which a compiler holds in registers.
        self.held: set[Node] = set()

    def result_placement(self, node: Node) -> Placement:
        """Return where the result of a member stands."""
        if node.kind is not Kind.REDUCE:
            return self.members[node]
        return tuple([None if axis in self.reduced else axis for axis in self.members[node]])


def placed_inputs(node: Node, placement: Placement) -> Iterator[Access]:
    """Yield the inputs that a kernel reads to compute a node, and where each stands."""
    for source in node.inputs[node.kind is Kind.WRITE :]:
        within = node.attr if node.kind is Kind.AXES else trailing(source.shape, len(placement))
        yield source, tuple([None if axis is None else placement[axis] for axis in within])


def indexed_axes(write: Node) -> tuple[int, ...]:
    """Return the axes of a WRITE's value that belong to its indices."""
    how = write.attr
    count = len(write.inputs[1].shape) - len(how.ranges) + 1
    return () if how.axis is None else tuple(range(how.axis, how.axis + count))


def _only_widens(node: Node) -> bool:
    """Tell whether a MAP gives its input in more bytes, or as a checked index."""
    is_wider = node.dtype.itemsize > node.inputs[0].dtype.itemsize
    return node.attr == "in_range" or (node.attr == "cast" and is_wider)


def _demands(
    nodes: list[Node], outputs: list[Node], uses: Counter[Node]
) -> tuple[set[Node], dict[Node, float]]:
    """Return the nodes that must lie in memory, and what each may cost if it is to be repeated."""
    in_memory, budgets = set(outputs), dict.fromkeys(nodes, math.inf)
    for node in reversed(nodes):
        if uses[node] > 1:
            budgets[node] = min(budgets[node], _WORTH_STORING)
        if node.kind is Kind.WRITE:
            in_memory.add(node.inputs[0])
        elif node.kind is Kind.CALL or (node.kind in VIEWS and node.kind not in INLINE):
            in_memory.update(node.inputs)
        elif node.kind in INLINE:
            placement = trailing(node.shape, len(node.shape))
            innermost = max([axis for axis in placement if axis is not None], default=-1)
            for source, where in placed_inputs(node, placement):
                if source.size < node.size:
                    # A value for each row is hoisted, but not one for each column.
                    budget = _LOAD_COST + 2 if innermost in where else 2 * _WORTH_STORING
                    budgets[source] = min(budgets[source], budget)
                if node.kind is Kind.AXES or _only_widens(node):  # better to store its source
                    budgets[source] = min(budgets[source], budgets[node])
                if node.kind is Kind.AXES and node in in_memory:
                    in_memory.add(source)
    return in_memory, budgets


def _cost(node: Node, is_inlined: bool) -> int:
    if is_inlined:
        return cost_of(node.attr)
    return 1 if node.kind is Kind.INDEX else _LOAD_COST


def _find_anchors(nodes: list[Node], outputs: list[Node], uses: Counter[Node]) -> set[Node]:
    in_memory, budgets = _demands(nodes, outputs, uses)
    anchors = set()
    trees: dict[Node, tuple[set[Node], int]] = {}  # what an inlined node takes in, and its depth
    for node in nodes:
        if node.kind in _NEVER_INLINE or (
            node in in_memory and node.kind in (*NUMBERS, Kind.INDEX)
        ):
            anchors.add(node)
        if node.kind not in INLINE:
            continue
        below = [trees.get(source, ({source}, 0)) for source in node.inputs]
        tree = {node}.union(*[taken for taken, _ in below])
        depth = 1 + max([depth for _, depth in below])
        trees[node] = tree, depth
        if node.kind is Kind.AXES:
            continue
        costs = (_cost(x, x in trees) for x in tree if x.size == node.size)
        costly = node.size > 1 and budgets[node] < math.inf and sum(costs) > budgets[node]
        is_stored = node in in_memory or node.attr == "copy"
        if costly or is_stored or depth > _MAX_DEPTH or len(tree) > _MAX_TREE:
            anchors.add(node)
            del trees[node]
    return anchors


class _Candidate:
    """An anchor in a space of its own, with what it reads."""

    def __init__(self, node: Node, anchors: set[Node], chunks: int, target: Target) -> None:
        shape, in_order = node.shape, tuple[int, ...]()
        if node.kind is Kind.REDUCE:
            shape, in_order = node.inputs[0].shape, node.attr[1]
        elif node.kind is Kind.SCAN:
            in_order = (node.attr[0].axis,)
        elif node.kind is Kind.WRITE:
            shape, chunks = node.inputs[1].shape, node.attr.chunks
            in_order = () if target.has_atomics else indexed_axes(node)
        axes = [axis for axis, size in enumerate(shape) if size != 1]
        self.node, self.chunks, self.target = node, chunks, target
        self.scans = node.attr[0].step if node.kind is Kind.SCAN else 0
        self.scatters = node.kind is Kind.WRITE and node.attr.axis is not None
        self.extents = tuple([shape[axis] for axis in axes])
        self.placement = tuple([axes.index(at) if at in axes else None for at in range(len(shape))])
        self.reduced = [axes.index(axis) for axis in in_order if axis in axes]
        self.leaves: list[Access] = []
        unvisited = [] if node.kind in NUMBERS else list(placed_inputs(node, self.placement))
        seen = set(unvisited)
        while unvisited:
            source, placement = unvisited.pop()
            if source.kind in INLINE and source not in anchors:
                fresh = [each for each in placed_inputs(source, placement) if each not in seen]
                seen.update(fresh)
                unvisited += fresh
            elif source.kind is not Kind.LITERAL:
                self.leaves.append((source, placement))
        self.work = {each for each in seen if each[0].kind is Kind.MAP} | {(node, self.placement)}
        size = math.prod(shape)
        whole = [node, *[x for x, _ in self.work if x.size == size]]
        self.held = {x for each in whole for x in each.inputs if x.size < size and x.inputs}

    def fit(self, group: Group) -> list[int] | None:
        """Return the axis of `group` for each of this space's, if it can be computed there."""
        if len(self.extents) == len(group.extents):
            space = list(range(len(group.extents)))
        elif self.reduced or self.scatters or group.chunks > 1 or group.scans or not group.reduced:
            return None
        else:
            space = [axis for axis in range(len(group.extents)) if axis not in group.reduced]
        bound: dict[int, int] = {}
        for leaf, placement in self.leaves:
            if leaf in group.members:
                if leaf.kind is Kind.WRITE or (leaf.kind is Kind.REDUCE and group.chunks > 1):
                    return None
                for mine, theirs in zip(placement, group.result_placement(leaf), strict=True):
                    if (
                        mine is not None
                        and theirs is not None
                        and bound.setdefault(mine, theirs) != theirs
                    ):
                        return None
        free = (axis for axis in space if axis not in bound.values())
        axes = [bound[at] if at in bound else next(free, -1) for at in range(len(self.extents))]
        if sorted(axes) != space or tuple([group.extents[axis] for axis in axes]) != self.extents:
            return None
        # Two scatters to one array must share out its elements among threads in the same way.
        earlier = group.members.get(self.node.inputs[0]) if self.scatters else None
        if earlier not in (None, self._placed(axes)):
            return None
        loops = frozenset(axes[at] for at in self.reduced), self.chunks, self.scans
        if self.reduced and group.reduced and loops != (group.reduced, group.chunks, group.scans):
            return None
        return axes

    def _placed(self, axes: list[int]) -> Placement:
        return tuple([None if at is None else axes[at] for at in self.placement])

    def has_room_in(self, group: Group) -> bool:
        reads = group.reads | {leaf for leaf, _ in self.leaves if leaf not in group.members}
        writes = set()
        if self.node.kind is Kind.WRITE:
            writes = {x for x in group.members if x.kind is Kind.WRITE}
        live = reads | writes | group.held | self.held
        values = sum(math.ceil(x.dtype.itemsize / 4) for x in live)
        return (
            len(group.work) + len(self.work - group.work) <= _MAX_INSTRUCTIONS
            and max(len(reads), len(writes)) <= _MAX_ARGUMENTS
            and values + _ADDRESS_REGISTERS * (len(reads) + len(writes)) <= self.target.registers
        )

    def join(self, group: Group, axes: list[int]) -> None:
        group.reads |= {leaf for leaf, _ in self.leaves if leaf not in group.members}
        group.members[self.node] = self._placed(axes)
        group.work |= self.work
        group.held |= self.held
        group.scans = group.scans or self.scans
        if self.reduced:
            group.reduced, group.chunks = frozenset(axes[at] for at in self.reduced), self.chunks


def _is_new_copy(write: Node) -> bool:
    """Tell whether a WRITE only copies a view to new memory, which is best taken late."""
    old, value, *_ = write.inputs
    return old.kind is Kind.EMPTY and value.size == old.size and value.kind in VIEWS


def _commute(first: Write, second: Write) -> bool:
    """Tell whether two writes add at indices in one way, or touch no element in common."""
    if first.axis is not None or second.axis is not None:
        return first == second and first.adds
    for a, b in zip(first.ranges, second.ranges, strict=True):
        (a_low, a_high), (b_low, b_high) = sorted((a[0], a[-1])), sorted((b[0], b[-1]))
        if a_high < b_low or b_high < a_low or (a_low - b_low) % math.gcd(a.step, b.step):
            return True
    return first.part != second.part


class _Schedule:
    def __init__(self, nodes: list[Node], outputs: list[Node], target: Target) -> None:
        nodes, chunks_of = in_two_steps(nodes, target)
        readers = {(x.attr[0] if x.kind is Kind.SCAN else x, x.inputs) for x in nodes}
        self._uses = Counter(source for _, inputs in readers for source in set(inputs))
        anchors = _find_anchors(nodes, outputs, self._uses)
        self._uses.update(outputs)
        self.steps: list[Group | Node] = []
        #: The step after which each node's memory is filled, and the last so far that reads it.
        self._ready: dict[Node, int] = {}
        self._last_read: dict[Node, int] = {}
        for node in nodes:
            if node.kind is Kind.CALL:
                self.steps.append(node)
                self._note(node, node.inputs, len(self.steps) - 1)
            elif node in anchors:
                candidate = _Candidate(node, anchors, chunks_of.get(node, 1), target)
                self._note(node, [leaf for leaf, _ in candidate.leaves], self._place(candidate))
            else:
                self._ready[node] = max([self._ready[x] for x in node.inputs], default=-1)

    def _note(self, node: Node, reads: Iterable[Node], position: int) -> None:
        self._ready[node] = position
        for source in map(viewed, reads):
            self._last_read[source] = max(self._last_read.get(source, -1), position)

    def _earliest(self, write: Node) -> int:
        """Return the first step at which a WRITE can use the memory of the array's old value."""
        old = earlier = write.inputs[0]
        position, may_share = self._ready[old], old.kind is Kind.WRITE
        while may_share and earlier.kind is Kind.WRITE and self._ready[earlier] == position:
            may_share = self._uses[earlier] == 1 and _commute(write.attr, earlier.attr)
            earlier = earlier.inputs[0]
        return position if may_share else max(position, self._last_read.get(viewed(old), -1)) + 1

    def _place(self, candidate: _Candidate) -> int:
        steps, ready, leaves = self.steps, self._ready, [leaf for leaf, _ in candidate.leaves]
        latest = max([ready[leaf] for leaf in leaves], default=-1)
        writes = candidate.node.kind is Kind.WRITE
        first = max(self._earliest(candidate.node) if writes else 0, latest)
        for position in (first, *range(max(first + 1, len(steps) - _LOOK_BACK), len(steps))):
            group = steps[position] if position < len(steps) else None
            if not isinstance(group, Group) or not candidate.has_room_in(group):
                continue
            if position == latest:  # a slice or a reshape of a member must be read back from memory
                related = all(leaf in group.members for leaf in leaves if ready[leaf] == latest)
            else:
                related = (writes and not _is_new_copy(candidate.node)) or not group.extents
                related |= any(x.size > 1 and x in group.reads for x in leaves)
                # Merge work on the same rows: a later op usually reads both, as in a VJP.
                related |= bool(
                    group.reduced and (candidate.reduced or candidate.extents != group.extents)
                )
            if related and (axes := candidate.fit(group)) is not None:
                candidate.join(group, axes)
                return position
        steps.append(group := Group(candidate.extents))
        candidate.join(group, list(range(len(candidate.extents))))
        return len(steps) - 1


def schedule(nodes: list[Node], outputs: list[Node], target: Target) -> list[Group | Node]:
    """Return the steps that compute `outputs`: groups, and CALL nodes."""
    return _Schedule(nodes, outputs, target).steps
