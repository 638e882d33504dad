"""``x[index]`` and ``x[index] = value`` with NumPy's meaning, made of primitives.

An index is a basic part (ints, slices, None), which gives a view, and then index arrays.
"""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from portops._core import (
    Array,
    Namespace,
    Shape,
    broadcast_shapes,
    device_of,
    is_array,
    is_scalar,
    member,
)
from portops._core.aliasing import Picked
from portops._core.backend import backend_of, is_numpy_scalar
from portops._core.cache import BoundedCache
from portops._core.results import finish, lifted
from portops._core.selection import Selection, refuse
from portops._core.shapes import inverse_order, replaced
from portops._core.trace import Box, stage
from portops._core.tracer import Tracer
from portops._primitives.arrays.views import Ranges, _slice, reshape, with_shape
from portops._primitives.indexing import updates as _updates  # noqa: F401 - adds to `xp`
from portops._primitives.tools.formats import is_complex


class _ParsedIndex(NamedTuple):
    """What an index does to an array of a given shape."""

    #: What the basic part picks from each axis, and the shape of the view that it gives.
    ranges: Ranges
    shape: Shape
    #: Each index array or mask, by the first axis of the view that it applies to.
    arrays: dict[int, Array]
    #: Whether something stands between index arrays, which sends their axes to the front.
    separated: bool
    #: Whether the view has every element, in order.
    whole: bool
    #: The axis of the array itself at which each of `arrays` stands.
    array_axes: tuple[int, ...]


_PLAIN_BOUNDS = frozenset({int, type(None)})
_PARSED: BoundedCache[_ParsedIndex] = BoundedCache(4096)


def _item(xp: Namespace, item: Any, x: Array) -> Any:
    """Return one entry of an index as an int, a slice of ints, None, Ellipsis or an array."""
    if type(item) is int or item is None or item is Ellipsis:
        return item
    if type(item) is slice:
        bounds = (item.start, item.stop, item.step)
        if _PLAIN_BOUNDS.issuperset(map(type, bounds)):
            return item
        return slice(*[each if each is None else operator.index(each) for each in bounds])
    if isinstance(item, (bool, np.bool_)):
        item = xp.asarray(bool(item), device=device_of(x))
    elif isinstance(item, (list, tuple, range)):
        item = xp.asarray(list(item), device=device_of(x))
        item = item if 0 not in item.shape else xp.astype(item, xp._index_dtype(device_of(x)))
    elif isinstance(item, np.integer) or (not is_array(item) and hasattr(item, "__index__")):
        return operator.index(item)
    elif backend_of(item) not in (None, xp._backend):
        if not isinstance(item, np.ndarray):
            raise TypeError(f"cannot index a {xp._backend.name} array with another library's")
        item = xp.asarray(item, device=device_of(x))
    if not is_array(item) or xp._info(item.dtype).inexact:
        found = f"an array of {item.dtype}" if is_array(item) else repr(item)
        raise IndexError(
            "an index is made of ints, slices, None, an ellipsis and arrays of integers or "
            f"booleans; got {found}"
        )
    return item


def _items(xp: Namespace, index: Any, x: Array) -> tuple[Any, ...]:
    if not isinstance(index, tuple):
        return (_item(xp, index, x),)
    return tuple([_item(xp, each, x) for each in index])


def _is_mask(xp: Namespace, item: Array) -> bool:
    return xp._info(item.dtype).kind == "bool"


def _axes_used(xp: Namespace, item: Any) -> int:
    if type(item) is int or type(item) is slice:
        return 1
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if _is_mask(xp, item) else 1


def _parse(xp: Namespace, items: tuple[Any, ...], shape: Shape) -> _ParsedIndex:
    """Work out what an index does. One with no array in it is cached."""
    key: list[Any] = [shape]
    for item in items:
        if type(item) is slice:
            key.append((item.start, item.stop, item.step))
        elif type(item) is int or item is None or item is Ellipsis:
            key.append(item)
        else:
            return _parse_anew(xp, items, shape)
    return _PARSED.get(known := tuple(key)) or _PARSED.put(known, _parse_anew(xp, items, shape))


