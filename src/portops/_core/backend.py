"""The array libraries, what differs between them, and which one an array belongs to."""

from __future__ import annotations

import sys
from collections.abc import Callable
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np

from portops._core.config import SETTINGS
from portops._core.dtypes import DTYPES, PYTHON_SCALARS, Array, Device, DTypeTable, Key
from portops._core.namespace import EagerNamespace, Namespace
from portops._core.pickling import has_own_name
from portops._core.selection import Selection, refuse
from portops._core.shelter import imported, sheltered
from portops._core.trace import Box
from portops._core.tracer import Tracer


class Backend:
    """One array library. The defaults suit any that follows the standard."""

    #: The module of its namespace, if that is not its name.
    module: str | None = None
    #: The module that adapts portops to its own autodiff or laziness.
    bridge: str | None = None
    #: Where its kernels run, "cpu" or "cuda", if it has any.
    target: str | None = None
    #: From how many elements an op is compiled at its first call.
    compile_from = sys.maxsize
    #: Whether its arrays are NumPy's own, whose data may be read at no cost.
    on_host = False
    #: Whether its arrays are lazy and cut into chunks.
    chunked = False
    #: Whether indexing compares an index to its bounds in Python, and so calls `bool` on it.
    compares_indices = False
    #: Whether its arrays share memory with their slices, and ``+=`` writes in place.
    has_views = True
    #: Whether it works on a current device, wherever its arguments are.
    has_current_device = False
    #: Whether its elementwise functions take Python scalars, as the standard says.
    takes_scalars = True
    #: Whether a NumPy scalar beside its arrays has a say in the dtype, as a 0-d array would.
    types_numpy_scalars = False
    #: Whether its compiler rewrites arithmetic as if floats were real numbers.
    simplifies_arithmetic = False
    #: Whether its indices are int64 on every device.
    indexes_in_int64 = False
    #: Whether it has C's `frexp` and `ldexp`, right over the whole range.
    has_frexp = False
    #: Whether its `arange` refuses a step that the dtype cannot hold, and `linspace` complex ends.
    has_plain_ranges = False
    #: Returns a number that grows with each write to an array, if the library keeps one.
    count_writes: Callable[[Array], int] | None = None
    #: Returns an array's strides, if the library tells them.
    strides_of: Callable[[Array], tuple[int, ...]] | None = None

    def __init__(self, name: str, native: Any) -> None:
        self.name = name
        self.native = native
        self.dtypes = DTypeTable(native)
        self.device_of: Callable[[Array], Device] = imported("array_api_compat").device
        self.namespace = Namespace(self)
        self.eager = EagerNamespace(self)
        # A bridge sets these, to work on plain arrays in the library's own way.
        #: ``(operation, values)`` runs an op or its rules.
        self.intercept: Callable[[Any, tuple[Any, ...]], Any] | None = None
        #: ``(op, values)`` runs a loop or a branch; NotImplemented leaves it to Python's own.
        self.run_control: Callable[[Any, tuple[Any, ...]], Any] | None = None
        #: ``(function, args, kwargs)`` runs a function given to `fuse`.
        self.intercept_fused: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any] | None = None

    def compiles_always(self) -> bool:
        """Tell whether ops now run as kernels at any size, each unfused step being a launch."""
        now = SETTINGS.get()
        return self.compile_from == 1 and now.jit and not (now.staging or now.debug)

    def describe(self, array: Array) -> Key:
        """Return what a plan may assume of an array. Where there is a `target`, shapes count."""
        return type(array), array.dtype

    def has_elements(self, array: Array) -> bool:
        """Tell whether the elements of `array` can be looked at now, if only after a wait."""
        return not self.chunked

    def computed(self, arrays: list[Array]) -> list[Array]:
        """Return arrays that no longer need the work that led to them, if the library is lazy."""
        return arrays

    def __reduce__(self) -> tuple[Any, ...]:
        return backend_named, (self.name,)


