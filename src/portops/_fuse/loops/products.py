"""Write out matrix products that are too short to repay a call of BLAS."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from portops._core.dtypes import Spec
from portops._fuse.llvm.instructions import ELEMENTS
from portops._fuse.llvm.ir import I1, I64, Type, Value
from portops._fuse.llvm.render import spend
from portops._fuse.loops.lanes import Small, any_true, pick, vector_type
from portops._fuse.loops.memory import Ref, each_point
from portops._fuse.loops.routine import Routine
from portops._graph.graph import FLOATS, LibraryCall

_MOST_TERMS = 8  # of a product that is done in registers
_LEAST_COLUMNS = 8  # fewer would leave most of a vector idle
# Multiplications in one product. Beyond, BLAS gains by packing the factors, and by its threads.
_MOST_WORK = 2**21


def in_registers(code: Routine, a: Any, b: Any, out: Any) -> bool:
    """Tell whether a product of such arrays is written as one sum of vectors."""
    return a.shape[-1] <= _MOST_TERMS and all(map(code.is_small, (a, b, out)))


def in_tiles(a: Any, b: Any) -> bool:
    """Tell whether a product of such arrays is written as loops over tiles of the result."""
    columns = b.shape[-1] if len(b.shape) > 1 else 1
    return columns >= _LEAST_COLUMNS and 0 < math.prod(a.shape[-2:]) * columns <= _MOST_WORK


def _of_vectors(a: Small, b: Small) -> Value:
    left, right = np.atleast_2d(a.lanes), b.lanes if len(b.shape) > 1 else b.lanes[:, None]
    total: Any = None
    for term in range(a.shape[-1]):
        lanes = np.broadcast_arrays(left[..., term, None], right[..., term, None, :])
        x, y = pick(a.value, lanes[0]), pick(b.value, lanes[1])
        total = x * y if total is None else x.muladd(y, total)
    return total


def _tile(code: Routine, a: Ref, b: Ref, out: Ref, has_nan: Value | None) -> None:
    """Multiply, with every row of the result in registers."""
    element, (rows, columns) = ELEMENTS[out.dtype.name], out.shape
    zeros = [code.constant(vector_type(element, columns), 0)] * rows
    with code.loop(0, code.constant(I64, b.shape[0]), 1, zeros) as term:
        line = b.at(0, term.index).address.load(zeros[0].type)
        factors = [a.at(0, row, term.index).address.load(Type(element)) for row in range(rows)]
        pairs = zip(factors, term.carried, strict=True)
        term.carried = [pick(x, [0] * columns).muladd(line, total) for x, total in pairs]
    for row, total in enumerate(term.carried):
        out.at(0, row).address.store(total)
    if has_nan is not None:
        has_nan.store(has_nan.load(I1) | any_true(sum(term.carried[1:], term.carried[0]).is_nan()))


def _cut(x: Ref, axis: int, start: Any, length: int) -> Ref:
    shape = (length, x.shape[1]) if axis == 0 else (x.shape[0], length)
    return x._replace(address=x.at(axis, start).address, shape=shape)


def _pieces(code: Routine, size: int, length: int) -> Iterator[tuple[Value | int, int]]:
    """Write a loop over the whole pieces of an axis, and yield their start; then the rest's."""
    whole, rest = divmod(size, length)
    if whole:
        with each_point(code, (whole,)) as (turn,):
            yield turn * length, length
    if rest:
        yield whole * length, rest


def _of_matrices(code: Routine, a: Ref, b: Ref, out: Ref, has_nan: Value | None) -> None:
    # Each tile's totals fill half the registers, or three quarters of x86's sixteen.
    wide, (rows, columns) = code.processor.has("avx512f"), out.shape
    width = (256 if wide else 64) // out.dtype.itemsize
    height = min((4 if wide else 6) * max(width // columns, 1), 8)
    for first, count in _pieces(code, columns, width):
        strip, results = _cut(b, 1, first, count), _cut(out, 1, first, count)
        for top, length in _pieces(code, rows, height):
            _tile(code, _cut(a, 0, top, length), strip, _cut(results, 0, top, length), has_nan)


def product(code: Routine, call: LibraryCall, args: list[Any]) -> list[Any] | None:
    """Write `matmul` or `chain_matmul`. If the latter meets a NaN, zero may have to win."""
    (a, b), (spec,), is_chain = args, call.results, call.name == "chain_matmul"
    if not (a.dtype == b.dtype in FLOATS and math.prod(spec.shape)):
        return None
    if in_registers(code, a, b, spec):
        total = _of_vectors(a, b)
        if is_chain:
            return code.unless(any_true(total.is_nan()), [total], call, args)
        return [Small(total, *spec)]
    if not in_tiles(a, b):
        return None
    a, b, out = code.in_memory(a), code.in_memory(b), code.new(spec)
    b = b if b.strides[-1] == b.dtype.itemsize else code.copy(b)
    stack, rows = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2:-1] or (1,)
    factors = a.spread((*stack, *rows, a.shape[-1])), b.spread((*stack, *b.shape[-2:]))
    matrices = Ref.dense(out.address, Spec((*stack, *rows, b.shape[-1]), spec.dtype))
    (has_nan := code.room(1)).store(code.constant(I1, 0))
    with each_point(code, stack) as point:
        left, right, results = (x.at(0, *point) for x in (*factors, matrices))
        _of_matrices(code, left, right, results, has_nan if is_chain else None)
        spend(code.watch, code.constant(I64, math.prod(left.shape) * right.shape[-1]))
    if b.cell:
        code.release(b.cell)
    if is_chain:
        with code.only_if(has_nan.load(I1), rare=True):
            code.call_library(call, args, [out])
    return [code.settled(out)]
