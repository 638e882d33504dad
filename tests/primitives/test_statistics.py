"""Means, spreads, norms and products over the whole range of floats, against exact answers."""

import itertools
import math
from fractions import Fraction

import array_api_strict as strict
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import portops as po
from portops._primitives.tools.scaling import unit_of

each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])
each_library = pytest.mark.parametrize("xp", [np, strict])


def assert_within(ulps, actual, exact, scale=None):
    """Compare in units of the last place of `scale`, by default the exact value's."""
    actual = np.asarray(actual)
    with np.errstate(over="ignore"):
        rounded = np.array(exact, object).astype(float).astype(actual.dtype)
    finite = np.isfinite(rounded)
    assert_array_equal(actual[~finite], rounded[~finite])
    spacing = np.spacing(abs(rounded[finite]) if scale is None else actual.dtype.type(scale))
    assert np.all(abs(actual[finite] - rounded[finite]) <= ulps * spacing), (actual, rounded)


def exactly(x):
    return [mp.mpf(float(each)) for each in x]


def exponents(dtype, count):
    info = np.finfo(dtype)
    return np.linspace(info.minexp - info.nmant + 4, info.maxexp - 3, count).astype(int)


@pytest.fixture(autouse=True)
def _enough_bits():
    with mp.workprec(300):
        yield


@each_dtype
def test_a_unit_is_the_power_of_two_below(dtype):
    info = np.finfo(dtype)
    powers = np.ldexp(dtype(1), np.arange(info.minexp + info.nmant + 1, -info.minexp))
    for factor in (1, 1 + info.eps, 1.5, 2 - info.eps):
        assert_array_equal(unit_of(po.namespace(), powers * factor), powers)


@each_dtype
@pytest.mark.parametrize("jitter", [1, 1e-3, "last place"])
def test_spreads_at_every_scale_and_offset(dtype, jitter):
    rng = np.random.default_rng(0)
    jitter = 2 * np.finfo(dtype).eps if jitter == "last place" else jitter
    for exponent in exponents(dtype, 25):
        x = np.ldexp(1.3 + jitter * rng.uniform(-2, 2, 37), exponent).astype(dtype)
        mean = mp.fsum(exactly(x)) / 37
        deviations = np.array(exactly(x)) - mean
        variance = mp.fsum(deviations**2) / 37
        assert_within(3, po.mean(x), mean)
        assert_within(4, po.var(x), variance)
        assert_within(3, po.std(x), mp.sqrt(variance))
        slopes = {po.var: 2 * deviations / 37, po.std: deviations / 37 / (mp.sqrt(variance) or 1)}
        for op, slope in slopes.items():
            assert_within(4, po.grad(op)(x), slope, scale=max(abs(slope)))


@pytest.mark.parametrize("op", [po.var, po.std])
def test_a_spread_has_no_curvature_along_a_shift(op):
    x = np.array([1e-30, 2e-30, 6e-30, 7e-30, 7e-30], np.float32)
    assert_array_equal(po.grad(lambda x: po.sum(po.grad(op)(x)))(x), np.zeros(5))
    assert_array_equal(po.hvp(op)(x, np.ones_like(x)), np.zeros(5))


@pytest.mark.parametrize("op", [po.std, po.linalg.vector_norm])
@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_scaling_does_not_show_in_a_hessian(op, scale):
    x = np.array([2, -2, 0, 1, 2], np.float32)
    expected = po.hessian(op)(x.astype(float)) / scale
    assert_allclose(po.hessian(op)(x * scale), expected, atol=2e-7 * abs(expected).max())


@each_dtype
@pytest.mark.parametrize("ord", [2, 3, 4, 1.5, 0.5, -1, -2])
def test_norms_at_every_scale(dtype, ord):
    rng = np.random.default_rng(1)
    for exponent in exponents(dtype, 12)[1:]:
        x = np.ldexp(rng.uniform(-4, 4, 4), exponent - np.array([0, 0, 3, 9])).astype(dtype)
        sizes = abs(np.array(exactly(x)))
        norm = mp.fsum(sizes**ord) ** (1 / mp.mpf(ord))
        value, gradient = po.value_and_grad(po.linalg.vector_norm)(x, ord=ord)
        assert_within(4, value, norm)
        assert_within(8, gradient, np.sign(x) * (sizes / norm) ** (ord - 1))


