"""Powers. They have derivatives of every order in both arguments."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from portops._core import Array, Namespace, elementwise
from portops._core.backend import Backend
from portops._core.builtin import builtin
from portops._core.kinds import LibraryFunction
from portops._core.op import P, R
from portops._core.signature import Values
from portops._graph.graph import Graph, Node, literal_value
from portops._graph.lowering import NoKernelError, lower_elementwise
from portops._primitives.tools.formats import is_complex
from portops._primitives.tools.precision import subnormal_lift
from portops._primitives.tools.xla import unsigned_zero

# For these exponents ``y * x ** (y - 1)`` is accurate: the difference is exact, and the factor
# is too small to magnify an underflow much and too large to hide an overflow.
_EASY_EXPONENTS = frozenset(half / 2 for half in range(-8, 9) if abs(half) > 1)


class _Power(LibraryFunction[P, R]):
    def normalize(self, backend: Backend, values: Values) -> Values:
        # Kernels take a float at run time but specialise on an int: make ``x ** 2.0`` a product.
        base, exponent = values
        easy = type(exponent) is float and exponent in _EASY_EXPONENTS and exponent.is_integer()
        return (base, int(exponent)) if easy and backend.dtypes[base.dtype].inexact else values


@builtin
@partial(_Power, accepts="numeric")
def pow(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 ** x2``.

    At ``x1 = 0`` the slope in `x1` is that of the monomial, so 0 for ``x2 = 0``, and the slope
    in `x2` is 0 for ``x2 >= 0``. For a negative real `x1` the slope in `x2` is NaN.

    Parameters
    ----------
    x1
        The bases: an array of numbers, or a Python number. A negative real one gives NaN unless its
        exponent is whole.
    x2
        The exponents, which broadcast with `x1`. If both are integers, they must not be negative.

    Examples
    --------
    >>> po.pow(np.array([9.0, -2.0]), np.array([0.5, 3.0]))
    array([ 3., -8.])
    >>> po.grad(lambda x: po.pow(x, 0))(0.0)
    array(0.)
    """
    return xp.native.pow(x1, x2)


# `_Power.normalize` looks at the value of the exponent, and not only at its type.
pow.checked.append(pow.parameters.slot("x2"))


def _root_base(g: Graph, x: Node) -> Node:
    """Drop the sign of -0.0 and of -inf, which `pow` ignores and a square root does not."""
    unsigned = g.map("add", x, g.literal(0, x.dtype))
    return g.map("select", g.compare("eq", x, -math.inf), g.literal(math.inf, x.dtype), unsigned)


def _power_in_kernel(g: Graph, x: Node, exponent: Node) -> Node:
    """Write out the powers that take at most three roundings."""
    value, one = literal_value(exponent), g.literal(1, x.dtype)
    written_out: dict[Any, Callable[[], Node]] = {
        0: lambda: g.broadcast(one, x.shape),
        1: lambda: x,
        2: lambda: g.map("mul", x, x),
        3: lambda: g.map("mul", g.map("mul", x, x), x),
        4: lambda: g.map("mul", square := g.map("mul", x, x), square),
        -1: lambda: g.map("div", one, x),
        -2: lambda: g.map("div", g.map("div", one, x), x),
        0.5: lambda: g.map("sqrt", x),
        1.5: lambda: g.map("mul", g.map("sqrt", base := _root_base(g, x)), base),
        -1.5: lambda: g.map("div", g.map("rsqrt", base := _root_base(g, x)), base),
        -0.5: lambda: g.map("rsqrt", _root_base(g, x)),
    }
    if value in written_out and not exponent.shape and (x.dtype.kind == "f" or value >= 0):
        return written_out[value]()
    if x.dtype.kind != "f":
        raise NoKernelError(f"kernels have no pow for {x.dtype}")
    return g.map("pow", x, exponent)


lower_elementwise(pow, numbers=_power_in_kernel)


