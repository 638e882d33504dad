"""The way from NumPy's functions, and from ndarray's methods, to `portops._numpy`."""

from __future__ import annotations

from typing import Any

import numpy as np

from portops._core.shelter import imported

_NDARRAY_NAMES = frozenset(name for name in dir(np.ndarray) if not name.startswith("_"))


def _layer() -> Any:
    return imported("portops._numpy")


def settable(name: str) -> property:
    """Return an attribute of ndarray that may be assigned to."""
    return property(
        lambda self: _layer().attribute(self, name),
        lambda self, value: _layer().assign(self, name, value),
    )


class LikeNdarray:
    """Gives a traced array the behaviour that NumPy's have beyond the standard."""

    __slots__ = ()
    __array_priority__ = 1000

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return _layer().call_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _layer().call_function(function, args, kwargs, self)

    def __getattr__(self, name: str) -> Any:
        if name in _NDARRAY_NAMES:
            return _layer().attribute(self, name)
        hint = "; for x.at[i].set(v), write x[i] = v" if name == "at" else ""
        raise AttributeError(f"a traced array has no attribute {name!r}{hint}")

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *_layer().attribute_names()})

    def __round__(self, digits: int | None = None) -> Any:
        rounded: Any = np.round(self, digits or 0)
        return int(rounded) if digits is None else rounded

    def __divmod__(self, other: Any) -> Any:
        return self.__array_ufunc__(np.divmod, "__call__", self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return self.__array_ufunc__(np.divmod, "__call__", other, self)
