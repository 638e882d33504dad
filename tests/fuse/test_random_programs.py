"""Small Python programs with buffers, aliases, ``+=``, closures and objects, whose state changes.

The plain call is the truth for values, and its central differences for the gradient.
"""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import portops as po

pytest.importorskip("llvmlite")

#: Each may read `x`, the arrays `a` and `b`, the numbers `s` and `t`, and the state.
STATEMENTS = [
    "a = a + buffer * x",
    "b = po.sin(b) * buffer[::-1]",
    "buffer[{i}] = {c}",
    "buffer[{i} :] += {c}",
    "buffer *= rate",
    "b = a",
    "b = a[::-1]",
    "a, b = b, a * 1",
    "b += x * {c}",
    "a[{i}] = s",
    "a[{i} :][::2][:1] *= t",
    "xp.reshape(b, (2, -1)).T[0] -= s",
    "t = s",
    "s += x[{i}] * {c}",
    "t *= xp.mean(a)",
    "s = xp.mean(b * x)",
    "t = a[{i}]",
    "a = a * table + s",
    "b = b + x[order]",
    "a = a + (table * 2)[{i}] * x",
    "b = po.concat([b[2:], table[:2]])",
    "a = a * rate - offset",
    "b = b * model.w + model.shifted(x)",
    "a = a + x * options['gain'] + len(options['items'])",
    "s = s * {c} if model.flag else t + s",
]
CHANGES = [
    "table[...] = rng.random(table.shape)",
    "table = rng.random(table.shape)",
    "rng.shuffle(order)",
    "rate = float(rng.random())",
    "set_offset(rng.random())",
    "model.w = rng.random(table.shape)",
    "model.w *= 0.5",
    "model.flag = not model.flag",
    "Model.shift = int(rng.integers(3))",
    "model.shift = rng.random()",
    "options['gain'] = np.float64(rng.random())",
    "options['items'].append(0)",
]
SETUP = """
class Model:
    shift, flag = 0.5, True

    def shifted(self, x):
        return x + self.shift

model, options, rate = Model(), {{"gain": 2, "items": []}}, 0.75
model.w, table, order = rng.random({size}), rng.random({size}), np.arange({size})

def make(offset):
    def set_offset(value):
        nonlocal offset
        offset = value

    def f(x, model, t):
        xp, buffer = x.__array_namespace__(), np.ones({size})
        a, b, s = x * 1, x * x, x[0] * 2
        {body}
        return xp.sin(a + s) + xp.cos(b * t)

    return f, set_offset

f, set_offset = make(0.25)
"""


def program(seed, size):
    choose = random.Random(seed)
    lines = [
        line.format(i=choose.randrange(4), c=choose.choice([-1, 0.5, 2]))
        for line in choose.choices(STATEMENTS, k=9)
    ]
    source = SETUP.format(size=size, body="\n        ".join(lines))
    scope = {"np": np, "po": po, "rng": np.random.default_rng(seed)}
    exec(source, scope)
    return scope, choose.choices(CHANGES, k=6), source


@pytest.mark.parametrize("seed", range(30))
def test_fuse_and_grad_agree_with_the_plain_call(seed):
    scope, changes, source = program(seed, 6)
    f, model, x = scope["f"], scope["model"], np.linspace(0.1, 1, 6)
    fused = po.fuse(f)

    def total(f):
        return lambda x, *rest: po.sum(f(x, *rest))

    gradients = [po.grad(total(f)), po.fuse(po.grad(total(f))), po.grad(total(fused))]
    for change in ["pass", *changes]:
        exec(change, scope)
        rest, what = (model, np.float64(scope["rng"].random())), f"{source}\nafter {change}"
        assert_allclose(fused(x, *rest), f(x, *rest), atol=1e-9, err_msg=what)
        steps = 1e-6 * np.eye(6)
        slopes = [(f(x + h, *rest) - f(x - h, *rest)).sum() / 2e-6 for h in steps]
        for gradient in gradients:
            assert_allclose(gradient(x, *rest), slopes, 1e-5, 1e-6, err_msg=what)


@pytest.mark.parametrize("seed", range(30, 45))
def test_an_op_agrees_on_both_sides_of_the_compile_threshold(seed):
    scope, changes, source = program(seed, 6)
    f, model = scope["f"], scope["model"]
    # The op is large, while all that it reads besides is small.
    op = po.op(lambda xp, x, y: y * xp.sum(f(x, model, x[1])))
    x = np.linspace(0.1, 1, 6)
    for change in ["pass", *changes]:
        exec(change, scope)
        for size in (2**16 - 1, 2**16):
            wanted = f(x, model, x[1]).sum()
            assert_allclose(op(x, np.ones(size))[-1], wanted, atol=1e-9, err_msg=source + change)


def _view(choose, v):
    """Take a random view of a kind that follows writes."""
    kind = choose.randrange(5) if v.ndim else 3
    axis = choose.randrange(max(v.ndim, 1))
    if kind == 0:
        return v[
            (
                *[slice(None)] * axis,
                slice(choose.choice([None, 1]), None, choose.choice([1, 2, -1])),
            )
        ]
    if kind == 1:
        return po.permute_dims(v, tuple(choose.sample(range(v.ndim), v.ndim)))
    if kind == 2 and v.shape[axis] % 2 == 0 < v.size:
        return po.reshape(v, (*v.shape[:axis], 2, -1, *v.shape[axis + 1 :]))
    if kind == 4 and v.size:
        return v[(*[slice(None)] * axis, choose.choice([0, -1]), ...)]
    return v[..., None] if choose.random() < 0.5 else v[None]


@pytest.mark.parametrize("seed", range(40))
def test_views_of_views_share_writes_as_in_numpy(seed):
    def f(x):
        choose, views = random.Random(seed), [x * 1]
        for step in range(14):
            views.append(_view(choose, choose.choice(views[-3:])))
            if step % 3 == 2:
                view = choose.choice(views)
                view *= 2
                view += po.sum(choose.choice(views))
        return views

    x = np.arange(96.0).reshape(4, 6, 4)
    for found, wanted in zip(po.vjp(f, x)[0], f(x), strict=True):
        assert_allclose(found, wanted, strict=True)
