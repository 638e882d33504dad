"""Nested containers, taken apart into their leaves and put together."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from types import MethodType, SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

from portops._core.backend import is_array
from portops._core.containers import FORMS, Keys, form_of, other_attributes
from portops._core.trace import Box
from portops._core.tracer import Tracer


class Attributes(SimpleNamespace):
    """Those of a container's attributes that are neither its children nor its settings."""

    __hash__ = object.__hash__  # type: ignore[assignment]


class Branch(NamedTuple):
    """One container of a `Structure`: all that it takes to rebuild it, less the leaves."""

    kind: Any  # the container's type
    keys: Keys  # of a dict or a dataclass
    children: tuple[Structure, ...]
    #: What else it takes to rebuild it, such as a default factory or static fields.
    settings: Any = None
    #: Tells apart keys and settings that are equal and yet differ, as 1, 1.0 and True do.
    spelling: Any = None
    attributes: Attributes | None = None
    #: The attributes that were chosen to be the last of `children`. None stands for all of them.
    chosen: tuple[str | None, ...] = ()
    #: The attributes that are another name for a child, with its index; and those that are methods
    #: bound to the container, with their functions.
    aliases: tuple[tuple[str, Any], ...] = ()


#: None marks a leaf. It can be hashed if the settings in it can.
Structure: TypeAlias = Branch | None
#: Takes from a container's `Attributes` what should be children, and returns that by name.
_Chooser: TypeAlias = Callable[[Attributes], dict[Any, Any]]
_TEXT = frozenset({str})


def is_container(kind: type) -> bool:
    """Tell whether values of this type are taken apart, rather than being leaves."""
    return (FORMS[kind] if kind in FORMS else form_of(kind)) is not None


def _spelling(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_spelling, value))
    return repr(value) if isinstance(value, (float, complex, tuple)) else type(value)


def _collect(tree: Any, leaves: list[Any], choose: _Chooser | None) -> Structure:
    kind = type(tree)
    if (form := FORMS.get(kind) or form_of(kind)) is None:
        leaves.append(tree)
        return None
    keys, below, settings = form.open(tree)
    children: list[Structure] = []
    for child in below:
        if FORMS.get(type(child), True) is None:
            leaves.append(child)
            children.append(None)
        else:
            children.append(_collect(child, leaves, choose))
    is_plain = settings is None and (keys is None or _TEXT.issuperset(map(type, keys)))
    spelling = None if is_plain else _spelling((keys, settings))
    if not (form.has_attributes and (others := other_attributes(tree))):
        return Branch(kind, keys, tuple(children), settings, spelling)
    aliases = _aliases(tree, keys, list(below), others)
    attributes = Attributes(**{name: x for name, x in others.items() if name not in aliases})
    choose = choose if vars(attributes) else None
    chosen = {} if choose is None else choose(attributes)
    children += [_collect(x, leaves, None) for x in chosen.values()]  # one may lead back here
    left = attributes if vars(attributes) else None
    rest = left, tuple(chosen), tuple(aliases.items())
    return Branch(kind, keys, tuple(children), settings, spelling, *rest)


def _aliases(tree: Any, keys: Keys, children: list[Any], others: dict[str, Any]) -> dict[str, Any]:
    """Find the attributes that must follow the container's new contents."""
    found: dict[str, Any] = {}
    for name, value in others.items():
        if type(value) is MethodType and value.__self__ is tree:
            found[name] = value.__func__
        # Equal numbers may be one object by chance, so those must also have one name.
        is_unique = is_array(value) or (is_container(type(value)) and type(value) is not tuple)
        for at, child in enumerate(children):
            if child is value and (is_unique or (keys and keys[at] == name)):
                found.setdefault(name, at)
    return found


#: The commonest structures, by length.
_FLAT_TUPLES = [Branch(tuple, None, (None,) * length) for length in range(8)]


