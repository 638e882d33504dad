"""The incomplete gamma and beta functions over their range, beyond it, and under SciPy's names."""

import functools
import os
import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import portops as po
from conformance.accuracy import distributions, incomplete, relative
from conformance.accuracy.measure import PATHS
from conformance.tails import beta_tails, gamma_tails, in_form

special = pytest.importorskip("scipy.special")
ours = po.namespace(np.ones(1)).special
ODD = [-1, 0, 1e-3, 0.3, 1, 2.5, 50, np.inf, np.nan]


@pytest.fixture(autouse=True)
def _unfused():
    with PATHS["unfused"].running():
        yield


def worst_errors(name, columns, truth, sizes, dtype):
    found = relative.results_of(name, [x.astype(dtype) for x in columns])
    return relative.worst_by_order(relative.errors_of(found, truth, sizes, dtype), len(columns))


@pytest.mark.parametrize("family", incomplete.FAMILIES)
def test_errors_are_within_the_stated_bounds(family, pytestconfig, without_float64):
    columns = incomplete.points_of(family, 300 if pytestconfig.getoption("exhaustive") else 12)
    truths = incomplete.truth_of(family, columns)
    for name, truth in zip(incomplete.FAMILIES[family][1], truths, strict=True):
        sizes = incomplete.sizes_of(name, columns, truth)
        for dtype, bounds in relative.BOUNDS.items():
            worst = worst_errors(name, columns, truth, sizes, dtype)
            assert np.less(worst, bounds).all(), (name, dtype, worst)
        with without_float64:
            worst = worst_errors(name, columns, truth, sizes, "float32")
        bounds = (1e-5, 1e-4, 3e-3 if name.startswith("_log_beta") else 1e-4)
        assert np.less(worst, bounds).all(), (name, "without float64", worst)


@pytest.mark.parametrize(
    "point", [(0.0077117188, 0.98680353, 56.043446), (3e-4, 1, 1000), (0.01, 0.002, 30)]
)
def test_second_derivatives_that_cancel_in_float32(point):
    columns = np.array(point, np.float32).astype(float)[:, None]
    truth = distributions.truth_of(distributions.FORMULAS["beta.logsf"][0], columns)
    sizes = np.maximum(abs(truth), 1)  # as in the sweep; at a shape of 1, some are exactly 0
    assert worst_errors("stats.beta.logsf", columns, truth, sizes, "float32")[2] < 1e-6


@pytest.mark.parametrize(
    ("name", "tails", "point", "form"),
    [
        ("log_gammaincc", gamma_tails, (0.1, 0.4), {"upper": True, "log": True}),
        ("gammainc", gamma_tails, (3.0, 5.0), {}),
        ("_log_betainc", beta_tails, (2.0, 3.0, 0.7), {"log": True}),
    ],
)
def test_a_third_derivative(name, tails, point, form):
    slope = getattr(po.namespace(np.ones(1)), name)
    for at in (0, len(point) - 1, 0):
        slope = po.grad(slope, argnums=at)
    with mp.workprec(100):
        orders = (2, *[0] * (len(point) - 2), 1)
        expected = mp.diff(lambda *xs: in_form(tails(*xs), **form), point, orders)
    assert_allclose(slope(*point), float(expected), rtol=1e-10)


def test_shapes_beyond_the_range_give_the_right_value_or_nan():
    a, deviations = np.array([[1e5], [1e7], [1e12]]), np.array([-4, -0.01, 0.5, 8])
    x = a + deviations * np.sqrt(a)
    # The first terms of the expansion for a large shape, which SciPy's lower tail departs from.
    excess = (x - a) / a
    series = sum((-excess) ** n * 2 / (n + 2) for n in range(12))
    eta = excess * np.sqrt(series)
    correction = -1 / 3 + eta / 12 - 2 * eta**2 / 135 - 1 / (540 * a)
    bell = np.exp(-a * eta**2 / 2) / np.sqrt(2 * np.pi * a)
    expected = special.ndtr(-eta * np.sqrt(a)) + bell * correction
    expected[2, 1] = np.nan
    assert_allclose(po.gammaincc(a, x), expected, rtol=1e-8)


def test_a_large_array_takes_the_loop_and_agrees_with_small_ones():
    a, b, x = incomplete.points_of("beta", 24)
    large = po.betainc(*[np.tile(each, 200) for each in (a, b, x)])
    assert_allclose(large[-24:], po.betainc(a, b, x), rtol=1e-13)


ARITIES = {"gamma": 1, "exprel": 1} | dict.fromkeys(["betainc", "betaincc", "fdtr", "fdtrc"], 3)
ARITIES |= dict.fromkeys(["gammainc", "gammaincc", "chdtr", "chdtrc", "stdtr"], 2)


@pytest.mark.parametrize(("name", "arity"), ARITIES.items())
def test_scipys_names_agree_with_scipy(name, arity):
    theirs = getattr(special, name)
    grid = np.meshgrid(*[ODD] * arity)
    assert_allclose(getattr(ours, name)(*grid), theirs(*grid), rtol=1e-12)
    counts = [np.array([1, 3])] * arity
    assert_allclose(getattr(ours, name)(*counts), theirs(*counts), rtol=1e-12)


def test_the_t_distribution_is_smooth_at_0_and_right_far_out():
    t = np.array([-1e200, -30, -0.08, -0.06, 0, 1e-9])
    cauchy = functools.partial(ours.stdtr, np.ones(6))
    assert_allclose(cauchy(t), np.arctan2(1, -t) / np.pi, rtol=1e-13)
    slopes = po.grad(lambda t: po.sum(cauchy(t)))(t)
    assert_allclose(slopes[1:], 1 / (np.pi * (1 + t[1:] ** 2)), rtol=1e-13)


def test_scipy_finds_them_in_a_fresh_process():
    source = (
        "import numpy as np, portops as po\n"
        "from scipy.special import gammainc\n"
        "print(po.grad(lambda x: gammainc(1.0, x))(np.array(2.0)))"
    )
    environment = os.environ | {"SCIPY_ARRAY_API": "1"}
    printed = subprocess.check_output([sys.executable, "-c", source], env=environment)
    assert_allclose(float(printed), np.exp(-2))
