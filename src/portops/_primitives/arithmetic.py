"""Sums, products, quotients and roots, element by element."""

from __future__ import annotations

import numpy as np

from portops._core import Array, Namespace, elementwise, is_scalar, library_function
from portops._primitives.formats import by_precision
from portops._primitives.precision import subnormal_lift
from portops._primitives.xla import unsigned_zero


@elementwise(accepts="any", primitive=True, widen=False)
def _chain(xp: Namespace, a: Array, b: Array, /) -> Array:
    """Return ``a * b``, except that an exact zero times an infinity or a NaN is zero.

    Every chain rule multiplies with this. It is one bilinear primitive so that its own
    derivatives do not see the ``where``, which would zero a Hessian wherever `a` is zero.
    """
    a, b = (xp._scalar_like(x, other) if is_scalar(x) else x for x, other in ((a, b), (b, a)))
    return xp.where((a == 0) | (b == 0), 0, a * b)


@_chain.register("numpy")
def _(a: Array, b: Array, /) -> Array:
    product = a * b
    undefined = np.isnan(product)
    if not np.count_nonzero(undefined):  # on the host, looking is cheaper than selecting
        return product
    return np.where(undefined & ((a == 0) | (b == 0)), 0, product)


_chain.defpartials(a=lambda b: b, b=lambda a: a)


@elementwise(accepts="any", primitive=True, widen=False, fusible=False, view=True)
def _stop_gradient(xp: Namespace, x: Array, /) -> Array:
    return x


_stop_gradient.defconstant("x")


@elementwise(accepts="floating", primitive=True, widen=False)
def _multiply_add(xp: Namespace, a: Array, b: Array, c: Array, /) -> Array:
    """Return ``a * b + c``, rounded once in a kernel and twice elsewhere: for polynomials."""
    return a * b + c


_multiply_add.defpartials(a=lambda b: b, b=lambda a: a, c=lambda: 1)


@elementwise(accepts="real floating", primitive=True, lift_scalars=True)
def _product_error(xp: Namespace, a: Array, b: Array, /) -> Array:
    """Return the exact ``a * b`` less the rounded one.

    It is meaningful only for finite products, of factors below 1e34 (1e300 in float64).
    """
    like = b if is_scalar(a) else a
    a, b = (xp._scalar_like(each, like) if is_scalar(each) else each for each in (a, b))
    splitter = by_precision(xp, like, 2.0**12, 2.0**27) + 1

    def halves(x: Array) -> tuple[Array, Array]:  # Dekker's split: their products are exact
        scaled = x * splitter
        high = scaled - (scaled - x)
        return high, x - high

    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    return a_high * b_high - a * b + a_high * b_low + a_low * b_high + a_low * b_low


_product_error.defconstant("a", "b")


@library_function(accepts="any")
def add(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 + x2``."""
    return xp.native.add(x1, x2)


add.defpartials(x1=lambda: 1, x2=lambda: 1)


@library_function(accepts="any")
def subtract(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 - x2``."""
    return xp.native.subtract(x1, x2)


subtract.defpartials(x1=lambda: 1, x2=lambda: -1)


@library_function(accepts="any")
def multiply(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 * x2``."""
    return xp.native.multiply(x1, x2)


multiply.defpartials(x1=lambda x2: x2, x2=lambda x1: x1)


@library_function(accepts="any")
def divide(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 / x2``."""
    return xp.native.divide(x1, x2)


@elementwise(accepts="any", widen=False)
def _chain_quotient(xp: Namespace, a: Array, b: Array, /) -> Array:
    """Return ``a / b``, except that it is zero where `a` is zero or `b` is infinite.

    This is ``_chain(a, 1 / b)`` without the reciprocal, which may overflow.
    """
    quotient = a / b
    if xp._on_host and not np.count_nonzero(np.isnan(quotient)):
        return quotient
    if is_scalar(b):
        b = xp._scalar_like(b, a)
    return xp.where((a == 0) | xp.isinf(b), 0, quotient)


@elementwise(accepts="any", widen=False)
def _over_power(xp: Namespace, a: Array, b: Array, power: int, /) -> Array:
    """Return ``_chain_quotient(a, b**power)`` without the power, which may leave the range."""
    last = b
    if not is_scalar(a) and xp._info(a.dtype).inexact:
        lift = subnormal_lift(xp, a)
        a, last = a * lift, b * lift
    for _ in range(power - 1):
        a = xp._chain_quotient(a, b)
    return xp._chain_quotient(a, last)


divide.defvjp("x1")(divide.defjvp("x1")(lambda t, xp, x2: xp._chain_quotient(t, x2)))
divide.defpartials(x2=lambda xp, x1, x2: -xp._over_power(x1, x2, 2))
_chain_quotient.defvjp("a")(_chain_quotient.defjvp("a")(lambda t, xp, b: xp._chain_quotient(t, b)))
_chain_quotient.defpartials(b=lambda xp, a, b: -xp._over_power(a, b, 2))
_over_power.defvjp("a")(
    _over_power.defjvp("a")(lambda t, xp, b, power: xp._over_power(t, b, power))
)
_over_power.defpartials(b=lambda xp, a, b, power: -power * xp._over_power(a, b, power + 1))


@library_function(accepts="numeric")
def negative(xp: Namespace, x: Array, /) -> Array:
    """Return ``-x``."""
    return xp.native.negative(x)


negative.defpartials(x=lambda: -1)


@library_function(accepts="numeric")
def positive(xp: Namespace, x: Array, /) -> Array:
    """Return ``+x``."""
    return xp.native.positive(x)


positive.defpartials(x=lambda: 1)


@library_function(accepts="numeric")
def square(xp: Namespace, x: Array, /) -> Array:
    """Return ``x * x``."""
    return xp.native.square(x)


square.defpartials(x=lambda x: 2 * x)


@library_function(accepts="floating")
def reciprocal(xp: Namespace, x: Array, /) -> Array:
    """Return ``1 / x``."""
    return xp.native.reciprocal(x)


reciprocal.defpartials(x=lambda out: -(out * out))


@library_function(accepts="floating")
def sqrt(xp: Namespace, x: Array, /) -> Array:
    """Return the square root: NaN for a negative real `x`. The slope at 0 is ``inf``.

    Examples
    --------
    >>> po.sqrt(np.array([4.0, 9.0]))
    array([2., 3.])
    """
    return xp.native.sqrt(x)


sqrt.defpartials(x=lambda xp, out: 0.5 / unsigned_zero(xp, out))
