"""Vectors in memory, whole or in part, and a copy between any two layouts of a matrix."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence

import numpy as np

from portops._fuse.llvm import engine
from portops._fuse.llvm.ir import I32, I64, PTR, VOID, Function, Processor, Type, Value
from portops._fuse.routines.launching import compiled

FLOAT_OF_SIZE = {4: "float", 8: "double"}


def register_bytes(processor: Processor) -> int:
    return 64 if processor.has("avx512f") else 32 if processor.has("avx") else 16


class Part:
    """Reads and writes only the first `count` lanes of vectors. The others read as zero."""

    def __init__(self, kind: Type, count: Value) -> None:
        self._code, self._kind, self._is_whole = count.code, kind, count >= kind.lanes
        limit = count.at_most(kind.lanes).convert("trunc", "i32").splat(kind.lanes)
        self._mask = self._code.vector("i32", range(kind.lanes)) < limit

    def _masked(self, address: Value) -> list[Value]:
        return [address, self._code.constant(I32, 1), self._mask]

    def load(self, address: Value) -> Value:
        code, kind = self._code, self._kind

        def masked() -> list[Value]:
            arguments = [*self._masked(address), code.constant(kind, 0)]
            return [code.call(kind, f"llvm.masked.load.{kind.suffix}.p0", arguments)]

        if code.processor.has("avx512f"):  # elsewhere masks are slow
            return masked()[0]
        return code.choose(self._is_whole, lambda: [address.load(kind)], masked)[0]

    def store(self, address: Value, value: Value) -> None:
        def masked() -> None:
            name = f"llvm.masked.store.{self._kind.suffix}.p0"
            self._code.call(VOID, name, [value, *self._masked(address)])

        if self._code.processor.has("avx512f"):
            return masked()
        self._code.choose(self._is_whole, lambda: address.store(value), masked)
        return None


def _transposed(rows: Sequence[Value]) -> list[Value]:
    """Transpose a square of vectors, by interleaving its halves again and again."""
    half, lanes = len(rows) // 2, rows[0].type.lanes
    picks = np.arange(2 * lanes).reshape(2, len(rows), -1).swapaxes(0, 1).reshape(2, -1).tolist()
    for _ in range(half.bit_length()):
        pairs = zip(rows[:half], rows[half:], strict=True)
        # Without the fence, LLVM spends 50 ms on trying to merge the rounds.
        rows = [x.shuffle(at, y).intrinsic("arithmetic.fence") for x, y in pairs for at in picks]
    return list(rows)


@functools.cache
def copier(size: int) -> int:
    """Compile ``copy(source, down, across, rows, columns, to, to_down)`` for elements of `size`.

    `down` and `across` are the source's strides. The rows that it writes are contiguous.
    """
    code = Function(engine.host(), VOID, [PTR, I64, I64, I64, I64, PTR, I64])
    source, down, across, rows, columns, to, to_down = code.arguments
    register, word = register_bytes(code.processor), min(size, 8)

    def holding(count: int) -> Type:
        return Type(FLOAT_OF_SIZE[word], count // word)

    with code.only_if(across.equals(size)):
        whole = (length := columns * size) & -register
        rest = Part(holding(register), (length - whole) // word)
        with code.loop(0, rows) as row:
            start, goal = source.offset(row.index * down), to.offset(row.index * to_down)
            with code.loop(0, whole, register) as step:
                start.offset(step.index + down * 16).prefetch()
                goal.offset(step.index).store(start.offset(step.index).load(holding(register)))
            with code.only_if(whole < length):
                rest.store(goal.offset(whole), rest.load(start.offset(whole)))
        code.leave()
    side = min(register // size, 8)
    square_rows, square_columns = down.equals(size).select(rows & -side, 0), columns & -side
    with code.loop(0, square_columns, side) as column, code.loop(0, square_rows, side) as row:
        start = source.offset(column.index * across + row.index * size)
        goal = to.offset(row.index * to_down + column.index * size)
        lines = [start.offset(across * at).load(holding(side * size)) for at in range(side)]
        for at, line in enumerate(_transposed(lines)):
            goal.offset(to_down * at).store(line)
    with code.loop(square_columns.equals(columns).select(square_rows, 0), rows) as row:
        start, goal = source.offset(row.index * down), to.offset(row.index * to_down)
        with code.loop((row.index < square_rows).select(square_columns, 0), columns) as column:
            element = start.offset(column.index * across).load(Type(f"i{8 * size}"))
            goal.offset(column.index * size).store(element)
    return compiled(code)


def call_at(address: Value, *arguments: Value | int) -> None:
    """Call a compiled function whose address is among a kernel's numbers."""
    address.code.call(VOID, address.convert("inttoptr", PTR), list(map(address.like, arguments)))


def fill_with_zeros(start: Value, size: Value) -> None:
    memset = start.like(ctypes.cast(ctypes.memset, ctypes.c_void_p).value)
    start.code.call(PTR, memset, [start, size.like(0), size])


def zero_rows(start: Value, step: Value, rows: Value, row_bytes: Value) -> Value:
    """Count the rows of a strip, from `start` on, before the first with a bit set."""
    code, kind = start.code, Type("i64", 2)
    with code.loop(0, rows, 1, [rows, rows.like(0)], lambda x: x[1] < x[0]) as row:
        line = start.offset(row.index * step)
        searched = line.load(I64).equals(0).select(row_bytes, 0)
        with code.loop(16, searched, 16, [line.load(kind)]) as at:
            at.carried = [at.carried[0] | line.offset(at.index).load(kind)]
        is_zero = (at.carried[0].lane(0) | at.carried[0].lane(1)).equals(0)
        row.carried = [is_zero.select(rows, row.index), row.index + 1]
    return row.carried[0]
