"""What `matmul`'s VJP asks of CuPy. Its results are tested in tests/fuse/test_cuda.py."""

import tracemalloc

import cupy
import numpy as np
import pytest

import portops as po
from portops._core.cache import definitions_changed
from portops._fuse.cuda import products, target
from tests.cuda_host import doubles
from tests.cuda_host.array import refusing_to_wait


@pytest.fixture
def copied_by_cupy(monkeypatch):
    """Collect the shape of each operand that CuPy's own `matmul` would copy."""
    matmul, copied = cupy.matmul, []

    def watched(a, b):
        for x in (a, b):
            if not (x.flags.c_contiguous or (x.flags.f_contiguous and max(a.ndim, b.ndim) <= 2)):
                copied.append(x.shape)
        return matmul(a, b)

    monkeypatch.setattr(cupy, "matmul", watched)
    definitions_changed()
    yield copied
    definitions_changed()


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((192, 160), (160, 128)),
        ((192, 160), (160,)),
        ((160,), (160, 192)),
        ((4, 96, 80), (80, 64)),
        ((8, 16), (4, 16, 600)),
        ((2, 2, 96, 80), (2, 2, 80, 64)),
    ],
)
def test_the_vjp_allocates_only_its_results(first, second, fused, copied_by_cupy):
    a, b = cupy.ones(first), cupy.ones(second)
    out, pullback = po.vjp(po.fuse(po.matmul), a, b) if fused else po.matmul.vjp(a, b)
    g = cupy.ones_like(out)
    pullback(g)
    copied_by_cupy.clear()
    tracemalloc.start()
    with refusing_to_wait():
        pullback(g)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert not copied_by_cupy
    assert peak < a.nbytes + b.nbytes + max(a.nbytes, b.nbytes, g.nbytes) // 2


def test_the_vjp_launches_one_kernel_for_each_product(monkeypatch):
    out, pullback = po.matmul.vjp(cupy.ones((5, 6)), cupy.ones((6, 7)))
    monkeypatch.setattr(doubles, "LAUNCHED", [])
    pullback(cupy.ones_like(out))
    assert len(doubles.LAUNCHED) == 2
    with po.using_config(jit=False):
        pullback(cupy.ones_like(out))
    assert len(doubles.LAUNCHED) == 2


def test_zero_still_wins_if_the_kernel_fails_to_compile(monkeypatch):
    fresh = target.Cuda()
    monkeypatch.setattr(target, "default_target", lambda: fresh)
    monkeypatch.setattr(
        products, "_mending_source", lambda *_: 'extern "C" __global__ void fused()'
    )
    definitions_changed()
    with pytest.warns(RuntimeWarning, match="compiling chain_matmul failed"):
        found = po.chain_matmul(cupy.asarray([[0.0, 2.0]]), cupy.asarray([[np.inf], [3.0]]))
    definitions_changed()
    assert found.tolist() == [[6]]
