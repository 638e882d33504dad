"""The elementwise functions that are not ufuncs, and comparisons of whole arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import portops as po
from portops._core import Array, is_scalar, normalize_axis
from portops._numpy.adapter import Floats, Operand, Out, Raw, adapter, adapts, array_adapter
from portops._numpy.arrays import (
    along,
    cast,
    dtype_of,
    full,
    is_inexact,
    kept,
    kind,
    promoted,
    seen,
)


@adapter
def clip(
    a: Array,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
    out: Out = None,
    *,
    min: Operand | None = None,
    max: Operand | None = None,
    dtype: Any = None,
) -> Array:
    if (min is not None or max is not None) and (a_min is not None or a_max is not None):
        raise ValueError("give either a_min and a_max, or min and max")
    bounds = [a_min if min is None else min, a_max if max is None else max]
    given = [a, *[each for each in bounds if each is not None]]
    a = cast(a, dtype or np.result_type(*map(dtype_of, given)), "same_kind")
    low, high = (x if x is None or is_scalar(x) else cast(x, a.dtype) for x in bounds)
    if is_scalar(low) and is_scalar(high) and low > high:  # type: ignore[operator]
        low = high  # NumPy gives the upper bound, where the op would raise
    return po.clip(a, low, high)


@adapts("around")
def round(a: Array, decimals: int = 0, out: Out = None) -> Array:
    if not is_inexact(a):
        return a.copy() if decimals >= 0 else cast(round(cast(a, float), decimals), a.dtype)
    if decimals >= 0:
        return po.round(a * 10.0**decimals) / 10.0**decimals if decimals else po.round(a)
    return po.round(a / 10.0**-decimals) * 10.0**-decimals


@adapter
def fix(x: Array, out: Out = None) -> Array:
    return np.trunc(x)


@array_adapter
def real(val: Array) -> Array:
    return po.real(val) if kind(val) == "complex" else val


@array_adapter
def imag(val: Array) -> Array:
    return po.imag(val) if kind(val) == "complex" else po.zeros_like(val)


def complex_of(re: Array, im: Array) -> Array:
    """Return ``re + 1j * im``, with no NaN where a part is infinite."""
    re, im = promoted(re, im, dtype=np.result_type(dtype_of(re), dtype_of(im), 1j))
    return re + po.chain(im, 1j)


@adapter
def angle(z: Floats, deg: bool = False) -> Array:
    return po.angle(z) * (180 / math.pi) if deg else po.angle(z)


@adapter
def sinc(x: Floats) -> Array:
    return po.sinc(x)


@array_adapter
def i0(x: Floats) -> Array:
    return po.i0(x)


@adapter
def nan_to_num(
    x: Array,
    copy: bool = True,
    nan: Operand = 0.0,
    posinf: Operand | None = None,
    neginf: Operand | None = None,
) -> Array:
    def mended(part: Array) -> Array:
        limits = np.finfo(dtype_of(part))
        high = float(limits.max) if posinf is None else posinf
        low = float(limits.min) if neginf is None else neginf
        for is_hit, value in (
            (po.isnan(part), nan),
            (part == np.inf, high),
            (part == -np.inf, low),
        ):
            part = po.where(is_hit, promoted(value, dtype=part.dtype)[0], part)
        return part

    if kind(x) == "complex":
        result = complex_of(mended(po.real(x)), mended(po.imag(x)))
    else:
        result = mended(x) if is_inexact(x) else x.copy()
    if copy or x._immutable:
        return result
    x[...] = result
    return x


@adapter
def isclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> Array:
    dtype = np.result_type(dtype_of(a), dtype_of(b), 1.0)
    a, b = promoted(*po.stop_gradient((a, b)), dtype=dtype)
    close = ((po.abs(a - b) <= atol + rtol * po.abs(b)) & po.isfinite(b)) | (a == b)
    return close | (po.isnan(a) & po.isnan(b)) if equal_nan else close


@adapter
def allclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> Array:
    return po.all(isclose(a, b, rtol, atol, equal_nan))


@adapter
def array_equal(a1: Array, a2: Array, equal_nan: bool = False) -> Any:
    if a1.shape != a2.shape:
        return False
    return po.all((a1 == a2) | (po.isnan(a1) & po.isnan(a2)) if equal_nan else a1 == a2)


@adapter
def array_equiv(a1: Array, a2: Array) -> Any:
    pairs = zip(a1.shape[::-1], a2.shape[::-1], strict=False)
    return all(a == b or 1 in (a, b) for a, b in pairs) and po.all(a1 == a2)


@adapter
def isposinf(x: Array, out: Out = None) -> Array:
    return po.isinf(x) & (x > 0)


@adapter
def isneginf(x: Array, out: Out = None) -> Array:
    return po.isinf(x) & (x < 0)


@adapter
def isreal(x: Array) -> Array:
    return ~iscomplex(x)


@adapter
def iscomplex(x: Array) -> Array:
    return po.imag(x) != 0 if kind(x) == "complex" else full(x.shape, False, bool)


@array_adapter
def real_if_close(a: Array, tol: float = 100) -> Array:
    if kind(a) != "complex":
        return a
    limit = tol * float(np.finfo(dtype_of(a)).eps) if tol > 1 else tol
    return po.real(a) if po.all(po.abs(po.imag(a)) < limit) else a


def real_if_seen_to_be(z: Array) -> Array:
    """Drop an imaginary part that is zero, as NumPy does, if that can be told with no wait."""
    return po.real(z).copy() if kind(z) == "complex" and seen(po.all(po.imag(z) == 0)) else z


@adapter
def unwrap(
    p: Array, discont: Raw = None, axis: int = -1, *, period: Operand = 2 * math.pi
) -> Array:
    p, period = promoted(p, period)
    axis, half = normalize_axis(axis, p.ndim), period / 2 if is_inexact(p) else period // 2
    steps = po.diff(p, axis=axis)
    wrapped = (steps + half) % period - half
    wrapped = po.where((wrapped == -half) & (2 * half == period) & (steps > 0), half, wrapped)
    is_jump = ~(po.abs(steps) < (period / 2 if discont is None else discont))
    result = p.copy()
    result[along(axis, slice(1, None))] += po.cumulative_sum(
        kept(is_jump, wrapped - steps, 0), axis, dtype=p.dtype
    )
    return result
