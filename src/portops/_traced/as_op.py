"""A function as one op, which stays whole, and so compiled, under the transforms.

Forward mode and `vmap` each turn it into another such function. Reverse mode splits it in two: a
forward that also returns *residuals*, the results that are costly to compute again, and a backward.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from portops._core.backend import Backend
from portops._core.config import SETTINGS
from portops._core.derivatives import Positions
from portops._core.hooks import hooks
from portops._core.keys import describe
from portops._core.kinds import Elementwise
from portops._core.namespace import Namespace
from portops._core.operation import Derived, Operation, Reason, cache_beside
from portops._core.plan import CompilingPlan, Plan
from portops._core.results import finish, run_traced
from portops._core.signature import Values
from portops._core.trace import Trace, stage
from portops._traced.function import Calculation, Equation, TracedFunction, Variable, variables_in
from portops._traced.record import Closure
from portops._traced.tracings import InnerTracings, Subject
from portops._transforms.batch import Batched, BatchTrace
from portops._transforms.forward import Dual, ForwardTrace
from portops._transforms.tape import Backpropagation, ReverseTrace, Step, Taped, TapeNode


class FunctionOp(Derived):
    """``function(xp, *values)``, which gives a flat tuple, as an op compiled at any size."""

    shares_memory = False

    def new_plan(self, backend: Backend, values: Values) -> Plan:
        unfused = self.unfused(backend, values)
        if not (backend.target and SETTINGS.get().jit):
            return Plan(unfused)
        return CompilingPlan(unfused, partial(hooks.compile, self, backend, Reason.ASKED))

    def under(self, trace: Trace, backend: Backend, values: Values) -> Any:
        transform = _TRANSFORMS.get(type(trace))
        if transform is None or stage() is not None:  # a stage does best with the ops themselves
            return super().under(trace, backend, values)
        return transform(self, trace, backend, values)

    def taped(self, trace: ReverseTrace, backend: Backend, values: Values) -> Any:
        """Apply this under reverse mode, which needs its equations to split it."""
        tracings = self.derived(_tracings, backend, tuple(map(describe, values)))
        out = tracings.call(values)
        return run_traced(backend, self.evaluate, values) if out is NotImplemented else out


def _tracings(op: FunctionOp, backend: Backend, signature: Any) -> InnerTracings:
    subject = Subject(partial(op.evaluate, backend.namespace), [op])
    return InnerTracings(backend, subject, op_of, converts=False)


class TracedOp(FunctionOp):
    """A traced function as an op."""

    def __init__(self, function: TracedFunction) -> None:
        def evaluate(xp: Namespace, *values: Any) -> Values:
            return function.evaluate(xp._backend, tuple(map(finish, values)))

        ops = {each.op for each in function.equations if type(each.op) is not Calculation}
        super().__init__("a fused function", evaluate, *ops)
        self.traced = function

    def taped(self, trace: ReverseTrace, backend: Backend, values: Values) -> Any:
        backward = self.derived(Backward, backend, trace.unboxed(values)[0])
        outs = _ForwardStep(backward, backend).tape(*values)
        # An output that no derivative reaches stays free for `float`, as it would op by op.
        return tuple(
            [
                out.value if trace.owns(out) and variable not in backward.moving else out
                for variable, out in zip(self.traced.outputs, outs, strict=False)
            ]
        )


def _with_tangents(op: FunctionOp, moving: Positions) -> FunctionOp:
    """Return the op from ``(*tangents, *values)`` to the results and then their tangents."""

    def function(xp: Namespace, *flat: Any) -> Values:
        values = list(map(finish, flat[len(moving) :]))
        with ForwardTrace() as trace:
            for at, tangent in zip(moving, flat, strict=False):
                values[at] = Dual(trace, xp._backend, values[at], finish(tangent))
            outs = run_traced(xp._backend, op.evaluate, tuple(values))
        return (*trace.unboxed(outs)[1], *[x.tangent if trace.owns(x) else None for x in outs])

    return FunctionOp(op.name, function, op)


def _under_jvp(op: FunctionOp, trace: Trace, backend: Backend, values: Values) -> Values:
    moving, below = trace.unboxed(values)
    tangents = [values[at].tangent for at in moving]
    flat = op.derived(_with_tangents, moving).apply(backend, (*tangents, *below))
    pairs = zip(flat, flat[len(flat) // 2 :], strict=False)
    return tuple([x if t is None else Dual(trace, backend, x, t) for x, t in pairs])


def _batched(op: FunctionOp, mapped: Positions) -> FunctionOp:
    """Return the op from a batch to its results, and then whether each has the batch's axis."""

    def function(xp: Namespace, *given: Any) -> Values:
        values = list(map(finish, given))
        with BatchTrace(values[mapped[0]].shape[0]) as trace:
            for at in mapped:
                values[at] = trace.box(values[at])
            outs = run_traced(xp._backend, op.evaluate, tuple(values))
        return (*trace.unboxed(outs)[1], *map(trace.owns, outs))

    return FunctionOp(op.name, function, op)


