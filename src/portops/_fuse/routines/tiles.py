"""The inner loops of a matrix product, which keep a tile of the result in registers.

The second factor is a *strip*: a few vectors' worth of columns, copied so that its rows follow
each other. The first factor is read where it lies, one element at a time.
"""

from __future__ import annotations

import functools
from enum import IntFlag
from typing import NamedTuple

from portops._fuse.llvm import engine
from portops._fuse.llvm.ir import I64, PTR, VOID, Function, Type, Value
from portops._fuse.routines.launching import compiled
from portops._fuse.routines.vectors import FLOAT_OF_SIZE, Part, register_bytes

#: How many terms are summed before they are added to the result, which bounds rounding errors.
DEPTH = 256


class Mode(IntFlag):
    ADD = 1  # to what the result holds
    NEGATE = 2
    ZERO_WINS = 4


class Tile(NamedTuple):
    """So many rows and columns of floats of this `size`."""

    size: int
    height: int
    width: int

    @property
    def row(self) -> Type:
        return Type(FLOAT_OF_SIZE[self.size], self.width)

    @property
    def row_bytes(self) -> int:
        return self.size * self.width


def tile_for(size: int, columns: int) -> Tile:
    """Return the tile that covers so many columns soonest."""
    processor = engine.host()
    lanes = register_bytes(processor) // size
    has_32_registers = processor.has("avx512f") or not processor.is_x86
    heights = {4: 6, 2: 8, 1: 8} if has_32_registers else {2: 6, 1: 8}

    def time(vectors: int) -> float:  # a narrow tile needs more loads for each multiplication
        return -(-columns // (vectors * lanes)) * (vectors + 0.5)

    vectors = min(heights, key=time)
    return Tile(size, heights[vectors], vectors * lanes)


def _sums(
    tile: Tile, rows: list[Value], down: Value, across: Value, strip: Value, depth: Value
) -> list[Value]:
    code, element = strip.code, Type(tile.row.element)
    later_rows, later_terms = rows[0].offset(down * (2 * tile.height)), rows[-1].offset(across * 6)
    with code.loop(0, depth, 1, [code.constant(tile.row, 0)] * len(rows)) as term:
        line, along = strip.offset(term.index * tile.row_bytes).load(tile.row), term.index * across
        later_terms.offset(along).prefetch(cache=1)  # a transposed factor has a line for each
        later_rows.offset(along + (term.index & 7) * down).prefetch()
        factors = [row.offset(along).load(element).splat(tile.width) for row in rows]
        term.carried = [x.muladd(line, sum_) for x, sum_ in zip(factors, term.carried, strict=True)]
    return term.carried


def _sum_without_zeros(tile: Tile, row: Value, across: Value, strip: Value, depth: Value) -> Value:
    code = strip.code
    with code.loop(0, depth, 1, [code.constant(tile.row, 0)]) as term:
        line = strip.offset(term.index * tile.row_bytes).load(tile.row)
        factor = row.offset(term.index * across).load(Type(tile.row.element)).splat(tile.width)
        (total,) = term.carried
        term.carried = [
            (factor.equals(0) | line.equals(0)).select(total, factor.muladd(line, total))
        ]
    return term.carried[0]


def _has_nan(x: Value) -> Value:
    """Test fewer lanes, by comparing one half with the other."""
    if x.type.lanes * x.type.bits <= 8 * register_bytes(x.code.processor):
        return x.is_nan().any_lane()
    low, high = x.halves()
    return low.compare("uno", high).any_lane()


@functools.cache
def multiplier(tile: Tile) -> int:
    """Compile ``multiply(a, down, across, strip, depth, out, out_down, rows, columns, mode)``."""
    code = Function(engine.host(), VOID, [PTR, I64, I64, PTR, I64, PTR, I64, I64, I64, I64])
    a, down, across, strip, depth, out, out_down, rows, columns, mode = code.arguments
    adds, negates, zero_wins = ((mode & flag) > 0 for flag in Mode)
    sign = negates.select(code.constant(Type(tile.row.element), -1), 1).splat(tile.width)
    held = code.emit(PTR, f"alloca i8, i64 {tile.height * tile.row_bytes}, align 64")
    part = Part(tile.row, columns)
    with code.loop(0, rows, tile.height) as top:
        # Past the last row, a tile repeats it.
        starts = [a.offset((top.index + at).at_most(rows - 1) * down) for at in range(tile.height)]
        for at, total in enumerate(_sums(tile, starts, down, across, strip, depth)):
            held.offset(at * tile.row_bytes).store(total)
        with code.loop(0, (rows - top.index).at_most(tile.height)) as turn:
            row, cell = top.index + turn.index, held.offset(turn.index * tile.row_bytes)
            with code.only_if(zero_wins), code.only_if(_has_nan(cell.load(tile.row)), rare=True):
                cell.store(_sum_without_zeros(tile, a.offset(row * down), across, strip, depth))
            total, goal = cell.load(tile.row), out.offset(row * out_down)
            for line in range(0, tile.row_bytes, 64):
                goal.offset(out_down * tile.height + line).prefetch()
            (total,) = code.choose(
                adds, lambda: [total.muladd(sign, part.load(goal))], lambda: [total], evenly=True
            )
            part.store(goal, total)
    return compiled(code)
