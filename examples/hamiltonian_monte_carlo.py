"""Chains of Hamiltonian Monte Carlo under `vmap`, each with a key of its own."""

import numpy as np

import portops as po

MEAN, COVARIANCE = np.array([1.0, -2.0]), np.array([[1.0, 0.8], [0.8, 2.0]])
PRECISION = np.linalg.inv(COVARIANCE)


def potential(x):
    """The negative logarithm of the density to sample, less a constant."""
    return (x - MEAN) @ PRECISION @ (x - MEAN) / 2


def chain(key, start, length, step=0.7, leaps=3):
    """Return a chain's samples, and whether each proposal was accepted."""

    def leap(_, state):
        x, momentum = state
        x = x + step / 2 * momentum
        momentum = momentum - step * po.grad(potential)(x)
        return x + step / 2 * momentum, momentum

    def energy(x, momentum):
        return potential(x) + momentum @ momentum / 2

    def transition(x, key):
        for_momentum, for_choice = po.random.split(key)
        before = x, po.random.normal(like=x, rng=for_momentum)
        after = po.fori_loop(0, leaps, leap, before)
        accepted = po.log(po.random.uniform(rng=for_choice)) < energy(*before) - energy(*after)
        x = po.where(accepted, after[0], x)
        return x, (x, accepted)

    return po.scan(transition, start, po.random.split(key, length))[1]


if __name__ == "__main__":
    keys = po.random.split(po.random.key(0), 100)
    chains, accepted = po.vmap(lambda key: chain(key, np.zeros(2), 400))(keys)
    samples = chains[:, 50:].reshape(-1, 2)
    print(f"accepted: {accepted.mean():.0%}\nmean: {samples.mean(axis=0).round(2)}")
    print(f"covariance:\n{np.cov(samples.T).round(2)}")
