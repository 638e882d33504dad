"""Row ops on hard inputs: every entry of the value, gradient and Hessian against mpmath."""

import functools

import mpmath as mp
import numpy as np
import pytest

import portops as po
from conformance.record import each
from conformance.records import normalization, softmax

ULPS = 8
# Differences of a dominant entry's tiny slopes need room for both them and the step.
BITS, STEP = 1200, mp.mpf(2) ** -200

LOGITS = [
    [0.1, -30.3],
    [0.1, -30.3, -41.7],
    [25.3, 0.7, -3.1],
    [7.7, 0.1, 0.2],
    [1e6, 1e6 - 17.5, 1e6 - 20],
    [-1e-3, -60.7, -50.1],
]
VECTORS = [[1e4, 0.7, -1.3], [3e12, 1.1e12, 0.3e12], [3e-15, 1.1e-15, 0.3e-15], [1.3, 1e-9]]
OFFSET_ROWS = [
    [1e6 + 1, 1e6 - 2.5, 1e6 + 0.25, 1e6 + 7],
    [1e15, -2.5e15, 0.25e15, 7e15],
    [1e-17, -2.5e-17, 0.25e-17, 7e-17],
]
WEIGHTED = [
    ([0.1, -120.3], [1e-30, 1e30]),
    ([0.1, 30.3, 3.3], [1e10, 1e-20, 3]),
    ([-50.1, -50.7], [1e-3, 1e-33]),
]


def _partial(name, module, **params):
    exact = getattr(module, f"exact_{name}")
    return name, functools.partial(getattr(po, name), **params), functools.partial(exact, **params)


def _cases():
    for row in LOGITS:
        for name in ("softmax", "log_softmax", "logsumexp", "logcumsumexp"):
            yield *_partial(name, softmax), row
        for label in map(np.array, (0, 1)):
            yield (
                f"cross_entropy-{label}",
                lambda x, label=label: po.cross_entropy(x, label),
                lambda x, label=label: softmax.exact_cross_entropy(x, label),
                row,
            )
    for row in VECTORS:
        yield *_partial("normalize", normalization), row
        yield *_partial("rms_norm", normalization, eps=2.0**-120), row
    for row in OFFSET_ROWS:
        yield *_partial("layer_norm", normalization, eps=0), row
    yield *_partial("layer_norm", normalization, eps=2.0**-17), [100.3, -7.1]
    for row, weights in WEIGHTED:
        weights = np.float32(weights).astype(float)
        yield (
            "weighted",
            lambda x, w=weights: po.logsumexp(x, weights=w.astype(x.dtype)),
            lambda x, w=weights: softmax.exact_logsumexp(x, w),
            row,
        )


def _exact_slopes(f, x):
    """Return the Jacobian of `f`, with the axis of `x` last."""
    steps = np.diag(abs(x) * STEP)
    columns = [(f(x + step) - f(x - step)) / (2 * sum(step)) for step in steps]
    return np.stack([np.asarray(column, object) for column in columns], axis=-1)


def _forward_slopes(f):
    def slopes(x):
        return po.stack([po.jvp(f, (x,), (t,))[1] for t in np.eye(len(x), dtype=x.dtype)], axis=-1)

    return slopes


def _reverse_slopes(f):
    def slopes(x):
        out, pullback = po.vjp(f, x)
        seeds = np.eye(out.size, dtype=x.dtype).reshape(-1, *out.shape)
        rows = [pullback(np.asarray(seed))[0] for seed in seeds]
        return po.reshape(po.stack(rows), (*out.shape, len(x)))

    return slopes


def _assert_right(actual, exact, what, *, entrywise):
    expected = np.asarray(exact, object).astype(float)
    expected = np.where(abs(expected) < 1e-150, 0, expected)  # the noise of the differences
    size = abs(expected) if entrywise else abs(expected).max()
    limits = np.finfo(actual.dtype)
    ulps = abs(actual - expected) / np.spacing(np.maximum(size, limits.tiny).astype(actual.dtype))
    assert ulps.max() <= ULPS, f"{what}: {actual} is {ulps.max():.0f} ULP from {expected}"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "f", "exact", "row"), [pytest.param(*c, id=f"{c[0]}-{c[3]}") for c in _cases()]
)
def test_value_and_two_derivatives(name, f, exact, row, dtype):
    x = np.array(row, dtype)
    with mp.workprec(BITS):
        point = each(mp.mpf)(x.astype(float))
        value, first = exact(point), _exact_slopes(exact, point)
        second = _exact_slopes(functools.partial(_exact_slopes, exact), point)
    # Subtracting a mean is accurate beside the largest entry, not beside each.
    check = functools.partial(_assert_right, entrywise=name != "layer_norm")
    check(f(x), value, "value")
    for inner in (_forward_slopes, _reverse_slopes):
        check(inner(f)(x), first, inner.__name__)
        for outer in (_forward_slopes, _reverse_slopes):
            check(outer(inner(f))(x), second, f"{outer.__name__} of {inner.__name__}")


@pytest.mark.parametrize("f", [po.softmax, po.layer_norm])
def test_a_constant_sum_has_a_gradient_of_exactly_zero(f):
    x = np.random.default_rng(0).normal(size=(20, 7))
    assert not po.grad(lambda x: 3 * po.sum(f(x)))(x).any()


def test_a_scaled_float16_gradient_does_not_come_from_the_rounded_softmax():
    _, pullback = po.softmax.vjp(np.float16([16, 0]))
    slope = 1024 * np.exp(-16)
    np.testing.assert_allclose(pullback(np.float16([1024, 0]))[0], [slope, -slope], rtol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("offset", [-720, -100, -2.5, 0, 100, 720])
def test_tiny_logsumexp_is_right_whichever_path_it_takes(dtype, offset):
    x = (np.random.default_rng(1).normal(size=(4, 16)) + offset).astype(dtype)
    x[0] = [0] + [-20] * 15
    with mp.workprec(100):
        expected = softmax.exact_logsumexp(each(mp.mpf)(x.astype(float)), axis=1)
    for row, wanted in zip(x, expected, strict=True):
        result = po.logsumexp(row)
        assert (type(result), result.dtype) == (np.ndarray, dtype)
        _assert_right(result, wanted, "value", entrywise=True)
    assert po.logsumexp(x[1:], -1, keepdims=True).shape == (3, 1)
