"""A double for `cupy.ndarray` and the functions on it: NumPy's numbers, under CuPy's rules.

A function exists only if CuPy has it, and takes only the arguments that CuPy's takes.
"""

import contextlib
import functools
import inspect
import sys
import threading
from types import SimpleNamespace

import numpy as np

DEVICES = 2
_ALIGNMENT = 512  # of CuPy's memory pool
_POISON = 0xFF  # NaN, in every floating-point dtype


class _State(threading.local):
    may_wait = True

    def __init__(self):
        self.devices = [0]  # a stack, with the current one last


_state = _State()


class WouldWaitError(RuntimeError):
    """Something would have waited for the device."""


@contextlib.contextmanager
def refusing_to_wait():
    before, _state.may_wait = _state.may_wait, False
    try:
        yield
    finally:
        _state.may_wait = before


def _wait(what):
    if not _state.may_wait:
        raise WouldWaitError(f"{what} would wait for the device or copy to the host")


class Device:
    """Like CuPy's, it compares by `id` and cannot be hashed."""

    def __init__(self, device=None):
        self.id = _state.devices[-1] if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __enter__(self):
        _state.devices.append(self.id)
        return self

    def __exit__(self, *exception):
        _state.devices.pop()

    def __repr__(self):
        return f"<CUDA Device {self.id}>"


def _called_by_portops():
    frame = sys._getframe()
    while frame.f_globals["__name__"].startswith((__name__, "array_api_compat", "cupy")):
        frame = frame.f_back
    module = frame.f_globals["__name__"]
    return module.startswith("portops.") and not module.startswith("portops.testing")


def working_device(arrays):
    """Return the device on which CuPy works. Only tests may leave another one current."""
    devices = {array.device.id for array in arrays}
    if devices - {Device().id} and (len(devices) > 1 or _called_by_portops()):
        raise ValueError(f"arrays are on the devices {devices}, but {Device()} is current")
    return Device(*devices)


class ndarray:  # noqa: N801
    __module__ = "cupy"
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, host, device, base=None):
        self._host, self.device, self.base = host, device, base
        self._margins = ()

    shape = property(lambda self: self._host.shape)
    strides = property(lambda self: self._host.strides)
    dtype = property(lambda self: self._host.dtype)
    ndim = property(lambda self: self._host.ndim)
    size = property(lambda self: self._host.size)
    itemsize = property(lambda self: self._host.itemsize)
    nbytes = property(lambda self: self._host.nbytes)
    data = property(lambda self: SimpleNamespace(ptr=self._host.ctypes.data))
    T = property(lambda self: self.transpose())
    mT = property(lambda self: self.swapaxes(-1, -2))  # noqa: N815

    @property
    def flags(self):
        flags = self._host.flags
        return SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    def get(self):
        _wait("get")
        return self._host.copy()

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[at] for at in range(len(self)))

    def __repr__(self):
        return repr(self._host)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return call(getattr(ufunc, method), inputs, kwargs)

    def __getitem__(self, key):
        return call(lambda x, key: x[key], (self, _index(self, key)), {})

    def __setitem__(self, key, value):
        call(np.ndarray.__setitem__, (self, _index(self, key), value), {})

    def take(self, indices, axis=None):
        return call(np.take, (self, indices, axis), {"mode": "wrap"})

    def copy(self, order="C"):
        return call(np.ndarray.copy, (self, order), {})

    def is_overrun(self):
        """Tell whether something has written just outside this array."""
        return any((margin != _POISON).any() for margin in self._margins)


def _index(array, key):
    """Return `key` so that it gives a view, not a scalar. A mask must be counted on the host."""
    key = key if isinstance(key, tuple) else (key,)
    if any(getattr(each, "dtype", None) == np.dtype(bool) for each in key):
        _wait("a boolean mask")
    key = tuple(to_device(each) if isinstance(each, np.ndarray) else each for each in key)
    return key if any(each is ... for each in key) else (*key, ...)


def to_device(host):
    return ndarray(np.array(host), Device())


def empty(shape, dtype=float, order="C"):
    """Allocate as CuPy's pool does, with poison in the array and around it."""
    size = int(np.prod(shape, dtype=np.int64)) * np.dtype(dtype).itemsize
    memory = np.full(size + 3 * _ALIGNMENT, _POISON, np.uint8)
    start = _ALIGNMENT + -memory.ctypes.data % _ALIGNMENT
    host = memory[start : start + size].view(dtype).reshape(shape, order=order)
    array = ndarray(host, Device())
    array._margins = memory[:start], memory[start + size :]
    return array


def _unwrap(value, arrays):
    if isinstance(value, ndarray):
        arrays.append(value)
        return value._host
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    if type(value) in (list, tuple):
        return type(value)(_unwrap(each, arrays) for each in value)
    return value


