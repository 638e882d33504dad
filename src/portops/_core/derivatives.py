"""An op's derivative rules, and the one place that undoes broadcasting and casts around them.

Cotangents inside portops are plain transposes. `vjp` conjugates them on the way in and out.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from portops._core.arguments import needs_promotion, promote
from portops._core.backend import Backend, device_of, is_array, is_scalar
from portops._core.dtypes import Array
from portops._core.namespace import Namespace
from portops._core.operation import Derived, Operation, Tier
from portops._core.results import list_outputs
from portops._core.shelter import imported
from portops._core.signature import Rule, Values

if TYPE_CHECKING:
    from portops._core.op import Op

F = TypeVar("F", bound=Callable[..., Any])
Positions = tuple[int, ...]


class ModeNotOfferedError(NotImplementedError):
    """A foreign routine has no rule at all for forward mode, or for reverse mode."""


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

    #: Whether a library's own autodiff of the forward gives just what the rules do. If this is
    #: None, it does so for the built-in primitives that are linear or have no derivative.
    same_as_library: bool | None = None
    #: Whether a library's own autodiff should see the result as a constant, not as of slope zero.
    detached = False
    #: The error's message for a missing rule, in place of the usual one.
    missing: str | None = None
    #: Whether the VJP rules get None, rather than zeros, for a result that nothing used.
    sees_unused = False

    def __init__(self, op: Op[..., Any]) -> None:
        self.op = op
        self.vjps: dict[str, Rule] = {}
        self.jvps: dict[str, Rule] = {}
        self.constant: set[str] = set()

    def declare(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Check that `names` are parameters, and mark them as taking arrays."""
        if not names or not all(isinstance(name, str) for name in names):
            raise TypeError(f"{self.op.name}: name the arguments of the rule, as in defvjp('x')")
        if self.op.tier is Tier.COMPOSITE:
            raise TypeError(f"{self.op.name}: a composite op takes its rules from its forward")
        slots = [self.op.parameters.slot(name) for name in names]
        self.op.operands.update(slot for slot in slots if isinstance(slot, int))
        self.op.definition_changed()
        return names

    def add(self, table: dict[str, Rule], names: tuple[str, ...], function: F) -> F:
        """Enter a function of a tangent or a cotangent as a rule, and return it."""
        self.enter(table, names, Rule(function, self.op.parameters, 1))
        return function

    def enter(self, table: dict[str, Rule], names: tuple[str, ...], rule: Rule) -> None:
        """Make `rule` that of the named arguments, in `vjps` or `jvps`."""
        if not table.keys().isdisjoint(self.declare(names)):
            self.same_as_library = False  # that held for the rule being replaced
        table.update(dict.fromkeys(names, rule))

    def functions(self) -> list[Callable[..., Any]]:
        """Return the functions that were given as rules."""
        return [rule.function for table in (self.vjps, self.jvps) for rule in table.values()]

    def varying(self, positions: Sequence[int]) -> Positions:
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
            lacks = self.missing or f"the op {self.op.name} has no {kind} rule for {name!r}"
            is_by_design = self.op.is_foreign and not table
            raise (ModeNotOfferedError if is_by_design else NotImplementedError)(lacks)
        return table[name]

    def needs(self, positions: Positions, count: int) -> tuple[set[int], bool]:
        """Return which of `count` values the VJPs of `positions` name, and if they name `out`."""
        # A missing rule is an error only if the backward pass gets this far.
        names = {self.op.parameters.name_at(position) for position in positions}
        rules = [self.vjps[name] for name in names if name in self.vjps]
        slots = [range(count)[slot] for rule in rules for slot in rule.needs]
        kept = {at for slot in slots for at in (slot if isinstance(slot, range) else [slot])}
        return kept, any(rule.needs_out for rule in rules)

    def push(
        self, backend: Backend, positions: Positions, tangents: Values, outs: Values, values: Values
    ) -> Values:
        """Return the tangents of `outs`, given those of the arguments at `positions`."""
        rules = self.op.derived(_linearized, positions, len(outs))
        return rules.apply(backend, tangents + outs + values)

    def transposed(self, positions: Positions, count: int, xp: Namespace, *flat: Any) -> Values:
        """Return the cotangents of the arguments at `positions`. This is the body of a `Pullback`.

        `flat` has the cotangents of the op's `count` results, those results, and then its values.
        It is one function so that it can become one kernel.
        """
        values = flat[2 * count :]
        wide, cotangents, outs = self._widened(xp, values, flat[:count], flat[count : 2 * count])
        if count > 1 and not self.sees_unused:
            device = device_of(next(g for g in cotangents if g is not None))
            cotangents = tuple(
                xp.zeros(out.shape, dtype=out.dtype, device=device) if g is None else g
                for g, out in zip(cotangents, outs, strict=True)
            )
        g, out = (cotangents, outs) if count > 1 else (cotangents[0], outs[0])
        results = []
        shares = self.vjp_shares(xp, positions, g, wide, out)
        for position, result in zip(positions, shares, strict=True):
            primal = values[position]
            if result is not None:
                if result.shape != primal.shape:
                    result = self._fit(
                        functools.partial(unbroadcast, xp), result, tuple(primal.shape), position
                    )
                if result.dtype is not primal.dtype:
                    result = cast_to(xp, result, primal.dtype)
            results.append(result)
        return tuple(results)

    def linearized(self, positions: Positions, count: int, xp: Namespace, *flat: Any) -> Values:
        """Do the work of `push`. `flat` has the tangents, the `count` results and the values."""
        split = len(positions)
        outs, values = flat[split : split + count], flat[split + count :]
        wide, tangents, wide_outs = self._widened(xp, values, flat[:split], outs)
        totals: list[Any] = [None] * count
        out = wide_outs if count > 1 else wide_outs[0]
        for shares in self.jvp_shares(xp, positions, tangents, wide, out):
            for index, share in enumerate(list_outputs(shares)):
                if share is not None:
                    totals[index] = share if totals[index] is None else totals[index] + share
        for index, (total, primal) in enumerate(zip(totals, outs, strict=True)):
            if total is not None:
                if total.shape != primal.shape:
                    total = self._fit(xp.broadcast_to, total, tuple(primal.shape), positions[0])
                totals[index] = cast_to(xp, total, primal.dtype)
        return tuple(totals)

    def vjp_shares(
        self, xp: Namespace, positions: Positions, g: Any, values: Values, out: Any
    ) -> list[Any]:
        """Run the VJP rules. Each result may still have the broadcast shape, and a wider dtype."""
        return [self.rule(self.vjps, at)((g,), xp, values, out, at) for at in positions]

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
        """Bring the op's values, and two more groups of arrays, to the precision of its rules."""
        flat = values + first + second
        if not (self.widens_rules() and needs_promotion(self.op, xp._backend, flat)):
            return values, first, second
        wide, _ = promote(xp, self.op, flat)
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


