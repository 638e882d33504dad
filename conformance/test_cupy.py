"""Where CuPy's functions are not NumPy's, portops' ops give on CuPy what they give on NumPy."""

import functools
import inspect
import itertools

import numpy as np
import pytest

import portops as po
from conformance.driver import noting, only
from conformance.record import inf, nan
from portops._core.kinds import LibraryFunction
from portops.testing._compare import assert_close

ULPS = 8
UNFUSED = ("cupy", "cuda-host-unfused")
FLOATS, COMPLEX = ["float32", "float64"], ["complex64", "complex128"]
NUMBERS = ["bool", "int8", "uint8", "int64", "uint64", "float16", "bfloat16", *FLOATS, *COMPLEX]


def on_cupy(test):
    test.backends = (*UNFUSED, "cupy-jit", "cuda-host")
    return test


def without_kernels(test):
    test.backends = UNFUSED
    return test


def _dtype(name):
    return np.dtype(pytest.importorskip("ml_dtypes").bfloat16 if name == "bfloat16" else name)


def _limits(dtype):
    return (pytest.importorskip("ml_dtypes") if dtype.name == "bfloat16" else np).finfo(dtype)


def special(name):
    """Return the ordinary and the extreme values of a dtype."""
    dtype = _dtype(name)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array([x for x in (low, -7, -1, 0, 1, 2, 7, 40, 70, high) if x >= low], dtype)
    if dtype.kind == "c":
        parts = [0.0, -0.0, 1e-10, 1, -2.5, inf, -inf, nan]
        return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    large = float(_limits(dtype).max)
    values = [0.0, -0.0, 1e-3, 0.1, 0.5, 1, -1, 2, -2.5, 3, 1e4, large, -large, inf, -inf, nan]
    return np.array(values, dtype)


def _assert_same(found, expected):
    assert found.dtype == expected.dtype
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(found, expected, strict=True)
        return
    limits, is_complex = _limits(expected.dtype), expected.dtype.kind == "c"
    found, expected = (x.astype(complex if is_complex else float) for x in (found, expected))
    if is_complex:  # libraries differ in which part of a value that is not finite is NaN
        found, expected = (np.where(np.isfinite(x), x, nan) for x in (found, expected))
    size = np.where(np.isfinite(expected), abs(expected), 0)
    tolerance = ULPS * float(limits.eps) * size + float(limits.tiny)  # a GPU flushes below that
    assert_close(found, expected, tolerance, "the result", "NumPy's")
    if not is_complex:
        np.testing.assert_array_equal(found[expected == 0], 0)


@pytest.fixture
def agrees(portops_target):
    """Return a function that compares ``f(*args)`` on CuPy, fused too if it can be, with NumPy."""
    target = portops_target
    xp = target.backend.native

    def check(f, *args, waits=False):
        with po.using_config(jit=False):
            expected = f(*args)
        moved = [xp.asarray(x, device=target.device) if type(x) is np.ndarray else x for x in args]
        for run in [f, po.fuse(f)] if target.compiled and not waits else [f]:
            with noting(f"arguments: {[getattr(x, 'dtype', x) for x in args]}"):
                if waits:
                    found = run(*moved)
                else:
                    with target.refusing_to_wait():
                        found = run(*moved)
                pairs = (x if isinstance(x, tuple) else (x,) for x in (found, expected))
                for one, other in zip(*pairs, strict=True):
                    _assert_same(one.get(), np.asarray(other))

    return check


def _slope(f):
    return lambda x: po.jvp(f, (x,), (po.ones_like(x),))[1]


def _is_the_librarys(record):
    return isinstance(record.function, LibraryFunction) and record.name not in ("pow", "where")


@without_kernels
@only(_is_the_librarys)
def test_special_values(record, agrees):
    op = record.function
    for name in NUMBERS:
        x = special(name)
        if record.name == "expm1" and name in COMPLEX:
            x = x[np.isfinite(x)]  # NumPy's own has none of the standard's special cases
        calls = [(x,)]
        if len(inspect.signature(op).parameters) == 2:
            calls = [(x[:, None], x), (x, 2), (0.5, x), (x, -1), (x[:, None], special("int64"))]
        elif name in COMPLEX and op.accepts == "floating":
            agrees(_slope(op), x[~np.isnan(x)])
        for args in calls:
            try:
                op(*args)
            except (TypeError, OverflowError):
                continue
            agrees(op, *args)


