"""A schedule as one straight-line Python function, which allocates, launches and frees."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple

from portops._core.backend import Backend
from portops._core.dtypes import Array, Shape
from portops._core.plan import Run, quiet
from portops._core.results import finish
from portops._core.shapes import inverse_order
from portops._fuse.kernel import Launch, Target
from portops._fuse.layout import GroupLayout, Layout, dense_strides, view_layout
from portops._fuse.lower import Lowered
from portops._fuse.schedule import Group, schedule
from portops._graph.graph import (
    INLINE,
    VIEWS,
    Application,
    Graph,
    Kind,
    LibraryCall,
    Node,
    is_host,
    live_nodes,
    overlaps,
    rearranged,
    viewed,
)
from portops._graph.placing import placed
from portops._graph.unrolling import unrolled
from portops._graph.windows import window_view
from portops._primitives.arrays.views import as_slices


class _Line(NamedTuple):
    """``name = expression``, which uses the variables in `reads`."""

    name: str
    expression: str
    reads: Sequence[str]


def check_result(array: Array, shape: Shape, dtype: Any) -> None:
    """Raise unless a library's result is what kernels were built to read."""
    if array.shape != shape or array.dtype != dtype:
        raise ValueError(
            f"an op returned {array.dtype} {array.shape} where its shape rule, or a run on "
            f"zeros, gave {dtype} {shape}"
        )


def _row_major(xp: Any, shape: Shape, dtype: Any, array: Array) -> Array:
    check_result(array, shape, dtype)
    return array if array.flags.c_contiguous and array.ndim else xp.asarray(array).copy(order="C")


def _may_be_borrowed(node: Node) -> bool:
    node = node.inputs[0] if node.kind is Kind.RESULT else node
    return (
        node.attr.gives_view if node.kind is Kind.CALL else node.kind in (Kind.INPUT, Kind.CAPTURED)
    )


def _owning(graph: Graph, target: Target, outputs: list[Node], shared: bool) -> list[Node]:
    """Give each output memory of its own; if `shared`, only one that later calls would share."""
    taken, owning = set(), []
    for node in outputs:
        source = viewed(node)
        made_here = not _may_be_borrowed(source) and source not in taken
        is_permuted = node.kind is Kind.AXES and source.kind in (Kind.MAP, Kind.REDUCE)
        borrowed = not made_here or rearranged(node) is not source or is_permuted
        may_share = (shared and not overlaps(node)) or is_host(node)
        if source.kind is Kind.CAPTURED or (borrowed and not may_share):
            if target.takes(node.dtype) and node.size:
                node = graph.new(Kind.MAP, (node,), "copy", node.shape, node.dtype)
            else:
                reason = f"kernels cannot hold {node.dtype}" if node.size else "an array is empty"
                copy = LibraryCall("copy", Application(methodcaller("copy"), (Node,)), reason)
                node = graph.new(Kind.CALL, (node,), copy, node.shape, node.dtype)
        taken.add(viewed(node))
        owning.append(node)
    return owning


