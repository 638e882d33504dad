"""Put doubles in the place of CuPy's array, with its functions, and of `RawKernel`."""

import functools
import inspect
import os
import sys
from types import ModuleType

import cupy
import cupyx.scipy
import numpy as np
import scipy.linalg
from cupy.cuda.compiler import CompileException

from tests.cuda_host import array, routines
from tests.cuda_host.executor import BuildError, HostKernel, KernelError

#: Every source that has been compiled, and the test that first needed it.
COMPILED = {}
#: The source of each launch, in order.
LAUNCHED = []

_WAITING = ("nonzero", "flatnonzero", "argwhere", "pinv")
#: CuPy's own Python runs for these, on the doubles of what it calls.
_CUPYS_OWN = "arange argmax argmin argsort det linspace round searchsorted slogdet sort"
_CUPYS_OWN = (*_CUPYS_OWN.split(), "unique", "where")
_MAX_PARAMETER_BYTES = 4096


def _as_passed(value):
    """Return what CuPy hands the driver for a scalar."""
    for kind, dtype in ((np.generic, None), (bool, "?"), (int, "i8"), (float, "f8")):
        if isinstance(value, kind):
            return np.array(value, dtype)
    raise TypeError(f"Unsupported type {type(value)}")


def _argument(value, parameter):
    """Return an argument's bytes. CuPy checks no type; a GPU would read a wrong one as garbage."""
    is_array = isinstance(value, array.ndarray)
    passed = np.array(value.data.ptr, np.uint64) if is_array else _as_passed(value)
    dtype = value.dtype if is_array else passed.dtype
    dtype = np.dtype(np.float16) if dtype.name == "bfloat16" else dtype
    if is_array and dtype.kind == "c" and parameter.dtype.kind == "f":  # it is read in parts
        dtype = np.finfo(dtype).dtype
    if (is_array, dtype) != (parameter.is_pointer, parameter.dtype):
        given = f"{'an array' if is_array else 'a scalar'} of {dtype}"
        raise KernelError(f"{parameter.name} is declared {parameter.c_type}, but is given {given}")
    if is_array and value.device != array.Device():
        raise KernelError(f"{parameter.name} is on {value.device}, not {array.Device()}")
    return passed.tobytes()


class RawKernel:
    """Compiles with g++, and runs on the host."""

    def __init__(self, code, name, options=()):
        self.code, self.name, self.options = code, name, options

    @functools.cached_property
    def _kernel(self):
        try:
            kernel = HostKernel(self.code, self.name)
        except BuildError as error:
            raise CompileException(str(error), self.code, self.name, self.options) from None
        if 8 * len(kernel.parameters) > _MAX_PARAMETER_BYTES:
            raise CompileException("too many parameters", self.code, self.name, self.options)
        COMPILED.setdefault(self.code, os.environ.get("PYTEST_CURRENT_TEST"))
        return kernel

    def compile(self):
        assert self._kernel

    def __call__(self, grid, block, args):
        (blocks,), (threads,) = grid, block
        if blocks >= 2**31 or threads > 1024:
            raise KernelError(f"a grid of {blocks} blocks of {threads} threads is too large")
        parameters = self._kernel.parameters
        if len(args) != len(parameters):
            raise KernelError(f"{len(args)} arguments for {len(parameters)} parameters")
        arguments = list(map(_argument, args, parameters))
        arrays = [each for each in args if isinstance(each, array.ndarray)]
        # A GPU flushes float32 alone, but the host can only flush both precisions or neither.
        flushing = all(each.dtype != np.float64 for each in arrays)
        self._kernel.run(max(blocks, 1), max(threads, 1), arguments, flushing=flushing)
        LAUNCHED.append(self.code)
        if any(each.is_overrun() for each in arrays):
            raise KernelError("the kernel wrote outside an array")


