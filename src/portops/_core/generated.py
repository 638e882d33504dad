"""Python functions that are written at run time, where a loop over a table would be too slow."""

from __future__ import annotations

from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any


@lru_cache(maxsize=1024)
def code_of(definition: str) -> CodeType:
    """Compile the text of one ``def``."""
    scope: dict[str, Any] = {}
    exec(compile(definition, "<portops>", "exec"), {}, scope)
    return scope.popitem()[1].__code__


class Source:
    """The `lines` of a function's body, and the objects that they name."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._scope: dict[str, Any] = {"__name__": __name__, "__builtins__": __builtins__}

    def constant(self, value: Any) -> str:
        """Return a name for `value`."""
        self._scope[name := f"c{len(self._scope)}"] = value
        return name

    def function(self, parameters: str) -> FunctionType:
        """Return the lines as a function."""
        definition = "\n    ".join([f"def generated({parameters}):", *self.lines])
        return FunctionType(code_of(definition), self._scope)
