"""Plain arrays of real floats on a GPU, which `vjp` can take in and give out with few checks.

There, a kernel often takes less time than the Python around it.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from portops._core.backend import BY_TYPE
from portops._core.cache import BoundedCache
from portops._core.config import SETTINGS
from portops._core.operation import Operation
from portops._core.plan import Plan
from portops._core.trace import ACTIVE
from portops._transforms import boundary
from portops._transforms.boundary import Outline
from portops._transforms.tape import Backpropagation, Edge, Node

_OUTLINES: BoundedCache[Outline | None] = BoundedCache(1024)


def is_allowed() -> bool:
    """Tell whether no transform is running, and `debug` asks for no further checks."""
    return ACTIVE.get() is None and not SETTINGS.get().debug


def outline(value: Any) -> Outline | None:
    """Return the outline of such an array, one object for all alike; None for anything else."""
    backend = BY_TYPE.get(type(value))
    if backend is None or not backend.has_current_device:
        return None
    try:
        return _OUTLINES[key := backend.describe(value)]
    except KeyError:
        is_real = backend.dtypes[value.dtype].kind == "real"
        return _OUTLINES.put(key, boundary.outline(value) if is_real else None)


def _no_plan_yet(pullback: Operation, *key: Hashable) -> list[Plan]:
    return []


def _through_one_op(node: Node, index: int, seed: Any) -> dict[Node, Any] | None:
    """Return the inputs' cotangents, or None unless the op was applied straight to them."""
    if node.step is None or node.regions or not node.step.has_one_key:
        return None
    parents = {parent: None for parent, _ in node.parents if parent.step is None}
    if len(parents) < len(node.parents):
        return None
    given = [None] * node.count
    given[index] = seed
    given += node.saved
    if not (plans := node.pullback.derived(_no_plan_yet, index, SETTINGS.get())):
        plans.append(node.pullback.plan(node.step.backend, tuple(given)))
    return dict(zip(parents, plans[0].run(*given), strict=False))


def pull(edge: Edge, inputs: Sequence[tuple[Node, Any]], seed: Any) -> tuple[Any, ...]:
    """Do the work of `Recording.pull` for one result."""
    if (reached := _through_one_op(*edge, seed)) is None:
        backward = Backpropagation(consume=False)
        backward.send(edge, seed)
        reached = {node: slots[0] for node, slots in backward.run().items()}
    gradients, owners = [], {id(seed if seed.base is None else seed.base)}
    for node, like in inputs:
        if (gradient := reached.get(node)) is None:
            gradient = like and like.full(0)
        else:
            owner = id(gradient if gradient.base is None else gradient.base)
            if owner in owners or 0 in gradient.strides:  # callers may write to it
                with like.device:
                    gradient = gradient.copy("K")
            else:
                owners.add(owner)
        gradients.append(gradient)
    return tuple(gradients)
