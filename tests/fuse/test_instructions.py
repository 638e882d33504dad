"""Every instruction against NumPy or mpmath, on this processor and on lesser ones."""

from functools import partial

import mpmath
import numpy as np
import pytest
from ml_dtypes import bfloat16

import portops as po
from portops._fuse import compile as compiler
from portops._fuse.llvm.target import Cpu
from tests.fuse.random_graphs import random_case
from tests.fuse.windows import WINDOWED, fenced

engine = pytest.importorskip("portops._fuse.llvm.engine")

X86 = {
    "sse2": ("x86-64", "+sse2,"),
    "avx2": ("x86-64", "+avx2,+fma,+f16c,"),
    "avx512": ("skylake-avx512", "+avx512f,+avx2,+fma,+f16c,"),
}
TARGETS = {
    name: Cpu(engine.host()._replace(name=model, features=features))
    for name, (model, features) in X86.items()
    if engine.host().is_x86 and engine.host().has(features[1:].partition(",")[0])
}
TARGETS = TARGETS or {"host": Cpu(engine.host())}
FLOATS = [-np.inf, -3e4, -2.5, -1.0, -0.5, -0.0, 0.0, 6e-8, 0.5, 1.0, 1.5, 7.0, np.inf, np.nan]
INTEGERS = [-128, -7, -1, 0, 1, 2, 7, 8, 31, 64, 127]


@pytest.fixture(params=TARGETS)
def processor(request, monkeypatch):
    monkeypatch.setattr(compiler, "target_for", lambda backend: TARGETS[request.param])


def assert_same(got, want, label):
    np.testing.assert_array_equal(got, want, strict=True, err_msg=label)
    if label not in ("maximum", "minimum", "sign"):  # which zero they give is unspecified
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


def check_against_numpy(unary, binary, values):
    a, b = values[:, None], values[None, :]

    def everything(xp, a, b):
        return [getattr(xp, x)(a) for x in unary] + [getattr(xp, x)(a, b) for x in binary]

    with np.errstate(all="ignore"):
        expected = everything(np, a, b)
    got = po.fuse(lambda a, b: everything(po, a, b))(a, b)
    for name, *pair in zip([*unary, *binary], got, expected, strict=True):
        assert_same(*pair, name)


