"""Running maxima, and running sums in which earlier terms fade by a factor at each step.

They serve `logcumsumexp`. Only forwards call them, so they need no derivatives.
"""

from __future__ import annotations

import math

import numpy as np

from portops._core import Array, Namespace, op
from portops._graph.graph import Graph, Node
from portops._graph.lowering import lowering
from portops._graph.scanning import Monoid, State, narrowed, scanned
from portops._primitives.arrays.views import whole_batch
from portops._primitives.reductions.halving import Parts, combined_before, combined_through
from portops._primitives.tools.chain_rule import chain_in_kernel

_FLOAT = np.dtype(float)


@op(primitive=True)
def _peak_before(xp: Namespace, x: Array, /) -> Array:
    """Return the largest of the elements that come before each one along the last axis."""
    return combined_before(xp, lambda a, b: (xp.maximum(*a, *b),), (-math.inf,), (x,))[0]


_peak_before.defshape(lambda x: (x.shape, x.dtype))
_peak_before.defbatch(lambda size, xp, x: xp._peak_before(x))

_PEAK = Monoid((-math.inf,), lambda g, a, b: (g.map("max", *a, *b),))
lowering(_peak_before)(lambda g, x: scanned(g, _PEAK, [x], len(x.shape) - 1).before[0])


@op(primitive=True)
def _fading_sum(xp: Namespace, fade: Array, x: Array, step: int, /) -> Array:
    """Solve ``y[k] = chain(fade[k], y[k - 1]) + x[k]`` along the last axis, from 0.

    If `step` is -1, go from the end, and give each element what the one after it has.
    """

    def composed(first: Parts, then: Parts) -> Parts:
        return xp.chain(first[0], then[0]), xp.chain(first[1], then[0]) + then[1]

    if step < 0:
        return combined_before(xp, composed, (1, 0), (fade, x), step)[1]
    return combined_through(xp, composed, (fade, x))[1]


_fading_sum.defshape(lambda x: (x.shape, x.dtype))


@_fading_sum.defbatch
def _(size: int, xp: Namespace, fade: Array, x: Array, step: int) -> Array:
    return xp._fading_sum(*whole_batch(xp, size, fade, x), step)


def _composed(g: Graph, first: State, then: State) -> State:
    """Compose two maps ``y -> fade * y + sum(parts)``, each as its fade and its parts."""
    fade, *faded = [chain_in_kernel(g, each, then[0]) for each in first]
    return fade, *[g.map("add", *pair) for pair in zip(faded, then[1:], strict=True)]


def _settled(g: Graph, state: State) -> State:
    """Move the recent terms into the total, and keep back what that sum rounds away."""
    fade, recent, total = state
    rounded = g.map("add", total, recent)
    lost = g.map("sub", recent, g.map("sub", rounded, total))
    return fade, g.map("select", g.compare("eq", lost, lost), lost, g.literal(0, _FLOAT)), rounded


_PLAIN, _COMPENSATED = Monoid((1, 0), _composed), Monoid((1, 0, 0), _composed, _settled)


@lowering(_fading_sum)
def _(g: Graph, fade: Node, x: Node, step: int) -> Node:
    monoid, parts = _PLAIN, [g.cast(fade, _FLOAT), g.cast(x, _FLOAT)]
    if x.dtype == _FLOAT:  # no wider dtype can keep a long sum from drifting
        monoid, parts = _COMPENSATED, [*parts, g.full(0, x.shape, _FLOAT)]
    running = scanned(g, monoid, parts, len(x.shape) - 1, step)
    _, total, *rest = running.through if step > 0 else running.before
    return narrowed(g, g.map("add", total, *rest) if rest else total, x.dtype)
