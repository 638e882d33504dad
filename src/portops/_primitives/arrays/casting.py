"""Data types: conversion, promotion and limits."""

from __future__ import annotations

from typing import Any

import numpy as np

from portops._core import (
    Array,
    Device,
    DType,
    Namespace,
    device_of,
    is_array,
    is_scalar,
    linear_op,
    member,
)
from portops._core.aliasing import reshaped
from portops._core.backend import Backend
from portops._core.builtin import builtin, link
from portops._core.define import Forward
from portops._core.kinds import Elementwise
from portops._core.op import P, R
from portops._core.plan import Run
from portops._core.signature import Values
from portops._core.trace import Box, Trace
from portops._graph.lowering import converted, lowering
from portops._primitives.arrays.saturation import (
    has_floats,
    integer_name,
    saturated,
    saturated_on_host,
)
from portops._primitives.tools.formats import complex_dtype


@linear_op(primitive=True, widen=False, fusible=False)
def _transfer(
    xp: Namespace, x: Array, source: tuple[DType, Device], target: tuple[DType, Device], /
) -> Array:
    """Cast and move in one step, since either device may lack the other's dtype."""
    dtype, device = target
    if xp._on_host:
        raise ValueError(f"NumPy has no device {device!r}")
    if xp._info(x.dtype).inexact and (name := integer_name(xp, dtype)):
        if name in xp.native.__array_namespace_info__().dtypes(device=device_of(x)):
            x = saturated(xp, x, dtype)
        else:
            x = saturated(xp, xp.native.astype(x, x.dtype, device=device), dtype)
    return xp.native.astype(x, dtype, device=device)


@_transfer.deftranspose("x")
def _(g: Array, xp: Namespace, source: Any, target: Any) -> Array:
    g = g if xp._info(source[0]).kind == "complex" else xp.real(g)
    return xp._transfer(g, target, source)


_transfer.defbatch(lambda size, xp, x, source, target: xp._transfer(x, source, target))
_transfer.defshape(lambda x, target: (tuple(x.shape), target[0]))


class _Cast(Elementwise[P, R]):
    """The class of `astype`. It hands a change of device to `_transfer`.

    That op is told the old dtype and device, so its VJP need not keep the input to learn them.
    """

    def apply(self, backend: Backend, values: Values) -> Any:
        x, dtype, copy, device = values
        if device is not None and device != device_of(x):
            return _transfer.apply(backend, (x, (x.dtype, device_of(x)), (dtype, device)))
        if not copy and isinstance(x, Box) and x.dtype == dtype:
            return x
        return super().apply(backend, (x, dtype, copy, None))

    def plan_under(self, trace: Trace, backend: Backend, values: Values) -> Run | None:
        _, _, copy, device = values
        return super().plan_under(trace, backend, values) if copy and device is None else None


def _cast(forward: Forward[P, R]) -> _Cast[P, R]:
    def is_same(x: Array, dtype: DType, copy: bool, device: Device) -> bool:
        return not copy and x.dtype == dtype and (device is None or device == device_of(x))

    return builtin(_Cast(forward, accepts="any", primitive=True, fusible=True, view=is_same))


@_cast
def astype(
    xp: Namespace, x: Array, dtype: DType, /, *, copy: bool = True, device: Device = None
) -> Array:
    """Convert `x` to `dtype`, and move it to `device` if one is given.

    A float that becomes an integer is rounded towards zero. If the dtype cannot hold it, it
    gives the nearest limit, and NaN gives 0. That holds wherever portops makes such a cast, on
    every library and processor.

    Parameters
    ----------
    x
        An array of any dtype.
    dtype
        A dtype of the same library.
    copy
        If false, `x` itself is returned when it has that dtype and device already.
    device
        Where the result should be; None to leave it where `x` is.

    Examples
    --------
    >>> po.astype(np.array([-1.0, 2.9, 300.0, np.nan]), np.uint8)
    array([  0,   2, 255,   0], dtype=uint8)
    """
    if device is not None and device != device_of(x):
        return xp._transfer(x, (x.dtype, device_of(x)), (dtype, device))
    if xp._on_host:
        if (dtype := np.dtype(dtype)).kind in "iu" and has_floats(x):
            return saturated_on_host(x, dtype)
        return x.astype(dtype, copy=copy)
    if xp._info(x.dtype).inexact and integer_name(xp, dtype):
        return saturated(xp, x, dtype)
    return xp.native.astype(x, dtype, copy=copy)


astype.defpartials(x=lambda: 1)
lowering(astype)(lambda g, x, out: converted(g, x, out.dtype))
link(astype)(reshaped)


def _dtype_of(value: Any) -> Any:
    return value.dtype if is_array(value) else value


