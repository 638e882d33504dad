"""The `linalg` extension and the triangular solves."""

import mpmath as mp
import numpy as np

import portops as po
from conformance.record import Call, Data, Exact, Record, inf, nan

BOTH, ALL = "real complex", "real complex integer"
INTEGERS = np.eye(2, dtype=np.int32)


def _regular(*shape):
    """Return well-conditioned matrices, whose eigenvalues and singular values are well apart."""
    spread = np.eye(*shape[-2:]) * (1 + np.arange(shape[-1]))
    return Data(*shape, low=-0.25, high=0.25, then=lambda x: x + spread)


def _hermitian(function):
    return lambda x, **options: function((x + x.mT.conj()) / 2, **options)


def _mpmath(function, signature):
    """Return an `Exact` that applies a function of mpmath matrices to each of a stack."""

    def on_one(*arrays):
        result = function(*[mp.matrix(each.tolist()) for each in arrays])
        return np.array(result.tolist(), object) if isinstance(result, mp.matrix) else result

    return Exact(np.vectorize(on_one, signature=signature, otypes=[object]))


def _projectors(columns):
    """Return what is determined about each column, whatever its phase."""
    return columns[..., :, None, :] * po.conj(columns[..., None, :, :])


def _span(columns):
    return po.sum(_projectors(columns), axis=-1)


def _eigh(library):
    def determined(x):
        values, vectors = library(x)
        return values, _projectors(vectors)

    return determined


def _eig(library):
    def determined(x):
        values, vectors = library(x)
        values, vectors = values + 0j, vectors + 0j
        return _unordered(values), po.sum(
            _projectors(vectors) * values[..., None, None, :], axis=-1
        )

    return determined


def _unordered(values):
    return po.sum(po.exp(values / 4) + 0j, axis=-1)


def _svd(library):
    def determined(x, **options):
        u, s, vh = library(x, **options)
        k, v = s.shape[-1], po.matrix_transpose(vh)
        return s, u[..., :, None, :k] * v[..., None, :, :k], _span(u[..., k:]), _span(v[..., k:])

    return determined


def _qr(library):
    def determined(x, **options):
        q, r = library(x, **options)
        k = min(x.shape[-2:])
        signs = po.sign(po.real(po.linalg.diagonal(r)))
        return q[..., :k] * signs[..., None, :], r[..., :k, :] * signs[..., None], _span(q[..., k:])

    return determined


def _solve_triangular(a, b, lower=False):
    return np.linalg.solve(np.tril(a) if lower else np.triu(a), b)


def _cho_solve(a, b, lower=True):
    factor = np.tril(a) if lower else np.triu(a).mT.conj()
    return np.linalg.solve(factor @ factor.mT.conj(), b)


SQUARES = [Call(_regular(3, 3)), Call(_regular(2, 2, 2)), Call(_regular(0, 0))]
NOT_SQUARE = [Call(Data(2, 3)).raises(ValueError, "square"), Call(INTEGERS).raises(TypeError)]
NOT_MATRIX = [Call(Data(3)).raises(ValueError, "matrix")]
NOT_SYSTEM = [
    Call(Data(2, 3), Data(2)).raises(ValueError, "square"),
    Call(Data(2, 2), Data(3, 2)).raises(ValueError, "2 rows"),
    Call(Data(2, 1, 1), Data(3, 1, 1)).raises(ValueError, "broadcast"),
]
RANK_THREE = np.diag([2.0, 0, 1, 4]).tolist()

