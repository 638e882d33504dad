"""Reverse mode of one traced function, as a forward sweep and a backward one.

The backward sweep adds to the cotangent of an array where it lies, so that reading or writing a
few elements of a large one costs only those.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from portops._core.derivatives import Positions
from portops._core.kinds import Elementwise
from portops._core.namespace import OPS
from portops._core.operation import Tier
from portops._core.pullback import Pullback
from portops._core.results import finish, list_outputs
from portops._core.signature import Values
from portops._core.trace import next_level
from portops._loops.bodies import Site, picked, spec_of
from portops._loops.calculus import pullback_of
from portops._loops.control import Control, Cotangents, Sweeps, reached
from portops._primitives.arrays.views import with_shape
from portops._traced.function import (
    Calculation,
    Equation,
    TracedFunction,
    Variable,
    equations_for,
    looked_up,
    variables_in,
)

#: An array of more elements than this is worth not copying.
LARGE = 64
_SELECTING = {OPS["_gather"], OPS["_slice"]}
_WRITING = {OPS["_scatter"], OPS["_set_slice"], OPS["_add_at"]}
_ARRANGING = {OPS[name] for name in ("_concat", "_split", "_unslice", "_full", "_iota", "astype")}


def size_of(value: Any) -> int:
    """Return how many elements an array or a variable has."""
    return math.prod(value.shape)


def _picks_a_few(equation: Equation) -> bool:
    """Tell whether an equation reads a small part of a large array."""
    if equation.op not in _SELECTING:
        return False
    whole = size_of(equation.args[0])
    return whole > LARGE and 8 * size_of(equation.results[0]) <= whole


def _is_cheap(equation: Equation) -> bool:
    """Tell whether the backward sweep had better compute this again than keep its results."""
    op = equation.op
    if type(op) is Calculation or equation.checkpointed or op in _SELECTING or op in _ARRANGING:
        return not getattr(op, "has_tape", False)
    if isinstance(op, Control):
        return op.is_recomputed
    return (isinstance(op, Elementwise) or bool(op.view)) and not op.is_foreign


def _at_hand(function: TracedFunction, inputs: Iterable[Variable]) -> set[Variable]:
    """Return the variables that can be had from these inputs with nothing kept."""
    found = set(inputs)
    for equation in function.equations:
        if _is_cheap(equation) and found.issuperset(variables_in(equation.args)):
            found.update(variables_in(equation.results))
    return found


def replay(site: Site, wanted: Sequence[Any], known: dict[Variable, Any]) -> list[Any]:
    """Compute the `wanted` variables from the `known` ones, which need not be inputs.

    None stands for zeros, which cost nothing to add to.
    """

    def unknown(values: Iterable[Any]) -> Values:
        return tuple([each for each in variables_in(values) if each not in known])

    zeros = {variable for variable, value in known.items() if value is None}
    known = {variable: finish(site.or_zeros(value, variable)) for variable, value in known.items()}
    for equation in equations_for(unknown(wanted), lambda each: unknown(each.args)):
        args = looked_up(known, equation.args)
        if equation.op is OPS["add"] and not zeros.isdisjoint(equation.args):
            outs = args[1:] if equation.args[0] in zeros else args[:1]
        else:
            outs = list_outputs(equation.op.apply(site.backend, args))
        for result, out in zip(equation.results, outs, strict=True):
            known.setdefault(result, out)
    return list(looked_up(known, wanted))


class _Totals:
    """The cotangents so far. An array and its reshapes share one."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._by_owner: dict[Variable, Any] = {}

    @staticmethod
    def _owner(variable: Variable) -> Variable:
        while variable.source is not None and variable.source.op is OPS["reshape"]:
            variable = variable.source.args[0]
        return variable

    def take(self, variable: Variable) -> Any:
        """Remove and return a variable's total, which is None if it is zero."""
        total = self._by_owner.pop(self._owner(variable), None)
        return total if total is None else with_shape(self._site.xp, total, variable.shape)

    def add(self, variable: Variable, cotangent: Any) -> None:
        if cotangent is not None:
            total, owner = self.take(variable), self._owner(variable)
            total = cotangent if total is None else self._site.xp.add(total, cotangent)
            self._by_owner[owner] = finish(with_shape(self._site.xp, total, owner.shape))

    def update(self, variable: Variable, change: Callable[[Any], Any]) -> None:
        self.add(variable, change(self._site.or_zeros(self.take(variable), variable)))


class Product(NamedTuple):
    """A product with a constant matrix, whose cotangent is left to be summed over all the steps."""

    op: Any
    #: The position of the matrix among the function's inputs, and among the product's two.
    input: int
    side: int


