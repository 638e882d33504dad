"""How a write to one tracer reaches the others that would share its memory in NumPy.

A view that NumPy makes whatever the layout is a `Window` on its base, and follows writes both
ways. Any other, such as a reshape that merges axes and so may copy, only knows when it is stale.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from portops._core.dtypes import Shape
from portops._core.namespace import OPS
from portops._core.shapes import inverse_order
from portops._core.warn import warn_caller

if TYPE_CHECKING:
    from portops._core.tracer import Tracer


class Memory:
    """Shared by a tracer and all its views. It counts `writes`, so a view can tell it is stale."""

    writes = 0
    #: A weak reference to the plain array that the tracer was made of, without a copy.
    lender: Callable[[], Any] | None = None

    def warn_of_lost_write(self) -> None:
        """Warn if code may still look at the plain array, which the write did not reach."""
        lender, self.lender = self.lender, None
        if lender is not None and lender() is not None:
            warn_caller(
                "the function writes to a traced array that was made of a plain one, which is "
                "never changed, so the write is lost there; use the traced array from now on, or "
                "make a copy with portops.numpy.array"
            )


class Window(NamedTuple):
    """A view as a part of `base`. A view of a view has the same base, so windows never nest."""

    base: Tracer
    #: The shape in which `base` is sliced: its own, or the one that the view was reshaped to.
    shape: Shape
    #: What the view holds of each of those axes.
    ranges: tuple[range, ...]
    #: For each axis of the view, which of those it runs along; None for a new axis.
    axes: tuple[int | None, ...]

    def read(self) -> Tracer:
        """Take the view again, from what the base now holds."""
        part = _in_shape(self.base.copy(), self.shape)
        part = part if self._is_whole() else OPS["_slice"](part, self.ranges)
        shape = tuple([1 if axis is None else len(self.ranges[axis]) for axis in self.axes])
        return _in_shape(_in_order(part, self._order()), shape)

    def write(self, contents: Tracer) -> None:
        """Put new contents of the view into the base."""
        order = self._order()
        part = _in_shape(contents.copy(), tuple([len(self.ranges[axis]) for axis in order]))
        part = _in_order(part, inverse_order(order))
        if not self._is_whole():
            part = OPS["_set_slice"](_in_shape(self.base.copy(), self.shape), part, self.ranges)
        self.base._write(_in_shape(part, self.base.shape))

    def _is_whole(self) -> bool:
        return self.ranges == tuple(map(range, self.shape))

    def _order(self) -> tuple[int, ...]:
        """Return the base's axes in the view's order. Those that it lacks keep their places."""
        moved = iter([axis for axis in self.axes if axis is not None])
        return tuple([next(moved) if at in self.axes else at for at in range(len(self.shape))])


class Picked(NamedTuple):
    """A view as ``base[index]``, where traced integers stand among the ints and the slices."""

    base: Tracer
    items: tuple[Any, ...]

    def read(self) -> Tracer:
        return self.base.copy()[self.items]

    def write(self, contents: Tracer) -> None:
        self.base[self.items] = contents.copy()


def _in_shape(x: Tracer, shape: Shape) -> Tracer:
    return x if x.shape == shape else OPS["reshape"](x, shape)


def _in_order(x: Tracer, order: tuple[int, ...]) -> Tracer:
    return x if list(order) == sorted(order) else OPS["permute_dims"](x, order)


#: From a tracer and its window to the window of a view of it.
Link: TypeAlias = Callable[["Tracer", Window], Window | Picked]


class Origin(NamedTuple):
    """What a view was taken from. Its window is worked out only at a write, which few views see."""

    parent: Tracer
    link: Callable[[Tracer], Link | None]


def _whole(base: Tracer, shape: Shape) -> Window:
    return Window(base, shape, tuple(map(range, shape)), tuple(range(len(shape))))


def window_of(view: Tracer) -> Window | Picked | None:
    """Return a view's window; None if it is no view, or writes to it cannot be followed."""
    unsettled = []
    while type(view._origin) is Origin:
        unsettled.append((view, view._origin))
        view = view._origin.parent
    for view, (parent, find_link) in reversed(unsettled):
        window = parent._origin if type(parent._origin) is Window else _whole(parent, parent.shape)
        view._origin = link(parent, window) if (link := find_link(view)) else None
    return view._origin  # type: ignore[return-value]


def indexed(index: tuple[Any, ...]) -> Link:
    """Return the link of ``base[index]``, for ints, slices, None and an ellipsis."""
    return partial(_indexed, index)


def _indexed(index: tuple[Any, ...], parent: Tracer, window: Window) -> Window:
    spare = parent.ndim - sum(item is not None and item is not Ellipsis for item in index)
    ranges, axes, unread = list(window.ranges), list[int | None](), iter(window.axes)
    for item in index:
        if item is Ellipsis:
            axes += itertools.islice(unread, spare)
        elif item is None:
            axes.append(None)
        else:
            axis = next(unread)
            axes += [axis] if type(item) is slice else []
            if axis is not None:
                picked = ranges[axis][item]
                ranges[axis] = picked if type(item) is slice else range(picked, picked + 1)
    return window._replace(ranges=tuple(ranges), axes=(*axes, *unread))


def permuted(axes: Sequence[int]) -> Link:
    """Return the link of a view with the axes in this order."""
    return lambda parent, window: window._replace(axes=tuple([window.axes[at] for at in axes]))


def reshaped(base: Tracer, view: Tracer) -> Link | None:
    """Return the link of a view that has the elements of `base` in their order, if it has one."""
    new_cuts = {1, *itertools.accumulate(view.shape, operator.mul)}
    only_splits_axes = new_cuts.issuperset(itertools.accumulate(base.shape, operator.mul))
    if view.dtype != base.dtype:
        return None
    if only_splits_axes:
        return partial(_reshaped, view.shape)
    return partial(_merged, view.shape) if base._is_row_major else None


def _merged(shape: Shape, parent: Tracer, window: Window) -> Window:
    return _whole(parent, shape)


def _reshaped(shape: Shape, parent: Tracer, window: Window) -> Window:
    long = [axis for axis, size in zip(window.axes, parent.shape, strict=True) if size != 1]
    if len(long) != len(shape) - shape.count(1):
        return _whole(parent, shape)  # nests, but each level splits an axis, so not deeply
    return window._replace(axes=tuple([None if size == 1 else long.pop(0) for size in shape]))
