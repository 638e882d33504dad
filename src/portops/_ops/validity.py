"""Mark the results of arguments that are out of range, without reading any data."""

from __future__ import annotations

from portops._core import Array, Namespace, device_of
from portops._primitives.tools.formats import real_dtype


def nan_unless(xp: Namespace, is_valid: Array, x: Array) -> Array:
    """Make `x` NaN where it is not valid. Its derivative is then NaN too, and not 0."""
    one = xp.ones((), dtype=real_dtype(xp, x), device=device_of(x))
    return xp.multiply(x, xp.where(is_valid, one, xp.nan))
