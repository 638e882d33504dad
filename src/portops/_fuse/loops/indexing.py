"""Write the ops that read or change parts of an array. A large one is changed where it lies."""

from __future__ import annotations

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from portops._core.shapes import replaced
from portops._fuse.llvm.instructions import cast
from portops._fuse.llvm.ir import I64, Value
from portops._fuse.llvm.render import spend
from portops._fuse.loops.lanes import Small, any_true, joined, lanes_of, pick, placed, type_of
from portops._fuse.loops.memory import Ref, each_point, transfer
from portops._fuse.loops.routine import Array, Routine, Writer
from portops._graph.graph import LibraryCall, is_half
from portops._loops.sweeps import LARGE, size_of


def _from_front(index: Value, dtype: np.dtype[Any], size: int) -> tuple[Value, Value]:
    """Also tell whether any is out of range."""
    index = cast(index, dtype.name, "int64")
    index = (index < 0).select(index + size, index) if dtype.kind == "i" else index
    return index, any_true(index.compare("uge", size))


def _check_index(code: Routine, call: LibraryCall, args: list[Any]) -> list[Any] | None:
    """Write `_ravel` for one axis. The library is called only to raise its error."""
    sizes, index, *others = args
    if others or not (size_of(index) and code.target.takes(index.dtype)):
        return None
    if type(index) is Small:
        value, is_outside = _from_front(index.value, index.dtype, *sizes)
        with code.only_if(is_outside, rare=True):
            code.call_library(call, args)
            code.leave()
        return [Small(value, *call.results[0])]
    out = code.new(call.results[0])
    with each_point(code, index.shape) as point:
        value, is_outside = _from_front(index.at(0, *point).load(), index.dtype, *sizes)
        with code.only_if(is_outside, rare=True):
            code.call_library(call, args, [out])
            code.leave()
        out.at(0, *point).store(value)
    return [out]


def _each_index(code: Routine, x: Ref, index: Array, picked: Ref, axis: int, move: Any) -> None:
    """Write ``move(part of x, part of picked)`` for each index."""
    listed = None if size_of(index) == 1 else code.in_memory(index)
    with each_point(code, index.shape) as point:
        at = listed.at(0, *point).load() if listed else index[0]
        move(x.at(axis, at), picked.at(axis, *point))
    if size_of(index) > LARGE:
        spend(code.watch, code.constant(I64, size_of(picked)))


def _gather(code: Routine, call: LibraryCall, args: list[Any]) -> list[Any] | None:
    (x, index, axis), (spec,) = args, call.results
    if not (size_of(spec) and size_of(x)):
        return None
    if size_of(index) == 1 and code.is_small(spec):
        return [Small(code.in_memory(x).at(axis, index.value).load(), *spec)]
    out = code.new(spec)
    _each_index(code, code.in_memory(x), index, out, axis, partial(transfer, code.watch))
    return [code.settled(out)]


def _can_add(code: Routine, index: Array, out: Any, axis: int) -> bool:
    """Leave to the library, which has wider totals, what may be long sums of narrow floats."""
    dtype, count = out.dtype, size_of(index)
    if dtype.kind == "b" or is_half(dtype) or not code.target.takes(dtype):
        return False
    return dtype != np.float32 or count <= max(LARGE, out.shape[axis])


def _update(code: Routine, call: LibraryCall, args: list[Any], *, adds: bool) -> list[Any] | None:
    x, index, value, axis = args
    if not (size_of(x) and size_of(index)) or (adds and not _can_add(code, index, x, axis)):
        return None
    if type(x) is Small and size_of(index) == 1:
        along = np.indices(x.shape)[axis].ravel().tolist()
        is_hit = pick(code.vector("i64", along), x.lanes).equals(
            pick(index.value, [0] * len(along))
        )
        new = value._replace(shape=replaced(x.shape, axis, 1, (1,))).spread(x.shape)
        return [Small(is_hit.select(x.value + new if adds else new, x.value), x.shape, x.dtype)]
    out = code.owned(x)

    def move(part: Ref, new: Ref) -> None:
        transfer(code.watch, new, part, adds=adds)

    _each_index(code, out, index, code.in_memory(value), axis, move)
    return [code.settled(out)]


def _zeros(code: Routine, spec: Any) -> Array:
    if code.is_small(spec):
        return Small(code.constant(type_of(spec), 0), *spec)
    zero = Ref(code.room(spec.dtype.itemsize), (), spec.dtype, ())
    zero.address.store(code.vector("i8", [0] * spec.dtype.itemsize))
    code.put(zero, out := code.new(spec))
    return out


def _ungather(code: Routine, call: LibraryCall, args: list[Any]) -> list[Any] | None:
    (value, index, axis, _), (spec,) = args, call.results
    if not (size_of(spec) and size_of(index) and _can_add(code, index, spec, axis)):
        return None
    return _update(code, call, [_zeros(code, spec), index, value, axis], adds=True)


def _set_slice(code: Routine, call: LibraryCall, args: list[Any]) -> list[Any]:
    x, value, ranges = args
    shape = tuple(map(len, ranges))
    if type(x) is Small:
        if 0 in shape:
            return [x]
        lanes = x.lanes[np.ix_(*ranges)]
        return [Small(placed(x.value, value.spread(shape), lanes), x.shape, x.dtype)]
    out = code.owned(x)
    code.put(value, out.sliced(ranges))
    return [out]


def _unslice(code: Routine, call: LibraryCall, args: list[Any]) -> list[Any]:
    return _set_slice(code, call, [_zeros(code, call.results[0]), *args[:2]])


def _concat(code: Routine, call: LibraryCall, args: list[Any]) -> list[Any]:
    (axis, bounds, *pieces), (spec,) = args, call.results
    whole = tuple(map(range, spec.shape))
    spans = [(*whole[:axis], range(*each), *whole[axis + 1 :]) for each in pairwise(bounds)]
    filled = [pair for pair in zip(pieces, spans, strict=True) if size_of(pair[0])]
    if code.is_small(spec):
        places = [lanes_of(spec.shape)[np.ix_(*span)] for _, span in filled]
        return [Small(joined([piece.value for piece, _ in filled], places), *spec)]
    out = code.new(spec)
    for piece, span in filled:
        code.put(piece, out.sliced(span))
    return [out]


#: By the op's name.
WRITERS: dict[str, Writer] = {
    "_ravel": _check_index,
    "_gather": _gather,
    "_ungather": _ungather,
    "_scatter": partial(_update, adds=False),
    "_add_at": partial(_update, adds=True),
    "_set_slice": _set_slice,
    "_unslice": _unslice,
    "_concat": _concat,
}
#: The ops that overwrite their first argument, if they are given its cell.
IN_PLACE = ("_scatter", "_add_at", "_set_slice")
