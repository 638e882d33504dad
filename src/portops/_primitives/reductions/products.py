"""Products and running products. Their partial results never overflow or underflow.

Derivatives of every order are right at zeros, since nothing divides by them. Every derivative of a
running product is one of two ops, which differentiate into each other: `_running_prod` takes any
number of directions to differentiate in, and `_running_prod_pullback` is its gradient.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from portops._core import Array, Axes, DType, Namespace, device_of, op, reduction
from portops._graph.graph import BOOL, Graph, Node
from portops._graph.lowering import NoKernelError, lowering
from portops._graph.scanning import Monoid, scanned
from portops._primitives.arrays.views import whole_batch
from portops._primitives.reductions.cumulative import accumulator, after, running_axis
from portops._primitives.tools.unbounded import Unbounded, without_bounds
from portops._primitives.tools.unbounded_nodes import (
    UnboundedNodes,
    product_of_others,
    rounded,
    row_product,
    running_product,
    split,
)

U = TypeVar("U", Unbounded, UnboundedNodes)


def _forcing(found: list[U], directions: Sequence[U], chosen: int) -> U:
    """Return the terms of the product rule in which one of the `chosen` directions replaces `x`."""
    terms = [
        each * found[chosen ^ 1 << at] for at, each in enumerate(directions) if chosen >> at & 1
    ]
    return functools.reduce(operator.add, terms)


def _derivatives(first: U, x: U, directions: Sequence[U], step: int, count: int) -> list[U]:
    """Differentiate `first`, which solves a recurrence in `x`, in `count` sets of `directions`.

    Bit ``i`` of an index into the result tells whether direction ``i`` is in the set.
    """
    found = [first]
    for chosen in range(1, count):
        found.append(x.before(_forcing(found, directions, chosen), step))
    return found


def _pushforward(x: U, *directions: U) -> U:
    """Return the running products of `x`, differentiated once in each direction."""
    count = 2 ** len(directions)
    before = _derivatives(x.before(), x, directions, 1, count)
    return x * before[-1] + _forcing(before, directions, count - 1)


def _pullback(g: U, x: U, *directions: U) -> U:
    """Multiply all that comes before each element by all that comes after it."""
    count = 2 ** len(directions)
    before = _derivatives(x.before(), x, directions, 1, count)
    beyond = _derivatives(g + x.before(x * g, -1), x, directions, -1, count)
    # By the product rule, each direction acts either before the element or after it.
    return functools.reduce(operator.add, map(operator.mul, before, reversed(beyond)))


def _in_kernel(g: Graph, function: Callable[..., UnboundedNodes], *arrays: Node) -> Node:
    """Apply `function`, whose result is like the last of the `arrays`."""
    like = arrays[-1]
    _require_real(like)
    result = function(*[UnboundedNodes(g, split(g, x, like.shape[-1])) for x in arrays])
    return rounded(g, result.parts, like.dtype)


def _require_real(x: Node) -> None:
    if x.dtype == BOOL or x.dtype.kind == "c":
        raise NoKernelError(f"kernels have no long products of {x.dtype}")


@op(primitive=True)
def _running_prod(xp: Namespace, x: Array, /, *directions: Array) -> Array:
    """Return the running products along the last axis, differentiated in each direction."""
    if directions:
        return without_bounds(xp, _pushforward, x, *directions, zero_wins=True)
    if not xp._info(x.dtype).inexact:
        return xp.native.cumulative_prod(x, axis=x.ndim - 1, dtype=x.dtype)
    return without_bounds(xp, Unbounded.running_product, x, zero_wins=False)


_WHOLE_PRODUCTS = Monoid((1,), lambda g, a, b: (g.map("mul", *a, *b),))


@lowering(_running_prod)
def _(g: Graph, x: Node, directions: tuple[Node, ...]) -> Node:
    if directions:
        return _in_kernel(g, _pushforward, x, *directions)
    _require_real(x)
    if x.dtype.kind in "iu":
        return scanned(g, _WHOLE_PRODUCTS, [x], len(x.shape) - 1).through[0]
    return rounded(g, running_product(g, x), x.dtype)


@op(primitive=True)
def _running_prod_pullback(xp: Namespace, g: Array, x: Array, /, *directions: Array) -> Array:
    """Return the gradient in `x` of ``sum(g * _running_prod(x, *directions))``."""
    return without_bounds(xp, _pullback, g, x, *directions, zero_wins=True)


lowering(_running_prod_pullback)(
    lambda graph, g, x, directions: _in_kernel(graph, _pullback, g, x, *directions)
)


def _without(directions: tuple[Array, ...], position: int) -> tuple[Array, ...]:
    return directions[:position] + directions[position + 1 :]


_running_prod.defjvp("x")(lambda t, xp, x, directions: xp._running_prod(x, t, *directions))
_running_prod.defvjp("x")(lambda g, xp, x, directions: xp._running_prod_pullback(g, x, *directions))


@_running_prod.defjvp("directions")
def _(t: Array, xp: Namespace, x: Array, directions: tuple[Array, ...], position: int) -> Array:
    return xp._running_prod(x, t, *_without(directions, position))


@_running_prod.defvjp("directions")
def _(g: Array, xp: Namespace, x: Array, directions: tuple[Array, ...], position: int) -> Array:
    return xp._running_prod_pullback(g, x, *_without(directions, position))


@_running_prod_pullback.defjvp("g")
def _(t: Array, xp: Namespace, x: Array, directions: tuple[Array, ...]) -> Array:
    return xp._running_prod_pullback(t, x, *directions)


@_running_prod_pullback.defvjp("g")
def _(t: Array, xp: Namespace, x: Array, directions: tuple[Array, ...]) -> Array:
    return xp._running_prod(x, t, *directions)


@_running_prod_pullback.defsymmetric("x")
def _(t: Array, xp: Namespace, g: Array, x: Array, directions: tuple[Array, ...]) -> Array:
    return xp._running_prod_pullback(g, x, t, *directions)


@_running_prod_pullback.defsymmetric("directions")
def _(t: Array, xp: Namespace, g: Array, x: Array, directions: Any, position: int) -> Array:
    return xp._running_prod_pullback(g, x, t, *_without(directions, position))


@_running_prod.defbatch
def _(size: int, xp: Namespace, x: Array, directions: tuple[Array, ...]) -> Array:
    return xp._running_prod(*whole_batch(xp, size, x, *directions))


@_running_prod_pullback.defbatch
def _(size: int, xp: Namespace, g: Array, x: Array, directions: tuple[Array, ...]) -> Array:
    return xp._running_prod_pullback(*whole_batch(xp, size, g, x, *directions))


_running_prod.defshape(lambda x: (x.shape, x.dtype))
_running_prod_pullback.defshape(lambda x: (x.shape, x.dtype))


@op(primitive=True)
def _row_prod(xp: Namespace, x: Array, /) -> Array:
    """Return the last of `_running_prod`, without computing the others."""
    if not xp._info(x.dtype).inexact:
        return xp.native.prod(x, axis=-1, dtype=x.dtype, keepdims=True)
    return without_bounds(xp, Unbounded.row_product, x, zero_wins=False)


_row_prod.defshape(lambda x: ((*x.shape[:-1], 1), x.dtype))
_row_prod.defbatch(lambda size, xp, x: xp._row_prod(x))
_row_prod.defjvp("x")(lambda t, xp, x: xp._running_prod(x, t)[..., -1:])
_row_prod.defvjp("x")(lambda g, xp, x: xp._row_prod_pullback(g, x))


@lowering(_row_prod)
def _(g: Graph, x: Node) -> Node:
    _require_real(x)
    if x.dtype.kind in "iu":
        return g.reduce("prod", x, (len(x.shape) - 1,))
    return rounded(g, row_product(g, x), x.dtype)


@op(primitive=True)
def _row_prod_pullback(xp: Namespace, g: Array, x: Array, /) -> Array:
    """Return `g` times the gradient of `_row_prod`."""
    return without_bounds(xp, lambda g, x: g * x.before() * x.before(step=-1), g, x, zero_wins=True)


_row_prod_pullback.defshape(lambda x: (x.shape, x.dtype))
_row_prod_pullback.defbatch(
    lambda size, xp, g, x: xp._row_prod_pullback(*whole_batch(xp, size, g, x))
)
_row_prod_pullback.defjvp("g")(lambda t, xp, x: xp._row_prod_pullback(t, x))
_row_prod_pullback.defvjp("g")(lambda t, xp, x: xp._running_prod(x, t)[..., -1:])


@_row_prod_pullback.defsymmetric("x")
def _(t: Array, xp: Namespace, g: Array, x: Array) -> Array:
    earlier = xp.zeros((*x.shape[:-1], x.shape[-1] - 1), dtype=g.dtype, device=device_of(g))
    return xp._running_prod_pullback(xp.concat([earlier, g], axis=-1), x, t)


@lowering(_row_prod_pullback)
def _(graph: Graph, g: Node, x: Node) -> Node:
    _require_real(x)
    others = UnboundedNodes(graph, product_of_others(graph, x))
    return rounded(
        graph, (UnboundedNodes(graph, split(graph, g, x.shape[-1])) * others).parts, x.dtype
    )


@op(accepts="any", composite=True, widen=False)
def cumulative_prod(
    xp: Namespace,
    x: Array,
    /,
    axis: int | None = None,
    *,
    dtype: DType = None,
    include_initial: bool = False,
) -> Array:
    """Return the running products along `axis`.

    One that overflows or underflows does not spoil later ones, nor any derivative. Zeros are
    differentiated exactly, to any order.

    Parameters
    ----------
    x
        An array with at least one axis.
    axis
        The axis to multiply along. Only for a vector may it be None.
    dtype
        The dtype to cast `x` to first, and that of the result; by default, as in `sum`.
    include_initial
        Start with 1, the product of no elements, which makes the axis longer by one.

    Examples
    --------
    >>> po.cumulative_prod(np.array([1e200, 1e200, 1e-300]))
    array([1.e+200,     inf, 1.e+100])
    """
    axis = running_axis(x, axis)
    products = x = accumulator(xp, x, dtype)
    if 0 not in x.shape:
        products = xp.moveaxis(xp._running_prod(xp.moveaxis(x, axis, -1)), -1, axis)
    return after(xp, 1, products, axis) if include_initial else products


@reduction(accepts="any", composite=True, widen=False)
def prod(
    xp: Namespace, x: Array, /, axis: Axes = None, *, dtype: DType = None, keepdims: bool = False
) -> Array:
    """Return the product over `axis`, even if a partial product overflows or underflows.

    Zeros are differentiated exactly, to any order.

    Parameters
    ----------
    x
        An array of any dtype. The product of no elements is 1.
    axis
        None for all axes, an int, or a tuple of ints.
    dtype
        The dtype to cast `x` to first, and that of the result; by default, as in `sum`.
    keepdims
        Keep the reduced axes, with length 1.

    Examples
    --------
    >>> po.prod(np.array([[1, 2], [3, 4]]), axis=1)
    array([ 2, 12])
    >>> po.grad(po.prod)(np.array([2.0, 0.0, 3.0]))
    array([0., 6., 0.])
    """
    assert isinstance(axis, tuple)
    x = accumulator(xp, x, dtype)
    if 0 in x.shape:
        return xp.sum(x, axis=axis, dtype=x.dtype, keepdims=True) + 1
    kept = [each for each in range(x.ndim) if each not in axis]
    shape = (*[x.shape[each] for each in kept], math.prod(x.shape[each] for each in axis))
    return xp._row_prod(xp.reshape(xp.permute_dims(x, (*kept, *axis)), shape))
