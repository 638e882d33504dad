"""Seeded tests of what the random ops draw."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import portops as po

stats = pytest.importorskip("scipy.stats")

COUNT = 40_000
LEVEL = 1e-3


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("sample", "truth"),
    [
        (po.random.uniform, stats.uniform(-2, 5)),
        (po.random.normal, stats.norm(-2, 3)),
        (po.random.gumbel, stats.gumbel_r(-2, 3)),
    ],
)
def test_continuous_samples_fit_and_are_independent(sample, truth, dtype):
    x, other = (sample(COUNT, -2, 3, like=np.zeros(1, dtype), rng=seed) for seed in (0, 1))
    assert x.dtype == dtype
    assert stats.kstest(x, truth.cdf).pvalue > LEVEL
    in_tails = np.count_nonzero(abs(truth.cdf(x) - 0.5) > 0.499)
    assert stats.binomtest(in_tails, COUNT, 0.002).pvalue > LEVEL
    assert stats.spearmanr(x[1:], x[:-1]).pvalue > LEVEL
    assert stats.spearmanr(x, other).pvalue > LEVEL


@pytest.mark.parametrize("p", [0.002, 0.3, 0.5, 0.9])
def test_bernoulli_and_dropout_have_their_rates(p):
    ones = np.count_nonzero(po.random.bernoulli(COUNT, p, rng=2))
    dropped = np.count_nonzero(po.dropout(np.ones(COUNT, np.float32), p, rng=3) == 0)
    assert stats.binomtest(ones, COUNT, p).pvalue > LEVEL
    assert stats.binomtest(dropped, COUNT, p).pvalue > LEVEL


@pytest.mark.parametrize("offset", [0, 2**23])
def test_gumbel_softmax_draws_from_the_softmax(offset):
    logits = np.tile(np.float32([0, 1, 2, -np.inf]) + offset, (COUNT // 4, 1))
    draws = po.gumbel_softmax(logits, 0.5, hard=True, rng=4)
    assert_array_equal(np.sort(draws), np.broadcast_to([0, 0, 0, 1], draws.shape))
    expected = np.exp([0, 1, 2]) / np.exp([0, 1, 2]).sum() * len(logits)
    assert stats.chisquare(draws.sum(axis=0, dtype=int)[:3], expected).pvalue > LEVEL


def test_hard_gumbel_softmax_has_the_soft_derivative():
    logits, g = np.random.default_rng(5).normal(size=(2, 3, 4))
    hard, soft = (po.gumbel_softmax.vjp(logits, hard=flag, rng=6) for flag in (True, False))
    noisy = np.exp(logits + po.random.gumbel((3, 4), rng=6))
    assert_allclose(soft[0], noisy / noisy.sum(axis=1, keepdims=True))
    assert_array_equal(hard[0].argmax(axis=1), soft[0].argmax(axis=1))
    assert_array_equal(hard[1](g)[0], soft[1](g)[0])


def test_dropout_draws_once_and_differentiates_with_that_mask():
    rng, ones = np.random.default_rng(7), np.ones(100)
    first, pullback = po.dropout.vjp(ones, rng=rng)
    assert_array_equal(pullback(ones)[0], first)
    assert (po.dropout(ones, rng=rng) != first).any()
    twin = np.random.default_rng(7)
    twin.integers(2**64, size=2, dtype=np.uint64)
    assert rng.random() == twin.random()


def test_dropout_follows_the_config():
    ones = np.ones(100)
    with po.using_config(train=False):
        assert_array_equal(po.dropout(ones), ones)
        assert (po.dropout(ones, train=True, rng=0) == 0).any()


@pytest.mark.parametrize("name", ["uniform", "normal", "bernoulli", "gumbel"])
def test_a_namespace_samples_the_same_stream_in_its_own_library(name, xp):
    expected = getattr(po.random, name)((2, 3), rng=8)
    assert (type(expected), expected.dtype) == (np.ndarray, np.float64)
    sample = getattr(xp.random, name)((2, 3), rng=8)
    assert po.namespace(sample) is xp
    assert_allclose([float(each) for each in xp.unstack(sample[1, :])], expected[1], atol=1e-6)
