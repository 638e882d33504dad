"""Activation functions."""

from __future__ import annotations

from portops._core import Array, Namespace, elementwise


@elementwise(accepts="real floating")
def relu(xp: Namespace, x: Array, /) -> Array:
    """Return ``maximum(x, 0)``. The slope at 0 is 0."""
    return xp.maximum(x, 0)


relu.defvjp("x")(relu.defjvp("x")(lambda t, xp, out: xp.where(out <= 0, 0, t)))
