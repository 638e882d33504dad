"""A quick check, written out as one Python function, that a trace's surroundings are unchanged.

It holds objects weakly, so that a cached trace does not keep a model or its arrays alive.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from portops._core.dtypes import Array
from portops._core.generated import Source
from portops._core.sparse import keeps_arrays, parts_of
from portops._core.tracer import Tracer
from portops._traced import places
from portops._traced.places import SCALARS, Place, attributes_of, is_a, peek, spelled
from portops._traced.surroundings import MAX_PLACES, Surroundings

# Up to this many bytes, all of a NumPy array's contents are compared. Past it, so many elements.
_COMPARED_BYTES, _SAMPLED = 2**14, 256


class Change(NamedTuple):
    """Something that is not as it was when the function was traced."""

    label: str
    #: Whether it is a number or a flag, which may well get its old value back.
    may_recur: bool = False


#: Takes a call's arguments, and returns the first change that it finds, or None.
Watch = Callable[[Sequence[Any]], Change | None]


def is_compared_whole(array: Any) -> bool:
    """Tell whether a watch would notice any write to `array`."""
    return type(array) is np.ndarray and array.nbytes <= _COMPARED_BYTES


def fingerprint(array: Array) -> bytes:
    """Return the contents of a NumPy array, or of a large one, a sample of them."""
    array = np.asarray(array)
    if array.nbytes <= _COMPARED_BYTES:
        return array.tobytes()
    return array.flat[:: array.size // _SAMPLED | 1].tobytes()


def fingerprints(surroundings: Surroundings) -> dict[int, bytes]:
    """Return the `fingerprint` that each NumPy array there has now, by its `id`."""
    arrays = [place.value for place in surroundings.arrays]
    return {id(array): fingerprint(array) for array in arrays if isinstance(array, np.ndarray)}


def _sparse_contents(matrix: Any) -> tuple[Any, ...]:
    parts = parts_of(matrix)
    return parts.layout, parts.dtype, *[each.tobytes() for each in parts.arrays]


def _needs_comparing(matrix: Any, skip: Container[int]) -> bool:
    """Tell whether a trace may hold something that was worked out from a SciPy matrix."""
    if not keeps_arrays(matrix):
        return True
    return any(isinstance(x, np.ndarray) and id(x) not in skip for x in parts_of(matrix).arrays)


def _same_scalar(now: Any, then: Any) -> bool:
    return type(now) is type(then) and spelled(now) == spelled(then)


def _same_items(now: Any, then: Any) -> bool:
    return all(map(operator.is_, now, then)) or all(map(_same_scalar, now, then))


class _Writer(Source):
    def __init__(self) -> None:
        super().__init__()
        self._scope["peek"] = peek
        self._variables: dict[Place, str] = {}

    def variable(self, place: Place) -> str:
        """Return the variable that holds what is at `place` now, adding the line that reads it."""
        if place not in self._variables:
            is_fixed = place.access.write is None and place.access is not places.ARGUMENT
            if is_fixed and _has_weakrefs(place.value):
                source = f"{self.constant(weakref.ref(place.value))}()"
            elif place.access is places.ROOT:
                source = self.constant(place.value)
            else:
                owner = place.owner and self.variable(place.owner)
                source = place.access.source.format(owner=owner, key=self.constant(place.key))
            self._variables[place] = f"v{len(self._variables)}"
            self.lines.append(f"{self._variables[place]} = {source}")
        return self._variables[place]

    def unless(self, place: Place, condition: str, label: str = "{}") -> None:
        """Report `place` unless `condition` holds, in which {0} stands for what is there now."""
        change = Change(label.format(place.label), is_a(place.value, SCALARS))
        now = self.variable(place)
        self.lines.append(f"if not ({condition.format(now)}): return {self.constant(change)}")

    def check_binding(self, place: Place, containers: Container[Place]) -> None:
        value = place.value
        if is_a(value, SCALARS):
            then = self.constant(value)
            self.unless(place, f"{{0}} is {then} or {self.constant(_same_scalar)}({{0}}, {then})")
        elif place.same_as is not None and not _has_weakrefs(value):
            self.unless(place, f"{{0}} is {self.variable(place.same_as)}")
        elif place in containers:  # only its items count
            self.unless(place, f"type({{0}}) is {self.constant(type(value))}")
        elif _has_weakrefs(value):
            self.unless(place, f"{{0}} is {self.constant(weakref.ref(value))}() is not None")
        elif type(value).__dictoffset__ or "__slots__" in vars(type(value)):
            # Should another take its address, that one's attributes are checked too.
            kind = self.constant(type(value))
            self.unless(place, f"id({{0}}) == {self.constant(id(value))} and type({{0}}) is {kind}")
        else:
            self.unless(place, f"{{0}} is {self.constant(value)}")

    def check_items(self, place: Place) -> None:
        items = place.value
        condition = f"len({{0}}) == {len(items)}"
        # A dict's items are places of their own, but the order of its keys counts too.
        if 0 < len(items) <= MAX_PLACES and all(is_a(each, SCALARS) for each in items):
            condition += f" and {self.constant(_same_items)}({{0}}, {self.constant(tuple(items))})"
        self.unless(place, condition)


def _has_weakrefs(value: Any) -> bool:
    return bool(type(value).__weakrefoffset__)


def _may_change(place: Place) -> bool:
    """Tell whether `place` may come to hold another value."""
    if place.access is places.ITEM and place.owner is not None and place.owner.has_fixed_items:
        return _may_change(place.owner)
    return place.access is places.ARGUMENT or place.access.write is not None


def watch(surroundings: Surroundings, *, skip: Container[int] = ()) -> Watch | None:
    """Return a check of `surroundings`, or None if nothing there could change.

    The contents of NumPy arrays count too, but for those whose `id` is in `skip`.
    """
    writer, containers = _Writer(), set(surroundings.containers)
    growing, arrays = set(surroundings.may_gain_attributes()), set(surroundings.arrays)
    for place in surroundings.places:
        value, may_change = place.value, _may_change(place)
        if may_change and place.watched and place.access is not places.ARGUMENT:
            writer.check_binding(place, containers)
        if place in containers and place.keys is None and (may_change or not place.has_fixed_items):
            writer.check_items(place)
        if place in growing:
            count = len(attributes_of(value))
            writer.unless(place, f"len({{0}}.__dict__) == {count}", "an attribute of {}")
        if place in arrays and isinstance(value, np.ndarray) and id(value) not in skip:
            then = writer.constant(fingerprint(value))
            writer.unless(place, f"{writer.constant(fingerprint)}({{0}}) == {then}")
        if is_a(value, Tracer):
            writer.unless(place, f"{{0}}._value is {writer.constant(value._value)}")
    for place in surroundings.sparse_matrices:
        if _needs_comparing(place.value, skip):
            then = writer.constant(_sparse_contents(place.value))
            writer.unless(place, f"{writer.constant(_sparse_contents)}({{0}}) == {then}")
    if not writer.lines:
        return None
    gone = writer.constant(Change("a name that it reads"))
    errors = "(AttributeError, LookupError, ReferenceError, TypeError, ValueError)"
    body = [f"    {line}" for line in writer.lines]
    writer.lines = ["try:", *body, f"except {errors}: return {gone}"]
    return writer.function("arguments")


def may_write(function: Callable[..., Any]) -> Callable[[], bool]:
    """Return a check that is false while `function` is sure to write to no array."""
    surroundings = Surroundings(function)
    changed, unsure = watch(surroundings), surroundings.is_partial or surroundings.named.mutates
    return lambda: unsure or bool(changed and changed(()))
