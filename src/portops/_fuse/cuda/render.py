"""Put a kernel's CUDA C together with the headers that it needs."""

from __future__ import annotations

import functools
from importlib import resources

from portops._fuse.cuda.geometry import BLOCK, Form
from portops._fuse.cuda.loops import Loops
from portops._fuse.cuda.tiled_loops import TiledLoops
from portops._fuse.kernel import WRITES

KERNEL_NAME = "fused"


@functools.cache
def header(name: str) -> str:
    """Return the text of one of this package's headers."""
    return resources.files(__package__).joinpath(f"{name}.cuh").read_text()


def render(form: Form) -> str:
    """Return a kernel's complete source."""
    has_float16 = any(instr.dtype == "float16" for instr in form.body.instrs)
    parts = ["#include <cuda_fp16.h>"] * has_float16 + [f"#define BLOCK {BLOCK}"]
    names = ["elements"] + ["reductions"] * bool(form.reduced) + ["tiles"] * bool(form.staged)
    names += ["indices"] * any(x.name in ("in_range", "gather", *WRITES) for x in form.body.instrs)
    loops = TiledLoops(form) if form.staged else Loops(form)
    return "\n".join([*parts, *map(header, names), *loops.kernel(KERNEL_NAME), ""])
