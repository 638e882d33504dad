"""What a trace of a fused function assumes of its arguments, and which one keeps changing."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from types import MethodType
from typing import Any

import numpy as np

from portops._core.backend import BY_TYPE, backend_of
from portops._core.dtypes import Key
from portops._core.keys import SIMPLE, describe
from portops._core.signature import Values
from portops._core.tracer import Tracer
from portops._core.tree import Attributes, Structure
from portops._core.warn import Warner
from portops._transforms.boundary import SETTING_SCALARS

# A warning is due when one cause has had a function traced this often, in at most so many calls.
_TRACES, _CALLS = 32, 128


def is_held_weakly(leaf: Any) -> bool:
    """Tell whether `leaf` equals only itself, so that its traces are of no use once it is dead."""
    kind: Any = type(leaf)
    return kind.__hash__ is object.__hash__ and bool(kind.__weakrefoffset__)


def describe_argument(leaf: Any) -> Key:
    """Return what a trace may assume of an argument. Attributes are left to a `Watch`."""
    kind: Any = type(leaf)
    if kind is np.ndarray:
        return leaf.dtype, leaf.shape
    if kind is Tracer:
        return describe(leaf), leaf._immutable, leaf._backend.on_host or str(leaf.device)
    if kind is float or kind is Attributes:
        return kind
    if kind in SIMPLE and kind is not range:
        return kind, leaf
    if (backend := backend_of(leaf)) and not isinstance(leaf, SETTING_SCALARS):
        return backend.describe(leaf) if kind in BY_TYPE else describe(leaf)
    if is_held_weakly(leaf):
        return weakref.ref(leaf)
    if kind is MethodType:
        return leaf.__func__, describe_argument(leaf.__self__)
    # Equal values may differ, as ``complex(1, -0.0)`` and ``complex(1, 0.0)`` do.
    is_spelled_out = not hasattr(leaf, "__dict__") and kind.__repr__ is not object.__repr__
    return kind, leaf, is_spelled_out and repr(leaf)


def weak_parts(parts: Sequence[Key]) -> list[Any]:
    """Return the objects that these descriptions hold weakly."""
    last = [part[-1] if type(part) is tuple else part for part in parts]
    return [each() for each in last if type(each) is weakref.ref]


class Retraces(Warner):
    """Warns of a function that is traced again and again, besides its other traps."""

    def __init__(self) -> None:
        super().__init__()
        self.calls = 0
        self._signature: tuple[Structure, Values] | None = None
        #: For each cause, how many traces it has led to, and since which call.
        self._runs: dict[str, tuple[int, int]] = {}

    def note_signature(
        self, structure: Structure, parts: Values, names: Sequence[str], leaves: Sequence[Any]
    ) -> None:
        """Count a trace for new arguments, against those that differ from the last such."""
        last, self._signature = self._signature, (structure, parts)
        if last is None:
            return
        if (last[0], len(last[1])) != (structure, len(parts)):
            return self.note("the structure of its arguments")
        for now, then, name, leaf in zip(parts, last[1], names, leaves, strict=True):
            if now not in {then}:  # as keys are compared, since `==` alone may give an array
                is_array = backend_of(leaf) and not isinstance(leaf, SETTING_SCALARS)
                self.note(f"the shape or dtype of {name}" if is_array else name)

    def note(self, cause: str) -> None:
        """Count a trace that was needed because `cause` changed."""
        count, since = self._runs.get(cause, (0, self.calls))
        count, since = (count + 1, since) if self.calls - since < _CALLS else (1, self.calls)
        self._runs[cause] = count, since
        if count >= _TRACES and "draw" not in self.given:
            self.warn(
                "retraced",
                f"a fused function is traced again and again, because {cause} keeps changing. "
                "That costs far more than a call: pass what changes as a float or as an array "
                "of one shape, or leave the function unfused",
            )
