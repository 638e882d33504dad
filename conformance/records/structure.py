"""Splitting, padding, and adding up by index."""

import numpy as np

from conformance.record import Call, Data, Record, inf, nan

ANY = "real complex integer bool"
NUMERIC = "real complex integer"
IDS, NO_IDS = np.array([2, 0, 2, 2, 4]), np.array([], int)


def _one_hot(x, num_classes, axis=-1):
    return np.moveaxis(np.eye(num_classes)[x], -1, axis)


def _scatter_add(x, indices, updates, axis=0):
    total = x.copy()
    indices = indices if isinstance(indices, tuple) else (indices,)
    np.add.at(total, (*[slice(None)] * (axis % x.ndim), *indices), updates)
    return total


def _segment_sum(data, ids, count=None):
    count = ids.max() + 1 if count is None else count
    return np.array([data[ids == each].sum(0) for each in range(count)], data.dtype)


def _bincount(x, weights=None, minlength=0, length=None):
    return np.bincount(x, weights, length or minlength)[:length]


RECORDS = [
    Record(
        "split",
        lambda *args, **params: tuple(np.split(*args, **params)),
        [
            Call(Data(2, 6), 3, axis=-1),
            Call(Data(5, 2), (1, -1, 9)),
            Call(Data(5), (3, 1)),
            Call(Data(3), 1),
            Call(Data(0, 2), 2),
        ],
        dtypes=ANY,
        cases=[
            Call(Data(5), 2).raises(ValueError, "length 5"),
            Call(Data(4), 0).raises(ValueError, "0 equal"),
            Call(Data(4), 2.0).raises(TypeError, "2.0"),
        ],
    ),
    Record(
        "pad",
        np.pad,
        [
            Call(Data(2, 3), ((1, 0), (2, 1))),
            Call(Data(3), 2, constant_values=Data()),
            Call(Data(2, 3), (1, 2), "edge"),
            Call(Data(1, 3), (5, 2), "reflect"),
            Call(Data(2, 3), (0, 4), "wrap"),
            Call(Data(0, 2), 1),
        ],
        dtypes=ANY,
        cases=[
            Call([1, 2], 1, constant_values=-inf).gives([-inf, 1, 2, -inf], grad=[1, 1]),
            Call([1, 2, 3], 2, "reflect").gives(grad=[2, 3, 2]),
            Call(Data(2), -1).raises(ValueError, "-1"),
            Call(Data(2), (1, 2, 3)).raises(ValueError, "pad_width"),
            Call(Data(2), 1, "mean").raises(ValueError, "'mean'"),
            Call(Data(2), 1, constant_values=None).raises(TypeError, "constant_values"),
            Call(Data(0), 1, "edge").raises(ValueError, "empty"),
        ],
    ),
    Record(
        "one_hot",
        _one_hot,
        [Call(IDS, 5), Call(IDS[None], 6, axis=1), Call(np.array(1), 2), Call(NO_IDS, 3)],
        cases=[
            Call(np.array([-1, 2, 1]), 2).gives([[0, 0], [0, 0], [0, 1]]),
            Call(np.array(1, np.int8), 300).gives(np.arange(300) == 1),
            Call([1.0], 2).raises(TypeError, "integers"),
        ],
    ),
    Record(
        "scatter_add",
        _scatter_add,
        [
            Call(Data(5, 2), IDS, Data(5, 2)),
            Call(Data(2, 5), -IDS, Data(), axis=-1),
            Call(Data(5, 5), (IDS, IDS[::-1].copy()), Data(5)),
            Call(Data(2), NO_IDS, Data(0)),
        ],
        dtypes=NUMERIC,
        cases=[
            Call([1, 1], np.array([0, 0]), [inf, 1]).gives([inf, 1], grad=[1, 1], wrt=2),
            Call(Data(5), IDS, Data(2)).raises(ValueError, "shape"),
            Call(IDS, IDS, 0.5).raises(TypeError, "fractions"),
        ],
    ),
    Record(
        "segment_sum",
        _segment_sum,
        [Call(Data(5, 2), IDS, 4), Call(Data(1, 5), IDS[None] - 1, 6), Call(Data(0, 2), NO_IDS, 2)],
        dtypes=NUMERIC,
        cases=[
            Call([1, nan, nan], np.array([1, -1, 2]), 2).gives([0, 1], grad=[1, 0, 0]),
            Call([2048, 1, 1], np.array([0, 0, 0]), 1).gives([2050], dtype="float16"),
            Call(Data(4), IDS, 5).raises(ValueError, "shape"),
            Call(1.0, IDS, 5).raises(TypeError, "data must be an array"),
        ],
    ),
    Record(
        "segment_sum",
        _segment_sum,
        [Call(Data(5, 2), IDS)],
        variant="counted",
        data_dependent=True,
    ),
    Record(
        "bincount",
        _bincount,
        [Call(IDS, Data(5), length=4), Call(IDS, length=7), Call(NO_IDS, length=2)],
        cases=[
            Call(IDS[None], length=2).raises(ValueError, "one dimension"),
            Call(IDS, Data(2), length=2).raises(ValueError, "weights"),
        ],
    ),
    Record(
        "bincount",
        _bincount,
        [Call(IDS, Data(5)), Call(IDS, minlength=7), Call(NO_IDS)],
        variant="counted",
        data_dependent=True,
        cases=[Call(-IDS).raises(ValueError, "-4")],
    ),
]
