"""Exact scaling by powers of two, which keeps intermediate results in range."""

from __future__ import annotations

from portops._core import Array, Axes, Namespace
from portops._primitives.tools.formats import float_format


def unit_of(xp: Namespace, magnitude: Array) -> Array:
    """Round down to a power of two, staying where it and its reciprocal are normal numbers."""
    eps, least = float_format(xp, magnitude)
    bounded = xp.minimum(xp.maximum(magnitude, 2.0 ** (least + 1) / eps), 2.0**-least)
    spacing = (bounded + bounded * (0.625 * eps)) - bounded  # the sum is the next float up
    return xp._rounded(spacing * (1 / eps))


def unit_over(xp: Namespace, x: Array, axis: Axes) -> Array:
    """Return a power of two near the largest magnitude over `axis`, which must not be empty."""
    return unit_of(xp, xp.max(xp.abs(x), axis=axis, keepdims=True))
