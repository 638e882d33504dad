"""Where a value was found, on the way from a function or an argument."""

from __future__ import annotations

import operator
from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

#: Values that hold nothing that could change.
SCALARS = (int, float, complex, str, bytes, type(None), range, np.generic, np.dtype, Enum)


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


#: One of a call's arguments, by its position.
ARGUMENT = Access("arguments[{key}]", "{key}")
#: What is held as it is: a function, its module's globals.
ROOT = Access("", "the function")
GLOBAL = Access("{owner}[{key}]", "{key}", operator.setitem)
CELL = Access("{owner}.__closure__[{key}].cell_contents", "{key}", _set_cell)
ATTRIBUTE = Access("{owner}.__dict__[{key}]", "{owner}.{key}", _set_attribute)
SLOT = Access("getattr({owner}, {key}, None)", "{owner}.{key}", setattr)
ITEM = Access("{owner}[{key}]", "{owner}[{key!r}]", operator.setitem)
#: What an object was made of, such as a method's function.
PART = Access("getattr({owner}, {key})", "{owner}")
#: A function that defines an op, or that one of portops' own closes over.
SOURCE = Access("{owner}.sources()[{key}]", "{owner}")
INNER = Access(CELL.source, "{owner}")


class Place:
    """A `value`, which was read from the value of the place `owner`."""

    __slots__ = ("access", "key", "name", "owner", "same_as", "value", "watched")

    def __init__(
        self, owner: Place | None, access: Access, key: Any, value: Any, name: str | None = None
    ) -> None:
        self.owner, self.access, self.key, self.value, self.name = owner, access, key, value, name
        #: False if code only writes to it.
        self.watched = True
        #: Where the same object was found first, if not here.
        self.same_as: Place | None = None

    @property
    def label(self) -> str:
        """The expression by which the user knows it."""
        if self.name is not None:
            return self.name
        return self.access.label.format(owner=self.owner and self.owner.label, key=self.key)

    @property
    def has_fixed_items(self) -> bool:
        """Whether it is a container that cannot change, or that no code reaches."""
        return isinstance(self.value, (tuple, frozenset)) or self.access is PART

    def read_again(self) -> Any:
        """Return what is there now."""
        known = {"owner": self.owner and self.owner.value, "key": self.key}
        return eval(self.access.source.format(owner="owner", key="key"), known)
