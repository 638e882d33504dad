"""`chunk_size` changes no result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import portops as po

X = np.random.default_rng(0).normal(size=(7, 3))


@pytest.mark.parametrize("size", [1, 3, 7, 100])
def test_vmap(size):
    lengths = []

    def f(x, w, *, shift):
        lengths.append(x._value.trace.size)
        return {"y": np.outer(x, w) + shift, "same": w * 2, "name": "f", "none": None}

    axes = {"y": -1, "same": None, "name": 0, "none": 0}
    found = po.vmap(f, (1, None), axes, chunk_size=size)(X.T, X[0], shift=X[:, 0])
    assert (max(lengths), sum(lengths)) == (min(size, 7), 7)
    po.tree.map(assert_array_equal, found, po.vmap(f, (1, None), axes)(X.T, X[0], shift=X[:, 0]))


@pytest.mark.parametrize("outer", [lambda f: f, po.fuse, po.jacobian])
@pytest.mark.parametrize("inner", [lambda f: f, po.fuse])
@pytest.mark.parametrize("randomness", ["same", "different"])
def test_draws(outer, inner, randomness):
    def run(chunk_size):
        rng = np.random.default_rng(1)

        def noisy(x):
            y = po.dropout(x, rng=rng) * po.random.normal(like=x, rng=5)
            return po.fori_loop(0, 2, lambda i, y: y * po.random.uniform(like=y, rng=rng), y)

        mapped = outer(po.vmap(inner(noisy), randomness=randomness, chunk_size=chunk_size))
        return mapped(X), mapped(X)

    assert_allclose(run(3), run(None), 1e-14)


def test_a_draw_from_the_system_is_shared_too():
    draws = po.vmap(lambda x: po.random.normal(like=x), chunk_size=2)(X[:, 0])
    assert len(set(draws)) == 1


@pytest.mark.parametrize("transform", [po.jacobian, po.hessian])
@pytest.mark.parametrize("f", [lambda x: np.sum(x**3), np.cumprod, lambda x: np.tile(x, 70) ** 3])
def test_jacobian_and_hessian(transform, f):
    assert_allclose(transform(f, chunk_size=2)(X[0]), transform(f)(X[0]), 1e-13)
