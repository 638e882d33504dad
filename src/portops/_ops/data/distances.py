"""Distances: Euclidean ones, between two sets of points.

The private ops here reduce arrays that broadcast to ``(..., n, m, d)``: one term for each pair of
points and each coordinate. Kernels never store those terms, and otherwise they are made in blocks.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from portops._core import Array, Namespace, Shape, broadcast_shapes, op
from portops._core.shapes import reduced_shape
from portops._graph.graph import Graph, Node
from portops._graph.lowering import lowering
from portops._primitives.arrays.views import sliced, with_shape
from portops._primitives.linalg.matmul import with_rank
from portops._primitives.tools.scaling import unit_of, unit_over

#: How many terms are stored at once. A GPU needs more to make up for each launch.
_BLOCK_TERMS, _GPU_BLOCK_TERMS = 2**17, 2**24


def _shape_of_terms(*arrays: Any) -> Shape:
    return broadcast_shapes(*[tuple(x.shape) for x in arrays])


def _in_blocks(
    xp: Namespace, reduce: Callable[..., Array], axes: tuple[int, ...], *arrays: Array
) -> Array:
    """Return ``reduce(xp, *arrays)``, cutting up the axes that are not among the reduced `axes`."""
    shape = _shape_of_terms(*arrays)
    limit = _GPU_BLOCK_TERMS if xp._backend.target == "cuda" else _BLOCK_TERMS
    kept = [at for at, length in enumerate(shape) if length > 1 and at - len(shape) not in axes]
    if math.prod(shape) <= limit or not kept:
        return reduce(xp, *arrays)
    axis, length = kept[0], shape[kept[0]]
    step, blocks = max(limit * length // math.prod(shape), 1), []
    for start in range(0, length, step):
        part = slice(start, min(start + step, length))
        parts = [x if x.shape[axis] == 1 else sliced(xp, x, axis, part) for x in arrays]
        blocks.append(_in_blocks(xp, reduce, axes, *parts))
    return xp.concat(blocks, axis=axis)


def _by_chunks(xp: Namespace, function: Any, axes: tuple[int, ...], *arrays: Array) -> Array:
    """Run `function` on each set of matching Dask chunks, which it reduces over `axes`."""
    every = tuple(range(arrays[0].ndim))
    return xp.native.blockwise(
        *(function, every, *[each for x in arrays for each in (x, every)]),
        adjust_chunks={every[axis]: 1 for axis in axes},
        meta=np.empty((0,) * len(every), arrays[0].dtype),
    )


def _lengths(xp: Namespace, a: Array, b: Array) -> Array:
    gaps = a - b
    unit = unit_over(xp, gaps, -1)
    return xp.sqrt(xp.sum(xp.square(gaps * (1 / unit)), axis=-1, keepdims=True)) * unit


@op(primitive=True)
def _distances(xp: Namespace, a: Array, b: Array, /) -> Array:
    """Return the length of ``a - b`` along the last axis, which is kept."""
    return _in_blocks(xp, _lengths, (-1,), a, b)


def _products(xp: Namespace, *arrays: Array, axes: tuple[int, ...]) -> Array:
    a, b, scale, p, q = arrays
    return xp.sum(xp.chain((a - b) * scale, p - q), axis=axes, keepdims=True)


@op(primitive=True)
def _gap_products(
    xp: Namespace, a: Array, b: Array, scale: Array, p: Array, q: Array, axes: tuple[int, ...], /
) -> Array:
    """Return the sum of ``(a - b) * scale * (p - q)`` over `axes`, which are negative and kept.

    Every derivative of `_distances`, of any order, is made of such sums.
    """
    return _in_blocks(xp, partial(_products, axes=axes), axes, a, b, scale, p, q)


lowering(_distances)(lambda g, a, b: g.traced(_lengths, a, b)[0])
_distances.defshape(lambda a, b: ((*_shape_of_terms(a, b)[:-1], 1), a.dtype))
_distances.defbatch(lambda size, a, b: _distances(a, b))
_gap_products.defbatch(lambda size, a, b, scale, p, q, axes: _gap_products(a, b, scale, p, q, axes))
_gap_products.defconstant("scale")


@lowering(_gap_products)
def _(g: Graph, a: Node, b: Node, scale: Node, p: Node, q: Node, axes: tuple[int, ...]) -> Node:
    return g.traced(partial(_products, axes=axes), a, b, scale, p, q)[0]


@_gap_products.defshape
def _(a: Array, b: Array, scale: Array, p: Array, q: Array, axes: tuple[int, ...]) -> Any:
    shape = _shape_of_terms(a, b, scale, p, q)
    return reduced_shape(shape, tuple(len(shape) + axis for axis in axes), True), a.dtype


@_distances.implement("dask")
def _(xp: Namespace, a: Array, b: Array, /) -> Array:
    return _by_chunks(xp, _distances, (-1,), a.rechunk({-1: -1}), b.rechunk({-1: -1}))


@_gap_products.implement("dask")
def _(xp: Namespace, *values: Any) -> Array:
    *arrays, axes = values
    shares = _by_chunks(xp, partial(_products_of_chunks, axes), axes, *arrays)
    return shares.sum(axis=axes, keepdims=True)


def _products_of_chunks(axes: tuple[int, ...], *chunks: Array) -> Array:
    a, b, scale, p, q = chunks
    return _gap_products(a, b, scale, p, q, axes)


# Under `jax.jit` blocks would be unrolled, and XLA fuses the whole anyway.
@_distances.implement("jax")
def _(xp: Namespace, a: Array, b: Array, /) -> Array:
    is_eager = all(map(xp._backend.has_elements, (a, b)))
    return _distances.forward(xp, a, b) if is_eager else _lengths(xp, a, b)


@_gap_products.implement("jax")
def _(xp: Namespace, *values: Any) -> Array:
    *arrays, axes = values
    is_eager = all(map(xp._backend.has_elements, arrays))
    return _gap_products.forward(xp, *values) if is_eager else _products(xp, *arrays, axes=axes)


def _weighted_gaps(
    xp: Namespace, a: Array, b: Array, scale: Array, weights: Array, shape: Shape
) -> Array:
    """Sum ``(a - b) * scale * weights`` over those of the last three axes where `shape` has 1."""
    axes = tuple(axis for axis in (-3, -2, -1) if shape[axis] == 1)
    return xp._gap_products(a, b, scale, weights, _zero(xp, weights), axes)


def _zero(xp: Namespace, like: Array) -> Array:
    return with_shape(xp, xp.scalar_like(0.0, like), (1,) * like.ndim)


def _scaled(xp: Namespace, distances: Array) -> tuple[Array, Array]:
    """Return a power of two that brings each distance near 1, and the distance times that.

    The latter is a divisor: inf for equal points, whose slopes are 0, and NaN for infinite ones.
    """
    is_zero = distances == 0
    scale = 1 / unit_of(xp, xp._stop_gradient(xp.where(is_zero, 1, distances)))
    divisor = xp.where(xp.isinf(distances), xp.nan, distances * scale)
    return scale, xp.where(is_zero, xp.inf, divisor)


def _declare_rules(first: str, second: str, sign: int) -> None:
    """Declare the rules of `a` and `p`, whose `sign` in the gaps is 1, or of `b` and `q`."""
    own = 0 if sign > 0 else 1

    @_distances.defvjp(first)
    def _(g: Array, xp: Namespace, a: Array, b: Array, out: Array) -> Array:
        scale, divisor = _scaled(xp, out)
        weights = xp.chain_divide(g, divisor)
        return sign * _weighted_gaps(xp, a, b, scale, weights, (a, b)[own].shape)

    @_distances.defjvp(first)
    def _(t: Array, xp: Namespace, a: Array, b: Array, out: Array) -> Array:
        scale, divisor = _scaled(xp, out)
        return xp.chain_divide(_weighted_gaps(xp, a, b, scale, sign * t, out.shape), divisor)

    @_gap_products.defvjp(first)
    def _(g: Array, xp: Namespace, a: Array, b: Array, scale: Array, p: Array, q: Array) -> Array:
        return sign * _weighted_gaps(xp, p, q, scale, g, (a, b)[own].shape)

    @_gap_products.defvjp(second)
    def _(g: Array, xp: Namespace, a: Array, b: Array, scale: Array, p: Array, q: Array) -> Array:
        return sign * _weighted_gaps(xp, a, b, scale, g, (p, q)[own].shape)

    @_gap_products.defjvp(first)
    def _(t: Array, xp: Namespace, scale: Array, p: Array, q: Array, axes: Any) -> Array:
        return sign * xp._gap_products(t, _zero(xp, t), scale, p, q, axes)

    @_gap_products.defjvp(second)
    def _(t: Array, xp: Namespace, a: Array, b: Array, scale: Array, axes: Any) -> Array:
        return sign * xp._gap_products(a, b, scale, t, _zero(xp, t), axes)


_declare_rules("a", "p", 1)
_declare_rules("b", "q", -1)


@op(accepts="real floating", composite=True, fusible=False)
def cdist(xp: Namespace, a: Array, b: Array) -> Array:
    """Return the distance between each pair of points: ``out[i, j] = norm(a[i] - b[j])``.

    It subtracts before it squares, so close points keep their digits, and nothing overflows or
    underflows if the result fits. Between equal points every derivative is 0. An infinite
    distance has NaN slopes. Memory stays near the size of the arguments and the result, in the
    derivatives too.

    Parameters
    ----------
    a, b
        Points as rows, with shapes ``(..., n, d)`` and ``(..., m, d)``. The leading axes
        broadcast, and the result has shape ``(..., n, m)``.

    Examples
    --------
    >>> po.cdist(np.array([[0.0, 0.0], [3.0, 0.0]]), np.array([[3.0, 4.0], [3.0, 0.0]]))
    array([[5., 3.],
           [4., 0.]])
    """
    ndim = max(a.ndim, b.ndim)
    a, b = with_rank(xp, a, ndim)[..., :, None, :], with_rank(xp, b, ndim)[..., None, :, :]
    if 0 in a.shape or 0 in b.shape:
        return xp.sum(a - b, axis=-1)
    return xp._distances(a, b)[..., 0]


@cdist.defcheck
def _(a: Array, b: Array) -> None:
    first, second = (tuple(getattr(x, "shape", ())) for x in (a, b))
    if min(len(first), len(second)) < 2 or first[-1] != second[-1]:
        raise ValueError(
            f"a and b need shapes (..., n, d) and (..., m, d), got {first} and {second}"
        )
    try:
        broadcast_shapes(first[:-2], second[:-2])
    except ValueError:
        raise ValueError(f"the leading axes of {first} and {second} do not broadcast") from None
