"""Matrix functions where they are hard: at ties, near them, without eigenvectors, out of range."""

import subprocess
import sys
from functools import partial

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import portops as po
from conformance.accuracy.matrices import (
    GAPS,
    TRUTH,
    derivatives,
    hermitian,
    nearly_tied,
    random_matrix,
    relative_error,
)
from portops.linalg import (
    expm,
    hermitian_function,
    logm,
    polar,
    solve_sylvester,
    solve_tridiagonal,
    sqrtm,
)

linalg = pytest.importorskip("scipy.linalg")

FUNCTIONS = {
    "expm": (expm, TRUTH["expm"]),
    "logm": (logm, TRUTH["logm"]),
    "sqrtm": (sqrtm, TRUTH["sqrtm"]),
    "polar": (lambda a: polar(a).u, TRUTH["polar"]),
    "hermitian": (partial(hermitian_function, po.log), hermitian(mp.log)),
}
SKEW = np.array([[4.0, 1, 1], [1, 3, 1], [-1, 1, 5]])
JORDAN = 2 * np.eye(3) + np.eye(3, k=1)


@pytest.fixture(autouse=True)
def _without_compiling():
    with po.using_config(jit=False):
        yield


def check_to_second_order(f, truth, a, tolerance):
    first, second, weights = random_matrix(1, 3, *a.shape, dtype=a.dtype).astype(a.dtype)
    wanted = derivatives(truth, a, first, second)
    found = f(a), *po.jvp(lambda a: po.jvp(f, (a,), (first,))[1], (a,), (second,))
    assert max(map(relative_error, found, wanted)) < tolerance

    def slope(a):
        return po.sum(
            po.real(po.conj(po.grad(lambda a: po.sum(po.real(weights * f(a))))(a)) * first)
        )

    value, gradient = po.value_and_grad(slope)(a)
    for number, matrix in zip((value, np.vdot(gradient, second).real), wanted[1:], strict=True):
        terms = (weights * matrix).real
        assert abs(number - terms.sum()) < tolerance * abs(terms).sum()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_ties_and_gaps(name):
    for a in (2 * np.eye(3), *map(nearly_tied, GAPS), nearly_tied(0.0, complex)):
        check_to_second_order(*FUNCTIONS[name], a, 1e-13)
    check_to_second_order(*FUNCTIONS[name], nearly_tied(1e-4).astype(np.float32), 1e-5)


@pytest.mark.parametrize("name", ["expm", "logm", "sqrtm"])
def test_defective_matrices(name):
    for a in (JORDAN, nearly_tied(1e-9, coupling=1.0), nearly_tied(0.0, complex, coupling=1.0)):
        check_to_second_order(*FUNCTIONS[name], a, 1e-13)


def test_sylvester_on_defective_matrices_that_newton_cannot_take():
    a, b, q = nearly_tied(0.0, coupling=1.0), -2 * JORDAN, random_matrix(2, 3, 3)

    def by_kronecker(a):
        system = po.einsum("ik,jl->ijkl", a, np.eye(3)) + np.einsum("ik,lj->ijkl", np.eye(3), b)
        return po.reshape(po.linalg.solve(po.reshape(system, (9, 9)), q.ravel()), (3, 3))

    found, wanted = (
        po.hessian(lambda a, f=f: po.sum(f(a) ** 2))(a)
        for f in (lambda a: solve_sylvester(a, b, q), by_kronecker)
    )
    assert relative_error(found, wanted) < 1e-13


def test_a_stack_may_need_both_methods():
    turn = linalg.expm((np.pi - 1e-4) * np.array([[0, 1.0, 0], [-1, 0, 0], [0, 0, 0]]))
    stack = np.stack([JORDAN, turn, np.diag([1e-20, 1, 4]), np.diag([-2.0, 1, 1]), JORDAN * np.nan])
    roots = sqrtm(stack)
    assert_allclose(roots[:2], [linalg.sqrtm(each) for each in stack[:2]], atol=1e-11)
    assert_allclose(roots[2], np.diag([1e-10, 1, 2]))
    assert np.isnan(roots[3:]).all()


@pytest.mark.parametrize("name", ["logm", "sqrtm", "hermitian"])
def test_a_masked_matrix_may_be_out_of_range(name):
    gradient = po.grad(lambda a: po.sum(FUNCTIONS[name][0](a)[0]))(np.stack([JORDAN, -JORDAN]))
    assert np.isfinite(gradient).all()
    assert not gradient[1].any()


def test_larger_matrices_match_scipy():
    a, b, q = random_matrix(3, 3, 20, 20, dtype=complex)
    assert relative_error(expm(a), linalg.expm(a)) < 1e-13
    assert relative_error(sqrtm(a), linalg.sqrtm(a)) < 1e-12
    assert relative_error(linalg.expm(logm(a)), a) < 1e-12
    assert relative_error(solve_sylvester(a, b, q), linalg.solve_sylvester(a, b, q)) < 1e-11


