import math
import subprocess
import sys

import numpy as np
import pytest

import portops as po

torch = pytest.importorskip("torch")
func = torch.func

# PyTorch's forward mode and compiler call its own deprecated functions.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")


@po.elementwise
def marked(xp, x, /):
    return x * x


# Not the forward's derivative, so that a result shows whose rule was used.
marked.defpartials(x=lambda xp, x: xp.sin(x))


def backward(f):
    def gradient(x):
        x = x if x.requires_grad else x.clone().requires_grad_()
        return torch.autograd.grad(f(x), x, create_graph=True)[0]

    return gradient


def dual(f):
    def derivative(x):
        from torch.autograd import forward_ad

        with forward_ad.dual_level():
            return forward_ad.unpack_dual(f(forward_ad.make_dual(x, torch.ones_like(x)))).tangent

    return derivative


def scalar(value, dtype=torch.float64):
    return torch.tensor(value, dtype=dtype)


@pytest.mark.parametrize("derive", [backward, dual, func.grad, func.jacfwd, func.jacrev, po.grad])
def test_rules_are_used(derive):
    assert derive(marked)(scalar(0.5)).item() == pytest.approx(math.sin(0.5))
    slope = derive(po.sigmoid)(scalar(20.0, torch.float32))
    assert slope.item() == pytest.approx(math.exp(-20), rel=1e-6, abs=0)
    assert derive(lambda x: po.where(x > 0, po.sqrt(x), 0))(scalar(-1.0)).item() == 0


@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        *[(a, b) for a in (func.grad, func.jacfwd) for b in (func.grad, func.jacfwd, po.grad)],
        (backward, backward),
        (backward, po.grad),
        (backward, func.jacfwd),
        (dual, backward),
    ],
)
def test_second_derivatives(outer, inner):
    assert outer(inner(marked))(scalar(0.5)).item() == pytest.approx(math.cos(0.5))
    curvature = outer(inner(po.softplus))(scalar(0.0))
    assert curvature.item() == pytest.approx(0.25)


@pytest.mark.parametrize("derive", [backward, func.grad, func.jacfwd])
def test_third_derivative(derive):
    assert derive(derive(derive(marked)))(scalar(0.5)).item() == pytest.approx(-math.sin(0.5))


def test_hessian_and_vmap():
    x = torch.tensor([[0.0, 1.0, 2.0], [3.0, -1.0, 0.5]], dtype=torch.float64)
    expected = func.vmap(func.hessian(lambda row: torch.logsumexp(row, 0)))(x)
    torch.testing.assert_close(func.vmap(func.hessian(po.logsumexp), in_dims=1)(x.T), expected)
    torch.testing.assert_close(backward(lambda x: torch.vmap(marked)(x).sum())(x), x.sin())


def test_host_transform_inside_ours():
    weight = po.grad(lambda w: w * func.grad(marked)(scalar(0.5)))(scalar(3.0))
    assert weight.item() == pytest.approx(math.sin(0.5))


def test_bridged_only_where_needed():
    x = torch.ones(2, requires_grad=True)
    assert po.add(x, x).grad_fn.name() == "AddBackward0"
    assert po.sigmoid(x.detach()).grad_fn is None
    assert not po.stop_gradient(x).requires_grad
    assert not po.random.normal(like=x).requires_grad
    with torch.no_grad():
        assert po.sigmoid(x).grad_fn is None


def test_results_may_be_written_to():
    x = torch.zeros(2, 2, requires_grad=True)
    y = po.mean(x, axis=1)
    y *= 2
    y.sum().backward()
    assert x.grad.tolist() == [[1, 1], [1, 1]]


def test_missing_rule_names_the_op():
    @po.op
    def bare(xp, x, /):
        return x * x

    y = bare(scalar(1.0).requires_grad_())
    with pytest.raises(NotImplementedError, match="bare has no VJP"):
        y.backward()


def test_compile_in_one_graph():
    def loss(x):
        xp = po.namespace(x)
        return xp.sum(marked(x)) + po.logsumexp(po.concat([x, x]), axis=0)

    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
    for size in (2, 3):  # the second size is symbolic
        x = torch.arange(float(size), requires_grad=True)
        compiled(x).backward()
        torch.testing.assert_close(x.grad, x.sin() + x.softmax(0))


def test_compile_around_draws_and_transforms():
    def noisy(x):
        return po.dropout(x), po.random.uniform(like=x), po.grad(lambda x: po.sum(marked(x)))(x)

    compiled, x = torch.compile(noisy, backend="eager"), torch.ones(64)
    first, second = compiled(x), compiled(x)
    assert not torch.equal(first[0], second[0])
    assert not torch.equal(first[1], second[1])
    torch.testing.assert_close(first[2], x.sin())
    with po.using_config(train=False):
        assert torch.equal(compiled(x)[0], x)


def test_compile_leaves_numpy_arrays_alone():
    result = torch.compile(lambda x: po.sigmoid(x), backend="eager")(np.zeros(2))
    assert type(result) is np.ndarray
    assert result.tolist() == [0.5, 0.5]


def test_compile_may_be_the_first_to_use_an_op_or_a_transform():
    code = """import torch, portops as po
x = torch.tensor([0.5, 2.0])
whole = lambda x: po.gelu(x) + po.namespace(x).exp(x) * po.namespace(x).lgamma(x)
assert torch.allclose(torch.compile(whole, fullgraph=True, backend="eager")(x), whole(x))
slope = torch.compile(lambda x: po.grad(lambda x: po.sum(x * x))(x), backend="eager")(x)
assert torch.equal(slope, 2 * x)"""
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", code], check=True)
