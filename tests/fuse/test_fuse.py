import dataclasses
import math
import pickle
import traceback
import tracemalloc
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import portops as po
from portops._fuse.llvm.target import Cpu, default_target

pytest.importorskip("llvmlite")


def normal(*shape, dtype=np.float64):
    return np.random.default_rng(math.prod(shape)).normal(size=shape).astype(dtype)


def counted(function):
    def counting(*args, **kwargs):
        counting.traces += 1
        return function(*args, **kwargs)

    counting.traces = 0
    return counting


@pytest.fixture
def rendered(monkeypatch):
    """The forms of the kernels compiled during a test."""
    forms, render = [], Cpu._render
    monkeypatch.setattr(Cpu, "_render", lambda self, x: forms.append(x) or render(self, x))
    default_target()._kernels.clear()
    return forms


def loss(w, x):
    return po.mean(po.logsumexp(x @ w, axis=1))


@pytest.mark.parametrize(
    "compose",
    [
        lambda f: po.fuse(po.grad(f)),
        lambda f: po.grad(po.fuse(f)),
        lambda f: po.fuse(po.grad(po.checkpoint(po.fuse(f)))),
        lambda f: lambda w, x: po.fuse(po.vmap(po.grad(f), (None, 0)))(w, x[:, None]).mean(0),
    ],
)
def test_composes_with_transforms(compose):
    w, x = normal(5, 20), normal(30, 5)
    shares = np.exp(x @ w) / np.exp(x @ w).sum(1, keepdims=True)
    assert_allclose(compose(loss)(w, x), x.T @ shares / 30, atol=1e-15)


def test_containers_keywords_and_constants_pass_through():
    @dataclasses.dataclass
    class Pair:
        left: object
        right: object

    def f(pair, *, named):
        return {"sum": [pair.left + named["x"]], "text": pair.right, "rate": named["rate"] * 2}

    out = po.fuse(f)(Pair(np.ones(3), "hello"), named={"x": np.arange(3), "rate": 0.25})
    assert_array_equal(out.pop("sum")[0], [1.0, 2.0, 3.0], strict=True)
    assert out == {"text": "hello", "rate": 0.5}


def test_a_changed_float_is_neither_traced_nor_compiled_again(rendered):
    f = counted(lambda x, rate, low: po.clip(x * (1 - rate**2), low, 9.0))
    fused, x = po.fuse(f), normal(40, dtype=np.float32)
    for rate in (0.1, 0.0, 1.0, -3.5):
        assert_array_equal(fused(x, rate, -rate), np.clip(x * (1 - rate**2), -rate, 9), strict=True)
    assert (f.traces, len(rendered)) == (1, 1)
    with pytest.raises(ValueError, match="must not exceed"):
        fused(x, 0.1, 10.0)


def test_a_float_whose_value_is_read_is_checked_at_each_call():
    fused, x = po.fuse(lambda x, a: x * math.exp(a) if a > 0 else x - a), normal(4)
    for a in (1.0, 2.0, -1.0, -2.0, 1.0):
        assert_array_equal(fused(x, a), x * math.exp(a) if a > 0 else x - a)


def test_a_float_argument_is_still_a_float():
    assert po.fuse(lambda x, a: isinstance(a, float))(np.ones(1), 2.0)


def test_numpy_integers_serve_as_parameters():
    fused, x = po.fuse(lambda x, axis: po.sum(x, axis=axis) + axis), normal(2, 3)
    for axis in np.arange(2):
        assert_allclose(fused(x, axis), x.sum(axis) + axis)


def test_a_changed_batch_size_is_not_compiled_again(rendered):
    fused, counts = po.fuse(po.value_and_grad(loss)), []
    for size in (64, 100, 257, 500):
        w, x = normal(5, 20), normal(size, 5)
        assert_allclose(fused(w, x)[0], np.log(np.exp(x @ w).sum(1)).mean())
        counts.append(len(rendered))
    assert counts == [counts[0]] * 4


def test_draws_are_fresh_and_follow_the_unfused_stream():
    x, ours, theirs = -np.ones(50), np.random.default_rng(1), np.random.default_rng(1)
    fused = po.fuse(lambda x: [po.rrelu(x, rng=ours) for _ in range(2)][1])
    for _ in range(3):
        assert_array_equal(fused(x), [po.rrelu(x, rng=theirs) for _ in range(2)][1])
    unseeded = po.fuse(lambda: po.rrelu(x))
    assert not np.array_equal(unseeded(), unseeded())
    with po.using_config(train=False):
        assert_array_equal(unseeded(), x * (1 / 8 + 1 / 3) / 2)


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x: x if po.sum(x) > 0 else -x, "where"),
        (lambda x: float(x[0]), "leave out float"),
        (lambda x: np.asarray(x), "namespace"),
        (lambda x: x[x > 0], "where"),
        (lambda x: po.nonzero(x), "where"),
    ],
)
def test_needing_a_value_raises_at_the_users_line(function, advice):
    with pytest.raises(TypeError, match=advice) as caught:
        po.fuse(function)(normal(3))
    assert function.__code__.co_firstlineno in [x.lineno for x in traceback.extract_tb(caught.tb)]


