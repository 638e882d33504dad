"""What is exact, where conformance would allow a few ULP."""

import numpy as np
import pytest

import portops as po
from portops.testing._targets import to_host


def on(target, function, x):
    with target.running():
        return to_host(function(target.from_host(x, x.dtype.name)))


@pytest.fixture(params=["float32", "float64"])
def info(request):
    return np.finfo(request.param)


def test_exp2_is_exact_at_integers(portops_target, info):
    n = np.arange(info.minexp, info.maxexp)
    for dtype in filter(portops_target.has, [info.dtype.name, f"complex{2 * info.bits}"]):
        found = on(portops_target, po.exp2, n.astype(dtype))
        np.testing.assert_array_equal(found, np.ldexp(1.0, n))


def test_cbrt_is_exact_on_cubes(portops_target, info):
    whole = np.arange(1, 2 ** ((info.nmant + 1) // 3))
    roots = np.outer(whole, [1, -(2.0**-40), 2.0**30]).astype(info.dtype)
    if portops_target.has(info.dtype.name):
        np.testing.assert_array_equal(on(portops_target, po.cbrt, roots * roots * roots), roots)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_betaln_has_a_mixed_derivative_where_the_sum_overflows(dtype):
    a = np.array(0.75 * np.finfo(dtype).max, dtype)
    mixed = po.grad(po.grad(po.betaln), argnums=1)(a, a)
    np.testing.assert_allclose(float(mixed), -0.5 / float(a), rtol=32 * np.finfo(dtype).eps)
