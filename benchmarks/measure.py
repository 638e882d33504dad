"""Timers, a memory gauge, and processes that take turns."""

import gc
import multiprocessing
import os
import re
import signal
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

#: NumPy asks Linux for huge pages by itself. These make PyTorch, JAX and `malloc` do so too.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1", "THP_MEM_ALLOC_ENABLE": "1"}


def use_pages(pages):
    """Give the processes that start from now on "huge" pages, or each library's "default"."""
    for name, value in _HUGE_PAGES.items():
        os.environ.pop(name, None)
        if pages == "huge":
            os.environ[name] = value


def median_seconds(call, budget=0.15):
    """Call for about `budget` seconds, at least three times, and return the median time."""
    times, end = [], time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def seconds_once(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _status_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def peak_bytes(call):
    """Return how far a call raises this process's resident memory; NaN except on Linux."""
    gc.collect()
    # portops keeps huge results for reuse, until it is asked for one of another size.
    allocator = sys.modules.get("portops._fuse.llvm.allocator")
    _untouched = allocator and allocator.large_empty()(2**25 + 1, "u1")
    try:
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    except OSError:
        return float("nan")
    before = _status_bytes("VmRSS")
    call()
    return _status_bytes("VmHWM") - before


class Process:
    """A fresh interpreter, stopped between calls so that its idle threads cannot spin."""

    def __init__(self):
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._pid = self._pool.submit(os.getpid).result()

    def _signal(self, name):
        if hasattr(signal, name):
            os.kill(self._pid, getattr(signal, name))

    def __call__(self, function, *args):
        self._signal("SIGCONT")
        try:
            return self._pool.submit(function, *args).result()
        finally:
            self._signal("SIGSTOP")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._signal("SIGCONT")
        self._pool.shutdown()


def in_fresh_process(function, *args):
    with Process() as process:
        return process(function, *args)
