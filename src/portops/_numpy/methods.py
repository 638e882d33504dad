"""The methods and attributes of NumPy's arrays, beyond those that a tracer has itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import portops as po
from portops._core import Array
from portops._core.selection import Selection, refuse
from portops._core.uses import ITEM, LIST
from portops._numpy import creation, indexing, shapes, sorting
from portops._numpy.adapter import ADAPTERS, Layout, Leeway, Operand, Raw, adapts
from portops._numpy.arrays import cast, dtype_of, flat, kind, native, perhaps_view
from portops._numpy.catalogue import NO_ADAPTER, REFUSED
from portops._numpy.dispatch import call_adapter
from portops._numpy.elementwise import complex_of

method = adapts(within="ndarray.", gives_scalars=False)

#: Each is the function of the same name, with the array first.
AS_FUNCTIONS = (
    *("all", "any", "argmax", "argmin", "argpartition", "argsort", "choose", "clip", "cumprod"),
    *("cumsum", "diagonal", "dot", "max", "mean", "min", "nonzero", "prod", "put", "ravel"),
    *("repeat", "round", "searchsorted", "squeeze", "std", "sum", "swapaxes", "take", "trace"),
    "var",
)
ADAPTERS.update({f"ndarray.{name}": ADAPTERS[name] for name in AS_FUNCTIONS})


@method
def astype(
    self: Array,
    dtype: Any,
    order: Layout = "K",
    casting: str = "unsafe",
    subok: Leeway = True,
    copy: bool = True,
    *,
    device: Any = None,
) -> Array:
    result = cast(self, dtype, casting)
    result = (
        result if device is None else po.astype(result, result.dtype, copy=False, device=device)
    )
    return creation.array(result, copy=copy or None, order=order)


@adapts("conjugate", within="ndarray.")
def conj(self: Array) -> Array:
    return po.conj(self) if kind(self) == "complex" else self


@method
def compress(self: Array, condition: Raw, axis: int | None = None, out: Raw = None) -> Array:
    return indexing.compress(condition, self, axis, out)


@method
def reshape(self: Array, *shape: Any, order: str = "C", copy: bool | None = None) -> Array:
    return shapes.reshape(self, shape[0] if len(shape) == 1 else shape, order, copy=copy)


@method
def transpose(self: Array, *axes: Any) -> Array:
    return shapes.transpose(self, axes[0] if len(axes) == 1 else axes or None)


@method
def flatten(self: Array, order: str = "C") -> Array:
    return shapes.reshape(self.copy(), self.size, order).copy()


@method
def view(self: Array, dtype: Any = None) -> Array:
    if dtype is None or dtype is np.ndarray or native(dtype) == self.dtype:
        return self[...]
    if self.ndim and kind(self) == "complex" and native(dtype) == po.real(self).dtype:
        parts = po.stack([po.real(self), po.imag(self)], axis=-1)
        return perhaps_view(po.reshape(parts, (*self.shape[:-1], 2 * self.shape[-1])), self)
    if self.ndim and kind(self) == "real" and dtype == np.result_type(dtype_of(self), 1j):
        pairs = po.reshape(self, (*self.shape[:-1], self.shape[-1] // 2, 2))
        return perhaps_view(complex_of(pairs[..., 0], pairs[..., 1]), self)
    raise TypeError(f"the bits of {self.dtype} have no derivative as {dtype}; convert with astype")


@method
def fill(self: Array, value: Operand) -> None:
    self[...] = value


@method
def sort(self: Array, axis: int = -1, *args: Raw, **kwargs: Any) -> None:
    self[...] = sorting.sort(self, axis, *args, **kwargs)


@method
def partition(self: Array, kth: Raw, axis: int = -1, *args: Raw, **kwargs: Any) -> None:
    self[...] = sorting.partition(self, kth, axis, *args, **kwargs)


@method
def item(self: Raw, *args: Any) -> Any:
    return value if type(value := self._reveal(ITEM)) is float else value.item(*args)


@method
def tolist(self: Raw) -> Any:
    return self._reveal(LIST).tolist()


@method
def _write_flat(self: Array, index: Raw, values: Raw) -> None:
    indexing.write_flat(self, index, values)


class Flat:
    """What ``x.flat`` gives: the elements in row-major order, to read and to write."""

    def __init__(self, base: Array) -> None:
        self.base = base

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Array:
        found = flat(self.base)[index]
        return found.copy() if found.ndim else found

    def __setitem__(self, index: Any, values: Any) -> None:
        _call("_write_flat", self.base, index, values)

    def copy(self) -> Array:
        return self[:]


ATTRIBUTES: dict[str, Callable[[Array], Any]] = {
    "real": np.real,
    "imag": np.imag,
    "flat": Flat,
    "itemsize": lambda x: np.dtype(x.dtype).itemsize if type(x) is Selection else _bytes(x),
    "nbytes": lambda x: x.size * x.itemsize,
}


def _bytes(x: Array) -> int:
    """Return the size of one element. A complex dtype's `bits` are those of one part."""
    info = x._backend.dtypes[x.dtype]
    return info.bits // (4 if info.kind == "complex" else 8)


def _on_plain(name: str, self: Any, *args: Any, **kwargs: Any) -> Any:
    return getattr(self, name)(*args, **kwargs)


def _call(name: str, *args: Any, **kwargs: Any) -> Any:
    return call_adapter(ADAPTERS[f"ndarray.{name}"], partial(_on_plain, name), args, kwargs)


def attribute_names() -> list[str]:
    """Return the names of the attributes that every tracer has through `attribute`."""
    methods = [name.removeprefix("ndarray.") for name in ADAPTERS if name.startswith("ndarray.")]
    return [*ATTRIBUTES, *[name for name in methods if not name.startswith("_")]]


def attribute(x: Array, name: str) -> Any:
    """Return an attribute of NumPy's arrays for a tracer, or raise with the reason."""
    if name in ATTRIBUTES:
        return ATTRIBUTES[name](x)
    if f"ndarray.{name}" in ADAPTERS:
        return partial(_call, name, x)
    if type(x) is Selection:
        refuse()
    if type(x._read()) is np.ndarray and name != "resize":  # no transform is following it
        return getattr(np.asarray(x), name)
    reason = REFUSED.get(f"ndarray.{name}", NO_ADAPTER)
    raise AttributeError(f"a traced array has no attribute {name!r}: {reason}")


@method
def _assign(self: Array, name: str, value: Array) -> None:
    if name == "flat":
        indexing.write_flat(self, slice(None), value)
    elif kind(self) == "complex":
        value = cast(value, po.real(self).dtype)
        self[...] = complex_of(value, self.imag) if name == "real" else complex_of(self.real, value)
    elif name == "real":
        self[...] = value
    else:
        raise TypeError(f"an array of {self.dtype} has no imaginary part to set")


#: ``(x, name, value)`` sets ``x.real``, ``x.imag`` or ``x.flat``.
assign = partial(_call, "_assign")
