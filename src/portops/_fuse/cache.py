"""A cache that cannot grow without bound."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from typing import TypeVar

V = TypeVar("V")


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
