"""Write the loops of a kernel that works tile by tile: see `tiles`.

In its source, ``corner3`` is where the tile starts along an axis, and ``tile3`` holds the tile's
values of an instruction, in the order of the threads that will use them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from portops._fuse.cuda.loops import Known, Loops
from portops._fuse.kernel import needed


class TiledLoops(Loops):
    """A block takes a tile at a time, so all its threads meet each barrier."""

    def steps_along(self, axis: int) -> str:
        return f"tiles_along(n{axis}, bits{axis})"

    @contextmanager
    def each_item(self) -> Iterator[None]:
        for at in self.form.staged:
            self.write(f"__shared__ Tile<{self.c_type(at)}, BLOCK * {self.form.width}> tile{at};")
        self.write(f"const int mine = threadIdx.x * {self.form.width};")
        self.write(f"const i64 items = {self.count(self.kept_axes)};")
        if self.form.reduced:
            self.join_team()
            self.write(f"const i64 steps = {self.count(self.reduced_axes)};")
        with self.block("for (i64 item = blockIdx.x; item < items; item += gridDim.x)"):
            self.write(f"const bool live = {self.enter_tile('item', self.kept_axes)};")
            if self.form.reduced:
                yield
                return
            self.fill_tiles(self.form.staged)
            with self.block("if (live)"):
                yield

    @contextmanager
    def each_step(self, work: Sequence[int]) -> Iterator[None]:
        first, turn = ("i0", "n0") if self.form.chunked else ("0", "1")
        with self.block(
            f"for (i64 step = {first}, done = 1; step < steps; step += {turn}, ++done)"
        ):
            inside = self.enter_tile("step", self.reduced_axes)
            self.fill_tiles([at for at in work if at in self.form.staged])
            with self.block(f"if (live && {inside})"):
                yield

    def enter_tile(self, flat: str, axes: range) -> str:
        """Find a thread's indices in the `flat`-th tile. Return whether they are in the arrays."""
        for axis, index in self.unravel(flat, axes):
            self.write(f"const i64 corner{axis} = {index} << bits{axis};")
            self.write(
                f"const i64 own{axis} = corner{axis} + field(mine, place{axis}, bits{axis});"
            )
            self.set_index(axis, f"own{axis} < n{axis} ? own{axis} : corner{axis}")
        return " && ".join([f"own{axis} < n{axis}" for axis in axes])

    def fill_tiles(self, loads: Sequence[int]) -> None:
        if not loads:
            return
        self.write("__syncthreads();")  # the last tile may still be being read
        packs, self.packs = self.packs, False  # here a thread's elements lie a block apart
        for at in loads:
            with self.each_element(packed=True):
                self.fill_cell(at)
        self.packs = packs
        self.write("__syncthreads();")

    def fill_cell(self, at: int) -> None:
        """Load one element, in the operand's own order. Past an edge, that at the edge will do."""
        axes = range(self.reduced_axes.stop)
        for axis in axes:
            number = "threadIdx.x + e * BLOCK"
            self.write(f"const int j{axis} = field({number}, v{at}_place{axis}, bits{axis});")
            self.write(f"const i64 i{axis} = minimum(corner{axis} + j{axis}, n{axis} - 1);")
        known = {each: f"v{each}" for each in self.passes.uniform}
        for each in needed(self.body, [at], known):  # the load, and what guards it
            self.write(f"const {self.c_type(each)} v{each} = {super().expression(each, known)};")
            known[each] = f"v{each}"
        self.write(f"tile{at}[{' | '.join([f'j{axis} << place{axis}' for axis in axes])}] = v{at};")

    def expression(self, at: int, known: Known) -> str:
        if at in self.form.staged:
            return f"tile{at}[mine{' + e' * self.packs}]"
        return super().expression(at, known)
