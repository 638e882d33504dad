"""Doubles for CuPy's ufuncs and `ElementwiseKernel`, which run the installed CuPy's own C.

CuPy itself chooses the loop and converts the scalars. g++ builds the loop's body with CuPy's
headers, once for each source.
"""

import ctypes
import functools
import math
from pathlib import Path
from typing import NamedTuple

import cupy
import numpy as np
from cupy._core._scalar import CScalar, get_typename
from cupy.cuda.compiler import CompileException

from tests.cuda_host import array, executor, nvrtc

_INCLUDE = Path(cupy._core.__file__).parent / "include"

_RealKernel = cupy.ElementwiseKernel
_SUPPORT = Path(__file__).parent / "for_cupy"
_FLAGS = (
    *("-O0", "-ffp-contract=off", "-fwrapv", "-fno-builtin", "-fno-exceptions", "-nostdlib"),
    *("-fno-asynchronous-unwind-tables", "-fvisibility=hidden", f"-I{_SUPPORT}", f"-I{_INCLUDE}"),
    *("-includedevice.h", "-Wl,--no-as-needed", "-lm", "-lgcc_s"),
)
_HEADERS = ("complex", "carray", "float16", "bfloat16")
#: These only move bits, so that subnormal numbers and NaNs stay as they are.
_MOVES = ("cupy_copy", "cupy_copysign", "cupy_positive", "cupy_where")


class Loop(NamedTuple):
    """Statements for one element, and the ``(name, type name, dtype)`` of each variable."""

    body: str
    inputs: tuple
    outputs: tuple
    #: The names of the inputs that it indexes by itself.
    raw: tuple = ()

    @property
    def dtypes(self):
        return [dtype for _, _, dtype in (*self.inputs, *self.outputs)]

    def function(self, name):
        """Return it as a CUDA function, which takes the element's index and each operand."""
        types = {alias: get_typename(dtype) for _, alias, dtype in (*self.inputs, *self.outputs)}
        declared = [
            *(f"const {alias}{'*' * (x in self.raw)} {x}" for x, alias, _ in self.inputs),
            *(f"{alias}& {x}" for x, alias, _ in self.outputs),
        ]
        return (
            f"namespace {name} {{\n"
            + "".join(f"typedef {c_type} {alias};\n" for alias, c_type in types.items())
            + f"__device__ void element(ptrdiff_t i, {', '.join(declared)})"
            + f"{{\n{self.body};\n}}}}\n"
        )


def _entry(loop, name, computes):
    """Return the host's function that runs `loop` over contiguous or repeated operands."""
    lines, names = [], [x for x, _, _ in (*loop.inputs, *loop.outputs)]
    for at, (x, dtype) in enumerate(zip(names, loop.dtypes, strict=True)):
        place = f"({get_typename(dtype)}*)(given[{2 * at}] + i * given[{2 * at + 1}])"
        if x in loop.raw:
            lines.append(f"auto {x}_ = {place};")
        elif at >= len(loop.inputs):
            lines.append(f"auto& {x}_ = *{place};")
        else:
            lines.append(f"auto {x}_ = {'gpu::operand' * computes}(*{place});")
    lines.append(f"{name}::element(i, {', '.join(f'{x}_' for x in names)});")
    if computes:
        had_nan = " || ".join(f"{x}_ != {x}_" for x, _, _ in loop.inputs)
        lines += [f"{x}_ = gpu::result({x}_, {had_nan});" for x, _, _ in loop.outputs]
    # A GPU flushes float32 alone, but the host can only flush both precisions or neither.
    flushing = "gpu::Flushing flushing;" * all(each.char not in "dD" for each in loop.dtypes)
    return (
        f'extern "C" __attribute__((visibility("default"))) void run_{name}(long n, long* given)'
        f"{{ {flushing} for (long i = 0; i < n; ++i) {{ {' '.join(lines)} }} }}\n"
    )


@functools.cache
def _versions():
    headers = "".join(path.read_text() for path in sorted(_SUPPORT.rglob("*.h")))
    return f"// {executor.digest(cupy.__version__, headers)}\n"


@functools.cache
def _built(name, preamble, loops):
    """Return the host's function for each of `loops`."""
    source = _versions() + preamble + "\n"
    for at, loop in enumerate(loops):
        source += loop.function(f"loop{at}") + _entry(loop, f"loop{at}", name not in _MOVES)
    try:
        library = ctypes.CDLL(executor._library(source, _FLAGS))
    except executor.BuildError as error:
        raise CompileException(str(error), source, name, ()) from None
    return {loop: library[f"run_loop{at}"] for at, loop in enumerate(loops)}


def _run(function, loop, operands, given):
    """Run over `operands`, each a double or a `CScalar`, into the `given` outputs or new ones."""
    arrays = [x for x in (*operands, *given) if isinstance(x, array.ndarray)]
    device = array.working_device(arrays)
    pairs = list(zip(operands, loop.inputs, strict=True))
    spread = [x for x, (name, _, _) in pairs if name not in loop.raw and type(x) is not CScalar]
    shapes = {x.shape for x in (*spread, *given)}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    if any(out.shape != shape for out in given):
        raise ValueError("Out shape is mismatched")
    results = [np.empty(shape, dtype) for _, _, dtype in loop.outputs]  # always row-major
    if size := math.prod(shape):
        places, alive = [], []
        for x, (name, _, dtype) in pairs:
            if type(x) is CScalar:
                x.apply_dtype(dtype)
                places += x.ptr, 0
                continue
            host = x._host if x.dtype == dtype else array.converted(x._host, dtype)
            moves = name not in loop.raw and host.size > 1
            host = np.broadcast_to(host, shape) if moves and host.shape != shape else host
            alive.append(np.ascontiguousarray(host))
            places += alive[-1].ctypes.data, host.itemsize * moves
        for result in results:
            places += result.ctypes.data, result.itemsize
        function()(ctypes.c_long(size), (ctypes.c_long * len(places))(*places))
    for out, result in zip(given, results, strict=False):
        out._host[...] = array.converted(result, out.dtype)
    outputs = given or [array.ndarray(result, device) for result in results]
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _operand(value):
    return value if isinstance(value, array.ndarray) else CScalar(value)