ORDERED = ["less", "less_equal", "greater", "greater_equal", "equal", "not_equal"]
ORDERED += ["maximum", "minimum", "add", "multiply", "logical_and", "logical_xor"]
FLOORED = ["floor_divide", "remainder"]
BITWISE = ["bitwise_and", "bitwise_or", "bitwise_xor"]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_exact_float_instructions(processor, dtype):
    unary = "negative abs sign sqrt square reciprocal floor ceil round trunc"
    unary += " isnan isinf isfinite signbit logical_not"
    binary = [*ORDERED, "subtract", "divide", "copysign", *FLOORED]
    check_against_numpy(unary.split(), binary, np.array(FLOATS, dtype))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_integer_instructions(dtype):
    binary = [*ORDERED, *BITWISE, "subtract", "divide", "bitwise_left_shift", "bitwise_right_shift"]
    unary = ["negative", "abs", "sign", "square", "bitwise_invert"]
    check_against_numpy(unary, binary, np.array(INTEGERS).astype(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floored_division_of_floats(processor, dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    # Quotients are hardest next to a whole number, and where whole numbers stop being exact.
    multiples = dtype(0.1) * np.arange(1, 40, dtype=dtype)
    parts = [multiples, np.nextafter(multiples, 0), 2 ** (limits.nmant + rng.uniform(-6, 3, 60))]
    parts += [np.exp(rng.uniform(-80, 80, 30)), limits.smallest_subnormal * np.array([1, 7, 1e5])]
    sizes = np.concat([*parts, [limits.max, 3]]).astype(dtype)
    check_against_numpy([], FLOORED, np.concat([sizes, -sizes]))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_floored_division_of_integers(dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    spread = rng.integers(limits.min, limits.max, 99, dtype) >> rng.integers(
        0, limits.bits, 99, dtype
    )
    edges = np.array([*INTEGERS, 2**53 - 1, 2**53 + 1, -(2**53) - 1]).astype(dtype)
    check_against_numpy(
        [], FLOORED, np.concat([edges, spread, np.array([limits.min, limits.max], dtype)])
    )


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "float64"])
@pytest.mark.parametrize("shape", [(3, 1, 37), (2, 40_000)])
def test_searches_find_the_first_extreme_or_nan(shape, dtype):
    rng = np.random.default_rng(0)
    x = rng.integers(9, size=shape).astype(dtype)
    if x.dtype.kind == "f":
        x[0], x[-1, ..., 20::7] = -np.inf, np.nan

    def everything(xp, x):
        found = [f(x, axis=axis) for f in (xp.argmax, xp.argmin) for axis in (0, 1, -1)]
        return [*found, xp.argmax(x.mT, keepdims=True), xp.argmin(x[0])]

    for got, want in zip(po.fuse(partial(everything, po))(x), everything(np, x), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("dtype", ["int32", "float64"])
def test_one_kernel_holds_divisions_powers_and_searches(dtype):
    def function(x):
        return po.argmin(po.tan((x // 3) * 1.0) ** (x % 5), axis=1)

    (step,) = po.explain(function, np.ones((50, 70), dtype)).steps
    assert step.startswith("kernel")


def test_powers_of_float64(processor):
    rng = np.random.default_rng(0)
    edges = np.array([*FLOATS, -3.0, 2.0, 5e-324, 2.0**53 - 1, 2.0**53, 1e300, -1e300])
    with np.errstate(all="ignore"):
        expected = np.pow(edges[:, None], edges)
    got = po.fuse(po.pow)(edges[:, None], edges)
    exact = ~np.isfinite(expected) | np.isin(expected, [0, 1, -1, 4, -27, 0.125, 128])
    assert_same(got[exact], expected[exact], "pow")
    np.testing.assert_allclose(got, expected, rtol=3e-16, atol=5e-324)

    x = np.exp(np.repeat([744, 0.4, 1e-9], 100) * rng.uniform(-1, 0.95, 300))
    y = rng.uniform(-740, 709, 300) / np.log(x)  # so that the results span the whole range
    with mpmath.workdps(40):
        for base, exponent, value in zip(x, y, po.fuse(po.pow)(x, y), strict=True):
            assert abs(value - mpmath.power(base, exponent)) / np.spacing(value) <= 0.8


def test_powers_of_float32(processor):
    rng = np.random.default_rng(0)
    x = np.concat([FLOATS, [-3.0, 2.0], np.exp(rng.normal(size=40) * 9)]).astype(np.float32)[
        :, None
    ]
    y = np.concat([FLOATS, [-3.0, 2.0], rng.normal(size=40) * 5]).astype(np.float32)
    with np.errstate(all="ignore"):
        expected = np.pow(x, y, dtype=np.float64).astype(np.float32)
    assert_same(po.fuse(po.pow)(x, y), expected, "pow")


def test_boolean_instructions():
    check_against_numpy(
        ["logical_not", "bitwise_invert"], ORDERED + BITWISE, np.array([True, False])
    )


DTYPES = ["bool", "int8", "uint16", "int64", "float16", "float32", "float64"]


@pytest.mark.parametrize("source", DTYPES)
def test_casts_and_reductions(source):
    x = np.random.default_rng(0).uniform(0, 100, (3, 37)).round().astype(source)

    def everything(xp, x):
        reduced = [f(x, axis=at) for f in (xp.sum, xp.max, xp.min, xp.any, xp.all) for at in (0, 1)]
        return [xp.astype(x, np.dtype(dtype)) for dtype in DTYPES] + reduced

    for got, want in zip(po.fuse(lambda x: everything(po, x))(x), everything(np, x), strict=True):
        assert_same(got, want, source)


def test_bfloat16_rounds_to_even():
    x = np.concat([FLOATS, 1 + np.arange(64) / 512, [3.4e38]]).astype(np.float32)
    got = po.fuse(lambda x: po.astype(po.astype(x, bfloat16) * 3, np.float32))(x)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(got, (x.astype(bfloat16) * bfloat16(3)).astype(np.float32))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "ulps"),
    [
        ("exp", 1.5),
        ("expm1", 2),
        ("log", 1.5),
        ("log1p", 1.5),
        ("tanh", 3),
        ("sin", 2),
        ("cos", 2),
        ("log2", 1.5),
        ("log10", 1.5),
        ("tan", 0.6),
    ],
)
def test_elementary_functions(processor, name, ulps, dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    largest = np.log(limits.max)
    sizes = np.exp(rng.uniform(np.log(float(limits.smallest_subnormal)), largest, 150))
    parts = [sizes, -sizes, rng.uniform(-1, 3, 200), rng.uniform(-1.2, 1.02, 100) * largest]
    x = np.concat([*parts, np.pi / 2 * rng.integers(10**5, size=50), FLOATS]).astype(dtype)
    got = po.fuse(getattr(po, name))(x)
    with np.errstate(all="ignore"), mpmath.workdps(40):
        rough = getattr(np, name)(x)
        special = (
            ~np.isfinite(rough)
            | ~np.isfinite(x)
            | (x == 0)
            | (abs(x) > 1e4) & (name in ("exp", "expm1", "tanh"))
        )
        assert_same(got[special], rough[special], name)
        for point, value in zip(x[~special].tolist(), got[~special].tolist(), strict=True):
            exact = mpmath.log(point, 2) if name == "log2" else getattr(mpmath, name)(point)
            assert abs(value - exact) <= ulps * float(np.spacing(dtype(abs(exact)))), point


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logarithms_are_exact_at_powers_of_their_base(processor, dtype):
    for function, base, count in ((po.log2, 2.0, 127), (po.log10, 10.0, 38)):
        powers = np.arange(-count, count + 1)
        x = np.array([base ** int(each) for each in powers], dtype)
        assert po.explain(function, x).steps[0].startswith("kernel")
        np.testing.assert_array_equal(po.fuse(function)(x), powers)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(10**6, 1), (50_000, 20), (20, 50_000), (3000, 700)])
def test_long_sums_stay_accurate(shape, dtype):
    x = np.full(shape, 0.1, dtype)
    for jit in (True, False):
        with po.using_config(jit=jit):
            for axis, count in ((0, shape[0]), (1, shape[1]), (None, x.size)):
                exact = dtype(float(x[0, 0]) * count)
                assert np.abs(po.sum(x, axis=axis) - exact).max() <= 8 * np.spacing(exact)


def test_a_long_sum_stays_accurate_through_numpys_buffer():
    unaligned = np.zeros(4 * 10**6 + 1, np.uint8)[1:].view(np.float32)
    unaligned[...] = 0.1
    with po.using_config(jit=False):
        assert abs(po.sum(unaligned) - np.float32(1e5)) <= 8 * np.spacing(np.float32(1e5))


@pytest.mark.parametrize("row", [(3,), (15,), (4, 8), (5, 7)])
def test_short_rows_over_several_tiles(processor, row):
    memory = np.random.default_rng(0).normal(size=(2, 1001, *row[:-1], 2 * row[-1]))
    (x, g), axes = memory[..., : row[-1]], tuple(range(1, len(row) + 1))
    p = np.exp(x) / np.exp(x).sum(axes, keepdims=True)

    def both(x, g):
        out, pullback = po.softmax.vjp(x, axis=axes)
        return out, *pullback(g)

    expected = p, p * (g - (p * g).sum(axes, keepdims=True))
    np.testing.assert_allclose(po.fuse(both)(x, g), expected, rtol=0, atol=2e-15)


@pytest.mark.parametrize("seed", range(100, 106))
def test_random_graphs(processor, seed):
    function, args = random_case(seed, np.float32)
    with po.using_config(jit=False):
        expected = function(*args)
    for got, want in zip(po.fuse(function)(*args), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    ("triple", "name", "features", "machine"),
    [
        ("aarch64-unknown-linux-gnu", "generic", "+neon,", 183),
        ("x86_64-unknown-linux-gnu", *X86["avx512"], 62),
    ],
)
def test_compiles_for_other_processors(triple, name, features, machine, monkeypatch):
    engine.llvm.initialize_all_targets()
    engine.llvm.initialize_all_asmprinters()
    other = engine.host()._replace(triple=triple, name=name, features=features)
    monkeypatch.setattr(compiler, "target_named", lambda name: Cpu(other))
    for dtype in (np.float16, np.float32, np.float64):
        x = np.ones((100, 100), dtype)
        kernels = po.explain(lambda x: reductions_and_draws(po.roll(x, 2, axis=1)), x).kernels
        assert kernels
        for kernel in kernels:
            assert engine.object_code(kernel.source, other)[18] == machine  # the ELF header says


def reductions_and_draws(x):
    return po.logsumexp(po.sin(x), axis=0), po.softmax(po.rrelu(x) + x.T)


def test_indices_beyond_two_billion():
    count = 2**31 + 70
    x = np.zeros(count, np.int8)  # pages that are only read take no memory
    x[-1] = 5
    assert po.max(x) == 5
    assert po.fuse(lambda x: po.sum(x + 1))(x) == count + 5


@pytest.mark.parametrize("name", WINDOWED)
def test_windows_read_nothing_outside_their_arrays(processor, name):
    f = WINDOWED[name]
    for shape, dtype in (((70, 3), "float64"), ((5, 71), "uint8"), ((33, 2100), "float32")):
        fused = po.fuse(f)
        for x in fenced(shape, dtype):
            for each in (x, x.T):
                with po.using_config(jit=False):
                    expected = f(each)
                np.testing.assert_array_equal(fused(each), expected, strict=True)


def test_rsqrt_has_the_bits_of_a_quotient():
    x = np.arange(0, 2**32, 65_521, dtype=np.uint32).view(np.float32)
    x[:5] = 0, -0.0, np.inf, -np.inf, np.nextafter(np.float32(4), np.float32(0))
    every_mantissa = np.arange(2**30, 2**30 + 2**24, dtype=np.uint32).view(np.float32)
    for each in (x, every_mantissa):
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(po.fuse(po.rsqrt)(each), 1 / np.sqrt(each), strict=True)
