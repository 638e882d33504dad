"""Elementwise ops whose partial derivatives come from one call, as they share most of the work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add
from typing import Any, cast

from portops._core import Array, Namespace
from portops._core.builtin import builtin
from portops._core.define import MakesElementwise
from portops._core.derivatives import Derivatives, Positions
from portops._core.kinds import Elementwise
from portops._core.results import list_outputs
from portops._core.signature import Rule, Values
from portops._ops.special.incomplete.taylor import Powers, raised

#: Given the op's arguments, names the op for derivatives, its `Form`, and the results' orders.
Describe = Callable[..., tuple[str, Any, Sequence[Powers] | None]]


class _Together(Derivatives):
    """Derivative rules that find all the partial derivatives in one call of another op."""

    op: _Op

    def rule(self, table: dict[str, Rule], position: int) -> Rule:
        raise AssertionError("the rules are not separate")

    def needs(self, positions: Positions, count: int) -> tuple[set[int], bool]:
        return set(range(count)), False

    def _partials(self, xp: Namespace, positions: Positions, values: Values) -> list[list[Array]]:
        """Return, for each position, the derivative of each result."""
        name, form, orders = self.op.describe(*values)
        orders = orders or [(0,) * len(values)]
        rows = [[raised(each, at) for each in orders] for at in positions]
        wanted = tuple(sorted({each for row in rows for each in row}))
        results = list_outputs(getattr(xp, name)(*values[: len(orders[0])], form, wanted))
        return [[results[wanted.index(each)] for each in row] for row in rows]

    def vjp_shares(
        self, xp: Namespace, positions: Positions, g: Any, values: Values, out: Any
    ) -> list[Any]:
        rows = self._partials(xp, positions, values)
        return [reduce(add, map(xp.chain, list_outputs(g), row)) for row in rows]

    def jvp_shares(
        self, xp: Namespace, positions: Positions, tangents: Values, values: Values, out: Any
    ) -> list[Any]:
        rows = zip(tangents, self._partials(xp, positions, values), strict=True)
        return [tuple(map(partial(xp.chain, tangent), row)) for tangent, row in rows]


class _Op(Elementwise[..., Any]):
    derivatives_type = _Together
    describe: Describe


def with_derivatives(describe: Describe) -> MakesElementwise:
    """Define a built-in op that is a tail, or some of its derivatives. The arrays come first."""

    def define(forward: Callable[..., Any]) -> _Op:
        op = _Op(forward, accepts="real floating", lift_scalars=True)
        op.describe = describe
        return builtin(op)

    return cast(MakesElementwise, define)
