"""The errors of log densities, and of log survival functions, for shapes from 0.1 to 1000."""

import mpmath as mp
import numpy as np
from scipy import stats

from conformance.accuracy.measure import DTYPES
from conformance.accuracy.relative import BOUNDS, Row, measure
from conformance.accuracy.truth import quantities
from conformance.tails import beta_tails, gamma_tails, in_form


def _normal(x):
    return -(x**2 + mp.log(2 * mp.pi)) / 2


def _gamma(x, a):
    return (a - 1) * mp.log(x) - x - mp.loggamma(a)


def _beta(x, a, b):
    return (a - 1) * mp.log(x) + (b - 1) * mp.log(1 - x) - mp.log(mp.beta(a, b))


def _upper(tails):
    return in_form(tails, upper=True, log=True)


def _student_logsf(x, df):
    half = beta_tails(df / 2, mp.mpf(0.5), df / (df + x * x))[0] / 2
    return mp.log(half if x > 0 else 1 - half)


#: Each function's formula, and a letter for each parameter: a shape, a count or a probability.
FORMULAS = {
    "norm.logpdf": (_normal, ""),
    "expon.logpdf": (lambda x: -x, ""),
    "lognorm.logpdf": (lambda x, s: _normal(mp.log(x) / s) - mp.log(x * s), "p"),
    "weibull_min.logpdf": (lambda x, c: mp.log(c) + (c - 1) * mp.log(x) - x**c, "s"),
    "gamma.logpdf": (_gamma, "s"),
    "chi2.logpdf": (lambda x, df: _gamma(x / 2, df / 2) - mp.log(2), "s"),
    "beta.logpdf": (_beta, "ss"),
    "t.logpdf": (
        lambda x, df: -(df + 1) / 2 * mp.log1p(x * x / df) - mp.log(df**0.5 * mp.beta(df / 2, 0.5)),
        "s",
    ),
    "poisson.logpmf": (lambda k, mu: _gamma(mu, k + 1), "s"),
    "binom.logpmf": (lambda k, n, p: _beta(p, k + 1, n - k + 1) - mp.log(n + 1), "cp"),
    "nbinom.logpmf": (lambda k, n, p: _beta(p, n, k + 1) + mp.log(p / (n + k)), "sp"),
    "norm.logsf": (lambda x: mp.log(mp.ncdf(-x)), ""),
    "gamma.logsf": (lambda x, a: _upper(gamma_tails(a, x)), "s"),
    "beta.logsf": (lambda x, a, b: _upper(beta_tails(a, b, x)), "ss"),
    "t.logsf": (_student_logsf, "s"),
}


def points_of(name, count):
    """Return columns that float32 holds, with the argument up to 1e-6 from either end's chance."""
    rng, family = np.random.default_rng(0), name.partition(".")[0]
    draws = {
        "s": lambda: 10 ** rng.uniform(-1, 3, count),
        "c": lambda: np.ceil(10 ** rng.uniform(0, 3, count)),
        "p": lambda: rng.uniform(0.01, 0.99, count),
    }
    parameters = [draws[kind]().astype(np.float32) for kind in FORMULAS[name][1]]
    chance = 1 / (1 + np.exp(rng.uniform(-14, 14, count) * rng.random(count)))
    x = getattr(stats, family).ppf(chance, *parameters).astype(np.float32)
    # Past these, a second derivative overflows in float32, or the point rounds to an end.
    kept = name.endswith("pmf") | ((abs(x) > 1e-15) & (abs(x) < 1e15) & (x != 1))
    return [column[kept].astype(float) for column in (x, *parameters)]


def truth_of(formula, columns):
    """Return an array indexed by quantity and point."""
    arity = len(columns)
    orders = [tuple(map(name.count, range(arity))) for name in quantities(arity, 2)]
    with mp.workdps(70):
        points = [[mp.mpf(x) for x in point] for point in zip(*columns, strict=True)]
        found = [[mp.diff(formula, x, order, h=1e-30) for x in points] for order in orders]
    return np.array(found, float)


def rows(count, peers):
    for name, (formula, _) in FORMULAS.items():
        columns = points_of(name, count)
        truth = truth_of(formula, columns)
        for dtype in DTYPES:
            errors = measure(
                f"stats.{name}", columns, truth, np.maximum(abs(truth), 1), dtype, peers
            )
            yield Row(f"stats.{name}", dtype, errors, BOUNDS[dtype])
