"""Functions of three numbers to three, and transforms that keep them so.

Each takes `flow`, which is either portops or `plain`.
"""

import functools

import numpy as np

import portops as po
from tests.loops import plain

POINT = np.array([0.3, -0.7, 1.1])


def held(x):
    """Let a closed-over array take a traced index."""
    return po.namespace(x).asarray(x)


def scan(flow, x):
    def step(carry, item):
        carry = po.sin(carry * item) + 0.5 * x
        return carry, po.sum(carry * carry)

    last, ys = flow.scan(step, x, po.cos(x), reverse=True)
    return last * ys


def scan_in_blocks(flow, x):
    xs = po.concat([x, x[1:] * x[1:]])
    last, ys = flow.scan(lambda c, item: (po.sin(c + item) * x, c), x, xs, checkpoint=True)
    return last + po.sum(ys, axis=0)


def fori_loop(flow, x):
    def step(i, carry):
        carry[i] = po.sin(carry[i - 1]) * held(x)[i] + carry[i]
        return carry

    return flow.fori_loop(0, 3, step, po.cos(x))


def triangle(flow, x):
    def row(i, carry):
        y = held(x)
        carry[i] += flow.fori_loop(0, i, lambda j, total: total * po.sin(carry[j]) + y[j], y[i])
        return carry

    return flow.fori_loop(0, 3, row, x * x)


def while_loop(flow, x):
    def step(carry):
        total, y = carry
        return total + po.sum(x * x), po.sin(y) * x + total

    return flow.while_loop(lambda carry: carry[0] < 2, step, (x[0] * 0, x), max_steps=50)[1]


def cond(flow, x):
    return flow.cond(x[2] > 1, lambda y: po.sin(y) * x, lambda y: po.exp(y * x[0]), x * x)


def branch_and_while_in_scan(flow, x):
    def halved(y):
        return flow.while_loop(lambda z: po.sum(z * z) > 0.3, lambda z: po.sin(z * x) / 2, y)

    def step(carry, item):
        return flow.cond(item > 0, halved, po.cos, carry + item), None

    return flow.scan(step, x, x)[0]


def fixed_point(flow, x):
    return flow.fixed_point(lambda y: 0.05 * po.sin(po.flip(y) * x) + x, po.zeros_like(x))


def root(flow, x):
    def solve(f, y):
        return flow.fori_loop(0, 16, lambda i, y: y - f(y), y)

    return flow.root(lambda y: y - x - 0.05 * po.sin(po.flip(y) * x), x, solve)


def implicit_in_scan(flow, x):
    return flow.scan(lambda c, _: (po.sin(root(flow, fixed_point(flow, c))), None), x, length=2)[0]


def scan_in_fixed_point(flow, x):
    def f(y):
        return 0.03 * flow.scan(lambda c, item: (po.sin(c + item), None), x, y)[0] + x

    return flow.fixed_point(f, x)


def gradient_in_scan(flow, x):
    slope = po.grad(lambda y: po.sum(while_loop(flow, y)))
    return flow.scan(lambda c, _: (c + 0.05 * po.sin(slope(c)), None), x, length=2)[0]


BASIC = [scan, fori_loop, while_loop, cond, fixed_point, root]
NESTED = [scan_in_blocks, triangle, branch_and_while_in_scan]
NESTED += [implicit_in_scan, scan_in_fixed_point, gradient_in_scan]


def _total(f):
    return lambda x: po.sum(po.sin(f(x)))


def _mapped(flow, f, x):
    # The members take different branches, and different numbers of steps.
    members = flow.vmap(f)(po.stack([x, 0.6 * x + 0.1]))
    return members[0, ...] + 2 * members[1, ...]


TRANSFORMS = {
    "grad": lambda flow, f, x: po.grad(_total(f))(x),
    "vjp": lambda flow, f, x: po.vjp(f, x)[1](po.cos(x))[0],
    "jvp": lambda flow, f, x: po.jvp(f, (x,), (po.cos(x),))[1],
    "jacobian": lambda flow, f, x: po.jacobian(f)(x) @ po.cos(x),
    "hessian": lambda flow, f, x: po.hessian(_total(f))(x) @ po.cos(x),
    "vmap": _mapped,
    "fuse": lambda flow, f, x: flow.fuse(f)(x),
    "checkpoint": lambda flow, f, x: flow.checkpoint(f)(x),
}


def transformed(flow, program, chain):
    """Apply the transforms named in `chain`, of which the first is the outermost."""
    f = functools.partial(program, flow)
    for name in reversed(chain.split()):
        f = functools.partial(TRANSFORMS[name], flow, f)
    return f


@functools.cache
def truth(program, chain):
    with po.using_config(jit=False, debug=False):
        return transformed(plain, program, chain)(POINT)
