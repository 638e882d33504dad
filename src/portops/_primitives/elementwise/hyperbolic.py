"""Hyperbolic functions and their inverses.

Where a slope needs care, it is a private op with a rule of its own. The steps that keep it
accurate then stay out of the higher derivatives.
"""

from __future__ import annotations

import math

from portops._core import Array, Namespace, elementwise, library_function
from portops._graph.lowering import lower_elementwise
from portops._primitives.tools.formats import by_precision, is_complex
from portops._primitives.tools.precision import expand_on, expanded
from portops._primitives.tools.xla import lax

#: Beyond this, adding 1 to a square changes nothing, and the square might overflow.
LARGE = 2.0**32


@library_function(accepts="floating")
def sinh(xp: Namespace, x: Array, /) -> Array:
    """Return the hyperbolic sine, ``(exp(x) - exp(-x)) / 2``.

    Parameters
    ----------
    x
        A real or complex floating-point array.

    Examples
    --------
    >>> po.sinh(np.array([-1.0, 0.0, 2.0])).round(4)
    array([-1.1752,  0.    ,  3.6269])
    """
    return xp.native.sinh(x)


def _half_exp_parts(xp: Namespace, x: Array) -> tuple[Array, Array]:
    """Return `a` and `factor`: ``exp(a) * factor`` is ``exp(abs(x)) / 2``, but overflows later."""
    step, size = by_precision(xp, x, 40.0, 350.0), xp.abs(x)
    high = size > 2 * step
    factor = xp.where(high, 0.5 * math.exp(step), xp.scalar_like(0.5, x))
    return xp.where(high, size - step, size), factor


@sinh.defexpansion
def _(xp: Namespace, x: Array, /) -> Array:
    size, factor = _half_exp_parts(xp, x)
    growth = xp.expm1(size)
    return xp.copysign((growth + xp.chain_divide(growth, growth + 1)) * factor, x)


sinh.defpartials(x=lambda xp, x: xp.cosh(x))


@library_function(accepts="floating")
def cosh(xp: Namespace, x: Array, /) -> Array:
    """Return the hyperbolic cosine, ``(exp(x) + exp(-x)) / 2``.

    Parameters
    ----------
    x
        A real or complex floating-point array.

    Examples
    --------
    >>> po.cosh(np.array([-1.0, 0.0, 1.0])).round(4)
    array([1.5431, 1.    , 1.5431])
    """
    return xp.native.cosh(x)


@cosh.defexpansion
def _(xp: Namespace, x: Array, /) -> Array:
    size, factor = _half_exp_parts(xp, x)
    growth = xp.exp(size)
    return (growth + 1 / growth) * factor


cosh.defpartials(x=lambda xp, x: xp.sinh(x))

# PyTorch's own overflow early, and XLA's lose up to 500 ULP, on complex numbers too.
expand_on(sinh, "torch")
expand_on(cosh, "torch")


@sinh.implement("jax")
def _(xp: Namespace, x: Array, /) -> Array:
    if not is_complex(xp, x):
        return expanded(sinh, xp, x)
    sine = xp.native.sin(lax().complex(x.imag, x.real))
    return lax().complex(sine.imag, sine.real)


@cosh.implement("jax")
def _(xp: Namespace, x: Array, /) -> Array:
    if not is_complex(xp, x):
        return expanded(cosh, xp, x)
    return xp.native.cos(lax().complex(-x.imag, x.real))


@library_function(accepts="floating")
def tanh(xp: Namespace, x: Array, /) -> Array:
    """Return the hyperbolic tangent, ``sinh(x) / cosh(x)``.

    Its slope, ``1 / cosh(x) ** 2``, stays accurate where the value rounds to 1.

    Parameters
    ----------
    x
        A real or complex floating-point array.

    Examples
    --------
    >>> po.tanh(np.array([0.5, 30.0])).round(4)
    array([0.4621, 1.    ])
    >>> print(f"{po.grad(po.tanh)(30.0):.3g}")
    3.5e-26
    """
    return xp.native.tanh(x)


lower_elementwise(tanh, floats="tanh")


@elementwise(widen=False)
def _tanh_slope(xp: Namespace, x: Array, /) -> Array:
    if is_complex(xp, x):
        return xp.square(xp.chain_divide(1.0, xp.cosh(x)))
    decay = xp.exp(-2.0 * xp.abs(x))
    return decay / (0.25 + decay * (0.5 + 0.25 * decay))


tanh.defpartials(x=lambda xp, x: xp._tanh_slope(x))
_tanh_slope.defpartials(x=lambda xp, x, out: -2 * xp.tanh(x) * out)