class _Sweep:
    """Runs a function forward and then backward, in the trace that is recording."""

    def __init__(
        self, site: Site, function: TracedFunction, moving: Positions, at_hand: Positions
    ) -> None:
        self._site, self._function = site, function
        self._moving = reached(site, function, moving, by_derivatives=True)
        self._at_hand = _at_hand(function, picked(function.inputs, at_hand))
        self._read = {*function.outputs}.union(*[variables_in(x.args) for x in function.equations])
        self._known: dict[Variable, Any] = {}
        self._inner: dict[Equation, tuple[Sweeps, Sequence[Any]]] = {}
        self.has_tape = False
        #: Each product that was left out, with its other factor and its cotangent.
        self.products: list[tuple[Product, Any, Any]] = []

    def _own(self, equation: Equation) -> Positions:
        """Return the positions of an equation's arguments that need cotangents."""
        own = [
            at for at, x in enumerate(equation.args) if type(x) is Variable and x in self._moving
        ]
        return equation.op.derivatives.varying(own) if own else ()

    def forward(self, values: Sequence[Any]) -> list[Any]:
        known = self._known = dict(zip(self._function.inputs, values, strict=True))
        for equation in self._function.equations:
            args = looked_up(known, equation.args)
            if sweeps := self._sweeps_of(equation, args):
                outs: Sequence[Any] = list(map(finish, sweeps.forward(args)))
                self._inner[equation] = sweeps, outs[len(equation.results) :]
                self.has_tape |= sweeps.has_tape
            else:
                outs = list_outputs(equation.op.apply(self._site.backend, args))
                for out in outs if equation.checkpointed else ():
                    if source := getattr(getattr(out, "variable", None), "source", None):
                        source.checkpointed = True
            known.update(zip(equation.results, outs, strict=False))
        return list(looked_up(known, self._function.outputs))

    def _sweeps_of(self, equation: Equation, args: Values) -> Sweeps | None:
        if not isinstance(equation.op, Control) or _is_cheap(equation):
            return None
        results = enumerate(equation.results)
        seeded = tuple([at for at, x in results if x in self._moving and x in self._read])
        at_hand = tuple([at for at, x in enumerate(equation.args) if x in self._at_hand])
        own = self._own(equation)
        return equation.op.sweeps(args, own, seeded, at_hand) if own and seeded else None

    def backward(self, totals: _Totals, constants: Positions) -> None:
        """Carry `totals` from the outputs to the inputs. Products with `constants` are left out."""
        matrices = {self._function.inputs[at]: at for at in constants}
        for equation in reversed(self._function.equations):
            if equation.op is OPS["reshape"] or not (own := self._own(equation)):
                continue
            given = [totals.take(x) if x in self._moving else None for x in equation.results]
            cotangents = {at: x for at, x in enumerate(given) if x is not None}
            if cotangents:
                own = tuple(
                    [at for at in own if not self._defer_product(equation, at, given[0], matrices)]
                )
                self._pull(equation, own, cotangents, totals)

    def _defer_product(
        self, equation: Equation, side: int, g: Any, matrices: dict[Variable, int]
    ) -> bool:
        """Leave a constant matrix's cotangent to one product over all steps, and tell if so.

        That pays if the two factors to keep are smaller than the matrix, which each step adds to.
        """
        if equation.op not in (OPS["matmul"], OPS["chain_matmul"]):
            return False
        matrix, other = equation.args[side], equation.args[1 - side]
        if matrix not in matrices or size_of(matrix) <= max(size_of(other) + size_of(g), LARGE):
            return False
        self.products.append((Product(equation.op, matrices[matrix], side), self._known[other], g))
        return True

    def _pull(self, equation: Equation, own: Positions, given: Cotangents, totals: _Totals) -> None:
        xp, op, variables = self._site.xp, equation.op, equation.args
        args = looked_up(self._known, variables)
        if equation in self._inner:
            sweeps, residuals = self._inner[equation]
            found = {at: x for at in own if (x := totals.take(variables[at])) is not None}
            sweeps.backward(args, residuals, given, found)
            for at, total in found.items():
                totals.add(variables[at], total)
        elif op is OPS["_gather"]:
            totals.update(variables[0], lambda x: xp._add_at(x, args[1], given[0], args[2]))
        elif _picks_a_few(equation):
            totals.update(
                variables[0],
                lambda x: xp._set_slice(x, xp.add(xp._slice(x, args[1]), given[0]), args[1]),
            )
        else:
            # The written part is read before it is cleared, so that both can share one array.
            for group in [(at,) for at in own[::-1]] if op in _WRITING else [own] * bool(own):
                for at, each in zip(group, self._by_rules(equation, group, given), strict=True):
                    totals.add(variables[at], each)

    def _by_rules(self, equation: Equation, own: Positions, given: Cotangents) -> Sequence[Any]:
        backend, op, args = self._site.backend, equation.op, looked_up(self._known, equation.args)
        cotangents = [finish(given.get(at)) for at in range(len(equation.results))]
        if op.tier is Tier.COMPOSITE:  # it has a stand-in, and so was recorded whole

            def function(*values: Any) -> Values:
                return list_outputs(op.apply(backend, values))

            return pullback_of(self._site, function, args, own)(cotangents)
        pullback = op.derived(Pullback, own, len(args), len(cotangents))
        outs = tuple(map(self._known.get, equation.results))
        return pullback.apply(backend, (*cotangents, *pullback.retain(args, outs)))


