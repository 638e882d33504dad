"""Copies of arrays, and comparisons with them, to tell when an array has been overwritten."""

from __future__ import annotations

from typing import Any

from portops._core.dtypes import Array


def owner_of(array: Any) -> Any:
    """Return the array whose memory `array` is a view of, or else `array`."""
    base = array.base if hasattr(array, "base") else getattr(array, "_base", None)  # PyTorch's
    return array if base is None else base


def without_repeats(array: Array) -> Array:
    """Return a NumPy or CuPy array with each axis that it is broadcast along cut to length 1."""
    if 0 not in array.strides:
        return array
    return array[tuple([slice(None if stride else 1) for stride in array.strides])]


def same_bits(first: Array, second: Array) -> bool:
    """Compare NumPy or CuPy arrays so that NaN equals itself, and -0.0 does not equal 0.0."""
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    if first.dtype.kind == "c":
        return same_bits(first.real, second.real) and same_bits(first.imag, second.imag)
    bits = f"u{first.dtype.itemsize}"
    return bool((first.view(bits) == second.view(bits)).all())
