"""An op's derivative rules, and the one place that undoes broadcasting and casts around them.

Cotangents inside portops are plain transposes. `vjp` conjugates them on the way in and out.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from portops._core import execute
from portops._core.arguments import promote
from portops._core.backend import Backend, device_of, is_array, is_scalar
from portops._core.dtypes import Array, Spec
from portops._core.namespace import Namespace
from portops._core.signature import Rule, Values

if TYPE_CHECKING:
    from portops._core.op import Op

F = TypeVar("F", bound=Callable[..., Any])
Positions = tuple[int, ...]


def spec_of(value: Any) -> Any:
    """Return an array's `Spec`, and anything else as it is."""
    return Spec(tuple(value.shape), value.dtype) if is_array(value) else value


def cast_to(xp: Namespace, value: Array, dtype: Any) -> Array:
    """Cast a tangent or a cotangent, dropping an imaginary part that `dtype` has no room for."""
    if value.dtype == dtype:
        return value
    if xp._info(value.dtype).kind == "complex" and xp._info(dtype).kind != "complex":
        value = xp.real(value)
    return xp.astype(value, dtype)


def unbroadcast(xp: Namespace, value: Array, shape: tuple[int, ...]) -> Array:
    """Sum `value` over the axes along which an array of `shape` was broadcast."""
    extra = value.ndim - len(shape)
    if extra < 0:
        return xp.broadcast_to(value, shape)
    stretched = [extra + axis for axis, size in enumerate(shape) if size == 1]
    axes = (*range(extra), *[axis for axis in stretched if value.shape[axis] != 1])
    if axes:
        value = xp.sum(value, axis=axes, keepdims=True)
        value = xp.reshape(value, tuple(value.shape[extra:])) if extra else value
    return value if value.shape == shape else xp.broadcast_to(value, shape)


