"""The built-in function that starts a kernel: at once, without the GIL, or on the pool."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable

from portops._core.config import thread_count
from portops._core.shelter import sheltered
from portops._fuse.llvm import job as jobs
from portops._fuse.llvm import pool
from portops._fuse.llvm.geometry import SCRATCH, Geometry
from portops._fuse.llvm.ir import I1, I64, PTR, VOID, Function, Value
from portops._fuse.llvm.native import NativeCode, c_api, load_forever

# The last launch's scratch memory, which the next one takes. A block starts with its size.
_spare = (ctypes.c_void_p * 1)()


def _take_scratch(code: NativeCode, size: Value) -> Value:
    """Return a block that has room for `size` aligned bytes, or raise MemoryError."""
    spare, null = (
        code.update("xchg", code.shared(_spare), code.constant(PTR, 0)),
        code.constant(PTR, 0),
    )
    (room,) = code.choose(spare.equals(0), lambda: [size.like(0)], lambda: [spare.load(I64)])

    def allocate() -> list[Value]:
        code.python(VOID, "PyMem_RawFree", spare)
        block = code.python(PTR, "PyMem_RawMalloc", size + 128)
        with code.only_if(block.equals(0)):
            code.python(PTR, "PyErr_NoMemory")
            code.leave(null)
        block.store(size)
        return [block]

    return code.choose(room >= size, lambda: [spare], allocate)[0]


def _run_without_gil() -> Function:
    code = NativeCode(VOID, PTR)
    (job,), counter, zero = code.arguments, jobs.on_stack(code, 8), code.constant(I64, 0)
    watch = jobs.new_watch(code, job)
    saved = code.python(PTR, "PyEval_SaveThread")
    job.offset(jobs.PYTHON).store(saved)
    (done,) = code.choose(
        job.offset(jobs.THREADS).load(I64) > 1,
        lambda: [code.call(I1, "@share_out", [job])],
        lambda: [code.constant(I1, 0)],
    )
    with code.only_if(done ^ 1):  # working alone is better than waiting for the pool
        counter.store(zero)
        code.call(VOID, "@take_tasks", [watch, zero, counter, job.offset(jobs.ITEMS).load(I64)])
    code.python(VOID, "PyEval_RestoreThread", saved)
    code.write("ret void")
    return code


def _launch() -> Function:
    """A METH_FASTCALL function of ``(threads, *objects)``, whose `self` is a launch as bytes."""
    code = NativeCode(PTR, PTR, PTR, I64)
    header, arguments = code.arguments[0].offset(bytes.__basicsize__ - 1), code.arguments[1]
    kernel, numbers, objects = header.load(PTR), header.offset(40), arguments.offset(8)
    items, grain, cost, step = (header.offset(at).load(I64) for at in range(8, 40, 8))
    zero, null, is_short = code.constant(I64, 0), code.constant(PTR, 0), items < grain
    job = jobs.on_stack(code, jobs.JOB_SIZE)
    never_looks = jobs.new_watch(code, job, 2**62)

    def count_threads() -> list[Value]:
        allowed = code.python(I64, "PyLong_AsLongLong", arguments.load(PTR))
        return [allowed.at_most((items + grain - 1) // grain)]

    (threads,) = code.choose(is_short, lambda: [zero.like(1)], count_threads)
    (block,) = code.choose(step > 0, lambda: [_take_scratch(code, threads * step)], lambda: [null])
    scratch = ((block.convert("ptrtoint", I64) + 128) & -64).convert("inttoptr", PTR)
    job.offset(jobs.STOPPED).store(zero)

    def at_once() -> None:
        code.call(VOID, kernel, [numbers, objects, zero, items, scratch, never_looks])

    def without_gil() -> None:
        fields = {jobs.KERNEL: kernel, jobs.NUMBERS: numbers, jobs.OBJECTS: objects}
        fields |= {jobs.ITEMS: items, jobs.GRAIN: grain, jobs.TASK_COST: cost}
        fields |= {jobs.THREADS: threads, jobs.SCRATCH: scratch, jobs.SCRATCH_STEP: step}
        for field, value in fields.items():
            job.offset(field).store(value)
        code.call(VOID, "@run_without_gil", [job])

    code.choose(is_short, at_once, without_gil)
    with code.only_if(step > 0):
        code.python(VOID, "PyMem_RawFree", code.update("xchg", code.shared(_spare), block))
    with code.only_if(jobs.is_stopped(code, job), rare=True):
        code.leave(null)  # with the exception that a signal's handler raised
    none = code.constant(PTR, id(None))
    code.python(VOID, "Py_IncRef", none)
    code.write(f"ret {none}")
    return code


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def _runtime() -> tuple[_MethodDef, int]:
    """Return the launching function, and the address at which a worker starts."""
    definition = _MethodDef(name=b"kernel", flags=0x80)  # METH_FASTCALL
    writers = [jobs.look, jobs.take_tasks, pool.work, pool.worker, pool.share_out]
    functions = {x.__name__.lstrip("_"): x() for x in (*writers, _run_without_gil, _launch)}
    addresses = load_forever(functions, definition, _spare, pool.memory, jobs.main_thread)
    definition.function = addresses["launch"]
    return definition, addresses["worker"]


_new_function = c_api(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object
)


def launcher(geometry: Geometry, address: int, owner: object) -> Callable[..., None]:
    """Return ``kernel(threads, *objects)``, which keeps `owner`, the kernel's code, alive."""
    # With one step for all kernels, a thread finds its scratch memory in its own cache.
    step = geometry.scratch and max(geometry.scratch, SCRATCH)
    header = struct.pack("Q4q", address, geometry.items, geometry.grain, geometry.task_cost, step)
    return _new_function(ctypes.addressof(_runtime()[0]), header + geometry.numbers, owner)


def ready_threads() -> int:
    """Start as many workers as the settings allow, and return that number of threads."""
    wanted = min(thread_count(), pool.MAX_THREADS)
    if wanted <= pool.seats:
        return wanted
    sheltered(pool.grow, wanted, _runtime()[1])
    return min(wanted, pool.seats)
