"""Nested tuples, lists, dicts, named tuples and dataclasses, taken apart and put together."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from portops._core.dtypes import PYTHON_SCALARS, Spec
from portops._core.tracer import Tracer


class Branch(NamedTuple):
    kind: Any  # the container's type
    keys: tuple[Any, ...] | None  # of a dict or a dataclass
    children: tuple[Structure, ...]
    default_factory: Any = None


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


def _collect(tree: Any, leaves: list[Any]) -> Structure:
    if (opened := _open(tree)) is None:
        leaves.append(tree)
        return None
    children: list[Structure] = []
    for child in opened[1]:
        if _BUILT_IN.get(type(child)) is False:
            leaves.append(child)
            children.append(None)
        else:
            children.append(_collect(child, leaves))
    factory = tree.default_factory if type(tree) is defaultdict else None
    return Branch(type(tree), opened[0], tuple(children), factory)


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """Return the leaves of `tree`, and what `unflatten` needs to rebuild it."""
    if _BUILT_IN.get(type(tree)) is False:
        return [tree], None
    leaves: list[Any] = []
    return leaves, _collect(tree, leaves)


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, branches, default_factory = structure
    children = []
    for branch in branches:
        children.append(_build(branch, leaves) if branch else next(leaves))
    if kind is tuple:
        return tuple(children)
    if keys is None:
        return children if kind is list else kind(*children)
    if issubclass(kind, dict):
        make = partial(kind, default_factory) if kind is defaultdict else kind
        return make(zip(keys, children, strict=True))
    # `__post_init__` is passed over: it may check or convert fields that now hold derivatives.
    instance = object.__new__(kind)
    for name, child in zip(keys, children, strict=True):
        object.__setattr__(instance, name, child)
    return instance


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """Undo `flatten`."""
    return _build(structure, iter(leaves))


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply `function` to each leaf."""
    if not is_container(type(tree)):
        return function(tree)
    leaves, structure = flatten(tree)
    return unflatten(structure, map(function, leaves))


def flatten_like(structure: Structure, tree: Any, name: str, *, spread: bool = False) -> list[Any]:
    """Return the parts of `tree` that stand where `structure` has leaves.

    None stands for every leaf below it, and with `spread` so does any other leaf.
    """
    if structure is None:
        return [tree]
    _, keys, branches, _ = structure
    opened = _open(tree)
    children: Sequence[Any]
    if opened is None and (spread or tree is None):
        if not any(branches):
            return [tree] * len(branches)
        children = [tree] * len(branches)
    elif opened is not None and keys is None and opened[0] is None and len(tree) == len(branches):
        children = tree
    elif opened is not None and keys is not None and set(opened[0] or ()) == set(keys):
        by_key = dict(zip(opened[0] or (), opened[1], strict=True))
        children = [by_key[key] for key in keys]
    else:
        wanted = f"{len(branches)} entries" if keys is None else f"keys {list(keys)}"
        raise ValueError(
            f"{name} does not match its values: expected a {structure.kind.__name__} with "
            f"{wanted}, got {type(tree).__name__}"
        )
    return [
        leaf
        for branch, child in zip(branches, children, strict=True)
        for leaf in flatten_like(branch, child, name, spread=spread)
    ]
