"""The tape of reverse mode: ops leave a graph of nodes, and a loop carries cotangents back."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from portops._core import execute
from portops._core.backend import Backend, backend_of
from portops._core.config import SETTINGS
from portops._core.derivatives import Positions
from portops._core.execute import quietly
from portops._core.namespace import OPS
from portops._core.op import Op
from portops._core.signature import Values
from portops._core.trace import Box, Trace, next_level, stage
from portops._core.tracer import Tracer
from portops._core.walk import reachable
from portops._transforms.small import Argument, Plan, plan_for

#: The levels at which the `checkpoint` calls now running began, outermost first.
REGIONS: ContextVar[tuple[int, ...]] = ContextVar("portops_checkpoints", default=())

# Below this many elements, adding two cotangents as an op costs more than the addition.
_SMALL_SUM = 4096

#: A node, and which of its results.
Edge = tuple["Node", int]


class Node:
    """One op that ran, or an input if `op` is None.

    `saved` holds what the VJP rules need. Inside checkpointed `regions` it holds instead the
    op's arguments, less those that the outermost region made, so that the op can run again.
    """

    __slots__ = (
        "backend",
        "count",
        "op",
        "order",
        "parents",
        "plan",
        "positions",
        "regions",
        "saved",
    )
    backend: Backend
    parents: Sequence[Edge]
    positions: Positions
    saved: Values

    def __init__(self, op: Op[..., Any] | None, count: int) -> None:
        self.op, self.count, self.order = op, count, next_level()
        self.regions: tuple[int, ...] = ()
        self.plan: Plan | None = None

    def lies_in(self, regions: tuple[int, ...]) -> bool:
        """Tell whether the op ran inside all these nested regions."""
        return self.regions[: len(regions)] == regions

    def keep(self, values: list[Any], outs: Values, depth: int) -> Values:
        """Return what must be held once the outermost `depth` regions have run again."""
        assert self.op is not None
        if depth == len(self.regions):
            return self.op.derivatives.retain(self.positions, tuple(values), outs)
        for position, (parent, _) in zip(self.positions, self.parents, strict=True):
            if parent.lies_in(self.regions[: depth + 1]):
                values[position] = None
        return tuple(values)


class Taped(Box):
    __slots__ = ("edge",)

    def __init__(self, trace: Trace, backend: Backend, value: Any, edge: Edge) -> None:
        self.trace, self.backend, self.value, self.edge = trace, backend, value, edge


class ReverseTrace(Trace):
    name = "grad or vjp"

    def call_quickly(self, op: Op[..., Any], args: Values) -> Tracer | None:
        if self.stage or REGIONS.get() or SETTINGS.get().compile_from is not None:
            return None
        values, edges = list(args), {}
        arguments: list[Argument] = []
        for position, value in enumerate(args):
            if type(value) is float or type(value) is int:
                arguments.append(None)
                continue
            if type(value) is Tracer:
                value = value._read()
                if type(value) is Taped and value.trace is self:
                    edges[position], value = value.edge, value.value
                values[position] = value
            if type(value) is not np.ndarray:
                return None
            arguments.append((value.shape, value.dtype, position in edges))
        plan = plan_for(op, *arguments) if self.alive else None
        if plan is None:
            return None
        backend = plan.backend
        out = np.asarray(quietly(op.stand_ins.get("numpy", op.forward), backend.eager, *values))
        retained = [out, *values]
        for index, spec in plan.dropped:
            retained[index] = spec
        node = Node(op, 1)
        node.backend, node.positions, node.plan = backend, plan.positions, plan
        node.parents, node.saved = list(map(edges.__getitem__, plan.positions)), tuple(retained)
        return Tracer(Taped(self, backend, out, (node, 0)), backend)

    def process(self, op: Op[..., Any], backend: Backend, values: Values) -> Any:
        mine, lowered = [], list(values)
        for position, value in enumerate(values):
            if type(value) is Taped and value.trace is self:
                mine.append(position)
                lowered[position] = value.value
        out = op.apply(backend, tuple(lowered))
        outs = execute.list_outputs(out)
        positions = op.derivatives.varying(mine)
        inexact = [backend.dtypes[each.dtype].inexact for each in outs]
        if not positions or True not in inexact:
            return out
        node = Node(op, len(outs))
        node.backend, node.positions = backend, positions
        node.parents = [values[position].edge for position in positions]
        if regions := REGIONS.get():
            node.regions = tuple([level for level in regions if level > self.level])
        node.saved = node.keep(lowered, outs, 0)
        if outs[0] is out:
            return Taped(self, backend, out, (node, 0))
        taped = [
            Taped(self, backend, value, (node, index)) if inexact[index] else value
            for index, value in enumerate(outs)
        ]
        return execute.rebuild_outputs(out, taped)


class Backpropagation:
    """One backward pass. With `consume`, it frees the graph on its way."""

    def __init__(self, *, consume: bool) -> None:
        self._consume, self._unstaged = consume, stage() is None
        self._cotangents: dict[Node, list[Any]] = {}
        #: A heap, newest first: by its turn, a node has had all its cotangents.
        self._waiting: list[tuple[int, Node]] = []
        #: What `Node.keep` gave for each node and depth, as regions ran again.
        self._restored: dict[tuple[Node, int], Values] = {}

    def send(self, edge: Edge, cotangent: Any) -> None:
        """Add to the cotangent of a node's result."""
        node, index = edge
        slots = self._cotangents.get(node)
        if slots is None:
            slots = self._cotangents[node] = [None] * node.count
            if node.op is not None:
                heapq.heappush(self._waiting, (-node.order, node))
        earlier = slots[index]
        if earlier is None:
            slots[index] = cotangent
        elif type(earlier) is type(cotangent) is np.ndarray and earlier.size < _SMALL_SUM:
            slots[index] = np.asarray(earlier + cotangent)
        else:
            slots[index] = OPS["add"].apply(backend_of(cotangent), (earlier, cotangent))

    def run(self) -> dict[Node, list[Any]]:
        """Return the cotangent of each input that is reached."""
        return quietly(self._run)

    def _run(self) -> dict[Node, list[Any]]:
        while self._waiting:
            self._step(heapq.heappop(self._waiting)[1])
        return self._cotangents

    def _step(self, node: Node) -> None:
        assert node.op is not None
        saved = self._restore(node) if node.regions else node.saved
        if self._consume:
            del node.saved
        given = tuple(self._cotangents.pop(node))
        if node.plan is not None and type(given[0]) is np.ndarray and self._unstaged:
            results: Sequence[Any] = node.plan.pull(given[0], saved)
        else:
            results = node.op.derivatives.pull(node.backend, node.positions, given, saved)
        del saved, given  # before `send` allocates
        for edge, cotangent in zip(node.parents, results, strict=True):
            if cotangent is not None:
                self.send(edge, cotangent)

    def _restore(self, node: Node) -> Values:
        depths = range(1, len(node.regions) + 1)
        for depth in depths:
            if (node, depth) not in self._restored:
                self._replay(self._unfinished(node, node.regions[:depth]), depth)
        *_, innermost = [self._restored.pop((node, depth)) for depth in depths]
        return innermost

    def _unfinished(self, node: Node, regions: tuple[int, ...]) -> list[Node]:
        """Return, oldest first, the nodes of a region that the pass has yet to reach."""
        newer = []
        while self._waiting and self._waiting[0][1].order > regions[-1]:
            newer.append(heapq.heappop(self._waiting))
        for entry in newer:
            heapq.heappush(self._waiting, entry)
        roots = [node, *[other for _, other in newer if other.lies_in(regions)]]
        found = reachable(roots, lambda each: [x for x, _ in each.parents if x.lies_in(regions)])
        return sorted(found, key=lambda each: each.order)

    def _replay(self, nodes: list[Node], depth: int) -> None:
        """Run the nodes of one region again, dropping each result after its last use."""
        uses = Counter([parent for node in nodes for parent, _ in node.parents])
        results: dict[Node, Values] = {}
        for node in nodes:
            assert node.op is not None
            values = list(node.saved if depth == 1 else self._restored[node, depth - 1])
            for position, (parent, index) in zip(node.positions, node.parents, strict=True):
                if parent in results:
                    values[position] = results[parent][index]
                    uses[parent] -= 1
                    if not uses[parent]:
                        del results[parent]
            outs = execute.list_outputs(node.op.apply(node.backend, tuple(values)))
            self._restored[node, depth] = node.keep(values, outs, depth)
            if uses[node]:
                results[node] = outs
