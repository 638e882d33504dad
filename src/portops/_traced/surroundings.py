"""What a function can read besides its arguments, so that a trace of it can tell it is stale."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from enum import Enum
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from portops._core.backend import backend_of
from portops._core.operation import Operation
from portops._core.tracer import Tracer

#: Packages whose functions give the same result for the same arguments, and have no other effect.
_PURE = {"portops", "numpy", "scipy", "math", "cmath", "operator", "_operator", "builtins"}
_PURE |= {"functools", "_functools", "itertools", "typing", "fractions"}
#: Modules whose functions give another result each time.
_UNPREDICTABLE = ("numpy.random.", "random.", "_random.", "secrets.", "time.", "datetime.")
_IMMUTABLE = (int, float, complex, str, bytes, type(None), range, np.generic, np.dtype, Enum)
# Past these the search gives up, since checking would cost more than tracing again.
_MAX_OBJECTS, _MAX_ITEMS = 2000, 256
# Up to this many bytes, a NumPy array's contents are compared too.
_MAX_BYTES = 2**14


@lru_cache(maxsize=4096)
def _names_in(code: CodeType) -> frozenset[str]:
    """Return the globals and attributes that `code` mentions, and its strings, for `getattr`."""
    nested = [_names_in(each) for each in code.co_consts if type(each) is CodeType]
    strings = [each for each in code.co_consts if type(each) is str]
    return frozenset(code.co_names).union(strings, *nested)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not yet assigned
        return None


def _module_of(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    owner = getattr(value, "__self__", None) if callable(value) else None
    if owner is not None and not isinstance(owner, ModuleType):
        value = owner
    named = value if isinstance(value, (type, FunctionType)) or owner is not None else type(value)
    return str(getattr(named, "__module__", None) or type(value).__module__)


def _global_random_state() -> tuple[Any, Any]:
    """Return the states behind `random.random` and `numpy.random.rand`, as values to compare."""
    python, numpy = (sys.modules.get(name) for name in ("random", "numpy.random"))
    return python and python.getstate(), numpy and pickle.dumps(numpy.get_state(legacy=False))


def _set_global_random_state(state: tuple[Any, Any]) -> None:
    python, numpy = state
    if python:
        sys.modules["random"].setstate(python)
    if numpy:
        sys.modules["numpy.random"].set_state(pickle.loads(numpy))


class Surroundings:
    """A snapshot of the globals, closures, attributes and items that some code may read.

    It follows the names that the code mentions, so it finds more than is really read.
    """

    def __init__(self, *roots: Any) -> None:
        #: Whether any of the code is not portops' own.
        self.has_user_code = False
        #: Whether it reaches nothing that could be changed in place, or be called for an effect.
        self.is_immutable = True
        #: Whether it reaches a clock, or random numbers other than through a generator.
        self.is_unpredictable = False
        #: Whether it reaches something whose changes would go unseen.
        self.is_partial = False
        #: The arrays whose contents are too large to compare.
        self.large_arrays: list[Any] = []
        self._contents: list[tuple[Any, bytes]] = []
        self.tracers: list[tuple[Tracer, Any]] = []
        self._generators: list[tuple[Any, Any]] = []
        self._random_state = _global_random_state()
        self._setters: list[tuple[Callable[[], Any], Callable[[Any], None], Any]] = []
        self._lists: list[tuple[list[Any], list[Any]]] = []
        self._seen: list[tuple[Callable[[], Any], Any]] = []
        self._names = {"__call__"}
        self._owners: list[tuple[Any, set[str]]] = []
        self._search(list(roots))

    def __bool__(self) -> bool:
        """Tell whether there is anything that could change."""
        return bool(self._seen or self._contents)

    def unchanged(self) -> bool:
        """Tell whether every name and item is still bound to the same object, as it was."""
        for read, value in self._seen:
            if read() is not value:
                return False
        return not self._contents or self.contents_unchanged()

    @property
    def small_arrays(self) -> set[int]:
        """The `id` of each array whose contents are compared."""
        return {id(array) for array, _ in self._contents}

    def contents_unchanged(self) -> bool:
        """Tell whether the small arrays hold what they did."""
        return all(array.tobytes() == contents for array, contents in self._contents)

    def drew_at_random(self) -> bool:
        """Tell whether a generator of NumPy's or Python's has been drawn from since."""
        moved = any(repr(bits.state) != repr(state) for bits, state in self._generators)
        pairs = zip(self._random_state, _global_random_state(), strict=True)
        return moved or any(then and then != now for then, now in pairs)

    def restore(self, is_traced: Callable[[Any], bool]) -> None:
        """Undo a trace's draws, and take back what it stored that `is_traced`."""
        for tracer, value in self.tracers:
            tracer._value = value
        for bits, state in self._generators:
            bits.state = state
        if self.drew_at_random():
            _set_global_random_state(self._random_state)
        for items, earlier in self._lists:
            if is_traced(items):
                items[:] = earlier
        for read, write, earlier in self._setters:
            if (now := read()) is not earlier and is_traced(now):
                write(earlier)

    def _search(self, unvisited: list[Any]) -> None:
        visited: dict[int, Any] = {}
        while unvisited:
            while unvisited:
                if id(value := unvisited.pop()) not in visited:
                    visited[id(value)] = value
                    unvisited += self._visit(value)
                if len(visited) > _MAX_OBJECTS:
                    self.is_partial, self.is_immutable = True, False
                    return
            for owner, asked in self._owners:  # new code may have brought new names
                unvisited += self._attributes(owner, self._names - asked)
                asked |= self._names

    def _watch(self, read: Callable[[], Any], write: Callable[[Any], None] | None = None) -> Any:
        if not isinstance(value := read(), ModuleType):
            self._seen.append((read, value))
        if write is not None:
            self._setters.append((read, write, value))
        return value

    def _watch_length(self, items: Sized) -> None:
        length = len(items)
        self._watch(lambda: len(items) == length)

    def _entries(self, space: Mapping[Any, Any], keys: Iterable[Any]) -> list[Any]:
        write = getattr(space, "__setitem__", None)  # a class's entries are read-only
        present = [key for key in keys if key in space]
        return [self._watch(partial(space.get, x), write and partial(write, x)) for x in present]

    def _visit(self, value: Any) -> Iterable[Any]:
        if isinstance(value, Tracer):
            self.tracers.append((value, value._value))
            self.is_immutable = False
            self._watch(partial(getattr, value, "_value"))
            return ()
        if isinstance(value, _IMMUTABLE):
            return ()
        if isinstance(value, Operation):
            return value.sources()
        if isinstance(value, partial):
            return [value.func, *value.args, *value.keywords.values()]
        if isinstance(value, (MethodType, staticmethod, classmethod)):
            return [value.__func__, getattr(value, "__self__", None)]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, (tuple, frozenset, list, dict)):
            return self._items(value)
        if isinstance(value, np.ndarray) or backend_of(value) is not None:
            if type(value) is np.ndarray and value.nbytes <= _MAX_BYTES:
                self._contents.append((value, value.tobytes()))
            else:
                self.large_arrays.append(value)
            self.is_immutable = False
            return ()
        return self._object(value)

    def _items(self, items: Any) -> Iterable[Any]:
        if len(items) > _MAX_ITEMS:
            self.is_partial, self.is_immutable = True, False
            return ()
        if isinstance(items, (tuple, frozenset)):
            return items
        self.is_immutable = False
        self._watch_length(items)
        if isinstance(items, dict):
            return self._entries(items, items)
        self._lists.append((items, items.copy()))
        return [self._watch(partial(items.__getitem__, at)) for at in range(len(items))]

    def _object(self, value: Any) -> Iterable[Any]:
        module = _module_of(value)
        package = module.partition(".")[0]
        if f"{module}.".startswith(_UNPREDICTABLE):
            return self._source_of_change(value)
        if package in _PURE or package in sys.stdlib_module_names:
            plain = callable(value) or isinstance(value, ModuleType) or package == "portops"
            self.is_immutable &= package in _PURE and plain
            if isinstance(value, ModuleType) and package == "numpy" and "random" in self._names:
                return [sys.modules.get("numpy.random")]
            if plain:  # it may wrap a user's function, as `grad` and `lru_cache` do
                cells = map(_contents, getattr(value, "__closure__", None) or ())
                return [*filter(callable, cells), getattr(value, "__wrapped__", None)]
        elif isinstance(value, FunctionType):
            return list(self._function(value))
        self.has_user_code = True
        if not isinstance(value, (ModuleType, type)):
            self.is_immutable = False
            if isinstance(getattr(value, "__dict__", None), dict):
                self._watch_length(vars(value))  # a new attribute may hide its class's
            elif not hasattr(type(value), "__slots__"):  # such as a set or an iterator
                self.is_partial = True
        self._owners.append((value, set()))
        return value.__mro__[1:] if isinstance(value, type) else [type(value)]

    def _source_of_change(self, value: Any) -> Iterable[Any]:
        self.is_immutable = False
        bits = getattr(value, "bit_generator", value)
        if isinstance(value, ModuleType):
            self._owners.append((value, set()))
        elif isinstance(bits, np.random.BitGenerator):
            self._generators.append((bits, bits.state))
        elif not isinstance(value, np.random.SeedSequence):
            self.is_unpredictable = True
        return ()

    def _function(self, function: FunctionType) -> Iterator[Any]:
        self.has_user_code = True
        self._names |= (names := _names_in(function.__code__))
        yield from self._entries(function.__globals__, names)
        for cell in function.__closure__ or ():
            yield self._watch(partial(_contents, cell), partial(setattr, cell, "cell_contents"))
        yield from (function.__defaults__, *(function.__kwdefaults__ or {}).values())
        yield from self._entries(vars(function), names)

    def _attributes(self, owner: Any, names: set[str]) -> list[Any]:
        found = self._entries(getattr(owner, "__dict__", {}), names)
        for name in names:
            if type(getattr(type(owner), name, None)) is MemberDescriptorType:
                read, write = partial(getattr, owner, name, None), partial(setattr, owner, name)
                found.append(self._watch(read, write))
        return found
