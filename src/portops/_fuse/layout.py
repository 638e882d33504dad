"""Where each element lies in memory, and the loops that follow from that."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from portops._core.dtypes import Shape
from portops._core.shapes import replaced
from portops._core.walk import reachable
from portops._fuse.kernel import Body, Dim, Instr, Launch, Scan
from portops._fuse.schedule import Access, Group, indexed_axes, placed_inputs
from portops._graph.graph import NUMBERS, Kind, Node, Placement
from portops._graph.windows import window_strides

# Other numbers are arguments, so that one worked out from a size or a float changes no kernel.
_INLINE_NUMBERS = (0, 1, -1, math.inf, -math.inf)
_BIT_INSTRUCTIONS = ("and", "or", "xor", "shl", "shr")


class Layout(NamedTuple):
    """An array as a view of the memory of `owner`, or on the integers if that is None."""

    owner: Node | None
    offset: int
    strides: tuple[int, ...]


def dense_strides(shape: Shape, step: int, order: list[int] | None = None) -> tuple[int, ...]:
    """Return the strides of a new array whose axes lie in `order`, outermost first."""
    strides = [0] * len(shape)
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def reshaped_strides(
    shape: Shape, strides: tuple[int, ...], target: Shape
) -> tuple[int, ...] | None:
    """Return the strides of a reshape, or None if it needs a copy."""
    runs: list[list[int]] = []  # sizes and strides of the evenly spaced runs, innermost last
    for size, stride in zip(shape, strides, strict=True):
        if size != 1 and runs and runs[-1][1] == size * stride:
            runs[-1] = [runs[-1][0] * size, stride]
        elif size != 1:
            runs.append([size, stride])
    result = []
    for size in reversed(target):
        if size != 1 and runs[-1][0] % size:
            return None
        result.append(0 if size == 1 else runs[-1][1])
        if size != 1:
            left, stride = runs.pop()
            runs += [[left // size, stride * size]] * (left > size)
    return tuple(reversed(result))


def _along(strides: tuple[int, ...], placement: Placement, ndim: int) -> tuple[int, ...]:
    by_axis = dict(zip(placement, strides, strict=True))
    return tuple([by_axis.get(axis, 0) for axis in range(ndim)])


def _sliced(whole: Layout, ranges: tuple[range, ...]) -> Layout:
    pairs = list(zip(ranges, whole.strides, strict=True))
    offset = whole.offset + sum(picked.start * stride for picked, stride in pairs)
    return Layout(whole.owner, offset, tuple([picked.step * stride for picked, stride in pairs]))


def view_layout(node: Node, source: Layout) -> Layout | None:
    """Return the layout of a view, given its input's; None if it needs a copy."""
    owner, offset, strides = source
    if node.kind is Kind.AXES:
        return Layout(owner, offset, _along(strides, node.attr, len(node.shape)))
    if node.kind is Kind.SLICE:
        return _sliced(source, node.attr)
    if node.kind is Kind.WINDOWS:
        return Layout(owner, offset, window_strides(strides, node.attr))
    if node.kind is not Kind.RESHAPE:
        skipped = node.attr * node.dtype.itemsize if node.kind is Kind.PART else 0
        return Layout(owner, offset + skipped, strides)
    reshaped = reshaped_strides(node.inputs[0].shape, strides, node.shape)
    return None if reshaped is None else Layout(owner, offset, reshaped)


def _merged(dims: list[Dim]) -> tuple[Dim, ...]:
    """Join neighbouring loops that every operand crosses in one even stride."""
    merged: list[Dim] = []
    for dim in dims:
        if merged and merged[-1].strides == tuple([dim.extent * each for each in dim.strides]):
            merged[-1] = Dim(merged[-1].extent * dim.extent, dim.strides)
        else:
            merged.append(dim)
    return tuple(merged)


