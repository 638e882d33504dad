"""Turn a traced function's equations into a graph of instructions, views and library calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from portops._core.backend import Backend
from portops._core.dtypes import Device, Spec
from portops._core.keys import exact_key, is_constant
from portops._core.signature import Values
from portops._fuse.complex_numbers import in_parts, is_complex
from portops._fuse.kernel import Target
from portops._graph.graph import Application, Graph, Kind, LibraryCall, Node, blanked, is_host
from portops._graph.lowering import NoKernelError, as_wide_operands, require_held
from portops._traced.function import (
    Calculation,
    Equation,
    TracedFunction,
    Variable,
    equations_for,
    looked_up,
    variables_in,
)
from portops._traced.record import Closure, record
from portops._traced.result_shapes import blank


def _nodes(values: Values) -> tuple[Node, ...]:
    return tuple([value for value in values if isinstance(value, Node)])


def _blank_like(value: Any) -> Any:
    if not isinstance(value, Node):
        return value
    return 0.0 if is_host(value) else blank(value.shape, value.dtype)


def _live_equations(function: TracedFunction) -> list[Equation]:
    """Return what the outputs need, with each loop cut down to the results that are read."""
    needed, live = set(function.outputs), []
    for equation in reversed(equations_for(function.outputs, lambda each: each.body or each.args)):
        read = tuple([at for at, x in enumerate(equation.results) if x in needed])
        if not read:
            continue
        cut = equation.body is None and equation.several and equation.op.narrowed(read)
        live.append(equation.narrowed(*cut) if cut else equation)
        needed.update(variables_in(live[-1].body or live[-1].args))
    return live[::-1]


class Lowering:
    """Adds traced functions to a `graph`."""

    def __init__(
        self, graph: Graph, backend: Backend, device: Device, target: Target | None = None
    ) -> None:
        """With a `target`, its own routines may replace the library's."""
        self.graph, self._backend, self._device, self._target = graph, backend, device, target
        graph.traced = self._traced
        #: Whether it has met a loop or a branch.
        self.has_control = False

    def lower(self, function: TracedFunction, inputs: Sequence[Node]) -> Values:
        """Return the nodes of the function's outputs."""
        known: dict[Variable, Any] = dict(zip(function.inputs, inputs, strict=True))
        for equation in _live_equations(function):
            args = looked_up(known, equation.body or equation.args)
            if type(equation.op) is Calculation:
                args = (self.graph.host(equation.op.function, args),)
            elif equation.body is None:
                args = self._primitive(equation, args)
            known.update(zip(equation.results, args, strict=True))
        return looked_up(known, function.outputs)

    def _primitive(self, equation: Equation, args: Values) -> Values:
        op, outs = equation.op, [Spec(each.shape, each.dtype) for each in equation.results]
        if self._backend.name in op.stand_ins:
            return self._call(equation, args, outs, f"it has a stand-in for {self._backend.name}")
        reason = op.why_no_kernel()
        builders: list[Any] = [op.lowering and self._by_rule, op.expansion and self._by_expansion]
        if op.builtin and any(map(is_complex, (*args, *outs))):
            builders.insert(0, partial(in_parts, self.graph))
        for build in builders:
            try:
                found = build and build(op, args, outs if equation.several else outs[0])
            except NoKernelError as refusal:
                reason = str(refusal)
            else:
                if found is not None:
                    nodes = found if equation.several else (found,)
                    assert [(x.shape, x.dtype) for x in nodes] == outs, f"{op.name} lowered wrongly"
                    return tuple(nodes)
        return self._call(equation, args, outs, reason)

    def _by_rule(self, op: Any, args: Values, out: Any) -> Any:
        return op.lowering((self.graph,), None, args, out)

    def _by_expansion(self, op: Any, args: Values, out: Spec) -> Node:
        require_held(self.graph, *args, out)
        dtypes = self._backend.dtypes
        if complex in map(type, args) or any(dtypes[x.dtype].kind != "real" for x in _nodes(args)):
            raise NoKernelError("its expansion is for real floating-point arrays")
        operands = as_wide_operands(self.graph, args, out.dtype)
        (result,) = self._traced(op.expansion, *operands, trusted=op.builtin)
        return self.graph.broadcast(self.graph.cast(result, out.dtype), out.shape)

    def _traced(self, function: Callable[..., Any], *nodes: Node, trusted: bool = True) -> Values:
        blanks, bound = list(map(_blank_like, nodes)), partial(function, self._backend.namespace)
        closure = record(self._backend, bound, blanks, trusted=trusted, device=self._device)
        captured = [
            self.graph.new(Kind.CAPTURED, (), x, x.shape, x.dtype) for x in closure.captured
        ]
        return self.lower(closure.function, [*[nodes[at] for at in closure.positions], *captured])

    def _call(
        self, equation: Equation, args: Values, outs: list[Spec], reason: str | None
    ) -> Values:
        """Add an op that the back end runs between kernels."""
        op = equation.op
        self.has_control |= hasattr(op, "step_by_step")
        runner = op.runner(self._backend, blanks := tuple(map(_blank_like, args)))
        may_replace = op.builtin and self._backend.name not in op.stand_ins
        if may_replace and self._target and (own := self._target.routine(op.name, runner, blanks)):
            runner, reason = own, None
        application = Application(runner, blanked(args))
        call = LibraryCall(op.name, application, reason, bool(op.view), op, tuple(outs))
        fixed = [x for x in args if not isinstance(x, Node)]
        identity: Any = object()  # unless the parameters show that it repeats another
        if all(type(x) is float or is_constant(x) for x in fixed):
            identity = (op, *[None if isinstance(x, Node) else exact_key(x) for x in args])
        graph, inputs = self.graph, _nodes(args)
        if not equation.several:
            return (graph.add(Kind.CALL, inputs, call, *outs[0], identity),)
        whole = graph.add(Kind.CALL, inputs, call, (), None, identity)
        return tuple([graph.add(Kind.RESULT, (whole,), at, *out) for at, out in enumerate(outs)])


class Lowered(Lowering):
    """A closure as a `graph`: its `outputs`, its `guards` with their values, and its `draws`."""

    def __init__(
        self,
        target: Target,
        closure: Closure,
        function: TracedFunction,
        values: Sequence[Any],
        places: Sequence[str],
    ) -> None:
        """The arguments are like `values`; `places` index a call's arguments to find each.

        `function` is the closure's own, or does the same.
        """
        graph = Graph(target)
        super().__init__(graph, closure.backend, closure.device, target)
        inputs = [self._argument(places[at], values[at]) for at in closure.positions]
        inputs += [graph.new(Kind.CAPTURED, (), x, x.shape, x.dtype) for x in closure.captured]
        self.draws = [graph.host(function, ()) for function, _ in closure.draws]
        for draw, (_, numbers) in zip(self.draws, closure.draws, strict=True):
            inputs += [
                graph.new(Kind.RESULT, (draw,), at, (), draw.dtype) for at in range(len(numbers))
            ]
        facts = dict(closure.guards)
        nodes = self.lower(TracedFunction(function.inputs, [*facts, *function.outputs]), inputs)
        self.guards = list(zip(nodes, facts.values(), strict=False))
        self.outputs = list(nodes[len(facts) :])

    def _argument(self, place: str, value: Any) -> Node:
        if type(value) is float:
            return self.graph.new(Kind.HOST, (), place, (), np.dtype(float))
        return self.graph.new(Kind.INPUT, (), (place, value.strides), value.shape, value.dtype)
