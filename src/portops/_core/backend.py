"""Find the library that an array belongs to."""

from __future__ import annotations

import importlib
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from portops._core import hooks
from portops._core.dtypes import DTYPES, PYTHON_SCALARS, Array, Device, DTypeTable
from portops._core.namespace import EagerNamespace, Namespace
from portops._core.trace import Box
from portops._core.tracer import Tracer

# Below this many elements, a kernel saves too little per call to repay its compilation. On a
# GPU, each unfused step is a launch of its own, so one kernel pays at any size.
_COMPILE_FROM = {"numpy": 2**16, "cupy": 1}


_NAMESPACE_MODULES = {
    "cupy": "array_api_compat.cupy",
    "dask": "array_api_compat.dask.array",
    "jax": "jax.numpy",
    "torch": "array_api_compat.torch",
}


class Backend:
    """One array library."""

    def __init__(self, name: str, native: Any) -> None:
        import array_api_compat  # noqa: PLC0415 - keeps `import portops` quick

        self.name = name
        self.native = native
        self.dtypes = DTypeTable(native)
        self.device_of: Callable[[Array], Device] = array_api_compat.device
        self.compile_from = _COMPILE_FROM.get(name, sys.maxsize)
        self.compiles = name in _COMPILE_FROM
        #: Whether the library's elementwise functions take Python scalars, as the standard says.
        self.takes_scalars = name != "torch"
        #: Whether the library works on a current device, wherever its arguments are.
        self.has_current_device = name == "cupy"
        self.namespace = Namespace(self)
        self.eager = EagerNamespace(self)
        # A bridge sets these, to work on plain arrays in the library's own way.
        #: ``(op, values)`` runs an op.
        self.intercept: Callable[[Any, tuple[Any, ...]], Any] | None = None
        #: ``(function, values)`` runs an op's rules, given as ``function(xp, *values)``.
        self.intercept_rules: Callable[[Any, tuple[Any, ...]], Any] | None = None
        #: ``(function, args, kwargs)`` runs a function given to `fuse`.
        self.intercept_fused: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return backend_named, (self.name,)


class _CompatNumpy:
    """`array_api_compat.numpy`, imported only for a function that it may have changed.

    That import loads all of NumPy, which takes longer than compiling several kernels.
    """

    __name__ = "array_api_compat.numpy"
    _UNCHANGED = ("broadcast_to", "finfo", "full", "iinfo", "result_type", "where")
    _WRAPPED_UFUNCS = ("ceil", "floor", "sign", "trunc")

    def __getattr__(self, name: str) -> Any:
        found = getattr(np, name, None)
        is_ufunc = isinstance(found, np.ufunc) and name not in self._WRAPPED_UFUNCS
        if not (is_ufunc or name in self._UNCHANGED or name in DTYPES):
            found = getattr(importlib.import_module(self.__name__), name)
        elif found is None:
            raise AttributeError(f"NumPy has no {name}")
        setattr(self, name, found)
        return found


_BY_NAME: dict[str, Backend] = {}
_LOCK = threading.RLock()


def _backend_for(native: Any) -> Backend:
    module = native.__name__.removeprefix("array_api_compat.")
    name = module.removesuffix(".numpy").removesuffix(".array")
    with _LOCK:
        if name not in _BY_NAME:
            backend = Backend(name, native)
            hooks.attach_bridge(backend)
            _BY_NAME[name] = backend
    return _BY_NAME[name]


def backend_named(name: str) -> Backend:
    """Return the back end of a library, such as "numpy" or "jax", importing it if need be."""
    if name in _BY_NAME:
        return _BY_NAME[name]
    if name == "numpy":
        return _backend_for(_CompatNumpy())
    return _backend_for(importlib.import_module(_NAMESPACE_MODULES.get(name, name)))


#: The back end of each plain array type seen so far, and None for each other type.
BY_TYPE: dict[type, Backend | None] = dict.fromkeys((*PYTHON_SCALARS, type(None), tuple, str))


def _classify(value: Any) -> Backend | None:
    import array_api_compat  # noqa: PLC0415

    kind = type(value)
    if issubclass(kind, np.ndarray):
        if (
            issubclass(kind, np.matrix)
            or hasattr(kind, "mask")
            or kind.__array_ufunc__ is not np.ndarray.__array_ufunc__
        ):
            raise TypeError(
                f"{kind.__name__} has arithmetic of its own, which would be lost; "
                "pass a plain numpy.ndarray"
            )
        return backend_named("numpy")
    if issubclass(kind, np.generic):
        is_label = issubclass(kind, (np.character, np.datetime64, np.timedelta64))
        return None if is_label else backend_named("numpy")
    if isinstance(value, type) or not array_api_compat.is_array_api_obj(value):
        return None
    return _backend_for(array_api_compat.array_namespace(value))


def backend_of(value: Any) -> Backend | None:
    """Return the back end of an array or a traced value, and None for anything else."""
    try:
        return BY_TYPE[type(value)]
    except KeyError:
        if isinstance(value, Box):
            return value.backend
        if isinstance(value, Tracer):
            return value._backend
        backend = BY_TYPE[type(value)] = _classify(value)
        return backend


def is_array(value: Any) -> bool:
    """Tell arrays, traced or not, from Python scalars, traced or not, and all else."""
    return backend_of(value) is not None and not getattr(value, "_weak", False)


def is_scalar(value: Any) -> bool:
    """Tell whether `value` is a Python number, or stands for one under `fuse`."""
    return type(value) in PYTHON_SCALARS or getattr(value, "_weak", False)


def device_of(value: Array) -> Device:
    """Return the device of an array or a traced value."""
    backend = backend_of(value)
    assert backend is not None
    return value.device if isinstance(value, (Box, Tracer)) else backend.device_of(value)


def common_backend(values: Any, caller: str = "") -> Backend:
    """Return the one back end of the arrays among `values`; NumPy's if there are none."""
    found = {backend for value in values if (backend := backend_of(value)) is not None}
    if len(found) > 1:
        names = " and ".join(sorted(backend.name for backend in found))
        prefix = f"{caller}: " if caller else ""  # an op adds its own name
        raise TypeError(f"{prefix}got arrays of more than one library: {names}")
    return found.pop() if found else backend_named("numpy")


def namespace(*arrays: Array) -> Namespace:
    """Return the Array API namespace for these arrays' library, with portops' ops added.

    There is one such object for each library. Python scalars and None are ignored; with no
    array at all, the library is NumPy.

    Examples
    --------
    >>> xp = po.namespace(np.ones(2))
    >>> xp.logsumexp(xp.zeros(1))
    array(0.)
    """
    for value in arrays:
        if backend_of(value) is None and value is not None and not is_scalar(value):
            raise TypeError(f"namespace: expected arrays, got {type(value).__name__}")
    return common_backend(arrays, "namespace").namespace
