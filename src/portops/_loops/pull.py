"""Reverse mode through a function, as one op that runs both sweeps.

Between them may lie a *tape*: the residuals of a loop whose number of steps is not known. No other
transform ever meets one, because this op's own derivatives come from those of the function: second
derivatives are symmetric, so each is again a pullback, of the function with its tangents.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from portops._core.backend import Backend, is_scalar
from portops._core.derivatives import Positions
from portops._core.namespace import Namespace
from portops._core.operation import Derived
from portops._core.results import finish, wrap
from portops._core.signature import Values
from portops._core.trace import comes_from_needing_a_value
from portops._loops.bodies import Flat, Site, parts, picked, with_replaced
from portops._loops.calculus import mapped, pushed
from portops._loops.control import Control, reached_outputs, shared, specs_of
from portops._loops.sweeps import Split
from portops._traced.function import TracedFunction
from portops._transforms import boundary
from portops._transforms.tape import Step


def pull(
    site: Site, function: Flat, values: Sequence[Any], moving: Positions, given: Mapping[int, Any]
) -> list[Any]:
    """Return the cotangents of the values at `moving`, `given` those of some results."""
    arrays = [at for at, value in enumerate(values) if not is_scalar(value)]

    def attempt(values: Sequence[Any]) -> list[Any]:
        body = site.trace(lambda *boxes: picked(function(*boxes), given), values)
        shifted = tuple([len(body.captured) + arrays.index(at) for at in moving])
        inputs = (*map(boundary.enter, body.captured), *picked(values, arrays), *given.values())
        return site.apply(shared(Pull, site, shifted, body.function), inputs)

    if not given:
        return [None] * len(moving)
    try:
        return attempt(values)
    except TypeError as error:
        if not comes_from_needing_a_value(error):
            raise
    # A rule looks at the value of a float, so this op holds for that value alone.
    return attempt([float(wrap(x)) if is_scalar(x) else x for x in map(finish, values)])


class Pull(Control):
    """From a function's inputs and its outputs' cotangents to those of the inputs at `moving`."""

    def __init__(self, site: Site, moving: Positions, function: TracedFunction) -> None:
        arguments = specs_of([*function.inputs, *function.outputs])
        super().__init__(
            "a loop's pullback", site, [function], arguments, picked(arguments, moving)
        )
        self._function, self._moving, self._count = function, moving, len(function.inputs)
        #: Both sweeps as one function, in which tapes pass between loops as ordinary values.
        self.sweeping = site.trace(self._sweep, arguments, any_floats=True)

    def _sweep(self, *given: Any) -> list[Any]:
        values, cotangents = parts(given, self._count)
        split = Split(
            self.site,
            self._function,
            values,
            moving=self._moving,
            seeded=tuple(range(len(cotangents))),
            at_hand=tuple(range(len(values))),
        )
        residuals = split.forward(values)[len(cotangents) :]
        return list(
            map(self.site.or_zeros, split.backward(values, residuals, cotangents), self.results)
        )

    def _call(self, *values: Any) -> list[Any]:
        return self.site.call(self._function, values)

    def step_by_step(self, values: Values) -> Sequence[Any]:
        return self.sweeping(self.site, values)

    def running(self) -> Sequence[TracedFunction]:
        return [self.sweeping.function]

    def inlined(self, *values: Any) -> list[Any]:
        inputs, cotangents = parts(values, self._count)
        return pull(self.site, self._call, inputs, self._moving, dict(enumerate(cotangents)))

    def _reach(self, positions: Positions, by_derivatives: bool) -> Positions:
        inputs = [at for at in positions if at < self._count]
        only_inputs = by_derivatives and len(inputs) == len(positions)
        if only_inputs and not reached_outputs(
            self.site, self._function, inputs, by_derivatives=True
        ):
            return ()
        return tuple(range(len(self.results)))

    def _with_tangents(self, positions: Sequence[int], *given: Any) -> list[Any]:
        """From the inputs, and their tangents at `positions`, to the outputs and theirs."""
        values, tangents = parts(given, self._count)
        outs, found = pushed(
            self.site, self._call, values, dict(zip(positions, tangents, strict=True))
        )
        return [*outs, *map(self.site.or_zeros, found, outs)]

    def push(
        self, values: Sequence[Any], tangents: Mapping[int, Any]
    ) -> tuple[list[Any], dict[int, Any]]:
        inputs, cotangents = parts(values, self._count)
        steps = {at: t for at, t in tangents.items() if at < self._count}
        given = {at - self._count: t for at, t in tangents.items() if at not in steps}
        given |= enumerate(cotangents if steps else (), len(cotangents))
        function = partial(self._with_tangents, list(steps))
        found = pull(self.site, function, [*inputs, *steps.values()], self._moving, given)
        return self.inlined(*values), dict(enumerate(found))

    def pull(self, moving: Positions, seeded: Positions, *given: Any) -> list[Any]:
        inputs, cotangents, steps = parts(given, self._count, len(self._function.outputs))
        function = partial(self._with_tangents, picked(self._moving, seeded))
        own = tuple([at for at in moving if at < self._count])
        weights = dict(enumerate(cotangents if own else (), len(cotangents)))
        found = pull(self.site, function, [*inputs, *steps], own, weights)
        if later := [at - self._count for at in moving if at not in own]:
            found += picked(function(*inputs, *steps)[len(cotangents) :], later)
        return found

    def batch(self, positions: Positions, size: int, *values: Any) -> list[Any]:
        # Each member needs cotangents of its own, also of what the members share.
        spread = [*self._moving, *range(self._count, len(values))]
        values = tuple(with_first_axis(self.site, values, set(spread) - set(positions), size))
        inputs, cotangents = parts(values, self._count)
        own = sorted({*self._moving, *[at for at in positions if at < self._count]})

        def function(*inputs: Any) -> list[Any]:
            return mapped(self._call, inputs, own, size)

        return pull(self.site, function, inputs, self._moving, dict(enumerate(cotangents)))


def with_first_axis(site: Site, values: Sequence[Any], positions: Any, size: int) -> list[Any]:
    """Repeat the values at `positions` along a new first axis."""
    repeated = [site.xp.broadcast_to(values[at], (size, *values[at].shape)) for at in positions]
    return with_replaced(values, positions, repeated)


class Sweeping(Control):
    """A control op that has `sweeps`, from which the rest of reverse mode follows."""

    def pull(self, moving: Positions, seeded: Positions, *given: Any) -> list[Any]:
        values, cotangents = parts(given, len(self.arguments))
        reached = self.reach(moving, by_derivatives=True)
        weights = {at: x for at, x in zip(seeded, cotangents, strict=True) if at in reached}
        sweeps = self.sweeps(values, moving, tuple(weights), tuple(range(len(values))))
        if sweeps is None or sweeps.has_tape:
            return pull(self.site, self.inlined, values, moving, weights)
        totals: dict[int, Any] = {}
        sweeps.backward(values, sweeps.forward(values)[len(self.results) :], weights, totals)
        return list(map(totals.get, moving))

    def taping(self, own: Positions, moving: Positions) -> Step | None:
        try:
            halves = self.remembered(partial(_Halves, self, moving), _Halves, moving)
        except NotImplementedError:  # a rule is missing, perhaps for a result that nothing needs
            return None
        return None if halves is None or halves.has_tape else _HalvesStep(halves, own)


class _Halves(Split):
    """An op's two sweeps, which also serve as the pullback of a step on the tape."""

    def __init__(self, op: Control, moving: Positions) -> None:
        self.op, self.positions = op, moving
        self.seeded = op.reach(moving, by_derivatives=True)
        body = op.site.trace(
            lambda *values: op.site.apply(op, values), op.arguments, any_floats=True
        )
        super().__init__(
            op.site,
            body.function,
            op.arguments,
            moving=moving,
            seeded=self.seeded,
            at_hand=tuple(range(len(op.arguments))),
            any_floats=True,
        )
        #: The arguments that are retained and have no derivative.
        self.constants = [at for at in self.reads if at not in moving]

    def retain(self, values: Sequence[Any], outs: Values) -> Values:
        return (*picked(values, self.reads), *outs[len(self.op.results) :])

    def apply(self, backend: Backend, flat: Values) -> list[Any]:
        site, results = self.op.site, self.op.results
        given, _, read, residuals = parts(flat, len(results), len(self.residuals), len(self.reads))
        values = with_replaced([None] * len(self.op.arguments), self.reads, read)
        starts = [site.or_zeros(given[at], results[at]) for at in self.seeded]
        return self.backward(values, residuals, starts)


class _HalvesStep(Step):
    """Tapes a control op by its forward sweep, and keeps the residuals for the backward one."""

    def __init__(self, halves: _Halves, own: Positions) -> None:
        def forward(xp: Namespace, *values: Any) -> Values:
            return tuple(halves.forward(values))

        super().__init__(Derived(halves.op.name, forward, halves.op), halves.op.site.backend, own)
        self._halves = halves

    def run(self, below: list[Any]) -> tuple[Any, Any]:
        return tuple(self._halves.forward(below)), self._halves
