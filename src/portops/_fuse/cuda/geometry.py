"""Share a launch's work among a GPU's threads.

A thread takes a *pack* of neighbouring elements at a time: along each row if rows are what is
reduced, and else along the last kept axis. An *item* is a row, or a pack of columns. A *team* of
threads reduces each item, and a block holds one or more teams. The *chunks* of a reduction in
two steps take turns along its reduced axes, one step for each thread of a team at a time.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from portops._fuse.cuda.tiles import MAX_WIDTH, Tiling
from portops._fuse.kernel import REDUCTIONS, Body, Dim, Launch, Stride, cost_of, itemsize

BLOCK = 256
_WARP = 32
MAX_BLOCKS = 2**15  # beyond this, each block takes several turns
_FULL_GPU = 2**18  # about as many threads as a large GPU holds at once
# Two for each multiprocessor of an H100. It is not asked of the device, so that every card adds
# in the same order.
_ENOUGH_BLOCKS = 264
_PACK_BYTES = 16
_CACHE_LINE = 8  # in packs
# A block's share of a reduction, in elements. Below the least, a warp has idle threads. A quick
# one takes less time than a second launch would. A long one is worth cutting until the GPU is full.
_LEAST_SHARE, _QUICK_SHARE, _LONG_SHARE = 2**8, 2**13, 2**16
_COLUMNS_PER_BLOCK = 32
# Packs multiply a kernel's code and its registers. Work this costly gains nothing from them.
_MAX_PACKED_COST, _MAX_PACKED_REGISTERS = 256, 80


class Form(NamedTuple):
    """All that a kernel's source depends on."""

    body: Body
    patterns: tuple[tuple[Stride, ...], ...]
    kept: int
    reduced: int
    along_rows: bool
    width: int  # elements in a pack
    chunked: bool  # whether the first kept axis counts chunks
    staged: tuple[int, ...]  # the loads that pass through shared memory: see `tiles`
    numbers: tuple[tuple[str, str], ...]  # the name and dtype of each of `Geometry.numbers`


class Geometry(NamedTuple):
    """A kernel's form, the `numbers` that are its last arguments, and the size of its grid."""

    form: Form
    numbers: tuple[np.generic, ...]
    blocks: int
    threads: int


