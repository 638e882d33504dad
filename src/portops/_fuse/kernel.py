"""A kernel as both renderers see it: instructions, in loops over kept and reduced axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

import numpy as np

from portops._core.dtypes import Array, Shape
from portops._core.plan import Run
from portops._core.signature import Values
from portops._core.walk import reachable
from portops._graph.graph import COMBINED_BY, Abilities

#: Work that costs no more than this is done again rather than stored.
CHEAP = 8
_COSTS = {"div": 5, "sqrt": 6, "rsqrt": 11, "exp": 14, "expm1": 18, "log": 22, "log1p": 24}
_COSTS |= {"tanh": 26, "sin": 40, "cos": 40, "pow": 80, "load": 1, "const": 0, "param": 0}
_COSTS |= {"log2": 30, "log10": 30, "tan": 50, "fmod": 14, "quotient": 20}

ELEMENTARY = ("exp", "expm1", "log", "log1p", "log2", "log10", "tanh", "sin", "cos", "tan")
REDUCTIONS = {f"reduce_{name}": instruction for name, instruction in COMBINED_BY.items()}
#: The instructions that have an operand, and those that say how a value is stored.
READS, WRITES = ("load", "gather", "index"), ("put", "accumulate")
#: These give their argument, or an index counted from the front. On the CPU they may raise.
CHECKS = ("in_range", "nonzero_pivot", "positive_pivot")


def cost_of(name: str) -> int:
    """Return about how many additions an instruction is worth."""
    return CHEAP + 1 if name == "gather" else _COSTS.get(name, 1)


class Instr(NamedTuple):
    """One value of a kernel. `args` are earlier instructions, by position.

    Besides those listed in `lowering`, and `REDUCTIONS`, `name` may be:

    - "load" of the operand `attr`. With an argument, it may touch memory only where that is true,
      and gives any value elsewhere.
    - "gather", a load from as many bytes further on as its argument says.
    - "index", the operand's offset itself.
    - "param", the launch's ``params[attr]``; or "const", the number whose `repr` is `attr`.
    - "put" or "accumulate": its first argument, which a store writes or adds, as many bytes
      further on as any second argument says.
    - "previous", the value that `Body.carries` gave it one step back along the reduced axis; at
      the first step, its argument. `attr` only tells one from another.
    - "next", its argument, as what a `Scan` combines with the "previous" instruction `attr`.
    """

    name: str
    dtype: str
    args: tuple[int, ...] = ()
    attr: Any = None


class Scan(NamedTuple):
    """The instructions that stand for the nodes of a `Recurrence`."""

    step: int
    earlier: tuple[int, ...]
    later: tuple[int, ...]
    combined: tuple[int, ...]
    carried: tuple[int, ...]


class Body(NamedTuple):
    """What a kernel computes, whatever the sizes and strides."""

    instrs: tuple[Instr, ...]
    stores: tuple[tuple[int, int], ...]  # an operand, and the instruction written to it
    operands: tuple[str | None, ...]  # each one's dtype; None for an index, which has no memory
    #: For each param, whether it is a Python float given at each call, or a literal.
    given: tuple[bool, ...]
    scans: tuple[Scan, ...] = ()
    #: Each "previous" instruction that matters, and the one whose value it takes on.
    carries: tuple[tuple[int, int], ...] = ()

    def written(self, at: int) -> tuple[int | None, bool]:
        """Return the distance by which a store of this value moves, if any, and whether it adds."""
        name, _, args, _ = self.instrs[at]
        return (args[1] if name in WRITES and args[1:] else None), name == "accumulate"


class Dim(NamedTuple):
    """One loop."""

    extent: int
    strides: tuple[int, ...]  # for each operand: in bytes, or in elements for an index


class Split(NamedTuple):
    """A reduced axis cut into chunks, which a kept axis counts.

    In chunk ``i``, the reduced axis has the extent ``min(extent, total - i * extent)``, which
    may be zero or less.
    """

    counter: int
    axis: int
    total: int


class Stride(IntEnum):
    """All that a kernel's source knows of a stride."""

    ZERO = 0
    UNIT = 1
    ANY = 2


