"""Choose a CPU kernel's loops for a launch, and how its work is shared among threads."""

from __future__ import annotations

import math
import os
import struct
from typing import NamedTuple

import numpy as np

from portops._fuse.kernel import REDUCTIONS, Launch, Passes, Stride, cost_of
from portops._fuse.llvm.bundles import bundles_of
from portops._fuse.llvm.ir import Processor
from portops._fuse.llvm.operands import Form
from portops._fuse.llvm.render import BLOCK, cost_per_element, scratch_per_element

_SHORT = 16  # elements in the shortest vector
# In additions of a vector: starting a pass over a row and combining its lanes; gathering a lane.
_ROW_COST, _GATHER_COST = 10, 3
_CHUNK = 2**14  # elements in one item of a long elementwise loop
_STRIP, _LONG_VECTOR = 64, 512
_SHORTEST_SCAN = 5  # shorter rows are quicker gathered
_LONG_BODY = 160  # instructions, which have enough to do at once with one register for each value
SCRATCH = 2**18  # bytes for each thread, which tiles are cut to fit so that they stay in cache
_WIDEST_TILE, _GATHERED_TILE = 2048, 256
_CACHED = 2**16  # elements of an item that stay in cache for its later passes
_KEPT_TERMS = 32  # up to here, what is gathered once is held for later passes
# In additions of one element: what one thread takes at a time, some 10 microseconds of work.
TASK = 2**18
# Likewise, the longest row that Ctrl-C may wait for: a millisecond, or far more from cold memory.
_LONG = 2**24


class Geometry(NamedTuple):
    """A kernel's form, the `numbers` that it reads at run time, and its items of work."""

    form: Form
    numbers: bytes
    items: int
    grain: int  # items in one task
    task_cost: int  # in additions of one element
    scratch: int  # bytes for each thread

    @property
    def scratch_step(self) -> int:
        """With one step for all kernels, a thread finds its scratch memory in its own cache."""
        return self.scratch and max(self.scratch, SCRATCH)

    def packed(self, kernel: int) -> bytes:
        """Return a launch of the code at this address, as `job.unpacked` reads it."""
        counts = self.items, self.grain, self.task_cost, self.scratch_step
        return struct.pack("Q4q", kernel, *counts) + self.numbers


