"""The logistic function and its relatives."""

from __future__ import annotations

from portops._core import Array, Namespace, elementwise


@elementwise(accepts="real floating")
def sigmoid(xp: Namespace, x: Array, /) -> Array:
    """Return ``1 / (1 + exp(-x))``."""
    decay = xp.exp(-xp.abs(x))
    return xp.where(x < 0, decay, 1) / (1 + decay)


sigmoid.defpartials(x=lambda xp, x: xp.sigmoid(x) * xp.sigmoid(-x))


@elementwise(accepts="real floating")
def softplus(xp: Namespace, x: Array, /, beta: float = 1) -> Array:
    """Return ``log(1 + exp(beta * x)) / beta``."""
    return xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(beta * x))) / beta


softplus.defpartials(x=lambda xp, x, beta: xp.sigmoid(beta * x))


@elementwise(accepts="real floating")
def log_sigmoid(xp: Namespace, x: Array, /) -> Array:
    """Return ``log(sigmoid(x))``."""
    return xp.minimum(x, 0) - xp.log1p(xp.exp(-xp.abs(x)))


log_sigmoid.defpartials(x=lambda xp, x: xp.sigmoid(-x))
