"""Nested tuples, lists, dicts, named tuples and dataclasses, taken apart and put together."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from portops._core.backend import BY_TYPE
from portops._core.dtypes import PYTHON_SCALARS, Spec
from portops._core.trace import Box
from portops._core.tracer import Tracer


class Attributes(SimpleNamespace):
    """Those of a dataclass instance's attributes that are not fields."""

    __hash__ = object.__hash__  # type: ignore[assignment]


class Branch(NamedTuple):
    kind: Any  # the container's type
    keys: tuple[Any, ...] | None  # of a dict or a dataclass
    children: tuple[Structure, ...]
    #: What else it takes to rebuild it: a default factory, or `Attributes`.
    extra: Any = None
    #: Tells apart keys that are equal and yet differ, as 1, 1.0 and True do.
    spelling: tuple[Any, ...] | None = None


#: Hashable. None marks a leaf.
Structure: TypeAlias = Branch | None

_DICTS: tuple[Any, ...] = (dict, OrderedDict, defaultdict)
#: Whether each of the commonest types is a container.
_BUILT_IN: dict[Any, bool] = dict.fromkeys((tuple, list, *_DICTS), True)
_BUILT_IN |= dict.fromkeys((*PYTHON_SCALARS, type(None), np.ndarray, Spec, Tracer), False)


def is_container(kind: type) -> bool:
    """Tell whether values of this type are taken apart, rather than being leaves."""
    if kind in _BUILT_IN:
        return _BUILT_IN[kind]
    if BY_TYPE.get(kind):
        _BUILT_IN[kind] = False
        return False
    return hasattr(kind, "_fields") or hasattr(kind, "__dataclass_fields__")


def _open(tree: Any) -> tuple[tuple[Any, ...] | None, Iterable[Any]] | None:
    """Return a container's keys and children, or None for a leaf."""
    kind = type(tree)
    if kind is tuple:
        return None, tree
    if not (_BUILT_IN[kind] if kind in _BUILT_IN else is_container(kind)):
        return None
    if kind in _DICTS:
        return tuple(tree), tree.values()
    if kind is list or hasattr(kind, "_fields"):
        return None, tree
    import dataclasses  # noqa: PLC0415 - slow to import, and by now loaded

    names = tuple([field.name for field in dataclasses.fields(tree)])
    return names, [getattr(tree, name) for name in names]


#: Takes from a dataclass's `Attributes` what should be children, and returns that by name.
_Chooser: TypeAlias = Callable[[Attributes], dict[Any, Any]]
_TEXT = frozenset({str})


def _attributes(instance: Any, fields: tuple[str, ...]) -> Attributes | None:
    state: Any = object.__getstate__(instance) or {}
    state = {**(state[0] or {}), **state[1]} if type(state) is tuple else state  # it has slots
    # A cached property is left to be worked out again, from fields that may now be traced.
    others = {
        name: value
        for name, value in state.items()
        if name not in fields and type(getattr(type(instance), name, None)) is not cached_property
    }
    return Attributes(**others) if others else None


def _spelling(key: Any) -> Any:
    return repr(key) if isinstance(key, (float, complex, tuple)) else type(key)


def _collect(tree: Any, leaves: list[Any], choose: _Chooser | None) -> Structure:
    if (opened := _open(tree)) is None:
        leaves.append(tree)
        return None
    kind, keys = type(tree), opened[0]
    children: list[Structure] = []
    for child in opened[1]:
        if _BUILT_IN.get(type(child)) is False:
            leaves.append(child)
            children.append(None)
        else:
            children.append(_collect(child, leaves, choose))
    if keys is None:
        return Branch(kind, None, tuple(children))
    if kind in _DICTS:
        spelling = None if _TEXT.issuperset(map(type, keys)) else tuple(map(_spelling, keys))
        return Branch(kind, keys, tuple(children), getattr(tree, "default_factory", None), spelling)
    if (attributes := _attributes(tree, keys)) is not None and choose is not None:
        for name, child in choose(attributes).items():
            keys += (name,)
            children.append(_collect(child, leaves, None))  # an attribute may lead back here
        attributes = attributes if vars(attributes) else None
    return Branch(kind, keys, tuple(children), attributes)


#: The commonest structures, by length.
_FLAT_TUPLES = [Branch(tuple, None, (None,) * length) for length in range(8)]


