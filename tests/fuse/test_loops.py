"""Loops as native code: what it holds in registers, writes in place, and leaves to Python."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import portops as po
from tests.fuse.processes import linux_only, run_script

pytest.importorskip("llvmlite")


@pytest.fixture
def callbacks(monkeypatch):
    """A list that grows whenever a loop has Python run an op."""
    from portops._core.cache import definitions_changed
    from portops._fuse.loops import frames

    called, check = [], frames.check_result
    monkeypatch.setattr(frames, "check_result", lambda *args: called.append(check(*args)))
    definitions_changed()
    return called


def at_each_step(f, *stacks):
    return po.scan(lambda _, xs: (None, f(*xs)), None, stacks)[1]


def assert_like_python(f, *stacks, rtol=0.0, atol=0.0):
    got = at_each_step(f, *stacks)
    with np.errstate(all="ignore"), po.using_config(jit=False):
        rows = [f(*[x[at, ...] for x in stacks]) for at in range(len(stacks[0]))]
    rows = [row if isinstance(row, tuple) else (row,) for row in rows]
    for out, column in zip(
        got if isinstance(got, tuple) else (got,), zip(*rows, strict=True), strict=True
    ):
        want = np.stack(column)
        assert (out.shape, out.dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(out, want, rtol=rtol, atol=atol)


def normal(*shape, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


SPECIAL = [0.0, -0.0, 0.3, -0.7, 1.0, -1.0, 2.5, -3.0, 90.0, -720.0, 1e-310, 1e22]
SPECIAL += [np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(), (3,), (5, 9)])
def test_elementary_functions_in_registers(shape, dtype, callbacks):
    names = "exp", "expm1", "log", "log1p", "log2", "tanh", "sin", "cos", "tan", "sqrt", "floor"
    x, y = np.random.default_rng(0).choice(SPECIAL, (2, 200, *shape)).astype(dtype)

    def f(x, y):
        return *[getattr(po, name)(x) for name in names], x**y, x % y, po.maximum(x, y), x < y

    assert_like_python(f, x, y, rtol=8 * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny)
    assert not callbacks


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64])
def test_integer_division_is_numpys(dtype, callbacks):
    limits = np.iinfo(dtype)
    values = np.array(
        [x for x in (limits.min, -7, -2, -1, 0, 1, 3, limits.max) if x >= limits.min], dtype
    )
    x, y = np.meshgrid(values, values)
    for pair in ((x, y), (x.ravel(), y.ravel())):
        got = at_each_step(lambda a, b: (a // b, a % b), *pair)
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(got, np.divmod(*pair), strict=False)
    assert not callbacks


@pytest.mark.parametrize("dtype", [bool, np.int16, np.float16, np.float64, np.complex128])
@pytest.mark.parametrize("shape", [(3, 5), (2, 40), (19, 33)])
def test_moving_elements_of_any_dtype(shape, dtype):
    def f(x, i):
        y = po.astype(x, x.dtype, copy=True)
        y[i, 1:] = x[0, :-1]
        y[:, i] = x[::-1, 0]
        y[1, ::2] = x[0, 0]
        views = x.T, po.reshape(x.T, (-1,)), x[::-1, 1::2], po.broadcast_to(x[0], (4, shape[1]))
        joined = po.concat([x, x[:0], x[:1]]), po.stack([x[0]] * 6, axis=1), po.roll(x, 2, axis=1)
        return y, x[i], x[:, i], po.take(x, po.stack([i, i - 1, i]), axis=1), *views, *joined

    assert_like_python(
        f, (normal(4, *shape) > 0) * np.arange(shape[1]).astype(dtype), np.array([0, 1, -1, 1])
    )


@pytest.mark.parametrize("shape", [(7,), (3, 5), (2, 3, 7), (13, 11), (30, 11)])
def test_reductions_and_searches(shape, callbacks):
    x = np.round(normal(6, *shape))  # with ties
    x[1].flat[3] = x[1].flat[5] = np.nan

    def f(x):
        ops = po.sum, po.max, po.min, po.argmax, po.argmin
        tests = po.any(x > 1, axis=0), po.all(x < 2)
        return *[op(x, axis=axis) for op in ops for axis in (None, 0, -1)], *tests

    assert_like_python(f, x)
    assert not callbacks


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((3,), (3,)),
        ((60,), (60,)),
        ((4,), (4, 2)),
        ((8, 8), (8, 8)),
        ((2, 1, 2, 3), (3, 3, 2)),
        ((2, 2, 3), (3,)),
        ((20, 20), (20,)),
        ((20,), (3, 20, 7)),
        ((40, 1), (1, 40)),
        ((500, 3, 3), (3, 3)),
        ((13, 50), (50, 77)),
        ((2, 1, 9, 30), (3, 30, 9)),
    ],
)
def test_short_products_need_no_python(first, second, callbacks):
    a, b = normal(3, *first), normal(3, *second, dtype=np.float32, seed=1)

    def products(a, b):
        turned = po.matrix_transpose(b) @ po.matrix_transpose(a) if a.ndim > 1 < b.ndim else a
        return a @ b, po.chain_matmul(a, b), turned

    assert_like_python(products, a, b, atol=1e-13)
    assert not callbacks


@pytest.mark.parametrize("shape", [(16, 16, 3), (7, 13, 5), (67, 2, 1), (3, 5, 64)])
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_kernels_with_short_rows(shape, dtype):
    def f(x, scale):
        turned = po.permute_dims(x, (2, 0, 1))
        sums = [po.sum(x * scale + 3, axis=axes) for axes in (0, 1, 2, (0, 2))]
        return *sums, po.softmax(x), po.exp(turned) + x[0, 0, :, None, None], x[:, ::-1] > x[0]

    x, tolerance = normal(2, *shape, dtype=dtype), 8 * np.finfo(dtype).eps
    assert_like_python(lambda x: f(x, 0.5), x, rtol=tolerance, atol=tolerance)
    by_float = po.fuse(lambda scale: at_each_step(lambda x: f(x, scale)[0], x))
    np.testing.assert_array_equal(by_float(0.5), at_each_step(lambda x: f(x, 0.5)[0], x))


@pytest.mark.parametrize("size", [2, 12, 70, 130])
def test_zero_wins_in_products(size):
    a, b = np.stack([np.eye(size)] * 2), normal(2, size, size)
    b[1, 0, 1] = np.inf
    np.testing.assert_array_equal(at_each_step(po.chain_matmul, a, b), b)


def _factored(a, b):
    linalg, square = po.linalg, a @ po.matrix_transpose(a) + np.eye(a.shape[-1], dtype=a.dtype)
    solved = (
        linalg.solve(a, b),
        *[linalg.solve_triangular(square, b, lower=x) for x in (True, False)],
    )
    factors = linalg.cholesky(square), linalg.cholesky(square, upper=True)
    slope = po.grad(lambda a: po.sum(linalg.det(a)))(a)
    return linalg.inv(a), linalg.det(a), *linalg.slogdet(a), *solved, *factors, slope


@pytest.mark.parametrize(
    ("stack", "n", "dtype"),
    [
        ((), 1, "f8"),
        ((), 2, "f8"),
        ((), 5, "f4"),
        ((), 8, "f8"),
        ((2, 9), 3, "f8"),
        ((2,), 4, "f8"),
    ],
)
def test_small_matrices_need_no_python(stack, n, dtype, callbacks):
    a, b = normal(9, *stack, n, n, dtype=dtype), normal(9, *stack[-1:], n, 3, dtype=dtype)
    a[0, ..., 0, 0] = n == 1  # so that rows must be exchanged
    assert_like_python(
        _factored, a, b, rtol=1e4 * np.finfo(dtype).eps, atol=1e3 * np.finfo(dtype).eps
    )
    assert not callbacks


def test_solves_are_as_stable_as_lapacks(callbacks):
    rng = np.random.default_rng(0)
    u, v = np.linalg.qr(rng.standard_normal((2, 200, 7, 7)))[0]
    a, b = u * np.logspace(0, -11, 7) @ v, rng.standard_normal((200, 7, 1))
    errors = [
        np.max(np.linalg.norm(a @ x - b, axis=1) / np.linalg.norm(x, axis=1))
        for x in (at_each_step(po.linalg.solve, a, b), np.linalg.solve(a, b))
    ]
    assert errors[0] <= 2 * errors[1]
    assert not callbacks


@pytest.mark.parametrize("stack", [(), (30,)])
def test_special_matrices_get_the_librarys_errors_and_values(stack):
    def stacked(*matrices):
        return np.stack([np.broadcast_to(x, (*stack, 3, 3)) for x in (np.eye(3), *matrices)])

    singular, ranked = np.ones((3, 3)), np.arange(9.0).reshape(3, 3)
    for f in (po.linalg.inv, po.linalg.cholesky, lambda a: po.linalg.solve(a, a)):
        with pytest.raises(np.linalg.LinAlgError):
            at_each_step(f, stacked(singular))
    with pytest.raises(np.linalg.LinAlgError):
        at_each_step(lambda a: po.linalg.solve_triangular(a, a, lower=True), stacked(ranked))
    odd = (
        singular,
        ranked,
        np.diag([1e200, 1e200, 1e-300]),
        np.diag([1, np.nan, 1]),
        np.diag([1, np.inf, 1]),
    )
    assert_like_python(lambda a: (po.linalg.det(a), *po.linalg.slogdet(a)), stacked(*odd))


@pytest.mark.parametrize("size", [5, 300])
@pytest.mark.parametrize("beyond", [0, 1], ids=["after", "before"])
def test_an_index_out_of_range_raises(size, beyond):
    bad = -size - 1 if beyond else size

    def write(x, i):
        x = x + 0
        x[i] = 1
        return x

    reads = (
        lambda x, i: x[i],
        lambda x, i: x[0, i],
        lambda x, i: po.take(x, i * np.ones(99, int), axis=1),
    )
    for f in (write, *reads):
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds .* size {size}"):
            at_each_step(f, np.zeros((2, size, size)), np.array([1, bad]))
    with pytest.raises(IndexError):
        at_each_step(reads[0], np.zeros((1, size)), np.array([2**64 - 1], np.uint64))


def test_writes_to_a_large_carry_copy_nothing(monkeypatch):
    from portops._fuse.loops import routine

    def loss(a):
        def swap_and_scale(i, a):
            first, row = a[0, :] + 0, a[i, :] + 0
            a[i, :], a[0, :] = first, row
            a[1, :5] += a[i, i] * a[2, :5]
            return po.cond(i % 2 == 0, lambda a: po.fori_loop(0, i, add, a), lambda a: a, a)

        def add(j, a):
            a[j, 3] *= a[j + 1, 4]
            return a

        return po.sum(po.fori_loop(1, 9, swap_and_scale, a)[:, 3])

    # The whole array may be copied before the outermost loop, and in no loop.
    copies, depth, transfer, loop = [], [], routine.transfer, routine.Routine.loop

    def counting(watch, source, target, **options):
        copies.append((len(depth), np.prod(target.shape)))
        transfer(watch, source, target, **options)

    @contextmanager
    def nested(self, *args):
        with loop(self, *args) as step:
            depth.append(1)
            yield step
            depth.pop()

    def launch(self, each, *args, launch=routine.Routine.launch):
        copies.append((len(depth), each.size))
        launch(self, each, *args)

    monkeypatch.setattr(routine, "transfer", counting)
    monkeypatch.setattr(routine.Routine, "loop", nested)
    monkeypatch.setattr(routine.Routine, "launch", launch)
    a = normal(301, 301)
    got = po.grad(loss)(a)
    assert max(size for level, size in copies if level) <= 301 < max(size for _, size in copies)
    with po.using_config(jit=False):
        np.testing.assert_allclose(got, po.grad(loss)(a), rtol=1e-12)


@pytest.mark.parametrize("steps", range(4))
def test_carries_may_trade_places_and_share_memory(steps):
    def step(c, _):
        a, b, c, d, e = c
        return (b, a, a, d.T, po.cond(a[0, 0] > 0, lambda: e * 2, lambda: b)), a

    arrays = normal(5, 19, 19)
    first = tuple(arrays.copy())
    got, ys = po.scan(step, first, length=steps)
    want = first
    for y in ys:
        want, seen = step(want, None)
        np.testing.assert_array_equal(y, seen)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(first, arrays)
    assert not any(np.shares_memory(x, y) for at, x in enumerate(got) for y in (*first, *got[:at]))


def test_a_foreign_routine_may_keep_its_arrays_or_raise():
    kept = []

    @po.op(primitive=True)
    def spy(xp, x, scale):
        kept.append(x)
        if x[0] > 100:
            raise ZeroDivisionError("too large")
        return x * scale

    spy.defshape(lambda x: (x.shape, x.dtype))
    run = po.fuse(lambda x, scale: po.fori_loop(0, 3, lambda i, x: spy(x, scale + 1), x))
    assert run(np.ones(300), 1.0)[0] == 8
    assert run(np.ones(300), 2.0)[0] == 27
    assert [x[0] for x in kept] == [1, 2, 4, 1, 3, 9]
    with pytest.raises(ZeroDivisionError, match="too large"):
        run(np.ones(300), 20.0)


def test_tapes_grow_and_are_reused():
    def inner(x, steps):
        return po.sum(
            po.while_loop(lambda c: c[0] < steps, lambda c: (c[0] + 1, c[1] * x), (0, x))[1]
        )

    def run(steps, size, repeats):
        def step(i, total):
            return total + po.grad(inner)(total * 0 + 1, steps)

        return po.fori_loop(0, repeats, step, np.zeros(size))

    assert run(30_000, 4, 2).tolist() == [60_002] * 4
    assert run(3, 2**18, 2)[-1] == 8  # a record that is larger than a chunk
    gc.collect()
    tracemalloc.start()
    try:
        assert run(30_000, 4, 100)[0] == 3_000_100
        assert tracemalloc.get_traced_memory()[1] < 10 * 30_000 * 40
    finally:
        tracemalloc.stop()


def test_threads_share_one_routine():
    f = po.fuse(
        po.grad(lambda x: po.sum(po.fori_loop(0, 200, lambda i, y: po.sort(po.sin(y)) + x, x)))
    )
    arrays = normal(8, 300)
    want = list(map(f, arrays))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(f, arrays)), want)


@linux_only
def test_an_endless_loop_can_be_interrupted():
    run_script("""
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        bodies = {
            'scalars': (lambda y: y + 1, x[0]),
            'kernels': (lambda y: po.sin(y) + 2, x),
            'copies': (lambda y: y[::-1], x),
            'inner loops': (lambda y: po.fori_loop(0, 900, lambda i, z: z + 1, y), x[0]),
        }
        for name, (body, first) in bodies.items():
            f = po.fuse(lambda y: po.while_loop(lambda y: po.reshape(y, (-1,))[0] > 0, body, y))
            f(0 * first)
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                f(first)
                sys.exit(f'{name} finished')
            except KeyboardInterrupt:
                assert po.sum(x) == 10**6
    """)


def test_explain_names_what_a_loop_leaves_to_numpy():
    def f(x):
        return po.sum(po.fori_loop(0, 3, lambda i, y: po.sort(po.exp(-y)), x))

    report = po.explain(f, np.ones(500))
    assert report.steps == ["the whole function as native code, with 2 kernels; numpy: sort"]
    assert po.explain(f, np.ones(10**5)).steps[0].startswith("fori_loop as native code")


def test_a_whole_function_keeps_its_guards_floats_and_draws():
    def f(x, scale):
        y = po.fori_loop(0, 3, lambda i, y: y * (scale + 1), x + po.random.uniform((2,), rng=rng))
        return (y if scale > 0 else -y), y, x, scale * 2

    fused, x = po.fuse(f), np.ones(2)
    for scale in (1.0, 2.0, -3.0):
        rng = np.random.default_rng(0)
        got = fused(x, scale)
        rng = np.random.default_rng(0)
        for each, want in zip(got, f(x, scale), strict=True):
            np.testing.assert_allclose(each, want, rtol=1e-15)
        assert not np.shares_memory(got[0], got[1])
        assert not np.shares_memory(got[2], x)
