"""Complex arithmetic in kernels, against NumPy's."""

import itertools

import numpy as np
import pytest

import portops as po
from tests.fuse.agreement import assert_in_kernels

pytest.importorskip("llvmlite")


def _grid(dtype, values):
    pairs = np.array(list(itertools.product(values, repeat=2)), np.finfo(dtype).dtype)
    return pairs.view(dtype).ravel()


def _assert_close(got, want, ulps, message):
    """Each finite part is compared in units of the whole number's size."""
    assert got.dtype == want.dtype
    if want.dtype == bool:
        return np.testing.assert_array_equal(got, want, message)
    size = np.maximum(*[np.where(np.isfinite(x), abs(x), 0) for x in (want.real, want.imag)])
    info = np.finfo(want.dtype)
    for ours, theirs in ((got.real, want.real), (got.imag, want.imag)):
        with np.errstate(all="ignore"):
            close = abs(ours - theirs) <= ulps * (info.eps * size + info.smallest_subnormal)
        same = close | (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        assert same.all(), (message, np.argwhere(~same)[:3], got[~same][:3], want[~same][:3])


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_functions_of_one_number_at_every_scale(dtype):
    info = np.finfo(dtype)
    edge = np.log(info.max)
    sizes = [0, info.smallest_subnormal, 1e-20, 0.7, 3, edge + 0.3, 1.7 * edge, info.max, np.inf]
    z = _grid(dtype, [*sizes, *[-x for x in sizes], np.nan])
    names = ["exp", "abs", "sign", "conj", "negative", "isnan", "isinf", "isfinite"]
    found = po.fuse(lambda z: [getattr(po, name)(z) for name in names])(z)
    for name, got in zip(names, found, strict=True):
        with po.using_config(jit=False):
            want = getattr(po, name)(z)
        _assert_close(got, want, 4, name)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_products_and_quotients_at_every_scale(dtype):
    big = np.finfo(dtype).max ** 0.75
    z = _grid(dtype, [0, -0.0, 1 / big, -0.3, 2, big, np.inf, -np.inf, np.nan])
    moderate = _grid(dtype, [0, -0.0, -0.3, 2, np.inf, np.nan])
    for f, w in ((po.divide, z), (po.multiply, moderate), (po.chain, moderate)):
        with po.using_config(jit=False):
            want = f(z[:, None], w)
        _assert_close(po.fuse(f)(z[:, None], w), want, 4, f.name)


def test_a_gradient_through_complex_numbers_is_only_kernels():
    def loss(z, x, index, scale):
        w = po.where(x > 0, z**3 / (x + 2j), po.exp(1j * x)) * scale
        picked = po.concat([w[index], 1 / z[::2].T @ z[::2, 0]], axis=None)
        return po.sum(po.abs(picked) ** 2 + po.imag(picked)) + po.real(po.mean(po.square(w)))

    rng = np.random.default_rng(0)
    z, x = rng.normal(size=(9, 20, 2)).view(complex)[..., 0], rng.normal(size=20)
    gradient = po.value_and_grad(loss, argnums=(0, 1))
    assert_in_kernels(gradient, z, x, np.array([8, -1, 0]), 0.5, rtol=1e-11)


def test_a_long_chain_of_views_needs_no_recursion():
    def shortened(z):
        for _ in range(1100):
            z = z[1:]
        return z * z

    assert_in_kernels(shortened, np.arange(1200) * 1j)