def test_the_negative_axis_belongs_to_the_upper_half_plane():
    a = -nearly_tied(0.0, complex)
    assert relative_error(sqrtm(a), 1j * linalg.sqrtm(-a)) < 1e-14
    assert relative_error(logm(a), linalg.logm(-a) + 1j * np.pi * np.eye(3)) < 1e-14


def test_roots_of_semidefinite_matrices():
    half = random_matrix(4, 50, 4, 2)
    roots = sqrtm(half @ half.mT)
    assert_allclose(roots @ roots, half @ half.mT, atol=1e-12)


def test_expm_keeps_slow_rates_beside_fast_ones():
    rates = np.array([-1e9, -50, 1e-3])
    assert_allclose(np.diag(expm(np.diag(rates))), np.exp(rates), rtol=1e-13)
    found = expm(np.array([[1, 1e8], [0, -1]]))
    assert_allclose(found, [[np.e, 1e8 * np.sinh(1)], [0, 1 / np.e]], rtol=1e-14)


def test_logm_near_the_identity_and_far_from_it():
    a = np.eye(3) + 1e-10 * random_matrix(5, 3, 3)
    small = a - np.eye(3)
    assert relative_error(logm(a), small - small @ small / 2) < 1e-14
    assert_allclose(logm(np.diag([1e200, 1e240])), np.diag(np.log([1e200, 1e240])), rtol=1e-14)
    assert np.isnan(logm(np.diag([1e-100, 1e100]))).all()


@pytest.mark.parametrize(
    ("f", "truth", "values"),
    [
        (po.log, mp.log, [1e-8, 1.01e-8, 3e-8]),
        (lambda w: po.exp(w) - 1, mp.expm1, [0, 1e-13, 1e-7]),
        (po.sin, mp.sin, [100, 100 + 1e-9, 104]),
        (lambda w: po.abs(w) * w, lambda w: abs(w) * w, [-1e-3, 1, 1]),
        (lambda w: po.exp(1j * w), lambda w: mp.exp(1j * w), [1, 1, 1.1]),
    ],
    ids=["small", "cancelling", "large", "kinked", "complex"],
)
def test_hermitian_function_finds_the_scale_of_its_function(f, truth, values):
    a, (first, second) = np.diag(np.array(values, float)), random_matrix(6, 2, 3, 3)
    _, *wanted = derivatives(hermitian(truth), a, first, second)
    found = po.jvp(
        lambda a: po.jvp(partial(hermitian_function, f), (a,), (first,))[1], (a,), (second,)
    )
    assert max(map(relative_error, found, wanted)) < 1e-11


@pytest.mark.parametrize("power", [0.0, 1.0])
def test_mixed_derivative_where_the_function_is_simpler_than_its_slope(power):
    a, (first, second) = np.diag([0.01, 1, 1]), random_matrix(7, 2, 3, 3)
    _, wanted, _ = derivatives(hermitian(lambda w: w**power * mp.log(w)), a, first, second)

    def slope(p):
        return po.jvp(partial(hermitian_function, lambda w: w**p), (a,), (first,))[1]

    assert relative_error(po.jacobian(slope)(power), wanted) < 1e-13


def test_third_derivatives_at_a_tie():
    a, t = nearly_tied(0.0), random_matrix(8, 3, 3)
    t = t + t.T
    chain = np.kron(np.eye(4), a) + np.kron(np.eye(4, k=1), t)
    for f in (expm, partial(hermitian_function, po.exp)):
        third = po.grad(po.grad(po.grad(lambda s, f=f: f(a + s * t)[0, 1])))(0.0)
        assert_allclose(third, 6 * linalg.expm(chain)[0, 10], rtol=1e-12)


def test_hermitian_function_refuses_a_bad_function():
    with pytest.raises(TypeError, match="must be a function"):
        hermitian_function(np.eye(2), po.exp)
    with pytest.raises(ValueError, match="each element"):
        hermitian_function(po.sum, np.eye(2))


@pytest.mark.parametrize(
    "f",
    [
        *(po.softmax, po.sort, po.flip, po.logcumsumexp),
        *(po.cumulative_max, po.cumulative_prod, po.cumulative_sum),
        lambda w: w / po.sum(w),
        lambda w: po.maximum(w, po.max(w) / 2),
        lambda w: w * w[::-1],
    ],
)
def test_hermitian_function_refuses_to_combine_eigenvalues(f):
    for _ in range(2):
        with pytest.raises(ValueError, match="each eigenvalue alone"):
            hermitian_function(f, np.diag([1.0, 2, 4]))