def _as_rows(launch: Launch) -> Launch:
    """Treat one loop of an elementwise launch as a reduced one that reduces nothing."""
    if len(launch.kept) > 1 and launch.kept[-1].extent < 4:
        return launch._replace(kept=launch.kept[:-1], reduced=launch.kept[-1:], along_rows=True)
    *outer, last = launch.with_kept_axis().kept
    launch = launch._replace(kept=tuple(outer), reduced=(last,), along_rows=True)
    steps = zip(last.strides, outer[-1].strides, launch.body.operands, strict=True) if outer else ()
    if any(dtype and abs(along) > 256 and 0 < abs(across) <= 16 for along, across, dtype in steps):
        # An operand is transposed: in narrow strips, its cache lines serve several rows.
        return launch.cut(0, -(-last.extent // _STRIP), len(outer) - 1, {})
    if outer and last.extent <= _CHUNK:
        return launch
    length = min(max(TASK // cost_per_element(launch.body), _CHUNK // 32), _CHUNK)
    return launch.cut(0, -(-last.extent // length), len(outer), {})


def _has_rows(launch: Launch) -> bool:
    """Tell whether a kept axis remains besides the one that counts chunks."""
    return len(launch.kept) > (launch.split is not None)


def _is_dense_across_longer_columns(launch: Launch) -> bool:
    """Tell whether results lie as close together as their terms do, as for sliding windows."""
    if not _has_rows(launch) or launch.kept[-1].extent <= launch.reduced[-1].extent:
        return False
    steps = {(pattern[len(launch.kept) - 1], pattern[-1]) for pattern in launch.patterns()}
    return (Stride.UNIT, Stride.UNIT) in steps and Stride.ANY not in dict(steps)


def _shortest_row(launch: Launch) -> float:
    """Return the length from which a vector for each row is quicker than gathering several rows."""
    body, passes = launch.body, Passes(launch.body, launch.patterns(), len(launch.kept))
    steps = zip(launch.kept[-1].strides, launch.reduced[-1].strides, body.operands, strict=True)
    picked = {instr.attr for instr in body.instrs if instr.name == "gather"}
    gathered = sum(
        bool(along and dtype and (across or at in picked))
        for at, (across, along, dtype) in enumerate(steps)
    )
    once = [body.instrs[at] for stage in passes.stages for at in stage.outer]
    each_row = _ROW_COST * len(passes.stages) + sum(cost_of(instr.name) for instr in once)
    each_element = sum(cost_of(body.instrs[at].name) for at in passes.inner)
    return (each_row + each_element) / (_GATHER_COST * gathered + each_element / _SHORT + 1)


def _vectors_along_rows(launch: Launch) -> bool:
    if not _has_rows(launch):
        return True
    if launch.split is not None and launch.split.counter == len(launch.kept) - 1:
        return True
    row, column = launch.reduced[-1].extent, launch.kept[-1].extent
    if launch.along_rows:
        shortest = _SHORTEST_SCAN if launch.body.scans else _shortest_row(launch)
        return row >= shortest or (column < _SHORT // 2 and len(launch.kept) > 1)
    return column < 4


def _lanes(launch: Launch, along_rows: bool, processor: Processor) -> int:
    """Fill two registers with each value, or four if a long chain would leave them waiting."""
    body = launch.body
    depths: list[int] = []
    for instr in body.instrs:
        depths.append(cost_of(instr.name) + max([depths[arg] for arg in instr.args], default=0))
    vector = (launch.reduced if along_rows else launch.kept)[-1]
    live = sum(map(bool, vector.strides)) + 2 * sum(x.name in REDUCTIONS for x in body.instrs)
    wide = processor.has("avx512f")
    polynomial = any(cost_of(instr.name) > 10 for instr in body.instrs)
    registers = 4 if max(depths) > 20 and live <= (10 if polynomial else 4) else 2
    if wide and (vector.extent < _LONG_VECTOR or len(body.instrs) > _LONG_BODY // 2):
        registers = 2  # more would be slow to compile, for what it gains
    registers = 1 if len(body.instrs) > _LONG_BODY else registers
    single, double = (
        sum(cost_of(x.name) for x in body.instrs if x.dtype == name)
        for name in ("float32", "float64")
    )
    lanes = registers * (64 if wide else 32) // (8 if 4 * double > single else 4)
    if body.scans and along_rows:  # a `Monoid` allows no more than 64 values in a run
        return min(lanes, 1 << (vector.extent - 1).bit_length(), 32)
    gathers = along_rows != launch.along_rows  # each lane of which is slow to compile
    if gathers or (vector.extent < 64 and _has_rows(launch)):
        return min(lanes, 32 if vector.extent % 32 == 0 and not gathers else 16)
    return lanes


def _literal_bytes(launch: Launch) -> bytes:
    dtypes = {instr.attr: instr.dtype for instr in launch.body.instrs if instr.name == "param"}
    return b"".join(
        np.array(value, dtypes[at]).tobytes().ljust(8, b"\0")
        for at, value in enumerate(launch.params)
        if not launch.body.given[at]
    )


def arrange(launch: Launch, processor: Processor) -> Geometry:
    """Lay out a launch for `render`. The number of threads never changes a result."""
    repeatable = not launch.reduced and all(x.name != "accumulate" for x in launch.body.instrs)
    if not launch.reduced:
        launch = _as_rows(launch)
    elif launch.along_rows and _is_dense_across_longer_columns(launch):
        launch = launch._replace(along_rows=False)
    along_rows = _vectors_along_rows(launch)
    launch = launch if along_rows else launch.in_scanned_order()
    # Only the innermost axis shapes the code, so that a changed batch size finds it compiled.
    short_sums = launch.along_rows and _has_rows(launch)
    lanes = _lanes(launch, along_rows, processor)
    launch = launch.with_kept_axis()
    body = launch.body
    kept, dims = [dim.extent for dim in launch.kept], (*launch.kept, *launch.reduced)
    split = launch.split and (launch.split.counter, launch.split.axis)
    *lines, length = (dim.extent for dim in launch.reduced)
    in_blocks = not short_sums or bool(lines) or length > BLOCK * (2 * lanes if along_rows else 1)
    ranks = len(kept), len(launch.reduced)
    terms = math.prod(lines) * length
    may_keep = not lines if along_rows else launch.along_rows and terms <= _KEPT_TERMS
    cost = cost_per_element(body)
    long_items = terms * cost > _LONG if along_rows else not may_keep  # columns lose nothing by it
    loops = *ranks, lanes, along_rows, split, in_blocks, may_keep, long_items
    overlaps = (
        repeatable and along_rows and (launch.split.total if launch.split else length) >= lanes
    )
    bundles = bundles_of(launch, (launch.reduced if along_rows else launch.kept)[-1])
    form = Form(body, launch.patterns(), *loops, overlaps, bundles)
    per_element = scratch_per_element(form, terms)
    room = SCRATCH // max(per_element, 1)
    if along_rows:
        tile, items = round_up(launch.reduced[-1].extent, lanes), math.prod(kept)
        form = form._replace(keeps_rows=may_keep and tile <= room < SCRATCH)
    else:
        shares = -(-(os.cpu_count() or 1) // math.prod(kept[:-1]))
        widest = _GATHERED_TILE if launch.along_rows else _WIDEST_TILE
        narrowest = 64 if body.scans else 256  # a scan cannot be shared out in chunks instead
        if sum(bool(x.roots(body)) for x in Passes(body, form.patterns, len(kept)).stages) > 1:
            widest = min(widest, _CACHED // terms) if terms * _GATHERED_TILE <= _CACHED else widest
        tile = min(max(-(-kept[-1] // shares), narrowest), kept[-1], widest, max(room - lanes, 1))
        tile = round_up(tile, lanes)
        items = math.prod(kept[:-1]) * -(-kept[-1] // tile)
    numbers = [*(dim.extent for dim in dims), launch.split.total if launch.split else 0, tile]
    numbers.append(launch.size // items <= _CACHED)
    for operand, offset in enumerate(launch.offsets):
        numbers += [offset, *(dim.strides[operand] for dim in dims)]
    grain = max(TASK * items // (launch.size * cost), 1)
    packed = struct.pack(f"{len(numbers)}q", *numbers) + _literal_bytes(launch)
    task_cost = min(launch.size * cost * grain // items, _LONG)
    scratch = per_element * round_up(tile, 64) if form.keeps_rows or not along_rows else 0
    return Geometry(form, packed, items, grain, task_cost, scratch)


def round_up(size: int, multiple: int) -> int:
    """Return the first multiple that is not below `size`."""
    return size + -size % multiple
