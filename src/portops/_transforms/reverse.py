"""Reverse mode: record a call on a tape, then pull cotangents back to its arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from portops._core.backend import is_array
from portops._core.config import SETTINGS
from portops._core.op import Op
from portops._core.results import wrap
from portops._core.signature import Values
from portops._core.trace import next_level
from portops._core.tree import flatten, flatten_like, unflatten
from portops._debug import checks
from portops._transforms import boundary
from portops._transforms.tape import REGIONS, Backpropagation, Node, ReverseTrace, Taped
from portops._transforms.transformed import Transformed
from portops._transforms.traps import check_escapes

P = ParamSpec("P")
R = TypeVar("R")


class Recording:
    """One call of a function, ready to carry cotangents from its results to its inputs."""

    def __init__(self, f: Callable[[list[Any]], Any], inputs: list[Any]) -> None:
        """Call `f` with a list of tracers, one for each of `inputs` that is not None."""
        inputs = list(map(checks.varying, inputs)) if SETTINGS.get().debug else inputs
        #: For each input, its node and its outline.
        self._inputs = [(Node(), boundary.outline(value)) for value in inputs]
        with ReverseTrace() as trace:
            tracers = [
                like and wrap(Taped(trace, like.backend, inputs[at], (node, 0)))
                for at, (node, like) in enumerate(self._inputs)
            ]
            boxed, self.structure = boundary.results_of(f(tracers))
        own, results = trace.unboxed(tuple(boxed))
        self._edges, self.results = {at: boxed[at].edge for at in own}, list(results)

    def pull(self, seeds: list[Any], *, consume: bool = False) -> list[Any]:
        """Return the inputs' cotangents, given one for each result or None."""
        backward = Backpropagation(consume=consume)
        for at, edge in self._edges.items():
            if seeds[at] is not None:
                backward.send(edge, boundary.conjugated(seeds[at]))
        reached = backward.run()
        gradients = [
            boundary.conjugated(reached[node][0]) if node in reached else like and like.full(0)
            for node, like in self._inputs
        ]
        return list(map(boundary.leave, boundary.unshared(gradients, seeds)))


def _with_pullback(
    recording: Recording, rebuild: Callable[[list[Any]], Any], caller: str
) -> tuple[Any, Callable[[Any], Any]]:
    check_escapes(None, caller, recording.results)
    out = unflatten(recording.structure, map(boundary.leave, recording.results))
    # Only the results' outlines are kept, so that dropping `out` frees it.
    outlines = [boundary.outline(result) for result in recording.results]
    recording.results = []

    def pullback(cotangent: Any) -> Any:
        what = f"{caller}: the cotangent"
        seeds = flatten_like(recording.structure, cotangent, what)
        matched = [
            None if seed is None or like is None else boundary.match(seed, like, what)
            for seed, like in zip(seeds, outlines, strict=True)
        ]
        return rebuild(recording.pull(matched))

    return out, pullback


def vjp(f: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """Return ``f(*primals)`` and its pullback, which maps a cotangent to one for each argument.

    The pullback may be called many times. It holds the arguments and the result by reference,
    so overwriting one changes what it returns.

    Examples
    --------
    >>> y, pullback = po.vjp(po.sqrt, np.array([1.0, 4.0]))
    >>> pullback(np.ones(2))
    (array([0.5 , 0.25]),)
    """
    leaves, structure = flatten(primals)
    inputs = boundary.differentiable(leaves, (), "vjp")

    def call(tracers: list[Any]) -> Any:
        return f(*unflatten(structure, map(boundary.standing_for, leaves, tracers)))

    recording = Recording(call, inputs)
    return _with_pullback(recording, functools.partial(unflatten, structure), "vjp")


def op_vjp(op: Op[..., Any], args: Values, kwargs: dict[str, Any]) -> Any:
    """Do the work of `Op.vjp`: `vjp` in the floating-point arrays among `args`."""
    leaves, structure = flatten(args)
    chosen = [leaf if is_array(leaf) and boundary.is_inexact(leaf) else None for leaf in leaves]
    if all(leaf is None for leaf in chosen):
        # Numbers are differentiated when there is no array; integers get their TypeError here.
        chosen[:1] = [next(filter(is_array, leaves), leaves[0])] if leaves else []
    inputs = boundary.differentiable(chosen, (), f"{op.name}.vjp")

    def call(tracers: list[Any]) -> Any:
        merged = [old if new is None else new for old, new in zip(leaves, tracers, strict=True)]
        return op(*unflatten(structure, merged), **kwargs)

    def rebuild(gradients: list[Any]) -> Any:
        entries = unflatten(structure, gradients)
        return tuple(each if any(map(is_array, flatten(each)[0])) else None for each in entries)

    return _with_pullback(Recording(call, inputs), rebuild, f"{op.name}.vjp")


def checkpoint(f: Callable[P, R]) -> Callable[P, R]:
    """Make `f` keep only its inputs for the backward pass, and recompute the rest there.

    The ops that `f` called are replayed, not `f` itself, so random draws are the same. Calls
    may nest: the outermost keeps its inputs, and the others' are recomputed.

    Examples
    --------
    >>> po.grad(po.checkpoint(lambda x: po.sqrt(po.sqrt(x))))(1.0)
    array(0.25)
    """
    return Transformed(_checkpoint, f)


def _checkpoint(f: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
    token = REGIONS.set((*REGIONS.get(), next_level()))
    try:
        return f(*args, **kwargs)
    finally:
        REGIONS.reset(token)
