"""The short path for small arrays gives what the general one does."""

import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import portops as po
from portops._transforms.tape import ReverseTrace

FUNCTIONS = {
    "arithmetic": lambda a, b: (2 - a) * b / (a + 1.5) - b,
    "functions": lambda a, b: po.tanh(a) ** 2.0 + po.log(b) * po.sigmoid(a) ** b,
    "kinks": lambda a, b: po.where(a > 1, po.sqrt(a - 1), po.maximum(a, b)),
    "matmul": lambda a, b: po.reshape(a, (-1, 1)) @ po.reshape(b, (1, -1)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("shapes", [((2, 3), (2, 3)), ((2, 1), (3,)), ((), ()), ((0, 1), (1,))])
@pytest.mark.parametrize("dtypes", [("f4", "f4"), ("f8", "f8"), ("f4", "f8"), ("f2", "f2")])
def test_both_paths_agree(name, shapes, dtypes, monkeypatch):
    rng = np.random.default_rng(0)
    args = [
        rng.uniform(0.5, 2, shape).astype(dtype)
        for shape, dtype in zip(shapes, dtypes, strict=True)
    ]

    def results():
        out, pullback = po.vjp(FUNCTIONS[name], *args)
        return out, *pullback(out)

    quick = results()
    monkeypatch.setattr(ReverseTrace, "call_quickly", lambda *_: None)
    for found, expected in zip(quick, results(), strict=True):
        assert type(found) is np.ndarray
        assert_array_equal(found, expected, strict=True)


def test_it_is_taken(monkeypatch):
    monkeypatch.delattr(ReverseTrace, "process")
    assert po.grad(lambda x: po.sqrt(x) * 3 + x)(4.0) == 1.75


def test_it_keeps_only_what_the_rules_name():
    x = np.ones(2)
    reference = weakref.ref(x)
    out, _pullback = po.vjp(po.sqrt, x)
    del x
    assert reference() is None
    assert_array_equal(out, [1, 1])


def test_errors_still_name_the_op():
    with pytest.raises(ValueError, match="add: the shapes"):
        po.vjp(po.add, np.ones(2), np.ones(3))
    with pytest.raises(ValueError, match="matmul: the inner dimensions"):
        po.vjp(po.matmul, np.ones(2), np.ones(3))
