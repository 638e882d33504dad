"""Tools for accurate forwards: what rounding took from a sum or a product, and Horner's step."""

from __future__ import annotations

from portops._core import Array, Namespace, elementwise, is_scalar
from portops._graph.graph import Graph, Node
from portops._graph.lowering import NoKernelError, lower_elementwise
from portops._primitives.tools.formats import by_precision


@elementwise(accepts="floating", primitive=True)
def multiply_add(xp: Namespace, a: Array, b: Array, c: Array, /) -> Array:
    """Return ``a * b + c``: one instruction and one rounding in a kernel, and two elsewhere.

    Kernels never contract a product and a sum unasked, so write polynomials with this.

    Parameters
    ----------
    a, b
        The factors: floating-point arrays or Python numbers.
    c
        What to add to their product. All three broadcast.

    Examples
    --------
    >>> po.multiply_add(np.array([1.0, 2.0]), 3.0, 0.5)
    array([3.5, 6.5])
    """
    return a * b + c


multiply_add.defpartials(a=lambda b: b, b=lambda a: a, c=lambda: 1)
lower_elementwise(multiply_add, floats="muladd")


@elementwise(accepts="real floating", lift_scalars=True)
def sum_error(xp: Namespace, a: Array, b: Array, /) -> Array:
    """Return the exact ``a + b`` less the rounded one, or 0 if that is not finite.

    The sum is rounded to 32 bits or more, as it is inside a forward. Both slopes are 0.

    Parameters
    ----------
    a, b
        The terms, in either order: real floating-point arrays or Python numbers, which broadcast.

    Examples
    --------
    >>> po.sum_error(np.array([1.0, 1e20]), 1.0)
    array([0., 1.])
    """
    total = a + b
    from_b = total - a
    error = (a - (total - from_b)) + (b - from_b)
    return xp.where(xp.isfinite(error), error, 0)


sum_error.defconstant("a", "b")


@elementwise(accepts="real floating", primitive=True, lift_scalars=True)
def product_error(xp: Namespace, a: Array, b: Array, /) -> Array:
    """Return the exact ``a * b`` less the rounded one.

    It is meaningful only for finite products, of factors below 1e34 (1e300 in float64). The
    product is rounded to 32 bits or more, as it is inside a forward. Both slopes are 0.

    Parameters
    ----------
    a, b
        The factors: real floating-point arrays or Python numbers, which broadcast.

    Examples
    --------
    >>> po.product_error(np.array([2.0, 2.0**53 - 1]), 3.0)
    array([0., 1.])
    """
    like = b if is_scalar(a) else a
    a, b = (xp.scalar_like(each, like) if is_scalar(each) else each for each in (a, b))
    splitter = by_precision(xp, like, 2.0**12, 2.0**27) + 1

    def halves(x: Array) -> tuple[Array, Array]:  # Dekker's split: their products are exact
        scaled = x * splitter
        high = scaled - (scaled - x)
        return high, x - high

    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    return a_high * b_high - a * b + a_high * b_low + a_low * b_high + a_low * b_low


def _product_error_in_kernel(g: Graph, a: Node, b: Node) -> Node:
    if not g.has_fma:
        raise NoKernelError("this processor has no fused multiply-add")
    return g.map("fma", a, b, g.map("neg", g.map("mul", a, b)))


product_error.defconstant("a", "b")
product_error.defexpansion(product_error.forward)
lower_elementwise(product_error, floats=_product_error_in_kernel)
