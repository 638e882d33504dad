"""What the core asks of the layers built on it. `portops/__init__.py` fills these in."""

from collections.abc import Callable
from typing import Any

#: ``(backend, function, values, shared)``: run as kernels, or return NotImplemented.
run_compiled: Callable[..., Any]
#: ``(backend)``: adapt a back end to its library, when its arrays are first seen.
attach_bridge: Callable[..., None]
#: The transforms behind `Op.vjp` and `Op.jvp`.
op_vjp: Callable[..., Any]
op_jvp: Callable[..., Any]
