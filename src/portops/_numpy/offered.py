"""What `portops.numpy` has under each of NumPy's names."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial, reduce, wraps
from typing import Any

import numpy as np

from portops._core.selection import Selection
from portops._core.trace import ACTIVE
from portops._core.tracer import Tracer
from portops._core.uses import Use
from portops._numpy import ufuncs
from portops._numpy.adapter import ADAPTERS, Adapter
from portops._numpy.arrays import inside, moved_here
from portops._numpy.catalogue import REFUSED
from portops._numpy.dispatch import call_adapter, on_constants, run
from portops._numpy.joining import row_or_columns


def _is_traced(*values: Any) -> bool:
    """Tell whether a transform is running, and `values` hold a tracer, if only in a list."""
    found = (isinstance(each, (Tracer, Selection)) for each in inside(values))
    return ACTIVE.get() is not None and any(found)


def _function(adapter: Adapter, original: Callable[..., Any]) -> Callable[..., Any]:
    implementation = getattr(original, "_implementation", original)

    @wraps(original, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        if ACTIVE.get() is None or not (adapter.creates or _is_traced(*args, *kwargs.values())):
            return original(*args, **kwargs)
        like = kwargs.pop("like", None) if adapter.creates else None
        return call_adapter(adapter, implementation, args, kwargs, like)

    return function


class _Ufunc:
    """Wraps one of NumPy's ufuncs, so that it also takes lists of tracers."""

    def __init__(self, ufunc: Any) -> None:
        self._ufunc, self.__doc__ = ufunc, ufunc.__doc__

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ufunc

    def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        if ACTIVE.get() is not None:  # the indices of `at` may be a tuple, and are no array
            args = tuple(
                [
                    call_adapter(ADAPTERS["asarray"], np.asarray, (x,), {})
                    if type(x) in (list, tuple) and (method, at) != ("at", 1) and _is_traced(x)
                    else x
                    for at, x in enumerate(args)
                ]
            )
        return getattr(self._ufunc, method)(*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call("__call__", *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return partial(self._call, name) if name in ufuncs.METHODS else getattr(self._ufunc, name)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._ufunc

    def __hash__(self) -> int:
        return hash(self._ufunc)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return offered, (self._ufunc.__name__,)

    def __repr__(self) -> str:
        return repr(self._ufunc)


class _Indexer:
    """``r_``, ``c_``, ``mgrid`` or ``ogrid``, which make arrays as creation functions do."""

    def __init__(self, name: str) -> None:
        self._name, self._original = name, getattr(np, name)

    def _make(self, key: Any) -> Any:
        if self._name in ("r_", "c_") and _is_traced(key):
            return row_or_columns(self._name, key if type(key) is tuple else (key,))
        made = self._original[key]
        return (
            type(made)(map(moved_here, made)) if type(made) in (tuple, list) else moved_here(made)
        )

    def __getitem__(self, key: Any) -> Any:
        if ACTIVE.get() is None:
            return self._original[key]
        return run(self._make, self._original.__getitem__, (key,), {})


def _refusing(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        return on_constants(original, Use(f"numpy.{name}", REFUSED[name]), args, kwargs)

    return function


@cache
def offered(name: str) -> Any:
    """Return what stands for a name under `numpy`, such as "sum" or "linalg.norm"."""
    original: Any = reduce(getattr, name.split("."), np)
    if isinstance(original, np.ufunc):
        if name != original.__name__:
            return offered(original.__name__)
        return _Ufunc(original) if ufuncs.is_adapted(original) else original
    if name in ("r_", "c_", "mgrid", "ogrid"):
        return _Indexer(name)
    if name not in ADAPTERS and name not in REFUSED:
        return original
    function = _refusing(name, original) if name in REFUSED else _function(ADAPTERS[name], original)
    function.__module__, _, function.__qualname__ = f"portops.numpy.{name}".rpartition(".")
    return function


def fill(namespace: dict[str, Any], original: Any) -> None:
    """Copy the names of a module of NumPy's into `namespace`. Its lazy imports stay lazy."""
    prefix = f"{original.__name__}.".removeprefix("numpy.")
    names = [x for x in original.__all__ if x in vars(original) and x not in namespace]
    namespace.update({name: offered(prefix + name) for name in names})

    def deferred(name: str) -> Any:
        return namespace.setdefault(name, getattr(original, name))

    namespace.update(
        __all__=list(original.__all__), __getattr__=deferred, __dir__=partial(dir, original)
    )
