"""Sums, extremes, means and running totals, and their forms that leave out NaN."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import portops as po
from portops._core import Array, normalize_axes
from portops._core.shapes import reduced_shape
from portops._numpy.adapter import Adapter, Operand, Out, Raw, adapter, adapts
from portops._numpy.arrays import (
    as_floats,
    as_indices,
    as_truth,
    cast,
    dtype_of,
    flat_unless,
    full,
    is_inexact,
    kept,
    kind,
    native,
    promoted,
    seen,
)
from portops._numpy.shapes import with_ndim


def _mask(where: Any, a: Array) -> Array:
    return po.broadcast_to(cast(as_indices(where), bool, "safe"), a.shape)


def _only(where: Any, a: Array, neutral: Any) -> Array:
    """Replace the elements that `where` leaves out by one that does not change the result."""
    return a if where is True else kept(_mask(where, a), a, neutral)


def _axes(axis: Any, a: Array) -> tuple[int, ...]:
    """Return the axes to reduce. NumPy lets a 0-d array be reduced over axis 0 or -1."""
    return normalize_axes(None if not a.ndim and axis in (0, -1) else axis, a.ndim)


def _total(name: str, reduce: Any, combine: Any, neutral: bool) -> Adapter:
    def total(
        a: Array,
        axis: Any = None,
        dtype: Any = None,
        out: Out = None,
        keepdims: bool = False,
        initial: Operand | None = None,
        where: Raw = True,
    ) -> Array:
        a = _only(where, cast(a, dtype), neutral)
        result = reduce(a, _axes(axis, a), dtype=native(dtype), keepdims=keepdims)
        return result if initial is None else combine(result, full((), initial, result.dtype))

    total.__name__ = name
    return adapter(total)


def _extreme(name: str, reduce: Any, combine: Any) -> Adapter:
    def extreme(
        a: Array,
        axis: Any = None,
        out: Out = None,
        keepdims: bool = False,
        initial: Operand | None = None,
        where: Raw = True,
    ) -> Array:
        axes = _axes(axis, a)
        if initial is None:
            if where is not True:
                raise ValueError(f"{name} has no identity, so a where mask needs an initial value")
            return reduce(a, axes, keepdims=keepdims)
        if not a.size:
            return full(reduced_shape(a.shape, axes, keepdims), initial, a.dtype)
        found = reduce(_only(where, a, initial), axes, keepdims=keepdims)
        return combine(found, full((), initial, a.dtype))

    extreme.__name__ = name
    return adapts(f"a{name}")(extreme)


sum, prod = _total("sum", po.sum, po.add, False), _total("prod", po.prod, po.multiply, True)
max, min = _extreme("max", po.max, po.maximum), _extreme("min", po.min, po.minimum)


@adapter
def ptp(a: Array, axis: Any = None, out: Out = None, keepdims: bool = False) -> Array:
    return max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims)


@adapter
def any(
    a: Array, axis: Any = None, out: Out = None, keepdims: bool = False, *, where: Raw = True
) -> Array:
    return po.any(_only(where, as_truth(a), False), _axes(axis, a), keepdims=keepdims)


@adapter
def all(
    a: Array, axis: Any = None, out: Out = None, keepdims: bool = False, *, where: Raw = True
) -> Array:
    return po.all(_only(where, as_truth(a), True), _axes(axis, a), keepdims=keepdims)


@adapter
def count_nonzero(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return po.count_nonzero(a, axis, keepdims=keepdims)


@adapter
def argmax(a: Array, axis: int | None = None, out: Out = None, *, keepdims: bool = False) -> Array:
    return po.argmax(a, axis=axis, keepdims=keepdims)


@adapter
def argmin(a: Array, axis: int | None = None, out: Out = None, *, keepdims: bool = False) -> Array:
    return po.argmin(a, axis=axis, keepdims=keepdims)


def _divided(terms: Array, axis: Any, keepdims: bool, where: Any, ddof: Any = 0) -> Array:
    """Return ``sum(terms) / (count - ddof)``, of the terms at which `where` holds."""
    wide = cast(terms, np.promote_types(dtype_of(terms), np.float32))  # float16 would overflow
    if where is True:
        count: Any = math.prod(terms.shape[at] for at in _axes(axis, terms))
        count = full((), count, wide.dtype)
    else:
        count = cast(sum(_mask(where, terms), axis, keepdims=keepdims), wide.dtype)
    total = sum(wide, axis, keepdims=keepdims, where=where)
    return cast(total / po.maximum(po.real(count) - ddof, 0.0), terms.dtype)


@adapter
def mean(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    out: Out = None,
    keepdims: bool = False,
    *,
    where: Raw = True,
) -> Array:
    a = as_floats(cast(a, dtype))
    if where is True:
        return cast(po.mean(a, _axes(axis, a), keepdims=keepdims), dtype)
    return cast(_divided(a, axis, keepdims, where), dtype)


def _spread(name: str, op: Any, finish: Callable[[Array], Array]) -> Adapter:
    def spread(
        a: Array,
        axis: Any = None,
        dtype: Any = None,
        out: Out = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Raw = True,
        mean: Operand | None = None,
        correction: float | None = None,
    ) -> Array:
        if correction is not None and ddof:
            raise ValueError("give either ddof or correction")
        a, ddof = as_floats(cast(a, dtype)), ddof if correction is None else correction
        if where is True and mean is None and kind(a) == "real":
            return cast(op(a, _axes(axis, a), correction=ddof, keepdims=keepdims), dtype)
        a = _only(where, a, 0)
        gaps = a - (_divided(a, axis, True, where) if mean is None else mean)
        squares = po.real(gaps * po.conj(gaps))
        return cast(finish(_divided(squares, axis, keepdims, where, ddof)), dtype)

    spread.__name__ = name
    return adapter(spread)


var, std = _spread("var", po.var, po.positive), _spread("std", po.std, po.sqrt)


@adapter
def average(
    a: Array,
    axis: Any = None,
    weights: Array | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    axes = _axes(axis, a)
    if weights is None:
        result = mean(a, axes, keepdims=keepdims)
        total = math.prod(a.shape[at] for at in axes)
    else:
        if weights.shape != a.shape:
            if axis is None or weights.shape != tuple([a.shape[at] for at in axes]):
                raise ValueError(f"weights of shape {weights.shape} do not fit the axes {axis}")
            weights = with_ndim(weights, a.ndim)
            weights = po.moveaxis(weights, tuple(range(a.ndim - len(axes), a.ndim)), axes)
        a, weights = promoted(as_floats(a), weights)
        total = po.sum(weights, axes, keepdims=keepdims)
        if seen(po.any(total == 0)):
            raise ZeroDivisionError("the weights sum to zero, and cannot be normalised")
        result = po.sum(a * weights, axes, keepdims=keepdims) / total
    return (result, full(result.shape, total, result.dtype)) if returned else result


def _running(name: str, op: Any) -> Adapter:
    def running(a: Array, axis: int | None = None, dtype: Any = None, out: Out = None) -> Array:
        a, axis = flat_unless(axis, with_ndim(a, 1))
        return op(cast(a, dtype), axis, dtype=native(dtype))

    def cumulative(
        x: Array,
        /,
        *,
        axis: int | None = None,
        dtype: Any = None,
        out: Out = None,
        include_initial: bool = False,
    ) -> Array:
        x = cast(with_ndim(x, 1), dtype)
        return op(x, axis, dtype=native(dtype), include_initial=include_initial)

    running.__name__, cumulative.__name__ = f"cum{name}", f"cumulative_{name}"
    adapter(cumulative)
    return adapter(running)


cumsum, cumprod = _running("sum", po.cumulative_sum), _running("prod", po.cumulative_prod)


def _without_nan(function: Adapter) -> Callable[[Callable[..., Array]], None]:
    """Return what registers ``rule(function, a, is_number, ...)`` as the form that skips NaN."""
    code = function.function.__code__
    names = code.co_varnames[1 : code.co_argcount]

    def register(rule: Callable[..., Array]) -> None:
        def skipping(a: Array, *args: Raw, **kwargs: Any) -> Array:
            if not is_inexact(a):
                return function(a, *args, **kwargs)
            named = dict(zip(names[: len(args)], args, strict=True))
            return rule(function, a, ~po.isnan(a), **named, **kwargs)

        skipping.__name__ = f"nan{function.name}"
        skipping.__wrapped__ = function.function  # type: ignore[attr-defined]
        adapter(skipping)

    return register


def _masked(
    function: Adapter, a: Array, is_number: Array, where: Any = True, **named: Any
) -> Array:
    counted = is_number if where is True else is_number & _mask(where, a)
    return function(a, where=counted, **named)


def _running_over(function: Adapter, a: Array, is_number: Array, **named: Any) -> Array:
    return function(kept(is_number, a, function is cumprod), **named)


def _extreme_among(
    function: Adapter, a: Array, is_number: Array, out: Any = None, **named: Any
) -> Array:
    is_search = function in (argmax, argmin)
    filled = kept(is_number, a, -math.inf if function in (max, argmax) else math.inf)
    result = function(filled, **named)
    if named.get("initial") is None:
        found = any(is_number, named.get("axis"), keepdims=named.get("keepdims", False))
        if is_search and seen(~po.all(found)):
            raise ValueError("all-NaN slice encountered")
        # If that check could not be made, a line of NaNs gets an index that is out of range.
        result = kept(
            found, result, a.size // builtins.max(result.size, 1) if is_search else math.nan
        )
    return result if out is None else np.positive(result, out=out)


for _function in (sum, prod, mean, var, std):
    _without_nan(_function)(_masked)
for _function in (cumsum, cumprod):
    _without_nan(_function)(_running_over)
for _function in (max, min, argmax, argmin):
    _without_nan(_function)(_extreme_among)
