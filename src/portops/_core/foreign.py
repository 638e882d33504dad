"""The rules of a user's primitive may call code that takes no tracers, as its forward does."""

from __future__ import annotations

from typing import Any

from portops._core.backend import Backend, device_of, is_array
from portops._core.derivatives import Rules
from portops._core.namespace import Namespace
from portops._core.op import Op
from portops._core.operation import Operation
from portops._core.signature import Values
from portops._core.trace import Trace


def _as_primitive(rules: Rules) -> Op[..., Any]:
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
    """Show a trace the ops that `rules` call, or else the rules as one step that has no others."""
    lacked_a_value = getattr(trace.stage, "lacked_a_value", False)
    try:
        return Operation.under(rules, trace, backend, values)
    except Exception:  # if it is a real error, it comes again on plain arrays
        if trace.stage is not None:
            trace.stage.lacked_a_value = lacked_a_value
    return rules.derived(_as_primitive).under(trace, backend, values)
