"""Interpolation: between two values, and between the points of a table."""

from __future__ import annotations

from typing import Any

from portops._core import Array, Namespace, elementwise, exported, is_scalar, op
from portops._primitives.tools.formats import is_complex


def _weigh(xp: Namespace, weight: Any, value: Any) -> Any:
    if is_scalar(weight) and is_scalar(value):
        return weight * value if weight else 0.0
    return xp.chain(weight, value)


@elementwise
def linear_interpolate(xp: Namespace, p: Array, x: Array, y: Array, /) -> Array:
    """Return ``p * x + (1 - p) * y``: exactly `x` at ``p = 1`` and `y` at ``p = 0``.

    An infinity or a NaN of weight 0 is ignored. The three broadcast, and may be Python numbers.

    Parameters
    ----------
    p
        The weight of `x`. Outside 0 to 1 it extrapolates.
    x, y
        The values at the two ends.

    Examples
    --------
    >>> po.linear_interpolate(0.25, np.array([4.0, 8.0]), 0.0)
    array([1., 2.])
    """
    return _weigh(xp, p, x) + _weigh(xp, 1 - p, y)


linear_interpolate.defpartials(p=lambda x, y: x - y, x=lambda p: p, y=lambda p: 1 - p)


@elementwise(accepts="real floating")
def _on_segment(xp: Namespace, x: Array, x0: Array, x1: Array, f0: Array, f1: Array, /) -> Array:
    """Return the line from ``(x0, f0)`` to ``(x1, f1)`` at `x`, and the nearer end outside."""
    width, rise = x1 - x0, f1 - f0
    line = (x - x0) / width * rise + f0
    # An infinite end gives NaN when measured from, so try the other one, as NumPy does.
    line = xp.where(xp.isnan(line), (x - x1) / width * rise + f1, line)
    line = xp.where(xp.isnan(line) & (f0 == f1) & ~xp.isnan(x), f0, line)
    return xp.where(x >= x1, f1, xp.where(x <= x0, f0, line))


def _is_flat(xp: Namespace, x: Array, x0: Array, x1: Array) -> Array:
    return (x < x0) | (x > x1) | (x0 == x1) | xp.isinf(x1 - x0)


def _slope(xp: Namespace, x: Array, x0: Array, x1: Array, f0: Array, f1: Array) -> Array:
    slope = xp.where(_is_flat(xp, x, x0, x1), 0, (f1 - f0) / (x1 - x0))
    return xp.where(xp.isnan(x), xp.nan, slope)


def _weight(xp: Namespace, x: Array, x0: Array, x1: Array, end: int) -> Array:
    """Return the share in the result of `f0`, or of `f1` if `end` is 1."""
    takes_f1 = (x >= x1) | ((x0 == -xp.inf) & (x > x0))
    whole = xp.astype(takes_f1 if end else ~takes_f1, x.dtype)
    return xp.where(_is_flat(xp, x, x0, x1), whole, (x - x0 if end else x1 - x) / (x1 - x0))


def _slope_in_knot(
    xp: Namespace, x: Array, x0: Array, x1: Array, f0: Array, f1: Array, end: int
) -> Array:
    return -xp.chain(_slope(xp, x, x0, x1, f0, f1), _weight(xp, x, x0, x1, end))


_on_segment.defpartials(
    x=_slope,
    x0=lambda xp, x, x0, x1, f0, f1: _slope_in_knot(xp, x, x0, x1, f0, f1, 0),
    x1=lambda xp, x, x0, x1, f0, f1: _slope_in_knot(xp, x, x0, x1, f0, f1, 1),
    f0=lambda xp, x, x0, x1: _weight(xp, x, x0, x1, 0),
    f1=lambda xp, x, x0, x1: _weight(xp, x, x0, x1, 1),
)


@elementwise(accepts="real floating")
def _from_parts(xp: Namespace, real: Array, imag: Array, /) -> Array:
    """Return ``real + 1j * imag``, with its real part unspoilt where `imag` is not finite."""
    return real + xp._imaginary(imag)


# PyTorch's complex sums multiply by 1, which spoils an infinity too.
_from_parts.implement("torch")(lambda xp, real, imag: xp.native.complex(real, imag))
_from_parts.defsymmetric("real")(lambda t: t + 0j)
_from_parts.defjvp("imag")(lambda t, xp: xp._imaginary(t))
_from_parts.defvjp("imag")(lambda g, xp: -xp.imag(g))


@op(accepts="floating", composite=True, lift_scalars=True)
def _interp(xp: Namespace, x: Array, knots: Array, fp: Array, /) -> Array:
    if is_complex(xp, x) or is_complex(xp, knots):
        raise TypeError("x and xp must be real")
    if knots.ndim != 1 or knots.shape != fp.shape or not knots.shape[0]:
        raise ValueError(
            "xp and fp must be vectors of one length, at least 1; "
            f"got shapes {tuple(knots.shape)} and {tuple(fp.shape)}"
        )
    if knots.shape[0] == 1:
        return xp._gather(fp, xp.zeros_like(x, dtype=xp._positions((), x).dtype), 0)
    left = xp.clip(xp.searchsorted(knots, x, side="right") - 1, 0, knots.shape[0] - 2)

    def ends(table: Array) -> tuple[Array, Array]:
        return xp._gather(table, left, 0), xp._gather(table, left + 1, 0)

    segment, values = ends(knots), ends(fp)
    if not is_complex(xp, fp):
        return xp._on_segment(x, *segment, *values)
    real, imag = (xp._on_segment(x, *segment, *map(part, values)) for part in (xp.real, xp.imag))
    return xp._from_parts(real, xp.where(xp.isnan(x), 0, imag))


# This is a plain function, since an op's forward keeps the name `xp` for the namespace.
@exported("interp")
def interp(x: Array | float, xp: Array, fp: Array) -> Array:
    """Return at `x` the function that joins the points ``(xp[k], fp[k])`` by straight lines.

    From knot `k` to the next it is ``fp[k] + (x - xp[k]) * slope[k]``, where `slope` is
    ``diff(fp) / diff(xp)``. It is exactly ``fp[k]`` at a knot, and constant beyond the first and
    the last. Infinities and NaN give what they do in NumPy's ``interp``.

    It is differentiable in all three arguments. At a knot the derivatives are those of the
    segment on its right, or at the last knot of the one on its left.

    Parameters
    ----------
    x
        Real positions, of any shape, which the result has too.
    xp
        A real vector of one or more knots, in ascending order, which is not checked. At a
        repeated knot the function jumps, and takes the last of its values.
    fp
        A real or complex value for each knot.

    Examples
    --------
    >>> po.interp(np.array([-1.0, 0.5, 2.0]), np.array([0.0, 1.0, 3.0]), np.array([2.0, 4.0, 0.0]))
    array([2., 3., 2.])
    """
    return _interp(x, xp, fp)
