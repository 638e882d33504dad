"""`fuse` points to the loops when it unrolls a long one."""

import numpy as np
import pytest

import portops as po

pytest.importorskip("llvmlite")
pytestmark = pytest.mark.skipif(not po.config.jit, reason="fuse traces only for the compiler")


def unrolled(steps):
    def f(x):
        for _ in range(steps):
            po.sin(x)  # the result is not used, which keeps the test quick
        return po.sum(x * x)

    return po.fuse(f)


@pytest.mark.parametrize("transform", [lambda f: f, po.grad], ids=["alone", "under grad"])
def test_a_long_trace_warns_once_at_the_callers_line(transform):
    f = transform(unrolled(5000))
    with pytest.warns(RuntimeWarning, match=r"5002 ops.*portops\.scan.*loops\.md") as caught:
        results = [f(np.ones(size)) for size in (2, 2, 3)]
    assert [each.filename for each in caught] == [__file__]
    assert np.sum(results[2]) in (3, 6)


def test_a_shorter_trace_and_a_long_scan_do_not():
    assert unrolled(4000)(np.ones(2)) == 2
    counted = po.fuse(lambda x: po.fori_loop(0, 10_000, lambda i, c: c + 1, x))
    assert counted(np.zeros(())) == 10_000
