"""Memory for kernels' large results: aligned to a cache line, and reused.

When two arrays of a few megabytes are freed, the C library hands their pages back, and faulting
them in again costs several times a kernel. This NumPy allocator (NEP 49) keeps a few such
blocks. Its arrays own their data like any others. A huge block is kept only *lazily*: the system
may take its pages whenever it needs them, and it is freed before another huge one is allocated.

It needs neither the GIL nor a lock, which `fork` could strand: a thread takes a block out of its
slot in one atomic step, and then has it to itself.
"""

from __future__ import annotations

import contextvars
import ctypes
import functools
import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from portops._fuse.llvm.ir import I32, I64, PTR, VOID, Function, Value
from portops._fuse.llvm.native import NativeCode, c_api, load_forever

_SLOTS = 32
_HUGE, _TOTAL_KEPT = 2**25, 2**26  # bytes: what the C library itself may keep
_LAZILY = getattr(mmap, "MADV_FREE", None)  # Windows has none
_TOTAL_KEPT_LAZILY = 2**30
_SET_HANDLER, _DEFAULT_HANDLER = 304, 306  # places in NumPy's table of C functions

# Just before a block's data lie its size, and the address that NumPy's own allocator gave.
_SIZE, _START, _PADDING = -16, -8, 128
# For ordinary blocks and then for huge ones: the bytes kept, and each block or 0.
_kept = (ctypes.c_int64 * (2 + 2 * _SLOTS))()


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

    def shelf(self, size: Value) -> Value:
        """Return the part of `_kept` that is for blocks of this size."""
        return self.shared(_kept).offset((size > _HUGE).select(size.like(8 + 8 * _SLOTS), 0))

    @contextmanager
    def slots(self, size: Value) -> Iterator[Value]:
        """Write a loop over the slots for blocks of this size."""
        with self.loop(0, self.constant(I64, _SLOTS)) as slot:
            yield self.shelf(size).offset(slot.index * 8 + 8)

    def add_to_total(self, size: Value, sign: int) -> Value:
        return self.update("add", self.shelf(size), size * sign) + size * sign

    def release_all(self, default: _Handler, size: Value) -> None:
        with self.slots(size) as slot:
            self.release(default, self.update("xchg", slot, self.constant(PTR, 0)))

    def give_up_pages(self, block: Value, size: Value) -> None:
        """Let the system take a block's whole pages. Those that it leaves cost no fault."""
        start = block.convert("ptrtoint", I64)
        first, end = (start + (mmap.PAGESIZE - 1)) & -mmap.PAGESIZE, (start + size) & -mmap.PAGESIZE
        advice = [first, end - first, self.constant(I32, _LAZILY)]
        self.call(I32, self.address_of(ctypes.CDLL(None).madvise), advice)

    def release(self, default: _Handler, block: Value) -> None:
        """Give a block that is counted in the total back to NumPy, if it is not null."""
        with self.only_if(_is_null(block) ^ 1):
            size = block.offset(_SIZE).load(I64)
            self.add_to_total(size, -1)
            self.numpy(default, "free", block.offset(_START).load(PTR), size + _PADDING)


def _is_null(pointer: Value) -> Value:
    return pointer.equals(0)


def _malloc(default: _Handler) -> Function:
    code = _Code(PTR, PTR, I64)
    size, null = code.arguments[1], code.constant(PTR, 0)
    with code.slots(size) as slot, code.only_if(_is_null(code.read(slot, PTR)) ^ 1):
        block = code.update("xchg", slot, null)  # before its size is read, or it might be freed
        with code.only_if(_is_null(block) ^ 1):
            with code.only_if(block.offset(_SIZE).load(I64).equals(size)):
                code.add_to_total(size, -1)
                code.leave(block)
            code.release(default, code.update("xchg", slot, block))
    with code.only_if(size > _HUGE):
        code.release_all(default, size)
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
    total = code.add_to_total(size, 1)
    room = (size > _HUGE).select(size.like(_TOTAL_KEPT_LAZILY if _LAZILY else 0), _TOTAL_KEPT)
    with code.only_if(size > room):
        code.release(default, block)
        code.leave()
    if _LAZILY:
        with code.only_if(size > _HUGE):
            code.give_up_pages(block, size)
    with (
        code.only_if(total <= room),
        code.slots(size) as slot,
        code.only_if(_is_null(code.read(slot, PTR))),
        code.only_if(code.swap_if(slot, null, block)),
    ):
        code.leave()
    code.release_all(default, size)  # there is no room: start afresh with this block
    code.release(default, code.update("xchg", code.shelf(size).offset(8), block))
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
