import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import portops as po

X = np.random.default_rng(0).normal(size=(2, 3, 4))


@pytest.mark.parametrize("in_axis", [0, 1, -1])
@pytest.mark.parametrize("out_axis", [0, -1])
def test_it_equals_a_loop(in_axis, out_axis):
    def f(x):
        return po.softmax(x, axis=0) * po.logsumexp(x) + x[0] @ x.T @ x

    expected = np.stack([f(x) for x in np.moveaxis(X, in_axis, 0)], axis=out_axis)
    assert_allclose(po.vmap(f, in_axis, out_axis)(X), expected, strict=True)


def test_axes_mirror_containers():
    def f(params, scale, *, shift):
        return {"y": params["w"] * params["x"] * scale + shift, "w": params["w"]}

    mapped = po.vmap(f, ({"w": None, "x": 1}, None), {"y": 1, "w": None})
    out = mapped({"w": X[0, :, 0], "x": X[1]}, 2.0, shift=np.arange(4.0))
    assert_allclose(out["y"], X[0, :, :1] * X[1] * 2 + np.arange(4.0))
    assert_array_equal(out["w"], X[0, :, 0])


def test_a_result_that_does_not_vary_is_repeated():
    constant, array = po.vmap(lambda x: (1.5, np.arange(2)))(X)
    array[0, 0] = 7
    assert_array_equal(constant, [1.5, 1.5])
    assert_array_equal(array, [[7, 1], [0, 1]])


def test_nested_maps_make_an_outer_product():
    outer = po.vmap(po.vmap(po.multiply, (None, 0)), (0, None))
    assert_array_equal(outer(X[0, 0], X[1, :, 0]), np.outer(X[0, 0], X[1, :, 0]))


def test_an_empty_batch():
    assert po.vmap(po.grad(po.logsumexp))(X[:0]).shape == (0, 3, 4)


def test_a_write_makes_a_new_array_vary():
    def f(x):
        y = po.namespace(x).zeros(2)
        y[1] = x
        return y

    assert_array_equal(po.vmap(f)(np.array([3.0, 4.0])), [[0, 3], [0, 4]])


def test_an_op_runs_once_and_keeps_its_rules():
    calls = []

    @po.op
    def dot(xp, w, x, /):
        calls.append(x.shape)
        return xp.sum(w * x)

    # These are not the derivatives of the forward, so that it shows which are used.
    dot.defvjp("w")(lambda g, x: 10 * g * x)
    dot.defvjp("x")(lambda g, w: 100 * g * w)
    dot.defjvp("w")(lambda t, xp, x: 10 * xp.sum(t * x))
    mapped, w, x = po.vmap(dot, (None, 0)), X[0, 0], X[1]
    assert_allclose(mapped(w, x), x @ w)
    assert calls == [(4,)]
    in_w, in_x = po.grad(lambda w, x: po.sum(mapped(w, x)), (0, 1))(w, x)
    assert_allclose(in_w, 10 * x.sum(0))
    assert_allclose(in_x, np.tile(100 * w, (3, 1)))
    assert_allclose(po.jvp(mapped, (w, x), (w, None))[1], 10 * x @ w)
    assert_allclose(po.vmap(po.grad(dot), (None, 0))(w, x), 10 * x)


def test_a_reduction_may_reduce_an_array_that_is_not_mapped():
    @po.reduction
    def ratio(xp, a, b, /, axis=None, *, keepdims=False):
        return xp.sum(a, axis, keepdims=True) / xp.sum(b, axis, keepdims=True)

    assert_allclose(po.vmap(ratio, (0, None, None))(X, X[0], 0), X.sum(1) / X[0].sum(0))


BAD_CALLS = [
    (lambda: po.vmap(po.add)(X, X[0]), ValueError, r"one length, got \[2, 3\]"),
    (lambda: po.vmap(po.exp, None)(X), ValueError, "no array"),
    (lambda: po.vmap(po.exp, 3)(X), ValueError, "in_axes 3 is out of range"),
    (lambda: po.vmap(po.exp, 0, 3)(X), ValueError, "out_axes 3 is out of range"),
    (lambda: po.vmap(po.exp, (0, 0))(X), ValueError, "in_axes does not match"),
    (lambda: po.vmap(po.exp, 0, None)(X), ValueError, "varies over the batch"),
    (lambda: po.vmap(po.add)(X, 1.0), TypeError, "give it None in in_axes"),
    (lambda: po.vmap(lambda x: x[x > 0])(X), TypeError, "where"),
    (lambda: po.vmap(po.nonzero)(X), TypeError, "nonzero"),
    (lambda: po.vmap(lambda p: p)({"a": X, "b": X[0]}), ValueError, r"p\['b'\] has 3"),
    (lambda: po.vmap(po.exp, chunk_size=0), ValueError, "chunk_size must be at least 1"),
    (lambda: po.vmap(po.exp, chunk_size=np.array(2.5)), TypeError, "chunk_size must be an int"),
    (lambda: po.vmap(po.exp, chunk_size=2.0), TypeError, "chunk_size must be an int"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_constant_result_keeps_its_kind_of_number():
    results = po.vmap(lambda x: (3, True, 0.5))(np.ones(2, np.float32))
    assert [each.dtype for each in results] == [np.int64, np.bool, np.float32]
    assert [each.tolist() for each in results] == [[3, 3], [True, True], [0.5, 0.5]]
