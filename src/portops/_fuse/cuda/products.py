"""`chain_matmul` on a GPU, with no copy of an operand that cuBLAS can read where it lies.

Zero can only win where the plain product is NaN. So cuBLAS makes that, and a kernel mends its NaNs.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from portops._core.cache import PlanCache
from portops._core.dtypes import Array, Shape
from portops._core.namespace import Namespace
from portops._core.plan import Run
from portops._fuse.compile import after_fault
from portops._fuse.cuda import target
from portops._fuse.cuda.geometry import BLOCK, MAX_BLOCKS
from portops._fuse.cuda.render import KERNEL_NAME, header
from portops._fuse.cuda.target import cupy
from portops._fuse.layout import reshaped_strides
from portops._primitives.linalg.matmul import chain_matmul, product_shape

#: For each dtype, its name in C and its letter in BLAS.
_TYPES = {"float32": ("float", "s"), "float64": ("double", "d")}
_TYPES |= {"complex64": ("complex64", "c"), "complex128": ("complex128", "z")}
_SIDE = 32  # as in mend.cuh
_PLANS: PlanCache[Run] = PlanCache(256)

_MEND = """
extern "C" __global__ void __launch_bounds__(BLOCK, 1) {name}(
    {type}* __restrict__ product, const {type}* __restrict__ a, const {type}* __restrict__ b,
    i64 tiles, i64 rows, i64 inner, i64 columns, i64 a_down, i64 a_along, i64 b_down, i64 b_along
    {stack}) {{
  const i64 high = (rows + SIDE - 1) / SIDE, wide = (columns + SIDE - 1) / SIDE;
  for (i64 tile = blockIdx.x; tile < tiles; tile += gridDim.x) {{
    const i64 band = tile / wide, matrix = band / high;
    Matrix<{type}> first = {{a, rows, inner, a_down, a_along}};
    Matrix<{type}> second = {{b, inner, columns, b_down, b_along}};
    i64 rest = matrix;{steps}
    mend(product + matrix * rows * columns, first, second, band % high * SIDE, tile % wide * SIDE);
  }}
}}
"""
_STACK_AXIS = ", i64 n{0}, i64 a_stride{0}, i64 b_stride{0}"
_STACK_STEP = """
    first.start += rest % n{0} * a_stride{0}, second.start += rest % n{0} * b_stride{0};
    rest /= n{0};"""


class _Operand(NamedTuple):
    """One side of a product, broadcast to the result's stack. Strides are in elements."""

    stack: Shape
    stack_strides: tuple[int, ...]
    rows: int
    columns: int
    down: int
    along: int

    @classmethod
    def of(cls, x: Array, stack: Shape, vector_axis: int) -> _Operand:
        """A vector gets a new axis at `vector_axis`."""
        pairs = zip(x.shape, x.strides, strict=True)
        axes = [(size, 0 if size == 1 else stride // x.itemsize) for size, stride in pairs]
        if x.ndim == 1:
            axes.insert(vector_axis, (1, 0))
        *outer, (rows, down), (columns, along) = [(1, 0)] * (len(stack) + 2 - len(axes)) + axes
        return cls(stack, tuple([stride for _, stride in outer]), rows, columns, down, along)

    def for_blas(self) -> tuple[bool, int, int] | None:
        """Return whether it is column-major, its leading dimension and the stride of its stack."""
        (step,) = reshaped_strides(self.stack, self.stack_strides, (math.prod(self.stack),)) or [-1]
        rows, columns = (self.rows, self.down), (self.columns, self.along)
        for flipped, (lines, apart), (length, unit) in (
            (False, rows, columns),
            (True, columns, rows),
        ):
            leading = length if lines == 1 else apart
            if step >= 0 and (length == 1 or unit == 1) and length <= leading < 2**31:
                return flipped, leading, step
        return None


def _operands(x1: Array, x2: Array) -> tuple[_Operand, _Operand]:
    stack = np.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
    return _Operand.of(x1, stack, 0), _Operand.of(x2, stack, 1)


def _by_cublas(a: _Operand, b: _Operand, shape: Shape, dtype: np.dtype[Any]) -> Run | None:
    """Return a direct call of cuBLAS, if it can read both operands."""
    first, second, count = a.for_blas(), b.for_blas(), math.prod(a.stack)
    if first is None or second is None or max(a.rows, a.columns, b.columns, count) >= 2**31:
        return None
    cuda, one, zero = cupy().cuda, np.ones((), dtype), np.zeros((), dtype)
    gemm = getattr(cuda.cublas, f"{_TYPES[dtype.name][1]}gemmStridedBatched")
    # BLAS is column-major, so it is asked for the transpose: b.T @ a.T.
    problem = int(second[0]), int(first[0]), b.columns, a.rows, a.columns

    def multiply(x1: Array, x2: Array) -> Array:
        out = cupy().empty(shape, dtype)
        factors = one.ctypes.data, x2.data.ptr, *second[1:], x1.data.ptr, *first[1:]
        result = zero.ctypes.data, out.data.ptr, b.columns, a.rows * b.columns
        gemm(cuda.get_cublas_handle(), *problem, *factors, *result, count)
        return out

    return multiply


def _multiplier(x1: Array, x2: Array) -> Run:
    """Return a function that gives the plain, row-major product of arrays that lie as these do.

    CuPy copies a matrix that is contiguous in neither order, and a stack that is not row-major.
    """
    shape, (a, b) = product_shape(x1.shape, x2.shape), _operands(x1, x2)
    if not a.stack and all(x.flags.c_contiguous or x.flags.f_contiguous for x in (x1, x2)):
        return cupy().matmul
    if x1.ndim > 2 and x2.ndim <= 2 and x1.flags.c_contiguous:  # one large product
        on_rows = _multiplier(x1.reshape(-1, a.columns), x2)
        return lambda x1, x2: on_rows(x1.reshape(-1, a.columns), x2).reshape(shape)
    if (direct := _by_cublas(a, b, shape, x1.dtype)) is not None:
        return direct
    # Copy only an operand that must be, such as a broadcast cotangent.
    if a.for_blas() is None and not x1.flags.c_contiguous:
        on_copy = _multiplier(x1.copy(), x2)
        return lambda x1, x2: on_copy(x1.copy(), x2)
    if b.for_blas() is None and not x2.flags.c_contiguous:
        on_copy = _multiplier(x1, x2.copy())
        return lambda x1, x2: on_copy(x1, x2.copy())
    return cupy().matmul


def _mending_source(dtype: str, stack_axes: int) -> str:
    axes = range(stack_axes)
    kernel = _MEND.format(
        name=KERNEL_NAME,
        type=_TYPES[dtype][0],
        stack="".join(map(_STACK_AXIS.format, axes)),
        steps="".join(map(_STACK_STEP.format, reversed(axes))),
    )
    return "\n".join([f"#define BLOCK {BLOCK}", header("elements"), header("mend"), kernel])


def _mender(x1: Array, x2: Array) -> Callable[[Array, Array, Array], None]:
    """Return ``mend(product, x1, x2)`` for arrays that lie as these do."""
    a, b = _operands(x1, x2)
    kernel = target.default_target().compiled(_mending_source, x1.dtype.name, len(a.stack))
    tiles = math.prod(a.stack) * -(-a.rows // _SIDE) * -(-b.columns // _SIDE)
    sizes = [tiles, a.rows, a.columns, b.columns, a.down, a.along, b.down, b.along]
    for axis in zip(a.stack, a.stack_strides, b.stack_strides, strict=True):
        sizes += axis
    grid, numbers = (min(tiles, MAX_BLOCKS),), tuple(map(np.int64, sizes))
    return lambda *arrays: kernel(grid, (BLOCK,), arrays + numbers)


def _plan(xp: Namespace, x1: Array, x2: Array) -> Run:
    portable = functools.partial(chain_matmul.forward, xp)
    dtype = xp.result_type(x1.dtype, x2.dtype)
    if dtype.kind in "iub" or not (x1.size and x2.size):  # nothing can be NaN
        return xp.matmul
    if dtype.name not in _TYPES:
        return portable
    if x1.dtype != x2.dtype:
        return lambda *both: multiply(xp, *[xp.astype(x, dtype, copy=False) for x in both])
    try:
        mend = _mender(x1, x2)
    except Exception as error:
        return after_fault(error, chain_matmul.name, chain_matmul.name, portable)
    plain = _multiplier(x1, x2)

    def run(x1: Array, x2: Array) -> Array:
        mend(product := plain(x1, x2), x1, x2)
        return product

    return run


def multiply(xp: Namespace, x1: Array, x2: Array) -> Array:
    """Return ``chain_matmul(x1, x2)``."""
    key = x1.dtype, x1.shape, x1.strides, x2.dtype, x2.shape, x2.strides
    return (_PLANS.get(key) or _PLANS.put(key, _plan(xp, x1, x2)))(x1, x2)
