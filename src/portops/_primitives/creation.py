"""Functions that make arrays. Inside a transform they make tracers, which may be written to."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from portops._core import (
    Array,
    Device,
    DType,
    Namespace,
    Shape,
    execute,
    is_array,
    member,
    normalize_shape,
    op,
)
from portops._core.op import Op
from portops._core.trace import ACTIVE
from portops._core.tracer import unwrap


def on_device(xp: Namespace, device: Device) -> AbstractContextManager[Any]:
    """Make `device` current on CuPy, whose creation functions ignore ``device=``."""
    return device if xp._backend.name == "cupy" and device is not None else nullcontext()


def created(xp: Namespace, array: Array) -> Array:
    """Return a new plain array as the caller of a creation function expects it."""
    plain = xp is xp._backend.eager or ACTIVE.get() is None
    return array if plain else execute.wrap(array)


def _create(xp: Namespace, primitive: Op[..., Any], *values: Any) -> Array:
    """Run a primitive that has no array argument; under `fuse`, put it in the graph."""
    backend, trace = xp._backend, ACTIVE.get()
    if xp is not backend.eager and trace and trace.stage and trace.stage.backend is backend:
        return execute.wrap(trace.stage.process(primitive, backend, tuple(map(unwrap, values))))
    forward = primitive.stand_ins.get(backend.name, primitive.forward)
    return created(xp, execute.quietly(forward, backend.eager, *values))


@op(primitive=True, widen=False, fusible=False)
def _full(xp: Namespace, shape: Shape, value: Any, dtype: DType, device: Device, /) -> Array:
    with on_device(xp, device):
        return xp.native.full(shape, value, dtype=dtype, device=device)


@op(primitive=True, widen=False, fusible=False)
def _iota(xp: Namespace, shape: Shape, dtype: DType, device: Device, /) -> Array:
    with on_device(xp, device):
        return xp.native.reshape(
            xp.native.arange(math.prod(shape), dtype=dtype, device=device), shape
        )


@member("_flat_index")
def flat_index(xp: Namespace, shape: Shape, *, dtype: DType, device: Device = None) -> Array:
    """Return each element's row-major index. In a kernel this takes no memory."""
    return _create(xp, _iota, tuple(shape), dtype, device)


@member("full")
def full(
    xp: Namespace,
    shape: int | Shape,
    fill_value: Any,
    *,
    dtype: DType = None,
    device: Device = None,
) -> Array:
    """Return an array filled with one value."""
    shape = normalize_shape(shape)
    if is_array(fill_value):
        dtype = fill_value.dtype if dtype is None else dtype
        return xp.astype(xp.broadcast_to(fill_value, shape), dtype, device=device)
    return _create(xp, _full, shape, fill_value, dtype, device)


@member("zeros")
def zeros(
    xp: Namespace, shape: int | Shape, *, dtype: DType = None, device: Device = None
) -> Array:
    """Return an array of zeros."""
    return full(xp, shape, _typed(xp, 0, dtype), dtype=dtype, device=device)


@member("ones")
def ones(xp: Namespace, shape: int | Shape, *, dtype: DType = None, device: Device = None) -> Array:
    """Return an array of ones."""
    return full(xp, shape, _typed(xp, 1, dtype), dtype=dtype, device=device)


def _typed(xp: Namespace, value: int, dtype: DType) -> bool | int | float:
    if dtype is None:
        return float(value)
    return bool(value) if xp._info(dtype).kind == "bool" else value


@member("eye")
def eye(
    xp: Namespace,
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DType = None,
    device: Device = None,
) -> Array:
    """Return a matrix with ones on its `k`-th diagonal."""
    with on_device(xp, device):
        return created(xp, xp.native.eye(n_rows, n_cols, k=k, dtype=dtype, device=device))
