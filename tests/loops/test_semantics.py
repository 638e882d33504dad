"""What the loops and `cond` give, case by case."""

import collections
import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import portops as po
from portops.testing._targets import to_host

X = np.array([1.0, 2.0, 3.0])
pytestmark = pytest.mark.usefixtures("jit")


@dataclasses.dataclass
class State:
    total: object
    rest: object


Pair = collections.namedtuple("Pair", "first second")


def test_containers():
    def step(carry, x):
        new = State(carry.total + x["a"] * x["b"].first, {"y": carry.rest["x"], "x": carry.total})
        return new, [None, Pair(x["a"], 1)]

    xs = {"a": X, "b": Pair(2 * X, None)}
    last, ys = po.scan(step, State(0.0, {"x": -1.0, "y": -2.0}), xs)
    assert last == State(28, {"x": 10, "y": 2})
    assert ys[0] is None
    assert type(ys[1]) is Pair
    assert_array_equal(ys[1], [X, [1, 1, 1]])


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [0, 1, 2, 9, 11])
@pytest.mark.parametrize("checkpoint", [False, True])
def test_sums_so_far(length, reverse, checkpoint):
    def sums(xs):
        options = {"reverse": reverse, "checkpoint": checkpoint}
        return po.scan(lambda c, x: (c + x, c + x), np.zeros(2), xs, **options)

    order, xs = -1 if reverse else 1, np.arange(2.0 * length).reshape(length, 2)
    (last, ys), pullback = po.vjp(sums, xs)
    assert_array_equal(last, xs.sum(axis=0), strict=True)
    assert_array_equal(ys, xs[::order].cumsum(axis=0)[::order], strict=True)
    assert_array_equal(pullback((np.ones(2), xs))[0], 1 + xs[::-order].cumsum(axis=0)[::-order])


def test_zero_steps(xp, device):
    x = xp.asarray([1.0, 2.0], device=device)
    stop = xp.asarray(-1, device=device)

    def out_of_range(i, c):
        return c * xp.asarray(x)[xp.multiply(stop, 5)] * c[i]

    for f in (
        lambda x: po.scan(lambda c, _: (c * x, c), x, length=0)[0],
        lambda x: po.fori_loop(3, 1, out_of_range, x),
        lambda x: po.fori_loop(0, stop, out_of_range, x),
        lambda x: po.while_loop(lambda c: c[0] < 0, lambda c: c * x, x, max_steps=0),
    ):
        assert to_host(f(x)).tolist() == [1, 2]
        assert to_host(po.jacobian(f)(x)).tolist() == [[1, 0], [0, 1]]
        assert to_host(po.vmap(f)(xp.stack([x, x]))).tolist() == [[1, 2], [1, 2]]
    assert po.scan(lambda c, _: (c, c), x, length=0)[1].shape == (0, 2)


def test_an_empty_batch_and_empty_arrays():
    def f(x):
        y = po.while_loop(lambda c: po.sum(c) > 1, lambda c: c / 2, x)
        return po.scan(lambda c, _: (po.cond(po.sum(c) > 0, po.sin, po.cos, c), c), y, length=2)[1]

    assert po.vmap(f)(np.ones((0, 3))).shape == (0, 2, 3)
    assert po.grad(lambda x: po.sum(f(x)))(np.ones(0)).shape == (0,)
    assert po.grad(lambda x: po.sum(po.fixed_point(lambda y: y / 2 + x, x)))(np.ones(0)).size == 0


def test_a_number_takes_the_dtype_that_the_body_gives_it(xp, device, dtype):
    x = xp.asarray([1.0, 2.0], dtype=dtype, device=device)
    for total in (
        po.scan(lambda c, item: (c + item, None), 0.0, x)[0],
        po.scan(lambda c, item: (c + item, None), 0, x)[0],
        po.fori_loop(0, 2, lambda i, c: c + xp.asarray(x)[i], 0.0),
        po.while_loop(lambda c: c < 3, lambda c: c + x[0], 0),
        po.cond(x[0] > 0, lambda: 3, lambda: x[0]),
        po.cond(x[0] > 0, lambda a: po.sum(x) * a, lambda a: a, 1.0),
    ):
        assert (total.dtype, to_host(total)) == (dtype, 3)
    assert po.fixed_point(lambda y: y * 0 + x[0], 0.0).dtype == dtype


