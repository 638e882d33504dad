"""The conformance driver and the accuracy sweep must be able to fail."""

import mpmath as mp
import numpy as np
import pytest

import portops as po
from conformance import test_cases
from conformance.accuracy.measure import PATHS, Sweep
from conformance.accuracy.truth import true_values
from conformance.driver import Refusals, trials
from conformance.exact import check_exactly
from conformance.record import Call, Elementwise, inf, nan


def worst(function, formula):
    sweep = Sweep(Elementwise("trial", formula, call=function), "float32", 100)
    return {order: each.ulps for order, each in sweep.of_portops(PATHS["unfused"]).items()}


def test_the_sweep_finds_a_derivative_built_from_a_rounded_output():
    tanh = po.elementwise(lambda xp, x: xp.tanh(x))
    tanh.defpartials(x=lambda out: 1 - out * out)
    errors = worst(tanh, mp.tanh)
    assert errors["value"] < 4
    assert errors["first"] > 1e6


def test_the_sweep_finds_an_overflow_along_the_way():
    assert worst(lambda x: po.sqrt(po.square(x)), abs)["value"] == inf


def test_the_sweep_counts_in_units_in_the_last_place():
    def one_off(x):
        return po.add(x, np.spacing(np.float32(1)) * 3) if isinstance(x, np.ndarray) else x

    record = Elementwise("trial", lambda x: x, [(1, 1.5)], call=one_off)
    assert Sweep(record, "float32", 20).of_portops(PATHS["unfused"])["value"].ulps == 3


@pytest.mark.parametrize("x", [-700.0, -1e-250, 0.5, 40.0, 700.0])
def test_the_sweeps_truth_survives_cancellation_in_the_formula(x):
    record = Elementwise("softplus", lambda x: mp.log(1 + mp.exp(x)))
    found = true_values(record, [x], [(), (0,), (0, 0)], "float64")
    with mp.workprec(100):
        expected = [mp.log1p(mp.exp(x)), 1 / (1 + mp.exp(-x)), mp.sech(x / 2) ** 2 / 4]
    assert [float(each) for each in found] == [float(each) for each in expected]


@pytest.mark.parametrize("gap", [2.0**-53, 2.0**-42])
def test_the_sweeps_truth_holds_next_to_a_pole(gap):
    record = Elementwise("pole", lambda x: 1 / (1 - x))
    found = true_values(record, [1 - gap], [(), (0,), (0, 0)], "float64")
    assert [float(each) for each in found] == [1 / gap, 1 / gap**2, 2 / gap**3]


def test_a_value_off_in_its_twelfth_digit_differs_from_mpmaths():
    record = Elementwise("sqrt", lambda x: mp.sqrt(x) * (1 + 1e-12), [(0, inf)])
    with pytest.raises(AssertionError, match="differs from the reference"):
        check_exactly(trials(record, "real")[0], record.reference)


@pytest.mark.parametrize(
    "edge",
    [
        Call([4]).gives([2 + 9 * 2.0**-51], dtype="float64"),
        Call([1e-80]).gives([0], dtype="float64"),
        Call([4]).gives([nan]),
        Call([0]).gives(grad=[1e38]),
        Call([4]).gives(second=[1 / 32]),
    ],
)
def test_a_wrong_edge_fails(edge):
    with pytest.raises(AssertionError, match="differs from the expected"):
        test_cases.test_edges(Elementwise("sqrt", mp.sqrt, cases=[edge]), PATHS["unfused"])


def test_an_unsupported_pair_must_raise():
    record = Elementwise("sqrt", mp.sqrt, unsupported={"numpy": "for no reason"})
    with pytest.raises(pytest.fail.Exception, match="nothing raised"):
        Refusals(record, PATHS["unfused"]).require_one()
