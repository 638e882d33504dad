"""Triangular solves and the Cholesky factorization, a strip of columns at a time.

Each block of rows loses its product with the rows already known, and is then solved by
substitution. If a result is not finite the library starts afresh, so errors are its own.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from portops._core.dtypes import Array
from portops._core.plan import Run
from portops._core.signature import Values
from portops._fuse.llvm import engine
from portops._fuse.llvm.ir import I64, PTR, VOID, Function, Type, Value
from portops._fuse.llvm.render import spend
from portops._fuse.llvm.target import default_target
from portops._fuse.routines.launching import Kernel, compiled, divided, stack_of, started, steps
from portops._fuse.routines.tiles import DEPTH, Mode, Tile, multiplier, tile_for
from portops._fuse.routines.vectors import call_at, copier, fill_with_zeros, zero_rows
from portops._graph.graph import FLOATS


class _Numbers(NamedTuple):
    copy: Any
    multiply: Any
    substitute: Any
    size: Any
    height: Any  # of a block
    width: Any  # of a strip
    rows: Any
    columns: Any
    a_down: Any
    a_across: Any
    b_down: Any
    b_across: Any
    direction: Any  # in which the unknowns are found: 1 is downwards


class _Matrix(NamedTuple):
    start: Value
    down: Value
    across: Value

    def at(self, row: Value | int, column: Value | int) -> Value:
        return self.start.offset(self.down * row + self.across * column)


@functools.cache
def _substituter(tile: Tile) -> int:
    """Compile ``substitute(a, down, across, strip, step, rows, lane, failed)`` for a block.

    If `lane` is not negative, `a` is the strip's own transpose, with its diagonal from that lane
    on. Each pivot is then the root of what is found there.
    """
    code = Function(engine.host(), VOID, [PTR, I64, I64, PTR, I64, I64, I64, PTR])
    *triangle, strip, step, rows, first_lane, failed = code.arguments
    a, element = _Matrix(*triangle), Type(tile.row.element)
    with code.loop(0, rows, 1, [code.constant(tile.row, 0)]) as row:
        cell = strip.offset(row.index * step)
        with code.loop(0, row.index, 1, [cell.load(tile.row)]) as term:
            factor = (-a.at(row.index, term.index).load(element)).splat(tile.width)
            known = strip.offset(term.index * step).load(tile.row)
            term.carried = [factor.muladd(known, term.carried[0])]
        cell.store(remainder := term.carried[0])
        pivot = a.at(row.index, row.index).load(element)

        def with_root() -> list[Value]:
            root, lanes = pivot.intrinsic("sqrt"), code.vector("i32", range(tile.width))
            lane = (first_lane + row.index).convert("trunc", "i32").splat(tile.width)
            return [(lanes < lane).select(0, remainder), root]

        remainder, divisor = code.choose(first_lane < 0, lambda: [remainder, pivot], with_root)
        cell.store(solved := remainder / divisor.splat(tile.width))
        with code.only_if(first_lane >= 0):
            a.at(row.index, row.index).store(divisor)
        row.carried = [solved.muladd(0, row.carried[0])]
    with code.only_if(row.carried[0].is_nan().any_lane(), rare=True):
        failed.store(code.constant(I64, 1))
    return compiled(code)


def _solve_rows(
    code: Kernel,
    n: _Numbers,
    a: _Matrix,
    x: _Matrix,
    rows: tuple[Value, Value],
    failed: Value,
    diagonal: Value | None = None,
) -> None:
    """Solve for a range of rows of the strip `x`, in which those before it are known.

    For an upper triangle, `a` and `x` start at their last rows and have negative strides.
    """
    (first, end), upwards = rows, n.direction < 0

    def lowest(start: Value, count: Value) -> Value:  # `multiply` walks up through memory
        return upwards.select(start + count - 1, start)

    with steps(first, end, n.height) as top:
        height = (end - top).at_most(n.height)
        row, row_bytes = lowest(top, height), n.width * n.size
        with code.loop(0, top, DEPTH) as turn:
            term = lowest(turn.index, depth := (top - turn.index).at_most(DEPTH))
            factor = a.at(row, term), a.down * n.direction, a.across * n.direction
            goal = x.at(row, 0), row_bytes, height, n.width
            call_at(n.multiply, *factor, x.at(term, 0), depth, *goal, Mode.ADD | Mode.NEGATE)
        triangle, lane = (a.at(top, top), a.down, a.across), top - diagonal if diagonal else -1
        call_at(n.substitute, *triangle, x.at(top, 0), x.down, height, lane, failed)
        spend(code.watch, top * height * n.width)


@functools.cache
def _solver() -> int:
    code = Kernel()
    n, (a, b, out, failed) = code.numbers(_Numbers), code.arrays(4)
    row_bytes, out_down = n.width * n.size, n.columns * n.size
    strips, upwards = (n.columns + n.width - 1) // n.width, n.direction < 0
    with code.loop(code.first, code.end) as item:
        system, strip = divided(item.index, strips)
        triangle, sides = code.in_stack(system, a, b)
        columns = (n.columns - (left := strip * n.width)).at_most(n.width)
        with code.only_if(columns < n.width):
            fill_with_zeros(code.scratch, n.rows * row_bytes)
        source = sides.offset(left * n.b_across), n.b_down, n.b_across
        call_at(n.copy, *source, n.rows, columns, code.scratch, row_bytes)
        start, step = upwards.select(n.rows - 1, 0), row_bytes * n.direction
        # Leading zeros stay zeros, if the triangle is regular. One strip skips none, to find out.
        searched = strip.equals(upwards.select(strips - 1, 0)).select(0, n.rows)
        zeros = zero_rows(code.scratch.offset(start * row_bytes), step, searched, row_bytes)
        start += zeros * n.direction
        corner = triangle.offset(start * (n.a_down + n.a_across))
        rest = _Matrix(corner, n.a_down * n.direction, n.a_across * n.direction)
        x = _Matrix(code.scratch.offset(start * row_bytes), step, n.size)
        _solve_rows(code, n, rest, x, (start.like(0), n.rows - zeros), failed)
        goal = out.offset(system * n.rows * out_down + left * n.size)
        call_at(n.copy, code.scratch, row_bytes, n.size, n.rows, columns, goal, out_down)
    return compiled(code, level=0)


@functools.cache
def _factorizer(tile: Tile) -> int:
    """One round, which finishes the first strip of the last `columns`, and advances the others.

    A strip of the upper factor solves a system whose triangle is the lower factor so far.
    """
    code = Kernel()
    n, (a, out, work, failed) = code.numbers(_Numbers), code.arrays(4)
    row_bytes, out_down, done = n.width * n.size, n.rows * n.size, n.rows - n.columns
    strips, remaining = ((x + n.width - 1) // n.width for x in (n.rows, n.columns))
    with code.loop(code.first, code.end) as item:
        index, strip = divided(item.index, remaining)
        strip += strips - remaining
        x = _Matrix(work.offset((index * strips + strip) * n.rows * row_bytes), row_bytes, n.size)
        factor = _Matrix(out.offset(index * n.rows * out_down), out_down, n.size)
        left = strip * n.width
        end = left + (columns := (n.rows - left).at_most(n.width))
        with code.only_if(done.equals(0)):
            (matrix,) = code.in_stack(index, a)
            for to, down, across in (
                (x.start, n.a_down, n.a_across),
                (code.scratch, n.a_across, n.a_down),
            ):
                with code.only_if(columns < n.width):
                    fill_with_zeros(to, end * row_bytes)
                call_at(
                    n.copy, matrix.offset(left * across), down, across, end, columns, to, row_bytes
                )
            with code.loop(0, end * row_bytes, tile.row_bytes) as row:
                one, other = (
                    each.offset(row.index).load(tile.row) for each in (x.start, code.scratch)
                )
                x.start.offset(row.index).store(one * 0.5 + other * 0.5)
        _solve_rows(code, n, factor, x, ((done - n.width).at_least(0), done), failed)
        with code.only_if(left.equals(done)):
            own_transpose = _Matrix(x.at(0, -left), n.size, row_bytes)
            _solve_rows(code, n, own_transpose, x, (left, end), failed, left)
            fill_with_zeros(factor.at(left, 0), columns * out_down)
            call_at(n.copy, x.start, n.size, row_bytes, columns, end, factor.at(left, 0), out_down)
    return compiled(code, level=0)


def _numbers(tile: Tile, a: Array, b: Array, direction: int) -> tuple[int, ...]:
    functions = copier(tile.size), multiplier(tile), _substituter(tile)
    return (*functions, *tile, *b.shape[-2:], *a.strides[-2:], *b.strides[-2:], direction)


def _widened(plan: Callable[..., Run], library: Run, *values: Any) -> Run:
    """Compute with float32 arrays in float64, as NumPy's linear algebra does."""

    def wide(values: Values) -> list[Any]:
        return [*[x.astype(np.float64) for x in values[:-1]], values[-1]]

    run = plan(library, *wide(values))
    return lambda *values: run(*wide(values)).astype(np.float32)


