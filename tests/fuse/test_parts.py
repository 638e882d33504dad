"""Kernels that read or write parts of arrays: at indices, in slices and in joins."""

import ctypes
import mmap
import sys

import numpy as np
import pytest

import portops as po
from tests.fuse.agreement import assert_in_kernels, elements_passed_over

pytest.importorskip("llvmlite")

RNG = np.random.default_rng(0)
INDEXED = {
    "read": lambda x, i: po.tanh(x[i]),
    "gradient": po.grad(lambda x, i: po.sum(x[i] ** 2)),
    "add": lambda x, i: po.scatter_add(x, i, 1.0),
    "pairs": lambda x, i: po.reshape(x, (x.shape[0], -1))[i, 0 * i],
}


@pytest.mark.parametrize("name", INDEXED)
@pytest.mark.parametrize(("shape", "count"), [((50,), 70_001), ((50, 33), 5), ((50, 3), 1000)])
def test_an_index_out_of_range_raises_and_leaves_the_function_usable(name, shape, count):
    x, index = RNG.normal(size=shape), RNG.integers(-50, 50, count)
    fused = assert_in_kernels(INDEXED[name], x, index)
    for bad, at in [(50, 0), (-51, -1), (2**62, count // 2), (-(2**63), 1)]:
        spoilt = index.copy()
        spoilt[at] = bad
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds .* size 50"):
            fused(x, spoilt)
    np.testing.assert_array_equal(fused(x, index), fused(x, index))


@pytest.mark.parametrize("bad", [50, -51, -(2**31)])
def test_a_narrow_index_is_reported_as_it_was_given(bad):
    index = np.array([-50, 49] * 20 + [bad], np.int32)
    fused = po.fuse(lambda x, i: x[i] + 1)
    np.testing.assert_array_equal(fused(np.arange(50.0), index[:-1]), [1, 50] * 20)
    with pytest.raises(IndexError, match=f"index {bad} is out of bounds .* size 50"):
        fused(np.arange(50.0), index)


def test_an_unsigned_index_does_not_wrap_to_a_negative_one():
    with pytest.raises(IndexError):
        po.fuse(lambda x, i: x[i, i] + 1)(np.ones((3, 3)), np.array([2**64 - 1], np.uint64))


def test_lanes_past_the_end_are_not_checked():
    assert_in_kernels(lambda x, i: x[i - 100], np.arange(5.0), np.array([100, 104, 101]))


@pytest.mark.skipif(sys.platform != "linux", reason="it protects pages with the C library")
@pytest.mark.parametrize("step", [1, 2, 3, -1, -2])
def test_nothing_beside_an_array_is_read(step):
    memory = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), np.float32).reshape(3, -1)
    for guard in (memory[0], memory[2]):
        start = ctypes.c_void_p(guard.ctypes.data)
        assert ctypes.CDLL(None).mprotect(start, mmap.PAGESIZE, 0) == 0
    x = memory[1]
    x[:] = np.arange(x.size)
    for part in (x[::step], x[::-step], x[::step][:5], x[::step][-37:]):
        assert_in_kernels(lambda x: (x + 1, po.sum(x)), part)
        with pytest.raises(IndexError):
            po.fuse(lambda x, i: x[i] + 1)(part, np.array([0, part.size, -part.size - 1]))


@pytest.mark.parametrize(("size", "count", "width"), [(3, 400_000, ()), (9000, 2000, (5,))])
def test_float32_totals_are_rounded_once_on_any_number_of_threads(size, count, width):
    data, ids = RNG.random((count, *width), np.float32), RNG.integers(0, 3, count)
    exact = np.zeros((size, *width))
    np.add.at(exact, ids, data)
    fused = po.fuse(lambda data, ids: po.segment_sum(data, ids, size))
    for threads in (1, 2, 5):
        with po.using_config(num_threads=threads):
            np.testing.assert_array_equal(fused(data, ids), exact.astype(np.float32))


def _relaxed(x):
    x = x * 2
    for at in range(1, 9):
        x[at] = po.sin(x[at - 1]) + x[at + 1] * x[at, at] + x.T[:, at - 1]
    return po.sum(x * x)


def _with_traced_rows(x, rows):
    x = x * 2
    for at in range(8):
        x[rows[at]] = po.sin(x[rows[at] - 1])
    return po.sum(x * x)


@pytest.mark.parametrize("loss", [_relaxed, _with_traced_rows])
def test_a_row_costs_a_row_in_the_gradient_too(loss):
    args = [RNG.normal(size=(300, 40)), np.array([3, 4, 4, 9, 0, 299, 5, 6])]
    args = args[: loss.__code__.co_argcount]
    assert_in_kernels(po.value_and_grad(loss), *args)
    assert elements_passed_over(po.value_and_grad(loss), *args) < 5 * args[0].size


def test_an_old_value_that_is_still_needed_is_not_overwritten():
    def versions(x):
        seen = []
        for at in range(6):
            seen.append(x.copy())
            x[at, ::2] = -x[at + 1, 1::2]
        other = seen[3].copy()
        other[::2] = seen[3][1::2] + seen[1][::2]
        return x, other, seen[2], seen[4].T @ seen[5], seen[5] + x

    x = RNG.normal(size=(100, 60))
    for got, want in zip(po.fuse(versions)(x), versions(x.copy()), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-12)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32", "complex128"])
def test_long_joins_and_stepped_slices(dtype):
    def woven(x):
        y = po.concat([x[:, at::5] for at in range(5)] + [po.flip(x, axis=0)], axis=1)
        y[::-2, 1::3] = y[0, 0]
        return y, po.stack([x[:, at] for at in range(7)], axis=-1)

    assert_in_kernels(woven, RNG.integers(0, 3, (600, 41)).astype(dtype))


@pytest.mark.parametrize("source", [po.sort, lambda x: x @ x, lambda x: po.concat([x[::5]] * 5)])
def test_a_part_spread_over_the_whole_is_a_new_array(source):
    result = po.fuse(lambda x: po.tile(source(x)[:1], (40, 1)))(np.ones((40, 40)))
    assert result.flags.writeable
    assert 0 not in result.strides


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_the_first_true_and_the_first_false(axis):
    def firsts(x):
        return po.argmax(x > 1, axis=axis), po.argmin(x < 1, axis=axis)

    assert_in_kernels(firsts, RNG.normal(size=(30, 50)))
