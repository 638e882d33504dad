"""Write out factorizations and solves of small matrices.

Rows are vectors. The work is in float64 with partial pivoting, as NumPy's is. Whenever a matrix is
close to singular, or a result is not finite, the library gives the answer or the error.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from portops._core.dtypes import Spec
from portops._fuse.llvm import elementary
from portops._fuse.llvm.instructions import cast
from portops._fuse.llvm.ir import I1, I64, Type, Value
from portops._fuse.llvm.render import spend
from portops._fuse.loops.lanes import Small, any_true, joined, lanes_of, pick, placed
from portops._fuse.loops.memory import each_point
from portops._fuse.loops.routine import Routine, Writer
from portops._graph.graph import FLOATS, LibraryCall

Rows = list[Value]
#: From matrices and an op's parameters to its results, and the reasons to doubt them.
Method = Callable[..., tuple[list[Value], list[Value]]]

_ROUNDING = 2.0**-44  # a pivot that has shrunk by this factor may be rounding alone
_LEAST_PIVOT = 2.0**-120  # from here to its reciprocal, products of eight stay in range
_DOUBLE = Type("double")


def _size(x: Value) -> Value:
    return x.intrinsic("fabs")


def _across(number: Value, row: Value) -> Value:
    return pick(number, [0] * max(row.type.lanes, 1))


def _less(row: Value, factor: Value, other: Value) -> Value:
    return _across(-factor, row).muladd(other, row)


def _doubts_of(pivot: Value, scale: Value) -> Value:
    is_clear = pivot > (scale * _ROUNDING).at_least(_LEAST_PIVOT)
    return (is_clear & (pivot < 1 / _LEAST_PIVOT)) ^ 1


def _eliminate(a: Rows, *others: Rows) -> tuple[Value, list[Value]]:
    """Make `a` upper triangular, doing the same to `others`. Return its determinant, and doubts."""
    scales, doubts = reduce(Value.at_least, map(_size, a)), []
    determinant = a[0].code.constant(_DOUBLE, 1)
    for k in range(len(a)):
        for r in range(k + 1, len(a)):
            is_larger = _size(a[r].lane(k)) > _size(a[k].lane(k))
            determinant = is_larger.select(-determinant, determinant)
            for x in (a, *others):
                x[k], x[r] = is_larger.select(x[r], x[k]), is_larger.select(x[k], x[r])
        determinant *= (pivot := a[k].lane(k))
        doubts.append(_doubts_of(_size(pivot), scales.lane(k)))
        for r in range(k + 1, len(a)):
            factor = a[r].lane(k) / pivot
            for x in (a, *others):
                x[r] = _less(x[r], factor, x[k])
    return determinant, doubts


def _substitute(a: Rows, b: Rows, lower: bool = False) -> tuple[list[Value], list[Value]]:
    order = range(len(a))[:: 1 if lower else -1]
    for done, k in enumerate(order, 1):
        b[k] = b[k] / _across(a[k].lane(k), b[k])
        for r in order[done:]:
            b[r] = _less(b[r], a[r].lane(k), b[k])
    return [joined(b)], []


def _solve(a: Rows, b: Rows) -> tuple[list[Value], list[Value]]:
    _, doubts = _eliminate(a, b)
    return _substitute(a, b)[0], doubts


def _identity(a: Rows) -> Rows:
    zeros, one = a[0].like(0), a[0].code.constant(_DOUBLE, 1)
    return [placed(zeros, one, at) for at in range(len(a))]


def _cofactors(a: Rows) -> tuple[list[Value], list[Value]]:
    determinant, doubts = _eliminate(a, b := _identity(a))
    turned = pick(_substitute(a, b)[0][0], lanes_of((len(a), len(a))).T)
    return [turned * _across(determinant, turned)], doubts


def _determinant(a: Rows) -> tuple[list[Value], list[Value]]:
    determinant, doubts = _eliminate(a)
    return [determinant], doubts


def _log_determinant(a: Rows) -> tuple[list[Value], list[Value]]:
    determinant, doubts = _eliminate(a)
    sign = determinant.like(1).intrinsic("copysign", determinant)
    return [sign, elementary.log(_size(determinant))], doubts


def _cholesky(a: Rows, upper: bool) -> tuple[list[Value], list[Value]]:
    lanes, whole = lanes_of((len(a), len(a))), joined(a)
    whole = whole * 0.5 + pick(whole, lanes.T) * 0.5
    rows, doubts = [pick(whole, row) for row in lanes], []
    for k in range(len(rows)):
        doubts.append(_doubts_of(pivot := rows[k].lane(k), _size(whole.lane(lanes[k, k]))))
        root = pivot.intrinsic("sqrt")
        row = placed(rows[k] / _across(root, rows[k]), root, k)
        rows[k] = placed(row.like(0), pick(row, lanes[0, k:]), lanes[0, k:])
        for r in range(k + 1, len(rows)):
            rows[r] = _less(rows[r], row.lane(r), rows[k])
    return [pick(joined(rows), lanes if upper else lanes.T)], doubts


def _apply(method: Method, args: Sequence[Any], dtype: np.dtype[Any]) -> tuple[list[Value], Value]:
    """Return the results for one matrix of each argument, and whether they are in doubt."""

    def rows_of(x: Small) -> Rows:
        whole = cast(x.value, x.dtype.name, "float64")
        return [pick(whole, row) for row in x.lanes]

    outs, doubts = method(*[rows_of(x) if type(x) is Small else x for x in args])
    doubts += [any_true(_size(out).compare("uge", math.inf)) for out in outs]
    return [cast(out, "float64", dtype.name) for out in outs], reduce(operator.or_, doubts)


def _by_matrix(
    method: Method, code: Routine, call: LibraryCall, args: list[Any]
) -> list[Any] | None:
    arrays, dtype = [x for x in args if type(x) is not bool], call.results[0].dtype
    fit = [
        x.dtype == dtype and 0 not in x.shape and code.is_small(Spec(x.shape[-2:], dtype))
        for x in arrays
    ]
    if dtype not in FLOATS or not all(fit):
        return None
    if not (stack := np.broadcast_shapes(*[x.shape[:-2] for x in arrays])):
        outs, doubt = _apply(method, args, dtype)
        return code.unless(doubt, outs, call, args)
    stacks = [code.in_memory(x).spread((*stack, *x.shape[-2:])) for x in arrays]
    results, in_doubt, start = list(map(code.new, call.results)), code.room(1), code.length
    in_doubt.store(code.constant(I1, 0))
    with each_point(code, stack) as point:
        matrices = [code.settled(each.at(0, *point)) for each in stacks]
        outs, doubt = _apply(method, [*matrices, *args[len(arrays) :]], dtype)
        for result, out in zip(results, outs, strict=True):
            result.at(0, *point).store(out)
        in_doubt.store(in_doubt.load(I1) | doubt)
    spend(code.watch, code.constant(I64, math.prod(stack) * (code.length - start)))
    with code.only_if(in_doubt.load(I1), rare=True):
        code.call_library(call, args, results)
    return list(map(code.settled, results))


_METHODS: dict[str, Method] = {
    "linalg.inv": lambda a: _solve(a, _identity(a)),
    "linalg.det": _determinant,
    "linalg.slogdet": _log_determinant,
    "linalg.cholesky": _cholesky,
    "_cofactors": _cofactors,
    "_solve": _solve,
    "_solve_triangular": _substitute,
}
#: By the op's name.
WRITERS: dict[str, Writer] = {name: partial(_by_matrix, x) for name, x in _METHODS.items()}
