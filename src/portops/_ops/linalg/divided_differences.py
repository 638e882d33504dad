"""Divided differences of any smooth function, at points that may be close together or equal.

The usual quotient cancels if the points are close. The mean of the derivative between them is the
same number, by Hermite and Genocchi's formula, but quadrature finds it only if they are close.
What "close" means depends on the function, so both are computed. The mean is taken wherever it
lies within the quotient's own rounding error, where it cannot be much the worse of the two.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable

from portops._core import Array, Namespace, device_of
from portops._primitives.tools.formats import float_format

#: ``sample(order, x)`` gives that derivative of some functions at `x`, along a new first axis.
Sample = Callable[[int, Array], Array]
#: The nodes and weights of a quadrature rule on [-1, 1].
Rule = tuple[tuple[float, float], ...]

_GAUSS: Rule = (
    (0.0, 128 / 225),
    *[
        (side * math.sqrt(5 + sign * math.sqrt(40 / 7)) / 3, (322 - sign * 13 * 70**0.5) / 900)
        for side in (-1, 1)
        for sign in (-1, 1)
    ],
)
# A coarser rule, to judge that one by. It has nodes at the ends, so no kink escapes it.
_LOBATTO: Rule = ((-1.0, 1 / 6), (-(0.2**0.5), 5 / 6), (0.2**0.5, 5 / 6), (1.0, 1 / 6))


@functools.cache
def _on_simplex(rule: Rule, order: int) -> list[list[float]]:
    """Return a row for each node: its weight, and how far it goes along each edge in turn."""
    rows = []
    for picks in itertools.product(rule, repeat=order):
        shares = list(itertools.accumulate([(1 + x) / 2 for x, _ in picks], lambda a, b: a * b))
        if weight := math.prod([w / 2 for _, w in picks]) * math.prod(shares[:-1]):
            rows.append([weight, *shares])
    return rows


def _mean(xp: Namespace, sample: Sample, points: Array, order: int, rule: Rule) -> Array:
    """Integrate the derivative over the simplex of each run of ``order + 1`` points."""
    table = xp.asarray(_on_simplex(rule, order), dtype=points.dtype, device=device_of(points))
    weights, *shares = xp.unstack(xp.reshape(table, (*table.shape, *[1] * points.ndim)), axis=1)
    edges, runs = points[1:, ...] - points[:-1, ...], points.shape[0] - order
    offsets = [xp.multiply(share, edges[at : at + runs, ...]) for at, share in enumerate(shares)]
    nodes = points[:runs, ...] + functools.reduce(xp.add, offsets)
    return xp.sum(xp.multiply(weights, sample(order, nodes)), axis=1)


def divided_differences(xp: Namespace, sample: Sample, points: Array) -> Array:
    """Return ``f[points[0], points[1], ...]`` for the first function that `sample` gives.

    The others only have a say in the choice of formula, which will then suit them too.
    """
    points, rounding = xp.sort(points, axis=0), 4 * float_format(xp, points)[0]

    def size(x: Array) -> Array:
        return xp.abs(xp._stop_gradient(x))

    table = sample(0, points)
    error = rounding * size(table)
    for order in range(1, points.shape[0]):
        low, high = points[:-order, ...], points[order:, ...]
        gap, is_tie = high - low, high == low
        rise = table[:, 1:, ...] - table[:, :-1, ...]
        mean = _mean(xp, sample, points, order, _GAUSS)
        slope, doubt = size(mean), size(mean - _mean(xp, sample, points, order, _LOBATTO))
        # The function may round its argument. It may also cancel inside, as exp(x) - 1 does, and
        # then has the error of a number near 1. That is allowed for if the two rules agree.
        noise = error[:, 1:, ...] + error[:, :-1, ...] + rounding * slope * (size(low) + size(high))
        inside = xp.where(doubt < 4 * rounding * slope, rounding * xp.maximum(slope, 1.0), 0)
        agrees = (size(mean * gap - rise) <= noise + inside) & xp.isfinite(noise)
        takes_mean = is_tie | xp.all(agrees, axis=0, keepdims=True)
        gap = xp.where(is_tie, 1, gap)
        table = xp.where(takes_mean, mean, rise / gap)
        is_better = is_tie | (takes_mean & (doubt < (noise + inside) / gap))
        error = xp.where(is_better, doubt + rounding * slope, noise / gap)
    return table[0, 0, ...]
