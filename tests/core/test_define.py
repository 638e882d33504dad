"""Defining ops: rules, their names, what they retain, and what goes wrong."""

import inspect
import pickle
import weakref

import array_api_strict
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import portops as po

X = np.array([1.0, 2.0, 4.0])


def product_op():
    @po.op
    def product(xp, a, b, /, *, factor=1.0):
        """Multiply."""
        return factor * a * b

    return product


@po.elementwise
def cube(xp, x, /):
    return x * x * x


cube.defpartials(x=lambda x: 3 * x * x)


def test_xp_is_hidden_from_the_signature():
    product = product_op()
    assert str(inspect.signature(product)) == "(a, b, /, *, factor=1.0)"
    assert (product.__name__, product.__doc__) == ("product", "Multiply.")


def test_partials_give_both_modes_to_any_order():
    assert_array_equal(cube.vjp(X)[1](np.ones(3))[0], 3 * X**2)
    assert_array_equal(cube.jvp((X,), (X,))[1], 3 * X**3)
    assert po.grad(po.grad(po.grad(cube)))(5.0) == 6


def test_the_rule_is_used_and_not_the_forward():
    @po.elementwise
    def straight_through(xp, x, /):
        return xp.round(x)

    straight_through.defpartials(x=lambda: 1)
    assert po.grad(straight_through)(0.3) == 1


def test_the_engine_undoes_broadcasting_and_casts():
    product = product_op()
    product.defvjp("a")(lambda g, b, factor: factor * g * b)
    product.defvjp("b")(lambda g, a, factor: factor * g * a)
    a, b = np.ones((2, 1), np.float32), X
    in_a, in_b = product.vjp(a, b, factor=2.0)[1](np.ones((2, 3)))
    assert_array_equal(in_a, np.full((2, 1), 14, np.float32), strict=True)
    assert_array_equal(in_b, np.full(3, 4.0), strict=True)


def test_a_pullback_has_none_for_what_is_not_an_array():
    in_p, in_x, in_y = po.linear_interpolate.vjp(0.25, X, 1.0)[1](np.ones(3))
    assert (in_p, in_y) == (None, None)
    assert_array_equal(in_x, [0.25] * 3)


def test_a_reduction_sees_sorted_axes_and_kept_dimensions():
    seen = []

    @po.reduction
    def energy(xp, x, /, axis=None, *, keepdims=False):
        seen.append((axis, keepdims))
        return xp.sum(x * x, axis=axis, keepdims=keepdims)

    energy.defpartials(x=lambda x: 2 * x)
    x = np.arange(24.0).reshape(2, 3, 4)
    value, tangent = energy.jvp((x,), (np.ones_like(x),), axis=(-1, 0))
    assert seen == [((0, 2), True)]
    assert_array_equal(value, (x * x).sum((0, 2)), strict=True)
    assert_array_equal(tangent, 2 * x.sum((0, 2)), strict=True)
    assert_array_equal(energy.vjp(x, (-1, 0))[1](X)[0], 2 * x * X[:, None])


def test_a_linear_op_is_its_own_jvp():
    @po.linear_op
    def shift(xp, x, /, by):
        return xp.roll(x, by)

    shift.deftranspose("x")(lambda g, by: shift(g, -by))
    assert_array_equal(shift.jvp((X,), (2 * X,), by=1)[1], [8, 2, 4])
    assert_array_equal(shift.vjp(X, 1)[1](X)[0], [2, 4, 1])


def test_several_results():
    @po.op
    def sincos(xp, x, /):
        return xp.sin(x), xp.cos(x)

    sincos.defvjp("x")(lambda g, out: g[0] * out[1] - g[1] * out[0])
    sincos.defjvp("x")(lambda t, out: (t * out[1], -t * out[0]))
    assert_allclose(po.grad(lambda x: sincos(x)[1])(1.0), -np.sin(1))
    assert_allclose(sincos.jvp((X,), (X,))[1], (X * np.cos(X), -X * np.sin(X)))
    assert_allclose(po.vmap(po.grad(po.grad(lambda x: sincos(x)[0])))(X), -np.sin(X))


def test_sixteen_bits_are_computed_wide_and_rounded_once():
    @po.elementwise
    def there_and_back(xp, x, /):
        return x * x / x

    assert_array_equal(there_and_back(np.float16([300])), np.float16([300]), strict=True)


def test_a_misspelt_name_fails_at_definition():
    product = product_op()
    with pytest.raises(TypeError, match="product has no parameter 'c'"):
        product.defvjp("a")(lambda g, c: g)
    with pytest.raises(TypeError, match="product has no parameter 'c'"):
        product.defjvp("c")(lambda t: t)
    with pytest.raises(TypeError, match="cube has no parameter 'output'"):
        cube.defpartials(x=lambda output: output)


