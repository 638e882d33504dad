"""Ops that only arrange calls to other ops."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Concatenate

from portops._core.backend import BY_TYPE, Backend, common_backend, is_array, is_scalar
from portops._core.config import SETTINGS
from portops._core.keys import is_constant
from portops._core.namespace import Namespace
from portops._core.op import Op, P, R
from portops._core.plan import Plan
from portops._core.results import lifted
from portops._core.signature import Values
from portops._core.trace import ACTIVE
from portops._core.tree import flatten


def _is_plain_array(value: Any) -> bool:
    return bool(BY_TYPE.get(type(value))) and bool(value.ndim) and value.dtype.isnative


class Arrangement(Op[P, R]):
    """A composite whose forward is handed the caller's own tracers, or lists of them.

    It can therefore return views that follow their writes. Its first parameter is an array, a
    list named ``arrays``, or ``*arrays``.
    """

    def __init__(self, forward: Callable[Concatenate[Namespace, P], R], *, view: bool) -> None:
        super().__init__(forward, composite=True, widen=False, fusible=False, view=view)

    def plan_call(self, given: Values) -> Plan:
        backend = common_backend(self._arrays_among(given))
        arranged = partial(self.evaluate, backend.namespace)
        if SETTINGS.get().staging:
            return Plan(lambda *values: arranged(*lifted(values)))
        if not all(BY_TYPE.get(type(x)) for x in flatten(given)[0] if hasattr(x, "dtype")):
            return Plan(arranged)
        if not (backend.target or backend.name in self.stand_ins):
            return Plan(arranged)
        plain = self.plan(backend, given)
        # Inside a transform, what it creates must be a tracer even if it was given none.
        return Plan(lambda *values: (plain.run if ACTIVE.get() is None else arranged)(*values))

    def _arrays_among(self, given: Values) -> Values:
        if self.parameters.variadic:
            name, arrays = "each argument", given[len(self.parameters.names) :]
        elif self.parameters.names[0] == "arrays":
            if not isinstance(given[0], (tuple, list)):
                raise TypeError(f"arrays must be a tuple or a list, got {type(given[0]).__name__}")
            name, arrays = "each of arrays", tuple(each for each in given[0] if not is_scalar(each))
        else:
            name, arrays = self.parameters.names[0], given[:1]
        for each in arrays:
            if not is_array(each):
                raise TypeError(f"{name} must be an array, got {type(each).__name__}")
        return arrays

    def may_compile(self, backend: Backend, values: Values) -> bool:
        leaves = [
            x for value in values for x in (value if type(value) in (list, tuple) else [value])
        ]
        return backend.name not in self.stand_ins and all(
            _is_plain_array(leaf) or type(leaf) is float or is_constant(leaf) for leaf in leaves
        )

    def in_forward(self, backend: Backend) -> Callable[..., Any]:
        self.used = True
        return partial(self.own_function(backend) or self.forward, backend.eager)
