"""Bad input raises, and the error names the leaf or the cause."""

import numpy as np
import pytest

import portops as po

X = np.arange(3.0)
INIT = {"count": 0, "state": (X, X)}

LOOPS = {
    "scan": lambda body, init: po.scan(lambda c, _: (body(c), None), init, length=2),
    "fori_loop": lambda body, init: po.fori_loop(0, 2, lambda i, c: body(c), init),
    "while_loop": lambda body, init: po.while_loop(lambda c: False, body, init),
    "cond": lambda body, init: po.cond(True, lambda c: c, body, init),
}
CHANGES = {
    "shape": (lambda a, b: (a, b[:2]), ValueError, r"\['state'\]\[1\] is float64 \(3,\).*\(2,\)"),
    "dtype": (lambda a, b: (a, b > 0), TypeError, r"\['state'\]\[1\] is float64 .* then bool"),
    "fewer": (lambda a, b: (a,), TypeError, r"\['state'\]\[1\] is in only one"),
    "more": (lambda a, b: (a, b, b), TypeError, r"\['state'\]\[2\] is in only one"),
    "None": (lambda a, b: (a, None), TypeError, r"\['state'\]\[1\] is in only one"),
    "container": (lambda a, b: {0: a, 1: b}, TypeError, r"\['state'\] is a tuple and then a dict"),
    "text": (lambda a, b: (a, "b"), TypeError, r"\['state'\]\[1\] must be an array or a number"),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("loop", LOOPS)
def test_a_carry_that_changes(loop, change):
    new, kind, message = CHANGES[change]
    with pytest.raises(kind, match=f"{loop}: .*{message}"):
        LOOPS[loop](lambda c: c | {"state": new(*c["state"])}, INIT)


def test_an_equation_whose_values_are_not_like_its_unknowns():
    with pytest.raises(ValueError, match=r"fixed_point: .*x\[1\] is float64 \(3,\)"):
        po.fixed_point(lambda x: (x[0], x[1][:2]), (X, X))
    with pytest.raises(ValueError, match=r"root: f must return .*x\[1\] is float64 \(3,\)"):
        po.root(lambda x: (x[0], x[1][:2]), (X, X), lambda f, x: x)
    with pytest.raises(TypeError, match=r"x\[1\] must be floating-point, got int64"):
        po.fixed_point(lambda x: x, (X, np.arange(3)))
    with pytest.raises(ValueError, match=r"x has shape \(3,\), but \(2,\) in what solve returns"):
        po.root(lambda x: x, X, lambda f, x: x[:2])
    with pytest.raises(TypeError, match="x is float64, but complex128 in what solve returns"):
        po.root(lambda x: x * x + 1, 1.0, lambda f, x: np.array(1j))


@pytest.mark.parametrize(
    ("xs", "length", "kind", "message"),
    [
        ({"a": X, "b": [X[:2]]}, None, ValueError, r"xs\['a'\] has 3, but xs\['b'\]\[0\] has 2"),
        (X, 4, ValueError, "length has 4, but xs has 3"),
        ((X, 1.0), None, ValueError, r"xs\[1\] needs an axis"),
        (None, None, ValueError, "give xs or a length"),
        (None, -1, ValueError, "length must not be negative"),
        (None, 2.0, TypeError, "length must be an int"),
    ],
)
def test_bad_lengths(xs, length, kind, message):
    with pytest.raises(kind, match=message):
        po.scan(lambda c, x: (c, None), 0.0, xs, length)


@pytest.mark.parametrize(
    ("test", "kind", "shown"),
    [
        (lambda x: x > 0, ValueError, r"bool \(3,\)"),
        (lambda x: x[0], TypeError, r"float64 \(\)"),
        (lambda x: 1, TypeError, "1"),
        (lambda x: None, TypeError, "None"),
    ],
)
def test_a_predicate_that_is_no_boolean_scalar(test, kind, shown):
    with pytest.raises(kind, match=f"what cond returns must be a boolean scalar, got {shown}"):
        po.while_loop(test, po.sin, X)
    with pytest.raises(kind, match=f"pred must be a boolean scalar, got {shown}"):
        po.cond(test(X), po.sin, po.cos, X)


def test_other_bad_arguments():
    with pytest.raises(TypeError, match=r"must return a pair \(carry, y\), got one array"):
        po.scan(lambda c, x: c + x, 0.0, X)
    with pytest.raises(TypeError, match=r"upper must be an integer scalar, got 2\.0"):
        po.fori_loop(0, 2.0, lambda i, c: c, X)
    with pytest.raises(TypeError, match="body must be a function"):
        po.fori_loop(0, 2, X, lambda i, c: c)
    with pytest.raises(ValueError, match="tol must be a number that is not negative"):
        po.fixed_point(po.cos, 1.0, tol=-1.0)


def test_python_control_flow_on_a_carry_points_to_cond():
    with pytest.raises(TypeError, match=r"while scan traces its function; .*portops\.cond"):
        po.scan(lambda c, x: (c if x > 0 else -c, None), 1.0, X)


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        (lambda i, c: c + np.emath.sqrt(c), rf"{np.emath.sqrt.__module__}\.sqrt .* portops\.op"),
        (lambda i, c: c + po.sum(c[:i]), r"i \+ xp\.arange\(width\)"),
        (lambda i, c: c * (i > 0 and i < 2), r"& \| ~"),
        (lambda i, c: np.zeros(3).__setitem__(..., c), "make the array with zeros_like"),
        (lambda i, c: None, "got None; is a return missing"),
    ],
)
def test_common_mistakes_get_their_own_advice(body, advice):
    with pytest.raises(TypeError, match=advice):
        po.fori_loop(0, 2, body, X)