def flatten(tree: Any, choose: _Chooser | None = None) -> tuple[list[Any], Structure]:
    """Return the leaves of `tree`, and what `unflatten` needs to rebuild it.

    A container's other attributes stay in the structure, unless they are chosen.
    """
    if FORMS.get(type(tree), True) is None:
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


def _steps(branch: Branch) -> list[str]:
    """Return what leads from a container to each of its children, as it is written in Python."""
    names = branch.keys if hasattr(branch.kind, "__dataclass_fields__") else None
    keys = branch.keys or range(len(branch.children) - len(branch.chosen))
    steps = [f".{name}" for name in names] if names else [f"[{key!r}]" for key in keys]
    return steps + [f".{name}" if name else "" for name in branch.chosen]


def paths(structure: Structure, root: str) -> Iterator[str]:
    """Yield the expression for each leaf of a tree named `root`."""
    if structure is None:
        yield root
        return
    for step, child in zip(_steps(structure), structure.children, strict=True):
        yield from paths(child, root + step)


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, below, settings, _, attributes, chosen, aliases = structure
    if kind is tuple and not any(below):
        return tuple(islice(leaves, len(below)))
    children = []
    for branch in below:
        children.append(_build(branch, leaves) if branch else next(leaves))
    form: Any = FORMS.get(kind) or form_of(kind)
    if attributes is None and not chosen and not aliases:
        return form.build(kind, keys, children, settings)
    count = len(children) - len(chosen)
    container = form.build(kind, keys, children[:count], settings)
    members = dict(zip(chosen, children[count:], strict=True))
    if others := members.pop(None, attributes):
        members |= vars(others)
    for alias, target in aliases:
        members[alias] = children[target] if type(target) is int else MethodType(target, container)
    for name, member in members.items():
        object.__setattr__(container, name, member)  # type: ignore[arg-type]
    return container


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """Undo `flatten`."""
    return _build(structure, iter(leaves))


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply `function` to each leaf."""
    if not is_container(type(tree)):
        return function(tree)
    leaves, structure = flatten(tree, if_traced)
    return unflatten(structure, map(function, leaves))


def flatten_like(structure: Structure, tree: Any, name: str, *, spread: bool = False) -> list[Any]:
    """Return the parts of `tree` that stand where `structure` has leaves.

    None stands for every leaf below it, and with `spread` so does any other leaf.
    """
    return _parts_like(structure, tree, name, spread, ())


def _parts_like(
    structure: Structure, tree: Any, name: str, spread: bool, way: tuple[tuple[Branch, int], ...]
) -> list[Any]:
    if structure is None:
        return [tree]
    keys, below = structure.keys, structure.children
    form, count = form_of(type(tree)), len(below) - len(structure.chosen)
    children: Sequence[Any]
    if form is None and (spread or tree is None):
        children = [tree] * len(below)
    else:
        own_keys, opened, _ = form.open(tree) if form else (None, None, None)
        children = [] if opened is None else list(opened)
        is_alike = len(children) == count and (keys is None) == (own_keys is None)
        if form is None or not is_alike or set(keys or ()) != set(own_keys or ()):
            place = "".join(_steps(branch)[at] for branch, at in way)
            raise ValueError(
                f"{name} does not match its values{place and f' at {place}'}: expected "
                f"{_described(structure.kind, keys, count)}, got "
                f"{_described(type(tree), own_keys, form and len(children))}"
            )
        if keys is not None and keys != own_keys:
            children = list(map(dict(zip(own_keys or (), children, strict=True)).get, keys))
        children = [*children, *[0 if spread else None] * len(structure.chosen)]
    if not any(below):
        return list(children)
    return [
        leaf
        for at, (branch, child) in enumerate(zip(below, children, strict=True))
        for leaf in _parts_like(branch, child, name, spread, (*way, (structure, at)))
    ]


def _described(kind: type, keys: Keys, count: Any) -> str:
    if count is None:
        return kind.__name__
    return f"a {kind.__name__} with {f'{count} entries' if keys is None else f'keys {list(keys)}'}"
