import importlib.util
import os

import numpy as np
import pytest
import scipy.special

import portops as po

da = pytest.importorskip("dask.array")
dask = pytest.importorskip("dask")

X = np.random.default_rng(0).normal(size=(12, 6))


def refuse(*args, **kwargs):
    raise AssertionError("a lazy array was computed")


@pytest.fixture(autouse=True)
def _lazy():
    with dask.config.set(scheduler=refuse):
        yield


def computed(x):
    assert isinstance(x, da.Array)
    result = x.compute(scheduler="synchronous")
    assert (result.shape, result.dtype) == (x.shape, x.dtype)
    return result


def layers_added(result, *inputs):
    return len(set(result.dask.layers).difference(*[each.dask.layers for each in inputs]))


def normalized(x):
    xp = po.namespace(x)
    centered = x - xp.mean(x, axis=1, keepdims=True)
    return xp.gelu(centered / xp.sqrt(xp.mean(centered**2, axis=1, keepdims=True)))


@pytest.mark.parametrize("f", [po.gelu, po.softmax, po.log_softmax, po.fuse(normalized)])
def test_one_task_for_each_chunk(f):
    x = da.from_array(X, chunks=(5, 6))
    assert layers_added(f(x), x) == 1
    np.testing.assert_allclose(computed(f(x)), f(X), rtol=1e-13)


@pytest.mark.parametrize("op", [po.softplus, po.softmax])
def test_rules_are_one_task_too(op):
    x, g = da.from_array(X, chunks=(5, 6)), da.from_array(X[::-1], chunks=(5, 6))
    y, pullback = op.vjp(x)
    (gx,) = pullback(g)
    assert layers_added(gx, x, y, g) == 1
    np.testing.assert_allclose(computed(gx), op.vjp(X)[1](X[::-1])[0], rtol=1e-12)


@pytest.mark.skipif(not importlib.util.find_spec("llvmlite"), reason="needs the compiler")
@pytest.mark.parametrize("jit", [True, False])
def test_large_chunks_run_as_kernels(jit):
    seen = []

    @po.elementwise
    def watched(xp, x, /):
        seen.append((type(x), x.size))
        return x * x + 1

    with po.using_config(jit=jit):
        y = watched(da.ones(2**18, chunks=2**16))
    assert (computed(y) == 2).all()
    assert seen.count((np.ndarray, 2**16)) == (0 if jit else 4)


def mixed(x, y):
    """Uses the whole shape as a number, and both axes whole and cut."""
    rows = po.max(x * 2, axis=1, keepdims=True)
    columns = po.logsumexp(y + rows, axis=0)
    return po.sum((rows + y - columns) * x / x.shape[0], axis=1)


@pytest.mark.parametrize("first", [(5, 6), (12, 2), ((7, 0, 5), 4), -1])
@pytest.mark.parametrize("second", [(3, 6), (12, 4)])
def test_fused_functions_do_not_depend_on_chunks(first, second):
    both = po.fuse(po.value_and_grad(lambda x, y: po.sum(mixed(x, y) ** 2), argnums=(0, 1)))
    value, gradients = both(da.from_array(X, chunks=first), da.from_array(X**2, chunks=second))
    with po.using_config(jit=False):
        expected_value, expected = both(X, X**2)
    for found, wanted in zip((value, *gradients), (expected_value, *expected), strict=True):
        np.testing.assert_allclose(computed(found), wanted, rtol=1e-11)


@pytest.mark.parametrize(
    "f",
    [
        po.zeros_like,
        po.grad(lambda x: po.sum(3 * x)),
        po.grad(po.logsumexp),
        po.dropout,
        lambda x: po.random.normal(like=x),
    ],
)
def test_new_arrays_follow_the_chunks(f):
    x = da.ones((10**6, 10**5), chunks=(300_000, 70_000))
    assert f(x).chunks == x.chunks


def test_no_huge_chunk_without_a_model():
    sample = po.namespace(da.ones(1)).random.uniform((10**5, 10**5 + 1))
    assert np.prod(sample.chunksize) * 8 <= 2**27


@pytest.mark.parametrize("chunks", [(5, 6), (12, 1), -1])
@pytest.mark.parametrize(
    "draw", [po.dropout, po.rrelu, lambda x, rng: po.random.normal(like=x, rng=rng)]
)
def test_random_streams_do_not_depend_on_chunks(draw, chunks):
    found = draw(da.from_array(X, chunks=chunks), rng=7)
    np.testing.assert_array_equal(computed(found), draw(X, rng=7))


