"""Threads that wait for kernels in native code, and the built-in function that starts a kernel.

A hop through Python's own pools costs as much as a kernel on a megabyte. These workers spin
briefly after a job and then sleep on a lock. The locks and threads are CPython's portable ones.
"""

from __future__ import annotations

import ctypes
import functools
import os
import struct
from collections.abc import Callable

from portops._core.config import thread_count
from portops._fuse.llvm import engine
from portops._fuse.llvm.geometry import Geometry
from portops._fuse.llvm.ir import I32, I64, PTR, VOID, Function, Type, Value
from portops._fuse.llvm.native import NativeCode, c_api, load_forever

_MAX_THREADS = 256
_SPINS = 10_000  # a few hundred microseconds

# The shared state is a row of cache lines: the job, and then one seat for each thread.
_LINE = 128
_BUSY, _KERNEL, _NUMBERS, _OBJECTS, _GRAIN, _THREADS, _NAP_LOCK = range(0, 56, 8)
_STATE, _WAKE_LOCK, _NEXT, _END = range(0, 32, 8)
_IDLE, _OFFERED, _WORKING, _ASLEEP = range(4)

_memory = ctypes.create_string_buffer(_LINE * (_MAX_THREADS + 2))
_JOB = ctypes.addressof(_memory) + -ctypes.addressof(_memory) % _LINE
_seats = 1  # the first is the caller's


class _Code(NativeCode):
    """A function with the few atomic operations that the pool needs."""

    def job(self, field: int) -> Value:
        return self.constant(PTR, _JOB + field)

    def seat(self, number: Value, field: int) -> Value:
        return self.job(_LINE + field).offset(number * _LINE)

    def read(self, cell: Value) -> Value:
        return self.emit(I64, f"load atomic i64, {cell} acquire, align 8")

    def update(self, operation: str, cell: Value, value: Value | int) -> Value:
        operand = self.constant(I64, 0).like(value)
        return self.emit(I64, f"atomicrmw {operation} {cell}, {operand} seq_cst")

    def swap_if(self, cell: Value, old: int, new: int) -> Value:
        pair = self.emit(Type("{i64, i1}"), f"cmpxchg {cell}, i64 {old}, i64 {new} seq_cst seq_cst")
        return self.emit(Type("i1"), f"extractvalue {pair}, 1")

    def spin_while(self, cell: Value, state: int) -> None:
        """Wait a little, at most, for `cell` to leave `state`."""
        changed, again = self.label("changed"), self.label("again")
        with self.loop(0, self.constant(I64, _SPINS if self.processor.is_x86 else 32 * _SPINS)):
            self.branch(self.read(cell).equals(state), again, changed)
            self.begin(again)
            if self.processor.is_x86:
                self.call(VOID, "llvm.x86.sse2.pause", [])
        self.jump(changed)
        self.begin(changed)

    def repeat(self, body: Callable[[], Value]) -> None:
        """Write ``while body(): pass``."""
        start, after = self.label("repeat"), self.label("until")
        self.jump(start)
        self.begin(start)
        self.branch(body(), start, after)
        self.begin(after)


def _work() -> Function:
    """Do the tasks of one seat, and then help with the others'."""
    code = _Code(VOID, I64)
    threads, grain = code.job(_THREADS).load(I64), code.job(_GRAIN).load(I64)
    kernel, *arguments = (code.job(field).load(PTR) for field in (_KERNEL, _NUMBERS, _OBJECTS))
    with code.loop(0, threads) as turn:
        seat = (code.arguments[0] + turn.index) % threads
        end = code.seat(seat, _END).load(I64)

        def take_task() -> Value:
            begin = code.update("add", code.seat(seat, _NEXT), grain)
            task = [*arguments, begin, end.at_most(begin + grain)]
            with code.only_if(begin < end):
                code.call(VOID, kernel, task)
            return begin < end

        code.repeat(take_task)
    code.write("ret void")
    return code


def _worker() -> Function:
    """Wait for offers of work, for ever."""
    code = _Code(VOID, I64)
    state = code.seat(code.arguments[0], _STATE)
    lock = code.seat(code.arguments[0], _WAKE_LOCK).load(PTR)

    def serve() -> Value:
        code.spin_while(state, _IDLE)
        with code.only_if(code.swap_if(state, _IDLE, _ASLEEP)):
            code.python(I32, "PyThread_acquire_lock", lock, code.constant(I32, 1))
        with code.only_if(code.swap_if(state, _OFFERED, _WORKING)):
            code.call(VOID, "@work", code.arguments)
            code.update("xchg", state, _IDLE)
        return code.constant(Type("i1"), 1)

    code.repeat(serve)
    code.write("ret void")
    return code