def _parse_anew(xp: Namespace, items: tuple[Any, ...], shape: Shape) -> _ParsedIndex:
    spare = len(shape) - sum([_axes_used(xp, item) for item in items])
    if spare < 0:
        raise IndexError(f"{len(shape) - spare} indices are too many for shape {shape}")
    if [item is Ellipsis for item in items].count(True) > 1:
        raise IndexError("an index can have only one ellipsis")
    ranges: list[range] = []
    view: list[int] = []
    arrays, array_axes, advanced = {}, [], []
    for place, item in enumerate(items):
        axis = len(ranges)
        if type(item) is int:
            if not -shape[axis] <= item < shape[axis]:
                raise IndexError(f"index {item} is out of bounds for axis {axis} of shape {shape}")
            start = item % shape[axis]
            ranges.append(range(start, start + 1))
            advanced.append(place)  # beside an index array, an int counts as one
        elif type(item) is slice:
            ranges.append(range(shape[axis])[item])
            view.append(len(ranges[-1]))
        elif item is None:
            view.append(1)
        else:
            covered = shape[axis : axis + (spare if item is Ellipsis else _axes_used(xp, item))]
            ranges += map(range, covered)
            if item is not Ellipsis:
                if _is_mask(xp, item) and item.shape != covered and math.prod(item.shape):
                    raise IndexError(f"a mask of shape {item.shape} does not match axes {covered}")
                if not covered:  # a 0-d mask acts on a new axis
                    item, covered = xp.reshape(item, (1,)), (1,)
                arrays[len(view)] = item
                array_axes.append(axis)
                advanced.append(place)
            view += covered
    rest = shape[len(ranges) :]
    separated = bool(arrays) and advanced[-1] - advanced[0] >= len(advanced)
    picked = (*ranges, *map(range, rest))
    whole = picked == tuple(map(range, shape))
    return _ParsedIndex(picked, (*view, *rest), arrays, separated, whole, tuple(array_axes))


def _view(xp: Namespace, x: Array, parsed: _ParsedIndex) -> Array:
    """Apply the basic part. The index is checked already, so the ops skip their own checks."""
    value = finish(x)
    if not parsed.whole:
        value = _slice.apply(xp._backend, (value, parsed.ranges))
    if value.shape != parsed.shape:
        value = reshape.apply(xp._backend, (value, parsed.shape, None))
    return Tracer(value, xp._backend) if isinstance(x, Tracer) else value


def _lifted(x: Array, parsed: _ParsedIndex, *values: Any) -> Any:
    """Return the arguments with their arrays `lifted`, the index arrays among them."""
    x, indices, *rest = lifted([x, list(parsed.arrays.values()), *values])
    return x, parsed._replace(arrays=dict(zip(parsed.arrays, indices, strict=True))), *rest


class _Gather:
    """The index arrays of a parsed index, merged into one `index` along one `axis`."""

    def __init__(self, xp: Namespace, parsed: _ParsedIndex) -> None:
        axes: list[int] = []
        sizes, indices = [], []
        for axis, array in parsed.arrays.items():
            mask = _is_mask(xp, array)
            covered = range(axis, axis + (array.ndim if mask else 1))
            axes += covered
            sizes.append(math.prod(parsed.shape[each] for each in covered))
            indices.append(xp._true_positions(array) if mask else array)
        try:
            broadcast_shapes(*[tuple(index.shape) for index in indices])
        except ValueError as error:
            raise IndexError(f"the index arrays' {error}") from None
        self.index = indices[0] if len(indices) == 1 else xp._ravel(tuple(sizes), *indices)
        self.axis = 0 if parsed.separated else axes[0]
        others = [axis for axis in range(len(parsed.shape)) if axis not in axes]
        self._order = (*others[: self.axis], *axes, *others[self.axis :])
        self._unmerged = tuple(parsed.shape[axis] for axis in self._order)
        self.shape = replaced(self._unmerged, self.axis, len(axes), (math.prod(sizes),))
        self.selected = replaced(self.shape, self.axis, 1, tuple(self.index.shape))
        self._xp, self._separated = xp, parsed.separated

    def merge(self, view: Array) -> Array:
        """Bring the indexed axes of `view` together, as one."""
        view = self._xp.permute_dims(view, self._order) if self._separated else view
        return view if view.shape == self.shape else self._xp.reshape(view, self.shape)

    def unmerge(self, merged: Array) -> Array:
        """Undo `merge`."""
        view = self._xp.reshape(merged, self._unmerged)
        return self._xp.permute_dims(view, inverse_order(self._order)) if self._separated else view


