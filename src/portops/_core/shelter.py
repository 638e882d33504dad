"""A safe place for work that must never be left half done: importing, and calling LLVM.

It runs on a short-lived thread of its own, one job at a time, while its caller waits. So:

- Ctrl-C cannot cut it short, since Python handles signals on the main thread only.
- It has a large stack, however small its caller's is.
- `fork` waits for it, so that no child inherits a lock that nobody is left to release.
"""

from __future__ import annotations

import atexit
import ctypes
import functools
import gc
import importlib
import logging  # noqa: F401 - so that `fork` waits for us before it takes a lock that imports need
import operator
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_STACK = 2**24  # bytes
_LOCK = threading.RLock()
_THIS_THREAD = threading.local()
#: Jobs by `id`, until their threads take them.
_JOBS: dict[int, _Job] = {}
_IMPORTED: dict[str, Any] = {}
#: Each is called when `imported` has loaded something.
AFTER_IMPORT: list[Callable[[], None]] = []


class _Job:
    result: Any = None
    error: BaseException | None = None

    def __init__(self, work: Callable[[], Any]) -> None:
        self.work = work


def _serve(key: int) -> None:
    job = _JOBS.pop(key)
    with _LOCK:
        _THIS_THREAD.is_shelter, collects = True, gc.isenabled()
        gc.disable()  # some finalizers, such as Tk's, must run on the program's own threads
        try:
            job.result = job.work()
        except BaseException as error:
            job.error = error
        finally:
            _THIS_THREAD.is_shelter = False
            if collects:
                gc.enable()


_THREAD_START = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_serve)


def _serve_on_new_thread(key: int) -> bool:
    """Tell whether a thread could be had. Python's own take their stack size from a global."""
    if os.name != "posix" or sys.is_finalizing():
        return False
    thread, attributes = ctypes.c_void_p(), (ctypes.c_int64 * 16)()
    _C.pthread_attr_init(attributes)
    _C.pthread_attr_setstacksize(attributes, ctypes.c_size_t(_STACK))
    error, argument = 0, ctypes.c_void_p(key)
    try:
        error = _C.pthread_create(ctypes.byref(thread), attributes, _THREAD_START, argument)
    finally:  # Ctrl-C may come as that call returns
        if thread.value and not error:
            _C.pthread_join(thread, None)
        _C.pthread_attr_destroy(attributes)
    return not error


def sheltered(function: Callable[..., T], *args: Any) -> T:
    """Return ``function(*args)``, which must not call a user's code."""
    if getattr(_THIS_THREAD, "is_shelter", False):
        return function(*args)
    job = _Job(functools.partial(function, *args))
    _JOBS[id(job)] = job
    if not _serve_on_new_thread(id(job)):
        _serve(id(job))
    if job.error is not None:
        raise job.error
    return job.result


def imported(name: str) -> Any:
    """Return a module that is left until its first use, to keep `import portops` quick."""
    if name not in _IMPORTED:  # `torch.compile` would warn of `functools.cache`
        # If it is there, perhaps this thread is still importing it, and holds its lock.
        load = operator.call if name in sys.modules else sheltered
        _IMPORTED[name] = load(importlib.import_module, name)
        for callback in AFTER_IMPORT:
            callback()
    return _IMPORTED[name]


@atexit.register
def _wait() -> None:
    """Let a job finish before LLVM's own globals are destroyed."""
    with _LOCK:
        pass


if os.name == "posix":
    _C = ctypes.CDLL(None)
    os.register_at_fork(
        before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
    )