def test_hermitian_function_checks_the_same_code_again():
    def through(inner):
        return hermitian_function(lambda w: w * inner(w), np.diag([1.0, 2, 4]))

    assert_allclose(through(lambda w: w), np.diag([1.0, 4, 16]))
    with pytest.raises(ValueError, match="each eigenvalue alone"):
        through(po.flip)  # on one eigenvalue, this does nothing


@pytest.mark.parametrize("count", [1009, 2018])
def test_hermitian_function_checks_a_stack_of_any_length(count):
    a = np.tile(np.diag([1.0, 2]), (count, 1, 1))
    assert_allclose(hermitian_function(po.square, a), a @ a)
    with pytest.raises(ValueError, match="each eigenvalue alone"):
        hermitian_function(lambda w: w / po.sum(w, axis=-1, keepdims=True), a)


def test_hermitian_function_may_reorder_an_axis_of_its_own():
    def larger(w):
        return po.cumulative_max(po.stack([w, 2 * w])[::-1], axis=0)[1]

    assert_allclose(hermitian_function(larger, np.diag([-1.0, 2])), np.diag([-1.0, 4]))


def test_matrix_functions_load_on_first_use():
    code = """import sys, portops as po
po.linalg.inv, po.namespace().linalg.solve
assert not [name for name in sys.modules if name.startswith("portops._ops.linalg")]
assert "expm" in dir(po.linalg) and "expm" in dir(po.namespace().linalg)
assert po.namespace().linalg.sqrtm is po.linalg.sqrtm
assert not hasattr(po.linalg, "einsum")
from portops.linalg import *
assert hermitian_function is po.namespace().linalg.hermitian_function"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_hermitian_function_may_sum_over_an_axis_of_its_own():
    found = hermitian_function(
        lambda w: po.sum(po.stack([w, w * w], axis=-1), axis=-1), SKEW @ SKEW.T
    )
    assert_allclose(found, SKEW @ SKEW.T @ (np.eye(3) + SKEW @ SKEW.T))


@pytest.mark.parametrize("name", ["expm", "logm", "sqrtm"])
@pytest.mark.parametrize(("dtype", "step"), [(float, 1e5), (np.float32, 1e4), (complex, 1e-5)])
@pytest.mark.parametrize(
    "a", [SKEW, np.triu(SKEW), np.tril(np.triu(SKEW), 1), SKEW * (1 - np.eye(3, k=2))]
)
def test_units_cost_no_digits(name, dtype, step, a):
    f, ratios = FUNCTIONS[name][0], np.divide.outer(*[step ** np.arange(3)] * 2)
    direction, tolerance = random_matrix(0, 3, 3), 200 * np.finfo(dtype).eps
    found = po.jvp(f, ((a / ratios).astype(dtype),), ((direction / ratios).astype(dtype),))
    for ours, true in zip(found, derivatives(TRUTH[name], a, direction, direction.T), strict=False):
        assert relative_error(ours * ratios, true) < tolerance


def test_units_cost_sylvester_no_digits():
    left, right = 1e6 ** np.arange(3.0), 1e-5 ** np.arange(3.0)
    q = random_matrix(0, 3, 3)
    scaled = [
        x * np.divide.outer(*d)
        for x, *d in [(SKEW, left, left), (SKEW.T, right, right), (q, left, right)]
    ]
    found = solve_sylvester(*scaled) / np.divide.outer(left, right)
    assert_allclose(found, linalg.solve_sylvester(SKEW, SKEW.T, q), rtol=1e-12)


def test_only_rounding_counts_as_rounding():
    for n in (2, 3, 5):
        assert np.isnan(logm(np.ones((n, n)))).all()
    assert np.isnan(sqrtm(np.diag(np.float32([1e6, -0.1])))).all()
    assert_allclose(sqrtm(np.diag([1, -1e-20 - 1e-20j])), np.diag(np.sqrt([1, -1e-20 - 1e-20j])))


@pytest.mark.parametrize("lstsq", [po.linalg.lstsq, po.fuse(lambda a, b: np.linalg.lstsq(a, b)[0])])
def test_a_tall_float32_fit_keeps_its_columns(lstsq):
    x = np.linspace(0, 400, 100_000, dtype=np.float32)
    assert_allclose(lstsq(np.stack([np.ones_like(x), x], 1), 3 + 2 * x), [3, 2], rtol=1e-3)


def test_tridiagonal_pivots():
    lower, diagonal, upper, b = random_matrix(9, 4, 200)
    diagonal[::3] = 0
    wanted = linalg.solve_banded((1, 1), np.stack([upper, diagonal, lower]), b)
    assert relative_error(solve_tridiagonal(lower[:-1], diagonal, upper[1:], b), wanted) < 1e-12