def _slope_in_base(xp: Namespace, x1: Array, x2: Any) -> Any:
    if type(x2) in (int, float):
        if x2 in (0, 1, 2):
            return 2 * x1 if x2 == 2 else x2
        if x2 in (0.5, -0.5):
            root = unsigned_zero(xp, xp.sqrt(x1))
            return 0.5 / root if x2 > 0 else -0.5 / root / unsigned_zero(xp, x1)
        if x2 in _EASY_EXPONENTS:
            return x2 * xp.pow(x1, x2 - 1)
        if 0.5 < x2 < 3:  # the same formula serves, once `x2` is rounded to the dtype of `x1`
            exponent = xp.scalar_like(x2, x1)
            return exponent * xp.pow(x1, exponent - 1)
    return xp._pow_derivative(x1, x2, 1, 0)


pow.defpartials(x1=_slope_in_base, x2=lambda xp, x1, x2: xp._pow_derivative(x1, x2, 0, 1))


@elementwise(accepts="numeric", lift_scalars=True)
def _pow_derivative(xp: Namespace, x: Array, y: Array, in_x: int, in_y: int, /) -> Array:
    """Differentiate ``x ** y``, `in_x` times in `x` and `in_y` times in `y`.

    The result is ``x ** (y - in_x)`` times a polynomial in ``log(x)``.
    """
    dtype = xp.result_type(x, y)
    x, y = xp.astype(x, dtype, copy=False), xp.astype(y, dtype, copy=False)
    factor = _log_polynomial(xp, x, y, in_x, in_y)
    if in_y and not in_x:  # ``0 ** y`` jumps at 0, and counts as flat there
        factor = xp.where((x == 0) & (y == 0), 0, factor)
    if is_complex(xp, x):
        return xp.chain(factor, xp.pow(x, y - in_x))
    if in_x:  # the power magnifies the rounding of its exponent, so that is put back
        drift = xp.sum_error(y, -in_x) * xp.log(xp.abs(x))
        factor = factor + xp.chain(factor, xp.where(xp.abs(drift) < 0.01, drift, 0))
    if not in_y:
        factor = xp.chain(factor, xp.where(x < 0, (-1) ** in_x * _minus_one_to(xp, y), 1))
    # The power goes in by halves, since it may be out of range when the product is not.
    half = xp.pow(xp.abs(x), 0.5 * (y - in_x))
    result = xp.chain(xp.chain(factor, half), half)
    if in_x and not in_y:  # a subnormal `y` makes the factor one too, and ``x ** y`` exactly 1
        plain = xp._over_power(factor, xp.abs(x), in_x)
        return xp.where(subnormal_lift(xp, y) > 1, plain, result)
    return result


def _minus_one_to(xp: Namespace, y: Array) -> Array:
    """Return ``(-1) ** y`` without the cost of a power."""
    sign = xp.where(xp.floor(0.5 * y) == 0.5 * y, xp.scalar_like(1, y), -1)
    return xp.where(xp.floor(y) == y, sign, math.nan)


def _log(xp: Namespace, x: Array) -> Array:
    """Return ``log(x)``, from the ``log(abs(x))`` that a kernel has anyway for the other slope."""
    return xp.log(x) if is_complex(xp, x) else xp.where(x < 0, math.nan, xp.log(xp.abs(x)))


def _log_polynomial(xp: Namespace, x: Array, y: Array, in_x: int, in_y: int) -> Array:
    # It starts as ``log(x) ** in_y``; each derivative in `x` turns Q into ``(y - k) * Q + Q'``.
    zero = xp.scalar_like(0, y)
    coefficients = [zero] * in_y + [zero + 1]
    for k in range(in_x):
        derived = [power * each for power, each in enumerate([*coefficients[1:], zero], 1)]
        coefficients = [(y - k) * old + new for old, new in zip(coefficients, derived, strict=True)]
    total = coefficients.pop()
    logarithm = _log(xp, x) if in_y else None
    for coefficient in reversed(coefficients):
        total = xp.chain(total, logarithm) + coefficient
    return total


_pow_derivative.defpartials(
    x=lambda xp, x, y, in_x, in_y: xp._pow_derivative(x, y, in_x + 1, in_y),
    y=lambda xp, x, y, in_x, in_y: xp._pow_derivative(x, y, in_x, in_y + 1),
)
