"""Rounding, and division with a remainder. A step has slope 0, at its jumps too."""

from __future__ import annotations

from portops._core import Array, Namespace, library_function
from portops._graph.graph import Graph, Node
from portops._graph.lowering import lower_elementwise


@library_function(accepts="real")
def ceil(xp: Namespace, x: Array, /) -> Array:
    """Return the least whole number that is not below `x`. The slope is 0.

    Parameters
    ----------
    x
        A real array. The result has its dtype.

    Examples
    --------
    >>> po.ceil(np.array([-1.5, 1.2, 3.0]))
    array([-1.,  2.,  3.])
    """
    return xp.native.ceil(x)


ceil.defconstant("x")
lower_elementwise(ceil, floats="ceil")
ceil.derivatives.same_as_library = True


@library_function(accepts="real")
def floor(xp: Namespace, x: Array, /) -> Array:
    """Return the greatest whole number that is not above `x`. The slope is 0.

    Parameters
    ----------
    x
        A real array. The result has its dtype.

    Examples
    --------
    >>> po.floor(np.array([-1.5, 1.8, 3.0]))
    array([-2.,  1.,  3.])
    """
    return xp.native.floor(x)


floor.defconstant("x")
lower_elementwise(floor, floats="floor")
floor.derivatives.same_as_library = True


@library_function(accepts="real")
def trunc(xp: Namespace, x: Array, /) -> Array:
    """Round towards zero. The slope is 0.

    Parameters
    ----------
    x
        A real array. The result has its dtype.

    Examples
    --------
    >>> po.trunc(np.array([-1.8, 1.8]))
    array([-1.,  1.])
    """
    return xp.native.trunc(x)


trunc.defconstant("x")
lower_elementwise(trunc, floats="trunc")
trunc.derivatives.same_as_library = True


@library_function(accepts="numeric")
def round(xp: Namespace, x: Array, /) -> Array:
    """Round to the nearest integer, and halves to the even one. The slope is 0.

    Parameters
    ----------
    x
        An array of numbers. The parts of a complex one are rounded separately.

    Examples
    --------
    >>> po.round(np.array([0.5, 1.5, 2.5, 2.6]))
    array([0., 2., 2., 3.])
    """
    return xp.native.round(x)


round.defconstant("x")
lower_elementwise(round, floats="rint")
round.derivatives.same_as_library = True


@library_function(accepts="real")
def floor_divide(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 // x2``: the quotient, rounded down. Both slopes are 0.

    Parameters
    ----------
    x1, x2
        The dividend and the divisor: real arrays or Python numbers, which broadcast.

    Examples
    --------
    >>> po.floor_divide(np.array([7, -7]), 2)
    array([ 3, -4])
    """
    return xp.native.floor_divide(x1, x2)


floor_divide.defconstant("x1", "x2")


@library_function(accepts="real")
def remainder(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 % x2``, with the sign of `x2`. The slopes are 1 and ``-(x1 // x2)``.

    Parameters
    ----------
    x1, x2
        The dividend and the divisor: real arrays or Python numbers, which broadcast.

    Examples
    --------
    >>> po.remainder(np.array([370.0, -90.0]), 360)
    array([ 10., 270.])
    """
    return xp.native.remainder(x1, x2)


remainder.defpartials(x1=lambda: 1, x2=lambda xp, x1, x2: -xp.floor_divide(x1, x2))


def _overshot(g: Graph, rest: Node, divisor: Node) -> Node:
    """Tell where a quotient that was rounded towards zero, leaving `rest`, is above its floor."""
    signs_differ = g.map("xor", g.compare("lt", rest, 0), g.compare("lt", divisor, 0))
    return g.map("and", g.compare("ne", rest, 0), signs_differ)


def _with_sign_of_divisor(g: Graph, rest: Node, divisor: Node) -> Node:
    return g.map("select", _overshot(g, rest, divisor), g.map("add", rest, divisor), rest)


def _float_remainder(g: Graph, a: Node, b: Node) -> Node:
    return g.map("copysign", _with_sign_of_divisor(g, g.map("fmod", a, b), b), b)


def _float_quotient(g: Graph, a: Node, b: Node) -> Node:
    """Round where NumPy does, which shows in quotients too large to be exact."""
    rest, one = g.map("fmod", a, b), g.literal(1, a.dtype)
    nearly = g.map("div", g.map("select", g.compare("eq", b, 0), a, g.map("sub", a, rest)), b)
    nearly = g.map("sub", nearly, g.cast(_overshot(g, rest, b), a.dtype))
    below = g.map("floor", nearly)
    nearest = g.map(
        "add", below, g.cast(g.compare("lt", 0.5, g.map("sub", nearly, below)), a.dtype)
    )
    return g.map("copysign", nearest, g.map("mul", g.map("copysign", one, a), b))


def _integer_rest(g: Graph, a: Node, b: Node) -> Node:
    """Return what `fmod` would, but 0 for a `b` of 0."""
    rest = g.map("sub", a, g.map("mul", g.map("quotient", a, b), b))
    return g.map("select", g.compare("eq", b, 0), b, rest)


def _integer_remainder(g: Graph, a: Node, b: Node) -> Node:
    return _with_sign_of_divisor(g, _integer_rest(g, a, b), b)


def _integer_quotient(g: Graph, a: Node, b: Node) -> Node:
    excess = g.cast(_overshot(g, _integer_rest(g, a, b), b), a.dtype)
    return g.map("sub", g.map("quotient", a, b), excess)


lower_elementwise(floor_divide, floats=_float_quotient, integers=_integer_quotient)
lower_elementwise(remainder, floats=_float_remainder, integers=_integer_remainder)


@library_function(accepts="real floating")
def nextafter(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return the number next to `x1` on the side of `x2`. The slopes are 1 and 0.

    Parameters
    ----------
    x1
        Where to start: a real floating-point array.
    x2
        What to step towards: an array that broadcasts with `x1`, or a Python number.

    Examples
    --------
    >>> po.nextafter(np.array([0.0, 1.0]), np.inf).tolist()
    [5e-324, 1.0000000000000002]
    """
    return xp.native.nextafter(x1, x2)


nextafter.defpartials(x1=lambda: 1)
nextafter.defconstant("x2")
