"""Interpolation: reading a grid between its points."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any, Literal, NamedTuple, get_args

from portops._core import Array, DType, Namespace, Shape, is_array, is_scalar, op
from portops._core.shapes import checked_count
from portops._primitives.arrays.views import flattened
from portops._primitives.tools.formats import is_complex, quickest_index_dtype

Mode = Literal["nearest", "constant", "grid-constant", "reflect", "mirror", "wrap", "grid-wrap"]


class _Point(NamedTuple):
    """A point of the grid beside each position, along one axis or in the flattened whole."""

    #: Its index is ``base + step``. Points that share a `base` cost a kernel less to find.
    base: Array
    step: int
    weight: Any
    #: The conditions for it to lie in the grid. Where one fails, `cval` stands in.
    conditions: tuple[Array, ...] = ()


class _Axis(NamedTuple):
    """Where the positions lie along one axis."""

    below: _Point
    above: _Point
    #: Where the weights stay the same as a position moves, if anywhere.
    is_flat: Array | None = None
    #: Where a position half-way is taken to `below`, if anywhere.
    rounds_down: Array | None = None


def _as_index(xp: Namespace, whole: Array, dtype: DType) -> Array:
    return xp.astype(xp.where(xp.isnan(whole), 0, whole), dtype)


def _within_edges(xp: Namespace, at: Array, size: int, mode: Mode, dtype: DType) -> _Axis:
    """Serve the modes that bring each position into the grid."""
    last, is_outside = size - 1, (at < 0) | (at > size - 1)
    if mode == "wrap":  # the first point and the last are in one place
        lap = max(last, 1)
        at = xp.where(at < 0, lap - xp.remainder(-at, lap), at)
        at = xp.where(at > last, xp.remainder(at, lap), at)
    is_flat = (at < 0) | (at >= last)
    at = xp.where(at < 0, 0, xp.where(is_flat, last, at))
    whole = xp.minimum(xp.floor(at), max(last - 1, 0))
    base, share = _as_index(xp, whole, dtype), at - whole
    conditions = (~is_outside,) if mode == "constant" else ()
    below = _Point(base, 0, 1 - share, conditions)
    return _Axis(below, _Point(base, min(last, 1), share, conditions), is_flat)


def _beyond_edges(xp: Namespace, at: Array, size: int, mode: Mode, dtype: DType) -> _Axis:
    """Serve the modes that extend the grid with further points."""
    period = {"reflect": 2 * size, "mirror": max(2 * size - 2, 1), "grid-wrap": size}.get(mode)
    at = at if period else xp.clip(at, -2, size)
    whole = xp.floor(at)
    first, share = (
        _as_index(xp, xp.remainder(whole, period) if period else whole, dtype),
        at - whole,
    )

    def point(index: Array, weight: Array) -> _Point:
        if not period:
            return _Point(xp.clip(index, 0, size - 1), 0, weight, (index >= 0, index < size))
        index = xp.where(index == period, 0, index)
        mirrored = period - (mode == "reflect") - index
        return _Point(xp.where(index < size, index, mirrored), 0, weight)

    below, above = point(first, 1 - share), point(first + 1, share)
    if mode not in ("reflect", "mirror"):
        return _Axis(below, above)
    # SciPy mirrors a position and then rounds it up, except within one step past the last point.
    return _Axis(below, above, None, (below.base > above.base) & ((first != size - 1) | (at < 0)))


def _nearer(xp: Namespace, axis: _Axis) -> _Point:
    """Return whichever point is the nearer."""
    below, above, _, rounds_down = axis
    is_below = above.weight < 0.5
    if rounds_down is not None:
        is_below = is_below | ((above.weight == 0.5) & rounds_down)
    pick = partial(xp.where, is_below)
    index = pick(below.base + below.step, above.base + above.step)
    return _Point(index, 0, 1, tuple(map(pick, below.conditions, above.conditions)))


class _Cells:
    """The cell of the grid in which each position lies."""

    def __init__(self, xp: Namespace, shape: Shape, at: Array, order: int, mode: Mode) -> None:
        dtype = quickest_index_dtype(xp, 2 * math.prod(shape), at)  # a period is twice an axis
        locate = _within_edges if mode in ("nearest", "constant", "wrap") else _beyond_edges
        self._axes = [locate(xp, at[axis, ...], n, mode, dtype) for axis, n in enumerate(shape)]
        self._points = [axis[:2] if order else [_nearer(xp, axis)] for axis in self._axes]
        self._xp, self._shape, self._order = xp, shape, order
        #: NaN where a weight is, and else 0. It is added to results, as zero would win over NaN.
        self.undefined = 0 * reduce(xp.add, [axis.above.weight for axis in self._axes])

    def _corners(self) -> Iterator[_Point]:
        for points in itertools.product(*self._points):
            base, step, weight, conditions = points[0]
            for each, size in zip(points[1:], self._shape[1:], strict=True):
                base, step = base * size + each.base, step * size + each.step
                weight, conditions = weight * each.weight, conditions + each.conditions
            yield _Point(base + step if step else base, 0, weight, conditions)

    def _inside_else(self, corner: _Point, x: Array, other: complex) -> Array:
        if not corner.conditions:
            return x
        return self._xp.where(reduce(self._xp.logical_and, corner.conditions), x, other)

    def read(self, x: Array, cval: complex) -> list[Array]:
        """Return the values at the corners."""
        flat, gather = flattened(self._xp, x), self._xp._gather
        return [
            self._inside_else(each, gather(flat, each.base, 0), cval) for each in self._corners()
        ]

    def blended(self, values: list[Array], slope_along: int | None = None) -> Array:
        """Interpolate between the corners' `values`, or return the derivative in one coordinate."""
        xp = self._xp
        for at, (below, above, is_flat, _) in reversed(list(enumerate(self._axes * self._order))):
            pairs = list(zip(values[::2], values[1::2], strict=True))
            if at != slope_along:
                values = [xp.chain(below.weight, a) + xp.chain(above.weight, b) for a, b in pairs]
            else:
                values = [
                    b - a if is_flat is None else xp.where(is_flat, 0, b - a) for a, b in pairs
                ]
        return values[0] + self.undefined

    def spread(self, g: Array) -> Array:
        """Return the transpose of reading and blending."""
        xp, totals = self._xp, []
        for corner in self._corners():
            share = self._inside_else(corner, xp.chain(g, corner.weight + self.undefined), 0)
            totals.append(xp._ungather(share, corner.base, 0, math.prod(self._shape)))
        return xp.reshape(reduce(xp.add, totals), self._shape)


