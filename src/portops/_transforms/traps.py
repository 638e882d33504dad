"""Warnings for what a function does in vain under a transform: lost writes, escaped tracers."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from portops._core.backend import BY_TYPE, is_array
from portops._core.operation import Operation
from portops._core.signature import parameter_names
from portops._core.trace import ACTIVE, Box
from portops._core.tracer import Tracer
from portops._core.tree import Structure, flatten, if_traced, paths
from portops._core.warn import Warner

# Past this many objects, the search for a tracer gives up.
_MAX_SEARCHED = 10_000


def argument_names(function: Callable[..., Any], structure: Structure) -> list[str]:
    """Return how the user would write each leaf of ``(args, kwargs)``, such as "params['w']"."""
    assert structure is not None
    positional, named = structure.children
    assert positional is not None
    assert named is not None
    declared, count = parameter_names(function), len(positional.children)
    names = [*declared[:count], *[f"argument {at}" for at in range(len(declared), count)]]
    pairs = zip([*names, *(named.keys or ())], positional.children + named.children, strict=True)
    return [path for name, branch in pairs for path in paths(branch, name)]


def positional_names(function: Callable[..., Any], args: Sequence[Any]) -> list[str]:
    """Like `argument_names`, for the leaves of positional arguments."""
    return argument_names(function, flatten((tuple(args), {}))[1])


def any_written(arguments: Iterable[Any]) -> bool:
    """Tell whether one of the arguments has been written to."""
    return any(type(each) is Tracer and each._was_written() for each in arguments)


def lost_writes(arguments: Sequence[Any], results: Sequence[Any]) -> list[int]:
    """Return which arguments have been written to, and are not among the results."""
    written = [at for at, x in enumerate(arguments) if type(x) is Tracer and x._was_written()]
    if not written:
        return written
    shared = {x._memory for x in results if type(x) is Tracer}
    values = {id(x._value) for x in results if type(x) is Tracer}
    return [
        at
        for at in written
        if arguments[at]._memory not in shared and id(arguments[at]._value) not in values
    ]


def warn_of_lost_write(warner: Warner, transform: str, name: str) -> None:
    """Tell the user that the caller will not see what a function wrote to its argument."""
    warner.warn(
        "lost write",
        f"the function writes to {name}, but under {transform} the caller's array is never "
        "changed, so the write is lost; return the new value, or write to a copy",
    )


def check_writes(
    warner: Warner, transform: str, function: Callable[..., Any], given: Any, out: Any
) -> None:
    """Warn if a function that was `given` ``(args, kwargs)`` made a write that `out` lacks."""
    leaves, structure = flatten(given)
    for at in lost_writes(leaves, flatten(out)[0])[:1]:
        warn_of_lost_write(warner, transform, argument_names(function, structure)[at])


def call_and_check_stores(
    warner: Warner, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]
) -> Any:
    """Call a function on copies of containers. Warn if it leaves in one an array not returned."""
    given = flatten((args, kwargs), if_traced)[0]
    out = function(*args, **kwargs)
    leaves, structure = flatten((args, kwargs), if_traced)
    known = set(map(id, given))
    if stored := [at for at, x in enumerate(leaves) if id(x) not in known and is_array(x)]:
        returned = set(map(id, flatten(out, if_traced)[0]))
        for at in [at for at in stored if id(leaves[at]) not in returned][:1]:
            warner.warn(
                "lost write",
                f"the function stores an array in {argument_names(function, structure)[at]}, but "
                "under fuse the caller's container is never changed; return the new value",
            )
    return out


def _parts(value: Any) -> Iterable[Any]:
    kind = type(value)  # `isinstance` would ask the object, which may be a dead proxy
    if kind is FunctionType:
        return value.__closure__ or (), value.__defaults__
    if issubclass(kind, (type, ModuleType, FrameType, Operation, Box)):
        return ()
    if issubclass(kind, np.ndarray):
        return value.flat if value.dtype == object and value.size < _MAX_SEARCHED else ()
    return gc.get_referents(value)


def tracers_inside(holder: Any, searched: dict[int, Any] | None = None) -> Iterator[Tracer]:
    """Yield the tracers that `holder` holds, in whatever way.

    Searches that share `searched`, the objects opened so far by their `id`, open each only once.
    """
    searched = {} if searched is None else searched
    found, seen = [holder], {id(holder)}
    for value in found:  # it grows, so the nearest come first
        if issubclass(type(value), Tracer):
            yield value
        elif len(found) < _MAX_SEARCHED and id(value) not in searched:
            searched[id(value)] = value
            parts = {id(part): part for part in _parts(value) if id(part) not in seen}
            seen.update(parts)
            found += parts.values()


def holds_stranded(value: Any) -> bool:
    """Tell whether `value` holds a tracer whose transform has ended."""
    held = (tracer._value for tracer in tracers_inside(value))
    return any(not x.trace.alive if isinstance(x, Box) else ACTIVE.get() is None for x in held)


def check_escapes(warner: Warner | None, transform: str, results: Iterable[Any]) -> None:
    """Once a transform has ended, warn of a tracer in a result that it could not take apart."""
    for result in results:
        if result is None or BY_TYPE.get(type(result)) or isinstance(result, (Box, Tracer)):
            continue
        if holds_stranded(result):
            (warner or Warner()).warn(
                "escape",
                f"the function returned a {type(result).__name__} that holds a traced array, "
                f"which {transform} cannot turn back into an array; return arrays in tuples, "
                "lists, dicts, named tuples or dataclasses, or see tree.register",
            )
