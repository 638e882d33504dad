"""Linear algebra: the standard's `linalg` extension, more solvers, and functions of matrices."""

from typing import TYPE_CHECKING

from portops._ops.first_use import loaders as _loaders
from portops._primitives.linalg.compositions import (
    cross,
    diagonal,
    matrix_norm,
    matrix_power,
    outer,
    trace,
)
from portops._primitives.linalg.determinants import det, slogdet
from portops._primitives.linalg.eigenvalues import eig, eigh, eigvals, eigvalsh
from portops._primitives.linalg.factorizations import cholesky, qr
from portops._primitives.linalg.least_squares import lstsq
from portops._primitives.linalg.matmul import matmul, matrix_transpose, tensordot, vecdot
from portops._primitives.linalg.singular_values import matrix_rank, pinv, svd, svdvals
from portops._primitives.linalg.solving import cho_solve, inv, solve, solve_triangular
from portops._primitives.reductions.norms import vector_norm

if TYPE_CHECKING:
    from portops._ops.linalg.exponential import expm
    from portops._ops.linalg.hermitian import hermitian_function
    from portops._ops.linalg.logarithm import logm
    from portops._ops.linalg.polar import polar
    from portops._ops.linalg.square_root import sqrtm
    from portops._ops.linalg.sylvester import solve_sylvester
    from portops._ops.linalg.tridiagonal import solve_tridiagonal
else:
    __getattr__, __dir__ = _loaders(globals())

del TYPE_CHECKING

__all__ = [
    "cho_solve",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "hermitian_function",
    "inv",
    "logm",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "polar",
    "qr",
    "slogdet",
    "solve",
    "solve_sylvester",
    "solve_triangular",
    "solve_tridiagonal",
    "sqrtm",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
