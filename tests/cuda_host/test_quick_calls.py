"""The plans that keep a call's Python short on a GPU give what the general way does."""

import subprocess
import sys
import weakref
from functools import partial

import cupy
import numpy as np
import pytest

import portops as po
from portops._fuse.program import Program
from tests.cuda_host.array import refusing_to_wait

X = np.random.default_rng(0).normal(size=(3, 5))
RANDOM = {
    "rrelu": po.rrelu,
    "dropout": po.dropout,
    "gumbel_softmax": po.gumbel_softmax,
    "uniform": lambda x, rng: po.random.uniform((3, 5), -1.0, 2.0, like=x, rng=rng),
    "normal": lambda x, rng: po.random.normal(loc=x, scale=2.0, rng=rng),
}


def assert_close(found, expected):
    for got, want in zip(found, expected, strict=True):
        assert (got is None) == (want is None)
        if want is not None:
            np.testing.assert_allclose(got.get(), want, 1e-12, 1e-12, strict=True)


@pytest.fixture
def programs(monkeypatch):
    loaded, load = [], Program.load
    monkeypatch.setattr(Program, "load", lambda *args: loaded.append(args[0]) or load(*args))
    return loaded


@pytest.mark.parametrize("name", RANDOM)
def test_one_program_gives_the_stream_of_every_rng(name, programs):
    def results(x, rng):
        out, pullback = po.vjp(partial(RANDOM[name], rng=rng), x)
        return RANDOM[name](x, rng=rng), out, *pullback(x)

    x = cupy.asarray(X)
    results(x, None), results(x, np.int64(0))  # a NumPy integer is taped op by op
    programs.clear()
    for make in (lambda: 1, lambda: 2, lambda: np.int64(3), partial(np.random.default_rng, 4)):
        ours, theirs = make(), make()
        for _ in range(2):
            with refusing_to_wait():
                found = results(x, ours)
            with po.using_config(jit=False):
                assert_close(found, results(X, theirs))
    assert not programs
    assert len({RANDOM[name](x, rng=None).get().tobytes() for _ in range(4)}) > 1


def test_other_bounds_need_no_other_program(programs):
    x = cupy.asarray(X)
    po.rrelu(x, 0.1, 0.2), po.rrelu.vjp(x, 0.1, 0.2)
    programs.clear()
    for low in (0.2, 0.3):
        found = po.rrelu(x, low, 0.5, rng=0), po.rrelu.vjp(x, low, 0.5, rng=0)[0]
        assert_close(found, [po.rrelu(X, low, 0.5, rng=0)] * 2)
    assert not programs


def test_evaluation_draws_nothing_and_copies():
    rng, x = np.random.default_rng(0), cupy.asarray(X)
    before = rng.bit_generator.state
    with po.using_config(train=False):
        results = po.dropout(x, rng=rng), po.dropout.vjp(x, rng=rng)[0]
    assert rng.bit_generator.state == before
    assert_close(results, [X, X])
    assert x.data.ptr not in [each.data.ptr for each in results]


@pytest.mark.parametrize("name", ["rrelu", "uniform"])
def test_a_bad_rng_is_refused_after_a_good_one(name):
    x = cupy.asarray(X)
    RANDOM[name](x, rng=1)
    with pytest.raises(ValueError, match=f"{name}: rng must not be negative"):
        RANDOM[name](x, rng=-1)
    with pytest.raises(TypeError, match=f"{name}: rng must be None"):
        RANDOM[name](x, rng=True)


def test_a_sampler_checks_its_numbers_at_every_call():
    x = cupy.asarray(X)
    po.random.uniform(None, 0.0, 1.0, like=x)
    with pytest.raises(ValueError, match=r"^random\.uniform: low and high need"):
        po.random.uniform(None, 1.0, 0.0, like=x)


@pytest.mark.parametrize(
    "f",
    [
        po.add,
        lambda x, y: x,
        lambda x, y: x * x,
        lambda x, y: po.sum(y),
        lambda x, y: po.logsumexp(x * y, axis=0) + x,
        lambda x, y: po.stop_gradient(x),
        po.checkpoint(lambda x, y: po.logsumexp(x * y, axis=1)),
    ],
)
def test_gradients_are_right_and_have_memory_of_their_own(f):
    expected, theirs = po.vjp(f, X, X + 1)
    out, pullback = po.vjp(f, cupy.asarray(X), cupy.asarray(X + 1))
    gradients = pullback(g := cupy.asarray(expected))
    assert_close([out, *gradients], [expected, *theirs(expected)])
    assert len({each.data.ptr for each in (g, *gradients)}) == 3
    assert all(0 not in each.strides for each in gradients)


def test_other_cotangents_and_results_go_the_general_way():
    x = cupy.asarray(X)
    _, pullback = po.logsumexp.vjp(x, 1)
    expected = po.logsumexp.vjp(X, 1)[1](np.ones(3))
    assert_close(pullback(cupy.ones(3, "float32")), expected)
    assert_close(pullback(None), [0 * X, None])
    assert_close([po.vmap(lambda g: pullback(g)[0])(cupy.ones((1, 3)))[0]], expected[:1])
    with pytest.raises(ValueError, match="has shape"):
        pullback(cupy.ones(4))
    with cupy.cuda.Device(1), pytest.raises(ValueError, match="Device 1"):
        pullback(cupy.ones(3))
    out, pullback = po.vjp(lambda x: {"a": x * x, "b": 3}, x)
    assert_close([out["a"], *pullback({"a": x, "b": None})], [X * X, 2 * X * X])


@pytest.mark.parametrize("op", [po.dropout, po.mean])
def test_an_argument_that_no_rule_reads_is_not_kept(op):
    x = cupy.asarray(X)
    out, pullback = op.vjp(x)
    argument = weakref.ref(x)
    del x
    assert argument() is None
    assert pullback(cupy.ones_like(out))[0].shape == X.shape


def test_a_composite_that_is_called_often_gives_the_same(programs):
    x, y = cupy.asarray(X), cupy.asarray(X.T.copy())
    assert_close([po.einsum("ij,jk->ki", x, y) for _ in range(140)], [X @ X.T] * 140)
    assert programs


def test_debug_still_runs_op_by_op(programs):
    x = cupy.asarray(X)
    with po.using_config(debug=True):
        po.rrelu(x), po.logsumexp.vjp(x, axis=0)
        _, pullback = po.vjp(po.square, x)
        x += 1
        with pytest.raises(RuntimeError, match="overwritten"):
            pullback(x)
    assert not programs


def test_the_benchmark_runs():
    command = [sys.executable, "-m", "benchmarks.gpu_python", "rrelu", "logsumexp"]
    printed = subprocess.run(command, capture_output=True, text=True)
    assert "op.vjp: mean" in printed.stdout, printed.stderr
