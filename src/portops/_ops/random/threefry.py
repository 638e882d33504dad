"""Random bits from a key and each element's index: Threefry-2x32 with 20 rounds.

See Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011). Words
are int32, the one 32-bit type that every library can add and shift.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from portops._core import Array, Device, Namespace, Shape

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


def top_bits(word: Array, count: int) -> Array:
    """Return the highest `count` bits of a word, as a number that is not negative."""
    return (word >> (32 - count)) & (2**count - 1)


def threefry(key: Sequence[Array], counter: tuple[Array, Array]) -> tuple[Array, Array]:
    """Return the two random words for each pair of counter words."""
    keys = (key[0], key[1], key[0] ^ key[1] ^ _PARITY)
    left, right = counter[0] + keys[0], counter[1] + keys[1]
    for block in range(1, 6):
        for distance in _ROTATIONS[(block - 1) % 2]:
            left = left + right
            right = ((right << distance) | top_bits(right, distance)) ^ left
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
