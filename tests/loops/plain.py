"""portops' loops as Python's own. Transforms see only their ops, so these give the truth."""

import portops as po


def scan(f, init, xs=None, length=None, *, reverse=False, checkpoint=False):
    steps = range(len(xs) if length is None else length)
    carry, ys = init, {}
    for at in reversed(steps) if reverse else steps:
        carry, y = f(carry, None if xs is None else xs[at, ...])
        ys[at] = y if y is None else po.positive(y)  # a later step may write to it
    return carry, None if y is None else po.stack([ys[at] for at in steps])


def fori_loop(lower, upper, body, init):
    for i in range(int(lower), int(upper)):
        init = body(i, init)
    return init


def while_loop(cond, body, init, *, max_steps=None):
    while cond(init):
        init = body(init)
    return init


def cond(pred, if_true, if_false, *operands):
    return (if_true if pred else if_false)(*operands)


def fixed_point(f, init):
    """For a function that contracts by a factor of 10 or more."""
    for _ in range(16):
        init = f(init)
    return init


def root(f, init, solve):
    """For a solver that is made of ops, and converges in its derivatives too."""
    return solve(f, init)


def vmap(f):
    return lambda xs: po.stack([f(x) for x in xs])


def fuse(f):
    return f


checkpoint = fuse
