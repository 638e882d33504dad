"""Variational inference for the rate of Poisson counts, by gradients through gamma draws."""

import numpy as np

import portops as po
from portops.stats import gamma, poisson

COUNTS, PRIOR_SHAPE = np.array([3, 1, 4, 1, 5]), 2.0


def evidence_bound(parameters, key):
    """Estimate the bound for a gamma posterior, given the logs of its shape and of its mean."""
    shape, mean = po.unstack(po.exp(parameters))
    rates = po.random.gamma(64, shape, rng=key) * mean / shape
    joint = gamma.logpdf(rates, PRIOR_SHAPE) + po.sum(
        poisson.logpmf(COUNTS, rates[:, None]), axis=1
    )
    # The score has mean 0. Without it, the gradient's noise vanishes at the true posterior.
    shape, mean = po.stop_gradient(shape), po.stop_gradient(mean)
    return po.mean(joint - gamma.logpdf(rates, shape, scale=mean / shape))


if __name__ == "__main__":
    fitted, slope = np.zeros(2), po.grad(evidence_bound)
    for key in po.random.split(po.random.key(0), 30):
        # These step sizes are about half the inverse of the Fisher information.
        fitted += np.clip(slope(fitted, key) * [1, 0.5 / np.exp(fitted[0])], -0.5, 0.5)
    shape, mean = np.exp(fitted)
    print(f"posterior: shape {shape:.3f}, rate {shape / mean:.3f}")
