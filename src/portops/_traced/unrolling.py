"""The warning for a fused function whose Python loops leave a very long trace."""

from __future__ import annotations

from contextlib import suppress
from typing import Any
from weakref import WeakSet

from portops._core.warn import warn_caller
from portops._traced.record import Closure

# So many ops take seconds to compile, and are nearly always the steps of a loop.
_LONG = 5000
_WARNED_OF: WeakSet[Any] = WeakSet()


def warn_if_long(function: Any, closure: Closure) -> None:
    """Point to the loops, once for each of the user's functions."""
    if closure.length < _LONG:
        return
    with suppress(TypeError):  # not every callable can be hashed and weakly referred to
        if function in _WARNED_OF:
            return
        _WARNED_OF.add(function)
    warn_caller(
        f"fuse traced {closure.length} ops, which are slow to compile: it unrolls Python's loops. "
        "portops.scan traces a loop's body once, whatever the number of steps; see the manual's "
        "page on loops, docs/loops.md"
    )