class Rules(Derived):
    """An op's VJP rules or its JVP rules. ``likes(values)`` is what its results are shaped like."""

    def __init__(
        self,
        origin: Operation,
        function: Callable[..., Any],
        likes: Callable[[Values], Sequence[Any]],
    ) -> None:
        super().__init__(origin.name, function, origin)
        self.likes, self.nan_advice, self.hides_transforms = likes, origin.nan_advice, True
        self._is_of_foreign: bool = origin.is_foreign or getattr(origin, "_is_of_foreign", False)

    def under(self, trace: Any, backend: Backend, values: Values) -> Any:
        if self._is_of_foreign:
            return imported("portops._core.foreign").under(self, trace, backend, values)
        return super().under(trace, backend, values)


def _linearized(op: Operation, positions: Positions, count: int) -> Rules:
    function = functools.partial(op.derivatives.linearized, positions, count)
    return Rules(op, function, lambda values: values[len(positions) :][:count])


def times_partial(xp: Namespace, seed: Array, partial: Any) -> Array:
    """Multiply a tangent or a cotangent by a partial derivative, where an exact zero wins."""
    if type(partial) in (int, float) and 0 < abs(partial) < 1e30:
        return seed if partial == 1 else seed * partial
    assert is_array(partial) or is_scalar(partial), "a partial must be an array or a number"
    return xp.chain(seed, partial)
