"""Creation, casts, views, and the functions that join, part and rearrange arrays."""

import numpy as np

import portops as po
from conformance.record import Call, Data, Record, inf, nan

ANY = "real complex integer bool"
BLOCK, SCALAR, EMPTY = Data(2, 3, 4), Data(), Data(0, 2)


def _like(name, reference, *args):
    samples = [Call(x, *args) for x in (BLOCK, SCALAR, EMPTY)]
    return Record(name, reference, samples, dtypes=ANY)


def _triangle(name):
    return Record(
        name,
        getattr(np, name),
        [Call(BLOCK), Call(Data(4, 3), k=1), Call(Data(3, 3), k=-1), Call(EMPTY)],
        dtypes=ANY,
        cases=[
            Call([[1, nan], [inf, 2]], k=-2 if name == "tril" else 2).gives(0, grad=0),
            Call([1.0]).raises(ValueError, "2 dimensions"),
        ],
    )


def _nested(xp, a, b):
    return xp.asarray([[a, 1.0], (b, a * b)])


RECORDS = [
    _like("zeros_like", np.zeros_like),
    _like("empty_like", np.zeros_like),
    _like("ones_like", np.ones_like),
    _like("full_like", np.full_like, True),
    Record(
        "asarray",
        lambda a, b: _nested(np, a, b),
        [Call(SCALAR, SCALAR)],
        call=lambda a, b: _nested(po.namespace(a), a, b),
    ),
    Record(
        "linspace",
        lambda a, b, num, endpoint=True: np.linspace(a, b, num, endpoint=endpoint),
        [Call(SCALAR, SCALAR, 5), Call(Data(2), 1.0, 3, endpoint=False), Call(SCALAR, 1.0, 0)],
        call=lambda a, *args, **params: po.namespace(a).linspace(a, *args, **params),
    ),
    Record(
        "astype",
        lambda x, like: x.astype(like.dtype),
        [Call(BLOCK, [1j]), Call(SCALAR, [1j]), Call(EMPTY, [1j])],
        call=lambda x, like: po.astype(x, like.dtype),
        dtypes="real complex",
        wrt=[0],
    ),
    Record(
        "reshape",
        np.reshape,
        [Call(BLOCK, (4, -1)), Call(SCALAR, (1, 1)), Call(EMPTY, (3, 0))],
        dtypes=ANY,
        cases=[Call(Data(2, 3), (4,)).raises(ValueError)],
    ),
    Record(
        "permute_dims",
        np.transpose,
        [Call(BLOCK, (2, 0, -2)), Call(SCALAR, ()), Call(EMPTY, (1, 0))],
        dtypes=ANY,
        cases=[Call(BLOCK, (0, 1)).raises(ValueError, "each of 3")],
    ),
    Record(
        "broadcast_to",
        np.broadcast_to,
        [Call(Data(3, 1), (2, 3, 4)), Call(SCALAR, (2,)), Call(Data(1, 2), (0, 2))],
        dtypes=ANY,
        cases=[Call(Data(2, 3), (3,)).raises(ValueError, "broadcast")],
    ),
    Record(
        "broadcast_arrays",
        np.broadcast_arrays,
        [Call(Data(3, 1), Data(2), SCALAR), Call(EMPTY, Data(2))],
        dtypes=ANY,
        cases=[Call(Data(2), Data(3)).raises(ValueError, "broadcast")],
    ),
    Record(
        "broadcast_shapes",
        lambda x, y: np.broadcast_arrays(x, y)[0],
        [Call(Data(3, 1), Data(2)), Call(SCALAR, EMPTY)],
        call=lambda x, y: po.broadcast_to(x, po.broadcast_shapes(x.shape, y.shape)),
    ),
    Record(
        "concat",
        np.concatenate,
        [
            Call([Data(2, 3), Data(2, 0), Data(2, 1)], axis=-1),
            Call((BLOCK, SCALAR), axis=None),
            Call([Data(3)]),
            Call([EMPTY, EMPTY]),
        ],
        dtypes=ANY,
        cases=[
            Call(()).raises(ValueError, "at least one"),
            Call([Data(2, 3), Data(2, 2)]).raises(ValueError, r"\(2, 3\) and \(2, 2\)"),
            Call([Data(2)], axis=1).raises(ValueError, "axis 1"),
            Call(BLOCK).raises(TypeError, "tuple or a list"),
        ],
    ),
    Record(
        "stack",
        np.stack,
        [Call([Data(2, 3)] * 3, axis=-2), Call([SCALAR, SCALAR]), Call([EMPTY], axis=2)],
        dtypes=ANY,
        cases=[Call([Data(2), Data(3)]).raises(ValueError, "one shape")],
    ),
    Record(
        "unstack",
        lambda x, axis=0: tuple(np.moveaxis(x, axis, 0)),
        [Call(BLOCK, axis=1), Call(Data(2)), Call(Data(1, 2)), Call(EMPTY, axis=-1)],
        dtypes=ANY,
        cases=[Call(SCALAR).raises(ValueError, "axis")],
    ),
    Record(
        "expand_dims",
        np.expand_dims,
        [Call(Data(2, 3), axis=(-1, 1)), Call(SCALAR, axis=0), Call(EMPTY, axis=-3)],
        dtypes=ANY,
        cases=[Call(Data(2), axis=2).raises(error, "axis 2") for error in (IndexError, ValueError)],
    ),
    Record(
        "squeeze",
        np.squeeze,
        [Call(Data(1, 3, 1), axis=(0, -1)), Call(Data(1), axis=0), Call(Data(0, 1), axis=1)],
        dtypes=ANY,
        cases=[Call(Data(2), axis=0).raises(ValueError, "length 2")],
    ),
    Record(
        "flip",
        np.flip,
        [Call(BLOCK, axis=(0, -1)), Call(BLOCK), Call(SCALAR), Call(EMPTY)],
        dtypes=ANY,
    ),
    Record(
        "moveaxis",
        np.moveaxis,
        [Call(BLOCK, (0, 2), (-1, 1)), Call(BLOCK, 0, -1), Call(EMPTY, 1, 0)],
        dtypes=ANY,
        cases=[Call(BLOCK, (0, 1), 2).raises(ValueError, "differ in length")],
    ),
    Record(
        "roll",
        np.roll,
        [
            Call(BLOCK, (1, -5), axis=(1, 2)),
            Call(BLOCK, 7),
            Call(SCALAR, 1),
            Call(EMPTY, 1, axis=0),
        ],
        dtypes=ANY,
        cases=[Call(BLOCK, (1, 2), axis=0).raises(ValueError, "differ in length")],
    ),
    Record(
        "tile",
        np.tile,
        [Call(Data(2, 3), (2, 1, 2)), Call(BLOCK, (2,)), Call(SCALAR, (3,)), Call(Data(2), (0,))],
        dtypes=ANY,
        cases=[Call(Data(2), (-1,)).raises(ValueError, "negative")],
    ),
    Record(
        "repeat",
        np.repeat,
        [Call(BLOCK, 2, axis=1), Call(Data(2, 2), 3), Call(SCALAR, 1), Call(Data(2), 0)],
        dtypes=ANY,
        cases=[Call(Data(2), -1).raises(ValueError, "-1"), Call(Data(2), 1.5).raises(TypeError)],
    ),
    Record(
        "repeat",
        np.repeat,
        [Call(BLOCK, np.array([2, 0, 1]), axis=1), Call(Data(2, 2), np.array([2]))],
        variant="counts",
        data_dependent=True,
        unsupported={"dask": "the result's shape is unknown until it is computed"},
    ),
    Record(
        "meshgrid",
        np.meshgrid,
        [Call(Data(2), Data(3), Data(4)), Call(Data(2), Data(0), indexing="ij"), Call(Data(2))],
        dtypes="real complex integer",
        cases=[Call(Data(2), indexing="yx").raises(ValueError, "'yx'")],
    ),
    _triangle("tril"),
    _triangle("triu"),
]