class _NumPy(Backend):
    target = "cpu"
    compile_from = 2**16
    on_host = indexes_in_int64 = has_frexp = True
    strides_of = attrgetter("strides")

    def describe(self, array: Array) -> Key:
        return type(array), array.dtype, array.shape


class _CuPy(Backend):
    module, target = "array_api_compat.cupy", "cuda"
    compile_from = 1  # each unfused step is a launch of its own, so a kernel pays at any size
    has_current_device = indexes_in_int64 = types_numpy_scalars = has_plain_ranges = True
    strides_of = attrgetter("strides")

    def __init__(self, name: str, native: Any) -> None:
        super().__init__(name, native)
        self.device_of = attrgetter("device")

    def describe(self, array: Array) -> Key:
        return type(array), array.dtype, array.shape, array.device.id


class _Torch(Backend):
    module, bridge = "array_api_compat.torch", "portops._bridges.torch"
    takes_scalars = False
    indexes_in_int64 = True
    strides_of = methodcaller("stride")

    def has_elements(self, array: Array) -> bool:
        transformed = sys.modules["torch"]._C._are_functorch_transforms_active()
        return not transformed and array.untyped_storage().device.type != "meta"

    @staticmethod
    def count_writes(array: Array) -> int:
        return 0 if array.is_inference() else array._version


class _Jax(Backend):
    module, bridge = "jax.numpy", "portops._bridges.jax"
    has_views = False
    simplifies_arithmetic = types_numpy_scalars = True

    def has_elements(self, array: Array) -> bool:
        return not isinstance(array, sys.modules["jax"].core.Tracer)


class _Dask(Backend):
    module, bridge = "array_api_compat.dask.array", "portops._bridges.dask"
    has_views = False
    chunked = compares_indices = indexes_in_int64 = has_frexp = types_numpy_scalars = True

    def computed(self, arrays: list[Array]) -> list[Array]:
        return list(sys.modules["dask"].persist(*arrays))


_KNOWN = {"numpy": _NumPy, "cupy": _CuPy, "torch": _Torch, "jax": _Jax, "dask": _Dask}


class _CompatNumpy:
    """`array_api_compat.numpy`, imported only for a function that it may have changed.

    That import loads all of NumPy, which takes longer than compiling several kernels.
    """

    __name__ = "array_api_compat.numpy"
    _UNCHANGED: tuple[str, ...] = ("broadcast_to", "finfo", "full", "iinfo", "result_type", "where")
    _UNCHANGED += ("eye", "imag", "real", "round")
    # NumPy 2.0 rounds integers to floats.
    _WRAPPED_UFUNCS = ("sign", *["ceil", "floor", "trunc"] * np.__version__.startswith("2.0."))

    def __getattr__(self, name: str) -> Any:
        found = getattr(np, name, None)
        is_ufunc = isinstance(found, np.ufunc) and name not in self._WRAPPED_UFUNCS
        if not (is_ufunc or name in self._UNCHANGED or name in DTYPES):
            found = getattr(imported(self.__name__), name)
        elif found is None:
            raise AttributeError(f"NumPy has no {name}")
        setattr(self, name, found)
        return found


_BY_NAME: dict[str, Backend] = {}


def _add_backend(name: str, native: Any) -> Backend:
    if name not in _BY_NAME:  # another thread may have been first
        backend = _KNOWN.get(name, Backend)(name, native)
        if backend.bridge is not None:
            imported(backend.bridge).attach(backend)
        _BY_NAME[name] = backend
    return _BY_NAME[name]


def _backend_for(native: Any) -> Backend:
    module = native.__name__.removeprefix("array_api_compat.")
    name = module.removesuffix(".numpy").removesuffix(".array")
    return _BY_NAME.get(name) or sheltered(_add_backend, name, native)


