"""Powers."""

from __future__ import annotations

from portops._core import Array, Namespace, library_function


@library_function(accepts="numeric")
def pow(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 ** x2``."""
    return xp.native.pow(x1, x2)


pow.defpartials(
    x1=lambda xp, x1, x2: xp._chain(x2, x1 ** (x2 - 1)),
    x2=lambda xp, x1, out: xp._chain(out, xp.log(x1 + xp.zeros_like(out))),
)
