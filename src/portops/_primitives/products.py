"""Products and running products, whose partial results never overflow or underflow.

Nothing here divides, so zeros are ordinary to any order. Every derivative of a running product
is one of two ops, which differentiate into each other: `_running_prod` takes any number of
directions to differentiate in, and `_running_prod_pullback` is its gradient.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from portops._core import Array, Axes, DType, Namespace, device_of, op, reduction
from portops._primitives.cumulative import accumulator, after, running_axis
from portops._primitives.unbounded import Unbounded, without_bounds
from portops._primitives.views import whole_batch


def _join(*pieces: Unbounded) -> Unbounded:
    xp = pieces[0].xp
    return pieces[0].rearrange(lambda *each: xp.concat(each, axis=-1), *pieces[1:])


def _flip(x: Unbounded) -> Unbounded:
    return x.rearrange(lambda each: x.xp.flip(each, axis=-1))


def _interleave(even: Unbounded, odd: Unbounded) -> Unbounded:
    xp, pairs = even.xp, len(odd)

    def weave(first: Array, second: Array) -> Array:
        return xp.reshape(xp.stack([first, second], axis=-1), (*first.shape[:-1], 2 * pairs))

    woven = even[:pairs].rearrange(weave, odd)
    return woven if len(even) == pairs else _join(woven, even[pairs:])


def _recurrence(a: Unbounded, b: Unbounded | None = None) -> Unbounded:
    """Solve ``y[k] = a[k] * y[k - 1] + b[k]`` from ``y[0] = b[0]``, in logarithmic depth.

    Without `b`, return the running products of `a`.
    """
    start, size = a if b is None else b, len(a)
    if size < 2:
        return start
    left, right = slice(0, size - 1, 2), slice(1, size, 2)
    odd = _recurrence(a[left] * a[right], b and a[right] * b[left] + b[right])
    if size == 2:
        return _join(start[:1], odd)
    even = a[2:size:2] * odd[: (size - 1) // 2]
    return _interleave(_join(start[:1], even if b is None else even + b[2:size:2]), odd)


def _derivatives(
    first: Unbounded, x: Unbounded, directions: Sequence[Unbounded], zero: Unbounded
) -> list[Unbounded]:
    """Differentiate `first`, the solution of a recurrence in ``x``, in each set of `directions`.

    Bit ``i`` of an index into the result tells whether direction ``i`` is in the set. `x` and
    the directions are one shorter than `first`, whose first element does not depend on them.
    """
    found = [first]
    for chosen in range(1, 2 ** len(directions)):
        terms = [
            direction * found[chosen ^ (1 << bit)][: len(x)]
            for bit, direction in enumerate(directions)
            if chosen >> bit & 1
        ]
        forcing = functools.reduce(operator.add, terms)
        found.append(_join(zero, _recurrence(x, forcing)))
    return found


def _prefixes(
    zero: Unbounded, one: Unbounded, x: Unbounded, *directions: Unbounded
) -> list[Unbounded]:
    """Return the products of the first 0, 1, ... n elements, and their derivatives."""
    return _derivatives(_join(one, _recurrence(x)), x, directions, zero)


def _pullback(
    zero: Unbounded, one: Unbounded, g: Unbounded, x: Unbounded, *directions: Unbounded
) -> Unbounded:
    """Multiply all that comes before each element by all that comes after it."""
    if len(x) == 1:
        return zero if directions else g
    before = _prefixes(zero, one, *[each[: len(x) - 1] for each in (x, *directions)])
    later, *later_directions = [_flip(each[1:]) for each in (x, *directions)]
    beyond = _derivatives(_recurrence(_join(one, later), _flip(g)), later, later_directions, zero)
    # By the product rule, each direction acts either before the element or after it.
    terms = [left * _flip(right) for left, right in zip(before, reversed(beyond), strict=True)]
    return functools.reduce(operator.add, terms)


def _evaluate(xp: Namespace, function: Callable[..., Unbounded], *arrays: Array) -> Array:
    """Call ``function(zero, one, *arrays)`` in the arithmetic of derivatives."""
    like = arrays[0]
    zero = xp.zeros((*like.shape[:-1], 1), dtype=like.dtype, device=device_of(like))
    return without_bounds(xp, function, zero, zero + 1, *arrays, zero_wins=True)


@op(primitive=True, fusible=False)
def _running_prod(xp: Namespace, x: Array, /, *directions: Array) -> Array:
    """Return the running products along the last axis, differentiated in each direction."""
    if directions:
        return _evaluate(xp, lambda *given: _prefixes(*given)[-1][1:], x, *directions)
    if not xp._info(x.dtype).inexact:
        return xp.native.cumulative_prod(x, axis=x.ndim - 1, dtype=x.dtype)

    def products(x: Unbounded) -> Unbounded:
        plain = x.exponent is None
        return x.rearrange(lambda x: np.multiply.accumulate(x, -1)) if plain else _recurrence(x)

    return without_bounds(xp, products, x, zero_wins=False)


@op(primitive=True, fusible=False)
def _running_prod_pullback(xp: Namespace, g: Array, x: Array, /, *directions: Array) -> Array:
    """Return the gradient in `x` of ``sum(g * _running_prod(x, *directions))``."""
    return _evaluate(xp, _pullback, g, x, *directions)


def _but(directions: tuple[Array, ...], position: int) -> tuple[Array, ...]:
    return directions[:position] + directions[position + 1 :]


_running_prod.defjvp("x")(lambda t, xp, x, directions: xp._running_prod(x, t, *directions))
_running_prod.defvjp("x")(lambda g, xp, x, directions: xp._running_prod_pullback(g, x, *directions))


@_running_prod.defjvp("directions")
def _(t: Array, xp: Namespace, x: Array, directions: tuple[Array, ...], position: int) -> Array:
    return xp._running_prod(x, t, *_but(directions, position))


@_running_prod.defvjp("directions")
def _(g: Array, xp: Namespace, x: Array, directions: tuple[Array, ...], position: int) -> Array:
    return xp._running_prod_pullback(g, x, *_but(directions, position))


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
    return xp._running_prod_pullback(g, x, t, *_but(directions, position))


@_running_prod.defbatch
def _(size: int, xp: Namespace, x: Array, directions: tuple[Array, ...]) -> Array:
    return xp._running_prod(*whole_batch(xp, size, x, *directions))


@_running_prod_pullback.defbatch
def _(size: int, xp: Namespace, g: Array, x: Array, directions: tuple[Array, ...]) -> Array:
    return xp._running_prod_pullback(*whole_batch(xp, size, g, x, *directions))


_running_prod.defshape(lambda x: (x.shape, x.dtype))
_running_prod_pullback.defshape(lambda x: (x.shape, x.dtype))


@op(primitive=True, fusible=False)
def _row_prod(xp: Namespace, x: Array, /) -> Array:
    """Return the last of `_running_prod`, without computing the others."""
    if not xp._info(x.dtype).inexact:
        return xp.native.prod(x, axis=-1, dtype=x.dtype, keepdims=True)

    def product(x: Unbounded) -> Unbounded:
        if x.exponent is None:
            return x.rearrange(lambda x: np.multiply.reduce(x, -1, keepdims=True))
        while (size := len(x)) > 1:
            pairs = x[: size // 2] * x[size - size // 2 : size]
            x = _join(pairs, x[size // 2 : size // 2 + 1]) if size % 2 else pairs
        return x

    return without_bounds(xp, product, x, zero_wins=False)


_row_prod.defshape(lambda x: ((*x.shape[:-1], 1), x.dtype))
_row_prod.defbatch(lambda size, xp, x: xp._row_prod(x))
_row_prod.defjvp("x")(lambda t, xp, x: xp._running_prod(x, t)[..., -1:])


@_row_prod.defvjp("x")
def _(g: Array, xp: Namespace, x: Array) -> Array:
    earlier = xp.zeros((*x.shape[:-1], x.shape[-1] - 1), dtype=g.dtype, device=device_of(g))
    return xp._running_prod_pullback(xp.concat([earlier, g], axis=-1), x)


@op(accepts="any", composite=True, widen=False, fusible=False)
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
    """
    axis = running_axis(x, axis)
    products = x = accumulator(xp, x, dtype)
    if 0 not in x.shape:
        products = xp.moveaxis(xp._running_prod(xp.moveaxis(x, axis, -1)), -1, axis)
    return after(xp, 1, products, axis) if include_initial else products


@reduction(accepts="any", composite=True, widen=False, fusible=False)
def prod(
    xp: Namespace, x: Array, /, axis: Axes = None, *, dtype: DType = None, keepdims: bool = False
) -> Array:
    """Return the product over `axis`, even if a partial product overflows or underflows.

    Zeros are differentiated exactly, to any order.
    """
    assert isinstance(axis, tuple)
    x = accumulator(xp, x, dtype)
    if 0 in x.shape:
        return xp.sum(x, axis=axis, dtype=x.dtype, keepdims=True) + 1
    kept = [each for each in range(x.ndim) if each not in axis]
    shape = (*[x.shape[each] for each in kept], math.prod(x.shape[each] for each in axis))
    return xp._row_prod(xp.reshape(xp.permute_dims(x, (*kept, *axis)), shape))
