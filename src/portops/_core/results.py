"""An op's results, one or several, and the step between tracers and the values that they hold."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from portops._core.backend import Backend, backend_of
from portops._core.signature import Values
from portops._core.trace import Box, stage
from portops._core.tracer import Tracer, unwrap


def map_outputs(function: Callable[[Any], Any], out: Any) -> Any:
    """Apply `function` to an op's result, or to each of its results."""
    if not isinstance(out, (tuple, list)):
        return function(out)
    return rebuild_outputs(out, [function(each) for each in out])


def rebuild_outputs(like: Any, results: list[Any]) -> Any:
    """Return `results` in the container, if any, that `like` has."""
    if not isinstance(like, (tuple, list)):
        return results[0]
    return like._make(results) if hasattr(like, "_make") else type(like)(results)


def list_outputs(out: Any) -> tuple[Any, ...]:
    """Return an op's results as a tuple, even if there is one."""
    return tuple(out) if isinstance(out, (tuple, list)) else (out,)


def wrap(value: Any) -> Any:
    """Return a box or a plain array as a new tracer, and anything else as it is."""
    if isinstance(value, Box):
        return value.as_tracer() if value._weak else Tracer(value, value.backend)
    backend = backend_of(value)
    return value if backend is None or isinstance(value, Tracer) else Tracer(value, backend)


def finish(result: Any) -> Any:
    """Return a forward's or a rule's result as a box or an array, never a NumPy scalar."""
    if type(result) is np.ndarray:
        return result
    return np.asarray(result) if isinstance(result, np.generic) else unwrap(result)


def holds_box(out: Any) -> bool:
    """Tell whether a trace follows one of an op's results."""
    if not isinstance(out, (tuple, list)):
        return isinstance(out, Box)
    return any(isinstance(each, Box) for each in out)


def run_traced(backend: Backend, function: Callable[..., Any], values: Values) -> Any:
    """Call ``function(xp, *values)`` on tracers, so that the traces of `values` see each op."""
    if (around := stage()) is not None and holds_box(values):
        values = tuple(map(around.lift, values))
    return map_outputs(finish, function(backend.namespace, *map(wrap, values)))


def lifted(values: Any) -> Any:
    """Inside `fuse`, turn the plain arrays among some arguments into tracers, if any is traced.

    What is done to those arrays is then recorded, rather than done once. The arguments may be in
    tuples and lists.
    """
    if (around := stage()) is None or not _holds_traced(values):
        return values

    def lift(value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(lift, value))
        plain = unwrap(value)
        return value if (box := around.lift(plain)) is plain else wrap(box)

    return lift(values)


def _holds_traced(value: Any) -> bool:
    if type(value) in (tuple, list):
        return any(map(_holds_traced, value))
    return isinstance(value, Tracer) and isinstance(value._read(), Box)