@pytest.mark.parametrize(
    ("init", "body", "expected"),
    [
        (0, lambda c: c + 1, np.int64(2)),
        (0, lambda c: c + 0.5, np.float64(1)),
        (1, lambda c: c / 2, np.float64(0.25)),
        (1.0, lambda c: c * 1j, np.complex128(-1)),
        (True, lambda c: c ^ True, np.True_),
        (0, lambda c: c + np.int8(1), np.int8(2)),
        (np.float32(1), lambda c: c * 2, np.float32(4)),
        (1, lambda c: po.sqrt(c * 16.0), np.float64(8)),
        (0.0, lambda c: 1, np.float64(1)),
    ],
)
def test_numbers_alone(init, body, expected):
    assert_array_equal(po.fori_loop(0, 2, lambda i, c: body(c), init), expected, strict=True)


def test_a_body_is_traced_once():
    calls = []
    po.grad(lambda x: po.scan(lambda c, y: (calls.append(1) or c * y, None), 1.0, x)[0])(X)
    po.hessian(lambda x: po.fori_loop(0, 99, lambda i, c: calls.append(1) or po.sin(c), x))(1.0)
    assert len(calls) == 2


def test_results_are_the_callers_own():
    def clear(i, c):
        c[0][i] = 0
        return c

    x = X.copy()
    results = [*po.fori_loop(0, 2, clear, (x, x)), *po.scan(lambda c, y: (c, y), x, x)]
    results += [*po.cond(True, lambda: (x, x), lambda: (-x, x)), po.fori_loop(0, 0, clear, [x])[0]]
    assert_array_equal(results, [[0, 0, 3], *[X] * 6])
    for at, result in enumerate(results):
        result[:] = at
    assert_array_equal(x, X)
    assert [result[0] for result in results] == list(range(7))


def test_closed_over_values_are_read_at_each_call():
    table, rate = X.copy(), 2.0

    def f(x):
        return po.scan(lambda c, _: (c * rate + table, None), x, length=2)[0]

    for run in (f, po.fuse(f)):
        for rate in (2.0, 3.0):
            table += 1
            assert_array_equal(run(X), (X * rate + table) * rate + table)


def test_floats_given_to_a_fused_function():
    def f(x, rate):
        y = po.scan(lambda c, item: (c * rate + item, None), rate, x)[0]
        y = po.while_loop(lambda c: c < 100, lambda c: c * rate**2, y)
        return po.cond(rate > 2, lambda: y * rate, lambda: y) + po.fixed_point(
            lambda z: z / rate + y, rate
        )

    for run in (f, po.grad(f), po.hessian(f)):
        fused = po.fuse(run)
        for rate in (2.0, 3.0, 1.5):
            assert_allclose(fused(X, rate), run(X, rate), rtol=1e-10)
    assert_allclose(f(X, 2.0), 27 * 4 * 3)


def test_only_the_chosen_branch_runs():
    def f(x, i):
        return po.cond(
            i < 3, lambda: po.take(x, i[None])[0], lambda: po.linalg.inv(x[:1, None])[0, 0]
        )

    assert f(X * 2, np.array(7)) == 0.5
    assert f(X - 1, np.array(1)) == 1
    assert_array_equal(po.grad(f)(X - 1, np.array(1)), [0, 1, 0])


def test_under_vmap_the_other_branch_spoils_no_derivative():
    def f(x):
        return po.cond(x > 0, lambda: po.sqrt(x) * po.log(x), lambda: x * x)

    x = np.array([1.0, 0.0, -2.0])
    assert_array_equal(po.vmap(po.grad(f))(x), [1, 0, -4])
    assert_array_equal(po.grad(lambda x: po.sum(po.vmap(f)(x)))(x), [1, 0, -4])
    assert_array_equal(po.vmap(po.hessian(f))(x), [0, 2, 2])