def test_a_branch_on_constants_is_allowed():
    def f(x):
        return x + 1 if po.sum(po.namespace(x).ones(3)) > 2 else x

    assert_array_equal(po.fuse(f)(np.zeros(2)), np.ones(2))


@pytest.mark.parametrize("jit", [True, False])
def test_arguments_are_not_modified(jit):
    def f(x):
        x[0] = 5
        x += 1
        return x

    x = np.zeros(2)
    with po.using_config(jit=jit):
        assert_array_equal(po.fuse(f)(x), [6, 1])
    assert not x.any()


def test_results_share_no_memory():
    x, held = normal(3, 4), normal(4)
    f = lambda x: (x * 1, x.T, x + 1, x + 1, po.broadcast_to(x[0], (2, 4)), held, x[::2])  # noqa: E731
    results = po.fuse(f)(x)
    for at, (result, expected) in enumerate(zip(results, f(x), strict=True)):
        assert_array_equal(result, expected)
        assert result.flags.writeable
        assert not any(np.shares_memory(result, other) for other in (x, held, *results[:at]))


def test_captured_arrays_are_held_by_reference():
    held = np.ones(3)
    fused = po.fuse(lambda x: x * held)
    fused(np.ones(3))
    held[:] = 2
    assert_array_equal(fused(np.ones(3)), held)


def test_dead_and_repeated_work_is_removed():
    def f(x):
        po.sort(x)
        return po.exp(x) * po.exp(x) + (x @ x) * (x @ x)

    report = po.explain(f, normal(20, 20))
    assert [step.split()[-1] for step in report.steps[:-1]] == ["matmul"]
    assert len(report.kernels) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: po.exp(x.T[::-1, 1:]) + x[1:, :].T * x[0, :, None],
        lambda x: (x - po.mean(x, axis=1, keepdims=True)) / po.std(x, axis=1, keepdims=True),
        lambda x: (po.sum(x * x, axis=0), po.max(x, axis=0), x + 1),
        lambda x: po.vjp(po.softmax, x)[1](po.cos(x)),
    ],
)
def test_is_one_kernel(function):
    assert len(po.explain(function, normal(40, 50)).kernels) == 1


def test_the_gradient_of_slices_is_fused():
    def f(x):
        return po.sum((x[2:, 1:-1] + x[:-2, 1:-1] - 2 * x[1:-1, :-2]) ** 2)

    x = normal(30, 41)
    assert len(po.explain(po.grad(f), x).steps) == 2
    for each in (x, x.T):
        assert_allclose(po.fuse(po.grad(f))(each), po.grad(f)(each), atol=1e-13)


def test_a_periodic_stencil_and_its_gradient_are_one_kernel():
    def laplacian(x):
        return sum(po.roll(x, step, axis=axis) for step in (1, -1) for axis in (0, 1)) - 4 * x

    def both(x, g):
        out, pullback = po.vjp(laplacian, x)
        return out, *pullback(g)

    x, g = normal(30, 41), normal(41, 30).T
    assert len(po.explain(both, x, g).steps) == 1
    assert_allclose(po.fuse(both)(x, g), [laplacian(x), laplacian(g)], atol=1e-13)  # self-adjoint