def _share_out(code: _Code, job: dict[int, Value], items: Value) -> None:
    threads = job[_THREADS]
    for field, value in job.items():
        code.job(field).store(value)
    # Neighbouring items stay with one thread, as do their pages.
    with code.loop(0, threads) as seat:
        code.seat(seat.index, _NEXT).store(items * seat.index // threads)
        code.seat(seat.index, _END).store(items * (seat.index + 1) // threads)
    with code.loop(1, threads) as seat:
        asleep = code.update("xchg", code.seat(seat.index, _STATE), _OFFERED).equals(_ASLEEP)
        lock = code.seat(seat.index, _WAKE_LOCK).load(PTR)
        with code.only_if(asleep):
            code.python(VOID, "PyThread_release_lock", lock)
    code.call(VOID, "@work", [code.constant(I64, 0)])
    with code.loop(1, threads) as seat:
        state = code.seat(seat.index, _STATE)
        code.swap_if(state, _OFFERED, _IDLE)  # too late to help, so not waited for
        nap = [code.job(_NAP_LOCK).load(PTR), code.constant(I64, 20), code.constant(I32, 0)]

        def still_working() -> Value:
            code.spin_while(state, _WORKING)
            working = code.read(state).equals(_WORKING)
            with code.only_if(working):
                code.python(I32, "PyThread_acquire_lock_timed", *nap)
            return working

        code.repeat(still_working)
    code.update("xchg", code.job(_BUSY), 0)


def _launch() -> Function:
    """A METH_FASTCALL function of ``(threads, *objects)``, whose `self` is a launch as bytes."""
    code = _Code(PTR, PTR, PTR, I64)
    header, arguments = code.arguments[0].offset(bytes.__basicsize__ - 1), code.arguments[1]
    kernel, items, grain = header.load(PTR), header.offset(8).load(I64), header.offset(16).load(I64)
    numbers, objects = header.offset(24), arguments.offset(8)

    def alone() -> None:
        code.call(VOID, kernel, [numbers, objects, code.constant(I64, 0), items])

    def without_gil() -> None:
        threads = code.python(I64, "PyLong_AsLongLong", arguments.load(PTR))
        threads = threads.at_most((items + grain - 1) // grain)
        saved = code.python(PTR, "PyEval_SaveThread")
        job = {
            _KERNEL: kernel,
            _NUMBERS: numbers,
            _OBJECTS: objects,
            _GRAIN: grain,
            _THREADS: threads,
        }
        no = code.constant(Type("i1"), 0)
        # While another caller has the workers, this one works alone rather than wait.
        (mine,) = code.choose(
            threads > 1, lambda: [code.swap_if(code.job(_BUSY), 0, 1)], lambda: [no]
        )
        code.choose(mine, lambda: _share_out(code, job, items), alone)
        code.python(VOID, "PyEval_RestoreThread", saved)

    code.choose(items < grain, alone, without_gil)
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
    definition = _MethodDef(name=b"kernel", flags=0x80)  # METH_FASTCALL
    functions = {"work": _work(), "worker": _worker(), "launch": _launch()}
    _, worker, definition.function = load_forever(functions, definition, _memory)
    return definition, worker


_new_function = c_api(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object
)


def launcher(geometry: Geometry, address: int, owner: object) -> Callable[..., None]:
    """Return ``kernel(threads, *objects)``, which keeps `owner`, the kernel's code, alive."""
    packed = struct.pack("Qqq", address, geometry.items, geometry.grain) + geometry.numbers
    with engine.LOCK:
        return _new_function(ctypes.addressof(_runtime()[0]), packed, owner)


def _put_held_lock(address: int) -> None:
    lock = c_api("PyThread_allocate_lock", ctypes.c_void_p)()
    c_api("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(lock, 0)
    ctypes.c_void_p.from_address(address).value = lock


def ready_threads() -> int:
    """Start as many workers as the settings allow, and return that number of threads."""
    global _seats
    wanted = min(thread_count(), _MAX_THREADS)
    if wanted > _seats:
        start = c_api("PyThread_start_new_thread", ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)
        with engine.LOCK:
            if _seats == 1:
                _put_held_lock(_JOB + _NAP_LOCK)
            while _seats < wanted:
                _put_held_lock(_JOB + _LINE * (_seats + 1) + _WAKE_LOCK)
                if start(_runtime()[1], _seats) == -1:
                    return _seats
                _seats += 1
    return wanted


def _forget_workers() -> None:
    global _seats
    _seats = 1
    ctypes.memset(_memory, 0, len(_memory))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
