"""Reverse mode: record a call on a tape, then pull cotangents back to its arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from portops._core.backend import is_array
from portops._core.config import SETTINGS
from portops._core.op import Op
from portops._core.signature import Values
from portops._core.trace import next_level
from portops._core.tracer import Tracer
from portops._core.tree import flatten, flatten_like, paths, unflatten
from portops._debug import checks
from portops._transforms import boundary
from portops._transforms.tape import REGIONS, Backpropagation, Edge, ReverseTrace, Taped, TapeNode
from portops._transforms.transformed import Transformed
from portops._transforms.traps import check_escapes, positional_names

P = ParamSpec("P")
R = TypeVar("R")


class Recording:
    """One call of a function, ready to carry cotangents from its results to its inputs."""

    def __init__(self, f: Callable[[list[Any]], Any], inputs: list[Any]) -> None:
        """Call `f` with a list of tracers, one for each of `inputs` that is not None."""
        inputs = list(map(checks.varying, inputs)) if SETTINGS.get().debug else inputs
        #: For each input, its node and its outline.
        self._inputs: list[tuple[TapeNode, Any]] = []
        tracers: list[Any] = []
        with ReverseTrace() as trace:
            trace.site = boundary.site_of(inputs) or trace.site
            for value in inputs:
                self._inputs.append((node := TapeNode(), like := boundary.outline(value)))
                box = like and Taped(trace, like.backend, value, (node, 0))
                tracers.append(like and Tracer(box, like.backend))
            self.results, self.structure = boundary.results_of(f(tracers))
        self._edges: list[tuple[int, Edge]] = []
        for at, result in enumerate(self.results):
            if type(result) is Taped and result.trace is trace:
                self._edges.append((at, result.edge))
                self.results[at] = result.value

    def pull(self, seeds: list[Any], *, consume: bool = False) -> list[Any]:
        """Return the inputs' cotangents, given one for each result or None."""
        backward = Backpropagation(consume=consume)
        for at, edge in self._edges:
            if seeds[at] is not None:
                backward.send(edge, boundary.conjugated(seeds[at]))
        reached, gradients = backward.run(), []
        for node, like in self._inputs:
            slots = reached.get(node)
            gradients.append(boundary.conjugated(slots[0]) if slots else like and like.full(0))
        return list(map(boundary.leave, boundary.unshared(gradients, seeds)))


def _with_pullback(
    recording: Recording, rebuild: Callable[[list[Any]], Any], caller: str
) -> tuple[Any, Callable[[Any], Any]]:
    results, recording.results = recording.results, []
    check_escapes(None, caller, results)
    # Only the results' outlines are kept, so that dropping them frees them.
    outlines, what = list(map(boundary.outline, results)), f"{caller}: the cotangent"

    def name(at: int) -> str:
        return what + (
            "" if len(outlines) == 1 else f" of {[*paths(recording.structure, 'out')][at]}"
        )

    def pullback(cotangent: Any) -> Any:
        seeds = flatten_like(recording.structure, cotangent, what)
        for at, like in enumerate(outlines):
            if seeds[at] is not None:
                seeds[at] = like and boundary.match(seeds[at], like, functools.partial(name, at))
        return rebuild(recording.pull(seeds))

    return unflatten(recording.structure, map(boundary.leave, results)), pullback


def vjp(f: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """Return ``f(*primals)`` and its pullback, which maps a cotangent to one for each argument.

    The pullback may be called many times. It holds the arguments and the result by reference,
    so overwriting one changes what it returns.

    Parameters
    ----------
    f
        A function of arrays, or of nested containers of them. A cotangent has the structure and the
        shapes of its result, with None for zero.
    *primals
        Its arguments, all of which are differentiated, and so must be floating-point.

    Examples
    --------
    >>> y, pullback = po.vjp(po.sqrt, np.array([1.0, 4.0]))
    >>> pullback(np.ones(2))
    (array([0.5 , 0.25]),)
    """
    leaves, structure = flatten(primals)
    inputs = boundary.differentiable(leaves, (), "vjp", lambda: positional_names(f, primals))

    def call(tracers: list[Any]) -> Any:
        return f(*unflatten(structure, map(boundary.standing_for, leaves, tracers)))

    recording = Recording(call, inputs)
    return _with_pullback(recording, functools.partial(unflatten, structure), "vjp")


def _none_unless_arrays(entry: Any) -> Any:
    return entry if any(map(is_array, flatten(entry)[0])) else None


def op_vjp(op: Op[..., Any], args: Values, kwargs: dict[str, Any]) -> Any:
    """Do the work of `Op.vjp`: `vjp` in the floating-point arrays among `args`."""
    leaves, structure = flatten(args)
    assert structure is not None
    chosen = [leaf if is_array(leaf) and boundary.is_inexact(leaf) else None for leaf in leaves]
    if all(leaf is None for leaf in chosen):
        # Numbers are differentiated when there is no array; integers get their TypeError here.
        chosen[:1] = [next(filter(is_array, leaves), leaves[0])] if leaves else []
    inputs = boundary.differentiable(
        chosen, (), f"{op.name}.vjp", lambda: positional_names(op, args)
    )

    def call(tracers: list[Any]) -> Any:
        merged = [old if new is None else new for old, new in zip(leaves, tracers, strict=True)]
        return op(*unflatten(structure, merged), **kwargs)

    def rebuild(gradients: list[Any]) -> Any:
        entries = unflatten(structure, gradients)
        return tuple(map(_none_unless_arrays, entries)) if any(structure.children) else entries

    return _with_pullback(Recording(call, inputs), rebuild, f"{op.name}.vjp")


def checkpoint(f: Callable[P, R]) -> Callable[P, R]:
    """Make `f` keep only its inputs for the backward pass, and recompute the rest there.

    The ops that `f` called are replayed, not `f` itself, so random draws are the same. Calls
    may nest: the outermost keeps its inputs, and the others' are recomputed.

    Parameters
    ----------
    f
        Any function of ops. Outside reverse mode it runs as it did.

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
