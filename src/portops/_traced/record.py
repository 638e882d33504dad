"""The trace that records a function's ops as equations, without computing anything."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, Self

import numpy as np

from portops._core.backend import BY_TYPE, Backend, backend_of, device_of, is_array
from portops._core.cache import cached_property
from portops._core.contents import owner_of
from portops._core.draws import DRAW_INDICES, replayed
from portops._core.dtypes import Array, Device
from portops._core.hooks import hooks
from portops._core.kinds import Elementwise
from portops._core.operation import Operation, Tier
from portops._core.plan import in_own_context
from portops._core.results import list_outputs, map_outputs, rebuild_outputs, run_traced
from portops._core.signature import Values
from portops._core.trace import Box, Stage, suspended, value_needed
from portops._core.tracer import Tracer
from portops._core.tree import Structure, flatten, if_traced, unflatten
from portops._core.uses import Use
from portops._traced.captures import Captures
from portops._traced.floats import FloatTracer
from portops._traced.function import (
    Calculation,
    Equation,
    TracedFunction,
    Variable,
    computed_alike,
    variables_in,
)
from portops._traced.result_shapes import blank_like, blank_results
from portops._transforms import boundary
from portops._transforms.tape import REGIONS
from portops._transforms.traps import lost_writes

_FLOAT = np.dtype(float)


class Staged(Box):
    """An array that will exist when the traced function runs."""

    __slots__ = ("variable",)
    trace: Recorder

    def __init__(self, trace: Recorder, variable: Variable, value: Any = None) -> None:
        self.trace, self.backend, self.variable, self.value = trace, trace.backend, variable, value
        self.shape, self.dtype = variable.shape, _FLOAT if self._weak else variable.dtype
        self.provenance = None

    @property
    def device(self) -> Device:
        return self.trace.device

    def reveal(self, use: Use) -> Array:
        if self.variable.varies:
            raise value_needed(
                f"{use.what} needs an array's value, which is not known while fuse traces the "
                f"function: {use.instead}. Or do this outside the fused function"
            )
        return self.trace.constant(self.variable)

    def is_known(self) -> bool:
        return not self.variable.varies

    def is_sure_to_equal(self, other: Self) -> bool:
        return computed_alike(self.variable, other.variable)


class StagedFloat(Staged):
    """A Python float that may change between calls. `value` is what it is in this one."""

    __slots__ = ()
    _weak = True

    def as_tracer(self) -> Tracer:
        return FloatTracer(self, self.backend)

    def reveal(self, use: Use) -> Array:
        self.trace.observe(float.hex, self)
        return self.value


def _number() -> Variable:
    return Variable((), None, varies=True)


class Recorder(Stage):
    """The stage that records each op as an equation."""

    name = "fuse"
    fixed_shapes = True
    box = Staged

    def __init__(self, backend: Backend, device: Device, *, probes: bool, trusted: bool) -> None:
        """With `probes`, it may run a user's primitive on blank arrays to learn its shapes.

        A `trusted` function is portops' own.
        """
        super().__init__(backend)
        self.device, self._probes, self._depth = device, probes, 0
        self.site = backend, device
        self._regions = len(REGIONS.get())
        #: Each array or box that the function closed over.
        self.captures = Captures(backend, trusted=trusted)
        #: Each random function, and the inputs that its floats become.
        self.draws: list[tuple[Callable[[], tuple[float, ...]], list[Variable]]] = []
        #: Numbers, each with the value that it must have for this trace to hold.
        self.guards: list[tuple[Variable, Any]] = []
        #: Whether an op with rules drew numbers, which evaluating its equation would draw again.
        self.draws_inside_op = False
        #: How many ops the function itself has called.
        self.length = 0

    def input(self, value: Any) -> Staged:
        """Return the box for an argument: an array or a float."""
        if type(value) is float:
            return StagedFloat(self, _number(), value)
        return self.box(self, Variable(tuple(value.shape), value.dtype, varies=True))

    def variable_of(self, value: Any) -> Any:
        """Return the variable for a box or a plain array, and anything else as it is."""
        if isinstance(value, Staged) and value.trace is self:
            return value.variable
        if (backend := backend_of(value)) is None:
            return value
        if backend is not self.backend:
            raise TypeError(f"fuse: got a {backend.name} array beside {self.backend.name} arrays")
        if isinstance(value, Box):
            value.trace.check_alive()
        return self.captures.variable_for(value)

    def lift(self, value: Any) -> Any:
        if BY_TYPE.get(type(value)) is not self.backend or isinstance(value, np.generic):
            return value
        # What is done to a constant of portops' own may as well be done once.
        return value if self.captures.is_private(value) else self.box(self, self.variable_of(value))

    def note_made(self, array: Array) -> None:
        self.captures.keep_private(array)

    def process(self, op: Operation, backend: Backend, values: Values) -> Any:
        args, body = tuple(map(self.variable_of, values)), None
        op.used = True
        self.length += not self._depth
        varies = any(each.varies for each in variables_in(args))
        if getattr(op, "shape_depends_on_data", False) and not varies:
            map_outputs(self.note_made, out := self._computed_now(op, args))
            return out
        if op.tier is Tier.PRIMITIVE or backend.name in op.stand_ins:
            outs = list_outputs(out := self._blank_results(op, values, None if varies else args))
            results: list[Any] = [Variable(each.shape, each.dtype, varies=varies) for each in outs]
        else:
            self._depth += 1
            try:
                outs = list_outputs(out := run_traced(backend, op.evaluate, values))
            finally:
                self._depth -= 1
            body = tuple(map(self.variable_of, outs))
            results = [
                Variable(x.shape, x.dtype, varies=x.varies) if is_array(value) else None
                for x, value in zip(body, outs, strict=True)
            ]
        equation = Equation(op, args, tuple(results), body)
        equation.several = isinstance(out, (tuple, list))
        equation.checkpointed = len(REGIONS.get()) > self._regions
        pairs = zip(results, outs, strict=True)
        return rebuild_outputs(out, [self.box(self, x) if x else value for x, value in pairs])

    def _blank_results(self, op: Any, values: Values, constants: Values | None) -> Any:
        """Return blank arrays like the results of an op whose forward is not recorded."""
        if op.tier is not Tier.PRIMITIVE:
            scratch = Recorder(self.backend, self.device, probes=self._probes, trusted=True)
            with suspended(), scratch:
                blanks = map(blank_like, values)
                boxes = tuple([scratch.input(x) if is_array(x) else x for x in blanks])
                return map_outputs(blank_like, run_traced(self.backend, op.evaluate, boxes))
        if not (self._probes or op.builtin or op.shape_rule):
            raise value_needed(f"{op.name} has no shape rule")
        if constants and not (op.builtin or op.shape_rule or isinstance(op, Elementwise)):
            return map_outputs(blank_like, self._computed_now(op, constants))  # surer than zeros
        return blank_results(op, values)

    def constant(self, variable: Variable) -> Array:
        """Compute, now, a value that depends on nothing that varies."""
        arrays = self.captures.as_they_were()
        function = TracedFunction(list(arrays), [variable])
        self.captures.revealed.update(function.inputs_read())
        with suspended():
            return function.evaluate(self.backend, tuple(arrays.values()))[0]

    def _computed_now(self, op: Operation, args: Values) -> Any:
        values = tuple([self.constant(x) if type(x) is Variable else x for x in args])
        with suspended():
            return op.apply(self.backend, values)

    def calculate(self, function: Callable[..., Any], *operands: Any) -> StagedFloat:
        """Record arithmetic on Python numbers."""
        self.check_alive()
        known = [each.value if isinstance(each, Box) else each for each in operands]
        value, result = None if None in known else function(*known), _number()
        args = tuple(map(self.variable_of, operands))
        Equation(Calculation(function), args, (result,), None)
        return StagedFloat(self, result, value)

    def observe(self, function: Callable[..., Any], *operands: Any) -> Any:
        """Return a fact about Python numbers; a call for which it differs is traced anew."""
        fact = self.calculate(function, *operands)
        if fact.value is None:
            raise value_needed("a random number is not known while fuse traces the function")
        self.guards.append((fact.variable, fact.value))
        return fact.value

    def draw(self, function: Callable[[], tuple[float, ...]], count: int) -> Sequence[Any]:
        return replayed(partial(self._new_draw, function, count), self)

    def _new_draw(self, function: Callable[[], tuple[float, ...]], count: int) -> Sequence[Any]:
        self.draws.append((function, variables := [_number() for _ in range(count)]))
        self.draws_inside_op |= self._depth > 0
        return [StagedFloat(self, variable) for variable in variables]


class Closure:
    """A traced `function`, with all else that it takes to stand for the Python one.

    The function's inputs are the arguments at `positions`, the `captured` values, and then the
    floats that `draws` give.
    """

    def __init__(
        self, recorder: Recorder, inputs: dict[int, Variable], results: list[Any], tree: Structure
    ) -> None:
        self.backend, self.device, self.positions = recorder.backend, recorder.device, tuple(inputs)
        captured, self.relied_on = recorder.captures.settle()
        self.draws, self.guards = recorder.draws, recorder.guards
        self.draws_inside_op, self.length = recorder.draws_inside_op, recorder.length
        #: Whether the function took another course than it would on arrays, by catching an error.
        self.lacked_a_value = recorder.lacked_a_value
        #: The positions of the arguments that it wrote to, and did not return.
        self.lost_writes: list[int] = []
        drawn = [variable for _, variables in self.draws for variable in variables]
        self.function = TracedFunction([*inputs.values(), *captured, *drawn], variables_in(results))
        self.captured = tuple(captured.values())
        self.captures_box = any(isinstance(value, Box) for value in self.captured)
        self._private = [recorder.captures.is_private(each) for each in self.captured]
        #: The results that are neither arrays nor traced floats, by their place.
        self.fixed = {at: x for at, x in enumerate(results) if type(x) is not Variable}
        #: Puts the function's outputs together as the Python function returned them.
        self.finish = _finisher(self.fixed, tree)
        self.has_one_result = tree is None and not self.fixed

    @cached_property
    def _facts(self) -> TracedFunction:
        arguments = self.function.inputs[: len(self.positions)]
        return TracedFunction(arguments, [variable for variable, _ in self.guards])

    def owners_read(self, *, private: bool = True) -> set[int]:
        """Return the `id` of the owner of each captured array that an op reads.

        Without `private`, those that portops made are left out.
        """
        read = self.function.inputs_read().union([each.variable for each in self.relied_on])
        inputs = self.function.inputs[len(self.positions) :]
        return {
            id(owner_of(array))
            for array, variable, is_private in zip(
                self.captured, inputs, self._private, strict=False
            )
            if variable in read and (private or not is_private)
        }

    def contents_hold(self) -> bool:
        """Tell whether the arrays that settled a shape or a branch hold what they did."""
        return all(each.is_intact() for each in self.relied_on)

    def holds(self, values: Sequence[Any]) -> bool:
        """Tell whether the trace holds for these arguments, given that their types match."""
        if self.relied_on and not self.contents_hold():
            return False
        if not self.guards:
            return True
        facts = self._facts.evaluate(self.backend, tuple([values[at] for at in self.positions]))
        return facts == tuple([fact for _, fact in self.guards])

    def inputs_for(self, values: Sequence[Any]) -> Values:
        """Return the function's inputs for a call with these arguments. This draws afresh."""
        inputs = (*map(values.__getitem__, self.positions), *self.captured)
        for draw, _ in self.draws:
            inputs += hooks.varied(draw())
        return inputs


