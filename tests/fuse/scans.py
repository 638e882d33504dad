"""Lines of many lengths and layouts, and their scans and products in mpmath's arithmetic."""

from itertools import accumulate
from operator import mul

import mpmath as mp
import numpy as np

import portops as po
from portops.testing._targets import to_host


def _before(values):
    return list(accumulate(values[:-1], mul, initial=1))


def _cumulative_sum(x, g):
    return list(accumulate(x)), list(accumulate(g[::-1]))[::-1]


def _cumulative_prod(x, g):
    beyond = list(g)
    for at in reversed(range(len(x) - 1)):
        beyond[at] += x[at + 1] * beyond[at + 1]
    return list(accumulate(x, mul)), list(map(mul, _before(x), beyond))


def _prod(x, g):
    others = map(mul, _before(x), _before(x[::-1])[::-1])
    return [mp.fprod(x)], [g[0] * each for each in others]


def _logcumsumexp(x, g):
    terms = list(map(mp.exp, x))
    sums = list(accumulate(terms))
    later = list(accumulate([a / b for a, b in zip(g, sums, strict=True)][::-1]))[::-1]
    return list(map(mp.log, sums)), list(map(mul, terms, later))


def _factors(rng, shape, dtype):
    """Powers of two whose products keep leaving the range and coming back, and a late zero."""
    limit = np.finfo(dtype).maxexp - 1
    walk = np.rint(1.9 * limit * np.sin(np.arange(shape[1]) * rng.uniform(0.3, 0.5, (shape[0], 1))))
    x = np.ldexp(rng.choice([1, 1, 1, 1.25, 0.8125], shape), np.diff(walk, prepend=0).astype(int))
    x[0, -2] = 0
    return x


def _rising(rng, shape, dtype):
    """Most elements are a new peak, by a little."""
    return 2 + np.arange(shape[1]) * rng.uniform(0, 0.01, (shape[0], 1))


#: For each op: its value and its pullback on one line, its data, and the error allowed in ULP.
SCANS = {
    "cumulative_sum": (_cumulative_sum, lambda rng, shape, dtype: rng.random(shape), 8),
    "cumulative_prod": (_cumulative_prod, _factors, 24),
    "prod": (_prod, _factors, 24),
    "logcumsumexp": (_logcumsumexp, _rising, 6),
}


def check_scan(name, shape, dtype, order="C", asarray=np.asarray):
    """Compare the value and the pullback along rows. Return the number of kernels."""
    exact, data, ulps = SCANS[name]
    rng = np.random.default_rng(0)
    x = np.asarray(data(rng, shape, dtype), dtype, order)
    g = np.asarray(rng.uniform(1, 2, shape[:1] if name == "prod" else shape), dtype, order)

    def both(x, g):
        out, pullback = po.vjp(lambda x: getattr(po, name)(x, axis=1), x)
        return out, *pullback(g)

    with mp.workprec(100), np.errstate(over="ignore"):
        lines = [
            [list(map(mp.mpf, np.ravel(y).tolist())) for y in each]
            for each in zip(x, g, strict=True)
        ]
        truth = [
            np.array(each, float).astype(dtype)
            for each in zip(*[exact(*y) for y in lines], strict=True)
        ]
    for found, wanted in zip(po.fuse(both)(asarray(x), asarray(g)), truth, strict=True):
        np.testing.assert_array_max_ulp(to_host(found).reshape(wanted.shape), wanted, ulps)
    report = po.explain(both, x, g, target="cpu" if asarray is np.asarray else "cuda")
    assert len(report.steps) == len(report.kernels)
    return len(report.kernels)
