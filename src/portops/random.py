"""Random arrays, with the same stream for a seed on every back end."""

from portops._ops.keys import key, split
from portops._ops.sampling import bernoulli, gumbel, normal, uniform

__all__ = ["bernoulli", "gumbel", "key", "normal", "split", "uniform"]
