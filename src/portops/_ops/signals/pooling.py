"""Pooling."""

from __future__ import annotations

import math
from typing import Any

from portops._core import Array, Namespace, Shape, is_array, linear_op, op
from portops._graph.windows import Slide, Slides
from portops._ops.signals.geometry import Padding, PerAxis, margins, per_axis, slides_over
from portops._ops.signals.windows import resized, reverse, windows
from portops._primitives.tools.formats import lowest, quickest_index_dtype


def _own_axes(slides: Slides) -> tuple[int, ...]:
    """Return the axes along which a window's own elements lie."""
    return tuple(range(-len(slides), 0))


def _share(slides: Slides) -> float:
    return 1 / math.prod(slide.size for slide in slides)


def _along(xp: Namespace, size: int, axis: int, like: Array) -> Array:
    """Return the indices along an axis that is counted from the end."""
    return xp._positions((size, *[1] * (-axis - 1)), like)


class _Holders:
    """Sums, for each element of an array, over the windows that hold it.

    No two threads then add to one element, as they would if each window handed out its share. The
    terms have two axes for each spatial one, the runs and their elements, and then the
    windows' axes.
    """

    def __init__(self, xp: Namespace, shape: Shape, slides: Slides) -> None:
        self._xp, self._slides, count = xp, slides, len(slides)
        self._leading, self._lengths = shape[:-count], shape[-count:]
        self._back: Slides = ()
        #: For each axis, how many runs of elements there are, and their length.
        self._runs: list[tuple[int, int]] = []
        for slide, length in zip(slides, self._lengths, strict=True):
            back, run = reverse(slide, length), slide.stride
            if slide.steps < back.size:  # there are so few windows that each element tries them all
                back, run = Slide(1, slide.steps), length
            self._back += (back,)
            self._runs.append((back.steps, run))

    def of_elements(self, x: Array) -> Array:
        """Line up an array that has a value for each element."""
        padded = resized(self._xp, x, [range(math.prod(run)) for run in self._runs])
        return self._xp.reshape(padded, (*sum(self._runs, self._leading), *[1] * len(self._runs)))

    def of_windows(self, y: Array) -> Array:
        """Line up an array that has a value for each window. Past the edges that value is 0."""
        within_runs = tuple(range(len(self._leading) + 1, y.ndim + len(self._runs), 2))
        return self._xp.expand_dims(windows(self._xp, y, self._back), axis=within_runs)

    def total(self, terms: Array) -> Array:
        """Return the sum of each element's terms."""
        xp, count = self._xp, len(self._runs)
        for at, (slide, back) in enumerate(zip(self._slides, self._back, strict=True)):
            if (run := self._runs[at][1]) > 1:
                window = _along(xp, back.size, at - count, terms) - back.before
                element = _along(xp, run, 2 * at + 1 - 3 * count, terms) + slide.before
                place = element - window * slide.stride
                terms = xp.where(place >= 0, xp.where(place < slide.size, terms, 0), 0)
        found = xp.sum(terms, axis=_own_axes(self._slides))
        found = xp.reshape(found, (*self._leading, *map(math.prod, self._runs)))
        return resized(xp, found, list(map(range, self._lengths)))


@linear_op(accepts="floating")
def _window_means(xp: Namespace, x: Array, slides: Slides, /) -> Array:
    # Dividing first keeps the sum in range.
    return xp.sum(windows(xp, x, slides) * _share(slides), axis=_own_axes(slides))


@linear_op(accepts="floating")
def _spread_evenly(xp: Namespace, y: Array, slides: Slides, lengths: Shape, /) -> Array:
    holders = _Holders(xp, (*y.shape[: -len(slides)], *lengths), slides)
    return holders.total(holders.of_windows(y) * _share(slides))


_window_means.deftranspose("x")(
    lambda g, xp, x_shape, slides: xp._spread_evenly(g, slides, x_shape[-len(slides) :])
)
_spread_evenly.deftranspose("y")(lambda g, xp, slides: xp._window_means(g, slides))


@op(accepts="real")
def _window_maxima(xp: Namespace, x: Array, slides: Slides, /) -> Array:
    return xp.max(windows(xp, x, slides, lowest(xp, x)), axis=_own_axes(slides))


def _ties(xp: Namespace, x: Array, out: Array, slides: Slides) -> Array:
    """Return which elements of each window are its maximum."""
    maxima = xp.expand_dims(out, axis=_own_axes(slides))
    return windows(xp, x, slides, -math.inf) == maxima


def _elements_inside(xp: Namespace, x: Array, slides: Slides) -> Array:
    """Return how many of each window's elements are not padding."""
    count: Any = 1
    for axis, slide in enumerate(slides, -len(slides)):
        steps = _along(xp, slide.steps, axis, x)
        first = (
            xp.astype(steps, quickest_index_dtype(xp, slide.extent, x)) * slide.stride
            - slide.before
        )
        inside = xp.minimum(first + slide.size, min(x.shape[axis], slide.extent)) - xp.maximum(
            first, 0
        )
        count = count * xp.astype(inside, x.dtype)
    return count


