"""From a Python function to a program for a target, or to a warning if the compiler fails."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from portops._core.backend import Backend
from portops._core.cache import PlanCache
from portops._core.config import override
from portops._core.plan import Run, on_device_of, quiet
from portops._core.shelter import imported
from portops._core.warn import warn_caller
from portops._fuse.kernel import Target
from portops._fuse.lower import Lowered
from portops._fuse.program import Program
from portops._traced.function import TracedFunction
from portops._traced.record import Closure, record

_WARNED: PlanCache[bool] = PlanCache(256)


def target_named(name: str) -> Target:
    """Return the renderer for "cpu" or "cuda". Rendering needs no optional library."""
    module = imported(f"portops._fuse.{'llvm' if name == 'cpu' else 'cuda'}.target")
    return module.default_target()


def target_for(backend: Backend) -> Target | None:
    """Return the target that can run kernels on this back end's arrays, if any."""
    target = target_named(backend.target) if backend.target else None
    return target if target is not None and target.can_run else None


def program_for(
    closure: Closure,
    target: Target,
    values: Sequence[Any],
    places: Sequence[str] | None = None,
    *,
    shared: bool = False,
) -> Program:
    """Lower and schedule a closure, for arguments laid out as `values` are."""
    places = [f"[{at}]" for at in range(len(values))] if places is None else places

    def lower(function: TracedFunction) -> Lowered:
        return quiet(Lowered)(target, closure, function, values, places)

    lowered = lower(closure.function)
    if lowered.has_control and target is target_for(closure.backend) and closure.backend.on_host:
        whole = imported("portops._fuse.loops.whole")
        if whole.gains(lowered.outputs):
            lowered = lower(whole.as_one_op(closure))
    return Program(lowered, target, closure.backend, shared=shared)


def after_fault(error: Exception, owner: Hashable, name: str, unfused: Run) -> Run:
    """Warn of a fault in the compiler, once for each `owner`, and return what to run instead."""
    cause = f"{type(error).__name__}: {error}"
    if (key := (owner, cause)) not in _WARNED:
        _WARNED.put(key, True)
        warn_caller(f"compiling {name} failed, so such calls run unfused. {cause}")
    return override(jit=False)(unfused)  # or each op inside would try its own kernels, and warn


def record_on_device(
    backend: Backend, function: Callable[..., Any], values: Sequence[Any], **options: Any
) -> Closure:
    """Like `record`, with the values' device current, so that constants are made there."""
    recording = on_device_of(record, values) if backend.has_current_device else record
    return recording(backend, function, values, **options)


def load(program: Program, closure: Closure, values: Sequence[Any], otherwise: Run) -> Run:
    """Compile a closure's program, for the device of `values`."""
    finish = None if closure.has_one_result else closure.finish
    if not closure.backend.has_current_device:
        return program.load(finish, otherwise)
    return on_device_of(on_device_of(program.load, values)(finish, otherwise), values)
