"""Run a forward or a rule: on tracers, as kernels, or straight on the library's arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from portops._core import hooks
from portops._core.backend import BY_TYPE, Backend, backend_of
from portops._core.config import SETTINGS
from portops._core.namespace import Namespace
from portops._core.shapes import broadcast_shapes
from portops._core.signature import Values
from portops._core.trace import Box, Trace, stage, suspended
from portops._core.tracer import Tracer, unwrap

# `np.errstate` costs more than a small ufunc, so its context variable is set directly if found.
_ERRSTATE: Any = getattr(np._core.umath, "_extobj_contextvar", None)  # type: ignore[attr-defined]
with np.errstate(all="ignore"):
    _IGNORE_ALL = None if _ERRSTATE is None else _ERRSTATE.get()


def quietly(function: Callable[..., Any], *args: Any) -> Any:
    """Call `function` with NumPy's floating-point warnings off, as they are in a kernel."""
    if _ERRSTATE is None:
        with np.errstate(all="ignore"):
            return function(*args)
    token = _ERRSTATE.set(_IGNORE_ALL)
    try:
        return function(*args)
    finally:
        _ERRSTATE.reset(token)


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
    backend = backend_of(value)
    if backend is None or isinstance(value, Tracer):
        return value
    if isinstance(value, Box) and value._weak:
        return value.as_tracer()  # type: ignore[attr-defined]
    return Tracer(value, backend)


def finish(result: Any) -> Any:
    """Return a forward's or a rule's result as a box or an array, never a NumPy scalar."""
    if type(result) is np.ndarray:
        return result
    return np.asarray(result) if isinstance(result, np.generic) else unwrap(result)


def newest_trace(values: Values) -> Trace | None:
    """Return the trace that must see an op on these values first."""
    newest = None
    for value in values:
        if isinstance(value, Box) and (newest is None or value.trace.level > newest.level):
            newest = value.trace
    if newest is not None and not newest.alive:
        newest.check_alive()
    return newest


def run_traced(backend: Backend, function: Callable[..., Any], values: Values) -> Any:
    """Call ``function(xp, *values)`` so that the traces of `values` see each op in it."""
    return map_outputs(finish, function(backend.namespace, *map(wrap, values)))


def _is_large(backend: Backend, values: Values) -> bool:
    settings = SETTINGS.get()
    limit = backend.compile_from if settings.compile_from is None else settings.compile_from
    product = largest = 1
    for value in values:
        if BY_TYPE.get(type(value)):
            size = value.size
            product *= size
            if size > largest:
                largest = size
    if largest < limit <= product:  # small operands may still broadcast to a large result
        shapes = {value.shape for value in values if BY_TYPE.get(type(value))}
        try:
            largest = math.prod(broadcast_shapes(*shapes))
        except ValueError:
            return False
    return largest >= limit and settings.jit


def try_compiled(
    backend: Backend, function: Callable[..., Any], values: Values, *, shared: bool
) -> Any:
    """Run ``function(xp, *values)`` as kernels if that pays; else return NotImplemented."""
    if backend.compiles and _is_large(backend, values):
        return hooks.run_compiled(backend, function, values, shared)
    return NotImplemented


def on_device_of(function: Callable[..., Any], values: Iterable[Any]) -> Callable[..., Any]:
    """Make `function` run with the device of the first CuPy array among `values` current."""
    arrays = (x for x in values if BY_TYPE.get(type(x)) and not isinstance(x, np.generic))
    device = next((array.device for array in arrays), None)
    if device is None:
        return function

    def placed(*args: Any) -> Any:
        with device:
            return function(*args)

    return placed


def run_plain(xp: Namespace, function: Callable[..., Any], values: Values) -> Any:
    """Call ``function(xp, *values)`` on plain arrays, unfused."""
    if xp._backend.has_current_device:
        function = on_device_of(function, values)
    if stage() is None:
        out = quietly(function, xp, *values)
    else:  # what it creates must be plain too, not part of the graph
        with suspended():
            out = quietly(function, xp, *values)
    return out if type(out) is np.ndarray else map_outputs(finish, out)


def run(backend: Backend, function: Callable[..., Any], values: Values) -> Any:
    """Call ``function(xp, *values)`` in the best way that the values allow."""
    if newest_trace(values) is not None:
        return run_traced(backend, function, values)
    if backend.intercept_rules is not None:
        return backend.intercept_rules(function, values)
    out = try_compiled(backend, function, values, shared=True)
    return run_plain(backend.eager, function, values) if out is NotImplemented else out
