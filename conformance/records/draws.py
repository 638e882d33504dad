"""More random ops. Their distributions and gradients are tested in ``tests/ops/test_draws.py``."""

import numpy as np

from conformance.record import Call, Data, Record, inf, nan

POSITIVE = {"low": 0.5, "high": 5}


def _covariances(a):
    return a @ np.swapaxes(a, -1, -2) / 4 + np.eye(a.shape[-1])


# Differences at a fixed seed do not give the slope of a rejection sampler's quantile: so order 0.
RECORDS = [
    Record(
        "random.gamma",
        None,
        [Call((3, 4), Data(4, **POSITIVE), rng=0), Call((0, 2), 2.0, like=Data(), rng=1)],
        order=0,
        cases=[
            Call(a=[0, -1, inf, nan], rng=0).gives(nan),
            Call(2, 0.0).raises(ValueError, "a must be positive"),
            Call(2, Data(3)).raises(ValueError, "broadcast"),
            Call(2, like=Data(), rng="seed").raises(TypeError, "rng"),
        ],
    ),
    Record(
        "random.beta",
        None,
        [Call((3, 2), Data(2, **POSITIVE), Data(3, 1, **POSITIVE), rng=0)],
        order=0,
        cases=[Call(2, 1.0, -1.0).raises(ValueError, "b must be positive")],
    ),
    Record(
        "random.dirichlet",
        None,
        [Call(3, Data(4, **POSITIVE), rng=0), Call(None, Data(3, 4, **POSITIVE), rng=1)],
        order=0,
        cases=[
            Call(None, [1, 1, 0, 1], rng=0).gives(nan),
            Call(2, 1.0).raises(ValueError, "alpha must be a vector"),
            Call(2).raises(TypeError, "alpha is required"),
        ],
    ),
    Record(
        "random.truncated_normal",
        None,
        [
            Call((3, 4), Data(4, high=0.5), Data(3, 1, low=1), rng=0),
            Call(None, Data(2, low=5, high=20), inf, rng=1),
            Call((0, 2), like=Data(), rng=2),
        ],
        cases=[
            Call(None, [1, 2, nan], 1.0, rng=0).gives(nan),
            Call(None, [-inf], 1.0, rng=0).gives(grad=0, second=0, wrt=1),
            Call(2, 1.0, 1.0).raises(ValueError, "lower must be below upper"),
        ],
    ),
    Record(
        "random.multivariate_normal",
        None,
        [
            Call(None, Data(3, 1, 2), Data(4, 2, 2, then=_covariances), rng=1),
            Call(4, Data(3), Data(3, 3, then=_covariances), rng=0),
        ],
        cases=[Call(2, Data(3), Data(2, 2)).raises(ValueError, "cov must be 3 by 3")],
    ),
    Record(
        "random.integers",
        None,
        [
            Call((3, 4), Data(4, high=0), Data(3, 1, low=1, high=2**31 - 1), rng=0),
            Call(5, -(2**31), 2**31, like=Data(), rng=1),
            Call((0, 2), 3, like=Data(), rng=2),
        ],
        dtypes="integer",
        cases=[
            Call(3, 7, 8, like=[0.0], rng=0).gives(7),
            Call(2, 1, 1).raises(ValueError, "low < high"),
            Call(2, 0, 2**70).raises(ValueError, "within"),
            Call(2, 0, 1.5).raises(TypeError, "ints or integer arrays"),
        ],
    ),
    Record(
        "random.poisson",
        None,
        [Call((3, 4), Data(4, low=0, high=30), rng=0)],
        cases=[
            Call(rate=[0, -1, inf, nan], rng=0).gives([0, -1, -1, -1]),
            Call(2, -1.0).raises(ValueError, "rate must not be negative"),
        ],
    ),
    Record(
        "random.categorical",
        None,
        [Call((5, 3), Data(3, 4), rng=0), Call(None, Data(3), rng=1), Call(0, Data(3), rng=2)],
        cases=[
            Call(None, [[-inf, 0], [-inf, -inf], [nan, 0]], rng=0).gives([1, -1, -1]),
            Call(2, Data(0)).raises(ValueError, "not empty"),
        ],
    ),
    Record(
        "random.permutation",
        None,
        [Call(Data(5, 2), rng=0), Call(Data(2, 6), axis=-1, rng=1), Call(Data(0, 2), rng=2)],
        cases=[
            Call([2, 2, 2], rng=0).gives(2, grad=1),
            Call(-1).raises(ValueError, "negative"),
            Call(1.5).raises(TypeError, "must be an int"),
        ],
    ),
]
