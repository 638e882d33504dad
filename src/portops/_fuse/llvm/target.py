"""The CPU as a target."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from portops._core.cache import BoundedCache
from portops._core.dtypes import Array, Shape
from portops._core.plan import Run
from portops._core.shelter import imported
from portops._core.signature import Values
from portops._fuse.kernel import Kernel, Launch
from portops._fuse.llvm.columns import Columns
from portops._fuse.llvm.geometry import arrange
from portops._fuse.llvm.instructions import ELEMENTS
from portops._fuse.llvm.ir import Function, Processor, module_text
from portops._fuse.llvm.operands import Form
from portops._fuse.llvm.row_scans import RowScans
from portops._fuse.llvm.rows import Rows

# For `explain` where llvmlite is not installed.
_GENERIC = Processor("aarch64-unknown-linux-gnu", "generic", "", 15)


def _needs_llvmlite(name: str) -> Any:
    return imported(f"portops._fuse.llvm.{name}")


class Cpu:
    """Renders and runs kernels for one kind of processor."""

    has_atomics, scan_lines, registers = False, 1, math.inf

    def __init__(self, processor: Processor) -> None:
        self.processor, self.can_run = processor, processor is not _GENERIC
        self.has_fma = processor.has_fma
        # Without F16C, converting float16 would call a compiler's run-time library.
        missing = {"float16"} if processor.is_x86 and not processor.has("f16c") else set()
        self._dtypes = ELEMENTS.keys() - missing
        self._kernels: BoundedCache[tuple[int, object]] = BoundedCache(2048)
        self.takes = functools.cache(self._takes)

    def _takes(self, dtype: np.dtype[Any]) -> bool:
        return dtype.isnative and dtype.name in self._dtypes

    def chunks(self, kept: int, reduced: int, along_rows: bool) -> int:
        few = reduced >= 2**16 and kept < 8 if along_rows else reduced >= 2**13 and kept <= 512
        return 64 if few else 1

    def allocator(self, shape: Shape) -> Callable[[Shape, np.dtype[Any]], Array]:
        small = math.prod(shape) < 2**15 or not self.can_run
        return np.empty if small else _needs_llvmlite("allocator").large_empty()

    def _render(self, form: Form) -> Function:
        nest = (RowScans if form.body.scans else Rows) if form.along_rows else Columns
        return nest(form, self.processor).render()

    def routine(self, name: str, library: Run, arguments: Values) -> Run | None:
        if not self.can_run:
            return None
        return imported("portops._fuse.routines.choice").routine(name, library, arguments)

    def source(self, launch: Launch) -> str:
        return module_text({"kernel": self._render(arrange(launch, self.processor).form)})

    def compile(self, forms: list[Form]) -> list[tuple[int, object]]:
        """Return the address of each form's kernel, and what keeps that code alive."""
        kernels: dict[Form, Any] = {form: self._kernels.get(form) for form in forms}
        missing = {f"kernel{at}": form for at, form in enumerate(kernels) if kernels[form] is None}
        if missing:
            functions = {name: self._render(form) for name, form in missing.items()}
            library = _needs_llvmlite("engine").Library(functions, self.processor)
            for name, form in missing.items():
                kernels[form] = kernel = library.addresses[name], library
                self._kernels.put(form, kernel)
        return [kernels[form] for form in forms]

    def load(self, launches: list[Launch]) -> tuple[list[Kernel], Callable[[], Any] | None]:
        geometries = [arrange(launch, self.processor) for launch in launches]
        kernels = self.compile([each.form for each in geometries])
        module = _needs_llvmlite("launcher")
        launchers = [module.launcher(x, *code) for x, code in zip(geometries, kernels, strict=True)]
        may_share = any(each.items >= each.grain for each in geometries)
        return launchers, module.ready_threads if may_share else None


@functools.cache
def default_target() -> Cpu:
    """Return the target for this machine."""
    try:
        return Cpu(_needs_llvmlite("engine").host())
    except ImportError:
        return Cpu(_GENERIC)