class Program:
    """Computes a lowered function's outputs from a call's arguments.

    With `shared`, a result may be a view of an argument or of another result.
    """

    def __init__(self, lowered: Lowered, target: Target, backend: Backend, *, shared: bool) -> None:
        self.target = target
        self.launches: list[Launch] = []
        #: Each step: a call of the back end's own function, or None for the next kernel.
        self.steps: list[LibraryCall | None] = []
        self._backend = backend
        self._globals: dict[str, Any] = {}
        self._lines: list[_Line] = []
        self._names: dict[Node, str] = {}
        self._layouts: dict[Node, Layout] = {}
        for node, value in lowered.guards:
            self._lines.append(
                _Line("", _unless(f"{self._name(node)} == {self._global(value)}"), [])
            )
        for node in lowered.draws:  # each is made, needed or not, as it would be unfused
            self._name(node)
        outputs = placed(lowered.graph, unrolled(lowered.graph, lowered.outputs))
        outputs = _owning(lowered.graph, target, outputs, shared)
        self._add_steps(schedule(live_nodes(outputs), outputs, target), outputs)
        self._results = [self._result(node) for node in outputs]

    def _add_steps(self, steps: list[Group | Node], outputs: list[Node]) -> None:
        last_read = dict.fromkeys(map(viewed, outputs), len(steps))
        escaped = set(last_read)  # the back end or the caller may keep a view of these
        for position, step in reversed(list(enumerate(steps))):
            sources = [viewed(x) for x in (step.reads if isinstance(step, Group) else step.inputs)]
            if isinstance(step, Group):
                old = [viewed(x.inputs[0]) for x in step.members if x.kind is Kind.WRITE]
                escaped.update(old)
                sources += old
            elif step.attr.gives_view or not getattr(step.attr.op, "builtin", True):
                last_read |= dict.fromkeys(sources, len(steps))
            escaped.update(() if isinstance(step, Group) else sources)
            for source in sources:
                last_read.setdefault(source, position)
        anchors = {node for step in steps if isinstance(step, Group) for node in step.members}
        spare: dict[Any, list[str]] = defaultdict(list)
        released: dict[int, list[tuple[Any, str]]] = defaultdict(list)
        for position, step in enumerate(steps):
            if isinstance(step, Node):
                self.steps.append(step.attr)
                self._name(step)
            else:
                stored = [node for node in step.members if node in last_read]
                self._prepare_writes(step, lambda old: last_read[old] > position)  # noqa: B023
                layout = GroupLayout(step, stored, partial(_in_memory, anchors), self._layout)
                for node, order in layout.axis_orders.items():
                    spec = (node.shape, node.dtype, tuple(order))
                    name = spare[spec].pop() if spare[spec] else self._allocate(*spec)
                    strides = dense_strides(node.shape, node.dtype.itemsize, order)
                    self._names[node], self._layouts[node] = name, Layout(node, 0, strides)
                    if node not in escaped:
                        released[last_read[node]].append((spec, name))
                self._add_launch(layout.launch, [*layout.arrays, *stored], layout.floats)
            for spec, name in released.pop(position, ()):
                spare[spec].append(name)

    def _prepare_writes(self, group: Group, is_read_later: Callable[[Node], bool]) -> None:
        """Give each WRITE the memory of the array's old value, or a copy if that is read later."""
        writes = [node for node in group.members if node.kind is Kind.WRITE]
        uses = Counter(
            map(viewed, [*group.reads, *[x.inputs[0] for x in writes]] if writes else ())
        )
        for node in writes:
            layout, name = self._layout(old := node.inputs[0]), self._name(old)
            if is_read_later(viewed(old)) or uses[viewed(old)] > 1:
                name = self._assign(f"{name}.copy()", [name])
                layout = Layout(node, 0, dense_strides(node.shape, node.dtype.itemsize))
            elif old not in group.members:
                layout = Layout(node, 0, layout.strides)
            self._names[node], self._layouts[node] = name, layout

    def _add_launch(self, launch: Launch, arrays: list[Node], floats: list[Node]) -> None:
        names = [self._name(node) for node in (*arrays, *floats)]
        shown = [*names[: len(arrays)], *(f"float({name})" for name in names[len(arrays) :])]
        call = f"kernel{len(self.launches)}(context, {', '.join(shown)})"
        self._lines.append(_Line("", call, names))
        self.launches.append(launch)
        self.steps.append(None)

    def _global(self, value: Any) -> str:
        name = f"g{len(self._globals)}"
        self._globals[name] = value
        return name

    def _assign(self, expression: str, reads: Sequence[str] = ()) -> str:
        name = f"v{len(self._lines)}"
        self._lines.append(_Line(name, expression, reads))
        return name

    def _allocate(self, shape: Shape, dtype: Any, order: tuple[int, ...] = ()) -> str:
        empty, order = self._global(self.target.allocator(shape)), order or (*range(len(shape)),)
        expression = f"{empty}({tuple([shape[axis] for axis in order])}, {self._global(dtype)})"
        if list(order) != sorted(order):
            expression += f".transpose({inverse_order(order)})"
        return self._assign(expression)

    def _name(self, wanted: Node) -> str:
        """Return the variable that holds a node, adding the lines that make it."""
        unnamed = [wanted]
        while unnamed:
            node = unnamed.pop()
            if node in self._names:
                continue
            if missing := [source for source in node.inputs if source not in self._names]:
                unnamed += [node, *missing]
            elif node.kind is Kind.CAPTURED:
                self._names[node] = self._global(node.attr.view())  # its strides cannot change
            elif node.kind is Kind.EMPTY:
                self._names[node] = self._allocate(node.shape, node.dtype)
            elif node.kind is Kind.TABLE:
                self._names[node] = self._names[node.inputs[0]]
            else:
                reads = [self._names[source] for source in node.inputs]
                self._names[node] = self._assign(self._expression(node, reads), reads)
        return self._names[wanted]

    def _expression(self, node: Node, reads: list[str]) -> str:
        if node.kind is Kind.INPUT or (node.kind is Kind.HOST and type(node.attr) is str):
            return f"arguments{node.attr[0] if node.kind is Kind.INPUT else node.attr}"
        if node.kind in (Kind.HOST, Kind.CALL):
            function, arguments = node.attr if node.kind is Kind.HOST else node.attr.application
            unread = iter(reads)
            listed = [next(unread) if each is Node else self._global(each) for each in arguments]
            return f"{self._global(function)}({', '.join(listed)})"
        if node.kind is Kind.RESULT:
            return f"{reads[0]}[{node.attr}]"
        if node.kind is Kind.SLICE:
            return f"{reads[0]}[{self._global(as_slices(node.attr))}]"
        if node.kind is Kind.WINDOWS:
            view = partial(window_view, self._backend.name, slides=node.attr)
            return f"{self._global(view)}({reads[0]})"
        if node.kind is Kind.PART:
            return f"{reads[0]}.{('real', 'imag')[node.attr]}"
        if node.kind is Kind.RESHAPE:
            return f"{reads[0]}.reshape({node.shape})"
        order = sorted(range(len(node.attr)), key=lambda axis: node.attr[axis] or 0)
        shape = tuple([size if axis in node.attr else 1 for axis, size in enumerate(node.shape)])
        expression = reads[0] + (f".transpose{tuple(order)}" if order != sorted(order) else "")
        if shape != tuple([node.inputs[0].shape[axis] for axis in order]):
            expression += f".reshape({shape})"
        if shape == node.shape:
            return expression
        return f"{self._global(self._backend.native.broadcast_to)}({expression}, {node.shape})"

    def _result(self, node: Node) -> str:
        name = self._name(node)
        if is_host(node) or node.shape or viewed(node).kind not in (Kind.CALL, Kind.RESULT):
            return name
        return self._assign(f"{self._global(finish)}({name})", [name])

    def _layout(self, wanted: Node) -> Layout:
        """Return how kernels find a node's elements, copying it first if they could not."""
        chain = [wanted]
        while chain[-1] not in self._layouts and chain[-1].kind in VIEWS:
            chain.append(chain[-1].inputs[0])
        for node in reversed(chain):
            if node not in self._layouts:
                self._layouts[node] = self._known_layout(node) or self._laid_out(node)
        return self._layouts[wanted]

    def _known_layout(self, node: Node) -> Layout | None:
        if node.kind in VIEWS:
            return view_layout(node, self._layouts[node.inputs[0]])
        if node.kind is Kind.EMPTY:
            return Layout(node, 0, dense_strides(node.shape, node.dtype.itemsize))
        if node.kind in (Kind.INPUT, Kind.CAPTURED):
            return Layout(node, 0, node.attr[1] if node.kind is Kind.INPUT else node.attr.strides)
        return None

    def _laid_out(self, node: Node) -> Layout:
        lay_out = self._global(partial(_row_major, self._backend.native, node.shape, node.dtype))
        name = self._name(node)
        self._names[node] = self._assign(f"{lay_out}({name})", [name])
        return Layout(node, 0, dense_strides(node.shape, node.dtype.itemsize))

    def _source(self, returned: str) -> str:
        """Return the function's text. It drops each array after its last use."""
        lines = [f"return {returned}"]
        seen = set(self._results)
        for name, expression, reads in reversed(self._lines):
            dead = sorted({each for each in reads if each.startswith("v")} - seen)
            seen.update(dead)
            if dead and len(lines) > 1:
                lines.append(f"del {', '.join(dead)}")
            lines.append(f"{name} = {expression}" if name else expression)
        read_in_place = [node.attr for node in self._layouts if node.kind is Kind.INPUT]
        lines += [_unless(f"arguments{place}.strides == {at}") for place, at in read_in_place]
        return "\n    ".join(["def run(*arguments):", *reversed(lines)])

    def load(self, finish: Callable[[Any], Any] | None, otherwise: Run) -> Run:
        """Compile the kernels, and return a function of the arguments.

        It returns ``finish(outputs)``, or the only output if `finish` is None. It hands on to
        `otherwise` any call whose floats or memory layouts it was not made for.
        """
        kernels, context = self.target.load(self.launches)
        scope = {f"kernel{at}": kernel for at, kernel in enumerate(kernels)} | self._globals
        scope |= {"context": None, "get_context": context, "finish": finish, "otherwise": otherwise}
        if context is not None:
            self._lines.insert(0, _Line("context", "get_context()", []))
        listed = "".join(f"{name}, " for name in self._results)
        returned = self._results[0] if finish is None else f"finish(({listed}))"
        scope["__name__"] = __name__
        exec(compile(self._source(returned), "<fused function>", "exec"), scope)
        return quiet(scope.pop("run")) if any(self.steps) else scope.pop("run")


def _unless(condition: str) -> str:
    return f"if not {condition}: return otherwise(*arguments)"


def _in_memory(anchors: set[Node], node: Node) -> bool:
    return node in anchors or node.kind not in INLINE
