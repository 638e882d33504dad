"""Lower running sums, and all else that combines the elements of a line by an associative rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from portops._core.dtypes import Shape
from portops._core.shapes import replaced
from portops._graph.graph import Graph, Kind, Node, Recurrence
from portops._graph.lowering import require_program

#: The arrays that together hold one value for each element.
State = tuple[Node, ...]

# A target that has too few lines cuts those over the first length into blocks of the second.
_LONGEST_WHOLE, _BLOCK = 256, 64


class Monoid(NamedTuple):
    """An associative ``combine(g, earlier, later)``, and the numbers that it leaves no trace of.

    ``tidy(g, state)`` gives the same value in a form that can be combined further. No more than
    64 tidy values are combined before their result is tidied.
    """

    identity: tuple[float, ...]
    combine: Callable[[Graph, State, State], State]
    tidy: Callable[[Graph, State], State] = lambda g, state: state


class Running(NamedTuple):
    """At each element, all those that come `before` it combined, and those `through` to it."""

    before: State
    through: State


def scanned(g: Graph, monoid: Monoid, x: Sequence[Node], axis: int, step: int = 1) -> Running:
    """Scan arrays of one shape along `axis`, from its end if `step` is -1."""
    require_program(g)
    shape, count = x[0].shape, len(x)
    identities = tuple(map(g.literal, monoid.identity, [each.dtype for each in x]))
    if shape[axis] == 1:
        return Running(tuple([g.broadcast(each, shape) for each in identities]), tuple(x))
    if shape[axis] > _LONGEST_WHOLE and x[0].size < shape[axis] * g.target.scan_lines:
        return _in_blocks(g, monoid, x, axis, step)
    states = [g.add(Kind.STATE, (), at, (), each.dtype) for at, each in enumerate([*x, *x])]
    earlier, later = tuple(states[:count]), tuple(states[count:])
    combined = monoid.combine(g, earlier, later)
    how = Recurrence(axis, step, identities, earlier, later, combined, monoid.tidy(g, combined))
    found = [g.add(Kind.SCAN, tuple(x), (how, s.attr), shape, s.dtype) for s in states]
    return Running(tuple(found[:count]), tuple(found[count:]))


def narrowed(g: Graph, x: Node, dtype: np.dtype[Any]) -> Node:
    """Cast a result where it is made, so that other kernels read it and not its wider parts."""
    return g.cast(x, dtype) if g.for_body else g.map("copy", g.cast(x, dtype))


def part_of(g: Graph, x: Node, axis: int, part: slice) -> Node:
    """Return a slice of one axis."""
    ranges = [range(n)[part] if at == axis else range(n) for at, n in enumerate(x.shape)]
    return g.slice(x, tuple(ranges))


def _in_blocks(g: Graph, monoid: Monoid, x: Sequence[Node], axis: int, step: int) -> Running:
    """Scan each block, and then their totals, which say what comes before each block."""
    length = x[0].shape[axis]
    count = -(-length // _BLOCK)

    def shape(*sizes: int) -> Shape:
        return replaced(x[0].shape, axis, 1, sizes)

    def blocks(each: Node, identity: float) -> Node:
        if missing := -length % _BLOCK:
            each = g.join(axis, [each, g.full(identity, shape(missing), each.dtype)])
        return g.reshape(each, shape(count, _BLOCK))

    def whole(within: State) -> State:
        lines = [g.reshape(y, shape(count * _BLOCK)) for y in monoid.combine(g, starts, within)]
        return tuple([part_of(g, each, axis, slice(length)) for each in lines])

    own = scanned(g, monoid, list(map(blocks, x, monoid.identity)), axis + 1, step)
    last = slice(-1, None) if step > 0 else slice(1)
    totals = monoid.tidy(g, tuple([part_of(g, each, axis + 1, last) for each in own.through]))
    starts = monoid.tidy(g, scanned(g, monoid, totals, axis, step).before)
    return Running(whole(own.before), whole(own.through))
