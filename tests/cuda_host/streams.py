"""Doubles for CuPy's streams and events, and for what else only `benchmarks.gpu_check` uses.

With them the back ends "cupy" and "cupy-jit" run on the host. To have them in each process that
the check starts, call `install` from a ``sitecustomize.py`` on PYTHONPATH.

The doubles compute at once. What a held-up stream has still to copy is therefore copied already,
and is undone for as long as another stream is current.
"""

import ctypes
from types import SimpleNamespace

import cupy
import cupyx
import numpy as np

from benchmarks.gpu_check import hold
from tests.cuda_host import array, cublas, doubles

_current = []  # a stack of streams


class Stream:
    def __init__(self, non_blocking=False):
        self.non_blocking = non_blocking
        self._held = None  # the flags and the ticket of the last `hold` kernel
        self._pending = []  # for each copy behind it: the address, the old bytes, the new bytes

    def use(self):
        _current[-1] = self
        return self

    def __enter__(self):
        _current[-1].show(done=False)
        _current.append(self)
        self.show(done=True)
        return self

    def __exit__(self, *exception):
        _current.pop().show(done=False)
        _current[-1].show(done=True)

    def show(self, *, done):
        # Work on the default stream comes after that of any stream that is not non-blocking.
        for address, old, new in self._pending:
            ctypes.memmove(address, new if done or not self.non_blocking else old, len(new))

    def hold(self, grid, block, args):
        address, ticket, _ = args
        self._held = (ctypes.c_int64 * 2).from_address(int(address)), int(ticket)

    def copy(self, address, source, size):
        old, new = ctypes.string_at(address, size), ctypes.string_at(source.ptr, size)
        ctypes.memmove(address, new, size)
        if self._held:
            self._pending.append((address, old, new))

    def synchronize(self):
        """Only the waiting host could release a hold, so its kernel gives up."""
        if self._held:
            flags, ticket = self._held
            if flags[hold.RELEASED] < ticket:
                flags[hold.EXPIRED] = ticket
        self._held, self._pending = None, []


class Event:
    stream = None

    def record(self):
        self.stream = _current[-1]

    def synchronize(self):
        self.stream.synchronize()


def _elapsed_milliseconds(start, stop):
    assert start.stream is stop.stream is not Stream.null
    return 1.0


def _pointer(x):
    def copy(source, size):
        _current[-1].copy(address, source, size)

    address = x._host.ctypes.data
    return SimpleNamespace(ptr=address, copy_from_device_async=copy)


def _raw_kernel(code, name, options=()):
    if code == hold.SOURCE:
        return lambda *launch: _current[-1].hold(*launch)
    return doubles.RawKernel(code, name, options)


def install():
    """Replace CuPy's for the rest of this process. Each reading of a clock is 1 ms."""
    doubles.install()
    cublas.install()
    Stream.null = Stream()
    _current.append(Stream.null)
    array._wait = lambda what: _current[-1].synchronize()
    array.ndarray.data = property(_pointer)
    cupy.cuda.Stream, cupy.cuda.Event, cupy.RawKernel = Stream, Event, _raw_kernel
    cupy.cuda.get_elapsed_time, cupyx.zeros_pinned = _elapsed_milliseconds, np.zeros
    properties = {"name": b"no GPU, but CuPy's doubles", "totalGlobalMem": 2**32}
    cupy.cuda.runtime.getDeviceProperties = lambda device: properties
    cupy.fuse = lambda kernel_name: lambda function: function
    random = np.random.default_rng(0).random
    cupy.random.random = lambda size, dtype: array.to_device(random(size, dtype))
