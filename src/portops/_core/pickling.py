"""Pickle callable objects by name, as functions are, or else by value."""

from __future__ import annotations

import sys
from contextvars import ContextVar
from typing import Any

from portops._core.shelter import imported

_IN_CLOUDPICKLE = ContextVar("portops_in_cloudpickle", default=False)


def has_own_name(value: Any) -> bool:
    """Tell whether the module and the name that `value` claims lead back to it."""
    found: Any = sys.modules.get(getattr(value, "__module__", None) or "")
    for part in getattr(value, "__qualname__", "").split("."):
        found = getattr(found, part, None)
    return found is value


def by_public_name(value: Any, name: str) -> tuple[Any, ...] | None:
    """Return what ``value.__reduce__`` should, if `value` is ``portops.<name>``.

    Such a pickle names no private module, so later versions can read it.
    """
    resolve, path = imported("pkgutil").resolve_name, f"portops:{name}"
    try:
        return (resolve, (path,)) if resolve(path) is value else None
    except AttributeError:
        return None


def by_name_or_value(value: Any, parts: tuple[Any, ...]) -> str | tuple[Any, ...]:
    """Return what ``value.__reduce__`` should, given the `parts` that rebuild it.

    The parts hold functions that have no name of their own, which only cloudpickle can write.
    """
    if has_own_name(value) and value.__module__ != "__main__":
        return value.__qualname__
    if _IN_CLOUDPICKLE.get():
        return parts
    try:
        cloudpickle = imported("cloudpickle")
    except ImportError:
        return value.__qualname__ if has_own_name(value) else parts
    token = _IN_CLOUDPICKLE.set(True)
    try:
        return cloudpickle.loads, (cloudpickle.dumps(value),)
    finally:
        _IN_CLOUDPICKLE.reset(token)
