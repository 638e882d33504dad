"""NumPy's and Python's random generators, whose draws a trace would repeat for ever."""

from __future__ import annotations

import pickle
import random
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np

from portops._traced.places import is_a, peek

# NumPy calls this for a seed when it is given none.
_ENTROPY = random.SystemRandom.getrandbits.__code__


def source_of(value: Any) -> Any:
    """Return what holds the state of a generator, or of one's method; else None."""
    if callable(value) and (owner := peek(value, "__self__")) is not None:
        value = owner
    if is_a(value, random.Random):
        return None if is_a(value, random.SystemRandom) else value
    if "numpy.random" not in sys.modules:
        return None
    value = value.bit_generator if is_a(value, np.random.Generator) else value
    kinds = (np.random.BitGenerator, np.random.RandomState, np.random.SeedSequence)
    return value if is_a(value, kinds) else None


def is_only_thread() -> bool:
    """Tell whether no other thread could be drawing from the global generators."""
    return threading.active_count() == 1


def global_generators() -> dict[Any, str]:
    """Return the generators behind ``random.random`` and ``np.random.random``, with names."""
    names = {source_of(random.random): "Python's global generator"}
    if "numpy.random" in sys.modules:
        names[source_of(np.random.random)] = "NumPy's global generator"
    return names


def _state(source: Any) -> Any:
    if isinstance(source, random.Random):
        return source.getstate()
    is_legacy = isinstance(source, np.random.RandomState)
    return pickle.dumps(source.get_state(legacy=False) if is_legacy else source.state)


def _spawned(source: Any) -> int:
    return getattr(getattr(source, "seed_seq", None), "n_children_spawned", 0)


def _set_state(source: Any, state: Any) -> None:
    if isinstance(source, random.Random):
        source.setstate(state)
    elif isinstance(source, np.random.BitGenerator):
        source.state = pickle.loads(state)
    elif isinstance(source, np.random.RandomState):
        source.set_state(pickle.loads(state))


class RandomStates:
    """The states of some generators by name, and `with_global`, of the global ones."""

    def __init__(self, named: Iterable[tuple[str, Any]], *, with_global: bool) -> None:
        self._global, self._is_alone = global_generators(), is_only_thread()
        names = {source: self._global.get(source, name) for name, source in [*named][::-1]}
        names |= self._global if with_global else {}
        self._states = [(name, x, _state(x), _spawned(x)) for x, name in names.items()]

    def drawn_from(self) -> str | None:
        """Return the name of a generator that has moved on since, if any has."""
        moved = (name for name, x, *then in self._states if [_state(x), _spawned(x)] != then)
        return next(moved, None)

    def restore(self) -> None:
        """Undo the draws, but for any that another thread may have made."""
        for _, source, then, _ in self._states:
            is_shared = source in self._global and not self._is_alone
            if _state(source) != then and not is_shared:
                _set_state(source, then)


@contextmanager
def unseeded_generators(*, wanted: bool) -> Iterator[list[str]]:
    """If `wanted`, note in a list when this thread makes a generator of NumPy's with no seed.

    Such a generator is gone by the end of the trace, so only a profile function can see it.
    """
    made: list[str] = []

    def note(frame: FrameType, event: str, arg: Any) -> None:
        if frame.f_code is _ENTROPY:
            made.append("a generator that it makes with no seed")

    if not wanted or sys.getprofile() is not None:
        yield made
        return
    try:
        sys.setprofile(note)
        yield made
    finally:
        sys.setprofile(None)
