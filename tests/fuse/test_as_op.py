"""A fused function under the transforms: compiled if it can be, and else right all the same."""

import tracemalloc
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import portops as po
from portops._core.tree import flatten

pytest.importorskip("llvmlite")

RNG = np.random.default_rng(0)
W, X = RNG.normal(size=(5, 4)), RNG.normal(size=(3, 5))


def model(w, x, rate=0.5):
    hidden = po.tanh(x @ w) * rate
    hidden[0] = po.softmax(hidden[1])
    return po.sum(po.logsumexp(po.concat([hidden, po.sin(hidden)]), axis=1) ** 2)


def elementwise(w, x):
    return po.sum(po.exp(w) * po.sin(w) + po.sum(x) / (1 + w * w))


TRANSFORMS = {
    "grad": lambda f: po.grad(f, (0, 1)),
    "jvp": lambda f: lambda w, x: po.jvp(f, (w, x), (w, None)),
    "vmap": lambda f: lambda w, x: po.vmap(f, (None, 0))(w, np.stack([x, 2 * x])),
    "hessian": po.hessian,
    "hvp": lambda f: lambda w, x: po.hvp(f)(w, w, x),
    "third order": lambda f: po.grad(lambda w, x: po.sum(po.hvp(f)(w, w, x) ** 2)),
    "vmap of grad": lambda f: lambda w, x: po.vmap(po.grad(f), (0, None))(np.stack([w, -w]), x),
    "grad of vmap": lambda f: po.grad(lambda w, x: po.sum(po.vmap(f, (0, None))(w[None], x))),
    "grad of jvp": lambda f: po.grad(lambda w, x: po.jvp(f, (w, x), (w, x))[1]),
    "checkpoint": lambda f: po.grad(po.checkpoint(lambda w, x: f(2 * w, x) * f(w, x))),
    "fuse of grad": lambda f: po.fuse(po.grad(f)),
}


def assert_same(found, expected):
    assert flatten(found)[1] == flatten(expected)[1]
    for ours, theirs in zip(flatten(found)[0], flatten(expected)[0], strict=True):
        assert_allclose(ours, theirs, rtol=1e-11, atol=1e-13, strict=True)


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("f", [model, elementwise])
def test_it_is_traced_once_and_stays_compiled(f, name, launches):
    traces = []
    fused = TRANSFORMS[name](po.fuse(lambda w, x: traces.append(1) or f(w, x)))
    with po.using_config(jit=False):
        expected = TRANSFORMS[name](f)(W, X)
    assert_same(fused(W, X), expected)
    launches.clear()
    assert_same(fused(W, X), expected)
    assert len(traces) == 1
    assert launches


def test_a_gradient_is_one_kernel_each_way(launches):
    gradient = po.grad(po.fuse(lambda x: po.sum(po.tanh(po.exp(x) * po.sin(x)) * x)))
    gradient(W)
    assert len(launches) == 2


def test_a_product_is_kept_for_the_backward_pass_and_a_chain_is_not():
    products, product = [], po.op(primitive=True)(lambda xp, a: products.append(1) or a @ a)
    product.defvjp("a")(lambda g, a: g @ a.T + a.T @ g)
    product.defshape(lambda a: (a.shape, a.dtype))

    def f(a):
        a = product(a)
        for _ in range(20):
            a = po.sin(a)
        return a

    a, fused = np.eye(200), po.fuse(f)
    po.vjp(fused, a)[1](a)
    assert len(products) == 1
    tracemalloc.start()
    _held = po.vjp(fused, a)
    assert tracemalloc.get_traced_memory()[0] < 2.5 * a.nbytes
    tracemalloc.stop()


@pytest.mark.parametrize("name", ["grad", "jvp", "hvp"])
@pytest.mark.parametrize(
    "f",
    [
        lambda w, x: po.sum(w * w) if po.sum(x) > 0 else po.sum(w * w * w),
        lambda w, x: po.sum(w[w > 0] ** 3) + po.sum(x),
        lambda w, x: po.sum(w**3) * float(po.stop_gradient(x)[0, 0]),
    ],
)
def test_a_function_that_needs_values_runs_op_by_op(f, name):
    fused = TRANSFORMS[name](po.fuse(f))
    for x in (X, -X):
        assert_same(fused(W, x), TRANSFORMS[name](f)(W, x))


def test_floats_and_their_branches_follow_each_call():
    def f(w, rate):
        return po.sum(po.exp(w * rate) if rate > 0 else w * w * rate), 2 * rate

    fused = po.grad(po.fuse(f), has_aux=True)
    for rate in (0.5, 2.0, -1.0, 0.25):
        assert_same(fused(W, rate), po.grad(f, has_aux=True)(W, rate))


def test_draws_are_fresh_and_the_backward_pass_sees_them():
    ours, theirs = np.random.default_rng(1), np.random.default_rng(1)

    def f(w, rng):
        return po.sum(po.dropout(w * w, rng=rng) * po.random.normal(like=w, rng=rng))

    fused = po.value_and_grad(po.fuse(f))
    for _ in range(3):
        assert_same(fused(W, ours), po.value_and_grad(f)(W, theirs))


def test_a_generator_that_numpy_draws_from_is_not_frozen():
    ours, theirs = np.random.default_rng(1), np.random.default_rng(1)

    def f(w, rng):
        return po.sum(w * rng.normal(size=w.shape))

    fused = po.grad(po.fuse(f))
    for _ in range(3):
        assert_array_equal(fused(W, ours), po.grad(f)(W, theirs))


