"""The ufuncs that take more than one op. Their operands are already cast as NumPy would."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import portops as po
from portops._core import Array
from portops._numpy.arrays import cast, dtype_of, kept, kind


def _ignoring_nan(extreme: Callable[..., Array]) -> Callable[..., Array]:
    return lambda a, b: po.where(po.isnan(b), a, po.where(po.isnan(a), b, extreme(a, b)))


def _fmod(a: Array, b: Array) -> Array:
    if kind(a) == "real":
        sign = po.copysign(1.0, po.stop_gradient(a))
        return sign * po.remainder(sign * a, po.abs(b))
    rest = po.remainder(a, b)
    return po.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


def _modf(x: Array) -> tuple[Array, Array]:
    return kept(~po.isinf(x), x - po.trunc(x), 0), po.trunc(x)


def _heaviside(x: Array, at_zero: Array) -> Array:
    return po.where(x == 0, at_zero, kept(~po.isnan(x), cast(x > 0, x.dtype), math.nan))


def _ldexp(x: Array, exponent: Array) -> Array:
    """Return ``x * 2**exponent``, with the power as three factors so that none overflows."""
    limit = np.finfo(dtype_of(x)).maxexp - 2
    rest = cast(po.clip(exponent, -3 * limit, 3 * limit), x.dtype)
    last = po.clip(rest, -limit, limit)
    second = po.clip(rest - last, -limit, limit)
    return x * po.exp2(rest - last - second) * po.exp2(second) * po.exp2(last)


def _frexp(x: Array) -> tuple[Array, Array]:
    is_ordinary = po.isfinite(x) & (x != 0)
    size = kept(is_ordinary, po.abs(po.stop_gradient(x)), 0.5)
    guess = cast(po.floor(po.log2(size)), np.int32) + 1
    fraction = _ldexp(size, -guess)  # the logarithm may have been rounded across an integer
    exponent = guess + cast(fraction >= 1, np.int32) - cast(fraction < 0.5, np.int32)
    return _ldexp(x, -exponent), exponent


def _spacing(x: Array) -> Array:
    x = po.stop_gradient(x)
    return po.nextafter(x, kept(x >= 0, po.full_like(x, math.inf), -math.inf)) - x


def _logaddexp2(a: Array, b: Array) -> Array:
    peak = po.stop_gradient(po.maximum(a, b))
    peak = kept(po.isfinite(peak), peak, 0)
    return peak + po.logaddexp((a - peak) * math.log(2), (b - peak) * math.log(2)) / math.log(2)


FORMULAS: dict[str, Callable[..., Any]] = {
    "fmax": _ignoring_nan(po.maximum),
    "fmin": _ignoring_nan(po.minimum),
    "fmod": _fmod,
    "modf": _modf,
    "heaviside": _heaviside,
    "ldexp": _ldexp,
    "frexp": _frexp,
    "spacing": _spacing,
    "logaddexp2": _logaddexp2,
    "divmod": lambda a, b: (po.floor_divide(a, b), po.remainder(a, b)),
    "matvec": lambda a, x: po.matmul(a, x[..., None])[..., 0],
    "vecmat": lambda x, a: po.matmul(po.conj(x)[..., None, :], a)[..., 0, :],
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    # These are wrapped so that `_apply` does not take them for ops, and casts their operands.
    "fabs": lambda x: po.abs(x),
    "rint": lambda x: po.round(x),
    "float_power": lambda a, b: po.pow(a, b),
}
