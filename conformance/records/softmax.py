"""`softmax` and its kin. The plain record of `logsumexp` is with the representative ops."""

import math

import mpmath as mp
import numpy as np

from conformance.record import Call, Data, Exact, Record, each, inf, nan

INTEGERS = np.array([1, 2], np.int32)
MASK = np.array([True, False, True, True])
LOG_2 = math.log(2)
#: ``exp(-40)``, which is lost beside 1 even in float64.
TINY = 4.248354255291589e-18
LOGISTIC_1 = 0.7310585786300049

exp, log = each(mp.exp), each(mp.log)


def exact_softmax(x, axis=-1, *, where=True):
    terms = np.asarray(exp(x) * where, object)
    return terms / np.sum(terms, axis=axis, keepdims=True)


def exact_log_softmax(x, axis=-1):
    return log(exact_softmax(x, axis))


def exact_logsumexp(x, weights=1, axis=None):
    return log(np.sum(exp(x) * weights, axis=axis))


def exact_logcumsumexp(x, axis=-1):
    return log(np.cumsum(exp(x), axis=axis))


def exact_cross_entropy(logits, targets, axis=-1):
    losses = -exact_log_softmax(logits, axis)
    if targets.dtype == object:
        return np.sum(targets * losses, axis=axis)
    return np.take_along_axis(losses, np.expand_dims(targets, axis), axis).squeeze(axis)


def _labels(*labels, dtype=np.int32):
    return np.array(labels, dtype)


ROWS = [
    Call(Data(3, 4)),
    Call(Data(2, 3, 2), axis=(0, -1)),
    Call(Data(), axis=None),
    Call(Data(0, 2)),
    Call(Data(2, 0)),
]
BAD_ROWS = [
    Call(Data(2), axis=1).raises(ValueError, "axis 1"),
    Call(Data(2), where=[1.0, 0.0]).raises(TypeError, "where"),
    Call(1.0, where=MASK).raises(TypeError, "x must be an array"),
    Call(Data(2), where=MASK).raises(ValueError, "broadcast"),
    Call(INTEGERS).raises(TypeError, "floating"),
]

