"""What a CPU kernel's two loop nests, `rows` and `columns`, have in common.

A kernel is ``kernel(numbers, objects, begin, end, scratch, watch)``. It does the items from `begin`
to `end`: rows, or tiles of columns. `numbers` are `Geometry.numbers`, and `objects` are the Python
arrays and floats themselves, so that a launch converts nothing. The last two are the running
thread's own: memory for values that must wait, and what `spend` keeps count in.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from portops._fuse.kernel import (
    CHECKS,
    READS,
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
from portops._fuse.llvm.bundles import Bundle
from portops._fuse.llvm.checks import checked, details_of
from portops._fuse.llvm.instructions import ELEMENTS, cast, compute
from portops._fuse.llvm.ir import I1, I32, I64, PTR, VOID, Function, Processor, Type, Value

# Both an ndarray's data pointer and a float's value come right after the object's header.
PAYLOAD = object.__basicsize__
# How many terms are added plainly before a sum takes them into its compensated total.
BLOCK = 32
#: A watch starts with the work left until the next look for a signal, the function that looks,
#: and the one that stops the launch if a check fails.
WORK_LEFT, LOOK, REFUSE = 0, 8, 16

Known = dict[int, Value]


class Form(NamedTuple):
    """All that a kernel's code depends on."""

    body: Body
    patterns: tuple[tuple[Stride, ...], ...]
    kept: int
    reduced: int
    lanes: int
    along_rows: bool
    split: tuple[int, int] | None  # the counter and the axis
    in_blocks: bool  # whether sums are long enough to need their compensated totals
    keeps_rows: bool  # whether a row is short enough to hold values for later passes
    long_items: bool  # whether it must be able to stop in the middle of an item
    overlaps: (
        bool  # whether a row's last vector steps back, to do some elements twice but mask none
    )
    bundles: tuple[Bundle, ...]


class Lanes(NamedTuple):
    """One step of a vector loop."""

    offsets: list[Value]  # of each operand's first lane
    remaining: Value  # how many elements are left, which may be fewer than the lanes
    whole: bool | None = None  # whether they fill the lanes, if that is known


