"""Let a public module, such as `portops.linalg`, import some of its members on first use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from portops._core.namespace import LAZY
from portops._core.shelter import imported


def loaders(members: dict[str, Any]) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return the ``__getattr__`` and the ``__dir__`` of the module whose globals are `members`.

    `topics.py` says where each member is, under a name such as ``linalg.expm``.
    """
    module = members["__name__"]

    def load(name: str) -> object:
        if home := LAZY.get(f"{module.removeprefix('portops.')}.{name}"):
            members[name] = getattr(imported(f"portops.{home}"), name)
            return members[name]
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return load, lambda: sorted({*members, *members["__all__"]})
