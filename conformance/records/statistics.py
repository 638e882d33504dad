"""Reductions, norms, and running sums and products."""

import math

import mpmath as mp
import numpy as np

from conformance.record import Call, Data, Exact, Record, each, inf, nan

INTEGERS = np.array([1, 2], np.int32)
#: Powers of two whose squares are out of float32's range, and of float64's.
BIG, SMALL, HUGE, MINUTE = 2.0**100, 2.0**-100, 2.0**1000, 2.0**-1000
ROOT_HALF = math.sqrt(0.5)

FILLED = [
    Call(Data(3, 4), axis=1),
    Call(Data(2, 3, 2), axis=(0, -1), keepdims=True),
    Call(Data(5)),
    Call(Data(2), axis=()),
    Call(Data()),
    Call(Data(0, 3), axis=1),
]
ANY_SIZE = [*FILLED, Call(Data(2, 0), axis=1)]
SPREADS = [Call(Data(3, 4), axis=0, correction=1), *FILLED[:3], Call(Data(2)), FILLED[-1]]
RUNNING = [
    Call(Data(2, 7), axis=1),
    Call(Data(4, 2), axis=0, include_initial=True),
    Call(Data(1)),
    Call(Data(2, 0), axis=-1, include_initial=True),
]
BAD_AXES = [
    Call(Data(2), axis=1).raises(ValueError, "axis 1"),
    Call(Data(2), axis=(0, -1)).raises(ValueError, "repeats"),
]
BAD_FLOATS = [*BAD_AXES, Call(INTEGERS).raises(TypeError, "floating")]
BAD_SPREADS = [*BAD_FLOATS, Call(Data(2), correction="1").raises(TypeError, "correction")]
BAD_RUNNING = [BAD_AXES[0], Call(Data(2, 2)).raises(ValueError, "axis must be given")]


def exact_average(x, axis=None, weights=1, keepdims=False):
    weights = np.broadcast_to(weights, np.broadcast_shapes(x.shape, np.shape(weights)))
    return np.sum(weights * x, axis, keepdims=keepdims) / np.sum(weights, axis, keepdims=keepdims)


def exact_var(x, axis=None, correction=0, keepdims=False):
    count = int(np.prod(np.take(x.shape, range(x.ndim) if axis is None else axis)))
    squares = abs(x - exact_average(x, axis, keepdims=True)) ** 2
    return np.sum(squares, axis, keepdims=keepdims) / (count - correction)


def exact_std(x, **options):
    return each(mp.sqrt)(exact_var(x, **options))


def exact_norm(x, axis=None, keepdims=False, ord=2):
    powers = each(lambda element: abs(element) ** ord)(x)
    return each(lambda total: total ** (1 / mp.mpf(ord)))(np.sum(powers, axis, keepdims=keepdims))


def _running(accumulate, initial):
    def reference(x, axis=0, include_initial=False):
        return np.insert(accumulate(x, axis), [0] * include_initial, initial, axis)

    return reference


def _extreme(name, sign):
    cases = [
        Call([3 * sign, 3 * sign, sign]).gives(3 * sign, grad=[0.5, 0.5, 0], second=0),
        Call([inf * sign, 1]).gives(inf * sign, grad=[1, 0]),
        Call([1, nan]).gives(nan),
        Call(Data(2, 0), axis=1).raises(ValueError, "empty"),
        *BAD_AXES,
    ]
    return Record(name, getattr(np, name), FILLED, dtypes="real integer", cases=cases)


EVERY_KIND = "real complex integer bool"

