"""Trigonometric functions and their inverses."""

from __future__ import annotations

from portops._core import Array, Namespace, elementwise, library_function
from portops._graph.lowering import lower_elementwise
from portops._primitives.elementwise.hyperbolic import LARGE, one_minus_square
from portops._primitives.tools.formats import is_complex
from portops._primitives.tools.precision import round_once_on_numpy


@library_function(accepts="floating")
def sin(xp: Namespace, x: Array, /) -> Array:
    """Return the sine.

    Parameters
    ----------
    x
        Angles in radians: a real or complex floating-point array.

    Examples
    --------
    >>> po.sin(np.array([0.0, np.pi / 6, np.pi / 2])).round(4)
    array([0. , 0.5, 1. ])
    """
    return xp.native.sin(x)


sin.defpartials(x=lambda xp, x: xp.cos(x))
lower_elementwise(sin, floats="sin")


@library_function(accepts="floating")
def cos(xp: Namespace, x: Array, /) -> Array:
    """Return the cosine.

    Parameters
    ----------
    x
        Angles in radians: a real or complex floating-point array.

    Examples
    --------
    >>> po.cos(np.array([0.0, np.pi / 3, np.pi])).round(4)
    array([ 1. ,  0.5, -1. ])
    """
    return xp.native.cos(x)


cos.defpartials(x=lambda xp, x: -xp.sin(x))
lower_elementwise(cos, floats="cos")


@library_function(accepts="floating")
def tan(xp: Namespace, x: Array, /) -> Array:
    """Return the tangent, ``sin(x) / cos(x)``.

    Parameters
    ----------
    x
        Angles in radians: a real or complex floating-point array.

    Examples
    --------
    >>> po.tan(np.array([np.pi / 4, np.pi / 3])).round(4)
    array([1.    , 1.7321])
    """
    return xp.native.tan(x)


@elementwise(widen=False)
def _complex_tan_slope(xp: Namespace, x: Array, /) -> Array:
    """Return ``1 / cos(x) ** 2``. Far from the real axis, ``1 + tan(x) ** 2`` would cancel."""
    return xp.where(xp.isinf(xp.imag(x)), 0, xp.square(xp.chain_divide(1.0, xp.cos(x))))


tan.defpartials(
    x=lambda xp, x, out: xp._complex_tan_slope(x) if is_complex(xp, x) else 1 + out * out
)
_complex_tan_slope.defpartials(x=lambda xp, x, out: 2 * xp.chain(xp.tan(x), out))
round_once_on_numpy(tan)
lower_elementwise(tan, floats="tan")


@library_function(accepts="floating")
def asin(xp: Namespace, x: Array, /) -> Array:
    """Return the inverse sine, in radians from ``-pi / 2`` to ``pi / 2``.

    The slope at -1 and 1 is ``inf``.

    Parameters
    ----------
    x
        A real or complex floating-point array. A real element beyond -1 or 1 gives NaN.

    Examples
    --------
    >>> np.degrees(po.asin(np.array([0.5, 1.0]))).round(4)
    array([30., 90.])
    """
    return xp.native.asin(x)


@library_function(accepts="floating")
def acos(xp: Namespace, x: Array, /) -> Array:
    """Return the inverse cosine, in radians from 0 to ``pi``.

    The slope at -1 and 1 is ``-inf``.

    Parameters
    ----------
    x
        A real or complex floating-point array. A real element beyond -1 or 1 gives NaN.

    Examples
    --------
    >>> np.degrees(po.acos(np.array([-1.0, 0.5]))).round(4)
    array([180.,  60.])
    """
    return xp.native.acos(x)


asin.defexpansion(lambda xp, x: xp.atan2(x, xp.sqrt(one_minus_square(xp, x))))
acos.defexpansion(lambda xp, x: xp.atan2(xp.sqrt(one_minus_square(xp, x)), x))


@elementwise(widen=False)
def _asin_slope(xp: Namespace, x: Array, /) -> Array:
    if is_complex(xp, x):  # subtracting keeps a zero's sign, which picks a side of the branch cut
        return xp.divide(xp.divide(1, xp.sqrt(-(x - 1))), xp.sqrt(x - -1))
    return 1 / xp.sqrt(one_minus_square(xp, x))


asin.defpartials(x=lambda xp, x: xp._asin_slope(x))
acos.defpartials(x=lambda xp, x: -xp._asin_slope(x))
_asin_slope.defpartials(x=lambda xp, x, out: x * out * xp._atanh_slope(x))


@library_function(accepts="floating")
def atan(xp: Namespace, x: Array, /) -> Array:
    """Return the inverse tangent, in radians from ``-pi / 2`` to ``pi / 2``.

    Parameters
    ----------
    x
        A real or complex floating-point array. For the angle of a point in any quadrant, use
        `atan2`.

    Examples
    --------
    >>> np.degrees(po.atan(np.array([-1.0, np.inf]))).round(4)
    array([-45.,  90.])
    """
    return xp.native.atan(x)


atan.defexpansion(lambda xp, x: xp.atan2(x, 1.0))


@elementwise(widen=False)
def _atan_slope(xp: Namespace, x: Array, /) -> Array:
    if is_complex(xp, x):
        return xp.where(xp.isinf(x), 0, xp.divide(xp.divide(1, x - 1j), x + 1j))
    return xp.where(xp.abs(x) > LARGE, 1 / x / x, 1 / (1 + x * x))


atan.defpartials(x=lambda xp, x: xp._atan_slope(x))
_atan_slope.defpartials(x=lambda xp, x, out: -2 * xp.chain(x, out) * out)