def test_members_stop_at_their_own_steps():
    def f(x, stop):
        return po.fori_loop(0, stop, lambda i, c: c * x[i], 1.0)

    stops = np.array([0, 3, 1])
    assert_array_equal(po.vmap(f, (None, 0))(X, stops), [1, 6, 1])
    assert_array_equal(po.vmap(po.grad(f), (None, 0))(X, stops), [[0, 0, 0], [6, 3, 2], [1, 0, 0]])


def test_complex_values():
    def f(flow, z):
        y = flow(0, 3, lambda i, c: c * po.conj(c + z[i]) / 2 + po.abs(z[i]), z[0])
        return po.abs(y) ** 2

    def python(lower, upper, body, carry):
        for i in range(lower, upper):
            carry = body(i, carry)
        return carry

    z = X / 3 + 0.5j * X[::-1]
    for stop in (lambda n: n, lambda n: po.sum(po.namespace(z).asarray(z) == z)):

        def loop(lower, upper, body, carry, stop=stop):
            return po.fori_loop(lower, stop(upper), body, carry)

        def twice(flow):
            slope = po.grad(lambda z: f(flow, z))
            return slope(z), po.jvp(slope, (z,), (z * z,))[1], po.vjp(slope, z)[1](z * z)[0]

        assert_allclose(twice(loop), twice(python), rtol=1e-12)


def test_half_precision_gradients_do_not_stop_growing():
    def f(w):
        return po.scan(lambda c, _: (c, w), w, length=4096)[1].astype(np.float32).sum()

    assert_array_equal(po.grad(f)(np.float16(1)), np.float16(4096), strict=True)


def test_a_users_rules_hold_in_a_body():
    @po.elementwise
    def steep(xp, x, /):
        return x + 0.0

    steep.defpartials(x=lambda: 2)

    @po.op(primitive=True)
    def foreign(xp, x, /):
        return np.sinh(np.asarray(x))

    foreign.defsymmetric("x")(lambda t, xp, x: t * xp.cosh(x))
    assert po.grad(lambda x: po.fori_loop(0, 3, lambda i, c: steep(c), x))(1.0) == 8
    slope = po.grad(lambda x: po.while_loop(lambda c: c < 1.3, foreign, x))(1.0)
    assert_allclose(slope, np.cosh(1) * np.cosh(np.sinh(1)), rtol=1e-14)


def test_a_loop_in_an_ops_forward_and_in_its_rules():
    def power(x, n):
        return po.fori_loop(0, n, lambda i, c: c * x, po.ones_like(x))

    @po.op
    def cube(xp, x, /):
        return power(x, 3)

    cube.defsymmetric("x")(lambda t, x: 3 * t * power(x, 2))
    for x in (X, np.linspace(0, 1, 2**16)):
        assert_allclose(cube(x), x**3)
        assert_allclose(po.fuse(po.grad(lambda x: po.sum(cube(x))))(x), 3 * x**2)
        assert_allclose(po.vmap(po.grad(po.grad(cube)))(x), 6 * x)


def test_large_products_with_constants():
    rng = np.random.default_rng(0)
    params = [rng.normal(size=shape) / 4 for shape in ((20, 20), (9, 20), (5, 2, 9))]

    def step(w, u, h, x):
        return po.tanh(h @ w + x @ u + (w @ h[0]))

    def looped(w, u, xs):
        return po.sum(po.scan(lambda h, x: (step(w, u, h, x),) * 2, np.zeros((2, 20)), xs)[1])

    def unrolled(w, u, xs):
        h, total = np.zeros((2, 20)), 0
        for x in xs:
            total = total + po.sum(h := step(w, u, h, x))
        return total

    for got, wanted in zip(
        *[po.grad(f, (0, 1, 2))(*params) for f in (looped, unrolled)], strict=True
    ):
        assert_allclose(got, wanted, rtol=1e-11, atol=1e-13)


