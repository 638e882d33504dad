"""Circular functions and their inverses."""

from __future__ import annotations

from portops._core import Array, Namespace, library_function


@library_function(accepts="floating")
def sin(xp: Namespace, x: Array, /) -> Array:
    """Return the sine."""
    return xp.native.sin(x)


sin.defpartials(x=lambda xp, x: xp.cos(x))


@library_function(accepts="floating")
def cos(xp: Namespace, x: Array, /) -> Array:
    """Return the cosine."""
    return xp.native.cos(x)


cos.defpartials(x=lambda xp, x: -xp.sin(x))


@library_function(accepts="floating")
def tan(xp: Namespace, x: Array, /) -> Array:
    """Return the tangent."""
    return xp.native.tan(x)


tan.defpartials(x=lambda out: 1 + out * out)


@library_function(accepts="floating")
def asin(xp: Namespace, x: Array, /) -> Array:
    """Return the inverse sine."""
    return xp.native.asin(x)


asin.defpartials(x=lambda xp, x: 1 / xp.sqrt((1 - x) * (1 + x)))


@library_function(accepts="floating")
def acos(xp: Namespace, x: Array, /) -> Array:
    """Return the inverse cosine."""
    return xp.native.acos(x)


acos.defpartials(x=lambda xp, x: -1 / xp.sqrt((1 - x) * (1 + x)))


@library_function(accepts="floating")
def atan(xp: Namespace, x: Array, /) -> Array:
    """Return the inverse tangent."""
    return xp.native.atan(x)


atan.defpartials(x=lambda x: 1 / (1 + x * x))


@library_function(accepts="real floating")
def atan2(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return the angle of the point ``(x2, x1)``."""
    return xp.native.atan2(x1, x2)


atan2.defpartials(
    x1=lambda xp, x1, x2: xp._chain_quotient(x2, x1 * x1 + x2 * x2),
    x2=lambda xp, x1, x2: xp._chain_quotient(-x1, x1 * x1 + x2 * x2),
)


@library_function(accepts="real floating")
def hypot(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``sqrt(x1**2 + x2**2)``."""
    return xp.native.hypot(x1, x2)


hypot.defpartials(
    x1=lambda xp, x1, out: xp._chain_quotient(x1, out),
    x2=lambda xp, x2, out: xp._chain_quotient(x2, out),
)
