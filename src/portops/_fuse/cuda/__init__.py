"""Render kernels as CUDA C, and run them through CuPy."""

from __future__ import annotations

from portops._core.config import SETTINGS
from portops._core.dtypes import Array
from portops._core.namespace import Namespace
from portops._core.shelter import imported
from portops._primitives.linalg.matmul import chain_matmul


@chain_matmul.implement("cupy")
def _(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    if not SETTINGS.get().jit:
        return chain_matmul.forward(xp, x1, x2)
    return imported(f"{__name__}.products").multiply(xp, x1, x2)