RECORDS = [
    Record(
        "linalg.cholesky",
        _hermitian(np.linalg.cholesky),
        [*SQUARES, Call(_regular(3, 3), upper=True)],
        dtypes=BOTH,
        cases=[Call([[4, 0], [0, 1]]).gives(grad=[[0.25, 0.25], [0.25, 0.5]]), *NOT_SQUARE],
    ),
    Record(
        "linalg.cho_solve",
        _cho_solve,
        [Call(_regular(3, 3), Data(3, 2)), Call(_regular(2, 3, 3), Data(3), lower=False)],
        dtypes=BOTH,
        cases=[Call([[2, nan], [1, 1]], [8, 6]).gives([1, 2]), *NOT_SYSTEM],
    ),
    Record(
        "linalg.cross",
        np.linalg.cross,
        [Call(Data(2, 3), Data(3)), Call(Data(3, 2), Data(3, 1), axis=-2)],
        dtypes=ALL,
        cases=[Call(Data(2), Data(3)).raises(ValueError, "length 3")],
    ),
    Record(
        "linalg.det",
        _mpmath(mp.det, "(n,n)->()"),
        [Call(_regular(4, 4)), *SQUARES[:2], Call(Data(1, 1)), Call(Data(0, 2, 2))],
        dtypes=BOTH,
        cases=[
            Call([[1, 2], [2, 4]]).gives(0, grad=[[4, -2], [-2, 1]], second=[[1, -1], [-1, 1]]),
            Call(RANK_THREE).gives(0, grad=np.diag([0, 8, 0, 0]).tolist()),
            Call(np.zeros((4, 4)).tolist()).gives(0, grad=0, second=0),
            *NOT_SQUARE,
        ],
    ),
    Record(
        "linalg.diagonal",
        np.linalg.diagonal,
        [Call(Data(2, 3, 4)), *[Call(Data(3, 4), offset=offset) for offset in (2, -1, 5)]],
        dtypes="real bool",
        cases=NOT_MATRIX,
    ),
    Record(
        "linalg.eig",
        _eig(np.linalg.eig),
        SQUARES,
        call=_eig(po.linalg.eig),
        dtypes=BOTH,
        cases=NOT_SQUARE,
    ),
    Record(
        "linalg.eigh",
        _eigh(_hermitian(np.linalg.eigh)),
        SQUARES,
        call=_eigh(po.linalg.eigh),
        dtypes=BOTH,
        cases=NOT_SQUARE,
    ),
    Record(
        "linalg.eigvals",
        lambda x: _unordered(np.linalg.eigvals(x)),
        [Call(Data(3, 3)), *SQUARES[1:]],
        call=lambda x: _unordered(po.linalg.eigvals(x)),
        dtypes=BOTH,
        cases=NOT_SQUARE,
    ),
    Record(
        "linalg.eigvalsh",
        _hermitian(np.linalg.eigvalsh),
        SQUARES,
        dtypes=BOTH,
        cases=[Call([[2, 0], [0, 2]]).gives([2, 2], grad=[[1, 0], [0, 1]]), *NOT_SQUARE],
    ),
    Record(
        "linalg.inv",
        _mpmath(mp.inverse, "(n,n)->(n,n)"),
        SQUARES[:2],
        dtypes=BOTH,
        cases=NOT_SQUARE,
    ),
    Record(
        "linalg.matrix_norm",
        np.linalg.matrix_norm,
        [
            Call(Data(2, 2, 3), keepdims=True),
            *[Call(_regular(3, 2), ord=order) for order in ("nuc", 1, -1, 2, -2, -inf)],
            Call(_regular(2, 2, 3), ord=inf, keepdims=True),
        ],
        dtypes=BOTH,
        cases=[
            Call([[3e30, 4e30]]).gives(5e30, grad=[[0.6, 0.8]]),
            Call([[3e-30, 4e-30]]).gives(5e-30, grad=[[0.6, 0.8]]),
            Call([[3e30, 4e30]], ord=2).gives(5e30, grad=[[0.6, 0.8]]),
            *[Call([[0, 0], [0, 0]], ord=each).gives(0, grad=0) for each in ("fro", "nuc", 1, 2)],
            Call([[1, 0], [0, 1]], ord="nuc").gives(2, grad=[[1, 0], [0, 1]]),
            Call([[1, 0], [0, 1]], ord=2).gives(1, grad=[[0.5, 0], [0, 0.5]]),
            Call([[]], ord=1).gives(0),
            Call(Data(2, 2), ord=3).raises(ValueError, "ord"),
            *NOT_MATRIX,
        ],
    ),
    Record(
        "linalg.lstsq",
        lambda a, b, **options: np.linalg.pinv(a, **options) @ b,
        [
            Call(_regular(3, 2), Data(3)),
            Call(_regular(2, 2, 3), Data(2, 2)),
            Call(_regular(2, 3, 2), Data(2, 1, 3, 1), rtol=[0.1, 0.8]),
            Call(_regular(0, 2), Data(0)),
        ],
        dtypes=BOTH,
        cases=[
            Call([[2, 0], [0, 0]], [2, 4]).gives([1, 0], grad=[[-0.5, 0.5], [1, 0]]),
            Call([[1, 0], [0, 1]], [1, 2]).gives(
                grad=[[-1, -2], [-1, -2]], second=[[5, 7], [5, 7]]
            ),
            Call([[4, 0], [0, 1]], [4, 1], rtol=0.5).gives([1, 0], grad=[0.25, 0], wrt=1),
            Call([[0, 0]], [1]).gives([0, 0], grad=0),
            Call(Data(3, 2), Data(2)).raises(ValueError, "3 rows"),
            Call(Data(2, 1, 1), Data(3, 1, 1)).raises(ValueError, "broadcast"),
            Call(Data(3), Data(3)).raises(ValueError, "matrix"),
            Call([[1.0]], [1.0], rtol=[1j]).raises(TypeError, "rtol"),
        ],
    ),
    Record(
        "linalg.matrix_power",
        np.linalg.matrix_power,
        [Call(_regular(2, 2, 2), n) for n in (5, 0, 1, -2)],
        dtypes=BOTH,
        cases=[
            Call(INTEGERS + 1, 3).gives([[14, 13], [13, 14]]),
            Call(Data(2, 2), 0.5).raises(TypeError, "int"),
            Call(Data(2, 3), 2).raises(ValueError, "square"),
        ],
    ),
    Record(
        "linalg.matrix_rank",
        np.linalg.matrix_rank,
        [Call(_regular(2, 3, 4)), Call(_regular(2, 2, 2), rtol=[0.1, 0.9])],
        dtypes=BOTH,
        cases=[Call(RANK_THREE).gives(3), Call(RANK_THREE, rtol=0.3).gives(2), *NOT_MATRIX],
    ),
    Record(
        "linalg.outer",
        np.linalg.outer,
        [Call(Data(3), Data(2)), Call(Data(0), Data(2))],
        dtypes=ALL,
        cases=[Call(Data(2, 2), Data(2)).raises(ValueError, "vectors")],
    ),
    Record(
        "linalg.pinv",
        np.linalg.pinv,
        [Call(_regular(3, 2)), Call(_regular(2, 2, 3)), Call(_regular(2, 3, 2), rtol=[0.1, 0.8])],
        dtypes=BOTH,
        cases=[
            Call([[2, 0], [0, 0]]).gives([[0.5, 0], [0, 0]], grad=[[-0.25, 0.25], [0.25, 0]]),
            Call([[1, 0], [0, 1]], rtol=1e-3).gives(grad=-1, second=4),
            Call([[0, 0]]).gives([[0], [0]], grad=0),
            Call([[1.0]], rtol=[1j]).raises(TypeError, "rtol"),
            *NOT_MATRIX,
        ],
    ),
    Record(
        "linalg.qr",
        _qr(np.linalg.qr),
        [
            Call(_regular(4, 2), mode="complete"),
            Call(_regular(2, 3, 2)),
            Call(_regular(2, 3)),
            Call(_regular(2, 0)),
        ],
        call=_qr(po.linalg.qr),
        dtypes=BOTH,
        cases=[Call(Data(2, 2), mode="r").raises(ValueError, "mode"), *NOT_MATRIX],
    ),
    Record("linalg.slogdet", np.linalg.slogdet, SQUARES, dtypes=BOTH, cases=NOT_SQUARE),
    Record(
        "linalg.solve",
        np.linalg.solve,
        [
            Call(_regular(3, 3), Data(3, 2)),
            Call(_regular(2, 2, 2), Data(2)),
            Call(_regular(2, 2, 2), Data(2, 2)),
            Call(_regular(2, 3, 3), Data(2, 1, 3, 1)),
            Call(_regular(2, 2), Data(0, 2, 1)),
        ],
        dtypes=BOTH,
        cases=NOT_SYSTEM,
    ),
    Record(
        "linalg.solve_triangular",
        _solve_triangular,
        [
            Call(_regular(3, 3), Data(2, 3, 2), lower=True),
            Call(_regular(2, 3, 3), Data(3)),
            Call(_regular(0, 0), Data(0, 2)),
        ],
        dtypes=BOTH,
        cases=[
            Call([[2, 1], [nan, 1]], [4, 2]).gives([1, 2], grad=[[-0.5, -1], [0, -1]]),
            *NOT_SYSTEM,
        ],
    ),
    Record(
        "linalg.svd",
        _svd(np.linalg.svd),
        [
            Call(_regular(4, 2)),
            Call(_regular(2, 3)),
            Call(_regular(2, 3, 2), full_matrices=False),
            Call(_regular(3, 3)),
            Call(_regular(2, 0)),
        ],
        call=_svd(po.linalg.svd),
        dtypes=BOTH,
        cases=NOT_MATRIX,
    ),
    Record(
        "linalg.svdvals",
        np.linalg.svdvals,
        [Call(_regular(3, 2)), Call(_regular(2, 2, 3)), Call(_regular(0, 2))],
        dtypes=BOTH,
        cases=[Call([[0, 2], [2, 0]]).gives([2, 2], grad=[[0, 1], [1, 0]]), *NOT_MATRIX],
    ),
    Record(
        "linalg.trace",
        np.linalg.trace,
        [Call(Data(2, 3, 4)), Call(Data(3, 3), offset=-1), Call(Data(0, 2))],
        dtypes=BOTH,
        cases=[Call(INTEGERS).gives(2), *NOT_MATRIX],
    ),
]
