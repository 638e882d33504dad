"""Creating arrays. Inside a transform these functions make tracers, which may be written to."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from portops._core import (
    Array,
    Device,
    DType,
    Namespace,
    Shape,
    arrangement,
    device_of,
    is_array,
    is_scalar,
    member,
    normalize_shape,
)
from portops._core.backend import Backend, backend_of, is_numpy_scalar
from portops._core.builtin import builtin
from portops._core.define import Forward
from portops._core.dtypes import PYTHON_SCALARS, Spec
from portops._core.op import Op, P, R
from portops._core.results import lifted, wrap
from portops._core.scalars import without_numpy_scalars
from portops._core.signature import Values
from portops._core.trace import ACTIVE, newest_trace, stage
from portops._core.tracer import Tracer, unwrap
from portops._core.uses import OTHER_LIBRARY
from portops._graph.graph import Graph, Kind, Node
from portops._graph.lowering import as_operand, lowering
from portops._primitives.arrays.saturation import fits, integer_name, with_floats_cast


def on_device(xp: Namespace, device: Device) -> AbstractContextManager[Any]:
    """Make `device` current on CuPy, whose creation functions ignore ``device=``."""
    return device if xp._backend.has_current_device and device is not None else nullcontext()


def created(xp: Namespace, array: Array) -> Array:
    """Return a new plain array as it is, or as a tracer if a transform is running."""
    plain = xp is xp._backend.eager or ACTIVE.get() is None
    if plain:
        return array
    is_swapped = type(array) is np.ndarray and not array.dtype.isnative
    return wrap(array.astype(array.dtype.newbyteorder("=")) if is_swapped else array)


def _made(xp: Namespace, array: Array) -> Array:
    """Like `created`, for an array that shares memory with no other."""
    if (around := stage()) is not None:
        around.note_made(array)
    return created(xp, array)


class _Creation(Op[P, R]):
    """A primitive that makes an array from no other array.

    A trace normally finds an op through its traced arguments. This one may have none, so it asks
    whether `fuse` or Dask is recording: see `stage`.
    """

    def apply(self, backend: Backend, values: Values) -> Any:
        if (trace := newest_trace(values)) is not None and trace is not trace.stage:
            return self.under(trace, backend, values)
        if (around := stage()) is not None and around.backend is backend:
            return around.process(self, backend, values)
        if backend.intercept is not None:  # with no array, a bridge has nothing to follow
            return self.run_unfused(backend, values)
        return super().apply(backend, values)

    def may_compile(self, backend: Backend, values: Values) -> bool:
        return False


def _creation(forward: Forward[P, R]) -> Op[P, R]:
    return builtin(_Creation(forward, primitive=True, widen=False, fusible=False))


def _create(xp: Namespace, primitive: Op[..., Any], *values: Any) -> Array:
    if xp is xp._backend.eager:
        return getattr(xp, primitive.name)(*values)
    return created(xp, primitive.apply(xp._backend, tuple(map(unwrap, values))))


@_creation
def _full(xp: Namespace, shape: Shape, value: Any, dtype: DType, device: Device, /) -> Array:
    with on_device(xp, device):
        return xp.native.full(shape, value, dtype=dtype, device=device)


@_full.implement("numpy")
def _(shape: Shape, value: Any, dtype: DType, device: Device, /) -> Array:
    return np.full(shape, value, dtype, device=device)


@_full.defshape
def _(xp: Namespace, shape: Shape, value: Any, dtype: DType, device: Device) -> Any:
    if min(shape, default=0) < 0:
        raise ValueError(f"shape must not be negative, got {shape}")
    return shape, _dtype_made(xp, value, dtype, device)


def _dtype_made(xp: Namespace, value: Any, dtype: DType, device: Device) -> DType:
    # NumPy answers for CuPy too, whose devices it does not know.
    return xp._full((), value, dtype, None if xp._backend.on_host else device).dtype


@_full.defbatch
def _(size: int, xp: Namespace, shape: Shape, value: Array, dtype: DType, device: Device) -> Array:
    # `value` is mapped if a fused function drew it at random, and each member has its own draws.
    column = xp.reshape(value, (size, *[1] * len(shape)))
    return xp.astype(xp.broadcast_to(column, (size, *shape)), dtype, device=device)


@lowering(_full)
def _(g: Graph, value: Any, out: Spec) -> Node:
    return g.broadcast(as_operand(g, value, out.dtype), out.shape)


@_creation
def _iota(xp: Namespace, shape: Shape, dtype: DType, device: Device, /) -> Array:
    with on_device(xp, device):
        return xp.native.reshape(
            xp.native.arange(math.prod(shape), dtype=dtype, device=device), shape
        )


_iota.defshape(lambda xp, shape, dtype, device: (shape, _dtype_made(xp, 0, dtype, device)))
lowering(_iota)(lambda g, out: g.add(Kind.INDEX, (), None, *out))


@member("_flat_index")
def flat_index(xp: Namespace, shape: Shape, *, dtype: DType, device: Device = None) -> Array:
    """Return each element's row-major index. In a kernel this takes no memory."""
    return _create(xp, _iota, tuple(shape), dtype, device)


