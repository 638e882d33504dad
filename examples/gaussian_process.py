"""The log evidence of a Gaussian process, and its gradient in the kernel's parameters."""

import math

import numpy as np

import portops as po


def log_evidence(log_parameters, inputs, targets):
    """The kernel is ``variance * exp(-distance**2 / (2 * length**2))``, plus white noise."""
    xp = po.namespace(log_parameters, inputs)
    variance, length, noise = xp.unstack(xp.exp(log_parameters))
    count = targets.shape[0]
    distances = xp.sum((inputs[:, None, :] - inputs[None, :, :]) ** 2, axis=-1)
    identity = xp.eye(count, dtype=inputs.dtype, device=inputs.device)
    factor = xp.linalg.cholesky(variance * xp.exp(-distances / (2 * length**2)) + noise * identity)
    whitened = xp.linalg.solve_triangular(factor, targets, lower=True)
    half_log_det = xp.sum(xp.log(xp.linalg.diagonal(factor)))
    return -xp.sum(whitened**2) / 2 - half_log_det - count * math.log(2 * math.pi) / 2


def noisy_sine(rng, count=50):
    inputs = rng.uniform(-3, 3, (count, 1))
    return inputs, np.sin(2 * inputs[:, 0]) + rng.normal(0, 0.1, count)


if __name__ == "__main__":
    inputs, targets = noisy_sine(np.random.default_rng(0))
    value, gradient = po.value_and_grad(log_evidence)(np.log([1.0, 0.8, 0.05]), inputs, targets)
    print(f"log evidence: {value:.3f}")
    print(f"gradient in log variance, log length and log noise: {gradient.round(3)}")
