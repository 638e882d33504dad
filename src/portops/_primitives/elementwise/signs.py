"""Magnitudes, signs and the parts of complex numbers."""

from __future__ import annotations

import math

import numpy as np

from portops._core import Array, Namespace, elementwise, library_function
from portops._core.aliasing import reshaped
from portops._core.builtin import link
from portops._graph.graph import Graph, Node
from portops._graph.lowering import lower_elementwise, unchanged
from portops._primitives.tools.formats import complex_dtype, is_complex


@library_function(accepts="any")
def abs(xp: Namespace, x: Array, /) -> Array:
    """Return the magnitude. The slope at 0 is 0, and its square is smooth there.

    Parameters
    ----------
    x
        An array of any dtype. A complex one gives a real result.

    Examples
    --------
    >>> po.abs(np.array([3 + 4j, -2]))
    array([5., 2.])
    >>> po.grad(po.abs)(0.0)
    array(0.)
    """
    return xp.native.abs(x)


@abs.defsymmetric("x")  # for a complex `x`, portops keeps the real part of the tangent
def _(t: Array, xp: Namespace, x: Array) -> Array:
    return xp.chain(t, xp.conj(xp.sign(x)) if is_complex(xp, x) else xp.sign(x))


lower_elementwise(abs, numbers=lambda g, x: x if x.dtype.kind == "u" else g.map("abs", x))


def _same_direction(xp: Namespace, z: Array) -> Array:
    """Scale a complex `z` whose magnitude would overflow, or lose digits as a subnormal."""
    size = xp.abs(z)
    lifted = xp.where(size < 2.0**-100, z * 2.0**60, z)
    return xp.where((size > 2.0**100) & xp.isfinite(z), z * 2.0**-60, lifted)


@elementwise(accepts="numeric", primitive=True, widen=False)
def sign(xp: Namespace, x: Array, /) -> Array:
    """Return ``x / abs(x)``, and 0 at 0. For a real `x` the slope is 0 everywhere.

    Parameters
    ----------
    x
        An array of numbers. A complex element gives the point of the unit circle in its direction.

    Examples
    --------
    >>> po.sign(np.array([-3.0, 0.0, 0.5]))
    array([-1.,  0.,  1.])
    >>> po.sign(np.array([3 + 4j]))
    array([0.6+0.8j])
    """
    # array-api-compat's own version reads the array, which would stall a GPU.
    if is_complex(xp, x):
        x = _same_direction(xp, x)
        return xp.where(x == 0, 0, x / xp.abs(x))
    return xp.where(x > 0, 1, x if xp._info(x.dtype).kind == "unsigned" else xp.where(x < 0, -1, x))


@sign.implement("numpy")
def _(xp: Namespace, x: Array) -> Array:
    return sign.forward(xp, x) if is_complex(xp, x) else np.sign(x)


def _sign_in_kernel(g: Graph, x: Node) -> Node:
    zero, one = g.literal(0, x.dtype), g.literal(1, x.dtype)
    result = g.map("select", g.compare("lt", 0, x), one, g.map("add", x, zero))
    if x.dtype.kind == "u":
        return result
    return g.map("select", g.compare("lt", x, 0), g.map("neg", one), result)


lower_elementwise(sign, numbers=_sign_in_kernel)


@sign.defvjp("x")
def _(g: Array, xp: Namespace, x: Array, out: Array) -> Array | None:
    return _turn(xp, g * out, x) * xp.conj(out) if is_complex(xp, x) else None


@sign.defjvp("x")
def _(t: Array, xp: Namespace, x: Array, out: Array) -> Array | None:
    return _turn(xp, t * xp.conj(out), x) * out if is_complex(xp, x) else None


def _turn(xp: Namespace, step: Array, x: Array) -> Array:
    """Keep the part of `step` that turns `x` about the origin, as an angle."""
    return xp.chain_divide(0.5 * (step - xp.conj(step)), xp.where(x == 0, xp.inf, xp.abs(x)))


@elementwise(accepts="numeric", primitive=True, widen=False)
def conj(xp: Namespace, x: Array, /) -> Array:
    """Return the complex conjugate, ``real(x) - 1j * imag(x)``.

    Parameters
    ----------
    x
        An array of numbers. A real one keeps its values and its dtype.

    Examples
    --------
    >>> po.conj(np.array([1 + 2j, 3 - 4j]))
    array([1.-2.j, 3.+4.j])
    """
    return xp.native.conj(x) if is_complex(xp, x) else xp.positive(x)


conj.defsymmetric("x")(lambda t, xp: xp.conj(t))
lower_elementwise(conj, numbers=unchanged)


@elementwise(accepts="numeric", primitive=True, view=True)
def real(xp: Namespace, x: Array, /) -> Array:
    """Return the real part, without copying where the library allows.

    Parameters
    ----------
    x
        An array of numbers, which need not be complex.

    Examples
    --------
    >>> po.real(np.array([1 + 2j, 3 - 4j]))
    array([1., 3.])
    """
    return xp.native.real(x) if is_complex(xp, x) else x


real.defpartials(x=lambda: 1)
lower_elementwise(real, numbers=unchanged)
real.derivatives.same_as_library = True
link(real)(reshaped)


@elementwise(accepts="numeric", primitive=True, view=True)
def imag(xp: Namespace, x: Array, /) -> Array:
    """Return the imaginary part, as real numbers.

    Parameters
    ----------
    x
        An array of numbers. A real one gives zeros.

    Examples
    --------
    >>> po.imag(np.array([1 + 2j, 3 - 4j]))
    array([ 2., -4.])
    """
    return xp.native.imag(x) if is_complex(xp, x) else xp.native.zeros_like(x)


@imag.implement("numpy")
def _(x: Array, /) -> Array:
    return x.imag if x.dtype.kind == "c" else np.zeros(x.shape, x.dtype)


imag.defjvp("x")(lambda t, xp: xp.imag(t))
imag.defvjp("x")(lambda g, xp: xp._imaginary(-g))
imag.derivatives.same_as_library = True


@elementwise(accepts="real floating", primitive=True, widen=False)
def _imaginary(xp: Namespace, x: Array, /) -> Array:
    """Return ``1j * x``, whose real part is 0 even where `x` is not finite."""
    turned = xp.astype(x, complex_dtype(xp, x)) * 1j
    for special in (math.inf, -math.inf, math.nan):
        found = xp.isnan(x) if math.isnan(special) else x == special
        turned = xp.where(found, complex(0, special), turned)
    return turned


@_imaginary.implement("numpy", "cupy")
def _(xp: Namespace, x: Array, /) -> Array:
    result = xp.native.zeros_like(x, dtype=complex_dtype(xp, x))
    result.imag = x
    return result


_imaginary.defjvp("x")(lambda t, xp: xp._imaginary(t))
_imaginary.defvjp("x")(lambda g, xp: -xp.imag(g))


@library_function(accepts="real floating")
def copysign(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return the magnitude of `x1` with the sign of `x2`. The slope at ``x1 = 0`` is 0.

    Parameters
    ----------
    x1
        A real floating-point array or a Python number.
    x2
        The same, of which only the sign bit counts: -0.0 is negative. Its slope is 0.

    Examples
    --------
    >>> po.copysign(2.0, np.array([-7.0, -0.0, 0.0]))
    array([-2., -2.,  2.])
    """
    return xp.native.copysign(x1, x2)


copysign.defpartials(x1=lambda xp, x1, out: xp.sign(x1) * xp.sign(out))
copysign.defconstant("x2")
lower_elementwise(copysign, floats="copysign")
