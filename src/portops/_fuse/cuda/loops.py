"""Write a kernel in CUDA C: one loop nest for elementwise work, rows and columns.

A kernel's arguments are its arrays, its given floats and `Geometry.numbers`. In its source,
``x3`` is an operand, ``v3`` an instruction, ``n3`` the extent of an axis and ``i3`` the index
along it. A value that differs within a pack is an array, indexed by ``e``.
"""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from portops._fuse.cuda.geometry import Form, passed_as
from portops._fuse.cuda.instructions import C_TYPES, cast, compute, constant
from portops._fuse.kernel import (
    CHECKS,
    REDUCTIONS,
    WRITES,
    Passes,
    Stage,
    Stride,
    identity_of,
    needed,
)

_COMBINE = {"add": "add", "max": "maximum", "min": "minimum", "mul": "multiply"}
# How many steps are added plainly before a sum takes them into its compensated total.
_PLAIN_STEPS = 4

#: How the source spells each instruction that is in scope.
Known = dict[int, str]


class Loops:
    """Writes the lines of a kernel's function."""

    def __init__(self, form: Form) -> None:
        self.form, self.body = form, form.body
        self.passes = Passes(form.body, form.patterns, form.kept)
        self.kept_axes = range(form.kept)
        self.reduced_axes = range(form.kept, form.kept + form.reduced)
        self.packed_axis = (self.reduced_axes if form.along_rows else self.kept_axes)[-1]
        self.packs = form.width > 1
        #: Whether an item is a pack of results, rather than one.
        self.packs_results = self.packs and not form.along_rows
        self.lines: list[str] = []
        self.depth = 0

    def write(self, line: str) -> None:
        self.lines.append("  " * self.depth + line)

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.write(f"{opening} {{")
        self.depth += 1
        yield
        self.depth -= 1
        self.write("}")

    def each_element(self, packed: bool) -> AbstractContextManager[None]:
        if not packed:
            return nullcontext()
        self.lines.append("#pragma unroll")
        return self.block(f"for (int e = 0; e < {self.form.width}; ++e)")

    def kernel(self, name: str) -> list[str]:
        # Asking for just one block at a time stops the compiler from spilling to fit in more.
        self.write(f'extern "C" __global__ void __launch_bounds__(BLOCK, 1) {name}(')
        self.lines += textwrap.indent(",\n".join(self.parameters()), "    ").splitlines()
        with self.block(")"):
            known: Known = {}
            self.evaluate(self.passes.uniform, known)
            with self.each_item():
                self.stages(known)
        return self.lines

    def parameters(self) -> Iterator[str]:
        written = {operand for operand, _ in self.body.stores}
        for at, dtype in enumerate(self.body.operands):
            if dtype is not None:
                yield f"{'const ' * (at not in written)}{C_TYPES[dtype]}* __restrict__ x{at}"
        yield from (f"double p{at}" for at, given in enumerate(self.body.given) if given)
        yield from (f"{C_TYPES[dtype]} {name}" for name, dtype in self.form.numbers)

    def join_team(self) -> None:
        """Find which of the block's teams a thread is in, and its lane there."""
        self.write("const int slots = blockDim.x / team;")
        places = (
            ("1", "% team", "/ team") if self.form.along_rows else ("slots", "/ slots", "% slots")
        )
        self.write(
            "const int spacing = {}, lane = threadIdx.x {}, slot = threadIdx.x {};".format(*places)
        )

    @contextmanager
    def each_item(self) -> Iterator[None]:
        """Give each thread or team an item. Teams left over run too, for the sake of barriers."""
        self.write(f"const i64 items = {self.count(self.kept_axes)};")
        if not self.form.reduced:
            start, step = "(i64)blockIdx.x * blockDim.x", "(i64)gridDim.x * blockDim.x"
            with self.block(
                f"for (i64 item = {start} + threadIdx.x; item < items; item += {step})"
            ):
                self.locate("item", self.kept_axes)
                yield
            return
        self.join_team()
        start, step = "(i64)blockIdx.x * slots", "(i64)gridDim.x * slots"
        with self.block(f"for (i64 first = {start}; first < items; first += {step})"):
            self.write("const bool live = first + slot < items;")
            self.write("const i64 item = live ? first + slot : first;")
            self.locate("item", self.kept_axes)
            self.write(f"const i64 steps = live ? {self.count(self.reduced_axes)} : 0;")
            yield

    @contextmanager
    def each_step(self, work: Sequence[int]) -> Iterator[None]:
        """Take a thread through its share of the reduced axes, to compute `work` there."""
        first, turn = ("i0 * team + lane", "n0 * team") if self.form.chunked else ("lane", "team")
        with self.block(
            f"for (i64 step = {first}, done = 1; step < steps; step += {turn}, ++done)"
        ):
            self.locate("step", self.reduced_axes)
            yield

    def steps_along(self, axis: int) -> str:
        extent, width = f"n{axis}", self.form.width
        packed = self.packs and axis == self.packed_axis
        return f"(({extent} + {width - 1}) / {width})" if packed else extent

    def count(self, axes: range) -> str:
        return " * ".join(map(self.steps_along, axes))

    def unravel(self, flat: str, axes: range) -> Iterator[tuple[int, str]]:
        """Yield each of `axes`, and how far along it the `flat`-th step through them lies."""
        for axis in reversed(axes[1:]):
            self.write(f"const i64 outside{axis} = {flat} / {self.steps_along(axis)};")
            yield axis, f"({flat} - outside{axis} * {self.steps_along(axis)})"
            flat = f"outside{axis}"
        yield axes[0], flat

    def locate(self, flat: str, axes: range) -> None:
        """Find the indices of the `flat`-th step through `axes`."""
        for axis, index in self.unravel(flat, axes):
            packed = self.packs and axis == self.packed_axis
            self.set_index(axis, index + f" * {self.form.width}" * packed)

    def set_index(self, axis: int, index: str) -> None:
        self.write(f"const i64 i{axis} = {index};")
        if self.packs and axis == self.packed_axis:
            self.write(f"const int count = minimum<i64>(n{axis} - i{axis}, {self.form.width});")

    def stride(self, operand: int, axis: int) -> str:
        kind = self.form.patterns[operand][axis]
        return f"x{operand}_stride{axis}" if kind is Stride.ANY else str(kind.value)

    def offset(self, operand: int) -> str:
        terms = [
            f"i{axis}" + f" * {self.stride(operand, axis)}" * (kind is Stride.ANY)
            for axis, kind in enumerate(self.form.patterns[operand])
            if kind
        ]
        return " + ".join([f"x{operand}_start", *terms])

    def place(self, operand: int) -> str:
        """Return the offset of the current element."""
        within = f" + e * {self.stride(operand, self.packed_axis)}"
        return self.offset(operand) + within * self.in_packs(operand)

    def update(self, operand: int, at: int, known: Known) -> str:
        """Return the statement that stores one element."""
        (by, adds), element = self.body.written(at), f"x{operand}[{self.place(operand)}]"
        if by is not None:
            address = f"moved(&{element}, {known[by]})"
            return f"add_at({address}, {known[at]});" if adds else f"*{address} = {known[at]};"
        total = compute("add", self.body.instrs[at].dtype, element, known[at]) if adds else None
        return f"{element} = {total or known[at]};"

    def move(self, function: str, name: str, operand: int) -> str:
        stride = self.stride(operand, self.packed_axis)
        return f"{function}({name}, x{operand} + ({self.offset(operand)}), {stride}, count);"

    def in_packs(self, operand: int) -> bool:
        return self.packs and bool(self.form.patterns[operand][self.packed_axis])

    def c_type(self, at: int) -> str:
        return C_TYPES[self.body.instrs[at].dtype]

    def declare(self, at: int, name: str, packed: bool, start: str | None = None) -> str:
        """Declare a variable or a pack, and return the name of its current element."""
        if packed:
            filled = "" if start is None else f" = {{{', '.join([start] * self.form.width)}}}"
            self.write(f"{self.c_type(at)} {name}[{self.form.width}]{filled};")
            return f"{name}[e]"
        self.write(f"{self.c_type(at)} {name}{'' if start is None else f' = {start}'};")
        return name

    def expression(self, at: int, known: Known) -> str:
        name, dtype, args, attr = self.body.instrs[at]
        if name == "const":
            return constant(attr, dtype)
        if name == "param":
            return cast(f"p{attr}", "float64" if self.body.given[attr] else passed_as(dtype), dtype)
        if name == "in_range":
            return f"wrapped({known[args[0]]}, {known[args[1]]})"
        if name in (*CHECKS, *WRITES):  # to raise, the host would have to wait
            return known[args[0]]
        if name == "gather":
            element = f"*moved(x{attr} + ({self.place(attr)}), {known[args[0]]})"
            return f"e < count ? {element} : 0" if self.in_packs(attr) else element
        if name in ("load", "index"):
            packed, place = self.in_packs(attr), self.place(attr)
            if args:
                return f"{known[args[0]]}{' && e < count' * packed} ? x{attr}[{place}] : 0"
            return f"x{attr}[{place}]" if name == "load" else place
        source, values = self.body.instrs[args[-1]].dtype, [known[arg] for arg in args]
        return cast(values[0], source, dtype) if name == "cast" else compute(name, source, *values)

    def evaluate(self, work: Iterable[int], known: Known) -> None:
        for at in work:
            if at not in known:
                self.write(f"const {self.c_type(at)} v{at} = {self.expression(at, known)};")
                known[at] = f"v{at}"

    @contextmanager
    def elements(
        self,
        work: Sequence[int],
        known: Known,
        stores: Sequence[tuple[int, int]],
        *,
        packed: bool,
        only_if: str = "",
    ) -> Iterator[None]:
        """Load, compute `work` for each element, let the caller add to that, and store."""
        for at in work:
            instr = self.body.instrs[at]
            whole = instr.name == "load" and not instr.args and at not in self.form.staged
            if whole and self.in_packs(instr.attr):
                known[at] = self.declare(at, f"v{at}", packed=True)
                self.write(self.move("load", f"v{at}", instr.attr))
        plain = [each for each in stores if self.body.instrs[each[1]].name not in WRITES]
        packs = [(operand, at) for operand, at in plain if self.in_packs(operand)]
        for operand, at in packs:
            self.declare(at, f"out{operand}", packed=True)
        with self.each_element(packed):
            self.evaluate(work, known)
            for operand, at in stores:
                if (operand, at) in packs:
                    self.write(f"out{operand}[e] = {known[at]};")
                else:
                    self.write(
                        only_if + "if (e < count) " * packed + self.update(operand, at, known)
                    )
            yield
        for operand, _ in packs:
            self.write(only_if + self.move("store", f"out{operand}", operand))

    def stages(self, known: Known) -> None:
        for stage in self.passes.stages:
            if stage.outer or stage.outer_stores:
                self.once_for_each_item(stage, known)
            if stage.reductions or stage.stores:
                self.pass_over(stage, known)

    def once_for_each_item(self, stage: Stage, known: Known) -> None:
        instrs, packed = self.body.instrs, self.packs_results
        read_later = {at for _, at in self.body.stores} - {at for _, at in stage.outer_stores}
        read_later.update(at for each in self.passes.stages for _, at in each.stores)
        here = set(stage.outer)
        read_later.update(arg for at, x in enumerate(instrs) if at not in here for arg in x.args)
        held = {
            at: self.declare(at, f"held{at}", packed)
            for at in stage.outer
            if packed and at in read_later
        }
        only_if = "if (live && lane == 0) " * bool(self.form.reduced)
        with self.elements(stage.outer, known, stage.outer_stores, packed=packed, only_if=only_if):
            for at, name in held.items():
                self.write(f"{name} = {known[at]};")
        known |= held

    def pass_over(self, stage: Stage, known: Known) -> None:
        """Write one pass over the reduced axes. It computes again what earlier passes did."""
        instrs, packed = self.body.instrs, self.packs_results
        sums: dict[int, str] = {}  # the three variables of each floating-point sum
        for at in stage.reductions:
            start = constant(repr(identity_of(instrs[at])), instrs[at].dtype)
            known[at] = self.declare(at, f"v{at}", packed, start)
            if instrs[at].name == "reduce_sum" and instrs[at].dtype.startswith("float"):
                rest = [self.declare(at, f"{name}{at}", packed, "0") for name in ("total", "error")]
                sums[at] = ", ".join([known[at], *rest])
        for at, _ in self.body.carries:
            known[at] = self.declare(at, f"v{at}", packed, known[instrs[at].args[0]])
        inner, work = dict(known), needed(self.body, stage.roots(self.body), known)
        with self.each_step(work):
            with self.elements(work, inner, stage.stores, packed=self.packs):
                for at in stage.reductions:
                    name, dtype, (term,), _ = instrs[at]
                    combined = compute(REDUCTIONS[name], dtype, known[at], inner[term])
                    self.write(f"{'if (e < count) ' * self.packs}{known[at]} = {combined};")
                for previous, at in self.body.carries:
                    self.write(f"{known[previous]} = {inner[at]};")
            if sums:
                with self.block(f"if (done % {_PLAIN_STEPS} == 0)"), self.each_element(packed):
                    for variables in sums.values():
                        self.write(f"settle({variables});")
        with self.each_element(packed and bool(stage.reductions)):
            for at in stage.reductions:
                across = f"across<{self.c_type(at)}, {_COMBINE[REDUCTIONS[instrs[at].name]]}>"
                mine = f"settled({sums[at]})" if at in sums else known[at]
                self.write(f"{known[at]} = {across}({mine}, spacing, team);")
