"""Sends a call of one of NumPy's functions to its adapter.

Where there is none, or it refuses, NumPy's `original` function runs instead, provided that no
transform is following an argument.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from operator import attrgetter
from typing import Any

import numpy as np

from portops._core import Array, device_of, is_array
from portops._core.backend import backend_named, backend_of
from portops._core.results import map_outputs
from portops._core.selection import Selection, elementwise
from portops._core.trace import ACTIVE, Box
from portops._core.tracer import Tracer, as_numpy_gives, unwrap
from portops._core.uses import Use, writing_into_numpy
from portops._numpy import selections, ufuncs
from portops._numpy.adapter import ADAPTERS, Adapter
from portops._numpy.arrays import SITE, Home, inside, plain
from portops._numpy.catalogue import NO_ADAPTER, REFUSED

Args = Sequence[Any]
Kwargs = dict[str, Any]


@cache
def _names() -> dict[Any, str]:
    """Return the name of each of this NumPy's functions that is adapted or refused."""
    found = {}
    for name in (*REFUSED, *ADAPTERS):
        with suppress(AttributeError):  # another version has it
            found[attrgetter(name)(np)] = name
    return found


def _site_of(values: Sequence[Any]) -> Home:
    """Return the library and the device on which a call with these arguments runs.

    An array of a library other than NumPy decides. Failing that, a tracer means NumPy, and with
    no tracer the running transform's arguments decide.
    """
    on_host = False
    for value in values:
        if type(value) is np.ndarray:
            continue
        if (backend := backend_of(value)) is not None and not backend.on_host:
            return Home(backend, device_of(value))
        on_host = on_host or isinstance(value, Tracer)
    if not on_host and (trace := ACTIVE.get()) is not None and trace.site is not None:
        return Home(*trace.site)
    return Home(backend_named("numpy"), "cpu")


def on_constants(function: Callable[..., Any], use: Use, args: Args, kwargs: Kwargs) -> Any:
    """Run NumPy's own function, which raises `use` if a transform is following an argument."""
    return function(*plain(list(args), use), **{key: plain(x, use) for key, x in kwargs.items()})


def _is_constant(value: Any) -> bool:
    """Tell whether an argument can be handed to NumPy as a plain value."""
    if isinstance(held := unwrap(value), Box):
        return held._weak or (held.trace is held.trace.stage and held.is_known())
    return type(held) is not Selection


def _scalar_if_0d(given: Sequence[Any], result: Array) -> Any:
    """Make a new 0-d result act as the scalar that NumPy would give."""
    if type(result) is not Tracer or result._value.shape or any(result is x for x in given):
        return result
    is_constant = type(result._value) is np.ndarray and result._memory is None
    return result._value[()] if is_constant else as_numpy_gives(result)


def run(adapter: Any, original: Any, args: Args, kwargs: Kwargs, *, like: Any = None) -> Any:
    """Call an adapter, or else `original` if the adapter refuses and all arguments are constant."""
    given = [*inside(args), *inside(kwargs.values()), like]
    try:
        token = SITE.set(_site_of(given))
        try:
            result = adapter(*args, **kwargs)
        finally:
            SITE.reset(token)
    except (TypeError, NotImplementedError):
        # A ufunc would take another library's array to the host.
        is_ufunc = isinstance(getattr(original, "__self__", None), np.ufunc)
        may_copy = is_ufunc and not _site_of(given).backend.on_host
        if may_copy or not all(map(_is_constant, given)):
            raise
        return on_constants(original, Use("NumPy", NO_ADAPTER), args, kwargs)
    if not getattr(adapter, "gives_scalars", True):
        return result
    return map_outputs(partial(_scalar_if_0d, given), result)


def holds_selection(args: Args, kwargs: Kwargs) -> bool:
    return Selection in map(type, args) or Selection in map(type, kwargs.values())


def call_adapter(
    adapter: Adapter, original: Any, args: Args, kwargs: Kwargs, like: Any = None
) -> Any:
    """Run the adapter of one of NumPy's functions or methods."""
    if holds_selection(args, kwargs):
        return selections.call(adapter, lambda *a, **k: run(adapter, original, a, k), args, kwargs)
    return run(adapter, original, args, kwargs, like=like)


def call_function(function: Any, args: Args, kwargs: Kwargs, like: Any) -> Any:
    """Serve as ``__array_function__``."""
    name, original = _names().get(function), getattr(function, "_implementation", function)
    if name in ADAPTERS:
        return call_adapter(ADAPTERS[name], original, args, kwargs, like)
    use = Use(f"{function.__module__}.{function.__name__}", REFUSED.get(name or "", NO_ADAPTER))
    return on_constants(original, use, args, kwargs)


def call_ufunc(ufunc: Any, method: str, inputs: Args, kwargs: Kwargs) -> Any:
    """Serve as ``__array_ufunc__``."""
    name = ufunc.__name__ + ("" if method == "__call__" else f".{method}")
    written = kwargs.get("out", inputs[:1] if method == "at" else ())
    if holds_selection(inputs, kwargs) and method == "__call__" and not ufunc.signature:
        return elementwise(ufunc, *inputs, **kwargs)
    if not ufuncs.is_adapted(ufunc):
        use = Use(f"the ufunc {name}", REFUSED.get(ufunc.__name__, NO_ADAPTER))
    elif any(is_array(each) and not isinstance(each, Tracer) for each in written):
        use = writing_into_numpy(f"the ufunc {name}")
    else:
        adapter = partial(ufuncs.METHODS[method], ufunc)
        return run(adapter, getattr(ufunc, method), inputs, kwargs)
    return on_constants(getattr(ufunc, method), use, inputs, kwargs)
