"""A CPU kernel's arguments, and its ways of reading and writing its operands.

A kernel is ``kernel(numbers, objects, begin, end, scratch, watch)``. It does the items from `begin`
to `end`: rows, or tiles of columns. `numbers` are `Geometry.numbers`, and `objects` are the Python
arrays and floats themselves, so that a launch converts nothing. The last two are the running
thread's own: memory for values that must wait, and what `spend` keeps count in.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from portops._fuse.kernel import (
    READS,
    REDUCTIONS,
    Body,
    Stride,
    itemsize,
)
from portops._fuse.llvm.bundles import Bundle
from portops._fuse.llvm.instructions import ELEMENTS
from portops._fuse.llvm.ir import I32, I64, PTR, VOID, Function, Processor, Type, Value

# Both an ndarray's data pointer and a float's value come right after the object's header.
PAYLOAD = object.__basicsize__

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
    overlaps: bool  # whether a row's last vector steps back, and so needs no mask
    bundles: tuple[Bundle, ...]


class Lanes(NamedTuple):
    """One step of a vector loop."""

    offsets: list[Value]  # of each operand's first lane
    remaining: Value  # how many elements are left, which may be fewer than the lanes
    whole: bool | None = None  # whether they fill the lanes, if that is known


class Operands:
    """Writes the code that finds a kernel's operands, and moves their elements."""

    def __init__(self, form: Form, processor: Processor) -> None:
        self.form, self.body, self.lanes = form, form.body, form.lanes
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

    def _scalar(self, address: Value, kind: Type) -> Value:
        return from_memory(address.load(in_memory(Type(kind.element))), kind).splat(self.lanes)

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
