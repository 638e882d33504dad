"""Rejection sampling: each element keeps the first of its proposals that is accepted."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from portops._core import Array, Namespace, device_of
from portops._core.backend import namespace
from portops._loops.api import fori_loop, while_loop
from portops._ops.random.threefry import as_word, threefry

#: A random key as its two 32-bit words, each a float or a 0-d array.
Key = tuple[Any, Any]
# The high word of the counter from which `part_of` makes a key. `keys.py` uses -1 and -2.
_FOR_PARTS = -3


def part_of(xp: Namespace, key: Key, index: Array | int, like: Array) -> Key:
    """Return one of many independent keys, for a draw that needs several random numbers."""
    first, second, index = (as_word(xp, word, device_of(like)) for word in (*key, index))
    return threefry((first, second), (index, _FOR_PARTS))


def first_accepted(
    xp: Namespace, propose: Callable[..., Array], parameter: Array, key: Key, refused: float
) -> Array:
    """Return each element's first ``propose(parameter, *key, attempt)`` that is not NaN.

    `refused` bounds the chance of a NaN. There are so many attempts that all fail with a chance
    below 1e-18. The result is NaN then, and wherever `parameter` is.
    """
    attempts = math.ceil(math.log(1e-18) / math.log(refused))
    words = [as_word(xp, word, device_of(parameter)) for word in key]

    def attempt(index: Any, found: Array) -> Array:
        xp = namespace(found)
        return xp.where(xp.isnan(found), propose(parameter, *words, index), found)

    def is_unfinished(state: tuple[Any, Array]) -> Array:
        xp = namespace(state[1])
        return (state[0] < attempts) & xp.any(xp.isnan(state[1]) & ~xp.isnan(parameter))

    nothing = xp.full_like(parameter, math.nan)
    if xp._on_host:  # plain arrays can be read, which is cheaper than tracing a loop
        index, found = 0, nothing
        while is_unfinished((index, found)):
            index, found = index + 1, attempt(index, found)
        return found
    if not xp._backend.on_host:  # stopping early would wait for the device
        return fori_loop(0, attempts, attempt, nothing)
    return while_loop(is_unfinished, lambda state: (state[0] + 1, attempt(*state)), (0, nothing))[1]
