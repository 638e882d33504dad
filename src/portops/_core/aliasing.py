"""How a write to one tracer reaches the others that would share its memory in NumPy.

A view that NumPy makes whatever the layout gets a `Link` to its base, and follows writes both
ways. Any other, such as a reshape that merges axes and so may copy, only knows when it is stale.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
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
    old_cuts, new_cuts = ({1, *itertools.accumulate(each, operator.mul)} for each in (old, new))
    return old_cuts <= new_cuts


def rearranged(base: Tracer, view: Tracer, op_name: str, values: tuple[Any, ...]) -> Link | None:
    """Return the link of a view that an op made, if it can have one."""

    def link(name: str, there: Any, back: Any) -> Link:
        op = OPS[name]
        return Link(partial(op, base, there), lambda updated: base._write(op(updated, back)))

    if op_name in ("permute_dims", "matrix_transpose"):
        swapped = (*range(base.ndim - 2), -1, -2)
        order = [axis % base.ndim for axis in (values[1] if len(values) > 1 else swapped)]
        return link("permute_dims", tuple(order), inverse_order(order))
    keeps_elements = op_name in ("reshape", "astype", "real") and view.dtype == base.dtype
    if keeps_elements and _only_splits_axes(base.shape, view.shape):
        return link("reshape", view.shape, base.shape)
    return None
