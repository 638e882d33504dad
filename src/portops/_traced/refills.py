"""Which of the arrays around a function can be refilled without tracing it again."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from portops._core.contents import owner_of
from portops._traced.record import Closure
from portops._traced.surroundings import Surroundings
from portops._traced.watch import fingerprint

# An array is taken to be live once this many refills in a row have led to the same trace.
_ALIKE = 3


class Refills:
    """Tells which closed-over arrays are *live*: a cached trace sees what is later written to them.

    Ops read an array afresh at each call, but what NumPy computed from it stays as it was traced.
    """

    def __init__(self) -> None:
        #: The `id` of each array that the function has been seen to overwrite.
        self.buffers: set[int] = set()
        self._digest: int | None = None
        #: For each array in doubt, its last contents and how many refills made no difference.
        self._doubtful: dict[int, tuple[bytes, int]] = {}
        #: Whether the last trace showed some array in doubt to be live.
        self.settled = False

    def live(self, closure: Closure, surroundings: Surroundings) -> set[int]:
        """Return the `id` of each array that only ops seem to read. Call this once per trace."""
        arrays = [place.value for place in surroundings.arrays]
        reached, read = set(map(id, map(owner_of, arrays))), closure.owners_read()
        arrays = [x for x in arrays if isinstance(x, np.ndarray) and id(owner_of(x)) in read]
        arrays = [x for x in arrays if not surroundings.is_computed_with(x)]
        arrays = [x for x in arrays if id(x) not in self.buffers]
        self.settled = False
        if not arrays or closure.owners_read(private=False) <= reached:
            return set(map(id, arrays))
        # The function has made an array, perhaps from these. Only their refills can tell.
        digest, last = _digest(closure, reached), self._digest
        known = self._doubtful if digest is not None and digest == last else {}
        self._digest, self._doubtful = digest, {}
        for array in arrays:
            then, count = known.get(id(array), (now := fingerprint(array), 0))
            self._doubtful[id(array)] = now, count + (now != then)
        live = {at for at, (_, count) in self._doubtful.items() if count >= _ALIKE}
        self.settled = bool(live)
        return live


def _digest(closure: Closure, reached: Container[int]) -> int | None:
    """Return a hash of the equations and the constants, which keeps none of them alive."""
    made = [each for each in closure.captured if id(owner_of(each)) not in reached]
    key = closure.function.key()
    if key is None or not all(isinstance(each, (np.ndarray, np.generic)) for each in made):
        return None
    return hash((key, repr(closure.fixed), *[each.tobytes() for each in made]))
