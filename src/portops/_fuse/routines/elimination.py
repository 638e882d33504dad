"""Solves, inverses and determinants of stacks of matrices, with one matrix in each lane.

It is Gaussian elimination with partial pivoting, in float64 as NumPy's is. If a matrix is close to
singular or not finite, the library gives the answer or the error.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from portops._core.dtypes import Array
from portops._core.plan import Run
from portops._fuse.llvm import engine
from portops._fuse.llvm.ir import I64, Type, Value
from portops._fuse.routines.launching import Kernel, compiled, stack_of, started
from portops._fuse.routines.vectors import register_bytes
from portops._graph.graph import FLOATS

_DOUBLE, _VECTOR = Type("double"), Type("double", max(register_bytes(engine.host()), 32) // 8)
_ROUNDING = 2.0**-44  # a pivot this much smaller than another may be rounding alone
_MOST_ENTRIES = 2**12  # of a system, so that a vector of them stays in cache


class _Numbers(NamedTuple):
    count: Any
    rows: Any
    columns: Any  # of the right-hand side
    a_down: Any
    a_across: Any
    b_down: Any
    b_across: Any


class _Systems:
    """A vector of systems in scratch memory, each with its right-hand side beside it."""

    def __init__(self, code: Kernel, n: _Numbers) -> None:
        self._code, self._rows, self._width = code, n.rows, n.rows + n.columns

    def at(self, row: Value, column: Value) -> Value:
        return self._code.scratch.offset((row * self._width + column) * (8 * _VECTOR.lanes))

    def entry(self, row: Value, column: Value) -> Value:
        return self.at(row, column).load(_VECTOR)

    def _exchange(self, k: Value, sign: Value) -> Value:
        """Bring the best pivot to row `k`, and return the new sign of the determinant."""
        code, lanes = self._code, _VECTOR.lanes
        start = [self.entry(k, k).intrinsic("fabs"), k.splat(lanes)]
        with code.loop(k + 1, self._rows, 1, start) as search:
            size, (largest, best) = self.entry(search.index, k).intrinsic("fabs"), search.carried
            best = (size > largest).select(search.index.splat(lanes), best)
            search.carried = [largest.at_least(size), best]
        best = search.carried[1]
        with code.loop(k + 1, self._rows) as row:
            moves = best.equals(row.index.splat(lanes))
            with code.only_if(moves.any_lane()), code.loop(k, self._width) as column:
                upper, lower = (self.entry(at, column.index) for at in (k, row.index))
                self.at(k, column.index).store(moves.select(lower, upper))
                self.at(row.index, column.index).store(moves.select(upper, lower))
        return best.equals(k.splat(lanes)).select(sign, -sign)

    def _subtract(self, row: Value, factor: Value, k: Value, first: Value) -> None:
        """Rounding each product lets dependent rows cancel exactly."""
        with self._code.loop(first, self._width) as column:
            rest = self.entry(row, column.index) - factor * self.entry(k, column.index)
            self.at(row, column.index).store(rest)

    def solve(self, failed: Value) -> Value:
        """Leave the pivots on the diagonal and the solutions beside it. Return the signs."""
        code, rows = self._code, self._rows
        with code.loop(0, rows, 1, [code.constant(_VECTOR, x) for x in (1, 0)]) as forward:
            sign, pivot = self._exchange(k := forward.index, forward.carried[0]), self.entry(k, k)
            size = pivot.intrinsic("fabs")
            forward.carried = [sign, largest := forward.carried[1].at_least(size)]
            with code.only_if((size / largest).compare("ult", _ROUNDING).any_lane(), rare=True):
                failed.store(code.constant(I64, 1))
            with code.loop(k + 1, rows) as row:
                self._subtract(row.index, self.entry(row.index, k) / pivot, k, k + 1)
        with code.loop(0, rows) as backward:
            k = rows - 1 - backward.index
            with code.loop(rows, self._width) as column:
                self.at(k, column.index).store(self.entry(k, column.index) / self.entry(k, k))
            with code.loop(0, k) as row:
                self._subtract(row.index, self.entry(row.index, k), k, rows)
        return forward.carried[0]


@functools.cache
def _eliminator() -> int:
    """Compile a kernel of ``(a, b, solutions, pivots, failed)``."""
    code, lanes = Kernel(), _VECTOR.lanes
    n, (a, b, solutions, pivots, failed) = code.numbers(_Numbers), code.arrays(5)
    systems, zero = _Systems(code, n), code.constant(I64, 0)
    with code.loop(code.first, code.end) as item:
        with code.loop(0, zero.like(lanes)) as lane:
            starts = code.in_stack((item.index * lanes + lane.index).at_most(n.count - 1), a, b)
            sides = (zero, n.rows, n.a_down, n.a_across), (n.rows, n.columns, n.b_down, n.b_across)
            for start, (left, columns, down, across) in zip(starts, sides, strict=True):
                with code.loop(0, n.rows) as i, code.loop(0, columns) as j:
                    entry = start.offset(i.index * down + j.index * across).load(_DOUBLE)
                    systems.at(i.index, left + j.index).offset(lane.index * 8).store(entry)
        signs = systems.solve(failed)
        systems.at(zero, zero).store(systems.entry(zero, zero) * signs)
        with (
            code.loop(0, (n.count - item.index * lanes).at_most(lanes)) as lane,
            code.loop(0, n.rows) as i,
        ):
            row, own = (item.index * lanes + lane.index) * n.rows + i.index, lane.index * 8
            pivots.offset(row * 8).store(systems.at(i.index, i.index).offset(own).load(_DOUBLE))
            with code.loop(0, n.columns) as j:
                entry = systems.at(i.index, n.rows + j.index).offset(own).load(_DOUBLE)
                solutions.offset((row * n.columns + j.index) * 8).store(entry)
    return compiled(code)


def suits(a: Array, *b: Array) -> bool:
    """Tell whether there are enough systems to fill the lanes, and small enough ones."""
    count = math.prod(np.broadcast_shapes(*[x.shape[:-2] for x in (a, *b)]))
    entries = a.shape[-1] * (a.shape[-1] + (b or [a])[0].shape[-1])
    is_shared = math.prod(a.shape[:-2]) < count  # the library then factorizes it only once
    fits = all(x.dtype == a.dtype and x.size for x in (a, *b)) and entries <= _MOST_ENTRIES
    return a.dtype in FLOATS and fits and count >= 2 * _VECTOR.lanes and not is_shared


def _plan(
    finish: Callable[[Array, Array], Any], library: Run, a: Array, b: Array, *, given: bool = False
) -> Run:
    """``finish(solutions, pivots)`` gives the results in float64, or None to have the library's."""
    outer, (rows, columns), dtype = a.shape[:-2], b.shape[-2:], a.dtype
    a, wide = a.astype(float, copy=False), b.astype(float, copy=False)
    wide = np.broadcast_to(wide, (*outer, rows, columns))
    numbers = math.prod(outer), rows, columns, *a.strides[-2:], *wide.strides[-2:]
    entries, items = rows * (rows + columns) * _VECTOR.lanes, -(-numbers[0] // _VECTOR.lanes)
    stack, cost = stack_of(outer, a.strides, wide.strides), entries * (rows + 32)
    start = started(_eliminator(), numbers, stack, items, cost, 8 * entries)
    fixed, shapes = () if given else (b,), (wide.shape, (*outer, rows))

    def run(*arrays: Array) -> Any:
        outs, failed = list(map(np.empty, shapes)), np.zeros(1, np.int64)
        start(*[x.astype(float, copy=False) for x in (*arrays, *fixed)], *outs, failed)
        if failed[0] or (found := finish(*outs)) is None:
            return library(*arrays)
        if type(found) is tuple:
            return tuple([x.astype(dtype, copy=False) for x in found])
        return found.astype(dtype, copy=False)

    return run


def _logarithms(solutions: Array, pivots: Array) -> tuple[Array, Array]:
    return np.sign(pivots).prod(-1), np.log(np.abs(pivots)).sum(-1)


def _determinants(solutions: Array, pivots: Array) -> Array:
    mantissas, exponents = np.frexp(pivots)  # so that only the whole product can leave the range
    return np.ldexp(mantissas.prod(-1), exponents.sum(-1, dtype=np.intc))


def _cofactors(inverses: Array, pivots: Array) -> Array | None:
    determinants = _determinants(inverses, pivots)
    cofactors = determinants[..., None, None] * inverses.mT
    is_exact = np.abs(determinants).min() >= np.finfo(float).smallest_normal
    return cofactors if is_exact and np.isfinite(cofactors).all() else None


def _solutions(solutions: Array, pivots: Array) -> Array:
    return solutions


def _of_one(finish: Callable[..., Any], *, inverts: bool) -> Callable[[Run, Array], Run]:
    return lambda library, a: _plan(finish, library, a, np.eye(n := a.shape[-1], n * inverts))


#: By the op's name.
PLANS: dict[str, Callable[..., Run]] = {
    "_solve": functools.partial(_plan, _solutions, given=True),
    "linalg.inv": _of_one(_solutions, inverts=True),
    "_cofactors": _of_one(_cofactors, inverts=True),
    "linalg.det": _of_one(_determinants, inverts=False),
    "linalg.slogdet": _of_one(_logarithms, inverts=False),
}
