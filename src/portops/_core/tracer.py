"""The array that code sees inside a transform: a mutable handle to an immutable value."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from portops._core import uses
from portops._core.aliasing import Link, Memory, Origin, Picked, Window, indexed, window_of
from portops._core.dtypes import Array, Device, DType, Shape
from portops._core.namespace import API_VERSION, FUNCTIONS, OPS, Namespace
from portops._core.numpy_protocols import LikeNdarray, settable
from portops._core.sparse import is_sparse_product
from portops._core.trace import ACTIVE, Box, next_level, stage

if TYPE_CHECKING:
    from portops._core.backend import Backend


def as_numpy_gives(result: Any) -> Any:
    """Mark a 0-d result of an operator as the scalar that it would be in NumPy."""
    if type(result) is Tracer and result._memory is None and result._backend.on_host:
        result._immutable = not result._value.shape
    return result


def _operator(name: str) -> Callable[[Tracer], Array]:
    return lambda self: as_numpy_gives(OPS[name](self))


def _operand(tracer: Tracer, other: Any) -> Any:
    if type(other) is list or type(other) is tuple:
        return tracer._backend.namespace.asarray(other, device=tracer.device)
    return other


def _comparison(name: str) -> Callable[[Tracer, Any], Array]:
    def compare(self: Tracer, other: Any) -> Array:
        if other is None or other is Ellipsis or type(other) is str:
            return NotImplemented
        return as_numpy_gives(OPS[name](self, _operand(self, other)))

    return compare


def _arithmetic(name: str, ufunc: Any = None) -> tuple[Callable[[Tracer, Any], Array], ...]:
    """Return an operator's plain, reflected and in-place methods.

    With a boolean operand, which NumPy converts and the op refuses, they call `ufunc` instead.
    """

    def apply(a: Any, b: Any) -> Array:
        if ufunc and np.dtypes.BoolDType in (type(getattr(each, "dtype", None)) for each in (a, b)):
            return ufunc(a, b)
        return OPS[name](a, b)

    def in_place(self: Tracer, other: Any) -> Array:
        result = apply(self, _operand(self, other))
        if self._immutable or not self._backend.has_views:
            return as_numpy_gives(result)
        return self._update(result, name)

    return (
        lambda self, other: as_numpy_gives(apply(self, _operand(self, other))),
        lambda self, other: as_numpy_gives(apply(_operand(self, other), self)),
        in_place,
    )


class Tracer(LikeNdarray):
    """An Array API array whose ops are followed by the transforms around it.

    A write rebinds the handle, so values already on a tape never change. Views see each
    other's writes, as in NumPy, or else raise when they are read after one; see `aliasing`.
    """

    __slots__ = (
        "_age",
        "_backend",
        "_immutable",
        "_is_row_major",
        "_memory",
        "_origin",
        "_value",
        "_writes_seen",
    )
    _weak = False
    # These two are set along with `_memory`.
    _origin: Origin | Window | Picked | None
    _writes_seen: int

    def __init__(self, value: Any, backend: Backend) -> None:
        self._value = value
        self._backend, self._age = backend, next_level()
        self._memory: Memory | None = None
        #: Whether it stands for a number, so that ``+=`` makes a new one.
        self._immutable = False
        #: Whether it would surely be C-contiguous in NumPy, so that any reshape of it is a view.
        self._is_row_major = False

    def _read(self) -> Any:
        """Return the current value: a box or a plain array."""
        if self._memory is not None and self._writes_seen != self._memory.writes:
            if (window := window_of(self)) is None:
                raise RuntimeError(
                    "this array shares memory with one that has since been written to, and "
                    "portops cannot follow a write through this kind of view; take the view "
                    "after the write, copy with xp.asarray(x, copy=True), or write to x.flat"
                )
            self._value, self._writes_seen = window.read()._value, self._memory.writes
        return self._value

    def _share_memory(self, base: Tracer, index: tuple[Any, ...]) -> None:
        """Record that this is the view ``base[index]``."""
        self._join(base, lambda view: indexed(index))

    def _join(self, base: Tracer, link: Callable[[Tracer], Link | None]) -> None:
        """Record that this is a view of `base`. If `link` gives None, writes are not followed."""
        if self._backend.has_views and 0 not in self._value.shape:
            self._memory, self._writes_seen = base._own_memory(), base._writes_seen
            self._origin = Origin(base, link)

    def _own_memory(self) -> Memory:
        if self._memory is None:
            self._memory, self._writes_seen, self._origin = Memory(), 0, None
        return self._memory

    def _write(self, updated: Tracer) -> None:
        if (around := stage()) is not None and around.is_body and self._age < around.level:
            raise TypeError(
                f"the function given to {around.name} writes to an array from outside it, but it "
                "is traced and not run at each step; pass the array in, and return it"
            )
        value, memory = updated._read(), self._own_memory()
        if (window := window_of(self)) is None:
            memory.writes += 1
        else:
            window.write(updated)
        self._value, self._writes_seen = value, memory.writes
        if memory.lender is not None:
            memory.warn_of_lost_write()

    def _was_written(self) -> bool:
        return self._memory is not None and self._memory.writes > 0

    def _update(self, result: Tracer, name: str) -> Self:
        if result.shape != self.shape:
            raise ValueError(f"{name}: shape {result.shape} does not fit in place in {self.shape}")
        if result.dtype != self.dtype:
            kinds = {self._backend.dtypes[each.dtype].kind for each in (self, result)}
            if len(kinds) > 1:
                raise TypeError(f"{name}: {result.dtype} does not fit in place in {self.dtype}")
            result = OPS["astype"](result, self.dtype)
        self._write(result)
        return self

    def _reveal(self, use: uses.Use) -> Array:
        """Return the plain array below all the boxes, or raise if a trace forbids this `use`."""
        value = self._read()
        try:
            while isinstance(value, Box):
                value.trace.check_alive()
                value = value.reveal(use)
        except TypeError as error:
            vars(error)["_portops_use"] = use
            raise
        return value

    def _is_known(self) -> bool:
        return not isinstance(value := self._read(), Box) or value.is_known()

    @property
    def shape(self) -> Shape:
        return tuple(self._value.shape)

    @shape.setter
    def shape(self, shape: Any) -> None:
        if self._memory is not None:
            raise AttributeError(
                "the shape of a traced array cannot be set once it has views or has been written "
                "to; write x = x.reshape(shape)"
            )
        self._value = OPS["reshape"](self.copy(), shape)._value

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    @property
    def ndim(self) -> int:
        return len(self._value.shape)

    @property
    def size(self) -> int:
        return math.prod(self._value.shape)

    @property
    def device(self) -> Device:
        value = self._value
        return value.device if isinstance(value, Box) else self._backend.device_of(value)

    @property
    def T(self) -> Array:  # noqa: N802
        return OPS["permute_dims"](self, tuple(range(len(self._value.shape) - 1, -1, -1)))

    @property
    def mT(self) -> Array:  # noqa: N802
        return OPS["matrix_transpose"](self)

    def to_device(self, device: Device, /, *, stream: Any = None) -> Array:
        if stream is not None:
            raise ValueError(f"to_device: a traced array takes no stream, got {stream!r}")
        return OPS["astype"](self, self.dtype, copy=False, device=device)

    real, imag, flat = settable("real"), settable("imag"), settable("flat")

    def copy(self, order: str = "C") -> Tracer:
        if order != "C":
            return np.copy(self, order)  # type: ignore[call-overload]
        return Tracer(self._read(), self._backend)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Namespace:
        if api_version is not None and not "2021.12" <= api_version <= API_VERSION:
            raise ValueError(f"portops has Array API {API_VERSION}, not {api_version!r}")
        if (trace := ACTIVE.get()) is not None and self._backend.on_host:
            trace.outermost.gives_scalars = True
        return self._backend.namespace

    def __getitem__(self, index: Any) -> Array:
        return as_numpy_gives(FUNCTIONS["_getitem"](self._backend.namespace, self, index))

    def __setitem__(self, index: Any, value: Any) -> None:
        self._write(FUNCTIONS["_setitem"](self._backend.namespace, self, index, value))

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a 0-d array has no length and cannot be iterated")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Tracer:
        return self.copy()

    def __reduce__(self) -> Any:
        return self._reveal(uses.PICKLE).__reduce__()

    def __repr__(self) -> str:
        value = self._value
        while isinstance(value, Box):
            value = value.value
        shown = "" if value is None else f", value={value!r}"
        return f"Tracer(shape={self.shape}, dtype={self.dtype}{shown})"

    def __format__(self, spec: str) -> str:
        return format(self._reveal(uses.FORMAT), spec) if spec else repr(self)

    def __hash__(self) -> int:
        """Hash an untraced scalar, such as a label, as NumPy would. No other tracer has a hash."""
        if not (self._immutable and type(self._value) is np.ndarray):
            raise TypeError("unhashable type: 'Tracer'")
        return hash(self._value.item())

    def __bool__(self) -> bool:
        return bool(self._reveal(uses.BOOL))

    def __int__(self) -> int:
        return int(self._reveal(uses.INT))

    def __index__(self) -> int:
        return operator.index(self._reveal(uses.INDEX))

    def __float__(self) -> float:
        return float(self._reveal(uses.FLOAT))

    def __complex__(self) -> complex:
        return complex(self._reveal(uses.COMPLEX))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if is_sparse_product(sys._getframe().f_back):
            return np.empty((), object)  # so that SciPy leaves ``S @ x`` to this class
        array = np.asarray(self._reveal(uses.TO_NUMPY), dtype=dtype)
        if copy:
            return array.copy()
        view = array.view()
        view.flags.writeable = False  # a write would change what is on the tape
        return view

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        options = {
            "stream": stream,
            "max_version": max_version,
            "dl_device": dl_device,
            "copy": copy,
        }
        given = {name: value for name, value in options.items() if value is not None}
        return self._reveal(uses.DLPACK).__dlpack__(**given)

    def __dlpack_device__(self) -> Any:
        return self._reveal(uses.DLPACK).__dlpack_device__()

    __neg__, __pos__, __abs__ = _operator("negative"), _operator("positive"), _operator("abs")
    __invert__ = _operator("bitwise_invert")
    __eq__, __ne__ = _comparison("equal"), _comparison("not_equal")
    __lt__, __le__ = _comparison("less"), _comparison("less_equal")
    __gt__, __ge__ = _comparison("greater"), _comparison("greater_equal")
    __add__, __radd__, __iadd__ = _arithmetic("add")
    __sub__, __rsub__, __isub__ = _arithmetic("subtract")
    __mul__, __rmul__, __imul__ = _arithmetic("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic("floor_divide")
    __mod__, __rmod__, __imod__ = _arithmetic("remainder")
    __pow__, __rpow__, __ipow__ = _arithmetic("pow", np.power)
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic("matmul")
    __and__, __rand__, __iand__ = _arithmetic("bitwise_and")
    __or__, __ror__, __ior__ = _arithmetic("bitwise_or")
    __xor__, __rxor__, __ixor__ = _arithmetic("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _arithmetic("bitwise_left_shift", np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _arithmetic("bitwise_right_shift", np.right_shift)


def unwrap(value: Any) -> Any:
    """Return what a tracer holds, and anything else as it is."""
    return value._read() if isinstance(value, Tracer) else value
