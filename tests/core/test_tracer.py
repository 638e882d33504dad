"""Tracers as arrays: the ways out to NumPy, and writes in place."""

import copy
import math
import operator
import pickle

import array_api_compat
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import portops as po
from portops._core.backend import backend_named
from portops._traced.record import record

X = np.array([1.0, 2.0, 4.0])


def reverse(f):
    return po.vjp(f, X)


def forward(f):
    return po.jvp(f, (X,), (X,))


def batched(f):
    return po.vmap(f)(np.stack([X, X]))


def add_into_ndarray(x):
    total = np.zeros(3)
    total += x


WAYS_OUT = {
    "float": lambda x: float(x[0]),
    "complex": lambda x: complex(x[0]),
    "item": lambda x: x[0].item(),
    "tolist": lambda x: x.tolist(),
    "math": lambda x: math.exp(x[0]),
    "asarray": np.asarray,
    "array of elements": lambda x: np.array([x[0], x[1]]),
    "scalar type": lambda x: np.float64(x[0]),
    "dlpack": np.from_dlpack,
    "pickle": pickle.dumps,
    "function with no adapter": np.emath.sqrt,
    "list argument": lambda x: np.save("unwritten", [X, x]),
    "keyword argument": lambda x: np.savez("unwritten", x=x),
    "ufunc with no op": lambda x: np.gcd(x, 2),
    "ufunc into ndarray": add_into_ndarray,
    "assignment into ndarray": lambda x: operator.setitem(np.zeros(3), slice(None), x),
    "method of ndarray": X.dot,
}


