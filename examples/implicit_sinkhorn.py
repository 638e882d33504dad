"""Sinkhorn's iteration as a fixed point, whose gradient keeps nothing for each iteration."""

import numpy as np

import portops as po


def transport_plan(cost, a, b, eps=0.1):
    """Return the entropic plan between a column of masses `a` and a row of masses `b`."""

    def for_sources(g):
        return -eps * po.logsumexp((g - cost) / eps, axis=1, keepdims=True, weights=b)

    def sweep(g):
        g = -eps * po.logsumexp((for_sources(g) - cost) / eps, axis=0, keepdims=True, weights=a)
        return g - po.mean(g)  # any constant could be added, and a fixed point must be alone

    g = po.fixed_point(sweep, po.zeros_like(b))
    return a * b * po.exp((for_sources(g) + g - cost) / eps)


def moving_cost(sources, sinks):
    """The mean squared distance that the plan moves equal masses at `sources` to `sinks`."""
    cost = po.sum((sources[:, None] - sinks) ** 2, axis=-1)
    rows, columns = cost.shape
    a, b = np.full((rows, 1), 1 / rows), np.full((1, columns), 1 / columns)
    return po.sum(transport_plan(cost, a, b) * cost)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    sources, sinks = rng.uniform(size=(5, 2)), rng.uniform(size=(7, 2))
    value, gradient = po.value_and_grad(moving_cost)(sources, sinks)
    print(f"cost: {value:.4f}\nits gradient:\n{gradient.round(4)}")
