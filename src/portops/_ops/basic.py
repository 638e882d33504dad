"""Small elementwise ops that the standard leaves out."""

from __future__ import annotations

from typing import Any

from portops._core import Array, Namespace, elementwise, is_scalar
from portops._primitives.formats import is_complex


@elementwise
def rsqrt(xp: Namespace, x: Array, /) -> Array:
    """Return ``1 / sqrt(x)``: NaN for a negative real `x`, and ``inf`` at 0.

    Examples
    --------
    >>> po.rsqrt(np.array([4.0, 16.0]))
    array([0.5 , 0.25])
    """
    return xp.divide(1, xp.sqrt(x))


rsqrt.defpartials(x=lambda xp, x, out: xp.divide(-0.5 * out, x))


def _weigh(xp: Namespace, weight: Any, value: Any) -> Any:
    if is_scalar(weight) and is_scalar(value):
        return weight * value if weight else 0.0
    return xp.chain(weight, value)


@elementwise
def linear_interpolate(xp: Namespace, p: Array, x: Array, y: Array, /) -> Array:
    """Return ``p * x + (1 - p) * y``: exactly `x` at ``p = 1`` and `y` at ``p = 0``.

    The three broadcast, and any may be a Python number.

    Examples
    --------
    >>> po.linear_interpolate(0.25, np.array([4.0, 8.0]), 0.0)
    array([1., 2.])
    """
    return _weigh(xp, p, x) + _weigh(xp, 1 - p, y)


linear_interpolate.defpartials(p=lambda x, y: x - y, x=lambda p: p, y=lambda p: 1 - p)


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
