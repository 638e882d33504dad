"""Derivatives beyond the second, and the few facts that hold to the last bit."""

import mpmath as mp
import numpy as np
import pytest

import portops as po


def derivative(function, order):
    for _ in range(order):
        function = po.grad(lambda x, lower=function: po.sum(lower(x)))
    return function


def tanh_gelu(x):
    return x / (1 + mp.exp(-mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3)))


LINE = [-9.0, -2.5, -0.3, 0.0, 0.6, 1.9, 2.2, 7.0]
OFF_POLES = [-6.3, -0.7, 0.2, 1.0, 2.0, 3.0, 50.0]
TOWERS = {
    "erf": (po.erf, mp.erf, LINE),
    "erfc": (po.erfc, mp.erfc, LINE),
    "erfcx": (po.erfcx, lambda x: mp.exp(x * x) * mp.erfc(x), [*LINE, 1000.0]),
    "ndtr": (po.ndtr, mp.ncdf, LINE),
    "log_ndtr": (po.log_ndtr, lambda x: mp.log(mp.ncdf(x)), [*LINE, -1000.0]),
    "erfinv": (po.erfinv, mp.erfinv, [-0.99, 0.0, 0.75]),
    "erfcinv": (po.erfcinv, lambda x: mp.erfinv(1 - x), [0.01, 1.0, 1.3]),
    "ndtri": (po.ndtri, lambda x: mp.sqrt(2) * mp.erfinv(2 * x - 1), [0.01, 0.5, 0.8]),
    "gelu": (po.gelu, lambda x: x * mp.ncdf(x), LINE),
    "tanh gelu": (lambda x: po.gelu(x, approximate=True), tanh_gelu, LINE),
    "lgamma": (po.lgamma, lambda x: mp.log(abs(mp.gamma(x))), OFF_POLES),
    "zeta": (lambda q: po.zeta(3.0, q), lambda q: -mp.psi(2, q) / 2, OFF_POLES),
    "betaln": (lambda a: po.betaln(a, 0.125), lambda a: mp.log(abs(mp.beta(a, 0.125))), OFF_POLES),
    "i0e": (po.i0e, lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), [-3.0, 0.1, 31.0, 33.0, 1e4]),
    "i1e": (po.i1e, lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [-3.0, 0.1, 31.0, 33.0, 1e4]),
    "i0": (po.i0, lambda x: mp.besseli(0, x), [*LINE, 1e-5, 3.9, 4.1, 40.0]),
    "i1": (po.i1, lambda x: mp.besseli(1, x), [*LINE, 1e-5, 3.9, 4.1, 40.0]),
    "sinc": (po.sinc, mp.sincpi, [*LINE, 1e-5, 1.2, 1.6, 1e6 + 0.25]),
    "exp2": (po.exp2, lambda x: 2**x, LINE),
    "cbrt": (po.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x)), OFF_POLES),
}


@pytest.mark.parametrize("name", TOWERS)
@pytest.mark.parametrize("order", [3, 4, 5])
def test_higher_derivatives(name, order):
    function, formula, points = TOWERS[name]
    with mp.workdps(40):
        expected = [float(mp.chop(mp.diff(formula, x, order), 1e-42 * (x == 0))) for x in points]
    found = derivative(function, order)(np.array(points))
    np.testing.assert_allclose(found, expected, rtol=1e-11)


@pytest.mark.parametrize("name", ["erf", "erfc", "ndtr", "log_ndtr", "gelu", "tanh gelu", "i0e"])
@pytest.mark.parametrize("order", [3, 4, 5])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_higher_derivatives_vanish_far_out(name, order, dtype):
    x = np.array([-np.inf, -np.finfo(dtype).max, np.finfo(dtype).max, np.inf], dtype)
    np.testing.assert_array_equal(derivative(TOWERS[name][0], order)(x), 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_round_values_are_exact(dtype):
    zero = np.zeros((), dtype)
    assert po.ndtr(zero) == po.grad(po.gelu)(zero) == 0.5
    assert po.erfc(zero) == po.erfcx(zero) == po.i0e(zero) == 1
    for odd in (po.erf, po.erfinv, po.i1e, po.gelu, po.i1, po.cbrt):
        assert np.signbit(odd(-zero))
        assert not np.signbit(odd(zero))


@pytest.mark.parametrize(
    ("function", "low", "high"), [(po.gelu, -0.125, -0.0625), (po.log_ndtr, 0.25, 0.375)]
)
def test_float32_densely_where_roundings_add_up_most(function, low, high):
    ends = np.sort(np.array([low, high], np.float32).view(np.int32))
    x = np.arange(*ends, 3, dtype=np.int32).view(np.float32)
    expected = function(x.astype(np.float64))  # which the sweep holds to mpmath
    assert np.max(np.abs(function(x) - expected) / np.spacing(np.abs(expected, dtype="f4"))) < 4


def test_zeta_has_no_derivative_in_its_exponent():
    with pytest.raises(NotImplementedError, match="zeta has no VJP rule for 's'"):
        po.grad(po.zeta)(2.0, 1.0)


def test_a_high_order_does_not_overflow_with_its_factorial():
    found = po.polygamma(40, np.array([30, 100], np.float32))
    np.testing.assert_allclose(found, [float(mp.psi(40, x)) for x in (30, 100)], rtol=3e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [1, 2, 5, 10, 11, 33, 40, 100, 170])
def test_an_array_of_orders_needs_only_the_result_to_be_in_range(n, dtype):
    x, limits = np.array([0.01, 0.5, 1, 3, 12, 30, 60, 100, 1e4, 1e20], dtype), np.finfo(dtype)
    with mp.workdps(60), np.errstate(over="ignore"):
        expected = np.array([float(mp.psi(n, each)) for each in x.tolist()]).astype(dtype)
    found = po.polygamma(np.array([n]), x)
    np.testing.assert_allclose(found, expected, max(n, 4) * limits.eps, limits.smallest_normal)