class Launch(NamedTuple):
    """A body with its loops, outermost first. With no kept axis there is one result."""

    body: Body
    kept: tuple[Dim, ...]
    reduced: tuple[Dim, ...]
    #: Whether the axis that is closest to contiguous is the last reduced one, not the last kept.
    along_rows: bool
    offsets: tuple[int, ...]  # of each operand's first element, in the units of its strides
    params: tuple[Any, ...]  # each literal's value; None for a given float
    owners: tuple[int, ...]  # for each operand, the first that lies in the same array
    split: Split | None = None

    @property
    def size(self) -> int:
        return math.prod(dim.extent for dim in (*self.kept, *self.reduced))

    @property
    def summary(self) -> str:
        """The kernel, described in one line."""
        loops = [str(dim.extent) for dim in self.kept]
        names = [instr.name for instr in self.body.instrs]
        inner = "scanned" if self.body.carries else "reduced"
        loops += [f"{inner} {dim.extent}" for dim in self.reduced]
        reads = names.count("load") + names.count("gather")
        text = f"kernel over {' x '.join(loops) or 1}: reads {reads}"
        text += f", writes {len(self.body.stores)}"
        count = sum(name in REDUCTIONS for name in names)
        return text + (f", {count} reduction{'s' * (count > 1)}" if count else "")

    def patterns(self) -> tuple[tuple[Stride, ...], ...]:
        """Classify each operand's strides along the kept and then the reduced axes."""
        return tuple(
            tuple(
                Stride.UNIT
                if dim.strides[at] == itemsize(dtype)
                else Stride(2 * bool(dim.strides[at]))
                for dim in (*self.kept, *self.reduced)
            )
            for at, dtype in enumerate(self.body.operands)
        )

    def with_kept_axis(self) -> Launch:
        """Give a launch that has one result a kept axis of length 1."""
        return self._replace(kept=self.kept or (Dim(1, (0,) * len(self.offsets)),))

    def in_scanned_order(self) -> Launch:
        """Turn the reduced axis round if it is scanned from its end, for a loop that counts up."""
        if all(scan.step > 0 for scan in self.body.scans):
            return self
        ((extent, strides),) = self.reduced
        ends = [at + (extent - 1) * step for at, step in zip(self.offsets, strides, strict=True)]
        flipped = Dim(extent, tuple([-step for step in strides]))
        return self._replace(reduced=(flipped,), offsets=tuple(ends))

    def cut(self, axis: int, chunks: int, counter: int, strides: dict[int, int]) -> Launch:
        """Cut a reduced axis, inserting a kept one at `counter` along which `strides` hold."""
        whole = self.reduced[axis]
        extent = -(-whole.extent // chunks)
        extent += -extent % 64 if extent > 32 else 0  # chunks then start on whole vectors
        steps = tuple(strides.get(at, each * extent) for at, each in enumerate(whole.strides))
        return self._replace(
            kept=(*self.kept[:counter], Dim(chunks, steps), *self.kept[counter:]),
            reduced=(*self.reduced[:axis], Dim(extent, whole.strides), *self.reduced[axis + 1 :]),
            split=Split(counter, axis, whole.extent),
        )


Kernel = Callable[..., None]


class Target(Abilities, Protocol):
    """A kind of processor, and the renderer for it."""

    #: Whether what runs its kernels is installed. Rendering them needs nothing.
    can_run: bool

    def chunks(self, kept: int, reduced: int, along_rows: bool) -> int:
        """Return into how many partial results to cut a reduction of these sizes."""

    def allocator(self, shape: Shape) -> Callable[[Shape, np.dtype[Any]], Array]:
        """Return the function that should allocate a row-major array of this size."""

    def routine(self, name: str, library: Run, arguments: Values) -> Run | None:
        """Return the target's own code for a built-in op, if that beats the `library` function.

        The arrays among `arguments` give only shapes and dtypes.
        """

    def source(self, launch: Launch) -> str:
        """Return a kernel's complete source."""

    def load(self, launches: list[Launch]) -> tuple[list[Kernel], Callable[[], Any] | None]:
        """Compile launches, each to ``kernel(context, *arrays, *floats)``.

        The arrays are the operands that have memory, and the floats are the given params. Also
        returns the function that gives the context for each run, if the kernels need one.
        """


def itemsize(dtype: str | None) -> int:
    """Return the step between neighbouring elements of an operand."""
    return 1 if dtype is None else 2 if dtype == "bfloat16" else np.dtype(dtype).itemsize


def identity_of(instr: Instr) -> float:
    """Return what a reduction starts from."""
    if instr.name in ("reduce_sum", "reduce_prod"):
        return int(instr.name == "reduce_prod")
    if instr.dtype.startswith("float"):
        return -math.inf if instr.name == "reduce_max" else math.inf
    limits = np.iinfo(instr.dtype)
    return limits.min if instr.name == "reduce_max" else limits.max


def needed(body: Body, roots: Iterable[int], known: Container[int]) -> list[int]:
    """Return the instructions to run, in order, to get `roots` from what is `known`."""
    found = reachable(roots, lambda at: () if at in known else body.instrs[at].args)
    return sorted([at for at in found if at not in known])


class Stage(NamedTuple):
    """Work done once for each result, and then one pass over the reduced axes."""

    outer: list[int]  # to compute before the pass, given the earlier stages' reductions
    outer_stores: list[tuple[int, int]]
    reductions: list[int]
    stores: list[tuple[int, int]]

    def roots(self, body: Body) -> list[int]:
        """Return the instructions that the pass is for."""
        return [
            *(body.instrs[at].args[0] for at in self.reductions),
            *(at for _, at in (*self.stores, *body.carries)),
        ]


class Passes:
    """Sorts a body's instructions by the loops in which they change.

    `uniform` ones change in none, and `inner` ones along a reduced axis. The rest are outer.
    """

    def __init__(self, body: Body, patterns: tuple[tuple[Stride, ...], ...], kept: int) -> None:
        self.body = body
        self.uniform: list[int] = []
        self.inner: set[int] = set()
        depths: list[int] = []
        changing: set[int] = set()
        for at, instr in enumerate(body.instrs):
            pattern = patterns[instr.attr] if instr.name in READS else ()
            if instr.name in ("previous", "next") or body.written(at)[0] is not None:
                pattern = (Stride.ANY,) * len(patterns[0])  # it must be done at every step
            reduces = instr.name in REDUCTIONS
            depths.append(max([depths[arg] for arg in instr.args], default=0) + reduces)
            if any(pattern[kept:]) or (not reduces and not self.inner.isdisjoint(instr.args)):
                self.inner.add(at)
            if any(pattern) or reduces or not changing.isdisjoint(instr.args):
                changing.add(at)
            else:
                self.uniform.append(at)
        self.stages = [Stage([], [], [], []) for _ in range(max(depths) + 1)]
        for at, instr in enumerate(body.instrs):
            if instr.name in REDUCTIONS:
                self.stages[depths[at] - 1].reductions.append(at)
            elif at in changing and at not in self.inner:
                self.stages[depths[at]].outer.append(at)
        for operand, at in body.stores:
            stage = self.stages[depths[at]]
            is_inner = at in self.inner or any(patterns[operand][kept:])
            (stage.stores if is_inner else stage.outer_stores).append((operand, at))

    def worth_keeping(self, gathered: Container[int] = ()) -> set[int]:
        """Return the inner values that a later pass should read back rather than compute again.

        The operands in `gathered` are costly to load.
        """
        body, costs = self.body, dict[int, int]()
        for at in sorted(self.inner):
            instr = body.instrs[at]
            own = (
                CHEAP + 1
                if instr.name == "load" and instr.attr in gathered
                else cost_of(instr.name)
            )
            costs[at] = own + sum(costs.get(arg, 0) for arg in set(instr.args))
        outside = set(range(len(body.instrs))) - self.inner
        kept: set[int] = set()
        done: set[int] = set()
        for stage in self.stages:
            costly = {at for at in done if costs[at] > CHEAP}
            work = needed(body, stage.roots(body), outside | costly)
            kept |= costly & {
                *stage.roots(body),
                *(arg for at in work for arg in body.instrs[at].args),
            }
            done.update(work)
        return kept