def _finisher(fixed: dict[int, Any], tree: Structure) -> Callable[[Values], Any]:
    is_flat = tree is not None and tree.kind is tuple and not any(tree.children)
    arrange = itemgetter(0) if tree is None else tuple if is_flat else partial(unflatten, tree)

    def finish(outputs: Values) -> Any:
        leaves = list(outputs)
        for at, value in fixed.items():
            leaves.insert(at, value)
        return arrange(leaves)

    return finish if fixed else arrange


def is_input(value: Any) -> bool:
    """Tell whether an argument may change between the calls that one trace serves."""
    if isinstance(value, boundary.SETTING_SCALARS):
        return False
    return type(value) is float or backend_of(value) is not None


def _one_device(values: Sequence[Any]) -> Device:
    devices = [device_of(x) for x in values if is_input(x) and type(x) is not float]
    for device in devices:
        if device != devices[0]:
            raise ValueError(f"fuse: the arguments are on two devices, {devices[0]} and {device}")
    return devices[0] if devices else "cpu"


@in_own_context
def record(
    backend: Backend,
    function: Callable[..., Any],
    values: Sequence[Any],
    *,
    given: Sequence[Any] | None = None,
    probes: bool = True,
    trusted: bool = False,
    device: Device = None,
) -> Closure:
    """Trace ``function(*values)``. Of the arrays among them, only shapes and dtypes are used.

    `given` has the values as the caller passed them, if that differs.
    """
    device = _one_device(values) if device is None else device
    DRAW_INDICES.set(())  # they count at each call, in `inputs_for`
    with suspended(), Recorder(backend, device, probes=probes, trusted=trusted) as recorder:
        boxes = {at: recorder.input(x) for at, x in enumerate(values) if is_input(x)}
        tracers = [
            boundary.standing_for(value, boxes[at]) if at in boxes else value
            for at, value in enumerate(given or values)
        ]
        results, tree = boundary.results_of(out := function(*tracers))
        results = list(map(recorder.variable_of, results))
    closure = Closure(recorder, {at: box.variable for at, box in boxes.items()}, results, tree)
    closure.lost_writes = lost_writes(tracers, flatten(out, if_traced)[0])
    return closure
