"""Draws follow their distributions, and their gradients those of known moments."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import portops as po

COUNT, LEVEL = 20_000, 1e-4
DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@pytest.fixture(autouse=True)
def _without_kernels():
    """Compiling would take most of the time. The records compare kernels with this."""
    with po.using_config(jit=False):
        yield


def assert_follows(x, truth):
    """Check each column of `x` against its own distribution."""
    assert stats.kstest(truth.cdf(x.astype(float)), "uniform").pvalue.min() > LEVEL
    assert abs(stats.spearmanr(x[1:, 0], x[:-1, 0]).statistic) < 4 / np.sqrt(len(x))


def assert_mean(terms, expected):
    error = terms.std(axis=0) / np.sqrt(len(terms))
    assert (abs(terms.mean(axis=0) - expected) <= 4.5 * error).all()


def slopes(f, *parameters):
    """Return the gradients of a sum of draws, each of which has its own parameters."""
    copies = [np.broadcast_to(each, (COUNT // 5, *np.shape(each))) for each in parameters]
    return po.grad(lambda *args: po.sum(f(*args)), argnums=tuple(range(len(copies))))(*copies)


@DTYPES
def test_gamma(dtype):
    a = np.array([0.1, 0.999, 1, 2.5, 1e3, 1e8], dtype)
    x = po.random.gamma((COUNT, 6), a, rng=0)
    assert x.dtype == dtype
    assert_follows(x, stats.gamma(a.astype(float)))


def test_beta():
    a, b = np.array([0.05, 2, 500]), np.array([3, 0.5, 700])
    assert_follows(po.random.beta((COUNT, 3), a, b, rng=1), stats.beta(a, b))
    tiny = po.random.beta((COUNT, 3), 1e-4, 3e-4, rng=1)  # both gamma draws would underflow
    assert ((tiny > 0) & (tiny < 1)).all()
    assert_mean(tiny, 0.25)


def test_dirichlet():
    alpha = np.array([0.1, 1, 2, 3, 4, 50])
    x = po.random.dirichlet(COUNT, alpha, rng=2)
    assert_allclose(x.sum(axis=-1), 1, rtol=1e-14)
    assert_follows(x, stats.beta(alpha, alpha.sum() - alpha))


@DTYPES
def test_truncated_normal(dtype):
    lower = np.array([-np.inf, -1, 0, 5, 12.5, -41, 0], dtype)
    upper = np.array([np.inf, 2, np.inf, 5.1, np.inf, -40, 1e-5], dtype)
    x = po.random.truncated_normal((COUNT, 7), lower, upper, rng=3)
    assert ((lower <= x) & (x <= upper)).all()
    assert_follows(x, stats.truncnorm(lower.astype(float), upper.astype(float)))


def test_multivariate_normal():
    mean, cov = np.array([1.0, -2.0]), np.array([[2.0, -1.0], [-1.0, 3.0]])
    offsets = po.random.multivariate_normal(COUNT, mean, cov, rng=4) - mean
    assert_follows(offsets @ [[1, 0, 1], [0, 1, 1]], stats.norm(0, np.sqrt([2, 3, 3])))

    def product(mean, cov):
        return po.prod(po.random.multivariate_normal(None, mean, cov, rng=4), axis=-1)

    in_mean, in_cov = slopes(product, mean, cov)
    assert_mean(in_mean, mean[::-1])
    assert_mean(in_cov, [[0, 0.5], [0.5, 0]])


@DTYPES
def test_poisson(dtype):
    rate = np.array([0.01, 3, 9.99, 10, 77.5, 1e8], dtype)
    k = po.random.poisson((COUNT, 6), rate, rng=5)
    truth, jitter = stats.poisson(rate.astype(float)), np.random.default_rng(0).random(k.shape)
    assert_follows(truth.cdf(k) - jitter * truth.pmf(k), stats.uniform())
    assert_mean(k[:, -1] % 2, 0.5)


def test_integers():
    assert stats.chisquare(np.bincount(po.random.integers(COUNT, -3, 4, rng=6) + 3)).pvalue > LEVEL
    low, high = [-(2**63), 0, -(2**31)], [2**63 - 1, 3 * 2**61, 2**31]
    x = po.random.integers((COUNT, 3), np.array(low), np.array(high), rng=6)
    assert_follows(x, stats.uniform(np.array(low, float), np.subtract(high, low, dtype=float)))
    assert_mean(x % 2, 0.5)
    small = po.random.integers(COUNT, 256, like=np.zeros((), np.uint8), rng=6)
    assert small.dtype == np.uint8
    assert_array_equal(small, po.random.integers(COUNT, 256, rng=6))
    assert po.random.integers(None, np.array([1]), 1, rng=6) == -(2**63)


def test_categorical():
    logits = np.array([0, 1, -2, -np.inf], np.float32)
    counts = np.bincount(po.random.categorical(COUNT, logits + 1e7, rng=7))
    assert stats.chisquare(counts, COUNT * special.softmax([0, 1, -2])).pvalue > LEVEL


def test_permutation():
    keys = po.random.split(po.random.key(8), 2400)
    orders = po.vmap(lambda key: po.random.permutation(4, rng=key))(keys)
    found, counts = np.unique(orders, axis=0, return_counts=True)
    assert_array_equal(np.sort(found), np.tile(np.arange(4), (24, 1)))
    assert stats.chisquare(counts).pvalue > LEVEL
    x = np.arange(8.0).reshape(2, 4)
    assert_array_equal(po.random.permutation(x, 1, rng=keys[0]), x[:, orders[0]])


def test_gamma_moves_with_its_quantile():
    a = np.array([0.02, 0.3, 1, 2.5, 40, 1e4])
    x, slope = po.jvp(lambda a: po.random.gamma((50, 6), a, rng=9), (a,), (np.ones(6),))
    steps = 1e-6 * a * np.array([1, -1])[:, None, None]
    ahead, behind = special.gammaincinv(a + steps, special.gammainc(a, x))
    assert_allclose(slope, (ahead - behind) / (2e-6 * a), rtol=1e-6)


def test_gamma_has_the_derivatives_of_its_second_moment():
    def slope(a):
        return po.grad(lambda a: po.sum(po.random.gamma(a=a, rng=10) ** 2))(a)

    a = np.tile([0.3, 1, 6], (2000, 1))
    first, second = po.jvp(slope, (a,), (np.ones_like(a),))
    assert_mean(first, 2 * a[0] + 1)
    assert_mean(second, 2)


def test_beta_and_dirichlet_have_the_derivatives_of_their_mean_logarithms():
    a, b = np.array([0.05, 2, 30]), np.array([0.5, 3, 1])
    in_a, in_b = slopes(lambda a, b: po.log(po.random.beta(None, a, b, rng=11)), a, b)
    whole = special.polygamma(1, a + b)
    assert_mean(in_a, special.polygamma(1, a) - whole)
    assert_mean(in_b, -whole)
    alpha = np.array([0.5, 0.002, 1, 2, 3, 4])
    (found,) = slopes(lambda x: po.log(po.random.dirichlet(None, x, rng=12)[:, 0]), alpha)
    expected = np.eye(6)[0] * special.polygamma(1, 0.5) - special.polygamma(1, alpha.sum())
    assert_mean(found, expected)


def test_truncated_normal_has_the_derivatives_of_its_mean():
    lower, upper = np.array([-1, 0.5, 8]), np.array([2, np.inf, 8.5])
    found = slopes(lambda a, b: po.random.truncated_normal(None, a, b, rng=13), lower, upper)
    truth = stats.truncnorm(lower, upper)
    assert_mean(found[0], truth.pdf(lower) * (truth.mean() - lower))
    assert_mean(found[1], truth.pdf(upper) * (np.minimum(upper, 1e9) - truth.mean()))


def test_each_step_of_a_loop_draws_afresh():
    draws = po.scan(
        lambda _, a: (None, po.random.gamma(a=a, rng=14)), None, np.full((20, 50), 2.0)
    )[1]
    assert_follows(draws.T.reshape(-1, 1), stats.gamma(2))


@pytest.mark.parametrize("name", ["gamma", "beta", "dirichlet", "poisson"])
def test_rejection_compiles_to_one_routine(name):
    pytest.importorskip("llvmlite")
    with po.using_config(jit=True):
        report = po.explain(lambda a: getattr(po.random, name)(None, a, rng=0), np.ones(3))
    assert "1. the whole function as native code" in str(report)
