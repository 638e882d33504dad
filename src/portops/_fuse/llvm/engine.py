"""Turn IR into machine code in this process, through llvmlite.

Every call of LLVM is sheltered, even one that frees: its objects do not survive an exception at
an arbitrary moment, and it needs more stack than a caller may have.
"""

from __future__ import annotations

import functools
import os
import re
import threading
import weakref
from typing import Any

import llvmlite.binding as llvm

from portops._core.shelter import sheltered
from portops._fuse.llvm.ir import Function, Processor, module_text

#: What holds each library's code. Once the library is dead, the next one to be made frees it.
_ENGINES: dict[weakref.ref[Library], Any] = {}
_DEAD: list[weakref.ref[Library]] = []


def _renew_llvmlite_lock() -> None:
    """Another user of llvmlite, such as Numba, may have held it in a thread that is now gone."""
    llvm.ffi.lib._lock._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_llvmlite_lock)


def _describe_host() -> Processor:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot ask every system, but the name implies enough
        features = ""
    name, version = llvm.get_host_cpu_name(), llvm.llvm_version_info[0]
    return Processor(llvm.get_process_triple(), name, features, version)


@functools.cache
def host() -> Processor:
    """Describe this processor."""
    return sheltered(_describe_host)


def _new_machine(processor: Processor, level: int, near: bool) -> Any:
    target = llvm.Target.from_triple(processor.triple)
    model = {"reloc": "pic", "codemodel": "small"} if near else {}
    return target.create_target_machine(
        processor.name, processor.features, level, jit=True, **model
    )


_machine = functools.cache(_new_machine)


def _is_near(source: str, processor: Processor) -> bool:
    """Tell whether code may count on its constants being close, which saves an instruction each.

    llvmlite's own memory manager sees to that, but has no room for calls to the C library.
    """
    calls_out = re.search(r"^declare \w+ @(?!llvm)", source, re.MULTILINE) or not processor.has(
        "avx2"
    )
    return (
        processor.is_x86 and "linux" in processor.triple and processor.has("fma") and not calls_out
    )


def _new_context() -> Any:
    if llvm.llvm_version_info[0] > 15:
        return llvm.create_context()
    return llvm.context.ContextRef(llvm.ffi.lib.LLVMPY_ContextCreate(True))  # with opaque pointers


def object_code(source: str, processor: Processor, level: int = 2) -> bytes:
    """Compile a module."""
    with _new_context() as context, llvm.parse_assembly(source, context) as module:
        machine = _machine(processor, level, _is_near(source, processor))
        module.triple, module.data_layout = processor.triple, str(machine.target_data)
        return machine.emit_object(module)


class Library:
    """A compiled module, whose code stays in memory as long as this object does."""

    def __init__(
        self, functions: dict[str, Function], processor: Processor, level: int = 2
    ) -> None:
        source = module_text(functions)
        #: Where each function starts.
        self.addresses = sheltered(self._load, source, list(functions), processor, level)

    def _load(
        self, source: str, names: list[str], processor: Processor, level: int
    ) -> dict[str, int]:
        while _DEAD:
            _ENGINES.pop(_DEAD.pop()).close()
        code = llvm.ObjectFileRef.from_data(object_code(source, processor, level))
        machine, blank = _new_machine(host(), 0, False), llvm.parse_assembly("")
        near = _is_near(source, processor) or None
        engine = llvm.create_mcjit_compiler(blank, machine, use_lmm=near)
        _ENGINES[weakref.ref(self, _DEAD.append)] = engine
        engine.add_object_file(code)
        engine.finalize_object()
        return {name: engine.get_function_address(name) for name in names}
