"""One launch of a kernel as its threads see it: the tasks to take, and when to stop.

Python runs a signal's handler only when the main thread holds the GIL. So in a long kernel that
thread takes it now and then, and if a handler raises, it tells the job's other threads to stop.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from portops._fuse.llvm.checks import raise_failure
from portops._fuse.llvm.ir import I1, I32, I64, PTR, VOID, Function, Type, Value
from portops._fuse.llvm.native import NativeCode
from portops._fuse.llvm.render import LOOK, REFUSE, WORK_LEFT, spend

#: A job's fields. It lies on its caller's stack. `PYTHON` is that thread's saved state.
KERNEL, NUMBERS, OBJECTS, ITEMS, GRAIN, TASK_COST, THREADS = range(0, 56, 8)
SCRATCH, SCRATCH_STEP, PYTHON, STOPPED, _DETAILS = range(56, 96, 8)
JOB_SIZE = _DETAILS + 24
# What `STOPPED` holds if a check has failed. Any other reason comes with its exception set.
_REFUSED = 2
# The rest of a watch's fields.
_JOB, _DUE, _WATCH_SIZE = range(REFUSE + 8, REFUSE + 32, 8)

_BETWEEN_LOOKS = 2**22  # additions of one element, so that reading the clock costs nothing
_BETWEEN_CHECKS = 10**8  # nanoseconds; the GIL may take 5 ms to come

main_thread = (ctypes.c_ulong * 1)(threading.main_thread().ident or 0)


def _note_main_thread() -> None:
    main_thread[0] = threading.get_ident()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_main_thread)


def on_stack(code: NativeCode, size: int) -> Value:
    """Return whole cache lines, which no other thread's writes disturb."""
    return code.emit(PTR, f"alloca i8, i64 {size + -size % 64}, align 64")


class Packed(NamedTuple):
    """What `Geometry.packed` holds."""

    kernel: Value
    numbers: Value
    items: Value
    grain: Value
    task_cost: Value
    scratch_step: Value

    def tasks(self) -> Value:
        return (self.items + self.grain - 1) // self.grain


def unpacked(start: Value) -> Packed:
    """Read a launch."""
    counts = [start.offset(at).load(I64) for at in range(8, 40, 8)]
    return Packed(start.load(PTR), start.offset(40), *counts)


def fill(job: Value, launch: Packed, objects: Value, threads: Value) -> None:
    """Make `job` this launch."""
    fields = KERNEL, NUMBERS, ITEMS, GRAIN, TASK_COST, SCRATCH_STEP, OBJECTS, THREADS
    for field, value in zip(fields, (*launch, objects, threads), strict=True):
        job.offset(field).store(value)


@contextmanager
def without_gil(code: NativeCode, job: Value) -> Iterator[None]:
    """Let other threads run Python meanwhile."""
    job.offset(PYTHON).store(saved := code.python(PTR, "PyEval_SaveThread"))
    yield
    code.python(VOID, "PyEval_RestoreThread", saved)


@contextmanager
def with_gil(code: NativeCode, job: Value) -> Iterator[None]:
    """Take the GIL back for a while."""
    code.python(VOID, "PyEval_RestoreThread", job.offset(PYTHON).load(PTR))
    yield
    code.python(PTR, "PyEval_SaveThread")


def new_watch(code: NativeCode, job: Value, work: int = _BETWEEN_LOOKS) -> Value:
    """Return a watch for this thread, whose first look comes after so much `work`."""
    watch = on_stack(code, _WATCH_SIZE)
    watch.offset(WORK_LEFT).store(code.constant(I64, work))
    watch.offset(LOOK).store(Value(code, PTR, "@look"))
    watch.offset(REFUSE).store(Value(code, PTR, "@refuse"))
    watch.offset(_JOB).store(job)
    watch.offset(_DUE).store(code.constant(I64, 0))
    return watch


def is_stopped(code: NativeCode, job: Value) -> Value:
    return code.read(job.offset(STOPPED)) > 0


