"""The derivatives of `logcumsumexp` that conformance, which stops at the second, does not reach."""

import itertools

import mpmath as mp
import numpy as np
import pytest

import portops as po


@pytest.mark.parametrize("modes", list(itertools.product("fr", repeat=3)), ids="".join)
def test_third_derivatives(modes):
    x, weights = np.array([0.3, -1.5, 2.25, 2.25, -0.5]), np.arange(1.0, 6.0)
    directions = np.random.default_rng(0).integers(-3, 4, (3, 5)).astype(float)

    def differentiated(f, mode, v):
        if mode == "f":
            return lambda x: po.jvp(f, (x,), (v,))[1]
        return lambda x: po.sum(po.grad(f)(x) * v)

    def f(x):
        return po.sum(weights * po.logcumsumexp(x))

    def exact(*steps):
        sums = itertools.accumulate(map(mp.exp, x + np.array(steps) @ directions))
        return mp.fdot(weights, map(mp.log, sums))

    for mode, direction in zip(modes, directions, strict=True):
        f = differentiated(f, mode, direction)
    assert float(f(x)) == pytest.approx(float(mp.diff(exact, (0, 0, 0), (1, 1, 1))), rel=1e-13)
