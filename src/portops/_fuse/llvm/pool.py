"""Threads that wait for kernels in native code.

A hop through Python's own pools costs as much as a kernel on a megabyte. These workers spin
briefly after a job and then sleep on a lock. The locks and threads are CPython's portable ones.
"""

from __future__ import annotations

import ctypes
import os

from portops._fuse.llvm.ir import I1, I32, I64, PTR, VOID, Function, Value
from portops._fuse.llvm.job import ITEMS, THREADS, new_watch
from portops._fuse.llvm.native import NativeCode, c_api

MAX_THREADS = 256
_SPINS = 10_000  # a few hundred microseconds

# The shared state is a row of cache lines: the pool's own, and then one seat for each thread.
_LINE = 128
_JOB, _NAP_LOCK = range(0, 16, 8)  # the job is null while the pool is free
_STATE, _WAKE_LOCK, _NEXT, _END = range(0, 32, 8)
_IDLE, _OFFERED, _WORKING, _ASLEEP = range(4)

memory = ctypes.create_string_buffer(_LINE * (MAX_THREADS + 2))
_START = ctypes.addressof(memory) + -ctypes.addressof(memory) % _LINE
#: How many threads can share a job now. The first is the caller.
seats = 1


class _Code(NativeCode):
    def pool(self, field: int) -> Value:
        return self.constant(PTR, _START + field)

    def seat(self, number: Value, field: int) -> Value:
        return self.pool(_LINE + field).offset(number * _LINE)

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


def work() -> Function:
    """``work(job, seat)`` does the tasks of one seat, and then helps with the others'."""
    code = _Code(VOID, PTR, I64)
    job, own = code.arguments
    watch, threads = new_watch(code, job), job.offset(THREADS).load(I64)
    with code.loop(0, threads) as turn:
        seat = (own + turn.index) % threads
        tasks = code.seat(seat, _NEXT), code.seat(seat, _END).load(I64)
        code.call(VOID, "@take_tasks", [watch, own, *tasks])
    code.write("ret void")
    return code


def worker() -> Function:
    """``worker(seat)`` waits for offers of work, for ever."""
    code = _Code(VOID, I64)
    state = code.seat(code.arguments[0], _STATE)
    lock = code.seat(code.arguments[0], _WAKE_LOCK).load(PTR)

    def serve() -> Value:
        code.spin_while(state, _IDLE)
        with code.only_if(code.swap_if(state, _IDLE, _ASLEEP)):
            code.python(I32, "PyThread_acquire_lock", lock, code.constant(I32, 1))
        with code.only_if(code.swap_if(state, _OFFERED, _WORKING)):
            code.call(VOID, "@work", [code.read(code.pool(_JOB), PTR), *code.arguments])
            code.update("xchg", state, _IDLE)
        return code.constant(I1, 1)

    code.repeat(serve)
    code.write("ret void")
    return code


def share_out() -> Function:
    """``share_out(job)`` has the pool do a job, and tells whether it could.

    It cannot while another caller has the workers, nor in the child of a handler that forks.
    """
    code = _Code(I1, PTR)
    (job,), null = code.arguments, code.constant(PTR, 0)
    watch = new_watch(code, job)
    threads, items = job.offset(THREADS).load(I64), job.offset(ITEMS).load(I64)
    with code.only_if(code.swap_if(code.pool(_JOB), null, job) ^ 1):
        code.leave(code.constant(I1, 0))
    # Neighbouring items stay with one thread, as do their pages.
    with code.loop(0, threads) as seat:
        code.seat(seat.index, _NEXT).store(items * seat.index // threads)
        code.seat(seat.index, _END).store(items * (seat.index + 1) // threads)
    with code.loop(1, threads) as seat:
        asleep = code.update("xchg", code.seat(seat.index, _STATE), _OFFERED).equals(_ASLEEP)
        lock = code.seat(seat.index, _WAKE_LOCK).load(PTR)
        with code.only_if(asleep):
            code.python(VOID, "PyThread_release_lock", lock)
    code.call(VOID, "@work", [job, code.constant(I64, 0)])
    with code.loop(1, threads) as seat:
        state = code.seat(seat.index, _STATE)
        code.swap_if(state, _OFFERED, _IDLE)  # too late to help, so not waited for
        nap = [code.pool(_NAP_LOCK).load(PTR), code.constant(I64, 20), code.constant(I32, 0)]

        def still_working() -> Value:
            code.spin_while(state, _WORKING)
            working = code.read(state).equals(_WORKING)
            with code.only_if(working):
                code.python(I32, "PyThread_acquire_lock_timed", *nap)
                code.call(I1, "@look", [watch])
            return working

        code.repeat(still_working)
    code.write(f"ret {code.swap_if(code.pool(_JOB), job, null)}")
    return code


def _put_held_lock(address: int) -> None:
    cell = ctypes.c_void_p.from_address(address)
    if not cell.value:
        lock = c_api("PyThread_allocate_lock", ctypes.c_void_p)()
        c_api("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(lock, 0)
        cell.value = lock


def grow(wanted: int, worker_address: int) -> None:
    """Start workers until there are so many seats, or the system refuses. Call it sheltered."""
    global seats
    start = c_api("PyThread_start_new_thread", ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)
    _put_held_lock(_START + _NAP_LOCK)
    while seats < wanted:
        _put_held_lock(_START + _LINE * (seats + 1) + _WAKE_LOCK)
        if start(worker_address, seats) == -1:
            return
        seats += 1


def _forget_workers() -> None:
    global seats
    seats = 1
    ctypes.memset(memory, 0, len(memory))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
