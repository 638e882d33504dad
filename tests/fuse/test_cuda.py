"""CUDA kernels: their source on any machine, and their results on a GPU or on "cuda-host"."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

import portops as po
from portops._fuse.cuda import geometry
from portops.testing._targets import TARGETS, to_host
from tests.fuse.random_graphs import random_case
from tests.fuse.windows import WINDOWED

X = np.full((256, 1024), 0.5, np.float32)
REPRESENTATIVE = {
    "clip": (lambda x: po.clip(x, -1.0, 1.0), 1),
    "linear_interpolate": (po.linear_interpolate, 3),
    "rrelu": (po.rrelu, 1),
    "sqrt": (po.sqrt, 1),
    "rsqrt": (po.rsqrt, 1),
    "logsumexp": (lambda x: po.logsumexp(x, axis=1), 1),
}


def sources(f, *args):
    return [kernel.source for kernel in po.explain(f, *args, target="cuda").kernels]


@pytest.mark.parametrize("name", REPRESENTATIVE)
def test_each_forward_and_each_vjp_is_one_kernel(name):
    f, count = REPRESENTATIVE[name]
    args = [X.copy() for _ in range(count)]
    out, pullback = po.vjp(f, *args)
    for function, given in ((f, args), (pullback, [np.ones_like(out)])):
        report = po.explain(function, *given, target="cuda")
        assert (len(report.kernels), len(report.steps)) == (1, 1)
        assert "__global__" in report.kernels[0].source


@pytest.mark.parametrize("f", [po.rrelu, po.softmax, lambda x: po.var(x, axis=0)])
def test_source_does_not_depend_on_size(f):
    assert sources(f, X) == sources(f, np.ones((7, 33), np.float32))


def test_explain_needs_no_optional_library():
    script = (
        "import sys; sys.modules.update(cupy=None, llvmlite=None); import numpy, portops;"
        "print(portops.explain(portops.rsqrt, numpy.ones(3), target='cuda').kernels[0].source)"
    )
    assert b"= rsqrt(" in subprocess.check_output([sys.executable, "-c", script])


@pytest.fixture(params=["cuda-host" if "cuda-host" in TARGETS else "cupy-jit"])
def cupy(request):
    target = TARGETS[request.param]
    if reason := target.missing():
        pytest.skip(reason)
    with target.running(), target.device:
        yield target.backend.native


def like(cupy, array):
    """Copy an array to the device with its strides, and with its place in its buffer."""
    memory = array if array.base is None else array.base
    start = (array.ctypes.data - memory.ctypes.data) // array.itemsize
    flat = cupy.asarray(memory.ravel(order="K"))
    as_strided = sys.modules["cupy"].lib.stride_tricks.as_strided
    return as_strided(flat[start:], array.shape, array.strides)


def assert_as_unfused(cupy, f, *args, tolerance=0):
    with po.using_config(jit=False):
        expected = f(*args)
    found = po.fuse(f)(*[like(cupy, x) for x in args])
    for got, want in zip(found, expected, strict=True):
        if want.dtype.kind == "f":
            np.testing.assert_allclose(to_host(got), want, tolerance, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(to_host(got), want, strict=True)


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs(cupy, seed):
    function, args = random_case(seed)
    assert_as_unfused(cupy, function, *args, tolerance=1e-10)


@pytest.mark.parametrize("name", WINDOWED)
def test_windows(cupy, name):
    x = np.random.default_rng(0).normal(size=(13, 71))
    for each in (x.astype("float16"), x.astype("float32").T):
        assert_as_unfused(cupy, lambda x: [WINDOWED[name](x)], each)


PLANS = {
    "rows of three": ((5000, 3), 1),
    "rows for part of a warp": ((70, 45), 1),
    "rows for two warps": ((9, 2001), 1),
    "rows for a block": ((3, 8191), 1),
    "rows in chunks": ((2, 9001), 1),
    "long rows in chunks": ((2, 70_001), 1),
    "many short columns": ((3, 5001), 0),
    "columns for a team": ((201, 70), 0),
    "many columns in chunks": ((301, 70), 0),
    "columns in chunks": ((5001, 3), 0),
    "a middle axis": ((5, 67, 9), 1),
    "two axes apart": ((11, 5, 67), (0, 2)),
    "two axes apart, in chunks": ((131, 2, 67), (0, 2)),
    "a whole array": ((300, 301), None),
}


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("plan", PLANS)
def test_reductions(cupy, plan, dtype, monkeypatch):
    monkeypatch.setattr(geometry, "MAX_BLOCKS", 3)  # so that blocks take several turns
    shape, axis = PLANS[plan]
    x = np.random.default_rng(0).normal(size=shape).astype(dtype)

    def f(x):
        total = po.logsumexp(x, axis=axis, keepdims=True)
        return total, x - total, po.min(x, axis=axis), po.sum(x > 0, axis=axis)

    assert_as_unfused(cupy, f, x, tolerance=8 * np.finfo(dtype).eps)


def laid_out(shape, order, dtype, seed=0):
    """Return small whole numbers, in an array whose axes lie in memory in this order."""
    memory = np.random.default_rng(seed).integers(0, 9, [shape[axis] for axis in order])
    return memory.astype(dtype).transpose(np.argsort(order))


@pytest.mark.parametrize(
    "dtypes", ["float32 float32", "float64 float64", "float16 float16", "float64 uint8", "int8 i8"]
)
def test_a_transposed_operand_at_every_edge(cupy, dtypes, monkeypatch):
    monkeypatch.setattr(geometry, "MAX_BLOCKS", 2)  # so that a block fills its tile again
    first, second = dtypes.split()
    for shape in [(2, 2), (32, 32), (33, 31), (67, 101), (3, 700), (700, 3)]:
        x, y = laid_out(shape, (0, 1), first), laid_out(shape, (1, 0), second, 1)
        assert_as_unfused(cupy, lambda x, y: [x - y, x < y], x, y)


@pytest.mark.parametrize("seed", range(9))
def test_operands_in_any_order_of_axes(cupy, seed, monkeypatch):
    monkeypatch.setattr(geometry, "MAX_BLOCKS", 3)
    rng = np.random.default_rng(seed)
    ndim, dtype = 2 + seed % 3, rng.choice(["int16", "float32", "float64"])
    shape = tuple(map(int, rng.integers(2, (200, 45, 18)[ndim - 2], ndim)))
    x, y, z = (laid_out(shape, rng.permutation(ndim), dtype, at) for at in range(3))
    z = z[(slice(None, None, -1), slice(None, 1 if seed % 4 == 1 else None))]
    axis = tuple(map(int, rng.permutation(ndim)[: rng.integers(1, ndim + 1)]))

    def reduced(x, y, z):
        terms = x * y - z
        return po.sum(terms, axis=axis), terms - po.max(terms, axis=axis, keepdims=True)

    assert_as_unfused(cupy, lambda x, y, z: [x * y - z], x, y, z)
    assert_as_unfused(cupy, reduced, x, y, z)


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("shape", [(45, 70), (301, 333)])
def test_reductions_of_a_transposed_operand(cupy, shape, axis):
    x, y = laid_out(shape, (0, 1), "float32"), laid_out(shape, (1, 0), "float32", 1)
    assert_as_unfused(cupy, lambda x, y: [po.sum(x * y, axis=axis)], x, y)
    assert_as_unfused(cupy, lambda x, y: [po.softmax(x - y, axis)], x, y, tolerance=1e-6)


def test_a_transposed_piece_of_a_join(cupy):
    x, y = laid_out((40, 37), (0, 1), "float32"), laid_out((40, 9), (1, 0), "float32")
    assert_as_unfused(cupy, lambda x, y: [po.concat([x, y, x], axis=1) + 1], x, y)


def test_more_transposed_operands_than_shared_memory_holds(cupy):
    arrays = [laid_out((33, 35), (at % 2, 1 - at % 2), "float64", at) for at in range(14)]
    assert_as_unfused(cupy, lambda *arrays: [sum(arrays)], *arrays)


@pytest.mark.parametrize("axis", [0, 1])
def test_nan_and_infinity_reach_the_result(cupy, axis):
    x = np.ones((300, 300), np.float32)
    x[0, 299], x[150, 7], x[299, 0], x[299, 7] = np.nan, np.inf, -np.inf, -np.inf
    assert_as_unfused(cupy, lambda x: [f(x, axis=axis) for f in (po.max, po.min, po.sum)], x)


@pytest.mark.parametrize(("shape", "axis"), [((1, 60_000), 1), ((4000, 40), 0), ((2**20,), 0)])
def test_long_sums_stay_accurate(cupy, shape, axis):
    total = po.sum(cupy.full(shape, 0.1, dtype="float32"), axis=axis)
    np.testing.assert_allclose(to_host(total), float(np.float32(0.1)) * shape[axis], rtol=4e-7)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_every_alignment_and_tail(cupy, dtype, monkeypatch):
    monkeypatch.setattr(geometry, "MAX_BLOCKS", 1)
    memory = (np.arange(5000) % 101).astype(dtype)
    for start in (0, 1, 2, 4, 8):
        for size in (2, 15, 16, 17, 4500):
            x, y = memory[start : start + size], memory[:size]
            assert_as_unfused(cupy, lambda x, y: [x + y, x < y], x, y)


@pytest.mark.parametrize("dtype", [f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)])
def test_integers_wrap_and_shift_as_numpy_does(cupy, dtype):
    limits = np.iinfo(dtype)
    values = [limits.min, limits.min + 1, 0, 1, 7, limits.bits - 1, limits.bits, limits.max]
    a, b = np.array(values, dtype)[:, None], np.array(values, dtype)

    def f(a, b):
        arithmetic = [a + b, a - b, a * b, -(a + b), abs(a + b), a + b + limits.max]
        bits = [a << b, a >> b, ~(a ^ b), (a | b) & limits.max]
        return *arithmetic, *bits, po.max(a * b, axis=1), po.min(a * b, axis=1), po.sum(a * b)

    assert_as_unfused(cupy, f, a, b)


def test_bfloat16_is_computed_in_float32_and_rounded_once(cupy):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    x = np.random.default_rng(0).normal(size=(4, 999)).astype(bfloat16)
    x[0, :3] = np.nan, np.inf, -0.0
    wide = x.astype(np.float32)
    found = po.fuse(lambda x, scale: [x * x, x * scale, po.maximum(x, 0.0)])(cupy.asarray(x), 3.0)
    for got, want in zip(found, (wide * wide, wide * 3, np.maximum(wide, 0)), strict=True):
        assert got.dtype == bfloat16
        np.testing.assert_array_equal(to_host(got), want.astype(bfloat16).astype(np.float32))
    assert float(to_host(po.sum(cupy.asarray(np.ones(1024, bfloat16))))) == 1024


def _term_by_term(a, b):
    """Return ``a @ b``, with every term that has a zero factor left out."""
    rows, columns = np.atleast_2d(a)[..., None], (b if b.ndim > 1 else b[:, None])[..., None, :, :]
    with np.errstate(invalid="ignore"):
        terms = np.where((rows == 0) | (columns == 0), 0, rows * columns)
        return terms.sum(-2).reshape((a @ b).shape)


_LAYOUTS = [
    lambda x: x,
    lambda x: x.copy(order="F"),
    lambda x: np.moveaxis(np.moveaxis(x, -1, max(x.ndim - 2, 0)).copy(), max(x.ndim - 2, 0), -1),
    lambda x: np.concat([x, x], axis=-1)[..., 1 : 1 + x.shape[-1]],
    lambda x: x[..., ::-1],
    lambda x: np.broadcast_to(x[..., :1], x.shape),
]


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((35, 40), (40, 67)),
        ((5,), (5, 3)),
        ((3, 5), (5,)),
        ((5,), (5,)),
        ((2, 33, 5), (5, 4)),
        ((4, 5), (2, 5, 3)),
        ((5,), (2, 5, 3)),
        ((2, 3, 4, 5), (2, 3, 5, 1)),
        ((2, 1, 4, 5), (3, 5, 6)),
    ],
)
def test_zero_wins_in_each_term_of_a_product(cupy, first, second, dtype):
    rng = np.random.default_rng(0)

    def operand(shape, layout):
        x = rng.choice([0, 0, 1, -2, 3 + 1j * (dtype != "float32")], shape)
        x = (x.real if dtype == "float32" else x).astype(dtype)
        x.flat[rng.integers(x.size, size=1 + x.size // 50)] = rng.choice([np.inf, -np.inf, np.nan])
        return layout(x)

    for left, right in itertools.product(_LAYOUTS, repeat=2):
        a, b = operand(first, left), operand(second, right)
        found, expected = (
            to_host(po.chain_matmul(like(cupy, a), like(cupy, b))),
            _term_by_term(a, b),
        )
        if dtype != "float32":  # which parts of an infinite product are NaN depends on the library
            found, expected = (np.where(np.isfinite(x), x, np.nan) for x in (found, expected))
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("stack", [(), (2,)])
def test_a_masked_example_may_hold_nan(cupy, stack):
    x = np.broadcast_to([[1.0, 2.0], [np.nan, np.inf]], (*stack, 2, 2))
    x, known, w = cupy.asarray(x.copy()), cupy.asarray([[True], [False]]), cupy.ones((2, 2))
    expected = np.array([[1, 1], [2, 2]]) * x.size / 4
    after = po.grad(lambda w: po.sum(po.where(known, x @ w, 0)))(w)
    before = po.grad(lambda w: po.sum(po.where(known.T, w @ x.mT, 0)))(w)
    np.testing.assert_array_equal(to_host(after), expected)
    np.testing.assert_array_equal(to_host(before), expected.T)


def test_a_seed_gives_the_stream_that_it_gives_on_numpy(cupy):
    assert_as_unfused(cupy, lambda x: po.rrelu(x, rng=5, return_r=True), -X[:9, :1001])