@functools.cache
def _like_an_array(dtype):
    """A NumPy scalar counts as an array does when CuPy chooses a loop."""
    return CScalar(np.zeros((), dtype)[()])


@functools.cache
def _loop_of(op):
    inputs = [(f"in{at}", f"in{at}_type", np.dtype(x)) for at, x in enumerate(op.in_types)]
    outputs = [(f"out{at}", f"out{at}_type", np.dtype(x)) for at, x in enumerate(op.out_types)]
    return Loop(op.routine, tuple(inputs), tuple(outputs))


def _kind(op):
    """Loops of one kind are built together. Some of CuPy's complex ones do not compile."""
    if op.error_func is not None or op._resolution_func is not None:
        return None
    return "complex" if np.dtype(op.in_types[-1]).kind == "c" else "real"


class Ufunc:
    """The double of the ufunc `real`."""

    def __init__(self, real):
        self._real, self.__name__, self._functions = real, real.__name__, {}

    def _function(self, op):
        if op not in self._functions:
            real = self._real
            ops = [*real._ops.ops, *(real._out_ops.ops if real._out_ops else ())]
            loops = tuple(_loop_of(each) for each in ops if _kind(each) == _kind(op))
            self._functions[op] = _built(real.name, real._preamble, loops)[_loop_of(op)]
        return self._functions[op]

    def __call__(self, *args, out=None, dtype=None, casting=None):
        real = self._real
        if not real.nin <= len(args) <= real.nargs:
            raise TypeError(f"Wrong number of arguments for {real.name!r}")
        operands = list(map(_operand, args[: real.nin]))
        given = args[real.nin :] if out is None else out if type(out) is tuple else (out,)
        seen = [x if type(x) is CScalar else _like_an_array(x.dtype) for x in operands]
        dtype = dtype if dtype is None else np.dtype(dtype)
        op = real._ops.guess_routine(real.name, real._routine_cache, seen, dtype, real._out_ops)
        for each, made in zip(given, op.out_types, strict=False):
            if not np.can_cast(made, each.dtype, casting or real._default_casting):
                raise TypeError(f"Cannot cast output operand from {made} to {each.dtype}")
        return _run(functools.partial(self._function, op), _loop_of(op), operands, given)

    def at(self, a, indices, b):
        if a.dtype.kind not in "iuf" or (a.dtype.kind != "f" and a.itemsize < 4):
            raise TypeError(f"{self.__name__}.at does not support {a.dtype}")
        array.call(getattr(np, self.__name__.removeprefix("cupy_")).at, (a, indices, b), {})


class ElementwiseKernel:
    """The double of the class, or with `like`, of one of CuPy's own instances."""

    #: The preamble and loop of each one that has run, apart from CuPy's own.
    RUN = set()  # noqa: RUF012

    def __init__(self, *args, like=None, **kwargs):
        self._real, self._is_cupys = like or _RealKernel(*args, **kwargs), like is not None

    def __call__(self, *args):
        real = self._real
        if len(args) not in (real.nin, real.nargs):
            raise TypeError(f"Wrong number of arguments for {real.name!r}")
        operands, given = list(map(_operand, args[: real.nin])), args[real.nin :]
        if all(type(x) is CScalar for x in (*operands, *given)):
            raise ValueError("Loop size is undecided.")
        dtypes = tuple(None if type(x) is CScalar else x.dtype for x in operands)
        *decided, _ = real._decide_params_type(dtypes, tuple(x.dtype for x in given))
        inputs, outputs = (
            tuple(
                (x.name, x.ctype if x.dtype is None else f"{x.name}_type", np.dtype(dtype))
                for x, dtype in zip(parameters, types, strict=True)
            )
            for parameters, types in zip((real.in_params, real.out_params), decided, strict=True)
        )
        loop = Loop(real.operation, inputs, outputs, tuple(x.name for x in real.params if x.raw))
        if not self._is_cupys:
            self.RUN.add((real.preamble, loop))
        return _run(lambda: _built(real.name, real.preamble, (loop,))[loop], loop, operands, given)


def find_faults(kernels):
    """Return the log of each preamble that NVRTC fails to compile with its loops."""
    faults = []
    for preamble in {preamble for preamble, _ in kernels}:
        loops = [loop for each, loop in kernels if each == preamble]
        source = "".join(f"#include <cupy/{name}.cuh>\n" for name in _HEADERS) + preamble
        source += "".join(loop.function(f"loop{at}") for at, loop in enumerate(loops))
        folders = [_INCLUDE, *(_INCLUDE / "cupy/_cccl").iterdir()]
        log, ptx = nvrtc.compile_module(source, nvrtc.ARCHITECTURES[0], [f"-I{x}" for x in folders])
        faults += [log] if ptx is None else []
    return faults
