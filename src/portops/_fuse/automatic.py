"""Compile single ops and their rules, unasked: only if that pays, and changes nothing."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

from portops._core.backend import Backend, is_array
from portops._core.config import override
from portops._core.draws import DRAW_INDICES
from portops._core.operation import Operation, Reason, Tier
from portops._core.plan import Run, quiet
from portops._core.results import finish, list_outputs
from portops._core.signature import Values
from portops._core.trace import comes_from_needing_a_value, suspended
from portops._core.tracer import Tracer
from portops._core.tree import flatten
from portops._fuse.compile import after_fault, load, program_for, record_on_device, target_for
from portops._fuse.program import Program
from portops._traced.function import Equation, equations_for
from portops._traced.record import Closure
from portops._traced.surroundings import Surroundings
from portops._traced.watch import is_compared_whole, watch

# With more library calls than this and no kernel, a program is slower than the forward, which
# may look at the data and skip its rare cases.
_FEW_CALLS = 4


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
    classes = [each for each in flatten(tuple(values))[0] if isinstance(each, (type, Enum))]
    asked, small = reason is Reason.ASKED, reason is Reason.FREQUENT
    before = Surroundings(op, *classes, thorough=not asked)
    if not (asked or _can_be_watched(before)) or (small and not before.is_immutable):
        return None
    generators = before.random_states() if before.has_user_code else None
    leaves, places, rebuild = _leaves_of(values)

    given: list[tuple[Tracer, Any]] = []

    def function(*tracers: Any) -> Any:
        given.extend((each, each._value) for each in tracers if type(each) is Tracer)
        if op.tier is Tier.PRIMITIVE:
            return op.apply(backend, tuple(map(finish, tracers)))
        return op.evaluate(backend.namespace, *rebuild(tracers))

    try:
        trusted = not before.has_user_code
        closure = record_on_device(backend, function, leaves, probes=not small, trusted=trusted)
    except Exception as error:
        if generators:
            generators.restore()
        # A user's code need not be traceable. If this is a real error, the unfused run raises it.
        if before.has_user_code or comes_from_needing_a_value(error):
            return None
        with override(jit=False):
            op.run_unfused(backend, values)
        return after_fault(error, op.name, op.name, op.unfused(backend, values))
    if generators and generators.drawn_from():
        generators.restore()
        return None
    wrote = before.has_user_code and any(tracer._value is not value for tracer, value in given)
    if closure.captures_box or closure.lacked_a_value or (wrote and not asked):
        return None
    run = _same_as_one_primitive(closure, values) if small else None
    try:
        if run is None:
            program = program_for(closure, target, leaves, places, shared=op.shares_memory)
            if not _pays(program, reason, op, backend):
                return None
            run = load(program, closure, leaves, otherwise)
    except Exception as error:
        return after_fault(error, op.name, op.name, op.unfused(backend, values))
    if small and before.has_user_code and not _agrees(run, op, closure, values):
        return None
    if closure.draws:
        run = _unless_draws_vary(run, op.unfused(backend, values))
    after = Surroundings(op, *classes, thorough=not asked)  # it may have imported something
    return _while_unchanged(after, run, otherwise) if asked or _can_be_watched(after) else None


def _can_be_watched(surroundings: Surroundings) -> bool:
    """Tell whether a trace can be dropped as soon as it stops doing what the code would."""
    if surroundings.is_partial or surroundings.is_unpredictable or surroundings.may_have_effects:
        return False
    return all(is_compared_whole(place.value) for place in surroundings.arrays)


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


def _agrees(run: Run, op: Operation, closure: Closure, values: Values) -> bool:
    """Try a user's op both ways, since it may tell tracers from arrays and act otherwise."""
    if closure.draws:
        return False
    with override(jit=False):
        expected = list_outputs(op.run_unfused(closure.backend, values))

    def views(out: Any) -> list[bool]:
        return [np.may_share_memory(out, each) for each in values if is_array(each)]

    def same(found: Any, wanted: Any) -> bool:
        if not (is_array(found) and is_array(wanted)):
            return type(found) is type(wanted) and found == wanted
        if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
            return False
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        close = np.allclose(found, wanted, 1e-3, 1e-3 * scale, equal_nan=True)
        return close and (op.shares_memory or views(found) == views(wanted))

    found = list_outputs(run(*values))
    return len(found) == len(expected) and all(map(quiet(same), found, expected))


def _pays(program: Program, reason: Reason, op: Operation, backend: Backend) -> bool:
    # On a GPU, a program that only moves data may be there to save the Python around that.
    if reason is Reason.LARGE and (backend.on_host or (op.fusible and program.launches)):
        return any(x.name != "load" for launch in program.launches for x in launch.body.instrs)
    return reason is Reason.ASKED or bool(program.launches) or len(program.steps) <= _FEW_CALLS


def _unless_draws_vary(run: Run, unfused: Run) -> Run:
    """A program draws once, where `vmap` may want a draw for each member."""
    return lambda *values: (unfused if DRAW_INDICES.get() else run)(*values)


def _while_unchanged(surroundings: Surroundings, run: Run, otherwise: Run) -> Run:
    if (changed := watch(surroundings)) is None:
        return run
    return lambda *values: (otherwise if changed(values) else run)(*values)