@op(accepts="floating")
def _resampled(xp: Namespace, x: Array, at: Array, order: int, mode: Mode, cval: Any, /) -> Array:
    cells = _Cells(xp, x.shape, at, order, mode)
    return cells.blended(cells.read(x, cval))


def _slopes(xp: Namespace, x: Array, at: Array, mode: Mode, cval: complex) -> list[Array]:
    cells = _Cells(xp, x.shape, at, 1, mode)
    values = cells.read(x, cval)
    return [cells.blended(values, axis) for axis in range(x.ndim)]


@_resampled.defjvp("x")
def _(t: Array, xp: Namespace, at: Array, order: int, mode: Mode) -> Array:
    return xp._resampled(t, at, order, mode, 0)


@_resampled.defvjp("x")
def _(g: Array, xp: Namespace, x_shape: Shape, at: Array, order: int, mode: Mode) -> Array:
    return _Cells(xp, x_shape, at, order, mode).spread(g)


@_resampled.defjvp("at")
def _(t: Array, xp: Namespace, x: Array, at: Array, order: int, mode: Mode, cval: Any) -> Array:
    slopes = _slopes(xp, x, at, mode, cval) if order else []
    shares = [xp.chain(t[axis, ...], slope) for axis, slope in enumerate(slopes)]
    return reduce(xp.add, shares) if order else None


@_resampled.defvjp("at")
def _(g: Array, xp: Namespace, x: Array, at: Array, order: int, mode: Mode, cval: Any) -> Array:
    return (
        xp.stack([xp.chain(g, each) for each in _slopes(xp, x, at, mode, cval)]) if order else None
    )


@op(composite=True, accepts="floating", widen=False)
def map_coordinates(
    xp: Namespace,
    x: Array,
    coordinates: Sequence[Array] | Array,
    /,
    *,
    order: int = 1,
    mode: Mode = "nearest",
    cval: complex = 0.0,
) -> Array:
    """Read `x` at fractional indices, as SciPy's ``ndimage.map_coordinates`` does.

    It is differentiable in the values and in the positions. At a point of the grid the slope is
    that on its right. A point of weight 0 is ignored, even if it is not finite. A position that is
    NaN gives NaN, and so does an infinite one if the grid repeats.

    Parameters
    ----------
    x
        A floating-point array, real or complex, with at least one axis. For several channels,
        use `vmap`.
    coordinates
        A real floating-point array of shape ``(x.ndim, *shape)``, or a list of ``x.ndim`` arrays
        that broadcast to ``shape``. The result has that shape.
    order
        1 interpolates linearly along each axis. 0 takes the nearest point, with SciPy's ties.
    mode
        What lies beyond the edges. With ``a b c`` as the grid:

        - "nearest": ``a a | a b c | c c``
        - "reflect": ``b a | a b c | c b``
        - "mirror": ``c b | a b c | b a``
        - "grid-wrap": ``b c | a b c | a b``
        - "wrap": likewise, but with ``a`` and ``c`` in one place
        - "grid-constant": points with the value `cval`
        - "constant": `cval`, from right beside the edge
    cval
        A number, for the last two modes.

    Examples
    --------
    >>> image = np.array([[0.0, 1.0], [2.0, 3.0]])
    >>> po.map_coordinates(image, np.array([[0.5, 1.0], [0.5, 7.0]]))
    array([1.5, 3. ])
    """
    if isinstance(coordinates, (list, tuple)):
        if not (coordinates and all(map(is_array, coordinates))):
            raise TypeError("coordinates must be an array, or a list of arrays")
        coordinates = xp.stack(xp.broadcast_arrays(*coordinates))
    at: Array = coordinates
    if not (is_array(x) and is_array(at) and xp._info(at.dtype).kind == "real"):
        raise TypeError("x must be an array, and coordinates a real floating-point one")
    if not x.ndim or 0 in x.shape or at.shape[:1] != (x.ndim,):
        raise ValueError(
            "x must not be empty, and coordinates must have a row for each of its axes; "
            f"got shapes {tuple(x.shape)} and {tuple(at.shape)}"
        )
    if checked_count(order, "order") > 1:
        raise ValueError(f"order must be 0 or 1, got {order!r}")
    if mode not in get_args(Mode):
        raise ValueError(f"mode must be one of {get_args(Mode)}, got {mode!r}")
    if not is_scalar(cval) or (isinstance(cval, complex) and not is_complex(xp, x)):
        raise TypeError(f"cval must be a number that x can hold, got {cval!r}")
    return xp._resampled(x, at, order, mode, cval)
