"""Quantiles and the median."""

import numpy as np

from conformance.record import Call, Data, Record, inf, nan

RECORDS = [
    Record(
        "quantile",
        np.quantile,
        [
            Call(Data(3, 5), 0.3, axis=1),
            Call(Data(2, 3, 2), [0.1, 0.75], axis=(0, 2), keepdims=True),
            Call(Data(4), 1),
            Call(Data(), 0.5),
            Call(Data(0, 2), 0.5, axis=1),
        ],
        cases=[
            Call([4, 1, 2], 0.25).gives(1.5, grad=[0, 0.5, 0.5]),
            Call([4, 1, 2], [0.25, 0.5, 1]).gives([1.5, 2, 4], grad=[2, 4, 0], wrt=1),
            Call([1, 2, inf], 0.5).gives(2, grad=[0, 1, 0]),
            Call([1, nan, 2], 0).gives(nan),
            Call([1, 2], [-0.5, 1.5, nan]).gives([nan, nan, nan]),
            Call(Data(0), 0.5).gives(nan),
            Call(Data(2), 1.5).raises(ValueError, "1.5"),
        ],
    ),
    Record(
        "median",
        np.median,
        [
            Call(Data(3, 4), axis=1),
            Call(Data(3, 3), keepdims=True),
            Call(Data()),
            Call(Data(0, 2), 1),
        ],
        cases=[
            Call([3, 1, 2, 9]).gives(2.5, grad=[0.5, 0, 0.5, 0]),
            Call([3e38, 3e38]).gives(3e38, dtype="float32"),
            Call(np.arange(3)).raises(TypeError, "floating"),
        ],
    ),
]
