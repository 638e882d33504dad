"""Move operands whose elements lie a short step apart in wide accesses, and shuffle the lanes.

That serves the parts of complex numbers, coordinates, small matrices, and slices with a step or in
reverse. Gathering and scattering each lane would take several times as long.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from portops._fuse.kernel import Dim, Launch, itemsize
from portops._fuse.llvm.ir import I32, VOID, Type, Value

_LONGEST_STEP, _MOST_SKIPPED = 32, 4  # in elements; and the step for each operand that it serves


class Bundle(NamedTuple):
    """Operands that go through one array side by side, `step` elements from lane to lane."""

    step: int
    operands: tuple[int, ...]
    places: tuple[int, ...]  # how many elements each lies after the first

    def _elements(self, place: int, lanes: int) -> list[int]:
        """Return where an operand's lanes are in the wide vector."""
        return [place + at * abs(self.step) for at in range(lanes)][:: 1 if self.step > 0 else -1]

    def _span(self, lanes: int) -> int:
        return (lanes - 1) * abs(self.step) + self.places[-1] + 1

    def _start(self, address: Value, kind: Type) -> Value:
        return address.offset(min(self.step, 0) * (kind.lanes - 1) * kind.bits // 8)

    def _mask(self, count: Value, lanes: int) -> Value:
        """Return which elements of the wide vector belong to the first `count` lanes."""
        owners = [lanes] * self._span(lanes)
        for place in self.places:
            for lane, at in enumerate(self._elements(place, lanes)):
                owners[at] = lane
        return count.code.vector("i32", owners) < count.splat(len(owners))

    def load(self, address: Value, kind: Type, count: Value | None) -> Value:
        """Read so many lanes, or all, as one wide vector. `address` is the first operand's."""
        code, wide = address.code, Type(kind.element, self._span(kind.lanes))
        if count is None:
            return self._start(address, kind).load(wide)
        where = self._start(address, kind), code.constant(I32, 1), self._mask(count, kind.lanes)
        return code.call(
            wide, f"llvm.masked.load.{wide.suffix}.p0", [*where, code.constant(wide, 0)]
        )

    def taken_apart(self, wide: Value, lanes: int) -> dict[int, Value]:
        pairs = zip(self.operands, self.places, strict=True)
        return {operand: wide.shuffle(self._elements(place, lanes)) for operand, place in pairs}

    def woven(self, values: list[Value]) -> Value:
        """Return the wide vector that holds a value for each operand."""
        lanes = values[0].type.lanes
        picks = [0] * self._span(lanes)
        for number, place in enumerate(self.places):
            for lane, at in enumerate(self._elements(place, lanes)):
                picks[at] = number * lanes + lane
        while len(values) > 1:
            pairs = zip(values[::2], [*values[1::2], None], strict=False)
            values = [a.shuffle(range(2 * a.type.lanes), b) for a, b in pairs]
        return values[0].shuffle(picks)

    def store(self, wide: Value, address: Value, kind: Type, count: Value | None) -> None:
        """Write so many lanes, or all, and leave any gaps as they are."""
        code, start = address.code, self._start(address, kind)
        if count is None and len(self.places) == abs(self.step):
            start.store(wide)
            return
        mask = self._mask(count or code.constant(I32, kind.lanes), kind.lanes)
        name = f"llvm.masked.store.{wide.type.suffix}.p0"
        code.call(VOID, name, [wide, start, code.constant(I32, 1), mask])


def bundles_of(launch: Launch, vector: Dim) -> tuple[Bundle, ...]:
    """Return the bundles of a launch whose vectors run along this loop."""
    body, neighbours = launch.body, defaultdict(list)
    plain = [(x.attr, False) for x in body.instrs if x.name == "load" and not x.args]
    plain += [(x, True) for x, at in body.stores if body.written(at) == (None, False)]
    for operand, is_stored in sorted(plain, key=lambda each: launch.offsets[each[0]]):
        dtype = body.operands[operand]
        step, rest = divmod(vector.strides[operand], size := itemsize(dtype))
        if step not in (0, 1) and abs(step) <= _LONGEST_STEP and not rest and dtype != "bool":
            strides = [dim.strides[operand] for dim in (*launch.kept, *launch.reduced)]
            array = launch.owners[operand], launch.offsets[operand] % size, dtype
            key = step, size, *array, is_stored, *strides
            neighbours[key].append(operand)
    bundles = []
    for (step, size, *_), operands in neighbours.items():
        while operands:
            apart = [launch.offsets[each] - launch.offsets[operands[0]] for each in operands]
            places = tuple([each // size for each in apart if each < abs(step) * size])
            if abs(step) <= _MOST_SKIPPED * len(places):
                bundles.append(Bundle(step, tuple(operands[: len(places)]), places))
            operands = operands[len(places) :]
    return tuple(bundles)
