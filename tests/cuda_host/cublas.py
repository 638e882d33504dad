"""A double for the one family of cuBLAS's functions that portops calls, by the BLAS conventions."""

import ctypes
from functools import partial
from types import SimpleNamespace

import cupy
import numpy as np

_HANDLES = 1000  # plus the device's number


def _stack(dtype, address, count, step, rows, columns, leading):
    """Return the column-major matrices at an address."""
    if leading < max(rows, 1):
        raise ValueError("CUBLAS_STATUS_INVALID_VALUE: a leading dimension is too small")
    size = dtype.itemsize
    span = (count - 1) * step + (columns - 1) * leading + rows
    memory = (ctypes.c_char * (span * size)).from_address(address)
    return np.ndarray((count, rows, columns), dtype, memory, 0, (step * size, size, leading * size))


def _gemm_strided_batched(dtype, *arguments):
    assert all(type(each) is int for each in arguments)
    handle, trans_a, trans_b, m, n, k, alpha, *rest = arguments
    a, lda, a_step, b, ldb, b_step, beta, c, ldc, c_step, count = rest
    assert handle == cupy.cuda.get_cublas_handle()

    def operand(address, transposed, step, rows, columns, leading):
        if {0: False, 1: True}[transposed]:
            return _stack(dtype, address, count, step, columns, rows, leading).mT
        return _stack(dtype, address, count, step, rows, columns, leading)

    alpha, beta = (_stack(dtype, each, 1, 0, 1, 1, 1).item() for each in (alpha, beta))
    assert (alpha, beta) == (1, 0)
    factors = operand(a, trans_a, a_step, m, k, lda), operand(b, trans_b, b_step, k, n, ldb)
    with np.errstate(all="ignore"):
        np.matmul(*factors, out=operand(c, 0, c_step, m, n, ldc))


def install():
    """Put it in the place of `cupy.cuda.cublas`, which cannot be imported without cuBLAS."""
    dtypes = {"s": "float32", "d": "float64", "c": "complex64", "z": "complex128"}
    functions = {
        f"{letter}gemmStridedBatched": partial(_gemm_strided_batched, np.dtype(dtype))
        for letter, dtype in dtypes.items()
    }
    cupy.cuda.cublas = SimpleNamespace(**functions)
    cupy.cuda.get_cublas_handle = lambda: _HANDLES + cupy.cuda.Device().id