def return_to_python(code: NativeCode, job: Value) -> None:
    """Return None, or with the exception that stopped the job."""
    with code.only_if(is_stopped(code, job), rare=True):
        with code.only_if(job.offset(STOPPED).load(I64).equals(_REFUSED)):
            size = code.constant(I64, 24)
            details = code.python(PTR, "PyBytes_FromStringAndSize", job.offset(_DETAILS), size)
            with code.only_if(details.equals(0) ^ 1):
                code.python(
                    PTR, "PyObject_CallOneArg", code.constant(PTR, id(raise_failure)), details
                )
                code.python(VOID, "Py_DecRef", details)
        code.leave(code.constant(PTR, 0))
    code.python(VOID, "Py_IncRef", none := code.constant(PTR, id(None)))
    code.write(f"ret {none}")


def _nanoseconds(code: NativeCode, cell: Value) -> Value:
    """Read the clock, which needs no GIL. It may use `cell`."""
    if sys.version_info >= (3, 13):
        code.python(I32, "PyTime_MonotonicRaw", cell)
        return cell.load(I64)
    else:
        return code.python(I64, "_PyTime_GetMonotonicClock")


def look() -> Function:
    """``look(watch)`` runs the handlers of signals if that is due, and tells whether to stop."""
    code = NativeCode(I1, PTR)
    (watch,), clock = code.arguments, on_stack(code, 8)
    job, due = watch.offset(_JOB).load(PTR), watch.offset(_DUE)
    watch.offset(WORK_LEFT).store(code.constant(I64, _BETWEEN_LOOKS))
    ident = Type(f"i{8 * ctypes.sizeof(main_thread)}")
    this_thread = code.python(ident, "PyThread_get_thread_ident")
    with (
        code.only_if(this_thread.equals(code.shared(main_thread).load(ident))),
        code.only_if((is_stopped(code, job) ^ 1) & (_nanoseconds(code, clock) >= due.load(I64))),
    ):
        with (
            code.only_if(due.load(I64) > 0),  # the first look only starts the clock
            with_gil(code, job),
            code.only_if(code.python(I32, "PyErr_CheckSignals") < 0),
        ):
            code.update("xchg", job.offset(STOPPED), 1)
        due.store(_nanoseconds(code, clock) + _BETWEEN_CHECKS)
    code.write(f"ret {is_stopped(code, job)}")
    return code


def refuse() -> Function:
    """``refuse(watch, *details)`` stops the job because a check has failed."""
    code = NativeCode(VOID, PTR, I64, I64, I64)
    job = code.arguments[0].offset(_JOB).load(PTR)
    with code.only_if(code.swap_if(job.offset(STOPPED), 0, _REFUSED)):
        for at, detail in enumerate(code.arguments[1:]):
            job.offset(_DETAILS + 8 * at).store(detail)
    code.write("ret void")
    return code


def take_tasks() -> Function:
    """``take_tasks(watch, seat, next, end)`` does items from the counter `next` up to `end`."""
    code = NativeCode(VOID, PTR, I64, PTR, I64)
    watch, seat, counter, end = code.arguments
    job = watch.offset(_JOB).load(PTR)
    kernel, numbers, objects, scratch = (
        job.offset(field).load(PTR) for field in (KERNEL, NUMBERS, OBJECTS, SCRATCH)
    )
    grain, cost, step = (job.offset(field).load(I64) for field in (GRAIN, TASK_COST, SCRATCH_STEP))
    scratch = scratch.offset(seat * step)

    def take_task() -> Value:
        begin = code.update("add", counter, grain)
        found = (begin < end) & (is_stopped(code, job) ^ 1)
        with code.only_if(found):
            task = [begin, end.at_most(begin + grain)]
            code.call(VOID, kernel, [numbers, objects, *task, scratch, watch])
            spend(watch, cost)
        return found

    code.repeat(take_task)
    code.write("ret void")
    return code