@member("result_type")
def result_type(xp: Namespace, *arrays_and_dtypes: Any) -> DType:
    """Return the dtype that these arrays, dtypes and Python scalars promote to.

    Parameters
    ----------
    *arrays_and_dtypes
        At least one array or dtype, and any Python scalars. A scalar may change the kind of the
        result, but does not raise its precision.

    Examples
    --------
    >>> xp = po.namespace(np.ones(1))
    >>> xp.result_type(xp.int8, xp.uint8), xp.result_type(xp.float32, 1.0)
    (dtype('int16'), dtype('float32'))
    """
    traced_floats = [0.0 for each in arrays_and_dtypes if getattr(each, "_weak", False)]
    others = [_dtype_of(each) for each in arrays_and_dtypes if not getattr(each, "_weak", False)]
    return xp.native.result_type(*others, *traced_floats)


@member("can_cast")
def can_cast(xp: Namespace, from_: Any, to: DType, /) -> bool:
    """Tell whether promotion may take `from_` to `to`.

    Parameters
    ----------
    from_
        A dtype, or an array.
    to
        A dtype.

    Examples
    --------
    >>> xp = po.namespace(np.ones(1))
    >>> xp.can_cast(xp.int8, xp.int16), xp.can_cast(xp.float64, xp.float32)
    (True, False)
    """
    return bool(xp.native.can_cast(_dtype_of(from_), to))


class _FloatLimits:
    """A library's ``finfo``, with Python floats: NumPy's scalars would count as NumPy arrays."""

    def __init__(self, native: Any) -> None:
        self._native = native

    def __getattr__(self, name: str) -> Any:
        value = getattr(object.__getattribute__(self, "_native"), name)
        return float(value) if isinstance(value, np.generic) and value.dtype.kind != "i" else value

    def __repr__(self) -> str:
        return repr(self._native)


@member("finfo")
def finfo(xp: Namespace, type: Any, /) -> Any:
    """Return the limits of a floating-point dtype.

    The result has `bits` and `dtype`, and `eps`, `max`, `min` and `smallest_normal` as Python
    floats.

    Parameters
    ----------
    type
        A floating-point dtype, or an array of one. A complex dtype gives the limits of its parts.

    Examples
    --------
    >>> xp = po.namespace(np.ones(1))
    >>> xp.finfo(xp.float32).eps == 2**-23
    True
    """
    dtype = _dtype_of(type)
    if xp._backend.target and xp._info(dtype).name == "bfloat16":
        import ml_dtypes  # noqa: PLC0415 - already loaded by whoever made the dtype

        return _FloatLimits(ml_dtypes.finfo(dtype))  # type: ignore[no-untyped-call, unused-ignore]
    return _FloatLimits(xp.native.finfo(dtype))


@member("iinfo")
def iinfo(xp: Namespace, type: Any, /) -> Any:
    """Return the limits of an integer dtype, as `bits`, `min`, `max` and `dtype`.

    Parameters
    ----------
    type
        An integer dtype, or an array of one.

    Examples
    --------
    >>> xp = po.namespace(np.ones(1))
    >>> xp.iinfo(xp.int8).min, xp.iinfo(xp.int8).max
    (-128, 127)
    """
    return xp.native.iinfo(_dtype_of(type))


@member("isdtype")
def isdtype(xp: Namespace, dtype: DType, kind: Any) -> bool:
    """Tell whether `dtype` is of the given kind, or of any in a tuple of kinds.

    Parameters
    ----------
    dtype
        The dtype to test.
    kind
        A dtype; one of "bool", "signed integer", "unsigned integer", "integral", "real floating",
        "complex floating" and "numeric"; or a tuple of those.

    Examples
    --------
    >>> xp = po.namespace(np.ones(1))
    >>> xp.isdtype(xp.uint8, "integral"), xp.isdtype(xp.bool, "numeric")
    (True, False)
    """
    return bool(xp.native.isdtype(dtype, kind))


@member("scalar_like")
def scalar_like(xp: Namespace, scalar: Any, like: Array) -> Array:
    """Return a Python number as the 0-d array that it would act as beside `like`.

    It is filled in on the device, not copied there.

    Parameters
    ----------
    scalar
        A Python bool, int, float or complex.
    like
        The array whose device it takes, and whose dtype too if that is of a kind to hold it.

    Examples
    --------
    >>> x = np.ones(3, np.float32)
    >>> po.namespace(x).scalar_like(2, x)
    array(2., dtype=float32)
    """
    if not is_scalar(scalar):
        raise TypeError(f"scalar_like: expected a Python number, got {type(scalar).__name__}")
    info = xp._info(like.dtype)
    if type(scalar) is complex and info.kind != "complex":
        dtype = complex_dtype(xp, like)
    elif info.inexact or type(scalar) is bool or (type(scalar) is int and info.kind != "bool"):
        dtype = like.dtype
    else:
        dtype = None
    return xp.full((), scalar, dtype=dtype, device=device_of(like))
