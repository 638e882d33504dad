"""What a function can read besides its traced arguments, so that a trace can tell it is stale."""

from __future__ import annotations

import operator
import sys
import weakref
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property, partial
from importlib.util import resolve_name
from types import (
    BuiltinFunctionType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from portops._core.backend import backend_of
from portops._core.operation import Operation
from portops._core.shelter import imported
from portops._core.sparse import SparseParts, is_sparse, keeps_arrays
from portops._core.tracer import Tracer
from portops._traced import libraries, places
from portops._traced.generators import RandomStates, global_generators, is_only_thread, source_of
from portops._traced.libraries import HARMLESS, LIBRARIES, PURE, module_of, package_of
from portops._traced.mentions import APPENDS, Mentions, is_mutator, mentions_in
from portops._traced.places import SCALARS, Access, Place, attributes_of, is_a, is_plain, peek

#: Names by which code reads attributes that it need not mention, or what no search could find.
_READS_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__", "attrgetter", "__getattribute__"}
_READS_ANY_ATTRIBUTE |= {"asdict", "astuple", "methodcaller"}
_READS_ANYTHING = {"eval", "exec", "globals", "input", "open", "__import__"}
#: Names by which code asks for an attribute that may not be there yet.
_PROBES = {"getattr", "hasattr", "AttributeError"}
#: Special methods that arithmetic does not call, and that tend to mention every attribute.
_UNCALLED = {"__repr__", "__str__", "__eq__", "__hash__", "__reduce__", "__getstate__", "__del__"}
_MAKERS = {"__init__", "__new__", "__post_init__"}
#: Names by which code makes another object of a class that it need not mention.
_REMAKES = {"type", "__class__", "replace"}
_PARTS = {
    partial: ("func", "args", "keywords"),
    MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    cached_property: ("func",),
}
_MAPPINGS = (dict, MappingProxyType)
#: The containers in which reading one item looks at no other.
_KEYED = (dict, list, defaultdict, OrderedDict, Counter)
#: Past this many places the search stops, since checking would cost more than tracing again.
MAX_PLACES = 4096
# The items of a longer container wait until all else has been found.
_FEW_ITEMS = 64


class Surroundings:
    """The globals, closure variables, attributes and items that some code may read, nearest first.

    It follows the names that the code mentions, so it finds more than is really read. It calls no
    ``__getattr__`` or property.
    """

    def __init__(
        self, *roots: Any, arguments: Mapping[int, tuple[str, Any]] = {}, thorough: bool = False
    ) -> None:
        """`arguments` has the name and the value of each that is an object, by its position.

        A `thorough` search takes every attribute of an instance, and every special method, as read.
        """
        self.places: list[Place] = []
        #: Where an array was found; a container; an object with attributes.
        self.arrays: list[Place] = []
        self.containers: list[Place] = []
        self.instances: list[Place] = []
        self.tracers: list[Place] = []
        self.sparse_matrices: list[Place] = []
        #: What all of the code names.
        self.named = Mentions(attributes=set(APPENDS))
        #: Whether any of the code is not portops' own.
        self.has_user_code = False
        #: Whether it reaches nothing that could be changed in place, or be called for an effect.
        self.is_immutable = True
        #: Whether it reaches a clock, or random numbers other than through a generator.
        self.is_unpredictable = False
        #: Whether it reaches something whose changes would go unseen.
        self.is_partial = False
        #: Whether it can make a generator of NumPy's.
        self.makes_generators = False
        self._thorough, self._may_draw, self._remakes = thorough, False, False
        self._generators: list[tuple[str, Any]] = []
        #: Each object with attributes, and the names found in it: True for those that are read.
        self._owners: list[tuple[Place, dict[str, bool]]] = []
        #: The same for the keys of each container that may be read only in part.
        self._keyed: list[tuple[Place, dict[Any, bool]]] = []
        #: Every place that holds each object, by its `id`.
        self._holders: dict[int, list[Place]] = {}
        self._later: deque[list[Place]] = deque()
        given = [Place(None, places.ARGUMENT, at, x, name) for at, (name, x) in arguments.items()]
        self._search([*given, *[Place(None, places.ROOT, None, root) for root in roots]])
        self.is_unpredictable |= bool(self._generators) and "spawn" in self.named.attributes

    @property
    def may_have_effects(self) -> bool:
        """Whether the code might change something outside itself, other than a log."""
        return bool(self.named.assigned) or (self.named.mutates and not self.is_immutable)

    def random_states(self) -> RandomStates:
        """Return the states that the generators within reach have now."""
        with_global = self._may_draw or (self.is_partial and is_only_thread())
        return RandomStates(self._generators, with_global=with_global)

    def is_computed_with(self, array: Any) -> bool:
        """Tell whether the code is seen to work something out from an array's own contents."""
        names = {place.mention for place in self._holders[id(array)]}
        indexed = self.named.indexed if array.ndim == 1 else ()  # else it may give a view
        return not (names.isdisjoint(self.named.computed) and names.isdisjoint(indexed))

    def may_gain_attributes(self) -> Iterator[Place]:
        """Yield the owners in which a new attribute could hide another, or be looked for."""
        yield from self.instances
        probes = not _PROBES.isdisjoint(self.named.globals)
        for place, _ in self._owners:
            is_class = is_a(place.value, type)
            inherits = is_class and any(package_of(x) not in PURE for x in place.value.__mro__[1:])
            if inherits or (probes and is_a(place.value, (type, ModuleType, FunctionType))):
                yield place

    def _search(self, found: list[Place]) -> None:
        unvisited = deque(found)
        while unvisited:
            while unvisited:
                self.places.append(place := unvisited.popleft())
                if len(self.places) > MAX_PLACES:
                    self._give_up()
                    return
                if is_plain(place.value) or not place.watched:
                    continue
                (holders := self._holders.setdefault(id(place.value), [])).append(place)
                if holders[0] is place:
                    unvisited += self._visit(place)
                else:
                    place.same_as = holders[0]
            for place, asked in self._owners:  # new code may have brought new names
                unvisited += self._attributes(place, asked)
            for place, asked in self._keyed:
                unvisited += self._items(place, asked)
            if self._later and not unvisited:
                unvisited += self._later.popleft()

    def _give_up(self) -> None:
        self.is_partial, self.is_immutable = True, False

    def _visit(self, place: Place) -> Iterable[Place]:
        value = place.value
        if is_a(value, weakref.ProxyTypes):  # it shows attributes, but not their class
            self._give_up()
            return self._with_attributes(place)
        if is_a(value, Operation):
            return _each(place, places.SOURCE, enumerate(value.sources()))
        if is_sparse(value) and type(value) is not SparseParts:
            return self._sparse_matrix(place)
        for kind, names in _PARTS.items():
            if is_a(value, kind):
                return [self._part(place, name) for name in names]
        if is_a(value, (tuple, frozenset, list, deque, set, *_MAPPINGS)):
            return self._container(place)
        if is_a(value, np.void):  # a view of an array, which may be overwritten
            self._give_up()
            return ()
        if is_a(value, SCALARS):
            return self._with_attributes(place) if package_of(value) not in LIBRARIES else ()
        if is_a(value, (Tracer, np.ndarray)) or backend_of(value) is not None:
            self.is_immutable = False
            (self.tracers if is_a(value, Tracer) else self.arrays).append(place)
            is_users = is_a(value, np.ndarray) and package_of(value) not in LIBRARIES
            return self._with_attributes(place) if is_users else ()
        return self._object(place)

    def _sparse_matrix(self, place: Place) -> list[Place]:
        """Return its shape and its arrays. Its other attributes only cache facts about those."""
        self.is_immutable, self.has_user_code = False, True
        self.sparse_matrices.append(place)
        stored = attributes_of(place.value).items() if keeps_arrays(place.value) else ()
        found = [(name, x) for name, x in stored if type(x) is tuple or peek(x, "ndim")]
        return _each(place, places.ATTRIBUTE, found)

    def _part(self, place: Place, name: str) -> Place:
        part = peek(place.value, name)
        is_ours = not self.has_user_code and package_of(peek(place.value, "func")) == "portops"
        is_shared = is_a(part, (dict, list, set, deque)) and not is_ours
        return Place(place, places.SHARED_PART if is_shared else places.PART, name, part)

    def _container(self, place: Place) -> Iterator[Place]:
        items = place.value
        if module_of(items) not in ("builtins", "collections"):
            yield from self._with_attributes(place)
        if type(items) is defaultdict:
            yield self._part(place, "default_factory")
        self.is_immutable &= place.has_fixed_items or place.key in ("keywords", "__kwdefaults__")
        self.containers.append(place)
        if type(items) in _KEYED:
            place.keys = set()
            self._keyed.append((place, {}))
        else:
            yield from self._all_items(place)

    def _items(self, place: Place, asked: dict[Any, bool]) -> list[Place]:
        """Return the items of a dict or a list that code reads, and that are not yet found."""
        if place.keys is None:
            return []
        items, (first, *others) = place.value, self._holders[id(place.value)]
        names = {first.mention, *[None if x.access is places.ITEM else x.mention for x in others]}
        keys = {key for name, key in self.named.items if name in names}
        there = items if is_a(items, dict) else range(-len(items), len(items))
        whole = None in names or not names.isdisjoint(self.named.whole)
        if whole or not all(key in there for key in keys):
            place.keys = None
            return [x for x in self._all_items(place) if not asked.get(x.key)]
        place.keys = keys
        found = _each(place, places.ITEM, [(key, items[key]) for key in sorted(keys, key=repr)])
        for each in found:
            is_log = each.mention in self.named.appended and each.mention not in self.named.whole
            self._used(
                each, is_read=not is_log or any(x == each.mention for x, _ in self.named.items)
            )
        return _unasked(found, asked)

    def _all_items(self, place: Place) -> list[Place]:
        items, found = place.value, []
        if len(items) > MAX_PLACES:
            self._give_up()
            return []
        if is_a(items, _MAPPINGS):
            found = _each(place, places.ITEM, items.items())
        if is_a(items, (set, frozenset, *_MAPPINGS)):
            members = [(at, x) for at, x in enumerate(items) if not is_plain(x)]
            if len(members) <= _FEW_ITEMS:
                found += _each(place, places.MEMBER, members)
            elif not (
                found and all(type(x) is tuple and all(map(is_plain, x)) for _, x in members)
            ):
                self._give_up()
        elif not all(map(is_plain, items)):
            found = _each(place, places.ITEM, enumerate(items))
        if len(found) <= _FEW_ITEMS:
            return found
        self._later.append(found)
        return []

    def _object(self, place: Place) -> Iterable[Place]:
        value = place.value
        module = module_of(value)
        package = module.partition(".")[0]
        if f"{module}.".startswith(libraries.UNPREDICTABLE) or source_of(value) is not None:
            return self._source_of_change(place)
        if is_a(value, SimpleNamespace):
            return self._with_attributes(place)
        if type(value) is weakref.ref:
            return [Place(place, places.REFERENT, None, value())]
        if type(value) is ContextVar:
            self._give_up()  # its default cannot be looked into
            return [Place(place, places.CONTEXT, None, value.get(None))]
        if package in LIBRARIES or is_a(value, (BuiltinFunctionType, MethodWrapperType)):
            self.is_immutable &= package in PURE
            self._may_draw |= libraries.may_draw(module)
            if callable(value) or is_a(value, ModuleType) or package == "portops":
                self.is_partial |= package not in PURE | HARMLESS
                return self._library_code(place, package)
            if package in HARMLESS - {"collections"} and not hasattr(type(value), "__next__"):
                return ()
        elif type(value) is FunctionType:
            return self._function(place)
        return self._with_attributes(place)

    def _library_code(self, place: Place, package: str) -> Iterator[Place]:
        """Find what of the user's it may hold, as `fuse`, `lru_cache` and ``table.get`` do."""
        value = place.value
        if libraries.is_numpy(value):
            self._owners.append((place, {}))
        if is_a(value, (ModuleType, type)):
            return
        yield from _each(place, places.INNER, [x for x in _cells(value) if callable(x[1])])
        attributes = attributes_of(value)
        if "__wrapped__" in attributes:
            yield self._part(place, "__wrapped__")
            if "registry" in attributes:  # of `singledispatch`
                yield Place(place, places.SHARED_PART, "registry", attributes["registry"])
        elif is_a(value, (operator.attrgetter, operator.methodcaller)):
            self.named.attributes.add("getattr")
        elif is_a(value, (BuiltinFunctionType, MethodWrapperType)):
            if not is_a(value.__self__, ModuleType):
                yield (owner := self._part(place, "__self__"))
                owner.watched = value.__name__ not in APPENDS
                self.named.mutates |= owner.watched and is_mutator(value.__name__)
                self.is_immutable &= owner.watched
        elif package != "portops" and not all(name.startswith("__") for name in attributes):
            yield from self._with_attributes(place)

    def _source_of_change(self, place: Place) -> Iterable[Place]:
        value, source = place.value, source_of(place.value)
        self.is_immutable = False
        if source is not None:
            self._generators.append((place.label, source))
        if is_a(value, ModuleType):
            self._owners.append((place, {}))
            self._may_draw |= "getattr" in self.named.globals
        elif source is None or callable(value) or source in global_generators():
            self.is_unpredictable = True
            # A RandomState asks for entropy even if it is given a seed.
            is_numpy = source is None and package_of(value) == "numpy"
            self.makes_generators |= is_numpy and value is not np.random.RandomState
        return ()

    def _function(self, place: Place) -> Iterator[Place]:
        function, self.has_user_code = place.value, True
        code, cells = function.__code__, _cells(function)
        self.named.include(mentions := mentions_in(code))
        self.named.attributes |= mentions.globals & _READS_ANY_ATTRIBUTE
        known = {x: function.__globals__.get(x) for x in mentions.globals - mentions.variables}
        known |= {code.co_freevars[at]: value for at, value in cells}
        for root, *names in mentions.chains:
            if self._thorough or _may_be_attributes(known.get(root), names):
                self.named.attributes.update(names)
        if code.co_name not in (*_UNCALLED, "__setattr__", "__delattr__"):  # as dataclasses have
            chained = {name for chain in mentions.chains for name in chain}
            self._remakes |= bool(_REMAKES & (mentions.globals | mentions.attributes | chained))
        self.is_partial |= not _READS_ANYTHING.isdisjoint(mentions.globals)
        module = Place(None, places.ROOT, None, function.__globals__)
        yield from self._named(module, places.GLOBAL, function.__globals__, mentions.globals)
        for at, value in cells:
            name = code.co_freevars[at]
            cell = Place(place, places.CELL, at, value, name)
            yield self._used(cell, is_read=name in mentions.variables)
        for name in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, name):
                yield Place(place, places.DEFAULTS, name, defaults)
        for name in _imported_by(function, mentions.imports):
            yield Place(None, places.ROOT, None, sys.modules[name], name)
        self._owners.append((place, {}))

    def _named(
        self, owner: Place, access: Access, space: Mapping[str, Any], read: Collection[str]
    ) -> Iterator[Place]:
        """Yield the entries that code reads, and those that it only writes to."""
        for name in sorted(space.keys() & {*read, *self.named.assigned, *self.named.appended}):
            yield self._used(Place(owner, access, name, space[name]), is_read=name in read)

    def _used(self, place: Place, *, is_read: bool) -> Place:
        """Settle whether a place is watched. A counter or a log that is only added to is not."""
        place.watched = is_read
        if place.mention in self.named.counted:
            place.watched |= not is_plain(place.value)
        if place.mention in self.named.appended:
            place.watched |= not is_a(place.value, (list, deque))
            self.named.mutates |= place.watched
            self.is_immutable = False
        return place

    def _with_attributes(self, place: Place) -> Iterator[Place]:
        value, self.has_user_code = place.value, True
        self._owners.append((place, {}))
        if is_a(value, type):
            yield Place(place, places.PART, "__bases__", value.__bases__)
            if package_of(type(value)) not in LIBRARIES:
                yield Place(place, places.PART, "__class__", type(value))
        elif not is_a(value, ModuleType):
            self.is_immutable &= is_a(value, (tuple, *SCALARS))
            if is_a(peek(value, "__dict__"), dict):
                self.instances.append(place)
            elif not hasattr(type(value), "__slots__"):  # such as an iterator
                self.is_partial = True
            self.is_partial |= hasattr(type(value), "__next__")
            if not is_a(value, weakref.ProxyTypes):
                yield Place(place, places.PART, "__class__", type(value))

    def _attributes(self, place: Place, asked: dict[str, bool]) -> list[Place]:
        owner, read = place.value, self.named.attributes
        space = dict(attributes_of(owner))
        if libraries.is_numpy(owner):  # all the rest of it is pure
            space = {"random": imported("numpy.random")} if "random" in read else {}
        slots = {name: peek(owner, name) for name in _slots_of(type(owner))}
        reads_all = not _READS_ANY_ATTRIBUTE.isdisjoint(read)
        if is_a(owner, type):
            special = {x for x in space if x.startswith("__") and callable(space[x])}
            is_called = self._remakes or any(x.access.write for x in self._holders[id(owner)])
            special -= {"__del__"} if self._thorough else _UNCALLED
            read = read | (special if is_called else special - _MAKERS)
        elif is_a(owner, ModuleType):
            reads_all = False
            self.is_partial |= self._thorough and "getattr" in read
        else:
            reads_all |= self._thorough or libraries.has_library_methods(owner)
        if reads_all:
            unnamed = {name for name in (*space, *slots) if not name.startswith("__")}
            unnamed -= self.named.counted | self.named.appended
            self.named.whole |= unnamed
            read = read | unnamed
        found = [
            *self._named(place, places.ATTRIBUTE, space, read),
            *self._named(place, places.SLOT, slots, read),
        ]
        return _unasked(found, asked)


def _unasked(found: list[Place], asked: dict[Any, bool]) -> list[Place]:
    """Return the places that are new, or newly watched, and note them in `asked`."""
    fresh = [x for x in found if x.key not in asked or x.watched > asked[x.key]]
    asked |= {x.key: x.watched for x in fresh}
    return fresh


def _may_be_attributes(root: Any, names: Container[str]) -> bool:
    """Tell whether names read from `root` count, as the ``sum`` of ``po.sum`` does not."""
    if is_a(root, ModuleType) and package_of(root) in PURE:
        is_random = "random" in names and (package_of(root) == "numpy" or libraries.is_numpy(root))
        return is_random or any(name in names for name in _READS_ANY_ATTRIBUTE)
    return root is None or not is_plain(root)


def _imported_by(function: FunctionType, imports: Iterable[str]) -> list[str]:
    names = set()
    for name in imports:
        with suppress(ImportError):  # it is relative, but not in a package
            names |= {resolve_name(name, function.__globals__.get("__package__"))}
        names.add(name.partition(".")[0])
    return sorted(names & sys.modules.keys())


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
