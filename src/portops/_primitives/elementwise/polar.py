"""Polar coordinates: a point's distance from the origin and its angle, at any scale.

Their first and second derivatives are private ops, each with its own scaling against overflow.
"""

from __future__ import annotations

from portops._core import Array, Namespace, elementwise, library_function
from portops._primitives.tools.formats import by_precision
from portops._primitives.tools.precision import polynomial, rescaled, subnormal_lift


@library_function(accepts="real floating")
def hypot(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``sqrt(x1**2 + x2**2)``, without overflow. At the origin both slopes are 0.

    Parameters
    ----------
    x1, x2
        The two sides: real floating-point arrays or Python numbers, which broadcast. If either is
        infinite the result is ``inf``, even beside a NaN.

    Examples
    --------
    >>> po.hypot(np.array([3e200, 5e200]), np.array([4e200, 12e200]))
    array([5.0e+200, 1.3e+201])
    """
    return xp.native.hypot(x1, x2)


@hypot.defexpansion
def _(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    a, b, scale = rescaled(xp, x1, x2)
    return xp.where(xp.isinf(x1) | xp.isinf(x2), xp.inf, xp.sqrt(a * a + b * b) / scale)


@library_function(accepts="real floating")
def atan2(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return the angle of the point ``(x2, x1)``, in radians from ``-pi`` to ``pi``.

    At the origin both slopes are 0.

    Parameters
    ----------
    x1
        The y coordinates: a real floating-point array or a Python number.
    x2
        The x coordinates, which broadcast with them.

    Examples
    --------
    >>> np.degrees(po.atan2(1.0, np.array([1.0, 0.0, -1.0]))).round(4)
    array([ 45.,  90., 135.])
    """
    return xp.native.atan2(x1, x2)


@atan2.defexpansion
def _(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    # Reflect the point into the first octant, and measure from the diagonal if that is nearer.
    height, width = xp.abs(x1), xp.abs(x2)
    smaller, larger = xp.minimum(height, width), xp.maximum(height, width)
    ratio = xp.where(larger == 0, 0, xp.where(smaller == xp.inf, 1, smaller / larger))
    diagonal = ratio > 0.5
    t = xp.where(diagonal, (ratio - 1) / (ratio + 1), ratio)
    # Enough of Taylor's series for ``abs(t) <= 0.5``.
    series = [(-1) ** k / (2 * k + 1) for k in range(1, by_precision(xp, t, 11, 25))]
    angle = xp.multiply_add(t * (t * t), polynomial(xp, series, t * t), t)
    angle = xp.where(diagonal, xp.pi / 4 + angle, angle)
    angle = xp.where(height > width, xp.pi / 2 - angle, angle)
    return xp.copysign(xp.where(xp.signbit(x2), xp.pi - angle, angle), x1)


@elementwise(lift_scalars=True)
def _direction(xp: Namespace, a: Array, b: Array, /) -> Array:
    """Return ``a / hypot(a, b)``."""
    # Beside an infinite coordinate, a finite one counts for nothing.
    unbounded = xp.isinf(a) | xp.isinf(b)
    a, b = (xp.where(unbounded, xp.where(xp.isinf(x), xp.sign(x), 0 * x), x) for x in (a, b))
    scaled_a, scaled_b, scale = rescaled(xp, a, b)
    length = xp.sqrt(scaled_a * scaled_a + scaled_b * scaled_b)
    # Scaling down comes last, since it could wipe out a small `a`.
    return xp.chain_divide(xp.where(scale > 1, scaled_a, a), length) * xp.minimum(scale, 1)


@elementwise(lift_scalars=True)
def _inversion(xp: Namespace, a: Array, b: Array, /) -> Array:
    """Return ``a / (a**2 + b**2)``: the real part of ``1 / (a + 1j * b)``."""
    a, b, scale = rescaled(xp, a, b)
    return xp.chain_divide(a, a * a + b * b) * scale


def _product_of_quotients(
    xp: Namespace,
    p: Array,
    q: Array,
    first: Array,
    second: Array,
    scales: tuple[Array, Array | int],
) -> Array:
    """Return ``p * q / (first * second)`` times both `scales`, where `p` or `q` may be tiny."""
    ordered = xp.abs(p) < xp.abs(q)
    smaller, larger = xp.where(ordered, p, q), xp.where(ordered, q, p)
    lift = subnormal_lift(xp, smaller)
    return xp.chain(
        xp.chain_divide(larger, first) * (scales[0] / lift),
        xp.chain_divide(smaller * lift, second) * scales[1],
    )


@elementwise(lift_scalars=True)
def _direction_slope(xp: Namespace, a: Array, b: Array, /, wrt: str) -> Array:
    """Return the derivative of `_direction`: ``b * b`` or ``-a * b``, over ``hypot(a, b) ** 3``."""
    a, b, scale = rescaled(xp, a, b)
    squares = a * a + b * b
    other = b if wrt == "a" else -a
    return _product_of_quotients(xp, other, b, xp.sqrt(squares), squares, (scale, 1))


@elementwise(lift_scalars=True)
def _inversion_slope(xp: Namespace, a: Array, b: Array, /, wrt: str) -> Array:
    """Differentiate `_inversion`: ``b * b - a * a`` or ``-2 * a * b``, over ``hypot ** 4``."""
    a, b, scale = rescaled(xp, a, b)
    squares = a * a + b * b
    p, q = (b - a, b + a) if wrt == "a" else (-2 * a, b)
    return _product_of_quotients(xp, p, q, squares, squares, (scale, scale))


def _direction_curvature(xp: Namespace, a: Array, b: Array, wrt: str) -> Array:
    """Return the second derivative of `_direction` in the two arguments that `wrt` names."""
    if wrt == "bb":
        return _direction_curvature(xp, b, a, "ab")
    own, other = xp._direction_slope(a, b, "a"), xp._direction_slope(b, a, "a")
    if wrt == "aa":
        return -3 * xp._inversion(a, b) * own
    return xp._inversion(b, a) * (2 * other - own)


def _inversion_curvature(xp: Namespace, a: Array, b: Array, wrt: str) -> Array:
    """Return the second derivative of `_inversion` in the two arguments that `wrt` names."""
    u, v = xp._inversion(a, b), xp._inversion(b, a)
    if wrt in ("ab", "ba"):
        return 2 * v * (3 * u * u - v * v)
    return (2 if wrt == "aa" else -2) * u * (u * u - 3 * v * v)


hypot.defpartials(
    x1=lambda xp, x1, x2: xp._direction(x1, x2), x2=lambda xp, x1, x2: xp._direction(x2, x1)
)
_direction.defpartials(
    a=lambda xp, a, b: xp._direction_slope(a, b, "a"),
    b=lambda xp, a, b: xp._direction_slope(a, b, "b"),
)
_direction_slope.defpartials(
    a=lambda xp, a, b, wrt: _direction_curvature(xp, a, b, wrt + "a"),
    b=lambda xp, a, b, wrt: _direction_curvature(xp, a, b, wrt + "b"),
)
atan2.defpartials(
    x1=lambda xp, x1, x2: xp._inversion(x2, x1), x2=lambda xp, x1, x2: -xp._inversion(x1, x2)
)
_inversion.defpartials(
    a=lambda xp, a, b: xp._inversion_slope(a, b, "a"),
    b=lambda xp, a, b: xp._inversion_slope(a, b, "b"),
)
_inversion_slope.defpartials(
    a=lambda xp, a, b, wrt: _inversion_curvature(xp, a, b, wrt + "a"),
    b=lambda xp, a, b, wrt: _inversion_curvature(xp, a, b, wrt + "b"),
)