def test_memory_is_reused_between_kernels():
    def f(x):
        for axis in (0, 1) * 6:
            x = po.softmax(x, axis=axis) * 100
        return x

    fused, x = po.fuse(f), normal(300, 300)
    fused(x)
    tracemalloc.start()
    fused(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3.5 * x.nbytes


def test_a_long_graph_needs_no_deep_recursion():
    def f(x):
        for _ in range(1500):
            x = x * 0.999 + 0.01
        return x

    assert_array_equal(po.fuse(f)(normal(20)), f(normal(20)))
    assert_array_equal(po.fuse(f)(normal()), f(normal()))


def test_the_cache_is_bounded():
    fused = po.fuse(po.negative)
    with pytest.warns(RuntimeWarning, match="again and again"):
        [fused(np.ones(size)) for size in range(2, 100)]
    assert len(fused._plans) == 64


def test_a_wrong_shape_rule_is_caught_before_a_kernel_reads_past_the_end():
    @po.op(primitive=True)
    def half(xp, x, /):
        return x[: len(x) // 2]

    half.defshape(lambda x: (x.shape, x.dtype))
    with pytest.raises(ValueError, match="shape rule"):
        po.fuse(lambda x: half(x) + 1)(normal(8))


def test_a_stand_in_runs_between_kernels():
    @po.elementwise
    def double(xp, x, /):
        return x + x

    double.register("numpy")(partial(np.multiply, 2))
    assert po.explain(lambda x: double(x) + 1, normal(4)).steps[0] == "numpy: double"
    assert_array_equal(po.fuse(lambda x: double(x) + 1)(np.ones(4)), np.full(4, 3.0))


def test_other_libraries_just_run_the_function():
    strict = pytest.importorskip("array_api_strict")
    assert po.fuse(lambda x: type(x))(strict.ones(2)) is type(strict.ones(2))


def test_pickles():
    assert_array_equal(pickle.loads(pickle.dumps(po.fuse(po.sqrt)))(np.full(2, 4.0)), [2, 2])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: po.fuse(3), TypeError, "expected a function"),
        (lambda: po.fuse(lambda x, s: x)(normal(2), {1}), TypeError, "cannot be hashed"),
        (lambda: po.fuse(po.add)(normal(2), normal(3)), ValueError, "do not broadcast"),
        (lambda: po.explain(po.exp, normal(2), target="tpu"), ValueError, "'tpu'"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_long_sum_of_constants_can_be_looked_at_and_then_used():
    def f(x):
        xp = po.namespace(x)
        total = xp.sum(xp.ones(100_000))
        return x * total if total > 0 and total < 1e6 else x

    assert_array_equal(po.fuse(f)(np.ones(2)), [100_000, 100_000])


@pytest.mark.parametrize(
    "labels", [np.array(["a", "b"]), np.array(["2020", "2021"], "datetime64[Y]")], ids=str
)
def test_numpy_strings_and_dates_are_static_arguments(labels):
    scaled = po.fuse(lambda x, label: x * (2 if label == labels[0] else 3))
    assert_array_equal(scaled(np.ones(2), labels[0]), [2, 2])
    assert_array_equal(scaled(np.ones(5), labels[1]), [3] * 5)


def test_an_argument_that_has_no_signature_is_refused():
    with pytest.raises(TypeError, match="dtype that is not supported"):
        po.fuse(lambda x, record: x)(np.ones(2), np.zeros(1, "f4,f4")[0])


@pytest.mark.parametrize(
    "f",
    [
        lambda x, a: po.logical_and(x > 0, a),
        lambda x, a: po.namespace(x).full(2, a, dtype=np.bool),
        lambda x, a: po.namespace(x).full(2, a, dtype=np.int8),
        lambda x, a: x * (1j * a),
        lambda x, a: x * (1j - a),
        lambda x, a: po.astype(x, np.result_type(x, a)),
        lambda x, a: x * math.trunc(a) + divmod(a, 2)[1],
    ],
)
def test_a_float_argument_acts_as_it_does_unfused(f):
    x, fused = np.arange(3, dtype=np.float32), po.fuse(f)
    for a in (0.5, 2.0, 0.0, -3.5):
        assert_array_equal(fused(x, a), f(x, a), strict=True)


@pytest.mark.parametrize("exponent", [-1.5, -0.5, 1.5])
def test_expanded_roots_ignore_the_sign_of_zero_and_of_infinity(exponent):
    x = np.array([-0.0, 0.0, -np.inf, np.inf, 4.0])
    expected = [np.inf, np.inf, 0, 0] if exponent < 0 else [0, 0, np.inf, np.inf]
    assert_array_equal(po.fuse(lambda x: x**exponent)(x), [*expected, 4**exponent])


def test_calls_that_differ_in_the_sign_of_a_zero_are_not_merged():
    both = po.fuse(lambda x: (po.nextafter(x, 0.0), po.nextafter(x, -0.0)))(np.zeros(1))
    assert np.signbit(both).tolist() == [[False], [True]]


def test_a_result_is_not_a_view_that_the_back_end_took_of_an_argument():
    z = np.ones(3, complex)
    assert not np.shares_memory(po.fuse(lambda z: po.real(z) * 1)(z), z)


def test_float_arithmetic_may_raise_or_give_a_complex_number():
    def f(x, k):
        try:
            return x / k**0.5 * (1 / k)
        except ZeroDivisionError:
            return x

    for order in ([4.0, 0.0, -4.0, 9.0], [0.0, -4.0, 4.0]):
        fused = po.fuse(f)
        for k in order:
            with np.errstate(all="ignore"):
                assert_allclose(fused(np.ones(2), k), f(np.ones(2), k), strict=True)


def test_a_library_call_may_have_a_parameter_that_cannot_be_hashed():
    picked = po.op(primitive=True)(lambda xp, x, places: x[places])
    assert_array_equal(po.fuse(lambda x: picked(x, [2, 0]) + 1)(np.arange(3.0)), [3, 1])
