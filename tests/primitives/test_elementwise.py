"""What the conformance records of the elementwise ops leave out."""

import itertools
import weakref

import mpmath as mp
import numpy as np
import pytest

import portops as po
from conformance.record import select

UNARY = "asin acos atan tan tanh asinh acosh atanh sigmoid log_sigmoid softplus logit log1mexp entr"
SMOOTH = [
    *UNARY.split(),
    "silu",
    "mish",
    "hypot",
    "atan2",
    "logaddexp",
    "divide",
    "rel_entr",
    "pow",
]
EXPANDED = ["sinh", "cosh", "asinh", "acosh", "atanh", "asin", "acos", "atan", "atan2", "hypot"]


def _derivative(function, orders):
    for argument, order in enumerate(orders):
        for _ in range(order):
            function = po.grad(function, argument)
    return function


@pytest.mark.parametrize("record", select(SMOOTH), ids=lambda record: record.label)
def test_third_and_fourth_derivatives(record):
    point = [low + 0.37 * (high - low) for low, high in record.typical]
    for orders in itertools.product(range(5), repeat=len(point)):
        if sum(orders) in (3, 4):
            with mp.workdps(60):
                expected = float(mp.diff(record.formula, point, orders))
            found = _derivative(record.function, orders)(*point)
            np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-40, err_msg=f"{orders}")


@pytest.mark.parametrize("name", ["sigmoid", "log_sigmoid", "softplus", "silu", "mish", "tanh"])
def test_the_seam_at_zero_does_not_show(name):
    record = select([name])[0]
    for order in (3, 4):
        with mp.workdps(60):
            expected = float(mp.diff(record.formula, 0, order))
        np.testing.assert_allclose(_derivative(record.function, [order])(0.0), expected, atol=1e-14)


@pytest.mark.parametrize(
    ("name", "point", "orders"),
    [
        ("divide", (2.0**-149, 7e-6), (0, 1)),
        ("divide", (2.0**-149, 7e-4), (0, 2)),
        ("xlogy", (2.0**-147, 3e-4), (0, 2)),
        ("hypot", (2.0**-148, 2.0**-135), (1, 1)),
        ("hypot", (2.0**-149, 7e-7), (1, 1)),
        ("atan2", (2.0**-149, 7e-4), (2, 0)),
        ("pow", (2.0**-130, 2.0**-149), (2, 0)),
        ("pow", (1e30, 0.1), (1, 0)),
    ],
)
def test_extreme_arguments_keep_their_digits(name, point, orders):
    point = [np.float32(each) for each in point]
    with mp.workdps(300):
        expected = mp.diff(select([name])[0].formula, list(map(float, point)), orders)
    found = _derivative(getattr(po, name), orders)(*point)
    np.testing.assert_array_max_ulp(found, np.float32(expected), 4)


@pytest.mark.parametrize("z", [1e-20 + 1e-20j, -3e-9 + 2e-5j, 0.3 - 0.3j, -1 + 1e-30j, 5j], ids=str)
def test_complex_log1p_is_accurate_near_zero(z):
    with mp.workdps(60):
        expected = complex(mp.log(1 + mp.mpc(z)))
    found = po.log1p(np.array(z))
    np.testing.assert_allclose([found.real, found.imag], [expected.real, expected.imag], rtol=1e-15)


@pytest.mark.parametrize("name", ["asin", "acos", "acosh"])
@pytest.mark.parametrize("z", [complex(x, y) for x in (-2, 2) for y in (0.0, -0.0)], ids=str)
def test_slopes_on_a_branch_cut_are_those_of_the_same_side(name, z):
    beside = complex(z.real, np.copysign(1e-12, z.imag))
    on_cut, off_cut = (
        po.jvp(getattr(po, name), (np.array(each),), (np.array(1 + 0j),))[1] for each in (z, beside)
    )
    np.testing.assert_allclose(on_cut, off_cut, rtol=1e-9)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("name", ["pow", "divide", "hypot", "atan2", "remainder", "copysign"])
def test_a_number_may_come_first(name, dtype):
    x = np.array([0.75, 1.5], dtype)
    slope = getattr(po, name).vjp(2.5, x)[1](np.ones_like(x))[1]
    expected = getattr(po, name).vjp(np.full_like(x, 2.5), x)[1](np.ones_like(x))[1]
    np.testing.assert_array_equal(slope, expected, strict=True)


def test_integer_arrays_beside_a_differentiated_one():
    x, n = np.array([-2.0, 0.0, 3.0]), np.array([3, 0, 2])
    np.testing.assert_allclose(po.grad(lambda x: po.sum(x**n))(x), [12, 0, 6])
    np.testing.assert_allclose(po.grad(lambda x: po.sum(n / (x + 1)))(x), [-3, 0, -0.125])
    np.testing.assert_allclose(po.grad(lambda x: po.sum(n ** (x + 1)))(x)[1:], [0, 16 * np.log(2)])
    assert po.pow(n, 2.0).dtype == np.float64


@pytest.mark.parametrize("name", ["exp", "sqrt", "reciprocal", "relu", "relu6", "negative"])
def test_the_argument_is_not_retained(name):
    x = np.ones(3)
    alive = weakref.ref(x)
    _, pullback = getattr(po, name).vjp(x)
    del x
    assert alive() is None
    assert pullback(np.ones(3))[0].shape == (3,)


@pytest.mark.parametrize("size", [100, 5000])
@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tan"])
def test_float32_is_rounded_once_on_numpy(name, size):
    x = np.linspace(0.1, 20, size, dtype=np.float32)
    expected = getattr(np, name)(x.astype(float)).astype(np.float32)
    np.testing.assert_array_equal(getattr(po, name)(x), expected, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", EXPANDED)
def test_kernels_keep_the_special_values(name, dtype):
    pytest.importorskip("llvmlite")
    info, ufunc = np.finfo(dtype), getattr(np, name)
    sizes = [0.0, info.smallest_subnormal, 0.5, 1, 2, info.max, np.inf]
    values = np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    arguments = np.meshgrid(*[values] * ufunc.nin)
    with np.errstate(all="ignore"), po.using_config(jit=True):
        found, expected = po.fuse(getattr(po, name))(*arguments), ufunc(*arguments)
        report = po.explain(lambda *xs: getattr(po, name)(*xs) + 1, *arguments)
    assert len(report.kernels) == 1
    np.testing.assert_allclose(found, expected, rtol=4 * info.eps)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(expected[numbers]))


def test_an_integer_out_of_range_never_wraps_around():
    x = np.array([1, 200], np.uint8)
    with pytest.raises(OverflowError, match=r"min \(300\) is out of range for uint8"):
        po.clip(x, 300, 400)
    with pytest.raises(OverflowError, match=r"x2 \(-1\) is out of range for uint8"):
        po.where(x > 1, x, -1)
    clipped = po.clip(x, np.array([300, -9]), np.array([400, -1]))
    assert clipped.dtype == x.dtype
    assert clipped.tolist() == [255, 0]


@pytest.mark.parametrize("function", [po.clip, po.fuse(po.clip)])
def test_clip_is_exact_between_unsigned_and_signed_integers(function):
    unsigned, signed = np.array([0, 2**63 + 1, 2**64 - 1], np.uint64), np.array([-5, 7, 2**62 + 1])
    assert function(unsigned, signed).tolist() == [0, 2**63 + 1, 2**64 - 1]
    assert function(unsigned, None, signed).tolist() == [0, 7, 2**62 + 1]
    assert function(signed, unsigned).tolist() == [0, 2**63 - 1, 2**63 - 1]
