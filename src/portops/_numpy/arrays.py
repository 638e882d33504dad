"""What NumPy takes for an array, as a tracer; and the tools that adapters share."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

import portops as po
from portops._core import Array, Device, DType, Namespace, Shape, is_scalar
from portops._core.backend import Backend, backend_of, is_numpy_scalar
from portops._core.dtypes import PYTHON_SCALARS
from portops._core.results import wrap
from portops._core.selection import Selection
from portops._core.trace import stage
from portops._core.tracer import Tracer
from portops._core.uses import BOOL, Use


class Home(NamedTuple):
    """Where a call's arrays are, and so where it makes others."""

    backend: Backend
    device: Device

    @property
    def xp(self) -> Namespace:
        return self.backend.namespace


#: The site of the adapter call that is running.
SITE: ContextVar[Home] = ContextVar("portops_numpy_site")


def inside(values: Iterable[Any]) -> Iterator[Any]:
    """Yield the values, and those in their nested lists and tuples, passing over numbers."""
    for value in values:
        if not isinstance(value, (list, tuple)):
            yield value
        elif not PYTHON_SCALARS.issuperset(map(type, value)):
            yield from inside(value)


def plain(value: Any, use: Use, *, on_host: bool = False) -> Any:
    """Replace tracers by their arrays, which raises if a transform is following one."""
    if type(value) in (tuple, list):
        return type(value)([plain(each, use, on_host=on_host) for each in value])
    if not isinstance(value, (Tracer, Selection)):
        return value
    array: Any = value._reveal(use) if isinstance(value, Tracer) else np.asarray(value)
    if value._weak:
        return array
    if value._backend.on_host:
        return value.__array__()[()] if value._immutable else value.__array__()
    return np.asarray(array.get() if value._backend.target else array) if on_host else array


def seen(condition: Array) -> bool | None:
    """Return the value of a 0-d condition, or None if it is not known or lies on a device.

    So ``if seen(is_wrong): raise`` makes one of NumPy's checks wherever that needs no wait.
    """
    is_at_hand = condition._backend.on_host and condition._is_known()
    return bool(condition._reveal(BOOL)) if is_at_hand else None


def native(dtype: Any) -> DType:
    """Return the library's dtype for anything that NumPy or the library takes as one."""
    backend = SITE.get().backend
    if dtype is None:
        return None
    if backend.target or backend.chunked:
        backend.dtypes[dtype := np.dtype(dtype)]  # raises unless ops take it
        return dtype
    try:
        return getattr(backend.native, np.dtype(dtype).name)
    except (TypeError, AttributeError):
        return getattr(backend.native, backend.dtypes[dtype].name)


def dtype_of(x: Any) -> Any:
    """Return NumPy's dtype of an array. A Python number stays one, to promote as it does."""
    if is_scalar(x):
        return 0.0 if isinstance(x, Tracer) else x
    if isinstance(x.dtype, np.dtype):
        return x.dtype
    return np.dtype(x._backend.dtypes[x.dtype].name)


def kind(x: Any) -> str:
    """Return "bool", "signed", "unsigned", "real" or "complex"."""
    if isinstance(x, Tracer):
        return x._backend.dtypes[x.dtype].kind
    return {"b": "bool", "i": "signed", "u": "unsigned", "f": "real", "c": "complex"}[
        np.result_type(x).kind
    ]


def is_inexact(x: Any) -> bool:
    return kind(x) in ("real", "complex")


def full(shape: Shape, value: Any, dtype: Any = None) -> Array:
    site = SITE.get()
    return wrap(site.xp.full(shape, value, dtype=native(dtype), device=site.device))


def positions(*shape: int) -> Array:
    """Return the row-major index of each element of an array of this shape."""
    xp, device = SITE.get().xp, SITE.get().device
    return wrap(xp._flat_index(shape, dtype=xp._index_dtype(device), device=device))


def _is_own_array(value: Any) -> bool:
    return isinstance(value, Tracer) or (
        backend_of(value) is SITE.get().backend and not isinstance(value, np.generic)
    )


def is_host_data(value: Any) -> bool:
    """Tell whether NumPy can work on an argument itself, so that no device need be waited for."""
    return not any(map(_is_own_array, inside([value])))


def moved_here(value: Any, dtype: Any = None) -> Array:
    """Return any array or nested sequence as a tracer, copying it to the device if need be."""
    site = SITE.get()
    if is_scalar(value) or isinstance(value, np.generic):
        dtype = np.asarray(dtype_of(value)).dtype if is_scalar(value) and not dtype else dtype
        return full((), value, dtype or value.dtype)
    if isinstance(value, (list, tuple)) and not is_host_data(value):
        return po.stack(promoted(*[moved_here(each, dtype) for each in value]))
    if backend_of(value) is None and not site.backend.on_host:
        value = np.asarray(value)  # other libraries have their own defaults
    given = value
    if (around := stage()) is not None and backend_of(value) is site.backend:
        value = wrap(around.lift(value))  # so that `fuse` reads it afresh at each call
    result = wrap(site.xp.asarray(value, dtype=native(dtype), device=site.device))
    site.backend.dtypes[result.dtype]  # raises unless ops take it
    if type(given) is np.ndarray and site.backend.on_host and result.dtype == given.dtype:
        # NumPy would share the memory, so a write must warn that `given` will not change.
        result._own_memory().lender = weakref.ref(
            given.base if type(given.base) is np.ndarray else given
        )
    return result


