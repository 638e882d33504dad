"""Entropic optimal transport in the log domain, where no ``exp(-cost / eps)`` can underflow."""

import numpy as np

import portops as po


def potentials(cost, a, b, eps, steps):
    """Run Sinkhorn's iteration between a column of masses `a` and a row of masses `b`."""
    g = po.zeros_like(b)
    for _ in range(steps):
        f = -eps * po.logsumexp((g - cost) / eps, axis=1, keepdims=True, weights=b)
        g = -eps * po.logsumexp((f - cost) / eps, axis=0, keepdims=True, weights=a)
    return f, g


def transport_cost(cost, a, b, eps=0.1, steps=100):
    """The least ``sum(plan * cost) + eps * KL(plan, a * b)``. Its gradient is the best plan."""
    f, g = potentials(cost, a, b, eps, steps)
    return po.sum(a * f) + po.sum(b * g)


def two_histograms():
    sources, sinks = np.linspace(0, 1, 5)[:, None], np.linspace(0, 1, 4)[None, :]
    return (sources - sinks) ** 2, np.full((5, 1), 0.2), np.array([[0.1, 0.2, 0.3, 0.4]])


if __name__ == "__main__":
    value, plan = po.value_and_grad(transport_cost)(*two_histograms())
    print(f"cost: {value:.4f}\nplan:\n{plan.round(3)}")
