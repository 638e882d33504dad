"""Pickle callable objects by name, as functions are, when that name leads back to them."""

from __future__ import annotations

import sys
from typing import Any


def global_name(value: Any) -> str | None:
    """Return the name under which another process can import `value`, if there is one."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", "")
    found: Any = None if module == "__main__" else sys.modules.get(module or "")
    for part in name.split("."):
        found = getattr(found, part, None)
    return name if found is value else None
