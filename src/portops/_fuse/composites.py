"""Tape a composite op as one step, where each op that it calls would be a launch of its own."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Any

from portops._core.backend import Backend
from portops._core.cache import BoundedCache
from portops._core.config import SETTINGS
from portops._core.derivatives import Positions
from portops._core.draws import DRAW_INDICES
from portops._core.keys import describe
from portops._core.op import Op
from portops._core.plan import Run, on_device_of
from portops._core.results import holds_box
from portops._core.signature import Values
from portops._core.trace import Trace
from portops._fuse.compile import record_on_device
from portops._traced.as_op import Backward, TracedOp
from portops._traced.record import Closure
from portops._transforms.tape import REGIONS, ReverseTrace, Step, Taped, TapeNode


def plan_composite(op: Op[..., Any], trace: Trace, backend: Backend, values: Values) -> Run | None:
    """Serve as `Hooks.plan_composite`."""
    own, below = trace.unboxed(values)
    if type(trace) is not ReverseTrace or holds_box(below) or not op.may_compile(backend, below):
        return None
    # A call's own key may hold more, such as the value of a float that is checked.
    plans, key = op.derived(_plans, own, SETTINGS.get()), tuple(map(describe, below))
    return plans[key] if key in plans else plans.put(key, _new_plan(op, backend, own, below))


def _plans(op: Op[..., Any], *key: Hashable) -> BoundedCache[Run | None]:
    return BoundedCache(256)


def _new_plan(op: Op[..., Any], backend: Backend, own: Positions, below: Values) -> Run | None:
    forward = partial(op.evaluate, backend.namespace)
    try:
        closure = record_on_device(backend, forward, below, trusted=True)
    except Exception:  # if it is a real error, the op raises it again, step by step
        return None
    if closure.lacked_a_value:
        return None
    return _CompositeStep(op, closure, own, below).tape_whole


class _CompositeStep(Step):
    """Runs the forward half of an op's traced function, and leaves the backward half's node."""

    def __init__(self, op: Op[..., Any], closure: Closure, own: Positions, below: Values) -> None:
        backend, function = closure.backend, closure.function
        super().__init__(op, backend, tuple(map(closure.positions.index, own)))
        self._closure, self._first = closure, own[0]
        self._backward = backward = Backward(TracedOp(function), backend, self.own)
        backward.shares_memory = True  # as any op's pullback, so that a broadcast is not filled in
        self._moves = [variable in backward.moving for variable in function.outputs]
        self._forward: Any = None
        xp = backend.native

        def blank(shape: Any, dtype: Any) -> Any:
            return xp.broadcast_to(xp.zeros((), dtype=dtype), shape)

        #: What is kept in place of each array that no rule reads, so that it can be freed.
        self._blanks = [
            (at, on_device_of(blank, below)(variable.shape, variable.dtype))
            for at, variable in enumerate(function.inputs)
            if variable.dtype is not None and variable not in backward.read
        ]

    def tape_whole(self, *values: Any) -> Any:
        closure, backward, backend = self._closure, self._backward, self.backend
        if REGIONS.get() or DRAW_INDICES.get() or not closure.holds(values):
            return self.op.apply(backend, values)
        inputs, parents = list(closure.inputs_for(values)), []
        for at in self.own:
            parents.append(inputs[at].edge)
            inputs[at] = inputs[at].value
        if self._forward is None:
            self._forward = backward.forward.plan(backend, tuple(inputs))
        outs = self._forward.run(*inputs)
        for at, blank in self._blanks:
            inputs[at] = blank
        node, trace = TapeNode(self, backward, len(outs)), values[self._first].trace
        node.parents, node.saved = parents, backward.retain(inputs, outs)
        results = [
            Taped(trace, backend, outs[at], (node, at)) if moves else outs[at]
            for at, moves in enumerate(self._moves)
        ]
        return closure.finish(tuple(results))