@member("_index_dtype")
def index_dtype(xp: Namespace, device: Device = None) -> DType:
    """Return the dtype of the library's own indices on `device`."""
    if xp._backend.indexes_in_int64:
        return xp.int64
    return xp.native.__array_namespace_info__().default_dtypes(device=device)["indexing"]


@member("_positions")
def positions(xp: Namespace, shape: Shape, like: Array) -> Array:
    """Return `flat_index` as indices into `like`."""
    device = device_of(like)
    return flat_index(xp, shape, dtype=index_dtype(xp, device), device=device)


@member("full")
def full(
    xp: Namespace,
    shape: int | Shape,
    fill_value: Any,
    *,
    dtype: DType = None,
    device: Device = None,
) -> Array:
    """Return an array filled with one value.

    Parameters
    ----------
    shape
        An int, or a tuple of ints.
    fill_value
        A number, or an array that broadcasts to `shape`, in which the result is differentiable.
    dtype, device
        Those of the result. By default they follow from `fill_value`.

    Examples
    --------
    >>> po.namespace(np.ones(1)).full((2, 2), 7.5)
    array([[7.5, 7.5],
           [7.5, 7.5]])
    """
    shape = normalize_shape(shape)
    if is_numpy_scalar(fill_value) and not xp._backend.on_host:
        dtype = getattr(xp, fill_value.dtype.name) if dtype is None else dtype
        fill_value = fill_value.item()
    if is_array(fill_value):
        dtype = fill_value.dtype if dtype is None else dtype
        return xp.astype(xp.broadcast_to(fill_value, shape), dtype, device=device)
    if type(fill_value) not in (int, bool, complex) and (name := integer_name(xp, dtype)):
        if is_scalar(fill_value) and type(fill_value) is not float:  # it is traced
            number = _create(xp, _full, (), fill_value, xp.float64, device)
            return full(xp, shape, number, dtype=dtype, device=device)
        fill_value = with_floats_cast(fill_value, name)
    return _create(xp, _full, shape, fill_value, dtype, device)


@member("zeros")
def zeros(
    xp: Namespace, shape: int | Shape, *, dtype: DType = None, device: Device = None
) -> Array:
    """Return an array of zeros.

    Parameters
    ----------
    shape
        An int, or a tuple of ints.
    dtype, device
        Those of the result. By default, the library's default floating-point dtype and device.

    Examples
    --------
    >>> po.namespace(np.ones(1)).zeros((2, 3))
    array([[0., 0., 0.],
           [0., 0., 0.]])
    """
    return full(xp, shape, _number_for(xp, 0, dtype), dtype=dtype, device=device)


@member("ones")
def ones(xp: Namespace, shape: int | Shape, *, dtype: DType = None, device: Device = None) -> Array:
    """Return an array of ones.

    Parameters
    ----------
    shape
        An int, or a tuple of ints.
    dtype, device
        Those of the result. By default, the library's default floating-point dtype and device.

    Examples
    --------
    >>> po.namespace(np.ones(1)).ones(3, dtype=np.int8)
    array([1, 1, 1], dtype=int8)
    """
    return full(xp, shape, _number_for(xp, 1, dtype), dtype=dtype, device=device)


