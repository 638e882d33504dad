"""A Matérn Gaussian process that learns its smoothness: the order of a Bessel function."""

import math

import numpy as np
from scipy.optimize import minimize

import portops as po

NOISE = 1e-4


def covariance(log_parameters, inputs):
    """The kernel is ``variance * 2 * (z / 2)**v * K(v, z) / gamma(v)``, plus white noise."""
    xp = po.namespace(log_parameters, inputs)
    smoothness, length, variance = xp.unstack(xp.exp(log_parameters))
    distances = xp.abs(inputs[:, None] - inputs[None, :])
    apart = distances > 0  # `K` is infinite at 0, where the correlation is 1
    z = xp.sqrt(2 * smoothness) * xp.where(apart, distances, 1) / length
    factor = 2 * xp.exp(smoothness * xp.log(z / 2) - z - xp.lgamma(smoothness))
    identity = xp.eye(inputs.shape[0], dtype=inputs.dtype, device=inputs.device)
    return variance * xp.where(apart, factor * xp.kve(smoothness, z), 1) + NOISE * identity


def log_evidence(log_parameters, inputs, targets):
    xp = po.namespace(log_parameters, inputs)
    factor = xp.linalg.cholesky(covariance(log_parameters, inputs))
    whitened = xp.linalg.solve_triangular(factor, targets, lower=True)
    half_log_det = xp.sum(xp.log(xp.linalg.diagonal(factor)))
    return -xp.sum(whitened**2) / 2 - half_log_det - targets.shape[0] * math.log(2 * math.pi) / 2


def draw_path(rng, count=100):
    """Sample a process of smoothness 3/2, whose kernel is elementary."""
    inputs = np.sort(rng.uniform(0, 10, count))
    z = math.sqrt(3) * abs(inputs[:, None] - inputs)
    factor = np.linalg.cholesky((1 + z) * np.exp(-z) + NOISE * np.eye(count))
    return inputs, factor @ rng.normal(size=count)


if __name__ == "__main__":
    inputs, targets = draw_path(np.random.default_rng(0))
    loss = po.value_and_grad(lambda point: -log_evidence(point, inputs, targets))
    start = np.log([0.5, 1.0, 1.0])
    fitted = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[(-3, 3)] * 3).x
    print("smoothness {:.2f}, length {:.2f}, variance {:.2f}".format(*np.exp(fitted)))
    print("the data came from 1.5, 1 and 1")
