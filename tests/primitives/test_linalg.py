import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import portops as po
from portops.testing import check_grads

linalg = po.linalg


def normal(*shape, dtype=float, seed=0):
    rng = np.random.default_rng(seed)
    real = rng.normal(size=shape)
    return real + 1j * rng.normal(size=shape) if dtype is complex else real


def check_on_numpy(f, *args, **options):
    check_grads(f, *args, backends=["numpy"], dtypes=["float64"], **options)


def det_by_permutations(x):
    total = 0
    for order in itertools.permutations(range(len(x))):
        swaps = sum(a > b for a, b in itertools.combinations(order, 2))
        total += (-1) ** swaps * math.prod(x[row, column] for row, column in enumerate(order))
    return total


def det_derivative(x, *directions):
    """Return a mixed derivative, exactly: each direction replaces one row."""
    total = 0
    for rows in itertools.permutations(range(len(x)), len(directions)):
        replaced = x.copy()
        for row, direction in zip(rows, directions, strict=True):
            replaced[row] = direction[row]
        total += det_by_permutations(replaced)
    return total


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("rank", range(5))
def test_det_has_four_derivatives_at_any_rank(rank, dtype):
    x = np.round(4 * normal(4, rank, dtype=dtype)) @ np.round(normal(rank, 4, seed=1))
    directions = normal(4, 4, 4, dtype=dtype, seed=2)
    f = linalg.det
    for order, direction in enumerate(directions, 1):
        expected = det_derivative(x, *directions[:order])
        (pulled,) = po.vjp(f, x)[1](np.ones((), dtype))
        assert_allclose(np.vdot(pulled, direction), expected, rtol=1e-11, atol=1e-11)

        def f(x, f=f, direction=direction):
            return po.jvp(f, (x,), (direction,))[1]

        assert_allclose(f(x), expected, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("sizes", [[1e-200, 1e-200, 1e50, 1], [1e100, 1e100, 1e90, 1e80]])
def test_det_has_a_gradient_where_its_value_leaves_the_range(sizes):
    expected = [math.prod(reversed(sizes[:at] + sizes[at + 1 :])) for at in range(4)]
    assert_allclose(np.diag(po.grad(linalg.det)(np.diag(sizes))), expected, rtol=1e-12)


def test_one_bad_matrix_leaves_the_rest_of_a_stack_alone():
    x = np.stack([2 * np.eye(4), np.zeros((4, 4)), np.full((4, 4), np.nan)])
    gradient = po.grad(lambda x: linalg.det(x)[0] + linalg.slogdet(x).logabsdet[0])(x)
    assert_allclose(gradient, [8.5 * np.eye(4), np.zeros((4, 4)), np.zeros((4, 4))], rtol=1e-14)


def test_slogdet_of_a_singular_matrix_has_no_gradient():
    assert np.isnan(po.grad(lambda x: linalg.slogdet(x).logabsdet)(np.ones((2, 2)))).all()


@pytest.mark.parametrize("op", [linalg.eigh, linalg.eig, linalg.svd, linalg.qr, linalg.slogdet])
@pytest.mark.parametrize("x", [np.eye(3), np.zeros((3, 3)), np.zeros((3, 3), complex)])
def test_a_zero_cotangent_gives_zero_at_degenerate_matrices(op, x):
    out, pullback = op.vjp(x)
    assert_array_equal(pullback(type(out)(*map(np.zeros_like, out)))[0], np.zeros_like(x))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: linalg.eigvalsh(x)[-1],
        lambda x: linalg.eigh(x).eigenvalues[-1],
        lambda x: linalg.eigh(x).eigenvectors[:, -1] ** 2,
        lambda x: linalg.svdvals(x)[0],
        lambda x: linalg.svd(x).U[:, 0] ** 2,
        lambda x: linalg.matrix_norm(x, ord=2),
    ],
)
@pytest.mark.parametrize("repeated", [0.0, 1.0])
def test_a_simple_value_is_smooth_beside_repeated_ones(f, repeated):
    check_on_numpy(f, np.diag([repeated, 3.0, repeated]))


def test_a_simple_eigenvalue_of_a_general_matrix_has_a_slope_beside_repeated_ones():
    check_on_numpy(lambda x: po.max(po.real(linalg.eigvals(x))), np.diag([1.0, 3, 1]), order=1)


