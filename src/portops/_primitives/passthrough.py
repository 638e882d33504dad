"""Ops that only arrange calls to other ops."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from portops._core.arguments import name_op_in
from portops._core.backend import (
    Backend,
    common_backend,
    is_array,
    is_scalar,
)
from portops._core.define import Forward
from portops._core.op import Op, P, R


class Passthrough(Op[P, R]):
    """An op whose forward is handed the caller's own tracers, or lists of them.

    Unlike a composite's, it can therefore return views that follow their writes.
    """

    def __init__(self, forward: Forward[P, R]) -> None:
        super().__init__(forward, composite=True, widen=False, fusible=False)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        given = self.parameters.bind(*args, **kwargs)
        try:
            return self.forward(self._backend_for(given).namespace, *args, **kwargs)
        except (TypeError, ValueError, IndexError) as error:
            name_op_in(error, self, given)
            raise

    def _backend_for(self, given: tuple[Any, ...]) -> Backend:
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
        return common_backend(arrays)

    def shortcut(self, backend: Backend) -> Callable[..., Any]:
        return partial(self.forward, backend.eager)


def passthrough(forward: Forward[P, R]) -> Passthrough[P, R]:
    """Define an op whose first parameter is an array, a list named ``arrays``, or ``*arrays``."""
    return Passthrough(forward)
