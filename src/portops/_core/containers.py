"""The kinds of container, and how one level of each is taken apart and put together."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from types import BuiltinFunctionType
from typing import Any, NamedTuple

import numpy as np

from portops._core.backend import BY_TYPE
from portops._core.dtypes import PYTHON_SCALARS, Spec
from portops._core.sparse import is_sparse_type
from portops._core.tracer import Tracer

Keys = tuple[Any, ...] | None
#: A container's keys, its children, and its settings: whatever else it takes to rebuild it.
Opened = tuple[Keys, Iterable[Any], Any]
#: The key of a dataclass field's metadata that marks it as a setting.
STATIC = "portops_static"


class ContainerForm(NamedTuple):
    """How one kind of container is taken apart, by `open`, and put together again, by `build`."""

    open: Callable[[Any], Opened]
    #: Takes the type, the keys, a list of children and the settings.
    build: Callable[[Any, Any, list[Any], Any], Any]
    #: Whether an instance may have attributes that `open` knows nothing of.
    has_attributes: bool = False


def _open_sequence(sequence: Any) -> Opened:
    return None, sequence, None


def _open_dict(mapping: Any) -> Opened:
    return tuple(mapping), mapping.values(), None


def _base_of(kind: type) -> Any:
    """Return the built-in class whose methods reach the items themselves."""
    return next(
        each for each in (OrderedDict, defaultdict, dict, list, tuple) if issubclass(kind, each)
    )


def _open_mapping(mapping: Any) -> Opened:
    items = dict(_base_of(type(mapping)).items(mapping))
    factory = mapping.default_factory if isinstance(mapping, defaultdict) else None
    return tuple(items), items.values(), (factory, _is_own_attributes(mapping))


def _is_own_attributes(container: Any) -> bool:
    """Tell whether a dict is its own ``__dict__``, so that its items are its attributes."""
    return bool(type(container).__dictoffset__) and vars(container) is container


# No constructor of the user's is called: it may check or convert what now holds derivatives.
def _build_mapping(kind: Any, keys: Any, children: list[Any], settings: Any) -> Any:
    base, (factory, is_own_attributes) = _base_of(kind), settings
    mapping = base.__new__(kind)
    for key, child in zip(keys, children, strict=True):
        base.__setitem__(mapping, key, child)
    if base is defaultdict:
        object.__setattr__(mapping, "default_factory", factory)
    if is_own_attributes:
        object.__setattr__(mapping, "__dict__", mapping)
    return mapping


def _build_sequence(kind: Any, keys: None, children: list[Any], settings: None) -> Any:
    if issubclass(kind, tuple):
        return tuple.__new__(kind, children)
    list.extend(sequence := list.__new__(kind), children)
    return sequence


def _open_dataclass(instance: Any) -> Opened:
    import dataclasses  # noqa: PLC0415 - slow to import, and by now loaded

    fields = dataclasses.fields(instance)
    names = tuple([field.name for field in fields if STATIC not in field.metadata])
    settings = [(x.name, getattr(instance, x.name)) for x in fields if STATIC in x.metadata]
    return names, [getattr(instance, name) for name in names], tuple(settings)


def _build_dataclass(kind: Any, names: Any, children: list[Any], settings: Any) -> Any:
    is_builtin = issubclass(kind, (dict, list))
    instance = _base_of(kind).__new__(kind) if is_builtin else object.__new__(kind)
    for name, child in (*zip(names, children, strict=True), *settings):
        object.__setattr__(instance, name, child)
    return instance


NAMED_TUPLE = ContainerForm(_open_sequence, lambda kind, _, children, settings: kind(*children))
_DATACLASS = ContainerForm(_open_dataclass, _build_dataclass, has_attributes=True)
_MAPPING = ContainerForm(_open_mapping, _build_mapping, has_attributes=True)
_SEQUENCE = ContainerForm(
    lambda x: (None, list(_base_of(type(x)).__iter__(x)), None),
    _build_sequence,
    has_attributes=True,
)

#: The form of each of the commonest types, and of those that users register. None is a leaf's.
FORMS: dict[Any, ContainerForm | None] = {
    tuple: ContainerForm(_open_sequence, lambda kind, _, children, settings: tuple(children)),
    list: ContainerForm(_open_sequence, lambda kind, _, children, settings: children),
    dict: ContainerForm(
        _open_dict, lambda kind, keys, children, _: dict(zip(keys, children, strict=True))
    ),
    **dict.fromkeys((*PYTHON_SCALARS, type(None), np.ndarray, Spec, Tracer)),
}


def form_of(kind: type) -> ContainerForm | None:
    """Return how values of this type are taken apart, or None if they are leaves."""
    if kind in FORMS:
        return FORMS[kind]
    if BY_TYPE.get(kind):
        return FORMS.setdefault(kind, None)
    if hasattr(kind, "__dataclass_fields__"):
        return _DATACLASS
    if issubclass(kind, tuple):
        if hasattr(kind, "_fields"):
            return NAMED_TUPLE
        # One that is written in C, such as `torch.Size`, may hold more than its items.
        makers = (x for x in kind.__mro__ if type(vars(x).get("__new__")) is BuiltinFunctionType)
        return _SEQUENCE if next(makers) is tuple else None
    if issubclass(kind, dict):
        return None if is_sparse_type(kind) else _MAPPING  # SciPy's DOK format is a dict
    return _SEQUENCE if issubclass(kind, list) else None


def other_attributes(instance: Any) -> dict[str, Any]:
    """Return the attributes of a container that are not its fields."""
    if _is_own_attributes(instance):
        return {}
    known = getattr(type(instance), "__dataclass_fields__", ())
    state: Any = object.__getstate__(instance) or {}
    state = {**(state[0] or {}), **state[1]} if type(state) is tuple else state  # it has slots
    # A cached property is left to be worked out again, from fields that may now be traced.
    return {
        name: value
        for name, value in state.items()
        if name not in known and type(getattr(type(instance), name, None)) is not cached_property
    }
