"""Small native routines for this process, written in IR as kernels are."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from portops._fuse.llvm import engine
from portops._fuse.llvm.ir import PTR, Function, Type, Value, module_text


def c_api(name: str, result: Any, *arguments: Any) -> Any:
    """Return one of CPython's C functions."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


class NativeCode(Function):
    """A function with ordinary control flow, which may call CPython."""

    def __init__(self, result: Type, *parameters: Type) -> None:
        super().__init__(engine.host(), result, parameters)

    def python(self, result: Type, name: str, *arguments: Value) -> Value:
        return self.call(result, self.address_of(getattr(ctypes.pythonapi, name)), arguments)

    def address_of(self, function: Any) -> Value:
        return self.constant(PTR, ctypes.cast(function, ctypes.c_void_p).value)

    @contextmanager
    def only_if(self, condition: Value) -> Iterator[None]:
        inside, after = self.label("if"), self.label("endif")
        self.branch(condition, inside, after)
        self.begin(inside)
        yield
        self.jump(after)
        self.begin(after)

    def leave(self, result: Value | None = None) -> None:
        """Return early."""
        self.write(f"ret {result or 'void'}")
        self.begin(self.label("unreached"))


def load_forever(functions: dict[str, Function], *data: object) -> list[int]:
    """Compile functions and return their addresses.

    They and the `data` that they use are never freed: threads and arrays may outlast modules.
    """
    library = engine.Library(module_text(functions), engine.host(), level=0)
    c_api("Py_IncRef", None, ctypes.py_object)((library, data))
    return [library.address(name) for name in functions]
