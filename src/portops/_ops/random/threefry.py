"""Random bits from a key and each element's index: Threefry-2x32 with 20 rounds.

See Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011). Words
are int32, the one 32-bit type that every library can add and shift.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from portops._core import Array, Device, DType, Namespace, Shape, device_of, op
from portops._core.tracer import Tracer, unwrap
from portops._primitives.tools.formats import bits_of

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


def _top_bits(word: Array, count: int) -> Array:
    return (word >> (32 - count)) & (2**count - 1)


def threefry(key: Sequence[Array], counter: tuple[Array, Array]) -> tuple[Array, Array]:
    """Return the two random words for each pair of counter words."""
    keys = (key[0], key[1], key[0] ^ key[1] ^ _PARITY)
    left, right = counter[0] + keys[0], counter[1] + keys[1]
    for block in range(1, 6):
        for distance in _ROTATIONS[(block - 1) % 2]:
            left = left + right
            right = ((right << distance) | _top_bits(right, distance)) ^ left
        left, right = left + keys[block % 3], right + (keys[(block + 1) % 3] + block)
    return left, right


def random_words(
    xp: Namespace, key: tuple[Any, Any], shape: Shape, device: Device
) -> tuple[Array, Array]:
    """Return two words for each element, from the key and its row-major index."""
    first, second = (as_word(xp, word, device) for word in key)
    if math.prod(shape) < 2**31:
        low, high = xp._flat_index(shape, dtype=xp.int32, device=device), 0
    else:
        index = xp._flat_index(shape, dtype=xp.int64, device=device)
        low, high = xp.astype(index, xp.int32), xp.astype(index >> 32, xp.int32)
    return threefry((first, second), (low, high))


def as_word(xp: Namespace, word: Any, device: Device) -> Array:
    """Return one word of a key, which may come as a float, as a 0-d array."""
    return xp.full((), int(word) if type(word) is float else word, dtype=xp.int32, device=device)


@lru_cache(maxsize=256)
def _end(at: int, eps: float, tiny: float, low: float, high: float) -> float:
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
        unit = xp.astype(_top_bits(left, 24), xp.float32) * 2.0**-24
    else:
        high, low = (xp.astype(x, like.dtype) for x in (_top_bits(left, 26), _top_bits(right, 27)))
        unit = high * 2.0**-26 + low * 2.0**-53
    return xp.astype(xp.minimum(first + (last - first) * unit, last), like.dtype, copy=False)


_uniform.defconstant("like")
_uniform.derivatives.detached = True
