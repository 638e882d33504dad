"""`explain`: the steps that a function would be compiled to."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from portops._core.trace import Box
from portops._core.tree import flatten
from portops._fuse.api import entered, imported_part, on_leaves
from portops._graph.graph import LibraryCall


class KernelReport(NamedTuple):
    """One kernel: what it does in a line, and its complete source."""

    summary: str
    source: str


class Report:
    """What `explain` found.

    Attributes
    ----------
    kernels
        Each kernel in the order of launch, with its ``summary`` and its ``source``.
    steps
        A line for each kernel, and for each of the back end's own functions between them.
    reasons
        For each step, why it is not a kernel; None if it is one, or portops' own native code.
    """

    def __init__(
        self, target: str, kernels: list[KernelReport], steps: list[str], reasons: list[str | None]
    ) -> None:
        self.target, self.kernels, self.steps, self.reasons = target, kernels, steps, reasons

    def __str__(self) -> str:
        count = len(self.kernels)
        lines = [f"{count} {self.target} kernel{'s' * (count != 1)}"]
        for number, (step, reason) in enumerate(zip(self.steps, self.reasons, strict=True), 1):
            lines.append(f"  {number}. {step}" + (f" (not a kernel: {reason})" if reason else ""))
        return "\n".join(lines)

    __repr__ = __str__


def explain(
    f: Callable[..., Any],
    /,
    *args: Any,
    target: Literal["cpu", "cuda"] | None = None,
    **kwargs: Any,
) -> Report:
    """Show the steps that ``fuse(f)(*args, **kwargs)`` would run, without running them.

    A step that is left to the array library says why.

    Parameters
    ----------
    f
        A function, as for `fuse`.
    *args, **kwargs
        Its arguments, with NumPy or CuPy arrays.
    target
        "cpu" or "cuda"; by default where the arrays are. "cuda" works from NumPy arrays, with no
        GPU.

    Returns
    -------
    report
        It prints as a list of the steps. Its ``kernels`` each have a ``summary`` and a ``source``.

    Examples
    --------
    >>> print(po.explain(lambda x: po.logsumexp(po.sort(x), axis=1), np.ones((99, 99), np.float32)))
    1 cpu kernel
      1. numpy: sort (not a kernel: kernels have no form of it)
      2. kernel over 99 x reduced 99: reads 1, writes 1, 3 reductions
    """
    if target not in (None, "cpu", "cuda"):
        raise ValueError(f"explain: target must be 'cpu' or 'cuda', got {target!r}")
    leaves, structure = flatten(
        imported_part("_traced.sparse_arguments").with_sparse_opened((args, kwargs))
    )
    leaves, backend = entered(leaves, "explain")
    if backend.target is None or any(isinstance(leaf, Box) for leaf in leaves):
        raise TypeError(f"explain: needs plain NumPy or CuPy arrays, got {backend.name} arrays")
    name, compiler = target or backend.target, imported_part("_fuse.compile")
    renderer = compiler.target_named(name)
    closure = compiler.record(backend, on_leaves(f, structure), leaves)
    program = compiler.program_for(closure, renderer, leaves)
    kernels = [KernelReport(each.summary, renderer.source(each)) for each in program.launches]
    summaries = (kernel.summary for kernel in kernels)
    is_native = backend.on_host and renderer is compiler.target_for(backend)

    def described(call: LibraryCall | None) -> tuple[str, str | None]:
        if call is None:
            return next(summaries), None
        if is_native and hasattr(call.op, "step_by_step"):
            return imported_part("_fuse.loops.program").summary(call.op, renderer), None
        return f"{backend.name if call.reason else 'portops'}: {call.name}", call.reason

    steps = list(map(described, program.steps))
    return Report(name, kernels, [step for step, _ in steps], [reason for _, reason in steps])
