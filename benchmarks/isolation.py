"""Run jobs in a process that may crash or hang, at the cost of one job each time."""

import multiprocessing
import time
from typing import NamedTuple


class Lost(NamedTuple):
    """Why there is no result."""

    reason: str


OUT_OF_TIME = Lost("not run: out of time")
_SECONDS_TO_START = 120


def attempt(function, *args):
    """Return the result of a call, or a `Lost` that says what it raised."""
    try:
        return function(*args)
    except Exception as error:
        return Lost(f"FAILED with {type(error).__name__}: {' '.join(str(error).split())[:300]}")


def _serve(pipe, prepare):
    subject = attempt(prepare)
    pipe.send(subject if isinstance(subject, Lost) else None)
    while True:
        function, *args = pipe.recv()
        pipe.send(attempt(function, subject, *args))


class _Worker:
    def __init__(self, prepare):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, prepare))
        self._process.start()
        theirs.close()

    def answer(self, patience, deadline):
        left = max(deadline - time.monotonic(), 0)
        if not self.pipe.poll(min(patience, left)):
            return Lost(f"HUNG for {patience:.0f} s") if patience < left else OUT_OF_TIME
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join(5)
            return Lost(f"CRASHED with status {self._process.exitcode}")

    def stop(self):
        self._process.kill()
        self._process.join(5)


def run_jobs(prepare, jobs, patience, deadline):
    """Yield ``function(prepare(), *args)``, or a `Lost`, for each job ``(function, *args)``.

    A job may take `patience` seconds, and none runs past `deadline`, a `time.monotonic`. After a
    failure the process is replaced, since a fault on a GPU spoils all later work there.
    """
    jobs = list(jobs)
    while jobs:
        worker = _Worker(prepare)
        try:
            if lost := worker.answer(_SECONDS_TO_START, deadline):
                yield from [lost] * len(jobs)
                return
            result = None
            while jobs and not isinstance(result, Lost):
                worker.pipe.send(jobs.pop(0))
                yield (result := worker.answer(patience, deadline))
        finally:
            worker.stop()
