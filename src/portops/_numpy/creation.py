"""Functions that make arrays. Inside a transform, those of `portops.numpy` make tracers."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

import portops as po
from portops._core import Array, is_scalar
from portops._core.results import wrap
from portops._core.tracer import Tracer
from portops._numpy import arrays
from portops._numpy.adapter import (
    Floats,
    Layout,
    Leeway,
    Operand,
    Raw,
    adapts,
    array_adapter,
    creation,
)
from portops._numpy.arrays import (
    SITE,
    cast,
    dtype_of,
    flat,
    ints,
    is_contiguous_vector,
    moved_here,
    native,
    perhaps_view,
    positions,
    promoted,
    seen,
)


def _check_device(device: Any) -> None:
    # To code written for NumPy, "cpu" is wherever its arrays are.
    is_cpu = type(device) is str and device == "cpu"
    if device is not None and not is_cpu and device != SITE.get().device:
        raise ValueError(f"the traced arrays are on {SITE.get().device}, not on {device}")


def _laid_out(new: Array, default: str | None, order: Any) -> Array:
    """Note on `new` whether NumPy's array would be row-major, and so whether `ravel` is a view."""
    new._is_row_major = (order if order in ("C", "F") else default) == "C"
    return new


@creation
def array(
    object: Raw,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Layout = "K",
    subok: Leeway = False,
    ndmin: int = 0,
) -> Array:
    if subok and isinstance(object, np.ndarray) and type(object) is not np.ndarray:
        raise TypeError(f"a {type(object).__name__} cannot be traced")
    if type(object) is Tracer and object._backend is SITE.get().backend:
        result = cast(object, dtype)
    else:
        result = moved_here(object, dtype)
    is_same = not object._immutable if result is object else isinstance(object, np.ndarray)
    if copy is False and not is_same:
        raise ValueError("this conversion needs a copy, but copy is False")
    if copy and not isinstance(object, (Tracer, list, tuple)):
        result = po.astype(result, result.dtype)  # the caller may overwrite a plain array
    if copy or not is_same:
        result = _laid_out(result.copy(), "C" if isinstance(object, (list, tuple)) else None, order)
    elif order == "F" or (order == "C" and not result._is_row_major):
        result = result if is_contiguous_vector(result) else perhaps_view(result, result)
    return result[(None,) * (ndmin - result.ndim)] if result.ndim < ndmin else result


@creation
def asarray(
    a: Raw, dtype: Any = None, order: Layout = None, *, device: Any = None, copy: bool | None = None
) -> Array:
    _check_device(device)
    return array(a, dtype, copy=copy, order=order)


@creation
def asanyarray(
    a: Raw, dtype: Any = None, order: Layout = None, *, device: Any = None, copy: bool | None = None
) -> Array:
    _check_device(device)
    return array(a, dtype, copy=copy, order=order, subok=True)


