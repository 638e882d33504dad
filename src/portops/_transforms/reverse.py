"""Reverse mode: ops leave a graph of nodes, and a loop carries cotangents back through it."""

from __future__ import annotations

import functools
import heapq
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from portops._core import execute
from portops._core.backend import Backend, backend_of, is_array
from portops._core.derivatives import Positions
from portops._core.namespace import OPS
from portops._core.op import Op
from portops._core.signature import Values
from portops._core.trace import Box, Trace, next_level
from portops._core.tree import flatten, flatten_like, unflatten
from portops._transforms import boundary

P = ParamSpec("P")
R = TypeVar("R")

#: The level at which the innermost `checkpoint` call began, or -1.
_REGION = ContextVar("portops_checkpoint", default=-1)

#: A node, and which of its results.
Edge = tuple["Node", int]


class Node:
    """One op that ran, or an input if `op` is None.

    `saved` holds what the VJP rules need. In a checkpointed `region` it holds instead the op's
    arguments, less those that the region made, so that the op can run again.
    """

    __slots__ = ("backend", "count", "op", "order", "parents", "positions", "region", "saved")
    backend: Backend
    parents: Sequence[Edge]
    positions: Positions
    saved: Values

    def __init__(self, op: Op[..., Any] | None, count: int, region: int = -1) -> None:
        self.op, self.count, self.region, self.order = op, count, region, next_level()


class Taped(Box):
    __slots__ = ("edge",)

    def __init__(self, trace: Trace, backend: Backend, value: Any, edge: Edge) -> None:
        self.trace, self.backend, self.value, self.edge = trace, backend, value, edge


class ReverseTrace(Trace):
    name = "grad or vjp"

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
        if (region := _REGION.get()) > self.level:
            for position, (parent, _) in zip(positions, node.parents, strict=True):
                lowered[position] = None if parent.region == region else lowered[position]
            node.region, node.saved = region, tuple(lowered)
        else:
            node.saved = op.derivatives.retain(positions, tuple(lowered), outs)
        taped = [
            Taped(self, backend, value, (node, index)) if inexact[index] else value
            for index, value in enumerate(outs)
        ]
        return execute.rebuild_outputs(out, taped)


def _recompute(last: Node) -> dict[Node, Values]:
    """Run a checkpointed region again as far as `last`, and return what its rules need."""
    needed, unvisited = {last}, [last]
    while unvisited:
        for parent, _ in unvisited.pop().parents:
            if parent.region == last.region and parent not in needed:
                needed.add(parent)
                unvisited.append(parent)
    results: dict[Node, Values] = {}
    retained = {}
    for node in sorted(needed, key=lambda node: node.order):
        assert node.op is not None
        values = list(node.saved)
        for position, (parent, index) in zip(node.positions, node.parents, strict=True):
            if parent in needed:
                values[position] = results[parent][index]
        results[node] = execute.list_outputs(node.op.apply(node.backend, tuple(values)))
        retained[node] = node.op.derivatives.retain(node.positions, tuple(values), results[node])
    return retained


def backpropagate(seeds: list[tuple[Edge, Any]], *, consume: bool) -> dict[Node, list[Any]]:
    """Return the cotangent of each input reached. With `consume`, free the graph on the way."""
    cotangents: dict[Node, list[Any]] = {}
    waiting: list[tuple[int, Node]] = []
    recomputed: dict[Node, Values] = {}
    add = OPS["add"]

    def send(edge: Edge, cotangent: Any) -> None:
        node, index = edge
        if node not in cotangents:
            cotangents[node] = [None] * node.count
            if node.op is not None:
                heapq.heappush(waiting, (-node.order, node))
        slots = cotangents[node]
        if slots[index] is not None:
            backend = backend_of(cotangent)
            cotangent = add.apply(backend, (slots[index], cotangent))
        slots[index] = cotangent

    def step(node: Node) -> Values:
        assert node.op is not None
        saved = node.saved
        if node.region >= 0:
            if node not in recomputed:
                recomputed.update(_recompute(node))
            saved = recomputed.pop(node)
        if consume:
            del node.saved
        given = tuple(cotangents.pop(node))
        return node.op.derivatives.pull(node.backend, node.positions, given, saved)

    def send_all(edges: Sequence[Edge], results: Values) -> None:
        for edge, cotangent in zip(edges, results, strict=True):
            if cotangent is not None:
                send(edge, cotangent)

    while seeds:
        send(*seeds.pop())
    while waiting:
        _, node = heapq.heappop(waiting)
        send_all(node.parents, step(node))
    return cotangents


def _conjugate(value: Any) -> Any:
    backend = backend_of(value)
    if backend is None or backend.dtypes[value.dtype].kind != "complex":
        return value
    return OPS["conj"].apply(backend, (value,))


