"""Running sums, products and `logcumsumexp` in kernels."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_array_max_ulp

import portops as po
from portops._fuse.llvm.target import Cpu
from tests.fuse.scans import SCANS, check_scan

pytest.importorskip("llvmlite")


@pytest.mark.parametrize("name", SCANS)
@pytest.mark.parametrize(
    ("shape", "dtype", "order"),
    [((3, 203), "float64", "C"), ((21, 37), "float32", "F"), ((19, 5), "float32", "C")],
)
def test_a_value_and_its_pullback(name, shape, dtype, order):
    assert check_scan(name, shape, dtype, order) <= 3


def test_a_long_product_is_cut_into_runs():
    check_scan("prod", (2, 1009), "float64")


def test_lines_are_cut_into_blocks_for_a_target_that_needs_many(monkeypatch):
    monkeypatch.setattr(Cpu, "scan_lines", 100)
    assert check_scan("cumulative_sum", (2, 300), "float32") > 2


@pytest.mark.parametrize("axis", [0, 1])
def test_long_lines_do_not_drift(axis):
    count = 20_000
    x = np.moveaxis(np.full((count, 4), 0.1), 0, axis).copy()
    steps = np.expand_dims(np.arange(1, count + 1), 1 - axis) + 0 * x
    scans = po.fuse(lambda x, y: (po.logcumsumexp(x, axis), po.cumulative_sum(y, axis=axis)))
    logs, sums = scans(x, x.astype(np.float32))
    assert_array_max_ulp(logs, 0.1 + np.log(steps), 2)
    assert_array_equal(sums, (steps * float(np.float32(0.1))).astype(np.float32))


def test_running_sums_of_weights_never_fall():
    rng = np.random.default_rng(0)
    x = rng.random(5000) * (rng.random(5000) < 0.5)
    steps = np.diff(po.fuse(po.cumulative_sum)(x))
    assert_array_equal(np.sign(steps), np.sign(x[1:]))


def test_integers_wrap_as_in_numpy():
    x = np.random.default_rng(0).integers(-64, 64, (3, 70), np.int8) | 1

    def everything(x):
        return [
            f(x, axis=1, dtype=np.int8) for f in (po.cumulative_sum, po.cumulative_prod, po.prod)
        ]

    expected = [f(x, 1, np.int8) for f in (np.cumsum, np.cumprod, np.prod)]
    for found, wanted in zip(po.fuse(everything)(x), expected, strict=True):
        assert_array_equal(found, wanted, strict=True)


def test_every_mix_of_special_factors():
    specials = [0, -0.0, np.inf, -np.inf, np.nan, -3, 2.0**-1070]
    x = np.array(list(itertools.product(specials, repeat=3)))
    value, pullback = po.vjp(po.fuse(lambda x: po.prod(x, axis=1)), x)
    others = np.stack([np.delete(x, at, axis=1) for at in range(3)], axis=1)
    with np.errstate(all="ignore"):
        finite = np.where(abs(x) == 2.0**-1070, 1, x).prod(1)  # or two of them would give zero
        assert_array_equal(value, np.where(np.isfinite(finite), x.prod(1), finite))
        assert_array_equal(pullback(np.ones(len(x)))[0], np.where(others.all(2), others.prod(2), 0))


@pytest.mark.parametrize("length", [3, 1009])
def test_a_product_in_a_compiled_loop(length):
    rows = np.ldexp(1.0, np.random.default_rng(0).integers(-2, 3, (4, length)))

    def total(rows):
        return po.scan(lambda total, row: (total + po.prod(row), None), np.zeros(()), rows)[0]

    value, gradient = po.fuse(po.value_and_grad(total))(rows)
    assert_array_max_ulp(value, rows.prod(1).sum(), 1)
    assert_array_equal(gradient, rows.prod(1, keepdims=True) / rows)