@library_function(accepts="floating")
def asinh(xp: Namespace, x: Array, /) -> Array:
    """Return the inverse hyperbolic sine, ``log(x + sqrt(x**2 + 1))``.

    Parameters
    ----------
    x
        A real or complex floating-point array. It may be too large to square.

    Examples
    --------
    >>> po.asinh(np.array([-1.0, 1e300])).round(3)
    array([ -0.881, 691.469])
    """
    return xp.native.asinh(x)


def _log_of_sum(xp: Namespace, x: Array, excess: Array) -> Array:
    """Return ``log1p(excess)``, for an `excess` that tends to ``2 * x`` and may overflow."""
    logarithm = xp.log1p(xp.where(x > LARGE, x - 1, excess))
    return xp.where(x > LARGE, logarithm + math.log(2), logarithm)


@asinh.defexpansion
def _(xp: Namespace, x: Array, /) -> Array:
    size, square = xp.abs(x), x * x
    return xp.copysign(_log_of_sum(xp, size, size + square / (1 + xp.sqrt(1 + square))), x)


@elementwise(widen=False)
def _asinh_slope(xp: Namespace, x: Array, /) -> Array:
    if is_complex(xp, x):
        # ``1j * x`` loses the sign of a real part of -0, which picks a side of the branch cut. But
        # the slope's imaginary part is negative just where both parts of `x` have one sign.
        slope = xp._asin_slope(1j * x)
        side = x if xp._on_host else xp.asinh(x)  # some libraries' values ignore that sign
        is_negative = xp.signbit(xp.real(side)) == xp.signbit(xp.imag(x))
        slope = xp.where(xp.signbit(xp.imag(slope)) == is_negative, slope, xp.conj(slope))
        return xp.where(xp.isinf(x), 0, slope)
    return 1 / xp.where(xp.abs(x) > LARGE, xp.abs(x), xp.sqrt(1 + x * x))


asinh.defpartials(x=lambda xp, x: xp._asinh_slope(x))
_asinh_slope.defpartials(x=lambda xp, x, out: -xp.chain(x, out) * xp._atan_slope(x))


@library_function(accepts="floating")
def acosh(xp: Namespace, x: Array, /) -> Array:
    """Return the inverse hyperbolic cosine, ``log(x + sqrt(x - 1) * sqrt(x + 1))``.

    The slope at 1 is ``inf``.

    Parameters
    ----------
    x
        A real or complex floating-point array. A real element below 1 gives NaN.

    Examples
    --------
    >>> po.acosh(np.array([0.0, 1.0, 2.0])).round(3)
    array([  nan, 0.   , 1.317])
    """
    return xp.native.acosh(x)


@acosh.defexpansion
def _(xp: Namespace, x: Array, /) -> Array:
    above = xp.where(x < 1, xp.nan, x - 1)
    return _log_of_sum(xp, x, above + xp.sqrt(above * (x + 1)))


@elementwise(widen=False)
def _acosh_slope(xp: Namespace, x: Array, /) -> Array:
    if is_complex(xp, x):  # subtracting keeps a zero's sign, which picks a side of the branch cut
        return xp.divide(xp.divide(1, xp.sqrt(x - 1)), xp.sqrt(x - -1))
    return 1 / xp.where(x > LARGE, x, xp.sqrt((x - 1) * (x + 1)))


acosh.defpartials(x=lambda xp, x: xp._acosh_slope(x))
_acosh_slope.defpartials(x=lambda xp, x, out: xp.divide(xp.divide(-xp.chain(x, out), x - 1), x + 1))


@library_function(accepts="floating")
def atanh(xp: Namespace, x: Array, /) -> Array:
    """Return the inverse hyperbolic tangent, ``(log1p(x) - log1p(-x)) / 2``.

    The slope at -1 and 1 is ``inf``.

    Parameters
    ----------
    x
        A real or complex floating-point array. A real element beyond -1 or 1 gives NaN.

    Examples
    --------
    >>> po.atanh(np.array([0.5, 1.0])).round(4)
    array([0.5493,    inf])
    """
    return xp.native.atanh(x)


@atanh.defexpansion
def _(xp: Namespace, x: Array, /) -> Array:
    size = xp.abs(x)
    return xp.copysign(0.5 * xp.log1p(2 * size / (1 - size)), x)


expand_on(atanh, "jax")  # XLA's own inherits the error of its log1p


def one_minus_square(xp: Namespace, x: Array) -> Array:
    """Return ``1 - x * x`` for a real `x`, without cancelling near 1."""
    return xp.where(xp.abs(x) < 0.7, 1 - x * x, (1 - x) * (1 + x))


@elementwise(widen=False)
def _atanh_slope(xp: Namespace, x: Array, /) -> Array:
    if is_complex(xp, x):
        return xp.divide(xp.divide(1, 1 - x), 1 + x)
    return 1 / one_minus_square(xp, x)


atanh.defpartials(x=lambda xp, x: xp._atanh_slope(x))
_atanh_slope.defpartials(x=lambda x, out: 2 * (x * out) * out)
