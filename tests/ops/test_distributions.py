"""Distributions agree with SciPy, and with mpmath where SciPy gives out."""

import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import portops as po

POINTS = np.array([-np.inf, -30, -0.1, 0, 1e-3, 0.3, 1, 2, 7, 40, np.nan])[:, None]
SHAPE = np.array([-1, 0, 1e-3, 0.5, 1, 2, 7, 60, np.nan])
CHANCE = np.array([0.3, 0.3, 0.5, 1, 0, 0.2, 0.9, 0.1, 0.4])
FAMILIES = {
    **dict.fromkeys(("norm", "expon"), ()),
    **dict.fromkeys(("lognorm", "weibull_min", "gamma", "chi2", "t", "poisson"), (SHAPE,)),
    **dict.fromkeys(("binom", "nbinom"), (SHAPE, CHANCE)),
    "beta": (SHAPE, SHAPE[::-1]),
}


@pytest.fixture(autouse=True)
def _without_kernels():
    """Compiling would take most of the time. The records compare kernels with this."""
    with po.using_config(jit=False):
        yield


@pytest.mark.parametrize("name", FAMILIES)
def test_every_method_matches_scipy(name):
    ours, theirs, args = getattr(po.stats, name), getattr(stats, name), (POINTS, *FAMILIES[name])
    for method in ("pdf" if hasattr(theirs, "pdf") else "pmf", "cdf", "sf"):
        with np.errstate(all="ignore"):
            expected = getattr(theirs, method)(*args)
        assert_allclose(getattr(ours, method)(*args), expected, rtol=1e-11, err_msg=method)
        log = getattr(ours, f"log{method}")(*args)
        assert_allclose(np.exp(log), expected, rtol=1e-11, err_msg=f"log{method}")


def _t_logcdf(x, df):
    tail = mp.betainc(df / 2, 0.5, 0, df / (df + x * x), regularized=True) / 2
    return mp.log(tail if x < 0 else 1 - tail)


def _binomial(k, n, p):
    return mp.log(mp.binomial(n, k) * p**k * (1 - p) ** (n - k))


HARD = [
    ("gamma.logpdf", lambda x, a: (a - 1) * mp.log(x) - x - mp.loggamma(a), (1e6, 1001000.0)),
    ("poisson.logpmf", lambda k, mu: k * mp.log(mu) - mu - mp.loggamma(k + 1), (1e6, 999000.0)),
    ("binom.logpmf", _binomial, (250100.0, 1e6, 0.25)),
    ("binom.logpmf", _binomial, (0.0, 5.0, 2.0**-40)),
    ("weibull_min.logcdf", lambda x, c: mp.log(-mp.expm1(-(x**c))), (2.0**-20, 60.0)),
    ("gamma.logsf", lambda x, a: mp.log(mp.gammainc(a, x, regularized=True)), (2e3, 2.5)),
    ("t.logcdf", _t_logcdf, (-(2.0**70), 3.0)),
    ("t.logcdf", _t_logcdf, (-50.0, 4000.0)),
    ("t.logcdf", _t_logcdf, (2.0**-30, 3.0)),
]


@pytest.mark.parametrize(("name", "formula", "point"), HARD)
def test_tails_and_large_parameters(name, formula, point):
    family, method = name.split(".")
    f = getattr(getattr(po.stats, family), method)
    with mp.workdps(50):
        value = float(formula(*map(mp.mpf, point)))
        slope = float(mp.diff(lambda last: formula(*map(mp.mpf, point[:-1]), last), point[-1]))
    assert_allclose(f(*np.array(point, np.float32)), value, rtol=1e-5)
    found = po.value_and_grad(f, argnums=len(point) - 1)(*point)
    assert_allclose(found[0], value, rtol=1e-12)
    assert_allclose(found[1], slope, rtol=1e-10)


def test_t_is_smooth_at_its_center_and_tends_to_the_normal():
    in_x = po.grad(po.stats.t.cdf)
    assert_allclose(in_x(0.0, 3.0), stats.t.pdf(0, 3), rtol=1e-14)
    assert_allclose(po.grad(in_x, 1)(0.0, 3.0), po.grad(po.stats.t.pdf, 1)(0.0, 3.0), rtol=1e-13)
    assert_allclose(po.stats.t.logpdf(2, [1e300, np.inf]), stats.norm.logpdf(2), rtol=1e-13)


def test_arguments_are_taken_as_scipy_takes_them():
    counts, seen = np.array([0, 3]), np.array([0.5, 2.0])

    def total(library, m):
        terms = library.poisson.logpmf(counts, mu=m) + library.norm(m, scale=2).logsf(seen)
        return po.sum(terms + library.t.logpdf([1, 2], df=np.int64(3), scale=[m, 2]))

    slope = (total(stats, 2 + 1e-6) - total(stats, 2 - 1e-6)) / 2e-6
    found = po.fuse(po.value_and_grad(lambda m: total(po.stats, m)))(2.0)
    assert_allclose(found, (total(stats, 2), slope), rtol=1e-8)
    assert po.stats.binom.pmf(counts, [4, 5], np.float32(0.5)).dtype == np.float32


@pytest.mark.parametrize(
    "args",
    [
        ([1, 2, 3],),
        (1, 2, 3),
        ([[1, 2]], [0, 1], 2),
        ([1, 2], [0, 1], [2, 3]),
        (np.ones((3, 1, 2)), [0, 1], [[2, 1], [1, 2]]),
        ([[1, 1, 2], [1, 0, 0]], None, [[1, 1, 0], [1, 1, 0], [0, 0, 2]], True),
        ([[1, 0], [1, 1]], [0, 0], [2, 0], True),
    ],
)
def test_multivariate_normal_matches_scipy(args):
    expected = np.asarray(stats.multivariate_normal.pdf(*args))
    assert_allclose(po.stats.multivariate_normal.pdf(*args), expected, rtol=1e-13, strict=True)


def test_a_singular_normal_has_the_derivatives_of_its_closed_form():
    def ours(a):
        return po.stats.multivariate_normal.logpdf(a[:, 0], cov=a @ a.T, allow_singular=True)

    def closed_form(a):
        return -0.5 - 0.5 * po.linalg.slogdet(2 * np.pi * a.T @ a).logabsdet

    for a in (np.eye(4, 2), np.random.default_rng(0).normal(size=(4, 2))):
        for order in (lambda f: f, po.grad, po.hessian):
            assert_allclose(order(ours)(a), order(closed_form)(a), atol=1e-12)


@pytest.mark.parametrize("name", ["gamma", "lognorm", "weibull_min"])
def test_an_interval_may_reach_the_ends_of_the_support(name):
    def ends(p):
        return po.sum(getattr(po.stats, name).sf([0, np.inf], p[0], scale=p[1]))

    for derivative in (po.grad, po.hessian):
        assert_allclose(derivative(ends)(np.array([0.5, 2.0])), 0, atol=0)


def test_stats_and_draws_load_on_first_use():
    code = """import sys, portops as po
assert not [name for name in sys.modules if "_ops.stats" in name or "random.gamma" in name]
po.namespace().random.integers(2, 5)
from portops.stats import norm
assert norm is po.stats.norm"""
    subprocess.run([sys.executable, "-c", code], check=True)
