"""NumPy code as people write it: what works unchanged, and what an error tells them to write."""

import math
import operator
import warnings

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import portops as po
import portops.numpy as np
from portops.testing._probe import on_tracers

X = numpy.array([1.0, 2.0, 4.0])
TABLE = numpy.array([5.0, 7.0, 9.0])


def fills_arrays_that_it_makes(x):
    steps = np.zeros((3, 2))
    for at in range(3):
        steps[at] = np.array([x[at] ** 2, at])
    steps.ravel()[::5] += x[:2]
    steps.reshape(2, 3)[1] *= (x > 1.5) ** 2 + ((x > 3) << 1)
    total = np.ones(())
    alias = total
    total += np.sum(steps * np.eye(3, 2))
    return alias * np.asarray(TABLE)[np.argmax(x)]


def factorizes_in_place(x):
    a = numpy.outer(x, x) + numpy.diag(x)
    for i in range(3):
        for j in range(i):
            a[i, j] -= numpy.dot(a[i, :j], a[j, :j])
            a[i, j] /= a[j, j]
        a[i, i] = numpy.sqrt(a[i, i] - a[i, :i].dot(a[i, :i]))
    a.flat[::4] += 1
    return numpy.tril(a).sum()


def works_on_scalars(x):
    first = total = numpy.sum(x)
    total += numpy.linalg.norm(x)
    shaped = x * 1
    shaped.shape = (3, 1)
    return first * total * max(x[0], x[1]) ** numpy.argmax(TABLE) + shaped[2, 0]


@pytest.mark.filterwarnings("ignore:Setting the shape on a NumPy array")
@pytest.mark.parametrize("f", [fills_arrays_that_it_makes, factorizes_in_place, works_on_scalars])
def test_programs(f):
    differences = [(f(X + h) - f(X - h)) / 2e-6 for h in 1e-6 * numpy.eye(3)]
    value, gradient = po.value_and_grad(f)(X)
    assert_allclose(value, f(X))
    assert_allclose(gradient, differences, 1e-6, 1e-7)
    if f is not works_on_scalars:  # it branches
        assert_allclose(po.fuse(po.grad(f))(X), gradient, 1e-12)
        assert_allclose(po.vmap(po.grad(f))(X[None])[0], gradient, 1e-12)
        assert_allclose(po.hessian(f)(X) @ X, po.hvp(f)(X, X), 1e-9, 1e-9)


def test_creation_follows_the_transform(portops_target):
    def f(x):
        made = [np.zeros(2, np.float32), np.arange(2, dtype=np.int32), np.asarray(X.astype("f"))]
        assert all(po.namespace(each) is po.namespace(x) for each in made)
        assert all(each.device == x.device for each in made)
        return np.sum(made[2] * x)

    x = portops_target.from_host(X, "float32")
    po.grad(f)(x), po.jvp(f, (x,), (x,)), po.vmap(f)(x[None, ...])


def test_what_ops_cannot_hold_stays_numpys():
    def f(x):
        assert type(np.array(["a"])) is type(np.zeros(2, object)) is numpy.ndarray
        assert type(np.asanyarray(numpy.ma.array(X))) is numpy.ma.MaskedArray
        assert type(np.sqrt(2)) is numpy.float64
        return x

    po.grad(f)(1.0)


def test_constants_serve_where_numpys_results_did():
    def f(x, labels, z):
        weights = {0: 1.0, 2: 10.0}
        assert isinstance(numpy.max(labels), numpy.integer)
        assert_array_equal(numpy.gcd(labels, 4), [2, 4, 2])
        assert numpy.max(z) == 2j
        assert numpy.sort(labels).flags.c_contiguous
        assert numpy.percentile(labels, 50, weights=X, method="inverted_cdf") == 2
        return sum(weights[label] * x[labels == label].sum() for label in numpy.unique(labels))

    assert_array_equal(po.grad(f)(X, numpy.array([2, 0, 2]), numpy.array([1j, 2j])), [10, 1, 10])


def test_an_array_that_is_made_from_a_buffer_is_a_copy():
    def f(x):
        buffer = numpy.ones(3)
        copy = np.array(buffer)
        buffer[0] = 5
        return np.sum(copy * x)

    assert_array_equal(po.grad(f)(X), 1)
    assert_array_equal(po.fuse(po.grad(f))(X), 1)


def test_a_write_that_misses_a_plain_array_in_use_gets_a_warning():
    def scaled(plain, x):
        traced = np.asarray(plain)
        traced *= x
        return np.sum(traced)

    with pytest.warns(RuntimeWarning, match="write is lost"):
        po.grad(lambda x: scaled(X, x))(2.0)

    def fills(x):
        traced = np.asarray(numpy.ones(2))
        traced[0] = x
        return np.sum(traced)

    assert po.grad(fills)(2.0) == 1


@pytest.mark.parametrize("module", [numpy, np])
def test_a_fused_function_sees_closed_over_arrays_refilled(module):
    counts = numpy.arange(2**16)
    f = po.fuse(lambda x: module.dot(module.outer(counts, x).T, counts))
    f(X)
    counts[:] = 1
    assert_array_equal(f(X), 2**16 * X)


