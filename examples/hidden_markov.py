"""A left-to-right hidden Markov model, whose forbidden transitions have log-probability -inf.

The gradient of the log-likelihood is the expected number of times that each transition is
taken: exactly 0 for a forbidden one, rather than NaN.
"""

import numpy as np

import portops as po


def log_likelihood(log_transitions, log_start, log_emissions, observations):
    forward = log_start + log_emissions[:, observations[0]]
    for symbol in observations[1:]:
        arrivals = po.logsumexp(forward[:, None] + log_transitions, axis=0)
        forward = arrivals + log_emissions[:, symbol]
    return po.logsumexp(forward)


TRANSITIONS = np.array([[0.6, 0.4, 0.0], [0.0, 0.7, 0.3], [0.0, 0.0, 1.0]])
START = np.array([1.0, 0.0, 0.0])
EMISSIONS = np.array([[0.9, 0.1], [0.2, 0.8], [0.6, 0.4]])
OBSERVATIONS = [0, 0, 1, 1, 0, 1]

if __name__ == "__main__":
    model = [po.log(table) for table in (TRANSITIONS, START, EMISSIONS)]
    value, counts = po.value_and_grad(log_likelihood)(*model, OBSERVATIONS)
    print(f"log-likelihood: {value:.4f}\nexpected transitions:\n{counts.round(3)}")
