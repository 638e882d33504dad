"""Reverse mode on small NumPy arrays, where an op's checks would cost more than its work.

What the general path finds out at each call depends only on the arguments' shapes and dtypes, so
here it is found once, for elementwise ops and `matmul`. Whatever is unusual gets no plan, and
takes the general path.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import numpy as np

from portops._core.backend import backend_named
from portops._core.derivatives import cast_to, chain, unbroadcast
from portops._core.dtypes import Array, Shape, Spec
from portops._core.kinds import Elementwise, LibraryFunction
from portops._core.namespace import OPS
from portops._core.op import Op
from portops._core.shapes import broadcast_shapes
from portops._core.signature import Rule, Values, parameter_names
from portops._primitives.matmul import product_shape

#: An array's ``(shape, dtype, whether it is being differentiated)``, or None for a real number.
Argument = tuple[Any, ...] | None


class Plan:
    """One op, on arrays of given shapes and of one dtype that needs no widening."""

    def __init__(self, op: Op[..., Any], arguments: tuple[Argument, ...], out: Spec) -> None:
        self.op, self.dtype, self.backend = op, out.dtype, backend_named("numpy")
        moving = [at for at, each in enumerate(arguments) if each and each[2]]
        self.positions = op.derivatives.varying(moving)
        kept, keeps_out = op.derivatives.needs(self.positions, len(arguments))
        specs = {at: Spec(*each[:2]) for at, each in enumerate(arguments) if each}
        #: What `Derivatives.retain` puts in place of the arrays that it drops, by index.
        self.dropped = [(1 + at, spec) for at, spec in specs.items() if at not in kept]
        self.dropped += [] if keeps_out else [(0, out)]
        rules = op.derivatives.vjps
        self._rules = [
            (self._bind(rules[op.parameters.name_at(at)]), specs[at].shape) for at in self.positions
        ]

    def _bind(self, rule: Rule) -> Callable[[Array, Values], Any]:
        """Return a VJP rule as a function of the cotangent and of ``(out, *values)``."""
        xp, function = self.backend.eager, rule.function
        slots, names = ("out", *self.op.parameters.names, "xp"), parameter_names(function)
        if type(rule) is Rule or not set(names) <= set(slots):
            return lambda g, retained: rule((g,), xp, retained[1:], retained[0])
        # What is left is a partial derivative, and nearly every op in a chain has one.
        if not names:
            constant = function()
            return (lambda g, _: g) if constant == 1 else (lambda g, _: chain(xp, g, constant))
        pick, multiply = itemgetter(*map(slots.index, names)), xp._chain

        def through_partial(g: Array, retained: Values) -> Any:
            needed = pick((*retained, xp))
            partial = function(*needed) if type(needed) is tuple else function(needed)
            return multiply(g, partial) if type(partial) is np.ndarray else chain(xp, g, partial)

        return through_partial

    def pull(self, g: Array, retained: Values) -> list[Any]:
        """Do the work of `Derivatives.pull`, where NumPy's warnings are already off."""
        results = []
        for rule, shape in self._rules:
            result = rule(g, retained)
            if result is not None and not (
                type(result) is np.ndarray and result.shape == shape and result.dtype == self.dtype
            ):
                xp = self.backend.eager
                result = np.asarray(cast_to(xp, unbroadcast(xp, result, shape), self.dtype))
            results.append(result)
        return results


def _result_shape(op: Op[..., Any], arguments: tuple[Argument, ...]) -> Shape | None:
    """Return the result's shape if this is a call that has nothing more to check."""
    shapes = [each[0] for each in arguments if each]
    numbers = len(shapes) < len(arguments)
    try:
        if op.name == "matmul":
            return None if numbers or () in shapes else product_shape(*shapes)
        ordinary = type(op) is Elementwise or isinstance(op, LibraryFunction)
        if ordinary and not (op.view or op.check_rule or (op.lift_scalars and numbers)):
            return broadcast_shapes(*shapes)
    except ValueError:  # the general path words the error
        pass
    return None


@functools.lru_cache(maxsize=1024)
def plan_for(op: Op[..., Any], *arguments: Argument) -> Plan | None:
    """Return the plan for a call, if it can have one."""
    names, derivatives = op.parameters.names, op.derivatives
    dtypes = {each[1] for at, each in enumerate(arguments) if each and at not in op.discrete}
    if (
        OPS.get(op.name) is not op
        or len(arguments) != len(names)
        or op.parameters.keywords
        or not set(names) <= derivatives.vjps.keys() | derivatives.constant
        or "real" not in op.kinds
        or dtypes not in ({np.dtype(np.float32)}, {np.dtype(np.float64)})
        or (shape := _result_shape(op, arguments)) is None
    ):
        return None
    plan = Plan(op, arguments, Spec(shape, dtypes.pop()))
    largest = max(math.prod(shape), *[math.prod(each[0]) for each in arguments if each])
    return plan if plan.positions and largest < plan.backend.compile_from else None
