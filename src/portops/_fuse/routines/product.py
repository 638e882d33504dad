"""`matmul` and `chain_matmul`. An item of work is a block of rows in one strip of one result."""

from __future__ import annotations

import functools
import math
import os
from typing import Any, NamedTuple

import numpy as np

from portops._core.dtypes import Array
from portops._core.plan import Run
from portops._fuse.llvm.geometry import round_up
from portops._fuse.llvm.render import spend
from portops._fuse.llvm.target import default_target
from portops._fuse.routines.launching import (
    Kernel,
    compiled,
    divided,
    stack_of,
    started,
    steps,
)
from portops._fuse.routines.tiles import DEPTH, Mode, multiplier, tile_for
from portops._fuse.routines.vectors import call_at, copier, fill_with_zeros, zero_rows
from portops._graph.graph import FLOATS
from portops._primitives.linalg.matmul import product_shape

_LEAST_WORK = 2**13  # multiplications; for fewer, NumPy's call is the cheaper
_MOST_WORK, _LONG_SIDE = 2**29, 256  # from here on BLAS gains by copying both factors
_LEAST_ROWS, _MOST_ROWS = 48, 512  # in a block, for each of which the strip is copied again
_MOST_PARTS = 32
_LONGEST_FLOAT32_PART = 256 * DEPTH  # in a longer one, rounding errors would pile up


class _Numbers(NamedTuple):
    copy: Any
    multiply: Any
    mode: Any
    size: Any
    rows: Any
    terms: Any
    columns: Any
    a_down: Any
    a_across: Any
    b_down: Any
    b_across: Any
    height: Any  # of a block
    width: Any  # of a strip
    length: Any  # of a part of the terms
    depth: Any  # terms in the strip at a time
    strips: Any
    blocks: Any
    parts: Any


@functools.cache
def _kernel() -> int:
    code = Kernel()
    n, (a, b, out) = code.numbers(_Numbers), code.arrays(3)
    strip, row_bytes, out_down = code.scratch, n.width * n.size, n.columns * n.size
    with code.loop(code.first, code.end) as item:
        rest, strip_index = divided(item.index, n.strips)
        result, block = divided(rest, n.blocks)
        matrix, part = divided(result, n.parts)
        left, top, first = strip_index * n.width, block * n.height, part * n.length
        rows, columns = (n.rows - top).at_most(n.height), (n.columns - left).at_most(n.width)
        with code.only_if((columns < n.width) & ((n.strips > 1) | item.index.equals(code.first))):
            fill_with_zeros(strip, n.depth * row_bytes)  # idle lanes must not hold stale numbers
        terms = (n.terms - first).at_most(n.length)
        x, y = code.in_stack(matrix, a, b)
        x, y = x.offset(top * n.a_down), y.offset(left * n.b_across)
        goal = out.offset((result * n.rows + top) * out_down + left * n.size)
        with steps(terms.like(0), terms, n.depth) as done:
            term, depth = first + done, (terms - done).at_most(n.depth)
            source = y.offset(term * n.b_down), n.b_down, n.b_across
            call_at(n.copy, *source, depth, columns, strip, row_bytes)
            # Where zero wins, a triangular factor takes half the work.
            searched = (n.mode > 0).select(depth, 0)
            skipped = zero_rows(strip, row_bytes, searched, row_bytes)
            last = strip.offset((depth - 1) * row_bytes)
            depth -= skipped + zero_rows(last, -row_bytes, searched - skipped, row_bytes)
            left_factor = x.offset((term + skipped) * n.a_across), n.a_down, n.a_across
            factors = *left_factor, strip.offset(skipped * row_bytes), depth
            mode = (done > 0).select(n.mode | Mode.ADD, n.mode)
            call_at(n.multiply, *factors, goal, out_down, rows, columns, mode)
            spend(code.watch, rows * depth * n.width)
    return compiled(code, level=0)


def suits(a: Array, b: Array) -> bool:
    if not (a.dtype == b.dtype in FLOATS and a.ndim > 1 < b.ndim):
        return False
    *stack, rows, columns = product_shape(a.shape, b.shape)
    sides = rows, a.shape[-1], columns
    is_large = math.prod(sides) >= _MOST_WORK and min(sides) >= _LONG_SIDE
    return math.prod([*stack, *sides]) >= _LEAST_WORK and rows > 1 < columns and not is_large


def _pieces(size: int, count: int, multiple: int = 1) -> tuple[int, int]:
    """Cut `size` into at most `count` nearly equal pieces. Return their length and number."""
    length = round_up(-(-size // max(count, 1)), multiple)
    return length, -(-size // length)


def plan(library: Run, a: Array, b: Array, *, zero_wins: bool) -> Run:
    shape, dtype, terms = product_shape(a.shape, b.shape), a.dtype, a.shape[-1]
    *outer, rows, columns = shape
    a, b = (np.broadcast_to(x, (*outer, *x.shape[-2:])) for x in (a, b))
    stack = stack_of(outer, a.strides, b.strides)
    if stack and stack[0].strides == (rows * a.strides[-2], 0):  # only more rows
        rows *= stack.pop(0).extent
    tile, matrices = tile_for(dtype.itemsize, columns), math.prod(x.extent for x in stack)
    strips = -(-columns // tile.width)
    # Few results with many terms are summed in parts. The cores do not decide how many.
    few = matrices * strips * -(-rows // _MOST_ROWS)
    shortest = min(max(rows * columns // 8, DEPTH), 8 * DEPTH)  # or adding them up would show
    fewest = -(-terms // _LONGEST_FLOAT32_PART) if dtype == np.float32 else 1
    length, parts = _pieces(terms, max(min(_MOST_PARTS // few, terms // shortest), fewest))
    wanted = -(-2 * (os.cpu_count() or 1) // (matrices * strips * parts))
    blocks = max(min(wanted, rows // _LEAST_ROWS), -(-rows // _MOST_ROWS))
    height, blocks = _pieces(rows, blocks, tile.height)
    depth, _ = _pieces(length, -(-length // DEPTH))
    numbers = (
        *(copier(tile.size), multiplier(tile), Mode.ZERO_WINS * zero_wins, tile.size),
        *(rows, terms, columns, *a.strides[-2:], *b.strides[-2:]),
        *(height, tile.width, length, depth, strips, blocks, parts),
    )
    items, cost = matrices * parts * blocks * strips, (height + 8) * (length + 8) * tile.width // 2
    start = started(_kernel(), numbers, stack, items, cost, depth * tile.row_bytes)
    written = shape if parts == 1 else (matrices, parts, rows, columns)
    empty = default_target().allocator(written)

    def run(a: Array, b: Array) -> Array:
        start(a, b, out := empty(written, dtype))
        return out if parts == 1 else np.add.reduce(out, 1).reshape(shape)

    return run