def _has_traced_integers(parsed: _ParsedIndex) -> bool:
    """Tell whether each index array is one integer, and a transform follows one of them."""
    indices = parsed.arrays.values()
    return not any(x.ndim for x in indices) and any(isinstance(finish(x), Box) for x in indices)


class _Spot:
    """What traced integers, ints and slices pick, as one `index` along one `axis`.

    It takes no view of the array first, so that reading, writing and the derivatives of both need
    touch only those elements.
    """

    def __init__(self, xp: Namespace, x: Array, parsed: _ParsedIndex) -> None:
        shape, given = (
            tuple(x.shape),
            dict(zip(parsed.array_axes, parsed.arrays.values(), strict=True)),
        )
        cut = [at for at, n in enumerate(shape) if at in given or parsed.ranges[at] != range(n)]
        self.axis, axes = cut[0], range(cut[0], cut[-1] + 1)
        indices = [
            given[at] if at in given else _listed(xp, parsed.ranges[at], axes[-1] - at, x)
            for at in axes
        ]
        sizes = shape[axes.start : axes.stop]
        self.index = indices[0] if len(axes) == 1 else xp._ravel(sizes, *indices)
        self.merged = with_shape(xp, x, replaced(shape, self.axis, len(axes), (math.prod(sizes),)))
        #: The shape of the selection as `merged` gives it, and as the caller sees it.
        self.gathered = replaced(shape, self.axis, len(axes), tuple(self.index.shape))
        self.selected = tuple([n for at, n in enumerate(parsed.shape) if at not in parsed.arrays])


def _listed(xp: Namespace, picked: range, later_axes: int, like: Array) -> Array:
    """Return a range as an index array, with `later_axes` further axes to broadcast over."""
    shape = (len(picked), *[1] * later_axes) if len(picked) != 1 else ()
    return xp.add(xp.multiply(xp._positions(shape, like), picked.step), max(picked.start, 0))


def _read_spot(xp: Namespace, x: Array, parsed: _ParsedIndex) -> Array:
    spot = _Spot(xp, x, parsed)
    return with_shape(xp, xp._gather(spot.merged, spot.index, spot.axis), spot.selected)


def _write_spot(xp: Namespace, x: Array, parsed: _ParsedIndex, value: Array) -> Array:
    spot = _Spot(xp, x, parsed)
    value = with_shape(xp, _spread(xp, value, spot.selected), spot.gathered)
    return with_shape(xp, xp._scatter(spot.merged, spot.index, value, spot.axis), tuple(x.shape))