def test_a_traced_index_into_a_plain_array_says_what_to_do(xp, device):
    table = xp.zeros(3, device=device)
    with pytest.raises((TypeError, IndexError), match=r"xp\.asarray\(table\)\[i\]"):
        po.fori_loop(0, 3, lambda i, total: total + table[i], xp.zeros((), device=device))


def test_a_write_to_a_closed_over_array_raises():
    def f(x):
        def body(i, total):
            x[i] = 0
            return total + po.sum(x)

        return po.fori_loop(0, 3, body, 0.0)

    def g(x):
        def body(total, item):
            x[0] += 1  # it would happen once, and not at each step
            return total + x[0], None

        return po.scan(body, 0.0, length=3)[0]

    for each in (f, g):
        with pytest.raises(TypeError, match="writes to an array from outside"):
            po.grad(each)(X)


def test_a_value_that_leaves_a_body_by_the_side_raises():
    kept = []
    po.scan(lambda c, x: (kept.append(c) or c, None), X, length=2)
    with pytest.raises(RuntimeError, match="traced by scan was used after"):
        kept[0] + 1


@pytest.mark.usefixtures("jit")
@pytest.mark.parametrize("size", [3, 100])
@pytest.mark.parametrize("sign", [1, -1])
def test_an_index_out_of_range(size, sign):
    def write(k, a):
        a[0, k] = 1.0
        return a

    def add_row(k, a):
        a[k] += 1.0
        return a

    def run(body, a, stop):
        return po.sum(po.fori_loop(0, stop, lambda i, a: body(i if sign > 0 else -1 - i, a), a))

    a = np.ones((size, size))
    for body in (write, add_row, lambda k, a: a * a[0, k]):
        assert run(body, a, np.array(size)) > 0
        for f in (run, po.grad(run, argnums=1)):
            with pytest.raises(IndexError, match="out of bounds"):
                f(body, a, np.array(size + 1))


@pytest.mark.usefixtures("jit")
def test_max_steps(xp, device):
    def halvings(x, limit):
        return po.while_loop(lambda y: y > 1, lambda y: y / 2, x, max_steps=limit)

    def in_scan(x, limit):
        return po.scan(lambda c, _: (halvings(c, limit), None), x, length=2)[0]

    x = xp.asarray([2.0, 8.0], device=device)
    for f in (halvings, po.grad(halvings), in_scan):
        assert float(f(x[1], 3)) > 0
        with pytest.raises(RuntimeError, match="still holds after max_steps=2 steps"):
            f(x[1], 2)
    with pytest.raises(RuntimeError, match="max_steps=2"):
        po.vmap(halvings, (0, None))(x, 2)


@pytest.mark.usefixtures("jit")
@pytest.mark.parametrize("f", [lambda x: -x, lambda x: 2 * x + 1, lambda x: x * np.nan, po.exp])
def test_an_iteration_that_does_not_converge(f):
    with pytest.raises(RuntimeError, match="did not converge in 2000 steps"):
        po.fixed_point(f, 1.0, max_steps=2000)


def test_arrays_of_two_libraries():
    strict = pytest.importorskip("array_api_strict")
    with pytest.raises(TypeError, match="scan: got arrays of more than one library"):
        po.scan(lambda c, x: (c, x), X, strict.ones(3))
