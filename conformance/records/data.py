"""The largest elements, distances and the CTC loss."""

import itertools

import mpmath as mp
import numpy as np
from scipy.spatial import distance

from conformance.record import Call, Data, Exact, Record, inf, nan


def _top_k(x, k, axis=-1):
    indices = np.take(np.argsort(-x.astype(float), axis, stable=True), np.arange(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def _segment_max(data, ids, count):
    kind = data.dtype.kind
    lowest = False if kind == "b" else -inf if kind == "f" else np.iinfo(data.dtype).min
    peaks = [data[ids == k].max(axis=0, initial=lowest) for k in range(count)]
    return np.array(peaks, data.dtype).reshape(count, *data.shape[ids.ndim :])


def _cdist(a, b):
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (np.broadcast_to(x, (*stack, *x.shape[-2:])) for x in (a, b))
    out = np.zeros((*stack, a.shape[-2], b.shape[-2]))
    for at in np.ndindex(stack):
        out[at] = distance.cdist(a[at], b[at])
    return out


def _one_ctc_loss(log_probs, target, blank):
    """By the definition: try every alignment."""
    total = 0
    for path in itertools.product(range(log_probs.shape[1]), repeat=len(log_probs)):
        if [label for label, _ in itertools.groupby(path) if label != blank] == list(target):
            total += mp.exp(sum(frame[label] for frame, label in zip(log_probs, path, strict=True)))
    return -mp.log(total)


def _ctc_loss(log_probs, targets, frames, lengths, blank=0):
    if log_probs.ndim == 2:
        return np.array(_one_ctc_loss(log_probs[:frames], targets[:lengths], blank))
    rows = targets if targets.ndim == 2 else np.split(targets, np.cumsum(lengths).astype(int))
    return np.array(
        [
            _one_ctc_loss(log_probs[: int(frames[at]), at], rows[at][: int(lengths[at])], blank)
            for at in range(log_probs.shape[1])
        ],
        object,
    )


def _ints(*values):
    return np.array(values, int)


_LOG_3 = np.log(3)
_TWO_EXAMPLES = [[[0, 0], [0, 0]]] * 2

RECORDS = [
    Record(
        "top_k",
        _top_k,
        [
            Call(Data(3, 5), 2),
            Call(Data(4, 2, 2), 4, axis=0),
            Call(Data(40), 3),
            Call(Data(2, 3), 1),
            Call(Data(2, 3), 0),
            Call(Data(0, 3), 2),
        ],
        dtypes="real integer bool",
        cases=[
            Call([1, 7, 3, 7, 3], 3).gives(([7, 7, 3], [1, 3, 2])),
            Call([-0.0, 0.0, -0.0], 2).gives(([0, 0], [0, 1])),
            Call([inf, -nan, -inf, nan], 3).gives(([nan, nan, inf], [1, 3, 0])),
            Call([inf, nan, nan], 1).gives(([nan], [1])),
            Call(np.array([0, 255, 0], np.uint8), 2).gives(([255, 0], [1, 0])),
            Call(Data(2, 3), 4).raises(ValueError, "only 3"),
            Call(Data(3), -1).raises(ValueError, "negative"),
            Call(Data(3), 1.0).raises(TypeError, "int"),
            Call(Data(), 1).raises(ValueError, "axis"),
            Call([1j], 1).raises(TypeError, "real"),
        ],
    ),
    Record(
        "segment_max",
        _segment_max,
        [
            Call(Data(6, 2), _ints(2, 0, 2, 1, 2, 0), 3),
            Call(Data(2, 3), _ints([1, 5, 0], [-1, 1, 1]), 2),
            Call(Data(), np.array(0), 1),
            Call(Data(2, 0), _ints(0, 1), 2),
            Call(Data(0, 2), _ints(), 0),
        ],
        dtypes="real integer bool",
        cases=[
            Call([2, 2, 1, 2], _ints(0, 0, 0, 2), 3).gives(
                [2, -inf, 2], grad=[0.5, 0.5, 0, 1], second=0
            ),
            Call([-inf, -inf, inf], _ints(0, 0, 1), 2).gives([-inf, inf], grad=[0.5, 0.5, 1]),
            Call([1, nan, 2, 3], _ints(0, 0, 0, 1), 2).gives([nan, 3], grad=[nan, nan, nan, 1]),
            Call([1, nan, 3], _ints(0, 0, 1), 2).gives(grad=[0, 0, 1], weights=[0, 1]),
            Call([nan, 1, 5], _ints(-1, 0, 1), 1).gives([1], grad=[0, 1, 0]),
            Call(np.array([-5], np.int8), _ints(1), 2).gives([-128, -5]),
            Call(Data(0), _ints(), 1).gives([-inf]),
            Call(Data(3), _ints(0, 1), 2).raises(ValueError, r"\(3,\) and \(2,\)"),
            Call(Data(2), [0.0, 1.0], 2).raises(TypeError, "integers"),
        ],
    ),
    Record(
        "cdist",
        _cdist,
        [
            Call(Data(4, 3), Data(2, 3)),
            Call(Data(2, 1, 2, 2), Data(3, 1, 2)),
            Call(Data(1, 1), Data(3, 1)),
            Call(Data(0, 2), Data(3, 2)),
            Call(Data(2, 0), Data(3, 0)),
        ],
        cases=[
            Call([[1, 2]], [[1, 2], [4, 6]]).gives([[0, 5]], grad=[[-0.6, -0.8]]),
            Call([[1, 2]], [[1, 2]]).gives([[0]], grad=[[0, 0]], second=0, wrt=1),
            Call([[4096, 1]], [[4096, 1 + 2**-23]]).gives([[2**-23]], grad=[[0, -1]]),
            Call([[3e30, 4e30]], [[0, 0]]).gives([[5e30]], grad=[[0.6, 0.8]], dtype="float32"),
            Call([[3e-30, 4e-30]], [[0, 0]]).gives([[5e-30]], grad=[[0.6, 0.8]], dtype="float32"),
            Call([[3e300, 4e300], [3e-300, 4e-300]], [[0, 0]]).gives(
                [[5e300], [5e-300]], grad=[[0.6, 0.8]] * 2, dtype="float64"
            ),
            Call([[inf, 1], [nan, 1], [3, 4]], [[0, 0]]).gives([[inf], [nan], [5]]),
            Call([[inf, 1], [nan, 1], [3, 4]], [[0, 0]]).gives(
                grad=[[-0.6, -0.8]], weights=[[0], [0], [1]], wrt=1
            ),
            Call([[inf]], [[0]]).gives(grad=[[nan]]),
            Call(Data(2, 3), Data(2, 2)).raises(ValueError, r"\(2, 3\) and \(2, 2\)"),
            Call(Data(3), Data(2, 3)).raises(ValueError, r"\(3,\) and \(2, 3\)"),
            Call(Data(2, 1, 1), Data(3, 1, 1)).raises(ValueError, r"\(2, 1, 1\) and \(3, 1, 1\)"),
        ],
    ),
    Record(
        "ctc_loss",
        Exact(_ctc_loss),
        [
            Call(Data(3, 2, 3), _ints([1, 1], [2, -7]), _ints(3, 2), _ints(2, 1)),
            Call(Data(3, 3), _ints(1, 0), 3, 2, blank=2),
            Call(Data(2, 3, 3), _ints(2, 1, 2), (2, 1, 2), (2, 0, 1)),
            Call(Data(2, 2, 3), _ints(2, 1, 2), _ints(2, 2), _ints(1, 2)),
            Call(Data(2, 1, 2), np.zeros((1, 0), int), (2,), (0,)),
            Call(Data(0, 1, 2), _ints([1]), (0,), (0,)),
            Call(Data(2, 0, 2), np.zeros((0, 1), int), (), ()),
        ],
        cases=[
            Call([[0, 0], [0, 0]], _ints(1), 2, 1).gives(-_LOG_3, grad=[[-1 / 3, -2 / 3]] * 2),
            Call([[0, -inf], [0, 0]], _ints(1), 2, 1).gives(0, grad=[[-1, 0], [0, -1]], second=0),
            Call([[0, 1], [nan, inf]], _ints(1), 1, 1).gives(-1, grad=[[0, -1], [0, 0]]),
            Call([[-inf, -inf], [0, 0]], _ints(1), 2, 1).gives(inf, grad=0, second=0),
            # A repeated label needs a blank between, and so three frames.
            Call(_TWO_EXAMPLES, _ints([1, 1], [1, 1]), (2, 1), (2, 1)).gives(
                [inf, 0], grad=[[[0, 0], [0, -1]], [[0, 0], [0, 0]]]
            ),
            Call([[[0, 0]]], _ints(1, 1), _ints(1), _ints(2)).gives([inf], grad=0),
            Call(_TWO_EXAMPLES, _ints([0], [2]), (2, 2), (1, 1)).gives([nan, nan]),
            Call(_TWO_EXAMPLES, _ints([-1], [1]), (2, 1), (1, 1)).gives([nan, 0]),
            Call(_TWO_EXAMPLES, _ints([1], [1]), _ints(3, -1), (1, 1)).gives([nan, nan]),
            Call(_TWO_EXAMPLES, _ints([1], [1]), (2, 2), _ints(2, -1)).gives([nan, nan]),
            Call(_TWO_EXAMPLES, _ints(1, 1), (2, 2), _ints(1, 0)).gives([nan, nan]),
            Call(_TWO_EXAMPLES, _ints(1, 1), (2, 2), (1, 0)).raises(ValueError, "add up to 1"),
            Call(Data(2, 2), _ints(1), 3, 1).raises(ValueError, "input_lengths must be at most 2"),
            Call(Data(2, 2), _ints(1), 2, -1).raises(ValueError, "negative"),
            Call(Data(2, 2), _ints(1), 2, 1, blank=2).raises(ValueError, "blank"),
            Call(Data(2, 2), [1.0], 2, 1).raises(TypeError, "integers"),
            Call(Data(2, 2), _ints(1), 2.0, 1).raises(TypeError, "int"),
            Call(Data(2, 2, 3), _ints([1]), (2, 2), (1, 1)).raises(ValueError, r"3\).*\(1, 1\)"),
            Call(Data(2, 2, 3), _ints(1, 1), (2,), (1, 1)).raises(ValueError, r"3\).*\(1,\)"),
        ],
    ),
]
