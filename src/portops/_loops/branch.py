"""The op behind `cond`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from portops._core.derivatives import Positions
from portops._core.signature import Values
from portops._loops.bodies import Body, Flat, Site, parts, picked
from portops._loops.calculus import mapped, pushed
from portops._loops.control import Cotangents, Sweeps, reached_outputs, shared, specs_of
from portops._loops.pull import Sweeping
from portops._loops.sweeps import Split
from portops._traced.function import TracedFunction, Variable
from portops._transforms import boundary


def choose(site: Site, test: Any, arms: Sequence[Flat], *, has_tape: bool = False) -> list[Any]:
    """Run the first of two functions of no arguments if `test` is true, and else the second."""
    return choose_body(site, test, [site.trace(arm, ()) for arm in arms], has_tape=has_tape)


def choose_body(
    site: Site, test: Any, arms: Sequence[Body], *, has_tape: bool = False
) -> list[Any]:
    """Like `choose`, for arms that are traced already."""
    values = {id(value): value for arm in arms for value in arm.captured}
    functions, known = [], [_by_value(arm) for arm in arms]
    for arm, own in zip(arms, known, strict=True):
        others = known[0] | known[1]
        inputs = [
            own.get(key) or Variable(others[key].shape, others[key].dtype, varies=True)
            for key in values
        ]
        functions.append(TracedFunction(inputs, arm.function.outputs))
    op = shared(Branch, site, has_tape, *functions)
    return site.apply(op, [test, *map(boundary.enter, values.values())]) if op.results else []


def _by_value(arm: Body) -> dict[int, Variable]:
    return dict(zip(map(id, arm.captured), arm.function.inputs, strict=True))


class Branch(Sweeping):
    """Applies one of two `functions` to all its arguments but the first, which says which."""

    def __init__(self, site: Site, has_tape: bool, *arms: TracedFunction) -> None:
        test = site.scalar(site.xp.bool)
        super().__init__(
            "cond", site, arms, specs_of([test, *arms[0].inputs]), specs_of(arms[0].outputs)
        )
        self.has_tape = has_tape

    def _arms(self) -> list[Flat]:
        return [
            partial(lambda arm, *values: self.site.call(arm, values), x) for x in self.functions
        ]

    def step_by_step(self, values: Values) -> Sequence[Any]:
        return self.site.call(self.functions[0 if values[0] else 1], values[1:])

    def inlined(self, *values: Any) -> list[Any]:
        return choose(self.site, values[0], [partial(arm, *values[1:]) for arm in self._arms()])

    def _reach(self, positions: Positions, by_derivatives: bool) -> Positions:
        if 0 in positions and not by_derivatives:
            return tuple(range(len(self.results)))
        inputs = [at - 1 for at in positions if at]
        each = [
            reached_outputs(self.site, arm, inputs, by_derivatives=by_derivatives)
            for arm in self.functions
        ]
        return tuple(sorted({*each[0], *each[1]}))

    def narrowed(self, results: Positions) -> tuple[Branch, Any, Any] | None:
        if len(results) == len(self.results):
            return None
        arms = [TracedFunction(x.inputs, picked(x.outputs, results)) for x in self.functions]
        return shared(Branch, self.site, self.has_tape, *arms), range(len(self.arguments)), results

    def push(
        self, values: Sequence[Any], tangents: Mapping[int, Any]
    ) -> tuple[list[Any], dict[int, Any]]:
        site, reached = self.site, self.reach(tuple(tangents), by_derivatives=True)

        def with_tangents(arm: Flat) -> list[Any]:
            outs, found = pushed(site, arm, values[1:], {at - 1: t for at, t in tangents.items()})
            return [*outs, *[site.or_zeros(found[at], outs[at]) for at in reached]]

        flat = choose(site, values[0], [partial(with_tangents, arm) for arm in self._arms()])
        outs, found = parts(flat, len(self.results))
        return outs, dict(zip(reached, found, strict=True))

    def batch(self, positions: Positions, size: int, *values: Any) -> list[Any]:
        if 0 in positions:

            def both(test: Any, *operands: Any) -> list[Any]:
                pairs = zip(*[arm(*operands) for arm in self._arms()], strict=True)
                return [self.site.xp.where(test, a, b) for a, b in pairs]

            return mapped(both, values, positions, size)
        inputs, reached = [at - 1 for at in positions], self.reach(positions, by_derivatives=False)
        arms = [partial(mapped, arm, values[1:], inputs, size, reached) for arm in self._arms()]
        return choose(self.site, values[0], arms)

    def sweeps(
        self, values: Sequence[Any], moving: Positions, seeded: Positions, at_hand: Positions
    ) -> Sweeps | None:
        site, inputs = self.site, tuple([at - 1 for at in moving])
        splits = [
            Split(
                site,
                arm,
                values[1:],
                moving=inputs,
                seeded=seeded,
                at_hand=tuple([at - 1 for at in at_hand if at]),
                summed=inputs,
            )
            for arm in self.functions
        ]
        has_tape = any(split.has_tape for split in splits)

        def forward_arm(split: Split, values: Sequence[Any]) -> list[Any]:
            outs, own = parts(split.forward(values[1:]), len(self.results))
            kept = [own if each is split else map(site.zeros, each.residuals) for each in splits]
            return [*outs, *kept[0], *kept[1]]

        def forward(values: Sequence[Any]) -> list[Any]:
            arms = [partial(forward_arm, split, values) for split in splits]
            return choose(site, values[0], arms, has_tape=has_tape)

        def backward(
            values: Sequence[Any], residuals: Sequence[Any], given: Cotangents, totals: Cotangents
        ) -> None:
            def arm(split: Split, own: Sequence[Any]) -> list[Any]:
                starts = [site.or_zeros(given.get(at), self.results[at]) for at in seeded]
                starts += map(totals.get, moving)
                return split.backward(values[1:], own, starts)

            shares = parts(residuals, len(splits[0].residuals))
            arms = [partial(arm, *pair) for pair in zip(splits, shares, strict=True)]
            totals.update(
                zip(moving, choose(site, values[0], arms, has_tape=has_tape), strict=True)
            )

        return Sweeps(forward, backward, has_tape)
