"""Ask for memory before a kernel needs it, where the processor would not guess in time.

A prefetch never faults, so it may name an address past the end of an array.
"""

from __future__ import annotations

from collections.abc import Iterable

from portops._fuse.kernel import REDUCTIONS, Stage, Stride, cost_of, itemsize, needed
from portops._fuse.llvm.ir import Value
from portops._fuse.llvm.operands import moved
from portops._fuse.llvm.render import Renderer

ROWS_AHEAD = 6  # of those that indices pick
_LINE, _LONGEST_PICKED, _IN_FLIGHT = 64, 512, 4096  # bytes; all streams share the last
_MOST_STREAMS = 8
_NEAREST_CACHE, _SECOND_CACHE = 1, 2


def _is_dense(kernel: Renderer, operand: int) -> bool:
    return kernel.form.patterns[operand][kernel.vector_axis] is Stride.UNIT


def _vectors(
    kernel: Renderer, operands: Iterable[int], offsets: list[Value], ahead: int, cache: int
) -> None:
    dense = [operand for operand in operands if _is_dense(kernel, operand)]
    for operand in dense if len(dense) <= _MOST_STREAMS else ():
        start = kernel.bases[operand].offset(offsets[operand])
        for at in range(0, kernel.lanes * itemsize(kernel.body.operands[operand]), _LINE):
            start.offset(ahead + at).prefetch(cache)


def _streamed(kernel: Renderer, work: Iterable[int]) -> list[int]:
    """Return the operands that `work` loads and that differ from item to item."""
    loads = [kernel.body.instrs[at] for at in work if kernel.body.instrs[at].name == "load"]
    return [x.attr for x in loads if all(kernel.form.patterns[x.attr][kernel.form.kept - 1 :])]


def streams(
    kernel: Renderer, work: list[int], stores: list[tuple[int, int]], offsets: list[Value]
) -> None:
    """Fetch what a pass will soon write; and what it will read, if it is the only one.

    Along rows that lies some way beyond the `offsets`, and in columns at them.
    """
    operands = [operand for operand, at in stores if kernel.body.written(at)[0] is None]
    operands += [] if busiest_later_pass(kernel) else _streamed(kernel, work)
    ahead = _IN_FLIGHT // max(len(operands), 2) // _LINE * _LINE
    where = (ahead, _NEAREST_CACHE) if kernel.form.along_rows else (0, _SECOND_CACHE)
    _vectors(kernel, operands, offsets, *where)


def busiest_later_pass(kernel: Renderer) -> Stage | None:
    """Return the pass, not the first, whose arithmetic leaves most time for `next_item`."""
    body, inner = kernel.body, kernel.passes.inner

    def cost(stage: Stage) -> int:
        work = inner.intersection(needed(body, stage.roots(body), ()))
        return sum(cost_of(body.instrs[at].name) for at in work) * (1 if stage.stores else 2)

    later = [stage for stage in kernel.passes.stages if stage.roots(body)][1:]
    return max(later, key=cost, default=None)


def next_item(kernel: Renderer, offsets: list[Value]) -> None:
    """Fetch the next item's inputs at these offsets, or its first pass would only wait."""
    _vectors(kernel, _streamed(kernel, sorted(kernel.passes.inner)), offsets, 0, _SECOND_CACHE)


def picked(kernel: Renderer, work: list[int], offsets: list[Value], width: Value) -> None:
    """Fetch the runs of `width` elements that `work` will pick by their index, at these offsets."""
    body, known = kernel.body, dict(kernel.uniform)
    runs = [(x.attr, x.args[0]) for x in map(body.instrs.__getitem__, work) if x.name == "gather"]
    runs += [(x, by) for x, at in body.stores if at in work and (by := body.written(at)[0])]
    for operand, by in runs:
        steps = needed(body, [by], known)
        if any(at in kernel.varying or body.instrs[at].name in REDUCTIONS for at in steps):
            continue
        if _is_dense(kernel, operand):
            kernel.evaluate(steps, known, offsets)
            start = kernel.bases[operand].offset(moved(offsets, operand, known[by])[operand])
            size = (width * itemsize(body.operands[operand])).at_most(_LONGEST_PICKED)
            with kernel.code.loop(0, size, _LINE) as line:
                start.offset(line.index).prefetch(_NEAREST_CACHE)
