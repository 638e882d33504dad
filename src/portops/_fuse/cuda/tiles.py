"""Choose the tiles in which a kernel works when its operands disagree about the fastest axis.

A *tile* is a box with a power of two along each axis, and one pack for each thread of a block. An
element's number within it has a field of bits for each axis. A *staged* operand is read with those
fields in the order of its own memory, and passes through shared memory to the threads that need it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from portops._fuse.kernel import Launch, itemsize

MAX_WIDTH = 4  # of a pack, which makes a square tile 32 by 32
_SECTOR = 32  # bytes: the least that the GPU fetches
_SHARED_WORDS = 10  # for each element of a tile: as many as fit in a block's 48 KB

Axes = tuple[int, ...]


class Tiling:
    """What a launch would stage. If that is nothing, it needs no tiles."""

    def __init__(self, launch: Launch) -> None:
        self._launch, self._dims = launch, (*launch.kept, *launch.reduced)
        kept = range(len(launch.kept))[::-1]
        reduced = range(len(launch.kept), len(self._dims))[::-1]
        #: The axes as the threads of a block count through them, fastest first.
        self._by_thread = (*reduced, *kept) if launch.along_rows else (*kept, *reduced)
        # A tile grows along reduced axes before kept ones, which are what blocks share out.
        self._by_need = tuple(dict.fromkeys((self._by_thread[0], *reduced, *kept)))
        #: The loads that are staged, by position, and their operands.
        self.staged: dict[int, int] = {}
        words = 0
        for at, instr in enumerate(launch.body.instrs):
            if instr.name == "load" and self._disagrees(instr.attr) and not launch.body.carries:
                words += -(-self._itemsize(instr.attr) // 4)
                self.staged |= {at: instr.attr} if words <= _SHARED_WORDS else {}

    def _itemsize(self, operand: int) -> int:
        return itemsize(self._launch.body.operands[operand])

    def _in_memory(self, operand: int) -> Axes:
        """Return the axes along which an operand moves, fastest first."""
        moving = [axis for axis in self._by_thread if self._dims[axis].strides[operand]]
        return tuple(sorted(moving, key=lambda axis: abs(self._dims[axis].strides[operand])))

    def _disagrees(self, operand: int) -> bool:
        """Tell whether threads would leave a sector of the operand before they had used it up."""
        own, run = self._in_memory(operand), self._itemsize(operand)
        if self._launch.reduced:  # what is read once for each result counts for little
            is_inner = max(own, default=0) >= len(self._launch.kept)
            return is_inner and self._by_thread[0] in own[1:]
        for mine, theirs in zip(own, self._by_thread, strict=False):
            if mine != theirs:
                return theirs in own
            if (run := run * self._dims[mine].extent) >= _SECTOR:
                break
        return False

    def _run(self, order: Axes, bits: Counter[int]) -> tuple[int, int | None]:
        """Return the elements that a tile holds in a row along `order`, and the axis to add to."""
        run = 1
        for axis in order:
            if 1 << bits[axis] < self._dims[axis].extent:
                return run << bits[axis], axis
            run *= self._dims[axis].extent
        return run, None

    def _bits(self, threads: int, width: int) -> Counter[int]:
        """Shape a tile: double it each time for the operand with the fewest bytes in a row."""
        stores = [self._itemsize(operand) for operand, _ in self._launch.body.stores]
        readers = [(self._in_memory(x), self._itemsize(x)) for x in self.staged.values()]
        direct = max(size for _, size in readers) if self._launch.reduced else min(stores)
        # The chunks of a reduction belong to different blocks.
        axes = tuple([axis for axis in self._by_need if axis or self._launch.split is None])
        readers.append((axes, direct))
        bits = Counter({axes[0]: width.bit_length() - 1})
        while 1 << bits.total() < threads * width:
            runs = [(*self._run(order, bits), size) for order, size in readers]
            wishes = [(run * size, axis) for run, axis, size in runs if axis is not None]
            bits[min(wishes, key=lambda wish: wish[0], default=(0, axes[0]))[1]] += 1
        return bits

    def numbers(self, threads: int, width: int) -> tuple[list[int], dict[str, int]]:
        """Return a tile's bits along each axis, and the numbers that tell a kernel its shape."""
        bits = self._bits(threads, width)
        numbers = _places("place", self._by_thread, bits)
        for at, operand in self.staged.items():
            numbers |= _places(f"v{at}_place", (*self._in_memory(operand), *self._by_thread), bits)
        listed = [bits[axis] for axis in range(len(self._dims))]
        return listed, {f"bits{axis}": each for axis, each in enumerate(listed)} | numbers


def _places(name: str, order: Iterable[int], bits: Counter[int]) -> dict[str, int]:
    """Return where each axis has its field in an element's number, if they run in this order."""
    places, place = {}, 0
    for axis in dict.fromkeys(order):
        places[axis], place = place, place + bits[axis]
    return {f"{name}{axis}": places[axis] for axis in sorted(places)}