def test_infinities_give_no_warning():
    x = da.from_array(np.array([-np.inf, np.inf, -1.0, np.inf]), chunks=1)
    assert computed(po.logsumexp(x)) == np.inf
    assert np.isnan(computed(po.sum(x)))
    assert np.isnan(computed(po.sqrt(x))[2])


@pytest.mark.parametrize("wrap", [po.fuse, lambda f: f])
def test_value_and_gradient_stream(wrap):
    from dask.callbacks import Callback

    x = da.map_blocks(lambda: np.ones((100, 32)), chunks=((100,) * 40, (32,)), meta=X[:0, :0])
    both = wrap(po.value_and_grad(lambda w, x: po.mean(po.softplus(x @ w))))(da.zeros(32), x)
    held = []

    def weigh(key, result, graph, state, worker):
        held.append(sum(getattr(each, "nbytes", 0) for each in state["cache"].values()))

    with Callback(posttask=weigh):
        value, gradient = dask.compute(*both, scheduler="synchronous")
    np.testing.assert_allclose([value, *gradient], [np.log(2), *[0.5] * 32])
    assert max(held) < x.nbytes / 8


def test_unknown_shapes():
    x = da.from_array(X.ravel(), chunks=10)
    kept = X[X > 0]
    np.testing.assert_allclose(computed(po.sum(po.sqrt(x[x > 0]))), np.sqrt(kept).sum())


def test_cluster():
    distributed = pytest.importorskip("distributed")
    here = os.getpid()

    @po.elementwise
    def bent(xp, x, /):
        if x.size > 1 and os.getpid() == here:
            raise AssertionError("a chunk was computed outside the workers")
        return xp.softplus(x)

    bent.defpartials(x=lambda xp, x: xp.sigmoid(x))
    fused = po.fuse(lambda x: po.softmax(bent(x)))
    w, x = np.linspace(-1, 1, 6), da.from_array(X, chunks=(3, 6))
    value, gradient = po.value_and_grad(lambda w: po.mean(bent(po.matmul(x, w))))(da.asarray(w))
    lazy = value, gradient, x.map_blocks(fused, meta=X[:0, :0]), po.dropout(x, rng=1)
    options = {"n_workers": 2, "threads_per_worker": 1, "processes": True, "host": "127.0.0.1"}
    with (
        dask.config.set(scheduler=None),  # the workers inherit the settings
        distributed.LocalCluster(
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            **options,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        assert len({here, *client.run(os.getpid).values()}) == 3
        value, gradient, rows, dropped = client.compute(lazy, sync=True)
    np.testing.assert_allclose(value, np.logaddexp(0, X @ w).mean())
    np.testing.assert_allclose(gradient, X.T @ scipy.special.expit(X @ w) / len(X))
    np.testing.assert_allclose(rows, scipy.special.softmax(np.logaddexp(0, X), axis=1))
    np.testing.assert_array_equal(dropped, po.dropout(X, rng=1))


def test_groups_reach_across_a_fused_function_under_grad():
    def f(x):
        return po.sum(po.tanh(po.exp(x) * po.sin(x)) * x)

    host = np.linspace(0, 1, 40).reshape(10, 4)
    x = da.from_array(host, chunks=(5, 4))
    fused, plain = po.grad(po.fuse(f))(x), po.grad(f)(x)
    assert (len(fused.dask.layers), fused.chunks) == (2, x.chunks)  # `x`, and one group
    assert len(plain.dask.layers) > 5
    np.testing.assert_allclose(fused.compute(scheduler="synchronous"), po.grad(f)(host))


def test_an_op_with_several_results_is_one_task_for_each_chunk():
    a, x = (da.from_array(abs(each), chunks=(4, 3)) for each in (X, X[::-1]))
    gradient = po.grad(lambda a, x: po.sum(po.gammaincc(a, x)), argnums=(0, 1))
    for lazy, expected in zip(gradient(a, x), gradient(abs(X), abs(X[::-1])), strict=True):
        assert len(lazy.dask.layers) < 10
        np.testing.assert_allclose(computed(lazy), expected, rtol=1e-12)
