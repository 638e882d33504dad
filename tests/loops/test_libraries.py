"""Loops under PyTorch's and JAX's own transforms, and what they leave undone on a device."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import portops as po
from portops.testing._targets import TARGETS, to_host
from tests.loops import programs
from tests.loops.programs import BASIC, NESTED, POINT, transformed, truth
from tests.loops.test_random_bodies import check as check_random_body

each_program = pytest.mark.parametrize("program", BASIC + NESTED, ids=lambda f: f.__name__)
COUNTED = [programs.scan, programs.scan_in_blocks, programs.fori_loop]
WITH_A_TAPE = [programs.while_loop, programs.triangle, programs.branch_and_while_in_scan]
WITH_A_TAPE += [programs.gradient_in_scan]


def check(got, program, chain):
    assert_allclose(to_host(got), truth(program, chain), rtol=1e-9, atol=1e-9)


def in_terms_of(library, program):
    """Return the program, and its "grad", "jvp" and "vmap" as a library's own transforms."""

    def grad(f):
        return library.grad(lambda x: po.sum(po.sin(f(x))))

    def jvp(f):
        return lambda x: library.jvp(f, (x,), (po.cos(x),))[1]

    def vmap(f):
        def mapped(x):
            members = library.vmap(f)(po.stack([x, 0.6 * x + 0.1]))
            return members[0] + 2 * members[1]

        return mapped

    def under(chain):
        transforms = [{"grad": grad, "jvp": jvp, "vmap": vmap}[name] for name in chain.split()]
        first = functools.partial(program, po)
        return functools.reduce(lambda f, transform: transform(f), transforms[::-1], first)

    return under


@pytest.mark.parametrize("program", COUNTED, ids=lambda f: f.__name__)
def test_counted_loops_neither_wait_nor_compute(portops_target, program):
    x = portops_target.from_host(POINT, precision := portops_target.floats[0])
    tolerance = 1e-9 if precision == "float64" else 2e-4
    for chain in ("", "grad", "vmap jvp"):
        with portops_target.refusing_to_wait():
            got = transformed(po, program, chain)(x)
        assert_allclose(to_host(got), truth(program, chain), rtol=tolerance, atol=tolerance)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@each_program
def test_torch_autograd(torch, program):
    x = torch.tensor(POINT, requires_grad=True)
    (first,) = torch.autograd.grad(program(po, x).sin().sum(), x, create_graph=True)
    check(first, program, "grad")
    check(torch.autograd.grad(first.sin().sum(), x)[0], program, "grad grad")


@pytest.mark.filterwarnings("ignore:.*torch.jit.script:DeprecationWarning")
@each_program
def test_torch_func(torch, program):
    under = in_terms_of(torch.func, program)
    for chain in ("vmap grad", "grad vmap", "jvp grad", "grad jvp"):
        check(under(chain)(torch.tensor(POINT)), program, chain)


def test_torch_parameters_in_a_closure(torch):
    w = torch.tensor(2.0, requires_grad=True)
    po.fori_loop(0, 3, lambda i, c: c * w, 1.0).backward()
    assert w.grad == 12


@pytest.mark.parametrize("seed", range(6))
def test_torch_random_bodies(torch, seed):
    check_random_body(seed, torch.tensor, views=False)


@pytest.fixture
def jax():
    module = pytest.importorskip("jax")
    with TARGETS["jax"].running():
        yield module


@each_program
def test_jax_transforms(jax, program):
    under = in_terms_of(jax, program)
    for chain in ("grad", "vmap jvp") if program in NESTED else ("vmap grad", "grad jvp vmap"):
        check(under(chain)(jax.numpy.asarray(POINT)), program, chain)


