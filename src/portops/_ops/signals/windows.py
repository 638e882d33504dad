"""Sliding windows."""

from __future__ import annotations

from typing import Any

from portops._core import Array, Namespace, Shape, device_of, linear_op, normalize_axis, op
from portops._core.dtypes import Spec
from portops._core.shapes import checked_count
from portops._graph.graph import Graph, Kind, Node
from portops._graph.lowering import lowering
from portops._graph.windows import Slide, Slides, window_shape, window_view


def _places(xp: Namespace, slide: Slide, like: Array) -> Array:
    """Return the index of each element of each window."""
    starts = xp._positions((slide.steps, 1), like) * (slide.stride if slide.steps > 1 else 0)
    return starts + xp._positions((slide.size,), like) * (slide.dilation if slide.size > 1 else 0)


@linear_op(primitive=True, view=True)
def _windows(xp: Namespace, x: Array, slides: Slides, /) -> Array:
    """Return the windows of `x`, which has been padded: each slide's `before` is ignored."""
    for axis, slide in enumerate(slides, x.ndim - len(slides)):
        x = xp.moveaxis(xp._gather(x, _places(xp, slide, x), axis), axis + 1, -1)
    return x


@_windows.implement("numpy")
def _(x: Array, slides: Slides, /) -> Array:
    view = window_view("numpy", x, slides)
    view.flags.writeable = False  # so that a transform copies it before a caller gets it
    return view


_windows.defshape(lambda x, slides: (window_shape(x.shape, slides), x.dtype))
_windows.defbatch(lambda size, xp, x, slides: xp._windows(x, slides))


@_windows.deftranspose("x")
def _(g: Array, xp: Namespace, x_shape: Shape, slides: Slides) -> Array:
    for axis, slide in reversed(list(enumerate(slides, len(x_shape) - len(slides)))):
        g = xp._ungather(xp.moveaxis(g, -1, axis + 1), _places(xp, slide, g), axis, x_shape[axis])
    return g


@lowering(_windows, computes=False)
def _(g: Graph, x: Node, slides: Slides, out: Spec) -> Node:
    if out.shape == (*x.shape, *[1] * len(slides)):  # so that `x` need not lie in memory
        return g.reshape(x, out.shape)
    return g.add(Kind.WINDOWS, (x,), slides, *out)


def resized(xp: Namespace, x: Array, ranges: list[range], fill: Any = 0) -> Array:
    """Return these `ranges` of the last axes of `x`, with `fill` where they run past its edges."""
    whole = [*map(range, x.shape[: x.ndim - len(ranges)]), *ranges]
    held = [range(size)[max(at.start, 0) : max(at.stop, 0)] for at, size in zip(whole, x.shape)]  # noqa: B905
    part = x if held == list(map(range, x.shape)) else xp._slice(x, tuple(held))
    if part.shape == (shape := tuple(map(len, whole))):
        return part
    inside = [range(a.start - b.start, a.stop - b.start) for a, b in zip(held, whole, strict=True)]
    blank = xp.broadcast_to(xp.full((), fill, dtype=x.dtype, device=device_of(x)), shape)
    return xp._set_slice(blank, part, tuple(inside))


def padded(xp: Namespace, x: Array, slides: Slides, fill: Any = 0) -> Array:
    """Return the part of `x` that the windows cover, with `fill` where that is past its edges."""
    return resized(xp, x, [range(-each.before, each.extent - each.before) for each in slides], fill)


def windows(xp: Namespace, x: Array, slides: Slides, fill: Any = 0) -> Array:
    """Return the windows of `x`, which is padded with `fill` wherever they need it."""
    return xp._windows(padded(xp, x, slides, fill), slides)


def reverse(slide: Slide, length: int) -> Slide:
    """Turn a slide round, to find for each of `length` elements the windows that may hold it.

    The elements are taken in runs of `stride`, since a whole run lies within the same few windows.
    The result goes over the windows, with one step for each run. Only a slide with a stride of 1
    may have a dilation.
    """
    if slide.stride == 1:
        return slide._replace(steps=length, before=slide.span - 1 - slide.before)
    earlier = (slide.size - 1 - slide.before) // slide.stride
    later = -(-slide.before // slide.stride)
    return Slide(-(-length // slide.stride), earlier + later + 1, before=earlier)


@op(composite=True, widen=False, fusible=False)
def sliding_window(xp: Namespace, x: Array, size: int, *, axis: int = -1, step: int = 1) -> Array:
    """Return runs of `size` elements along `axis`: ``out[..., i, j] = x[..., i * step + j]``.

    The windows take the place of `axis`, and their elements lie along a new last axis. The
    result is a copy, but under `fuse` what reads it reads `x` instead, so a moving sum needs no
    memory for its windows. An element's gradient is the sum over the windows that hold it.

    Parameters
    ----------
    x
        An array of any dtype.
    size
        The length of a window, from 0 to the length `n` of the axis.
    axis
        The axis to slide along.
    step
        The distance between windows, at least 1. There are ``(n - size) // step + 1`` of them.

    Examples
    --------
    >>> po.sliding_window(np.arange(5), 3, step=2)
    array([[0, 1, 2],
           [2, 3, 4]])
    """
    axis, size = normalize_axis(axis, x.ndim), checked_count(size, "size")
    length, step = x.shape[axis], checked_count(step, "step", 1)
    if size > length:
        raise ValueError(f"a window of size {size} does not fit in an axis of length {length}")
    slide = Slide((length - size) // step + 1, size, min(step, length + 1))
    found = xp.moveaxis(xp._windows(xp.moveaxis(x, axis, -1), (slide,)), -2, axis)
    return xp.astype(found, x.dtype, copy=True)
