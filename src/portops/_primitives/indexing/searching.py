"""Searching. The results are positions, and so have no derivative."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, Literal, NoReturn

import numpy as np

from portops._core import (
    Array,
    DType,
    Namespace,
    Shape,
    device_of,
    gives_several,
    is_array,
    is_scalar,
    normalize_axis,
    op,
)
from portops._core.array_op import ArrayOp
from portops._core.backend import Backend
from portops._core.builtin import builtin
from portops._core.dtypes import Spec
from portops._core.op import Op, P, R
from portops._core.shapes import reduced_shape
from portops._core.signature import Values
from portops._core.trace import value_needed
from portops._graph.graph import Graph, Kind, Node
from portops._graph.lowering import as_wide_operands, lowering
from portops._primitives.arrays.views import flattened, whole_batch
from portops._primitives.indexing.gather import check_indices


def shape_depends_on_data(
    primitive: Op[..., Any], what: str, instead: str, *, on_dask: bool = False
) -> None:
    """Declare that `fuse` and `vmap`, which need shapes in advance, must refuse `primitive`.

    So must Dask, whose result would have no known shape for another op to use. `on_dask` allows
    it there, for a result that goes straight to the caller.
    """

    def refuse(where: str) -> NoReturn:
        raise value_needed(
            f"the shape of {what} depends on the data, which is not supported {where}; {instead}"
        )

    primitive.shape_depends_on_data = True
    primitive.defshape(lambda: refuse("under fuse or in a loop's body"))
    primitive.defbatch(lambda size: refuse("under vmap"))
    if not on_dask:
        primitive.implement("dask")(lambda *values: refuse("on lazy Dask arrays"))


@gives_several
@op(primitive=True, widen=False, fusible=False)
def nonzero(xp: Namespace, x: Array, /) -> tuple[Array, ...]:
    """Return the indices of the elements that are not zero, as one array for each axis.

    Their number depends on the data, so `fuse`, `vmap` and loops refuse it: use `where` there.

    Parameters
    ----------
    x
        An array with at least one axis. It is searched in row-major order.

    Examples
    --------
    >>> po.nonzero(np.array([[0, 7], [8, 9]]))
    (array([0, 1, 1]), array([1, 0, 1]))
    """
    if not x.ndim:
        raise ValueError("x must have at least one dimension")
    if 0 in x.shape:  # Dask cannot flatten these
        return tuple(xp._positions((0,), x) for _ in x.shape)
    return tuple(xp.native.nonzero(x))


@op(accepts="bool", primitive=True, widen=False, fusible=False)
def _true_positions(xp: Namespace, mask: Array, /) -> Array:
    return xp.native.nonzero(flattened(xp, mask))[0]


@op(accepts="integer", primitive=True, widen=False, fusible=False)
def _repeated_positions(xp: Namespace, counts: Array, /) -> Array:
    """Return each position in `counts`, as many times as it says there."""
    positions = xp._positions(counts.shape, counts)
    counts = xp.astype(counts, positions.dtype)
    if xp.any(counts < 0):  # the counts have to be read in any case
        raise ValueError(f"repeats must not be negative, got {int(xp.min(counts))}")
    return xp.native.repeat(positions, counts)


shape_depends_on_data(nonzero, "the result", "select with where instead", on_dask=True)
shape_depends_on_data(
    _true_positions, "boolean indexing (getitem or setitem)", "select with where instead"
)
shape_depends_on_data(_repeated_positions, "the result", "give repeats as an int")


class _Search(ArrayOp[P, R]):
    def may_compile(self, backend: Backend, values: Values) -> bool:
        return False  # a kernel reads `x` twice, which pays only if fused with other work


def _searched_axes(x_shape: Shape, axis: int | None) -> tuple[int, ...]:
    axes = tuple(range(len(x_shape))) if axis is None else (normalize_axis(axis, len(x_shape)),)
    if any(x_shape[each] == 0 for each in axes):
        raise ValueError("there is no element to choose from along an empty axis")
    return axes


def _search_extreme(xp: Namespace, name: str, x: Array, axis: int | None, keepdims: bool) -> Array:
    if xp._on_host:
        return getattr(x, name)(axis, keepdims=keepdims)
    axes = _searched_axes(x.shape, axis)
    if xp._info(x.dtype).kind == "bool":
        x = xp.astype(x, xp.int8)
    found = getattr(xp.native, name)(x, axis=axis if axis is None else axes[0])
    return xp.reshape(found, reduced_shape(x.shape, axes, True)) if keepdims else found


@builtin
@partial(_Search, accepts="real", primitive=True, widen=False, fusible=False)
def argmax(xp: Namespace, x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """Return the index of the first largest element along `axis`.

    Parameters
    ----------
    x
        A real array. A NaN counts as larger than any number.
    axis
        The axis to search, which must not be empty, or None to search the flattened array.
    keepdims
        Keep the searched axes, with length 1.

    Examples
    --------
    >>> po.argmax(np.array([[1, 9, 9], [5, 2, 0]]), axis=1)
    array([1, 0])
    """
    return _search_extreme(xp, "argmax", x, axis, keepdims)


@builtin
@partial(_Search, accepts="real", primitive=True, widen=False, fusible=False)
def argmin(xp: Namespace, x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """Return the index of the first smallest element along `axis`.

    Parameters
    ----------
    x
        A real array. A NaN counts as smaller than any number.
    axis
        The axis to search, which must not be empty, or None to search the flattened array.
    keepdims
        Keep the searched axes, with length 1.

    Examples
    --------
    >>> po.argmin(np.array([[4, 9], [2, 7]]))
    array(2)
    """
    return _search_extreme(xp, "argmin", x, axis, keepdims)


def _declare_rules(search: Op[..., Any]) -> None:
    search.defcheck(_searched_axes)

    @search.implement("cupy")  # it finds a NaN, but not always the first
    def _(xp: Namespace, x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
        found = _search_extreme(xp, search.name, x, axis, keepdims)
        if not xp._info(x.dtype).inexact:
            return found
        is_nan = xp.isnan(x)
        first_nan = _search_extreme(xp, "argmax", is_nan, axis, keepdims)
        return xp.where(xp.any(is_nan, axis=axis, keepdims=keepdims), first_nan, found)

    @search.defshape
    def _(xp: Namespace, x: Array, axis: int | None, keepdims: bool) -> tuple[Shape, DType]:
        return reduced_shape(x.shape, _searched_axes(x.shape, axis), keepdims), xp._index_dtype()

    @search.defbatch
    def _(size: int, xp: Namespace, x: Array, axis: int | None, keepdims: bool) -> Array:
        if axis is not None:
            return search(x, axis=normalize_axis(axis, x.ndim - 1) + 1, keepdims=keepdims)
        found = search(xp.reshape(x, (size, math.prod(x.shape[1:]))), axis=1)
        return xp.reshape(found, (size, *[1] * (x.ndim - 1))) if keepdims else found

    @lowering(search)
    def _(g: Graph, x: Node, axis: int | None, out: Spec) -> Node:
        """Find the extreme, and then the least index at which it, or a NaN, stands."""
        (x,) = as_wide_operands(g, (x,), np.dtype(np.uint8) if x.dtype == bool else x.dtype)
        axes = _searched_axes(x.shape, axis)
        is_found = g.compare("eq", x, g.reduce(search.name.removeprefix("arg"), x, axes))
        if x.dtype.kind == "f":
            is_found = g.map("or", is_found, g.compare("ne", x, x))
        along = tuple([size if at in axes else 1 for at, size in enumerate(x.shape)])
        last = math.prod(along) - 1
        dtype = np.dtype(np.int32 if last < 2**31 else np.int64)
        index = g.map(
            "select", is_found, g.add(Kind.INDEX, (), None, along, dtype), g.literal(last, dtype)
        )
        return g.reshape(g.cast(g.reduce("min", index, axes), out.dtype), out.shape)


_declare_rules(argmax)
_declare_rules(argmin)


@op(primitive=True, widen=False, fusible=False)
def _searchsorted(xp: Namespace, x1: Array, x2: Array, side: str, /) -> Array:
    """Search each row of `x1` for the matching row of `x2`. Both are matrices."""
    if x1.shape[0] == 1 and not xp._backend.chunked:
        return xp.native.searchsorted(x1[0, :], x2, side=side)
    # The standard searches one row at a time, so bisect them all in step.
    length = x1.shape[1]
    found = xp.zeros(x2.shape, dtype=xp._index_dtype(device_of(x2)), device=device_of(x2))
    for bit in reversed(range(length.bit_length())):
        further = found + 2**bit
        probe = xp.take_along_axis(x1, xp.minimum(further, length) - 1, axis=1)
        # NaN sorts last.
        if side == "left":
            passed = (probe < x2) | ((x2 != x2) & (probe == probe))
        else:
            passed = (probe <= x2) | (x2 != x2)
        found = xp.where(passed & (further <= length), further, found)
    return found


@_searchsorted.implement("torch")
def _(xp: Namespace, x1: Array, x2: Array, side: str, /) -> Array:
    return xp.native.searchsorted(x1.contiguous(), x2.contiguous(), side=side)


@_searchsorted.implement("cupy")  # it compares as C does, where int32 beside uint32 is unsigned
def _(xp: Namespace, x1: Array, x2: Array, side: str, /) -> Array:
    dtype = xp.result_type(x1, x2)
    x1, x2 = (x.astype(dtype, copy=False) for x in (x1, x2))
    return _searchsorted.forward(xp, x1, x2, side)


_searchsorted.defshape(lambda xp, x2: (tuple(x2.shape), xp._index_dtype()))


@_searchsorted.defbatch
def _(size: int, xp: Namespace, x1: Array, x2: Array, side: str) -> Array:
    (_, rows, length), count = x1.shape, x2.shape[2]
    if x1.shape[0] == rows == 1:
        x1, x2 = xp.reshape(x1, (1, length)), xp.reshape(x2, (1, size * count))
    else:
        x1, x2 = (xp.reshape(x, (size * rows, x.shape[2])) for x in whole_batch(xp, size, x1, x2))
    return xp.reshape(xp._searchsorted(x1, x2, side), (size, rows, count))


@op(accepts="real", composite=True, widen=False, fusible=False)
def searchsorted(
    xp: Namespace,
    x1: Array,
    x2: Array | float,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: Array | None = None,
) -> Array:
    """Return where the elements of `x2` would go in `x1`, a sorted vector, to keep it sorted.

    Parameters
    ----------
    x1
        A real vector in ascending order, which is not checked.
    x2
        The values to place: an array of any shape, or a number.
    side
        Whether a value goes to the "left" or the "right" of the elements that equal it.
    sorter
        If `x1` is not sorted, the indices that sort it, as `argsort` gives them.

    Examples
    --------
    >>> po.searchsorted(np.array([10, 20, 30]), np.array([5, 20, 25]), side="right")
    array([0, 2, 2])
    """
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', got {side!r}")
    if not is_array(x1) or x1.ndim != 1:
        raise ValueError("x1 must have one dimension")
    if sorter is not None:
        check_indices(xp, sorter, "sorter")
        if sorter.shape != x1.shape:
            raise ValueError(f"sorter must have the shape of x1, got {tuple(sorter.shape)}")
        x1 = xp.take(x1, sorter)
    wanted: Array = xp.scalar_like(x2, x1) if is_scalar(x2) else x2
    row = xp.reshape(wanted, (1, math.prod(wanted.shape)))
    found = xp._searchsorted(xp.reshape(x1, (1, x1.shape[0])), row, side)
    return xp.reshape(found, tuple(wanted.shape))
