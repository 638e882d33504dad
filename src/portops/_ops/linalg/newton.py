"""Try Newton's iteration first, on NumPy, where looking at the result costs nothing.

It needs only products and inverses, which for small matrices are many times quicker than the
Schur form. But it may not converge, or lose digits, so each result must show a small residual.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from portops._core import Array, Namespace

# This is enough for eigenvalues that are a million times apart. It is too few for rounding errors
# to carry an eigenvalue off the branch cut, to a side of their own choice.
_MOST_STEPS = 16


def iterate(step: Callable[..., Sequence[Array]], *state: Array) -> tuple[Array, Sequence[Array]]:
    """Repeat ``has_settled, *state = step(*state)`` until every matrix has, or for long enough."""
    for _ in range(_MOST_STEPS):
        has_settled, *rest = step(*state)
        state = tuple(rest)
        if has_settled.all():
            break
    return has_settled, state


def with_fallback(
    xp: Namespace,
    attempt: Callable[..., tuple[Array, Array]],
    fallback: Callable[..., Array],
    *stacks: Array,
) -> Array:
    """Return the results of `attempt` that it says are right, and those of `fallback` for the rest.

    Both are called as ``function(xp, *stacks)``, and give a result like the last stack.
    """
    if 0 in stacks[-1].shape:
        return xp.zeros_like(stacks[-1])
    if not xp._on_host:
        return fallback(xp, *stacks)
    try:
        is_right, result = attempt(xp, *stacks)
    except np.linalg.LinAlgError:  # it met a singular matrix
        return fallback(xp, *stacks)
    if (failed := ~is_right[..., 0, 0]).any():
        result[failed] = fallback(xp, *[each[failed] for each in stacks])
    return result
