"""What convolutions are made of: two primitives, whose derivatives are again those two.

`_filtered` applies weights to every window of an array, and `_weight_gradient` is its transpose in
the weights. Each has three forms. With few channels, a kernel sums over the windows where they
lie. With many, blocks of windows are copied out for a matrix product. Without kernels, a plain
filter along one axis goes to `correlated`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

from portops._core import Array, Namespace, Shape, device_of, op
from portops._graph.graph import Graph, Node
from portops._graph.lowering import lowering
from portops._graph.windows import Slide, Slides
from portops._ops.signals.correlation import correlated
from portops._ops.signals.windows import padded, resized, reverse, windows
from portops._primitives.arrays.views import sliced, whole_batch
from portops._primitives.linalg.matmul import regroup, transposed

#: With up to so many filters in a group, reading a window for each is quicker than copying it.
_FEW_FILTERS = 4
_LEAST_BLOCK = 2**20  # elements
_LONG_SUM = 256  # terms


def _grouped(xp: Namespace, x: Array, axis: int, groups: int) -> Array:
    """Split an axis of channels into groups, and the channels in each."""
    return xp.reshape(x, (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))


def _merged(xp: Namespace, x: Array, *first: list[int]) -> Array:
    """Regroup the first three axes of `x`."""
    return regroup(xp, x, *first, *[[axis] for axis in range(3, x.ndim)])


def _filtered_shape(x_shape: Shape, w_shape: Shape, slides: Slides) -> Shape:
    return (x_shape[0], w_shape[0], *[slide.steps for slide in slides])


def _weight_shape(x_shape: Shape, y_shape: Shape, slides: Slides, groups: int) -> Shape:
    return (y_shape[1], x_shape[1] // groups, *[slide.size for slide in slides])


def _all_windows(xp: Namespace, x: Array, slides: Slides, groups: int) -> Array:
    """Return windows with the axes (example, group, 1, channel, *step, *element)."""
    return xp.expand_dims(windows(xp, _grouped(xp, x, 1, groups), slides), axis=2)


def _filtered_in_place(
    xp: Namespace, x: Array, w: Array, slides: Slides, groups: int, zero_wins: bool
) -> Array:
    weights = xp.expand_dims(_grouped(xp, w, 0, groups), axis=tuple(range(3, 3 + len(slides))))
    terms = (xp.chain if zero_wins else xp.multiply)(_all_windows(xp, x, slides, groups), weights)
    total = xp.sum(terms, axis=(3, *range(-len(slides), 0)), dtype=x.dtype)
    return xp.reshape(total, _filtered_shape(x.shape, w.shape, slides))


def _weight_gradient_in_place(
    xp: Namespace, x: Array, y: Array, slides: Slides, groups: int
) -> Array:
    count = len(slides)
    factors = xp.expand_dims(_grouped(xp, y, 1, groups), axis=(3, *range(4 + count, 4 + 2 * count)))
    # Each row is summed first, for all the weights in turn, so that it is read from cache.
    inner = next((n for n in range(1, count) if math.prod(y.shape[-n:]) >= _LONG_SUM), count)
    rows, last = range(4 + count - inner, 4 + count), range(-inner, 0)
    both = _all_windows(xp, x, slides, groups), factors
    terms = xp.chain(*[xp.moveaxis(each, tuple(rows), tuple(last)) for each in both])
    by_row = xp.sum(terms, axis=tuple(last), dtype=x.dtype)
    total = xp.sum(by_row, axis=(0, *range(4, rows.start)), dtype=x.dtype)
    return xp.reshape(total, _weight_shape(x.shape, y.shape, slides, groups))


def _blocks(
    xp: Namespace, x: Array, slides: Slides, groups: int
) -> Iterator[tuple[slice, slice, Array]]:
    """Copy out the windows in blocks of about the size of `x`.

    Yields a block's examples, its steps along the first spatial axis, and for each group a matrix
    with a window of all its channels in each column.
    """
    first, count = slides[0], len(slides)
    per_step = x.shape[1] * math.prod(each.steps * each.size for each in slides) // first.steps
    room = max(max(math.prod(x.shape), _LEAST_BLOCK) // max(per_step, 1), 1)
    whole, height = padded(xp, _grouped(xp, x, 1, groups), slides), max(room // first.steps, 1)
    starts, tops = range(0, max(x.shape[0], 1), height), range(0, first.steps, room)
    for start, top in itertools.product(starts, tops):
        examples = slice(start, start + height)
        part = first._replace(steps=min(room, first.steps - top))
        rows = slice(top * first.stride, top * first.stride + part.extent)
        block = sliced(xp, sliced(xp, whole, 0, examples), 3, rows)
        found = xp._windows(block, (part, *slides[1:]))
        steps, elements = range(3, 3 + count), range(3 + count, found.ndim)
        yield examples, slice(top, top + room), regroup(xp, found, [1], [2, *elements], [0, *steps])


def _filtered_in_blocks(
    xp: Namespace, x: Array, w: Array, slides: Slides, groups: int, zero_wins: bool
) -> Array:
    matrices = regroup(xp, _grouped(xp, w, 0, groups), [0], [1], range(2, w.ndim + 1))
    matmul, shape = (xp.chain_matmul if zero_wins else xp.matmul), (x.shape, w.shape, slides)
    batch, channels, height, *rest = _filtered_shape(*shape)
    bands: list[list[Array]] = []
    for examples, rows, columns in _blocks(xp, x, slides, groups):
        product = matmul(matrices, columns)
        counts = len(range(batch)[examples]), len(range(height)[rows])
        bands += [] if rows.start else [[]]
        bands[-1].append(xp.moveaxis(xp.reshape(product, (channels, *counts, *rest)), 1, 0))
    return xp.concat([xp.concat(band, axis=2) if band[1:] else band[0] for band in bands])


def _weight_gradient_in_blocks(
    xp: Namespace, x: Array, y: Array, slides: Slides, groups: int
) -> Array:
    total: Any = 0
    for examples, rows, columns in _blocks(xp, x, slides, groups):
        part = _grouped(xp, sliced(xp, sliced(xp, y, 0, examples), 2, rows), 1, groups)
        factors = regroup(xp, part, [1], [0, *range(3, part.ndim)], [2])
        total = total + xp.chain_matmul(columns, factors)
    return xp.reshape(transposed(xp, total), _weight_shape(x.shape, y.shape, slides, groups))


def _as_lines(xp: Namespace, x: Array, slides: Slides, groups: int, filters: int) -> Array | None:
    """Return `x` padded and with the axes (example, group, 1, time), if `correlated` suits it."""
    slide = slides[0]
    is_plain = len(slides) == slide.stride == slide.dilation == 1 and x.shape[1] == groups
    if not (is_plain and 0 < filters <= _FEW_FILTERS * groups and x.shape[0]):
        return None
    return _grouped(xp, padded(xp, x, slides), 1, groups)


@op(accepts="numeric", primitive=True, widen=False)
def _filtered(
    xp: Namespace, x: Array, w: Array, slides: Slides, groups: int, zero_wins: bool, /
) -> Array:
    """Do the work of `conv`. Rules ask that `zero_wins` over inf and NaN, as in `chain_matmul`."""
    if (lines := _as_lines(xp, x, slides, groups, w.shape[0])) is None:
        return _filtered_in_blocks(xp, x, w, slides, groups, zero_wins)
    found = correlated(xp, lines, xp.reshape(w, (1, groups, -1, w.shape[-1])), zero_wins)
    return xp.reshape(found, _filtered_shape(x.shape, w.shape, slides))


@op(accepts="numeric", primitive=True, widen=False)
def _weight_gradient(xp: Namespace, x: Array, y: Array, slides: Slides, groups: int, /) -> Array:
    """Return the gradient in `w` of ``sum(y * _filtered(x, w))``. Zero wins."""
    if (lines := _as_lines(xp, x, slides, groups, y.shape[1])) is None:
        return _weight_gradient_in_blocks(xp, x, y, slides, groups)
    found = xp.sum(correlated(xp, lines, _grouped(xp, y, 1, groups), True), axis=0, dtype=x.dtype)
    return xp.reshape(found, _weight_shape(x.shape, y.shape, slides, groups))


@lowering(_filtered, computes=False)
def _(g: Graph, x: Node, w: Node, slides: Slides, groups: int, zero_wins: bool) -> Node:
    form = _filtered_in_place if w.shape[0] <= _FEW_FILTERS * groups else _filtered_in_blocks
    return g.traced(partial(form, slides=slides, groups=groups, zero_wins=zero_wins), x, w)[0]


@lowering(_weight_gradient, computes=False)
def _(g: Graph, x: Node, y: Node, slides: Slides, groups: int) -> Node:
    few = y.shape[1] <= _FEW_FILTERS * groups
    form = _weight_gradient_in_place if few else _weight_gradient_in_blocks
    return g.traced(partial(form, slides=slides, groups=groups), x, y)[0]


def _windows_tried(slides: Slides) -> int:
    """Return how many terms `_spread` takes for each result, in one channel."""
    return math.prod(x.size if x.dilation > 1 else -(-x.size // x.stride) for x in slides)


def spread(
    xp: Namespace, y: Array, w: Array, slides: Slides, groups: int, lengths: Shape, zero_wins: bool
) -> Array:
    """Return the transpose of `_filtered` in `x`, whose spatial axes have these `lengths`."""
    # Each product lands at ``i * stride + j * dilation``, so either array may act as the filter.
    swapped = tuple(Slide(x.size, x.steps, x.dilation, x.stride, x.before) for x in slides)
    if 2 * _windows_tried(swapped) > _windows_tried(slides):
        return _spread(xp, y, w, slides, groups, lengths, zero_wins)
    found = _spread(
        xp, xp.moveaxis(w, 1, 0), xp.moveaxis(y, 1, 0), swapped, groups, lengths, zero_wins
    )
    return _merged(xp, _grouped(xp, found, 1, groups), [2], [1, 0])


def _plainly_strided(xp: Namespace, y: Array, slides: Slides) -> tuple[Array, Slides]:
    """Take out each stride that comes with a dilation or is never taken, by spacing out `y`."""
    gaps = [x.stride if x.dilation > 1 or x.steps == 1 else 1 for x in slides]
    places = [range(0, (x.steps - 1) * gap + 1, gap) for x, gap in zip(slides, gaps, strict=True)]
    if (shape := (*y.shape[:2], *[at.stop for at in places])) != y.shape:
        y = xp._unslice(y, (*map(range, y.shape[:2]), *places), shape)
    pairs = zip(slides, places, strict=True)
    return y, tuple(x._replace(steps=at.stop, stride=x.stride // at.step) for x, at in pairs)


def _spread(
    xp: Namespace, y: Array, w: Array, slides: Slides, groups: int, lengths: Shape, zero_wins: bool
) -> Array:
    """Filter `y` into a channel for each position within a stride, and weave those together.

    Along each axis, the weights fill a table with a column for each such position, and a row for
    each window that may reach it.
    """
    y, slides = _plainly_strided(xp, y, slides)
    count, strides = len(slides), [slide.stride for slide in slides]
    back, w = tuple(map(reverse, slides, lengths)), _grouped(xp, w, 0, groups)
    tables = [(slide.size, stride) for slide, stride in zip(back, strides, strict=True)]
    if (framed := (*w.shape[:3], *map(math.prod, tables))) != w.shape:
        places = [range(start := -x.before % x.stride, start + x.size) for x in slides]
        w = xp._unslice(w, (*map(range, w.shape[:3]), *places), framed)
    rows, columns = range(3, 3 + 2 * count, 2), range(4, 4 + 2 * count, 2)
    channels, w = groups * w.shape[2], xp.reshape(w, sum(tables, w.shape[:3]))
    w = regroup(xp, xp.flip(w, axis=tuple(rows)), [0, 2, *columns], [1], *[[at] for at in rows])
    found = xp._filtered(y, w, back, groups, zero_wins)
    found = xp.reshape(found, (y.shape[0], channels, *strides, *found.shape[2:]))
    woven = regroup(xp, found, [0], [1], *[[at + count, at] for at in range(2, 2 + count)])
    return resized(xp, woven, list(map(range, lengths)))


_filtered.defshape(lambda x, w, slides: (_filtered_shape(x.shape, w.shape, slides), x.dtype))
_filtered.defjvp("x")(lambda t, xp, w, slides, groups: xp._filtered(t, w, slides, groups, True))
_filtered.defjvp("w")(lambda t, xp, x, slides, groups: xp._filtered(x, t, slides, groups, True))
_filtered.defvjp("w")(lambda g, xp, x, slides, groups: xp._weight_gradient(x, g, slides, groups))
_filtered.defvjp("x")(
    lambda g, xp, x_shape, w, slides, groups: spread(xp, g, w, slides, groups, x_shape[2:], True)
)

_weight_gradient.defshape(
    lambda x, y, slides, groups: (_weight_shape(x.shape, y.shape, slides, groups), x.dtype)
)
_weight_gradient.defjvp("x")(
    lambda t, xp, y, slides, groups: xp._weight_gradient(t, y, slides, groups)
)
_weight_gradient.defjvp("y")(
    lambda t, xp, x, slides, groups: xp._weight_gradient(x, t, slides, groups)
)
_weight_gradient.defvjp("y")(
    lambda g, xp, x, slides, groups: xp._filtered(x, g, slides, groups, True)
)
_weight_gradient.defvjp("x")(
    lambda g, xp, x_shape, y, slides, groups: spread(xp, y, g, slides, groups, x_shape[2:], True)
)


@_filtered.defbatch
def _(
    size: int, xp: Namespace, x: Array, w: Array, slides: Slides, groups: int, zero_wins: bool
) -> Array:
    shape = _filtered_shape(x.shape[1:], w.shape[1:], slides)
    if w.shape[0] == 1:  # the batch is only more examples
        found = xp._filtered(_merged(xp, x, [0, 1], [2]), w[0, ...], slides, groups, zero_wins)
        return xp.reshape(found, (size, *shape))
    if not size:
        return xp.zeros((0, *shape), dtype=x.dtype, device=device_of(x))
    # Otherwise it is more groups.
    x, w = _merged(xp, whole_batch(xp, size, x)[0], [1], [0, 2]), _merged(xp, w, [0, 1], [2])
    found = xp._filtered(x, w, slides, size * groups, zero_wins)
    return xp.moveaxis(xp.reshape(found, (shape[0], size, *shape[1:])), 1, 0)


@_weight_gradient.defbatch
def _(size: int, xp: Namespace, x: Array, y: Array, slides: Slides, groups: int) -> Array:
    both = [_merged(xp, each, [1], [0, 2]) for each in whole_batch(xp, size, x, y)]
    found = xp._weight_gradient(*both, slides, max(size * groups, 1))
    return xp.reshape(found, (size, *_weight_shape(x.shape[1:], y.shape[1:], slides, groups)))
