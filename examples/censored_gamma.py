"""Gamma regression of lifetimes, some of which outlast the study, with standard errors."""

import numpy as np

import portops as po
from portops.stats import gamma


def log_likelihood(parameters, features, times, is_censored):
    """The parameters are the log of the shape, and the weights of the log of the mean."""
    shape = po.exp(parameters[0])
    scale = po.exp(features @ parameters[1:]) / shape
    ended, outlasted = (
        gamma.logpdf(times, shape, scale=scale),
        gamma.logsf(times, shape, scale=scale),
    )
    return po.sum(po.where(is_censored, outlasted, ended))


def simulate(rng, count, shape=2.0, weights=(0.5, -0.7)):
    features = np.stack([np.ones(count), rng.normal(size=count)], axis=-1)
    lifetimes, ends = rng.gamma(shape, np.exp(features @ weights) / shape), rng.uniform(1, 4, count)
    return features, np.minimum(lifetimes, ends), lifetimes > ends


if __name__ == "__main__":
    data, fitted = simulate(np.random.default_rng(0), 300), np.zeros(3)
    slope, curvature = po.grad(log_likelihood), po.hessian(log_likelihood)
    for _ in range(8):
        step = np.linalg.solve(curvature(fitted, *data), slope(fitted, *data))
        fitted -= step / max(1, 4 * abs(step).max())  # Newton's first steps would overshoot
    errors = np.sqrt(np.diag(np.linalg.inv(-curvature(fitted, *data))))
    for name, value, error in zip(("log shape", "intercept", "slope"), fitted, errors, strict=True):
        print(f"{name}: {value:.3f} +- {error:.3f}")
