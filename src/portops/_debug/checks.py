"""Where the checks meet ops, and the values that enter and leave a transform."""

from __future__ import annotations

from functools import partial
from typing import Any

from portops._core.backend import Backend, backend_of, is_array
from portops._core.config import override
from portops._core.namespace import OPS
from portops._core.operation import Operation, Tier
from portops._core.plan import Run, on_device_of, quiet
from portops._core.results import list_outputs, run_traced
from portops._core.signature import Values
from portops._core.trace import Box, Trace, suspended
from portops._debug.nans import explain_nans
from portops._debug.notes import backend_if_checked, note_for, note_of
from portops._debug.sites import call_site_of, in_rules_of
from portops._debug.zeros import follow_zeros, nudged


class _RulesTrace(Trace):
    """Makes the arrays that rules create tracers, so that their operators are checked ops too."""

    name = "debug"


def unchecked(function: Run, values: Values) -> Run:
    """Return `function` to run op by op with no checks or warnings, on the device of `values`."""
    function = override(debug=False, jit=False)(quiet(function))
    placed = any(backend and backend.has_current_device for backend in map(backend_of, values))
    return on_device_of(function, values) if placed else function


def checked(op: Operation, backend: Backend, run: Run, *values: Any) -> Any:
    """Return ``run(*values)``, noting the faults in its results. This is `Hooks.checked`."""
    if op.tier is not Tier.DERIVED:
        return _as_one_step(op, backend, run, values)
    with in_rules_of(call_site_of(op)):
        try:
            with _RulesTrace():
                out = run_traced(backend, op.evaluate, values)
        except Exception:  # a user's rule need not be traceable. A real error comes again.
            return _as_one_step(op, backend, run, values)
        _explain(op, backend, values, list_outputs(out))
        return out


def _as_one_step(op: Operation, backend: Backend, run: Run, values: Values) -> Any:
    outs = list_outputs(out := unchecked(run, values)(*values))
    if _explain(op, backend, values, outs):
        with suspended():
            unchecked(follow_zeros, outs)(backend.native, op, run, values, outs)
    return out


def _explain(op: Operation, backend: Backend, values: Values, outs: Values) -> bool:
    """Note where NaNs came from, and return True, if the arrays can be looked at."""
    arrays = [each for each in (*values, *outs) if is_array(each)]
    if not all(backend_of(x) is backend and not isinstance(x, Box) for x in arrays):
        return False
    if not all(map(backend.has_elements, arrays)):
        return False
    for out in filter(backend_if_checked, outs):
        unchecked(explain_nans, outs)(backend.native, op, values, out)
    return True


def plain_below(value: Any) -> Any:
    """Return what lies under all the boxes around `value`."""
    while isinstance(value, Box):
        value = value.value
    return value


def _another(backend: Backend, value: Any) -> Any:
    """Return `value` as another object, so that the user's own never has a note."""
    return OPS["reshape"].apply(backend, (value, tuple(value.shape), not backend.has_views or None))


def varying(value: Any) -> Any:
    """Return an input that is being differentiated, with a point nearby in its note."""
    if (backend := backend_if_checked(plain_below(value))) is None:
        return value
    plain = plain_below(value := _another(backend, value))
    note = note_for(plain)
    with suspended():
        note.nearby = unchecked(nudged, (plain,))(plain if note.nearby is None else note.nearby)
    return value


def result(value: Any) -> Any:
    """Return a value that is leaving portops, or raise for the first fault that reaches it."""
    note = note_of(value)
    if faults := list(filter(None, (note.nan, note.won))):
        raise FloatingPointError(f"portops: {min(faults).message}")
    if note.nearby is None:
        return value
    backend: Any = backend_of(value)
    return unchecked(partial(_another, backend), (value,))(value)