class Renderer:
    """Writes a kernel's arguments, memory accesses and instructions."""

    def __init__(self, form: Form, processor: Processor) -> None:
        self.form, self.body, self.lanes = form, form.body, form.lanes
        self.passes = Passes(form.body, form.patterns, form.kept)
        self.code = Function(processor, VOID, [PTR, PTR, I64, I64, PTR, PTR])
        _, _, self.begin, self.end, self._free_scratch, self._watch = self.code.arguments
        self.vector_axis = form.kept + form.reduced - 1 if form.along_rows else form.kept - 1
        self.varying = self._varying_by_lane()
        self._read_arguments()

    def _varying_by_lane(self) -> set[int]:
        """Return the instructions whose lanes may differ."""
        found: set[int] = set()
        for at, (name, _, args, operand) in enumerate(self.body.instrs):
            moves = name in READS and self.form.patterns[operand][self.vector_axis]
            if moves or name == "previous" or not found.isdisjoint(args):
                found.update(() if name in REDUCTIONS and self.form.along_rows else (at,))
        return found

    def _read_arguments(self) -> None:
        numbers, objects = (self._cells(self.code.arguments[at]) for at in (0, 1))
        self.extents = [next(numbers).load(I64) for _ in range(self.form.kept + self.form.reduced)]
        #: `lead` is 1 if the next item would fit in cache beside this one, and else 0.
        self.total, self.tile, self.lead = (next(numbers).load(I64) for _ in range(3))
        self.origins, self.strides = [], []
        self.bases: dict[int, Value] = {}
        for dtype, pattern in zip(self.body.operands, self.form.patterns, strict=True):
            self.origins.append(next(numbers).load(I64))
            known = {Stride.ZERO: 0, Stride.UNIT: itemsize(dtype)}
            cells = [(kind, next(numbers)) for kind in pattern]
            self.strides.append(
                [known[kind] if kind in known else x.load(I64) for kind, x in cells]
            )
            if dtype is not None:
                self.bases[len(self.origins) - 1] = (
                    next(objects).load(PTR).offset(PAYLOAD).load(PTR)
                )
        self.params = [
            next(objects).load(PTR).offset(PAYLOAD) if given else next(numbers)
            for given in self.body.given
        ]
        self.uniform: Known = {}
        self.evaluate(self.passes.uniform, self.uniform, self.origins)

    @staticmethod
    def _cells(pointer: Value) -> Iterator[Value]:
        return (pointer.offset(8 * at) for at in range(1 << 20))

    def type_of(self, at: int) -> Type:
        return Type(ELEMENTS[self.body.instrs[at].dtype], self.lanes)

    def advance(self, offsets: list[Value], axis: int, index: Value) -> list[Value]:
        """Move each operand's offset `index` steps along an axis."""
        return [
            offset
            if isinstance(strides[axis], int) and not strides[axis]
            else offset + index * strides[axis]
            for offset, strides in zip(offsets, self.strides, strict=True)
        ]

    def locate(
        self, offsets: list[Value], axes: range, extents: list[Value], flat: Value
    ) -> tuple[list[Value], dict[int, Value]]:
        """Move to the `flat`-th point of `axes`; also return its index along each."""
        indices = {}
        for axis in reversed(axes):
            last = axis == axes[0]
            indices[axis], flat = (
                (flat, flat) if last else (flat % extents[axis], flat // extents[axis])
            )
            offsets = self.advance(offsets, axis, indices[axis])
        return offsets, indices

    def extents_at(self, indices: dict[int, Value]) -> list[Value]:
        """Return the extents of the loops, in which the last chunk of a split axis is short."""
        extents = list(self.extents)
        if self.form.split is not None:
            counter, axis = self.form.split[0], self.form.kept + self.form.split[1]
            left = self.total - indices[counter] * extents[axis]
            extents[axis] = extents[axis].at_most(left).at_least(0)
        return extents

    def count(self, extents: list[Value]) -> Value:
        total = self.code.constant(I64, 1)
        for extent in extents:
            total = total * extent
        return total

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
            if (
                step and at in self.varying and not step.whole
            ):  # the lanes past the end hold anything
                fails &= self._mask(step)
            with self.code.only_if(fails.any_lane()):
                details = details_of(name, fails, *values)
                self.code.call(VOID, self._watch.offset(REFUSE).load(PTR), [self._watch, *details])
                self.code.leave()
        return result.splat(self.lanes)

    def _gather(self, at: int, known: Known, offsets: list[Value], step: Lanes | None) -> Value:
        _, _, (by,), operand = self.body.instrs[at]
        if step is None or at not in self.varying:
            address = self.bases[operand].offset(offsets[operand] + known[by].lane(0))
            return self._scalar(address, self.type_of(at))
        if by in self.varying:
            return self._access(
                operand, step, None if step.whole else self._mask(step), by=known[by]
            )
        step = step._replace(offsets=moved(offsets, operand, known[by]))
        return self._whole_or_part(step, lambda mask: [self._access(operand, step, mask)])[0]

    def _scalar(self, address: Value, kind: Type) -> Value:
        return from_memory(address.load(in_memory(Type(kind.element))), kind).splat(self.lanes)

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

    def _lane_steps(self, operand: int, element: str = "i64") -> Value:
        stride = self.extents[0].like(self.strides[operand][self.vector_axis])
        steps = stride.convert("trunc", element).splat(self.lanes)
        return steps * self.code.vector(element, range(self.lanes))

    def _lane_offsets(self, operand: int, by: Value | None) -> Value:
        if by is not None and not self.form.patterns[operand][self.vector_axis]:
            return by
        return self._lane_steps(operand) if by is None else self._lane_steps(operand) + by

    def _count(self, step: Lanes) -> Value:
        return step.remaining.at_most(self.lanes).convert("trunc", "i32")

    def _mask(self, step: Lanes) -> Value:
        return self.code.vector("i32", range(self.lanes)) < self._count(step).splat(self.lanes)

    def _access(
        self,
        operand: int,
        step: Lanes,
        mask: Value | None,
        value: Value | None = None,
        by: Value | None = None,
    ) -> Value:
        """Load a vector, or store `value`, each lane moved `by` bytes. No `mask` takes all."""
        code, address = self.code, self.bases[operand].offset(step.offsets[operand])
        kind = Type(ELEMENTS[self.body.operands[operand] or ""], self.lanes)
        stored = in_memory(kind)
        dense = self.form.patterns[operand][self.vector_axis] is Stride.UNIT and by is None
        if dense and mask is None:
            if value is None:
                return from_memory(address.load(stored), kind)
            address.store(value.convert("zext", stored))
            return value
        address = address if dense else address.offset(self._lane_offsets(operand, by))
        where = [address, code.constant(I32, 1), mask or code.constant(kind.of("i1"), 1)]
        suffix = f"{stored.suffix}.{address.type.suffix}"
        if value is None:
            name = f"llvm.masked.{'load' if dense else 'gather'}.{suffix}"
            return from_memory(code.call(stored, name, [*where, code.constant(stored, 0)]), kind)
        name = f"llvm.masked.{'store' if dense else 'scatter'}.{suffix}"
        return code.call(VOID, name, [value.convert("zext", stored), *where])

    def _whole_or_part(
        self, step: Lanes, access: Callable[[Value | None], list[Value]]
    ) -> list[Value]:
        """Only the accesses are written twice, so the arithmetic is compiled once."""
        if step.whole is not None:
            return access(None if step.whole else self._mask(step))
        whole = step.remaining >= self.lanes
        return self.code.choose(whole, lambda: access(None), lambda: access(self._mask(step)))

    def load_vectors(self, operands: dict[int, int], step: Lanes) -> Known:
        """Load each instruction's value from its operand."""

        wanted = set(operands.values())
        bundles = [each for each in self.form.bundles if not wanted.isdisjoint(each.operands)]
        alone = sorted(wanted.difference(*[each.operands for each in bundles]))

        def load(mask: Value | None) -> list[Value]:
            wide = [each.load(*self._bundle_access(each, step, mask)) for each in bundles]
            return wide + [self._access(operand, step, mask) for operand in alone]

        values = self._whole_or_part(step, load) if operands else []
        loaded = dict(zip(alone, values[len(bundles) :], strict=True))
        for bundle, wide in zip(bundles, values, strict=False):
            loaded |= bundle.taken_apart(wide, self.lanes)
        return {at: loaded[operand] for at, operand in operands.items()}

    def _bundle_access(
        self, bundle: Bundle, step: Lanes, mask: Value | None
    ) -> tuple[Value, Type, Value | None]:
        first = bundle.operands[0]
        kind = Type(ELEMENTS[self.body.operands[first] or ""], self.lanes)
        return self.bases[first].offset(step.offsets[first]), kind, mask and self._count(step)

    def _store(self, operand: int, at: int, known: Known, step: Lanes, mask: Value | None) -> None:
        (by, adds), value = self.body.written(at), known[at]
        if by is not None and (
            by in self.varying or not self.form.patterns[operand][self.vector_axis]
        ):
            # Lanes may share an address, so they take turns.
            places = self._lane_offsets(operand, known[by])
            start = self.bases[operand].offset(step.offsets[operand])
            for place, term in each_lane(mask and self._count(step), places, value):
                store_scalar(start.offset(place), term, adds=adds)
            return
        if by is not None:
            step = step._replace(offsets=moved(step.offsets, operand, known[by]))
        self._access(
            operand, step, mask, self._access(operand, step, mask) + value if adds else value
        )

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


def in_memory(kind: Type) -> Type:
    return kind.of("i8") if kind.element == "i1" else kind


def from_memory(value: Value, kind: Type) -> Value:
    return value.compare("ne", 0) if kind.element == "i1" else value


def moved(offsets: list[Value], operand: int, by: Value) -> list[Value]:
    """Add to one operand's offset a distance that is the same in every lane."""
    return [x + by.lane(0) if at == operand else x for at, x in enumerate(offsets)]


def store_scalar(address: Value, value: Value, *, adds: bool) -> None:
    """Write one number, or add it to what is there."""
    value = value.convert("zext", in_memory(value.type))
    address.store(address.load(value.type) + value if adds else value)


def each_lane(count: Value | None, *vectors: Value) -> Iterator[list[Value]]:
    """Yield the first `count` lanes of the vectors in a loop, or without one all their lanes."""
    code = vectors[0].code
    if count is None:
        yield from ([x.lane(at) for x in vectors] for at in range(vectors[0].type.lanes))
        return
    with code.loop(0, count) as lane:
        yield [
            code.emit(Type(x.type.element), f"extractelement {x}, {lane.index}") for x in vectors
        ]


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
