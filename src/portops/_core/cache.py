"""Caches of bounded size, and the emptying of those that depend on how ops are defined."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar
from weakref import WeakValueDictionary

V = TypeVar("V")


class BoundedCache(dict[Hashable, V]):
    """Drops its oldest entry when full. It takes no lock, so it is safe across `fork` too."""

    def __init__(self, limit: int) -> None:
        self.limit = limit

    def put(self, key: Hashable, value: V) -> V:
        """Store `value`, and return it."""
        self[key] = value
        while len(self) > self.limit:
            with suppress(KeyError, RuntimeError, StopIteration):  # another thread got there first
                del self[next(iter(self))]
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.limit,)


class cached_property(Generic[V]):  # noqa: N801
    """Like `functools.cached_property`, which in Python 3.11 has a lock that `fork` may strand.

    Two threads may both compute the value, but they get the same one.
    """

    def __init__(self, compute: Callable[[Any], V]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> V:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


class _Clearable(Protocol):
    def clear(self) -> None: ...


_RESTING_ON_DEFINITIONS: WeakValueDictionary[int, _Clearable] = WeakValueDictionary()


def clear_when_definitions_change(cache: _Clearable) -> None:
    """Have `definitions_changed` empty `cache`."""
    _RESTING_ON_DEFINITIONS[id(cache)] = cache


def definitions_changed() -> None:
    """Forget all that was worked out from ops' forwards, rules and stand-ins.

    Any plan may have traced through the op that changed, so none is spared. Kernels are kept.
    """
    for reference in _RESTING_ON_DEFINITIONS.valuerefs():
        if (cache := reference()) is not None:
            cache.clear()


class PlanCache(BoundedCache[V]):
    """A cache that is emptied when an op in use gets a new rule or stand-in."""

    def put(self, key: Hashable, value: V) -> V:
        if not self:
            clear_when_definitions_change(self)
        return super().put(key, value)
