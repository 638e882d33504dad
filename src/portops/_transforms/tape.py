"""The tape of reverse mode: ops leave a graph of nodes, and a loop carries cotangents back."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from portops._core.backend import Backend, backend_named, backend_of
from portops._core.cache import BoundedCache
from portops._core.config import SETTINGS
from portops._core.contents import owner_of, same_bits
from portops._core.derivatives import Positions
from portops._core.dtypes import Array
from portops._core.keys import describe
from portops._core.operation import Operation
from portops._core.plan import Run
from portops._core.pullback import BoundPullback, Pullback
from portops._core.results import holds_box, list_outputs, rebuild_outputs
from portops._core.signature import Values
from portops._core.trace import Box, Trace, next_level
from portops._core.walk import reachable
from portops._debug.held import Witness
from portops._primitives.arrays.casting import astype
from portops._primitives.elementwise.arithmetic import add
from portops._transforms.boundary import have_derivatives, is_inexact

#: A *region* is one call of a function given to `checkpoint`. These are the regions now running,
#: outermost first, each as the `next_level` at which it began.
REGIONS: ContextVar[tuple[int, ...]] = ContextVar("portops_checkpoints", default=())

# Up to this many elements, the tape has its own copy of a NumPy array that has no derivative...
_COPIED = 2**16
# ...and up to this many, a new copy is cheaper than a comparison with the last.
_ALWAYS_COPIED = 256

#: A node, and which of its results.
Edge = tuple["TapeNode", int]


class TapeNode:
    """One op that ran, or an input if `step` is None.

    `saved` holds what its `pullback` needs. Inside checkpointed `regions` it holds instead the
    op's arguments, less those that the outermost region made, so that the op can run again.
    """

    __slots__ = ("count", "order", "parents", "pullback", "regions", "saved", "step", "witness")
    saved: Values

    def __init__(self, step: Any = None, pullback: Any = None, count: int = 1) -> None:
        self.step, self.pullback, self.count, self.order = step, pullback, count, next_level()
        self.parents: list[Edge] = []
        self.regions: tuple[int, ...] = ()
        self.witness: Witness | None = None

    def lies_in(self, regions: tuple[int, ...]) -> bool:
        """Tell whether the op ran inside all these nested regions."""
        return self.regions[: len(regions)] == regions

    def keep(self, values: Sequence[Any], outs: Values, depth: int) -> Values:
        """Return what must be held once the outermost `depth` regions have run again."""
        if depth == len(self.regions):
            return self.pullback.retain(values, outs)
        kept = list(values)
        for position, (parent, _) in zip(self.pullback.positions, self.parents, strict=True):
            if parent.lies_in(self.regions[: depth + 1]):
                kept[position] = None
        return tuple(kept)


class Taped(Box):
    """A value with its place on the tape."""

    __slots__ = ("edge",)

    def __init__(self, trace: Trace, backend: Backend, value: Any, edge: Edge) -> None:
        self.trace, self.backend, self.value, self.edge = trace, backend, value, edge
        self.shape, self.dtype, self.provenance = value.shape, value.dtype, None


class Step:
    """Tapes an op whose values at `own` are the boxes of one reverse trace."""

    def __init__(self, op: Operation, backend: Backend, own: Positions) -> None:
        self.op, self.backend, self.own = op, backend, own

    def run(self, below: list[Any]) -> tuple[Any, Any]:
        """Return the op's result on the values below the trace, and its pullback if it has one."""
        out = self.op.apply(self.backend, tuple(below))
        return out, self.pullback_for(below, list_outputs(out))

    def pullback_for(self, below: list[Any], outs: Values) -> Pullback | None:
        """Return the op's pullback, or None if no derivative passes through these results."""
        pullback = self.op.derived(Pullback, self.own, len(below), len(outs))
        return pullback if pullback.positions and have_derivatives(self.op, outs) else None

    def tape(self, *values: Any) -> Any:
        """Run the op, leave a node for it, and box its results."""
        below = list(values)
        for position in self.own:
            below[position] = (box := values[position]).value
        out, pullback = self.run(below)
        if pullback is None:
            return out
        several = type(out) is not np.ndarray and isinstance(out, (tuple, list))
        outs = tuple(out) if several else (out,)
        node = TapeNode(self, pullback, len(outs))
        for position in pullback.positions:
            node.parents.append(values[position].edge)
        if regions := REGIONS.get():
            node.regions = tuple([level for level in regions if level > box.trace.level])
        for position in range(len(below)) if regions else pullback.constants:
            if position not in self.own:
                below[position] = box.trace.kept(below[position])
        node.saved = node.keep(below, outs, 0) if regions else pullback.retain(below, outs)
        if box.trace.debug:
            node.witness = Witness(self.op, self.backend, node.saved)
        if not several:
            return Taped(box.trace, self.backend, out, (node, 0))
        taped = [
            Taped(box.trace, self.backend, value, (node, index)) if is_inexact(value) else value
            for index, value in enumerate(outs)
        ]
        return rebuild_outputs(out, taped)


