"""The elementwise ops on CuPy, where its ufuncs do not give what NumPy's do.

An operator on plain CuPy arrays still calls CuPy's ufunc. So where the difference matters, a
forward or a rule writes ``xp.divide(a, b)`` and not ``a / b``.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from portops._core import Array, DType, Namespace, is_scalar
from portops._core.op import Op
from portops._core.shelter import imported
from portops._primitives.elementwise import (
    arithmetic,
    exponential,
    logic,
    piecewise,
    powers,
    rounding,
)


@functools.cache
def _kernel(name: str, count: int, expression: str) -> Callable[..., Array]:
    return imported("cupy").ElementwiseKernel(
        ", ".join(f"T {operand}" for operand in "ab"[:count]),
        "T out",
        f"out = {expression}",
        f"portops_{name}",
        preamble=imported("pkgutil").get_data(__package__, "cupy_routines.cuh").decode(),
    )


def _promoted(values: tuple[Any, ...]) -> DType:
    """Return the dtype of arithmetic on `values`."""
    dtypes = {x.dtype for x in values if not is_scalar(x)}
    # NumPy would promote bfloat16, which is of the kind "V", beside a Python float.
    if (
        len(dtypes) == 1
        and (dtype := min(dtypes)).kind in "fcV"
        and complex not in map(type, values)
    ):
        return dtype
    return np.result_type(*dtypes, *filter(is_scalar, values))


def _in_c(op: Op[..., Any], expression: str, *kinds: str) -> Callable[..., Array]:
    """Return `op` as an `expression` in `a` and `b`, for these kinds or names of dtype."""

    def compute(xp: Namespace, /, *values: Any) -> Array:
        dtype = _promoted(values)
        info = xp._info(dtype)
        if (info.kind not in kinds and info.name not in kinds) or all(map(is_scalar, values)):
            return op.forward(xp, *values)
        operands = [x if is_scalar(x) else x.astype(dtype, copy=False) for x in values]
        return _kernel(op.name, len(values), expression)(*operands)

    return compute


for _op, _expression, *_kinds in (
    # CuPy's complex quotient is NaN if the divisor is infinite or near the largest number.
    (arithmetic.divide, "portops::divide(a, b)", "complex"),
    (arithmetic.reciprocal, "portops::reciprocal(a)", "complex"),
    # It adds or subtracts the 1, and so loses what is near 0.
    (exponential.log1p, "portops::log_of_one_plus(a)", "complex"),
    (exponential.expm1, "portops::exp_less_one(a)", "complex"),
    # It starts from the rounded quotient. The `+` makes a 16-bit number a float.
    (rounding.remainder, "portops::floored_remainder(+a, +b)", "real"),
    (rounding.floor_divide, "portops::floored_quotient(+a, +b)", "real"),
    # It gives NaN for an infinite `a`.
    (
        rounding.nextafter,
        "isinf(a) && !isnan(b) ? (+a == +b ? +a : copysignf(65504.0f, +a)) : +nextafter(a, b)",
        "float16",
    ),
    (logic.bitwise_left_shift, "portops::shift_left(a, b)", "signed", "unsigned"),
    (logic.bitwise_right_shift, "portops::shift_right(a, b)", "signed", "unsigned"),
):
    _op.implement("cupy")(_in_c(_op, _expression, *_kinds))

_power = _in_c(powers.pow, "portops::power(a, b)", "complex")


@powers.pow.implement("cupy")
def _(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    if is_scalar(x2) and not is_scalar(x1):
        kind = xp._info(x1.dtype).kind
        if kind == "signed" and type(x2) is int and x2 < 0:
            raise ValueError("Integers to negative integer powers are not allowed.")
        if kind in ("real", "complex") and type(x2) is not complex and x2 in (0.5, 2):
            return xp.sqrt(x1) if x2 == 0.5 else xp.square(x1)  # as on NumPy, and in kernels
    return _power(xp, x1, x2)


def _of_truth_values(op: Op[..., Any]) -> Callable[..., Array]:
    """Return `op` with its arguments cast to bool first.

    CuPy's own takes no complex number, and beside a uint64 may take a negative one for false.
    """

    def compute(xp: Namespace, /, *values: Any) -> Array:
        truths = [bool(x) if is_scalar(x) else x.astype(bool, copy=False) for x in values]
        return op.forward(xp, *truths)

    return compute


for _op in (logic.logical_and, logic.logical_or, logic.logical_xor, logic.logical_not):
    _op.implement("cupy")(_of_truth_values(_op))


# CuPy's `where` and `round` turn bfloat16 into float32, so their results are cast back.
@piecewise.where.implement("cupy")
def _(xp: Namespace, condition: Array, x1: Array, x2: Array, /) -> Array:
    if is_scalar(condition):
        condition = xp.native.full((), bool(condition))
    chosen = xp.native.where(condition, x1, x2)
    if chosen.dtype != np.float32 or float in (type(x1), type(x2)):  # NumPy promotes there too
        return chosen
    return chosen.astype(_promoted((x1, x2)), copy=False)


@rounding.round.implement("cupy")
def _(xp: Namespace, x: Array, /) -> Array:
    return xp.native.round(x).astype(x.dtype, copy=False)
