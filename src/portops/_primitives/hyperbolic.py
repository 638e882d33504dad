"""Hyperbolic functions and their inverses."""

from __future__ import annotations

from portops._core import Array, Namespace, library_function


@library_function(accepts="floating")
def sinh(xp: Namespace, x: Array, /) -> Array:
    """Return the hyperbolic sine."""
    return xp.native.sinh(x)


sinh.defpartials(x=lambda xp, x: xp.cosh(x))


@library_function(accepts="floating")
def cosh(xp: Namespace, x: Array, /) -> Array:
    """Return the hyperbolic cosine."""
    return xp.native.cosh(x)


cosh.defpartials(x=lambda xp, x: xp.sinh(x))


@library_function(accepts="floating")
def tanh(xp: Namespace, x: Array, /) -> Array:
    """Return the hyperbolic tangent."""
    return xp.native.tanh(x)


tanh.defpartials(x=lambda xp, x: xp.square(1 / xp.cosh(x)))


@library_function(accepts="floating")
def asinh(xp: Namespace, x: Array, /) -> Array:
    """Return the inverse hyperbolic sine."""
    return xp.native.asinh(x)


asinh.defpartials(x=lambda xp, x: 1 / xp.sqrt(1 + x * x))


@library_function(accepts="floating")
def acosh(xp: Namespace, x: Array, /) -> Array:
    """Return the inverse hyperbolic cosine."""
    return xp.native.acosh(x)


acosh.defpartials(x=lambda xp, x: 1 / (xp.sqrt(x - 1) * xp.sqrt(x + 1)))


@library_function(accepts="floating")
def atanh(xp: Namespace, x: Array, /) -> Array:
    """Return the inverse hyperbolic tangent."""
    return xp.native.atanh(x)


atanh.defpartials(x=lambda x: 1 / ((1 - x) * (1 + x)))
