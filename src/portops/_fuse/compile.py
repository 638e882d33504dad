"""From a Python function to a program for a target."""

from __future__ import annotations

import functools
import importlib
import importlib.util
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from portops._core import execute
from portops._core.backend import Backend, backend_of, device_of
from portops._core.config import override
from portops._core.signature import Values
from portops._core.trace import suspended
from portops._core.tree import flatten, unflatten
from portops._fuse.api import fuse
from portops._fuse.graph import Node
from portops._fuse.kernel import REDUCTIONS, CompileError, Launch, Target
from portops._fuse.program import Program
from portops._fuse.record import GraphTrace
from portops._transforms import boundary

Finish = Callable[[Any], Any]


class Compiled(NamedTuple):
    """``finish(run(leaves))`` is the function's result, unless `run` returns None."""

    run: Callable[[Sequence[Any]], Any]
    finish: Finish


_DECLINED = Compiled(lambda leaves: NotImplemented, lambda results: results)


def target_named(name: str) -> Target:
    """Return the renderer for "cpu" or "cuda". Rendering needs no optional library."""
    module = importlib.import_module(f"portops._fuse.{'llvm' if name == 'cpu' else 'cuda'}.target")
    return module.default_target()


@functools.cache
def _has_llvmlite() -> bool:
    try:
        importlib.import_module("llvmlite.binding")
    except ImportError:
        return False
    return True


def target_for(backend: Backend) -> Target | None:
    """Return the target that can run kernels on this back end's arrays, if any."""
    if backend.name == "cupy":
        return target_named("cuda")
    return target_named("cpu") if _has_llvmlite() else None


def _finisher(results: list[Any], structure: Any) -> Finish:
    """Return the function that puts a program's results where the nodes stand in `results`."""
    if structure is None and isinstance(results[0], Node):
        return itemgetter(0)
    if all(isinstance(result, Node) for result in results):
        flat = structure.kind is tuple and not any(structure.children)
        return tuple if flat else functools.partial(unflatten, structure)
    fixed = {at: result for at, result in enumerate(results) if not isinstance(result, Node)}
    count = len(results)

    def finish(computed: Values) -> Any:
        remaining = iter(computed)
        return unflatten(
            structure, [fixed[at] if at in fixed else next(remaining) for at in range(count)]
        )

    return finish


def trace(
    backend: Backend,
    target: Target,
    function: Callable[..., Any],
    leaves: Sequence[Any],
    *,
    shared: bool = False,
) -> tuple[Program, Finish]:
    """Record ``function(*leaves)`` and schedule it."""
    arrays = {
        at
        for at, x in enumerate(leaves)
        if backend_of(x) and not isinstance(x, boundary.SETTING_SCALARS)
    }
    devices = [device_of(leaves[at]) for at in sorted(arrays)]
    for device in devices:
        if device != devices[0]:
            raise ValueError(f"fuse: the arguments are on two devices, {devices[0]} and {device}")
    with suspended(), GraphTrace(backend, target, devices[0] if devices else "cpu") as recorder:
        tracers = [
            execute.wrap(recorder.argument(at, leaf))
            if type(leaf) is float or at in arrays
            else leaf
            for at, leaf in enumerate(leaves)
        ]
        results, structure = flatten(function(*tracers))
        results = [recorder.node_of(boundary.enter(result)) for result in results]
    outputs = [result for result in results if isinstance(result, Node)]
    program = Program(
        recorder.graph, target, backend, outputs, recorder.guards, recorder.effects, shared=shared
    )
    return program, _finisher(results, structure)


def _loaded(program: Program, finish: Finish, unfused: Callable[[Values], Any]) -> Compiled:
    """Compile a program's kernels, or else fall back on ``unfused(leaves)``."""

    def run_unfused(leaves: Sequence[Any]) -> Any:
        with override(jit=False):  # or each op inside would try its own kernels, and warn
            return (unfused(tuple(leaves)),)

    try:
        return Compiled(program.run, finish)
    except CompileError:
        return Compiled(run_unfused, itemgetter(0))


def compile_function(backend: Backend, function: Callable[..., Any], leaves: list[Any]) -> Compiled:
    """Compile a user's function for arguments like `leaves`."""
    target = target_for(backend)
    assert target is not None
    program, finish = trace(backend, target, function, leaves)
    return _loaded(program, finish, lambda leaves: fuse(function)(*leaves))


class _UntraceableError(Exception):
    """An op's forward or rule did something that a graph cannot hold."""


def compile_op(
    backend: Backend, function: Callable[..., Any], values: Values, shared: bool
) -> Compiled:
    """Compile an op's forward or its rules; if no kernel comes of it, decline."""

    def call(*tracers: Any) -> Any:
        try:
            return function(backend.namespace, *tracers)
        except Exception as error:  # if it is a real error, the unfused run raises it again
            raise _UntraceableError from error

    if (target := target_for(backend)) is None:
        return _DECLINED
    try:
        program, finish = trace(backend, target, call, values, shared=shared)
    except _UntraceableError:
        return _DECLINED
    only_copies = all(x.name == "load" for launch in program.launches for x in launch.body.instrs)
    unfused = functools.partial(execute.run_plain, backend.eager, function)
    return _DECLINED if only_copies else _loaded(program, finish, unfused)


def summarize(launch: Launch) -> str:
    """Describe a kernel in one line."""
    loops = [
        *(str(dim.extent) for dim in launch.kept),
        *(f"reduced {d.extent}" for d in launch.reduced),
    ]
    names = [instr.name for instr in launch.body.instrs]
    text = f"kernel over {' x '.join(loops) or 1}: reads {names.count('load')}"
    text += f", writes {len(launch.body.stores)}"
    count = sum(name in REDUCTIONS for name in names)
    return text + (f", {count} reduction{'s' * (count > 1)}" if count else "")
