"""Random arrays, with the same stream for a seed on every back end."""

from typing import TYPE_CHECKING

from portops._ops.first_use import loaders as _loaders
from portops._ops.random.keys import key, split
from portops._ops.random.sampling import bernoulli, gumbel, normal, uniform

if TYPE_CHECKING:
    from portops._ops.random.discrete import categorical, integers, permutation, poisson
    from portops._ops.random.gamma import beta, dirichlet, gamma
    from portops._ops.random.gaussian import multivariate_normal, truncated_normal
else:
    __getattr__, __dir__ = _loaders(globals())

del TYPE_CHECKING

__all__ = [
    "bernoulli",
    "beta",
    "categorical",
    "dirichlet",
    "gamma",
    "gumbel",
    "integers",
    "key",
    "multivariate_normal",
    "normal",
    "permutation",
    "poisson",
    "split",
    "truncated_normal",
    "uniform",
]