def _under_vmap(op: FunctionOp, trace: Trace, backend: Backend, values: Values) -> Values:
    mapped, below = trace.unboxed(values)
    flat = op.derived(_batched, mapped).apply(backend, below)
    pairs = zip(flat, flat[len(flat) // 2 :], strict=False)
    return tuple([Batched(trace, backend, x) if has_axis else x for x, has_axis in pairs])


_TRANSFORMS: dict[type, Callable[..., Any]] = {
    ForwardTrace: _under_jvp,
    BatchTrace: _under_vmap,
    ReverseTrace: lambda op, *call: op.taped(*call),
}


def _is_users_untraced(equation: Equation) -> bool:
    """Tell whether it runs a user's code that was not recorded: a primitive or a stand-in."""
    op = equation.op
    return type(op) is not Calculation and equation.body is None and not op.builtin


def _is_recomputed(equation: Equation) -> bool:
    """Tell whether the backward had better compute this again than read it from memory."""
    if equation.checkpointed or all(x.dtype is None for x in variables_in(equation.args)):
        return True
    return (isinstance(equation.op, Elementwise) or equation.op.view) and not _is_users_untraced(
        equation
    )


class _ForwardStep(Step):
    """Tapes the forward half of a split function."""

    def __init__(self, backward: Backward, backend: Backend) -> None:
        super().__init__(backward.forward, backend, backward.positions)
        self._backward = backward

    def run(self, below: list[Any]) -> tuple[Any, Any]:
        return self.op.apply(self.backend, tuple(below)), self._backward


class _KnownStep(Step):
    """Tapes an op whose results are known already."""

    def __init__(self, op: Operation, backend: Backend, own: Positions, outs: Values) -> None:
        super().__init__(op, backend, own)
        self._outs = outs

    def run(self, below: list[Any]) -> tuple[Any, Any]:
        return self._outs, self.pullback_for(below, self._outs)


class Backward(FunctionOp):
    """The pullback of a traced function in its inputs at `positions`."""

    def __init__(self, op: TracedOp, backend: Backend, positions: Positions) -> None:
        super().__init__(op.name, self._pull, op)
        self._traced, self.positions = op.traced, positions
        self.constants = range(len(op.traced.inputs))
        #: The variables that have derivatives.
        self.moving = {op.traced.inputs[at] for at in positions}
        #: Those that the backward pass reads.
        self.read = read = self._read_by_rules(backend)
        kept = []
        for equation in reversed(op.traced.equations):
            if _is_recomputed(equation):
                read.update(
                    () if read.isdisjoint(equation.results) else variables_in(equation.args)
                )
            elif _is_users_untraced(equation) or not read.isdisjoint(equation.results):
                kept.append(equation)
        residuals = [x for equation in kept for x in variables_in(equation.results)]
        outputs = [*op.traced.outputs, *[x for x in residuals if x not in op.traced.outputs]]
        self._residuals = {variable: outputs.index(variable) for variable in residuals}
        self._count = len(outputs)
        #: The function, made to return the residuals too.
        self.forward = TracedOp(TracedFunction(op.traced.inputs, outputs))

    def _read_by_rules(self, backend: Backend) -> set[Any]:
        """Find the variables that are `moving`, and return those that their VJP rules name."""
        read: set[Any] = set()
        for equation in self._traced.equations:
            own = [
                at for at, x in enumerate(equation.args) if type(x) is Variable and x in self.moving
            ]
            if own and (positions := equation.op.derivatives.varying(own)):
                results = variables_in(equation.results)
                self.moving.update(x for x in results if backend.dtypes[x.dtype].inexact)
                kept, keeps_out = equation.op.derivatives.needs(positions, len(equation.args))
                read.update(variables_in([equation.args[at] for at in kept]), results * keeps_out)
        return read

    def retain(self, values: Sequence[Any], outs: Values) -> Values:
        """Return the inputs and the residuals."""
        return (*values, *[outs[at] for at in self._residuals.values()])

    def _pull(self, xp: Namespace, *flat: Any) -> Values:
        """Tape the function again, taking the residuals as known, and run the backward pass."""
        backend, function, rest = xp._backend, self._traced, map(finish, flat)
        cotangents = [next(rest) for _ in range(self._count)]
        values = [next(rest) for _ in function.inputs]
        residuals = dict(zip(self._residuals, rest, strict=True))

        def run(equation: Equation, args: Values) -> Any:
            if residuals.keys().isdisjoint(equation.results):
                return equation.op.apply(backend, args)
            outs, own = tuple(map(residuals.get, equation.results)), trace.unboxed(args)[0]
            outs = _KnownStep(equation.op, backend, own, outs).tape(*args) if own else outs
            if own and equation.several and equation.op.remember is not None:
                equation.op.remember(equation.op, outs, args)
            return outs

        inputs = [TapeNode() for _ in self.positions]
        with ReverseTrace() as trace:
            for at, node in zip(self.positions, inputs, strict=True):
                values[at] = Taped(trace, backend, values[at], (node, 0))
            outs = function.evaluate(backend, tuple(values), run)
        backward = Backpropagation(consume=True)
        for out, cotangent in zip(outs, cotangents, strict=False):
            if trace.owns(out) and cotangent is not None:
                backward.send(out.edge, cotangent)
        reached = backward.run()
        return tuple([reached[node][0] if node in reached else None for node in inputs])


def op_of(closure: Closure) -> TracedOp:
    """Return a closure's function as an op: the same one, with its kernels, if traced anew."""
    if (key := closure.function.key()) is None:
        return TracedOp(closure.function)
    key, cache = (closure.backend, key), cache_beside(x.op for x in closure.function.equations)
    return cache.get(key) or cache.put(key, TracedOp(closure.function))