class _PlannedStep(Step):
    """A step for plain values with one key, which finds the op's plan and its pullback once."""

    def __init__(self, op: Operation, backend: Backend, own: Positions, below: Values) -> None:
        super().__init__(op, backend, own)
        self._plan = op.plan(backend, below)
        #: By the key of the result, since a primitive's shape may depend on its data.
        self._pullbacks: BoundedCache[Any] = BoundedCache(8)

    def run(self, below: list[Any]) -> tuple[Any, Any]:
        out = self._plan.run(*below)
        key = (out.dtype, out.shape) if type(out) is np.ndarray else describe(out)
        if (pullback := self._pullbacks.get(key, _UNSEEN)) is _UNSEEN:
            pullback = self.pullback_for(below, outs := list_outputs(out))
            pullback = self._pullbacks.put(key, pullback and BoundPullback(pullback, below, outs))
        return out, pullback


_UNSEEN = object()


class ReverseTrace(Trace):
    name = "grad or vjp"
    differentiates = True

    def __init__(self) -> None:
        self.debug = SETTINGS.get().debug
        self._copies: dict[Any, Array] = {}

    def __exit__(self, *exception: object) -> None:
        self._copies.clear()
        super().__exit__(*exception)

    def kept(self, constant: Any) -> Any:
        """Return what to hold of a value with no derivative, which the function may overwrite."""
        if self.stage is not None:
            return self.stage.lift(constant)
        if type(constant) is not np.ndarray or constant.size > _COPIED:
            return constant
        if self.debug:  # under debug, a copy must be made by an op
            return astype.apply(backend_named("numpy"), (constant, constant.dtype, True, None))
        if constant.size <= _ALWAYS_COPIED:
            return constant.copy("K")
        # A loop may use one matrix at every step.
        place = id(owner_of(constant)), constant.shape, constant.strides
        if (copy := self._copies.get(place)) is None or not same_bits(copy, constant):
            copy = self._copies[place] = constant.copy("K")
        return copy

    def process(self, op: Operation, backend: Backend, values: Values) -> Any:
        return op.derived(Step, backend, self.unboxed(values)[0]).tape(*values)

    def plan(self, op: Operation, backend: Backend, values: Values) -> Run:
        own, below = self.unboxed(values)
        if holds_box(below):
            return op.derived(Step, backend, own).tape
        return _PlannedStep(op, backend, own, below).tape


class _NarrowSum:
    """A sum of 16-bit cotangents, which is rounded once: in float16, 2048 + 1 is 2048."""

    def __init__(self, backend: Backend, first: Any, second: Any) -> None:
        # The last term waits, since a sum of only two need not be widened.
        self._backend, self._total, self._last = backend, first, second

    def add(self, term: Any) -> None:
        wide = self._backend.namespace.float32
        terms = (self._cast(self._total, wide), self._cast(self._last, wide))
        self._total, self._last = add.apply(self._backend, terms), term

    def rounded(self) -> Any:
        terms = (self._total, self._cast(self._last, self._total.dtype))
        return self._cast(add.apply(self._backend, terms), self._last.dtype)

    def _cast(self, x: Any, dtype: Any) -> Any:
        return x if x.dtype == dtype else astype.apply(self._backend, (x, dtype, True, None))


