"""Comparisons, tests and bit operations. Their results have no derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable

from portops._core import Array, Namespace, library_function
from portops._graph.graph import BOOL, Graph, Node
from portops._graph.lowering import lower_elementwise


def _comparison(name: str, *, swapped: bool = False) -> Callable[[Graph, Node, Node], Node]:
    return lambda g, x1, x2: g.compare(name, *((x2, x1) if swapped else (x1, x2)))


@library_function(accepts="any")
def equal(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 == x2``."""
    return xp.native.equal(x1, x2)


lower_elementwise(equal, numbers=_comparison("eq"), booleans=_comparison("eq"))


@library_function(accepts="any")
def not_equal(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 != x2``."""
    return xp.native.not_equal(x1, x2)


lower_elementwise(not_equal, numbers=_comparison("ne"), booleans=_comparison("ne"))


@library_function(accepts="real")
def less(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 < x2``."""
    return xp.native.less(x1, x2)


lower_elementwise(less, numbers=_comparison("lt"))


@library_function(accepts="real")
def less_equal(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 <= x2``."""
    return xp.native.less_equal(x1, x2)


lower_elementwise(less_equal, numbers=_comparison("le"))


@library_function(accepts="real")
def greater(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 > x2``."""
    return xp.native.greater(x1, x2)


lower_elementwise(greater, numbers=_comparison("lt", swapped=True))


@library_function(accepts="real")
def greater_equal(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 >= x2``."""
    return xp.native.greater_equal(x1, x2)


lower_elementwise(greater_equal, numbers=_comparison("le", swapped=True))


@library_function(accepts="any")
def isnan(xp: Namespace, x: Array, /) -> Array:
    """Return whether `x` is NaN."""
    return xp.native.isnan(x)


lower_elementwise(isnan, numbers=lambda g, x: g.compare("ne", x, x))


@library_function(accepts="any")
def isinf(xp: Namespace, x: Array, /) -> Array:
    """Return whether `x` is infinite."""
    return xp.native.isinf(x)


lower_elementwise(isinf, floats=lambda g, x: g.compare("eq", g.map("abs", x), math.inf))


@library_function(accepts="any")
def isfinite(xp: Namespace, x: Array, /) -> Array:
    """Return whether `x` is neither infinite nor NaN."""
    return xp.native.isfinite(x)


lower_elementwise(isfinite, floats=lambda g, x: g.compare("lt", g.map("abs", x), math.inf))


@library_function(accepts="real floating")
def signbit(xp: Namespace, x: Array, /) -> Array:
    """Return whether the sign bit of `x` is set, as it is for -0.0."""
    return xp.native.signbit(x)


lower_elementwise(signbit, floats=lambda g, x: g.map("signbit", x, dtype=BOOL))


@library_function(accepts="any")
def logical_and(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return whether both are true."""
    return xp.native.logical_and(x1, x2)


lower_elementwise(logical_and, truth_values="and")


@library_function(accepts="any")
def logical_or(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return whether either is true."""
    return xp.native.logical_or(x1, x2)


lower_elementwise(logical_or, truth_values="or")


@library_function(accepts="any")
def logical_xor(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return whether exactly one is true."""
    return xp.native.logical_xor(x1, x2)


lower_elementwise(logical_xor, truth_values="xor")


@library_function(accepts="any")
def logical_not(xp: Namespace, x: Array, /) -> Array:
    """Return whether `x` is false."""
    return xp.native.logical_not(x)


lower_elementwise(logical_not, truth_values="not")


@library_function(accepts="integer or bool")
def bitwise_and(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 & x2``."""
    return xp.native.bitwise_and(x1, x2)


lower_elementwise(bitwise_and, integers="and", booleans="and")


@library_function(accepts="integer or bool")
def bitwise_or(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 | x2``."""
    return xp.native.bitwise_or(x1, x2)


lower_elementwise(bitwise_or, integers="or", booleans="or")


@library_function(accepts="integer or bool")
def bitwise_xor(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 ^ x2``."""
    return xp.native.bitwise_xor(x1, x2)


lower_elementwise(bitwise_xor, integers="xor", booleans="xor")


@library_function(accepts="integer or bool")
def bitwise_invert(xp: Namespace, x: Array, /) -> Array:
    """Return ``~x``."""
    return xp.native.bitwise_invert(x)


lower_elementwise(bitwise_invert, integers="not", booleans="not")


@library_function(accepts="integer")
def bitwise_left_shift(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 << x2``."""
    return xp.native.bitwise_left_shift(x1, x2)


lower_elementwise(bitwise_left_shift, integers="shl")


@library_function(accepts="integer")
def bitwise_right_shift(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 >> x2``."""
    return xp.native.bitwise_right_shift(x1, x2)


lower_elementwise(bitwise_right_shift, integers="shr")