def _per_tie(xp: Namespace, t: Array, x: Array, out: Array, slides: Slides) -> Array:
    """Divide by the number of ties in each window. A maximum that is NaN gives NaN."""
    ties = xp.sum(xp.astype(_ties(xp, x, out, slides), x.dtype), axis=_own_axes(slides))
    if any(s.before or s.extent > n for s, n in zip(slides[::-1], x.shape[::-1], strict=False)):
        ties = xp.minimum(ties, _elements_inside(xp, x, slides))  # the padding ties with -inf
    return xp.chain_divide(t, xp.where(ties == 0, xp.nan, ties))


@_window_maxima.defjvp("x")
def _(t: Array, xp: Namespace, x: Array, out: Array, slides: Slides) -> Array:
    maxima = xp.expand_dims(out, axis=_own_axes(slides))
    terms = xp.where(windows(xp, x, slides, -math.inf) < maxima, 0, windows(xp, t, slides))
    return _per_tie(xp, xp.sum(terms, axis=_own_axes(slides)), x, out, slides)


@_window_maxima.defvjp("x")
def _(g: Array, xp: Namespace, x: Array, out: Array, slides: Slides) -> Array:
    holders = _Holders(xp, x.shape, slides)
    shares = holders.of_windows(_per_tie(xp, g, x, out, slides))
    return holders.total(xp.where(holders.of_elements(x) < holders.of_windows(out), 0, shares))


def _pooling_slides(x: Array, size: PerAxis, stride: PerAxis | None, padding: Padding) -> Slides:
    if not is_array(x):
        raise TypeError(f"x must be an array, got {x!r}")
    count = len(size) if isinstance(size, (tuple, list)) else x.ndim - 2
    if not 1 <= count <= min(x.ndim, 3):
        raise ValueError(
            "x must have the shape (examples, channels, *spatial) with 1 to 3 spatial axes, "
            f"or size must name each of those; got size={size}"
        )
    sizes = per_axis(size, "size", count)
    if any(max(ends) >= n for ends, n in zip(margins(padding, count), sizes, strict=True)):
        raise ValueError(f"padding must be less than the size {tuple(sizes)}, got {padding}")
    if 0 in x.shape[-count:]:
        raise ValueError("a spatial axis of x is empty")
    return slides_over(x.shape[-count:], sizes, sizes if stride is None else stride, 1, padding)


@op(composite=True, accepts="real")
def max_pool(
    xp: Namespace,
    x: Array,
    /,
    size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
) -> Array:
    """Return the largest element of each window, as PyTorch's ``max_pool2d``.

    Elements that tie for a window's maximum share its gradient evenly. A window with a NaN gives
    NaN, and so do its elements' gradients.

    Parameters
    ----------
    x
        A real array of shape ``(examples, channels, *spatial)``, with 1 to 3 spatial axes.
    size
        The length of a window: an int, or one for each spatial axis. In the second case any
        number of axes may come before those. So an image of shape ``(channels, height, width)``
        needs a pair: with an int it counts as a batch of 1-D signals.
    stride
        The distance between windows, by default `size`. An axis of length ``n``, padding
        included, gives ``(n - size) // stride + 1`` results.
    padding
        How far a window may reach past each end, which must be less than `size`: an int, or for
        each spatial axis an int or a ``(before, after)`` pair. What lies there is ignored.

    Examples
    --------
    >>> x = np.array([[[1.0, 3.0, 2.0, 2.0]]])
    >>> po.max_pool(x, 2)
    array([[[3., 2.]]])
    >>> po.grad(lambda x: po.sum(po.max_pool(x, 2)))(x)
    array([[[0. , 1. , 0.5, 0.5]]])
    """
    slides = _pooling_slides(x, size, stride, padding)
    if xp._info(x.dtype).kind == "bool":  # the standard does not order these
        return xp._window_maxima(xp.astype(x, xp.int8), slides) > 0
    return xp._window_maxima(x, slides)


@op(composite=True, accepts="floating")
def avg_pool(
    xp: Namespace,
    x: Array,
    /,
    size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
) -> Array:
    """Return the mean of each window, as PyTorch's ``avg_pool2d``.

    Parameters
    ----------
    x
        A floating-point array of shape ``(examples, channels, *spatial)``, with 1 to 3 spatial
        axes.
    size, stride
        As in `max_pool`.
    padding
        As in `max_pool`, but the padding counts as zeros. To leave it out of the mean, divide by
        the same call on ones.

    Examples
    --------
    >>> po.avg_pool(np.array([[[1.0, 3.0, 2.0, 6.0]]]), 2, stride=1)
    array([[[2. , 2.5, 4. ]]])
    """
    return xp._window_means(x, _pooling_slides(x, size, stride, padding))
