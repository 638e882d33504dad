"""Uniform numbers from random bits, and the ends of an interval that a dtype can hold."""

from __future__ import annotations

import math
from functools import lru_cache, partial
from typing import Any

from portops._core import Array, DType, Namespace, device_of, op
from portops._core.tracer import Tracer, unwrap
from portops._ops.random.threefry import random_words, top_bits
from portops._primitives.tools.formats import bits_of


def folded_uniform(xp: Namespace, like: Array, key: tuple[Any, Any]) -> tuple[Array, Array]:
    """Return whether a uniform number is above 1/2, and its distance from 0 or 1.

    That distance is never 0 and has 62 bits, so both tails are as fine in float32 as in float64.
    """
    dtype = xp.float64 if bits_of(xp, like) == 64 else xp.float32
    left, right = random_words(xp, key, tuple(like.shape), device_of(like))
    coarse, fine = (xp.astype(word & (2**31 - 1), dtype) for word in (left, right))
    return left < 0, (coarse + (fine + 0.5) * 2.0**-31) * 2.0**-32


def happens(xp: Namespace, p: Any, like: Array, key: tuple[Any, Any]) -> Array:
    """Return a boolean array of the shape of `like`, true with probability `p`."""
    upper, tail = folded_uniform(xp, like, key)
    return (upper & (tail >= 1 - p)) | (~upper & (tail < p))


@lru_cache(maxsize=256)
def _end(at: int, eps: float, tiny: float, low: float, high: float) -> float:
    """Return the first (`at` is 0) or the last (1) number of a format in ``[low, high)``."""

    def spacing(value: float) -> float:
        return max(math.ldexp(1, math.frexp(value)[1] - 1) if value else 0, tiny) * eps

    below = math.nextafter(high, -math.inf)
    first = math.ceil(low / spacing(low)) * spacing(low)
    return (first, max(first, math.floor(below / spacing(below)) * spacing(below)))[at]


def representable_interval(xp: Namespace, low: Any, high: Any, dtype: DType) -> list[float]:
    """Return the first and the last value of `dtype` in ``[low, high)``."""
    limits = xp.finfo(dtype)
    ends = [partial(_end, at, float(limits.eps), float(limits.smallest_normal)) for at in (0, 1)]
    for bound in (low, high):
        if isinstance(bound, Tracer):  # worked out at each call, so that one trace serves all
            calculate = unwrap(bound).trace.calculate
            return [calculate(end, unwrap(low), unwrap(high)).as_tracer() for end in ends]
    return [end(float(low), float(high)) for end in ends]


@op(widen=False)
def _uniform(
    xp: Namespace, like: Array, first: float, last: float, key0: float, key1: float, /
) -> Array:
    """Return uniform numbers from `first` to `last`, with the shape, dtype and device of `like`."""
    left, right = random_words(xp, (key0, key1), tuple(like.shape), device_of(like))
    if bits_of(xp, like) < 64:
        unit = xp.astype(top_bits(left, 24), xp.float32) * 2.0**-24
    else:
        high, low = (xp.astype(x, like.dtype) for x in (top_bits(left, 26), top_bits(right, 27)))
        unit = high * 2.0**-26 + low * 2.0**-53
    return xp.astype(xp.minimum(first + (last - first) * unit, last), like.dtype, copy=False)


_uniform.defconstant("like")
_uniform.derivatives.detached = True
