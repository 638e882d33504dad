"""More elementary functions: roots, powers of two, angles and `sinc`."""

from __future__ import annotations

import math

import numpy as np

from portops._core import Array, Namespace, elementwise
from portops._graph.graph import Graph, Node
from portops._graph.lowering import lower_elementwise
from portops._ops.special import tables
from portops._ops.special.rational import rational
from portops._primitives.tools.formats import float_format, is_complex
from portops._primitives.tools.precision import through_float64
from portops._primitives.tools.scaling import unit_of

_LOG_2 = math.log(2)
_numpy_exp2 = through_float64(np.exp2)


@elementwise(accepts="real floating", primitive=True)
def _power_of_two(xp: Namespace, n: Array, /) -> Array:
    """Return ``2 ** n`` exactly, for a whole `n` well inside the range. For forwards only."""
    return unit_of(xp, 1.5 * xp.exp(n * _LOG_2))  # no library promises that its own is exact


def _power_of_two_in_kernel(g: Graph, n: Node) -> Node:
    """Write `n` into the exponent's bits."""
    info, integers = np.finfo(n.dtype), np.dtype(f"i{n.dtype.itemsize}")
    biased = g.map("add", g.cast(n, integers), g.literal(info.maxexp - 1, integers))
    return g.map("bitcast", g.map("shl", biased, g.literal(info.nmant, integers)), dtype=n.dtype)


lower_elementwise(_power_of_two, floats=_power_of_two_in_kernel)


@elementwise
def _exp2_derivative(xp: Namespace, x: Array, order: int, /) -> Array:
    """Return ``log(2) ** order * 2 ** x``, which may be in range where ``2 ** x`` is not."""
    if xp._on_host and not order and not is_complex(xp, x):
        return _numpy_exp2(xp, x)
    real, limit = xp.real(x), -1.5 * float_format(xp, x)[1]
    real = xp.minimum(xp.maximum(real, -limit), limit)
    whole = xp.round(real)
    rest = real - whole + 1j * xp.imag(x) if is_complex(xp, x) else real - whole
    near_one = xp.exp(rest * _LOG_2)
    near_one = near_one * _LOG_2**order if order else near_one
    half = xp.floor(0.5 * whole)  # it takes two factors to cross the whole range
    return near_one * xp._power_of_two(half) * xp._power_of_two(whole - half)


@elementwise
def exp2(xp: Namespace, x: Array, /) -> Array:
    """Return ``2 ** x``, exactly where `x` is an integer.

    It is 0 at ``-inf`` and ``inf`` at ``inf``. Its slope is ``log(2) * 2 ** x``.

    Parameters
    ----------
    x
        Real or complex exponents.

    Examples
    --------
    >>> po.exp2(np.array([-1.0, 0.5, 3.0]))
    array([0.5       , 1.41421356, 8.        ])
    """
    return _exp2_derivative.forward(xp, x, 0)


exp2.defpartials(x=lambda xp, x: xp._exp2_derivative(x, 1))
_exp2_derivative.defpartials(x=lambda xp, x, order: xp._exp2_derivative(x, order + 1))


@elementwise(accepts="real floating")
def cbrt(xp: Namespace, x: Array, /) -> Array:
    """Return the real `y` for which ``y ** 3 == x``, exactly where the dtype holds it.

    It is odd, and leaves zeros and infinities as they are. The slope at 0 is ``inf``.

    Parameters
    ----------
    x
        Real numbers of either sign.

    Examples
    --------
    >>> po.cbrt(np.array([-8.0, 0.0, 27.0]))
    array([-2.,  0.,  3.])
    """
    size = xp.abs(x)
    # Away from the ends of the range, the rounding errors below can be held.
    unit = xp.where(size < 1, 2.0**-30, xp.scalar_like(2.0**30, x))
    size = size * xp.where(size < 1, 2.0**90, xp.scalar_like(2.0**-90, x))
    guess = xp.exp(xp.log(size) * (1 / 3))
    # One step of Newton's method on the unrounded cube leaves only the last rounding.
    square = guess * guess
    lost = xp.multiply_add(xp.product_error(guess, guess), guess, xp.product_error(square, guess))
    root = guess - (square * guess - size + lost) / (3 * square)
    return xp.where((x == 0) | xp.isinf(x), x, xp.copysign(root * unit, x))


@elementwise(accepts="real floating")
def _cbrt_derivative(xp: Namespace, x: Array, order: int, /) -> Array:
    """Return a derivative of `cbrt`, by steps that stay in range if the result does."""
    result = (1 / 3) / xp.square(xp.cbrt(x))
    for k in range(1, order):
        result = result * (1 / 3 - k) / x
    return result


