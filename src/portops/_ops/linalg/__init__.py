"""Functions of matrices, and the solvers that their derivatives need."""
