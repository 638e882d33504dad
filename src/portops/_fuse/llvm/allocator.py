"""Memory for kernels' large results: aligned to a cache line, and reused.

When two arrays of a few megabytes are freed, the C library hands their pages back, and faulting
them in again costs several times a kernel. This NumPy allocator (NEP 49) keeps a few such
blocks. Its arrays own their data like any others.

It needs neither the GIL nor a lock, which `fork` could strand: a thread takes a block out of its
slot in one atomic step, and then has it to itself.
"""

from __future__ import annotations

import contextvars
import ctypes
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from portops._fuse.llvm.ir import I64, PTR, VOID, Function, Value
from portops._fuse.llvm.native import NativeCode, c_api, load_forever

_SLOTS = 16
_LARGEST_KEPT, _TOTAL_KEPT = 2**25, 2**26  # bytes: what the C library itself may keep
_SET_HANDLER, _DEFAULT_HANDLER = 304, 306  # places in NumPy's table of C functions

# Just before a block's data lie its size, and the address that NumPy's own allocator gave.
_SIZE, _START, _PADDING = -16, -8, 128
_kept = (ctypes.c_int64 * (1 + _SLOTS))()  # the bytes kept, and then each block or 0


class _Handler(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        *((name, ctypes.c_void_p) for name in ("context", "malloc", "calloc", "realloc", "free")),
    )


class _Code(NativeCode):
    def numpy(self, default: _Handler, name: str, *arguments: Value) -> Value:
        function, context = (
            self.constant(PTR, x or 0) for x in (getattr(default, name), default.context)
        )
        return self.call(VOID if name == "free" else PTR, function, [context, *arguments])

    @contextmanager
    def slots(self) -> Iterator[Value]:
        """Write a loop over the slots."""
        with self.loop(0, self.constant(I64, _SLOTS)) as slot:
            yield self.shared(_kept, 8).offset(slot.index * 8)

    def add_to_total(self, size: Value) -> Value:
        return self.update("add", self.shared(_kept), size) + size

    def release(self, default: _Handler, block: Value) -> None:
        """Give a block that is counted in the total back to NumPy, if it is not null."""
        with self.only_if(_is_null(block) ^ 1):
            size = block.offset(_SIZE).load(I64)
            self.add_to_total(-size)
            self.numpy(default, "free", block.offset(_START).load(PTR), size + _PADDING)


def _is_null(pointer: Value) -> Value:
    return pointer.equals(0)


def _malloc(default: _Handler) -> Function:
    code = _Code(PTR, PTR, I64)
    size, null = code.arguments[1], code.constant(PTR, 0)
    with code.slots() as slot, code.only_if(_is_null(code.read(slot, PTR)) ^ 1):
        block = code.update("xchg", slot, null)  # before its size is read, or it might be freed
        with code.only_if(_is_null(block) ^ 1):
            with code.only_if(block.offset(_SIZE).load(I64).equals(size)):
                code.add_to_total(-size)
                code.leave(block)
            code.release(default, code.update("xchg", slot, block))
    start = code.numpy(default, "malloc", size + _PADDING)
    with code.only_if(_is_null(start)):
        code.leave(null)
    block = ((start.convert("ptrtoint", I64) + _PADDING) & -64).convert("inttoptr", PTR)
    block.offset(_SIZE).store(size)
    block.offset(_START).store(start)
    code.write(f"ret {block}")
    return code


def _free(default: _Handler) -> Function:
    code = _Code(VOID, PTR, PTR, I64)
    block, null = code.arguments[1], code.constant(PTR, 0)
    with code.only_if(_is_null(block)):
        code.leave()
    size = block.offset(_SIZE).load(I64)
    total = code.add_to_total(size)
    with code.only_if(size > _LARGEST_KEPT):
        code.release(default, block)
        code.leave()
    with (
        code.only_if(total <= _TOTAL_KEPT),
        code.slots() as slot,
        code.only_if(_is_null(code.read(slot, PTR))),
        code.only_if(code.swap_if(slot, null, block)),
    ):
        code.leave()
    with code.slots() as slot:  # there is no room: start afresh with this block
        code.release(default, code.update("xchg", slot, null))
    code.release(default, code.update("xchg", code.shared(_kept, 8), block))
    code.write("ret void")
    return code


def _calloc() -> Function:
    code = _Code(PTR, PTR, I64, I64)
    context, count, width = code.arguments
    block = code.call(PTR, "@get_block", [context, count * width])
    with code.only_if(_is_null(block) ^ 1):
        code.call(
            PTR, code.address_of(ctypes.memset), [block, code.constant(I64, 0), count * width]
        )
    code.write(f"ret {block}")
    return code


def _realloc() -> Function:
    code = _Code(PTR, PTR, PTR, I64)
    context, old, size = code.arguments
    block = code.call(PTR, "@get_block", [context, size])
    with code.only_if((_is_null(block) | _is_null(old)) ^ 1):
        shared = size.at_most(old.offset(_SIZE).load(I64))
        code.call(PTR, code.address_of(ctypes.memmove), [block, old, shared])
        code.call(VOID, "@put_block", [context, old, size])
    code.write(f"ret {block}")
    return code


@functools.cache
def large_empty() -> Callable[..., Any]:
    """Return an `np.empty` that uses this allocator."""
    contents = c_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    api = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    table = ctypes.cast(contents(api, None), ctypes.POINTER(ctypes.c_void_p))
    label = b"mem_handler"
    default = _Handler.from_address(
        contents(ctypes.py_object.from_address(table[_DEFAULT_HANDLER]).value, label)
    )
    functions = {
        "get_block": _malloc(default),
        "get_zeros": _calloc(),
        "resize": _realloc(),
        "put_block": _free(default),
    }
    handler = _Handler(b"portops", 1, None)
    addresses = load_forever(functions, handler, label, _kept)
    handler.malloc, handler.calloc, handler.realloc, handler.free = addresses.values()
    new_capsule = c_api(
        "PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
    )
    set_handler = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(table[_SET_HANDLER])
    context = contextvars.Context()  # NumPy keeps the allocator in a context variable
    context.run(set_handler, new_capsule(ctypes.addressof(handler), label, None))
    return lambda shape, dtype: context.copy().run(np.empty, shape, dtype)
