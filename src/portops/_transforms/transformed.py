"""What a transform returns."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, Self

from portops._core.pickling import by_name_or_value


class Transformed(partial[Any]):
    """``run(f, *options, ...)`` under the name of `f`. Unlike a closure, it can be pickled."""

    def __new__(cls, run: Callable[..., Any], f: Callable[..., Any], /, *options: Any) -> Self:
        self = super().__new__(cls, run, f, *options)
        update_wrapper(self, f, updated=())
        return self

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return by_name_or_value(self, (Transformed, (self.func, *self.args)))

    def __deepcopy__(self, memo: object = None) -> Self:
        return self  # as a function is

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        return f"<portops {self.func.__name__.lstrip('_')} of {self.args[0]!r}>"
