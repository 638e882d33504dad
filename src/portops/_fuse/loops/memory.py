"""Arrays in memory, at addresses that are known only when the code runs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from portops._core.dtypes import Shape
from portops._core.shapes import replaced
from portops._fuse.layout import dense_strides
from portops._fuse.llvm.instructions import ELEMENTS
from portops._fuse.llvm.ir import I64, Function, Value
from portops._fuse.llvm.operands import from_memory, in_memory
from portops._fuse.llvm.render import spend
from portops._fuse.loops.lanes import Lanes, joined, lanes_of, pick, type_of, vector_type

_STRIDE = 128  # bytes that one turn of a copying loop moves


class Cell(NamedTuple):
    """A slot of the routine's table that holds a buffer. Two of one size can exchange theirs."""

    slot: int
    size: int
    dtype: np.dtype[Any]


class Ref(NamedTuple):
    """An array in memory. With a `cell`, it fills that one's buffer, and its holder owns it."""

    address: Value
    shape: Shape
    dtype: np.dtype[Any]
    strides: tuple[int, ...]
    cell: Cell | None = None

    @classmethod
    def dense(cls, address: Value, spec: Any, cell: Cell | None = None) -> Ref:
        strides = dense_strides(spec.shape, spec.dtype.itemsize)
        return cls(address, spec.shape, spec.dtype, strides, cell)

    @property
    def is_dense(self) -> bool:
        """Whether it lies in row-major order, with no gaps."""
        dense = dense_strides(self.shape, self.dtype.itemsize)
        return all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, dense, strict=True)
        )

    def view(self, offset: int, shape: Shape, strides: Sequence[int]) -> Ref:
        address = self.address.offset(offset) if offset else self.address
        return Ref(address, shape, self.dtype, tuple(strides))

    def at(self, axis: int, *indices: Value | int) -> Ref:
        """Index as many axes, starting from `axis`."""
        address = self.address
        for index, stride in zip(indices, self.strides[axis:], strict=False):
            address = address.offset(index * stride) if index != 0 and stride else address
        shape, strides = (replaced(x, axis, len(indices), ()) for x in (self.shape, self.strides))
        return Ref(address, shape, self.dtype, strides)

    def sliced(self, ranges: Sequence[range]) -> Ref:
        pairs = list(zip(ranges, self.strides, strict=True))
        offset = sum(each.start * stride for each, stride in pairs)
        return self.view(offset, tuple(map(len, ranges)), [x.step * stride for x, stride in pairs])

    def spread(self, shape: Shape) -> Ref:
        """Return it broadcast to `shape`."""
        own = [stride * (n > 1) for n, stride in zip(self.shape, self.strides, strict=True)]
        return self.view(0, shape, [0] * (len(shape) - len(own)) + own)

    def _offsets(self) -> list[int]:
        steps = [
            [at * step for at in range(n)] for n, step in zip(self.shape, self.strides, strict=True)
        ]
        return list(map(sum, itertools.product(*steps)))

    def _layers(self) -> list[tuple[Ref, Lanes]]:
        """Cut it across the axis with the longest steps. Give each part with its lanes."""
        steps = [
            abs(stride) if n > 1 else -1 for n, stride in zip(self.shape, self.strides, strict=True)
        ]
        axis, lanes = steps.index(max(steps)), lanes_of(self.shape)
        return [(self.at(axis, at), lanes.take([at], axis)) for at in range(self.shape[axis])]

    def load(self) -> Value:
        """Read a small array into registers."""
        kind, offsets, width = type_of(self), self._offsets(), self.dtype.itemsize
        first = min(offsets)
        if (span := (max(offsets) - first) // width + 1) > 3 * len(offsets):
            parts, lanes = zip(*self._layers(), strict=True)
            return joined([part.load() for part in parts], lanes)
        whole = self.address.offset(first).load(vector_type(in_memory(kind).element, span))
        return from_memory(pick(whole, [(at - first) // width for at in offsets]), kind)

    def store(self, value: Value) -> None:
        """Write a small array from registers."""
        offsets = self._offsets()
        if max(offsets) - min(offsets) == (len(offsets) - 1) * self.dtype.itemsize:
            value = pick(value, np.argsort(offsets)).convert("zext", in_memory(value.type))
            self.address.offset(min(offsets)).store(value)
        else:
            for part, lanes in self._layers():
                part.store(pick(value, lanes))


@contextmanager
def each_point(code: Function, shape: Shape) -> Iterator[list[Value | int]]:
    """Write loops over all the indices of `shape`."""
    with ExitStack() as loops:
        yield [
            loops.enter_context(code.loop(0, code.constant(I64, n))).index if n != 1 else 0
            for n in shape
        ]


def _merged(source: Ref, target: Ref) -> tuple[Ref, Ref]:
    """Give both as few axes as serve, and at least one."""
    axes: list[tuple[int, int, int]] = []
    for size, read, written in zip(target.shape, source.strides, target.strides, strict=True):
        if size != 1 and axes and axes[-1][1:] == (size * read, size * written):
            size *= axes.pop()[0]
        axes += [(size, read, written)] * (size != 1)
    shape, reads, writes = zip(*axes or [(1, 0, 0)], strict=True)
    return source.view(0, shape, reads), target.view(0, shape, writes)


def transfer(watch: Value, source: Ref, target: Ref, *, adds: bool = False) -> None:
    """Copy or add an array, which is broadcast, to another that does not overlap it."""
    if not (size := math.prod(target.shape)):
        return
    code, width = watch.code, target.dtype.itemsize
    source, target = _merged(source.spread(target.shape), target)
    # A copy moves bits, and so takes any dtype.
    word = math.gcd(width, 8)
    element, words = (ELEMENTS[target.dtype.name], 1) if adds else (f"i{8 * word}", width // word)
    in_vectors = target.strides[-1] == width and source.strides[-1] in (0, width)
    lanes = max(_STRIDE // width, 1) if in_vectors else 1

    def move(start: Value | int, count: int) -> None:
        read, written = (line.at(0, start).address for line in lines)
        value = read.load(vector_type(element, words * (count if source.strides[-1] else 1)))
        value = value if source.strides[-1] else pick(value, list(range(words)) * count)
        written.store(written.load(value.type) + value if adds else value)

    with each_point(code, target.shape[:-1]) as point:
        lines, (whole, rest) = (
            [x.at(0, *point) for x in (source, target)],
            divmod(target.shape[-1], lanes),
        )
        if whole:
            with each_point(code, (whole,)) as (turn,):
                move(turn * lanes, lanes)
        if rest:
            move(whole * lanes, rest)
    if size > _STRIDE:
        spend(watch, code.constant(I64, size))
