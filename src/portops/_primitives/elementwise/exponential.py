"""Exponentials and logarithms."""

from __future__ import annotations

import math

import numpy as np

from portops._core import Array, Namespace, elementwise, library_function
from portops._graph.lowering import lower_elementwise
from portops._primitives.tools.formats import by_precision
from portops._primitives.tools.precision import polynomial, round_once_on_numpy, through_float64
from portops._primitives.tools.xla import unsigned_zero


@library_function(accepts="floating")
def exp(xp: Namespace, x: Array, /) -> Array:
    """Return ``e ** x``.

    Parameters
    ----------
    x
        The exponents: a real or complex floating-point array.

    Examples
    --------
    >>> po.exp(np.array([-np.inf, 0.0, 1.0])).round(4)
    array([0.    , 1.    , 2.7183])
    """
    return xp.native.exp(x)


exp.defpartials(x=lambda out: out)
lower_elementwise(exp, floats="exp")


@library_function(accepts="floating")
def expm1(xp: Namespace, x: Array, /) -> Array:
    """Return ``exp(x) - 1``, accurately near 0.

    Its slope, ``exp(x)``, stays accurate where the value rounds to -1.

    Parameters
    ----------
    x
        A real or complex floating-point array.

    Examples
    --------
    >>> po.expm1(np.array([1e-20]))
    array([1.e-20])
    """
    return xp.native.expm1(x)


expm1.defpartials(x=lambda xp, x: xp.exp(x))  # ``out + 1`` would cancel
lower_elementwise(expm1, floats="expm1")


@library_function(accepts="floating")
def log(xp: Namespace, x: Array, /) -> Array:
    """Return the natural logarithm. The slope at 0 is ``inf``.

    Parameters
    ----------
    x
        A real or complex floating-point array. A negative real element gives NaN, and a complex one
        an imaginary part from ``-pi`` to ``pi``.

    Examples
    --------
    >>> po.log(np.array([0.0, 1.0, 10.0])).round(4)
    array([  -inf, 0.    , 2.3026])
    """
    return xp.native.log(x)


# Here and below, the slope at -0 is that at +0.
log.defsymmetric("x")(lambda t, xp, x: xp.chain_divide(t, unsigned_zero(xp, x)))
lower_elementwise(log, floats="log")


@library_function(accepts="floating")
def log2(xp: Namespace, x: Array, /) -> Array:
    """Return the logarithm to base 2. The slope at 0 is ``inf``.

    Parameters
    ----------
    x
        A real or complex floating-point array. A negative real element gives NaN.

    Examples
    --------
    >>> po.log2(np.array([0.5, 1024.0]))
    array([-1., 10.])
    """
    return xp.native.log2(x)


log2.defpartials(x=lambda xp, x: xp.divide(math.log2(math.e), unsigned_zero(xp, x)))
lower_elementwise(log2, floats="log2")


@library_function(accepts="floating")
def log10(xp: Namespace, x: Array, /) -> Array:
    """Return the logarithm to base 10. The slope at 0 is ``inf``.

    Parameters
    ----------
    x
        A real or complex floating-point array. A negative real element gives NaN.

    Examples
    --------
    >>> po.log10(np.array([0.01, 2.0, 1000.0])).round(3)
    array([-2.   ,  0.301,  3.   ])
    """
    return xp.native.log10(x)


log10.defpartials(x=lambda xp, x: xp.divide(math.log10(math.e), unsigned_zero(xp, x)))
lower_elementwise(log10, floats="log10")


@library_function(accepts="floating")
def log1p(xp: Namespace, x: Array, /) -> Array:
    """Return ``log(1 + x)``, accurately near 0. The slope at -1 is ``inf``.

    Parameters
    ----------
    x
        A real or complex floating-point array. A real element below -1 gives NaN.

    Examples
    --------
    >>> po.log1p(np.array([1e-20]))
    array([1.e-20])
    """
    return xp.native.log1p(x)


log1p.defsymmetric("x")(lambda t, xp, x: xp.chain_divide(t, 1 + x))
lower_elementwise(log1p, floats="log1p")

round_once_on_numpy(exp, expm1, log)
_numpy_log1p = through_float64(np.log1p)


@log1p.implement("numpy")
def _(xp: Namespace, x: Array, /) -> Array:
    result = _numpy_log1p(xp, x)
    if x.dtype.kind != "c":
        return result
    # NumPy rounds ``1 + x`` first, which takes the real part's digits near 0.
    magnitude = 0.5 * np.log1p(x.real * (2 + x.real) + x.imag * x.imag)
    result = np.array(result)
    np.copyto(result.real, magnitude, where=np.abs(x) < 0.5)
    return result


@log1p.implement("jax")
def _(xp: Namespace, x: Array, /) -> Array:
    # XLA's own is off by over 100 ULP near -0.4, where the sum loses next to nothing.
    return xp.where(xp.real(x) < -0.25, xp.log(1 + x), xp.native.log1p(x))


@elementwise(primitive=True, widen=False)
def _log1p_of_fraction(xp: Namespace, x: Array, /) -> Array:
    """Return ``log1p(x)`` for ``0 <= x <= 1``, at half the cost in a kernel. For forwards only."""
    return xp.log1p(x)


@_log1p_of_fraction.defexpansion
def _(xp: Namespace, x: Array, /) -> Array:
    # This is Taylor's series of ``2 * atanh(s)``, with ``x - s * x`` for its first term.
    s = x / (2 + x)
    series = [2 / (2 * k + 1) for k in range(1, by_precision(xp, x, 7, 16))]
    return xp.multiply_add(s, polynomial(xp, [-x, *series], s * s), x)


@elementwise(accepts="real floating", lift_scalars=True)
def logaddexp(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``log(exp(x1) + exp(x2))``, even where the exponentials overflow or underflow.

    Where both are ``-inf`` both slopes are 0, and where both are ``inf`` they are 1/2.

    Parameters
    ----------
    x1, x2
        The logarithms of the terms: real floating-point arrays or Python numbers, which broadcast.

    Examples
    --------
    >>> po.logaddexp(np.array([1000.0, -np.inf]), 1000.0).round(3)
    array([1000.693, 1000.   ])
    """
    larger, smaller = xp.maximum(x1, x2), xp.minimum(x1, x2)
    ratio = xp.exp(xp.where(x1 == x2, 0, smaller - larger))
    # The exponential magnifies the rounding of the difference, so that is put back.
    return larger + xp._log1p_of_fraction(ratio + ratio * xp.sum_error(smaller, -larger))


def _share_of_sum(xp: Namespace, own: Array, other: Array) -> Array:
    """Return ``exp(own) / (exp(own) + exp(other))``, without the rounded sum."""
    lead = xp.where((own == xp.inf) & (other == xp.inf), 0, own - other)
    lead = xp.where((own == -xp.inf) & (other == -xp.inf), -xp.inf, lead)
    return xp._sigmoid_of_sum(lead, xp.sum_error(own, -other))


logaddexp.defpartials(
    x1=lambda xp, x1, x2: _share_of_sum(xp, x1, x2),
    x2=lambda xp, x1, x2: _share_of_sum(xp, x2, x1),
)
