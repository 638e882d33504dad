"""Compile a loop or a branch, and call it from Python."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from portops._core.plan import Run
from portops._core.signature import Values
from portops._fuse.compile import after_fault
from portops._fuse.llvm.engine import Library
from portops._fuse.llvm.hosting import TASKS_PER_THREAD
from portops._fuse.llvm.launcher import entrance, ready_threads
from portops._fuse.llvm.target import Cpu
from portops._fuse.loops.control import writer_of
from portops._fuse.loops.frames import Frame, Number
from portops._fuse.loops.memory import Ref
from portops._fuse.loops.routine import Routine
from portops._graph.graph import Application, LibraryCall
from portops._loops.control import Control

_BYTE = np.dtype(np.uint8)


def write(op: Control, target: Cpu) -> tuple[Routine, list[int]]:
    """Return an op's routine, and the slots in which that leaves the results."""
    code, slots = Routine(target, op.site, len(op.arguments)), []
    args = [
        Number(at) if spec.dtype is None else code.given(operator.itemgetter(at), spec)
        for at, spec in enumerate(op.arguments)
    ]
    call = LibraryCall(op.name, Application(op.run, ()), "", False, op, op.results)
    for out in writer_of(op)[0](code, call, args) or ():
        cell = out.cell if isinstance(out, Ref) and out.cell else code.cell(out)
        if not isinstance(out, Ref):
            code.put(out, code.in_cell(cell, out))
        slots.append(cell.slot)
    code.write("ret void")
    return code, slots


def summary(op: Control, target: Cpu) -> str:
    """Describe an op's routine in one line."""
    code, _ = write(op, target)
    text, count = f"{op.name} as native code", len(code.launches)
    text += f", with {count} kernel{'s' * (count > 1)}" * bool(count)
    return text + f"; numpy: {', '.join(sorted(code.left_to_python))}" * bool(code.left_to_python)


def _loaded(op: Control, target: Cpu) -> Run:
    code, slots = write(op, target)
    geometries, library = (
        [each for each, _ in code.launches],
        Library({"run": code}, target.processor),
    )
    kernels = target.compile([each.form for each in geometries])
    for (geometry, packed), (address, _) in zip(code.launches, kernels, strict=True):
        packed.raw = geometry.packed(address)
    may_share = any(each.items > TASKS_PER_THREAD * each.grain for each in geometries)
    scratch = max([each.scratch_step for each in geometries], default=0)
    makers, size, allocate = code.makers, code.workspace_size, target.allocator((scratch,))
    results = list(zip(slots, [spec.shape for spec in op.results], strict=True))
    enter = entrance(library.addresses["run"], (library, kernels, code.launches, code.callbacks))

    def run(*values: Any) -> Values:
        threads = ready_threads() if may_share else 1
        objects: list[Any] = [
            *values,
            np.empty(size, _BYTE),
            scratch and allocate((threads * scratch,), _BYTE),
        ]
        for make in makers:
            objects.append(make(objects))
        enter(threads, Frame(objects), objects)
        return tuple(
            [x if (x := objects[at]).shape == shape else x.reshape(shape) for at, shape in results]
        )

    return run


def compiled(op: Control, target: Cpu) -> Run:
    """Return a function that compiles the op when it is first called."""
    ready: list[Run] = []

    def run(*values: Any) -> Any:
        if not ready:
            try:
                ready.append(_loaded(op, target))
            except Exception as error:  # a fault of the compiler must not stop the program
                ready.append(after_fault(error, op.name, op.name, op.run))
        return ready[0](*values)

    return run
