"""Convolutions, pooling, reading between grid points, and sparse products."""

import itertools

import numpy as np
from scipy import ndimage, signal, sparse

from conformance.record import Call, Data, Record, inf, nan


def _each(value, count):
    return list(value) if isinstance(value, (tuple, list)) else [value] * count


def _margins(padding, count):
    return [_each(each, 2) for each in _each(padding, count)]


def _spaced(x, steps):
    """Put zeros between the elements of the last axes."""
    lengths = [(n - 1) * step + 1 for n, step in zip(x.shape[2:], steps, strict=True)]
    found = np.zeros((*x.shape[:2], *lengths), x.dtype)
    found[..., *[slice(None, None, step) for step in steps]] = x
    return found


def _conv(x, w, stride=1, padding=0, dilation=1, groups=1):
    if x.ndim < w.ndim:
        return _conv(x[None], w, stride, padding, dilation, groups)[0]
    count, w = w.ndim - 2, _spaced(w, _each(dilation, w.ndim - 2))
    if padding == "same":
        padding = [((size - 1) // 2, size // 2) for size in w.shape[2:]]
    x = np.pad(x, [(0, 0), (0, 0), *_margins(padding, count)])
    found = np.zeros((len(x), len(w), *np.subtract(x.shape, w.shape)[2:] + 1), x.dtype)
    for example, at in np.ndindex(found.shape[:2]):
        seen = np.split(x[example], groups)[at * groups // len(w)]
        found[example, at] = signal.convolve(seen, np.flip(w[at]), "valid", "direct")[0]
    return found[..., *[slice(None, None, step) for step in _each(stride, count)]]


def _conv_transpose(x, w, stride=1, padding=0, output_padding=0, dilation=1, groups=1):
    count = w.ndim - 2
    x, w = _spaced(x, _each(stride, count)), _spaced(w, _each(dilation, count))
    found = np.zeros((len(x), groups, w.shape[1], *np.add(x.shape, w.shape)[2:] - 1), x.dtype)
    for example, channel, at in np.ndindex(len(x), *w.shape[:2]):
        term = signal.convolve(x[example, channel], w[channel, at], "full", "direct")
        found[example, channel * groups // len(w), at] += term
    found = found.reshape(len(x), groups * w.shape[1], *found.shape[3:])
    found = np.pad(found, [(0, 0), (0, 0), *[(0, n) for n in _each(output_padding, count)]])
    return found[..., *[slice(a, -b or None) for a, b in _margins(padding, count)]]


def _pooled(combine, fill):
    def pool(x, size, stride=None, padding=0):
        sizes = _each(size, x.ndim - 2)
        strides, count = _each(stride or sizes, len(sizes)), len(sizes)
        widths = [(0, 0)] * (x.ndim - count) + _margins(padding, count)
        padded = np.pad(x, widths, constant_values=fill)
        every = np.lib.stride_tricks.sliding_window_view(padded, sizes, range(-count, 0))
        found = combine(every, tuple(range(-count, 0)))
        return found[..., *[slice(None, None, step) for step in strides]]

    return pool


def _mapped(x, coordinates, order=1, mode="nearest", cval=0.0):
    flat = coordinates.reshape(x.ndim, -1)
    found = ndimage.map_coordinates(x, flat, order=order, mode=mode, cval=cval)
    return found.reshape(coordinates.shape[1:])


def _positions(*shape):
    return Data(*shape, low=-5, high=8, then=lambda x: x.real.copy())


def _sparse_matmul(values, rows, columns, x, num_rows):
    matrix = sparse.coo_array((values, (rows, columns)), (num_rows, len(x)))
    return np.tensordot(matrix.toarray(), x, 1)


MODES = ["nearest", "constant", "grid-constant", "reflect", "mirror", "wrap", "grid-wrap"]
POOLS = [
    Call(Data(1, 2, 4, 5), 3, stride=2, padding=1),
    Call(Data(2, 1, 5, 4), 2),
    Call(Data(1, 2, 7), 5, stride=1, padding=[(4, 2)]),
    Call(Data(3, 2, 7), (2, 1, 2), stride=(1, 2, 3)),
    Call(Data(0, 2, 3), 2),
]
BAD_POOLS = [
    Call(Data(1, 1, 3, 4), 4).raises(ValueError, r"\(4, 4\) .* \(3, 4\)"),
    Call(Data(3, 4), 2).raises(ValueError, "spatial"),
    Call(Data(1, 1, 3), 2, padding=2).raises(ValueError, "padding must be less"),
    Call(Data(1, 1, 3), 2, stride=0).raises(ValueError, "stride"),
    Call(Data(1, 1, 3), 2.0).raises(TypeError, "size"),
    Call(Data(1, 1, 0), 2, padding=1).raises(ValueError, "empty"),
]
ROWS, COLUMNS = np.array([2, 0, 2, 3, 2]), np.array([1, 0, 1, 2, 0])

RECORDS = [
    Record(
        "conv",
        _conv,
        [
            Call(Data(2, 2, 4, 5), Data(2, 1, 2, 3), stride=(1, 2), padding=1, groups=2),
            Call(Data(1, 2, 8), Data(2, 2, 3), stride=2, dilation=2, padding=[(3, 0)]),
            Call(Data(2, 6), Data(4, 1, 4), padding="same", groups=2),
            Call(Data(1, 1, 3, 2, 5), Data(1, 1, 2, 2, 1), stride=3),
            Call(Data(0, 2, 3), Data(1, 2, 2)),
        ],
        dtypes="real complex integer",
        cases=[
            Call([[[1, 2, inf]]], [[[1, 1]]]).gives([[[3, inf]]], grad=[[[1, 2, 1]]]),
            Call([[[1, 2, 3]], [[nan, 2, 3]]], [[[1, 1]]]).gives(
                grad=[[[3, 5]]], wrt=1, weights=[[[1, 1]], [[0, 0]]]
            ),
            Call(Data(1, 1, 3, 4), Data(1, 1, 4, 2)).raises(ValueError, r"\(4, 2\) .* \(3, 4\)"),
            Call(Data(1, 3, 4), Data(2, 1, 2), groups=2).raises(
                ValueError, r"3 channels.*\(1, 3, 4\).*\(2, 1, 2\)"
            ),
            Call(Data(1, 2, 4), Data(3, 1, 2), groups=2).raises(
                ValueError, r"do not divide.*\(1, 2, 4\).*\(3, 1, 2\)"
            ),
            Call(Data(4), Data(2)).raises(ValueError, "channels"),
            Call(Data(1, 1, 4), Data(1, 1, 0)).raises(ValueError, "empty"),
            Call(Data(1, 1, 4), Data(1, 1, 2), stride=(1, 1)).raises(ValueError, "stride"),
            Call(Data(1, 1, 4), Data(1, 1, 2), padding=-1).raises(ValueError, "padding"),
            Call(Data(1, 1, 4), Data(1, 1, 2), padding="full").raises(ValueError, "'same'"),
            Call(Data(1, 1, 4), Data(1, 1, 2), padding="same", stride=2).raises(
                ValueError, "stride of 1"
            ),
        ],
    ),
    Record(
        "conv",
        _conv,
        [
            Call(Data(2, 5, 3, 3), Data(5, 5, 2, 1), stride=(2, 1), padding=(1, 0)),
            Call(Data(1, 2, 6), Data(10, 1, 2), dilation=3, groups=2),
            Call(Data(0, 2, 3), Data(5, 2, 2)),
        ],
        variant="many channels",
        dtypes="real complex integer",
    ),
    Record(
        "conv_transpose",
        _conv_transpose,
        [
            Call(Data(2, 2, 2, 3), Data(2, 1, 3, 2), stride=2, padding=(1, 0), output_padding=1),
            Call(Data(1, 4, 3), Data(4, 2, 3), stride=3, dilation=2, padding=[(4, 1)], groups=2),
            Call(Data(1, 1, 3, 1, 2), Data(1, 2, 2, 2, 1), dilation=2, output_padding=(1, 0, 0)),
            Call(Data(0, 2, 3), Data(2, 1, 2), stride=2),
        ],
        dtypes="real complex integer",
        cases=[
            Call([[[2]]], [[[1, 3]]], stride=10**12).gives([[[2, 6]]], grad=[[[4]]]),
            Call(Data(1, 3, 4), Data(2, 1, 2)).raises(ValueError, r"\(1, 3, 4\).*\(2, 1, 2\)"),
            Call(Data(1, 1, 2), Data(1, 1, 1), padding=1).raises(ValueError, "cuts off"),
            Call(Data(1, 1, 2), Data(1, 1, 1), output_padding=1).raises(ValueError, "less than"),
        ],
    ),
    Record(
        "max_pool",
        _pooled(np.max, -100),
        POOLS,
        dtypes="real integer",
        cases=[
            Call([[[1, 1, 1, 0]]], 2, stride=1).gives([[[1, 1, 1]]], grad=[[[0.5, 1, 1.5, 0]]]),
            Call([[[-inf, -inf, inf]]], 2, padding=1).gives([[[-inf, inf]]], grad=[[[1, 0, 1]]]),
            Call([[[1, nan, 3, 4]]], 2).gives([[[nan, 4]]], grad=[[[nan, nan, 0, 1]]]),
            Call([[[1, nan, 3, 4]]], 2).gives(grad=[[[0, 0, 0, 1]]], weights=[[[0, 1]]]),
            Call([[[False, True, False]]], 2, padding=1).gives([[[False, True]]]),
            Call(np.full((1, 1, 1), -128, np.int8), 2, padding=1).gives([[[-128]]]),
            *BAD_POOLS,
        ],
    ),
    Record(
        "avg_pool",
        _pooled(np.mean, 0),
        POOLS,
        dtypes="real complex",
        cases=[
            Call([[[3e38, 3e38]]], 2).gives([[[3e38]]]),
            Call([[[1, inf, 3]]], 2, padding=1).gives([[[0.5, inf]]], grad=[[[0.5, 0.5, 0.5]]]),
            *BAD_POOLS,
        ],
    ),
    Record(
        "map_coordinates",
        _mapped,
        [
            Call(Data(3, 4), Data(2, 2, 3, low=-0.5, high=3, then=lambda x: x.real.copy())),
            *[Call(Data(4), _positions(1, 9), mode=mode, cval=0.5) for mode in MODES[1:]],
            Call(Data(2, 1, 3), _positions(3, 5), mode="mirror"),
            Call(Data(3, 2), _positions(2, 7), order=0, mode="reflect"),
            Call(Data(3), _positions(1)),
            Call(Data(3), _positions(1, 0)),
        ],
        dtypes="real complex",
        cases=[
            Call([1, 3, 7], [[-inf, 0, 1, 2, inf]]).gives(
                [1, 1, 3, 7, 7], grad=[[0, 2, 4, 0, 0]], wrt=1
            ),
            Call([1, nan], [[0, 0.5]]).gives([1, nan], grad=[1.5, 0.5]),
            Call([1, 3], [[0.5, -0.5]], order=0).gives([3, 1]),
            Call([1, 3, 7], [[2.0**70]], mode="grid-wrap").gives([3]),
            Call([1, 3], [[inf]], mode="mirror").gives([nan]),
            *[
                Call([0, 0], [[nan]], mode=mode, order=order).gives([nan])
                for mode, order in itertools.product(MODES[:4], (0, 1))
            ],
            Call(Data(3, 4), Data(3, 2)).raises(ValueError, r"\(3, 4\) and \(3, 2\)"),
            Call(Data(0), Data(1, 2)).raises(ValueError, "empty"),
            Call(Data(3), Data(1, 2), order=3).raises(ValueError, "order"),
            Call(Data(3), Data(1, 2), order=1.0).raises(TypeError, "order"),
            Call(Data(3), Data(1, 2), mode="edge").raises(ValueError, "mode"),
            Call(Data(3), Data(1, 2), cval=1j).raises(TypeError, "cval"),
            Call(Data(3), [[1j]]).raises(TypeError, "real"),
        ],
    ),
    Record(
        "sparse_matmul",
        _sparse_matmul,
        [
            Call(Data(5), ROWS, COLUMNS, Data(3, 2), num_rows=4),
            Call(Data(5), ROWS, COLUMNS, Data(4), num_rows=5),
            Call(Data(5), ROWS, COLUMNS, Data(3, 1, 2), num_rows=4),
            Call(Data(0), ROWS[:0], COLUMNS[:0], Data(3), num_rows=2),
        ],
        dtypes="real complex integer",
        cases=[
            Call([2], np.array([1]), np.array([0]), [3, nan], num_rows=2).gives([0, 6], grad=[3]),
            Call([1, 1], np.array([0, 1]), np.array([0, 1]), [3, inf], num_rows=2).gives(
                grad=[3, 0], weights=[1, 0]
            ),
            Call(Data(4), ROWS, COLUMNS, Data(3), num_rows=4).raises(ValueError, r"\(4,\).*\(5,\)"),
            Call(Data(5), Data(5), COLUMNS, Data(3), num_rows=4).raises(TypeError, "rows"),
            Call(Data(5), ROWS, COLUMNS, Data(3), num_rows=-1).raises(ValueError, "num_rows"),
        ],
    ),
]
