"""An op's parameters, and the rules that ask for them by name.

A call is bound to one flat tuple of values: the named parameters in order, then any ``*args``.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import lru_cache
from operator import itemgetter
from types import CodeType, FunctionType, ModuleType
from typing import Any

from portops._core.cache import cached_property

Values = tuple[Any, ...]


def parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    """Return the names of the parameters that can be given by position."""
    if type(function) is FunctionType and not hasattr(function, "__wrapped__"):
        return function.__code__.co_varnames[: function.__code__.co_argcount]
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a built-in that does not say
        return ()
    return tuple(each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD)


@lru_cache(maxsize=1024)
def _function_from(source: str) -> Callable[..., Any]:
    return eval(source, {"__name__": __name__})


class Signature:
    """The parameters of a forward, less its first, `xp`."""

    def __init__(self, forward: Callable[..., Any], op_name: str) -> None:
        # Read from the code object: `inspect` is too slow to run for every op at import.
        self._function = inspect.unwrap(forward)
        self._op_name = op_name
        code = self._function.__code__
        if code.co_varnames[: min(code.co_argcount, 1)] != ("xp",):
            raise TypeError(f"{op_name}: the first parameter of a forward must be named xp")
        if code.co_flags & inspect.CO_VARKEYWORDS:
            raise TypeError(f"{op_name}: a forward must name its parameters, not take **kwargs")
        end = code.co_argcount + code.co_kwonlyargcount
        self.names: tuple[str, ...] = code.co_varnames[1:end]
        self.positional = code.co_argcount - 1
        self.positional_only = max(code.co_posonlyargcount - 1, 0)
        self.keywords = self.names[self.positional :]
        self.variadic = code.co_varnames[end] if code.co_flags & inspect.CO_VARARGS else None

    @property
    def declaration(self) -> str:
        """The parameters as a ``def`` would have them, less their defaults."""
        rest = [f"*{self.variadic}"] if self.variadic else ["*"] * bool(self.keywords)
        parameters = list(self.names[: self.positional])
        parameters.insert(self.positional_only, "/")
        return ", ".join([*parameters, *rest, *self.keywords])

    @property
    def listed(self) -> str:
        """The source of the flat tuple of values, less its brackets."""
        rest = [f"*{self.variadic}"] if self.variadic else []
        return "".join(f"{name}, " for name in (*self.names, *rest))

    def with_defaults(self, function: FunctionType) -> FunctionType:
        """Give the forward's defaults, and the op's name, to a function with this `declaration`."""
        function.__defaults__ = self._function.__defaults__
        function.__kwdefaults__ = self._function.__kwdefaults__
        function.__qualname__ = self._op_name
        return function

    @cached_property
    def call(self) -> Callable[..., Any]:
        """``call(function, xp, *values)`` calls a function that has the forward's signature."""
        rest = [f"*{self.variadic}"] if self.variadic else []
        passed = [*self.names[: self.positional], *rest, *[f"{x}={x}" for x in self.keywords]]
        return _function_from(
            f"lambda _function, xp, {self.listed}: _function(xp, {', '.join(passed)})"
        )

    def name_at(self, position: int) -> str:
        """Return the name of the parameter that holds ``values[position]``."""
        return self.names[position] if position < len(self.names) else str(self.variadic)

    def slot(self, name: str) -> int | slice:
        """Return where the parameter `name` stands among the values."""
        if name == self.variadic:
            return slice(len(self.names), None)
        if name not in self.names:
            known = ", ".join(filter(None, (*self.names, self.variadic)))
            raise TypeError(f"{self._op_name} has no parameter {name!r}; it has {known}")
        return self.names.index(name)


def _shape_getter(slot: int | slice) -> Callable[[Values], Any]:
    if isinstance(slot, slice):
        return lambda values: tuple([tuple(getattr(each, "shape", ())) for each in values[slot]])
    return lambda values: tuple(getattr(values[slot], "shape", ()))


class Rule:
    """A function whose parameter names say which of an op's values it needs.

    Besides the op's parameters it may name ``xp``, ``out``, ``<parameter>_shape`` (which keeps
    no data alive) and, for a ``*args`` parameter, the ``position`` within it.
    """

    def __init__(self, function: Callable[..., Any], signature: Signature, given: int) -> None:
        """The function's first `given` parameters, such as a cotangent, are passed by position."""
        names = parameter_names(function)
        if len(names) < given:
            raise TypeError(f"{function.__name__} must take the tangent or cotangent first")
        self.function = function
        self.needs_out = "out" in names[given:]
        self.needs: list[int | slice] = []
        self._signature = signature
        # Each getter reads from ``(*values, xp, out, position)``.
        self._getters = [self._getter(name) for name in names[given:]]

    @cached_property
    def is_self_contained(self) -> bool:
        """Whether its function reads no closure, and no global but modules."""
        function = self.function
        if type(function) is not FunctionType or function.__closure__:
            return False
        code, scope = function.__code__, function.__globals__
        nested = any(isinstance(each, CodeType) for each in code.co_consts)
        return not nested and all(type(scope[x]) is ModuleType for x in code.co_names if x in scope)

    def _getter(self, name: str) -> Callable[[Values], Any]:
        signature = self._signature
        if name not in (*signature.names, signature.variadic):
            if name in ("xp", "out") or (name == "position" and signature.variadic):
                return itemgetter({"xp": -3, "out": -2, "position": -1}[name])
            if name.endswith("_shape"):
                return _shape_getter(self._slot(name.removesuffix("_shape")))
        slot = self._slot(name)
        self.needs.append(signature.slot(name))
        return itemgetter(slot)

    def _slot(self, name: str) -> int | slice:
        slot = self._signature.slot(name)
        return slice(slot.start, -3) if isinstance(slot, slice) else slot

    def __call__(self, given: Values, xp: Any, values: Values, out: Any, position: int = 0) -> Any:
        known = (*values, xp, out, position - len(self._signature.names))
        arguments = list(given)
        for get in self._getters:
            arguments.append(get(known))
        return self.function(*arguments)
