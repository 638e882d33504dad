"""Interpolation, running maxima and sliding windows."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from conformance.record import Call, Data, Record, inf, nan


def _reals(*shape):
    return Data(*shape, then=lambda x: x.real.copy())


def _knots(count):
    return Data(count, low=-2, high=2, then=lambda x: np.sort(x.real))


def _as_in_numpy(x, xp, fp):
    with np.errstate(all="ignore"):
        return Call(x, xp, fp).gives(np.interp(x, xp, fp))


def _windows(x, size, axis=-1, step=1):
    every = sliding_window_view(x, size, axis)
    return every[(*[slice(None)] * (axis % x.ndim), slice(None, None, step))]


AROUND = [-inf, -1, 0, 0.5, 1, 1.5, 2, 3, inf, nan]
TABLE = [0, 1, 3], [2, 4, 0]

RECORDS = [
    Record(
        "interp",
        np.interp,
        [
            Call(_reals(2, 4), _knots(4), Data(4)),
            Call(_reals(), _knots(2), Data(2)),
            Call(_reals(3), _knots(1), Data(1)),
            Call(_reals(0), _knots(3), Data(3)),
        ],
        dtypes="real complex",
        cases=[
            Call([-inf, 0, 1, 3, 4], *TABLE).gives([2, 2, 4, 0, 0], grad=[0, 2, -2, -2, 0]),
            Call([-1, 0, 1, 1.5, 3, inf], *TABLE).gives(grad=[-2, 3.5, 2.5], wrt=1),
            Call([-1, 0, 1, 1.5, 3, inf], *TABLE).gives(grad=[2, 1.75, 2.25], wrt=2),
            Call([0.5, 1, 3], [1, 1, 2, 2], [1, 2, 3, 4]).gives(grad=[1, 1, 0, 1], wrt=2),
            Call([-1, 2], [-inf, 0, 1, inf], [1, 2, 3, 4]).gives(grad=[0, 1, 1, 0], wrt=2),
            Call(0.5, *TABLE).gives(3),
            _as_in_numpy(AROUND, [1], [5]),
            _as_in_numpy(AROUND, [0, 0, 1, 1, 2, 2], [1, 2, 3, 4, 5, 6]),
            _as_in_numpy(AROUND, [-inf, 0, 1, inf], [1, 2, 4, 8]),
            _as_in_numpy(AROUND, [-1, 0, 1, 2, 4], [1, nan, inf, inf, 1]),
            _as_in_numpy(AROUND[:-1], [0, 1, 2], [1j, complex(2, inf), complex(-inf, 1)]),
            Call([1], [0, 1], [1]).raises(ValueError, r"\(2,\) and \(1,\)"),
            Call([1], Data(0), Data(0)).raises(ValueError, "at least 1"),
            Call([1], [[0, 1]], [[0, 1]]).raises(ValueError, "vectors"),
            Call([1j], *TABLE).raises(TypeError, "real"),
        ],
    ),
    Record(
        "cumulative_max",
        lambda x, axis=0: np.maximum.accumulate(x, axis),
        [Call(Data(2, 7), axis=1), Call(Data(4, 2), 0), Call(Data(1)), Call(Data(2, 0), axis=-1)],
        dtypes="real integer bool",
        cases=[
            Call([1, 1, 0, 2]).gives([1, 1, 1, 2], grad=[2, 1, 0, 1], second=0),
            Call([-inf, -inf, inf, 0]).gives([-inf, -inf, inf, inf], grad=[1.5, 0.5, 2, 0]),
            Call([1, 2, nan, 3]).gives([1, 2, nan, nan]),
            Call([1, 2, nan, 3]).gives(grad=[1, 1, 0, 0], weights=[1, 1, 0, 0]),
            Call(np.array([-128, -128, 127, 0], np.int8)).gives([-128, -128, 127, 127]),
            Call(Data(2, 2)).raises(ValueError, "axis must be given"),
            Call([1j]).raises(TypeError, "real"),
        ],
    ),
    Record(
        "sliding_window",
        _windows,
        [
            Call(Data(2, 5), 3),
            Call(Data(6, 2), 2, axis=0, step=3),
            Call(Data(3), 0),
            Call(Data(2, 0), 0),
        ],
        dtypes="real complex integer bool",
        cases=[
            Call([1, inf, 3, nan], 3, step=2).gives([[1, inf, 3]], grad=[1, 1, 1, 0]),
            Call([1, 2, 3], 2).gives(grad=[1, 2, 1]),
            Call(Data(3), 4).raises(ValueError, "size 4 .* length 3"),
            Call(Data(3), -1).raises(ValueError, "size"),
            Call(Data(3), 2.0).raises(TypeError, "size"),
            Call(Data(3), 2, step=0).raises(ValueError, "step"),
            Call(Data(), 1).raises(ValueError, "axis"),
        ],
    ),
]
