"""Indexing, searching, sorting and sets."""

import numpy as np

import portops as po
from conformance.record import Call, Data, Record, inf, nan, on_tracers

ANY = "real complex integer bool"
BLOCK, SCALAR, EMPTY = Data(2, 3, 4), Data(), Data(0, 2)
PICKS, NO_PICKS = np.array([2, 0, -1, 2]), np.array([], int)
REPEATS = np.array([[3, 1, 3], [0, 1, 3]])
LAZY = {"dask": "the result's shape is unknown until it is computed"}


def _on_both(name, function, samples, **options):
    """The record of something written alike for NumPy's arrays and for tracers."""
    return Record(name, function, samples, call=on_tracers(function), **options)


def _assigning(index):
    def assign(x, value, *arrays):
        x = po.astype(x, x.dtype)
        x[index(*arrays)] = value
        return x

    return assign


def _extreme(name, sign):
    return Record(
        name,
        getattr(np, name),
        [Call(BLOCK, axis=1), Call(BLOCK, keepdims=True), Call(SCALAR), Call(EMPTY, axis=-1)],
        dtypes="real integer bool",
        cases=[Call([0, sign, sign]).gives(1), Call(EMPTY).raises(ValueError, "empty")],
    )


def _argsort(x, axis=-1, descending=False):
    return np.argsort(-x if descending else x, axis, kind="stable")


def _unique(name, fields):
    return Record(
        name,
        lambda x: tuple(np.unique_all(x)[field] for field in fields),
        [Call(Data(2, 3)), Call(REPEATS), Call(SCALAR), Call(EMPTY)],
        dtypes=ANY,
        data_dependent=True,
        unsupported=LAZY,
    )


SORTS = [Call(BLOCK, axis=1), Call(Data(7), descending=True), Call(EMPTY, axis=0)]

RECORDS = [
    _on_both(
        "getitem", lambda x: x[-1, None, ::-2, ...], [Call(BLOCK), Call(Data(1, 0))], dtypes=ANY
    ),
    _on_both(
        "getitem",
        lambda x, i, j: x[i, :, j],
        [Call(BLOCK, np.array([[1], [-1]]), PICKS), Call(BLOCK, NO_PICKS, NO_PICKS)],
        dtypes=ANY,
        variant="arrays",
    ),
    _on_both(
        "getitem",
        lambda x, mask: x[mask],
        [Call(BLOCK, REPEATS > 1)],
        variant="mask",
        data_dependent=True,
        unsupported=LAZY,
    ),
    _on_both(
        "setitem",
        _assigning(lambda: (1, slice(None, None, -2))),
        [Call(BLOCK, Data(4)), Call(BLOCK, SCALAR)],
        dtypes=ANY,
        cases=[Call([[1, 2], [3, inf]], [5.0]).gives([[1, 2], [3, 5]], grad=[[1, 1], [1, 0]])],
    ),
    _on_both(
        "setitem",
        _assigning(lambda picks: (slice(None), picks)),
        [Call(BLOCK, Data(4, 1), PICKS), Call(BLOCK, SCALAR, NO_PICKS)],
        dtypes=ANY,
        variant="arrays",
        cases=[Call([[1, 2]], [5, 6], np.array([1, 1])).gives([[1, 6]], grad=[0, 1], wrt=1)],
    ),
    _on_both(
        "setitem",
        _assigning(lambda mask: mask),
        [Call(BLOCK, Data(4), REPEATS > 1)],
        variant="mask",
    ),
    Record(
        "take",
        np.take,
        [Call(BLOCK, PICKS, axis=1), Call(Data(3), PICKS), Call(Data(2, 3), NO_PICKS, axis=-1)],
        dtypes=ANY,
        cases=[
            Call([1, 2, 3], PICKS).gives([3, 1, 3, 3], grad=[1, 0, 3]),
            Call([1, nan], np.array([0], np.uint8)).gives([1], grad=[1, 0]),
            Call([1.0], PICKS[:3] * 0).gives(grad=[2050], weights=[2048, 1, 1], dtype="float16"),
            Call(BLOCK, PICKS).raises(ValueError, "axis must be given"),
            Call(Data(3), [0.0]).raises(TypeError, "integers"),
        ],
    ),
    Record(
        "take_along_axis",
        lambda x, indices, axis=-1: np.take_along_axis(x, indices, axis),
        [
            Call(Data(2, 4), REPEATS - 1),
            Call(BLOCK, PICKS[None, None], axis=1),
            Call(Data(1, 4), REPEATS),
            Call(EMPTY, np.zeros((0, 3), int)),
        ],
        dtypes=ANY,
        cases=[
            Call(BLOCK, PICKS).raises(ValueError, "3 dimensions"),
            Call(Data(3, 4), REPEATS).raises(ValueError, "broadcast"),
        ],
    ),
    _extreme("argmax", 1),
    _extreme("argmin", -1),
    Record(
        "nonzero",
        np.nonzero,
        [Call(REPEATS), Call(Data(5)), Call(EMPTY)],
        dtypes=ANY,
        data_dependent=True,
        cases=[Call(SCALAR).raises(ValueError, "dimension")],
    ),
    Record(
        "searchsorted",
        np.searchsorted,
        [
            Call(Data(7, then=np.sort), Data(2, 3)),
            Call(Data(4, then=np.sort), 1, side="right"),
            Call(np.array([5, 1, 3]), REPEATS, sorter=np.array([1, 2, 0])),
            Call(Data(0), Data(2)),
            Call(Data(1), EMPTY),
        ],
        dtypes="real integer",
        cases=[
            Call([0, 1, 1, inf], [-inf, 1, inf]).gives([0, 1, 3]),
            Call([0, 1, 1, inf], [-inf, 1, inf], side="right").gives([0, 3, 4]),
            Call(BLOCK, SCALAR).raises(ValueError, "one dimension"),
            Call(Data(1), SCALAR, side="up").raises(ValueError, "'up'"),
        ],
    ),
    Record(
        "sort",
        lambda x, axis=-1, **order: np.take_along_axis(x, _argsort(x, axis, **order), axis),
        SORTS,
        dtypes="real integer",
        cases=[
            Call([2, 1, 2]).gives([1, 2, 2], grad=[2, 1, 4], weights=[1, 2, 4]),
            Call([2, 1, 2], descending=True).gives([2, 2, 1], grad=[1, 4, 2], weights=[1, 2, 4]),
            Call([1j]).raises(TypeError, "complex"),
        ],
    ),
    Record("argsort", _argsort, SORTS, dtypes="real integer"),
    _unique("unique_all", (0, 1, 2, 3)),
    _unique("unique_counts", (0, 3)),
    _unique("unique_inverse", (0, 2)),
    _unique("unique_values", (0,)),
    Record(
        "isin",
        np.isin,
        [Call(BLOCK, Data(2, 2)), Call(BLOCK, Data(1), invert=True), Call(SCALAR, EMPTY)],
        dtypes="integer real complex bool",
        cases=[Call([nan, 0, inf], [nan, inf, -0.0]).gives([False, True, True])],
    ),
]
