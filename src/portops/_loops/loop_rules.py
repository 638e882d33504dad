"""A loop under each transform, which is again a loop, or two."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from portops._core.derivatives import Positions
from portops._loops.bodies import Site, parts, picked, spec_of, with_replaced
from portops._loops.calculus import mapped, pullback_of, pushed
from portops._loops.control import Cotangents, Sweeps
from portops._loops.loop import Loop, repeat
from portops._loops.pull import with_first_axis
from portops._loops.sweeps import Product, Split


def _by_group(loop: Loop, positions: Sequence[int]) -> list[list[int]]:
    """Sort positions among a loop's arguments into constants, carries and xs."""
    groups = loop.grouped(range(len(loop.arguments)))[:3]
    return [[at for at in group if at in positions] for group in groups]


def push(
    loop: Loop, values: Sequence[Any], tangents: Mapping[int, Any]
) -> tuple[list[Any], dict[int, Any]]:
    """Carry the tangents along with the values."""
    site, (inputs, outputs) = loop.site, loop.spread(list(tangents), by_derivatives=True)
    constants, carries, xs, _ = loop.grouped(values)
    in_constants, in_carries, in_xs = _by_group(loop, inputs)
    last, stacked = parts(outputs, len(in_carries))

    def step(state: list[Any], slices: list[Any]) -> list[Any]:
        (now, steps), (x, x_steps) = parts(state, loop.carries), parts(slices, loop.xs)
        given = [*[tangents[at] for at in in_constants], *steps, *x_steps]
        outs, found = pushed(
            site,
            lambda *flat: loop.call(flat),
            [*constants, *now, *x],
            dict(zip(inputs, given, strict=True)),
        )
        found = [site.or_zeros(found[at], outs[at]) for at in outputs]
        return [
            *outs[: loop.carries],
            *found[: len(last)],
            *outs[loop.carries :],
            *found[len(last) :],
        ]

    steps = [site.or_zeros(tangents.get(at), values[at]) for at in in_carries]
    outs = repeat(site, loop.form, step, [*carries, *steps], [*xs, *map(tangents.get, in_xs)])
    now, steps, ys, y_steps = parts(outs, loop.carries, len(last), loop.ys)
    return [*now, *ys], dict(zip([*last, *stacked], [*steps, *y_steps], strict=True))


def batch(loop: Loop, positions: Positions, size: int, values: Sequence[Any]) -> list[Any]:
    """Run the members' loops side by side."""
    site, xp = loop.site, loop.site.xp
    inputs, outputs = loop.spread(positions, by_derivatives=False)
    values = with_first_axis(site, values, [at for at in inputs if at not in positions], size)

    def step(*groups: Sequence[Any]) -> list[Any]:
        flat = [value for group in groups for value in group]
        return mapped(lambda *flat: loop.call(flat), flat, inputs, size, outputs)

    if loop.form.is_tested and loop.constants in inputs:
        return _until_all_stop(loop, inputs, values, step)
    in_xs = _by_group(loop, inputs)[2]
    values = with_replaced(values, in_xs, [xp.moveaxis(values[at], 0, 1) for at in in_xs])
    constants, carries, xs, _ = loop.grouped(values)
    outs = repeat(site, loop.form, partial(step, constants), carries, xs)
    stacked = [at for at in outputs if at >= loop.carries]
    return with_replaced(outs, stacked, [xp.moveaxis(outs[at], 1, 0) for at in stacked])


def _choose(site: Site, mask: Any, if_true: Sequence[Any], if_false: Sequence[Any]) -> list[Any]:
    return [
        site.xp.where(site.xp.reshape(mask, (mask.shape[0], *[1] * (a.ndim - 1))), a, b)
        for a, b in zip(if_true, if_false, strict=True)
    ]


def _until_all_stop(loop: Loop, inputs: Positions, values: Sequence[Any], step: Any) -> list[Any]:
    """Run members that stop at different steps.

    Going on past its end, a member might index out of range, or never leave an inner loop. So one
    that is done repeats its last step, and one that takes no step stands in for one that does.
    """
    site, xp = loop.site, loop.site.xp
    first = loop.grouped(values)[1]
    if not (size := first[0].shape[0]):
        return first
    some_member = xp.argmax(xp.astype(first[0], xp.int8))
    members = xp.where(first[0], xp._positions((size,), first[0]), some_member)
    values = with_replaced(values, inputs, [xp._gather(values[at], members, 0) for at in inputs])
    constants, carries, _, _ = loop.grouped(values)

    def guarded(state: list[Any], slices: list[Any]) -> list[Any]:
        before = state[1 : 1 + loop.carries]
        after = step(constants, before)
        return [xp.any(after[0]), *_choose(site, after[0], after, before), *after]

    outs = repeat(site, loop.form, guarded, [xp.any(first[0]), *carries, *carries])
    return _choose(site, first[0], outs[1 + loop.carries :], first)


