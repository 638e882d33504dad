"""Linear algebra: the standard's `linalg` extension, and triangular solves."""

from portops._primitives.norms import vector_norm

__all__ = ["vector_norm"]