class _Masked:
    """An index whose one array is a mask of unknown values, as under `fuse`; see `Selection`."""

    def __init__(self, xp: Namespace, parsed: _ParsedIndex) -> None:
        ((first, self.mask),) = parsed.arrays.items()
        merged = replaced(parsed.shape, first, self.mask.ndim, (self.mask.size,))
        self._xp, self._shape, self._merged = xp, parsed.shape, merged
        self._move = first, 0 if parsed.separated else first
        self.axis = self._move[1] - len(merged)

    @classmethod
    def of(cls, xp: Namespace, parsed: _ParsedIndex) -> _Masked | None:
        mask = next(iter(parsed.arrays.values())) if len(parsed.arrays) == 1 else None
        if isinstance(mask, Tracer) and _is_mask(xp, mask) and not mask._is_known():
            return cls(xp, parsed) if mask.size else None
        return None

    def _lined_up(self, view: Array) -> Array:
        return self._xp.moveaxis(self._xp.reshape(view, self._merged), *self._move)

    def read(self, view: Array) -> Selection:
        whole = Selection(self._lined_up(view), self.mask.copy(), self.axis)
        # In place of the other elements stands one on which ops neither fail nor give NaN.
        harmless = self._xp._info(view.dtype).inexact
        filler = self._xp.full((), harmless, dtype=view.dtype, device=device_of(view))
        whole.values = self._xp.where(whole.condition, whole.values, filler)
        return whole

    def write(self, view: Array, value: Selection) -> Array:
        if not value.lines_up_with(self.mask, self.axis):
            refuse()
        xp, old = self._xp, self._lined_up(view)
        new = _fitted(xp, _as_value(xp, value.values, view), tuple(old.shape))
        lined_up = xp.where(value.condition, new, old)
        return xp.reshape(xp.moveaxis(lined_up, *self._move[::-1]), self._shape)


@member("_getitem")
def getitem(xp: Namespace, x: Array, index: Any) -> Array:
    """Return ``x[index]``."""
    if type(index) is Selection and not _is_mask(xp, index):
        return Selection(getitem(xp, x, index.values), index.mask, index.axis + 1 - x.ndim)
    items = _items(xp, index, x)
    parsed = _parse(xp, items, tuple(x.shape))
    if parsed.arrays and (masked := _Masked.of(xp, parsed)):
        x, parsed = _lifted(x, parsed)
        return masked.read(_view(xp, x, parsed))
    if parsed.arrays and _has_traced_integers(parsed):
        part = _read_spot(xp, *_lifted(x, parsed))
        if part.ndim and isinstance(x, Tracer) and (around := stage()) and around.is_body:
            fixed = tuple([each.copy() if isinstance(each, Tracer) else each for each in items])
            part._join(x, lambda view: lambda parent, window: Picked(parent, fixed))
        return part
    if parsed.arrays:
        x, parsed = _lifted(x, parsed)
        gather = _Gather(xp, parsed)
        return xp._gather(gather.merge(_view(xp, x, parsed)), gather.index, gather.axis)
    view = _view(xp, x, parsed)
    # NumPy gives no view of a scalar, nor of one element picked by ints alone.
    if isinstance(x, Tracer) and not x._immutable and (parsed.shape or Ellipsis in items):
        view._share_memory(x, items)
    return view


def _as_value(xp: Namespace, value: Any, x: Array) -> Array:
    """Return what is assigned as an array with the dtype of `x`."""
    if isinstance(value, np.generic) or (is_numpy_scalar(value) and not xp._backend.on_host):
        value = value.item()
    if is_scalar(value):
        return xp.full((), value, dtype=x.dtype, device=device_of(x))
    if not is_array(value):
        return xp.asarray(value, dtype=x.dtype, device=device_of(x))
    if backend_of(value) is not xp._backend:
        raise TypeError(f"cannot assign a {type(value).__name__} to a {xp._backend.name} array")
    if is_complex(xp, value) and not is_complex(xp, x):
        raise TypeError(f"assigning {value.dtype} to {x.dtype} would drop the imaginary part")
    return value if value.dtype == x.dtype else xp.astype(value, x.dtype)


def _fitted(xp: Namespace, value: Array, shape: Shape) -> Array:
    """Give `value` the rank of `shape`, to which it must broadcast."""
    padded = (*[1] * len(shape), *value.shape)
    extra, fitted = padded[: value.ndim], padded[value.ndim :]
    if math.prod(extra) != 1 or any(a not in (1, b) for a, b in zip(fitted, shape, strict=True)):
        raise ValueError(f"cannot assign shape {tuple(value.shape)} to a selection of {shape}")
    return value if value.shape == fitted else xp.reshape(value, fitted)