@on_cupy
@pytest.mark.parametrize("name", COMPLEX)
def test_complex_division(name, agrees):
    z = special(name)
    agrees(po.divide, z[:, None], z)
    agrees(po.divide, z, inf)
    agrees(po.divide, 2, z)
    agrees(po.reciprocal, z)
    large = z[np.isfinite(z) & (z.imag == 0)] * float(_limits(z.dtype).max / 2.6)
    agrees(po.divide, large, large)
    agrees(po.chain_divide, large, large)
    agrees(po.rsqrt, z)
    for op in (po.sqrt, po.rsqrt, po.log, po.asin, po.acosh, po.atanh):
        agrees(_slope(op), z[~np.isnan(z)])
    agrees(_slope(_slope(po.acosh)), z[~np.isnan(z)])


@on_cupy
@pytest.mark.parametrize("name", COMPLEX)
def test_pinv_of_a_singular_complex_matrix(name, agrees):
    agrees(po.linalg.pinv, np.array([[1, 1j], [1, 1j]], name))


@on_cupy
@pytest.mark.parametrize("op", [po.remainder, po.floor_divide], ids=lambda op: op.name)
@pytest.mark.parametrize("name", ["float16", "bfloat16", *FLOATS])
def test_division_with_a_remainder(op, name, agrees):
    x = special(name)
    agrees(op, x[:, None], x)
    agrees(op, 1, x)
    if name in FLOATS:
        agrees(op, np.array([1e17, -1e17], name), 3)
        agrees(op, np.random.default_rng(0).uniform(-1e6, 1e6, 50).astype(name), 2 * np.pi)


@on_cupy
@pytest.mark.parametrize("op", [po.log1p, po.expm1], ids=lambda op: op.name)
@pytest.mark.parametrize("name", COMPLEX)
def test_complex_numbers_near_zero(op, name, agrees):
    turns = np.exp(1j * np.arange(7))
    agrees(op, np.outer([1e-20, 1e-10, 1e-5, 0.01, 0.4, 0.7, 1.5], turns).astype(name))
    agrees(op, np.array([complex(-2.5, 0.0), complex(-2.5, -0.0)], name))


@on_cupy
@pytest.mark.parametrize("name", COMPLEX)
def test_whole_powers_of_complex_numbers(name, agrees):
    z = np.array([1j, -2, 1 + 1j, 3e5 - 4e5j], name)
    agrees(po.pow, z[:, None], np.array([0, 1, 2, 3, -1, -4, 5], name))
    agrees(lambda z: po.imag(po.pow(z, 4)), z[:3])
    agrees(po.pow, np.array([0, 0.5j, 1 - 1j], name)[:, None], np.array([0, 0.5, 1 + 1j], name))


@without_kernels
def test_a_power_of_one_half_is_a_root(agrees):
    agrees(lambda x: po.pow(x, 0.5), special("float32"))


@on_cupy
def test_an_integer_to_a_negative_power(portops_target, xp, device):
    x = xp.asarray([2, 1, -1], device=device)
    for power in (po.pow, po.fuse(po.pow)):
        with pytest.raises(ValueError, match="negative integer powers"):
            power(x, -1)
        exponents = xp.full(3, -3, device=device)
        with portops_target.refusing_to_wait():
            truncated = power(x, exponents)
        assert truncated.tolist() == [0, 1, -1]


@on_cupy
@pytest.mark.parametrize("op", [po.bitwise_left_shift, po.bitwise_right_shift], ids=["<<", ">>"])
def test_long_shifts(op, agrees):
    agrees(op, special("int64")[:, None], np.array([0, 63, 64, 2**32, 2**32 + 1, -1]))


@on_cupy
def test_truth_values(agrees):
    for op in (po.logical_and, po.logical_or, po.logical_xor):
        agrees(op, special("int64")[:, None], special("uint64"))
        agrees(op, special("complex64")[:, None], special("bool"))
        agrees(op, special("uint8"), -1)
    agrees(po.logical_not, special("complex64"))