def _number_for(xp: Namespace, value: int, dtype: DType) -> bool | int | float:
    """Return 0 or 1 as the Python type that suits `dtype`, or as a float if that is None."""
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
    """Return a matrix with ones on its `k`-th diagonal.

    Parameters
    ----------
    n_rows, n_cols
        Its shape. It is square if `n_cols` is None.
    k
        0 for the main diagonal, positive for one above it, and negative for one below.
    dtype, device
        Those of the result. By default, the library's default floating-point dtype and device.

    Examples
    --------
    >>> po.namespace(np.ones(1)).eye(2, 3, k=1)
    array([[0., 1., 0.],
           [0., 0., 1.]])
    """
    with on_device(xp, device):
        return _made(xp, xp.native.eye(n_rows, n_cols, k=k, dtype=dtype, device=device))


@member("empty")
def empty(
    xp: Namespace, shape: int | Shape, *, dtype: DType = None, device: Device = None
) -> Array:
    """Return an array to be written to. It holds zeros, since garbage could reach a derivative.

    Parameters
    ----------
    shape
        An int, or a tuple of ints.
    dtype, device
        Those of the result. By default, the library's default floating-point dtype and device.

    Examples
    --------
    >>> po.namespace(np.ones(1)).empty((2, 3)).shape
    (2, 3)
    """
    return zeros(xp, shape, dtype=dtype, device=device)


@arrangement()
def full_like(
    xp: Namespace, x: Array, /, fill_value: Any, *, dtype: DType = None, device: Device = None
) -> Array:
    """Return an array with the shape of `x`, filled with one value.

    Parameters
    ----------
    x
        An array, whose values are not read.
    fill_value
        A number, or an array that broadcasts to that shape. It is cast as `astype` casts.
    dtype, device
        Those of the result; by default, those of `x`.

    Examples
    --------
    >>> po.full_like(np.array([1, 2, 3]), 7.9)
    array([7, 7, 7])
    """
    dtype = x.dtype if dtype is None else dtype
    dtype = dtype if getattr(dtype, "isnative", True) else dtype.newbyteorder("=")
    device = device_of(x) if device is None else device
    return full(xp, tuple(x.shape), fill_value, dtype=dtype, device=device)


@arrangement()
def zeros_like(xp: Namespace, x: Array, /, *, dtype: DType = None, device: Device = None) -> Array:
    """Return zeros with the shape of `x`.

    Parameters
    ----------
    x
        An array, whose values are not read.
    dtype, device
        Those of the result; by default, those of `x`.

    Examples
    --------
    >>> po.zeros_like(np.array([1.5, 2.5], np.float32))
    array([0., 0.], dtype=float32)
    """
    return xp.full_like(
        x, _number_for(xp, 0, x.dtype if dtype is None else dtype), dtype=dtype, device=device
    )


@arrangement()
def ones_like(xp: Namespace, x: Array, /, *, dtype: DType = None, device: Device = None) -> Array:
    """Return ones with the shape of `x`.

    Parameters
    ----------
    x
        An array, whose values are not read.
    dtype, device
        Those of the result; by default, those of `x`.

    Examples
    --------
    >>> po.ones_like(np.array([1.5, 2.5]), dtype=np.bool)
    array([ True,  True])
    """
    return xp.full_like(
        x, _number_for(xp, 1, x.dtype if dtype is None else dtype), dtype=dtype, device=device
    )


@arrangement()
def empty_like(xp: Namespace, x: Array, /, *, dtype: DType = None, device: Device = None) -> Array:
    """Return an array with the shape of `x`, to be written to. It holds zeros.

    Parameters
    ----------
    x
        An array, whose values are not read.
    dtype, device
        Those of the result; by default, those of `x`.

    Examples
    --------
    >>> out = po.empty_like(np.array([1.5, 2.5]))
    >>> out[0] = 4
    >>> out
    array([4., 0.])
    """
    return xp.zeros_like(x, dtype=dtype, device=device)


def _number(value: Any) -> Any:
    """Return a traced bound as a Python number, which raises if it has a derivative."""
    if not isinstance(value, Tracer):
        return value
    return float(value) if value._backend.dtypes[value.dtype].inexact else int(value)


