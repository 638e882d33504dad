"""`jvp`, `vjp` and `vmap` for functions of flat lists of boxes, with no checks or containers.

None stands for zero, and cotangents are not conjugated.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from portops._core.results import finish
from portops._loops.bodies import Flat, Site
from portops._transforms.batch import BatchTrace
from portops._transforms.forward import Dual, ForwardTrace
from portops._transforms.tape import Backpropagation, ReverseTrace, Taped, TapeNode


def pushed(
    site: Site, function: Flat, values: Sequence[Any], tangents: Mapping[int, Any]
) -> tuple[list[Any], list[Any]]:
    """Return the function's results and their tangents, given those of some arguments."""
    given = list(map(finish, values))
    with ForwardTrace() as trace:
        for at, tangent in tangents.items():
            given[at] = Dual(trace, site.backend, given[at], finish(tangent))
        outs = tuple(map(finish, function(*given)))
    return list(trace.unboxed(outs)[1]), [x.tangent if trace.owns(x) else None for x in outs]


def pullback_of(
    site: Site, function: Flat, values: Sequence[Any], moving: Sequence[int]
) -> Callable[[Sequence[Any]], list[Any]]:
    """Run the function. Return the map from its results' cotangents to those at `moving`."""
    given, inputs = list(map(finish, values)), [TapeNode() for _ in moving]
    with ReverseTrace() as trace:
        for at, node in zip(moving, inputs, strict=True):
            given[at] = Taped(trace, site.backend, given[at], (node, 0))
        outs = list(map(finish, function(*given)))

    def pull(cotangents: Sequence[Any]) -> list[Any]:
        backward = Backpropagation(consume=False)
        for out, cotangent in zip(outs, cotangents, strict=True):
            if trace.owns(out) and cotangent is not None:
                backward.send(out.edge, finish(cotangent))
        reached = backward.run()
        return [reached[node][0] if node in reached else None for node in inputs]

    return pull


def mapped(
    function: Flat,
    values: Sequence[Any],
    positions: Iterable[int],
    size: int,
    results: Iterable[int] | None = None,
) -> list[Any]:
    """Map the function over the first axis of the values at `positions`.

    That axis is added to each of `results`, by default all. No other result may depend on it.
    """
    given = list(map(finish, values))
    with BatchTrace(size) as trace:
        for at in positions:
            given[at] = trace.box(given[at])
        outs = list(map(finish, function(*given)))
    for at in range(len(outs)) if results is None else results:
        outs[at] = trace.unbox(outs[at])
    assert not any(map(trace.owns, outs))
    return outs