@pytest.mark.parametrize("transform", [reverse, forward])
@pytest.mark.parametrize("way", WAYS_OUT)
def test_a_derivative_cannot_leave(transform, way, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # NumPy opens a file before it looks at the array
    with pytest.raises(TypeError, match="stop_gradient"):
        transform(WAYS_OUT[way])


@pytest.mark.parametrize("way", [*WAYS_OUT.values(), lambda x: bool(x[0] > 0)])
def test_a_batch_cannot_leave(way, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TypeError, match="under vmap"):
        batched(way)


def test_a_constant_can_leave():
    def f(x, counts):
        return x * float(po.stop_gradient(x)) * np.median(counts) * np.exp(counts)[0]

    assert po.grad(f)(3.0, np.array([0, 2, 5])) == 6
    assert po.grad(po.grad(lambda x: x * x * float(po.stop_gradient(x))))(3.0) == 6


def test_numpy_cannot_write_to_what_a_tape_holds():
    with pytest.raises(ValueError, match="read-only"):
        po.grad(lambda x, y: np.asarray(y).fill(0))(1.0, X)


def test_control_flow_and_printing_see_the_value():
    def f(x):
        assert (f"{x:.1f}", int(x)) == ("3.0", 3)
        while x < 50:
            x = x * x
        return x

    assert po.grad(f)(3.0) == 4 * 27


def test_ufuncs_and_reflected_operators_go_to_the_ops():
    def f(x):
        return po.sum(X + np.exp(x) * np.float64(2) - np.arctan2(x, 1.0) + X @ np.power(x, 2))

    assert_allclose(po.grad(f)(X), 2 * np.exp(X) - 1 / (1 + X**2) + 6 * X**2)


def test_a_tracer_is_an_array_of_the_standard():
    def f(x, other):
        xp = array_api_compat.array_namespace(x, other["y"], po.namespace(x).zeros(2))
        assert xp is po.namespace(X)
        assert not array_api_compat.is_numpy_namespace(xp)
        assert (x.shape, x.ndim, x.size, x.dtype, x.device) == ((3,), 1, 3, X.dtype, "cpu")
        assert (np.shape(x), np.iscomplexobj(x), len(x)) == ((3,), False, 3)
        return sum(x)

    assert_array_equal(po.grad(f)(X, {"y": X}), np.ones(3))


def test_numpys_commonest_methods_work_and_the_others_say_what_to_use():
    def f(x):
        z = (x * (1 + 2j)).conj().reshape(3, 1).copy()
        return (z.real * z.imag).mean(axis=1).sum() + x.astype(np.float32).max() - x.min()

    assert_allclose(po.grad(f)(X), -4 * X + [-1, 0, 1])
    with pytest.raises(AttributeError, match=r"'resize'.*np.resize"):
        po.grad(lambda x: x.resize(2))(X)


def test_a_0d_tracer_cannot_be_iterated():
    with pytest.raises(TypeError, match="0-d"):
        po.grad(lambda x: sum(x))(1.0)


@pytest.mark.parametrize("transform", [reverse, forward, batched])
@pytest.mark.parametrize(
    "use", [po.exp, np.asarray, lambda x: po.grad(lambda y: po.sum(x * y))(X), po.grad(po.sum)]
)
def test_a_tracer_that_outlives_its_transform_raises(transform, use):
    leaked = []
    transform(lambda x: leaked.append(x) or x)
    with pytest.raises(RuntimeError, match="after that call returned"):
        use(leaked[0])


def fills_a_new_array(xp, x):
    y = xp.zeros((2, 3))
    y[0] = x**2
    y[1, ::2] = x[1]
    y[:, -1] *= x[:2]
    return y


def overwrites_what_a_rule_needs(xp, x):
    y = xp.exp(x)
    z = y * x
    y[0] = 0.0
    x *= z
    return x + y


def writes_through_a_second_name(xp, x):
    y = x
    y += x * x
    return x


def writes_through_slices(xp, x):
    tail = x[1:]
    last = tail[::-1][:1]
    last *= x[0]
    x[1] = x[1] ** 3
    return xp.concat([x, tail, last])


def writes_through_flipped_and_expanded_views(xp, x):
    flipped, expanded = xp.flip(x), xp.expand_dims(x, axis=0)
    flipped[0] *= x[0] + x[1]
    return expanded[0] * x


def writes_through_transposes_and_split_axes(xp, x):
    y = x[:, None] * xp.concat([x, x[:1] ** 2])
    halves, turned = xp.reshape(y.T, (2, 2, 3)), xp.moveaxis(y[None], 0, -1)
    halves[1, 0] *= x
    y.mT[0] += turned[:, 2, 0]
    xp.real(y)[2, 3] = halves[0, 0, 1] ** 2
    return xp.concat([xp.reshape(each, (-1,)) for each in (y, halves, turned)])


def writes_to_rows_in_a_loop(xp, x):
    y = x[:, None] * x
    for row in y:
        row /= xp.sum(row * row)
    return y


def writes_over_its_own_source(xp, x):
    x[1:] += x[:-1] ** 2
    x[:2] = x[1:]
    return x


def swaps_elements(xp, x):
    x[0], x[2] = x[2], x[0] ** 2
    return x


def writes_through_a_mask_and_indices(xp, x):
    x[x > 1.5] **= 2
    x[xp.asarray([2, 0])] = xp.sin(x[:2])
    return x


def accumulates_numbers(xp, x):
    first = total = x[0] * x[1]
    total += x[2]
    element = x[1]
    element *= total
    return xp.stack([first, total, element, x[1]])


def accumulates_in_a_0d_array(xp, x):
    alias = total = xp.zeros(())
    total += x[0] * x[1]
    view = x[2, ...]
    view *= total
    return alias * x


def copies_before_writing(xp, x):
    copies = [copy.copy(x), copy.deepcopy(x), xp.asarray(x, copy=True), xp.astype(x, x.dtype), +x]
    x *= x
    return xp.stack([x, *copies])


@pytest.mark.parametrize(
    "program",
    [
        fills_a_new_array,
        overwrites_what_a_rule_needs,
        writes_through_a_second_name,
        writes_through_slices,
        writes_through_flipped_and_expanded_views,
        writes_through_transposes_and_split_axes,
        writes_to_rows_in_a_loop,
        writes_over_its_own_source,
        swaps_elements,
        writes_through_a_mask_and_indices,
        accumulates_numbers,
        accumulates_in_a_0d_array,
        copies_before_writing,
    ],
)
def test_writes_mean_what_they_do_in_numpy(program):
    def traced(x):
        return program(po.namespace(x), x)

    columns = [(program(np, X + h) - program(np, X - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
    expected, x = np.stack(columns, axis=-1), X.copy()
    value, tangent = po.jvp(traced, (x,), (X,))
    assert_allclose(value, program(np, X.copy()))
    assert_allclose(tangent, expected @ X, rtol=1e-6, atol=1e-8)
    assert_allclose(po.jacobian(traced)(x), expected, rtol=1e-6, atol=1e-8)
    assert_array_equal(x, X)


def test_an_argument_that_was_a_number_acts_as_one():
    def f(x):
        y = x
        y *= x
        return x * y

    assert po.grad(f)(2.0) == po.vjp(f, 2.0)[1](1.0)[0] == po.jvp(f, (2.0,), (1.0,))[1] == 12
    assert po.grad(po.grad(f))(2.0) == 12
    assert po.grad(f)(np.array(2.0)) == 32


def test_jax_arrays_keep_their_value_semantics():
    jnp = pytest.importorskip("jax.numpy")

    def f(x):
        y, head = x, x[:1]
        y *= x
        return po.sum(x * y) + head[0]

    assert_allclose(po.grad(f)(jnp.asarray(X)), 3 * X**2 + [1, 0, 0])


@pytest.mark.parametrize("view", [lambda x: po.reshape(x, (-1,)), po.linalg.diagonal])
@pytest.mark.parametrize("written", [0, 1])
def test_other_views_are_never_stale(view, written):
    def f(x):
        both = [x, view(x)]
        both[written] *= 2
        return po.sum(both[1 - written])

    with pytest.raises(RuntimeError, match="shares memory"):
        po.grad(f)(np.ones((2, 2)))


def test_a_write_keeps_the_shape_and_the_dtype():
    narrow = X.astype(np.float32)
    assert po.vjp(lambda x: operator.iadd(x, X), narrow)[0].dtype == np.float32
    with pytest.raises(ValueError, match="does not fit in place"):
        reverse(lambda x: operator.iadd(x, np.ones((2, 3))))
    with pytest.raises(TypeError, match="does not fit in place"):
        reverse(lambda x: operator.imul(x, 1j))


def test_what_numpy_gives_as_a_scalar_has_no_views():
    def f(x):
        first = x[0]
        padded = po.reshape(first, (1,))
        padded *= 10
        return first

    assert f(np.ones(2)) == 1
    value, gradient = po.value_and_grad(f)(np.ones(2))
    assert (value, gradient.tolist()) == (1, [1, 0])


def test_each_write_through_a_chain_of_views_takes_a_few_ops():
    def f(x):
        view = y = x * 1
        for _ in range(1500):
            view = view[1:][None].T[:, 0]
        for _ in range(20):
            view = view[1:]
            view[0] *= 2
        return po.sum(y)

    x = np.ones(1600)
    assert_array_equal(po.grad(f)(x), np.repeat([1, 2, 1], [1501, 20, 79]))
    closure = record(backend_named("numpy"), f, [x])
    assert len(closure.function.equations) < 1500 * 4 + 20 * 10  # to take the views, and to write


@pytest.mark.parametrize("transform", [po.fuse, lambda f: lambda x: po.jvp(f, (x,), (x,))[0]])
@pytest.mark.parametrize(
    "first",
    [
        lambda x: x.__array_namespace__().sum(x),
        lambda x: x.__array_namespace__().exp(x[0]),
        lambda x: x.__array_namespace__().vecdot(x, x),
        lambda x: x.__array_namespace__().asarray(x[0]),
        lambda x: x.__array_namespace__().where(x[0] > 0, x[0], 0),
        lambda x: x.__array_namespace__().zeros(()),
        po.sum,
    ],
)
def test_plus_equals_on_a_0d_result_acts_as_it_does_untraced(first, transform):
    def f(x):
        total = before = first(x)
        total += x[1]
        return total - before

    assert transform(f)(np.array([1.0, 2.0])) == f(np.array([1.0, 2.0]))
