"""`Unbounded` arithmetic in kernels: a mantissa, and an integer exponent of the same width.

Mantissas start between 1 and 2, and are left to grow until the end of a run of products.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from portops._core.dtypes import Shape
from portops._graph.graph import FLOAT32, Graph, Node
from portops._graph.placing import joined
from portops._graph.scanning import Monoid, State, narrowed, part_of, scanned


class _Format(NamedTuple):
    floats: np.dtype[Any]
    integers: np.dtype[Any]
    fraction: int  # in bits
    bias: int

    @property
    def of_zero(self) -> int:
        """Zero's exponent: far below any other, though those of a whole run can be added."""
        return -(1 << self.fraction)


_SINGLE = _Format(FLOAT32, np.dtype(np.int32), 23, 127)
_DOUBLE = _Format(np.dtype(float), np.dtype(np.int64), 52, 1023)
# How many mantissas may be multiplied without overflow. Longer rows of float32 are widened,
# which also keeps their sums from drifting.
_SINGLE_RUN, _DOUBLE_RUN = 100, 1000


def _format(x: Node) -> _Format:
    return _SINGLE if x.dtype.itemsize == 4 else _DOUBLE


def _map(g: Graph, name: str, *operands: Node | float) -> Node:
    """Apply an instruction, with numbers in the dtype of the last node."""
    dtype = [x.dtype for x in operands if isinstance(x, Node)][-1]
    return g.map(name, *[x if isinstance(x, Node) else g.literal(x, dtype) for x in operands])


def _power_of_two(g: Graph, biased: Node) -> Node:
    form = _format(biased)
    return g.map("bitcast", _map(g, "shl", biased, form.fraction), dtype=form.floats)


def _tidied(g: Graph, x: State) -> State:
    """Bring between 1 and 2 a mantissa that is not subnormal, unless it is zero or not finite."""
    (mantissa, exponent), form = x, _format(x[0])
    _, integers, fraction, bias = form
    bits, full = g.map("bitcast", mantissa, dtype=integers), 2 * bias + 1
    field = _map(g, "and", _map(g, "shr", bits, fraction), full)
    near_one = _map(g, "or", _map(g, "and", bits, ~(full << fraction)), bias << fraction)
    is_zero = g.compare("eq", field, 0)
    bits = g.map("select", g.map("or", is_zero, g.compare("eq", field, full)), bits, near_one)
    exponent = g.map("add", _map(g, "sub", exponent, bias), field)
    exponent = _map(g, "select", is_zero, form.of_zero, exponent)
    return g.map("bitcast", bits, dtype=form.floats), exponent


def split(g: Graph, x: Node, length: int) -> State:
    """Return the mantissas and the exponents of floats, for work on rows of this `length`."""
    form = _SINGLE if x.dtype.itemsize <= 4 and length <= _SINGLE_RUN else _DOUBLE
    mantissa, exponent = g.cast(x, form.floats), g.literal(0, form.integers)
    if form is _SINGLE or x.dtype == form.floats:
        is_subnormal = g.compare("lt", g.map("abs", mantissa), 2.0 ** (1 - form.bias))
        lift = _map(g, "select", is_subnormal, 2.0**form.fraction, g.literal(1, form.floats))
        mantissa = g.map("mul", mantissa, lift)
        exponent = _map(g, "select", is_subnormal, -form.fraction, exponent)
    return _tidied(g, (mantissa, exponent))


def rounded(g: Graph, x: State, dtype: np.dtype[Any]) -> Node:
    """Return the nearest floats."""
    (mantissa, exponent), bias = x, _format(x[0]).bias
    # An exact zero spares them an underflow, which is slow on some processors.
    is_finite = g.compare("lt", g.map("abs", mantissa), math.inf)
    vanishes = g.map("and", g.compare("lt", exponent, 2 - 2 * bias), is_finite)
    mantissa = g.map("select", vanishes, _map(g, "mul", mantissa, 0), mantissa)
    # It takes two factors to cross the whole range.
    biases = _map(g, "min", _map(g, "max", _map(g, "add", exponent, 2 * bias), 2), 4 * bias)
    half = _map(g, "shr", biases, 1)
    for part in (half, g.map("sub", biases, half)):
        mantissa = g.map("mul", mantissa, _power_of_two(g, part))
    return narrowed(g, mantissa, dtype)


def _product(g: Graph, a: State, b: State) -> State:
    return g.map("mul", a[0], b[0]), g.map("add", a[1], b[1])


