"""Take a distribution's arguments as loosely as SciPy does."""

from __future__ import annotations

from typing import Any

import numpy as np

from portops._core import device_of, is_array, is_scalar
from portops._core.backend import common_backend, is_numpy_scalar
from portops._core.results import lifted
from portops._core.tree import flatten
from portops._primitives.tools.formats import default_real_dtype


def as_real(name: str, *values: Any, like: Any = None, lift: bool = False) -> list[Any]:
    """Return `values` as real floating-point arrays, but for None and Python's numbers.

    Lists and integer arrays take the dtype of the floating-point arrays beside them, or of `like`,
    or else the library's default. With `lift`, numbers do so too.
    """
    values = tuple(x.item() if isinstance(x, (np.integer, np.bool_)) else x for x in values)
    *given, like = lifted((*values, like))
    arrays = [leaf for leaf in flatten((*given, like))[0] if is_array(leaf)]
    backend = common_backend(arrays, name)
    xp = backend.namespace
    placed = [x for x in arrays if backend.on_host or not is_numpy_scalar(x)]
    device = device_of(placed[0]) if placed else None
    floating = [x.dtype for x in placed if xp._info(x.dtype).kind == "real"]

    def converted(value: Any) -> Any:
        if not backend.on_host and isinstance(value, np.generic):
            value = value.item()
        if value is None or (is_scalar(value) and type(value) is not complex and not lift):
            return value
        if is_array(value) and xp._info(value.dtype).kind == "real":
            return value
        if isinstance(value, (str, complex)) or (is_array(value) and xp._info(value.dtype).inexact):
            raise TypeError(f"{name}: expected real numbers, got {getattr(value, 'dtype', value)}")
        dtype = xp.result_type(*floating) if floating else default_real_dtype(xp, device)
        if is_array(value):
            return xp.astype(value, dtype)
        if is_scalar(value):
            return xp.full((), value, dtype=dtype, device=device)
        return xp.asarray(value, dtype=dtype, device=device)

    return [converted(value) for value in given]
