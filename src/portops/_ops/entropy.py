"""Products with logarithms, in which ``0 * log(0)`` is 0."""

from __future__ import annotations

from portops._core import Array, Namespace, elementwise


@elementwise(accepts="real floating", lift_scalars=True)
def xlogy(xp: Namespace, x: Array, y: Array, /) -> Array:
    """Return ``x * log(y)``, and 0 where `x` is 0."""
    return xp._chain(x, xp.log(y))


xlogy.defpartials(x=lambda xp, y: xp.log(y), y=lambda xp, x, y: xp._chain_quotient(x, y))