cbrt.defpartials(x=lambda xp, x: xp._cbrt_derivative(x, 1))
_cbrt_derivative.defpartials(x=lambda xp, x, order: xp._cbrt_derivative(x, order + 1))


def _waves(xp: Namespace, x: Array) -> tuple[Array, Array]:
    """Return ``sin(pi * x) / pi`` and ``cos(pi * x) / pi``, accurately near their zeros."""
    real = xp.real(x)
    real = xp.where(xp.isinf(real), 0, real)  # any finite wave will do, once divided by `x`
    whole = xp.round(real)
    offset, is_even = real - whole, xp.floor(0.5 * whole) == 0.5 * whole

    def wave(r: Array) -> Array:
        r, square = xp.where(is_even, r, -r), r * r
        return xp.multiply_add(r, square * rational(xp, tables.SINC, square), r)

    sine, cosine = wave(offset), wave(0.5 - xp.abs(offset))
    if not is_complex(xp, x):
        return sine, cosine
    even, odd = xp.cosh(math.pi * xp.imag(x)), xp.sinh(math.pi * xp.imag(x))
    return sine * even + 1j * (cosine * odd), cosine * even - 1j * (sine * odd)


@elementwise
def sinc(xp: Namespace, x: Array, /) -> Array:
    """Return ``sin(pi * x) / (pi * x)``, and 1 at 0.

    It is exactly 0 at the other integers and at both infinities, and keeps its relative accuracy
    near those zeros however large `x` is. Derivatives of any order are right at 0 and near it.

    Parameters
    ----------
    x
        Real or complex numbers. The result is not finite where ``cosh(pi * imag(x))`` overflows.

    Examples
    --------
    >>> po.sinc(np.array([0.0, 0.5, 2.0]))
    array([1.        , 0.63661977, 0.        ])
    """
    # At these sizes the quotient rounds to 1, and a complex one might overflow on the way.
    return xp.where(xp.abs(x) < 2.0**-30, 1, _waves(xp, x)[0] / x)


@elementwise
def _sinc_derivative(xp: Namespace, x: Array, order: int, /) -> Array:
    """Return a derivative of `sinc`.

    With `f[n]` for the n-th derivative over ``pi ** n``, the product rule on ``x * sinc(x)`` gives
    ``x * f[n] + n / pi * f[n - 1] = sin(pi * (x + n / 2)) / pi``. Rounding errors fade if that is
    solved upwards in `n` for a large `x`, and downwards for a small one.
    """
    sine, cosine = (each * math.pi**order for each in _waves(xp, x))
    waves, reach = (sine, cosine, -sine, -cosine), order + 1
    upwards = sine / x
    for n in range(1, order + 1):
        upwards = (waves[n % 4] - n / math.pi * upwards) / x
    # Downwards starts from 0, at an order so high that this leaves no trace.
    start, trace = reach, 1.0
    while trace > float_format(xp, x)[0] / 8:
        start += 1
        trace *= reach / start
    downwards = 0.0
    for n in range(start, order, -1):
        downwards = (waves[n % 4] - x * downwards) * (math.pi / n)
    return xp.where(xp.abs(x) < reach / math.pi, downwards, upwards)


sinc.defpartials(x=lambda xp, x: xp._sinc_derivative(x, 1))
_sinc_derivative.defpartials(x=lambda xp, x, order: xp._sinc_derivative(x, order + 1))


@elementwise
def rsqrt(xp: Namespace, x: Array, /) -> Array:
    """Return ``1 / sqrt(x)``: NaN for a negative real `x`, and ``inf`` at 0.

    Parameters
    ----------
    x
        Real or complex numbers. For complex ones the root is the principal one, as in `sqrt`.

    Examples
    --------
    >>> po.rsqrt(np.array([4.0, 16.0]))
    array([0.5 , 0.25])
    """
    return xp.divide(1, xp.sqrt(x))


rsqrt.defpartials(x=lambda xp, x, out: xp.divide(-0.5 * out, x))


@elementwise(composite=True)
def angle(xp: Namespace, z: Array, /) -> Array:
    """Return ``atan2(imag(z), real(z))``: the angle of `z` in radians, from ``-pi`` to ``pi``.

    On the negative real axis, the sign of the imaginary zero chooses between those two.
    The gradient is ``1j * z / abs(z) ** 2``, and 0 at 0.

    Parameters
    ----------
    z
        Complex or real numbers. A real one gives ``pi`` if its sign is negative, and else 0.

    Examples
    --------
    >>> po.angle(np.array([1, 1j, -1]))
    array([0.        , 1.57079633, 3.14159265])
    """
    return xp.atan2(xp.imag(z) if is_complex(xp, z) else 0.0, xp.real(z))
