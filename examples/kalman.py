"""The likelihood of a state-space model by the Kalman filter, and its maximum by Newton's steps."""

import numpy as np

import portops as po

#: The state is a position and a velocity, of which the position is seen.
MOTION, SEEN = np.array([[1.0, 1.0], [0.0, 0.9]]), np.array([[1.0, 0.0]])


def log_likelihood(log_variances, observations):
    """The state starts as standard normal. The variances are of its kicks, and of the noise."""
    kick, noise = po.unstack(po.exp(log_variances))

    def step(state, observed):
        mean, covariance = state
        surprise = observed - SEEN @ mean
        spread = SEEN @ covariance @ SEEN.T + noise * np.eye(1)
        gain = po.linalg.solve(spread, SEEN @ covariance).T
        mean, covariance = mean + gain @ surprise, covariance - gain @ SEEN @ covariance
        distance = surprise @ po.linalg.solve(spread, surprise)
        term = -(distance + po.linalg.slogdet(2 * np.pi * spread).logabsdet) / 2
        return (MOTION @ mean, MOTION @ covariance @ MOTION.T + kick * np.eye(2)), term

    return po.sum(po.scan(step, (np.zeros(2), np.eye(2)), observations)[1])


def simulate(rng, steps, kick=0.1, noise=0.5):
    state, observations = rng.normal(size=2), []
    for _ in range(steps):
        observations.append(SEEN @ state + rng.normal(scale=noise**0.5))
        state = MOTION @ state + rng.normal(scale=kick**0.5, size=2)
    return np.array(observations)


if __name__ == "__main__":
    observations, fitted = simulate(np.random.default_rng(0), 200), np.array([-1.0, -1.0])
    slope, curvature = po.grad(log_likelihood), po.hessian(log_likelihood)
    for _ in range(7):
        fitted -= np.linalg.solve(curvature(fitted, observations), slope(fitted, observations))
    print(f"variances: {np.exp(fitted).round(3)}")
    print(f"log-likelihood: {log_likelihood(fitted, observations):.3f}")
