"""A point's distance from the origin and its angle, at any scale."""

from __future__ import annotations

from portops._core import Array, Namespace, elementwise, library_function
from portops._primitives.precision import rescaled


@library_function(accepts="real floating")
def hypot(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``sqrt(x1**2 + x2**2)``, without overflow. At the origin both slopes are 0."""
    return xp.native.hypot(x1, x2)


@library_function(accepts="real floating")
def atan2(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return the angle of the point ``(x2, x1)``. At the origin both slopes are 0."""
    return xp.native.atan2(x1, x2)


@elementwise(lift_scalars=True)
def _direction(xp: Namespace, a: Array, b: Array, /) -> Array:
    """Return ``a / hypot(a, b)``."""
    # Beside an infinite coordinate, a finite one counts for nothing.
    unbounded = xp.isinf(a) | xp.isinf(b)
    a, b = (xp.where(unbounded, xp.where(xp.isinf(x), xp.sign(x), 0 * x), x) for x in (a, b))
    scaled_a, scaled_b, scale = rescaled(xp, a, b)
    length = xp.sqrt(scaled_a * scaled_a + scaled_b * scaled_b)
    # Scaling down comes last, since it could wipe out a small `a`.
    return xp._chain_quotient(xp.where(scale > 1, scaled_a, a), length) * xp.minimum(scale, 1)


@elementwise(lift_scalars=True)
def _inversion(xp: Namespace, a: Array, b: Array, /) -> Array:
    """Return ``a / (a**2 + b**2)``: the real part of ``1 / (a + 1j * b)``."""
    a, b, scale = rescaled(xp, a, b)
    return xp._chain_quotient(a, a * a + b * b) * scale


@elementwise(lift_scalars=True)
def _inversion_slope(xp: Namespace, a: Array, b: Array, /) -> Array:
    """Return ``(b**2 - a**2) / (a**2 + b**2) ** 2``."""
    a, b, scale = rescaled(xp, a, b)
    squares = a * a + b * b
    difference, total = (xp._chain_quotient(each, squares) for each in (b - a, b + a))
    return difference * total * scale * scale


def _inversion_curvature(xp: Namespace, a: Array, b: Array) -> Array:
    u, v = xp._inversion(a, b), xp._inversion(b, a)
    return 2 * u * (u * u - 3 * v * v)


hypot.defpartials(
    x1=lambda xp, x1, x2: xp._direction(x1, x2), x2=lambda xp, x1, x2: xp._direction(x2, x1)
)
_direction.defpartials(
    a=lambda xp, a, b: xp._direction(b, a) * xp._inversion(b, a),
    b=lambda xp, a, b, out: -xp._chain(out, xp._inversion(b, a)),
)
atan2.defpartials(
    x1=lambda xp, x1, x2: xp._inversion(x2, x1), x2=lambda xp, x1, x2: -xp._inversion(x1, x2)
)
_inversion.defpartials(
    a=lambda xp, a, b: xp._inversion_slope(a, b),
    b=lambda xp, a, b, out: -2 * xp._chain(out, xp._inversion(b, a)),
)
_inversion_slope.defpartials(
    a=_inversion_curvature, b=lambda xp, a, b: -_inversion_curvature(xp, b, a)
)
