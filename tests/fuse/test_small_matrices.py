"""Stacks of small matrices in kernels, against LAPACK."""

import numpy as np
import pytest

import portops as po
from portops._core.tree import flatten
from tests.fuse.agreement import assert_in_kernels

pytest.importorskip("llvmlite")

RNG = np.random.default_rng(0)


def _stack(n, dtype=np.float64):
    """Return well-conditioned matrices whose rows must be exchanged in every way."""
    orders = RNG.permuted(np.tile(np.arange(n), (515, 1)), axis=1)
    return (4 * np.eye(n)[orders] + RNG.random((515, n, n))).astype(dtype)


@pytest.mark.parametrize(("n", "dtype"), [(1, np.float64), (2, np.float32), (4, np.float64)])
def test_factorizations_and_solves(n, dtype):
    def everything(a, b):
        factor = po.linalg.cholesky(a @ a.mT, upper=True)
        triangular = po.linalg.solve_triangular(factor, b)
        return po.linalg.inv(a), po.linalg.slogdet(a), po.linalg.solve(a, b), factor, triangular

    tolerance = 50 * np.finfo(dtype).eps
    b = RNG.random((n, 2)).astype(dtype)
    assert_in_kernels(everything, _stack(n, dtype), b, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("n", [3, 4])
def test_determinants_that_are_singular_or_badly_scaled(n):
    a = _stack(n)
    a[0], a[1, 1], a[2, :, 0] = 0, 2 * a[1, 0], 0
    assert_in_kernels(lambda a: po.vjp(po.linalg.det, a)[1](a[:, 0, 0] + 1), a, atol=1e-11)
    a[3] = np.diag([1e200, 1e200, 1e-300, 1][:n])
    a[4] = np.diag([1e-200, -1e-200, 1e300, 1][:n])
    assert_in_kernels(lambda a: (po.linalg.det(a), po.linalg.slogdet(a).sign[5:]), a, atol=0)


@pytest.mark.parametrize(
    "f", [po.linalg.inv, po.linalg.cholesky, lambda a: po.linalg.solve_triangular(a, a[0, 0])]
)
def test_a_singular_matrix_raises_as_in_numpy(f):
    a = np.tile(np.eye(3) + 0.1, (515, 1, 1))
    fused = assert_in_kernels(f, a)
    a[514, 1:, :] = a[514, :, 1:] = 0
    with pytest.raises(np.linalg.LinAlgError):
        fused(a)


@pytest.mark.parametrize(
    "shapes", [[(70,), (70,)], [(2, 9, 70), (70,)], [(70,), (2, 70, 9)], [(3000, 3), (3, 2)]]
)
def test_thin_products_let_zero_win_term_by_term(shapes):
    a, b = (RNG.integers(-2, 3, shape) for shape in shapes)
    assert_in_kernels(po.matmul, a.astype(np.int8), b.astype(np.int8))
    assert_in_kernels(po.chain_matmul, np.where(a == 2, np.inf, a), np.maximum(b, 0.0))


@pytest.mark.parametrize(("n", "dtype"), [(3, np.float32), (5, np.float64), (19, np.float64)])
def test_other_stacks_go_through_a_routine(n, dtype):
    def everything(a, b):
        slopes = po.grad(lambda a: po.sum(po.linalg.det(a)))(a) / 4.0**n
        determinants = po.linalg.det(a), po.linalg.slogdet(a)
        return po.linalg.inv(a.mT), po.linalg.solve(a, b), determinants, slopes

    a, b = _stack(n, dtype)[:42].reshape(2, 21, n, n)[:, ::-1], RNG.random((21, n, 2)).astype(dtype)
    assert not any(po.explain(everything, a, b).reasons)
    with po.using_config(jit=False):
        expected = flatten(everything(a, b))[0]
    fused, tolerance = po.fuse(everything), 100 * np.finfo(dtype).eps
    for got, want in zip(flatten(fused(a, b))[0], expected, strict=True):
        np.testing.assert_allclose(got, want, tolerance, tolerance, strict=True)
    a[1, 20, 1] = a[1, 20, 0]
    assert po.fuse(po.linalg.det)(a)[1, 20] == np.linalg.det(a[1, 20])
    a[1, 20] = np.eye(n)
    a[1, 20, :3, :3] = [[-10, -15, -5], [3, 3, 2], [-14, -9, -11]]  # singular, but not plainly so
    assert po.fuse(po.linalg.det)(a)[1, 20] == np.linalg.det(a[1, 20])
    a[1, 20, 1] = 0
    with pytest.raises(np.linalg.LinAlgError):
        fused(a, b)