def _without_errors(function):
    """cuSOLVER's failures give invalid results rather than exceptions."""

    def solve(a, *args, **kwargs):
        if function is np.linalg.solve and args[0].ndim > 1 and a.shape[:-1] != args[0].shape[:-1]:
            raise ValueError("CuPy's solve does not broadcast")
        try:
            return function(a, *args, **kwargs)
        except np.linalg.LinAlgError:
            if a.ndim < 2 or (a.shape[-1] != a.shape[-2] and function is not np.linalg.svd):
                raise
            harmless = np.broadcast_to(np.eye(*a.shape[-2:], dtype=a.dtype), a.shape)
            result = function(harmless, *args, **kwargs)
            return (
                tuple(x * np.nan for x in result) if isinstance(result, tuple) else result * np.nan
            )

    return solve


def _solve_triangular(a, b, trans=0, lower=False, unit_diagonal=False):
    if a.shape[:-2] != b.shape[: a.ndim - 2]:
        raise ValueError("incompatible batch count")
    return scipy.linalg.solve_triangular(a, b, trans, lower, unit_diagonal, check_finite=False)


def _lu_factor(a, dtype):
    """Return what cuBLAS leaves: the factors of each transpose, the pivots and the status."""
    factors, pivots = np.empty(a.shape, dtype), np.empty(a.shape[:-1], np.int32)
    status = np.empty(a.shape[:-2], np.int32)
    getrf = scipy.linalg.get_lapack_funcs("getrf", dtype=dtype)
    for at in np.ndindex(status.shape):
        factors[at], pivots[at], status[at] = getrf(a[at].T)
    return factors, pivots + 1, status


def _repeat(a, repeats, axis=None):
    if isinstance(repeats, array.ndarray):  # their sum is read
        repeats = repeats.tolist()
    return array.call(np.repeat, (a, repeats, axis), {})


def _from_dlpack(x, *, device=None, copy=None):
    if device is not None:
        raise NotImplementedError("from_dlpack() does not support device yet.")
    return x.copy() if copy else x.view()


def _replace_functions(module, numpys, adapt=lambda function: function):
    for name, real in list(vars(module).items()):
        if name.startswith("_") or not callable(real) or inspect.isclass(real):
            continue
        # One that NumPy lacks stays CuPy's own, and fails if it needs a GPU.
        if hasattr(numpys, name) and name not in _CUPYS_OWN and not isinstance(real, cupy.ufunc):
            function = adapt(getattr(numpys, name))
            setattr(module, name, array.function_like(real, function, waits=name in _WAITING))


def _replace_kernels(*modules):
    for module in modules:
        for name, real in list(vars(module).items()):
            if isinstance(real, cupy.ufunc):
                setattr(module, name, routines.Ufunc(real))
            elif isinstance(real, cupy.ElementwiseKernel):
                setattr(module, name, routines.ElementwiseKernel(like=real))


@functools.cache
def install():
    """Replace them for the rest of this process."""
    assert "array_api_compat.cupy" not in sys.modules, "it has already taken CuPy's functions"
    for module, numpys in ((cupy, np), (cupy.fft, np.fft)):
        _replace_functions(module, numpys)
    _replace_functions(cupy.linalg, np.linalg, _without_errors)
    _replace_kernels(cupy, cupy._core.core, cupy._creation.ranges, cupy._sorting.search)
    cupy.linalg._decomposition._lu_factor = array.function_like(_lu_factor, _lu_factor)
    name = "cupyx.scipy.linalg"  # the real one cannot be imported without cuBLAS
    cupyx.scipy.linalg = sys.modules[name] = ModuleType(name)
    cupyx.scipy.linalg.solve_triangular = array.function_like(
        _solve_triangular, _without_errors(_solve_triangular)
    )
    cupy.asnumpy, cupy.take, cupy.repeat = array.ndarray.get, array.ndarray.take, _repeat
    cupy.from_dlpack = _from_dlpack
    cupy._math.rounding.around = cupy.around = array.ndarray.round
    strided = cupy.lib.stride_tricks
    strided.as_strided = array.function_like(strided.as_strided, np.lib.stride_tricks.as_strided)
    cupy.ndarray, cupy.array, cupy.asarray = array.ndarray, array.array, array.asarray
    cupy.empty, cupy.RawKernel = array.empty, RawKernel
    cupy.ElementwiseKernel = routines.ElementwiseKernel
    cupy.cuda.Device = cupy.cuda.device.Device = array.Device
    cupy.cuda.runtime.getDeviceCount = lambda: array.DEVICES
