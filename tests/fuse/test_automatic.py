"""Large calls of single ops reach the compiler by themselves."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import portops as po
from portops._fuse.llvm.target import default_target

pytest.importorskip("llvmlite")

X = np.random.default_rng(0).uniform(0.1, 1, (512, 1024)).astype(np.float32)
CALLS = {
    "clip": (po.clip, (X, 0.2, 0.8), {}),
    "linear_interpolate": (po.linear_interpolate, (X, X, X), {}),
    "rrelu": (po.rrelu, (X - 0.5,), {}),
    "sqrt": (po.sqrt, (X,), {}),
    "rsqrt": (po.rsqrt, (X,), {}),
    "logsumexp of rows": (po.logsumexp, (X,), {"axis": 1}),
    "logsumexp of columns": (po.logsumexp, (X,), {"axis": 0}),
    "logsumexp in float16": (po.logsumexp, (X.astype(np.float16).T,), {}),
    "softmax": (po.softmax, (X,), {}),
    "gelu": (po.gelu, (X,), {}),
}


def extra_bytes(call):
    """Return what `call` allocates at its peak, beyond what it returns."""
    call()
    tracemalloc.start()
    results = call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak - sum(each.nbytes for each in results if each is not None)


@pytest.mark.parametrize("name", CALLS)
def test_allocates_its_outputs_and_little_else(name):
    op, args, params = CALLS[name]
    out, pullback = op.vjp(*args, **params)
    tangents = [each if isinstance(each, np.ndarray) else None for each in args]
    assert extra_bytes(lambda: [op(*args, **params)]) < X.nbytes / 20
    assert extra_bytes(lambda: pullback(out)) < X.nbytes / 20
    assert extra_bytes(lambda: op.jvp(args, tangents, **params)) < X.nbytes / 20


def test_without_jit_the_same_call_runs_unfused(launches):
    compiled = po.rsqrt(X)
    assert len(launches) == 1
    with po.using_config(jit=False):
        np.testing.assert_array_equal(po.rsqrt(X), compiled)
    assert len(launches) == 1


def test_kernels_are_shared_between_sizes():
    po.logsumexp(X, axis=1)
    known = set(default_target()._kernels)
    po.logsumexp(np.ones((700, 1500), np.float32), axis=1)
    assert set(default_target()._kernels) == known


def test_a_forward_that_cannot_be_traced_runs_unfused():
    @po.elementwise
    def capped(xp, x, /):
        return x if xp.max(x) < 2 else x / 2

    np.testing.assert_array_equal(capped(X * 4), X * 2)


def test_results_are_ordinary_arrays():
    y = po.sqrt(X)
    assert y.flags.owndata
    assert y.ctypes.data % 64 == 0
    y.resize(2 * X.size, refcheck=False)
    np.testing.assert_array_equal(y, np.concat([np.sqrt(X).ravel(), np.zeros(X.size)]))
    assert po.sqrt(X.T).flags.f_contiguous


def test_reused_memory_is_never_shared():
    held = []
    for step in range(60):
        held = [*held[-(step % 23) :], (step, po.add(X[: 200 + 100 * (step % 3)], float(step)))]
        for added, array in held:
            np.testing.assert_array_equal(array[0], X[0] + added)


def test_import_loads_nothing_optional_and_all_works_without_llvmlite():
    script = """
import sys, numpy as np, portops as po
assert not {"llvmlite", "cupy", "torch", "jax", "dask", "scipy"} & set(sys.modules)
sys.modules["llvmlite"] = None
x = np.full(10**5, 4.0)
assert po.rsqrt(x)[0] == po.fuse(po.rsqrt)(x)[0] == 0.5
assert "define void" in po.explain(po.rsqrt, x).kernels[0].source
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_rule_declared_again_replaces_its_kernel():
    cube, x = po.elementwise(lambda xp, x: x * x * x), np.ones(2**17)
    cube.defpartials(x=lambda x: 2 * x * x)
    assert set(cube.vjp(x)[1](x)[0]) == {2}
    cube.defpartials(x=lambda x: 3 * x * x)
    assert set(cube.vjp(x)[1](x)[0]) == {3}


def test_equal_numbers_of_two_types_in_a_tuple_get_their_own_kernels():
    scaled, x = po.op(lambda xp, x, factors: x * factors[0]), np.ones(2**17, np.int64)
    assert (scaled(x, (2,)).dtype, scaled(x, (2.0,)).dtype) == (np.int64, np.float64)
