"""What a CPU kernel's two loop nests, `rows` and `columns`, have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from portops._fuse.kernel import (
    CHECKS,
    REDUCTIONS,
    WRITES,
    Body,
    Passes,
    Stage,
    Stride,
    cost_of,
    identity_of,
    itemsize,
)
from portops._fuse.llvm.checks import checked, details_of
from portops._fuse.llvm.instructions import cast, compute
from portops._fuse.llvm.ir import I1, I64, PTR, VOID, Function, Processor, Type, Value
from portops._fuse.llvm.operands import (
    Form,
    Known,
    Lanes,
    Operands,
    from_memory,
    in_memory,
    store_scalar,
)

# How many terms are added plainly before a sum takes them into its compensated total.
BLOCK = 32
#: A watch starts with the work left until the next look for a signal, the function that looks,
#: and the one that stops the launch if a check fails.
WORK_LEFT, LOOK, REFUSE = 0, 8, 16


class Renderer(Operands):
    """Writes a kernel's instructions."""

    def __init__(self, form: Form, processor: Processor) -> None:
        super().__init__(form, processor)
        self.passes = Passes(form.body, form.patterns, form.kept)
        self.uniform: Known = {}
        self.evaluate(self.passes.uniform, self.uniform, self.origins)

    def evaluate(
        self, work: Iterable[int], known: Known, offsets: list[Value], step: Lanes | None = None
    ) -> None:
        """Write instructions. Without a `step`, each is the same in every lane."""
        for at in work:
            if at in known:
                continue
            name, _, args, _ = self.body.instrs[at]
            if name == "load" and args:
                known[at] = self._guarded_load(at, known, offsets, step)
            elif name == "gather":
                known[at] = self._gather(at, known, offsets, step)
            elif name in CHECKS:
                known[at] = self._checked(at, known, step)
            else:
                known[at] = (
                    known[args[0]] if name in WRITES else self._instruction(at, known, offsets)
                )

    def _arguments(self, at: int, known: Known) -> list[Value]:
        """Return an instruction's arguments: as scalars, if every lane would do the same."""
        values = [known[arg] for arg in self.body.instrs[at].args]
        return values if at in self.varying else [each.lane(0) for each in values]

    def _checked(self, at: int, known: Known, step: Lanes | None) -> Value:
        name, values = self.body.instrs[at].name, self._arguments(at, known)
        result, fails = checked(name, *values)
        with self.code.only_if(fails.any_lane(), rare=True):
            if step and at in self.varying and not step.whole:
                fails &= self._mask(step)  # the lanes past the end hold anything
            with self.code.only_if(fails.any_lane()):
                details = details_of(name, fails, *values)
                self.code.call(VOID, self._watch.offset(REFUSE).load(PTR), [self._watch, *details])
                self.code.leave()
        return result.splat(self.lanes)

    def _guarded_load(
        self, at: int, known: Known, offsets: list[Value], step: Lanes | None
    ) -> Value:
        """Mask only where the guard changes: masks are slow on many processors."""
        _, _, (inside,), operand = self.body.instrs[at]
        code, guard, nothing = self.code, known[inside], [self.code.constant(self.type_of(at), 0)]

        def where_any(read: Callable[[], Value]) -> list[Value]:
            return code.choose(guard.any_lane(), lambda: [read()], lambda: nothing)

        if step is None or not self.form.patterns[operand][self.vector_axis]:
            return where_any(lambda: self._instruction(at, known, offsets))[0]
        return code.choose(
            (step.remaining >= self.lanes) & ((guard ^ 1).any_lane() ^ 1),
            lambda: [self._access(operand, step, None)],
            lambda: where_any(lambda: self._access(operand, step, guard & self._mask(step))),
        )[0]

    def _instruction(self, at: int, known: Known, offsets: list[Value]) -> Value:
        name, dtype, args, attr = self.body.instrs[at]
        kind = self.type_of(at)
        if name == "const":
            return self._constant(attr, dtype, kind)
        if name == "param" and self.body.given[attr]:
            return cast(self.params[attr].load(Type("double")), "float64", dtype).splat(self.lanes)
        if name in ("param", "load"):
            address = (
                self.params[attr] if name == "param" else self.bases[attr].offset(offsets[attr])
            )
            return self._scalar(address, kind)
        if name == "index":
            start = offsets[attr].convert("trunc", kind.element).splat(self.lanes)
            return start + self._lane_steps(attr, kind.element)
        source = self.body.instrs[args[-1]].dtype
        values = self._arguments(at, known)
        result = (
            cast(values[0], source, dtype) if name == "cast" else compute(name, source, *values)
        )
        return result.splat(self.lanes)

    def _constant(self, text: str, dtype: str, kind: Type) -> Value:
        number = {"True": 1, "False": 0}.get(text, text)
        if dtype.endswith("float16"):
            return cast(self.code.constant(kind.of("float"), float(number)), "float32", dtype)
        return self.code.constant(kind, float(number) if kind.is_float else int(number))

    def run_vector(
        self,
        work: list[int],
        known: Known,
        stores: list[tuple[int, int]],
        step: Lanes,
        reductions: Sequence[int] = (),
    ) -> list[Value]:
        """Write one step of a vector loop. Return the terms of `reductions`, padded to be whole."""
        instrs = self.body.instrs
        loads = {x: instrs[x].attr for x in work if instrs[x].name == "load" and not instrs[x].args}
        along = {at: x for at, x in loads.items() if self.form.patterns[x][self.vector_axis]}

        def finish(mask: Value | None) -> list[Value]:
            for bundle, wide in woven.items():
                bundle.store(wide, *self._bundle_access(bundle, step, mask))
            for operand, at in stores:
                if not any(operand in bundle.operands for bundle in woven):
                    self._store(operand, at, known, step, mask)
            terms = {at: known[instrs[at].args[0]] for at in reductions}
            return [mask.select(x, self.identity(at)) if mask else x for at, x in terms.items()]

        known |= self.load_vectors(along, step)
        self.evaluate(work, known, step.offsets, step)
        values = {operand: known[at] for operand, at in stores}
        woven = {
            each: each.woven([values[operand] for operand in each.operands])
            for each in self.form.bundles
            if values.keys() >= set(each.operands)
        }
        return self._whole_or_part(step, finish) if stores or reductions else []

    def once_for_the_row(self, stage: Stage, known: Known, offsets: list[Value]) -> None:
        """Write the part of a stage that comes before its pass, where vectors run along rows."""
        self.evaluate(stage.outer, known, offsets)
        for operand, at in stage.outer_stores:
            address = self.bases[operand].offset(offsets[operand])
            store_scalar(address, known[at].lane(0), adds=self.body.written(at)[1])

    def identity(self, at: int) -> Value:
        return self.code.constant(self.type_of(at), identity_of(self.body.instrs[at]))

    def combine(self, at: int, first: Value, second: Value) -> Value:
        instr = self.body.instrs[at]
        return compute(REDUCTIONS[instr.name], instr.dtype, first, second)

    def float_sums(self, stage: Stage) -> list[int]:
        """Return the reductions that are added in blocks."""
        sums = [at for at in stage.reductions if self.body.instrs[at].name == "reduce_sum"]
        return [at for at in sums if self.form.in_blocks and self.type_of(at).is_float]

    def scratch(self, at: int, count: Value | int = 1) -> Scratch:
        """Make room for `count` values for each element of a tile, in whole cache lines."""
        kind, start = self.type_of(at), self._free_scratch
        size = ((self.tile + 63) & -64) * count * (in_memory(kind).bits // 8)
        self._free_scratch = start.offset(size)
        return Scratch(start, kind)

    def may_stop(self, elements: Value) -> None:
        """Count so many elements as done, and return if the launch has been interrupted."""
        if self.form.long_items:
            spend(self._watch, elements * cost_per_element(self.body))

    def finish(self) -> Function:
        self.code.write("ret void")
        return self.code


def cost_per_element(body: Body) -> int:
    """Return about how many additions one element is worth."""
    return sum(cost_of(instr.name) for instr in body.instrs) + 4 * len(body.operands)


def spend(watch: Value, work: Value) -> None:
    """Count work against a thread's watch. When that runs out, look, and return if told to."""
    code, cell = watch.code, watch.offset(WORK_LEFT)
    cell.store(left := cell.load(I64) - work)
    with (
        code.only_if(left < 0, rare=True),
        code.only_if(code.call(I1, watch.offset(LOOK).load(PTR), [watch]), rare=True),
    ):
        code.leave()


class Scratch(NamedTuple):
    start: Value
    kind: Type

    def _cell(self, index: Value) -> Value:
        return self.start.offset(index * (in_memory(self.kind).bits // 8))

    def read(self, index: Value) -> Value:
        return from_memory(self._cell(index).load(in_memory(self.kind)), self.kind)

    def write(self, index: Value, value: Value) -> None:
        self._cell(index).store(value.convert("zext", in_memory(self.kind)))


def add_exactly(total: Value, error: Value, term: Value) -> tuple[Value, Value]:
    """Add `term`, and add what that rounds away to `error`: Knuth's two-sum."""
    rounded = total + term
    part = rounded - total
    return rounded, error + ((total - (rounded - part)) + (term - part))


def corrected(total: Value, error: Value) -> Value:
    return error.is_nan().select(total, total + error)  # the error of an infinite sum is NaN


def held_values(form: Form, passes: Passes) -> list[int]:
    """Return the values that wait in scratch memory for a later pass."""
    strides = [] if form.along_rows else [pattern[form.kept - 1] for pattern in form.patterns]
    gathered = {operand for operand, stride in enumerate(strides) if stride is Stride.ANY}
    return sorted(passes.worth_keeping(gathered)) if form.keeps_rows else []


def scratch_per_element(form: Form, terms: int) -> int:
    """Return at most how many bytes of scratch a kernel takes for each element of its tile.

    Each result is a reduction of so many `terms`.
    """
    passes = Passes(form.body, form.patterns, form.kept)
    held = sum(itemsize(form.body.instrs[at].dtype) for at in held_values(form, passes))
    if form.along_rows:
        return held
    running = sum(8 * len(stage.outer) + 24 * len(stage.reductions) for stage in passes.stages)
    return running + 8 * len(form.body.carries) + held * terms
