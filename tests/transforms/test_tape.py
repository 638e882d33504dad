"""What reverse mode keeps, and what `checkpoint` lets it drop."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import portops as po

X = np.linspace(0.1, 1.0, 20_000)


def sines(x, count=8):
    for _ in range(count):
        x = po.sin(x)
    return x


def repeated(block, count=8):
    def f(x):
        for _ in range(count):
            x = block(x)
        return x

    return f


def memory_in_arrays(call):
    """Return how many arrays like `X` the result of `call` holds, and the most held at once."""
    call()
    tracemalloc.start()
    try:
        _result = call()
        return [size / X.nbytes for size in tracemalloc.get_traced_memory()]
    finally:
        tracemalloc.stop()


def summed_gradient(f):
    return po.grad(lambda x: po.sum(f(x)))


def test_a_long_chain_needs_no_recursion():
    def f(x):
        for _ in range(100_000):
            x = x * 1.00001
        return x

    assert_allclose(po.grad(f)(1.0), 1.00001**100_000)


def test_a_long_tape_that_is_never_used_can_be_dropped():
    out, pullback = po.vjp(repeated(po.negative, 20_000), 1.0)
    del pullback
    assert out == 1


def test_a_shared_value_is_visited_once():
    assert po.grad(repeated(lambda x: x + x, 200))(1.0) == 2.0**200


def test_the_backward_pass_frees_as_it_goes():
    held = []

    @po.elementwise
    def probe(xp, x, /):
        return +x

    probe.defpartials(x=lambda: held.append(tracemalloc.get_traced_memory()[0] / X.nbytes) or 1)
    _, peak = memory_in_arrays(lambda: summed_gradient(lambda x: sines(probe(x), 30))(X))
    assert 29 < peak < 35
    assert held[-1] < 3


def test_checkpoint_keeps_only_the_inputs_of_each_block():
    plain, blocks = repeated(sines), repeated(po.checkpoint(sines))
    assert memory_in_arrays(lambda: po.vjp(plain, X))[0] > 63
    assert memory_in_arrays(lambda: po.vjp(blocks, X))[0] < 9
    assert memory_in_arrays(lambda: summed_gradient(blocks)(X))[1] < 20
    assert_array_equal(summed_gradient(blocks)(X), summed_gradient(plain)(X))


def test_nested_checkpoints_keep_only_the_outermost_inputs():
    nested = po.checkpoint(repeated(po.checkpoint(sines)))
    assert memory_in_arrays(lambda: po.vjp(nested, X))[0] < 2
    assert memory_in_arrays(lambda: summed_gradient(nested)(X))[1] < 20
    assert_array_equal(summed_gradient(nested)(X), summed_gradient(repeated(sines))(X))


def test_a_block_with_many_results_runs_again_once():
    calls = []

    @po.elementwise
    def step(xp, x, /):
        calls.append(1)
        return 2 * x

    step.defpartials(x=lambda: 2)

    def unrolled(x):
        return [po.square(x := step(x)) for _ in range(10)]

    assert po.grad(lambda x: sum(po.checkpoint(unrolled)(x)))(0.5) == sum(4 ** np.arange(1, 11))
    assert len(calls) == 20


def test_checkpoint_follows_captured_values_and_writes():
    def f(w, wrap):
        def block(x):
            x = po.exp(x * w)
            x[0] = w
            return po.sin(x)

        return po.sum(wrap(block)(wrap(block)(X[:3])))

    assert_array_equal(po.grad(f)(0.5, po.checkpoint), po.grad(f)(0.5, lambda block: block))


@pytest.mark.parametrize("rng", [None, np.random.default_rng(0)], ids=["fresh", "generator"])
def test_checkpoint_replays_random_draws_and_settings(rng):
    def block(x):
        return po.square(po.rrelu(po.rrelu(-x, rng=rng), rng=rng))

    y, pullback = po.vjp(po.checkpoint(block), X)
    with po.using_config(train=False):
        for _ in range(2):
            assert_allclose(pullback(X)[0], 2 * y)


@pytest.mark.parametrize("transform", [po.grad, lambda f: po.grad(po.checkpoint(f))])
@pytest.mark.parametrize(
    "f",
    [
        lambda w: sum(po.astype(w[0], np.float32) for _ in range(2500)),
        lambda w: (lambda v: sum(po.astype(v, np.float32)[0] for _ in range(2500)))(w * 1),
        lambda w: po.sum(po.astype(w[np.zeros(2500, int)], np.float32)),
        lambda w: po.sum(po.astype(po.repeat(w, np.array([2500])), np.float32)),
        lambda w: po.sum(po.astype(po.tile(w, (2500, 1)), np.float32)),
        lambda w: po.sum(po.astype(po.take_along_axis(w, np.zeros(2500, int)), np.float32)),
    ],
)
def test_float16_cotangents_do_not_stick_at_2048(f, transform):
    assert transform(f)(np.ones(1, np.float16)).tolist() == [2500]