def flatten(tree: Any, choose: _Chooser | None = None) -> tuple[list[Any], Structure]:
    """Return the leaves of `tree`, and what `unflatten` needs to rebuild it.

    A dataclass's attributes that are not fields stay in the structure, unless they are chosen.
    """
    if _BUILT_IN.get(type(tree)) is False:
        return [tree], None
    if type(tree) is tuple and len(tree) < 8 and True not in map(is_container, map(type, tree)):
        return list(tree), _FLAT_TUPLES[len(tree)]
    leaves: list[Any] = []
    return leaves, _collect(tree, leaves, choose)


def as_one_leaf(attributes: Attributes) -> dict[Any, Any]:
    """Choose all the attributes, as one leaf."""
    leaf = Attributes(**vars(attributes))
    vars(attributes).clear()
    return {None: leaf}


def if_traced(attributes: Attributes) -> dict[Any, Any]:
    """Choose the attributes that hold a traced value."""
    return {
        name: vars(attributes).pop(name)
        for name, value in list(vars(attributes).items())
        if any(isinstance(leaf, (Tracer, Box)) for leaf in flatten(value)[0])
    }


def branches(structure: Structure) -> Iterator[Branch]:
    """Yield each container of a structure."""
    if structure is not None:
        yield structure
        for child in structure.children:
            yield from branches(child)


def paths(structure: Structure, root: str) -> Iterator[str]:
    """Yield the expression for each leaf of a tree named `root`."""
    if structure is None:
        yield root
        return
    is_dataclass = structure.keys is not None and structure.kind not in _DICTS
    keys = structure.keys or range(len(structure.children))
    for key, child in zip(keys, structure.children, strict=True):
        step = (f".{key}" if key else "") if is_dataclass else f"[{key!r}]"
        yield from paths(child, root + step)


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, below, extra, _ = structure
    if kind is tuple and not any(below):
        return tuple(islice(leaves, len(below)))
    children = []
    for branch in below:
        children.append(_build(branch, leaves) if branch else next(leaves))
    if kind is tuple:
        return tuple(children)
    if keys is None:
        return children if kind is list else kind(*children)
    if issubclass(kind, dict):
        make = partial(kind, extra) if kind is defaultdict else kind
        return make(zip(keys, children, strict=True))
    # `__post_init__` is passed over: it may check or convert fields that now hold derivatives.
    instance = object.__new__(kind)
    members = dict(zip(keys, children, strict=True))
    if attributes := members.pop(None, extra):
        members |= vars(attributes)
    for name, child in members.items():
        object.__setattr__(instance, name, child)
    return instance


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """Undo `flatten`."""
    return _build(structure, iter(leaves))


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply `function` to each leaf."""
    if not is_container(type(tree)):
        return function(tree)
    leaves, structure = flatten(tree, if_traced)
    return unflatten(structure, map(function, leaves))


def _fields(branch: Branch) -> set[Any]:
    """Return a container's keys, less any attributes that were chosen."""
    keys = set(branch.keys or ())
    return keys if branch.kind in _DICTS else keys & branch.kind.__dataclass_fields__.keys()


def flatten_like(structure: Structure, tree: Any, name: str, *, spread: bool = False) -> list[Any]:
    """Return the parts of `tree` that stand where `structure` has leaves.

    None stands for every leaf below it, and with `spread` so does any other leaf.
    """
    if structure is None:
        return [tree]
    keys, below = structure.keys, structure.children
    opened = _open(tree)
    children: Sequence[Any]
    if opened is None and (spread or tree is None):
        if not any(below):
            return [tree] * len(below)
        children = [tree] * len(below)
    elif opened is not None and keys is None and opened[0] is None and len(tree) == len(below):
        children = tree
    elif opened is not None and keys is not None and set(opened[0] or ()) == _fields(structure):
        by_key = dict(zip(opened[0] or (), opened[1], strict=True))
        children = [by_key.get(key, 0 if spread else None) for key in keys]
    else:
        wanted = f"{len(below)} entries" if keys is None else f"keys {list(keys)}"
        raise ValueError(
            f"{name} does not match its values: expected a {structure.kind.__name__} with "
            f"{wanted}, got {type(tree).__name__}"
        )
    return [
        leaf
        for branch, child in zip(below, children, strict=True)
        for leaf in flatten_like(branch, child, name, spread=spread)
    ]
