"""Transforms inside each other, and beside each other in threads."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import portops as po

X = np.array([0.3, -1.2, 2.0])

# Each maps an elementwise function to another, and says how many derivatives it takes.
TRANSFORMS = {
    "grad": (lambda f: po.grad(lambda x: po.sum(f(x))), 1),
    "jvp": (lambda f: lambda x: po.jvp(f, (x,), (po.namespace(x).ones_like(x),))[1], 1),
    "vmap": (lambda f: lambda x: po.vmap(f)(po.stack([x, 2 * x]))[0], 0),
    "checkpoint": (po.checkpoint, 0),
    "fuse": (po.fuse, 0),
}


@po.op
def x_exp(xp, x, /):
    """Return ``x * exp(x)``, in a way that only its rule can differentiate."""
    return po.stop_gradient(x * xp.exp(x))


x_exp.defvjp("x")(x_exp.defjvp("x")(lambda t, xp, x, out: t * (out + xp.exp(x))))


# Compiling is slow, so `fuse` joins only a few.
ORDERS = [names for names in itertools.product(TRANSFORMS, repeat=3) if "fuse" not in names]
ORDERS += [*itertools.permutations(["fuse", "grad", "vmap"]), ("jvp", "checkpoint", "fuse")]


@pytest.mark.parametrize("names", ORDERS, ids="-".join)
def test_any_order(names):
    def f(x):
        return x_exp(x) + x * po.exp(x)

    order = 0
    for name in names:
        transform, derivatives = TRANSFORMS[name]
        f, order = transform(f), order + derivatives
    assert_allclose(f(X), 2 * (X + order) * np.exp(X), atol=1e-14)


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(["grad", "jvp"], repeat=2)))
def test_an_inner_derivative_does_not_see_an_outer_one(outer, inner):
    def f(x):
        return x * TRANSFORMS[inner][0](lambda y: x * y + x)(x)

    assert_allclose(TRANSFORMS[outer][0](f)(X), 2 * X)


def test_a_pullback_made_outside_is_differentiable_in_its_cotangent():
    _, pullback = po.vjp(po.sin, X)
    assert_allclose(po.grad(lambda g: po.sum(pullback(g)[0] ** 2))(X), 2 * X * np.cos(X) ** 2)
    assert_allclose(po.vmap(pullback)(np.eye(3))[0], np.diag(np.cos(X)))


def test_an_error_leaves_no_transform_active():
    with pytest.raises(ZeroDivisionError):
        po.vmap(po.grad(po.checkpoint(lambda x: 1 // 0)))(X)
    assert type(po.namespace(X).zeros(1)) is np.ndarray


def test_nested_gradients_in_threads():
    meet = threading.Barrier(4, timeout=30)

    def work(scale):
        def inner(y, x):
            meet.wait()
            return scale * x * y * y

        def outer(x):
            meet.wait()
            return x * po.grad(inner)(x, x)

        return [float(po.grad(outer)(2.0)) for _ in range(5)]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, [1.0, 2.0, 3.0, 4.0]))
    assert results == [[24.0 * scale] * 5 for scale in (1, 2, 3, 4)]


def test_a_function_may_share_its_work_among_threads():
    def f(x):
        with ThreadPoolExecutor(2) as pool:
            return sum(pool.map(lambda n: po.grad(lambda y: x * y**n)(x), [2, 3]))

    assert po.grad(f)(2.0) == 4 * 2 + 9 * 4
