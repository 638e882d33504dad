"""A user's primitive, whose forward and rules may call code that knows nothing of portops."""

from __future__ import annotations

from functools import partial
from typing import Any

from portops._core.backend import Backend, backend_of, device_of, is_array
from portops._core.derivatives import Rules
from portops._core.namespace import Namespace
from portops._core.op import Op
from portops._core.operation import Operation
from portops._core.plan import Run
from portops._core.results import map_outputs
from portops._core.signature import Values
from portops._core.trace import Box, Trace
from portops._core.tracer import Tracer


def giving_own_arrays(op: Op[..., Any], backend: Backend, run: Run) -> Run:
    """Wrap `run` to turn floats into arrays, and to copy arrays, whose memory it may reuse."""
    copies = op.is_looped_over and not op.view and backend.has_views
    xp = backend.eager

    def own(result: Any, values: Values) -> Any:
        if type(result) in (float, complex):
            arrays = list(filter(is_array, values))
            like = next((x for x in arrays if xp._info(x.dtype).inexact), None)
            if like is None:
                return xp.asarray(result, device=device_of(arrays[0]) if arrays else None)
            return xp.scalar_like(result, xp.real(like))
        if copies and backend_of(result) is backend and not isinstance(result, (Box, Tracer)):
            return result.copy("K") if backend.target else xp.astype(result, result.dtype)
        return result

    return lambda *values: map_outputs(partial(own, values=values), run(*values))


def _as_primitive(rules: Rules) -> Op[..., Any]:
    """Return rules that cannot be traced as a primitive, which has no derivative itself."""

    def forward(xp: Namespace, /, *values: Any) -> Any:
        device = device_of(next(filter(is_array, values)))
        return tuple(
            xp.zeros(like.shape, dtype=like.dtype, device=device) if result is None else result
            for result, like in zip(rules.evaluate(xp, *values), rules.likes(values), strict=True)
        )

    op = Op(forward, name=rules.name, primitive=True, widen=False, fusible=False)
    op.defshape(lambda values: [(tuple(like.shape), like.dtype) for like in rules.likes(values)])
    op.derivatives.missing = (
        f"the rules of the op {rules.name} call code that takes no tracers, so they have no "
        "derivative themselves; write them with ops, or with other primitives that have rules"
    )
    return op


def under(rules: Rules, trace: Trace, backend: Backend, values: Values) -> Any:
    """Trace the ops that `rules` call. If that fails, apply the rules as one opaque step."""
    lacked_a_value = getattr(trace.stage, "lacked_a_value", False)
    try:
        return Operation.under(rules, trace, backend, values)
    except Exception:  # if it is a real error, it comes again on plain arrays
        if trace.stage is not None:
            trace.stage.lacked_a_value = lacked_a_value
    return rules.derived(_as_primitive).under(trace, backend, values)