class GroupLayout:
    """A group as a `launch`, with the nodes that it takes and the arrays that it fills."""

    def __init__(
        self,
        group: Group,
        stored: list[Node],
        computed_elsewhere: Callable[[Node], bool],
        layout_of: Callable[[Node], Layout],
    ) -> None:
        self._group, self._elsewhere, self._layout_of = group, computed_elsewhere, layout_of
        self._instrs: dict[Instr, int] = {}
        self._values: dict[Access, int] = {}
        self._operands: dict[tuple[Layout, str | None], int] = {}
        #: A literal's value, or the HOST node that gives one.
        self._params: list[Any] = []
        self._scans: dict[Any, Scan] = {}
        #: Where each WRITE goes, and how far apart its chunks do.
        self._regions: dict[Node, tuple[Layout, int]] = {}
        for node, placement in group.members.items():
            self._values[node, group.result_placement(node)] = self._compute(node, placement)
        #: The nodes whose memory is read, and the HOST nodes whose numbers are.
        self.arrays = [layout.owner for layout, _ in self._operands if layout.owner is not None]
        self.floats = [each for each in self._params if isinstance(each, Node)]
        self._order = self._loop_order()
        #: The order in memory of the axes of each stored node.
        self.axis_orders = {x: self._axis_order(x) for x in stored if x not in self._regions}
        self.launch = self._launch(stored)

    def _add(self, instr: Instr) -> int:
        return self._instrs.setdefault(instr, len(self._instrs))

    def _value(self, node: Node, placement: Placement) -> int:
        if (node, placement) not in self._values:
            loaded = self._elsewhere(node) and node.kind not in NUMBERS
            obtain = self._load if loaded else self._compute
            self._values[node, placement] = obtain(node, placement)
        return self._values[node, placement]

    def _load(self, node: Node, placement: Placement, *args: int, name: str = "load") -> int:
        whole = Layout(None, 0, dense_strides(node.shape, 1))
        owner, offset, strides = whole if node.kind is Kind.INDEX else self._layout_of(node)
        layout = Layout(owner, offset, _along(strides, placement, len(self._group.extents)))
        operand = self._operands.setdefault(
            (layout, None if owner is None else _name(node)), len(self._operands)
        )
        return self._add(Instr(name if owner else "index", _name(node), args, operand))

    def _param(self, value: Any, dtype: str) -> int:
        self._params.append(value)
        return self._add(Instr("param", dtype, (), len(self._params) - 1))

    def _distance(self, index: Access, stride: int, itemsize: int) -> int:
        """Return in bytes how far an index reaches."""
        if stride == itemsize:
            step = self._add(Instr("const", "int64", (), repr(stride)))
        else:
            step = self._param(stride, "int64")
        return self._add(Instr("mul", "int64", (self._value(*index), step)))

    def _gather(self, index: Access, picked: Access) -> int:
        table, placement = next(placed_inputs(*picked)) if picked[0].kind is Kind.AXES else picked
        stride = self._layout_of(table).strides[table.attr]
        distance = self._distance(index, stride, table.dtype.itemsize)
        return self._load(table, placement, distance, name="gather")

    def _write(self, node: Node, placement: Placement) -> int:
        how, (value, *index) = node.attr, placed_inputs(node, placement)
        owner, offset, strides = self._layout_of(node)
        layer, itemsize = strides[0] if how.chunks > 1 else 0, value[0].dtype.itemsize
        whole = Layout(owner, offset + (how.part or 0) * itemsize, strides[how.chunks > 1 :])
        region, args = _sliced(whole, how.ranges), [self._value(*value)]
        if index:
            args.append(self._distance(index[0], region.strides[how.axis], itemsize))
            strides = replaced(region.strides, how.axis, 1, (0,) * len(indexed_axes(node)))
            region = region._replace(strides=strides)
        self._regions[node] = region, layer
        if not (index or how.adds):
            return args[0]
        return self._add(Instr("accumulate" if how.adds else "put", _name(value[0]), tuple(args)))

    def _scan(self, node: Node, placement: Placement) -> int:
        """Write the whole recurrence, once for all its running values."""
        (recurrence, which), sources = node.attr, list(placed_inputs(node, placement))
        if (key := (recurrence, *sources)) not in self._scans:
            elements, earlier, later = [self._value(*each) for each in sources], [], []
            for x, element in zip(recurrence.identities, elements, strict=True):
                start = (self._value(x, ()),)
                earlier.append(self._add(Instr("previous", _name(x), start, len(self._instrs))))
                later.append(self._add(Instr("next", _name(x), (element,), earlier[-1])))
            states = zip((*recurrence.earlier, *recurrence.later), earlier + later, strict=True)
            outside, self._values = self._values, {(x, ()): at for x, at in states}
            elsewhere, self._elsewhere = self._elsewhere, lambda node: False
            combined = tuple([self._value(x, ()) for x in recurrence.combined])
            carried = tuple([self._value(x, ()) for x in recurrence.carried])
            self._values, self._elsewhere = outside, elsewhere
            self._scans[key] = Scan(
                recurrence.step, tuple(earlier), tuple(later), combined, carried
            )
        return (*self._scans[key].earlier, *self._scans[key].combined)[which]

    def _carries(self, stores: list[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
        """Return the running values on which a store depends."""
        instrs, scans = list(self._instrs), self._scans.values()
        taken = {a: (b,) for x in scans for a, b in zip(x.earlier, x.carried, strict=True)}
        roots = [at for _, at in stores if scans]
        live = set(reachable(roots, lambda at: taken.get(at, instrs[at].args)))
        return tuple([(at, *taken[at]) for at in taken if at in live])

    def _constant(self, node: Node) -> int:
        return self._add(Instr("const", _name(node), (), repr(node.attr)))

    def _compute(self, node: Node, placement: Placement) -> int:
        if node.kind is Kind.INDEX:
            return self._load(node, placement)
        if node.kind is Kind.LITERAL and node.attr in _INLINE_NUMBERS:
            return self._constant(node)
        if node.kind in NUMBERS:
            return self._param(node.inputs[0] if node.inputs else node.attr, _name(node))
        if node.kind in (Kind.WRITE, Kind.SCAN):
            return (self._write if node.kind is Kind.WRITE else self._scan)(node, placement)
        if node.attr == "gather":
            return self._gather(*placed_inputs(node, placement))
        if node.attr == "guarded":
            inside, overhanging = placed_inputs(node, placement)
            return self._load(*overhanging, self._value(*inside))
        on_bits = node.attr in _BIT_INSTRUCTIONS
        args = tuple(
            [
                self._constant(x) if on_bits and x.kind is Kind.LITERAL else self._value(x, where)
                for x, where in placed_inputs(node, placement)
            ]
        )
        if node.kind is Kind.AXES or node.attr == "copy":
            return args[0]
        name = f"reduce_{node.attr[0]}" if node.kind is Kind.REDUCE else node.attr
        return self._add(Instr(name, _name(node), args))

    def _loop_order(self) -> list[int]:
        """Follow the memory of most of the arrays that span the whole space."""
        axes = range(len(self._group.extents))
        known = [layout.strides for layout, dtype in self._operands if dtype is not None]
        known += [
            _along(region.strides, self._group.members[node], len(axes))
            for node, (region, _) in self._regions.items()
        ]
        orders = [sorted(axes, key=lambda at: -abs(each[at])) for each in known if all(each)]
        return max(orders, key=orders.count, default=list(axes))

    def _axis_order(self, node: Node) -> list[int]:
        placement = self._group.result_placement(node)
        placed = [axis for axis, at in enumerate(placement) if at is not None]
        ordered = iter(sorted(placed, key=lambda axis: self._order.index(placement[axis] or 0)))
        order = [next(ordered) if axis in placed else axis for axis in range(len(placement))]
        return sorted(order, key=lambda axis: axis in placed or node.shape[axis] == 1)

    def _launch(self, stored: list[Node]) -> Launch:
        group, operands = self._group, list(self._operands)
        instrs, stores, chunk_strides = tuple(self._instrs), [], {}
        for node in stored:
            placement = group.result_placement(node)
            if node in self._regions:
                region, layer = self._regions[node]
            else:
                strides = dense_strides(node.shape, node.dtype.itemsize, self.axis_orders[node])
                region = Layout(node, 0, strides)
                layer = strides[node.attr[1][0]] if node.kind is Kind.REDUCE else 0
            if layer:
                chunk_strides[len(operands)] = layer
            stores.append((len(operands), value := self._values[node, placement]))
            region = region._replace(strides=_along(region.strides, placement, len(group.extents)))
            operands.append((region, instrs[value].dtype))
        dims = {
            axis: Dim(group.extents[axis], tuple([layout.strides[axis] for layout, _ in operands]))
            for axis in self._order
        }
        given = tuple([isinstance(each, Node) for each in self._params])
        dtypes, owners = tuple([name for _, name in operands]), [x.owner for x, _ in operands]
        scans = tuple(self._scans.values())
        launch = Launch(
            Body(instrs, tuple(stores), dtypes, given, scans, self._carries(stores)),
            _merged([dim for axis, dim in dims.items() if axis not in group.reduced]),
            _merged([dim for axis, dim in dims.items() if axis in group.reduced]),
            bool(self._order) and self._order[-1] in group.reduced,
            tuple([layout.offset for layout, _ in operands]),
            tuple([None if isinstance(each, Node) else each for each in self._params]),
            tuple(map(owners.index, owners)),
        )
        if group.chunks == 1:
            return launch
        extents = [dim.extent for dim in launch.reduced]
        long_enough = [axis for axis, extent in enumerate(extents) if extent >= group.chunks]
        axis = long_enough[0] if long_enough else extents.index(max(extents))
        return launch.cut(axis, group.chunks, 0, chunk_strides)


_NAMES: dict[Any, str] = {}


def _name(node: Node) -> str:
    """Return the name of a node's dtype, which NumPy is slow to give."""
    if node.dtype not in _NAMES:
        _NAMES[node.dtype] = node.dtype.name
    return _NAMES[node.dtype]
