"""`fixed_point` and `root`, against closed forms and dense solutions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import portops as po
from portops.testing._targets import to_host

optimize = pytest.importorskip("scipy.optimize")


def derivatives(f, x, count):
    found = []
    for _ in range(count):
        found.append(f(x))
        f = po.grad(f)
    return found


def test_a_square_root_to_fourth_order():
    expected = [2, 1 / 4, -1 / 32, 3 / 256, -15 / 2048]
    for f in (
        lambda a: po.fixed_point(lambda x: (x + a / x) / 2, 1),
        lambda a: po.root(lambda x: x * x - a, 1.0, lambda g, x: optimize.brentq(g, 0, 9)),
    ):
        with po.using_config(jit=False):
            assert_allclose(derivatives(f, 4.0, 5), expected, rtol=1e-10)


@pytest.mark.usefixtures("jit")
def test_scipys_solvers_get_plain_arrays_under_every_transform():
    def solve(f, x):
        assert type(x) is type(f(x)) is np.ndarray
        return optimize.fsolve(f, x, xtol=1e-12)

    def f(a):
        return po.sum(po.root(lambda x: x**3 - a, np.ones(2), solve))

    a = np.array([[8.0, 1.0], [27.0, 8.0]])
    for run in (po.vmap(po.grad(f)), po.fuse(po.vmap(po.grad(f)))):
        assert_allclose(run(a), a ** (-2 / 3) / 3, rtol=1e-10)
    assert_allclose(po.scan(lambda c, row: (c, f(row)), None, a)[1], [3, 5], rtol=1e-10)
    assert_allclose(po.vmap(f)(a[:1]), [3], rtol=1e-10)


def test_a_solver_that_closes_over_traced_values():
    def f(a):
        return po.root(lambda x: x * x - a, 1.0, lambda f, x: po.sqrt(a))

    assert po.grad(f)(4.0) == 0.25
    with pytest.raises(TypeError, match="solve closes over a value that vmap is tracing"):
        po.vmap(f)(np.ones(2))


def test_a_solvers_error_reaches_the_caller():
    with pytest.raises(ValueError, match="must have different signs"):
        po.root(lambda x: x * x + 1, 1.0, lambda f, x: optimize.brentq(f, 0, 1))


@pytest.mark.usefixtures("jit")
def test_containers_and_no_derivative_in_the_first_guess():
    def f(a, guess):
        found = po.fixed_point(
            lambda x: {"v": x["v"] / 2 + x["s"], "s": x["s"] / 2 + a}, {"s": guess, "v": np.ones(2)}
        )
        return po.sum(found["v"])

    assert_allclose(po.grad(f, (0, 1))(1.0, 5.0), [8, 0], rtol=1e-10)


def test_a_start_at_the_solution_still_gives_the_derivative():
    def f(a):
        return po.fixed_point(lambda x: 0.9 * x + a, 10.0, max_steps=1)

    assert_allclose(po.value_and_grad(f)(1.0), [10, 10], rtol=1e-10)
    with pytest.raises(RuntimeError, match="iteration for a derivative did not converge"):
        po.grad(lambda a: po.fixed_point(lambda x: 3 * x - a, 1.0))(2.0)


@pytest.mark.parametrize("scale", [1e-150, 1.0, 1e150])
def test_the_scale_of_a_cotangent_does_not_matter(scale):
    slope = po.grad(lambda a: scale * po.fixed_point(lambda x: x / 2 + a, 0.0))(1.0)
    assert_allclose(slope, 2 * scale, rtol=1e-10)


def test_the_logarithm_of_zero_may_be_a_fixed_point():
    mass = np.array([0.0, 1.0])
    assert_array_equal(po.fixed_point(lambda x: x / 2 + po.log(mass), 0 * mass), [-np.inf, 0])


def linear_system(size, kind):
    rng = np.random.default_rng(size)
    noise = rng.normal(size=(size, size)) / np.sqrt(size)
    matrix = {
        "definite": np.eye(size) + noise / 3,
        "indefinite": np.diag(np.resize([1.0, -1.0], size)) + noise / 4,
        # BiCGSTAB breaks down at once on this.
        "skew": np.kron(np.eye(size // 2), [[0.0, 1.0], [-1.0, 0.0]]) + (noise - noise.T) / 8,
        "complex": np.eye(size) + (noise + 1j * noise.T) / 4,
    }[kind]
    b, weights = rng.normal(size=(2, size)) + (kind == "complex") * 1j * rng.normal(size=(2, size))
    return matrix, *(x if kind == "complex" else x.real.copy() for x in (b, weights))


@pytest.mark.parametrize("size", [6, 300], ids=["by its matrix", "by products"])
@pytest.mark.parametrize("kind", ["definite", "indefinite", "skew", "complex"])
def test_root_of_a_linear_system(kind, size):
    matrix, b, weights = linear_system(size, kind)

    def implicit(a, b):
        return po.root(lambda x: a @ x - b, b, lambda f, x: np.linalg.solve(matrix, -f(0 * x)))

    def results(solve):
        return (
            *po.vjp(solve, matrix, b)[1](weights),
            po.jvp(solve, (matrix, b), (matrix.T, weights))[1],
        )

    for got, wanted in zip(results(implicit), results(po.linalg.solve), strict=True):
        assert_allclose(got, wanted, atol=1e-9)


def test_a_large_root_to_second_order_and_under_vmap(portops_target):
    def by_newton(f, x):
        for _ in range(8):
            x = x - f(x) / (3 * x * x)
        return x

    def total(a):
        return po.sum(po.root(lambda x: x**3 - a, po.ones_like(a), by_newton))

    host, precision = np.linspace(1, 2, 600).reshape(2, 300), portops_target.floats[0]
    a = portops_target.from_host(host, precision)
    curvature = po.vmap(lambda a: po.jvp(po.grad(total), (a,), (a,))[1])(a)
    rtol = 1e-9 if precision == "float64" else 2e-4
    assert_allclose(to_host(curvature), -2 / 9 * host ** (-2 / 3), rtol=rtol)


@pytest.mark.parametrize("size", [2, 300], ids=["by its matrix", "by products"])
def test_a_singular_jacobian_raises(size):
    def total(b):
        return po.sum(po.root(lambda x: np.arange(size) * x - b, b, lambda f, x: x))

    with pytest.raises((RuntimeError, np.linalg.LinAlgError), match=r"[Ss]ingular"):
        po.grad(total)(np.zeros(size))


@pytest.mark.parametrize("size", [2, 140], ids=["by its matrix", "by products"])
def test_complex_equations_that_are_not_holomorphic(size):
    def contraction(z, a):
        return a + po.conj(z) * 0.25j

    def by_iteration(f, z):
        for _ in range(40):
            z = z - f(z)
        return z

    a = np.linspace(1, 2, size) * np.exp(1j * np.arange(size))
    forms = [
        lambda a: (a + 0.25j * po.conj(a)) * 16 / 15,
        lambda a: po.fixed_point(lambda z: contraction(z, a), a),
        lambda a: po.root(lambda z: z - contraction(z, a), a, by_iteration),
    ]
    exact, *others = [(*po.jvp(f, (a,), (a * a,)), *po.vjp(f, a)[1](a * a)) for f in forms]
    for found in others:
        assert_allclose(found, exact, rtol=1e-10)
