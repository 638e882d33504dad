"""The normalisations."""

import mpmath as mp
import numpy as np

from conformance.record import Call, Data, Exact, Record, each, inf, nan

INTEGERS = np.array([1, 2], np.int32)

sqrt = each(mp.sqrt)


def _mean(x, axis):
    sums = np.sum(x, axis=axis, keepdims=True)
    return sums / max(x.size // max(np.size(sums), 1), 1)


def exact_rms_norm(x, scale=1, shift=0, *, axis=-1, eps=1e-5):
    return x / sqrt(_mean(x * x, axis) + eps) * scale + shift


def exact_layer_norm(x, scale=1, shift=0, *, axis=-1, eps=1e-5):
    return exact_rms_norm(x - _mean(x, axis), scale, shift, axis=axis, eps=eps)


def exact_normalize(x, axis=-1, *, eps=0):
    return x / np.maximum(sqrt(np.sum(x * x, axis=axis, keepdims=True)), eps)


def _per_channel(values, x, axis):
    return np.reshape(values, (-1, *[1] * (x.ndim - axis % x.ndim - 1)))


def _group_norm(x, num_groups, scale=1, shift=0, *, axis=1, eps=1e-5):
    others = tuple(range(1, x.ndim))
    groups = [exact_layer_norm(g, axis=others, eps=eps) for g in np.split(x, num_groups, axis)]
    y = np.concatenate(groups, axis)
    return y * _per_channel(scale, x, axis) + _per_channel(shift, x, axis)


def _batch_norm(x, scale=1, shift=0, mean=None, var=None, *, axis=1, momentum=0.1, train=True):
    columns = np.moveaxis(x, axis, -1).reshape(-1, x.shape[axis])
    count, center, spread = len(columns), mean, var
    if train:
        center = columns.sum(0) / count
        spread = ((columns - center) ** 2).sum(0) / count
        batch = center, spread * count / (count - 1)
        running = batch if mean is None else (mean, var)
        mean, var = (old + (new - old) * momentum for old, new in zip(running, batch, strict=True))
    center, spread, scale, shift = (
        _per_channel(v, x, axis) for v in (center, spread, scale, shift)
    )
    return (x - center) / sqrt(spread + 1e-5) * scale + shift, mean, var


ROWS = [
    Call(Data(3, 4), Data(4), Data(4)),
    Call(Data(2, 3, 2), Data(3, 1), 0.5, axis=(0, -1), eps=0.25),
    Call(Data(2, 2), axis=0, eps=0.25),
    Call(Data(2, 1), eps=0.25),
    Call(Data(0, 2), Data(2)),
    Call(Data(2, 0)),
]
BAD_ROWS = [
    Call(Data(2, 3), Data(2)).raises(ValueError, "scale must broadcast"),
    Call(Data(3), shift=Data(2, 3)).raises(ValueError, "shift must broadcast"),
    Call(Data(3), eps=-1.0).raises(ValueError, "eps"),
    Call(Data(3), axis=1).raises(ValueError, "axis"),
    Call(INTEGERS).raises(TypeError, "floating"),
]
CHANNELS = [Data(2), Data(2), Data(2), Data(2, low=0.5)]

RECORDS = [
    Record(
        "layer_norm",
        Exact(exact_layer_norm),
        ROWS,
        cases=[
            Call([2**24, 2**24 + 2], eps=0).gives([-1, 1]),
            Call([-3e38, 3e38, -3e38, 3e38]).gives([-1, 1, -1, 1]),
            Call([1e-30, 3e-30], eps=0).gives([-1, 1]),
            Call([0.1, 0.1, 0.1], eps=0.25).gives(0, grad=[4, -2, -2], weights=[3, 0, 0]),
            Call([0.1, 0.1, 0.1], eps=0).gives(0, grad=0, weights=[3, 0, 0]),
            Call([[inf, 0, 1], [1, 1, 1]]).gives(
                [[nan] * 3, [0] * 3], grad=0, weights=[[0] * 3, [1] * 3]
            ),
            Call([-60000, 60000]).gives([-1, 1], dtype="float16"),
            *BAD_ROWS,
        ],
    ),
    Record(
        "rms_norm",
        Exact(exact_rms_norm),
        ROWS,
        cases=[
            Call([3e38, -3e38]).gives([1, -1]),
            Call([1e-30, -1e-30], eps=0).gives([1, -1]),
            Call([0, 0], eps=0.25).gives(0, grad=2, second=0),
            Call([0, 0], eps=0).gives(0, grad=0),
            Call([-inf, 1, 1, 1]).gives([-2, 0, 0, 0], grad=0),
            *BAD_ROWS,
        ],
    ),
    Record(
        "normalize",
        Exact(exact_normalize),
        [Call(Data(3, 4)), Call(Data(4, 2), axis=1, eps=2.5), Call(Data(), None), Call(Data(2, 0))],
        cases=[
            Call([3 * 2.0**100, 4 * 2.0**100]).gives([0.6, 0.8]),
            Call([3 * 2.0**-100, 4 * 2.0**-100]).gives([0.6, 0.8]),
            Call([1, 2**-40]).gives(grad=[2**-80, -(2**-40)], weights=[1, 0]),
            Call([0, 0]).gives(0, grad=0, second=0),
            Call([0, 0], eps=0.5).gives(0, grad=2, second=0),
            Call([inf, 1]).gives([1, 0], grad=0),
            Call([nan, 1]).gives(nan, grad=nan),
            Call([300, 400]).gives([0.6, 0.8], dtype="float16"),
            Call(Data(2), eps=-1).raises(ValueError, "eps"),
        ],
    ),
    Record(
        "group_norm",
        Exact(_group_norm),
        [
            Call(Data(2, 4, 2), 2, Data(4), Data(4)),
            Call(Data(1, 3, 2), 2, Data(2), axis=-1),
            Call(Data(0, 2), 1),
        ],
        cases=[
            Call([[1e30, 3e30, 3e-30, 1e-30]], 2, eps=0).gives([[-1, 1, 1, -1]]),
            Call(Data(2, 4), 3).raises(ValueError, "divide the 4 channels"),
            Call(Data(2, 4), 2.0).raises(TypeError, "num_groups"),
            Call(Data(2, 4), 2, Data(2)).raises(ValueError, "scale"),
            Call(Data(2, 4), 2, axis=0).raises(ValueError, "examples"),
        ],
    ),
    Record(
        "batch_norm",
        Exact(_batch_norm),
        [
            Call(Data(3, 2, 2), *CHANNELS),
            Call(Data(3, 2, 2), *CHANNELS, train=False),
            Call(Data(2, 2, 3), axis=-1),
        ],
        cases=[
            Call([[2**24], [2**24 + 4]], eps=0).gives(([[-1], [1]], [2**24 + 2], [8])),
            Call(Data(3, 2), train=False).raises(ValueError, "running statistics"),
            Call(Data(3, 2), mean=Data(2)).raises(TypeError, "both"),
            Call(Data(1, 2)).raises(ValueError, "at least 2"),
            Call(Data(3, 2), Data(3)).raises(ValueError, "2 channels"),
            Call(Data(3, 2), momentum=2).raises(ValueError, "momentum"),
        ],
    ),
]