@pytest.mark.parametrize(
    ("define", "error", "message"),
    [
        (lambda: po.op(lambda x: x), TypeError, "must be named xp"),
        (lambda: po.op(lambda xp, **options: 0), TypeError, "must name its parameters"),
        (lambda: po.op(fuse=True)(lambda xp, x: x), TypeError, "unknown option 'fuse'"),
        (lambda: po.op(accepts="floats")(lambda xp, x: x), ValueError, "got 'floats'"),
        (lambda: po.reduction(lambda xp, x: x), TypeError, "no parameter 'axis'"),
        (lambda: product_op().defvjp()(lambda g: g), TypeError, "name the arguments"),
        (lambda: product_op().defvjp("a")(lambda: 0), TypeError, "cotangent first"),
    ],
)
def test_bad_definitions(define, error, message):
    with pytest.raises(error, match=message):
        define()


def test_a_missing_rule_names_the_op_and_the_argument():
    product = product_op()
    product.defvjp("a")(lambda g, b: g * b)
    assert po.grad(product)(2.0, np.array(3.0)) == 3
    with pytest.raises(NotImplementedError, match="product has no VJP rule for 'b'"):
        po.grad(product, 1)(np.array(2.0), 3.0)
    with pytest.raises(NotImplementedError, match="product has no JVP rule for 'a'"):
        product.jvp((X, X), (X, None))


def test_a_rule_of_the_wrong_shape_is_reported():
    product = product_op()
    product.defvjp("a")(lambda g: g[:2])
    with pytest.raises(ValueError, match=r"product: the rule for 'a' gave shape \(2,\)"):
        product.vjp(X, 2.0)[1](X)


def test_a_forward_may_not_capture_a_traced_value():
    def f(x):
        return po.sum(po.op(lambda xp, y: y * x)(X))

    with pytest.raises(TypeError, match="not one of its arguments"):
        po.grad(f)(X)


def test_only_the_rules_in_use_run():
    product, ran = product_op(), []
    product.defvjp("a")(lambda g, b: ran.append("a") or g * b)
    product.defvjp("b")(lambda g, a: ran.append("b") or g * a)
    po.grad(product, 1)(np.array(2.0), 3.0)
    assert ran == ["b"]


@pytest.mark.parametrize(
    ("rule", "kept"),
    [
        (lambda g: g, set()),
        (lambda g, a_shape, b_shape: g, set()),
        (lambda g, b: g * b, {"b"}),
        (lambda g, a, out: g * out / a, {"a", "out"}),
    ],
)
def test_only_what_a_rule_names_is_retained(rule, kept):
    product = product_op()
    product.defvjp("a")(rule)
    product.defvjp("b")(lambda g, a, b, out: g)
    x = np.ones(2**16 + 1)  # a smaller `b` would be copied
    arrays = {"a": x.copy(), "b": x.copy()}
    arrays["out"], pullback = po.vjp(lambda a: product(a, arrays["b"]), arrays["a"])
    references = {name: weakref.ref(array) for name, array in arrays.items()}
    arrays.clear()
    assert {name for name, reference in references.items() if reference() is not None} == kept
    assert pullback(x)[0].shape == x.shape


def test_a_registered_function_stands_in_on_its_back_end_only():
    @po.elementwise
    def twice(xp, x, /):
        return x + x

    calls = []
    twice.defpartials(x=lambda: 2)
    twice.register("numpy")(lambda x: calls.append(type(x)) or 2 * x)
    assert po.value_and_grad(twice)(3.0) == (6, 2)
    assert float(twice(array_api_strict.asarray(3.0))) == 6
    assert calls == [np.ndarray]


@pytest.mark.parametrize("backends", [(), (np.multiply,), (np,), (["numpy"],)])
def test_a_stand_in_needs_the_names_of_its_back_ends(backends):
    with pytest.raises(TypeError, match="product: name the back ends"):
        product_op().register(*backends)


def test_built_in_ops_and_namespaces_pickle_by_name():
    for each in (po.logsumexp, po.linalg.vector_norm, po.namespace(X), po.namespace(X).linalg):
        assert pickle.loads(pickle.dumps(each)) is each


def test_a_forward_with_several_results_may_not_close_over_a_traced_value():
    def f(x):
        pair = po.op(lambda xp, y: (y * x, y))
        pair.defvjp("y")(lambda g: g[0] * x + g[1])
        return po.sum(pair(x)[0])

    with pytest.raises(TypeError, match="not one of its arguments"):
        po.grad(f)(np.ones(2))
