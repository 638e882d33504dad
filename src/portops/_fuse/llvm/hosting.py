"""What a compiled loop needs from around it: a way in, kernels, and a way back to Python.

It runs without the GIL, and has one job, which each of its kernels takes in turn.
"""

from __future__ import annotations

from portops._fuse.llvm import job as jobs
from portops._fuse.llvm.ir import I64, PTR, VOID, Function
from portops._fuse.llvm.native import NativeCode
from portops._fuse.llvm.operands import PAYLOAD
from portops._fuse.llvm.render import spend

#: With fewer, a thread's waiting between steps costs more than its help saves.
TASKS_PER_THREAD = 3
# Fields after the job's own.
_FRAME, _MOST_THREADS, _SIZE = range(jobs.JOB_SIZE, jobs.JOB_SIZE + 24, 8)


def enter() -> Function:
    """A METH_FASTCALL function of ``(threads, frame, objects)``, whose `self` is an address.

    It calls ``routine(job, watch, table)`` there. The table is the list's own array of pointers:
    exchanging two changes no count of references.
    """
    code = NativeCode(PTR, PTR, PTR, I64)
    routine = code.python(PTR, "PyLong_AsVoidPtr", code.arguments[0])
    threads, frame, objects = (code.arguments[1].offset(at).load(PTR) for at in (0, 8, 16))
    job, table = jobs.on_stack(code, _SIZE), objects.offset(PAYLOAD + 8).load(PTR)
    watch = jobs.new_watch(code, job)
    job.offset(jobs.STOPPED).store(code.constant(I64, 0))
    job.offset(_FRAME).store(frame)
    job.offset(_MOST_THREADS).store(code.python(I64, "PyLong_AsLongLong", threads))
    with jobs.without_gil(code, job):
        code.call(VOID, routine, [job, watch, table])
    jobs.return_to_python(code, job)
    return code


def run_kernel() -> Function:
    """``run_kernel(job, watch, launch, objects, scratch)``"""
    code = NativeCode(VOID, PTR, PTR, PTR, PTR, PTR)
    job, watch, start, objects, scratch = code.arguments
    launch = jobs.unpacked(start)

    def at_once() -> None:
        task = [launch.items.like(0), launch.items]
        code.call(VOID, launch.kernel, [launch.numbers, objects, *task, scratch, watch])

    def in_tasks() -> None:
        threads = job.offset(_MOST_THREADS).load(I64).at_most(launch.tasks() // TASKS_PER_THREAD)
        jobs.fill(job, launch, objects, threads)
        job.offset(jobs.SCRATCH).store(scratch)
        code.call(VOID, "@run_job", [job])

    code.choose(launch.items < launch.grain, at_once, in_tasks)
    spend(watch, launch.tasks() * launch.task_cost)
    code.write("ret void")
    return code


def call_back() -> Function:
    """``call_back(job, function, address)`` calls ``function(frame, address)`` in Python.

    If that raises, the job is stopped.
    """
    code = NativeCode(VOID, PTR, PTR, PTR)
    (job, function, address), pair = code.arguments, jobs.on_stack(code, 16)
    with jobs.with_gil(code, job):
        number = code.python(PTR, "PyLong_FromVoidPtr", address)
        pair.store(job.offset(_FRAME).load(PTR))
        pair.offset(8).store(number)
        arguments = function, pair, code.constant(I64, 2), code.constant(PTR, 0)
        (result,) = code.choose(
            number.equals(0) ^ 1,
            lambda: [code.python(PTR, "PyObject_Vectorcall", *arguments)],
            lambda: [number],
        )
        job.offset(jobs.STOPPED).store(result.equals(0).convert("zext", I64))
        code.python(VOID, "Py_DecRef", number)
        code.python(VOID, "Py_DecRef", result)
    code.write("ret void")
    return code
