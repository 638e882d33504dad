"""Rounding, and division with a remainder. A step has slope 0, at its jumps too."""

from __future__ import annotations

from portops._core import Array, Namespace, library_function
from portops._graph.lowering import lower_elementwise


@library_function(accepts="real")
def ceil(xp: Namespace, x: Array, /) -> Array:
    """Round up. The slope is 0."""
    return xp.native.ceil(x)


ceil.defconstant("x")
lower_elementwise(ceil, floats="ceil")
ceil.derivatives.same_as_library = True


@library_function(accepts="real")
def floor(xp: Namespace, x: Array, /) -> Array:
    """Round down. The slope is 0."""
    return xp.native.floor(x)


floor.defconstant("x")
lower_elementwise(floor, floats="floor")
floor.derivatives.same_as_library = True


@library_function(accepts="real")
def trunc(xp: Namespace, x: Array, /) -> Array:
    """Round towards zero. The slope is 0."""
    return xp.native.trunc(x)


trunc.defconstant("x")
lower_elementwise(trunc, floats="trunc")
trunc.derivatives.same_as_library = True


@library_function(accepts="numeric")
def round(xp: Namespace, x: Array, /) -> Array:
    """Round to the nearest integer, and halves to the even one. The slope is 0."""
    return xp.native.round(x)


round.defconstant("x")
lower_elementwise(round, floats="rint")
round.derivatives.same_as_library = True


@library_function(accepts="real")
def floor_divide(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 // x2``. Both slopes are 0."""
    return xp.native.floor_divide(x1, x2)


floor_divide.defconstant("x1", "x2")


@library_function(accepts="real")
def remainder(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 % x2``, with the sign of `x2`. The slopes are 1 and ``-(x1 // x2)``."""
    return xp.native.remainder(x1, x2)


remainder.defpartials(x1=lambda: 1, x2=lambda xp, x1, x2: -xp.floor_divide(x1, x2))


@library_function(accepts="real floating")
def nextafter(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return the number next to `x1` on the side of `x2`. The slopes are 1 and 0."""
    return xp.native.nextafter(x1, x2)


nextafter.defpartials(x1=lambda: 1)
nextafter.defconstant("x2")
