"""A sum of many terms inside an op's forward, as a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from portops._core import Array, Namespace
from portops._loops.api import scan


def sum_over(
    xp: Namespace, term: Callable[..., Array], nodes: Sequence[Array], like: Array
) -> Array:
    """Add up ``term(*node)`` along the vectors `nodes`. Each term is shaped as `like` is.

    `term` gets tracers even where `xp` takes only plain arrays, so it calls ops directly.
    """
    return scan(lambda total, node: (total + term(*node), None), xp.zeros_like(like), nodes)[0]
