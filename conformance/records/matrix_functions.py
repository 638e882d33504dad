"""Functions of matrices, and their solvers. `tests/test_matrix_functions.py` goes into ties."""

import numpy as np
from scipy import linalg

import portops as po
from conformance.record import Call, Data, Record, inf, nan

BOTH = "real complex"


def _regular(*shape):
    """Return well-conditioned matrices, with eigenvalues well to the right of 0."""
    spread = np.eye(*shape[-2:]) * (1 + np.arange(shape[-1]))
    return Data(*shape, low=-0.25, high=0.25, then=lambda x: x + spread)


def _stacked(function, signature):
    """Apply one of SciPy's functions to each matrix. The result is like the last argument."""

    def reference(*arrays):
        if 0 in arrays[-1].shape:
            return arrays[-1]
        return np.vectorize(function, signature=signature)(*arrays)

    return reference


def _polar(a):
    return (a, a) if 0 in a.shape else np.vectorize(linalg.polar, signature="(m,n)->(m,n),(n,n)")(a)


def _tridiagonal(lower, diagonal, upper, b):
    return np.linalg.solve(np.diag(lower, -1) + np.diag(diagonal) + np.diag(upper, 1), b)


def _hermitian_exp(a, rate=1.0):
    w, v = np.linalg.eigh((a + a.mT.conj()) / 2)
    return (v * np.exp(w * rate)[..., None, :]) @ v.mT.conj()


def _bands(n, *stacks):
    lengths, spans = (n - 1, n, n - 1, n), ((-1, 1), (3, 4), (-1, 1), (-3, 3))
    parts = zip(stacks or [()] * 4, lengths, spans, strict=True)
    return Call(*[Data(*stack, size, low=low, high=high) for stack, size, (low, high) in parts])


SQUARE = "(n,n)->(n,n)"
SQUARES = [Call(_regular(3, 3)), Call(_regular(2, 2, 2)), Call(_regular(0, 0))]
NOT_SQUARE = [
    Call(Data(2, 3)).raises(ValueError, "square"),
    Call(np.eye(2, dtype=np.int32)).raises(TypeError, "floating"),
]
ALL_NAN = [[nan, nan], [nan, nan]]
NOT_FINITE = Call([[1, inf], [0, 1]]).gives(ALL_NAN)

RECORDS = [
    Record(
        "linalg.expm",
        _stacked(linalg.expm, SQUARE),
        SQUARES,
        dtypes=BOTH,
        cases=[
            Call([[0, 2], [0, 0]]).gives([[1, 2], [0, 1]], grad=[[2, 1], [11 / 3, 2]]),
            Call([[-1e13, 0], [0, 0]]).gives(ALL_NAN),
            NOT_FINITE,
            *NOT_SQUARE,
        ],
    ),
    Record(
        "linalg.sqrtm",
        _stacked(linalg.sqrtm, SQUARE),
        SQUARES,
        dtypes=BOTH,
        cases=[
            Call([[4, 0], [0, 4]]).gives([[2, 0], [0, 2]], grad=[[0.25, 0.25], [0.25, 0.25]]),
            Call([[0, 0], [0, 0]]).gives([[0, 0], [0, 0]]),
            Call([[0, 1], [0, 0]]).gives(ALL_NAN),
            Call([[-1, 0], [0, 1]]).gives(ALL_NAN),
            NOT_FINITE,
            *NOT_SQUARE,
        ],
    ),
    Record(
        "linalg.logm",
        _stacked(linalg.logm, SQUARE),
        SQUARES,
        dtypes=BOTH,
        cases=[
            Call([[1, 0], [0, 1]]).gives([[0, 0], [0, 0]], grad=[[1, 1], [1, 1]]),
            Call([[0, 0], [0, 1]]).gives(ALL_NAN),
            Call([[-1, 0], [0, 1]]).gives(ALL_NAN),
            NOT_FINITE,
            *NOT_SQUARE,
        ],
    ),
    Record(
        "linalg.hermitian_function",
        _hermitian_exp,
        SQUARES,
        dtypes=BOTH,
        call=lambda a: po.linalg.hermitian_function(po.exp, a),
        cases=[
            Call([[0, 0], [0, 0]]).gives([[1, 0], [0, 1]], grad=[[1, 1], [1, 1]]),
            NOT_FINITE,
            *NOT_SQUARE,
        ],
    ),
    Record(
        "linalg.hermitian_function",
        _hermitian_exp,
        [Call(_regular(2, 2, 2), Data(2, 1, low=-1, high=1))],
        variant="closure",
        call=lambda a, rate: po.linalg.hermitian_function(lambda w: po.exp(w * rate), a),
    ),
    Record(
        "linalg.polar",
        _polar,
        [Call(_regular(3, 2)), Call(_regular(2, 2, 2)), Call(_regular(2, 3)), Call(Data(0, 0))],
        dtypes=BOTH,
        cases=[Call(Data(3)).raises(ValueError, "matrix")],
    ),
    Record(
        "linalg.solve_sylvester",
        _stacked(linalg.solve_sylvester, "(m,m),(n,n),(m,n)->(m,n)"),
        [
            Call(_regular(3, 3), _regular(2, 2), Data(3, 2)),
            Call(_regular(2, 2, 2), Data(1, 1, low=-4.5, high=-4), Data(2, 1)),
            Call(Data(0, 0), _regular(2, 2), Data(0, 2)),
        ],
        dtypes=BOTH,
        cases=[
            Call([[1]], [[-1]], [[1]]).gives([[nan]]),
            Call([[nan]], [[1]], [[0]]).gives([[nan]]),
            Call(Data(2, 3), Data(2, 2), Data(2, 2)).raises(ValueError, "square"),
            Call(Data(3, 3), Data(2, 2), Data(2, 3)).raises(ValueError, "3 rows"),
        ],
    ),
    Record(
        "linalg.solve_tridiagonal",
        _stacked(_tridiagonal, "(m),(n),(m),(n)->(n)"),
        [_bands(3), _bands(2, (2,), (), (1,), (2, 1)), _bands(1), _bands(2, (), (), (), (0,))],
        dtypes=BOTH,
        cases=[
            Call([1], [0, 0], [2], [4, 3]).gives([3, 2], grad=[-3]),
            Call([1], [1, 1], [1], [1, 1]).gives([nan, nan]),
            Call(Data(3), Data(3), Data(3), Data(3)).raises(ValueError, "n - 1"),
        ],
    ),
]
