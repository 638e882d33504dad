"""Share a launch's work among a GPU's threads.

A thread takes a *pack* of neighbouring elements at a time: along each row if rows are what is
reduced, and else along the last kept axis. An *item* is a row, or a pack of columns. A *team* of
threads reduces each item, and a block holds as many teams as fit.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from portops._fuse.kernel import REDUCTIONS, Body, Launch, Stride, cost_of, itemsize

BLOCK = 256
_WARP = 32
_MAX_BLOCKS = 2**15  # beyond this, each block takes several turns
_FULL_GPU = 2**18  # about as many threads as a large GPU holds at once
_PACK_BYTES = 16
_CACHE_LINE = 8  # in packs
# Packs multiply a kernel's code and its registers. Work this dear gains nothing from them.
_MAX_PACKED_COST, _MAX_PACKED_REGISTERS = 256, 80


class Form(NamedTuple):
    """All that a kernel's source depends on."""

    body: Body
    patterns: tuple[tuple[Stride, ...], ...]
    kept: int
    reduced: int
    along_rows: bool
    width: int  # elements in a pack
    split: tuple[int, int] | None  # the counter and the axis
    numbers: tuple[tuple[str, str], ...]  # the name and dtype of each of `Geometry.numbers`


class Geometry(NamedTuple):
    """A kernel's form, the `numbers` that are its last arguments, and the size of its grid."""

    form: Form
    numbers: tuple[np.generic, ...]
    blocks: int
    threads: int


def chunks(kept: int, reduced: int, along_rows: bool) -> int:
    """Return into how many partial results to cut a reduction that could not fill the GPU."""
    shortest, threads = (2**13, BLOCK * kept) if along_rows else (2**9, _CACHE_LINE * kept)
    if reduced < 8 * shortest:
        return 1
    return max(min(reduced // shortest, _FULL_GPU // threads, 1024), 1)


def _power_of_two(count: int) -> int:
    """Return the first power of two that is not below `count`."""
    return 1 << max(count - 1, 0).bit_length()


def _pack_width(launch: Launch, strides: list[Stride]) -> int:
    """Return the elements in a pack: as a rule, 16 bytes of the widest contiguous operand."""
    body = launch.body
    pairs = [pair for pair in zip(body.operands, strides, strict=True) if pair[0] is not None]
    dense = [itemsize(dtype) for dtype, stride in pairs if stride is Stride.UNIT]
    if not dense or sum(cost_of(instr.name) for instr in body.instrs) > _MAX_PACKED_COST:
        return 1
    held = [dtype for dtype, stride in pairs if stride]
    if not launch.along_rows:  # each column has its own total, error and recent terms
        held += [instr.dtype for instr in body.instrs if instr.name in REDUCTIONS] * 3
    registers = sum(-(-itemsize(dtype) // 4) for dtype in held)
    width = _PACK_BYTES // max(dense)
    if launch.along_rows and not any(strides[operand] for operand, _ in body.stores):
        width = min(2 * width, 16)  # with only reads to wait for, keep two of them under way
    while width > 1 and width * registers > _MAX_PACKED_REGISTERS:
        width //= 2
    return width


def _team(along_rows: bool, kept: list[int], steps: int) -> int:
    """Return how many threads share the `steps` of one item; `kept` counts the items."""
    if along_rows:  # by the row's length alone, so a row's result is the same in any batch
        wanted, most = max(steps // 4, _CACHE_LINE), BLOCK
    else:  # leave room in the block for a cache line of columns
        wanted = _FULL_GPU // math.prod(kept)
        most = BLOCK // min(_power_of_two(kept[-1]), _CACHE_LINE)
    return min(_power_of_two(min(wanted, steps)), most)


def _in_elements(distance: int, dtype: str | None) -> np.int64:
    elements, rest = divmod(distance, itemsize(dtype))
    if rest:
        raise ValueError(f"a GPU cannot read {dtype} elements that are {distance} bytes apart")
    return np.int64(elements)


def _numbers(launch: Launch) -> dict[str, Any]:
    """Return the sizes, strides and literals that a kernel takes at run time, by name."""
    body, dims = launch.body, (*launch.kept, *launch.reduced)
    numbers: dict[str, Any] = {f"n{axis}": np.int64(dim.extent) for axis, dim in enumerate(dims)}
    if launch.split is not None:
        numbers["uncut"] = np.int64(launch.split.total)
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
    launch = launch.with_kept_axis()
    kept, patterns = len(launch.kept), launch.patterns()
    counts = [dim.extent for dim in (*launch.kept, *launch.reduced)]
    packed = len(counts) - 1 if launch.along_rows else kept - 1
    width = _pack_width(launch, [pattern[packed] for pattern in patterns])
    counts[packed] = -(-counts[packed] // width)
    team = _team(launch.along_rows, counts[:kept], math.prod(counts[kept:]))
    numbers = _numbers(launch) | ({"team": np.int32(team)} if launch.reduced else {})
    wanted = math.prod(counts[:kept]) * team
    threads = min(max(_power_of_two(wanted), _WARP), BLOCK)
    split = launch.split and (launch.split.counter, launch.split.axis)
    typed = tuple([(name, number.dtype.name) for name, number in numbers.items()])
    form = Form(
        launch.body, patterns, kept, len(launch.reduced), launch.along_rows, width, split, typed
    )
    return Geometry(form, tuple(numbers.values()), min(-(-wanted // threads), _MAX_BLOCKS), threads)
