"""An op's VJP rules as an operation, and what must be kept from the forward pass to run it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from portops._core.backend import is_array
from portops._core.derivatives import Positions, Rules
from portops._core.dtypes import Spec
from portops._core.keys import is_constant
from portops._core.namespace import Namespace
from portops._core.operation import Operation
from portops._core.signature import Values


class Pullback(Rules):
    """An op's VJP rules, as one operation on its results' cotangents and on what was retained.

    It returns the cotangents of the arguments at `positions`. None is zero, in and out.
    """

    def __init__(self, op: Operation, moving: Positions, values: int, results: int) -> None:
        """`values` and `results` are the op's counts of each. `moving` are those differentiated."""
        self.positions = positions = op.derivatives.varying(moving)
        rules = functools.partial(op.derivatives.transposed, self.positions, results)
        super().__init__(op, rules, lambda flat: [flat[2 * results + at] for at in positions])
        kept, keeps_out = op.derivatives.needs(self.positions, values)
        #: Where the values stand that are retained, and have no derivative.
        self.constants = tuple(kept.difference(moving))
        self._unneeded = [results + at for at in range(values) if at not in kept]
        self._unneeded += [] if keeps_out else range(results)

    def retain(self, values: Sequence[Any], outs: Values) -> Values:
        """Return ``(*outs, *values)``, with a `Spec` for each array that no rule names."""
        retained = [*outs, *values]
        for index in self._unneeded:
            if is_array(value := retained[index]):
                retained[index] = Spec(tuple(value.shape), value.dtype)
        return tuple(retained)


class BoundPullback(Rules):
    """A pullback for the calls with one key. It stores the constants once, not at each call."""

    def __init__(self, pullback: Pullback, values: Sequence[Any], outs: Values) -> None:
        retained, count = pullback.retain(values, outs), len(outs)
        self.positions = pullback.positions
        self.constants = tuple([at for at in pullback.constants if is_array(values[at])])
        self._varying = varying = [at for at, x in enumerate(retained) if not is_constant(x)]
        template = [None if at in varying else x for at, x in enumerate(retained)]

        def rules(xp: Namespace, *given: Any) -> Values:
            filled = template.copy()
            for index, at in enumerate(varying, count):
                filled[at] = given[index]
            return pullback.function(xp, *given[:count], *filled)

        likes = [Spec(tuple(values[at].shape), values[at].dtype) for at in self.positions]
        super().__init__(pullback, rules, lambda given: likes)

    def retain(self, values: Sequence[Any], outs: Values) -> Values:
        """Return the arrays and the floats that the rules need."""
        return tuple(map((*outs, *values).__getitem__, self._varying)) if self._varying else ()
