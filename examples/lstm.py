"""An LSTM, as a `scan` over time, learns to recall the one number in a sequence that was marked."""

import numpy as np

import portops as po

STEPS, HIDDEN = 12, 8


def initial_weights(rng):
    return {
        "input": rng.normal(size=(2, 4 * HIDDEN)) / 2,
        "hidden": rng.normal(size=(HIDDEN, 4 * HIDDEN)) / HIDDEN,
        "bias": np.repeat([0.0, 0.0, 2.0, 0.0], HIDDEN),  # so that it starts by forgetting little
        "output": rng.normal(size=HIDDEN) / HIDDEN,
    }


def predict(weights, sequences):
    """`sequences` has shape (steps, batch, features)."""

    def step(state, x):
        cell, hidden = state
        gates = x @ weights["input"] + hidden @ weights["hidden"] + weights["bias"]
        new, admit, keep, show = po.split(gates, 4, axis=1)
        cell = po.sigmoid(keep) * cell + po.sigmoid(admit) * po.tanh(new)
        return (cell, po.sigmoid(show) * po.tanh(cell)), None

    blank = np.zeros((sequences.shape[1], HIDDEN))
    (_, hidden), _ = po.scan(step, (blank, blank), sequences)
    return hidden @ weights["output"]


def loss(weights, sequences, targets):
    return po.mean((predict(weights, sequences) - targets) ** 2)


def make_data(rng, count=64):
    """Each step has a number and a mark, which is 1 at one step and 0 at the others."""
    numbers = rng.uniform(-1, 1, (STEPS, count))
    marks = np.arange(STEPS)[:, None] == rng.integers(STEPS, size=count)
    return np.stack([numbers, marks], axis=-1), np.sum(numbers * marks, axis=0)


def train(weights, rng, steps=400, rate=0.2, momentum=0.9):
    gradient = po.fuse(po.grad(loss))
    velocity = po.tree.map(np.zeros_like, weights)
    for _ in range(steps):
        slopes = gradient(weights, *make_data(rng))
        velocity = po.tree.map(lambda v, slope: momentum * v - rate * slope, velocity, slopes)
        weights = po.tree.map(np.add, weights, velocity)
    return weights


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    weights, held_out = initial_weights(rng), make_data(rng)
    print(f"held-out loss before training: {loss(weights, *held_out):.4f}")
    weights = train(weights, rng)
    print(f"held-out loss after training:  {loss(weights, *held_out):.4f}")