@each_program
def test_jax_jit(jax, program):
    x, under = jax.numpy.asarray(POINT), in_terms_of(jax, program)
    if program is not programs.gradient_in_scan:
        check(jax.jit(under("vmap jvp"))(x), program, "vmap jvp")
    for f in (under("grad"), transformed(po, program, "grad")):
        if program in WITH_A_TAPE:
            with pytest.raises(TypeError, match=r"jax\.jit cannot .* unknown number of steps"):
                jax.jit(f)(x)
        else:
            check(jax.jit(f)(x), program, "grad")


def test_jax_gets_one_loop_whatever_the_length(jax):
    def text(length):
        f = jax.grad(lambda x: po.scan(lambda c, _: (po.sin(c), None), x, length=length)[0])
        return jax.jit(f).lower(1.0).as_text()

    assert text(10).count("\n") == text(10_000).count("\n")
    assert "stablehlo.while" in text(10)


def test_jax_compiles_a_loop_once(jax, caplog):
    def f(x):
        return po.scan(lambda c, _: (c + po.random.uniform(like=x), None), x, length=3)[0]

    first = f(x := jax.numpy.zeros(2))
    with jax.log_compiles():
        second = f(x)
    assert not caplog.records
    assert (first != second).all()


def test_jax_max_steps_is_loud_under_jit(jax):
    def halvings(x):
        return po.while_loop(lambda y: y > 1, lambda y: y / 2, x, max_steps=2)

    def in_scan(x):
        return po.scan(lambda c, _: (halvings(c), None), x, length=2)[0]

    def mapped(x):
        return jax.vmap(in_scan)(jax.numpy.stack([x * 0, x]))[1]

    for f in (jax.jit(halvings), jax.jit(in_scan), mapped, jax.jit(mapped)):
        assert f(jax.numpy.asarray(4.0)) == 1
        # JAX wraps the error of a callback in one of its own, of either kind.
        kinds = RuntimeError if f is mapped else (jax.errors.JaxRuntimeError, ValueError)
        with pytest.raises(kinds, match="still holds after max_steps=2"):
            f(jax.numpy.asarray(8.0)).block_until_ready()


def test_jax_leaves_to_python_what_needs_concrete_arrays(jax):
    brentq = pytest.importorskip("scipy.optimize").brentq

    def cube_root(a):
        return po.root(lambda x: x**3 - a, a, lambda f, x: brentq(lambda t: float(f(t)), 0, 9))

    def twice(a):
        return po.fori_loop(0, 2, lambda i, c: cube_root(c), a)

    a = jax.numpy.asarray([512.0, 1.0])
    assert_allclose(twice(a[0]), 2)
    assert_allclose(jax.grad(cube_root)(a[0]), 1 / 192)
    assert_allclose(jax.vmap(jax.grad(twice))(a), a ** (-8 / 9) / 9)
    assert_allclose(jax.vmap(cube_root)(a), [8, 1])


def test_jax_weak_types_and_32_bits(jax):
    def f(x, xs):
        return po.scan(lambda c, item: (c * x + item, c), 0.0, xs)[0]

    with jax.enable_x64(False):
        xs = jax.numpy.ones(3)
        assert_array_equal(jax.jit(jax.grad(f))(2.0, xs), np.float32(5), strict=True)
        assert po.while_loop(lambda c: c < 9, lambda c: c + xs[0], xs[0], max_steps=2**40) == 9
    assert jax.grad(lambda x: po.fori_loop(0, 2, lambda i, c: c * x, x))(2.0) == 12


@pytest.mark.parametrize("seed", range(3))
def test_jax_random_bodies(jax, seed):
    check_random_body(seed, jax.numpy.asarray, views=False)


def test_dask_computes_each_step_of_a_while_loop_once():
    da, calls = pytest.importorskip("dask.array"), []

    def counted(block):
        calls.append(1)
        return block

    x = da.ones(2, chunks=2).map_blocks(counted, meta=np.empty(0))
    last = po.while_loop(lambda c: c[0] < 20, lambda c: c + 1, x)
    assert_array_equal(last.compute(scheduler="synchronous"), [20, 20])
    assert len(calls) == 1
