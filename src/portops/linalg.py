"""Linear algebra: the standard's `linalg` extension, and triangular solves."""

from portops._primitives.products import matmul, matrix_transpose, tensordot, vecdot

__all__ = ["matmul", "matrix_transpose", "tensordot", "vecdot"]
