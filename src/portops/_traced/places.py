"""Where a value was found, on the way from a function or an argument."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from enum import Enum
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

#: Values that hold nothing that could change.
SCALARS = (int, float, complex, str, bytes, type(None), range, np.generic, np.dtype, Enum)


def is_a(value: Any, kinds: type | tuple[type, ...]) -> bool:
    """Like `isinstance`, which would ask the object itself for its class."""
    return issubclass(type(value), kinds)


def peek(owner: Any, name: str) -> Any:
    """Return an attribute, or None, without calling the owner's ``__getattr__``."""
    try:
        kind: Any = type(owner)
        return kind.__getattribute__(owner, name)
    except Exception:
        return None


def attributes_of(owner: Any) -> Mapping[str, Any]:
    """Like `vars`, for any object."""
    found = peek(owner, "__dict__")
    return found if is_a(found, (dict, MappingProxyType)) else {}


def is_plain(value: Any) -> bool:
    """Tell whether `value` is a scalar that brings no attributes or methods of the user's."""
    has_attributes = type(value).__dictoffset__ or type(value) is np.void
    return is_a(value, SCALARS) and not has_attributes


def spelled(value: Any) -> tuple[type, str]:
    """Return what two scalars share only if they are the same, unlike 2 and 2.0."""
    return type(value), repr(value)


class Access(NamedTuple):
    """A way from an owner to a value, by a key."""

    #: The expression that reads it.
    source: str
    #: What the user would call it.
    label: str
    #: ``write(owner, key, value)``; None if it always leads to the same value.
    write: Callable[[Any, Any, Any], None] | None = None


def _set_attribute(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, type):
        setattr(owner, name, value)
    else:
        vars(owner)[name] = value


def _set_cell(function: Any, at: int, value: Any) -> None:
    function.__closure__[at].cell_contents = value


def _leave(owner: Any, key: Any, value: Any) -> None:
    """Stand in for a write to what can only be read."""


#: One of a call's arguments, by its position.
ARGUMENT = Access("arguments[{key}]", "{key}")
#: What is held as it is: a function, its module's globals.
ROOT = Access("", "the function")
GLOBAL = Access("{owner}[{key}]", "{key}", operator.setitem)
CELL = Access("{owner}.__closure__[{key}].cell_contents", "{key}", _set_cell)
ATTRIBUTE = Access("{owner}.__dict__[{key}]", "{owner}.{key}", _set_attribute)
SLOT = Access("peek({owner}, {key})", "{owner}.{key}", setattr)
ITEM = Access("{owner}[{key}]", "{owner}[{key!r}]", operator.setitem)
#: What an object was made of, such as a method's function.
PART = Access("getattr({owner}, {key})", "{owner}")
#: The same, for a container that other code may change, such as that of ``table.get``.
SHARED_PART = Access(PART.source, "{owner}.{key}")
DEFAULTS = Access(PART.source, "a default argument", setattr)
#: A member of a set or a key of a dict, by its position.
MEMBER = Access("[*{owner}][{key}]", "a member of {owner}", _leave)
REFERENT = Access("{owner}()", "{owner}()", _leave)
CONTEXT = Access("{owner}.get(None)", "{owner}.get()", _leave)
#: A function that defines an op, or that one of portops' own closes over.
SOURCE = Access("{owner}.sources()[{key}]", "{owner}")
INNER = Access(CELL.source, "{owner}")


class Place:
    """A `value`, which was read from the value of the place `owner`."""

    __slots__ = ("access", "key", "keys", "name", "owner", "same_as", "value", "watched")

    def __init__(
        self, owner: Place | None, access: Access, key: Any, value: Any, name: str | None = None
    ) -> None:
        self.owner, self.access, self.key, self.value, self.name = owner, access, key, value, name
        #: False if code only writes to it.
        self.watched = True
        #: For a container that code reads only at some constant keys, those.
        self.keys: set[Any] | None = None
        #: Where the same object was found first, if not here.
        self.same_as: Place | None = None

    @property
    def label(self) -> str:
        """The expression by which the user knows it."""
        if self.name is not None:
            return self.name
        return self.access.label.format(owner=self.owner and self.owner.label, key=self.key)

    @property
    def mention(self) -> str | None:
        """The name that `Mentions` has for it, if code can only have come here by naming it."""
        if self.access is ITEM and self.owner is not None and self.owner.keys is not None:
            return f"[{self.key!r}]"
        if self.access is CELL:
            return self.name
        return self.key if self.access in (GLOBAL, ATTRIBUTE, SLOT) else None

    @property
    def has_fixed_items(self) -> bool:
        """Whether it is a container that cannot change, or that no code reaches."""
        return is_a(self.value, (tuple, frozenset)) or self.access is PART

    def read_again(self) -> Any:
        """Return what is there now."""
        known = {"owner": self.owner and self.owner.value, "key": self.key, "peek": peek}
        return eval(self.access.source.format(owner="owner", key="key"), known)
