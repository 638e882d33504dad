"""Random bodies give the values and the derivatives of the Python loop."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import portops as po
from portops.testing._targets import to_host
from tests.loops import plain
from tests.loops.random_bodies import parameters, program_of, source_of

# With 3, each array fits in registers; with 12, only the vectors do; with 70, none does.
SIZES = (3, 12, 70)


def results(flow, program, params, *, fuse=False, second_order=False):
    def loss(params):
        return sum(po.sum(po.sin(x + 0.5)) for x in program(flow, params))

    def everything(params):
        found = [*program(flow, params), *po.grad(loss)(params)]
        return [*found, *po.jvp(po.grad(loss), (params,), (params,))[1]] if second_order else found

    return (flow.fuse(everything) if fuse else everything)(params)


@functools.cache
def truth(seed, size, *, views, second_order):
    program, params = program_of(source_of(seed, size, views=views)), parameters(seed, size)
    with po.using_config(jit=False):
        return results(plain, program, params, second_order=second_order)


def check(seed, convert=np.copy, *, views=True, fuse=False, second_order=False):
    size = SIZES[seed % len(SIZES)]
    source, params = source_of(seed, size, views=views), parameters(seed, size)
    given = tuple(map(convert, params))
    found = results(po, program_of(source), given, fuse=fuse, second_order=second_order)
    expected = truth(seed, size, views=views, second_order=second_order)
    for got, wanted in zip(found, expected, strict=True):
        atol = 1e-11 * max(np.abs(wanted).max(), 1)
        assert_allclose(to_host(got), wanted, rtol=0, atol=atol, err_msg=source)
    for after, before in zip(given, params, strict=True):
        assert_array_equal(to_host(after), before, err_msg=source)


@pytest.mark.parametrize("jit", [False, True], ids=["uncompiled", "compiled"])
@pytest.mark.parametrize("seed", range(24))
def test_against_the_python_loop(seed, jit):
    with po.using_config(jit=jit):
        check(seed, fuse=seed % 4 == 1, second_order=seed % 8 == 0)
