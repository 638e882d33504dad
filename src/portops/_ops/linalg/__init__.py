"""Functions of matrices, solvers beyond the standard, and Einstein summation."""
