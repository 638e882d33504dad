"""A float cast to an integer has one answer, by whatever way it is cast."""

import array
import math

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal

import portops as po

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
WILD = [math.nan, -math.inf, -1e20, -200.5, -1.0, -0.9, 2.9, 300.0, 1e20, math.inf]


def exact(values, name):
    """Work in Python's integers, which have no limits."""
    limits = np.iinfo(name)

    def one(value):
        if math.isinf(value):
            return limits.max if value > 0 else limits.min
        return 0 if math.isnan(value) else min(max(int(value), limits.min), limits.max)

    return [one(float(value)) for value in values]


def edges(dtype):
    """Return the floats at and beside each integer dtype's limits."""
    powers = [sign * 2.0**bits for sign in (1, -1) for bits in (0, 7, 8, 15, 16, 31, 32, 63, 64)]
    with np.errstate(all="ignore"):
        x = np.array([*WILD, *powers, *(each - 1 for each in powers)]).astype(dtype)
        return np.concat([x, np.nextafter(x, dtype(np.inf)), np.nextafter(x, dtype(-np.inf))])


def as_ints(x):
    return [int(x[at]) for at in range(x.shape[0])]


@pytest.mark.parametrize("source", [np.float16, bfloat16, np.float32, np.float64])
def test_unfused_fused_and_large_casts_agree(source):
    x = edges(source)
    fused = po.fuse(lambda x: [po.astype(x, name) for name in INTEGERS])(x)
    for name, in_kernel in zip(INTEGERS, fused, strict=True):
        expected = np.array(exact(x, name), name)
        assert_array_equal(in_kernel, expected, strict=True)
        with po.using_config(jit=False):
            assert_array_equal(po.astype(x, name), expected, strict=True)
            assert [po.astype(each, name) for each in x] == list(expected)
    large = po.astype(np.resize(x, 2**16), np.uint8)
    assert_array_equal(large, np.resize(exact(x, "uint8"), 2**16))


@pytest.mark.parametrize("name", INTEGERS)
def test_every_back_end_agrees(xp, device, name):
    dtypes = xp.__array_namespace_info__().dtypes(device=device)
    # A device may lack 64 bits.
    for source in sorted({"float32", "float64"} & dtypes.keys()) if name in dtypes else ():
        values = edges(getattr(np, source))
        x = xp.asarray(values.tolist(), dtype=dtypes[source], device=device)
        cast = po.astype(x, dtypes[name])
        assert cast.dtype == dtypes[name]
        assert xp.all(cast == xp.asarray(np.array(exact(values, name), name), device=device))


def assigned(xp, x, dtype):
    out = xp.zeros(x.shape, dtype=dtype)
    out[...] = x
    return out


def assigned_by_index(xp, x, dtype):
    out = xp.zeros(x.shape, dtype=dtype)
    out[np.arange(x.size)] = x
    return out


WAYS = {
    "asarray": lambda xp, x, dtype: xp.asarray(x, dtype=dtype),
    "asarray of a list": lambda xp, x, dtype: xp.asarray(WILD, dtype=dtype),
    "asarray of arrays": lambda xp, x, dtype: xp.asarray([x], dtype=dtype)[0],
    "asarray of a buffer": lambda xp, x, dtype: xp.asarray(array.array("d", WILD), dtype=dtype),
    "full": lambda xp, x, dtype: xp.stack([xp.full((), each, dtype=dtype) for each in WILD]),
    "full of an array": lambda xp, x, dtype: xp.full(x.shape, x, dtype=dtype),
    "sum": lambda xp, x, dtype: xp.sum(x[None], axis=0, dtype=dtype),
    "prod": lambda xp, x, dtype: xp.prod(x[None], axis=0, dtype=dtype),
    "cumulative_sum": lambda xp, x, dtype: xp.cumulative_sum(x[None], axis=0, dtype=dtype)[0],
    "assignment": assigned,
    "assignment by index": assigned_by_index,
}


@pytest.mark.parametrize("name", ["uint8", "int64"])
@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_cast_agrees(way, name):
    x, expected = np.array(WILD), np.array(exact(WILD, name), name)
    f = po.fuse(lambda x: WAYS[way](po.namespace(x), x, np.dtype(name)))
    for jit in (True, False):
        with po.using_config(jit=jit):
            assert_array_equal(f(x), expected, strict=True)
    if not way.startswith("assignment"):  # to a plain array, that is NumPy's own
        assert_array_equal(WAYS[way](po.namespace(), x, name), expected, strict=True)


@pytest.mark.parametrize("jit", [True, False])
def test_float_arguments_agree(jit):
    @po.fuse
    def f(x, number):
        x = x * 1
        x[0] = number
        return x[0], po.full_like(x, number)[1], po.namespace(x).asarray(number, dtype=x.dtype)

    with po.using_config(jit=jit):
        for number, expected in zip(WILD, exact(WILD, "int8"), strict=True):
            assert list(f(np.ones(2, np.int8), number)) == [expected] * 3


def test_integers_beside_floats_stay_exact():
    got = po.namespace().asarray([[2**62 + 1, 1e30]], dtype=np.int64)
    assert got.tolist() == [[2**62 + 1, 2**63 - 1]]


def test_linspace_beyond_the_range():
    got = po.namespace().linspace(-200.0, 400.0, 4, dtype=np.uint8)
    assert got.tolist() == [0, 0, 200, 255]


@pytest.mark.parametrize("endpoint", [True, False])
@pytest.mark.parametrize(
    ("start", "stop", "num"), [(-3, 1, 4), (0, 9, 10), (-7, 42, 50), (-1.5, 2, 1), (0, 1, 0)]
)
def test_linspace_of_integers_between_arrays(xp, device, start, stop, num, endpoint):
    def spaced(a, b):
        return po.namespace(a).linspace(a, b, num, dtype=xp.int32, endpoint=endpoint)

    ends = [xp.asarray(each, dtype=xp.float32, device=device) for each in (start, stop)]
    expected = np.linspace(start, stop, num, endpoint, dtype=np.int32).tolist()
    assert as_ints(spaced(*ends)) == as_ints(po.fuse(spaced)(*ends)) == expected


def test_linspace_of_integers_between_traced_numbers():
    fused = po.fuse(lambda x, start: x + po.namespace(x).linspace(start, 1.0, 4, dtype=x.dtype))
    assert fused(np.zeros(4, np.int64), -3.0).tolist() == [-3, -2, -1, 1]


def test_a_sum_on_every_back_end(xp, device):
    x = xp.asarray([WILD], dtype=xp.float32, device=device)
    assert as_ints(po.sum(x, axis=0, dtype=xp.int8)) == exact(WILD, "int8")


def test_a_cast_that_also_moves():
    strict = pytest.importorskip("array_api_strict")
    moved = po.astype(strict.asarray(WILD), strict.int8, device=strict.Device("device1"))
    assert as_ints(moved) == exact(WILD, "int8")
