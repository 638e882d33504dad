"""From a Python function to a program for a target, or to a warning if the compiler fails."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from portops._core.backend import Backend, is_array
from portops._core.cache import PlanCache
from portops._core.config import override
from portops._core.operation import Operation, Reason, Tier
from portops._core.plan import Run, on_device_of, quiet
from portops._core.results import finish
from portops._core.signature import Values
from portops._core.trace import comes_from_needing_a_value, suspended
from portops._core.warn import warn_caller
from portops._fuse.kernel import Target
from portops._fuse.lower import Lowered
from portops._fuse.program import Program
from portops._graph.graph import Graph
from portops._traced.function import Equation, equations_for
from portops._traced.record import Closure, record
from portops._traced.surroundings import Surroundings

# With more library calls than this and no kernel, a program is slower than the forward, which
# may look at the data and skip its rare cases.
_FEW_CALLS = 4

_WARNED: PlanCache[bool] = PlanCache(256)


def target_named(name: str) -> Target:
    """Return the renderer for "cpu" or "cuda". Rendering needs no optional library."""
    module = importlib.import_module(f"portops._fuse.{'llvm' if name == 'cpu' else 'cuda'}.target")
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
    graph = Graph(target.takes, has_fma=target.has_fma)
    lowered = quiet(Lowered)(graph, closure, values, places)
    return Program(lowered, target, closure.backend, shared=shared)


def _after_fault(error: Exception, owner: Hashable, name: str, unfused: Run) -> Run:
    """Warn of a fault in the compiler, once for each `owner`, and return what to run instead."""
    cause = f"{type(error).__name__}: {error}"
    if (key := (owner, cause)) not in _WARNED:
        _WARNED.put(key, True)
        warn_caller(f"compiling {name} failed, so such calls run unfused. {cause}")
    return override(jit=False)(unfused)  # or each op inside would try its own kernels, and warn


def _finish_of(closure: Closure) -> Callable[[Values], Any] | None:
    return None if closure.has_one_result else closure.finish


def _placed(backend: Backend, run: Run, values: Sequence[Any]) -> Run:
    return on_device_of(run, values) if backend.has_current_device else run


def compile_function(
    owner: Hashable,
    backend: Backend,
    function: Callable[..., Any],
    unfused: Run,
    leaves: Values,
    otherwise: Run,
) -> Run:
    """Compile a function given to `fuse`. What it raises while it is traced is the caller's."""
    closure = _placed(backend, record, leaves)(backend, function, leaves)
    if closure.captures_box:
        raise TypeError("the function uses a value that another transform is tracing")
    try:
        target = target_for(backend)
        assert target is not None
        program = program_for(closure, target, leaves)
        run = _placed(backend, program.load, leaves)(_finish_of(closure), otherwise)
    except Exception as error:
        return _after_fault(error, owner, "a fused function", unfused)
    return _placed(backend, run, leaves)


def _leaves_of(values: Values) -> tuple[list[Any], list[str], Callable[[Values], list[Any]]]:
    """Open the lists of arrays among `values`. Return the leaves, their places and the inverse."""
    opened = [type(x) in (list, tuple) and any(map(is_array, x)) for x in values]
    leaves: list[Any] = []
    places: list[str] = []
    for at, value in enumerate(values):
        leaves += value if opened[at] else [value]
        places += [f"[{at}][{i}]" for i in range(len(value))] if opened[at] else [f"[{at}]"]

    def rebuild(leaves: Values) -> list[Any]:
        rest = iter(leaves)
        pairs = zip(values, opened, strict=True)
        return [type(x)([next(rest) for _ in x]) if is_list else next(rest) for x, is_list in pairs]

    return leaves, places, rebuild


def compile_operation(
    op: Operation, backend: Backend, reason: Reason, values: Values, otherwise: Run
) -> Run | None:
    """Compile an op's forward or its rules. Return None if they had better stay unfused."""
    if (target := target_for(backend)) is None:
        return None
    before, small = Surroundings(op), reason is Reason.FREQUENT
    if small and not before.is_immutable:
        return None
    leaves, places, rebuild = _leaves_of(values)

    def function(*tracers: Any) -> Any:
        if op.tier is Tier.PRIMITIVE:
            return op.apply(backend, tuple(map(finish, tracers)))
        return op.evaluate(backend.namespace, *rebuild(tracers))

    try:
        closure = _placed(backend, record, leaves)(backend, function, leaves, probes=not small)
    except Exception as error:
        # A user's code need not be traceable. If this is a real error, the unfused run raises it.
        if before.has_user_code or comes_from_needing_a_value(error):
            return None
        with override(jit=False):
            op.run_unfused(backend, values)
        return _after_fault(error, op.name, op.name, op.unfused(backend, values))
    had_an_effect = small and not before.unchanged()
    if closure.captures_box or had_an_effect:
        return None
    run = _same_as_one_primitive(closure, values) if small else None
    try:
        if run is None:
            program = program_for(closure, target, leaves, places, shared=op.shares_memory)
            if not _pays(program, reason):
                return None
            run = _placed(backend, program.load, leaves)(_finish_of(closure), otherwise)
    except Exception as error:
        return _after_fault(error, op.name, op.name, op.unfused(backend, values))
    return _while_unchanged(Surroundings(op), _placed(backend, run, leaves), otherwise)


def _same_as_one_primitive(closure: Closure, values: Values) -> Run | None:
    """If the closure only hands its arguments to a primitive, return that one's own plan."""
    function = closure.function
    equations: list[Equation] = equations_for(function.outputs, lambda x: x.body or x.args)
    if len(equations) != 1 or closure.guards or not closure.has_one_result:
        return None
    (equation,) = equations
    same = list(map(id, equation.args)) == list(map(id, function.inputs))
    if not (same and len(values) == len(equation.args) and isinstance(equation.op, Operation)):
        return None
    if equation.op.gains_when_small(closure.backend, values):
        return None
    with suspended():
        return equation.op.plan(closure.backend, values).run


def _pays(program: Program, reason: Reason) -> bool:
    if reason is Reason.LARGE:
        return any(x.name != "load" for launch in program.launches for x in launch.body.instrs)
    return reason is Reason.ASKED or bool(program.launches) or len(program.steps) <= _FEW_CALLS


def _while_unchanged(surroundings: Surroundings, run: Run, otherwise: Run) -> Run:
    if not surroundings:
        return run
    unchanged = surroundings.unchanged
    return lambda *values: (run if unchanged() else otherwise)(*values)