def suits_solve(a: Array, b: Array, lower: bool) -> bool:
    return a.dtype == b.dtype in FLOATS and a.size > 0 < b.size


def plan_solve(library: Run, a: Array, b: Array, lower: bool) -> Run:
    if a.dtype == np.float32:
        return _widened(plan_solve, library, a, b, lower)
    outer = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if b.shape[-1] == 1 and outer and a.shape[-3] == 1 < outer[-1]:
        # Vectors that share a triangle are the columns of one system.
        solve = plan_solve(library, a, b.swapaxes(-1, -3), lower)
        return lambda a, b, lower: solve(a, b.swapaxes(-1, -3), lower).swapaxes(-1, -3)
    shape, dtype, (rows, columns) = (*outer, *b.shape[-2:]), b.dtype, b.shape[-2:]
    a, b = (np.broadcast_to(x, (*outer, *x.shape[-2:])) for x in (a, b))
    stack, tile = stack_of(outer, a.strides, b.strides), tile_for(dtype.itemsize, columns)
    items, cost = math.prod(outer) * -(-columns // tile.width), (rows + 16) ** 2 * tile.width // 4
    numbers = _numbers(tile, a, b, 1 if lower else -1)
    start = started(_solver(), numbers, stack, items, cost, rows * tile.row_bytes)
    empty = default_target().allocator(shape)

    def run(a: Array, b: Array, lower: bool) -> Array:
        start(a, b, out := empty(shape, dtype), failed := np.zeros(1, np.int64))
        return library(a, b, lower) if failed[0] else out

    return run


def suits_cholesky(x: Array, upper: bool) -> bool:
    return x.dtype in FLOATS and x.size > 0


def plan_cholesky(library: Run, x: Array, upper: bool) -> Run:
    if x.dtype == np.float32:
        return _widened(plan_cholesky, library, x, upper)
    shape, dtype, (*outer, _, rows) = x.shape, x.dtype, x.shape
    tile, stack = tile_for(dtype.itemsize, rows), stack_of(outer, x.strides)
    strips, rounds = -(-rows // tile.width), []
    for done in range(strips):
        numbers = _numbers(tile, x, x[..., done * tile.width :], 1)
        work = math.prod(outer) * (strips - done), (done + 2) * (tile.width + 8) ** 3 // 2
        rounds.append(started(_factorizer(tile), numbers, stack, *work, rows * tile.row_bytes))
    all_strips = (*outer, strips, rows, tile.width)
    empty = default_target().allocator(all_strips)

    def run(x: Array, upper: bool) -> Array:
        out, failed, work = empty(shape, dtype), np.zeros(1, np.int64), empty(all_strips, dtype)
        for start in rounds:
            start(x, out, work, failed)
        return library(x, upper) if failed[0] else out.mT if upper else out

    return run
