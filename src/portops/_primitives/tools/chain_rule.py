"""Tools for writing rules: products and quotients in which zero wins.

"Zero wins" means that an exact zero times an infinity or a NaN is zero. That keeps a branch that
was not taken from spoiling a derivative.
"""

from __future__ import annotations

import math

import numpy as np

from portops._core import Array, Namespace, elementwise, is_scalar
from portops._graph.graph import Graph, Node, literal_value
from portops._graph.lowering import lower_elementwise, lowering
from portops._primitives.tools.precision import subnormal_lift


# One bilinear primitive, so that its own derivatives do not see the `where`: that would zero a
# Hessian wherever the gradient is zero, which is at every optimum.
@elementwise(accepts="any", primitive=True, widen=False)
def chain(xp: Namespace, a: Array, b: Array, /) -> Array:
    """Return ``a * b``, except that an exact zero times an infinity or a NaN is zero.

    This is the product that ``defpartials`` applies. Use it in a rule of your own wherever a
    tangent or a cotangent meets a factor that may not be finite. Its slopes are `b` and `a`.

    Parameters
    ----------
    a, b
        The factors: arrays or Python numbers, which broadcast. A zero in either one wins.

    Examples
    --------
    >>> po.chain(np.array([0.0, 2.0]), np.array([np.inf, 3.0]))
    array([0., 6.])
    """
    a, b = (xp.scalar_like(x, other) if is_scalar(x) else x for x, other in ((a, b), (b, a)))
    return xp.where((a == 0) | (b == 0), 0, a * b)


@chain.implement("numpy")
def _(a: Array, b: Array, /) -> Array:
    product = a * b
    undefined = np.isnan(product)
    if not np.count_nonzero(undefined):
        return product
    return np.where(undefined & ((a == 0) | (b == 0)), 0, product)


def chain_in_kernel(g: Graph, a: Node, b: Node) -> Node:
    """Return ``chain(a, b)`` as a node of the compiler's graph."""
    product = g.map("mul", a, b)
    if any(value and math.isfinite(value) for value in map(literal_value, (a, b))):
        return product
    # This way round, AVX-512 needs no more than two comparisons and a masked product.
    counts = g.map("and", g.compare("ne", a, 0), g.compare("ne", b, 0))
    return g.map("select", counts, product, g.literal(0, a.dtype))


chain.defpartials(a=lambda b: b, b=lambda a: a)
lower_elementwise(chain, numbers=chain_in_kernel)


@elementwise(accepts="any", widen=False)
def chain_divide(xp: Namespace, a: Array, b: Array, /) -> Array:
    """Return ``a / b``, except that it is zero where `a` is zero or `b` is infinite.

    This is ``chain(a, 1 / b)`` without the reciprocal, which may overflow.

    Parameters
    ----------
    a
        The dividend, usually a tangent or a cotangent: an array or a Python number.
    b
        The divisor, which broadcasts with it.

    Examples
    --------
    >>> po.chain_divide(np.array([0.0, 1.0]), np.array([0.0, 4.0]))
    array([0.  , 0.25])
    """
    quotient = xp.divide(a, b)
    if xp._on_host and not np.count_nonzero(np.isnan(quotient)):
        return quotient
    if is_scalar(b):
        b = xp.scalar_like(b, a)
    return xp.where((a == 0) | xp.isinf(b), 0, quotient)


chain_divide.defsymmetric("a")(lambda t, xp, b: xp.chain_divide(t, b))
chain_divide.defpartials(b=lambda xp, a, b: -xp._over_power(a, b, 2))


@elementwise(accepts="any", widen=False)
def _over_power(xp: Namespace, a: Array, b: Array, power: int, /) -> Array:
    """Return ``chain_divide(a, b**power)`` without the power, which may leave the range."""
    last = b
    if not is_scalar(a) and xp._info(a.dtype).inexact:
        lift = subnormal_lift(xp, a)
        a, last = a * lift, b * lift
    for _ in range(power - 1):
        a = xp.chain_divide(a, b)
    return xp.chain_divide(a, last)


_over_power.defsymmetric("a")(lambda t, xp, b, power: xp._over_power(t, b, power))
_over_power.defpartials(b=lambda xp, a, b, power: -power * xp._over_power(a, b, power + 1))


@elementwise(accepts="any", primitive=True, widen=False, fusible=False, view=True)
def _stop_gradient(xp: Namespace, x: Array, /) -> Array:
    """Return `x` as a constant, through which no derivative passes."""
    return x


_stop_gradient.defconstant("x")
_stop_gradient.derivatives.detached = True
lowering(_stop_gradient, computes=False)(lambda g, x: x)