class LoopSweeps:
    """A loop that keeps each step's residuals, and one that goes back through them.

    They are stacked as ys if the length is known, and else put on a tape.
    """

    def __init__(
        self,
        loop: Loop,
        values: Sequence[Any],
        moving: Positions,
        seeded: Positions,
        at_hand: Positions,
    ) -> None:
        self._loop, self._moving, site = loop, moving, loop.site
        inputs, outputs = loop.spread(moving, by_derivatives=True)
        self._constants, self._carries, self._xs = _by_group(loop, inputs)
        self._last = outputs[: len(self._carries)]
        self._ys = [at for at in outputs if at >= loop.carries and at in seeded]
        constants, carries, xs, _ = loop.grouped(range(len(values)))
        # 16-bit totals would stop growing, so those are summed apart, in float32.
        self._narrow = [x for x in self._constants if site.xp._info(values[x].dtype).bits == 16]
        summed = tuple([at for at in self._constants if at not in self._narrow])
        self._split = split = Split(
            site,
            loop.body,
            values,
            moving=inputs,
            seeded=(*self._last, *self._ys),
            at_hand=(*[at for at in constants if at in at_hand], *xs),
            summed=summed,
            constants=summed if loop.form.length else (),
        )
        self._kept = [at for at in split.reads if at in carries]
        self._read_xs = [at for at in split.reads if at in xs]
        self._entry = [*map(spec_of, picked(loop.body.inputs, self._kept)), *split.residuals]
        self._has_tape = loop.form.length is None or split.has_tape

    def as_pair(self) -> Sweeps:
        return Sweeps(self._forward, self._backward, self._has_tape)

    def _forward(self, values: Sequence[Any]) -> list[Any]:
        loop = self._loop
        constants, carries, xs, _ = loop.grouped(values)

        def step(state: list[Any], slices: list[Any]) -> list[Any]:
            given = [*constants, *state, *slices]
            outs, residuals = parts(self._split.forward(given), len(loop.body.outputs))
            return [*outs, *picked(given, self._kept), *residuals]

        form = loop.form._replace(pushes=len(self._entry) if self._has_tape else None)
        return repeat(loop.site, form, step, carries, xs)

    def _step_back(self, values: Sequence[Any], state: list[Any], slices: list[Any]) -> list[Any]:
        site, xp = self._loop.site, self._loop.site.xp
        later, totals = parts(state, len(self._carries))
        of_ys, read, kept, residuals = parts(
            slices, len(self._ys), len(self._read_xs), len(self._kept)
        )
        values = with_replaced(values, [*self._read_xs, *self._kept], [*read, *kept])
        so_far = dict(zip(self._constants, totals, strict=True))
        starts = [*later, *of_ys, *[x for at, x in so_far.items() if at not in self._narrow]]
        moving = [*self._constants, *self._carries, *self._xs]
        found, factors = parts(self._split.backward(values, residuals, starts), len(moving))
        pulled = {
            at: site.or_zeros(x, self._loop.body.inputs[at])
            for at, x in zip(moving, found, strict=True)
        }
        for at in self._narrow:
            pulled[at] = xp.add(so_far[at], xp.astype(pulled[at], xp.float32))
        return [*map(pulled.get, [*self._carries, *self._constants, *self._xs]), *factors]

    def _backward(
        self, values: Sequence[Any], residuals: Sequence[Any], given: Cotangents, totals: Cotangents
    ) -> None:
        loop, site, xp = self._loop, self._loop.site, self._loop.site.xp
        state = [site.or_zeros(given.get(at), loop.results[at]) for at in self._last]
        for at in self._constants:
            total = site.or_zeros(totals.pop(at, None), values[at])
            state.append(xp.astype(total, xp.float32) if at in self._narrow else total)
        xs = [site.or_zeros(given.get(at), loop.results[at]) for at in self._ys]
        xs += [*picked(values, self._read_xs), *(() if self._has_tape else residuals)]
        form = loop.form._replace(reverse=not loop.form.reverse, max_steps=None)
        form = form._replace(pops=len(self._entry) if self._has_tape else None)
        tape = (residuals[0], self._entry) if self._has_tape else None
        outs = repeat(site, form, partial(self._step_back, values), state, xs, tape)
        moving = [*self._carries, *self._constants, *self._xs]
        found, factors = parts(outs, len(moving))
        shares = [
            (at, xp.astype(x, values[at].dtype, copy=False))
            for at, x in zip(moving, found, strict=True)
        ]
        for product, other, g in zip(
            self._split.products, factors[::2], factors[1::2], strict=True
        ):
            shares.append((product.input, _summed(site, product, values[product.input], other, g)))
        for at, share in shares:
            if at in self._moving:
                totals[at] = xp.add(totals[at], share) if at in totals else share


def _summed(site: Site, product: Product, matrix: Any, others: Any, cotangents: Any) -> Any:
    """Return a constant matrix's cotangent from all the steps' products, in one product."""

    def every_step(matrix: Any) -> list[Any]:
        def multiply(other: Any) -> list[Any]:
            return [product.op(*[matrix, other][:: -1 if product.side else 1])]

        return mapped(multiply, [others], [0], others.shape[0])

    return pullback_of(site, every_step, [matrix], [0])([cotangents])[0]
