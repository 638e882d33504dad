"""Steps that XLA must not simplify.

Under `jax.jit` it drops ``+ 0.0`` and gathers the constant factors of a product, as if floats
were real numbers.
"""

from __future__ import annotations

from typing import Any

from portops._core import Array, Namespace, elementwise, is_array
from portops._core.shelter import imported


def lax() -> Any:
    """Return `jax.lax`, for an op that has been given JAX arrays."""
    return imported("jax.lax")


def unsigned_zero(xp: Namespace, x: Array | float) -> Array:
    """Return `x` with -0 turned into +0, and with slope 1 there too."""
    if xp._backend.simplifies_arithmetic and is_array(x):
        return x + xp.where(x == 0, 0.0, xp.scalar_like(-0.0, x))
    return x + 0.0


@elementwise(accepts="any", widen=False, fusible=False, view=True)
def _rounded(xp: Namespace, x: Array, /) -> Array:
    """Return `x`, which must be computed before any product that it enters."""
    return x


@_rounded.implement("jax")
def _(xp: Namespace, x: Array, /) -> Array:
    if not is_array(x) or xp._info(x.dtype).kind != "real":
        return x
    info = xp.native.finfo(x.dtype)
    return lax().reduce_precision(x, info.nexp, info.nmant)  # unlike a barrier, it still fuses


_rounded.defpartials(x=lambda: 1)
