"""`matmul` with one of SciPy's sparse matrices."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import portops as po
from portops._core.sparse import parts_of
from portops._primitives.linalg.sparse_products import _by_entries

FORMATS = ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"]
RNG = np.random.default_rng(0)
DENSE = np.array([[1.0, 0, 2, 0], [0, 0, 0, 0], [0, -3, 4, 5]])
X = RNG.normal(size=4)


def matrix(form, dense=DENSE, kind="array"):
    return getattr(sparse, f"{form}_{kind}")(dense)


def loss(s, x):
    return po.sum(po.sin(po.matmul(s, x)))


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", FORMATS)
def test_values_and_derivatives_are_those_of_the_dense_matrix(form, kind):
    s = matrix(form, kind=kind)
    for shape in [(4,), (4, 1), (4, 0), (2, 1, 4, 5)]:
        x = RNG.normal(size=shape)
        out = po.matmul(s, x)
        assert type(out) is np.ndarray
        assert_allclose(out, DENSE @ x, strict=True)
    for shape in [(3,), (5, 3), (2, 5, 3)]:
        x = RNG.normal(size=shape)
        assert_allclose(po.matmul(x, s), x @ DENSE, strict=True)
    for f in (lambda s, x: s @ x, lambda s, x: x @ s.T):
        assert_allclose(po.jacobian(lambda x, f=f: f(s, x))(X), DENSE)
        assert_allclose(po.jvp(lambda x, f=f: f(s, x), (X,), (2 * X,))[1], DENSE @ X * 2)
    assert_allclose(po.hessian(loss, argnums=1)(s, X), po.hessian(loss, argnums=1)(DENSE, X))


@pytest.mark.parametrize(
    ("own", "other"), [("f4", "f4"), ("f4", "f8"), ("i1", "f2"), ("i8", "i4"), ("c8", "f4")]
)
def test_dtypes_and_complex_gradients(own, other):
    dense, x = (DENSE * (1 + 2j if own == "c8" else 1)).astype(own), np.arange(4).astype(other)
    for f in (po.matmul, po.fuse(po.matmul)):
        assert_array_equal(f(matrix("csr", dense), x), po.matmul(dense, x), strict=True)
    if x.dtype.kind == "f":
        gradient = po.grad(lambda x, s: po.sum(po.abs(s @ x)))
        assert_allclose(gradient(x, matrix("csr", dense)), gradient(x, dense), 1e-6, strict=True)


@pytest.mark.parametrize("form", ["coo", "csr"])
def test_a_sparse_vector(form):
    s, x = matrix(form, DENSE[2]), RNG.normal(size=(2, 4, 4))
    for f in (lambda s, x: s @ x, lambda s, x: x @ s, lambda s, x: s @ x[0, 0]):
        total = po.value_and_grad(lambda x, s, f=f: po.sum(po.sin(f(s, x))))
        for got, wanted in zip(total(x, s), total(x, DENSE[2]), strict=True):
            assert_allclose(got, wanted, strict=True)


def test_vmap_and_an_op_of_the_users():
    s, xs = matrix("csr"), RNG.normal(size=(4, 5, 2))
    assert_allclose(po.vmap(po.matmul, (None, 1))(s, xs), DENSE @ xs.swapaxes(0, 1))
    wide = po.op(lambda xp, x: xp.matmul(s, x))
    assert_allclose(wide(x := RNG.normal(size=(2, 4, 300))), DENSE @ x)


def test_it_is_never_made_dense():
    s, x = sparse.eye_array(10**6, format="csr") * 2, np.ones(10**6)
    assert_array_equal(po.grad(lambda x: po.sum(s @ x))(x), 2 * x)


def test_zero_wins_in_derivatives():
    s = matrix("csr", np.array([[np.inf, 1], [2, 3]]))
    assert_array_equal(po.grad(lambda x: (s @ x)[1])(np.ones(2)), [2, 3])
    assert_array_equal(po.matmul(s, np.array([0.0, 1.0])), [np.nan, 3])
    assert_array_equal(po.chain_matmul(s, np.array([0.0, 1.0])), [1, 3])


def change_in_place(s):
    if s.format in ("lil", "dok"):
        s[2, 2] += 1
    else:
        s.data[s.data == s.toarray()[2, 2]] += 1


@pytest.mark.parametrize("form", FORMATS)
def test_a_changed_matrix_is_never_stale(form):
    s = matrix(form)
    passed, closed = po.fuse(lambda s, x: s @ x), po.fuse(lambda x: s @ x)
    pulled = po.fuse(lambda x: po.sum(x @ s.T))
    for _ in range(2):
        for _ in range(3):
            assert_allclose(passed(s, X), s @ X)
            assert_allclose(closed(X), s @ X)
            assert_allclose(po.grad(pulled)(X), s.toarray().sum(0))
            change_in_place(s)
        s = matrix(form, DENSE[:, ::-1] + np.eye(3, 4))


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_new_entries_and_what_is_worked_out_from_a_large_matrix_are_seen():
    s, x = sparse.eye_array(5000, format="csr"), np.arange(5000.0)
    direct, derived = po.fuse(lambda x: s @ x), po.fuse(lambda x: (2 * s) @ x)
    for at in [(1, 1), (2, 2), (0, 3), (7, 7)]:
        s[at] = 5
        assert_array_equal(direct(x), s @ x)
        assert_array_equal(derived(x), 2 * s @ x)


def test_matrices_of_one_size_share_a_trace():
    pytest.importorskip("llvmlite")  # without it, nothing is traced
    traces = []

    @po.fuse
    def f(x, *, model):
        traces.append(1)
        return model["s"].T @ model["s"].dot(x), model["s"].T

    for dense in (DENSE, 2 * DENSE[::-1]):
        out, back = f(X, model={"s": matrix("csr", dense)})
        assert_allclose(out, dense.T @ dense @ X)
        assert_array_equal(back.toarray(), dense.T)
    assert len(traces) == 1


@pytest.mark.parametrize("jit", [True, False])
def test_transforms_inside_and_around_fuse(jit):
    s, wanted = matrix("csc"), po.grad(loss, 1)(DENSE, X)
    with po.using_config(jit=jit):
        assert_allclose(po.fuse(po.grad(loss, 1))(s, X), wanted)
        assert_allclose(po.grad(po.fuse(loss), 1)(s, X), wanted)
        assert_allclose(po.fuse(po.grad(po.fuse(po.checkpoint(loss)), 1))(s, X), wanted)
        assert_allclose(po.vmap(po.fuse(po.grad(loss, 1)), (None, 0))(s, X[None])[0], wanted)


def closing_over(s, x):
    return po.scan(lambda x, _: (po.tanh(s.T @ (s @ x)), None), x, length=3)[0]


def carrying(s, x):
    return po.fori_loop(0, 3, lambda i, c: (c[0], po.tanh(c[0].T @ (c[0] @ c[1]))), (s, x))[1]


def until_large(s, x):
    def step(c):
        return c[0], c[0].T @ (c[0] @ c[1])

    return po.while_loop(lambda c: po.sum(c[1] ** 2) < 100, step, (s, x))[1]


def branching(s, x):
    return po.cond(x[0] > 0, lambda s, x: s @ x, lambda s, x: s @ -x, s, x)


@pytest.mark.parametrize("f", [closing_over, carrying, until_large, branching])
def test_loops(f):
    s, xs = matrix("csr"), np.stack([X, -X / 100])
    gradient = po.grad(lambda s, x: po.sum(f(s, x)), 1)
    for _ in range(2):
        assert_allclose(f(s, X), f(s.toarray(), X))
        s.data /= 2
    assert_allclose(po.fuse(gradient)(s, X), gradient(s.toarray(), X))
    with po.using_config(jit=False):
        mapped = po.vmap(gradient, (None, 0))
        assert_allclose(mapped(s, xs), mapped(s.toarray(), xs))


@pytest.mark.parametrize("form", ["csr", "dok"])
def test_a_gradient_in_the_matrix_is_refused(form):
    s = matrix(form)
    for call in (
        po.grad(loss),
        po.fuse(po.grad(loss)),
        lambda s, x: po.jvp(loss, (s, x), (s, x)),
        lambda s, x: po.vjp(po.matmul, s, x),
    ):
        with pytest.raises(TypeError, match="sparse_matmul"):
            call(s, X)


def test_traced_entries_are_refused():
    def f(values):
        s = matrix("csr")
        s.data = values
        return loss(s, X)

    with pytest.raises(NotImplementedError, match="sparse_matmul"):
        po.grad(f)(np.ones(5))


def test_the_ops_own_vjp_and_explain():
    s = matrix("csr")
    none, pulled = po.matmul.vjp(s, X)[1](np.ones(3))
    assert none is None
    assert_allclose(pulled, DENSE.sum(0))
    assert po.explain(loss, s, X).kernels


def test_bad_operands():
    s = matrix("csr")
    with pytest.raises(ValueError, match=r"\(3, 4\).*\(3,\)"):
        po.matmul(s, np.ones(3))
    with pytest.raises(TypeError, match="another sparse matrix"):
        po.matmul(s, s.T)
    with pytest.raises(TypeError, match="got float"):
        po.matmul(2.0, s)
    with pytest.raises(AttributeError, match="before passing it"):
        po.fuse(lambda s, x: s.sum() * x)(s, X)
    with pytest.raises(TypeError, match="xs must be an array"):
        po.scan(lambda c, x: (c, x), 0.0, s)


def test_a_torch_operand_is_refused():
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match="sparse_matmul"):
        po.matmul(matrix("csr"), torch.ones(4))


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "dia"])
def test_the_product_that_cupy_uses(form):
    for dense in (DENSE, np.zeros((3, 4)), np.zeros((0, 2))):
        parts = parts_of(matrix(form, dense))
        for transposed, wanted in ((False, dense), (True, dense.T)):
            x = RNG.normal(size=(wanted.shape[1], 2))
            found = _by_entries(x, tuple(parts.layout), transposed, False, *parts.arrays)
            assert_allclose(found, wanted @ x, strict=True)


def test_scipy_is_not_imported():
    code = (
        "import sys, numpy, portops; portops.fuse(portops.matmul)(numpy.ones(2), numpy.ones(2)); "
        "import portops._primitives.linalg.sparse_products; assert 'scipy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
