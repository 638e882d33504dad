"""``using_config(debug=True)``: each fault raises at the user's line, and nothing else does."""

import re

import numpy as np
import pytest
from array_api_compat import is_dask_array, is_jax_array
from numpy.testing import assert_allclose, assert_array_equal

import portops as po

X = np.array([-1.0, 0.0, 4.0])


@pytest.fixture(autouse=True)
def _debugging():
    with po.using_config(debug=True):
        yield


def at_line(function, offset=0):
    return re.escape(f"{__file__}:{function.__code__.co_firstlineno + offset}") + r"\b"


def total(f):
    return lambda x: po.sum(f(x))


DERIVATIVES = {
    "grad": lambda f: po.grad(total(f)),
    "jvp": lambda f: lambda x: po.jvp(f, (x,), (po.ones_like(x),))[1],
    "vjp": lambda f: lambda x: po.vjp(f, x)[1](po.ones_like(x))[0],
    "jacobian": lambda f: lambda x: po.sum(po.jacobian(f)(x), axis=0),
    "vmap of grad": lambda f: po.vmap(po.grad(f)),
    "fuse of grad": lambda f: po.fuse(po.grad(total(f))),
    "grad of fuse": lambda f: po.grad(total(po.fuse(f))),
    "checkpoint": lambda f: po.grad(total(po.checkpoint(f))),
}


@pytest.mark.parametrize("transform", [po.fuse, po.vmap, lambda f: po.value_and_grad(total(f))])
def test_the_first_nan_that_reaches_a_result_is_named(transform):
    def f(x):
        hidden = po.where(x > 0, po.sqrt(x), 0)
        shown = po.acos(x + hidden)
        return po.log(shown - 5)

    with pytest.raises(FloatingPointError, match=rf"\bacos at {at_line(f, 2)}"):
        transform(f)(X)


def test_an_op_called_by_itself_raises_at_any_size(xp, device):
    for size in (3, 2**16):
        x = xp.full(size, xp.inf, device=device)
        if is_dask_array(x):  # looking would compute it
            assert np.isnan(po.subtract(x, xp.inf).compute()).all()
            continue
        with pytest.raises(FloatingPointError, match=r"subtract at .*test_debug\.py"):
            po.subtract(x, xp.inf)


def test_a_composite_is_named_as_it_was_called():
    norm = po.op(composite=True, name="spread")(lambda xp, x: xp.log(x) * 2)
    with pytest.raises(FloatingPointError, match=r"\b(spread|log) at "):
        po.fuse(norm)(X)
    with pytest.raises(FloatingPointError, match=r"\bspread at "):
        norm(X)


def test_nans_from_the_caller_pass():
    x = np.array([np.nan, 1.0])
    assert_array_equal(po.fuse(lambda x: po.where(x > 0, np.nan, po.exp(x)))(x), [np.nan] * 2)
    assert_array_equal(po.grad(total(po.square))(x), [np.nan, 2])
    with pytest.raises(FloatingPointError, match="sqrt"):
        po.sqrt(-x)


@pytest.mark.parametrize("name", DERIVATIVES)
def test_a_nan_in_a_derivative_names_the_line_of_the_forward(name):
    odd = po.elementwise(name="odd")(lambda xp, x: x * 1)
    odd.defpartials(x=lambda x: x / x)

    def f(x):
        return odd(x) * 2

    with pytest.raises(FloatingPointError, match=f"the derivative of odd at {at_line(f, 1)}"):
        DERIVATIVES[name](f)(X)


def test_a_rule_that_cannot_be_traced_is_checked_too():
    foreign = po.elementwise(name="foreign", primitive=True)(lambda xp, x: np.sinc(x))
    foreign.defvjp("x")(lambda g, x: g * np.sqrt(x.ravel()))
    assert_array_equal(po.grad(total(foreign))(X * X), abs(X))
    with pytest.raises(FloatingPointError, match="the derivative of foreign"):
        po.grad(total(foreign))(X)


@pytest.mark.parametrize("name", DERIVATIVES)
@pytest.mark.parametrize(
    "f",
    [
        lambda x: po.cos(po.sqrt(x)),
        lambda x: po.sqrt(x) ** 2,
        lambda x: po.sqrt(x) * po.sqrt(x),
        lambda x: po.sqrt(x * x * x) + po.sqrt(1 - po.cos(x)),
    ],
)
def test_a_zero_that_wins_by_accident_raises(f, name):
    with pytest.raises(FloatingPointError, match=f"zero won over an infinity in .*{at_line(f)}"):
        DERIVATIVES[name](f)(np.array([0.0, 4.0]))
    with po.using_config(debug=False):
        expected = DERIVATIVES[name](f)(np.array([1.0, 4.0]))
    assert_allclose(DERIVATIVES[name](f)(np.array([1.0, 4.0])), expected)


