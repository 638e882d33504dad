"""Make a function that has loops one routine, so that no Python runs between them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from portops._core.signature import Values
from portops._graph.graph import Kind, Node, live_nodes
from portops._loops.bodies import Site
from portops._loops.control import Control, specs_of
from portops._traced.function import Equation, TracedFunction, Variable
from portops._traced.record import Closure

# Beside larger arrays Python counts for nothing, and a program frees each as soon as it can.
_LARGEST = 2**16


class Whole(Control):
    """Applies its one function. It is made after all transforms, and so has no rules."""

    def __init__(self, site: Site, function: TracedFunction) -> None:
        specs = specs_of(function.inputs), specs_of(function.outputs)
        super().__init__("the whole function", site, [function], *specs)

    def step_by_step(self, values: Values) -> Sequence[Any]:
        return self.functions[0].evaluate_bodies(self.site.backend, values)


def gains(outputs: Sequence[Node]) -> bool:
    """Tell whether a lowered function that has loops is better as one routine."""
    nodes = live_nodes(outputs)
    computed = [x for x in nodes if x.kind in (Kind.MAP, Kind.REDUCE, Kind.CALL)]
    return len(computed) > 1 and all(node.size <= _LARGEST for node in nodes)


def as_one_op(closure: Closure) -> TracedFunction:
    """Return the closure's function with all its arrays made by one op."""
    site, function = Site(closure.backend, closure.device), closure.function
    arrays = [each for each in function.outputs if each.dtype is not None]
    results = [Variable(each.shape, each.dtype, varies=True) for each in arrays]
    op = Whole(site, TracedFunction(function.inputs, arrays))
    Equation(op, function.inputs, tuple(results), None).several = True
    unused = iter(results)
    outputs = [each if each.dtype is None else next(unused) for each in function.outputs]
    return TracedFunction(function.inputs, outputs)
