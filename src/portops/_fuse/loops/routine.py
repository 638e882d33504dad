"""The native function that is being written, and the memory that it will be handed.

It is ``routine(job, watch, table)``. The table points to Python's objects: the arguments, and then
what each of `makers` gives. Among them are a *workspace* for small things, and the cells' buffers.
"""

from __future__ import annotations

import ctypes
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from portops._core.plan import quiet
from portops._fuse.kernel import Launch
from portops._fuse.llvm.geometry import Geometry, arrange
from portops._fuse.llvm.instructions import cast
from portops._fuse.llvm.ir import I64, PTR, VOID, Type, Value
from portops._fuse.llvm.job import is_stopped
from portops._fuse.llvm.launcher import runtime
from portops._fuse.llvm.native import NativeCode
from portops._fuse.llvm.operands import PAYLOAD
from portops._fuse.llvm.target import Cpu
from portops._fuse.loops.frames import Callback, Number, Place, calling
from portops._fuse.loops.lanes import Small
from portops._fuse.loops.memory import Cell, Ref, transfer
from portops._graph.graph import LibraryCall
from portops._loops.bodies import Site
from portops._loops.sweeps import LARGE

Array: TypeAlias = Small | Ref
_LINE = 64


class Routine(NativeCode):
    def __init__(self, target: Cpu, site: Site, count: int) -> None:
        """Its table starts with `count` arguments."""
        super().__init__(VOID, PTR, PTR, PTR)
        self.target, self.site, self._count = target, site, count
        self._job, self.watch, self._table = self.arguments
        #: Each takes the objects before its own.
        self.makers: list[Callable[[list[Any]], Any]] = []
        #: Each launch, and the memory from which it will be read.
        self.launches: list[tuple[Geometry, ctypes.Array[Any]]] = []
        self.callbacks: list[Callback] = []
        #: The names of the ops that it has no code for.
        self.left_to_python: set[str] = set()
        #: The slots of the workspace and of the kernels' scratch memory, which the caller fills.
        self.workspace_slot, self.scratch_slot = count, count + 1
        self.workspace_size = _LINE
        self._free: dict[tuple[int, Any], list[Cell]] = defaultdict(list)
        start = self.data(self.workspace_slot).convert("ptrtoint", I64)
        self._workspace = ((start + (_LINE - 1)) & -_LINE).convert("inttoptr", PTR)
        #: The tapes' cursor, its limit, and the count of chunks in use.
        self.tapes = self.room(24)
        self.tapes.store(self.vector("i64", [0] * 3))

    # The table.

    def slot(self, make: Callable[[list[Any]], Any]) -> int:
        self.makers.append(make)
        return self._count + 1 + len(self.makers)

    def _object(self, slot: int) -> Value:
        return self._table.offset(8 * slot).load(PTR)

    def data(self, slot: int) -> Value:
        """Return the address of an array's elements."""
        return self._object(slot).offset(PAYLOAD).load(PTR)

    def _float_object(self, number: Number) -> Value:
        return self._object(self.slot(lambda objects: float(objects[number.slot])))

    def number(self, number: Number, dtype: np.dtype[Any]) -> Small:
        value = self._float_object(number).offset(PAYLOAD).load(Type("double"))
        return Small(cast(value, "float64", dtype.name), (), dtype)

    def given(self, fetch: Callable[[list[Any]], Any], spec: Any) -> Array:
        """Return an array that comes from Python at each call, in the byte order of `spec`."""
        dtype = spec.dtype
        slot = self.slot(lambda objects: np.ascontiguousarray(fetch(objects), dtype))
        return self.settled(Ref.dense(self.data(slot), spec))

    # Memory.

    def is_small(self, spec: Any) -> bool:
        """Tell whether such an array is held in registers."""
        return 0 < math.prod(spec.shape) <= LARGE and self.target.takes(spec.dtype)

    def room(self, size: int) -> Value:
        """Return so many bytes of the workspace."""
        alignment = _LINE if size >= _LINE // 2 else 8
        start = self.workspace_size - _LINE
        start += -start % alignment
        self.workspace_size = start + size + _LINE
        return self._workspace.offset(start)

    def new(self, spec: Any) -> Ref:
        """Return memory for an array."""
        if self.is_small(spec):
            return Ref.dense(self.room(math.prod(spec.shape) * spec.dtype.itemsize), spec)
        return self.in_cell(self.cell(spec), spec)

    def cell(self, spec: Any) -> Cell:
        """Return a cell that nothing is using."""
        shape, dtype = spec.shape, spec.dtype
        if free := self._free[math.prod(shape), dtype]:
            return free.pop()
        allocate = self.target.allocator(shape)
        return Cell(self.slot(lambda _: allocate(shape, dtype)), math.prod(shape), dtype)

    def in_cell(self, cell: Cell, spec: Any) -> Ref:
        return Ref.dense(self.data(cell.slot), spec, cell)

    def release(self, cell: Cell) -> None:
        self._free[cell[1:]].append(cell)

    def reclaim(self, cell: Cell) -> None:
        if cell in self._free[cell[1:]]:
            self._free[cell[1:]].remove(cell)

    def move(self, sources: Sequence[Cell], targets: Sequence[Cell]) -> None:
        """Hand buffers from some cells to others, by exchanges. The two sets may overlap."""
        waiting = list(sources)
        for target in targets:
            if (source := waiting.pop(0)) == target:
                continue
            first, second = self._object(source.slot), self._object(target.slot)
            self._table.offset(8 * target.slot).store(first)
            self._table.offset(8 * source.slot).store(second)
            if target in waiting:
                waiting[waiting.index(target)] = source
            else:
                self.reclaim(target)
                self.release(source)

    def settled(self, ref: Ref, *, stays: bool = True) -> Array:
        """Load an array if it is small. One that `stays` will not be overwritten while in use."""
        if not self.is_small(ref):
            return ref
        return Small(ref.load(), ref.shape, ref.dtype, ref if stays else None)

    def in_memory(self, array: Array) -> Ref:
        return array if isinstance(array, Ref) else array.home or self.copy(array)

    def put(self, array: Array, target: Ref) -> None:
        """Write an array, which is broadcast, to memory."""
        if isinstance(array, Small) and self.is_small(target):
            target.store(array.spread(target.shape))
        elif array[0] is not target.address:
            transfer(self.watch, self.in_memory(array), target)

    def copy(self, array: Array) -> Ref:
        self.put(array, copy := self.new(array))
        return copy

    def owned(self, array: Array) -> Ref:
        """Return the array in memory that may be overwritten."""
        return array if isinstance(array, Ref) and array.cell else self.copy(array)

    # Calls.

    def _pointers(self, pointers: Sequence[Value]) -> Value:
        start = self.room(8 * len(pointers))
        for at, pointer in enumerate(pointers):
            start.offset(8 * at).store(pointer)
        return start

    def _call_or_leave(self, name: str, *arguments: Value) -> None:
        self.call(VOID, self.constant(PTR, runtime()[1][name]), [self._job, *arguments])
        with self.only_if(is_stopped(self, self._job), rare=True):
            self.leave()

    def call_back(self, callback: Callback, address: Value) -> None:
        self.callbacks.append(callback)
        self._call_or_leave("call_back", self.constant(PTR, id(callback)), address)

    def call_library(
        self, call: LibraryCall, args: Sequence[Any], results: Sequence[Ref] = ()
    ) -> list[Any]:
        """Have Python run an op, and fill `results` or else new memory."""
        args = [self.in_memory(x) if type(x) is Small else x for x in args]
        results = results or list(map(self.new, call.results))
        given = [Place(*x[1:4]) if type(x) is Ref else x for x in args]
        places, function = [Place(*x[1:4]) for x in results], quiet(call.application.function)
        addresses = [x.address for x in (*args, *results) if type(x) is Ref]
        callback = calling(function, given, places, copies=not call.op.builtin)
        self.call_back(callback, self._pointers(addresses))
        return list(map(self.settled, results))

    def unless(
        self, doubt: Value, values: Sequence[Value], call: LibraryCall, args: Sequence[Any]
    ) -> list[Any]:
        """Return `values` as an op's small results, or if there is `doubt`, the library's."""
        values = self.choose(
            doubt ^ 1, lambda: values, lambda: [x.value for x in self.call_library(call, args)]
        )
        return [Small(value, *spec) for value, spec in zip(values, call.results, strict=True)]

    def launch(self, launch: Launch, arrays: Sequence[Ref], floats: Sequence[Number]) -> None:
        geometry = arrange(launch, self.processor)
        packed = ctypes.create_string_buffer(len(geometry.packed(0)))
        self.launches.append((geometry, packed))
        # A kernel reads nothing of an array object but the address of its elements.
        addresses = self._pointers([each.address for each in arrays])
        objects = [addresses.offset(8 * at - PAYLOAD) for at in range(len(arrays))]
        objects += map(self._float_object, floats)
        scratch = self.data(self.scratch_slot) if geometry.scratch else self.constant(PTR, 0)
        arguments = self.watch, self.shared(packed), self._pointers(objects), scratch
        self._call_or_leave("run_kernel", *arguments)


#: Writes an op's code, given its arguments. It returns the results, or None to have Python run it.
Writer: TypeAlias = Callable[[Routine, LibraryCall, list[Any]], list[Any] | None]
