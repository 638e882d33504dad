"""Six ops that stand for the kinds of kernel, and that every run checks."""

import mpmath as mp
import numpy as np

from conformance.record import Call, Data, Elementwise, Exact, Record, each, inf, nan

INTEGERS = np.array([1, 2], np.int32)
MASK = np.array([True, False, True, True])


@each
def _clip(x, min=None, max=None):
    x = x if min is None or x >= min else min
    return x if max is None or x <= max else max


def _rrelu(x, l=1 / 8, u=1 / 3, *, r=None, train=True):  # noqa: E741
    return each(lambda x, r: x if x >= 0 else x * r)(x, r if train else (l + u) / 2)


def _logsumexp(x, axis=None, *, keepdims=False, where=True, weights=1):
    terms = np.asarray(each(mp.exp)(x) * weights * where, object)
    return each(mp.log)(np.sum(terms, axis=axis, keepdims=keepdims))


def _slopes(*shape):
    return Data(*shape, low=0.125, high=0.33)


RECORDS = [
    Record(
        "clip",
        Exact(_clip),
        [
            Call(Data(3, 4), -1, 2),
            Call(Data(3, 4), Data(4, high=0), Data(3, 1, low=0)),
            Call(Data(5), min=Data(5)),
            Call(Data(), max=1),
            Call(Data(0, 2), -1, 2),
        ],
        dtypes="real integer",
        cases=[
            Call([-1, 0, 1, 2], min=0.0, max=1.0).gives([0, 0, 1, 1], grad=[0, 1, 1, 0], second=0),
            Call([0, 1, 2], min=1.0, max=1.0).gives([1, 1, 1], grad=[0, 1, 0]),
            Call([-1, 0, 1], [0, 0, 0]).gives(grad=[1, 0, 0], wrt=1),
            Call([-inf, inf, nan], -1.0, 1.0).gives([-1, 1, nan]),
            Call([0, 1], nan, 2.0).gives([nan, nan]),
            Call([0, 1], 0.0, [nan, 2]).gives([nan, 1]),
            Call([0.0], 2.0, 1.0).raises(ValueError, r"min \(2.0\)"),
            Call([0.0], np.float32(2), np.float32(1)).raises(ValueError, r"min \(2.0\)"),
            Call(INTEGERS, 0.5).raises(TypeError, "min"),
            Call([1j], 0.0).raises(TypeError, "complex"),
        ],
    ),
    Elementwise(
        "linear_interpolate",
        lambda p, x, y: p * x + (1 - p) * y,
        [(0, 1), (-inf, inf), (-inf, inf)],
        cases=[
            Call([1, 0], [1e-8, 1e8], [1e8, 1e-8]).gives([1e-8, 1e-8]),
            Call([1, 0], [2, inf], [inf, 3]).gives([2, 3]),
            Call(0.25, [4, 8], 0.0).gives([1, 2], grad=[0.25, 0.25], wrt=1),
            Call([0.5], INTEGERS, 1.0).raises(TypeError, "x must have a floating"),
            Call([0.5, 0.5], [1, 2, 3], 1.0).raises(ValueError, "broadcast"),
        ],
    ),
    Record(
        "rrelu",
        Exact(_rrelu),
        [
            Call(Data(3, 4), r=_slopes(3, 4)),
            Call(Data(5), 0.25, 0.5, r=_slopes(5), train=False),
            Call(Data(high=0), r=_slopes()),
            Call(Data(0, 2), r=_slopes(0, 2)),
        ],
        cases=[
            Call([-2, 0, 2], r=[0, 0.25, 0.25]).gives([0, 0, 2], grad=[0, 1, 1], second=0),
            Call([-inf, inf], train=False).gives([-inf, inf], grad=[11 / 48, 1]),
            Call([1.0], 0.5, 0.25).raises(ValueError, "l=0.5"),
            Call([1.0], 0.5, 1.0).raises(ValueError, "u=1.0"),
            Call([1, 2], r=[0.25]).raises(ValueError, "shape"),
            Call(INTEGERS).raises(TypeError, "floating"),
        ],
    ),
    Record(
        "rrelu",
        None,
        [Call(Data(3, 4), rng=0), Call(Data(5), return_r=True, rng=1), Call(Data(0), rng=2)],
        variant="drawn",
    ),
    Elementwise(
        "sqrt",
        mp.sqrt,
        [(0, inf)],
        dtypes="real complex",
        cases=[
            Call([0, inf, -1]).gives([0, inf, nan], grad=[inf, 0, nan]),
            Call([0, 4]).gives(grad=[0, 0.25], weights=[0, 1]),
            Call([1e-25, 1e24]).gives(
                second=[-7.905694094769151e36, -2.49999986564e-37], dtype="float32"
            ),
            Call(INTEGERS).raises(TypeError, "floating"),
        ],
    ),
    Elementwise(
        "rsqrt",
        lambda x: 1 / mp.sqrt(x),
        [(0, inf)],
        dtypes="real complex",
        cases=[
            Call([0, inf, -1]).gives([inf, 0, nan], grad=[-inf, 0, nan]),
            Call([1.5e-26]).gives(grad=[-2.7216551685984262e38], dtype="float32"),
            Call(INTEGERS).raises(TypeError, "floating"),
        ],
    ),
    Record(
        "logsumexp",
        Exact(_logsumexp),
        [
            Call(Data(3, 4), axis=1),
            Call(Data(2, 3, 2), axis=(0, -1), keepdims=True),
            Call(Data(2, 4), axis=-1, where=MASK, weights=Data(4, low=0.5)),
            Call(Data(2, 3)),
            Call(Data()),
            Call(Data(0, 2), axis=1),
            Call(Data(2, 0), axis=1),
        ],
        cases=[
            Call([0, -40]).gives(4.248354255291589e-18),
            Call([1e8, 1e8]).gives(grad=[0.5, 0.5]),
            Call([-inf, -inf]).gives(-inf, grad=[0, 0], second=[0, 0]),
            Call([inf, 1]).gives(inf, grad=[1, 0]),
            Call([inf, inf, 0]).gives(inf, grad=[0.5, 0.5, 0]),
            Call([nan, 0]).gives(nan),
            Call([]).gives(-inf),
            Call([inf, 0], weights=[0, 1]).gives(0, grad=[0, 1]),
            Call([60000, 60000]).gives(60000, grad=[0.5, 0.5], dtype="float16"),
            Call(Data(2, 2), axis=2).raises(ValueError, "axis"),
            Call(Data(2, 2), axis=(0, -2)).raises(ValueError, "axis"),
            Call(Data(2), axis=0.5).raises(TypeError, "axis"),
            Call(Data(2), where=[1.0, 0.0]).raises(TypeError, "where"),
            Call(INTEGERS).raises(TypeError, "floating"),
        ],
    ),
]