@pytest.mark.parametrize("name", DERIVATIVES)
@pytest.mark.parametrize(
    "f",
    [
        lambda x: po.where(x > 0, po.sqrt(x), 0),
        lambda x: po.where(x > 0, po.cos(po.sqrt(x)), 0),
        lambda x: po.sqrt(po.abs(x) + (x < 0)) * (x > 0) * po.exp(x),
        lambda x: po.sqrt(po.relu(x)),
        lambda x: po.sqrt(po.clip(x, 0.0, 9.0)) * po.relu(x - 1),
    ],
)
def test_a_zero_that_a_selection_made_does_not(f, name):
    with po.using_config(debug=False):
        expected = DERIVATIVES[name](f)(X)
    assert_allclose(DERIVATIVES[name](f)(X), expected)


def test_indexing_masks_and_the_distance_of_a_point_from_itself_are_selections():
    mask = np.array([0.0, 1.0])
    for f in (lambda x: po.sqrt(x)[1], lambda x: po.sqrt(x) @ mask, lambda x: po.sqrt(x) * mask):
        assert_array_equal(po.grad(total(f))(np.array([0.0, 4.0])), [0, 0.25])
    distances = po.grad(lambda x: po.sum(po.sqrt((x[:, None] - x) ** 2)))
    assert_allclose(distances(X), [-4, 0, 4])


def test_an_array_that_was_differentiated_can_then_serve_as_a_mask():
    mask = np.array([0.0, 1.0])
    gradient = po.grad(lambda m: po.sum(m * m))(mask)
    for each in (mask, gradient):
        assert po.grad(lambda x, m: po.sum(po.sqrt(x) * m))(mask, each)[0] == 0


def test_an_array_overwritten_under_a_pullback(xp, device):
    def f(x):
        return po.sin(x)

    x = xp.ones(3, device=device)
    pullback = po.vjp(f, x)[1]
    pullback(x)
    overwritten = pytest.raises(RuntimeError, match=f"sin at {at_line(f, 1)}.*overwritten")
    with pytest.raises(TypeError, match="immutable") if is_jax_array(x) else overwritten:
        x[0] = 2
        pullback(x)


def test_a_buffer_too_large_to_be_copied():
    def f(x):
        buffer = np.ones(x.shape)
        y = x * buffer
        buffer += 1
        return po.sum(y)

    assert set(po.grad(f)(np.ones(2**16))) == {1}
    with pytest.raises(RuntimeError, match=f"multiply at {at_line(f, 2)}"):
        po.grad(f)(np.ones(2**16 + 1))


@pytest.mark.parametrize("first_debugged", [True, False])
def test_a_stale_trace(first_debugged):
    pytest.importorskip("llvmlite")
    held = np.ones(3)

    def first(array):  # which hides from `fuse` that NumPy reads the array too
        return float(array[0])

    fused = po.fuse(lambda x: x * held + first(held))
    with po.using_config(debug=first_debugged):
        fused(X)
    held[1] = 5  # which is live
    assert_array_equal(fused(X), X * held + 1)
    held[0] = 5
    with pytest.raises(RuntimeError, match=r"test_debug\.py:\d+ no longer gives"):
        fused(X)


def test_a_fused_function_changes_its_surroundings_once_for_each_call():
    class Optimizer:
        steps = 0

        @po.fuse
        def step(self, x):
            self.steps += 1
            counts["calls"] += 1
            total[...] += 2
            log.append(1)
            return x * self.steps

    optimizer, counts, total, log = Optimizer(), {"calls": 0}, np.zeros(()), []
    for count in (1, 2, 3):
        assert_array_equal(optimizer.step(X), X * count)
        assert (counts["calls"], total, len(log)) == (count, 2 * count, count)


def test_draws_keep_their_stream_and_are_not_taken_for_staleness():
    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    fused = po.fuse(lambda x: po.dropout(x, rng=ours) + po.dropout(x) * 0)
    for _ in range(3):
        assert_array_equal(fused(np.ones(50)), po.dropout(np.ones(50), rng=theirs))


def test_it_is_off_by_default_and_takes_only_a_flag():
    with po.using_config(debug=False):
        assert not po.config.debug
        assert np.isnan(po.sqrt(X)[0])
    with pytest.raises(TypeError, match="debug must be True or False"):
        po.using_config(debug=1)