def test_debug_names_the_op_that_made_a_nan():
    def f(x):
        return po.scan(lambda c, item: (c + po.log(item - 2), None), 0.0, x)[0]

    with po.using_config(debug=True):
        assert f(X + 2) == pytest.approx(np.log(6))
        with pytest.raises(FloatingPointError, match=r"log.*test_semantics\.py.* made NaN"):
            f(X)


def _written(xp, table, i, c):
    copy = xp.asarray(table, copy=True)
    copy[i] = 7
    return xp.sum(copy) * c


READS = {
    "element": lambda xp, table, i, c: xp.asarray(table)[i] * c,
    "window": lambda xp, table, i, c: xp.sum(xp.asarray(table)[i + xp.arange(2)]) * c,
    "product": lambda xp, table, i, c: xp.asarray(table) @ (c * xp.ones(len(table))),
    "index": lambda xp, table, i, c: (c * xp.arange(99.0))[xp.astype(xp.asarray(table), int)[i]],
    "write": _written,
}


@pytest.mark.parametrize(("dtype", "size"), [("f8", 4), ("i4", 80)])
@pytest.mark.parametrize("read", READS)
def test_a_closed_over_array_in_the_other_byte_order(read, dtype, size):
    table = np.arange(1, size + 1).astype(np.dtype(dtype).newbyteorder())
    expected = np.prod([1 + READS[read](np, table, i, 1.0) for i in range(3)])

    def f(c):
        return po.fori_loop(0, 3, lambda i, c: c + READS[read](po.namespace(c), table, i, c), c)

    assert_allclose([f(1.0), po.grad(f)(1.0)], expected)


def test_a_primitive_whose_result_has_the_other_byte_order():
    @po.op(primitive=True)
    def swapped(xp, x):
        return x.astype(x.dtype.newbyteorder())

    def f(x):
        table = swapped(x)
        return po.fori_loop(0, 3, lambda i, total: total + table[i] * swapped(x + total)[i], 0.0)

    assert po.fuse(f)(X) == 1 + 2 * (2 + 1) + 3 * (3 + 7)


CUBES = {
    "scan": lambda x: po.scan(lambda y, _: (y * x, None), x, length=2)[0],
    "fori_loop": lambda x: po.fori_loop(0, 2, lambda i, y: y * x, x),
    "while_loop": lambda x: po.while_loop(
        lambda state: state[0] < 2, lambda state: (state[0] + 1, state[1] * x), (0, x)
    )[1],
    "cond": lambda x: po.cond(True, lambda y: y**3, po.negative, x),
    "fixed_point": lambda x: po.fixed_point(lambda y: 0 * y + x**3, x),
    "jvp": lambda x: po.jvp(lambda y: y**4 / 4, (x,), (po.ones_like(x),))[1],
}


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("name", CUBES)
def test_a_forward_and_a_rule_on_plain_arrays_get_plain_arrays_back(name, debug):
    def cubed(x):
        out = CUBES[name](x)
        assert type(out) is type(x)
        return out

    @po.elementwise
    def cube(xp, x, /):
        return cubed(x)

    cube.defpartials(x=lambda x: 3 * cubed(x) / x)
    with po.using_config(debug=debug):
        assert_allclose(po.grad(lambda x: po.sum(cube(x)))(X), 3 * X**2)
        assert_allclose(po.jvp(cube, (X,), (X,)), (X**3, 3 * X**3))
        assert_allclose(po.vmap(lambda y: y * cube(X))(X), np.outer(X, X**3))


def test_inside_a_transform_a_loop_of_constants_gives_an_array_that_takes_traced_values():
    def f(x):
        table = po.fori_loop(0, 2, lambda i, y: 2 * y, X)
        table[0] = x
        return po.prod(table)

    assert po.value_and_grad(f)(0.5) == (48, 96)
