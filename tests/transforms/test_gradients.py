"""`grad` and its kin: their arguments, their results and their conventions."""

from dataclasses import dataclass
from typing import NamedTuple

import array_api_strict as strict
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import portops as po

X = np.array([1.0, 2.0, 4.0])
Z = np.array([1 + 2j, -3 + 0.5j])


class Layer(NamedTuple):
    weight: object
    bias: object


@dataclass
class Model:
    layers: list
    extra: dict


def test_nested_containers():
    def f(model):
        (layer,) = model.layers
        return po.sum(layer.weight**2) * model.extra["scale"]

    gradient = po.grad(f)(Model([Layer(X, None)], {"scale": 3.0, "unused": X}))
    assert_array_equal(gradient.layers[0].weight, 6 * X)
    assert gradient.layers[0].bias is None
    assert gradient.extra["scale"] == 21
    assert_array_equal(gradient.extra["unused"], np.zeros(3), strict=True)


def test_argnums_keywords_and_aux():
    def f(a, b, *, power):
        return a * b**power, {"sum": a + b, "label": "kept"}

    assert po.grad(f, -1, has_aux=True)(2.0, 3.0, power=2) == (12, {"sum": 5, "label": "kept"})
    (value, aux), gradients = po.value_and_grad(f, (1, 0), True)(2.0, 3.0, power=2)
    assert (value, gradients, type(aux["sum"])) == (18, (12, 9), np.ndarray)


def test_aux_is_differentiable_from_outside():
    inner = po.grad(lambda x: (x, x**3), has_aux=True)
    assert po.grad(lambda x: inner(x)[1])(2.0) == 12


def test_arguments_that_hold_no_numbers_are_passed_on():
    def f(x, log, axis, *, labels):
        log.append({axis: labels[labels != "a"][0]})
        return po.sum(x, axis=axis)

    log = []
    po.grad(f)(X, log, np.int64(0), labels=np.array(["a", "b"]))
    assert log == [{0: "b"}]


def test_a_number_takes_the_precision_and_the_device_of_its_neighbours():
    x = strict.ones(2, dtype=strict.float32, device=strict.Device("no_float64"))
    gradient = po.grad(lambda scale, x: po.sum(scale * x))(3.0, x)
    assert (float(gradient), gradient.dtype, gradient.device) == (2, x.dtype, x.device)


@pytest.mark.parametrize("xp", [np, strict])
def test_gradients_are_the_callers_to_overwrite(xp):
    x, seed = xp.zeros(3), xp.ones(3)
    first, second = po.grad(lambda a, b: po.sum(a + b), (0, 1))(x, x)
    (third,) = po.vjp(lambda a: po.reshape(a, (3,)), x)[1](seed)
    first[0] = third[1] = 5.0
    assert_array_equal([first, second, third, seed], [[5, 1, 1], [1, 1, 1], [1, 5, 1], [1, 1, 1]])


def test_a_constant_function_has_gradient_zero():
    assert_array_equal(po.grad(lambda x: 1.0)(X), np.zeros(3), strict=True)
    assert po.jvp(lambda x: 1.0, (X,), (X,)) == (1, 0)
    assert_array_equal(po.hessian(lambda x: 1.0)(X), np.zeros((3, 3)), strict=True)
    assert_array_equal(po.hessian(po.sum)(X), np.zeros((3, 3)), strict=True)


def test_a_pullback_may_be_called_again():
    out, pullback = po.vjp(lambda x: {"square": x * x, "index": po.argmax(x)}, X)
    assert out["index"] == 2
    for seed in (X, 2 * X):
        assert_array_equal(pullback({"square": seed, "index": None})[0], 2 * X * seed)


def test_a_pullback_holds_arrays_by_reference():
    x = X.copy()
    _, pullback = po.vjp(po.square, x)
    x[...] = 0
    assert_array_equal(pullback(X)[0], np.zeros(3))


def test_stop_gradient_acts_on_every_transform_and_leaf():
    def f(x):
        return x * x * po.stop_gradient({"x": x, "n": 1})["x"]

    assert po.grad(po.grad(f))(3.0) == 6
    assert po.jvp(po.grad(f), (3.0,), (1.0,)) == (18, 6)


