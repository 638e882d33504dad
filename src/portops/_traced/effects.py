"""What a function did to its surroundings while it was traced."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import zip_longest
from types import FunctionType
from typing import Any

import numpy as np

from portops._traced.places import SCALARS, Place, attributes_of, is_a, is_plain, spelled
from portops._traced.surroundings import Surroundings
from portops._traced.watch import fingerprint


def holders(surroundings: Surroundings) -> Iterator[tuple[Place, Any]]:
    """Yield each place that the code may have stored something in, with what it holds."""
    named = surroundings.named
    for place in surroundings.instances:
        yield place, [x for name, x in attributes_of(place.value).items() if name in named.assigned]
    for place in surroundings.places:
        if not place.watched or place.mention in named.assigned:
            yield place, place.value
    if named.mutates:
        yield from [(x, x.value) for x in (*surroundings.containers, *surroundings.tracers)]


def _summary(place: Place) -> Any:
    """Return what a place holds, leaving out the parts that are places of their own."""
    value = place.value
    if is_a(value, SCALARS):
        return spelled(value)
    if is_a(value, np.ndarray):
        return value.shape, value.dtype, fingerprint(value)
    if is_a(value, (tuple, list, deque, set, dict)) and place.keys is None:
        return [is_plain(each) and spelled(each) for each in value]
    if type(value) is FunctionType:
        return value.__code__
    return id(value) if callable(value) and not attributes_of(value) else type(value)


def _state(surroundings: Surroundings) -> list[tuple[Place, Any]]:
    return [(place, _summary(place)) for place in surroundings.places if place.watched]


class Snapshot:
    """The surroundings of a function as they were before it ran."""

    def __init__(self, surroundings: Surroundings, *, with_arrays: bool = False) -> None:
        self._around = around = surroundings
        self._held = [(x.value, x.value._value) for x in around.tracers]
        self._state = _state(around) if around.may_have_effects else None
        kinds = (list, deque, dict, set, np.ndarray) if with_arrays else (list, deque, dict, set)
        written = [held for _, held in holders(around) if is_a(held, kinds)]
        if around.named.assigned:
            written += [attributes_of(place.value) for place in around.instances]
        if with_arrays and around.named.mutates:
            written += [x.value for x in around.arrays if is_a(x.value, np.ndarray)]
        self._copies = [(each, _copy(each)) for each in written]

    def first_change(self, look_again: Callable[[], Surroundings]) -> str | None:
        """Return the name of something that the function reads and has itself changed, if any."""
        if self._state is not None:
            for now, then in zip_longest(_state(look_again()), self._state):
                if not (now and then) or now[1] != then[1]:
                    return (now or then)[0].label
        return None

    def restore(self, is_unwanted: Callable[[Any], bool] = lambda held: True) -> None:
        """Take back what the function has stored since, wherever what is there `is_unwanted`."""
        for tracer, value in self._held:
            tracer._value = value
        for place in self._around.places:
            is_written = place.mention in self._around.named.assigned
            if is_written and place.access.write is not None and place.owner is not None:
                with suppress(AttributeError, LookupError, TypeError, ValueError):  # it is gone
                    if (now := place.read_again()) is not place.value and is_unwanted(now):
                        place.access.write(place.owner.value, place.key, place.value)
        for items, earlier in self._copies:
            if not _holds(items, earlier) and is_unwanted(items):
                _refill(items, earlier)


def _copy(items: Any) -> Any:
    if is_a(items, np.ndarray):
        return items.copy()
    return dict(items.items()) if is_a(items, dict) else list(items)


def _holds(items: Any, earlier: Any) -> bool:
    def identities(each: Any) -> list[int]:
        return list(map(id, [*each, *each.values()] if is_a(each, dict) else each))

    if is_a(items, np.ndarray):
        return items.tobytes() == earlier.tobytes()
    return identities(items) == identities(earlier)


def _refill(items: Any, earlier: Any) -> None:
    if is_a(items, np.ndarray):
        items[...] = earlier
    else:
        items.clear()
        (items.update if is_a(items, (dict, set)) else items.extend)(earlier)
