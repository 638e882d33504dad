"""Linear algebra: the standard's `linalg` extension, triangular solves and least squares."""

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
from portops._primitives.linalg.singular_values import matrix_rank, pinv, svd, svdvals
from portops._primitives.linalg.solving import cho_solve, inv, solve, solve_triangular
from portops._primitives.matmul import matmul, matrix_transpose, tensordot, vecdot
from portops._primitives.norms import vector_norm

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
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
