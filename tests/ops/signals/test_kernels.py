"""What windows become under `fuse`, at sizes where the compiler takes their axes apart."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

import portops as po

pytest.importorskip("llvmlite")
RNG = np.random.default_rng(0)


@pytest.mark.parametrize("size", [3, 5, 9])
def test_a_filter_fuses_with_the_arithmetic_around_it(size):
    x, w = RNG.normal(size=(1, 1, 70, 90)), RNG.normal(size=(1, 1, size, size))

    def layer(x, w):
        return po.relu(po.conv(x * x, w) + 1)

    expected = np.maximum(ndimage.correlate(x * x, w, mode="constant") + 1, 0)
    inside = slice(size // 2, -(size // 2))
    assert_allclose(po.fuse(layer)(x, w), expected[..., inside, inside], atol=1e-12)
    assert (
        len(po.explain(layer, x, w).kernels) == 2
    )  # the squares are computed once, not per window


def _peak(function, *args):
    function(*args)
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_moving_sum_stores_no_windows():
    x, moving = RNG.normal(size=5000), po.fuse(lambda x: po.sum(po.sliding_window(x, 100), axis=1))
    assert_allclose(moving(x), np.convolve(x, np.ones(100), "valid"), atol=1e-12)
    assert _peak(moving, x) < 2 * x.nbytes


@pytest.mark.parametrize("jit", [True, False])
@pytest.mark.parametrize("shape", [(8, 16, 96, 96), (1, 16, 272, 272)])
def test_many_channels_take_memory_for_one_block_at_a_time(shape, jit):
    x, w = np.ones(shape, np.float32), np.ones((16, 16, 5, 5), np.float32)
    both = po.fuse(po.value_and_grad(lambda x, w: po.sum(po.conv(x, w) ** 2), (0, 1)))
    with po.using_config(jit=jit):
        assert _peak(both, x, w) < 8 * x.nbytes  # all the windows would take 25 times as much


FEW_WINDOWS = {
    "global mean": lambda x: po.avg_pool(x, 48),
    "nearly global maximum": lambda x: po.max_pool(x, 47, stride=1),
    "large filter": lambda x: po.conv(x, np.ones((2, 4, 47, 47))),
    "stride and dilation": lambda x: po.conv(x, np.ones((2, 4, 2, 2)), stride=2, dilation=20),
}


@pytest.mark.parametrize("name", FEW_WINDOWS)
def test_a_gradient_visits_only_the_windows_that_there_are(name):
    x, slope = RNG.normal(size=(2, 4, 48, 48)), po.grad(lambda x: po.sum(FEW_WINDOWS[name](x)))
    with po.using_config(jit=False):  # each term then takes memory
        assert _peak(slope, x) < 20 * x.nbytes


def test_an_empty_batch_of_filters():
    mapped = po.vmap(po.value_and_grad(lambda w: po.sum(po.conv(np.ones((2, 4, 5)), w))))
    assert [x.shape for x in mapped(np.ones((0, 6, 4, 3)))] == [(0,), (0, 6, 4, 3)]


def test_windows_are_the_callers_own_memory():
    x = np.arange(2000.0)
    window = lambda x: po.sliding_window(x, 3)  # noqa: E731
    pulled = po.vjp(lambda w: po.sum(w * po.sliding_window(x, 3)), np.ones((1998, 3)))[1](1.0)[0]
    for found in (window(x), po.fuse(window)(x), po.jvp(window, (x,), (x,))[1], pulled):
        found[1, 0] = -1
        assert found[0, 1] == x[1] == 1


def test_a_stencil_steps_inside_a_native_loop():
    x, w = RNG.normal(size=(1, 40, 50)), RNG.normal(size=(1, 1, 3, 3)) / 3
    expected = x
    for _ in range(4):
        expected = ndimage.correlate(expected, w[0], mode="constant")
    assert_allclose(po.fori_loop(0, 4, lambda i, x: po.conv(x, w, padding=1), x), expected, 1e-11)
