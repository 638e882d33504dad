"""Programs that would need more registers than a thread has, if each were one kernel of packs."""

import cupy
import numpy as np
import pytest

import portops as po
from tests.cuda_host import nvrtc


def check(f, args, launched):
    results = po.fuse(f)(*map(cupy.asarray, args))
    assert launched
    assert nvrtc.find_faults(launched) == {}
    for found, expected in zip(results, f(*args), strict=True):
        np.testing.assert_allclose(found.get(), expected, rtol=64 * np.finfo(expected.dtype).eps)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("count", [24, 36, 44])
def test_many_values_for_each_row_do_not_spill(count, dtype, launched):
    def f(s, *arrays):
        terms = [(x * (1 / (s + k)) + s * s) * (s / (k + 2.5)) for k, x in enumerate(arrays)]
        return [po.sum(sum(terms), axis=-1)]

    rng = np.random.default_rng(0)
    shapes = [(5, 1), *[(5, 70)] * count]
    check(f, [rng.uniform(1, 2, shape).astype(dtype) for shape in shapes], launched)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("count", [9, 14, 18, 22])
def test_many_strided_arrays_do_not_spill(count, dtype, launched):
    def f(*arrays):  # each part of a complex array is strided
        total = sum(x / (k + 3) for k, x in enumerate(arrays[:4])) + sum(arrays[4:])
        return total, arrays[0] + arrays[1], po.real(arrays[0]) * 2

    parts = np.random.default_rng(0).uniform(1, 2, (count, 2, 70))
    check(f, [(real + 1j * imag).astype(dtype) for real, imag in parts], launched)
