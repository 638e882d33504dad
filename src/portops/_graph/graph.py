"""A function as instructions and views. It simplifies as it is built, and holds no node twice."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

import numpy as np

from portops._core.dtypes import Shape, Spec
from portops._core.shapes import broadcast_shapes, reduced_shape, replaced
from portops._core.walk import reachable

BOOL, FLOAT32 = np.dtype(bool), np.dtype(np.float32)
#: The dtypes in which kernels and routines do floating-point arithmetic.
FLOATS = FLOAT32, np.dtype(np.float64)

_FOLDED: dict[str, Callable[..., Any]] = {"abs": np.abs, "neg": np.negative, "eq": np.equal}
_FOLDED |= {"ne": np.not_equal, "le": np.less_equal, "not": np.invert}
_FOLDED |= {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "lt": np.less}

#: For each axis of an array, the axis of a larger space along which it runs; None if its size is 1.
Placement = tuple[int | None, ...]


class Kind(Enum):
    """What a node is, and so what its `attr` holds."""

    INPUT = auto()  # an array argument: its place among the arguments, and its strides
    CAPTURED = auto()  # an array that the function closed over: the array
    HOST = auto()  # a Python number: an Application, or its place as an argument
    LITERAL = auto()  # a 0-d constant: its value
    SCALAR = auto()  # a HOST node's number as a 0-d array
    INDEX = auto()  # each element's row-major index
    MAP = auto()  # one instruction on each element, with broadcasting: its name
    REDUCE = auto()  # with its axes kept: "sum", "prod", "max" or "min", and the axes
    SCAN = auto()  # running values of its inputs: a Recurrence, and which `earlier` or `combined`
    STATE = auto()  # inside a Recurrence, one of the numbers that it combines
    AXES = auto()  # its input with axes moved, added, dropped or stretched: the Placement
    SLICE = auto()  # one range for each axis; those of `placing` may run past the edges
    WINDOWS = auto()  # its input's sliding windows: the Slides
    RESHAPE = auto()
    PART = auto()  # the real or the imaginary part of its input: 0 or 1
    TABLE = auto()  # its input, less an axis along which a "gather" picks: that axis
    JOIN = auto()  # its inputs side by side: the axis
    COMPLEX = auto()  # its two inputs as real and imaginary parts
    EMPTY = auto()  # new memory
    WRITE = auto()  # its first input with the second written to it, at any third's indices: a Write
    CALL = auto()  # the back end's own function of the inputs: a LibraryCall
    RESULT = auto()  # one of a CALL's or a HOST's several results: which


#: The instruction with which each reduction combines two terms.
COMBINED_BY = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}
VIEWS = (Kind.AXES, Kind.SLICE, Kind.WINDOWS, Kind.RESHAPE, Kind.PART, Kind.TABLE)
#: What a kernel can compute wherever it is needed, and what it is handed as a number.
INLINE, NUMBERS = (Kind.MAP, Kind.AXES), (Kind.LITERAL, Kind.SCALAR)


class Application(NamedTuple):
    """A function and its arguments, among which `Node` stands for each of a node's inputs."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


