"""Random draws where a function is not called exactly once for each result.

A loop's body and a function under `vmap` run once for many steps or members, which may each need
their own draws. With ``chunk_size``, `vmap` calls a function many times, and all need the same.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")

#: The index of each loop step and batch member around the running code that has its own draws.
DRAW_INDICES: ContextVar[tuple[Any, ...]] = ContextVar("portops_draw_indices", default=())
_REPLAYS: ContextVar[tuple[Replay, ...]] = ContextVar("portops_replays", default=())


@contextmanager
def _adding(variable: ContextVar[tuple[Any, ...]], value: Any) -> Iterator[None]:
    token = variable.set((*variable.get(), value))
    try:
        yield
    finally:
        variable.reset(token)


def drawing_for_each(index: Any) -> Any:
    """Return a context in which what random ops draw depends on `index`, a traced integer."""
    return _adding(DRAW_INDICES, index)


class Replay:
    """Gives each later call of a function the keys that the first one drew."""

    def __init__(self, stage: Any) -> None:
        self.stage = stage
        self._keys: list[Any] = []
        self._used = 0

    def from_the_start(self) -> Any:
        """Return the context for one call."""
        self._used = 0
        return _adding(_REPLAYS, self)

    def next(self, draw: Callable[[], T]) -> T:
        if self._used == len(self._keys):
            self._keys.append(draw())
        self._used += 1
        return self._keys[self._used - 1]


def replayed(draw: Callable[[], T], stage: Any = None) -> T:
    """Return ``draw()``, or what it gave in the first call. A `stage` replays only its own."""
    for replay in _REPLAYS.get():
        if stage is None or replay.stage is stage:
            draw = partial(replay.next, draw)
    return draw()
