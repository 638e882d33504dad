"""Floats cast to integers. One that is too large gives the nearest limit, and NaN gives 0.

The libraries leave that to the processor, and x86, Arm and GPUs all differ. Kernels do the same
as these functions, in `Graph.cast`.
"""

from __future__ import annotations

import math
from array import array
from typing import Any

import numpy as np

from portops._core import Array, DType, Namespace, device_of

#: The least value of each integer dtype, and the first one above its range. Floats hold both.
_RANGES = {f"int{n}": (-(2 ** (n - 1)), 2 ** (n - 1)) for n in (8, 16, 32, 64)}
_RANGES |= {f"uint{n}": (0, 2**n) for n in (8, 16, 32, 64)}
_BY_CHARACTER = {char: _RANGES[np.dtype(char).name] for char in np.typecodes["AllInteger"]}


def integer_name(xp: Namespace, dtype: DType) -> str | None:
    """Return the name of an integer dtype, and None for any other."""
    if dtype is None:
        return None
    if xp._backend.target or xp._backend.chunked or isinstance(dtype, (str, type)):
        dtype = np.dtype(dtype)  # which has many spellings
        return f"{'u' * (dtype.kind == 'u')}int{8 * dtype.itemsize}" if dtype.kind in "iu" else None
    return name if (name := xp._info(dtype).name) in _RANGES else None


def saturated_on_host(x: Any, dtype: np.dtype[Any]) -> Array:
    """Cast a NumPy array of floats to an integer dtype."""
    if x.dtype.char not in "fd":
        x = x.astype(np.float32 if x.itemsize == 2 else np.float64)
    low, high = _BY_CHARACTER[dtype.char]
    flat = x.ravel("K")  # `argmin` finds a NaN too, and costs far less to call than `min`
    if not flat.size or (low <= flat.item(flat.argmin()) and flat.item(flat.argmax()) < high):
        return x.astype(dtype)
    whole = np.where((x >= low) & (x < high), x, 0).astype(dtype)
    whole[x < low], whole[x >= high] = low, high - 1
    return whole


def saturated(xp: Namespace, x: Array, dtype: DType) -> Array:
    """Cast any library's array of floats to an integer dtype."""
    native, info = xp.native, xp._info(x.dtype)
    if info.kind == "complex" or info.bits == 16:
        x = native.astype(x, native.float64 if info.bits == 64 else native.float32)
    low, high = _RANGES[integer_name(xp, dtype) or ""]
    below, above = x < float(low), x >= float(high)
    inside = native.where(below | above | native.isnan(x), native.zeros_like(x), x)
    least, most = (xp.full((), n, dtype=dtype, device=device_of(x)) for n in (low, high - 1))
    return native.where(below, least, native.where(above, most, native.astype(inside, dtype)))


def with_floats_cast(value: Any, name: str) -> Any:
    """Cast the floats in Python or NumPy data, which may be nested, to the named integer dtype."""
    if isinstance(value, (float, np.floating)):
        low, high = _RANGES[name]
        return 0 if math.isnan(value) else int(min(max(float(value), low), high - 1))
    if isinstance(value, (list, tuple)) and not {int, bool}.issuperset(map(type, value)):
        return [with_floats_cast(each, name) for each in value]
    # An array that might be on a GPU is left to the library, or it would be copied to the host.
    on_host = hasattr(value, "__array__") and str(getattr(value, "device", "cpu")) == "cpu"
    if on_host or isinstance(value, (memoryview, array)):
        data = np.asarray(value)
        return saturated_on_host(data, np.dtype(name)) if has_floats(data) else value
    return value


def fits(number: complex, name: str) -> bool:
    """Tell whether a Python number is in the range of the named integer dtype."""
    low, high = _RANGES[name]
    return low <= number.real < high


def has_floats(x: Any) -> bool:
    """Tell whether a NumPy array holds real or complex floats."""
    return (kind := x.dtype.kind) in "fc" or (kind == "V" and x.dtype.name == "bfloat16")
