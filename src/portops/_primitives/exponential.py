"""Exponentials and logarithms."""

from __future__ import annotations

from portops._core import Array, Namespace, library_function


@library_function(accepts="floating")
def exp(xp: Namespace, x: Array, /) -> Array:
    """Return ``e ** x``."""
    return xp.native.exp(x)


exp.defpartials(x=lambda out: out)


@library_function(accepts="floating")
def expm1(xp: Namespace, x: Array, /) -> Array:
    """Return ``exp(x) - 1``, accurately near 0."""
    return xp.native.expm1(x)


expm1.defpartials(x=lambda xp, x: xp.exp(x))  # ``out + 1`` would cancel


@library_function(accepts="floating")
def log(xp: Namespace, x: Array, /) -> Array:
    """Return the natural logarithm."""
    return xp.native.log(x)


log.defvjp("x")(log.defjvp("x")(lambda t, xp, x: xp._chain_quotient(t, x)))


@library_function(accepts="floating")
def log1p(xp: Namespace, x: Array, /) -> Array:
    """Return ``log(1 + x)``, accurately near 0."""
    return xp.native.log1p(x)


log1p.defvjp("x")(log1p.defjvp("x")(lambda t, xp, x: xp._chain_quotient(t, 1 + x)))


@library_function(accepts="floating")
def log2(xp: Namespace, x: Array, /) -> Array:
    """Return the logarithm to base 2."""
    return xp.native.log2(x)


log2.defpartials(x=lambda x: 1.4426950408889634 / x)


@library_function(accepts="floating")
def log10(xp: Namespace, x: Array, /) -> Array:
    """Return the logarithm to base 10."""
    return xp.native.log10(x)


log10.defpartials(x=lambda x: 0.4342944819032518 / x)


@library_function(accepts="real floating")
def logaddexp(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``log(exp(x1) + exp(x2))``."""
    return xp.native.logaddexp(x1, x2)


logaddexp.defpartials(
    x1=lambda xp, x1, x2: xp.sigmoid(x1 - x2), x2=lambda xp, x1, x2: xp.sigmoid(x2 - x1)
)
