"""Turn IR into machine code in this process, through llvmlite."""

from __future__ import annotations

import functools
import os
import threading
from typing import Any

import llvmlite.binding as llvm

from portops._fuse.llvm.ir import Processor

#: Held while LLVM works, and across `fork`, so that no child inherits it half done.
LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )


@functools.cache
def host() -> Processor:
    """Describe this processor."""
    with LOCK:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot ask every system, but the name implies enough
            features = ""
        name, version = llvm.get_host_cpu_name(), llvm.llvm_version_info[0]
        return Processor(llvm.get_process_triple(), name, features, version)


def _new_machine(processor: Processor, level: int) -> Any:
    target = llvm.Target.from_triple(processor.triple)
    return target.create_target_machine(processor.name, processor.features, opt=level, jit=True)


_machine = functools.cache(_new_machine)


def object_code(source: str, processor: Processor, level: int = 2) -> bytes:
    """Compile a module."""
    with LOCK, llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        machine = _machine(processor, level)
        module.triple, module.data_layout = processor.triple, str(machine.target_data)
        return machine.emit_object(module)


class Library:
    """A compiled module, whose code stays in memory as long as this object does."""

    def __init__(self, source: str, processor: Processor, level: int = 2) -> None:
        with LOCK:
            code = llvm.ObjectFileRef.from_data(object_code(source, processor, level))
            self.engine = llvm.create_mcjit_compiler(
                llvm.parse_assembly(""), _new_machine(host(), 0)
            )
            self.engine.add_object_file(code)
            self.engine.finalize_object()

    def address(self, name: str) -> int:
        """Return where a function starts."""
        with LOCK:
            return self.engine.get_function_address(name)