BAD_CALLS = [
    (lambda: po.grad(po.sum)(np.arange(3)), TypeError, "grad: .*int64"),
    (lambda: po.grad(po.square)(3), TypeError, "grad: .*x is 3"),
    (lambda: po.grad(po.sum)(np.ma.array(X)), TypeError, "MaskedArray"),
    (lambda: po.grad(po.sum)(np.array(["a"])), TypeError, "grad: .*U1"),
    (lambda: po.grad(po.exp)(X), ValueError, r"scalar, got shape \(3,\)"),
    (lambda: po.grad(po.sum)(Z), TypeError, "real float, got complex128"),
    (lambda: po.grad(po.argmax)(X), TypeError, "real float, got int64"),
    (lambda: po.grad(lambda x: None)(X), TypeError, "real float, got None"),
    (lambda: po.grad(lambda x: (x, x))(1.0), TypeError, "has_aux"),
    (lambda: po.grad(po.sum, has_aux=True)(X), TypeError, r"\(value, aux\)"),
    (lambda: po.grad(po.sum, 1)(X), ValueError, "argnums is 1"),
    (lambda: po.grad(po.sum, (0, -1))(X), ValueError, "repeats"),
    (lambda: po.grad(po.sum, "x")(X), TypeError, "argnums"),
    (lambda: po.jvp(po.exp, X, X), TypeError, "must be tuples"),
    (lambda: po.jvp(po.exp, (X,), (X, X)), ValueError, "tangents does not match"),
    (lambda: po.jvp(po.exp, (X,), (X[:1],)), ValueError, r"shape \(1,\), but needs \(3,\)"),
    (lambda: po.vjp(po.exp, X)[1](X[:1]), ValueError, r"shape \(1,\), but needs \(3,\)"),
    (lambda: po.vjp(po.exp, X)[1](X * 1j), TypeError, "cotangent has dtype complex128"),
    (lambda: po.vjp(po.exp, X)[1](strict.ones(3)), TypeError, "array_api_strict"),
    (lambda: po.jacobian(po.argsort)(X), TypeError, "jacobian: .*the result.*int64"),
    (lambda: po.jacobian(po.exp)(Z), TypeError, "vjp or jvp"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_complex_gradients_point_uphill():
    assert_allclose(po.grad(lambda z: po.sum(po.abs(z) ** 2))(Z), 2 * Z)
    assert_allclose(po.grad(lambda z: po.sum(po.real(z * z)))(Z), 2 * Z.conj())
    assert_allclose(po.grad(lambda z: po.sum(po.imag(z)))(Z), [1j, 1j])
    assert_allclose(po.grad(lambda x: po.real(po.exp(1j * x)))(0.5), -np.sin(0.5))
    assert_allclose(po.hvp(lambda z: po.sum(po.abs(z) ** 2))(Z, 1j * Z), 2j * Z)


def test_a_complex_pullback_is_the_adjoint_of_the_jvp():
    def f(z):
        return po.exp(z) * po.conj(z) + po.abs(z)

    tangent, cotangent = np.array([2 - 1j, 1j]), np.array([1 + 1j, 0.5 - 2j])
    pushed, (pulled,) = po.jvp(f, (Z,), (tangent,))[1], po.vjp(f, Z)[1](cotangent)
    assert_allclose(np.vdot(cotangent, pushed).real, np.vdot(pulled, tangent).real)


def test_zero_wins_over_an_unused_branch():
    def f(x):
        return po.sum(po.where(x > 0, po.sqrt(x) + po.log(x) / x, 0))

    x = np.array([-1.0, 0.0, 1.0])
    assert_array_equal(po.grad(f)(x), [0, 0, 1.5])
    assert po.jvp(f, (x,), (np.ones(3),))[1] == 1.5
    assert_array_equal(po.hessian(f)(x), np.diag([0, 0, -3.25]))
    assert_array_equal(po.jvp(po.sqrt, (np.zeros(2),), (np.array([0.0, 1.0]),))[1], [0, np.inf])


def test_hessians_are_right_where_the_cotangent_is_zero():
    def residual(x):
        return po.sum((po.sqrt(x) - np.sqrt(X)) ** 2)

    assert_array_equal(po.grad(residual)(X), np.zeros(3))
    assert_allclose(po.hessian(residual)(X), np.diag(0.5 / X))
    assert_allclose(po.hvp(residual)(X, np.ones(3)), 0.5 / X)


@pytest.mark.parametrize("rows", [2, 100_000])
def test_jacobians_wide_and_tall(rows):
    t = np.linspace(0, 1, rows).reshape(2, -1)

    def f(p, calls):
        calls.append(1)
        return p["a"][0] * po.exp(p["a"][1] * t) + p["b"], [p["b"] ** 2, None]

    calls = []
    curve, (square, nothing) = po.jacobian(f)({"a": X, "b": 3.0}, calls)
    assert_allclose(
        curve["a"], np.stack([np.exp(2 * t), t * np.exp(2 * t), 0 * t], -1), strict=True
    )
    assert_array_equal(curve["b"], np.ones_like(t), strict=True)
    assert_array_equal(square["a"], np.zeros(3), strict=True)
    assert (square["b"], nothing, calls) == (6, None, [1])


def test_jacobians_with_one_side_complex():
    assert_allclose(po.jacobian(lambda x: po.exp(1j * x))(X), np.diag(1j * np.exp(1j * X)))
    assert_allclose(po.jacobian(lambda z: po.abs(z) ** 2)(Z), np.diag(2 * Z))


def test_an_empty_jacobian():
    assert po.jacobian(lambda x: x[:0])(X).shape == (0, 3)
    assert po.hessian(lambda x: po.sum(x * x))(X[:0]).shape == (0, 0)


def test_hessian_blocks_and_aux():
    def f(x, s):
        return s**2 * po.sum(x[x > 1.5] ** 3), s

    ((xx, xs), (sx, ss)), aux = po.hessian(f, (0, 1), has_aux=True)(X, 2.0)
    assert_array_equal(xx, np.diag([0, 48, 96]))
    assert_array_equal([xs, sx], [[0, 48, 192]] * 2)
    assert (ss, aux) == (144, 2)


def test_hvp_takes_what_scipy_passes():
    product = po.hvp(lambda x, scale: scale * po.sum(x**3))
    assert_array_equal(product(X, np.array([1, 0, 2], np.int8), 2.0), [12, 0, 96])