def _rounded(cotangents: list[Any]) -> list[Any]:
    return [each.rounded() if type(each) is _NarrowSum else each for each in cotangents]


class Backpropagation:
    """One backward pass. With `consume`, it frees the graph on its way."""

    def __init__(self, *, consume: bool) -> None:
        self._consume = consume
        self._cotangents: dict[TapeNode, list[Any]] = {}
        self._has_narrow_sums = False
        #: A heap, newest first: by its turn, a node has had all its cotangents.
        self._waiting: list[tuple[int, TapeNode]] = []
        #: What `TapeNode.keep` gave for each node and depth, as regions ran again.
        self._restored: dict[tuple[TapeNode, int], Values] = {}

    def send(self, edge: Edge, cotangent: Any) -> None:
        """Add to the cotangent of a node's result."""
        node, index = edge
        slots = self._cotangents.get(node)
        if slots is None:
            slots = self._cotangents[node] = [None] * node.count
            if node.step is not None:
                heapq.heappush(self._waiting, (-node.order, node))
        earlier = slots[index]
        if earlier is None:
            slots[index] = cotangent
        elif type(earlier) is _NarrowSum:
            earlier.add(cotangent)
        else:
            backend: Any = backend_of(cotangent)
            if backend.dtypes[cotangent.dtype].bits == 16:
                slots[index], self._has_narrow_sums = _NarrowSum(backend, earlier, cotangent), True
            else:
                slots[index] = add.apply(backend, (earlier, cotangent))

    def run(self) -> dict[TapeNode, list[Any]]:
        """Return the cotangent of each input that is reached."""
        waiting, cotangents = self._waiting, self._cotangents
        while waiting:
            node = heapq.heappop(waiting)[1]
            if self._has_narrow_sums:
                cotangents[node] = _rounded(cotangents[node])
            given = (*cotangents.pop(node), *(self._restore(node) if node.regions else node.saved))
            if self._consume:
                del node.saved
            if node.witness is None:
                results = node.pullback.apply(node.step.backend, given)
            else:
                results = node.witness.pull(node.pullback.apply, node.step.backend, given)
            del given  # before `send` allocates
            for index, edge in enumerate(node.parents):
                if results[index] is not None:
                    self.send(edge, results[index])
            del results
        if self._has_narrow_sums:
            return {node: _rounded(slots) for node, slots in cotangents.items()}
        return cotangents

    def _restore(self, node: TapeNode) -> Values:
        """Return what a checkpointed node's pullback needs, which may run its regions again."""
        depths = range(1, len(node.regions) + 1)
        for depth in depths:
            if (node, depth) not in self._restored:
                self._replay(self._unfinished(node, node.regions[:depth]), depth)
        *_, innermost = [self._restored.pop((node, depth)) for depth in depths]
        return innermost

    def _unfinished(self, node: TapeNode, regions: tuple[int, ...]) -> list[TapeNode]:
        """Return, oldest first, the nodes of a region that the pass has yet to reach."""
        newer = []
        while self._waiting and self._waiting[0][1].order > regions[-1]:
            newer.append(heapq.heappop(self._waiting))
        for entry in newer:
            heapq.heappush(self._waiting, entry)
        roots = [node, *[other for _, other in newer if other.lies_in(regions)]]
        found = reachable(roots, lambda each: [x for x, _ in each.parents if x.lies_in(regions)])
        return sorted(found, key=lambda each: each.order)

    def _replay(self, nodes: list[TapeNode], depth: int) -> None:
        """Run the nodes of one region again, dropping each result after its last use."""
        uses = Counter([parent for node in nodes for parent, _ in node.parents])
        results: dict[TapeNode, Values] = {}
        for node in nodes:
            values = list(node.saved if depth == 1 else self._restored[node, depth - 1])
            for position, (parent, index) in zip(
                node.pullback.positions, node.parents, strict=True
            ):
                if parent in results:
                    values[position] = results[parent][index]
                    uses[parent] -= 1
                    if not uses[parent]:
                        del results[parent]
            outs = list_outputs(node.step.op.apply(node.step.backend, tuple(values)))
            self._restored[node, depth] = node.keep(values, outs, depth)
            if uses[node]:
                results[node] = outs
