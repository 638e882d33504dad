"""The Bessel functions at hard points, at high derivatives, and under SciPy's names."""

import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import portops as po
from conformance.accuracy.bessel import worst_errors
from conformance.accuracy.relative import BOUNDS
from conformance.records.bessel import exact_ive, exact_kve

special = pytest.importorskip("scipy.special")

# Long plateaus, slopes that nearly vanish, the seam at 2, and results at the ends of the range.
HARD = [(0, 1e-30), (1e-3, 1e-40), (0.3, 1e-15), (1, 1e-20), (0, 20), (1e-3, 1e4), (0.5, 1.999)]
HARD += [(0.5, 2), (7.5, 1e-3), (17.3, 2.5), (31.7, 1.9), (99.5, 33), (100, 1e3), (2.5, 1e12)]
HARD += [(0, 96.2)]


@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize("name", ["ive", "kve"])
def test_hard_points_are_within_the_stated_bounds(name, dtype):
    v, x = np.array(HARD, dtype).T
    for (_, quantity), (error, *point) in worst_errors(name, v, x, ["unfused"]).items():
        assert error <= BOUNDS[dtype][bool(quantity)], f"derivative {quantity} at {point}"


def test_a_second_derivative_beside_its_zero_in_float32():
    v, x = np.array([[18.039324], [591.5487]], np.float32)
    assert worst_errors("ive", v, x, ["unfused"])["unfused", (1, 1)][0] < 1e-6


def test_hard_points_on_a_device_without_float64(without_float64):
    with without_float64:
        test_hard_points_are_within_the_stated_bounds("ive", "float32")


@pytest.mark.parametrize(("op", "formula"), [(po.ive, exact_ive), (po.kve, exact_kve)])
@pytest.mark.parametrize("point", [(0.25, 1e-18), (1.75, 6.0)])
@pytest.mark.parametrize("arguments", [(0, 0, 0), (0, 1, 1)])
def test_third_derivatives(op, formula, point, arguments):
    for argument in arguments:
        op = po.grad(op, argnums=argument)
    with mp.workdps(60), po.using_config(jit=False):
        expected = mp.diff(formula, point, (arguments.count(0), arguments.count(1)), h=1e-28)
        assert_allclose(op(*point), float(expected), rtol=1e-10)


def test_negative_orders_and_arguments_follow_scipy():
    v, x = np.array([[-3.0], [-1], [0], [2]]), np.array([-5.0, -0.5, 0.5, 5])
    assert_allclose(po.ive(v, x), special.ive(v, x), rtol=1e-13)
    slope = (special.ive(v - 1, x) + special.ive(v + 1, x)) / 2 - np.sign(x) * special.ive(v, x)
    assert_allclose(po.jvp(lambda x: po.ive(v, x), [x], [np.ones(4)])[1], slope, rtol=1e-12)
    v, x = np.array([[-0.9], [-0.5]]), np.array([0.1, 2.5, 50])
    assert_allclose(po.ive(v, x), special.ive(v, x), rtol=1e-13)
    assert_allclose(po.kve(5 * v, x), special.kve(5 * v, x), rtol=1e-13)


@pytest.mark.parametrize("op", [po.ive, po.kve])
def test_debug_accepts_the_limit_at_infinity(op):
    with po.using_config(debug=True, jit=False):
        assert op(1.0, np.array([np.inf])) == 0


def test_high_derivatives_of_j0():
    x, function = np.array([0.5, 3.9, 4.5, 7.0, 30.0]), po.j0
    for order in range(1, 7):
        function = po.grad(lambda x, lower=function: po.sum(lower(x)))
        assert_allclose(function(x), special.jvp(0, x, order), atol=2e-15)


def test_scipy_finds_the_ops_before_they_are_loaded():
    program = """
import numpy as np, portops as po
from scipy import special
assert np.isclose(po.grad(lambda x: special.j0(x))(2.0), -special.j1(2.0))
assert np.isclose(po.grad(lambda x: special.kve(0.5, x))(2.0), -special.kve(0.5, 2.0) / 4)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
