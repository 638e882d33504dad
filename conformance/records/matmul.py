"""Products of matrices, vectors and tensors."""

import mpmath as mp
import numpy as np

from conformance.record import Call, Data, Exact, Record, each, inf, nan

ALL = "real complex integer"


def _logmatmulexp(a, b):
    return each(mp.log)(np.matmul(each(mp.exp)(a), each(mp.exp)(b)))


def _einsum(subscripts, *shapes):
    return Call(subscripts, *[Data(*shape) for shape in shapes])


RECORDS = [
    Record(
        "matmul",
        np.matmul,
        [
            Call(Data(2, 3), Data(3, 4)),
            Call(Data(3), Data(3)),
            Call(Data(2, 2, 3), Data(3)),
            Call(Data(3), Data(2, 3, 4)),
            Call(Data(2, 2, 3), Data(3, 2)),
            Call(Data(2, 1, 2, 3), Data(3, 3, 1)),
            Call(Data(2, 0), Data(0, 3)),
        ],
        dtypes=ALL,
        cases=[
            Call([[1, 2], [nan, inf]], [3, 4]).gives(grad=[1, 2], wrt=1, weights=[1, 0]),
            Call([[1, 2]], [[3, inf], [4, nan]]).gives(grad=[[3, 4]], weights=[[1, 0]]),
            Call([300, 300], [300, -299]).gives(300, dtype="float16"),
            Call(Data(2, 3), Data(2, 3)).raises(ValueError, "3 and 2"),
            Call(Data(2, 1, 1), Data(3, 1, 1)).raises(ValueError, "broadcast"),
            Call(Data(2), 2.0).raises(ValueError, "dimension"),
        ],
    ),
    Record(
        "matrix_transpose",
        np.matrix_transpose,
        [Call(Data(2, 3, 4)), Call(Data(0, 2))],
        dtypes="real complex bool",
        cases=[Call(Data(3)).raises(ValueError, "matrix")],
    ),
    Record(
        "vecdot",
        np.vecdot,
        [
            Call(Data(2, 3), Data(3)),
            Call(Data(3, 1), Data(2, 3, 2), axis=-2),
            Call(Data(0), Data(0)),
        ],
        dtypes=ALL,
        cases=[
            Call([300, 300], [300, -299]).gives(300, dtype="float16"),
            Call(Data(3), Data(1)).raises(ValueError, "3 and 1"),
            Call(Data(2, 3), Data(3), axis=-2).raises(ValueError, "axis"),
        ],
    ),
    Record(
        "tensordot",
        np.tensordot,
        [
            Call(Data(2, 3, 4), Data(4, 2, 2), axes=((0, -1), (1, 0))),
            Call(Data(2, 3, 2), Data(3, 2)),
            Call(Data(2), Data(), axes=0),
            Call(Data(2, 0), Data(0, 3), axes=1),
        ],
        dtypes=ALL,
        cases=[
            Call(Data(2, 3), Data(3, 2)).raises(ValueError, "lengths"),
            Call(Data(2), Data(2)).raises(ValueError, "axes"),
        ],
    ),
    Record("linalg.matmul", np.matmul, [Call(Data(2, 3), Data(3))]),
    Record("linalg.matrix_transpose", np.matrix_transpose, [Call(Data(2, 3))]),
    Record("linalg.tensordot", np.tensordot, [Call(Data(2, 3), Data(2, 3))]),
    Record("linalg.vecdot", np.vecdot, [Call(Data(3), Data(3))]),
    Record(
        "einsum",
        np.einsum,
        [
            _einsum("bij,bkj->kbi", (2, 3, 2), (2, 4, 2)),
            _einsum("iji", (2, 3, 2)),
            _einsum("...j,j...,->...", (2, 1, 3), (3, 2), ()),
            _einsum("ij,jk,kl", (2, 3), (3, 4), (4, 1)),
            _einsum("ij,j", (2, 0), (0,)),
        ],
        dtypes=ALL,
        cases=[
            _einsum("ij,j", (2, 3), (2,)).raises(ValueError, "'j' have lengths 3 and 2"),
            _einsum("ii", (1, 3)).raises(ValueError, "'i' have lengths 1 and 3"),
            _einsum("ij", (2,)).raises(ValueError, "1 dimensions"),
            _einsum("i,i", (2,)).raises(ValueError, "2 operands"),
            _einsum("i->ii", (2,)).raises(ValueError, "once"),
            _einsum("i->j", (2,)).raises(ValueError, "'j'"),
            _einsum("...i->i", (2, 2)).raises(ValueError, "needs '...'"),
            _einsum("i..", (2,)).raises(ValueError, "form"),
        ],
    ),
    Record(
        "logmatmulexp",
        Exact(_logmatmulexp),
        [
            Call(Data(2, 3), Data(3, 2)),
            Call(Data(3), Data(2, 3, 2)),
            Call(Data(2, 1, 3), Data(3)),
            Call(Data(0, 2), Data(2, 2)),
        ],
        cases=[
            Call([[0, -1000]], [[-inf, 0], [-1000, -inf]]).gives([[-2000, 0]], grad=[[1, 1]]),
            Call([[0, -inf]], [[-inf], [0]]).gives([[-inf]], grad=0, second=0),
            Call([0, 0], [[0, -inf], [0, -inf]]).gives(grad=[[0.5, 0], [0.5, 0]], wrt=1),
            Call([0, -20], [0, -20]).gives(4.248354255291589e-18),
            Call([1e20, 1e20], [0, 1]).gives(grad=[0.2689414213699951, 0.7310585786300049]),
            Call([inf, 0], [0, 0]).gives(inf, grad=[1, 0]),
            Call([], []).gives(-inf),
            Call(Data(2, 3), Data(1, 2)).raises(ValueError, "3 and 1"),
        ],
    ),
]
