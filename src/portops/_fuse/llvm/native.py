"""Small native routines for this process, written in IR as kernels are."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from portops._fuse.llvm import engine
from portops._fuse.llvm.ir import I1, I64, PTR, Function, Type, Value


def c_api(name: str, result: Any, *arguments: Any) -> Any:
    """Return one of CPython's C functions."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


class NativeCode(Function):
    """A function that may call CPython, and share memory with other threads."""

    def __init__(self, result: Type, *parameters: Type) -> None:
        super().__init__(engine.host(), result, parameters)

    def python(self, result: Type, name: str, *arguments: Value) -> Value:
        return self.call(result, self.address_of(getattr(ctypes.pythonapi, name)), arguments)

    def address_of(self, function: Any) -> Value:
        return self.constant(PTR, ctypes.cast(function, ctypes.c_void_p).value)

    def shared(self, cell: ctypes.Array[Any], offset: int = 0) -> Value:
        """Return the address of memory that Python holds."""
        return self.constant(PTR, ctypes.addressof(cell) + offset)

    def read(self, cell: Value, kind: Type = I64) -> Value:
        """Load a value that another thread may be writing."""
        return self.emit(kind, f"load atomic {kind}, {cell} acquire, align 8")

    def update(self, operation: str, cell: Value, value: Value | int) -> Value:
        """Apply "add" or "xchg" atomically, and return what the cell held."""
        operand = self.constant(I64, 0).like(value)
        return self.emit(operand.type, f"atomicrmw {operation} {cell}, {operand} seq_cst")

    def swap_if(self, cell: Value, old: Value | int, new: Value | int) -> Value:
        """Put `new` in a cell if it holds `old`, atomically, and tell whether it did."""
        model = next((x for x in (old, new) if isinstance(x, Value)), self.constant(I64, 0))
        text = f"cmpxchg {cell}, {model.like(old)}, {model.like(new)} seq_cst seq_cst"
        return self.emit(I1, f"extractvalue {self.emit(Type(f'{{{model.type}, i1}}'), text)}, 1")

    def repeat(self, body: Callable[[], Value]) -> None:
        """Write ``while body(): pass``."""
        start, after = self.label("repeat"), self.label("until")
        self.jump(start)
        self.begin(start)
        self.branch(body(), start, after)
        self.begin(after)


def load_forever(functions: dict[str, Function], *data: object) -> dict[str, int]:
    """Compile functions and return their addresses.

    They and the `data` that they use are never freed: threads and arrays may outlast modules.
    """
    library = engine.Library(functions, engine.host(), level=0)
    c_api("Py_IncRef", None, ctypes.py_object)((library, data))
    return library.addresses
