"""Each loop, under each transform and nested with others, gives what Python's own does."""

import random

import pytest
from numpy.testing import assert_allclose

import portops as po
from portops.testing._targets import to_host
from tests.loops import plain
from tests.loops.programs import BASIC, NESTED, POINT, TRANSFORMS, transformed, truth

ORDERS = {"hessian": 2, "vmap": 0, "fuse": 0, "checkpoint": 0}


def name_of(program):
    return program.__name__


def random_chain(seed):
    """Return three or four transforms, which differentiate two or three times."""
    rng = random.Random(seed)
    while True:
        chain = rng.choices(list(TRANSFORMS), k=rng.choice([3, 4]))
        if sum(ORDERS.get(name, 1) for name in chain) in (2, 3):
            return " ".join(chain)


def check(program, chain, x=POINT, tolerance=1e-9):
    got = transformed(po, program, chain)(x)
    assert (type(got), got.dtype) == (type(x), x.dtype)
    assert_allclose(to_host(got), truth(program, chain), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("program", BASIC + NESTED, ids=name_of)
def test_the_truth_agrees_with_finite_differences(program):
    step = 1e-6 * po.cos(POINT)
    ahead, behind = (program(plain, POINT + sign * step) for sign in (1, -1))
    assert_allclose(truth(program, "jvp"), (ahead - behind) / 2e-6, rtol=1e-7, atol=1e-8)


@pytest.mark.usefixtures("jit")
@pytest.mark.parametrize("program", BASIC, ids=name_of)
def test_under_each_transform(program):
    for chain in ("", *TRANSFORMS):
        check(program, chain)


@pytest.mark.usefixtures("jit")
@pytest.mark.parametrize("program", NESTED, ids=name_of)
def test_nested(program):
    check(program, "grad vmap")


@pytest.mark.parametrize("program", BASIC, ids=name_of)
def test_to_third_order(program):
    with po.using_config(jit=False):
        for chain in ("grad grad grad", "jvp vmap vjp jvp", random_chain(program.__name__)):
            check(program, chain)


@pytest.mark.parametrize("program", BASIC, ids=name_of)
def test_with_debug(program):
    with po.using_config(debug=True):
        check(program, "jvp vmap grad")


@pytest.mark.parametrize("program", BASIC + NESTED, ids=name_of)
def test_on_each_back_end(portops_target, program):
    x = portops_target.from_host(POINT, precision := portops_target.floats[0])
    chains = ["grad"] if program in NESTED else ["", "grad vmap", "fuse jvp checkpoint vjp"]
    for chain in chains:
        check(program, chain, x, 1e-9 if precision == "float64" else 2e-4)