def _owner(host):
    while getattr(host, "base", None) is not None:
        host = host.base
    return host


def _wrap(result, arrays):
    if isinstance(result, (tuple, list)):
        return (list if type(result) is list else tuple)(_wrap(each, arrays) for each in result)
    if result is None:
        working_device(arrays)
    if not isinstance(result, (np.ndarray, np.generic)):
        return result
    for array in arrays:
        if result is array._host:
            return array
        if _owner(result) is _owner(array._host):  # a view takes no work, so any device will do
            return ndarray(result, array.device, array if array.base is None else array.base)
    return ndarray(np.asarray(result), working_device(arrays))


def call(function, args, kwargs):
    """Call a NumPy function on doubles. A GPU gives no floating-point warnings."""
    arrays = []
    args = _unwrap(tuple(args), arrays)
    kwargs = {name: _unwrap(value, arrays) for name, value in kwargs.items()}
    with np.errstate(all="ignore"):
        return _wrap(function(*args, **kwargs), arrays)


def _method(name, *, waits=False):
    def method(self, *args, **kwargs):
        if waits:
            _wait(name)
            return getattr(self._host, name)(*args, **kwargs)
        return call(getattr(np.ndarray, name), (self, *args), kwargs)

    return method


def _operator(name):
    def method(self, *others):
        if not all(
            isinstance(x, (ndarray, np.ndarray, np.generic, int, float, complex)) for x in others
        ):
            return NotImplemented
        return call(getattr(np.ndarray, name), (self, *others), {})

    return method


def _part(name):
    return property(
        lambda self: call(getattr, (self, name), {}),
        lambda self, value: call(setattr, (self, name, value), {}),
    )


_METHODS = "all any argmax argmin astype conj cumprod cumsum diagonal fill flatten max mean min"
_METHODS += " prod ravel reshape squeeze std sum swapaxes trace transpose var view"
_BINARY = "add sub mul truediv floordiv mod pow and or xor lshift rshift matmul"
for _name in _METHODS.split():
    setattr(ndarray, _name, _method(_name))
for _name in ("__bool__", "__int__", "__float__", "__complex__", "item", "tolist"):
    setattr(ndarray, _name, _method(_name, waits=True))
for _name in [
    *("neg", "pos", "abs", "invert", "eq", "ne", "lt", "le", "gt", "ge"),
    *(f"{kind}{name}" for name in _BINARY.split() for kind in ("", "r", "i")),
]:
    setattr(ndarray, f"__{_name}__", _operator(f"__{_name}__"))
ndarray.real, ndarray.imag = _part("real"), _part("imag")


def array(obj, dtype=None, *, copy=True, **options):
    """Copy to the current device, unless `obj` is there and need not be copied."""
    if not isinstance(obj, ndarray):
        return to_device(np.array(obj, dtype, **options))
    host = np.array(obj._host, dtype, copy=copy if obj.device == Device() else True, **options)
    return obj if host is obj._host else ndarray(host, Device())


def asarray(a, dtype=None, order=None):
    return array(a, dtype, copy=None, order=order)


def _signature(function):
    with contextlib.suppress(TypeError, ValueError):
        return inspect.signature(function)


def function_like(real, numpys, *, waits=False):
    """Return `numpys` for doubles, taking what CuPy's `real` takes."""
    signature = functools.cache(lambda: _signature(real) if inspect.isfunction(real) else None)

    def function(*args, **kwargs):
        if signature() is not None:
            given = signature().bind(*args, **kwargs).arguments
            if any(isinstance(given.get(name), (int, float)) for name in ("a", "condition")):
                raise TypeError(f"cupy.{real.__name__} needs an array, not a number")
        if waits:
            _wait(real.__name__)
        return call(numpys, args, kwargs)

    return functools.update_wrapper(function, real, ("__name__", "__doc__"), ())


class Ufunc:
    """A ufunc that takes only the dtypes for which CuPy's has a loop."""

    def __init__(self, real, numpys):
        self.__name__, self._numpys = real.__name__, numpys
        self._loops = [loop.partition("->")[0] for loop in real.types]
        self._takes_complex = any("F" in loop or "D" in loop for loop in self._loops)

    def __call__(self, *args, out=None, dtype=None):
        if not self._takes_complex and any(np.iscomplexobj(getattr(x, "_host", x)) for x in args):
            raise TypeError(f"Wrong type of arguments for {self.__name__}: complex")
        options = {name: x for name, x in (("out", out), ("dtype", dtype)) if x is not None}
        return call(self._numpys, args, options)

    def at(self, a, indices, b):
        if a.dtype.kind not in "iuf" or (a.dtype.kind != "f" and a.itemsize < 4):
            raise TypeError(f"cupy.{self.__name__}.at does not support {a.dtype}")
        call(self._numpys.at, (a, indices, b), {})