RECORDS = [
    Record(
        "logsumexp",
        Exact(exact_logsumexp),
        [
            Call(Data(3, 4), axis=1),
            Call(Data(3), weights=Data(2, 3), axis=0),
            Call(Data(3), weights=-2.0),
            Call(Data(0, 2), axis=1),
        ],
        variant="complex",
        dtypes="complex",
        cases=[
            Call([0j, -40 + 0j]).gives(TINY, grad=[1, TINY]),
            Call([1e8 + 1j, 1e8 + 1j]).gives(1e8 + LOG_2 + 1j, grad=0.5),
            Call([4j, complex(-inf, 1)]).gives((4 - 2 * math.pi) * 1j, grad=[1, 0]),
            Call([complex(-inf, 0)] * 2).gives(-inf, grad=0),
            Call([complex(inf, 1), 5j]).gives(complex(inf, 1)),
            Call([1j, complex(nan, 0)], where=[True, False]).gives(1j, grad=[1, 0]),
            Call([1j, 1e8 + 1j], weights=[1, 0]).gives(1j, grad=[1, 0]),
            Call([0, 0], weights=[1j, 1j]).gives(LOG_2 + 0.5j * math.pi, dtype="float64"),
            Call(np.zeros(0, complex)).gives(-inf),
        ],
    ),
    Record(
        "logsumexp",
        Exact(exact_logsumexp),
        [Call(Data(3), weights=Data(2, 3, low=0.5), axis=0)],
        variant="weighted",
        cases=[
            Call([0, 0], weights=[0.25, 0.75]).gives(0, grad=[0.25, 0.75], second=0),
            Call([0, 0], weights=[3e38, 3e38]).gives(89.28999302709, grad=0.5, dtype="float32"),
            Call([1, 2], weights=[0, 0]).gives(-inf, grad=0),
            Call([0, -inf, 0], weights=[2, 1, 0]).gives(LOG_2, grad=[0.5, 0, 0.5], wrt="weights"),
            Call([inf, inf, 0], weights=[1, 3, 1]).gives(inf, grad=[0.25, 0.75, 0]),
            Call([nan, 0], weights=[0, 1]).gives(0, grad=[0, 1]),
            Call([nan, 0], weights=[1, 1]).gives(nan),
            Call([0, 0], weights=[2, -1]).gives(nan),
            Call([0, 0], weights=[1, nan], where=[True, False]).gives(0, grad=[1, 0]),
            Call([], weights=[]).gives(-inf),
        ],
    ),
    Record(
        "softmax",
        Exact(exact_softmax),
        [*ROWS, Call(Data(2, 1), where=MASK), Call(Data(4), axis=0, where=np.ones((2, 1), bool))],
        cases=[
            Call([40, 0]).gives([1, TINY], grad=[TINY, -TINY], weights=[1, 0]),
            Call([3, 3]).gives(0.5, grad=[0.25, -0.25], second=0, weights=[1, 0]),
            Call([-inf, 0, 1]).gives(
                grad=[0, -0.3932238664829637, 0.3932238664829637], weights=[1, 2, 4]
            ),
            Call([-inf, 0, 0]).gives(grad=[0, 0.25, -0.25], weights=[inf, 1, 0]),
            Call([-inf, -inf]).gives([0, 0], grad=0, second=0, weights=[1, 2]),
            Call([inf, inf, 0]).gives([0.5, 0.5, 0]),
            Call([nan, 0]).gives([nan, nan]),
            Call([nan, 0], where=[False, True]).gives([0, 1], grad=0, weights=[1, 2]),
            Call([]).gives([]),
            *BAD_ROWS,
        ],
    ),
    Record(
        "log_softmax",
        Exact(exact_log_softmax),
        ROWS,
        cases=[
            Call([20, 0]).gives([-2.06115369216775e-09, -20], dtype="float32"),
            Call([40, 0]).gives([-TINY, -40], grad=[TINY, -TINY], second=0, weights=[1, 0]),
            Call([-1e10, -1e10, -1e10]).gives(-math.log(3)),
            Call([-inf, 0, 1]).gives(grad=[0, LOGISTIC_1, -LOGISTIC_1], weights=[0, 1, 0]),
            Call([-inf, -inf]).gives(-inf, grad=1),
            Call([inf, inf, 0]).gives([-LOG_2, -LOG_2, -inf]),
            Call([nan, 0]).gives(nan),
            Call([nan, 0, 0], where=[False, True, True]).gives(
                [-inf, -LOG_2, -LOG_2], grad=[0, 0.5, -0.5], weights=[4, 1, 0]
            ),
            *BAD_ROWS,
        ],
    ),
    Record(
        "logcumsumexp",
        Exact(exact_logcumsumexp),
        [Call(Data(2, 3)), Call(Data(6, 2), axis=0), Call(Data(1)), Call(Data(2, 0))],
        cases=[
            Call([-300, 300, -700]).gives([-300, 300, 300], grad=[1, 5, 0], weights=[1, 2, 3]),
            Call([0, -40]).gives([0, TINY], grad=[2, TINY], second=0),
            Call([1e8, 1e8]).gives(grad=[1.5, 0.5]),
            Call([-inf, -inf, 0]).gives([-inf, -inf, 0], grad=[0, 0, 1]),
            Call([0, inf, inf]).gives([0, inf, inf], grad=[1, 1.5, 0.5]),
            Call([0, nan, 0]).gives([0, nan, nan], grad=[1, 0, 0], weights=[1, 0, 0]),
            Call(Data(2), axis=None).raises(TypeError, "axis"),
            Call(INTEGERS).raises(TypeError, "floating"),
        ],
    ),
    Record(
        "cross_entropy",
        Exact(exact_cross_entropy),
        [
            Call(Data(3, 4), _labels(0, 3, 1)),
            Call(Data(3, 2), Data(3, 2, low=0, high=1), axis=0),
            Call(Data(2, 3, 2), _labels([0, 2], [1, 1], dtype=np.uint8), axis=1),
            Call(Data(3), np.array(2, np.int32)),
            Call(Data(0, 2), _labels()),
        ],
        cases=[
            Call([[40, 0]], _labels(0)).gives([TINY], grad=[[-TINY, TINY]], second=0),
            Call([40, 0], [1, 0]).gives(TINY, grad=[-TINY, TINY], second=0),
            Call([1e8, 1e8], 1).gives(LOG_2, grad=[0.5, -0.5]),
            Call([-inf, 0, 0], [0, 0.5, 0.5]).gives(LOG_2, grad=0),
            Call([-inf, 0], 0).gives(inf, grad=[-1, 1]),
            Call([inf, 0], 0).gives(0, grad=0),
            Call([-inf, -inf], 0).gives(inf, grad=[-1, 0]),
            Call([[0, 0]] * 3, _labels(-1, 2, 0)).gives(
                [nan, nan, LOG_2], grad=[[0, 0], [0, 0], [-0.5, 0.5]], weights=[0, 0, 1]
            ),
            Call([0, 0], 2).gives(nan, grad=nan),
            Call(Data(2, 2), [0.0, 1.0]).raises(ValueError, "labels must be integers"),
            Call(Data(2, 2), _labels([0], [1])).raises(ValueError, r"shape \(2,\)"),
            Call(Data(2, 2), [True, False]).raises(TypeError, "integer labels"),
            Call(INTEGERS, 0).raises(TypeError, "floating"),
        ],
    ),
]
