"""A sum of many terms inside an op's forward, as a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from portops._core import Array, Namespace
from portops._core.config import override
from portops._core.namespace import EagerNamespace
from portops._core.trace import suspended
from portops._loops.api import scan


def sum_over(
    xp: Namespace, term: Callable[..., Array], nodes: Sequence[Array], like: Array
) -> Array:
    """Add up ``term(*node)`` along the vectors `nodes`. Each term is shaped as `like` is.

    `term` gets tracers even where `xp` takes only plain arrays, so it calls ops directly.
    """
    with ExitStack() as stack:
        if isinstance(xp, EagerNamespace):
            # A forward on plain arrays needs a plain result, whatever transform is running. A NaN
            # here may yet be replaced, so it is the op's result that `debug` should check.
            stack.enter_context(suspended())
            stack.enter_context(override(debug=False))
        return scan(lambda total, node: (total + term(*node), None), xp.zeros_like(like), nodes)[0]