def test_a_closed_over_tracer_has_its_derivative_and_shares_the_kernels(launches):
    def loss(w, wrap):
        return po.sum(wrap(lambda x: po.tanh(x * po.softmax(w)))(w * 2))

    for w in (W, 2 * W):
        launches.clear()
        assert_same(po.grad(loss)(w, po.fuse), po.grad(loss)(w, lambda f: f))
        assert launches


def test_attributes_and_closures_are_live():
    class Layer:
        @po.fuse
        def apply(self, x):
            return po.sum(x * self.w * (table + 1))

    def in_weights(w):
        layer.w = w
        return layer.apply(W)

    layer, table = Layer(), np.zeros(4)
    for value in (1.0, 2.0):
        layer.w = np.full(4, value)
        assert set(po.grad(layer.apply)(W).flat) == {value}
    table[:] = 1
    assert set(po.grad(layer.apply)(W).flat) == {4}
    for _ in range(2):
        assert_allclose(po.grad(in_weights)(np.ones(4)), 2 * W.sum(0))


def test_tracers_may_leave_by_other_ways_than_the_result():
    def loss(w):
        kept, buffer = [], po.zeros_like(w)

        def f(w):
            kept.append(w * 2)
            buffer[0] = w[0]
            return w

        po.fuse(f)(w)
        (doubled,) = kept
        boxed = po.fuse(lambda w: types.SimpleNamespace(w=w * 4))(w)
        return po.sum(doubled + buffer + boxed.w)

    assert_array_equal(po.grad(loss)(np.ones(2)), [7, 6])


def test_results_that_do_not_move_stay_plain():
    fused = po.fuse(lambda w, x: (w * 2, po.sum(x), po.argmax(w), "label"))

    def loss(w):
        doubled, total, index, label = fused(w, X)
        assert (float(total), int(index), label) == (pytest.approx(X.sum()), W.argmax(), "label")
        return po.sum(doubled)

    assert set(po.grad(loss)(W).flat) == {2}
    _, total = po.vmap(lambda w: fused(w, X)[:2], out_axes=(0, None))(W)
    assert total.shape == ()


def test_rules_are_kept_and_an_unused_result_needs_none():
    through, no_rule = po.elementwise(lambda xp, x: xp.round(x)), po.op(lambda xp, x: x + x)
    through.defpartials(x=lambda: 1)
    fused = po.fuse(lambda w: (po.sum(through(w)), no_rule(w)))
    assert set(po.grad(lambda w: fused(w)[0])(W).flat) == {1}
    with pytest.raises(NotImplementedError, match="no VJP rule"):
        po.grad(lambda w: po.sum(fused(w)[1]))(W)


def test_a_rule_that_cannot_be_traced_runs_op_by_op():
    foreign = po.elementwise(primitive=True)(lambda xp, x: np.sinc(x))
    foreign.defvjp("x")(lambda g, x: g * np.interp(np.asarray(x), [-9, 9], [-9, 9]))
    assert_allclose(po.grad(po.fuse(lambda w: po.sum(foreign(2 * w))))(W), 4 * W)


def test_an_error_in_the_function_is_raised_as_it_is():
    with pytest.raises(ValueError, match="matmul: the inner dimensions"):
        po.grad(po.fuse(model))(X, X)


def slope(f, *args):
    return po.grad(lambda x: po.sum(f(x, *args)))(np.ones(2))[0]


@pytest.mark.parametrize("size", [1, 10_000])
def test_a_number_taken_from_an_array_around_it_is_live(size):
    held = np.full(size, 2.0)
    fused = po.fuse(lambda x: x * float(held[0]))
    assert slope(fused) == 2
    held[0] = 5
    assert slope(fused) == 5


def test_new_attributes_and_other_containers_are_live():
    class Model:
        scale = 1.0

    model, seen, numbers = Model(), set(), iter(range(9))
    ways = [lambda x: x * model.scale, lambda x: x * (1 + len(seen)), lambda x: x * next(numbers)]
    ways = list(map(po.fuse, ways))
    assert list(map(slope, ways)) == [1, 1, 0]
    model.scale = 3.0
    seen.add(0)
    assert list(map(slope, ways)) == [3, 2, 1]


def test_draws_from_a_global_generator_are_fresh():
    stats = pytest.importorskip("scipy.stats")
    fused = po.fuse(lambda x: x * stats.norm.rvs(size=2))
    assert slope(fused) != slope(fused)


def test_a_method_may_store_a_running_statistic():
    class Running:
        mean = np.zeros(2)

        @po.fuse
        def centre(self, x):
            self.mean = 0.5 * self.mean + 0.5 * po.stop_gradient(x)
            return x - self.mean

    running = Running()
    running.mean = np.zeros(2)
    assert [slope(running.centre) for _ in range(2)] == [1, 1]
    assert_array_equal(running.mean, [0.75, 0.75])


def test_a_buffer_may_be_refilled_between_calls():
    fused, buffer = po.fuse(lambda x, b: x * (b + 1)), np.zeros(2)

    def total(x):
        first = fused(x, buffer)
        buffer[:] = 1
        return first + fused(x, buffer)

    assert slope(total) == 3


def test_a_caught_error_does_not_hide_that_a_value_was_needed():
    def f(x):
        try:
            return x * (int(x[1]) + 1)
        except TypeError:
            return x

    assert slope(po.fuse(f)) == 2
