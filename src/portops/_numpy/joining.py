"""Functions that join arrays, cut them apart, or add and remove elements."""

from __future__ import annotations

from typing import Any

import numpy as np

import portops as po
from portops._core import Array, normalize_axis
from portops._numpy.adapter import Arrays, Out, Raw, adapter, adapts, array_adapter
from portops._numpy.arrays import (
    along,
    as_array,
    as_indices,
    cast,
    flat,
    flat_unless,
    full,
    moved_here,
    one_of,
    promoted,
)
from portops._numpy.creation import linspace
from portops._numpy.reductions import mean
from portops._numpy.shapes import atleast_3d, with_ndim
from portops._numpy.statistics import median


@adapts("concat")
def concatenate(
    arrays: Arrays,
    axis: int | None = 0,
    out: Out = None,
    *,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Array:
    return po.concat(promoted(*arrays, dtype=dtype, casting=casting), axis=axis)


@adapter
def stack(
    arrays: Arrays, axis: int = 0, out: Out = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Array:
    return po.stack(promoted(*arrays, dtype=dtype, casting=casting), axis=axis)


@adapter
def vstack(tup: Arrays, *, dtype: Any = None, casting: str = "same_kind") -> Array:
    return concatenate([with_ndim(x, 2) for x in tup], dtype=dtype, casting=casting)


@adapter
def hstack(tup: Arrays, *, dtype: Any = None, casting: str = "same_kind") -> Array:
    axis = 1 if tup and tup[0].ndim > 1 else 0
    return concatenate([with_ndim(x, 1) for x in tup], axis, dtype=dtype, casting=casting)


@adapter
def dstack(tup: Arrays) -> Array:
    return concatenate([atleast_3d(x) for x in tup], 2)


@adapter
def column_stack(tup: Arrays) -> Array:
    return concatenate([x if x.ndim > 1 else with_ndim(x, 2).T for x in tup], 1)


def _depth_and_ndim(blocks: Any) -> tuple[int, int]:
    if type(blocks) is tuple:
        raise TypeError("blocks are arranged in lists, not in tuples")
    if type(blocks) is not list:
        return 0, np.ndim(blocks)
    below = [_depth_and_ndim(each) for each in blocks]
    if len({depth for depth, _ in below}) != 1:
        raise ValueError("the lists of blocks must not be empty, and must be nested equally deep")
    return below[0][0] + 1, max(ndim for _, ndim in below)


@array_adapter
def block(arrays: Raw) -> Array:
    depth, ndim = _depth_and_ndim(arrays)

    def joined(blocks: Any, axis: int) -> Array:
        if not axis:
            return with_ndim(as_array(blocks), max(depth, ndim))
        return concatenate([joined(each, axis + 1) for each in blocks], axis)

    return joined(arrays, -depth).copy()


@adapter
def append(arr: Array, values: Array, axis: int | None = None) -> Array:
    return concatenate([arr, values], axis)


@adapter
def insert(arr: Array, obj: Any, values: Array, axis: int | None = None) -> Array:
    arr, axis = flat_unless(axis, arr)
    size, values = arr.shape[axis], with_ndim(cast(values, arr.dtype), arr.ndim)
    places = np.arange(size)[obj] if type(obj) is slice else np.asarray(obj)
    places = np.flatnonzero(places) if places.dtype == bool else places
    values = values if places.ndim else po.moveaxis(values, 0, axis)
    count = values.shape[axis] if places.size == 1 else places.size
    values = po.broadcast_to(values, (*arr.shape[:axis], count, *arr.shape[axis + 1 :]))
    sources = np.insert(np.arange(size), obj, np.arange(size, size + count))
    return po.take(po.concat([arr, values], axis=axis), as_indices(sources), axis=axis)


@adapter
def delete(arr: Array, obj: Any, axis: int | None = None) -> Array:
    arr, axis = flat_unless(axis, arr)
    return po.take(arr, as_indices(np.delete(np.arange(arr.shape[axis]), obj)), axis=axis)


@adapter
def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    return list(po.split(ary, indices_or_sections, axis))


@adapter
def array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    if np.iterable(indices_or_sections):
        return split(ary, indices_or_sections, axis)
    if (sections := int(indices_or_sections)) <= 0:
        raise ValueError(f"the number of sections must be positive, got {sections}")
    length, longer = divmod(ary.shape[normalize_axis(axis, ary.ndim)], sections)
    return split(ary, [at * length + min(at, longer) for at in range(1, sections)], axis)


@adapter
def hsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    return split(ary, indices_or_sections, 1 if ary.ndim > 1 else 0)


@adapter
def vsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    if ary.ndim < 2:
        raise ValueError(f"vsplit needs 2 or more dimensions, got {ary.ndim}")
    return split(ary, indices_or_sections, 0)


@adapter
def dsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    return split(ary, indices_or_sections, 2)


@adapter
def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    layers = po.unstack(x, axis=axis)
    return layers if x.ndim > 1 else tuple([each.copy() for each in layers])


@adapter
def trim_zeros(filt: Array, trim: str = "fb", axis: Any = None) -> Array:
    if (trim := trim.lower()) not in ("fb", "bf", "f", "b"):
        raise ValueError(f"trim must be 'f', 'b' or both, got {trim!r}")
    axes = np.lib.array_utils.normalize_axis_tuple(
        range(filt.ndim) if axis is None else axis, filt.ndim
    )
    index = [slice(None)] * filt.ndim
    for each, held in enumerate(po.nonzero(filt)):
        if each in axes and not held.size:
            index[each] = slice(0)
        elif each in axes:
            first, last = int(po.min(held)), int(po.max(held))
            index[each] = slice(first if "f" in trim else 0, last + 1 if "b" in trim else None)
    return filt[tuple(index)]


_STATISTICS: dict[str, Any] = {"maximum": po.max, "minimum": po.min, "mean": mean, "median": median}
_COPYING = ("edge", "wrap", "reflect", "symmetric")
#: The one keyword that each mode of `pad` takes.
_OPTION_OF = {"constant": "constant_values", "linear_ramp": "end_values"}
_OPTION_OF |= dict.fromkeys(_STATISTICS, "stat_length")
_OPTION_OF |= dict.fromkeys(("reflect", "symmetric"), "reflect_type")


def _margin(x: Array, axis: int, width: int, mode: str, option: Any) -> Array:
    """Return what `pad` puts before `x`."""
    size, shape = x.shape[axis], (*x.shape[:axis], width, *x.shape[axis + 1 :])
    if mode in ("constant", "empty"):
        return full(shape, False if option is None else option, x.dtype)
    if not size:
        raise ValueError(f"axis {axis} is empty, so mode {mode!r} has nothing to extend")
    if mode in _COPYING:
        sources = np.pad(np.arange(size), (width, 0), mode)[:width]  # type: ignore[call-overload]
        return po.take(x, as_indices(sources), axis=axis)
    if mode == "linear_ramp":
        edge = x[(*along(axis, 0), ...)]
        return linspace(0 if option is None else option, edge, width, False, False, x.dtype, axis)
    near = x if option is None else x[along(axis, slice(int(option)))]
    value = _STATISTICS[mode](near, axis, keepdims=True)
    return full(shape, value if value.dtype == x.dtype else po.round(value), x.dtype)


@array_adapter
def pad(array: Array, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Array:
    one_of("mode", mode, ("constant", "empty", "linear_ramp", *_COPYING, *_STATISTICS))
    if unknown := kwargs.keys() - {_OPTION_OF.get(mode)}:
        raise ValueError(f"mode {mode!r} takes no keyword {min(unknown)!r}")
    one_of("reflect_type", kwargs.pop("reflect_type", "even"), ("even",))
    if isinstance(pad_width, dict):
        given = {normalize_axis(axis, array.ndim): each for axis, each in pad_width.items()}
        pad_width = [np.broadcast_to(given.get(axis, 0), 2) for axis in range(array.ndim)]
    widths = np.broadcast_to(pad_width, (array.ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError(f"pad_width must hold integers that are not negative, got {pad_width}")
    option = next(iter(kwargs.values()), None)
    is_length = mode in _STATISTICS
    options = option if option is None or is_length else moved_here(option)
    options = options if options is None else np.broadcast_to(options, widths.shape)
    for axis, (before, after) in enumerate(widths.tolist()):
        first, last = (None, None) if options is None else options[axis]
        head = _margin(array, axis, before, mode, first) if before else None
        tail = _margin(po.flip(array, axis=axis), axis, after, mode, last) if after else None
        parts = [head, array, None if tail is None else po.flip(tail, axis=axis)]
        array = po.concat([each for each in parts if each is not None], axis=axis)
    return array.copy()


def row_or_columns(name: str, items: tuple[Any, ...]) -> Array:
    """Return ``numpy.r_[items]`` or ``numpy.c_[items]``."""
    if any(type(each) is str for each in items):
        raise NotImplementedError(f"{name} takes no directive for traced arrays; use concatenate")
    given = [moved_here(np.r_[x]) if type(x) is slice else x for x in items]
    parts = promoted(*[x if type(x) in (int, float, complex) else as_array(x) for x in given])
    if name == "r_":
        return po.concat([with_ndim(x, 1) for x in parts])
    return po.concat([x if x.ndim > 1 else flat(x)[:, None] for x in parts], axis=-1)
