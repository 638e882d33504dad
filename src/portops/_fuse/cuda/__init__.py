"""Render kernels as CUDA C, and run them through CuPy."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from portops._core.config import SETTINGS
from portops._core.dtypes import Array
from portops._core.namespace import Namespace
from portops._primitives.matmul import chain_matmul


@functools.cache
def _products() -> Any:
    """Import the compiler only on first use, to keep `import portops` quick."""
    return importlib.import_module(f"{__name__}.products")


@chain_matmul.implement("cupy")
def _(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    return (_products().multiply if SETTINGS.get().jit else chain_matmul.forward)(xp, x1, x2)