@on_cupy
def test_the_next_float16_after_infinity(agrees):
    x = special("float16")
    agrees(lambda *args: po.nextafter(*args) - args[0], x[:-3, None], x)
    agrees(po.nextafter, x[-3:, None], x)


@on_cupy
def test_a_condition_that_is_a_number(agrees):
    x = special("float32")
    agrees(lambda x: (po.where(True, x, 1), po.where(False, x, 1)), x)


@on_cupy
def test_bfloat16_stays_bfloat16(agrees):
    x = special("bfloat16")
    agrees(lambda x: (po.where(x > 0, x, -x), po.where(x > 0, x, 0), po.round(x), po.sign(x)), x)
    agrees(lambda x: (po.sort(x), po.argsort(x)), x[:-1])
    agrees(po.unique_counts, x[2:-1], waits=True)


@pytest.fixture(params=["float16", *FLOATS])
def with_nans(request):
    """CUDA's own float64 NaN is negative."""
    x = np.array([1, nan, -inf, nan, 0.0, nan, inf, -0.0, 1, -2], request.param)
    x[[1, 5]] = np.copysign(nan, -1)
    return x


@on_cupy
@pytest.mark.parametrize("descending", [False, True])
def test_nan_sorts_last(with_nans, descending, agrees):
    sort, argsort = (functools.partial(f, descending=descending) for f in (po.sort, po.argsort))
    for x in (with_nans, with_nans.reshape(2, 5)):
        agrees(sort, x)
        agrees(argsort, x)
        agrees(
            lambda x, g: sort.func.vjp(x, descending=descending)[1](g),
            x,
            np.cumsum(x == x, -1).astype(x.dtype),
        )


@on_cupy
def test_equal_zeros_keep_their_order(agrees):
    x = np.array([0.0, 1, -0.0, -0.0], "float32")
    agrees(lambda x: tuple(po.signbit(po.sort(x, descending=each)) for each in (False, True)), x)


@on_cupy
def test_sets_with_nan(with_nans, agrees):
    agrees(po.isin, with_nans, with_nans)
    agrees(lambda x: po.searchsorted(po.sort(x), x), with_nans)
    agrees(po.unique_all, with_nans, waits=True)
    agrees(lambda x: po.isnan(po.unique_values(x)), with_nans, waits=True)


@on_cupy
@pytest.mark.parametrize("op", [po.argmax, po.argmin], ids=lambda op: op.name)
def test_the_first_nan_is_the_extreme(op, with_nans, agrees):
    agrees(op, with_nans)
    for axis in (0, 1):
        agrees(functools.partial(op, axis=axis, keepdims=True), with_nans.reshape(5, 2))


@on_cupy
def test_searching_in_another_dtype(agrees):
    agrees(po.searchsorted, np.array([-5, -1, 3], "int32"), np.array([0, 4], "uint32"))
    agrees(po.isin, np.array([2**24 + 1]), np.array([0, 2**24, 2**24 + 2], "float32"))
    agrees(po.searchsorted, np.array([2**24, 2**24 + 1]), np.array([2**24], "float32"))
    agrees(po.searchsorted, np.array([2**24], "float32"), np.array([2**24 + 1]))


@on_cupy
@pytest.mark.parametrize(
    ("name", "args", "dtype"),
    [
        ("arange", (5, 0, -2), "uint8"),
        ("arange", (-100, 100, 150), "int8"),
        ("linspace", (1j, 2 - 1j, 5), None),
        ("linspace", (0, 1j, 3), "complex64"),
    ],
)
def test_ranges(name, args, dtype, xp, device):
    found = getattr(xp, name)(*args, dtype=dtype and np.dtype(dtype), device=device)
    assert found.device == device
    _assert_same(found.get(), getattr(np, name)(*args, dtype=dtype))


@on_cupy
def test_from_dlpack_takes_a_device(xp, device):
    found = xp.from_dlpack(xp.arange(3), device=device)
    assert (found.device, found.tolist()) == (device, [0, 1, 2])