def test_a_complex_norm_is_smooth_at_a_zero_element():
    assert_array_equal(
        po.hvp(po.linalg.vector_norm)(np.array([0, 2j]), np.array([1j, 0])), [0.5j, 0]
    )


def exact_derivative(x, weights, indices):
    """Differentiate ``sum(weights * cumulative_prod(x))`` once in each of `indices`."""
    if len(set(indices)) < len(indices):
        return 0
    factors = [1 if at in indices else each for at, each in enumerate(exactly(x))]
    return mp.fsum(weights[k] * mp.fprod(factors[: k + 1]) for k in range(max(indices), len(x)))


@each_library
@each_dtype
def test_products_whose_parts_leave_the_range(xp, dtype):
    rng, limit = np.random.default_rng(2), np.finfo(dtype).maxexp - 2
    for size in (2, 5, 6):
        x = np.ldexp(rng.uniform(1, 2, size), rng.choice([-limit, limit - 30], size)).astype(dtype)
        products = [mp.fprod(exactly(x[: k + 1])) for k in range(size)]
        assert_within(4, po.cumulative_prod(xp.asarray(x)), products)

        def first(x):
            return po.grad(lambda x: po.sum(po.cumulative_prod(x)))(x)

        slopes = [exact_derivative(x, [1] * size, [i]) for i in range(size)]
        assert_within(4, first(xp.asarray(x)), slopes)
        second = [
            sum(exact_derivative(x, [1] * size, [i, j]) for j in range(size)) for i in range(size)
        ]
        assert_within(4, po.grad(lambda x: po.sum(first(x)))(xp.asarray(x)), second)


@each_library
def test_a_long_product_that_dips_out_of_range(xp):
    x = np.repeat(np.float32([0.5, 2]), 300)
    value, gradient = po.value_and_grad(po.prod)(xp.asarray(x))
    assert float(value) == 1
    assert_array_equal(np.asarray(gradient), 1 / x)


@pytest.mark.parametrize("modes", list(itertools.product("fr", repeat=3)), ids="".join)
def test_zeros_in_a_product_to_third_order(modes):
    x, weights = np.array([2.0, 0.0, 3.0, 0.0, 0.0]), np.arange(1.0, 6.0)
    directions = np.random.default_rng(3).integers(-3, 4, (3, 5)).astype(float)

    def differentiated(f, mode, v):
        if mode == "f":
            return lambda x: po.jvp(f, (x,), (v,))[1]
        return lambda x: po.sum(po.grad(f)(x) * v)

    def f(x):
        return po.sum(weights * po.cumulative_prod(x))

    for mode, direction in zip(modes, directions, strict=True):
        f = differentiated(f, mode, direction)
    assert float(f(x)) == sum(
        exact_derivative(x, weights, indices) * math.prod(directions[range(3), indices])
        for indices in itertools.product(range(5), repeat=3)
    )


def test_a_long_running_sum_does_not_drift():
    x = np.full(100_000, 0.1, np.float32)
    assert_within(1, po.cumulative_sum(x)[-1], Fraction(float(x[0])) * len(x))


@pytest.mark.parametrize("name", ["prod", "cumulative_prod", "cumulative_sum"])
@pytest.mark.parametrize("dtype", [None, np.int16, np.float32])
def test_small_integers_accumulate_in_a_wider_dtype(name, dtype):
    x, reference = np.array([100, 100], np.int8), name.replace("ulative_", "")
    expected = getattr(np, reference)(x, dtype=dtype)
    assert_array_equal(getattr(po, name)(x, dtype=dtype), expected, strict=True)
