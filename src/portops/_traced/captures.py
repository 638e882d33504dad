"""The arrays that a function reads, other than its arguments, while it is being recorded."""

from __future__ import annotations

from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from portops._core.backend import Backend, is_scalar
from portops._core.contents import owner_of, same_bits, without_repeats
from portops._core.dtypes import Array
from portops._core.trace import Box
from portops._traced.function import Variable


class Capture(NamedTuple):
    """An array or a box, and the input that it became."""

    value: Any
    variable: Variable
    #: What the array held then, less its repeats; None if nothing could overwrite it.
    copy: Array | None

    def is_intact(self) -> bool:
        """Tell whether the array holds what it did."""
        return self.copy is None or same_bits(without_repeats(self.value), self.copy)


class Captures:
    """Holds each array by reference, or as it was at each use if the function overwrites it."""

    def __init__(self, backend: Backend, *, trusted: bool) -> None:
        """A `trusted` function is portops' own, and overwrites nothing."""
        self._backend, self._trusted = backend, trusted
        self._all: list[Capture] = []
        self._latest: dict[int, Capture] = {}
        self._overwritten: set[int] = set()
        self._private: WeakValueDictionary[int, Array] = WeakValueDictionary()
        #: The inputs whose contents the function looked at, so that the trace depends on them.
        self.revealed: set[Variable] = set()

    def keep_private(self, array: Array) -> None:
        """Note that no code but portops' own can reach `array`."""
        self._private[id(array)] = array

    def is_private(self, array: Array) -> bool:
        """Tell whether `array` is, or is a view of, one that only portops' code can reach."""
        return id(owner_of(array)) in self._private

    def variable_for(self, value: Any) -> Variable:
        """Return the input for a box, or for an array with the contents that it has now."""
        latest = self._latest.get(id(value))
        if latest is not None and latest.is_intact():
            return latest.variable
        if latest is not None:
            self._overwritten.add(id(owner_of(value)))
        dtype = None if is_scalar(value) else value.dtype
        variable = Variable(tuple(value.shape), dtype, varies=isinstance(value, Box))
        copy = without_repeats(value).copy("K") if self._may_change(value) else None
        self._all.append(capture := Capture(value, variable, copy))
        self._latest[id(value)] = capture
        return variable

    def _may_change(self, value: Any) -> bool:
        # On Dask, whose arrays have no views, a write changes the object and not its contents.
        if self._trusted or isinstance(value, Box) or not self._backend.has_views:
            return False
        flags = getattr(owner_of(value), "flags", None)
        return not self.is_private(value) and getattr(flags, "writeable", True)

    def as_they_were(self) -> dict[Variable, Array]:
        """Return the array of each input that is no box, with the contents of its first use."""
        return {each.variable: self._frozen(each) for each in self._all if not each.variable.varies}

    def _frozen(self, capture: Capture) -> Array:
        if capture.copy is None:
            return capture.value
        return self._backend.native.broadcast_to(capture.copy, capture.variable.shape)

    def settle(self) -> tuple[dict[Variable, Any], list[Capture]]:
        """Once the function has returned, give each input's value, and what must not change."""
        changed = [each.value for each in self._latest.values() if not each.is_intact()]
        self._overwritten.update(map(id, map(owner_of, changed)))
        values, relied_on = {}, []
        for each in self._all:
            frozen = each.copy is not None and id(owner_of(each.value)) in self._overwritten
            values[each.variable] = self._frozen(each) if frozen else each.value
            if each.variable in self.revealed and each.copy is not None and not frozen:
                relied_on.append(each)
        return values, relied_on
