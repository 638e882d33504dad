"""Comparisons, tests and bit operations. Their results have no derivatives."""

from __future__ import annotations

from portops._core import Array, Namespace, library_function


@library_function(accepts="any")
def equal(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 == x2``."""
    return xp.native.equal(x1, x2)


@library_function(accepts="any")
def not_equal(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 != x2``."""
    return xp.native.not_equal(x1, x2)


@library_function(accepts="real")
def less(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 < x2``."""
    return xp.native.less(x1, x2)


@library_function(accepts="real")
def less_equal(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 <= x2``."""
    return xp.native.less_equal(x1, x2)


@library_function(accepts="real")
def greater(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 > x2``."""
    return xp.native.greater(x1, x2)


@library_function(accepts="real")
def greater_equal(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 >= x2``."""
    return xp.native.greater_equal(x1, x2)


@library_function(accepts="any")
def isnan(xp: Namespace, x: Array, /) -> Array:
    """Return whether `x` is NaN."""
    return xp.native.isnan(x)


@library_function(accepts="any")
def isinf(xp: Namespace, x: Array, /) -> Array:
    """Return whether `x` is infinite."""
    return xp.native.isinf(x)


@library_function(accepts="any")
def isfinite(xp: Namespace, x: Array, /) -> Array:
    """Return whether `x` is neither infinite nor NaN."""
    return xp.native.isfinite(x)


@library_function(accepts="real floating")
def signbit(xp: Namespace, x: Array, /) -> Array:
    """Return whether the sign bit of `x` is set, as it is for -0.0."""
    return xp.native.signbit(x)


@library_function(accepts="any")
def logical_and(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return whether both are true."""
    return xp.native.logical_and(x1, x2)


@library_function(accepts="any")
def logical_or(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return whether either is true."""
    return xp.native.logical_or(x1, x2)


@library_function(accepts="any")
def logical_xor(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return whether exactly one is true."""
    return xp.native.logical_xor(x1, x2)


@library_function(accepts="any")
def logical_not(xp: Namespace, x: Array, /) -> Array:
    """Return whether `x` is false."""
    return xp.native.logical_not(x)


@library_function(accepts="integer or bool")
def bitwise_and(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 & x2``."""
    return xp.native.bitwise_and(x1, x2)


@library_function(accepts="integer or bool")
def bitwise_or(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 | x2``."""
    return xp.native.bitwise_or(x1, x2)


@library_function(accepts="integer or bool")
def bitwise_xor(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 ^ x2``."""
    return xp.native.bitwise_xor(x1, x2)


@library_function(accepts="integer or bool")
def bitwise_invert(xp: Namespace, x: Array, /) -> Array:
    """Return ``~x``."""
    return xp.native.bitwise_invert(x)


@library_function(accepts="integer")
def bitwise_left_shift(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 << x2``."""
    return xp.native.bitwise_left_shift(x1, x2)


@library_function(accepts="integer")
def bitwise_right_shift(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 >> x2``."""
    return xp.native.bitwise_right_shift(x1, x2)
