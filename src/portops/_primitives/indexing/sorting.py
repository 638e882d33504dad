"""Sorting, and the functions of sets."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from portops._core import Array, Namespace, device_of, gives_several, normalize_axis, op
from portops._primitives.arrays.creation import as_arrays
from portops._primitives.arrays.views import flattened
from portops._primitives.indexing.searching import shape_depends_on_data


@op(accepts="real", primitive=True, widen=False, fusible=False)
def argsort(
    xp: Namespace, x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Array:
    """Return the indices that sort `x` along `axis`."""
    if xp._info(x.dtype).kind == "bool":
        x = xp.astype(x, xp.int8)
    axis = normalize_axis(axis, x.ndim)
    return xp.native.argsort(x, axis=axis, descending=descending, stable=stable)


@op(accepts="real", primitive=True, widen=False, fusible=False)
def sort(
    xp: Namespace, x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Array:
    """Return `x` sorted along `axis`. Derivatives follow the order of a stable sort at ties."""
    return xp.native.sort(x, axis=axis % x.ndim, descending=descending, stable=stable)


@sort.implement("numpy")
def _(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    if descending:  # reversed twice, so that ties keep their order
        return np.flip(np.sort(np.flip(x, axis), axis, stable=stable), axis)
    return np.sort(x, axis, stable=stable)


def _as_cupy_keys(xp: Namespace, x: Array) -> Array:
    """CuPy cannot sort bfloat16, and sorts a vector by its bits: a negative NaN would be first."""
    info = xp._info(x.dtype)
    if info.name == "bfloat16":
        x = xp.astype(x, xp.float32)
    return xp.where(xp.isnan(x), xp.nan, x) if info.kind == "real" and x.ndim == 1 else x


@argsort.implement("cupy")
def _(xp: Namespace, x: Array, /, **options: Any) -> Array:
    return argsort.forward(xp, _as_cupy_keys(xp, x), **options)


@sort.implement("cupy")
def _(
    xp: Namespace, x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Array:
    keys = _as_cupy_keys(xp, x)
    keys = xp.native.flip(keys, axis) if descending else keys  # so that ties keep their order
    ordered = sort.forward(xp, keys, axis=axis, descending=descending, stable=stable)
    return xp.astype(ordered, x.dtype, copy=False)


sort.defcheck(lambda x_shape, axis: normalize_axis(axis, len(x_shape)))


@sort.defjvp("x")
def _(t: Array, xp: Namespace, x: Array, axis: int, descending: bool) -> Array:
    return xp.take_along_axis(t, xp.argsort(x, axis=axis, descending=descending), axis=axis)


@sort.defvjp("x")
def _(g: Array, xp: Namespace, x: Array, axis: int, descending: bool) -> Array:
    order = xp.argsort(x, axis=axis, descending=descending)
    return xp.take_along_axis(g, xp.argsort(order, axis=axis, stable=False), axis=axis)


sort.defshape(lambda x: (tuple(x.shape), x.dtype))
argsort.defshape(lambda xp, x: (tuple(x.shape), xp._index_dtype()))


@sort.defbatch
def _(size: int, x: Array, axis: int, descending: bool, stable: bool) -> Array:
    return sort(x, axis=normalize_axis(axis, x.ndim - 1) + 1, descending=descending, stable=stable)


@argsort.defbatch
def _(size: int, x: Array, axis: int, descending: bool, stable: bool) -> Array:
    axis = normalize_axis(axis, x.ndim - 1) + 1
    return argsort(x, axis=axis, descending=descending, stable=stable)


class UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


@op(primitive=True, widen=False, fusible=False)
def _distinct(xp: Namespace, x: Array, /) -> tuple[Array, Array, Array]:
    """Return the `indices`, `inverse_indices` and `counts` of a vector's distinct values."""
    return tuple(xp.native.unique_all(x))[1:]


@_distinct.implement("torch")  # it does not find first occurrences
def _(xp: Namespace, x: Array, /) -> tuple[Array, Array, Array]:
    order = xp.argsort(x.imag) if x.is_complex() else xp._positions(x.shape, x)
    order = order[xp.argsort(x.real[order])]
    ordered = x[order]
    is_first = xp.ones(x.shape, dtype=xp.bool, device=device_of(x))
    is_first[1:] = ordered[1:] != ordered[:-1]
    groups = is_first.cumsum(0) - 1
    return order[is_first], groups[xp.argsort(order)], groups.bincount()


_distinct.implement("cupy")(lambda xp, x: _distinct.forward(xp, _as_cupy_keys(xp, x)))
shape_depends_on_data(_distinct, "the result", "use sort, or bincount with a length")


@gives_several
@op(composite=True, widen=False, fusible=False)
def unique_all(xp: Namespace, x: Array, /) -> UniqueAll:
    """Return the distinct values, where each first occurs, which each element is, and how often.

    Each NaN is distinct. The derivative of a value that repeats goes to its first occurrence.
    """
    flat = flattened(xp, x)
    indices, inverse, counts = xp._distinct(flat)
    return UniqueAll(xp.take(flat, indices), indices, xp.reshape(inverse, tuple(x.shape)), counts)


@gives_several
@op(composite=True, widen=False, fusible=False)
def unique_counts(xp: Namespace, x: Array, /) -> UniqueCounts:
    """Return the `values` and `counts` of `unique_all`."""
    found = xp.unique_all(x)
    return UniqueCounts(found.values, found.counts)


@gives_several
@op(composite=True, widen=False, fusible=False)
def unique_inverse(xp: Namespace, x: Array, /) -> UniqueInverse:
    """Return the `values` and `inverse_indices` of `unique_all`."""
    found = xp.unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


@op(composite=True, widen=False, fusible=False)
def unique_values(xp: Namespace, x: Array, /) -> Array:
    """Return the `values` of `unique_all`."""
    return xp.unique_all(x).values


unique_values.implement("numpy")(lambda xp, x: xp.native.unique_values(x))


@unique_values.implement("cupy")
def _(xp: Namespace, x: Array, /) -> Array:
    values = xp.native.unique_values(_as_cupy_keys(xp, flattened(xp, x)))
    return xp.astype(values, x.dtype, copy=False)


@op(composite=True, widen=False, fusible=False)
def isin(xp: Namespace, x1: Array | int, x2: Array | int, /, *, invert: bool = False) -> Array:
    """Return whether each element of `x1` equals some element of `x2`; or, with `invert`, none."""
    wanted, pool = as_arrays(xp, (x1, x2))
    count = math.prod(pool.shape)
    pool = xp.reshape(pool, (count,))
    kinds = {xp._info(each.dtype).kind for each in (wanted, pool)}
    if count < 2 or kinds & {"complex", "bool"}:  # these have no order to search by
        found: Any = xp.any(xp.expand_dims(wanted, axis=-1) == pool, axis=-1)
    else:
        pool = xp.sort(pool, stable=False)
        found = xp.take(pool, xp.minimum(xp.searchsorted(pool, wanted), count - 1)) == wanted
    return xp.logical_not(found) if invert else found


isin.implement("numpy")(np.isin)
