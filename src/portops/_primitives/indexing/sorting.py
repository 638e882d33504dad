"""Sorting and sets."""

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
    """Return the indices that sort `x` along `axis`.

    Parameters
    ----------
    x
        A real array.
    axis
        The axis to sort along.
    descending
        Put the largest first.
    stable
        Keep equal elements in their order, also when descending. If false, their order is open.

    Examples
    --------
    >>> po.argsort(np.array([20, 30, 10, 30]), descending=True)
    array([1, 3, 0, 2])
    """
    if xp._info(x.dtype).kind == "bool":
        x = xp.astype(x, xp.int8)
    axis = normalize_axis(axis, x.ndim)
    return xp.native.argsort(x, axis=axis, descending=descending, stable=stable)


@op(accepts="real", primitive=True, widen=False, fusible=False)
def sort(
    xp: Namespace, x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Array:
    """Return `x` sorted along `axis`. Derivatives follow the order of a stable sort at ties.

    Parameters
    ----------
    x
        A real array.
    axis
        The axis to sort along.
    descending
        Put the largest first.
    stable
        Keep equal elements, such as -0.0 and 0.0, in their order. False may be quicker.

    Examples
    --------
    >>> po.sort(np.array([3.0, 1.0, 2.0]))
    array([1., 2., 3.])
    >>> po.grad(lambda x: po.sort(x)[0])(np.array([3.0, 1.0, 1.0]))
    array([0., 1., 0.])
    """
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
    """What `unique_all` returns."""

    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    """What `unique_counts` returns."""

    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    """What `unique_inverse` returns."""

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

    Parameters
    ----------
    x
        An array, which is flattened. The shapes of the results depend on its values, so `fuse`,
        `vmap`, loops and Dask refuse it.

    Examples
    --------
    >>> found = po.unique_all(np.array([30, 10, 30]))
    >>> found.values, found.indices, found.inverse_indices, found.counts
    (array([10, 30]), array([1, 0]), array([1, 0, 1]), array([1, 2]))
    """
    flat = flattened(xp, x)
    indices, inverse, counts = xp._distinct(flat)
    return UniqueAll(xp.take(flat, indices), indices, xp.reshape(inverse, tuple(x.shape)), counts)


@gives_several
@op(composite=True, widen=False, fusible=False)
def unique_counts(xp: Namespace, x: Array, /) -> UniqueCounts:
    """Return the distinct `values`, and the `counts` of how often each occurs; see `unique_all`.

    Parameters
    ----------
    x
        An array, which is flattened.

    Examples
    --------
    >>> po.unique_counts(np.array([2, 7, 2, 2]))
    UniqueCounts(values=array([2, 7]), counts=array([3, 1]))
    """
    found = xp.unique_all(x)
    return UniqueCounts(found.values, found.counts)


@gives_several
@op(composite=True, widen=False, fusible=False)
def unique_inverse(xp: Namespace, x: Array, /) -> UniqueInverse:
    """Return the distinct `values`, and the `inverse_indices` that rebuild `x`; see `unique_all`.

    Parameters
    ----------
    x
        An array. `inverse_indices` has its shape.

    Examples
    --------
    >>> values, inverse = po.unique_inverse(np.array([7, 2, 7]))
    >>> inverse, values[inverse]
    (array([1, 0, 1]), array([7, 2, 7]))
    """
    found = xp.unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


@op(composite=True, widen=False, fusible=False)
def unique_values(xp: Namespace, x: Array, /) -> Array:
    """Return the distinct values, as a vector; see `unique_all`.

    Parameters
    ----------
    x
        An array, which is flattened. Each NaN in it is distinct.

    Examples
    --------
    >>> po.unique_values(np.array([2.0, 1.0, 2.0, np.nan, np.nan]))
    array([ 1.,  2., nan, nan])
    """
    return xp.unique_all(x).values


unique_values.implement("numpy")(lambda xp, x: xp.native.unique_values(x))


@unique_values.implement("cupy")
def _(xp: Namespace, x: Array, /) -> Array:
    values = xp.native.unique_values(_as_cupy_keys(xp, flattened(xp, x)))
    return xp.astype(values, x.dtype, copy=False)


@op(composite=True, widen=False, fusible=False)
def isin(xp: Namespace, x1: Array | int, x2: Array | int, /, *, invert: bool = False) -> Array:
    """Return whether each element of `x1` equals some element of `x2`.

    Parameters
    ----------
    x1
        The values to look for: an array, whose shape the result has, or a number.
    x2
        The values to look among: an array of any shape, or a number.
    invert
        Return whether it equals none of them.

    Examples
    --------
    >>> po.isin(np.array([1, 2, 3]), np.array([3, 1, 8]))
    array([ True, False,  True])
    """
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