class Recording:
    """One call of a function, ready to carry cotangents from its results to its inputs."""

    def __init__(self, f: Callable[[list[Any]], Any], inputs: list[Any]) -> None:
        """Call `f` with a list of tracers, one for each of `inputs` that is not None."""
        self._nodes = [Node(None, 1) for _ in inputs]
        self._inputs = [boundary.outline(value) for value in inputs]
        with ReverseTrace() as trace:
            tracers = [
                like and execute.wrap(Taped(trace, like.backend, value, (node, 0)))
                for like, value, node in zip(self._inputs, inputs, self._nodes, strict=True)
            ]
            leaves, self.structure = flatten(f(tracers))
            leaves = [boundary.enter(leaf) for leaf in leaves]
        self._edges = [leaf.edge if trace.owns(leaf) else None for leaf in leaves]
        self.results = [leaf.value if trace.owns(leaf) else leaf for leaf in leaves]

    def pull(self, seeds: list[Any], *, consume: bool = False) -> list[Any]:
        """Return the inputs' cotangents, given one for each result or None."""
        pairs = zip(self._edges, seeds, strict=True)
        start = [(edge, _conjugate(seed)) for edge, seed in pairs if edge and seed is not None]
        reached = backpropagate(start, consume=consume)
        gradients = [
            _conjugate(reached[node][0]) if node in reached else like and like.full(0)
            for node, like in zip(self._nodes, self._inputs, strict=True)
        ]
        return [boundary.leave(each) for each in boundary.unshared(gradients, seeds)]


def _with_pullback(
    recording: Recording, rebuild: Callable[[list[Any]], Any], caller: str
) -> tuple[Any, Callable[[Any], Any]]:
    out = unflatten(recording.structure, map(boundary.leave, recording.results))
    # Only the results' outlines are kept, so that dropping `out` frees it.
    outlines = [boundary.outline(result) for result in recording.results]
    recording.results = []

    def pullback(cotangent: Any) -> Any:
        what = f"{caller}: the cotangent"
        seeds = flatten_like(recording.structure, cotangent, what)
        matched = [
            None if seed is None or like is None else boundary.match(seed, like, what)
            for seed, like in zip(seeds, outlines, strict=True)
        ]
        return rebuild(recording.pull(matched))

    return out, pullback


def vjp(f: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """Return ``f(*primals)`` and its pullback, which maps a cotangent to one for each argument.

    The pullback may be called many times. It holds the arrays it needs by reference, the
    arguments and the result among them: overwriting one changes what it returns.

    Examples
    --------
    >>> y, pullback = po.vjp(po.sqrt, np.array([1.0, 4.0]))
    >>> pullback(np.ones(2))
    (array([0.5 , 0.25]),)
    """
    leaves, structure = flatten(primals)
    inputs = boundary.differentiable(leaves, (), "vjp")
    recording = Recording(lambda tracers: f(*unflatten(structure, tracers)), inputs)
    return _with_pullback(recording, functools.partial(unflatten, structure), "vjp")


def op_vjp(op: Op[..., Any], args: Values, kwargs: dict[str, Any]) -> Any:
    """Do the work of `Op.vjp`: `vjp` in the floating-point arrays among `args`."""
    leaves, structure = flatten(args)
    chosen = [leaf if is_array(leaf) and boundary.is_inexact(leaf) else None for leaf in leaves]
    if all(leaf is None for leaf in chosen):
        # Numbers are differentiated when there is no array; integers get their TypeError here.
        chosen[:1] = [next(filter(is_array, leaves), leaves[0])] if leaves else []
    inputs = boundary.differentiable(chosen, (), f"{op.name}.vjp")

    def call(tracers: list[Any]) -> Any:
        merged = [old if new is None else new for old, new in zip(leaves, tracers, strict=True)]
        return op(*unflatten(structure, merged), **kwargs)

    def rebuild(gradients: list[Any]) -> Any:
        entries = unflatten(structure, gradients)
        return tuple(each if any(map(is_array, flatten(each)[0])) else None for each in entries)

    return _with_pullback(Recording(call, inputs), rebuild, f"{op.name}.vjp")


def checkpoint(f: Callable[P, R]) -> Callable[P, R]:
    """Make `f` keep only its inputs for the backward pass, and recompute the rest there.

    The ops that `f` called are replayed, not `f` itself, so random draws are the same.

    Examples
    --------
    >>> po.grad(po.checkpoint(lambda x: po.sqrt(po.sqrt(x))))(1.0)
    array(0.25)
    """

    @functools.wraps(f, updated=())
    def checkpointed(*args: P.args, **kwargs: P.kwargs) -> R:
        token = _REGION.set(next_level())
        try:
            return f(*args, **kwargs)
        finally:
            _REGION.reset(token)

    return checkpointed
