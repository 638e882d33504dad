"""Lower products, factorizations and solves of many small matrices to elementwise work.

Each entry of the matrices is one array over the stack. As in NumPy, elimination is in float64 and
has partial pivoting.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from portops._core.dtypes import Spec
from portops._graph.graph import Graph, Node
from portops._graph.lowering import NoKernelError, require_program
from portops._graph.unrolling import FEWEST_ROWS, SHORT

Rows = list[list[Node]]

_DOUBLE = np.dtype(float)


def is_thin(a: Node, b: Node, out: Spec) -> bool:
    """Tell whether kernels beat BLAS at a product: with a vector, or with two short sides."""
    rows, columns = (a.shape[-2:-1] or (1,))[0], (b.shape[1:][-1:] or (1,))[0]
    short = [side for side in (rows, a.shape[-1], columns) if side <= SHORT]
    count = math.prod(out.shape) * a.shape[-1] // math.prod(short)
    return 1 in short or (len(short) > 1 and count >= FEWEST_ROWS)


def sum_of_terms(g: Graph, multiply: str, a: Node, b: Node, out: Spec) -> Node:
    """Return a matrix product as a reduction. `multiply` names the op that makes each term."""
    terms, columns = a.shape[-1], b.shape[1:][-1:] or (1,)
    a = g.reshape(a, (*a.shape, 1) if len(a.shape) > 1 else (1, terms, 1))
    b = g.reshape(b, (*b.shape[:-2], 1, terms, *columns))
    wide = np.promote_types(out.dtype, np.float32) if out.dtype.kind not in "iu" else out.dtype

    def product(xp: Any, a: Any, b: Any) -> Any:
        a, b = (xp.astype(x, wide, copy=False) for x in (a, b))
        total = xp.sum(getattr(xp, multiply)(a, b), axis=-2, dtype=wide)
        return xp.astype(total, out.dtype, copy=False)

    return g.reshape(g.traced(product, a, b)[0], out.shape)


class _Entries:
    """Arithmetic on the entries of stacks of matrices."""

    def __init__(self, g: Graph, *stacks: Node) -> None:
        require_program(g)
        if max(size for x in stacks for size in x.shape[-2:]) > SHORT:  # the code grows as the cube
            raise NoKernelError(f"the matrices are larger than {SHORT}x{SHORT}")
        if math.prod(np.broadcast_shapes(*[x.shape[:-2] for x in stacks])) < FEWEST_ROWS:
            raise NoKernelError(f"there are fewer than {FEWEST_ROWS} matrices")
        if stacks[0].dtype not in (np.float32, np.float64):
            raise NoKernelError(f"kernels have no form of it for {stacks[0].dtype}")
        self.g, self.zero, self.one = g, g.literal(0, _DOUBLE), g.literal(1, _DOUBLE)
        self.matrices = list(map(self._rows, stacks))

    def _rows(self, x: Node) -> Rows:
        *stack, rows, columns = map(range, x.shape)
        picked = [[(*stack, range(i, i + 1), range(j, j + 1)) for j in columns] for i in rows]
        return [[self.g.cast(self.g.slice(x, at), _DOUBLE) for at in row] for row in picked]

    def result(self, rows: Rows, out: Spec) -> Node:
        g, shape, axis = self.g, (*out.shape[:-2], 1, 1), len(out.shape) - 2
        lines = [[g.broadcast(g.cast(x, out.dtype), shape) for x in row] for row in rows]
        return g.join(axis, [g.join(axis + 1, line) for line in lines])

    def numbers(self, x: Node, out: Spec) -> Node:
        return self.g.reshape(self.g.cast(x, out.dtype), out.shape)

    def _is_larger(self, a: Node, b: Node) -> Node:
        return self.g.compare("lt", self.g.map("abs", b), self.g.map("abs", a))

    def _swapped_if(self, condition: Node, a: Node, b: Node) -> tuple[Node, Node]:
        return self.g.map("select", condition, b, a), self.g.map("select", condition, a, b)

    def less(self, x: Node, a: Node, b: Node) -> Node:
        """Return ``x - a * b``. Rounding the product lets dependent rows cancel exactly."""
        return self.g.map("sub", x, self.g.map("mul", a, b))

    def eliminate(self, a: Rows, b: Rows = ()) -> tuple[Rows, Rows, Node]:  # type: ignore[assignment]
        """Return `a` made upper triangular, `b` after the same steps, and the exchanges' sign."""
        g, n, sign = self.g, len(a), self.one
        rows = [[*row, *(b[at] if b else ())] for at, row in enumerate(a)]
        for k in range(n):
            for r in range(k + 1, n):
                is_better = self._is_larger(rows[r][k], rows[k][k])
                sign = g.map("select", is_better, g.map("neg", sign), sign)
                pairs = map(partial(self._swapped_if, is_better), rows[k], rows[r])
                rows[k], rows[r] = map(list, zip(*pairs, strict=True))
            pivot = g.map("select", g.compare("eq", rows[k][k], 0), self.one, rows[k][k])
            for r in range(k + 1, n):
                factor = g.map("div", rows[r][k], pivot)
                rows[r] = [self.less(x, factor, y) for x, y in zip(rows[r], rows[k], strict=True)]
        return [row[:n] for row in rows], [row[n:] for row in rows], sign

    def substitute(self, a: Rows, b: Rows, *, lower: bool = False) -> Rows:
        order, b = range(len(a))[:: 1 if lower else -1], list(b)
        for done, k in enumerate(order, 1):
            b[k] = [self.g.map("div", x, self.g.map("nonzero_pivot", a[k][k])) for x in b[k]]
            for r in order[done:]:
                b[r] = [self.less(x, a[r][k], y) for x, y in zip(b[r], b[k], strict=True)]
        return b

    def determinant(self, a: Rows) -> Node:
        """Multiply the pivots in an order in which only the whole product can leave the range."""
        upper, _, total = self.eliminate(a)
        g, pivots = self.g, [row[k] for k, row in enumerate(upper)]
        while pivots:
            best, is_large = pivots.pop(), self._is_larger(total, self.one)
            for at, other in enumerate(pivots):
                is_better = g.map("xor", is_large, self._is_larger(other, best))
                best, pivots[at] = self._swapped_if(is_better, best, other)
            total = g.map("mul", total, best)
        return g.map("add", total, self.zero)  # never -0


