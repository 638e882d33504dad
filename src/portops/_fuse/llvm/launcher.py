"""The built-in function that starts a kernel: at once, without the GIL, or on the pool."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable

from portops._core.config import thread_count
from portops._core.shelter import sheltered
from portops._fuse.llvm import hosting, pool
from portops._fuse.llvm import job as jobs
from portops._fuse.llvm.geometry import Geometry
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


def _run_job() -> Function:
    """``run_job(job)``, for a thread that has let the GIL go."""
    code = NativeCode(VOID, PTR)
    (job,), counter, zero = code.arguments, jobs.on_stack(code, 8), code.constant(I64, 0)
    watch = jobs.new_watch(code, job)
    (done,) = code.choose(
        job.offset(jobs.THREADS).load(I64) > 1,
        lambda: [code.call(I1, "@share_out", [job])],
        lambda: [code.constant(I1, 0)],
    )
    with code.only_if(done ^ 1):  # working alone is better than waiting for the pool
        counter.store(zero)
        code.call(VOID, "@take_tasks", [watch, zero, counter, job.offset(jobs.ITEMS).load(I64)])
    code.write("ret void")
    return code


def _launch() -> Function:
    """A METH_FASTCALL function of ``(threads, *objects)``, whose `self` is a launch as bytes."""
    code = NativeCode(PTR, PTR, PTR, I64)
    arguments = code.arguments[1]
    objects, launch = (
        arguments.offset(8),
        jobs.unpacked(code.arguments[0].offset(bytes.__basicsize__ - 1)),
    )
    kernel, numbers, items, grain, _, step = launch
    zero, null, is_short = code.constant(I64, 0), code.constant(PTR, 0), items < grain
    job = jobs.on_stack(code, jobs.JOB_SIZE)
    never_looks = jobs.new_watch(code, job, 2**62)

    def count_threads() -> list[Value]:
        allowed = code.python(I64, "PyLong_AsLongLong", arguments.load(PTR))
        return [allowed.at_most(launch.tasks())]

    (threads,) = code.choose(is_short, lambda: [zero.like(1)], count_threads)
    (block,) = code.choose(step > 0, lambda: [_take_scratch(code, threads * step)], lambda: [null])
    scratch = ((block.convert("ptrtoint", I64) + 128) & -64).convert("inttoptr", PTR)
    job.offset(jobs.STOPPED).store(zero)

    def at_once() -> None:
        code.call(VOID, kernel, [numbers, objects, zero, items, scratch, never_looks])

    def in_tasks() -> None:
        jobs.fill(job, launch, objects, threads)
        job.offset(jobs.SCRATCH).store(scratch)
        with jobs.without_gil(code, job):
            code.call(VOID, "@run_job", [job])

    code.choose(is_short, at_once, in_tasks)
    with code.only_if(step > 0):
        code.python(VOID, "PyMem_RawFree", code.update("xchg", code.shared(_spare), block))
    jobs.return_to_python(code, job)
    return code


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def runtime() -> tuple[dict[str, _MethodDef], dict[str, int]]:
    """Return the functions that Python can call, and the address of each native one."""
    methods = {x: _MethodDef(name=b"kernel", flags=0x80) for x in ("launch", "enter")}  # FASTCALL
    writers = [jobs.look, jobs.refuse, jobs.take_tasks, pool.work, pool.worker, pool.share_out]
    writers += [_run_job, _launch, hosting.enter, hosting.run_kernel, hosting.call_back]
    functions = {x.__name__.lstrip("_"): x() for x in writers}
    addresses = load_forever(functions, methods, _spare, pool.memory, jobs.main_thread)
    for name, method in methods.items():
        method.function = addresses[name]
    return methods, addresses


_new_function = c_api(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object
)


def launcher(geometry: Geometry, address: int, owner: object) -> Callable[..., None]:
    """Return ``kernel(threads, *objects)``, which keeps `owner`, the kernel's code, alive."""
    return _new_function(ctypes.addressof(runtime()[0]["launch"]), geometry.packed(address), owner)


def entrance(address: int, owner: object) -> Callable[..., None]:
    """Return `hosting.enter` for the routine at this address, which keeps `owner` alive."""
    return _new_function(ctypes.addressof(runtime()[0]["enter"]), address, owner)


def ready_threads() -> int:
    """Start as many workers as the settings allow, and return that number of threads."""
    wanted = min(thread_count(), pool.MAX_THREADS)
    if wanted <= pool.seats:
        return wanted
    sheltered(pool.grow, wanted, runtime()[1]["worker"])
    return min(wanted, pool.seats)