def test_fuse_notices_numpys_random_numbers_under_either_name():
    pytest.importorskip("llvmlite")
    seen = []
    for f in (lambda x: x + numpy.random.rand(), lambda x: x + np.random.rand()):  # noqa: NPY002
        with warnings.catch_warnings(record=True, action="always") as caught:
            po.fuse(f)(X)
        seen.append(len(caught))
    assert seen == [1, 1]


def test_a_foreign_routine_makes_plain_arrays():
    @po.op(primitive=True)
    def doubled(xp, x, /):
        out = np.empty(x.shape)
        assert out.ctypes.data
        return np.multiply(x, 2, out=out)

    doubled.defvjp("x")(lambda g: 2 * g)
    assert_array_equal(po.grad(lambda x: np.sum(doubled(x)))(X), 2)


def test_scipys_ufuncs_take_numpys_keywords():
    special = pytest.importorskip("scipy.special._ufuncs")  # the public names are wrapped here
    found = po.grad(lambda x: special.erf(x, out=np.zeros(3), where=X > 1).sum())(X)
    assert_allclose(found, 2 / math.sqrt(math.pi) * numpy.exp(-(X**2)) * (X > 1))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_exponents_over_the_whole_range(dtype):
    limits = numpy.finfo(dtype)
    x = [
        0,
        1,
        -0.75,
        limits.max,
        limits.tiny,
        limits.smallest_subnormal,
        1 - limits.epsneg,
        numpy.inf,
    ]
    x, powers = (
        numpy.array(x, dtype),
        numpy.array([[-5000], [-limits.maxexp], [3], [limits.maxexp], [5000]]),
    )
    with numpy.errstate(all="ignore"):
        expected = [*numpy.frexp(x), numpy.ldexp(x, powers)]
    found = on_tracers(lambda x: [*numpy.frexp(x), numpy.ldexp(x, powers)])(x)
    for one, other in zip(found, expected, strict=True):
        assert_array_equal(one, other, strict=True)


def test_a_cholesky_factor_has_no_slope_in_the_triangle_that_numpy_does_not_read():
    gradient = po.grad(lambda a: numpy.linalg.cholesky(a).sum())(numpy.eye(2) + 0.5)
    assert gradient[0, 1] == 0 != gradient[1, 0]


def test_what_cannot_be_checked_when_fused_is_no_plausible_number():
    nothing = numpy.full(3, numpy.nan)
    with pytest.raises(ValueError, match="all-NaN"):
        po.jvp(numpy.nanargmax, (nothing,), (X,))
    assert po.vmap(numpy.nanargmax)(nothing[None]) == 3
    assert numpy.isnan(po.vmap(lambda q: numpy.quantile(X, q))(numpy.array([1.5])))


ADVICE = {
    "np.exp and its kin": lambda x: math.exp(x[0]),
    r"store the value in a NumPy array.*portops\.numpy": lambda x: operator.setitem(
        numpy.zeros(2), 0, x[0]
    ),
    r"np\.array.*portops\.numpy": lambda x: numpy.array([x[0], x[1]]),
    r"a = a \+ x": lambda x: operator.iadd(numpy.zeros(3), x),
    r"numpy\.sum writing into a plain array": lambda x: numpy.sum(x, out=numpy.zeros(())),
    r"numpy\.copyto writing into a plain array": lambda x: numpy.copyto(numpy.zeros(3), x),
    r"list\(x\)": lambda x: x.tolist(),
    "argument shift of numpy.roll": lambda x: numpy.roll(x, x[0]),
    r"primitive=True": lambda x: numpy.emath.log(x),
}


@pytest.mark.parametrize("transform", [po.grad, po.vmap, lambda f: lambda x: po.explain(f, x)])
@pytest.mark.parametrize("advice", ADVICE)
def test_a_refusal_says_what_to_write(advice, transform):
    with pytest.raises(TypeError, match=advice):
        transform(ADVICE[advice])(numpy.eye(3) if transform is po.vmap else X)


def test_a_table_says_how_to_be_indexed():
    with pytest.raises(TypeError, match=r"portops\.numpy\.asarray\(table\)\[i\]"):
        po.vmap(lambda i: TABLE[i])(numpy.arange(2))


@pytest.mark.filterwarnings("ignore:Arrays of 2-dimensional vectors")
@pytest.mark.parametrize("sign", [1, -1])
def test_a_cross_product_with_a_plane_vector_keeps_infinities(sign):
    for plane, space, expected in [
        ([np.inf, 1.0], [1.0, 2.0, 3.0], [3.0, -np.inf, np.inf]),
        ([2.0, 1.0], [np.inf, 2.0, 3.0], [3.0, -6.0, -np.inf]),
    ]:
        product, _ = po.vjp(np.cross, *[np.array(plane), np.array(space)][::sign])
        assert product.tolist() == [sign * each for each in expected]


def test_settings_that_numpy_refuses_raise_its_errors():
    x = np.array([0.0, 1.0])
    with pytest.raises(ValueError, match="period must not be 0"):
        po.vjp(lambda x: np.interp(x, x, x, period=0), x)
    with pytest.raises(TypeError, match="integer"):
        po.vjp(lambda x: np.histogram(x, 2.5), x)
