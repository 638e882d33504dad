"""A GPU as a target. Arrays are made, and kernels run, on CuPy's current device and stream."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from portops._core.cache import BoundedCache
from portops._core.dtypes import Array, Shape
from portops._core.plan import Run
from portops._core.shelter import imported
from portops._core.signature import Values
from portops._fuse.cuda.geometry import Geometry, arrange, chunks
from portops._fuse.cuda.instructions import C_TYPES
from portops._fuse.cuda.render import KERNEL_NAME, render
from portops._fuse.kernel import Kernel, Launch

# Contracting a product and a sum would break the error-free steps that accurate ops rely on.
OPTIONS = ("--fmad=false",)


def cupy() -> Any:
    """Return CuPy, which only running a kernel needs."""
    return imported("cupy")


def _empty(shape: Shape, dtype: np.dtype[Any]) -> Array:
    return cupy().empty(shape, dtype)


def _launcher(kernel: Any, geometry: Geometry) -> Callable[..., None]:
    """Bind a kernel's sizes. CuPy checks no argument's type, so each is a typed NumPy scalar."""
    grid, block, numbers = (geometry.blocks,), (geometry.threads,), geometry.numbers
    arrays = sum(dtype is not None for dtype in geometry.form.body.operands)

    def launch(context: Any, *args: Any) -> None:
        kernel(grid, block, (*args[:arrays], *map(np.float64, args[arrays:]), *numbers))

    return launch


class Cuda:
    """Renders kernels, and runs them through `cupy.RawKernel`."""

    has_fma = has_atomics = can_run = True
    scan_lines = 2**15
    registers: float = 192  # of a thread's 255; the rest are for arithmetic
    chunks = staticmethod(chunks)

    def __init__(self) -> None:
        self._kernels: BoundedCache[Any] = BoundedCache(2048)
        self.takes = functools.cache(self._takes)

    def _takes(self, dtype: np.dtype[Any]) -> bool:
        return dtype.isnative and dtype.name in C_TYPES

    def allocator(self, shape: Shape) -> Callable[[Shape, np.dtype[Any]], Array]:
        return _empty

    def routine(self, name: str, library: Run, arguments: Values) -> Run | None:
        return None

    def source(self, launch: Launch) -> str:
        return render(arrange(launch).form)

    def compiled(self, write: Callable[..., str], *args: Hashable) -> Any:
        """Return the kernel whose source is ``write(*args)``."""
        if (kernel := self._kernels.get(key := (write, *args))) is None:
            kernel = cupy().RawKernel(write(*args), KERNEL_NAME, options=OPTIONS)
            kernel.compile()
            self._kernels.put(key, kernel)
        return kernel

    def load(self, launches: list[Launch]) -> tuple[list[Kernel], None]:
        return [_launcher(self.compiled(render, x.form), x) for x in map(arrange, launches)], None


@functools.cache
def default_target() -> Cuda:
    """Return the target for every GPU: a `RawKernel` compiles itself for each one."""
    return Cuda()
