"""The way into an op: from the caller's arguments to a cached plan, which has checked them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from portops._core.aliasing import Link
from portops._core.arguments import check_one_device, inspect_arguments
from portops._core.backend import Backend, is_array
from portops._core.cache import PlanCache
from portops._core.config import SETTINGS
from portops._core.generated import code_of
from portops._core.hooks import hooks
from portops._core.keys import SIMPLE, describe, describe_checked, is_constant
from portops._core.plan import Plan
from portops._core.results import holds_box, map_outputs, wrap
from portops._core.signature import Rule, Values
from portops._core.trace import ACTIVE, Box, stage
from portops._core.tracer import Tracer, as_numpy_gives

if TYPE_CHECKING:
    from portops._core.op import Op

# Written out with each op's own parameters: a loop over ``*args`` costs more than a small ufunc.
_CALL = """
def __call__(_op, {parameters}):
    try:
        _key = (_settings(), {descriptions})
        return (_find(_key) or _store(_key, _plan(_op, ({values})))).run({values})
    except _Exception as _error:
        _op.reword(_error, ({values}))
        raise
"""
# How each kind of parameter enters the key. `keys.describe` is inlined for the commonest values.
_OF_ARRAY = "({0}.dtype, {0}.shape) if _type({0}) is _ndarray else {1}({0}), "
_OF_PARAMETER = "(_type({0}), {0}) if _type({0}) in _simple else {1}({0}), "
_OF_TYPE = "{1}({0}) if _hasattr({0}, 'shape') else _type({0}), "
#: The functions whose 0-d results in NumPy are arrays.
_NEVER_SCALARS = ("astype", "where")
_NAMES = {
    "_settings": SETTINGS.get,
    "_describe": describe,
    "_describe_checked": describe_checked,
    "_simple": SIMPLE,
    "_ndarray": np.ndarray,
    "_type": type,
    "_hasattr": hasattr,
    "_Exception": Exception,
    "__name__": __name__,
}


def write_call(op: Op[..., Any]) -> Callable[..., Any]:
    """Return a ``__call__`` method for `op`, with a cache of plans."""
    signature, descriptions = op.parameters, ""
    for position, name in enumerate(signature.names):
        template = _OF_ARRAY if position in op.operands else _OF_PARAMETER
        template = _OF_TYPE if position in op.keyed_by_type else template
        descriptions += template.format(name, "_describe" + "_checked" * (position in op.checked))
    descriptions += f"_describe({signature.variadic})" if signature.variadic else ""
    source = _CALL.format(
        parameters=signature.declaration, values=signature.listed, descriptions=descriptions
    )
    if hooks.see_code is not None:
        hooks.see_code(code_of(source))
    plans: PlanCache[Plan] = PlanCache(1024)
    names = _NAMES | {"_find": plans.get, "_store": plans.put, "_plan": _plan}
    return signature.with_defaults(FunctionType(code_of(source), names))


def _plan(op: Op[..., Any], given: Values) -> Plan:
    """Return `Op.plan_call`. Under `debug`, its results are checked as they leave portops."""
    plan = op.plan_call(given)

    def checked(*values: Any) -> Any:
        out = plan.run(*values)
        return map_outputs(hooks.checked_result, out) if ACTIVE.get() is None else out

    return Plan(checked) if SETTINGS.get().debug else plan


def _key_settles_checks(op: Op[..., Any], backend: Backend, given: Values) -> bool:
    """Tell whether every call with this key would pass `Op.normalize` in the same way."""

    def is_settled(value: Any) -> bool:
        if is_array(value):  # the key holds no elements, and a user's check might read them
            return op.builtin and not isinstance(value, np.generic)
        return type(value) is float or is_constant(value)

    if not (op.builtin or op.check_rule is None or op.check_rule.is_self_contained):
        return False
    seen = [given[at] if isinstance(at, slice) else (given[at],) for at in op.checked]
    return bool(backend.target) and all(is_settled(value) for part in seen for value in part)


def plan_call(op: Op[..., Any], given: Values) -> Plan:
    """Check a call, and return the plan for all that have its key."""
    backend, conversions, values = inspect_arguments(op, given)
    normalized: list[tuple[int, Any]] = []  # the parameters that `Op.normalize` replaces
    if settled := _key_settles_checks(op, backend, given):
        before, values = values, op.normalize(backend, values)
        normalized = [(at, new) for at, new in enumerate(values) if new is not before[at]]
    compares_devices = not backend.on_host and sum(map(is_array, values)) > 1
    if compares_devices and backend.has_current_device and not holds_box(given):
        check_one_device(op, values)  # the key holds each device
        compares_devices = False
    staging = SETTINGS.get().staging
    if settled and not (conversions or compares_devices or staging or holds_box(values)):
        plan = op.plan(backend, values)  # nothing is left to do at each call that could change it
        return Plan(partial(_run_normalized, plan, normalized)) if normalized else plan
    traced, apply = any(isinstance(value, Tracer) for value in given), None
    scalar_in_numpy = backend.on_host and op.name not in _NEVER_SCALARS
    trace = ACTIVE.get()  # the key tells which boxes are this trace's, and it is the newest
    only_reads = all(convert is Tracer._read for _, convert in conversions)
    if trace and settled and only_reads and not holds_box(given) and any(map(trace.owns, values)):
        apply = op.plan_under(trace, backend, values)

    def run(*given: Any) -> Any:
        changed = list(given)
        for position, convert in conversions:
            changed[position] = convert(changed[position])
        for position, value in normalized:
            changed[position] = value
        values = tuple(changed)
        if compares_devices:
            check_one_device(op, values)
        if not settled:
            values = op.normalize(backend, values)
        if staging and (around := stage()) and around.is_body and not holds_box(values):
            values = tuple(map(around.lift, values))  # record it: the body may never run
        out = apply(*values) if apply else op.apply(backend, values)
        if staging and traced and _is_new(out, values):
            stage().note_made(out)  # type: ignore[union-attr]
        if op.view and traced:
            return _as_view(op, out, given[0], values)
        if isinstance(out, Box) and not out._weak:
            tracer = Tracer(out, backend)
            if not out.shape and scalar_in_numpy:
                tracer._immutable = out.trace.outermost.gives_scalars
            return tracer
        if not (traced or holds_box(out)):
            return out
        out = map_outputs(wrap, out)
        if scalar_in_numpy and (active := ACTIVE.get()) and active.outermost.gives_scalars:
            return map_outputs(as_numpy_gives, out)
        return out

    return Plan(run)


def _is_new(out: Any, values: Values) -> bool:
    """Tell whether an op's result is a plain array, and none of its arguments."""
    return is_array(out) and not isinstance(out, Box) and not any(out is each for each in values)


def _run_normalized(plan: Plan, normalized: list[tuple[int, Any]], *given: Any) -> Any:
    values = list(given)
    for position, value in normalized:
        values[position] = value
    return plan.run(*values)


def _as_view(op: Op[..., Any], out: Any, first: Any, values: Values) -> Any:
    """Return the results as tracers that know whether they share memory with `first`."""
    is_view = op.view is True or op.view((), None, values, None)  # type: ignore[operator]
    if is_view and out is values[0] and isinstance(first, Tracer):
        return first
    tracers = map_outputs(wrap, out)
    if is_view and isinstance(first, Tracer) and not first._immutable:  # a scalar has no views
        for view in (tracers,) if type(tracers) is Tracer else tracers:
            view._join(first, partial(_link, op.link_rule, first, values[1:]))
    return tracers


def _link(rule: Rule | None, base: Tracer, parameters: Values, view: Tracer) -> Link | None:
    return None if rule is None else rule((base, view), None, (base, *parameters), None)
