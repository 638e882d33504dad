"""A double for `cupy.ndarray` and the functions on it: NumPy's memory, under CuPy's rules.

Operators go to CuPy's ufuncs, whose doubles are in `routines.py`. Any other function exists only
if CuPy has it, and takes only the arguments that CuPy's takes.
"""

import contextlib
import functools
import inspect
import sys
import threading
from types import SimpleNamespace

import cupy
import numpy as np

DEVICES = 2
_ALIGNMENT = 512  # of CuPy's memory pool
_POISON = 0xFF  # NaN, in every floating-point dtype
_LIBRARY = (__name__, "tests.cuda_host.routines", "array_api_compat", "cupy")
_SCALARS = (np.generic, int, float, complex)
_COMPARISONS = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"}
_COMPARISONS |= {"gt": "greater", "ge": "greater_equal"}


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
    while frame.f_globals["__name__"].startswith(_LIBRARY):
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
        function = getattr(cupy, ufunc.__name__, None)
        if function is None or not all(
            isinstance(x, (ndarray, np.ndarray, *_SCALARS)) for x in inputs
        ):
            return NotImplemented
        if ufunc.__name__ in _COMPARISONS.values():  # NumPy has made arrays of its scalars
            inputs = [x.item() if type(x) is np.ndarray and not x.ndim else x for x in inputs]
        return (function if method == "__call__" else getattr(function, method))(*inputs, **kwargs)

    def __getitem__(self, key):
        return call(lambda x, key: x[key], (self, _index(self, key)), {})

    def __setitem__(self, key, value):
        call(np.ndarray.__setitem__, (self, _index(self, key), value), {})

    def take(self, indices, axis=None):
        return call(np.take, (self, indices, axis), {"mode": "wrap"})

    def astype(self, dtype, order="K", copy=True):
        if self.dtype == dtype:
            return call(np.ndarray.astype, (self, dtype, order), {"copy": bool(copy)})
        return call(converted, (self, dtype, order), {})

    def conj(self):
        return cupy.conjugate(self) if self.dtype.kind == "c" else self

    def round(self, decimals=0, out=None):
        return cupy._core.core._round_ufunc(self, decimals, out=out)

    def argmax(self, axis=None, out=None, dtype=None, keepdims=False):
        return call(_search, (np.argmax, self, axis, keepdims), {})

    def argmin(self, axis=None, out=None, dtype=None, keepdims=False):
        return call(_search, (np.argmin, self, axis, keepdims), {})

    def argsort(self, axis=-1, kind=None):
        return call(_order, (self, axis), {})

    def sort(self, axis=-1, kind=None):
        self[...] = call(lambda x: np.take_along_axis(x, _order(x, axis), axis), (self,), {})

    def copy(self, order="C"):
        return call(np.ndarray.copy, (self, order), {})

    def is_overrun(self):
        """Tell whether something has written just outside this array."""
        return any((margin != _POISON).any() for margin in self._margins)


def _flushed(host):
    if host.dtype == np.complex64:
        return _flushed(host[..., None].view(np.float32)).view(host.dtype)[..., 0]
    if host.dtype == np.float32:
        np.copyto(host, np.copysign(0, host), where=np.abs(host) < np.finfo(np.float32).tiny)
    return host


def converted(host, dtype, order="K"):
    """Cast as a GPU does, which neither reads nor makes a subnormal float32 number."""
    if host.dtype == dtype:
        return host
    with np.errstate(all="ignore"):
        return _flushed(_flushed(np.array(host)).astype(dtype, order))


def _search(function, host, axis, keepdims):
    """Of several NaNs, CuPy finds whichever its tree of comparisons favours: here, the last."""
    found = function(host, axis, keepdims=keepdims)
    is_nan = host != host
    count = host.size if axis is None else host.shape[axis]
    last = count - 1 - np.argmax(np.flip(is_nan, axis), axis, keepdims=keepdims)
    return np.where(is_nan.any(axis, keepdims=keepdims), last, found)


def _order(host, axis):
    """Thrust sorts a vector of 32- or 64-bit floats by their bits, with the two zeros as one."""
    if host.dtype.kind == "V":
        raise NotImplementedError(f"Sorting arrays with dtype '{host.dtype}' is not supported")
    if host.ndim == 1 and host.dtype.char in "fd":
        bits = host.view(f"i{host.itemsize}")
        host = np.where(bits < 0, -(bits & np.iinfo(bits.dtype).max), bits)
    return np.argsort(host, axis, kind="stable")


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


def _operator(ufunc, *, reflected=False):
    def method(self, other):
        operands = (other, self) if reflected else (self, other)
        if isinstance(other, (ndarray, *_SCALARS)):
            return getattr(cupy, ufunc)(*operands)
        if hasattr(other, "__array_ufunc__") and other.__array_ufunc__ is not None:
            return getattr(np, ufunc)(*operands)
        return NotImplemented

    return method


def _in_place(ufunc):
    return lambda self, other: getattr(cupy, ufunc)(self, other, self)


def _unary(ufunc):
    return lambda self: getattr(cupy, ufunc)(self)


def _part(name):
    return property(
        lambda self: call(getattr, (self, name), {}),
        lambda self, value: call(setattr, (self, name, value), {}),
    )


_METHODS = "all any cumprod cumsum diagonal fill flatten max mean min"
_METHODS += " prod ravel reshape squeeze std sum swapaxes trace transpose var view"
_UNARY = {"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"}
_BINARY = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "true_divide"}
_BINARY |= {"floordiv": "floor_divide", "mod": "remainder", "pow": "power", "matmul": "matmul"}
_BINARY |= {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
_BINARY |= {"lshift": "left_shift", "rshift": "right_shift"}
for _name in _METHODS.split():
    setattr(ndarray, _name, _method(_name))
for _name in ("__bool__", "__int__", "__float__", "__complex__", "item", "tolist"):
    setattr(ndarray, _name, _method(_name, waits=True))
for _name, _ufunc in _UNARY.items():
    setattr(ndarray, f"__{_name}__", _unary(_ufunc))
for _name, _ufunc in (_COMPARISONS | _BINARY).items():
    setattr(ndarray, f"__{_name}__", _operator(_ufunc))
for _name, _ufunc in _BINARY.items():
    setattr(ndarray, f"__r{_name}__", _operator(_ufunc, reflected=True))
    setattr(ndarray, f"__i{_name}__", _in_place(_ufunc))
ndarray.real, ndarray.imag = _part("real"), _part("imag")


def array(obj, dtype=None, *, copy=True, **options):
    """Copy to the current device, unless `obj` is there and need not be copied."""
    if not isinstance(obj, ndarray):
        return to_device(np.array(obj, dtype, **options))
    host = np.array(obj._host, dtype, copy=copy if obj.device == Device() else True, **options)
    return obj if host is obj._host else ndarray(host, Device())


def asarray(a, dtype=None, order=None, *, copy=None):
    return array(a, dtype, copy=copy, order=order)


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
