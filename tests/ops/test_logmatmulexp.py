import numpy as np
from numpy.testing import assert_allclose

import portops as po
from portops._ops.log_domain import logmatmulexp


def test_blocks_of_rows_make_up_the_product(monkeypatch):
    monkeypatch.setattr(logmatmulexp, "_BLOCK_TERMS", 50)
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 5, 4)), rng.normal(size=(4, 3))
    product = np.exp(a) @ np.exp(b)
    out, pullback = po.logmatmulexp.vjp(a, b)
    assert_allclose(out, np.log(product), rtol=1e-13)
    assert_allclose(pullback(np.ones_like(out))[0], np.exp(a) * ((1 / product) @ np.exp(b).T))


def test_the_gradient_of_a_small_term_keeps_its_precision():
    a, b = np.random.default_rng(0).uniform(-20, 20, (2, 200)).astype(np.float32)
    terms = np.exp(a.astype(float) + b)
    found = po.grad(po.logmatmulexp)(a, b)
    assert_allclose(found, terms / terms.sum(), rtol=4 * np.finfo(np.float32).eps)