def solved(g: Graph, a: Node, b: Node, out: Spec) -> Node:
    entries = _Entries(g, a, b)
    return entries.result(entries.substitute(*entries.eliminate(*entries.matrices)[:2]), out)


def substituted(g: Graph, a: Node, b: Node, lower: bool, out: Spec) -> Node:
    entries = _Entries(g, a, b)
    return entries.result(entries.substitute(*entries.matrices, lower=lower), out)


def inverted(g: Graph, x: Node, out: Spec) -> Node:
    entries, sides = _Entries(g, x), range(x.shape[-1])
    identity = [[entries.one if i == j else entries.zero for j in sides] for i in sides]
    upper, rest, _ = entries.eliminate(entries.matrices[0], identity)
    return entries.result(entries.substitute(upper, rest), out)


def determinants(g: Graph, x: Node, out: Spec) -> Node:
    entries = _Entries(g, x)
    return entries.numbers(entries.determinant(*entries.matrices), out)


def log_determinants(g: Graph, x: Node, out: Sequence[Spec]) -> tuple[Node, Node]:
    entries = _Entries(g, x)
    upper, _, sign = entries.eliminate(*entries.matrices)
    pivots = [row[k] for k, row in enumerate(upper)]
    add: Callable[..., Node] = partial(g.map, "add")
    total = reduce(add, [g.map("log", g.map("abs", pivot)) for pivot in pivots])
    for pivot in pivots:
        sign = g.map("select", g.compare("lt", pivot, 0), g.map("neg", sign), sign)
    sign = g.map("select", g.compare("eq", total, -math.inf), entries.zero, sign)
    return entries.numbers(sign, out[0]), entries.numbers(total, out[1])


def cofactors(g: Graph, x: Node, out: Spec) -> Node:
    entries = _Entries(g, x)
    (a,), sides = entries.matrices, range(x.shape[-1])

    def cofactor(i: int, j: int) -> Node:
        minor = entries.determinant([row[:j] + row[j + 1 :] for row in a[:i] + a[i + 1 :]])
        return g.map("neg", minor) if (i + j) % 2 else minor

    return entries.result([[cofactor(i, j) for j in sides] for i in sides], out)


def cholesky_factors(g: Graph, x: Node, upper: bool, out: Spec) -> Node:
    entries, sides, half = _Entries(g, x), range(x.shape[-1]), g.literal(0.5, _DOUBLE)
    halves = [[g.map("mul", entry, half) for entry in row] for row in entries.matrices[0]]
    factor = [[entries.zero for _ in sides] for _ in sides]
    for j in sides:
        for i in sides[j:]:
            rest = g.map("add", halves[i][j], halves[j][i])
            for k in range(j):
                rest = entries.less(rest, factor[i][k], factor[j][k])
            if i == j:
                factor[j][j] = g.map("sqrt", g.map("positive_pivot", rest))
            else:
                factor[i][j] = g.map("div", rest, factor[j][j])
    return entries.result(list(map(list, zip(*factor, strict=True))) if upper else factor, out)
