"""A routine that portops cannot see into, with a VJP and no other rule."""

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
from numpy.testing import assert_allclose

import portops as po
from portops.testing import check_grads, check_op

A, B = np.array([[3.0, 1.0], [-1.0, 2.0]]), np.array([1.0, 2.0])


def solver(*, error=1.0, shapes=True, in_ops=False):
    @po.op(primitive=True)
    def solve(xp, a, b, /):
        return scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), b) / np.linalg.inv(a).any()

    back = solve if in_ops else scipy.linalg.solve
    solve.defvjp("b")(lambda g, a: back(a.T, g) * error)
    solve.defvjp("a")(lambda g, a, out: -np.outer(back(a.T, g), out))
    if shapes:
        solve.defshape(lambda b: (b.shape, b.dtype))
    return solve


@pytest.mark.parametrize("in_ops", [False, True])
@pytest.mark.parametrize(
    "transform",
    [
        lambda f: po.jacobian(f, (0, 1)),
        lambda f: po.jacobian(lambda a, b: np.tile(f(a, b), 100), chunk_size=64),
        lambda f: lambda a, b: po.vmap(f, (None, 0))(a, a),
        lambda f: lambda a, b: po.vmap(f, (None, 0))(a, a[:0]),
        lambda f: lambda a, b: po.vmap(po.grad(lambda a, b: f(a, b)[0] ** 2), (None, 0))(a, a),
        lambda f: po.grad(lambda a, b: po.vmap(f, (None, 0))(a, a * b).sum(), (0, 1)),
        lambda f: po.fuse(po.grad(lambda a, b: f(a, b).prod(), (0, 1))),
        lambda f: po.grad(po.fuse(lambda a, b: f(a, b).prod()), (0, 1)),
        lambda f: po.fuse(po.jacobian(f)),
        lambda f: po.grad(lambda a, b: po.fori_loop(0, 2, lambda i, x: f(a, x), b).sum()),
    ],
)
def test_transforms(transform, in_ops):
    found, expected = (transform(f)(A, B) for f in (solver(in_ops=in_ops), po.linalg.solve))
    po.tree.map(lambda x, y: assert_allclose(x, y, atol=1e-14, strict=True), found, expected)


def test_second_derivatives_need_rules_in_ops():
    def hessian(f):
        return po.hessian(lambda a: f(a, B).prod())(A)

    assert_allclose(hessian(solver(in_ops=True)), hessian(po.linalg.solve))
    with pytest.raises(NotImplementedError, match="rules of the op solve call code that takes no"):
        hessian(solver())


def test_an_error_in_a_rule_is_its_own():
    @po.op(primitive=True)
    def broken(xp, x, /):
        return x + 0

    broken.defvjp("x")(lambda g: {}["missing"])
    with pytest.raises(KeyError, match="missing"):
        po.jacobian(broken)(B)


@pytest.mark.parametrize("in_ops", [False, True])
def test_the_checks_take_it(in_ops):
    check_op(solver(in_ops=in_ops), A, B, reference=np.linalg.solve)
    check_grads(lambda a: solver(in_ops=in_ops)(a, B) ** 2, A)
    with pytest.raises(AssertionError, match="VJP for argument b"):
        check_op(solver(error=1.001, in_ops=in_ops), A, B)


def test_the_checks_need_a_vjp():
    with pytest.raises(AssertionError, match="no VJP rule"):
        check_op(po.op(primitive=True)(lambda xp, x: x + 1), B)


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
def test_a_routine_that_fails_on_zeros_is_told_of_defshape():
    with pytest.raises(np.linalg.LinAlgError, match=r"Singular.*on zeros.*solve\.defshape"):
        po.explain(solver(shapes=False), A, B)


def test_a_python_float_is_a_result_like_any_other():
    @po.op(primitive=True)
    def area(xp, a, /):
        return scipy.integrate.quad(np.cos, 0, a)[0]

    area.defvjp("a")(lambda g, a: g * np.cos(a))
    for gradient in (po.grad(area), po.fuse(po.grad(lambda a: area(a) ** 2 / (2 * np.sin(1))))):
        assert_allclose(gradient(np.array(1.0)), np.cos(1))
    assert area(np.float32(1)).dtype == np.float32


@pytest.mark.parametrize("primitive", [False, True])
def test_a_result_that_hides_its_arrays_is_refused(primitive):
    hidden = po.op(primitive=primitive)(lambda xp, x: {"y": x * x})
    hidden.defsymmetric("x")(lambda t: t)
    for transform in (po.vjp, lambda f, x: po.jvp(f, (x,), (x,))):
        with pytest.raises(TypeError, match="dict of arrays"):
            transform(hidden, B)


def test_a_routine_may_reuse_its_buffer():
    buffer = np.zeros(2)
    square = po.op(primitive=True)(lambda xp, x: np.multiply(x, x, out=buffer))
    square.defvjp("x")(lambda g, x: np.multiply(2 * x, g, out=buffer))
    for outer in (lambda f: f, po.fuse):
        assert_allclose(outer(po.vmap(square))(A), A * A)
        assert_allclose(outer(po.jacobian(square))(B), np.diag(2 * B))


def test_a_result_that_is_empty_on_zeros_is_not_trusted():
    positives = po.op(primitive=True)(lambda xp, x: x[x > 0])
    with pytest.raises(TypeError, match=r"depends on the data.*defshape"):
        po.explain(lambda x: np.mean(positives(x)), B)
