"""What ops need to know of an array's dtype."""

from __future__ import annotations

import math
from typing import Any

from portops._core import Array, Device, DType, Namespace, device_of


def is_complex(xp: Namespace, x: Array) -> bool:
    """Tell whether `x` has a complex dtype."""
    return xp._info(x.dtype).kind == "complex"


def bits_of(xp: Namespace, x: Array) -> int:
    """Return the width of an element of `x`, or of one part of a complex element."""
    return xp._info(x.dtype).bits


def by_precision(xp: Namespace, x: Array, single: Any, double: Any) -> Any:
    """Choose between two constants by the precision of `x`."""
    return double if bits_of(xp, x) == 64 else single


def float_format(xp: Namespace, x: Array) -> tuple[float, int]:
    """Return the epsilon of a 32- or 64-bit array, and the exponent of its least normal number."""
    return by_precision(xp, x, (2.0**-23, -126), (2.0**-52, -1022))


def lowest(xp: Namespace, x: Array) -> float:
    """Return the number that no element of a real array is below."""
    return -math.inf if xp._info(x.dtype).inexact else int(xp.iinfo(x.dtype).min)


def real_dtype(xp: Namespace, x: Array) -> DType:
    """Return the real dtype with the precision of `x`."""
    return getattr(xp, f"float{bits_of(xp, x)}") if is_complex(xp, x) else x.dtype


def complex_dtype(xp: Namespace, x: Array) -> DType:
    """Return the complex dtype with the precision of `x`, or the nearest above it."""
    return xp.complex128 if bits_of(xp, x) == 64 else xp.complex64


def quickest_index_dtype(xp: Namespace, largest: int, like: Array) -> DType:
    """Return a dtype for integers up to `largest`. Kernels are much quicker with 32 bits."""
    return xp.int32 if largest < 2**31 else xp._index_dtype(device_of(like))


def default_real_dtype(xp: Namespace, device: Device) -> DType:
    """Return the floating-point dtype that the library makes on `device` if given none."""
    return xp.__array_namespace_info__().default_dtypes(device=device)["real floating"]
