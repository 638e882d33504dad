"""NumPy's ufuncs, with their keywords, and `reduce`, `accumulate`, `outer`, `reduceat` and `at`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

import numpy as np

import portops as po
from portops._core import Array, is_scalar, normalize_axes
from portops._core.namespace import OPS, load_member
from portops._core.results import list_outputs
from portops._core.shapes import reduced_shape
from portops._numpy import reductions, ufunc_formulas
from portops._numpy.adapter import Adapter, Layout, Leeway, Operand, Out, Raw, store
from portops._numpy.arrays import (
    along,
    as_array,
    as_indices,
    cast,
    dtype_of,
    flat,
    full,
    ints,
    kind,
    moved_here,
    positions,
)

_STANDARD_NAMES = {
    "absolute": "abs",
    "arctan2": "atan2",
    "conjugate": "conj",
    "power": "pow",
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: f"bitwise_{name}" for name in ("invert", "left_shift", "right_shift")},
}
#: Those that give the same however a run of elements is grouped.
_ASSOCIATIVE = {
    *(np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.hypot),
    *(np.logaddexp, np.logaddexp2, np.logical_and, np.logical_or, np.logical_xor),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor),
}
#: For each `f`, the `g` for which ``f(f(a, b), c)`` is ``f(a, g(b, c))``.
_GATHERED_BY = {np.subtract: np.add, np.divide: np.multiply}
_REDUCTIONS = {
    np.add: reductions.sum,
    np.multiply: reductions.prod,
    np.maximum: reductions.max,
    np.minimum: reductions.min,
}
_RUNNING: dict[Any, Callable[[Array, int], Array]] = {
    np.add: lambda x, axis: po.cumulative_sum(x, axis, dtype=x.dtype),
    np.multiply: lambda x, axis: po.cumulative_prod(x, axis, dtype=x.dtype),
    np.maximum: lambda x, axis: po.cumulative_max(x, axis),
    np.logaddexp: po.logcumsumexp,
}


@cache
def _function_of(ufunc: Any) -> Any:
    name = ufunc.__name__
    if getattr(np, name, None) is not ufunc:  # another library's, such as SciPy's
        return _op_named(f"special.{name}") or _op_named(name)
    return ufunc_formulas.FORMULAS.get(name) or _op_named(_STANDARD_NAMES.get(name, name))


def _op_named(name: str) -> Any:
    load_member(name)
    return OPS.get(name)


def is_adapted(ufunc: Any) -> bool:
    return _function_of(ufunc) is not None


def _cast_operands(
    ufunc: Any, operands: Any, dtype: Any, casting: Any, signature: Any
) -> list[Array]:
    """Cast the operands to the dtypes in which NumPy would run the ufunc."""
    given = [dtype_of(x) for x in operands]
    types = [np.dtype(bool) if type(x) is bool else type(x) if is_scalar(x) else x for x in given]
    if dtype is not None:
        signature = (*[None] * ufunc.nin, *[np.dtype(dtype)] * ufunc.nout)
    options = {"casting": casting} | ({} if signature is None else {"signature": signature})
    chosen = ufunc.resolve_dtypes((*types, *[None] * ufunc.nout), **options)
    pairs = zip(operands, chosen, strict=False)
    return [moved_here(x, each) if is_scalar(x) else cast(x, each) for x, each in pairs]


def _apply(
    ufunc: Any,
    *operands: Any,
    dtype: Any = None,
    casting: Any = "same_kind",
    signature: Any = None,
    **axes: Any,
) -> Any:
    function = _function_of(ufunc)
    if (dtype, casting, signature) == (None, "same_kind", None):
        # No cast is needed if the op takes these dtypes, since it promotes as NumPy does; nor for
        # SciPy's ufuncs, whose ops convert integers themselves.
        kinds = getattr(function, "kinds", ())
        if all(kind(x) in kinds for x in operands) or getattr(np, ufunc.__name__, 0) is not ufunc:
            return function(*operands, **axes)
    return function(*_cast_operands(ufunc, operands, dtype, casting, signature), **axes)


def _call(
    ufunc: Raw,
    *operands: Operand,
    where: Raw = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: Layout = "K",
    subok: Leeway = True,
    signature: Any = None,
    **others: Any,
) -> Any:
    targets = others.pop("out", None)
    if others.keys() - ({"axis"} if ufunc is np.vecdot else set()):
        raise TypeError(f"{ufunc.__name__} takes no keyword {min(others)!r} for traced arrays")
    result = _apply(ufunc, *operands, dtype=dtype, casting=casting, signature=signature, **others)
    if targets is None and where is True:
        return result
    results = []
    for each, out in zip(list_outputs(result), targets or [None] * ufunc.nout, strict=True):
        if out is not None:
            each = cast(each, out.dtype, casting)
            each = each if ufunc.signature else po.broadcast_to(each, out.shape)
        if where is not True:
            mask = cast(as_indices(where), bool, "safe")
            each = po.where(mask, each, full((), 0, each.dtype) if out is None else out)
        results.append(each if out is None else store(out, each))
    return results[0] if ufunc.nout == 1 else tuple(results)


def _outer(ufunc: Raw, a: Array, b: Array, /, **options: Any) -> Any:
    return METHODS["__call__"](ufunc, a[(..., *[None] * b.ndim)], b, **options)


def _to_combine(ufunc: Any, x: Array, dtype: Any) -> Array:
    """Return `x` in the dtype in which a ufunc combines its elements."""
    sample = ufunc.reduce(np.ones(1, dtype_of(x)), dtype=dtype)
    return cast(x, sample.dtype)


def _running(ufunc: Any, x: Array, axis: int, starts: Array | None = None) -> Array:
    """Combine each element with all before it, or with those since the index in `starts`."""
    if ufunc not in _ASSOCIATIVE:
        steps = itertools.accumulate(po.unstack(x, axis=axis), partial(_apply, ufunc))
        return po.stack(list(steps), axis=axis) if x.shape[axis] else x.copy()
    x, stride = x.copy(), 1
    while stride < x.shape[axis]:
        later = along(axis, slice(stride, None))
        joined = _apply(ufunc, x[along(axis, slice(-stride))], x[later])
        if starts is not None:
            joined = po.where(starts[stride:] <= positions(len(x) - stride), joined, x[later])
        x[later], stride = joined, 2 * stride
    return x


def _accumulate(ufunc: Raw, x: Array, axis: int = 0, dtype: Any = None, out: Out = None) -> Array:
    x, (axis,) = _to_combine(ufunc, x, dtype), normalize_axes(axis, x.ndim)
    if ufunc is np.minimum:
        mirror = po.negative if kind(x) == "real" else po.bitwise_invert
        return mirror(po.cumulative_max(mirror(x), axis))
    return _RUNNING[ufunc](x, axis) if ufunc in _RUNNING else _running(ufunc, x, axis)


def _halved(ufunc: Any, rows: Array) -> Array:
    """Reduce along the first axis as a tree, which takes a logarithmic number of ops."""
    while len(rows) > 1:
        half = len(rows) // 2
        rows = po.concat([_apply(ufunc, rows[:half], rows[half : 2 * half]), rows[2 * half :]])
    return rows[0, ...]


def _reduce(
    ufunc: Raw,
    x: Array,
    axis: Any = 0,
    dtype: Any = None,
    out: Out = None,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Raw = True,
) -> Array:
    x, axes = _to_combine(ufunc, x, dtype), normalize_axes(axis if x.ndim else None, x.ndim)
    if ufunc in _REDUCTIONS:
        own = {"dtype": x.dtype} if ufunc.identity is not None else {}
        return _REDUCTIONS[ufunc](x, axes, keepdims=keepdims, initial=initial, where=where, **own)
    if ufunc.identity is None and where is not True:
        raise NotImplementedError(f"{ufunc.__name__}.reduce has no identity, and so takes no where")
    if ufunc not in _ASSOCIATIVE and len(axes) > 1:
        raise ValueError(f"{ufunc.__name__} is not reorderable, so it reduces at most one axis")
    shape, count = reduced_shape(x.shape, axes, keepdims), math.prod(x.shape[at] for at in axes)
    if ufunc.identity is not None:
        identity = full((), ufunc.reduce(np.ones(0, dtype_of(x))), x.dtype)
        x = x if where is True else po.where(as_indices(where), x, identity)
        initial = identity if initial is None else initial
    rows = po.reshape(po.moveaxis(x, axes, tuple(range(len(axes)))), (count, *shape))
    if initial is not None:
        rows = po.concat([full((1, *shape), initial, x.dtype), rows])
    if not len(rows):
        raise ValueError(f"{ufunc.__name__}.reduce has no identity for an empty array")
    if ufunc is np.logaddexp:
        return po.logsumexp(rows, axis=0)
    if ufunc in _ASSOCIATIVE:
        return _halved(ufunc, rows).copy()
    return reduce(partial(_apply, ufunc), po.unstack(rows)).copy()


def _reduceat(
    ufunc: Raw, x: Array, indices: Any, axis: int = 0, dtype: Any = None, out: Out = None
) -> Array:
    starts, (axis,) = ints(indices), normalize_axes(axis, x.ndim)
    if not all(0 <= start < x.shape[axis] for start in starts):
        raise IndexError(f"an index of {ufunc.__name__}.reduceat is out of bounds: {starts}")
    bounds = itertools.pairwise((*starts, x.shape[axis]))
    runs = [x[along(axis, slice(start, max(stop, start + 1)))] for start, stop in bounds]
    empty = _to_combine(ufunc, x[along(axis, slice(0))], dtype)
    totals = [_reduce(ufunc, run, axis, dtype, keepdims=True) for run in runs]
    return po.concat([empty, *totals], axis=axis)


def _at(ufunc: Raw, a: Raw, index: Raw, b: Operand | None = None, /) -> None:
    if ufunc is np.add:
        return a._write(po.scatter_add(a, index, b))
    combine = _GATHERED_BY.get(ufunc, ufunc)
    if combine not in _ASSOCIATIVE:
        raise NotImplementedError(
            f"{ufunc.__name__}.at is not offered for traced arrays; if no index repeats, write "
            f"a[i] = np.{ufunc.__name__}(a[i], ...)"
        )
    # Sort the updates by their targets, and combine each run. Its last write is the one that stays.
    targets = positions(*a.shape)[index]
    b = moved_here(b, np.result_type(dtype_of(a), dtype_of(b))) if is_scalar(b) else as_array(b)
    order = po.argsort(flat(targets))
    updates, targets = flat(po.broadcast_to(b, targets.shape))[order], flat(targets)[order]
    updates = _running(combine, updates, 0, po.searchsorted(targets, targets))
    elements = flat(a)
    elements[targets] = cast(_apply(ufunc, elements[targets], updates), a.dtype, "same_kind")
    return a._write(po.reshape(elements, a.shape))


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    name = f"ufunc.{function.__name__.lstrip('_')}"
    adapter = Adapter(function, name, creates=False, gives_scalars=True)
    if "out" not in function.__annotations__:
        return adapter
    return lambda *args, out=(None,), **kwargs: adapter(*args, out=out[0], **kwargs)


#: Each takes the ufunc, and then what NumPy hands ``__array_ufunc__``.
METHODS = {
    "__call__": _method(_call),
    **{x.__name__.lstrip("_"): _method(x) for x in (_outer, _reduce, _accumulate, _reduceat, _at)},
}
