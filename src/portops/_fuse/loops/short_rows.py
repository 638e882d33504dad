"""Write a small kernel with short rows into the routine itself.

A kernel's vectors run along one axis, and short ones leave them idle or make them gather. Here all
sizes are known, so one vector can span several axes: the reduced ones, and some that are kept.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from portops._core.dtypes import Spec
from portops._core.shapes import broadcast_shapes
from portops._fuse.kernel import REDUCTIONS, Dim, Launch
from portops._fuse.llvm.ir import I64
from portops._fuse.llvm.render import spend
from portops._fuse.loops.frames import Number
from portops._fuse.loops.lanes import Small, literal, mapped, reduced
from portops._fuse.loops.memory import Ref, each_point
from portops._fuse.loops.routine import Routine
from portops._loops.sweeps import LARGE

_MOST_ELEMENTS = 2**14  # a larger kernel may repay threads
_LONG_ROW = 16


def has_short_rows(launch: Launch) -> bool:
    """Tell whether `write` takes this launch, and beats its kernel."""
    terms = math.prod([dim.extent for dim in launch.reduced])
    if launch.split or launch.size > _MOST_ELEMENTS or terms > LARGE or not launch.kept:
        return False
    if any(x.name == "index" or (x.name == "load" and x.args) for x in launch.body.instrs):
        return False
    return (launch.along_rows and terms > 1) or launch.kept[-1].extent < _LONG_ROW


def _divided(launch: Launch) -> tuple[list[Dim], list[Dim]]:
    """Return the kept axes to loop over, and those that a vector spans."""
    outer, inner = list(launch.kept), list[Dim]()
    room = LARGE // math.prod([dim.extent for dim in launch.reduced])
    while outer:
        extent, strides = outer.pop()
        part = max([n for n in range(1, room + 1) if extent % n == 0])
        inner.insert(0, Dim(part, strides))
        room //= part
        if part < extent:
            outer.append(Dim(extent // part, tuple([part * each for each in strides])))
            break
    return outer, inner


def write(code: Routine, launch: Launch, arrays: Sequence[Ref], floats: Sequence[Number]) -> None:
    """Do the work of `Routine.launch`."""
    (outer, kept), unread = _divided(launch), iter(floats)
    params = [next(unread) if is_given else None for is_given in launch.body.given]
    spanned = [*kept, *launch.reduced] if launch.along_rows else [*launch.reduced, *kept]
    first = len(kept) if launch.along_rows else 0
    axes = tuple(range(first, first + len(launch.reduced)))

    def part_of(operand: int, point: Sequence[Any]) -> Ref:
        strides = [dim.strides[operand] for dim in (*outer, *spanned)]
        shape = [dim.extent if dim.strides[operand] else 1 for dim in (*outer, *spanned)]
        return arrays[operand].view(launch.offsets[operand], tuple(shape), strides).at(0, *point)

    with each_point(code, tuple([dim.extent for dim in outer])) as point:
        values: list[Small] = []
        for name, dtype_name, args, attr in launch.body.instrs:
            operands, dtype = [values[at] for at in args], np.dtype(dtype_name)
            shape = broadcast_shapes((1,) * len(spanned), *[x.shape for x in operands])
            if name == "load":
                part = part_of(attr, point)
                value, shape = part.load(), part.shape
            elif name == "const":
                number = {"True": 1, "False": 0}.get(attr, attr)
                value = literal(
                    code, int(number) if dtype.kind in "biu" else float(number), dtype
                ).value
            elif name == "param" and (given := params[attr]):
                value = code.number(given, dtype).value
            elif name == "param":
                value = literal(code, launch.params[attr], dtype).value
            elif name in REDUCTIONS:
                whole = tuple(
                    [spanned[at].extent if at in axes else n for at, n in enumerate(shape)]
                )
                terms = Small(operands[0].spread(whole), whole, dtype)
                shape = tuple([1 if at in axes else n for at, n in enumerate(shape)])
                value = reduced(name.removeprefix("reduce_"), terms, axes)
            else:
                value = mapped(name, Spec(shape, dtype), operands)
            values.append(Small(value, shape, dtype))
        for operand, at in launch.body.stores:
            code.put(values[at], part_of(operand, point))
    spend(code.watch, code.constant(I64, launch.size * len(values)))
