"""The loop nest for scans along rows. Each vector is scanned by shuffling its lanes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from portops._fuse.kernel import Scan, needed
from portops._fuse.llvm.ir import Function, Value
from portops._fuse.llvm.render import BLOCK, Known, Lanes, Renderer, store_scalar


class RowScans(Renderer):
    """Each item is one row. The running values so far fill every lane of their vectors."""

    def render(self) -> Function:
        (stage,), instrs, axis = self.passes.stages, self.body.instrs, self.vector_axis
        self.scans = {scan.earlier[0]: scan for scan in self.body.scans}
        self.identities = {at: self.uniform[instrs[at].args[0]] for at, _ in self.body.carries}
        results = {at for scan in self.body.scans for at in (*scan.earlier, *scan.combined)}
        roots = [at for _, at in stage.stores]
        roots += [instrs[at].args[0] for scan in self.body.scans for at in scan.later]
        with self.code.loop(self.begin, self.end) as item:
            offsets = self.locate(self.origins, range(axis), self.extents, item.index)[0]
            known, length = dict(self.uniform), self.extents[axis]
            self.evaluate(stage.outer, known, offsets)
            for operand, at in stage.outer_stores:
                address = self.bases[operand].offset(offsets[operand])
                store_scalar(address, known[at].lane(0), adds=self.body.written(at)[1])
            work = sorted([*needed(self.body, roots, known.keys() | results), *self.scans])
            with self.code.loop(0, length, self.lanes, list(self.identities.values())) as loop:
                self.running = dict(zip(self.identities, loop.carried, strict=True))
                step = Lanes(self.advance(offsets, axis, loop.index), length - loop.index)
                self.run_vector(work, known, stage.stores, step)
                loop.carried = list(self.running.values())
                if self.form.long_items:
                    with self.code.only_if((loop.index & (BLOCK * self.lanes - 1)).equals(0)):
                        self.may_stop(length.like(BLOCK * self.lanes))
        return self.finish()

    def evaluate(
        self, work: Iterable[int], known: Known, offsets: list[Value], step: Lanes | None = None
    ) -> None:
        for at in work:
            if step is not None and at in self.scans:
                known |= self._scan(self.scans[at], known)
            else:
                super().evaluate([at], known, offsets, step)

    def _computed(
        self, wanted: Sequence[int], given: Sequence[int], values: list[Value]
    ) -> list[Value]:
        known = self.uniform | dict(zip(given, values, strict=True))
        self.evaluate(needed(self.body, wanted, known), known, [])
        return [known[at] for at in wanted]

    def _scan(self, scan: Scan, known: Known) -> Known:
        """Double the runs that are scanned, by putting each run's total before the next run.

        In this order, Sklansky's, the running sums of positive terms never fall.
        """
        lanes, both = self.lanes, (*scan.earlier, *scan.later)
        values = [known[self.body.instrs[at].args[0]] for at in scan.later]
        for run in [1 << bit for bit in range(lanes.bit_length() - 1)]:
            picks = [(at & -run) - 1 if at & run else lanes + at for at in range(lanes)]
            pairs = zip(values, scan.earlier, strict=True)
            totals = [x.shuffle(picks, self.identities[at]) for x, at in pairs]
            values = self._computed(scan.combined, both, totals + values)
        before = [self.running[at] for at in scan.earlier]
        values = self._computed(scan.combined, both, before + values)
        found = dict(zip(scan.combined, values, strict=True))
        carried = self._computed(scan.carried, scan.combined, values)
        for at, x in zip(scan.earlier, carried, strict=True):
            found[at] = x.shuffle([lanes, *range(lanes - 1)], self.running[at])
            self.running[at] = x.shuffle([lanes - 1] * lanes)
        return found
