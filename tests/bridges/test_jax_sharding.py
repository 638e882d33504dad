"""JAX's derivatives of ops on a mesh of four host devices, against those of `jax.numpy`."""

import numpy as np
import pytest

import portops as po

jax = pytest.importorskip("jax")
jax.config.update("jax_num_cpu_devices", 4)  # while tests are collected, before any array exists
jnp, P = jax.numpy, jax.sharding.PartitionSpec

X, W = np.random.default_rng(0).uniform(0.5, 1.5, (2, 4, 4)).astype(np.float32)
SPLIT, SHARED = P("a", "b"), P()


def mesh(kind="Auto"):
    kinds = (jax.sharding.AxisType[kind],) * 2
    return jax.make_mesh((2, 2), ("a", "b"), kinds, devices=jax.devices("cpu"))


@po.elementwise
def scaled_sine(xp, x, w, /):
    return xp.sin(x) * w


scaled_sine.defpartials(x=lambda xp, x, w: xp.cos(x) * w, w=lambda xp, x: xp.sin(x))


@po.op
def product_and_cube(xp, x, w, /):
    """Its second result is the same on devices that share `w`."""
    return x * w, w * w * w


product_and_cube.defvjp("x")(lambda g, w: g[0] * w)
product_and_cube.defvjp("w")(lambda g, x, w: g[0] * x + 3 * g[1] * w * w)
product_and_cube.defjvp("x")(lambda t, w: (t * w, None))
product_and_cube.defjvp("w")(lambda t, x, w: (t * x, 3 * t * w * w))


def solved(xp):
    return lambda x, w: xp.linalg.solve(x + 4 * jnp.eye(len(x)), w)


CASES = {
    "elementwise": (lambda x, w: po.logaddexp(x, w[0]), lambda x, w: jnp.logaddexp(x, w[0])),
    "reduction": (
        lambda x, w: po.logsumexp(x, axis=0) * po.softmax(w),
        lambda x, w: jax.nn.logsumexp(x, axis=0) * jax.nn.softmax(w),
    ),
    "composite": (
        lambda x, w: po.einsum("ij,jk->ik", x, po.exp(w)),
        lambda x, w: x @ jnp.exp(w),
    ),
    "indices": (
        lambda x, w: po.take_along_axis(w, po.argsort(x), axis=1) * po.sort(x),
        lambda x, w: jnp.take_along_axis(w, jnp.argsort(x), axis=1) * jnp.sort(x),
    ),
    "linalg": (solved(po), solved(jnp)),
    "several results": (
        lambda x, w: jnp.multiply(*po.linalg.slogdet(x + 4 * jnp.eye(2))) * w,
        lambda x, w: jnp.multiply(*jnp.linalg.slogdet(x + 4 * jnp.eye(2))) * w,
    ),
    "user's": (scaled_sine, lambda x, w: jnp.sin(x) * w),
    "user's with several results": (
        lambda x, w: jnp.multiply(*product_and_cube(x, w)),
        lambda x, w: x * w**4,
    ),
    "fused": (po.fuse(lambda x, w: po.tanh(x * po.sqrt(w))), lambda x, w: jnp.tanh(x * w**0.5)),
}


def total(f):
    return lambda x, w: sum(jnp.sum(jnp.sin(y / 4)) for y in jax.tree.leaves(f(x, w)))


def grad(f):
    return jax.grad(total(f), (0, 1))


def jvp(f):
    return lambda x, w: jax.jvp(f, (x, w), (jnp.cos(x), jnp.cos(w)))[1]


def batched(derive):
    return lambda f: lambda x, w: jax.vmap(derive(f), (0, None))(jnp.stack([x, x + 1]), w)


DERIVATIVES = {
    "grad": grad,
    "jvp": jvp,
    "grad of grad": lambda f: grad(grad(f)),
    "jvp of grad": lambda f: jvp(grad(f)),
    "grad of jvp": lambda f: grad(jvp(f)),
    "vmap of grad": batched(grad),
    "jacfwd": lambda f: jax.jacfwd(f, 1),
    "jacrev": lambda f: jax.jacrev(f, 1),
    "grad of checkpoint": lambda f: grad(jax.checkpoint(f)),
}


def sharded(f, specs, out=SPLIT, **options):
    return jax.shard_map(f, mesh=mesh(), in_specs=specs, out_specs=out, **options)


def assert_agree(functions, transform, *args):
    found, expected = (jax.tree.leaves(transform(f)(*args)) for f in functions)
    for got, want in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_an_operand_that_the_devices_share(name):
    def derivatives(f):
        f = sharded(f, (SPLIT, SHARED))
        return jax.jit(lambda *args: (grad(f)(*args), jvp(grad(f))(*args)))

    assert_agree(CASES[name], derivatives, X, W[:2, :2])


@pytest.mark.parametrize("check_vma", [True, False])
@pytest.mark.parametrize(
    ("specs", "x", "w"),
    [
        ((SPLIT, SPLIT), X, W),
        ((SHARED, SPLIT), X[:2, :2], W),
        ((P("a"), P(None, "b")), X[:, :2], W[:2]),
        ((SHARED, SHARED), X, W),
    ],
)
def test_each_mix_of_operands(specs, x, w, check_vma):
    def gradient(f):
        return jax.jit(grad(sharded(f, specs, check_vma=check_vma)))

    assert_agree(CASES["user's with several results"], gradient, x, w)


@pytest.mark.parametrize("name", DERIVATIVES)
def test_results_that_vary_differently(name):
    def derivative(f):
        return jax.jit(DERIVATIVES[name](sharded(f, (SPLIT, SHARED), (SPLIT, SHARED))))

    assert_agree([product_and_cube, lambda x, w: (x * w, w**3)], derivative, X, W[:2, :2])


@pytest.mark.parametrize("name", ["grad", "jvp of grad", "vmap of grad", "jacrev"])
def test_derivatives_inside_the_map(name):
    def derivative(f):
        def inner(x, w):
            return [jnp.reshape(y, (1, -1)) for y in jax.tree.leaves(DERIVATIVES[name](f)(x, w))]

        return jax.jit(sharded(inner, (SPLIT, SHARED)))

    assert_agree(CASES["user's"], derivative, X, W[:2, :2])


def test_without_jit():
    assert_agree(CASES["user's"], lambda f: grad(sharded(f, (SPLIT, SHARED))), X, W[:2, :2])


def test_the_rules_are_used():
    forbidden = jnp.full((4, 4), -jnp.inf)  # jax.nn.logsumexp gives NaN
    f = sharded(lambda x: po.logsumexp(x, keepdims=True), SPLIT)
    assert not jax.jit(jax.grad(lambda x: f(x).sum()))(forbidden).any()


@pytest.mark.parametrize("name", ["grad", "jvp of grad", "vmap of grad"])
@pytest.mark.parametrize("case", ["elementwise", "reduction"])
def test_sharding_that_is_part_of_the_type(case, name):
    with jax.set_mesh(mesh("Explicit")):
        x, w = jax.device_put(X, P("a")), jax.device_put(W, SHARED)
        assert_agree(CASES[case], lambda f: jax.jit(DERIVATIVES[name](f)), x, w)
