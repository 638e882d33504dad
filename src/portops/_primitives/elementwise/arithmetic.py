"""Arithmetic: sums, products, quotients and square roots, element by element."""

from __future__ import annotations

from portops._core import Array, Namespace, library_function
from portops._graph.lowering import lower_elementwise, unchanged
from portops._primitives.tools.xla import unsigned_zero


@library_function(accepts="any")
def add(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 + x2``.

    Parameters
    ----------
    x1, x2
        The terms: arrays or Python numbers, which broadcast.

    Examples
    --------
    >>> po.add(np.array([[10], [20]]), np.array([1, 2]))
    array([[11, 12],
           [21, 22]])
    """
    return xp.native.add(x1, x2)


add.defpartials(x1=lambda: 1, x2=lambda: 1)
lower_elementwise(add, numbers="add", booleans="or")
add.derivatives.same_as_library = True


@library_function(accepts="any")
def subtract(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 - x2``.

    Parameters
    ----------
    x1
        An array or a Python number.
    x2
        What to take from it. The two broadcast.

    Examples
    --------
    >>> po.subtract(1, np.array([0.25, 2.0], np.float32))
    array([ 0.75, -1.  ], dtype=float32)
    """
    return xp.native.subtract(x1, x2)


subtract.defpartials(x1=lambda: 1, x2=lambda: -1)
lower_elementwise(subtract, numbers="sub")
subtract.derivatives.same_as_library = True


@library_function(accepts="any")
def multiply(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 * x2``.

    Zero times an infinity is NaN, as usual. For the product in which it is 0, see `chain`.

    Parameters
    ----------
    x1, x2
        The factors: arrays or Python numbers, which broadcast.

    Examples
    --------
    >>> po.multiply(np.array([1.0, 2.0]), np.array([3.0, -0.5]))
    array([ 3., -1.])
    """
    return xp.native.multiply(x1, x2)


multiply.defpartials(x1=lambda x2: x2, x2=lambda x1: x1)
lower_elementwise(multiply, numbers="mul", booleans="and")


@library_function(accepts="any")
def divide(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 / x2``.

    The slope in `x2`, ``-x1 / x2**2``, is right even where that square would overflow or underflow.

    Parameters
    ----------
    x1, x2
        The dividend and the divisor: arrays or Python numbers, which broadcast.

    Examples
    --------
    >>> po.divide(np.array([1.0, -3.0]), np.array([4.0, 0.0]))
    array([0.25, -inf])
    """
    return xp.native.divide(x1, x2)


divide.defsymmetric("x1")(lambda t, xp, x2: xp.chain_divide(t, x2))
divide.defpartials(x2=lambda xp, x1, x2: -xp._over_power(x1, x2, 2))
lower_elementwise(divide, floats="div")


@library_function(accepts="numeric")
def negative(xp: Namespace, x: Array, /) -> Array:
    """Return ``-x``.

    Parameters
    ----------
    x
        An array of numbers. Unsigned integers wrap around.

    Examples
    --------
    >>> po.negative(np.array([1.5, -2.0]))
    array([-1.5,  2. ])
    """
    return xp.native.negative(x)


negative.defpartials(x=lambda: -1)
lower_elementwise(negative, numbers="neg")
negative.derivatives.same_as_library = True


@library_function(accepts="numeric")
def positive(xp: Namespace, x: Array, /) -> Array:
    """Return ``+x``: the same values, in a new array.

    Parameters
    ----------
    x
        An array of numbers, not of booleans.

    Examples
    --------
    >>> po.positive(np.array([1.5, -2.0]))
    array([ 1.5, -2. ])
    """
    return xp.native.positive(x)


positive.defpartials(x=lambda: 1)
lower_elementwise(positive, numbers=unchanged)
positive.derivatives.same_as_library = True


@library_function(accepts="numeric")
def square(xp: Namespace, x: Array, /) -> Array:
    """Return ``x * x``.

    The square of `abs`, `hypot`, `std` or a 2-norm has the right second derivative at 0, though
    those functions have a kink there.

    Parameters
    ----------
    x
        An array of numbers. A complex one is not conjugated.

    Examples
    --------
    >>> po.square(np.array([-3.0, 0.5]))
    array([9.  , 0.25])
    >>> po.grad(po.grad(lambda x: po.square(po.abs(x))))(0.0)
    array(2.)
    """
    return xp.native.square(x)


square.defpartials(x=lambda x: 2 * x)
lower_elementwise(square, numbers=lambda g, x: g.map("mul", x, x))


@library_function(accepts="floating")
def reciprocal(xp: Namespace, x: Array, /) -> Array:
    """Return ``1 / x``.

    Parameters
    ----------
    x
        A real or complex floating-point array. A real zero gives the infinity of its sign.

    Examples
    --------
    >>> po.reciprocal(np.array([4.0, -0.0]))
    array([0.25, -inf])
    """
    return xp.native.reciprocal(x)


reciprocal.defpartials(x=lambda out: -(out * out))
lower_elementwise(reciprocal, floats=lambda g, x: g.map("div", g.literal(1, x.dtype), x))


@library_function(accepts="floating")
def sqrt(xp: Namespace, x: Array, /) -> Array:
    """Return the square root: NaN for a negative real `x`. The slope at 0 is ``inf``.

    Parameters
    ----------
    x
        A real or complex floating-point array. A complex root has a real part of 0 or more.

    Examples
    --------
    >>> po.sqrt(np.array([4.0, 9.0]))
    array([2., 3.])
    """
    return xp.native.sqrt(x)


sqrt.defpartials(x=lambda xp, out: xp.divide(0.5, unsigned_zero(xp, out)))
lower_elementwise(sqrt, floats="sqrt")
