"""Random arrays, with the same stream for a seed on every back end."""

from typing import TYPE_CHECKING

from portops._core.namespace import LAZY as _HOMES
from portops._core.shelter import imported as _imported
from portops._ops.random.keys import key, split
from portops._ops.random.sampling import bernoulli, gumbel, normal, uniform

if TYPE_CHECKING:
    from portops._ops.random.discrete import categorical, integers, permutation, poisson
    from portops._ops.random.gamma import beta, dirichlet, gamma
    from portops._ops.random.gaussian import multivariate_normal, truncated_normal
else:

    def __getattr__(name: str) -> object:
        if home := _HOMES.get(f"random.{name}"):
            globals()[name] = getattr(_imported(f"portops.{home}"), name)
            return globals()[name]
        raise AttributeError(f"module 'portops.random' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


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
