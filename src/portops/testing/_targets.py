"""Where the checks run: an array library, one of its devices, and kernels or none."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import Any
from unittest import mock

import numpy as np

from portops._core.backend import Backend, backend_named, backend_of, device_of
from portops._core.config import override
from portops._core.dtypes import DTYPES, Array, Device, DType


@dataclass
class CheckedBackend:
    """A back end as the checks see it. Add one by putting an instance in `TARGETS`."""

    name: str
    library: str
    floats: tuple[str, ...] = ("float64", "float32", "float16")
    compiled: bool = False
    requires: tuple[str, ...] = ()

    def missing(self) -> str | None:
        """Return why this cannot run here, or None if it can."""
        absent = [name for name in (self.library, *self.requires) if find_spec(name) is None]
        return f"{absent[0]} is not installed" if absent else None

    @property
    def backend(self) -> Backend:
        return backend_named(self.library)

    @cached_property
    def device(self) -> Device:
        return device_of(self.backend.native.zeros(1))

    def has(self, dtype: str) -> bool:
        """Tell whether arrays of this dtype can be made."""
        info = DTYPES[dtype]
        return not info.inexact or (f"float{info.bits}" if info.kind == "complex" else dtype) in (
            self.floats
        )

    def dtype(self, name: str) -> DType:
        """Return the library's dtype of this name."""
        return getattr(self.backend.native, name)

    def from_host(self, array: Array, dtype: str) -> Array:
        """Return a copy of a NumPy array on this device."""
        xp = self.backend.native
        if dtype == "bfloat16":  # NumPy has none
            return xp.astype(self.from_host(array, "float32"), xp.bfloat16)
        return xp.asarray(np.array(array, dtype=dtype, order="C"), device=self.device)

    def running(self) -> AbstractContextManager[Any]:
        """Return the settings under which this target's arrays are made and used."""
        return override(jit=self.compiled, compile_all=self.compiled)

    def refusing_to_wait(self) -> AbstractContextManager[Any]:
        """Return a context in which reading an array's data on the host raises."""
        return nullcontext()


def _refuse(what: str) -> RuntimeError:
    return RuntimeError(f"{what} would wait for the device or copy to the host")


def _only_for_the_library(method: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if not sys._getframe(1).f_globals["__name__"].startswith("array_api_strict"):
            raise _refuse(method.__name__)
        return method(*args, **kwargs)

    return guarded


@dataclass
class _Strict(CheckedBackend):
    """array-api-strict's extra devices, which refuse all that a GPU would refuse or stall on."""

    device_name: str = "device1"

    @cached_property
    def device(self) -> Device:
        return self.backend.native.Device(self.device_name)

    def missing(self) -> str | None:
        if reason := super().missing():
            return reason
        try:
            self.backend.native.Device(self.device_name)
        except ValueError:
            return f"this array-api-strict has no device {self.device_name}"
        return None

    @contextmanager
    def refusing_to_wait(self) -> Iterator[None]:
        xp = self.backend.native
        array_type = type(xp.zeros(()))
        with ExitStack() as stack:
            flags = xp.ArrayAPIStrictFlags(boolean_indexing=False, data_dependent_shapes=False)
            stack.enter_context(flags)
            for name in ("bool", "int", "index", "float", "complex", "dlpack"):
                guarded = _only_for_the_library(getattr(array_type, f"__{name}__"))
                stack.enter_context(mock.patch.object(array_type, f"__{name}__", guarded))
            yield


class _CuPy(CheckedBackend):
    def missing(self) -> str | None:
        return super().missing() or self._missing_gpu

    @cached_property
    def _missing_gpu(self) -> str | None:
        try:
            count = __import__("cupy").cuda.runtime.getDeviceCount()
        except (ImportError, RuntimeError):  # no CUDA libraries, or no driver
            count = 0
        return None if count else "there is no GPU"


class _Jax(CheckedBackend):
    @contextmanager
    def running(self) -> Iterator[None]:
        jax = __import__("jax.experimental")
        enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64
        with super().running(), enable_x64(True):
            yield


class _Dask(CheckedBackend):
    def dtype(self, name: str) -> DType:
        return getattr(np, name)  # it takes all of NumPy's, but its namespace lacks float16

    def from_host(self, array: Array, dtype: str) -> Array:
        chunks = tuple(max(1, (length + 1) // 2) for length in array.shape)
        return self.backend.native.from_array(np.array(array, dtype=dtype), chunks=chunks)

    def refusing_to_wait(self) -> AbstractContextManager[Any]:
        def scheduler(*args: Any, **kwargs: Any) -> None:
            raise _refuse("computing a lazy array")

        return __import__("dask").config.set(scheduler=scheduler)


_WITH_BFLOAT16 = ("float64", "float32", "float16", "bfloat16")
_STRICT = "array_api_strict"

TARGETS: dict[str, CheckedBackend] = {
    target.name: target
    for target in (
        CheckedBackend("numpy", "numpy"),
        CheckedBackend("numpy-jit", "numpy", compiled=True, requires=("llvmlite",)),
        _Strict("array-api-strict", _STRICT, ("float64", "float32")),
        _Strict("no-float64", _STRICT, ("float32",), device_name="no_float64"),
        _CuPy("cupy", "cupy"),
        _CuPy("cupy-jit", "cupy", compiled=True),
        CheckedBackend("torch", "torch", _WITH_BFLOAT16),
        _Jax("jax", "jax", _WITH_BFLOAT16),
        _Dask("dask", "dask"),
    )
}

#: What the checks run on when they are told nothing; the pytest plugin sets it for each test.
CHOSEN: ContextVar[list[CheckedBackend] | None] = ContextVar("portops_targets", default=None)


def named(names: Iterable[str]) -> list[CheckedBackend]:
    """Return the targets of these names, whether or not they can run here."""
    names = [names] if isinstance(names, str) else list(names)
    for name in names:
        if name not in TARGETS:
            raise ValueError(f"unknown back end {name!r}; choose from {', '.join(TARGETS)}")
    return [TARGETS[name] for name in dict.fromkeys(names)]


def choose(names: Iterable[str] | None) -> list[CheckedBackend]:
    """Return the named targets, which must be able to run; by default, all that can."""
    targets = CHOSEN.get() if names is None else named(names)
    if targets is None:
        return [target for target in TARGETS.values() if not target.missing()]
    for target in targets:
        if reason := target.missing():
            raise AssertionError(f"the back end {target.name} was asked for, but {reason}")
    return targets


def dtype_name(array: Array) -> str:
    """Return the name of the dtype of any library's array."""
    backend = backend_of(array)
    assert backend is not None
    return backend.dtypes[array.dtype].name


def to_host(array: Array) -> Array:
    """Return any library's array as a new NumPy array; bfloat16 becomes float32."""
    backend = backend_of(array)
    assert backend is not None
    if dtype_name(array) == "bfloat16":
        array = backend.native.astype(array, backend.native.float32)
    return np.array(_TO_HOST.get(backend.name, np.asarray)(array))


def _computed(array: Array) -> Array:
    with np.errstate(all="ignore"):
        return array.compute(scheduler="synchronous")


_TO_HOST: dict[str, Callable[[Array], Array]] = {
    "torch": lambda x: x.detach().cpu().resolve_conj().resolve_neg().numpy(),
    "cupy": lambda x: x.get(),
    "dask": _computed,
    _STRICT: lambda x: np.from_dlpack(x.to_device(type(x.device)("CPU_DEVICE"))),
}
