"""One filter along one axis, which has a form of its own for each range of lengths."""

import tracemalloc

import numpy as np
import pytest

import portops as po
from portops._ops.signals import correlation

#: A short filter, a short result, and two long ones with weights left over.
SIZES = [(1, 1), (7, 3), (40, 40), (43, 39), (60, 23), (150, 100)]


def correlate(x, w):
    return po.conv(x[None, :], w[None, None, :])[0, :]


def draw(shape, dtype, seed=0):
    real, imag = np.random.default_rng(seed).integers(-9, 10, (2, *shape))
    return (real + 1j * imag if dtype == "complex128" else real).astype(dtype)


def expected(x, w):
    with np.errstate(invalid="ignore"):
        return np.sum(np.lib.stride_tricks.sliding_window_view(x, len(w)) * w, 1, x.dtype)


@pytest.mark.parametrize("dtype", ["int8", "float32", "complex128"])
@pytest.mark.parametrize(("length", "size"), SIZES)
def test_values_alone_and_mapped(length, size, dtype):
    xs, ws = draw((2, length), dtype), draw((2, size), dtype, 1)
    table = np.array([[expected(x, w) for w in ws] for x in xs])
    np.testing.assert_array_equal(correlate(xs[0], ws[0]), table[0, 0], strict=True)
    each_with_each = po.vmap(po.vmap(correlate, (None, 0)), (0, None))
    np.testing.assert_array_equal(each_with_each(xs, ws), table, strict=True)


@pytest.mark.parametrize(
    ("length", "size", "dtype"), [(7, 3, "complex128"), (21, 19, "float64"), (36, 18, "float64")]
)
def test_derivatives_and_back_ends(length, size, dtype):
    x, w = draw((length,), dtype) / 8, draw((size,), dtype, 1) / 8
    po.testing.check_op(correlate, x, w, reference=expected)


@pytest.mark.parametrize(("length", "size"), SIZES)
def test_an_infinity_spoils_only_its_own_windows(length, size):
    x, w = draw((length,), "float64"), draw((size,), "float64", 1)
    x[0], x[-1] = np.nan, np.inf
    found = po.vmap(correlate, (0, None))(np.stack([x, x]), w)
    np.testing.assert_array_equal(found[1], expected(x, w))


@pytest.mark.parametrize("size", [3, 20])
def test_zero_wins_in_the_gradient(size):
    x, w = np.append(draw((49,), "float64"), np.nan), np.ones(size)
    slope = po.grad(lambda w: po.sum(correlate(x, w)[:-1]))(w)
    np.testing.assert_array_equal(slope, expected(x[:-1], np.ones(50 - size)))


@pytest.mark.parametrize(("length", "size"), [(100_000, 5), (100_000, 2000), (9999, 5000)])
def test_large_gradients_take_few_steps_and_little_memory(length, size, monkeypatch):
    steps, part = [], correlation._part
    monkeypatch.setattr(correlation, "_part", lambda *args: steps.append(None) or part(*args))
    xs, ws = draw((2, length), "float64"), draw((2, size), "float64", 1)
    slopes = po.vmap(po.grad(lambda x, w: po.sum(correlate(x, w)), argnums=(0, 1)))
    tracemalloc.start()
    try:
        with po.using_config(jit=False):
            in_x, in_w = slopes(xs, ws)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    ones = np.ones(length - size + 1)
    np.testing.assert_array_equal(in_x[1], np.convolve(ones, ws[1]))
    np.testing.assert_array_equal(in_w[1], np.correlate(xs[1], ones))
    assert peak < 16 * xs.nbytes
    assert len(steps) < 1000


@pytest.mark.parametrize(("length", "size"), [(2, 3), (2, 0)])
def test_bad_lengths_are_named(length, size):
    with pytest.raises(ValueError, match=rf"conv: .*\(1, {length}\), w.*\(1, 1, {size}\)"):
        correlate(np.ones(length), np.ones(size))