def test_the_vectors_of_a_repeated_eigenvalue_give_no_finite_wrong_answer():
    def exponential(x):
        w, v = linalg.eigh(x)
        return po.sum((v * po.exp(w)) @ v.mT)

    gradient = po.grad(exponential)(np.eye(2))
    assert (np.isclose(gradient, math.e) | ~np.isfinite(gradient)).all()


def test_a_null_vector_is_smooth_though_the_singular_values_repeat():
    check_on_numpy(lambda x: linalg.svd(x).Vh[-1] * linalg.svd(x).Vh[-1, -1], np.eye(2, 3), order=1)


@pytest.mark.parametrize("dtype", [float, complex])
def test_eigenvectors_move_as_lapack_computes_them(dtype):
    x, step = normal(4, 4, dtype=dtype), normal(4, 4, dtype=dtype, seed=1)
    (_, vectors), (_, found) = linalg.eig.jvp((x,), (step,))
    moved = [np.linalg.eig(x + h * step).eigenvectors for h in (1e-6, -1e-6)]
    # LAPACK fixes each vector's phase, but its sign may flip with the last bits of the matrix.
    ahead, behind = (each * np.sign(np.vecdot(vectors, each, axis=0).real) for each in moved)
    assert_allclose(found, (ahead - behind) / 2e-6, atol=1e-7)


def test_pinv_is_smooth_among_matrices_of_one_rank():
    check_on_numpy(lambda a, b: linalg.pinv(a @ b, rtol=1e-9), normal(4, 2), normal(2, 3, seed=1))


@pytest.mark.parametrize(
    "f",
    [
        linalg.cholesky,
        linalg.pinv,
        lambda x: linalg.qr(x[:, :1], mode="complete").Q ** 2,
        lambda x: linalg.eigh(x).eigenvectors ** 2,
        lambda x: linalg.svd(x).Vh ** 2,
    ],
)
def test_third_derivatives(f):
    check_on_numpy(f, np.array([[3.0, 0.5], [0.25, 1.0]]), order=3)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("lower", [False, True])
def test_large_triangles_are_read_alone(lower, dtype):
    a, b = normal(2, 1, 151, 151, dtype=dtype) + 20 * np.eye(151), normal(3, 151, 2, seed=1)
    inside = np.tri(151, dtype=bool) if lower else np.tri(151, dtype=bool).T
    found = linalg.solve_triangular(np.where(inside, a, np.nan), b, lower=lower)
    assert_allclose(found, np.linalg.solve(a * inside, b), atol=1e-14)


def test_a_triangle_is_never_factorized_whole(monkeypatch):
    native, sizes = po.namespace().native.linalg, []
    solve = native.solve
    monkeypatch.setattr(native, "solve", lambda a, b: sizes.append(a.shape) or solve(a, b))
    linalg.solve_triangular(np.eye(256), np.ones((5, 256, 1)))
    assert sizes == [(64, 64)] * 4


def test_results_have_the_standards_fields():
    x = np.eye(2)
    assert linalg.eig(x)._fields == linalg.eigh(x)._fields == ("eigenvalues", "eigenvectors")
    assert linalg.qr(x)._fields == ("Q", "R")
    assert linalg.slogdet(x)._fields == ("sign", "logabsdet")
    assert po.vmap(linalg.svd)(x[None])._fields == ("U", "S", "Vh")


def test_a_function_that_the_library_lacks_is_named(monkeypatch):
    monkeypatch.delattr(po.namespace().native.linalg, "eig")
    with pytest.raises(NotImplementedError, match=r"linalg\.eigvals: .* has no linalg\.eig"):
        linalg.eigvals(np.eye(2))


def test_a_tolerance_leaves_the_precision_alone_and_may_add_to_the_stack():
    x, rtol = np.diag(np.float32([1, 0.25])), np.array([0.1, 0.5])
    expected = np.float32([np.diag([1, 4]), np.diag([1, 0])])
    assert_array_equal(linalg.pinv(x, rtol=rtol), expected, strict=True)
    check_on_numpy(lambda x: linalg.pinv(x, rtol=rtol), x.astype(float), order=1)