def _chained(g: Graph, a: State, b: State) -> State:
    """Multiply as `chain` does: zero times an infinity or a NaN is zero."""
    mantissa, exponent = _product(g, a, b)
    is_zero = g.compare("lt", exponent, _format(exponent).of_zero // 2)
    return _map(g, "select", is_zero, 0, mantissa), exponent


def _sum(g: Graph, a: State, b: State) -> State:
    top, form = g.map("max", a[1], b[1]), _format(a[0])
    origin = _map(g, "sub", top, form.bias)
    first, second = (
        _power_of_two(g, _map(g, "max", g.map("sub", x[1], origin), 1)) for x in (a, b)
    )
    total = g.map("muladd", a[0], first, g.map("mul", b[0], second))
    return total, _map(g, "select", g.compare("eq", total, 0), form.of_zero, top)


def _composed(g: Graph, first: State, then: State) -> State:
    """Compose two maps ``y -> a * y + b``, each as the parts of `a` and those of `b`."""
    return *_chained(g, first[:2], then[:2]), *_sum(g, _chained(g, first[2:], then[:2]), then[2:])


def _both_tidied(g: Graph, x: State) -> State:
    return _tidied(g, x[:2]) + _tidied(g, x[2:])


class UnboundedNodes:
    """The counterpart of `Unbounded` for the nodes of a graph. Zero always wins in its products."""

    def __init__(self, g: Graph, parts: State) -> None:
        self.g, self.parts = g, parts

    def __mul__(self, other: UnboundedNodes) -> UnboundedNodes:
        return UnboundedNodes(self.g, _chained(self.g, self.parts, other.parts))

    def __add__(self, other: UnboundedNodes) -> UnboundedNodes:
        return UnboundedNodes(self.g, _sum(self.g, self.parts, other.parts))

    def before(self, terms: UnboundedNodes | None = None, step: int = 1) -> UnboundedNodes:
        monoid, parts = Monoid((1, 0), _chained, _tidied), self.parts
        if terms:
            monoid = Monoid((1, 0, 0, _format(parts[0]).of_zero), _composed, _both_tidied)
            parts += terms.parts
        running = scanned(self.g, monoid, parts, len(parts[0].shape) - 1, step)
        return UnboundedNodes(self.g, running.before[-2:])


def running_product(g: Graph, x: Node) -> State:
    """Return the running products along the last axis."""
    parts = split(g, x, x.shape[-1])
    return scanned(g, Monoid((1, 0), _product, _tidied), parts, len(x.shape) - 1).through


def _over_rows(g: Graph, arrays: State, parts_of: Callable[..., State]) -> State:
    """Along the last axis, multiply the first two ``parts_of(*arrays)``, and add up any others."""
    *rows, length = arrays[0].shape
    if length <= _DOUBLE_RUN:
        mantissa, *whole_numbers = parts_of(*arrays)
        exponent, *counts = [g.reduce("sum", x, (len(rows),)) for x in whole_numbers]
        return *_tidied(g, (g.reduce("prod", mantissa, (len(rows),)), exponent)), *counts

    def totals(part: slice, runs: Shape) -> list[Node]:
        cut = [g.reshape(part_of(g, x, len(rows), part), (*rows, *runs)) for x in arrays]
        return [g.reshape(x, (*rows, runs[0])) for x in _over_rows(g, tuple(cut), parts_of)]

    run = min(range(_DOUBLE_RUN, _DOUBLE_RUN // 4, -1), key=lambda each: length % each > 0)
    count, rest = divmod(length, run)
    pieces = [totals(slice(count * run), (count, run))]
    pieces += [totals(slice(-rest, None), (1, rest))] if rest else []
    runs = [joined(g, len(rows), each) for each in zip(*pieces, strict=True)]
    return _over_rows(g, tuple(runs), lambda *parts: parts)


def row_product(g: Graph, x: Node) -> State:
    """Return the product along the last axis."""
    return _over_rows(g, (x,), lambda part: split(g, part, x.shape[-1]))


def product_of_others(g: Graph, x: Node) -> State:
    """Return for each element the product of the rest of its row, in which zero wins.

    That is the whole product divided by the element. What cannot be divided out is counted instead.
    """

    def parts_of(part: Node) -> State:
        mantissa, exponent = split(g, part, x.shape[-1])
        size = g.map("abs", mantissa)
        kinds = (
            g.compare("eq", size, math.inf),
            g.compare("ne", size, size),
            g.compare("eq", size, 0),
        )
        is_special = functools.reduce(functools.partial(g.map, "or"), kinds)
        mantissa = g.map("select", is_special, _map(g, "copysign", 1, mantissa), mantissa)
        counts = [g.cast(each, exponent.dtype) for each in kinds]
        return mantissa, _map(g, "select", is_special, 0, exponent), *counts

    totals, own = _over_rows(g, (x,), parts_of), parts_of(x)
    mantissa, exponent = g.map("div", totals[0], own[0]), g.map("sub", totals[1], own[1])
    infinities, nans, zeros = map(functools.partial(g.compare, "lt"), own[2:], totals[2:])
    mantissa = g.map("select", infinities, _map(g, "mul", mantissa, math.inf), mantissa)
    mantissa = _map(g, "select", nans, math.nan, mantissa)
    exponent = _map(g, "select", zeros, _format(exponent).of_zero, exponent)
    return _map(g, "select", zeros, 0, mantissa), exponent