def chunks(kept: int, reduced: int, along_rows: bool) -> int:
    """Return into how many partial results to cut a reduction that could not fill the GPU."""
    blocks = kept if along_rows else -(-kept // _COLUMNS_PER_BLOCK)
    share = kept * reduced // blocks
    if share <= _QUICK_SHARE:
        return 1
    enough = min(-(-_ENOUGH_BLOCKS // blocks), share // _LEAST_SHARE)
    full = min(_FULL_GPU // BLOCK // blocks, share // _QUICK_SHARE)
    return max(enough, full) if share >= _LONG_SHARE else enough


def _taking_turns(launch: Launch) -> Launch:
    """Give each chunk the whole of the axis that was cut. Only results then move with the chunk."""
    if launch.split is None:
        return launch
    (counter, *kept), reduced, axis = launch.kept, list(launch.reduced), launch.split.axis
    reduced[axis] = Dim(launch.split.total, reduced[axis].strides)
    pairs = zip(counter.strides, reduced[axis].strides, strict=True)
    counter = Dim(counter.extent, tuple([0 if along else step for step, along in pairs]))
    return launch._replace(kept=(counter, *kept), reduced=tuple(reduced))


def _power_of_two(count: int) -> int:
    """Return the first power of two that is not below `count`."""
    return 1 << max(count - 1, 0).bit_length()


def _pack_width(launch: Launch, strides: list[Stride]) -> int:
    """Return the elements in a pack: as a rule, 16 bytes of the widest contiguous operand."""
    body = launch.body
    pairs = [pair for pair in zip(body.operands, strides, strict=True) if pair[0] is not None]
    dense = [itemsize(dtype) for dtype, stride in pairs if stride is Stride.UNIT]
    cost = sum(cost_of(x.name) * (2 if x.dtype == "float64" else 1) for x in body.instrs)
    if not dense or body.carries or cost > _MAX_PACKED_COST:
        return 1
    held = [dtype for dtype, stride in pairs if stride]
    if not launch.along_rows:  # each column has its own total, error and recent terms
        held += [instr.dtype for instr in body.instrs if instr.name in REDUCTIONS] * 3
    held += ["int64" for _, stride in pairs if stride is Stride.ANY]  # each element's own address
    registers = sum(-(-itemsize(dtype) // 4) for dtype in held)
    width = _PACK_BYTES // max(dense)
    if launch.along_rows and not any(strides[operand] for operand, _ in body.stores):
        width = min(2 * width, 16)  # with only reads to wait for, keep two of them under way
    while width > 1 and width * registers > _MAX_PACKED_REGISTERS:
        width //= 2
    return width


def _teams(launch: Launch, counts: list[int], width: int) -> tuple[int, int]:
    """Return the threads in a team and in a block. `counts` are the steps along each axis."""
    kept, steps = counts[: len(launch.kept)], math.prod(counts[len(launch.kept) :])
    items, abreast = math.prod(kept), 1
    if launch.reduced and not launch.along_rows:
        # Threads abreast read a cache line of columns, or a sector if blocks would be too few.
        packs = _CACHE_LINE if items >= _CACHE_LINE * _ENOUGH_BLOCKS else max(8 // width, 2)
        abreast = min(_power_of_two(kept[-1]), packs)
    wanted = _FULL_GPU // items
    if launch.body.carries:  # a scan takes its steps in order
        wanted = 1
    elif launch.split is not None:
        steps = steps // kept[0] // 2 + 1  # rounds the team down, so that no chunk is left idle
    elif launch.along_rows:  # by the row's length alone, so a short row's sum is so in any batch
        wanted = max(steps // 4, _CACHE_LINE)
    team, threads = min(_power_of_two(min(wanted, steps)), BLOCK // abreast), BLOCK
    while threads > max(team * abreast, _WARP) and items * team < threads * _ENOUGH_BLOCKS:
        threads //= 2
    return team, threads


def _in_elements(distance: int, dtype: str | None) -> np.int64:
    elements, rest = divmod(distance, itemsize(dtype))
    if rest:
        raise ValueError(f"a GPU cannot read {dtype} elements that are {distance} bytes apart")
    return np.int64(elements)


def _numbers(launch: Launch) -> dict[str, Any]:
    """Return the sizes, strides and literals that a kernel takes at run time, by name."""
    body, dims = launch.body, (*launch.kept, *launch.reduced)
    numbers: dict[str, Any] = {f"n{axis}": np.int64(dim.extent) for axis, dim in enumerate(dims)}
    for at, (dtype, pattern) in enumerate(zip(body.operands, launch.patterns(), strict=True)):
        numbers[f"x{at}_start"] = _in_elements(launch.offsets[at], dtype)
        for axis, dim in enumerate(dims):
            if pattern[axis] is Stride.ANY:
                numbers[f"x{at}_stride{axis}"] = _in_elements(dim.strides[at], dtype)
    for instr in body.instrs:
        if instr.name == "param" and not body.given[instr.attr]:
            numbers[f"p{instr.attr}"] = np.dtype(passed_as(instr.dtype)).type(
                launch.params[instr.attr]
            )
    return numbers


def passed_as(dtype: str) -> str:
    """Return the dtype in which a literal reaches a kernel."""
    return "float32" if dtype.endswith("float16") else dtype


def arrange(launch: Launch) -> Geometry:
    """Lay out a launch for `render`. Its shapes alone decide the order of each sum."""
    launch = _taking_turns(launch).with_kept_axis().in_scanned_order()
    kept, patterns = len(launch.kept), launch.patterns()
    counts = [dim.extent for dim in (*launch.kept, *launch.reduced)]
    packed = len(counts) - 1 if launch.along_rows else kept - 1
    width = _pack_width(launch, [pattern[packed] for pattern in patterns])
    tiling, numbers = Tiling(launch), _numbers(launch)
    if tiling.staged:
        width = min(width, MAX_WIDTH)
        bits, shape = tiling.numbers(BLOCK, width)
        numbers |= {name: np.int32(number) for name, number in shape.items()}
        blocks = math.prod(-(-counts[axis] >> bits[axis]) for axis in range(kept))
        team, threads = (1 << sum(bits[kept:])) // (width if launch.along_rows else 1), BLOCK
    else:
        counts[packed] = -(-counts[packed] // width)
        team, threads = _teams(launch, counts, width)
        blocks = -(-math.prod(counts[:kept]) * team // threads)
    numbers |= {"team": np.int32(team)} if launch.reduced else {}
    typed = tuple([(name, number.dtype.name) for name, number in numbers.items()])
    loops = kept, len(launch.reduced), launch.along_rows, width, launch.split is not None
    form = Form(launch.body, patterns, *loops, tuple(tiling.staged), typed)
    return Geometry(form, tuple(numbers.values()), min(blocks, MAX_BLOCKS), threads)
