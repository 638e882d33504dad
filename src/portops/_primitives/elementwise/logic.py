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
    """Return ``x1 == x2``. NaN equals nothing, not even itself, and -0.0 equals 0.0.

    Parameters
    ----------
    x1, x2
        Arrays of any dtype or Python numbers, which broadcast.

    Examples
    --------
    >>> po.equal(np.array([-0.0, np.nan]), np.array([0.0, np.nan]))
    array([ True, False])
    """
    return xp.native.equal(x1, x2)


lower_elementwise(equal, numbers=_comparison("eq"), booleans=_comparison("eq"))


@library_function(accepts="any")
def not_equal(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 != x2``, which is true if either is NaN.

    Parameters
    ----------
    x1, x2
        Arrays of any dtype or Python numbers, which broadcast.

    Examples
    --------
    >>> po.not_equal(np.array([1.0, 2.0, np.nan]), 1)
    array([False,  True,  True])
    """
    return xp.native.not_equal(x1, x2)


lower_elementwise(not_equal, numbers=_comparison("ne"), booleans=_comparison("ne"))


@library_function(accepts="real")
def less(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 < x2``, which is false if either is NaN.

    Parameters
    ----------
    x1, x2
        Real arrays or Python numbers, which broadcast.

    Examples
    --------
    >>> po.less(np.array([1.0, 2.0, np.nan]), 2)
    array([ True, False, False])
    """
    return xp.native.less(x1, x2)


lower_elementwise(less, numbers=_comparison("lt"))


@library_function(accepts="real")
def less_equal(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 <= x2``, which is false if either is NaN.

    Parameters
    ----------
    x1, x2
        Real arrays or Python numbers, which broadcast.

    Examples
    --------
    >>> po.less_equal(np.array([1, 2, 3]), 2)
    array([ True,  True, False])
    """
    return xp.native.less_equal(x1, x2)


lower_elementwise(less_equal, numbers=_comparison("le"))


@library_function(accepts="real")
def greater(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 > x2``, which is false if either is NaN.

    Parameters
    ----------
    x1, x2
        Real arrays or Python numbers, which broadcast.

    Examples
    --------
    >>> po.greater(np.array([-1.0, 0.0, 0.5]), 0)
    array([False, False,  True])
    """
    return xp.native.greater(x1, x2)


lower_elementwise(greater, numbers=_comparison("lt", swapped=True))


@library_function(accepts="real")
def greater_equal(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 >= x2``, which is false if either is NaN.

    Parameters
    ----------
    x1, x2
        Real arrays or Python numbers, which broadcast.

    Examples
    --------
    >>> po.greater_equal(np.array([[0], [1]]), np.array([0, 1]))
    array([[ True, False],
           [ True,  True]])
    """
    return xp.native.greater_equal(x1, x2)


lower_elementwise(greater_equal, numbers=_comparison("le", swapped=True))


@library_function(accepts="any")
def isnan(xp: Namespace, x: Array, /) -> Array:
    """Return whether `x` is NaN.

    Parameters
    ----------
    x
        An array of any dtype. A complex element is NaN if either part is.

    Examples
    --------
    >>> po.isnan(np.array([1.0, np.inf, np.nan]))
    array([False, False,  True])
    """
    return xp.native.isnan(x)


lower_elementwise(isnan, numbers=lambda g, x: g.compare("ne", x, x))


@library_function(accepts="any")
def isinf(xp: Namespace, x: Array, /) -> Array:
    """Return whether `x` is ``inf`` or ``-inf``.

    Parameters
    ----------
    x
        An array of any dtype. A complex element is infinite if either part is.

    Examples
    --------
    >>> po.isinf(np.array([1.0, -np.inf, np.nan]))
    array([False,  True, False])
    """
    return xp.native.isinf(x)


lower_elementwise(isinf, floats=lambda g, x: g.compare("eq", g.map("abs", x), math.inf))


@library_function(accepts="any")
def isfinite(xp: Namespace, x: Array, /) -> Array:
    """Return whether `x` is neither infinite nor NaN.

    Parameters
    ----------
    x
        An array of any dtype. A complex element is finite if both parts are.

    Examples
    --------
    >>> po.isfinite(np.array([1.0, np.inf, np.nan]))
    array([ True, False, False])
    """
    return xp.native.isfinite(x)


lower_elementwise(isfinite, floats=lambda g, x: g.compare("lt", g.map("abs", x), math.inf))


@library_function(accepts="real floating")
def signbit(xp: Namespace, x: Array, /) -> Array:
    """Return whether the sign bit of `x` is set, as it is for -0.0.

    Parameters
    ----------
    x
        A real floating-point array.

    Examples
    --------
    >>> po.signbit(np.array([-2.0, -0.0, 0.0]))
    array([ True,  True, False])
    """
    return xp.native.signbit(x)


lower_elementwise(signbit, floats=lambda g, x: g.map("signbit", x, dtype=BOOL))


@library_function(accepts="any")
def logical_and(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return whether both are true.

    Parameters
    ----------
    x1, x2
        Arrays or Python numbers, which broadcast. Whatever is not zero counts as true.

    Examples
    --------
    >>> x = np.array([-1.0, 0.5, 2.0])
    >>> po.logical_and(x > 0, x < 1)
    array([False,  True, False])
    """
    return xp.native.logical_and(x1, x2)


lower_elementwise(logical_and, truth_values="and")


@library_function(accepts="any")
def logical_or(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return whether either is true.

    Parameters
    ----------
    x1, x2
        Arrays or Python numbers, which broadcast. Whatever is not zero counts as true.

    Examples
    --------
    >>> x = np.array([-1.0, 0.5, 2.0])
    >>> po.logical_or(x < 0, x > 1)
    array([ True, False,  True])
    """
    return xp.native.logical_or(x1, x2)


lower_elementwise(logical_or, truth_values="or")


@library_function(accepts="any")
def logical_xor(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return whether exactly one is true.

    Parameters
    ----------
    x1, x2
        Arrays or Python numbers, which broadcast. Whatever is not zero counts as true.

    Examples
    --------
    >>> po.logical_xor(np.array([True, True, False]), np.array([True, False, False]))
    array([False,  True, False])
    """
    return xp.native.logical_xor(x1, x2)


lower_elementwise(logical_xor, truth_values="xor")


@library_function(accepts="any")
def logical_not(xp: Namespace, x: Array, /) -> Array:
    """Return whether `x` is false.

    Parameters
    ----------
    x
        An array of any dtype, in which only zero counts as false.

    Examples
    --------
    >>> po.logical_not(np.array([0, 3]))
    array([ True, False])
    """
    return xp.native.logical_not(x)


lower_elementwise(logical_not, truth_values="not")


@library_function(accepts="integer or bool")
def bitwise_and(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 & x2``: the bits that are set in both.

    Parameters
    ----------
    x1, x2
        Integers or booleans, as arrays or Python numbers, which broadcast.

    Examples
    --------
    >>> po.bitwise_and(np.array([0b1100, 0b0011]), 0b0110)
    array([4, 2])
    """
    return xp.native.bitwise_and(x1, x2)


lower_elementwise(bitwise_and, integers="and", booleans="and")


@library_function(accepts="integer or bool")
def bitwise_or(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 | x2``: the bits that are set in either.

    Parameters
    ----------
    x1, x2
        Integers or booleans, as arrays or Python numbers, which broadcast.

    Examples
    --------
    >>> po.bitwise_or(np.array([4, 5]), 1)
    array([5, 5])
    """
    return xp.native.bitwise_or(x1, x2)


lower_elementwise(bitwise_or, integers="or", booleans="or")


@library_function(accepts="integer or bool")
def bitwise_xor(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 ^ x2``: the bits in which they differ.

    Parameters
    ----------
    x1, x2
        Integers or booleans, as arrays or Python numbers, which broadcast.

    Examples
    --------
    >>> po.bitwise_xor(np.array([4, 5]), 1)
    array([5, 4])
    """
    return xp.native.bitwise_xor(x1, x2)


lower_elementwise(bitwise_xor, integers="xor", booleans="xor")


@library_function(accepts="integer or bool")
def bitwise_invert(xp: Namespace, x: Array, /) -> Array:
    """Return ``~x``, with every bit flipped. For signed integers that is ``-x - 1``.

    Parameters
    ----------
    x
        An array of integers or booleans.

    Examples
    --------
    >>> po.bitwise_invert(np.array([0, 15], np.uint8))
    array([255, 240], dtype=uint8)
    """
    return xp.native.bitwise_invert(x)


lower_elementwise(bitwise_invert, integers="not", booleans="not")


@library_function(accepts="integer")
def bitwise_left_shift(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 << x2``: ``x1 * 2**x2``, without the bits that the dtype cannot hold.

    Parameters
    ----------
    x1
        Integers, as an array or a Python int.
    x2
        How many places to shift by, 0 or more. It broadcasts with `x1`.

    Examples
    --------
    >>> po.bitwise_left_shift(1, np.array([0, 3, 10]))
    array([   1,    8, 1024])
    """
    return xp.native.bitwise_left_shift(x1, x2)


lower_elementwise(bitwise_left_shift, integers="shl")


@library_function(accepts="integer")
def bitwise_right_shift(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 >> x2``, which is ``x1 // 2**x2``.

    Parameters
    ----------
    x1
        Integers, as an array or a Python int. A negative one stays negative.
    x2
        How many places to shift by, 0 or more. It broadcasts with `x1`.

    Examples
    --------
    >>> po.bitwise_right_shift(np.array([13, -13]), 2)
    array([ 3, -4])
    """
    return xp.native.bitwise_right_shift(x1, x2)


lower_elementwise(bitwise_right_shift, integers="shr")
