"""Ways to keep the digits and the range that plain formulas lose."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from portops._core import Array, Namespace, device_of
from portops._core.op import Op
from portops._primitives.tools.formats import by_precision

_FLOAT32 = np.dtype(np.float32)


def polynomial(xp: Namespace, coefficients: Sequence[Array | float], x: Array) -> Array:
    """Evaluate a polynomial whose coefficients come lowest first, by Horner's rule."""
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = xp.multiply_add(total, x, coefficient)
    return total


def round_once_on_numpy(*ops: Op[..., Any]) -> None:
    """Have NumPy compute these unary functions of float32 in float64.

    Its float32 loops are off by up to 4 ULP, which is all that an op built on them may lose.
    """
    for op in ops:
        op.implement("numpy")(through_float64(getattr(np, op.name)))


def through_float64(ufunc: np.ufunc) -> Callable[[Namespace, Array], Array]:
    """Return the implementation that `round_once_on_numpy` gives an op."""

    def in_float64(xp: Namespace, x: Array, /) -> Array:
        if x.dtype != _FLOAT32:
            return ufunc(x)
        if x.size < 4096:  # a temporary is quicker to set up than the ufunc's buffers
            return ufunc(x.astype(np.float64)).astype(_FLOAT32)
        return ufunc(x, out=np.empty_like(x), dtype=np.float64)

    return in_float64


def widest(xp: Namespace, *arrays: Array) -> Sequence[Array]:
    """Return real arrays in float64, or as they are if their device lacks it."""
    if "float64" not in xp.__array_namespace_info__().dtypes(device=device_of(arrays[0])):
        return arrays
    return [xp.astype(x, xp.float64, copy=False) for x in arrays]


def expanded(op: Op[..., Any], xp: Namespace, x: Array) -> Array:
    """Run a unary op's expansion on real arrays of 32 bits or more, and else its forward.

    The expansion is the formula in simpler ops that `defexpansion` declared, for kernels.
    """
    assert op.expansion is not None
    info = xp._info(x.dtype)
    return (op.expansion if info.kind == "real" and info.bits > 16 else op.forward)(xp, x)


def expand_on(op: Op[..., Any], *backends: str) -> None:
    """Have back ends whose own function is poor use `expanded`."""
    op.implement(*backends)(lambda xp, x: expanded(op, xp, x))


def subnormal_lift(xp: Namespace, x: Array) -> Array:
    """Return a power of two that makes `x` a normal number, and 1 where it is one already.

    A subnormal intermediate result has few digits, which shows once it is scaled up.
    """
    least_normal, lift = by_precision(xp, x, (2.0**-126, 2.0**24), (2.0**-1022, 2.0**53))
    size = xp.abs(x)
    subnormal = size < least_normal
    if xp._on_host and not np.count_nonzero(subnormal):
        return size.dtype.type(1)
    return xp.where(subnormal, lift, xp.scalar_like(1, size))


def lifted_exp(xp: Namespace, exponent: Array) -> tuple[Array, Array]:
    """Return two factors of ``exp(exponent)``, for ``exponent <= 0``.

    The second is 1 but near underflow, where the first is still negligible beside 1. Applied
    last, it keeps a large factor from magnifying the rounding of a subnormal number.
    """
    lift = by_precision(xp, exponent, 40.0, 350.0)
    deep = exponent < -2 * lift
    drop = xp.where(deep, math.exp(-lift), xp.scalar_like(1, exponent))
    return xp.exp(xp.where(deep, exponent + lift, exponent)), drop


def rescaled(xp: Namespace, a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Return ``(a * scale, b * scale, scale)``, such that the sum of squares stays in range.

    The scale is a power of two, and 1 for all but extreme values.
    """
    limit, step = by_precision(xp, a, (2.0**56, 2.0**87), (2.0**500, 2.0**564))
    size = xp.abs(a) + xp.abs(b)
    one = xp.scalar_like(1, size)
    scale = xp.where(size > limit, 1 / step, xp.where(size < 1 / limit, step, one))
    return xp._rounded(a * scale), xp._rounded(b * scale), scale