@creation
def ascontiguousarray(a: Raw, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@creation
def asfortranarray(a: Raw, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@creation
def asarray_chkfinite(a: Raw, dtype: Any = None, order: Layout = None) -> Array:
    result = array(a, dtype, copy=None, order=order)
    if not po.all(po.isfinite(result)):
        raise ValueError("array must not contain infs or NaNs")
    return result


@creation
def require(a: Raw, dtype: Any = None, requirements: Any = None) -> Array:
    return array(a, dtype, copy=None, order="C" if requirements else None)


@creation
def copy(a: Raw, order: Layout = "K", subok: Leeway = False) -> Array:
    return array(a, order=order, subok=subok)


@array_adapter
def astype(x: Array, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    _check_device(device)
    return cast(x, dtype).copy() if copy else cast(x, dtype)


@creation
def full(
    shape: Any, fill_value: Raw, dtype: Any = None, order: Layout = "C", *, device: Any = None
) -> Array:
    _check_device(device)
    if is_scalar(fill_value) and dtype is not None:
        return _laid_out(arrays.full(ints(shape), fill_value, dtype), None, order)
    fill = cast(moved_here(fill_value), dtype)
    return _laid_out(po.astype(po.broadcast_to(fill, ints(shape)), fill.dtype), None, order)


@adapts("empty", creates=True, gives_scalars=False)
def zeros(shape: Any, dtype: Any = None, order: Layout = "C", *, device: Any = None) -> Array:
    return full(shape, False, float if dtype is None else dtype, order or "C", device=device)


@creation
def ones(shape: Any, dtype: Any = None, order: Layout = "C", *, device: Any = None) -> Array:
    return full(shape, True, float if dtype is None else dtype, order or "C", device=device)


@creation
def full_like(
    a: Raw,
    fill_value: Raw,
    dtype: Any = None,
    order: Layout = "K",
    subok: Leeway = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    if not isinstance(a, Tracer) and type(a) is not np.ndarray:
        a = array(a, copy=None, subok=subok)
    shape, dtype = a.shape if shape is None else shape, a.dtype if dtype is None else dtype
    return full(shape, fill_value, dtype, order, device=device)


@adapts("empty_like", creates=True, gives_scalars=False)
def zeros_like(
    a: Raw,
    dtype: Any = None,
    order: Layout = "K",
    subok: Leeway = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    return full_like(a, False, dtype, order, subok, shape, device=device)


@creation
def ones_like(
    a: Raw,
    dtype: Any = None,
    order: Layout = "K",
    subok: Leeway = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    return full_like(a, True, dtype, order, subok, shape, device=device)


def _diagonal_numbers(rows: int, columns: int | None) -> Array:
    """Return ``j - i`` for each place ``(i, j)`` of a matrix."""
    columns = rows if columns is None else columns
    return positions(operator.index(columns)) - positions(operator.index(rows), 1)


@creation
def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = float,
    order: Layout = "C",
    *,
    device: Any = None,
) -> Array:
    _check_device(device)
    return _laid_out(cast(_diagonal_numbers(N, M) == k, dtype or float), "C", order)


@creation
def identity(n: int, dtype: Any = None) -> Array:
    return eye(n, dtype=dtype)


@creation
def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = float) -> Array:
    return cast(_diagonal_numbers(N, M) <= k, dtype or float)


@creation
def arange(
    start: Any = None, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Array:
    _check_device(device)
    ends = [each for each in (start, stop) if each is not None]
    step, site = 1 if step is None else step, SITE.get()
    dtype = native(np.result_type(*ends, step, 0) if dtype is None else dtype)
    return wrap(site.xp.arange(*ends, step=step, dtype=dtype, device=site.device))


@creation
def linspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    _check_device(device)
    if operator.index(num) < 0:
        raise ValueError(f"the number of samples must not be negative, got {num}")
    wide = np.result_type(dtype_of(start), dtype_of(stop), 0.0)
    start, stop = po.broadcast_arrays(*promoted(start, stop, dtype=wide))
    steps = num - 1 if endpoint else num
    step = (stop - start) / (steps if steps > 0 else np.nan)
    counts = positions(num, *[1] * start.ndim)
    values = cast(counts, wide) * (step if steps > 0 else stop - start) + start
    values = po.where(counts == steps, stop, values) if steps > 0 else values
    if dtype is not None and np.issubdtype(dtype, np.integer):
        values = po.floor(values)
    values = cast(po.moveaxis(values, 0, axis), dtype).copy()
    return (values, step) if retstep else values


@creation
def logspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    base: Operand = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    if not is_scalar(base):
        start = start + po.zeros_like(base, dtype=native(bool))  # so that its axes come after
    powers = po.pow(base, linspace(start, stop, num, endpoint))
    return cast(po.moveaxis(powers, 0, axis), dtype).copy()


@creation
def geomspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    if seen(po.any((start == 0) | (stop == 0))):
        raise ValueError("a geometric sequence cannot include zero")
    wide = np.result_type(dtype_of(start), dtype_of(stop), np.dtype(dtype))
    start, stop = po.broadcast_arrays(*promoted(start, stop, dtype=np.result_type(wide, 0.0)))
    sign = po.sign(start)
    values = sign * logspace(po.log10(start / sign), po.log10(stop / sign), num, endpoint)
    counts = positions(num, *[1] * start.ndim)
    values = po.where(counts == num - 1, stop, values) if endpoint else values
    return cast(po.moveaxis(po.where(counts == 0, start, values), 0, axis), dtype).copy()


@array_adapter
def meshgrid(
    *xi: Array, copy: bool = True, sparse: bool = False, indexing: Any = "xy"
) -> tuple[Array, ...]:
    grids: Any = po.meshgrid(*map(flat, xi), indexing=indexing)
    if sparse:
        axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
        shapes = [[-1 if at == axis else 1 for at in range(len(xi))] for axis in axes]
        grids = [po.reshape(flat(x), tuple(shape)) for x, shape in zip(xi, shapes, strict=True)]
    pairs = zip(grids, xi, strict=True)
    return tuple([grid.copy() if copy else perhaps_view(grid, x) for grid, x in pairs])


@creation
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    lines = [cast(positions(size), dtype) for size in ints(dimensions)]
    grids = meshgrid(*lines, sparse=sparse, indexing="ij")
    return grids if sparse else po.stack(grids) if grids else zeros(0, dtype)


@creation
def fromfunction(function: Raw, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    return function(*indices(shape, dtype), **kwargs)


@creation
def fromiter(iter: Raw, dtype: Any, count: int = -1) -> Array:
    numbers = range(count) if count >= 0 else None
    items = list(iter) if numbers is None else [x for _, x in zip(numbers, iter, strict=False)]
    if len(items) < count:
        raise ValueError(f"the iterator has {len(items)} items, not {count}")
    try:
        return array(items, dtype)
    except TypeError:  # NumPy would now find the iterator empty
        return np.fromiter(items, dtype)


@creation
def kaiser(M: int, beta: Floats) -> Array:
    middle = (M - 1) / 2
    offsets = (np.arange(M) - middle) / (middle or 1)
    return po.i0(beta * moved_here(np.sqrt(1 - offsets**2))) / po.i0(beta)


def _window(name: str) -> None:
    def window(M: int) -> Array:
        return moved_here(getattr(np, name)(M))

    window.__name__ = name
    creation(window)


for _name in ("bartlett", "blackman", "hamming", "hanning"):
    _window(_name)