def backend_named(name: str) -> Backend:
    """Return the back end of a library, such as "numpy" or "jax", importing it if need be."""
    if name in _BY_NAME:
        return _BY_NAME[name]
    kind = _KNOWN.get(name, Backend)
    return _backend_for(_CompatNumpy() if kind.on_host else imported(kind.module or name))


#: The back end of each plain array type seen so far, and None for each other type.
BY_TYPE: dict[type, Backend | None] = dict.fromkeys((*PYTHON_SCALARS, type(None), tuple, str))


def _classify(value: Any) -> Backend | None:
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
    # array-api-compat would remember the class, and so keep it alive.
    could_be_array = hasattr(kind, "dtype") or hasattr(kind, "__array_namespace__")
    compat = imported("array_api_compat")
    if not could_be_array or isinstance(value, type) or not compat.is_array_api_obj(value):
        return None
    for base in kind.__mro__:  # or `array_namespace` would import it, outside `sheltered`
        if wrapper := _KNOWN.get(base.__module__.partition(".")[0], Backend).module:
            imported(wrapper)
    return _backend_for(compat.array_namespace(value))


def backend_of(value: Any) -> Backend | None:
    """Return the back end of an array or a traced value, and None for anything else."""
    if (kind := type(value)) in BY_TYPE:
        return BY_TYPE[kind]
    if isinstance(value, Box):
        return value.backend
    if isinstance(value, Tracer):
        return value._backend
    if kind is Selection:  # code that accepts one checks for it before it gets here
        refuse()
    backend = _classify(value)
    # Caching a class made in a function, as each op's is, would keep it and its contents alive.
    if backend is not None or kind.__module__ == "builtins" or has_own_name(kind):
        BY_TYPE[kind] = backend
    return backend


def is_array(value: Any) -> bool:
    """Tell arrays, traced or not, from Python scalars, traced or not, and all else."""
    if type(value) is np.ndarray:
        return True
    return backend_of(value) is not None and not getattr(value, "_weak", False)


def is_scalar(value: Any) -> bool:
    """Tell whether `value` is a Python number, or stands for one under `fuse`."""
    return type(value) in PYTHON_SCALARS or getattr(value, "_weak", False)


def is_numpy_scalar(value: Any) -> bool:
    """Tell whether `value` is one of NumPy's numbers, or a tracer of one that no trace follows."""
    if type(value) is Tracer:
        return type(value._value) is np.ndarray and not value._value.ndim
    return isinstance(value, np.generic) and backend_of(value) is not None


def device_of(value: Array) -> Device:
    """Return the device of an array or a traced value."""
    backend = backend_of(value)
    assert backend is not None
    return value.device if isinstance(value, (Box, Tracer)) else backend.device_of(value)


def common_backend(values: Any, caller: str = "") -> Backend:
    """Return the one back end of the arrays among `values`; NumPy's if there are none."""
    arrays = [value for value in values if not is_numpy_scalar(value)]
    found = {backend for value in arrays if (backend := backend_of(value)) is not None}
    if len(found) > 1:
        names = " and ".join(sorted(backend.name for backend in found))
        prefix = f"{caller}: " if caller else ""  # an op adds its own name
        raise TypeError(f"{prefix}got arrays of more than one library: {names}")
    return found.pop() if found else backend_named("numpy")


def namespace(*arrays: Array) -> Namespace:
    """Return the Array API namespace for these arrays' library, with portops' ops added.

    There is one such object for each library.

    Parameters
    ----------
    *arrays
        Arrays of one library, traced or not. Scalars, NumPy's too, and None are ignored; with no
        array at all, the library is NumPy.

    Examples
    --------
    >>> xp = po.namespace(np.ones(2))
    >>> xp.logsumexp(xp.zeros(1))
    array(0.)
    """
    arrays = tuple([each.values if type(each) is Selection else each for each in arrays])
    for value in arrays:
        if backend_of(value) is None and value is not None and not is_scalar(value):
            raise TypeError(f"namespace: expected arrays, got {type(value).__name__}")
    return common_backend(arrays, "namespace").namespace
