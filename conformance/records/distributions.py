"""Distributions. ``tests/ops/test_distributions.py`` has their tails, and their other methods."""

import numpy as np
from scipy import stats

from conformance.record import Call, Data, Record, inf, nan

POSITIVE, CHANCE = {"low": 0.5, "high": 9}, {"low": 0.1, "high": 0.9}
LOC, SCALE = Data(2, 1, low=-0.2, high=0), Data(low=1.2, high=2)
COUNTS = np.array([0, 2, 5], np.int32)


def _record(name, method, *args, cases=(), **params):
    reference = getattr(getattr(stats, name), method)
    return Record(f"stats.{name}.{method}", reference, [Call(*args, **params)], cases=cases)


def _continuous(name, method, shapes, cases):
    args = Data(3, **CHANCE), *[Data(3, **POSITIVE)] * shapes
    return _record(name, method, *args, loc=LOC, scale=SCALE, cases=cases)


def _covariance(a):
    return a @ a.T / 4 + np.eye(len(a))


RECORDS = [
    _continuous(
        "norm",
        "logpdf",
        0,
        [
            Call([inf, -inf, nan]).gives([-inf, -inf, nan]),
            Call([1.0], scale=[0, -1]).gives(nan),
            Call([1.0], scale=[-1]).gives(grad=nan),
            Call([1.0], sigma=1).raises(TypeError, "sigma"),
            Call(Data(2), Data(3)).raises(ValueError, "broadcast"),
            Call([1j]).raises(TypeError, "real"),
        ],
    ),
    _continuous("lognorm", "logsf", 1, [Call([-1, 0, inf], 1).gives([0, 0, -inf], grad=0)]),
    _continuous("expon", "logcdf", 0, [Call([-1, 0, inf]).gives([-inf, -inf, 0])]),
    _continuous("weibull_min", "logpdf", 1, [Call([0, -1], 1).gives([0, -inf], grad=[-1, 0])]),
    _continuous("gamma", "logpdf", 1, [Call(0, [0.5, 1, 9, 0]).gives([inf, 0, -inf, nan])]),
    _continuous("chi2", "pdf", 1, [Call([0, -1], 2).gives([0.5, 0], grad=[-0.25, 0])]),
    _continuous("beta", "logpdf", 2, [Call([0, 1, 2], 5, 5).gives(-inf)]),
    _continuous("t", "logpdf", 1, [Call([0.0], 1).gives(-np.log(np.pi), grad=0, second=-2)]),
    _record(
        "poisson",
        "pmf",
        COUNTS,
        Data(2, 1, **POSITIVE),
        cases=[Call([0, 1, 2, 0.5], [0, 0, 0, 0]).gives([1, 0, 0, 0], grad=[-1, 1, 0, 0], wrt=1)],
    ),
    _record(
        "binom",
        "pmf",
        COUNTS,
        9,
        Data(2, 1, **CHANCE),
        cases=[
            Call([0, 1, 4], 3, [0, 0, 0]).gives([1, 0, 0], grad=[-3, 3, 0], wrt=2),
            Call(1, [2.5, -1, 2], [0.5, 0.5, 2]).gives(nan),
        ],
    ),
    _record(
        "nbinom",
        "logpmf",
        COUNTS,
        Data(3, **POSITIVE),
        Data(2, 1, **CHANCE),
        cases=[Call([0, 1, 0], 2, [1, 1, 0]).gives([0, -inf, nan])],
    ),
    Record(
        "stats.multivariate_normal.logpdf",
        stats.multivariate_normal.logpdf,
        [
            Call(Data(4, 3), Data(3), cov)
            for cov in (Data(3, **POSITIVE), Data(3, 3, then=_covariance))
        ],
        cases=[Call([0.0, 0.0], cov=[1, -1]).gives(nan)],
    ),
    _record(
        "dirichlet",
        "logpdf",
        Data(2, 4, low=0.1, high=0.4),
        Data(3, **POSITIVE),
        cases=[
            Call([[0.5, -1], [0.6, 2]], [2, 2]).gives(-inf),
            Call([0.5, 0.5], [2, 0]).gives(nan),
        ],
    ),
]
