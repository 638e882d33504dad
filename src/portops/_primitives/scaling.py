"""Exact scaling by powers of two, which keeps intermediate results in range."""

from __future__ import annotations

from portops._core import Array, Axes, Namespace


def on_host(xp: Namespace) -> bool:
    """Tell whether arrays are plain NumPy ones, for which looking is cheaper than selecting."""
    return xp is xp._backend.eager and xp._backend.name == "numpy"


def float_format(xp: Namespace, x: Array) -> tuple[float, int]:
    """Return the epsilon of a 32- or 64-bit array, and the exponent of its least normal number."""
    return (2.0**-23, -126) if xp._info(x.dtype).bits == 32 else (2.0**-52, -1022)


def unit_of(xp: Namespace, magnitude: Array) -> Array:
    """Round down to a power of two, staying where it and its reciprocal are normal numbers."""
    eps, least = float_format(xp, magnitude)
    bounded = xp.minimum(xp.maximum(magnitude, 2.0 ** (least + 1) / eps), 2.0**-least)
    spacing = (bounded + bounded * (0.625 * eps)) - bounded  # the sum is the next float up
    return spacing * (1 / eps)


def unit_over(xp: Namespace, x: Array, axis: Axes) -> Array:
    """Return a power of two near the largest magnitude over `axis`, which must not be empty."""
    return unit_of(xp, xp.max(xp.abs(x), axis=axis, keepdims=True))
