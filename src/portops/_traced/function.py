"""A traced function: equations that say which op gave each value from which others."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from portops._core.backend import Backend
from portops._core.cache import cached_property
from portops._core.dtypes import DType, Shape
from portops._core.keys import exact_key, is_constant
from portops._core.results import list_outputs
from portops._core.signature import Values
from portops._core.trace import Box, next_level
from portops._core.walk import reachable


class Variable:
    """An array of a traced function, or a Python number if `dtype` is None."""

    __slots__ = ("dtype", "shape", "source", "varies")

    def __init__(self, shape: Shape, dtype: DType, *, varies: bool) -> None:
        self.shape, self.dtype = shape, dtype
        #: Whether it depends on an argument, a traced value or a random draw.
        self.varies = varies
        #: The equation that gives it; None for an input.
        self.source: Equation | None = None


class Calculation(NamedTuple):
    """Python's arithmetic on numbers, which stands in an equation where an op would."""

    function: Callable[..., Any]

    def apply(self, backend: Backend, values: Values) -> Any:
        for value in values:
            if isinstance(value, Box):
                return value.trace.calculate(self.function, *values)  # type: ignore[attr-defined]
        return self.function(*values)


class Equation:
    """``results = op(*args)``. Each of those is a variable, or else a fixed parameter.

    An op that is not a primitive keeps its rules by standing here whole. For the compiler, `body`
    has the same results as the op's forward computes them.
    """

    __slots__ = ("args", "body", "checkpointed", "op", "order", "results", "several")

    def __init__(self, op: Any, args: Values, results: Values, body: Values | None) -> None:
        self.op, self.args, self.results, self.body = op, args, results, body
        self.order = next_level()
        #: Whether the op returns its results in a tuple, and whether it ran inside `checkpoint`.
        self.several = self.checkpointed = False
        for result in variables_in(results):
            result.source = self

    def narrowed(self, op: Any, args: Iterable[int], results: Iterable[int]) -> Equation:
        """Return a copy with another op, which has only these of the arguments and the results."""
        copy = Equation(op, tuple([self.args[at] for at in args]), (), None)
        copy.results, copy.several = tuple([self.results[at] for at in results]), True
        return copy


def variables_in(values: Iterable[Any]) -> list[Variable]:
    """Return those of `values` that are variables."""
    return [value for value in values if type(value) is Variable]


def equations_for(outputs: Iterable[Any], reads: Callable[[Equation], Values]) -> list[Equation]:
    """Return in order the equations that `outputs` depend on, given what each one `reads`."""

    def sources(values: Iterable[Any]) -> list[Equation]:
        return [each.source for each in variables_in(values) if each.source is not None]

    needed = reachable(sources(outputs), lambda equation: sources(reads(equation)))
    return sorted(needed, key=lambda equation: equation.order)


def computed_alike(first: Variable, second: Variable) -> bool:
    """Tell whether two variables come from the same inputs by the same ops."""
    pending: list[tuple[Any, Any]] = [(first, second)]
    seen = set()
    while pending:
        a, b = pending.pop()
        if a is b or (id(a), id(b)) in seen:
            continue
        seen.add((id(a), id(b)))
        if type(a) is not Variable or type(b) is not Variable:
            if not (type(a) is float or is_constant(a)) or exact_key(a) != exact_key(b):
                return False
            continue
        one, other = a.source, b.source
        if one is None or other is None or (one.op, len(one.args)) != (other.op, len(other.args)):
            return False
        if one.results.index(a) != other.results.index(b):
            return False
        pending += zip(one.args, other.args, strict=True)
    return True


def looked_up(known: dict[Variable, Any], values: Iterable[Any]) -> Values:
    """Return `values` with what is `known` of each variable in its place."""
    return tuple([known[each] if type(each) is Variable else each for each in values])


class TracedFunction:
    """A pure function from `inputs` to `outputs`, for one set of shapes and dtypes."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)

    @cached_property
    def equations(self) -> list[Equation]:
        """Those that an output needs."""
        return equations_for(self.outputs, lambda equation: equation.args)

    def evaluate_bodies(self, backend: Backend, values: Values) -> Values:
        """Apply only the primitives, as a program would."""
        known = dict(zip(self.inputs, values, strict=True))
        for equation in equations_for(self.outputs, lambda each: each.body or each.args):
            args = looked_up(known, equation.body or equation.args)
            outs = args if equation.body else list_outputs(equation.op.apply(backend, args))
            known.update(zip(equation.results, outs, strict=True))
        return looked_up(known, self.outputs)

    def forget_rules(self) -> None:
        """Keep only what `evaluate_bodies` needs, so that the other ops are free to die."""
        for equation in equations_for(self.outputs, lambda each: each.body or each.args):
            if equation.body is not None:
                equation.op, equation.args = None, ()
        vars(self).pop("equations", None)

    def inputs_read(self) -> set[Variable]:
        """Return the inputs that an output depends on, those read inside an op's forward too."""
        equations = equations_for(self.outputs, lambda each: (*each.args, *(each.body or ())))
        read = [*self.outputs, *[x for each in equations for x in (*each.args, *(each.body or ()))]]
        return {each for each in variables_in(read) if each.source is None}

    def evaluate(
        self, backend: Backend, values: Values, run: Callable[[Equation, Values], Any] | None = None
    ) -> Values:
        """Apply each op in turn, or have `run` do so. On boxes, their traces see every op."""
        known = dict(zip(self.inputs, values, strict=True))
        last_use: dict[Variable, Any] = {
            x: each for each in self.equations for x in variables_in(each.args)
        }
        last_use |= dict.fromkeys(self.outputs)
        for equation in self.equations:
            args = looked_up(known, equation.args)
            out = run(equation, args) if run else equation.op.apply(backend, args)
            for result, value in zip(equation.results, list_outputs(out), strict=True):
                if type(result) is Variable:
                    known[result] = value
            for variable in variables_in(equation.args):
                if last_use[variable] is equation:
                    known.pop(variable, None)
        return looked_up(known, self.outputs)

    def key(self) -> Hashable | None:
        """Return what two functions share if they compute the same; None if that is unknowable."""
        numbers = {variable: number for number, variable in enumerate(self.inputs)}
        parts: list[Any] = [(each.shape, each.dtype) for each in self.inputs]
        for equation in self.equations:
            parts += (equation.op, equation.checkpointed)
            for arg in equation.args:
                if type(arg) is Variable:
                    parts.append(numbers[arg])
                elif type(arg) is float or is_constant(arg):
                    parts.append(exact_key(arg))
                else:
                    return None
            for result in variables_in(equation.results):
                numbers[result] = len(numbers)
                parts.append((result.shape, result.dtype))
        return (*parts, None, *[numbers[each] for each in self.outputs])