RECORDS = [
    Record(
        "sum",
        np.sum,
        ANY_SIZE,
        dtypes=EVERY_KIND,
        cases=[
            Call([60000, 60000, -60000]).gives(60000, grad=1, dtype="float16"),
            Call([inf, -inf]).gives(nan, grad=1),
            *BAD_AXES,
        ],
    ),
    _extreme("max", 1),
    _extreme("min", -1),
    Record("all", np.all, ANY_SIZE, dtypes="bool real integer", cases=[Call([nan]).gives(True)]),
    Record("any", np.any, ANY_SIZE, dtypes="bool real integer", cases=[Call([-0.0]).gives(False)]),
    Record(
        "count_nonzero",
        np.count_nonzero,
        ANY_SIZE,
        dtypes=EVERY_KIND,
        cases=[Call([0, -0.0, nan, 2]).gives(2)],
    ),
    Record(
        "mean",
        Exact(exact_average),
        FILLED,
        dtypes="real complex",
        cases=[
            Call([60000, 60000]).gives(60000, grad=0.5, dtype="float16"),
            Call([3e38, 3e38, 3e38, -3e38]).gives(1.5e38, grad=0.25, second=0),
            Call([1.5e308, 1.7e308]).gives(1.6e308, dtype="float64"),
            Call([[3e38, 3e38], [2e-38, 4e-38]], axis=1).gives([3e38, 3e-38]),
            Call([inf, 1]).gives(inf, grad=0.5),
            Call([inf, -inf]).gives(nan),
            Call([]).gives(nan),
            *BAD_FLOATS,
        ],
    ),
    Record(
        "var",
        Exact(exact_var),
        SPREADS,
        dtypes="real complex",
        cases=[
            Call([1 + 2j, -1 - 2j]).gives(5, grad=[1 + 2j, -1 - 2j]),
            Call([2**24 * 1j, (2**24 + 2) * 1j]).gives(1, grad=[-1j, 1j]),
            Call([300, -300, 0, 0]).gives(44992, grad=[150, -150, 0, 0], dtype="float16"),
            Call([2.0**64, -(2.0**64), 0, 0]).gives(2.0**127, grad=[2.0**63, -(2.0**63), 0, 0]),
            Call([3e38, -3e38, -3e38, -3e38]).gives(
                inf, grad=[2.25e38, -7.5e37, -7.5e37, -7.5e37], dtype="float32"
            ),
            Call([3e38] * 3).gives(0, grad=0),
            Call([0.1] * 7).gives(0, grad=0),
            Call([2**24, 2**24, 2**24 + 2]).gives(8 / 9, grad=[-4 / 9, -4 / 9, 8 / 9]),
            Call([2**53] * 9 + [2**53 + 2]).gives(0.36, dtype="float64"),
            Call([1, 2], correction=2).gives(nan),
            Call([1, inf]).gives(nan),
            Call([]).gives(nan),
            *BAD_SPREADS,
        ],
    ),
    Record(
        "std",
        Exact(exact_std),
        SPREADS,
        dtypes="real complex",
        cases=[
            Call([BIG * (3 + 4j), -BIG * (3 + 4j)]).gives(5 * BIG, grad=[0.3 + 0.4j, -0.3 - 0.4j]),
            Call([0.1 + 0.2j] * 7).gives(0, grad=0, second=0),
            Call([SMALL, 2 * SMALL, 6 * SMALL]).gives(
                math.sqrt(14 / 3) * SMALL, grad=np.array([-2, -1, 3]) / math.sqrt(42)
            ),
            Call([3e38, -3e38]).gives(3e38, grad=[0.5, -0.5], second=0),
            Call([MINUTE, 3 * MINUTE]).gives(MINUTE, grad=[-0.5, 0.5], dtype="float64"),
            Call([HUGE, 3 * HUGE], correction=1).gives(HUGE / ROOT_HALF, dtype="float64"),
            Call([2**24, 2**24 + 2]).gives(1, grad=[-0.5, 0.5]),
            Call([60000, -60000]).gives(60000, dtype="float16"),
            Call([2, 2, 2]).gives(0, grad=0, second=0),
            Call([0.1] * 7).gives(0, grad=0, second=0),
            Call([5]).gives(0, grad=0),
            Call([5], correction=1).gives(nan),
            *BAD_SPREADS,
        ],
    ),
    Record(
        "average",
        Exact(exact_average),
        [
            Call(Data(3, 4), axis=1, weights=Data(4, low=0.5)),
            Call(Data(2, 3), axis=(0, 1), weights=Data(2, 1, low=0.5), keepdims=True),
            Call(Data(1, 3), axis=1, weights=Data(2, 3, low=0.5)),
            Call(Data(2), weights=INTEGERS),
            Call(Data(0, 2), axis=1, weights=Data(2, low=0.5)),
            Call(Data(2, 3), axis=0),
        ],
        dtypes="real",
        cases=[
            Call([3e38, 3e38], weights=[3e38, 3e38]).gives(3e38, grad=0.5),
            Call(1.0, weights=[1.0]).raises(TypeError, "x must be an array"),
            Call([SMALL, 5 * SMALL], weights=[3 * SMALL, SMALL]).gives(
                2 * SMALL, grad=[-0.25, 0.75], wrt="weights"
            ),
            Call([2**24, 2**24 + 2], weights=[1, 1]).gives(grad=[-0.5, 0.5], wrt="weights"),
            Call([1, 2], weights=[1, 2**-60]).gives(1, grad=[-(2**-60), 1], wrt="weights"),
            Call([60000, 60000], weights=[300, 100]).gives(60000, dtype="float16"),
            Call([[1, 2], [3, 6]], axis=(1, 0), weights=[[1, 1], [0, 0]]).gives(1.5),
            Call([[[1, 2], [3, 6]]], axis=(2, 1), weights=[[1, 1], [0, 0]]).gives([2]),
            Call([nan, inf, 2], weights=[0, 0, 3]).gives(2, grad=[0, 0, 1]),
            Call([1, 2], weights=[0, 0]).gives(nan),
            Call(Data(2, 3), axis=0, weights=Data(3)).raises(ValueError, r"shape \(2,\)"),
            Call(Data(2), weights=(1, 2)).raises(TypeError, "weights"),
            *BAD_FLOATS,
        ],
    ),
    Record(
        "linalg.vector_norm",
        Exact(exact_norm),
        [*ANY_SIZE, *[Call(Data(2, 3), axis=1, ord=ord) for ord in (1, 3, 4, 1.5, 0.5, -1, -2.5)]],
        dtypes="real complex",
        cases=[
            Call([1e20, 1, 1]).gives(1e20, grad=[1, 1e-20, 1e-20]),
            Call([3 * SMALL, -4 * SMALL]).gives(5 * SMALL, grad=[0.6, -0.8]),
            Call([3 * HUGE, 4 * HUGE]).gives(5 * HUGE, grad=[0.6, 0.8], dtype="float64"),
            Call([3e38, 3e38]).gives(inf, grad=ROOT_HALF, dtype="float32"),
            Call([300, 400]).gives(500, dtype="float16"),
            Call([1e-4], ord=3).gives(1e-4, grad=[1], second=0, dtype="float16"),
            Call([3 * BIG, 4 * BIG, 5 * BIG], ord=3).gives(6 * BIG, grad=[1 / 4, 4 / 9, 25 / 36]),
            Call([SMALL, SMALL], ord=-2).gives(ROOT_HALF * SMALL, grad=ROOT_HALF / 2),
            Call([SMALL, BIG], ord=0.5).gives(BIG, grad=[BIG, 1]),
            Call([SMALL, BIG], ord=1.5).gives(BIG, grad=[SMALL, 1]),
            Call([3, 2], ord=1000).gives(3, dtype="float32"),
            Call([0, 2]).gives(2, grad=[0, 1], second=[0.5, 0]),
            Call([1, 2**-40]).gives(second=[2**-80 - 2**-40, 1 - 2**-40]),
            *[Call([0, 0], ord=ord).gives(0, grad=0, second=0) for ord in (2, 1, 3, 0.5, -1, inf)],
            Call([0, 2], ord=-1).gives(0, grad=0),
            Call([0, 4], ord=0.5).gives(4, grad=[0, 1]),
            Call([-inf, 1]).gives(inf, grad=[-1, 0]),
            Call([inf, 1], ord=3).gives(inf, grad=[1, 0]),
            Call([nan, 1]).gives(nan, grad=nan),
            Call([], ord=inf).gives(0),
            Call([-3, 3, 1], ord=inf).gives(3, grad=[-0.5, 0.5, 0]),
            Call(Data(2), ord="fro").raises(TypeError, "ord"),
            *BAD_FLOATS,
        ],
    ),
    Record(
        "linalg.vector_norm",
        np.linalg.vector_norm,
        [Call(Data(3, 4), axis=0, ord=ord) for ord in (inf, -inf, 0)],
        variant="limits",
        dtypes="real complex",
    ),
    Record(
        "prod",
        np.prod,
        ANY_SIZE,
        dtypes="real complex integer",
        cases=[
            Call([2, 0, 3]).gives(0, grad=[0, 6, 0], second=[3, 5, 2]),
            Call([5, 2, 0, 0]).gives(0, grad=0, second=[0, 0, 10, 10]),
            Call([BIG, BIG, SMALL, SMALL]).gives(1, grad=[SMALL, SMALL, BIG, BIG]),
            Call([MINUTE, MINUTE, HUGE, -3 * HUGE]).gives(-3, dtype="float64"),
            Call([SMALL, SMALL, BIG]).gives(SMALL, second=[BIG, BIG, 2 * SMALL]),
            Call([BIG, BIG, 0]).gives(0, grad=[0, 0, inf], dtype="float32"),
            Call([SMALL, SMALL, inf]).gives(inf),
            Call([512, 512, 2**-10]).gives(256, dtype="float16"),
            Call([0, inf, 2]).gives(nan, grad=[inf, 0, 0]),
            *BAD_AXES,
        ],
    ),
    Record(
        "cumulative_prod",
        _running(np.cumprod, 1),
        RUNNING,
        dtypes="real complex integer",
        cases=[
            Call([2, 0, 0, 3]).gives([2, 0, 0, 0], grad=[1, 2, 0, 0], second=[1, 9, 8, 0]),
            Call([SMALL, SMALL, BIG]).gives([SMALL, 0, SMALL], grad=[2, 1, 0], dtype="float32"),
            Call([HUGE, HUGE, MINUTE]).gives(
                [HUGE, inf, HUGE], grad=[1, 1, inf], weights=[0, 0, 1], dtype="float64"
            ),
            Call([512, 512, 2**-10]).gives([512, inf, 256], dtype="float16"),
            Call([2, 3, nan]).gives([2, 6, nan], grad=[4, 2, 0], weights=[1, 1, 0]),
            *BAD_RUNNING,
        ],
    ),
    Record(
        "cumulative_sum",
        _running(np.cumsum, 0),
        RUNNING,
        dtypes=EVERY_KIND,
        cases=[
            Call([60000, 60000, -60000]).gives([60000, inf, 60000], dtype="float16"),
            Call([2048] + [1] * 40).gives(2048 + np.arange(41), dtype="float16"),
            Call([1, inf, 2]).gives([1, inf, inf], grad=[3, 2, 1]),
            *BAD_RUNNING,
        ],
    ),
    Record(
        "diff",
        np.diff,
        [
            Call(Data(3, 4)),
            Call(Data(3, 2), axis=0, n=2, prepend=Data(1, 2), append=Data(2, 2)),
            Call(Data(2, 3), prepend=Data()),
            Call(Data(3), n=0),
            Call(Data(2), n=3),
        ],
        dtypes=EVERY_KIND,
        cases=[
            Call(Data(2), n=-1).raises(ValueError, "negative"),
            Call(Data(2), n=1.0).raises(TypeError, "n must"),
            Call(Data()).raises(ValueError, "axis"),
        ],
    ),
]
