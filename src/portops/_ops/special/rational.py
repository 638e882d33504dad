"""Evaluate the rational functions whose coefficients are in `tables.py`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from portops._core import Array, Namespace
from portops._primitives.tools.formats import bits_of, by_precision
from portops._primitives.tools.precision import polynomial

Table: TypeAlias = Mapping[int, tuple[Sequence[float], Sequence[float]]]


def rational(xp: Namespace, table: Table, x: Array) -> Array:
    """Evaluate the rational function that `table` holds for the dtype of `x`."""
    numerator, denominator = table[bits_of(xp, x)]
    top = polynomial(xp, numerator, x)
    return top / polynomial(xp, denominator, x) if len(denominator) > 1 else top


def at_most(xp: Namespace, x: Array, limit: float) -> Array:
    """Return ``minimum(x, limit)``, in the form that is one instruction in a kernel."""
    return xp.where(x > limit, limit, x)


def flat_from(xp: Namespace, x: Array) -> float:
    """Return the argument beyond which a table that reaches to infinity no longer changes."""
    return by_precision(xp, x, 2.0**25, 2.0**54)
