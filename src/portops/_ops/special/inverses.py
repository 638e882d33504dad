"""Error functions and the normal distribution: the inverses of `erf`, `erfc` and `ndtr`."""

from __future__ import annotations

from itertools import zip_longest

from portops._core import Array, Namespace, elementwise
from portops._ops.special import tables
from portops._ops.special.bell import Bell
from portops._ops.special.rational import rational
from portops._ops.special.wide import Wide
from portops._primitives.tools.precision import polynomial

_TABLES = {
    Bell.ERROR: (tables.ERFINV_CENTER, tables.ERFINV_TAIL),
    Bell.NORMAL: (tables.NDTRI_CENTER, tables.NDTRI_TAIL),
}


def _quantile(xp: Namespace, bell: Bell, inside: Array, outside: Array) -> Array:
    """Return `x` from the bell's signed share between ``-x`` and `x`, and the share outside.

    Each is used where it is the smaller, or nearly so, and thus has not lost digits.
    """
    center_table, tail_table = _TABLES[bell]
    offset = xp.multiply_add(inside, -inside, 9 / 16)
    center = xp.multiply_add(inside, rational(xp, center_table, offset), inside)
    root = xp.sqrt(xp.log(outside) * (-1 / bell.rate))
    tail = xp.where(outside == 0, xp.inf, root - rational(xp, tail_table, root - 1))
    return xp.copysign(xp.where(outside > 0.25, center, tail), inside)


@elementwise(accepts="real floating")
def erfinv(xp: Namespace, x: Array, /) -> Array:
    """Return the inverse of `erf`: ``-inf`` at -1, ``inf`` at 1, and NaN beyond them.

    Parameters
    ----------
    x
        Numbers from -1 to 1. Near 1, `erfcinv` of the distance to 1 keeps more digits.

    Examples
    --------
    >>> po.erfinv(np.array([0.0, 0.5, 1.0]))
    array([0.        , 0.47693628,        inf])
    """
    return _quantile(xp, Bell.ERROR, x, 1 - xp.abs(x))


@elementwise(accepts="real floating")
def erfcinv(xp: Namespace, x: Array, /) -> Array:
    """Return the inverse of `erfc`: ``inf`` at 0, ``-inf`` at 2, and NaN beyond them.

    Parameters
    ----------
    x
        Numbers from 0 to 2, however small.

    Examples
    --------
    >>> po.erfcinv(np.array([1e-300, 1.0]))
    array([26.20946996,  0.        ])
    """
    return _quantile(xp, Bell.ERROR, 1 - x, xp.minimum(x, 2 - x))


@elementwise(accepts="real floating")
def ndtri(xp: Namespace, x: Array, /) -> Array:
    """Return the inverse of `ndtr`: ``-inf`` at 0, ``inf`` at 1, and NaN beyond them.

    Parameters
    ----------
    x
        Probabilities, from 0 to 1. For a small upper tail `q`, use ``-ndtri(q)``.

    Examples
    --------
    >>> po.ndtri(np.array([0.5, 0.975]))
    array([0.        , 1.95996398])
    """
    return _quantile(xp, Bell.NORMAL, 2 * x - 1, 2 * xp.minimum(x, 1 - x))


def _weight(bell: Bell, order: int) -> list[float]:
    """Return the polynomial in the quantile that, times ``slope**order``, is that derivative."""
    weight = [1.0]
    for n in range(1, order):
        from_weight = [power * each for power, each in enumerate(weight)][1:]
        from_slope = [0.0, *(2 * bell.rate * n * each for each in weight)]
        weight = [a + b for a, b in zip_longest(from_weight, from_slope, fillvalue=0.0)]
    return weight


@elementwise(accepts="real floating")
def _quantile_derivative(xp: Namespace, x: Array, function: str, order: int, /) -> Array:
    """Return a derivative of the named inverse.

    The slope is one over the bell's height. That comes from the area of the tail, which is
    given, since ``exp(quantile**2)`` would magnify the rounding of the quantile.
    """
    bell = Bell.NORMAL if function == "ndtri" else Bell.ERROR
    if function == "erfinv":
        tail = 1 - xp.abs(x)
    else:
        tail = xp.minimum(x, (1 if function == "ndtri" else 2) - x)
    quantile = getattr(xp, function)(x)
    a = xp.abs(quantile)
    slope = (Wide(xp, 2 * a) + bell.excess(xp, a)).into(1 / bell.peak) / tail
    weight = polynomial(xp, _weight(bell, order), quantile)
    result = xp.where(tail == 0, weight * xp.inf, (slope**order * weight).rounded())
    return -result if function == "erfcinv" and order % 2 else result


erfinv.defpartials(x=lambda xp, x: xp._quantile_derivative(x, "erfinv", 1))
erfcinv.defpartials(x=lambda xp, x: xp._quantile_derivative(x, "erfcinv", 1))
ndtri.defpartials(x=lambda xp, x: xp._quantile_derivative(x, "ndtri", 1))
_quantile_derivative.defpartials(
    x=lambda xp, x, function, order: xp._quantile_derivative(x, function, order + 1)
)
