import numpy as np
import pytest

import portops as po


@pytest.fixture
def products(monkeypatch):
    """Collect the operand shapes of each product that a derivative rule runs on NumPy."""
    eager, seen = po.namespace()._backend.eager, []
    original = eager.chain_matmul

    def spy(a, b):
        seen.append((a.shape, b.shape))
        return original(a, b)

    monkeypatch.setattr(eager, "chain_matmul", spy)
    return seen


@pytest.mark.parametrize("product", [po.matmul, po.vmap(po.matmul, in_axes=(0, None))])
def test_a_shared_matrix_gets_its_gradient_from_one_product(product, products):
    x = np.arange(30.0).reshape(5, 2, 3)
    gradient = po.grad(lambda w: po.sum(product(x, w)))(np.ones((3, 4)))
    assert products == [((3, 10), (10, 4))]
    np.testing.assert_array_equal(gradient, np.einsum("bij,k", x, np.ones(4)).sum((0, 1)))


@pytest.mark.parametrize(
    "second",
    [np.ones((40, 30)), np.ones(40), np.broadcast_to(1.0, (40, 30)), np.ones((80, 9))[::2]],
)
def test_large_stacks_and_odd_strides(second):
    x = np.arange(2400.0).reshape(3, 20, 40)
    for first in (x, x[:, ::2], x[..., ::-1]):
        np.testing.assert_array_equal(po.matmul(first, second), first @ second)


def test_zero_wins_term_by_term_on_numpy():
    rng = np.random.default_rng(0)
    values = [0.0, 0.0, 0.0, 1.0, -2.0, np.inf, -np.inf, np.nan]
    t, b = rng.choice(values, (40, 3)), rng.choice(values, (3, 40))
    with np.errstate(invalid="ignore"):
        expected = np.where((t[..., None] == 0) | (b == 0), 0, t[..., None] * b).sum(axis=1)
    _, found = po.matmul.jvp((np.ones_like(t), b), (t, None))
    np.testing.assert_array_equal(found, expected)


def test_a_masked_example_may_hold_nan():
    def loss(w, x, known):
        return po.sum(po.where(known, x @ w, 0))

    xp = pytest.importorskip("array_api_strict")
    x, known = xp.asarray([[1.0, 2.0], [np.nan, np.inf]]), xp.asarray([[True], [False]])
    gradient = po.grad(loss)(xp.ones((2, 2)), x, known)
    np.testing.assert_array_equal(np.asarray(gradient), [[1, 1], [2, 2]])
