import math

import numpy as np
import pytest

import portops as po

jax = pytest.importorskip("jax")
jnp = jax.numpy


@po.elementwise
def marked(xp, x, /):
    return x * x


# Not the forward's derivative, so that a result shows whose rule was used.
marked.defpartials(x=lambda xp, x: xp.sin(x))


@po.op
def reverse_only(xp, x, /):
    return 2 * x


reverse_only.defvjp("x")(lambda g: 3 * g)


def grad_of_jit(f):
    return jax.grad(jax.jit(f))


def grad_of_vmap(f):
    return jax.grad(lambda x: jax.vmap(f)(jnp.stack([x, x]))[1])


def grad_of_scan(f):
    return jax.grad(lambda x: jax.lax.scan(lambda _, x: (f(x), None), x, x[None])[0])


def grad_of_checkpoint(f):
    return jax.grad(jax.checkpoint(f))


def ours(f):
    return lambda x: po.grad(f)(jnp.asarray(x))


REVERSE = [jax.grad, grad_of_jit, grad_of_vmap, grad_of_scan, grad_of_checkpoint]


@pytest.mark.parametrize("derive", [*REVERSE, jax.jacfwd, ours])
def test_rules_are_used(derive):
    assert derive(marked)(0.5) == pytest.approx(math.sin(0.5))
    assert derive(po.sigmoid)(20.0) == pytest.approx(math.exp(-20), rel=1e-6, abs=0)
    assert derive(lambda x: po.where(x > 0, po.sqrt(x), 0))(-1.0) == 0


@pytest.mark.parametrize("outer", [jax.grad, jax.jacfwd, grad_of_jit])
@pytest.mark.parametrize("inner", [*REVERSE, jax.jacfwd, ours])
def test_second_derivatives(outer, inner):
    assert outer(inner(marked))(0.5) == pytest.approx(math.cos(0.5))


@pytest.mark.parametrize("derive", [jax.grad, jax.jacfwd])
def test_third_derivative(derive):
    assert derive(derive(derive(marked)))(0.5) == pytest.approx(-math.sin(0.5))


@pytest.mark.parametrize("derive", REVERSE)
def test_reverse_mode_needs_no_jvp_rule(derive):
    assert derive(reverse_only)(1.0) == 3


def test_missing_rule_names_the_op():
    with pytest.raises(NotImplementedError, match="reverse_only has no JVP"):
        jax.jvp(reverse_only, (1.0,), (1.0,))


def test_hessian_and_vmap():
    x = np.array([[0.0, 1.0, 2.0], [3.0, -1.0, 0.5]], np.float32)
    found = jax.jit(jax.vmap(jax.hessian(po.logsumexp), in_axes=1))(x.T)
    expected = jax.jit(jax.vmap(jax.hessian(jax.nn.logsumexp)))(x)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_numpy_arguments_of_a_transform():
    np.testing.assert_allclose(jax.grad(po.max)(np.array([3.0, 3.0, 1.0])), [0.5, 0.5, 0])


def test_host_transform_inside_ours():
    weight = po.grad(lambda w: w * jax.grad(marked)(0.5))(jnp.asarray(3.0))
    assert weight == pytest.approx(math.sin(0.5))
