"""Derivatives that the plain chain rule, or plain arithmetic, would get finite and wrong."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import portops as po
from portops import linalg


def batched(f):
    return lambda *args: po.vmap(f)(*[np.stack([x, x]) for x in args])[1]


def by_forward_mode(f):
    def gradient(x):
        steps = np.eye(x.size, dtype=x.dtype).reshape(-1, *x.shape)
        return po.reshape(po.vmap(lambda t: po.jvp(f, (x,), (t,))[1])(steps), x.shape)

    return gradient


GRADIENTS = {
    "plain": po.grad,
    "forward": by_forward_mode,
    "batched": lambda f: batched(po.grad(f)),
    "fused outside": lambda f: po.fuse(po.grad(f)),
    "fused inside": lambda f: po.grad(po.fuse(f)),
}
every_way = pytest.mark.parametrize("grad", GRADIENTS.values(), ids=GRADIENTS)


@pytest.fixture
def uncompiled():
    """Trace fused functions, but spend no time on kernels."""
    with po.using_config(jit=False):
        yield


def assert_right_or_nan(found, expected, **tolerances):
    assert not np.isinf(found).any()
    assert_allclose(np.where(np.isnan(found), expected, found), expected, **tolerances)


U = np.array([1.0, 2, 3])
SPLIT = 2 * np.eye(3) + np.outer(U, U)  # rounding splits its eigenvalues 2, 2 and 16
WEIGHTS = np.array([[1.0, 4, -2], [0, -3, 1], [5, 2, 2]])


@every_way
@pytest.mark.usefixtures("uncompiled")
class TestRepeatedValues:
    @pytest.mark.parametrize("x", [np.eye(3), np.diag([1.0, 1, 3]), SPLIT, SPLIT.astype("f")])
    def test_a_matrix_logarithm_is_nan(self, grad, x):
        def by_columns(x):
            w, v = linalg.eigh(x)
            return ((v * po.log(w)) @ v.T)[0, 1]

        def by_diagonal(x):
            w, v = np.linalg.eigh(x)
            return (v @ np.diag(np.log(w)) @ v.T)[0, 1]

        def by_svd(x):
            u, s, vh = linalg.svd(x)
            return (u @ (po.log(s)[:, None] * vh))[0, 1]

        for f in (by_columns, by_diagonal, by_svd):
            assert np.isnan(grad(f)(x)[1, 0])

    @pytest.mark.parametrize("x", [np.eye(3), SPLIT])
    def test_a_function_of_the_values_is_right(self, grad, x):
        for values in (lambda x: linalg.eigh(x)[0], lambda x: linalg.svd(x)[1], linalg.eigvals):
            found = grad(lambda x, values=values: po.real(po.sum(po.log(values(x)))))(x)
            assert_allclose(found, np.linalg.inv(x), atol=1e-14)

    def test_a_simple_vector_beside_all_the_values_is_right(self, grad):
        def f(x):
            w, v = linalg.eigh(x)
            return po.sum(po.log(w)) + (v[:, -1] @ U) ** 2

        expected = np.diag([1, 1, 1 / 3]) + np.array([[0, 0, 1.5], [0, 0, 3], [1.5, 3, 0]])
        assert_allclose(grad(f)(np.diag([1.0, 1, 3])), expected)

    def test_values_that_are_cut_off_do_not_count(self, grad):
        def positive_part(x):
            w, v = linalg.eigh(x)
            return po.sum((v * po.relu(w)) @ v.T)

        expected = [[0, 0, 0.75], [0, 0, 0.75], [0.75, 0.75, 1]]
        assert_allclose(grad(positive_part)(np.diag([-1.0, -1, 3])), expected)

    def test_tiny_values_that_are_exact_do_not_tie(self, grad):
        def entry(x):
            w, v = linalg.eigh(x)
            return ((v * w) @ v.T)[0, 1]

        assert_allclose(grad(entry)(np.diag([1e-20, 2e-20, 1]))[0, 1], 0.5)

    @pytest.mark.parametrize("x", [np.eye(3), SPLIT])
    @pytest.mark.parametrize("values", [linalg.eigvalsh, linalg.svdvals])
    def test_second_derivatives_of_the_values_are_nan(self, grad, x, values):
        slope = po.grad(lambda x: po.sum(po.log(values(x)) ** 2))
        assert np.isnan(grad(lambda x: slope(x)[0, 1])(x)[0, 1])

    @pytest.mark.parametrize("x", [[[3.0, 5], [0, 3]], [[1.0, 4], [-1, 5]]])
    def test_a_jordan_block_is_nan(self, grad, x):
        assert np.isnan(grad(lambda x: po.real(po.sum(linalg.eigvals(x) ** 2)))(np.array(x))).any()

    def test_an_eigenvalue_beside_a_jordan_block_is_right(self, grad):
        x = np.array([[3.0, 5, 0], [0, 3, 0], [0, 0, 7]])
        found = grad(lambda x: po.max(po.real(linalg.eigvals(x))))(x)
        assert_allclose(found, np.diag([0, 0, 1]), atol=1e-14)

    def test_units_do_not_make_eigenvalues_tie(self, grad):
        x = np.array([[1, 1e9], [2e-9, 2]])
        found = grad(lambda x: po.real(po.sum(linalg.eigvals(x) ** 2)))(x)
        assert_allclose(found, 2 * x.T)

    @pytest.mark.parametrize("column", [0 * U, 0.1 * U])
    @pytest.mark.parametrize("order", [[0, 1], [1, 0], [0, 1, 2], [1, 2, 0]])
    def test_a_dependent_column_in_qr(self, grad, column, order):
        x, weights = np.stack([U, column, [1, 0, -4]], 1)[:, order], WEIGHTS[:, order]
        found = grad(lambda x: po.sum(weights * po.matmul(*linalg.qr(x))))(x)
        assert_right_or_nan(found, weights, atol=1e-12)

    def test_qr_is_right_where_nothing_is_left_open(self, grad):
        x = np.stack([U, [1, 0, -4], 0 * U], 1)
        assert_allclose(grad(lambda x: linalg.qr(x[:, ::2]).R[0, 0] ** 2)(x), 2 * x * [1, 0, 0])
        found = grad(lambda x: po.sum(WEIGHTS * po.matmul(*linalg.qr(x))))(x)
        assert_allclose(found, WEIGHTS, atol=1e-13)

    @pytest.mark.parametrize("x", [np.outer(U, [0.3, 0.7]), np.outer(U, [1, 0])])
    def test_a_zero_singular_value(self, grad, x):
        def rebuilt(x):
            u, s, vh = linalg.svd(x, full_matrices=False)
            return po.sum(WEIGHTS[:, :2] * ((u * s) @ vh))

        assert_right_or_nan(grad(rebuilt)(x), WEIGHTS[:, :2], atol=1e-12)
        assert np.isnan(grad(lambda x: linalg.svd(x).U[:, 1] @ WEIGHTS[0])(x)).any()


@pytest.mark.parametrize("transform", [po.grad, lambda f: lambda x: po.jvp(f, (x,), (WEIGHTS,))])
def test_debug_points_to_the_matrix_functions(transform):
    def f(x):
        w, v = linalg.eigh(x)
        return po.sum(WEIGHTS * ((v * po.log(w)) @ v.T))

    for x in (SPLIT, np.eye(3)):
        with po.using_config(debug=True), pytest.raises(FloatingPointError, match="logm"):
            transform(f)(x)


U4 = np.array([1.0, -2, 3, 4])
SQUARES = {
    "abs": lambda x: po.sum(po.abs(x) ** 2),
    "square": lambda x: po.sum(po.square(abs(x))),
    "numpy abs": lambda x: np.sum(np.power(np.abs(x), 2.0)),
    "numpy norm": lambda x: np.linalg.norm(x) ** 2,
    "frobenius": lambda x: np.square(np.linalg.norm(x.reshape(2, 2))),
    "rows": lambda x: po.sum(linalg.vector_norm(x.reshape(2, 2), axis=1) ** 2),
    "product": lambda x: (size := linalg.vector_norm(x)) * size,
    "hypot": lambda x: po.sum(po.hypot(x[:2], x[2:]) ** 2),
    "indexed": lambda x: po.sum(abs(x)[:2] ** 2 + abs(x)[np.array([3, 2])] ** 2),
    "mapped": lambda x: po.sum(po.vmap(linalg.vector_norm)(x.reshape(2, 2)) ** 2),
    "spectrum": lambda x: np.mean(np.abs(np.fft.fft(x)) ** 2),
    "complex norm": lambda x: np.linalg.norm(np.fft.fft(x)) ** 2 / 4,
    "std": lambda x: 4 * (po.std(x) ** 2 + po.mean(x) ** 2),
    "scaled": lambda x: 4 * (linalg.vector_norm(x) / 2.0) ** 2,
    "weighted": lambda x: po.sum(po.square(U4 * abs(x) / 3) * 9 / U4**2),
    "scaled and moved": lambda x: po.sum((abs(x) * 2)[::-1, None] ** 2) / 4,
    "half of a product": lambda x: 2 * po.sum(0.5 * abs(x) * abs(x)),
    "two norms": lambda x: linalg.vector_norm(x) * linalg.vector_norm(x),
}


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("f", SQUARES.values(), ids=SQUARES)
def test_a_squared_magnitude_is_smooth(f):
    hessians = [
        po.hessian(f),
        po.fuse(po.hessian(f)),
        po.hessian(po.fuse(f)),
        batched(po.hessian(f)),
        lambda x: [po.jvp(by_forward_mode(f), (x,), (t,))[1] for t in np.eye(4)],
    ]
    for x in (np.zeros(4), np.array([0.0, 0, -3, 1])):
        assert_allclose(po.grad(f)(x), 2 * x, atol=1e-14)
        for hessian in hessians:
            assert_allclose(hessian(x), 2 * np.eye(4), atol=1e-14)


def test_a_radial_kernel_is_smooth_in_its_point_and_its_scale():
    def kernel(p):
        return po.exp(-((linalg.vector_norm(p[:2]) / p[2]) ** 2))

    assert_allclose(po.hessian(kernel)(np.array([0, 0, 2.0])), np.diag([-0.5, -0.5, 0]))


def test_a_multiple_may_be_squared_where_the_magnitude_may_not():
    found = po.value_and_grad(lambda x: (abs(x) / 1e200) ** 2)(-3e200)
    assert_allclose(found, (9, -6e-200))


def test_a_fused_exponent_may_change_to_and_from_two():
    curvature = po.fuse(lambda x, p: po.hvp(lambda x: po.sum(abs(x) ** p))(x, po.ones_like(x)))
    for p, expected in ((3.0, [0, 12]), (2.0, [2, 2]), (4.0, [0, 48])):
        assert_allclose(curvature(np.array([0.0, -2]), p), expected)


def test_a_magnitude_that_was_written_to_or_stopped_is_not_rewritten():
    def f(x):
        size = abs(x)
        size[0] = 5
        return po.sum(size**2 + po.stop_gradient(abs(x)) ** 2)

    assert_array_equal(po.grad(f)(U), [0, 4, 6])


def exact_det(rows):
    if not rows:
        return 1
    minors = ([row[:j] + row[j + 1 :] for row in rows[1:]] for j in range(len(rows)))
    return sum((-1) ** j * rows[0][j] * exact_det(minor) for j, minor in enumerate(minors))


def exact_det_hessian(x):
    n, hessian = len(x), np.zeros(x.shape * 2)
    for (i, k), (j, m) in itertools.product(itertools.permutations(range(n), 2), repeat=2):
        minor = np.delete(np.delete(x, [i, k], 0), [j, m], 1)
        sign = (-1) ** (i + j + k + m + (i > k) + (j > m))
        hessian[i, j, k, m] = sign * exact_det([list(map(Fraction, row)) for row in minor.tolist()])
    return hessian


BANDED = np.array([[2.0, 1, 0, 1], [1, 3, 1, 0], [0, 1, 4, 1], [1, 0, 2, 5]])
SINGULAR = np.array([[2.0, 1, 0, 1], [1, 3, 1, 0], [0, 1, 4, 1], [3, 4, 1, 1]])


@pytest.mark.parametrize("x", [BANDED, SINGULAR, np.triu(BANDED)])
@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        ([1, 1, 1, 1], [1, 1, 1, 1e12]),
        ([1, 1e-12, 1, 1], [1, 1, 1, 1]),
        ([1, 1, 1, 1], [1e-9, 1, 1e-18, 1e9]),
        ([1e8, 1, 1e-7, 1e3], [1e-9, 1e10, 1, 1e-3]),
    ],
)
def test_the_hessian_of_det_has_no_units(x, rows, columns):
    units = np.outer(rows, columns)
    natural = np.prod(rows) * np.prod(columns) / np.multiply.outer(units, units)
    expected = exact_det_hessian(x)
    assert_allclose(po.hessian(linalg.det)(x * units) / natural, expected, atol=1e-12)
    # A step need not have the same units.
    found = po.hvp(linalg.det)(x * units, np.ones((4, 4)))
    possible = exact_det_hessian(np.vander([1.0, 2, 3, 5])) != 0
    bound = 1e-12 * np.sum(natural * possible, axis=(2, 3))
    assert (abs(found - np.sum(expected * natural, axis=(2, 3))) <= bound).all()


@pytest.mark.parametrize("way", ["plain", "batched", "fused outside"])
@pytest.mark.parametrize("shape", [(2,), (2, 3), (6, 6)])
def test_long_float32_products_keep_their_digits(way, shape):
    count = 400_003
    data = np.full((count, shape[0]), 0.7, np.float32)
    data[::2, 0] = 0
    with po.using_config(jit=way != "plain"):
        found = GRADIENTS[way](lambda w: po.mean(data @ w))(np.ones(shape, np.float32))
    assert_allclose(found.reshape(shape[0], -1).sum(1), data.mean(0, dtype=float), rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("shapes", [((), ()), ((2,), ()), ((), (3,)), ((2, 1, 2), (3,))])
def test_long_products_have_the_shapes_of_short_ones(shapes, dtype):
    rng = np.random.default_rng(0)
    a, b = rng.random((*shapes[0], 40_001)), rng.random((40_001, *shapes[1]))
    assert_allclose(
        po.matmul(a.astype(dtype), b.astype(dtype)), (a @ b).astype(dtype), 1e-6, strict=True
    )


def slope_of(f, z):
    return po.jvp(f, (z,), (np.ones_like(z),))[1]


def test_asinh_has_the_slope_of_its_side_of_the_cuts():
    z = np.array([complex(real, imag) for real in (0.0, -0.0) for imag in (3, -3)])
    beside = z + np.copysign(1e-200, z.real)
    assert_allclose(slope_of(po.asinh, z), 1 / np.cosh(np.arcsinh(beside)), atol=1e-15)


@pytest.mark.parametrize("f", [po.tan, po.atan, po.asinh])
def test_slopes_vanish_at_complex_infinity(f):
    z = np.array([complex(3, np.inf), complex(np.inf, np.inf), complex(-0.0, -np.inf)])
    assert_array_equal(slope_of(f, z), 0)
    assert_array_equal(slope_of(lambda z: slope_of(f, z), z), 0)


@pytest.mark.parametrize("transform", [lambda f: f, po.fuse])
def test_an_infinite_slope_in_the_imaginary_part_leaves_the_real_one(transform):
    found = transform(po.grad(lambda z: po.sum(po.sqrt(po.imag(z)))))(np.array([1 + 0j, 4j]))
    assert_array_equal([found.real, found.imag], [[0, 0], [np.inf, 0.25]])


def test_the_gradient_of_a_filter_over_a_long_float32_signal_keeps_its_digits():
    signal = np.ones(1_000_003, np.float32)
    found = po.grad(lambda w: np.mean(np.convolve(signal, w, "valid")))(np.ones(3, np.float32))
    assert_allclose(found, 1, rtol=1e-5)
