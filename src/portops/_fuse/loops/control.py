"""Write loops, branches and pullbacks, and choose the writer of every other op.

A *tape* is the address of its last record, or 0. Each starts with the address of the one before.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from portops._fuse.llvm.ir import I64, PTR, Type, Value
from portops._fuse.llvm.render import spend
from portops._fuse.loops import indexing, matrices
from portops._fuse.loops.block import Block
from portops._fuse.loops.frames import extending_tape, failing
from portops._fuse.loops.lanes import Small
from portops._fuse.loops.memory import Cell, Ref
from portops._fuse.loops.preparation import builtin_name
from portops._fuse.loops.products import product
from portops._fuse.loops.routine import Array, Routine, Writer
from portops._fuse.loops.whole import Whole
from portops._graph.graph import LibraryCall
from portops._loops.branch import Branch
from portops._loops.loop import Loop
from portops._loops.pull import Pull
from portops._loops.sweeps import size_of

_STEPS_BETWEEN_COUNTS = 2**10
_BUILTIN = indexing.WRITERS | matrices.WRITERS | {"matmul": product, "chain_matmul": product}


def writer_of(op: Any) -> tuple[Writer, Sequence[int]]:
    """Serve as `block.Writers`."""
    if isinstance(op, Loop):
        return _loop, range(op.constants, op.constants + op.carries)
    if type(op) in _OTHERS:
        return _OTHERS[type(op)], range(len(op.arguments))
    name = builtin_name(op) or ""
    return _BUILTIN.get(name, lambda *_: None), range(name in indexing.IN_PLACE)


def _values(arrays: Sequence[Any]) -> list[Value]:
    return [each.value for each in arrays if type(each) is Small]


def _cells(arrays: Sequence[Any]) -> list[Cell]:
    return [each.cell for each in arrays if type(each) is Ref and each.cell]


def _arrays(
    code: Routine, specs: Sequence[Any], values: Sequence[Value], cells: Sequence[Cell]
) -> list[Array]:
    """Undo `_values` and `_cells`."""
    small, large = iter(values), iter(cells)
    return [
        Small(next(small), x.shape, x.dtype) if code.is_small(x) else code.in_cell(next(large), x)
        for x in specs
    ]


def _is_across_memory(x: Any) -> bool:
    """Tell whether an array is transposed, and so worth laying out before a loop reads it."""
    return (
        type(x) is Ref
        and len(x.shape) > 1
        and all(x.strides)
        and x.strides[-2] == x.dtype.itemsize < x.strides[-1]
    )


def _fields(specs: Sequence[Any]) -> list[int]:
    """Return where each array of a record starts, and then the record's size."""
    starts = [8]
    for spec in specs:
        size = size_of(spec) * spec.dtype.itemsize
        starts.append(starts[-1] + size + -size % 8)
    return starts


def _record(tape: Value, specs: Sequence[Any]) -> list[Ref]:
    start = tape.convert("inttoptr", PTR)
    return [Ref.dense(start.offset(at), x) for at, x in zip(_fields(specs), specs, strict=False)]


def _push(code: Routine, tape: Value, specs: Sequence[Any]) -> Value:
    """Add a record for such arrays."""
    cursor, limit, size = code.tapes, code.tapes.offset(8), _fields(specs)[-1]
    with code.only_if(cursor.load(I64) + size > limit.load(I64), rare=True):
        code.call_back(extending_tape(code.target.allocator((2**20,)), size), cursor)
    cursor.store((record := cursor.load(I64)) + size)
    record.convert("inttoptr", PTR).store(tape)
    return record


def _loop(code: Routine, call: LibraryCall, args: list[Any]) -> list[Any]:
    op, form, zero = call.op, call.op.form, code.constant(I64, 0)
    constants, carries, xs, tapes = op.grouped(args)
    constants = [code.copy(x) if _is_across_memory(x) else x for x in constants]
    copies, constants = (
        _cells(constants),
        [x._replace(cell=None) if type(x) is Ref else x for x in constants],
    )
    cells = _cells([x if type(x) is Small else code.owned(x) for x in carries])
    xs, ys = list(map(code.in_memory, xs)), list(map(code.new, op.results[op.carries :][: op.ys]))
    pushed, popped = op.body.outputs[op.carries + op.ys :], op.grouped(op.body.inputs)[-1]

    def is_going(carried: list[Value]) -> Value:
        return carried[2] if form.is_tested else carried[0].compare("ne", 0)

    first, start = [*(_values(tapes) or [zero]), zero, *_values(carries)], code.length
    going = is_going if form.length is None else None
    with code.loop(0, zero.like(form.length or 0), 1, first, going) as step:
        unread, written, *values = step.carried
        if form.max_steps is not None:
            with code.only_if(step.index.equals(min(form.max_steps, 2**62)), rare=True):
                code.call_back(failing(form.failure), code.tapes)
        at = (form.length or 0) - 1 - step.index if form.reverse else step.index
        given = [code.settled(x) for x in (*[x.at(0, at) for x in xs], *_record(unread, popped))]
        unread = unread.convert("inttoptr", PTR).load(I64) if tapes else unread
        written = written if form.pushes is None else _push(code, written, pushed)
        places = [*[y.at(0, at) for y in ys], *_record(written, pushed)]
        inputs = [*constants, *_arrays(code, carries, values, cells), *given]
        block = Block(code, writer_of, op.body, inputs, dict(enumerate(places, op.carries)))
        outs = block.results(op.carries)
        code.move(_cells(outs), cells)
        step.carried, cost = [unread, written, *_values(outs)], code.length - start
        with code.only_if(((step.index + 1) % _STEPS_BETWEEN_COUNTS).equals(0), rare=True):
            spend(code.watch, zero.like(_STEPS_BETWEEN_COUNTS * cost))
    spend(code.watch, step.index % _STEPS_BETWEEN_COUNTS * cost)
    for cell in copies:
        code.release(cell)
    _, written, *values = step.carried
    tape = [Small(written, *op.results[-1])] if form.pushes is not None else []
    return [*_arrays(code, carries, values, cells), *map(code.settled, ys), *tape]


def _branch(code: Routine, call: LibraryCall, args: list[Any]) -> list[Any]:
    op, (test, *operands) = call.op, args
    cells = [code.cell(spec) for spec in op.results if not code.is_small(spec)]

    def arm(at: int) -> list[Value]:
        for cell in _cells(operands):  # the other arm has freed them
            code.reclaim(cell)
        outs = Block(code, writer_of, op.functions[at], operands).results(len(op.results))
        code.move(_cells(outs), cells)
        return _values(outs)

    values = code.choose(test.value, lambda: arm(0), lambda: arm(1), evenly=True)
    return _arrays(code, op.results, values, cells)


def _pull(code: Routine, call: LibraryCall, args: list[Any]) -> list[Any]:
    body, before = call.op.sweeping, code.tapes.load(Type("i64", 3))
    captured = [code.given(lambda _, array=x: array, x) for x in body.captured]  # type: ignore[misc]
    outs = Block(code, writer_of, body.function, [*captured, *args]).results(len(call.results))
    code.tapes.store(before)  # no tape outlasts it
    return outs


def _whole(code: Routine, call: LibraryCall, args: list[Any]) -> list[Any]:
    return Block(code, writer_of, call.op.functions[0], args).results(len(call.results))


_OTHERS: dict[type, Writer] = {Branch: _branch, Pull: _pull, Whole: _whole}
