"""The loop nest whose vectors run along each row. Elementwise kernels use it too."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from portops._fuse.kernel import Stage, cost_of, needed
from portops._fuse.llvm import prefetch
from portops._fuse.llvm.ir import Function, Value
from portops._fuse.llvm.operands import Known, Lanes
from portops._fuse.llvm.render import BLOCK, Renderer, add_exactly, corrected, held_values

# So many running values spill around a branch. A light pass with them is written twice instead.
_MANY = 3


class Rows(Renderer):
    """Each item is one result. Its passes over the row find that row in cache."""

    def render(self) -> Function:
        form = self.form
        self.held = {at: self.scratch(at) for at in held_values(form, self.passes)}
        with self._items() as (offsets, indices):
            known, extents = dict(self.uniform), self.extents_at(indices)
            written: set[int] = set()
            for stage in self.passes.stages:
                self.once_for_the_row(stage, known, offsets)
                if stage.reductions or stage.stores:
                    known |= self._pass(stage, known, offsets, extents, written)
        return self.finish()

    @contextmanager
    def _items(self) -> Iterator[tuple[list[Value], dict[int, Value]]]:
        """Loop over the items, with no division for each: that would cost more than a short row."""
        code, last = self.code, self.form.kept - 1
        if not last:
            with code.loop(self.begin, self.end) as item:
                yield self.locate(self.origins, range(1), self.extents, item.index)
            return
        count = self.extents[last]
        with code.loop(self.begin // count, (self.end + count - 1) // count) as run:
            offsets, indices = self.locate(self.origins, range(last), self.extents, run.index)
            begin, end = (each - run.index * count for each in (self.begin, self.end))
            with code.loop(begin.at_least(0), end.at_most(count)) as item:
                yield self.advance(offsets, last, item.index), indices | {last: item.index}

    def _pass(
        self,
        stage: Stage,
        outer: Known,
        offsets: list[Value],
        extents: list[Value],
        written: set[int],
    ) -> Known:
        code, axis, sums = self.code, self.vector_axis, self.float_sums(stage)
        count, length = len(stage.reductions), extents[axis]
        work = needed(self.body, stage.roots(self.body), outer.keys() | written)
        written.update(at for at in work if at in self.held)

        def steps(start: Any, stop: Value, partial: list[Value], whole: bool | None) -> list[Value]:
            with code.loop(start, stop, self.lanes, partial) as loop:
                index = loop.index.at_most(stop - self.lanes) if self.form.overlaps else loop.index
                step = Lanes(self.advance(line, axis, index), stop - index, whole)
                terms = self._step(stage, work, dict(outer), step, loop.index)
                loop.carried = list(map(self.combine, stage.reductions, loop.carried, terms))
            return loop.carried

        def run(start: Value | int, stop: Value, partial: list[Value]) -> list[Value]:
            if self.form.overlaps:
                return steps(start, stop, partial, True)
            if count < _MANY or any(cost_of(self.body.instrs[at].name) > 10 for at in work):
                return steps(start, stop, partial, None)
            last = stop & -self.lanes
            return steps(last, stop, steps(start, last, partial, True), False)

        def run_in_blocks(state: list[Value]) -> list[Value]:
            with code.loop(0, length, BLOCK * self.lanes, state) as block:
                totals = dict(zip(stage.reductions, block.carried, strict=False))
                errors = dict(zip(sums, block.carried[count:], strict=True))
                start = [self.identity(at) if at in sums else totals[at] for at in totals]
                stop = length.at_most(block.index + BLOCK * self.lanes)
                for at, value in zip(stage.reductions, run(block.index, stop, start), strict=True):
                    if at in sums:
                        value, errors[at] = add_exactly(totals[at], errors[at], value)
                    totals[at] = value
                self.may_stop(stop - block.index + self.lanes)
                block.carried = [*totals.values(), *errors.values()]
            return block.carried

        state = [self.identity(at) for at in (*stage.reductions, *sums)]  # totals, then errors
        with self._lines(offsets, extents, state) as line:
            in_blocks = sums or self.form.long_items
            state[:] = run_in_blocks(state) if in_blocks else run(0, length, state)
        totals = dict(zip(stage.reductions, state, strict=False))
        for at, error in zip(sums, state[count:], strict=True):
            totals[at] = corrected(totals[at], error)
        return {at: self._across_lanes(at, value) for at, value in totals.items()}

    @contextmanager
    def _lines(
        self, offsets: list[Value], extents: list[Value], state: list[Value]
    ) -> Iterator[list[Value]]:
        """Loop over the reduced axes but the last, carrying `state`, which is changed in place."""
        axes = range(self.form.kept, self.vector_axis)
        if not axes:
            yield offsets
            return
        with self.code.loop(0, self.count(extents[axes.start : axes.stop]), 1, state) as line:
            state[:] = line.carried
            yield self.locate(offsets, axes, extents, line.index)[0]
            line.carried = list(state)
        state[:] = line.carried

    def _step(
        self, stage: Stage, work: list[int], known: Known, step: Lanes, index: Value
    ) -> list[Value]:
        wanted = {
            *stage.roots(self.body),
            *(arg for at in work for arg in self.body.instrs[at].args),
        }
        known |= {at: self.held[at].read(index) for at in sorted(wanted - {*work, *known})}
        if stage is prefetch.busiest_later_pass(self):
            prefetch.next_item(self, self.advance(step.offsets, self.form.kept - 1, self.lead))
        prefetch.streams(self, work, stage.stores, step.offsets)
        terms = self.run_vector(work, known, stage.stores, step, stage.reductions)
        for at in work:
            if at in self.held:
                self.held[at].write(index, known[at])
        return terms

    def _across_lanes(self, at: int, value: Value) -> Value:
        while value.type.lanes > 1:
            value = self.combine(at, *value.halves())
        return value.lane(0).splat(self.lanes)