@member("arange")
def arange(
    xp: Namespace,
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DType = None,
    device: Device = None,
) -> Array:
    """Return the values from `start` up to `stop`, `step` apart.

    Parameters
    ----------
    start, stop
        The first value, and the end, which is left out. Given alone, `start` is the end and the
        values begin at 0.
    step
        The distance between values, which may be negative. None of the three may have a derivative:
        use `linspace` for that.
    dtype, device
        Those of the result. By default it holds integers if all three numbers are ints.

    Examples
    --------
    >>> po.namespace(np.ones(1)).arange(1, 10, 3)
    array([1, 4, 7])
    """
    *ends, step = map(_number, (0, start, step) if stop is None else (start, stop, step))
    with on_device(xp, device):
        if xp._backend.has_plain_ranges and not _step_fits(xp, dtype, step):
            return _made(xp, xp.native.astype(xp.native.arange(*ends, step), dtype))
        return _made(xp, xp.native.arange(*ends, step, dtype=dtype, device=device))


def _step_fits(xp: Namespace, dtype: DType, step: float) -> bool:
    if dtype is None or xp._info(dtype).kind not in ("signed", "unsigned"):
        return True
    return xp.iinfo(dtype).min <= step <= xp.iinfo(dtype).max


@member("linspace")
def linspace(
    xp: Namespace,
    start: Any,
    stop: Any,
    /,
    num: int,
    *,
    dtype: DType = None,
    device: Device = None,
    endpoint: bool = True,
) -> Array:
    """Return `num` evenly spaced values. The ends may be arrays, and then have derivatives.

    Parameters
    ----------
    start, stop
        The ends: numbers, or arrays that broadcast, whose axes come last in the result.
    num
        How many values to return.
    dtype, device
        Those of the result. By default it is floating-point, even between ints. An integer dtype
        rounds the values down, except that PyTorch rounds towards zero between Python numbers.
    endpoint
        If false, stop one step short of `stop`.

    Examples
    --------
    >>> xp = po.namespace(np.ones(1))
    >>> xp.linspace(0, 1, 5)
    array([0.  , 0.25, 0.5 , 0.75, 1.  ])
    >>> po.jacobian(lambda stop: xp.linspace(0.0, stop, 3))(4.0)
    array([0. , 0.5, 1. ])
    """
    types = {type(start), type(stop)}
    if types <= PYTHON_SCALARS and complex in types and xp._backend.has_plain_ranges:
        start = full(xp, (), start, dtype=xp.complex128, device=device)
    elif types <= PYTHON_SCALARS:
        if (name := integer_name(xp, dtype)) and not (fits(start, name) and fits(stop, name)):
            values = linspace(xp, start, stop, num, device=device, endpoint=endpoint)
            return xp.astype(xp.floor(values), dtype)
        placed = {} if device is None else {"device": device}
        with on_device(xp, device):
            values = xp.native.linspace(start, stop, num, dtype=dtype, endpoint=endpoint, **placed)
        return _made(xp, values)
    ends = xp.stack(xp.broadcast_arrays(*as_arrays(xp, (start, stop))))
    wide = ends.dtype if xp._info(ends.dtype).inexact else None
    share = linspace(xp, 0.0, 1.0, num, dtype=wide, device=device_of(ends), endpoint=endpoint)
    start, stop = xp.unstack(xp.astype(ends, share.dtype, copy=False))
    share = xp.reshape(share, (num, *[1] * start.ndim))
    # Ops rather than operators, which CuPy would run on the current device.
    values = xp.add(xp.multiply(xp.subtract(1, share), start), xp.multiply(share, stop))
    if integer_name(xp, dtype) and xp._info(share.dtype).kind == "real":
        # Those weights may leave a whole number just short of itself, so count steps as NumPy does.
        if (steps := num - 1 if endpoint else num) > 0:
            counts = xp.astype(positions(xp, tuple(share.shape), share), share.dtype)
            values = xp.add(xp.multiply(counts, xp.divide(xp.subtract(stop, start), steps)), start)
            values = xp.where(xp.equal(counts, steps), stop, values)
        values = xp.floor(values)
    return asarray(xp, values, dtype=dtype, device=device)


def as_arrays(xp: Namespace, values: Any) -> list[Array]:
    """Return `values` with each Python number as the 0-d array that it acts as among them."""
    values = without_numpy_scalars(values)
    like = next(filter(is_array, values), None)
    if like is None:
        return [asarray(xp, each) for each in values]
    return [xp.scalar_like(each, like) if is_scalar(each) else each for each in values]