def blanked(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return `arguments` as an `Application` holds them."""
    return tuple([Node if isinstance(each, Node) else each for each in arguments])


class LibraryCall(NamedTuple):
    name: str
    application: Application
    #: Why the library runs it; None if the target's own routine does.
    reason: str | None
    gives_view: bool = False
    op: Any = None
    results: tuple[Spec, ...] = ()


class Write(NamedTuple):
    """Where a WRITE goes. Its value has the shape of that region."""

    ranges: tuple[range, ...]
    adds: bool = False
    #: The axis that the indices pick along. In the value, their own axes stand in its place.
    axis: int | None = None
    #: Which part of complex numbers it fills.
    part: int | None = None
    #: Into how many pieces the indices are cut. Each has its own layer of the array, along axis 0.
    chunks: int = 1


class Recurrence(NamedTuple):
    """How a SCAN goes along its `axis`, as 0-d nodes that no other node reads."""

    axis: int
    step: int  # 1, or -1 to go from the end
    identities: tuple[Node, ...]
    earlier: tuple[Node, ...]  # the running values so far
    later: tuple[Node, ...]  # the inputs' next elements
    combined: tuple[Node, ...]
    carried: tuple[Node, ...]  # the same values, in the form that the next step takes


class Node:
    """One value. `order` is topological."""

    __slots__ = ("attr", "dtype", "inputs", "kind", "order", "shape", "size")

    def __init__(
        self,
        kind: Kind,
        inputs: tuple[Node, ...],
        attr: Any,
        shape: Shape,
        dtype: Any,
        order: float,
    ) -> None:
        self.kind, self.inputs, self.attr = kind, inputs, attr
        self.shape, self.dtype, self.order = shape, dtype, order
        self.size = math.prod(shape)


def live_nodes(roots: Iterable[Node]) -> list[Node]:
    """Return `roots` and all that they depend on, in order."""
    return sorted(reachable(roots, lambda node: node.inputs), key=lambda node: node.order)


def viewed(node: Node) -> Node:
    """Return the node whose memory `node` shows."""
    while node.kind in VIEWS:
        node = node.inputs[0]
    return node


def overlaps(node: Node) -> bool:
    """Tell whether `node` is a view of sliding windows."""
    while node.kind in VIEWS and node.kind is not Kind.WINDOWS:
        node = node.inputs[0]
    return node.kind is Kind.WINDOWS


def rearranged(node: Node) -> Node:
    """Return the node of whose elements `node` shows each once, in any order."""
    while node.kind in (Kind.AXES, Kind.RESHAPE) and node.size == node.inputs[0].size:
        node = node.inputs[0]
    return node


def is_host(node: Node) -> bool:
    """Tell whether `node` is a Python number."""
    return (node.inputs[0] if node.kind is Kind.RESULT else node).kind is Kind.HOST


def trailing(shape: Shape, ndim: int) -> Placement:
    """Return where broadcasting to `ndim` axes puts the axes of `shape`."""
    return tuple([None if n == 1 else axis for axis, n in enumerate(shape, ndim - len(shape))])


def literal_value(node: Node) -> Any:
    """Return the number that fills `node`, if it is a constant, and else None."""
    node = node.inputs[0] if node.kind is Kind.AXES else node
    return node.attr if node.kind is Kind.LITERAL else None


class Abilities(Protocol):
    """What a graph must know of the processor that it is for."""

    has_fma: bool
    #: Whether threads may add to the same element. If not, they share out its terms in chunks.
    has_atomics: bool
    #: How many 32-bit registers a kernel's operands and shared values may fill, if spills matter.
    registers: float
    #: How many separate lines a scan needs, to keep the processor busy.
    scan_lines: int

    def takes(self, dtype: np.dtype[Any]) -> bool:
        """Tell whether kernels can hold this dtype."""


class Graph:
    """Makes nodes. One `for_body` of a loop has only those that are inlined or reduced."""

    #: ``traced(function, *nodes)`` adds what ``function(xp, *arrays)`` does, and gives its results.
    traced: Callable[..., tuple[Node, ...]]

    def __init__(self, target: Abilities, *, for_body: bool = False) -> None:
        self.target, self.for_body = target, for_body
        self.holds, self.has_fma = target.takes, target.has_fma
        self._known: dict[Hashable, Node] = {}
        self._count = 0

    def start_over(self) -> None:
        """Make every node anew from now on, so that a rewritten function keeps its order."""
        self._known.clear()

    def remade(self, node: Node, inputs: Sequence[Node]) -> Node:
        """Return a node that does what `node` does, to other inputs of the same shapes."""
        if is_host(node):
            return node
        if node.kind is Kind.LITERAL:
            return self.literal(node.attr, node.dtype)
        if node.kind is Kind.MAP:
            return self.map(node.attr, *inputs, dtype=node.dtype)
        if node.kind is Kind.AXES:
            return self.axes(inputs[0], node.attr, node.shape)
        make = self.new if node.kind in (Kind.CALL, Kind.CAPTURED, Kind.EMPTY) else self.add
        return make(node.kind, tuple(inputs), node.attr, node.shape, node.dtype)

    def new(
        self, kind: Kind, inputs: tuple[Node, ...], attr: Any, shape: Shape, dtype: Any
    ) -> Node:
        """Add a node even if an equal one exists."""
        self._count += 1
        return Node(kind, inputs, attr, shape, dtype, self._count)

    def add(
        self,
        kind: Kind,
        inputs: tuple[Node, ...],
        attr: Any,
        shape: Shape,
        dtype: Any,
        identity: Hashable = None,
    ) -> Node:
        """Return the node with these fields. An `identity` is compared in place of `attr`."""
        key = (kind, inputs, attr if identity is None else identity, shape, dtype)
        node = self._known.get(key)
        if node is None:
            node = self._known[key] = self.new(kind, inputs, attr, shape, dtype)
        return node

    def host(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Node:
        """Add a Python function of numbers and of other HOST nodes."""
        inputs = tuple([each for each in arguments if isinstance(each, Node)])
        return self.new(
            Kind.HOST, inputs, Application(function, blanked(arguments)), (), np.dtype(float)
        )

    def literal(self, value: Any, dtype: np.dtype[Any]) -> Node:
        """Return `value`, rounded to `dtype`, as a 0-d constant."""
        value = np.array(value, dtype).item()
        return self.add(Kind.LITERAL, (), value, (), dtype, repr(value))  # tells -0.0 from 0.0

    def axes(self, x: Node, placement: Placement, shape: Shape) -> Node:
        """Return `x` with its axes at `placement` in an array of `shape`."""
        if x.kind is Kind.AXES:
            placement = tuple([None if axis is None else placement[axis] for axis in x.attr])
            x = x.inputs[0]
        if x.shape == shape and placement == trailing(shape, len(shape)):
            return x
        return self.add(Kind.AXES, (x,), placement, shape, x.dtype)

    def broadcast(self, x: Node, shape: Shape) -> Node:
        return x if x.shape == shape else self.axes(x, trailing(x.shape, len(shape)), shape)

    def permute(self, x: Node, order: tuple[int, ...]) -> Node:
        placement = tuple([None if n == 1 else order.index(at) for at, n in enumerate(x.shape)])
        return self.axes(x, placement, tuple([x.shape[axis] for axis in order]))

    def reshape(self, x: Node, shape: Shape) -> Node:
        x = x.inputs[0] if x.kind is Kind.RESHAPE else x
        if [n for n in x.shape if n != 1] != [n for n in shape if n != 1]:
            if x.kind is Kind.AXES and x.inputs[0].size == 1:
                return self.axes(x.inputs[0], x.attr, shape)
            return self.add(Kind.RESHAPE, (self._without_overlap(x),), None, shape, x.dtype)
        targets = (axis for axis, n in enumerate(shape) if n != 1)
        return self.axes(x, tuple([None if n == 1 else next(targets) for n in x.shape]), shape)

    def _without_overlap(self, x: Node) -> Node:
        """Copy out windows in row-major order. They are large, so no two readers share a copy."""
        if self.for_body or not (overlaps(x) and x.size and self.holds(x.dtype)):
            return x
        empty = self.new(Kind.EMPTY, (), None, x.shape, x.dtype)
        return self.write(empty, Write(tuple(map(range, x.shape))), x)

    def slice(self, x: Node, ranges: tuple[range, ...]) -> Node:
        if ranges == tuple(map(range, x.shape)):
            return x
        shape = tuple(map(len, ranges))
        if x.kind is Kind.AXES and 0 not in shape:  # what it stretches need not lie in memory
            own = tuple([range(1) if axis is None else ranges[axis] for axis in x.attr])
            placement = [
                None if len(each) == 1 else at for each, at in zip(own, x.attr, strict=True)
            ]
            return self.axes(self.slice(x.inputs[0], own), tuple(placement), shape)
        if x.kind is Kind.TABLE:
            (whole,) = x.inputs
            own = replaced(ranges, x.attr, 1, (range(whole.shape[x.attr]),))
            return self.add(Kind.TABLE, (self.slice(whole, own),), x.attr, shape, x.dtype)
        return self.add(Kind.SLICE, (x,), ranges, shape, x.dtype)

    def join(self, axis: int, pieces: Sequence[Node]) -> Node:
        """Concatenate arrays of one dtype."""
        if len(pieces) == 1:
            return pieces[0]
        shape = replaced(pieces[0].shape, axis, 1, (sum(x.shape[axis] for x in pieces),))
        return self.add(Kind.JOIN, tuple(pieces), axis, shape, pieces[0].dtype)

    def write(self, x: Node, how: Write, value: Node, *index: Node) -> Node:
        return self.add(Kind.WRITE, (x, value, *index), how, x.shape, x.dtype)

    def full(self, value: Any, shape: Shape, dtype: np.dtype[Any]) -> Node:
        return self.broadcast(self.literal(value, dtype), shape)

    def unstretched(self, x: Node) -> Node:
        """Undo the broadcasting in `x`, so that work on it is done once for all the copies."""
        if x.kind is not Kind.AXES:
            return x
        shape = tuple([n if axis in x.attr else 1 for axis, n in enumerate(x.shape)])
        if shape == x.shape:
            return x
        return x.inputs[0] if x.inputs[0].shape == () else self.axes(x.inputs[0], x.attr, shape)

    def map(self, name: str, *inputs: Node, dtype: Any = None) -> Node:
        """Apply an instruction. Its dtype is by default that of its last input."""
        dtype = inputs[-1].dtype if dtype is None else dtype
        shape = broadcast_shapes(*[x.shape for x in inputs])
        if name == "add" and (total := self._added_in_place(*inputs)):
            return total
        inputs = tuple(map(self.unstretched, inputs))
        result = self._simplified(name, inputs)
        if result is None:
            if name in ("add", "mul") and inputs[0].order > inputs[1].order:
                inputs = inputs[::-1]
            core = broadcast_shapes(*[x.shape for x in inputs])
            result = self.add(Kind.MAP, inputs, name, core, dtype)
        return self.broadcast(result, shape)

    def _added_in_place(self, a: Node, b: Node) -> Node | None:
        """Add a part that was put among zeros to that part alone, as a slice's gradient needs."""
        for total, term in ((a, b), (b, a)) if a.shape == b.shape else ():
            write = rearranged(term)
            if write.kind is not Kind.WRITE or literal_value(write.inputs[0]) != 0:
                continue
            if term is write:
                return self.write(total, write.attr._replace(adds=True), *write.inputs[1:])
            (source,) = term.inputs
            if term.kind is Kind.RESHAPE:
                return self.reshape(
                    self.map("add", self.reshape(total, source.shape), source), a.shape
                )
            back = [term.attr.index(at) if at in term.attr else None for at in range(len(a.shape))]
            total = self.map("add", self.axes(total, tuple(back), source.shape), source)
            return self.axes(total, term.attr, a.shape)
        return None

    def compare(self, name: str, a: Node | float, b: Node | float) -> Node:
        """Apply "eq", "ne", "lt" or "le" to two nodes, or to a node and a number."""
        dtype = a.dtype if isinstance(a, Node) else b.dtype  # type: ignore[union-attr]
        operands = [x if isinstance(x, Node) else self.literal(x, dtype) for x in (a, b)]
        return self.map(name, *operands, dtype=BOOL)

    def _simplified(self, name: str, inputs: tuple[Node, ...]) -> Node | None:
        values = [literal_value(x) for x in inputs]
        if name in _FOLDED and None not in values:
            result = _FOLDED[name](*[np.array(x, inputs[0].dtype) for x in values])
            return self.literal(result, result.dtype)
        if name == "select" and values[0] is not None:
            return inputs[1 if values[0] else 2]
        if name == "or" and 0 in values:
            return inputs[1 - values.index(0)]
        if name == "or" and inputs[0].dtype == BOOL and True in values:
            return self.literal(True, BOOL)
        if name == "and" and values[0] is True:
            return inputs[1]
        if name not in ("mul", "div"):
            return None
        left, right = inputs
        if literal_value(right) == 1:
            return left
        if literal_value(left) != 1:
            return None
        if name == "mul":
            return right
        is_root = right.kind is Kind.MAP and right.attr == "sqrt"
        return self.map("rsqrt", *right.inputs) if is_root else None

    def cast(self, x: Node, dtype: np.dtype[Any]) -> Node:
        """Convert `x`. 16-bit floats convert only to and from float32."""
        if x.dtype == dtype:
            return x
        if (value := literal_value(x)) is not None and dtype.kind == "f":
            return self.full(value, x.shape, dtype)
        if FLOAT32 not in (x.dtype, dtype) and (is_half(x.dtype) or is_half(dtype)):
            x = self.cast(x, FLOAT32)
        if dtype == BOOL:
            return self.compare("ne", x, 0)
        if x.dtype.kind == "f" and dtype.kind in "iu":
            return self._saturated(x, dtype)
        return self.map("cast", x, dtype=dtype)

    def _saturated(self, x: Node, dtype: np.dtype[Any]) -> Node:
        """Cast floats to integers as `astype` does. The instruction takes only those that fit."""
        limits = np.iinfo(dtype)
        largest = np.nextafter(x.dtype.type(limits.max + 1), x.dtype.type(0))
        low, high, zero = (self.literal(each, x.dtype) for each in (limits.min, largest, 0))
        number = self.map("select", self.compare("eq", x, x), x, zero)
        whole = self.map("cast", self.map("min", self.map("max", number, low), high), dtype=dtype)
        if int(largest) == limits.max:
            return whole
        return self.map(
            "select", self.compare("lt", high, x), self.literal(limits.max, dtype), whole
        )

    def reduce(self, name: str, x: Node, axes: tuple[int, ...]) -> Node:
        axes = tuple([axis for axis in axes if x.shape[axis] != 1])
        shape = reduced_shape(x.shape, axes, keepdims=True)
        return self.add(Kind.REDUCE, (x,), (name, axes), shape, x.dtype) if axes else x


def is_half(dtype: np.dtype[Any]) -> bool:
    """Tell whether `dtype` is float16 or bfloat16."""
    return dtype.itemsize == 2 and dtype.kind not in "iu"
