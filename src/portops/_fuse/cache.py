"""A cache that cannot grow without bound, and keys for it."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from typing import TypeVar

V = TypeVar("V")


def exact_key(value: object) -> Hashable:
    """Return a key that tells 1 from 1.0 and 0.0 from -0.0, inside tuples too."""
    if type(value) is tuple:
        return tuple(map(exact_key, value))
    return type(value), repr(value) if type(value) in (float, complex) else value


class BoundedCache(dict[Hashable, V]):
    """Drops its oldest entry when full. It takes no lock, so it is safe across `fork` too."""

    def __init__(self, limit: int) -> None:
        self.limit = limit

    def put(self, key: Hashable, value: V) -> None:
        """Store `value`."""
        self[key] = value
        while len(self) > self.limit:
            with suppress(KeyError, RuntimeError):  # another thread got there first
                del self[next(iter(self))]
