"""How a write to one tracer reaches the others that would share its memory in NumPy.

A view that NumPy makes whatever the layout gets a `Link` to its base, and follows writes both
ways. Any other, such as a reshape that merges axes and so may copy, only knows when it is stale.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from portops._core.dtypes import Shape
from portops._core.namespace import OPS
from portops._core.shapes import inverse_order

if TYPE_CHECKING:
    from portops._core.tracer import Tracer


class Memory:
    """Shared by a tracer and all its views."""

    writes = 0


class Link(NamedTuple):
    #: Take the view again, from what the base now holds.
    read: Callable[[], Tracer]
    #: Put new contents of the view into the base.
    write: Callable[[Tracer], None]


def indexed(base: Tracer, index: Any) -> Link:
    """Return the link of ``base[index]``."""
    return Link(partial(base.__getitem__, index), partial(base.__setitem__, index))


def _only_splits_axes(old: Shape, new: Shape) -> bool:
    new_cuts = {1, *itertools.accumulate(new, operator.mul)}
    return new_cuts.issuperset(itertools.accumulate(old, operator.mul))


def _undone_by(op: Any, base: Tracer, there: Any, back: Any) -> Link:
    return Link(partial(op, base, there), lambda updated: base._write(op(updated, back)))


def permuted(base: Tracer, axes: Sequence[int]) -> Link:
    """Return the link of `base` with its axes in the order `axes`."""
    order = tuple([axis % base.ndim for axis in axes])
    return _undone_by(OPS["permute_dims"], base, order, inverse_order(order))


def reshaped(base: Tracer, view: Tracer) -> Link | None:
    """Return the link of a view that has the elements of `base` in their order, if it has one."""
    if view.dtype != base.dtype or not _only_splits_axes(base.shape, view.shape):
        return None
    return _undone_by(OPS["reshape"], base, view.shape, base.shape)