def _own_array(xp: Namespace, nested: Any) -> Any:
    """Return the first of `xp`'s arrays in nested sequences, passing over runs of numbers."""
    if not isinstance(nested, (tuple, list)):
        return nested if backend_of(nested) is xp._backend else None
    types = set(map(type, nested))
    if types <= PYTHON_SCALARS or (len(types) == 1 and isinstance(nested[0], np.generic)):
        return None
    return next((found for each in nested if (found := _own_array(xp, each)) is not None), None)


@member("asarray")
def asarray(
    xp: Namespace,
    obj: Any,
    /,
    *,
    dtype: DType = None,
    device: Device = None,
    copy: bool | None = None,
) -> Array:
    """Return `obj` as an array. Tracers keep their derivatives, in nested lists too.

    Parameters
    ----------
    obj
        An array, a number, an object with the buffer protocol, or nested sequences of those.
    dtype, device
        Those of the result. By default they follow from `obj`.
    copy
        True always copies, and None only if it must. False raises ValueError instead of copying.

    Examples
    --------
    >>> xp = po.namespace(np.ones(1))
    >>> po.jacobian(lambda t: xp.asarray([1.0, t, t * t]))(3.0)
    array([0., 1., 6.])
    """
    found = _own_array(xp, obj)
    if found is obj and type(obj) is np.ndarray and (around := stage()) is not None:
        converts = copy or (dtype is not None and dtype != obj.dtype)
        if converts and obj.dtype.kind in "biuf" and obj.dtype.isnative:
            obj = wrap(around.lift(obj))  # record it, so that later changes to `obj` are seen
    if found is None or isinstance(obj, (np.ndarray, np.generic)):
        if isinstance(obj, Tracer):
            obj = obj._reveal(OTHER_LIBRARY)
        if copy is not False and (name := integer_name(xp, dtype)):
            obj = with_floats_cast(obj, name)
        with on_device(xp, device):
            array = xp.native.asarray(obj, dtype=dtype, device=device, copy=copy)
        is_uploaded = isinstance(obj, np.ndarray) and xp._backend.target == "cuda"
        is_new = is_uploaded or isinstance(obj, (list, tuple)) or is_scalar(obj)
        return (_made if is_new else created)(xp, array)
    unchanged = (
        is_array(obj)
        and (dtype is None or dtype == obj.dtype)
        and (device is None or device == device_of(obj))
    )
    if copy is False and not unchanged:
        raise ValueError("asarray: this conversion needs a copy, but copy is False")
    # A tracer that stands for a NumPy scalar becomes an array of its own.
    if unchanged and not copy and not getattr(obj, "_immutable", False):
        return created(xp, obj)
    if is_array(obj):
        return created(xp, xp.astype(obj, obj.dtype if dtype is None else dtype, device=device))
    if is_scalar(obj):
        return full(xp, (), obj, dtype=dtype, device=device)
    device = device_of(found) if device is None and is_array(found) else device
    rows = [
        each if is_scalar(each) and dtype is None else asarray(xp, each, dtype=dtype, device=device)
        for each in lifted(obj)
    ]
    return asarray(xp, xp.stack(as_arrays(xp, rows)), device=device)


@member("from_dlpack")
def from_dlpack(
    xp: Namespace, x: Any, /, *, device: Device = None, copy: bool | None = None
) -> Array:
    """Return an array with the data of `x`, which may belong to another library.

    Parameters
    ----------
    x
        An array that has ``__dlpack__``.
    device
        Where the result should be; None to leave it where `x` is.
    copy
        True always copies, False never does, and None shares the memory of `x` if it can.

    Examples
    --------
    >>> x = np.array([1.0, 2.0])
    >>> np.shares_memory(po.namespace(x).from_dlpack(x), x)
    True
    """
    if isinstance(x, Tracer) and x._backend is xp._backend:
        return asarray(xp, x, device=device, copy=copy)
    if not hasattr(xp.native, "from_dlpack"):
        raise NotImplementedError(f"from_dlpack: {xp._backend.name} does not support DLPack")
    if xp._backend.has_current_device and device is not None:  # CuPy's takes no device
        return asarray(xp, from_dlpack(xp, x, copy=copy), device=device, copy=copy and None)
    given = {"device": device, "copy": copy}  # older libraries take neither
    options = {name: value for name, value in given.items() if value is not None}
    return created(xp, xp.native.from_dlpack(x, **options))
