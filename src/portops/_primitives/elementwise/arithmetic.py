"""Sums, products, quotients and roots, element by element."""

from __future__ import annotations

from portops._core import Array, Namespace, library_function
from portops._graph.lowering import lower_elementwise, unchanged
from portops._primitives.tools.xla import unsigned_zero


@library_function(accepts="any")
def add(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 + x2``."""
    return xp.native.add(x1, x2)


add.defpartials(x1=lambda: 1, x2=lambda: 1)
lower_elementwise(add, numbers="add", booleans="or")
add.derivatives.same_as_library = True


@library_function(accepts="any")
def subtract(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 - x2``."""
    return xp.native.subtract(x1, x2)


subtract.defpartials(x1=lambda: 1, x2=lambda: -1)
lower_elementwise(subtract, numbers="sub")
subtract.derivatives.same_as_library = True


@library_function(accepts="any")
def multiply(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 * x2``."""
    return xp.native.multiply(x1, x2)


multiply.defpartials(x1=lambda x2: x2, x2=lambda x1: x1)
lower_elementwise(multiply, numbers="mul", booleans="and")


@library_function(accepts="any")
def divide(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 / x2``."""
    return xp.native.divide(x1, x2)


divide.defsymmetric("x1")(lambda t, xp, x2: xp.chain_divide(t, x2))
divide.defpartials(x2=lambda xp, x1, x2: -xp._over_power(x1, x2, 2))
lower_elementwise(divide, floats="div")


@library_function(accepts="numeric")
def negative(xp: Namespace, x: Array, /) -> Array:
    """Return ``-x``."""
    return xp.native.negative(x)


negative.defpartials(x=lambda: -1)
lower_elementwise(negative, numbers="neg")
negative.derivatives.same_as_library = True


@library_function(accepts="numeric")
def positive(xp: Namespace, x: Array, /) -> Array:
    """Return ``+x``."""
    return xp.native.positive(x)


positive.defpartials(x=lambda: 1)
lower_elementwise(positive, numbers=unchanged)
positive.derivatives.same_as_library = True


@library_function(accepts="numeric")
def square(xp: Namespace, x: Array, /) -> Array:
    """Return ``x * x``."""
    return xp.native.square(x)


square.defpartials(x=lambda x: 2 * x)
lower_elementwise(square, numbers=lambda g, x: g.map("mul", x, x))


@library_function(accepts="floating")
def reciprocal(xp: Namespace, x: Array, /) -> Array:
    """Return ``1 / x``."""
    return xp.native.reciprocal(x)


reciprocal.defpartials(x=lambda out: -(out * out))
lower_elementwise(reciprocal, floats=lambda g, x: g.map("div", g.literal(1, x.dtype), x))


@library_function(accepts="floating")
def sqrt(xp: Namespace, x: Array, /) -> Array:
    """Return the square root: NaN for a negative real `x`. The slope at 0 is ``inf``.

    Examples
    --------
    >>> po.sqrt(np.array([4.0, 9.0]))
    array([2., 3.])
    """
    return xp.native.sqrt(x)


sqrt.defpartials(x=lambda xp, out: xp.divide(0.5, unsigned_zero(xp, out)))
lower_elementwise(sqrt, floats="sqrt")