def _spread(xp: Namespace, value: Array, shape: Shape) -> Array:
    return value if value.shape == shape else xp.broadcast_to(_fitted(xp, value, shape), shape)


def _mask_as_condition(
    xp: Namespace, parsed: _ParsedIndex, value: Array
) -> tuple[Array, Array] | None:
    """Return the arguments of a `where`, if one mask selects and each hit gets the same value."""
    (axis, mask), *others = parsed.arrays.items()
    if others or not _is_mask(xp, mask) or mask.shape != parsed.shape[axis : axis + mask.ndim]:
        return None
    after = parsed.shape[axis + mask.ndim :]
    if math.prod(value.shape[: max(value.ndim - len(after), 0)]) != 1:
        return None
    return xp.reshape(mask, (*mask.shape, *[1] * len(after))), _fitted(xp, value, after)


def _write_gathered(xp: Namespace, view: Array, parsed: _ParsedIndex, value: Array) -> Array:
    """Have each target read the last value meant for it, so that derivatives agree with it."""
    gather = _Gather(xp, parsed)
    index, axis, shape = gather.index, gather.axis, gather.shape
    value, count = _spread(xp, value, gather.selected), math.prod(index.shape)
    if not count:
        return view
    source = xp._last_mention(xp.reshape(index, (count,)), shape[axis])
    values = xp._gather(xp.reshape(value, replaced(shape, axis, 1, (count,))), source, axis)
    written = xp.reshape(xp.greater_equal(source, 0), (shape[axis], *[1] * (len(shape) - axis - 1)))
    return gather.unmerge(xp.where(written, values, gather.merge(view)))


@member("_setitem")
def setitem(xp: Namespace, x: Array, index: Any, value: Any) -> Array:
    """Return a new array: `x` as it would be after ``x[index] = value``."""
    parsed = _parse(xp, _items(xp, index, x), tuple(x.shape))
    if stage() is not None:
        x, parsed, value = _lifted(x, parsed, value)
    if type(value) is Selection:
        value = (_Masked.of(xp, parsed) or refuse()).write(_view(xp, x, parsed), value)
        if parsed.whole:
            return xp.reshape(value, tuple(x.shape))
    elif not parsed.arrays:
        value = _as_value(xp, value, x)
    elif _has_traced_integers(parsed):
        return _write_spot(xp, x, parsed, _as_value(xp, value, x))
    else:
        view, value = _view(xp, x, parsed), _as_value(xp, value, x)
        choice = _mask_as_condition(xp, parsed, value)
        value = xp.where(*choice, view) if choice else _write_gathered(xp, view, parsed, value)
        if value is not view and parsed.whole:
            return xp.reshape(value, tuple(x.shape))
    sliced = tuple(map(len, parsed.ranges))
    if math.prod(value.shape) == 1:
        sliced = (1,) * len(sliced)
    else:
        value = _spread(xp, value, parsed.shape)
    value = value if value.shape == sliced else xp.reshape(value, sliced)
    return xp._set_slice(x, value, parsed.ranges)


def add_at(xp: Namespace, x: Array, index: Any, value: Any) -> Array:
    """Return `x` plus the transpose of ``x[index]`` applied to `value`."""
    parsed = _parse(xp, _items(xp, index, x), tuple(x.shape))
    floating = xp._info(value.dtype).inexact if is_array(value) else isinstance(value, float)
    if floating and not xp._info(x.dtype).inexact:
        raise TypeError(f"adding floating-point values to {x.dtype} would drop their fractions")
    value = _as_value(xp, value, x)
    if parsed.arrays:
        gather = _Gather(xp, parsed)
        size = gather.shape[gather.axis]
        value = _spread(xp, value, gather.selected)
        value = gather.unmerge(xp._ungather(value, gather.index, gather.axis, size))
    value = xp.reshape(_spread(xp, value, parsed.shape), tuple(map(len, parsed.ranges)))
    return xp.add(x, value if parsed.whole else xp._unslice(value, parsed.ranges, tuple(x.shape)))
