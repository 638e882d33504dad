"""Sorting, searching, and arrays as sets."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import portops as po
from portops._core import Array
from portops._numpy.adapter import Arrays, Indices, Leeway, adapter
from portops._numpy.arrays import cast, dtype_of, flat, flat_unless, full, ints, promoted
from portops._numpy.arrays import kind as kind_of
from portops._numpy.shapes import with_ndim
from portops._primitives.indexing.sorting import UniqueAll, UniqueCounts, UniqueInverse


@adapter
def lexsort(keys: Arrays, axis: int = -1) -> Array:
    order = None
    for key in keys:
        for part in (po.imag(key), po.real(key)) if kind_of(key) == "complex" else (key,):
            part = part if order is None else po.take_along_axis(part, order, axis=axis)
            step = po.argsort(part, axis=axis)
            order = step if order is None else po.take_along_axis(order, step, axis=axis)
    if order is None:
        raise TypeError("there must be at least one key")
    return order


def _no_fields(order: Any) -> None:
    if order is not None:
        raise ValueError("order names fields, and a traced array has none")


# Every sort is stable, which is right for whatever `kind` asks.
@adapter
def argsort(
    a: Array,
    axis: int | None = -1,
    kind: Leeway = None,
    order: Any = None,
    *,
    stable: Leeway = None,
) -> Array:
    _no_fields(order)
    a, axis = flat_unless(axis, with_ndim(a, 1))
    return lexsort([a], axis)


@adapter
def sort(
    a: Array,
    axis: int | None = -1,
    kind: Leeway = None,
    order: Any = None,
    *,
    stable: Leeway = None,
) -> Array:
    _no_fields(order)
    a, axis = flat_unless(axis, a)
    if kind_of(a) == "complex":
        return po.take_along_axis(a, argsort(a, axis), axis=axis)
    return po.sort(a, axis=axis)


@adapter
def sort_complex(a: Array) -> Array:
    is_short = kind_of(a) == "complex" or dtype_of(a).char in "bhBH"
    return cast(sort(a), np.result_type(dtype_of(a), np.complex64) if is_short else complex)


def _check_kth(a: Array, kth: Any, axis: int | None) -> None:
    size = a.size if axis is None else a.shape[axis]
    if not all(-size <= each < size for each in ints(kth)):
        raise ValueError(f"kth ({kth}) is out of bounds for {size} elements")


# A sorted array is a partition at every index.
@adapter
def partition(
    a: Array, kth: Any, axis: int | None = -1, kind: Leeway = "introselect", order: Any = None
) -> Array:
    _check_kth(a, kth, axis)
    return sort(a, axis, order=order)


@adapter
def argpartition(
    a: Array, kth: Any, axis: int | None = -1, kind: Leeway = "introselect", order: Any = None
) -> Array:
    _check_kth(a, kth, axis)
    return argsort(a, axis, order=order)


@adapter
def searchsorted(a: Array, v: Array, side: Any = "left", sorter: Indices | None = None) -> Array:
    return po.searchsorted(a, v, side=side, sorter=sorter).copy()


def _distinct(x: Array, axis: int | None, equal_nan: bool) -> UniqueAll:
    lines, at = flat_unless(axis, x)
    lines = po.moveaxis(lines, at, 0)
    rows = po.reshape(lines, (len(lines), math.prod(lines.shape[1:])))
    order = lexsort(rows.T[::-1])
    later, earlier = rows[order][1:], rows[order][:-1]
    same = (later == earlier) | (po.isnan(later) & po.isnan(earlier) & equal_nan)
    is_first = po.concat([full((min(len(rows), 1),), True), ~po.all(same, axis=1)])
    (starts,) = po.nonzero(is_first)
    inverse = (po.cumulative_sum(is_first) - 1)[po.argsort(order)]
    return UniqueAll(
        po.moveaxis(lines[order[starts]], 0, at).copy(),
        order[starts],
        po.reshape(inverse, x.shape).copy() if axis is None else inverse,
        po.diff(starts, append=len(rows)),
    )


@adapter
def unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: Leeway = True,
) -> Any:
    # NumPy merges NaNs only if it compares single elements, not whole rows.
    values, *others = _distinct(ar, axis, equal_nan and (axis is None or ar.ndim == 1))
    wanted = [
        x for x, on in zip(others, (return_index, return_inverse, return_counts), strict=True) if on
    ]
    return (values, *wanted) if wanted else values


@adapter
def unique_all(x: Array, /) -> UniqueAll:
    return _distinct(x, None, equal_nan=False)


@adapter
def unique_counts(x: Array, /) -> UniqueCounts:
    return UniqueCounts(*unique(x, return_counts=True, equal_nan=False))


@adapter
def unique_inverse(x: Array, /) -> UniqueInverse:
    return UniqueInverse(*unique(x, return_inverse=True, equal_nan=False))


@adapter
def unique_values(x: Array, /) -> Array:
    return unique(x, equal_nan=False)


@adapter
def isin(
    element: Array,
    test_elements: Array,
    assume_unique: Leeway = False,
    invert: bool = False,
    *,
    kind: Leeway = None,
) -> Array:
    return po.isin(element, test_elements, invert=invert)


def _joined(*arrays: Array) -> Array:
    return po.concat(promoted(*map(flat, arrays)))


@adapter
def union1d(ar1: Array, ar2: Array) -> Array:
    return unique(_joined(ar1, ar2))


@adapter
def intersect1d(
    ar1: Array, ar2: Array, assume_unique: Leeway = False, return_indices: bool = False
) -> Any:
    (a, in_first), (b, in_second) = (unique(x, True) for x in promoted(ar1, ar2))
    shared = isin(a, b)
    return (a[shared], in_first[shared], in_second[isin(b, a)]) if return_indices else a[shared]


@adapter
def setdiff1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Array:
    values = flat(ar1) if assume_unique else unique(ar1)
    return values[isin(values, ar2, invert=True)]


@adapter
def setxor1d(ar1: Array, ar2: Array, assume_unique: Leeway = False) -> Array:
    return sort(_joined(setdiff1d(ar1, ar2), setdiff1d(ar2, ar1)))
