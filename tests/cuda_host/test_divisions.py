"""Floored division and searches in CUDA kernels, against NumPy."""

import cupy
import numpy as np
import pytest

import portops as po
from portops.testing._targets import TARGETS, to_host


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "float32", "float64"])
def test_at_the_edges(dtype):
    if np.dtype(dtype).kind == "f":
        edges = [-np.inf, -1e17, -7, -0.3, -0.0, 0, 0.1, 3, np.inf, np.nan]
    else:
        edges = [np.iinfo(dtype).min, -7, -1, 0, 1, 3, np.iinfo(dtype).max]
    x = np.array(edges).astype(dtype)

    def everything(xp, x):
        quotient, rest = xp.floor_divide(x[:, None], x), xp.remainder(x[:, None], x)
        return quotient, rest, xp.argmax(quotient, axis=1), xp.argmin(rest, axis=1)

    with np.errstate(all="ignore"):
        expected = everything(np, x)
    report = po.explain(lambda x: everything(po, x), x, target="cuda")
    assert len(report.steps) == len(report.kernels)
    with TARGETS["cuda-host"].running():
        found = po.fuse(lambda x: everything(po, x))(cupy.asarray(x))
    for got, want in zip(map(to_host, found), expected, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))
