"""The loop nest whose vectors run across neighbouring results: for columns and short rows."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from portops._fuse.kernel import CHEAP, WRITES, Stage, Stride, cost_of, needed
from portops._fuse.llvm import prefetch
from portops._fuse.llvm.ir import Function, Value
from portops._fuse.llvm.operands import Known, Lanes
from portops._fuse.llvm.render import BLOCK, Renderer, add_exactly, corrected, held_values

_BAND = 8  # rows, each of which is a stream from memory


class Columns(Renderer):
    """Each item is a tile of neighbouring results, whose running values lie in scratch memory."""

    def render(self) -> Function:
        axis, stages = self.vector_axis, self.passes.stages
        self.per_column = self._varying_across()
        terms = self.count(self.extents[self.form.kept :])
        held = [at for at in held_values(self.form, self.passes) if at in self.per_column]
        self.held = {at: self.scratch(at, terms) for at in held}
        self.parked = {} if self.held else self._parking()
        self.work: list[list[int]] = []
        outside = set(range(len(self.body.instrs))) - self.passes.inner
        outside |= dict(self.body.carries).keys()
        for stage in stages:
            self.work.append(needed(self.body, stage.roots(self.body), outside))
            outside |= (self.parked.keys() | self.held.keys()) & set(self.work[-1])
        self.slots = {at: self.scratch(at) for at in sorted(self._outer_values_read())}
        self.sums = {
            at: (self.scratch(at), self.scratch(at)) for x in stages for at in self.float_sums(x)
        }
        tiles = (self.extents[axis] + self.tile - 1) // self.tile
        with self.code.loop(self.begin, self.end) as item:
            offsets, indices, first = self._tile(item.index, tiles)
            self.width = self.tile.at_most(self.extents[axis] - first)
            extents, later = self.extents_at(indices), self._tile(item.index + self.lead, tiles)[0]
            self.to_next = [x - y for x, y in zip(later, offsets, strict=True)]
            for number, stage in enumerate(stages):
                self._before_pass(number, offsets)
                if stage.reductions or stage.stores:
                    self._pass(stage, self.work[number], offsets, extents)
        return self.finish()

    def _tile(self, item: Value, tiles: Value) -> tuple[list[Value], dict[int, Value], Value]:
        """Return an item's offsets, its indices along the outer axes, and its first column."""
        axis, first = self.vector_axis, item % tiles * self.tile
        offsets, indices = self.locate(self.origins, range(axis), self.extents, item // tiles)
        return self.advance(offsets, axis, first), indices, first

    def _varying_across(self) -> set[int]:
        """Return the instructions that must be run for each vector of a row of the tile."""
        found: set[int] = set()
        for at, instr in enumerate(self.body.instrs):
            outer = at not in self.passes.inner and at not in self.uniform
            if at in self.varying or outer or not found.isdisjoint(instr.args):
                found.add(at)
        return found

    def _parking(self) -> dict[int, int]:
        """Choose results of the last pass in which costly values of earlier passes can wait."""
        body = self.body
        last = next((stage for stage in reversed(self.passes.stages) if stage.roots(body)), None)
        free = [x for x, at in last.stores if body.instrs[at].name not in WRITES] if last else []
        free = [x for x in free if self.form.patterns[x][self.vector_axis] is Stride.UNIT]
        parked = {}
        for at in sorted(self.passes.worth_keeping() & self.per_column, reverse=True):
            fitting = [x for x in free if body.operands[x] == body.instrs[at].dtype]
            if fitting:
                parked[at] = fitting[0]
                free.remove(fitting[0])
        return parked

    def _read_by(self, work: list[int], roots: Iterable[int]) -> list[int]:
        """Return the outer values that `work` and `roots` need from elsewhere."""
        wanted = {*roots, *(arg for at in work for arg in self.body.instrs[at].args)}
        return sorted(wanted - set(work) - self.uniform.keys())

    def _outer_values_read(self) -> set[int]:
        found = {previous for previous, _ in self.body.carries}
        for stage, work in zip(self.passes.stages, self.work, strict=True):
            found.update(stage.reductions, self._read_by(work, stage.roots(self.body)))
            found.update(self._read_by(stage.outer, [at for _, at in stage.outer_stores]))
        return found - self.parked.keys() - self.held.keys()

    @contextmanager
    def _across_tile(self, offsets: list[Value]) -> Iterator[tuple[Value, Lanes]]:
        with self.code.loop(0, self.width, self.lanes) as run:
            yield (
                run.index,
                Lanes(self.advance(offsets, self.vector_axis, run.index), self.width - run.index),
            )

    def _before_pass(self, number: int, offsets: list[Value]) -> None:
        stage = self.passes.stages[number]
        with self._across_tile(offsets) as (index, step):
            for at in self.float_sums(self.passes.stages[number - 1]) if number else ():
                self.slots[at].write(index, corrected(*self._take_block(at, index)))
            read = self._read_by(stage.outer, [at for _, at in stage.outer_stores])
            known = self.uniform | {at: self.slots[at].read(index) for at in read}
            self.run_vector(stage.outer, known, stage.outer_stores, step)
            for at in stage.outer:
                if at in self.slots:
                    self.slots[at].write(index, known[at])
            for at in stage.reductions:
                for slot in (self.slots[at], *self.sums.get(at, ())):
                    slot.write(index, self.identity(at))
            for at, _ in self.body.carries:
                self.slots[at].write(index, self.uniform[self.body.instrs[at].args[0]])

    def _take_block(self, at: int, index: Value) -> tuple[Value, Value]:
        total, error = (slot.read(index) for slot in self.sums[at])
        return add_exactly(total, error, self.slots[at].read(index))

    @contextmanager
    def _bands(
        self, offsets: list[Value], extents: list[Value], height: int
    ) -> Iterator[tuple[list[Value], Value, Value]]:
        """Loop over runs of up to `height` rows along the last reduced axis.

        Gives each run's offsets, how many rows came before it, and how many it has.
        """
        code, axes, length = self.code, range(self.form.kept, len(extents) - 1), extents[-1]
        with code.loop(0, self.count(extents[axes.start : -1])) as line:
            start = self.locate(offsets, axes, extents, line.index)[0]
            with code.loop(0, length, height) as band:
                yield (
                    self.advance(start, axes.stop, band.index),
                    line.index * length + band.index,
                    (length - band.index).at_most(height) if height > 1 else length.like(1),
                )

    def _pass(
        self, stage: Stage, work: list[int], offsets: list[Value], extents: list[Value]
    ) -> None:
        """Go down the tile a band of rows at a time, with running values in registers there."""
        code, axes = self.code, range(self.form.kept, len(extents))
        rows = self.count(extents[axes.start :])
        alike = [x for x in work if x not in self.per_column]
        is_costly = sum(cost_of(self.body.instrs[at].name) for at in alike) > CHEAP
        height = 1 if is_costly or any(at in work for at in self._indirect()) else _BAND
        running = [*stage.reductions, *[previous for previous, _ in self.body.carries]]
        read = self._read_by(work, stage.roots(self.body))
        with self._bands(offsets, extents, height) as (line, done, count):
            known = dict(self.uniform)
            if height == 1:
                ahead = (done + prefetch.ROWS_AHEAD).at_most(rows - 1)
                prefetch.picked(
                    self, work, self.locate(offsets, axes, extents, ahead)[0], self.width
                )
                self.evaluate(alike, known, line)
            with self._across_tile(line) as (index, step):
                known |= {
                    x: self.slots[x].read(index)
                    for x in sorted({*read, *running} & self.slots.keys())
                }
                with code.loop(0, count, 1, [known[at] for at in running]) as row:
                    known |= zip(running, row.carried, strict=True)
                    down = step._replace(offsets=self.advance(step.offsets, axes[-1], row.index))
                    self._step(stage, work, known, down, (done + row.index) * self.tile + index)
                    row.carried = [
                        self.combine(at, known[at], known[self.body.instrs[at].args[0]])
                        for at in stage.reductions
                    ] + [known[at] for _, at in self.body.carries]
                for at, value in zip(running, row.carried, strict=True):
                    self.slots[at].write(index, value)
            if (sums := self.float_sums(stage)) or self.form.long_items:
                with code.only_if((done & (BLOCK - 1)) + count >= BLOCK):
                    if sums:
                        self._end_block(sums)
                    self.may_stop(self.tile * BLOCK)

    def _indirect(self) -> list[int]:
        """Return the instructions that read or write where an index says."""
        instrs = self.body.instrs
        return [at for at, x in enumerate(instrs) if x.name == "gather" or self.body.written(at)[0]]

    def _step(self, stage: Stage, work: list[int], known: Known, step: Lanes, cell: Value) -> None:
        read = self._read_by(work, stage.roots(self.body))
        known |= {x: self.held[x].read(cell) for x in read if x in self.held}
        known |= self.load_vectors({x: self.parked[x] for x in read if x not in known}, step)
        if stage is prefetch.busiest_later_pass(self):
            prefetch.next_item(self, list(map(operator.add, step.offsets, self.to_next)))
        below = self.advance(step.offsets, len(self.extents) - 1, self.tile.like(_BAND))
        prefetch.streams(self, work, stage.stores, below)
        parking = [(self.parked[at], at) for at in work if at in self.parked]
        self.run_vector(work, known, [*parking, *stage.stores], step)
        for at in work:
            if at in self.held:
                self.held[at].write(cell, known[at])

    def _end_block(self, sums: list[int]) -> None:
        with self.code.loop(0, self.width, self.lanes) as run:
            for at in sums:
                for slot, value in zip(self.sums[at], self._take_block(at, run.index), strict=True):
                    slot.write(run.index, value)
                self.slots[at].write(run.index, self.identity(at))
