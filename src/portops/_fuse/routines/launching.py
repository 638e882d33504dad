"""Write a routine as a kernel, compile it, and start it on the pool."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from portops._fuse.llvm import engine
from portops._fuse.llvm.geometry import TASK, Geometry, round_up
from portops._fuse.llvm.ir import I64, PTR, VOID, Function, Value
from portops._fuse.llvm.launcher import launcher, ready_threads
from portops._fuse.llvm.operands import PAYLOAD


def divided(x: Value, by: Value) -> tuple[Value, Value]:
    """Return `divmod`. Dividing takes as long as a small product, and can often be skipped."""
    (quotient,) = x.code.choose(
        by.equals(1) | (x < by), lambda: [(x < by).select(0, x)], lambda: [x // by]
    )
    return quotient, x - quotient * by


@contextmanager
def steps(start: Value, stop: Value, step: Value) -> Iterator[Value]:
    """Write a loop over a range whose step is not a constant."""
    with start.code.loop(0, stop, 1, [start], lambda carried: carried[0] < stop) as loop:
        yield loop.carried[0]
        loop.carried = [loop.carried[0] + step]


class Kernel(Function):
    """A function with the arguments that `llvm.operands` describes."""

    def __init__(self) -> None:
        super().__init__(engine.host(), VOID, [PTR, PTR, I64, I64, PTR, PTR])
        self._numbers, self._objects, self.first, self.end, self.scratch, self.watch = (
            self.arguments
        )

    def arrays(self, count: int) -> list[Value]:
        """Return where the data of each array starts."""
        objects = [self._objects.offset(8 * at).load(PTR) for at in range(count)]
        return [each.offset(PAYLOAD).load(PTR) for each in objects]

    def numbers(self, record: Any) -> Any:
        """Read the numbers into a named tuple of this class. A stack follows them."""
        count = len(record._fields)
        self._stack = self._numbers.offset(8 * count)
        return record(*[self._numbers.offset(8 * at).load(I64) for at in range(count)])

    def in_stack(self, index: Value, *starts: Value) -> list[Value]:
        """Move each array's pointer to its `index`-th matrix."""
        with self.loop(0, self._stack.load(I64), 1, [index, *starts]) as axis:
            cells = self._stack.offset(axis.index * (8 + 8 * len(starts)))
            extent, *steps = (cells.offset(8 + 8 * at).load(I64) for at in range(1 + len(starts)))
            rest, *pointers = axis.carried
            rest, along = divided(rest, extent)
            moved = [x.offset(along * step) for x, step in zip(pointers, steps, strict=True)]
            axis.carried = [rest, *moved]
        return axis.carried[1:]


class Axis(NamedTuple):
    """An axis of a stack, with each array's stride along it."""

    extent: int
    strides: tuple[int, ...]


def stack_of(shape: Sequence[int], *strides: Sequence[int]) -> list[Axis]:
    """Return as few axes as walk the same way through arrays with these strides, last first."""
    axes: list[Axis] = []
    for extent, *steps in reversed(list(zip(shape, *strides, strict=False))):
        if axes and steps == [axes[-1].extent * step for step in axes[-1].strides]:
            axes[-1] = Axis(extent * axes[-1].extent, axes[-1].strides)
        elif extent > 1:
            axes.append(Axis(extent, tuple(steps)))
    return axes


_LIBRARIES: list[engine.Library] = []


def compiled(code: Function, level: int = 2) -> int:
    """End a function, and return the address of its machine code, which is never freed."""
    code.write("ret void")
    _LIBRARIES.append(library := engine.Library({"routine": code}, code.processor, level))
    return library.addresses["routine"]


def started(
    address: int, numbers: Sequence[int], stack: list[Axis], items: int, cost: int, scratch: int
) -> Callable[..., None]:
    """Return a function of the arrays that runs a kernel, each of whose items has this `cost`."""
    listed = [*numbers, len(stack), *[x for axis in stack for x in (axis.extent, *axis.strides)]]
    packed, grain = struct.pack(f"{len(listed)}q", *listed), max(TASK // cost, 1)
    no_form: Any = None
    geometry = Geometry(no_form, packed, items, grain, TASK, round_up(scratch, 64))
    kernel = launcher(geometry, address, None)
    if items < grain:
        return lambda *arrays: kernel(1, *arrays)
    return lambda *arrays: kernel(ready_threads(), *arrays)
