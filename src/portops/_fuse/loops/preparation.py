"""Lower a body for a routine: small arrays go to registers, and only large ones to kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from portops._core.dtypes import Spec
from portops._core.namespace import OPS
from portops._core.signature import Values
from portops._fuse.loops.products import in_registers, in_tiles
from portops._fuse.loops.routine import Routine
from portops._fuse.lower import Lowering
from portops._fuse.schedule import Group, schedule
from portops._graph.graph import NUMBERS, Graph, Kind, Node, is_half, is_host, live_nodes, viewed
from portops._graph.lowering import NoKernelError, require_held
from portops._graph.matrices import sum_of_terms
from portops._traced.function import Equation

# Multiplications up to which a kernel beats a call of BLAS: for each of a stack, and in all.
_TINY_PRODUCT, _SHORT_PRODUCT = 2**9, 2**13
_INDEX = np.dtype(np.int64)


def builtin_name(op: Any) -> str | None:
    """Return the name of one of portops' own ops."""
    name: str = op.name
    return name if OPS.get(name) is op else None


class BodyLowering(Lowering):
    """Also spells out, or leaves whole, the ops that a routine treats better than a program."""

    def __init__(self, code: Routine) -> None:
        super().__init__(Graph(code.target, for_body=True), *code.site)
        self._code, self._is_small = code, code.is_small
        #: The indices that are known to be in range, each with the size of its axis.
        self._checked: set[tuple[Node, int]] = set()

    def _primitive(self, equation: Equation, args: Values) -> Values:
        name, outs = builtin_name(equation.op), [Spec(x.shape, x.dtype) for x in equation.results]
        in_place = name == "_set_slice" and 4 * math.prod(map(len, args[2])) <= args[0].size
        if in_place or (name in ("_concat", "_set_slice", "_unslice") and self._is_small(outs[0])):
            return super()._call(equation, args, outs, "")
        return super()._primitive(equation, args)

    def _call(
        self, equation: Equation, args: Values, outs: list[Spec], reason: str | None
    ) -> Values:
        name = builtin_name(equation.op)
        if name in ("_gather", "_scatter", "_add_at", "_ungather"):
            at = 2 if name == "_ungather" else len(args) - 1
            size = (outs[0] if name == "_ungather" else args[0]).shape[args[at]]
            args = (args[0], self._in_range(args[1], size), *args[2:])
        elif rule := _RULES.get(name or ""):
            try:
                require_held(self.graph, *args, *outs)
                if (node := rule(self, equation, args, outs[0])) is not None:
                    return (node,)
            except NoKernelError:
                pass
        return super()._call(equation, args, outs, reason)

    def _in_range(self, index: Node, size: int) -> Node:
        """Return indices that count from the front, by a step that may raise IndexError."""
        if (index, size) not in self._checked:
            equation, out = Equation(OPS["_ravel"], (), (), None), Spec(index.shape, _INDEX)
            (index,) = super()._call(equation, ((size,), index), [out], "")
            self._checked.add((index, size))
        return index

    def _ravel(self, equation: Equation, args: Values, out: Spec) -> Node:
        g, (sizes, *indices) = self.graph, args
        flat = self._in_range(indices[0], sizes[0])
        for index, size in zip(indices[1:], sizes[1:], strict=True):
            flat = g.map(
                "add", g.map("mul", flat, g.literal(size, _INDEX)), self._in_range(index, size)
            )
        self._checked.add((flat, math.prod(sizes)))
        return flat

    def _product(self, equation: Equation, args: Values, out: Spec) -> Node | None:
        g = self.graph
        if out.dtype.kind != "f" or is_half(out.dtype):
            return None
        a, b = (g.cast(x, out.dtype) for x in args)
        terms, columns = a.shape[-1], b.shape[1:][-1:] or (1,)
        if in_registers(self._code, a, b, out) or in_tiles(a, b):
            return super()._call(equation, (a, b), [out], "")[0]
        each = math.prod(a.shape[-2:]) * columns[0]
        if (
            min(terms, 2) * each > 2 * _TINY_PRODUCT
            and terms * math.prod(out.shape) > _SHORT_PRODUCT
        ):
            return None
        return sum_of_terms(g, "multiply" if equation.op.name == "matmul" else "chain", a, b, out)


_RULES: dict[str, Callable[..., Node | None]] = {"_ravel": BodyLowering._ravel}
_RULES |= dict.fromkeys(("matmul", "chain_matmul"), BodyLowering._product)


class Inline(NamedTuple):
    """What a node was, before it became a CALL so that no kernel takes it in."""

    kind: Kind
    inputs: tuple[Node, ...]
    attr: Any


def _in_any_memory(nodes: Iterable[Node]) -> list[Node]:
    """Leave out numbers, which need no kernel to store them."""
    return [x for x in nodes if not is_host(x) and viewed(x).kind not in NUMBERS]


def steps_for(
    code: Routine, outputs: list[Node], overwritten: Callable[[Node], Iterable[Node]]
) -> tuple[list[Node], list[Group | Node]]:
    """Return the live nodes, and the kernels and `Inline` steps that compute them.

    `overwritten` gives the inputs that a CALL would overwrite, if nothing else needs them.
    """
    nodes = live_nodes(outputs)
    written = {viewed(x) for node in nodes if node.kind is Kind.CALL for x in overwritten(node)}

    def is_inline(node: Node) -> bool:
        if node.kind in (Kind.INPUT, Kind.CAPTURED, Kind.RESULT, Kind.HOST, *NUMBERS):
            return False
        if (
            node.kind is Kind.SLICE
            and 2 * node.size <= node.inputs[0].size
            and viewed(node) in written
        ):
            return True  # copying a part spares copying the whole
        return node.kind is Kind.CALL or code.is_small(
            node.inputs[0] if node.kind is Kind.REDUCE else node
        )

    for node in list(filter(is_inline, nodes)):
        node.kind, node.attr = Kind.CALL, Inline(node.kind, node.inputs, node.attr)
    # Small work that waits for no kernel goes first, so that it comes between none.
    late: set[Node] = set()
    for node in nodes:
        is_large = node.kind not in (Kind.CALL, Kind.RESULT, Kind.HOST, Kind.SCALAR) and node.inputs
        is_call = node.kind is Kind.CALL and node.attr.kind is Kind.CALL
        if is_large or not late.isdisjoint(node.inputs) or (is_call and any(overwritten(node))):
            late.add(node)
        if node.kind is Kind.CALL:
            node.inputs = tuple(_in_any_memory(node.inputs))
    nodes.sort(key=late.__contains__)
    return nodes, schedule(nodes, _in_any_memory(outputs), code.target)