def as_array(value: Any) -> Array:
    """Return what ``numpy.asarray`` would, but refuse another library's array, as CuPy does."""
    backend = SITE.get().backend
    if type(value) is Tracer and value._backend is backend:
        return value
    if (found := backend_of(value)) not in (None, backend) and not is_scalar(value):
        if not is_numpy_scalar(value) and not (type(value) is np.ndarray and not value.ndim):
            raise TypeError(
                f"got a {found.name} array beside {backend.name} arrays; "
                "convert it with portops.numpy.asarray"
            )
        value = np.asarray(value)[()]
    return moved_here(value)


def as_operand(value: Any) -> Any:
    """Like `as_array`, but leave to the ops the numbers whose dtype depends on their neighbours."""
    if is_scalar(value):
        return value
    if not SITE.get().backend.on_host and isinstance(value, (np.ndarray, np.generic)):
        is_weak = not value.ndim and not SITE.get().backend.types_numpy_scalars
        return value.item() if is_weak else as_array(value)
    return as_array(value)


def as_floats(value: Any) -> Array:
    """Like `as_array`, with integers and booleans in float64."""
    return x if is_inexact(x := as_array(value)) else cast(x, float)


def as_indices(value: Any) -> Array:
    """Return indices or a mask as a tracer. Unlike data, they may come from the host."""
    if type(value) is Tracer and value._backend is SITE.get().backend:
        return value
    indices = moved_here(value)
    return cast(indices, int) if isinstance(value, (list, tuple)) and not indices.size else indices


def cast(x: Array, dtype: Any, casting: Any = "unsafe") -> Array:
    """Return `x` in `dtype`: itself if that is its own, or is None."""
    if dtype is None or (dtype := native(dtype)) == x.dtype:
        return x
    info = x._backend.dtypes[dtype]
    if casting != "unsafe" and not np.can_cast(dtype_of(x), info.name, casting):
        raise TypeError(f"cannot cast from {x.dtype} to {dtype} according to the rule {casting!r}")
    if kind(x) == "complex" and info.kind not in ("complex", "bool"):
        raise TypeError(f"casting {x.dtype} to {dtype} would drop the imaginary part; use .real")
    return po.astype(x, dtype)


def promoted(*values: Any, dtype: Any = None, casting: Any = "unsafe") -> list[Array]:
    """Return arrays and numbers as arrays of `dtype`, or else of the one that they promote to."""
    if dtype is None:
        if not any(map(is_scalar, values)) and len({each.dtype for each in values}) == 1:
            return list(values)
        dtype = np.result_type(*map(dtype_of, values)) if values else None
    return [full((), x, dtype) if is_scalar(x) else cast(x, dtype, casting) for x in values]


def as_truth(x: Array) -> Array:
    return x if kind(x) == "bool" else po.not_equal(x, 0)


def kept(where: Array, x: Array, otherwise: Any) -> Array:
    """Return `x` where a mask holds, and elsewhere a number in the dtype of `x`."""
    return po.where(where, x, full((), otherwise, x.dtype))


def flat(x: Array) -> Array:
    """Return the elements of `x` as a vector of their own."""
    return po.reshape(x.copy(), (x.size,))


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """Return the index that has `item` at `axis`, which counts from the front."""
    return (*[slice(None)] * axis, item)


def flat_unless(axis: int | None, x: Array) -> tuple[Array, int]:
    """Return ``(x, axis)`` with `axis` counted from the front; for None, ``(flat(x), 0)``."""
    if axis is None:
        return flat(x), 0
    return x, np.lib.array_utils.normalize_axis_index(axis, x.ndim)


def ints(value: Any) -> tuple[int, ...]:
    """Return an int, or a sequence or an array of them, as a tuple."""
    return tuple(map(operator.index, value if np.iterable(value) else [value]))


def is_contiguous_vector(x: Array) -> bool:
    """Tell whether `x` has at most one axis and is no view, so that NumPy's would have no gaps."""
    return x.ndim < 2 and (x._memory is None or x._origin is None)


def perhaps_view(result: Array, base: Array) -> Array:
    """Return `result` as what may or may not share memory with `base`, depending on its layout.

    After a write to either, reading the other raises.
    """
    result = result.copy()
    if not base._immutable:
        result._join(base, lambda view: None)
    return result


def one_of(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    """Raise unless an option has one of the values that are honoured."""
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise NotImplementedError(
            f"{name}={value!r} is not offered for traced arrays; use {listed}"
        )
