"""Distributions, called as SciPy's are, and differentiable in the point and in every parameter.

Arguments may be numbers, lists and integer arrays too, and broadcast together. An invalid
parameter gives NaN. Outside the support a density is 0, and its logarithm is ``-inf``.
"""

from portops._ops.stats.continuous import beta, chi2, expon, gamma, lognorm, norm, weibull_min
from portops._ops.stats.discrete import binom, nbinom, poisson
from portops._ops.stats.multivariate import dirichlet, multivariate_normal
from portops._ops.stats.student import t

__all__ = [
    "beta",
    "binom",
    "chi2",
    "dirichlet",
    "expon",
    "gamma",
    "lognorm",
    "multivariate_normal",
    "nbinom",
    "norm",
    "poisson",
    "t",
    "weibull_min",
]