class Split:
    """A traced function's two sweeps, for the inputs at `moving` and the outputs at `seeded`."""

    def __init__(
        self,
        site: Site,
        function: TracedFunction,
        values: Sequence[Any],
        *,
        moving: Positions,
        seeded: Positions,
        at_hand: Positions,
        summed: Positions = (),
        constants: Positions = (),
        any_floats: bool = False,
    ) -> None:
        """Of `values`, only the floats are used, and with `any_floats` not even those.

        The inputs `at_hand` cost nothing to keep. For those that are `summed`, the backward sweep
        adds to a total. Products with a matrix among the `constants` are left to the caller.
        """
        sweep, counts = _Sweep(site, function, moving, at_hand), len(function.outputs)
        likes = [x if x.dtype is not None else values[at] for at, x in enumerate(function.inputs)]
        boxes: list[Any] = []

        def both(*given: Any) -> list[Any]:
            boxes.extend(given)
            outs, totals = sweep.forward(given[: len(likes)]), _Totals(site)
            self._turn = next_level()
            for variable, cotangent in zip(starts, given[len(likes) :], strict=True):
                totals.add(variable, cotangent)
            sweep.backward(totals, constants)
            factors = [x for _, *pair in sweep.products for x in pair]
            return [*outs, *map(totals.take, picked(function.inputs, moving)), *factors]

        starts = [*picked(function.outputs, seeded), *picked(function.inputs, summed)]
        body = site.trace(both, [*likes, *starts], any_floats=any_floats)
        results: list[Any] = list(body.function.outputs)
        for at in body.gaps:
            results.insert(at, None)
        self._site, self._outputs, self._pulled = site, results[:counts], results[counts:]
        self._captured = dict(zip(body.function.inputs, body.captured, strict=False))
        traced = [at for at, x in enumerate(function.inputs) if any_floats or x.dtype is not None]
        self._inputs = {at: boxes[at].variable for at in traced}
        self.captured = body.captured
        self._starts = [box.variable for box in boxes[len(likes) :]]
        self.has_tape, self.products = sweep.has_tape, [each for each, _, _ in sweep.products]
        free = [*self._captured, *[self._inputs[at] for at in at_hand if at in self._inputs]]
        self._kept, read = self._choose_residuals(_at_hand(body.function, free))
        #: The positions of the inputs that the backward sweep reads.
        self.reads = [at for at, variable in self._inputs.items() if variable in read]
        self.residuals = list(map(spec_of, self._kept))

    def _choose_residuals(self, at_hand: set[Variable]) -> tuple[list[Variable], set[Variable]]:
        """Return the results of the forward sweep that are kept, and all that the other reads."""
        kept, unvisited = [], variables_in(self._pulled)
        read = set(unvisited)
        while unvisited:
            if (equation := (variable := unvisited.pop()).source) is None:
                continue
            spares_a_copy = _picks_a_few(equation) and equation.args[0] not in at_hand
            if equation.order < self._turn and (spares_a_copy or not _is_cheap(equation)):
                kept.append(variable)
            else:
                fresh = [
                    each for each in dict.fromkeys(variables_in(equation.args)) if each not in read
                ]
                read.update(fresh)
                unvisited += fresh
        return kept, read

    def forward(self, values: Sequence[Any]) -> list[Any]:
        """Return the outputs and then the residuals."""
        known = {variable: values[at] for at, variable in self._inputs.items()}
        return replay(self._site, [*self._outputs, *self._kept], self._captured | known)

    def backward(
        self, values: Sequence[Any], residuals: Sequence[Any], starts: Sequence[Any]
    ) -> list[Any]:
        """Return the cotangents at `moving`, and then two factors for each of `products`.

        `starts` are the cotangents at `seeded`, and then the totals so far at `summed`.
        """
        known = {self._inputs[at]: values[at] for at in self.reads}
        known |= zip([*self._kept, *self._starts], [*residuals, *starts], strict=True)
        return replay(self._site, self._pulled, self._captured | known)
