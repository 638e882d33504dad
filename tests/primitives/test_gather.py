"""Sums by index, and searches, where the conformance samples are too small to tell."""

import numpy as np
import pytest

import portops as po


def test_a_long_float32_sum_by_index_keeps_its_precision():
    data = np.full(200_000, 0.1, np.float32)
    total = po.segment_sum(data, np.zeros(data.size, int), 1)
    np.testing.assert_allclose(total, [data.sum(dtype=np.float64)], rtol=1e-7)


def test_dask_reads_and_adds_across_chunks():
    da = pytest.importorskip("dask.array")
    rng = np.random.default_rng(0)
    x, picks = rng.integers(1, 9, (3, 10)).astype(float), rng.integers(-10, 10, 25)
    lazy_picks = da.from_array(picks, chunks=4)
    out, pullback = po.take.vjp(da.from_array(x, chunks=(2, 3)), lazy_picks, axis=1)
    np.testing.assert_array_equal(out, x[:, picks])
    np.testing.assert_array_equal(pullback(out)[0], x * np.bincount(picks % 10, minlength=10))
    with pytest.raises(IndexError, match="out of bounds"):
        po.take(da.from_array(x[0], chunks=3), lazy_picks + 10).compute()


@pytest.mark.parametrize("side", ["left", "right"])
def test_searching_many_rows_agrees_with_numpy_on_ties_and_nan(side):
    rng, pool = np.random.default_rng(1), [-np.inf, 0.0, 1.0, 2.0, np.inf, np.nan]
    rows, wanted = np.sort(rng.choice(pool, (40, 7))), rng.choice(pool, (40, 5))
    found = po.vmap(lambda row, x: po.searchsorted(row, x, side=side))(rows, wanted)
    expected = [np.searchsorted(*pair, side=side) for pair in zip(rows, wanted, strict=True)]
    np.testing.assert_array_equal(found, expected)


def test_nested_vmap_of_a_gather_and_its_transpose():
    rng = np.random.default_rng(2)
    xs, picks = rng.random((2, 5)), rng.integers(-5, 5, (3, 4))
    gradient = po.grad(lambda x, picks: po.sum(x[picks] ** 2))
    found = po.vmap(po.vmap(gradient, (None, 0)), (0, None))(xs, picks)
    counts = np.stack([np.bincount(each % 5, minlength=5) for each in picks])
    np.testing.assert_allclose(found, 2 * xs[:, None] * counts, rtol=1e-15)