class Derivatives:
    """The rules of one op, by parameter name."""

    #: How often any op's rule has been declared anew, which outdates what was compiled from it.
    rules_replaced: ClassVar[int] = 0

    def __init__(self, op: Op[..., Any]) -> None:
        self.op = op
        self.vjps: dict[str, Rule] = {}
        self.jvps: dict[str, Rule] = {}
        self.constant: set[str] = set()
        self._retained: dict[tuple[Positions, int], tuple[set[int], bool]] = {}

    def declare(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Check that `names` are parameters, and mark them as taking arrays."""
        if not names or not all(isinstance(name, str) for name in names):
            raise TypeError(f"{self.op.name}: name the arguments of the rule, as in defvjp('x')")
        if self.op.composite:
            raise TypeError(f"{self.op.name}: a composite op takes its rules from its forward")
        slots = [self.op.parameters.slot(name) for name in names]
        self.op.operands.update(slot for slot in slots if isinstance(slot, int))
        self._retained.clear()
        return names

    def add(self, table: dict[str, Rule], names: tuple[str, ...], function: F) -> F:
        """Enter a function of a tangent or a cotangent as a rule, and return it."""
        self.enter(table, names, Rule(function, self.op.parameters, 1))
        return function

    def enter(self, table: dict[str, Rule], names: tuple[str, ...], rule: Rule) -> None:
        """Make `rule` that of the named arguments, in `vjps` or `jvps`."""
        for name in self.declare(names):
            Derivatives.rules_replaced += name in table
            table[name] = rule

    def varying(self, positions: list[int]) -> Positions:
        """Return those of `positions` in which the derivative is not declared zero."""
        if not self.constant:
            return tuple(positions)
        return tuple(
            [at for at in positions if self.op.parameters.name_at(at) not in self.constant]
        )

    def rule(self, table: dict[str, Rule], position: int) -> Rule:
        """Return an argument's rule, or raise."""
        name = self.op.parameters.name_at(position)
        if name not in table:
            kind = "VJP" if table is self.vjps else "JVP"
            raise NotImplementedError(f"the op {self.op.name} has no {kind} rule for {name!r}")
        return table[name]

    def needs(self, positions: Positions, count: int) -> tuple[set[int], bool]:
        """Return which of `count` values the VJPs of `positions` name, and if they name `out`."""
        if (positions, count) not in self._retained:
            # A missing rule is an error only if the backward pass gets this far.
            names = {self.op.parameters.name_at(position) for position in positions}
            rules = [self.vjps[name] for name in names if name in self.vjps]
            slots = [range(count)[slot] for rule in rules for slot in rule.needs]
            kept = {at for slot in slots for at in (slot if isinstance(slot, range) else [slot])}
            self._retained[positions, count] = kept, any(rule.needs_out for rule in rules)
        return self._retained[positions, count]

    def retain(self, positions: Positions, values: Values, outs: Values) -> Values:
        """Return ``(*outs, *values)`` with a `Spec` for each array that `pull` will not need."""
        kept, keeps_out = self.needs(positions, len(values))
        return (
            *(outs if keeps_out else map(spec_of, outs)),
            *[value if at in kept else spec_of(value) for at, value in enumerate(values)],
        )

    def pull(
        self, backend: Backend, positions: Positions, cotangents: Values, retained: Values
    ) -> Values:
        """Return the cotangents of the arguments at `positions`. None is zero, in and out."""
        flat = (positions, len(cotangents), *cotangents, *retained)
        return execute.run(backend, self.transposed, flat)

    def push(
        self, backend: Backend, positions: Positions, tangents: Values, outs: Values, values: Values
    ) -> Values:
        """Return the tangents of `outs`, given those of the arguments at `positions`."""
        flat = (positions, len(outs), *tangents, *outs, *values)
        return execute.run(backend, self.linearized, flat)

    def transposed(self, xp: Namespace, positions: Positions, count: int, *flat: Any) -> Values:
        """The body of `pull`, as one function so that it can become one kernel."""
        values = flat[2 * count :]
        wide, cotangents, outs = self._widened(xp, values, flat[:count], flat[count : 2 * count])
        if count > 1:
            device = device_of(next(g for g in cotangents if g is not None))
            cotangents = tuple(
                xp.zeros(out.shape, dtype=out.dtype, device=device) if g is None else g
                for g, out in zip(cotangents, outs, strict=True)
            )
        g, out = (cotangents, outs) if count > 1 else (cotangents[0], outs[0])
        results = []
        for position in positions:
            result, primal = self.vjp_of(xp, position, g, wide, out), values[position]
            if result is not None:
                if result.shape != primal.shape:
                    result = self._fit(
                        functools.partial(unbroadcast, xp), result, tuple(primal.shape), position
                    )
                result = cast_to(xp, result, primal.dtype)
            results.append(result)
        return tuple(results)

    def linearized(self, xp: Namespace, positions: Positions, count: int, *flat: Any) -> Values:
        """The body of `push`."""
        split = len(positions)
        outs, values = flat[split : split + count], flat[split + count :]
        wide, tangents, wide_outs = self._widened(xp, values, flat[:split], outs)
        totals: list[Any] = [None] * count
        out = wide_outs if count > 1 else wide_outs[0]
        for shares in self.jvp_shares(xp, positions, tangents, wide, out):
            for index, share in enumerate(execute.list_outputs(shares)):
                if share is not None:
                    totals[index] = share if totals[index] is None else totals[index] + share
        for index, (total, primal) in enumerate(zip(totals, outs, strict=True)):
            if total is not None:
                if total.shape != primal.shape:
                    total = self._fit(xp.broadcast_to, total, tuple(primal.shape), positions[0])
                totals[index] = cast_to(xp, total, primal.dtype)
        return tuple(totals)

    def vjp_of(self, xp: Namespace, position: int, g: Any, values: Values, out: Any) -> Any:
        """Run one argument's VJP rule."""
        return self.rule(self.vjps, position)((g,), xp, values, out, position)

    def jvp_shares(
        self, xp: Namespace, positions: Positions, tangents: Values, values: Values, out: Any
    ) -> list[Any]:
        """Run the JVP rules. The tangent is the sum of what they return."""
        return [
            self.rule(self.jvps, position)((tangent,), xp, values, out, position)
            for position, tangent in zip(positions, tangents, strict=True)
        ]

    def _widened(
        self, xp: Namespace, values: Values, first: Values, second: Values
    ) -> tuple[Values, Values, Values]:
        if not self.widens_rules():
            return values, first, second
        wide, _ = promote(xp, self.op, (*values, *first, *second))
        split = len(values) + len(first)
        return wide[: len(values)], wide[len(values) : split], wide[split:]

    def widens_rules(self) -> bool:
        """Tell whether rules compute in 32 bits or more."""
        return self.op.widen

    def _fit(self, fit: Callable[..., Array], value: Array, shape: Any, position: int) -> Array:
        try:
            return fit(value, shape)
        except (ValueError, RuntimeError) as error:
            name = self.op.parameters.name_at(position)
            raise ValueError(
                f"{self.op.name}: the rule for {name!r} gave shape {tuple(value.shape)}, "
                f"which does not fit {shape}"
            ) from error


def chain(xp: Namespace, seed: Array, partial: Any) -> Array:
    """Multiply a tangent or a cotangent by a partial derivative, where an exact zero wins."""
    if type(partial) in (int, float) and 0 < abs(partial) < 1e30:
        return seed if partial == 1 else seed * partial
    assert is_array(partial) or is_scalar(partial), "a partial must be an array or a number"
    return xp._chain(seed, partial)
