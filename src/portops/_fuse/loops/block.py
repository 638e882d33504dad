"""Write the code of one traced function into a routine."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from portops._core.dtypes import Spec
from portops._core.plan import quiet
from portops._fuse.layout import GroupLayout, Layout, dense_strides, view_layout
from portops._fuse.loops import lanes, short_rows
from portops._fuse.loops.frames import Number
from portops._fuse.loops.lanes import Small
from portops._fuse.loops.memory import Cell, Ref
from portops._fuse.loops.preparation import BodyLowering, Inline, steps_for
from portops._fuse.loops.routine import Array, Routine, Writer
from portops._fuse.schedule import Group
from portops._graph.graph import INLINE, NUMBERS, VIEWS, Application, Kind, Node, viewed
from portops._graph.windows import window_strides, window_view
from portops._traced.function import TracedFunction

#: Gives an op's writer, and the positions of the arguments whose cells that takes over.
Writers = Callable[[Any], tuple[Writer, Sequence[int]]]


def _arguments(application: Application, inputs: Sequence[Node]) -> list[Any]:
    unread = iter(inputs)
    return [next(unread) if each is Node else each for each in application.arguments]


class Block:
    """A function's code. It owns the inputs that come with a cell, and frees each when it can."""

    def __init__(
        self,
        code: Routine,
        writers: Writers,
        function: TracedFunction,
        inputs: Sequence[Any],
        destinations: Mapping[int, Ref] | None = None,
    ) -> None:
        """The outputs at the positions of `destinations` are written there."""
        self._code, self._writers, lowering = code, writers, BodyLowering(code)
        self._known: dict[Node, Any] = {}
        #: The cells to free after the last read of each node, or of a view of it.
        self._cells: dict[Node, list[Cell]] = defaultdict(list)
        #: The cell that each node fills, until another takes it over.
        self._whole: dict[Node, Cell] = {}
        given = [self._input(lowering, each) for each in inputs]
        self._outputs = list(quiet(lowering.lower)(function, given))
        wanted = {self._outputs[at]: ref for at, ref in (destinations or {}).items()}
        self._destinations = {node: ref for node, ref in wanted.items() if not code.is_small(node)}
        self._run(*steps_for(code, self._outputs, self._overwritten))
        for at, destination in (destinations or {}).items():
            code.put(self._operand(self._outputs[at]), destination)

    def _input(self, lowering: BodyLowering, operand: Any) -> Node:
        if type(operand) is Number:
            node = lowering.graph.new(Kind.HOST, (), None, (), np.dtype(float))
        else:
            strides = getattr(operand, "strides", None) or dense_strides(operand.shape, 1)
            node = lowering.graph.new(Kind.INPUT, (), ("", strides), operand.shape, operand.dtype)
        self._keep(node, operand)
        return node

    def _keep(self, node: Node, operand: Any) -> None:
        if type(operand) is Ref and operand.cell:
            self._cells[viewed(node)].append(operand.cell)
            self._whole[node] = operand.cell
            operand = operand._replace(cell=None)
        self._known[node] = operand

    def _overwritten(self, node: Node) -> list[Node]:
        _, inputs, call = node.attr if type(node.attr) is Inline else (None, node.inputs, node.attr)
        args = _arguments(call.application, inputs)
        taken = [args[at] for at in self._writers(call.op)[1]]
        return [x for x in taken if isinstance(x, Node) and not self._code.is_small(x)]

    def _run(self, nodes: list[Node], steps: list[Group | Node]) -> None:
        code, self._last_read = self._code, dict.fromkeys(map(viewed, self._outputs), len(steps))
        for position, step in reversed(list(enumerate(steps))):
            for source in step.reads if isinstance(step, Group) else step.attr.inputs:
                self._last_read.setdefault(viewed(source), position)
        results: dict[Node, dict[int, Node]] = defaultdict(dict)
        for node in nodes:
            if node.kind is Kind.RESULT:
                results[node.inputs[0]][node.attr] = node
            elif node.kind is Kind.HOST and node not in self._known:
                self._known[node] = self._calculated(node)
            elif node.kind is Kind.CAPTURED:
                self._keep(node, code.given(lambda _, array=node.attr: array, node))  # type: ignore[misc]
        anchors = {node for step in steps if isinstance(step, Group) for node in step.members}
        for position, step in enumerate(steps):
            self._free([x for x in self._cells if self._last_read.get(x, -1) < position])
            if isinstance(step, Group):
                self._launch(step, anchors)
            elif step.attr.kind is not Kind.CALL:
                self._keep(step, self._inline(step, step.attr))
            else:
                for at, out in enumerate(self._call(step.attr, position)):
                    self._keep(results[step].get(at, step), out)

    def _free(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            for cell in self._cells.pop(node):
                self._code.release(cell)

    def _calculated(self, node: Node) -> Number:
        function, arguments = node.attr.function, _arguments(node.attr, node.inputs)
        given = [self._known[each] if isinstance(each, Node) else each for each in arguments]

        def make(objects: list[Any]) -> Any:
            return function(*[objects[x.slot] if type(x) is Number else x for x in given])

        return Number(self._code.slot(make))

    def _operand(self, node: Node) -> Any:
        """Return a node's `Small`, `Ref` or `Number`."""
        if node not in self._known:
            self._keep(node, self._view(node) if node.kind in VIEWS else self._number(node))
        return self._known[node]

    def _number(self, node: Node) -> Small:
        if node.kind is Kind.LITERAL:
            return lanes.literal(self._code, node.attr, node.dtype)
        return self._code.number(self._known[node.inputs[0]], node.dtype)

    def _ref(self, node: Node) -> Ref:
        if type(operand := self._operand(node)) is Ref:
            return operand
        self._known[node] = operand._replace(home=(home := self._code.in_memory(operand)))
        return home

    def _view(self, node: Node) -> Ref:
        source = self._ref(node.inputs[0])
        if not node.size:
            return Ref.dense(source.address, node)
        if layout := view_layout(node, Layout(None, 0, source.strides)):
            return source.view(layout.offset, node.shape, layout.strides)
        copy = self._code.copy(source)
        return Ref.dense(copy.address, node, copy.cell)

    def _taken(self, node: Node) -> Any:
        """Return a node's operand, with its cell if it fills one. Nothing may read it later."""
        operand, owner = self._operand(node), viewed(node)
        if owner not in self._whole or node.size != owner.size or not operand.is_dense:
            return operand
        if operand.address is not self._known[owner].address:  # a reshape had to copy it
            return operand
        self._cells[owner].remove(cell := self._whole.pop(owner))
        return operand._replace(cell=cell)

    def _call(self, step: Inline, position: int) -> list[Any]:
        nodes, owners = (
            _arguments(step.attr.application, step.inputs),
            list(map(viewed, step.inputs)),
        )
        args = [self._operand(x) if isinstance(x, Node) else x for x in nodes]
        write, takes = self._writers(step.attr.op)
        for at in takes:
            if type(args[at]) is Ref:
                owner = viewed(nodes[at])
                if self._last_read[owner] == position and owners.count(owner) == 1:
                    args[at] = self._taken(nodes[at])
        if (outs := write(self._code, step.attr, args)) is None:
            outs = self._code.call_library(step.attr, args)
            self._code.left_to_python.add(step.attr.name)
            for cell in [x.cell for x in args if type(x) is Ref and x.cell]:
                self._code.release(cell)
        return outs

    def _inline(self, node: Node, step: Inline) -> Array:
        code, spec, operands = (
            self._code,
            Spec(node.shape, node.dtype),
            list(map(self._operand, step.inputs)),
        )
        if step.kind is Kind.INDEX:
            return Small(lanes.counting(code, spec), *spec)
        if step.kind is Kind.MAP:
            return Small(lanes.mapped(step.attr, spec, operands), *spec)
        (x,) = operands
        if step.kind is Kind.REDUCE:
            return Small(lanes.reduced(step.attr[0], x, step.attr[1]), *spec)
        if step.kind is Kind.WINDOWS and type(x) is Ref:
            windows = x.view(0, node.shape, window_strides(x.strides, step.attr))
            return code.settled(windows, stays=False)
        if step.kind is Kind.WINDOWS:
            return Small(lanes.pick(x.value, window_view("numpy", x.lanes, step.attr)), *spec)
        if type(x) is Ref:
            part = x.sliced(step.attr)
            return code.settled(part, stays=False) if code.is_small(part) else code.copy(part)
        if step.kind is Kind.SLICE:
            return Small(lanes.pick(x.value, x.lanes[np.ix_(*step.attr)]), *spec)
        if step.kind is Kind.AXES:
            grid = np.indices(node.shape)
            picks = x.lanes[tuple([0 if axis is None else grid[axis] for axis in step.attr])]
            return Small(lanes.pick(x.value, np.broadcast_to(picks, node.shape)), *spec)
        home = Ref.dense(x.home.address, spec) if x.home and x.home.is_dense else None
        return Small(x.value, *spec, home)

    def _launch(self, group: Group, anchors: set[Node]) -> None:
        code, stored = self._code, [node for node in group.members if node in self._last_read]
        stored = [node for node in stored if node.kind not in NUMBERS]
        if not stored:
            return
        layout = GroupLayout(
            group,
            stored,
            lambda node: node in anchors or node.kind not in INLINE,
            lambda node: Layout(node, 0, self._ref(node).strides),
        )
        arrays, outs = list(map(self._ref, layout.arrays)), []
        for node, order in layout.axis_orders.items():
            strides = dense_strides(node.shape, node.dtype.itemsize, order)
            ref = self._destinations.get(node)
            outs.append(
                ref if ref and ref.strides == strides else code.new(node)._replace(strides=strides)
            )
        floats = [self._known[node] for node in layout.floats]
        if short_rows.has_short_rows(layout.launch):
            short_rows.write(code, layout.launch, [*arrays, *outs], floats)
        else:
            code.launch(layout.launch, [*arrays, *outs], floats)
        for node, ref in zip(stored, outs, strict=True):
            self._keep(node, code.settled(ref))

    def results(self, count: int) -> list[Array]:
        """End the block. Return its first outputs, each in registers or in a cell of its own."""
        taken = list(map(self._taken, self._outputs[:count]))
        outs = [x if type(x) is Small else self._code.owned(x) for x in taken]
        self._free(list(self._cells))
        return outs
