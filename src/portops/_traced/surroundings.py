"""What a function can read besides its traced arguments, so that a trace can tell it is stale."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from portops._core.backend import backend_of
from portops._core.operation import Operation
from portops._core.shelter import imported
from portops._core.tracer import Tracer
from portops._traced import places
from portops._traced.generators import RandomStates, source_of
from portops._traced.mentions import mentions_in
from portops._traced.places import SCALARS, Access, Place

#: Packages whose functions give the same result for the same arguments, and have no other effect.
_PURE = {"portops", "numpy", "scipy", "math", "cmath", "operator", "_operator", "builtins"}
_PURE |= {"functools", "_functools", "itertools", "typing", "fractions", "numbers", "abc"}
#: Those of the standard library that at least give a function no values from outside.
_HARMLESS = {"collections", "contextlib", "copy", "dataclasses", "enum", "logging", "warnings"}
#: Modules whose functions give another result each time.
_UNPREDICTABLE = ("numpy.random.", "random.", "_random.", "secrets.", "time.", "datetime.")
#: Names by which code reads attributes that it need not mention, or what no search could find.
_READS_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__", "asdict", "attrgetter", "__getattribute__"}
_READS_ANYTHING = {"eval", "exec", "globals", "input", "open"}
#: Special methods that arithmetic does not call, and that tend to mention every attribute.
_UNCALLED = {"__repr__", "__str__", "__eq__", "__hash__", "__reduce__", "__getstate__", "__del__"}
_MAKERS = {"__init__", "__new__", "__post_init__"}
_PARTS = {
    partial: ("func", "args", "keywords"),
    MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    cached_property: ("func",),
}
#: Past this many places the search stops, since checking would cost more than tracing again.
MAX_PLACES = 4096


def _module_of(value: Any) -> str:
    """Return the name of the module whose code `value` is, or "" if that has none."""
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, FunctionType):  # its `__module__` may be that of a function that it wraps
        return str(value.__globals__.get("__name__", ""))
    owner = getattr(value, "__self__", None) if callable(value) else None
    if owner is not None and not isinstance(owner, ModuleType):
        value = owner
    named = value if isinstance(value, type) or isinstance(owner, ModuleType) else type(value)
    module = str(getattr(named, "__module__", None) or type(value).__module__)
    # A class made by `exec` claims to be built in.
    return "" if module == "builtins" and "__module__" in getattr(named, "__dict__", ()) else module


class Surroundings:
    """The globals, closure variables, attributes and items that some code may read, nearest first.

    It follows the names that the code mentions, so it finds more than is really read.
    """

    def __init__(self, *roots: Any, arguments: Mapping[int, tuple[str, Any]] = {}) -> None:
        """`arguments` has the name and the value of each that is an object, by its position."""
        self.places: list[Place] = []
        #: Where an array was found; a container; an object with attributes.
        self.arrays: list[Place] = []
        self.containers: list[Place] = []
        self.instances: list[Place] = []
        self.tracers: list[Place] = []
        #: Whether any of the code is not portops' own.
        self.has_user_code = False
        #: Whether it reaches nothing that could be changed in place, or be called for an effect.
        self.is_immutable = True
        #: Whether it reaches a clock, or random numbers other than through a generator.
        self.is_unpredictable = False
        #: Whether it reaches something whose changes would go unseen.
        self.is_partial = False
        #: Whether the code may change some object in place, if only one of its own.
        self.mutates = False
        self._read, self._assigned, self._appended = {"append"}, set[str](), set[str]()
        self._generators: list[tuple[str, Any]] = []
        #: Each object with attributes, and the names found in it: True for those that are read.
        self._owners: list[tuple[Place, dict[str, bool]]] = []
        given = [Place(None, places.ARGUMENT, at, x, name) for at, (name, x) in arguments.items()]
        self._search([*given, *[Place(None, places.ROOT, None, root) for root in roots]])
        self._saved = [(x.value, x.value.copy()) for x in self.places if type(x.value) is list]
        self._held = [(x.value, x.value._value) for x in self.tracers]

    @property
    def may_have_effects(self) -> bool:
        """Whether the code might change something outside itself."""
        return bool(self._assigned) or (self.mutates and not self.is_immutable)

    def random_states(self) -> RandomStates:
        """Return the states that the generators within reach have now."""
        return RandomStates(self._generators)

    def holders(self) -> Iterator[tuple[Place, Any]]:
        """Yield each place that the code may have stored something in, with what it holds."""
        for place in self.instances:
            yield place, [x for name, x in vars(place.value).items() if name in self._assigned]
        for place in self.places:
            if not place.watched or place.label in self._assigned:
                yield place, place.value
        if self.mutates:
            yield from [(place, place.value) for place in (*self.containers, *self.tracers)]

    def restore(self, is_traced: Callable[[Any], bool]) -> None:
        """Take back what a trace has stored since, where that `is_traced`."""
        for tracer, value in self._held:
            tracer._value = value
        for items, earlier in self._saved:
            if is_traced(items):
                items[:] = earlier
        for place in self.places:
            if place.access.write is not None and place.owner is not None:
                with suppress(LookupError, TypeError, ValueError):  # it is gone, or in a tuple
                    if is_traced(place.read_again()):
                        place.access.write(place.owner.value, place.key, place.value)

    def _search(self, found: list[Place]) -> None:
        first: dict[int, Place] = {}
        unvisited = deque(found)
        while unvisited:
            while unvisited:
                self.places.append(place := unvisited.popleft())
                if len(self.places) > MAX_PLACES:
                    self._give_up()
                    return
                if isinstance(place.value, SCALARS) or not place.watched:
                    continue
                if first.setdefault(id(place.value), place) is place:
                    unvisited += self._visit(place)
                else:
                    place.same_as = first[id(place.value)]
            for place, asked in self._owners:  # new code may have brought new names
                unvisited += self._attributes(place, asked)

    def _give_up(self) -> None:
        self.is_partial, self.is_immutable = True, False

    def _visit(self, place: Place) -> Iterable[Place]:
        value = place.value
        if isinstance(value, Operation):
            return _each(place, places.SOURCE, enumerate(value.sources()))
        for kind, names in _PARTS.items():
            if isinstance(value, kind):
                return _each(place, places.PART, [(name, getattr(value, name)) for name in names])
        if isinstance(value, (tuple, frozenset, list, dict, deque, set)):
            return self._container(place)
        if isinstance(value, (Tracer, np.ndarray)) or backend_of(value) is not None:
            self.is_immutable = False
            (self.tracers if isinstance(value, Tracer) else self.arrays).append(place)
            return ()
        return self._object(place)

    def _container(self, place: Place) -> Iterator[Place]:
        items = place.value
        if type(items).__module__ not in ("builtins", "collections"):
            yield from self._with_attributes(place)
        self.is_immutable &= place.has_fixed_items
        self.containers.append(place)
        if len(items) > MAX_PLACES:
            self._give_up()
        elif isinstance(items, dict):
            yield from _each(place, places.ITEM, items.items())
        elif not all(isinstance(each, SCALARS) for each in items):
            if isinstance(items, (set, frozenset)):
                self._give_up()
            else:
                yield from _each(place, places.ITEM, enumerate(items))

    def _object(self, place: Place) -> Iterable[Place]:
        value = place.value
        module = _module_of(value)
        package = module.partition(".")[0]
        if f"{module}.".startswith(_UNPREDICTABLE) or source_of(value) is not None:
            return self._source_of_change(place)
        if isinstance(value, SimpleNamespace):
            return self._with_attributes(place)
        if package in _PURE or package in sys.stdlib_module_names:
            self.is_immutable &= package in _PURE
            if callable(value) or isinstance(value, ModuleType) or package == "portops":
                self.is_partial |= package not in _PURE | _HARMLESS
                return self._library_code(place)
            if package in _HARMLESS and not hasattr(value, "__next__"):
                self.is_partial |= package == "collections"
                return ()
        elif isinstance(value, FunctionType):
            return self._function(place)
        return self._with_attributes(place)

    def _library_code(self, place: Place) -> Iterator[Place]:
        """Find the user's function that it may wrap, as `fuse` and `lru_cache` do."""
        value = place.value
        if value is np:
            self._owners.append((place, {}))
        elif not isinstance(value, ModuleType):
            yield from _each(place, places.INNER, [x for x in _cells(value) if callable(x[1])])
            for name in ("__wrapped__", "__self__"):
                if not isinstance(part := getattr(value, name, None), ModuleType):
                    yield Place(place, places.PART, name, part)

    def _source_of_change(self, place: Place) -> Iterable[Place]:
        self.is_immutable = False
        if isinstance(place.value, ModuleType):
            self._owners.append((place, {}))
        elif (source := source_of(place.value)) is not None and not callable(place.value):
            self._generators.append((place.label, source))
        elif not isinstance(place.value, imported("numpy.random").SeedSequence):
            self.is_unpredictable = True
            self._generators += [(place.label, source)] if source else []
        return ()

    def _function(self, place: Place) -> Iterator[Place]:
        function, self.has_user_code = place.value, True
        mentions = mentions_in(function.__code__)
        self._read |= mentions.attributes | (mentions.globals & _READS_ANY_ATTRIBUTE)
        self._assigned |= mentions.assigned
        self._appended |= mentions.appended
        self.mutates |= mentions.mutates
        self.is_partial |= not _READS_ANYTHING.isdisjoint(mentions.globals)
        module = Place(None, places.ROOT, None, function.__globals__)
        yield from self._named(module, places.GLOBAL, function.__globals__, mentions.globals)
        for at, value in _cells(function):
            name = function.__code__.co_freevars[at]
            yield self._used(Place(place, places.CELL, at, value, name), name, mentions.variables)
        for name in ("__defaults__", "__kwdefaults__"):
            yield Place(place, places.PART, name, getattr(function, name), "a default argument")
        for name in mentions.imports & sys.modules.keys():
            yield Place(None, places.ROOT, None, sys.modules[name], name)
        self._owners.append((place, {}))

    def _named(
        self, owner: Place, access: Access, space: Mapping[str, Any], read: Collection[str]
    ) -> Iterator[Place]:
        """Yield the entries that code reads, and those that it only writes to."""
        for name in sorted(space.keys() & {*read, *self._assigned, *self._appended}):
            yield self._used(Place(owner, access, name, space[name]), name, read)

    def _used(self, place: Place, name: str, read: Container[str]) -> Place:
        """Settle whether a place is watched. A list that is only appended to is a log."""
        place.watched = name in read
        if name in self._appended:
            place.watched |= not isinstance(place.value, (list, deque))
            self.mutates |= place.watched
            self.is_immutable = False
        return place

    def _with_attributes(self, place: Place) -> Iterator[Place]:
        value, self.has_user_code = place.value, True
        self._owners.append((place, {}))
        if isinstance(value, type):
            yield Place(place, places.PART, "__bases__", value.__bases__)
        elif not isinstance(value, ModuleType):
            self.is_immutable &= isinstance(value, tuple)
            if isinstance(getattr(value, "__dict__", None), dict):
                self.instances.append(place)
            elif not hasattr(type(value), "__slots__"):  # such as an iterator
                self.is_partial = True
            yield Place(place, places.PART, "__class__", type(value))

    def _attributes(self, place: Place, asked: dict[str, bool]) -> list[Place]:
        owner, read = place.value, self._read
        space = dict(getattr(owner, "__dict__", {}))
        if owner is np:  # all the rest of it is pure
            space = {"random": imported("numpy.random")} if "random" in read else {}
        slots = {name: getattr(owner, name, None) for name in _slots_of(type(owner))}
        if isinstance(owner, type):
            special = {x for x in space if x.startswith("__") and callable(space[x])} - _UNCALLED
            is_called = any(x.value is owner and x.access.write for x in self.places)
            read = read | (special if is_called else special - _MAKERS)
        if not (_READS_ANY_ATTRIBUTE.isdisjoint(read) or isinstance(owner, ModuleType)):
            read = read | {name for name in (*space, *slots) if not name.startswith("__")}
        found = [
            *self._named(place, places.ATTRIBUTE, space, read),
            *self._named(place, places.SLOT, slots, read),
        ]
        fresh = [x for x in found if x.key not in asked or x.watched > asked[x.key]]
        asked |= {x.key: x.watched for x in fresh}
        return fresh


def _each(owner: Place, access: Access, pairs: Iterable[tuple[Any, Any]]) -> list[Place]:
    return [Place(owner, access, key, value) for key, value in list(pairs)]


def _cells(function: Any) -> Sequence[tuple[int, Any]]:
    found = []
    for at, cell in enumerate(function.__closure__ or () if type(function) is FunctionType else ()):
        with suppress(ValueError):  # it is not yet assigned
            found.append((at, cell.cell_contents))
    return found


def _slots_of(kind: type) -> list[str]:
    classes = [each for each in kind.__mro__ if "__slots__" in vars(each)]
    return [x for each in classes for x, y in vars(each).items() if type(y) is MemberDescriptorType]
