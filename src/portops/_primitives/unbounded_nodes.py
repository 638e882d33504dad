"""`Unbounded` arithmetic in kernels: a float64 mantissa, and an int64 exponent.

Mantissas start between 1 and 2, and are left to grow until the end of a run of products.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from portops._core.dtypes import Shape
from portops._graph.graph import Graph, Node
from portops._graph.scanning import Monoid, State, narrowed, part_of, scanned
from portops._primitives.chain_rule import chain_in_kernel

_FLOAT, _INT = np.dtype(float), np.dtype(np.int64)
_FRACTION, _BIAS, _FIELD = 52, 1023, 0x7FF
# The exponents that let zero lose every comparison, and an infinity or a NaN win. Zero's is so
# much further out that their product still loses.
_OF_ZERO, _OF_INFINITY = -(2**52), 2**40
_LONGEST_RUN = 1000  # of mantissas, whose product must not overflow


def _map(g: Graph, name: str, *operands: Node | float) -> Node:
    """Apply an instruction, with numbers in the dtype of the last node."""
    dtype = [x.dtype for x in operands if isinstance(x, Node)][-1]
    return g.map(name, *[x if isinstance(x, Node) else g.literal(x, dtype) for x in operands])


def _power_of_two(g: Graph, exponent: Node) -> Node:
    bits = _map(g, "shl", _map(g, "add", exponent, _BIAS), _FRACTION)
    return g.map("bitcast", bits, dtype=_FLOAT)


def _tidied(g: Graph, x: State) -> State:
    """Bring between 1 and 2 a mantissa that is not subnormal."""
    mantissa, exponent = x
    bits = g.map("bitcast", mantissa, dtype=_INT)
    field = _map(g, "and", _map(g, "shr", bits, _FRACTION), _FIELD)
    near_one = _map(g, "or", _map(g, "and", bits, ~(_FIELD << _FRACTION)), _BIAS << _FRACTION)
    is_zero, is_beyond = g.compare("eq", field, 0), g.compare("eq", field, _FIELD)
    exponent = g.map("add", _map(g, "sub", exponent, _BIAS), field)
    bits = g.map("select", g.map("or", is_zero, is_beyond), bits, near_one)
    exponent = _map(g, "select", is_beyond, _OF_INFINITY, exponent)
    return g.map("bitcast", bits, dtype=_FLOAT), _map(g, "select", is_zero, _OF_ZERO, exponent)


def split(g: Graph, x: Node) -> State:
    """Return the mantissas and the exponents of floats."""
    mantissa, exponent = g.cast(x, _FLOAT), g.literal(0, _INT)
    if x.dtype == _FLOAT:
        is_subnormal = g.compare("lt", g.map("abs", x), 2.0 ** (1 - _BIAS))
        lift = _map(g, "select", is_subnormal, 2.0**_FRACTION, g.literal(1, _FLOAT))
        mantissa = g.map("mul", x, lift)
        exponent = _map(g, "select", is_subnormal, -_FRACTION, exponent)
    return _tidied(g, (mantissa, exponent))


def rounded(g: Graph, x: State, dtype: np.dtype[Any]) -> Node:
    """Return the nearest floats."""
    mantissa, exponent = x
    # Exact zeros spare the rest an underflow, which is slow on some processors.
    vanishes = g.compare("lt", exponent, -1500)
    mantissa = g.map("mul", mantissa, g.cast(g.map("not", vanishes), _FLOAT))
    exponent = _map(g, "min", _map(g, "max", exponent, -1500), 1500)
    half = _map(g, "shr", exponent, 1)
    for part in (half, g.map("sub", exponent, half)):
        mantissa = g.map("mul", mantissa, _power_of_two(g, part))
    return narrowed(g, mantissa, dtype)


def _product(g: Graph, a: State, b: State) -> State:
    return g.map("mul", a[0], b[0]), g.map("add", a[1], b[1])


def _chained(g: Graph, a: State, b: State) -> State:
    return chain_in_kernel(g, a[0], b[0]), g.map("add", a[1], b[1])


def _sum(g: Graph, a: State, b: State) -> State:
    top = g.map("max", a[1], b[1])
    first, second = (
        _power_of_two(g, _map(g, "max", g.map("sub", x[1], top), 1 - _BIAS)) for x in (a, b)
    )
    total = g.map("muladd", a[0], first, g.map("mul", b[0], second))
    return total, _map(g, "select", g.compare("eq", total, 0), _OF_ZERO, top)


def _composed(g: Graph, first: State, then: State) -> State:
    """Compose two maps ``y -> a * y + b``, each as the parts of `a` and those of `b`."""
    return *_chained(g, first[:2], then[:2]), *_sum(g, _chained(g, first[2:], then[:2]), then[2:])


PRODUCTS, _CHAINS = Monoid((1, 0), _product, _tidied), Monoid((1, 0), _chained, _tidied)
_MAPS = Monoid((1, 0, 0, _OF_ZERO), _composed, lambda g, x: _tidied(g, x[:2]) + _tidied(g, x[2:]))


class UnboundedNodes:
    """What `Unbounded` is, where zero wins, for the nodes of a graph."""

    def __init__(self, g: Graph, parts: State) -> None:
        self.g, self.parts = g, parts

    def __mul__(self, other: UnboundedNodes) -> UnboundedNodes:
        return UnboundedNodes(self.g, _chained(self.g, self.parts, other.parts))

    def __add__(self, other: UnboundedNodes) -> UnboundedNodes:
        return UnboundedNodes(self.g, _sum(self.g, self.parts, other.parts))

    def before(self, terms: UnboundedNodes | None = None, step: int = 1) -> UnboundedNodes:
        monoid, parts = (_MAPS, self.parts + terms.parts) if terms else (_CHAINS, self.parts)
        running = scanned(self.g, monoid, parts, len(parts[0].shape) - 1, step)
        return UnboundedNodes(self.g, running.before[-2:])


def _over_rows(g: Graph, arrays: State, parts_of: Callable[..., State]) -> State:
    """Along the last axis, multiply the first two ``parts_of(*arrays)``, and add up any others."""
    *rows, length = arrays[0].shape
    if length <= _LONGEST_RUN:
        mantissa, *whole_numbers = parts_of(*arrays)
        exponent, *counts = [g.reduce("sum", x, (len(rows),)) for x in whole_numbers]
        return *_tidied(g, (g.reduce("prod", mantissa, (len(rows),)), exponent)), *counts

    def totals(part: slice, runs: Shape) -> list[Node]:
        cut = [g.reshape(part_of(g, x, len(rows), part), (*rows, *runs)) for x in arrays]
        return [g.reshape(x, (*rows, runs[0])) for x in _over_rows(g, tuple(cut), parts_of)]

    run = min(range(_LONGEST_RUN, _LONGEST_RUN // 4, -1), key=lambda each: length % each > 0)
    count, rest = divmod(length, run)
    pieces = [totals(slice(count * run), (count, run))]
    pieces += [totals(slice(-rest, None), (1, rest))] if rest else []
    joined = [g.join(len(rows), each) for each in zip(*pieces, strict=True)]
    return _over_rows(g, tuple(joined), lambda *parts: parts)


def row_product(g: Graph, x: Node) -> State:
    """Return the product along the last axis."""
    return _over_rows(g, (x,), functools.partial(split, g))


def product_of_others(g: Graph, x: Node) -> State:
    """Return for each element the product of the rest of its row, in which zero wins.

    That is the whole product divided by the element. What cannot be divided out is counted instead.
    """

    def parts_of(x: Node) -> State:
        mantissa, exponent = split(g, x)
        size = g.map("abs", mantissa)
        kinds = (
            g.compare("eq", size, math.inf),
            g.compare("ne", size, size),
            g.compare("eq", size, 0),
        )
        is_special = functools.reduce(functools.partial(g.map, "or"), kinds)
        mantissa = g.map("select", is_special, _map(g, "copysign", 1, mantissa), mantissa)
        return (
            mantissa,
            _map(g, "select", is_special, 0, exponent),
            *[g.cast(k, _INT) for k in kinds],
        )

    totals, own = _over_rows(g, (x,), parts_of), parts_of(x)
    mantissa, exponent = g.map("div", totals[0], own[0]), g.map("sub", totals[1], own[1])
    infinities, nans, zeros = map(functools.partial(g.compare, "lt"), own[2:], totals[2:])
    mantissa = g.map("select", infinities, _map(g, "mul", mantissa, math.inf), mantissa)
    mantissa = _map(g, "select", nans, math.nan, mantissa)
    exponent = _map(g, "select", g.map("or", infinities, nans), _OF_INFINITY, exponent)
    return _map(g, "select", zeros, 0, mantissa), exponent
