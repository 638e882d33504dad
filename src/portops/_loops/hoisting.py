"""Take out of a loop's body the work that can be done once, before the first step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from portops._core.kinds import Elementwise, Reduction
from portops._core.namespace import OPS
from portops._loops.bodies import Site
from portops._loops.calculus import mapped
from portops._loops.sweeps import LARGE, replay, size_of
from portops._traced.function import Calculation, Equation, Variable, equations_for, variables_in

_PRODUCTS = {OPS["matmul"], OPS["chain_matmul"]}
# An op that may raise is not moved out of a loop that may take no step.
_INFALLIBLE = _PRODUCTS | {OPS[name] for name in ("_concat", "_full", "_iota", "astype")}
_FALLIBLE = {OPS["_ravel"], OPS["pow"]}
# The most elements that products for all the steps may take, beyond a few times what they read.
_ROOM = 2**24


def _cannot_fail(equation: Equation) -> bool:
    op = equation.op
    if type(op) is Calculation or op in _INFALLIBLE:
        return True
    is_simple = isinstance(op, (Elementwise, Reduction)) or bool(op.view)
    return op.builtin and is_simple and op not in _FALLIBLE


def _makes_filler(equation: Equation) -> bool:
    """Tell whether the result is better left to the compiler, which needs no memory for it."""
    return equation.op in (OPS["_full"], OPS["_iota"], OPS["broadcast_to"])


def _cut(outputs: Sequence[Variable], outside: set[Variable]) -> list[Variable]:
    """Return the results among `outside` that the rest of the body reads."""

    def reads(equation: Equation) -> tuple[Any, ...]:
        return () if outside.issuperset(variables_in(equation.results)) else equation.args

    read = [x for each in equations_for(outputs, reads) for x in variables_in(reads(each))]
    return [x for x in dict.fromkeys([*read, *outputs]) if x in outside and x.source is not None]


def _enter(inputs: dict[Variable, Any], variables: list[Variable], values: list[Any]) -> None:
    """Make `variables` inputs of the body, with these values."""
    for variable, value in zip(variables, values, strict=True):
        variable.source, inputs[variable] = None, value


def hoist_invariants(
    site: Site, outputs: Sequence[Variable], constants: dict[Variable, Any], *, surely_runs: bool
) -> None:
    """Compute what depends on `constants` alone, and add it to them."""
    invariant, outside = set(constants), set(constants)
    for equation in equations_for(outputs, lambda each: each.args):
        args, results = variables_in(equation.args), variables_in(equation.results)
        if invariant.issuperset(args) and (surely_runs or _cannot_fail(equation)):
            invariant.update(results)
            has_floats = any(each.dtype is None for each in args)
            if has_floats or not _makes_filler(equation):
                outside.update(results)
    cut = _cut(outputs, outside)
    _enter(constants, cut, replay(site, cut, constants))


def hoist_products(
    site: Site,
    outputs: Sequence[Variable],
    constants: dict[Variable, Any],
    slices: dict[Variable, Any],
    length: int,
) -> None:
    """Multiply a large constant by all the xs at once, and add the products to those `slices`."""
    known, products = {*constants, *slices}, set()
    for equation in equations_for(outputs, lambda each: each.args):
        args, results = variables_in(equation.args), variables_in(equation.results)
        if not (known.issuperset(args) and _cannot_fail(equation)):
            continue
        known.update(results)
        if equation.op in _PRODUCTS and any(x in constants and size_of(x) > LARGE for x in args):
            read = min(map(size_of, args))
            if length * (size_of(results[0]) - 4 * read) <= _ROOM:
                products.update(results)
    if cut := _cut(outputs, products):

        def function(*given: Any) -> list[Any]:
            return replay(site, cut, constants | dict(zip(slices, given, strict=True)))

        _enter(slices, cut, mapped(function, list(slices.values()), range(len(slices)), length))
