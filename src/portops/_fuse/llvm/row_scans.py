"""The loop nest for scans along rows. Each vector is scanned by shuffling its lanes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from portops._fuse.kernel import Scan, needed
from portops._fuse.llvm.ir import Function, Value
from portops._fuse.llvm.operands import Known, Lanes
from portops._fuse.llvm.render import BLOCK, Renderer


class RowScans(Renderer):
    """Each item is one row. The running values so far fill every lane of their vectors."""

    def render(self) -> Function:
        (stage,), instrs, axis = self.passes.stages, self.body.instrs, self.vector_axis
        self.scans = {scan.earlier[0]: scan for scan in self.body.scans}
        self.identities = {
            at: self.uniform[instrs[at].args[0]] for scan in self.body.scans for at in scan.earlier
        }
        carries, forwards = dict(self.body.carries), self.body.scans[0].step > 0
        results = {at for scan in self.body.scans for at in (*scan.earlier, *scan.combined)}
        roots = [at for _, at in stage.stores]
        roots += [instrs[at].args[0] for scan in self.body.scans for at in scan.later]
        with self.code.loop(self.begin, self.end) as item:
            offsets = self.locate(self.origins, range(axis), self.extents, item.index)[0]
            known, length = dict(self.uniform), self.extents[axis]
            self.once_for_the_row(stage, known, offsets)
            work = sorted([*needed(self.body, roots, known.keys() | results), *self.scans])
            with self.code.loop(
                0, length, self.lanes, [self.identities[x] for x in carries]
            ) as loop:
                self.running = self.identities | dict(zip(carries, loop.carried, strict=True))
                index = loop.index if forwards else ((length - 1) & -self.lanes) - loop.index
                step = Lanes(self.advance(offsets, axis, index), length - index)
                self.run_vector(work, known, stage.stores, step)
                loop.carried = [self.running[at] for at in carries]
                if self.form.long_items:
                    with self.code.only_if((loop.index & (BLOCK * self.lanes - 1)).equals(0)):
                        self.may_stop(length.like(BLOCK * self.lanes))
        return self.finish()

    def evaluate(
        self, work: Iterable[int], known: Known, offsets: list[Value], step: Lanes | None = None
    ) -> None:
        for at in work:
            if step is not None and at in self.scans:
                known |= self._scan(self.scans[at], known, step)
            else:
                super().evaluate([at], known, offsets, step)

    def _computed(
        self, wanted: Sequence[int], given: Sequence[int], values: list[Value]
    ) -> list[Value]:
        known = self.uniform | dict(zip(given, values, strict=True))
        self.evaluate(needed(self.body, wanted, known), known, [])
        return [known[at] for at in wanted]

    def _scan(self, scan: Scan, known: Known, step: Lanes) -> Known:
        """Double the runs that are scanned, by putting each run's total before the next run.

        In this order, Sklansky's, the running sums of positive terms never fall.
        """
        lanes, both = self.lanes, (*scan.earlier, *scan.later)
        order = range(lanes)[:: scan.step]

        def moved(x: Value, turns: list[int], fill: Value) -> Value:
            """Give the lanes, in their order, those whose turns these are; for -1, `fill`."""
            picks = [
                order[turn] if turn >= 0 else lanes + order[at] for at, turn in enumerate(turns)
            ]
            return x.shuffle(picks[:: scan.step], fill)

        values = [known[self.body.instrs[at].args[0]] for at in scan.later]
        identities = [self.identities[at] for at in scan.earlier]
        if scan.step < 0:  # the lanes past the end come first
            values = list(map(self._mask(step).select, values, identities))
        for run in [1 << bit for bit in range(lanes.bit_length() - 1)]:
            turns = [(at & -run) - 1 if at & run else -1 for at in range(lanes)]
            totals = [moved(x, turns, fill) for x, fill in zip(values, identities, strict=True)]
            values = self._computed(scan.combined, both, totals + values)
        before = [self.running[at] for at in scan.earlier]
        values = self._computed(scan.combined, both, before + values)
        found = dict(zip(scan.combined, values, strict=True))
        carried = self._computed(scan.carried, scan.combined, values)
        for at, x in zip(scan.earlier, carried, strict=True):
            found[at] = moved(x, list(range(-1, lanes - 1)), self.running[at])
            self.running[at] = x.shuffle([order[-1]] * lanes)
        return found
