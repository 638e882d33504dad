"""An adapter: one of NumPy's functions, with its signature, written with ops.

Its annotations say how each argument is converted before its body runs. `Array` makes a tracer of
whatever NumPy takes for an array, and the aliases below name the other conversions. A parameter
with any other annotation is a setting, such as an axis: a tracer there is replaced by its value,
which raises if a transform is following it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial, update_wrapper
from inspect import CO_VARARGS, CO_VARKEYWORDS
from typing import Any, TypeAlias

import numpy as np

from portops._core import Array
from portops._core.dtypes import PYTHON_SCALARS
from portops._core.tracer import Tracer
from portops._core.uses import Use, writing_into_numpy
from portops._numpy.arrays import as_array, as_floats, as_indices, as_operand, cast, plain

#: Like `Array`, but a Python number stays one, and so has no say in the dtype.
Operand: TypeAlias = Any
#: An array, in float64 if it held integers or booleans.
Floats: TypeAlias = Any
#: An array of indices, or a mask. It may be NumPy's beside a GPU's arrays.
Indices: TypeAlias = Any
#: A sequence of arrays, as a list.
Arrays: TypeAlias = Any
#: An array that is written to, and so must be a tracer.
Written: TypeAlias = Any
#: Where the result is written. `Adapter` does the writing, so the body can ignore it.
Out: TypeAlias = Any
#: Passed on as it was given.
Raw: TypeAlias = Any
#: "C", "F", "A" or "K". It is checked, but changes no value, since a tracer has no memory layout.
Layout: TypeAlias = Any
#: An option that the body may ignore, since it is only a permission or a choice of algorithm.
Leeway: TypeAlias = Any

#: By their names under `numpy`, such as "sum" and "linalg.norm".
ADAPTERS: dict[str, Adapter] = {}


def _layout(order: Any) -> Any:
    if order is not None and str(order).upper() not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A' or 'K', got {order!r}")
    return order


def _as_written(name: str, value: Any) -> Array:
    """Return an argument that the function `name` writes to, or raise if it is no tracer."""
    if type(value) is not Tracer:
        use = writing_into_numpy(name)
        raise TypeError(f"{use.what} cannot be traced: {use.instead}")
    return value


def _setting(use: Use, value: Any) -> Any:
    if value is None or type(value) in PYTHON_SCALARS:
        return value
    value = plain(value, use, on_host=True)
    is_number = isinstance(value, (np.ndarray, np.generic)) and not value.ndim
    return value.item() if is_number else value


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "Array": as_array,
    "Operand": as_operand,
    "Floats": as_floats,
    "Indices": as_indices,
    "Arrays": lambda values: [as_array(each) for each in values],
    "Layout": _layout,
    **dict.fromkeys(("Raw", "Leeway"), lambda value: value),
}


def store(out: Array, result: Array, casting: Any = "same_kind") -> Array:
    """Write a result into `out`, and return that."""
    if result.shape != out.shape:
        raise ValueError(f"out has shape {out.shape}, but the result has {result.shape}")
    out._write(cast(result, out.dtype, casting))
    return out


class Adapter:
    """Converts the arguments of a function, calls it, and writes its result to ``out=``."""

    def __init__(self, function: Any, name: str, *, creates: bool, gives_scalars: bool) -> None:
        update_wrapper(self, function, updated=())
        self.function, self.name = function, name
        #: Whether `portops.numpy` runs it inside a transform even if it is given no tracer.
        self.creates = creates
        #: Whether NumPy gives a 0-d result as a scalar.
        self.gives_scalars = gives_scalars

    def _converter(self, name: str) -> Callable[[Any], Any]:
        kind, _, optional = self.function.__annotations__[name].partition(" | ")
        if kind in ("Written", "Out"):
            convert, optional = partial(_as_written, f"numpy.{self.name}"), kind == "Out"
        elif (convert := _CONVERTERS.get(kind)) is None:  # type: ignore[assignment]
            instead = "it must be a constant, such as a Python number"
            return partial(_setting, Use(f"the argument {name} of numpy.{self.name}", instead))
        return (lambda value: None if value is None else convert(value)) if optional else convert

    @cached_property
    def _converters(self) -> tuple[list[Any], Any, dict[str, Any], int]:
        """The converters by position, for ``*args`` and by name; and the position of `out`."""
        code = self.function.__code__
        count = code.co_argcount + code.co_kwonlyargcount
        named = {name: self._converter(name) for name in code.co_varnames[:count]}
        positional = code.co_varnames[: code.co_argcount]
        further = self._converter(code.co_varnames[count]) if code.co_flags & CO_VARARGS else None
        out_at = positional.index("out") if "out" in positional else 2**31
        return [named[name] for name in positional], further, named, out_at

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        positional, further, named, out_at = self._converters
        given = [convert(value) for convert, value in zip(positional, args, strict=False)]
        if rest := args[len(positional) :]:
            given += map(further, rest) if further else rest
        for key, value in kwargs.items():
            if key in named:
                kwargs[key] = named[key](value)
            elif not self.function.__code__.co_flags & CO_VARKEYWORDS:
                raise TypeError(f"numpy.{self.name} takes no keyword {key!r} for traced arrays")
        result = self.function(*given, **kwargs)
        out = (
            given[out_at] if out_at < len(given) else kwargs.get("out") if "out" in named else None
        )
        return result if out is None else store(out, result)


def adapts(
    *names: str, within: str = "", creates: bool = False, gives_scalars: bool = True
) -> Callable[[Callable[..., Any]], Adapter]:
    """Return a decorator that registers a function as the adapter of NumPy's of the same name.

    `names` are NumPy's other names for it, and `within` is a prefix such as ``"linalg."``.
    """

    def register(function: Callable[..., Any]) -> Adapter:
        name = within + function.__name__
        adapter = Adapter(function, name, creates=creates, gives_scalars=gives_scalars)
        ADAPTERS.update(dict.fromkeys((name, *[within + each for each in names]), adapter))
        return adapter

    return register


adapter = adapts()
#: For a function whose results are arrays even if they have no axes.
array_adapter = adapts(gives_scalars=False)
#: For a function that makes arrays, and so must give tracers even if it is given none.
creation = adapts(creates=True, gives_scalars=False)
