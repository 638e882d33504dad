"""NumPy's and Python's random generators, whose draws a trace would repeat for ever."""

from __future__ import annotations

import pickle
import random
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np


def source_of(value: Any) -> Any:
    """Return what holds the state of a generator, or of one's method; else None."""
    value = getattr(value, "__self__", value) if callable(value) else value
    if isinstance(value, random.Random):
        return None if isinstance(value, random.SystemRandom) else value
    if "numpy.random" not in sys.modules:
        return None
    value = value.bit_generator if isinstance(value, np.random.Generator) else value
    return value if isinstance(value, (np.random.BitGenerator, np.random.RandomState)) else None


def _state(source: Any) -> Any:
    if isinstance(source, random.Random):
        return source.getstate()
    is_bits = isinstance(source, np.random.BitGenerator)
    return pickle.dumps(source.state if is_bits else source.get_state(legacy=False))


def _set_state(source: Any, state: Any) -> None:
    if isinstance(source, random.Random):
        source.setstate(state)
    elif isinstance(source, np.random.BitGenerator):
        source.state = pickle.loads(state)
    else:
        source.set_state(pickle.loads(state))


class RandomStates:
    """The states of the global generators, and of some others by name."""

    def __init__(self, named: Iterable[tuple[str, Any]]) -> None:
        sources = [("Python's global generator", source_of(random.random))]
        if "numpy.random" in sys.modules:
            sources.append(("NumPy's global generator", source_of(np.random.random)))
        self._states = [(name, source, _state(source)) for name, source in (*sources, *named)]

    def drawn_from(self) -> str | None:
        """Return the name of a generator that has moved on since, if any has."""
        return next((name for name, source, then in self._states if _state(source) != then), None)

    def restore(self) -> None:
        """Undo the draws."""
        for _, source, then in self._states:
            if _state(source) != then:
                _set_state(source, then)
