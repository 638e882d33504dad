"""Seeded random functions, with arguments of random shapes and strides."""

import math

import numpy as np

import portops as po

SIZES = (1, 2, 3, 5, 8, 17, 33, 70)
UNARY = (
    lambda x: -x,
    lambda x: x * 0.75 + 0.125,
    lambda x: x**2 / (1 + x * x),
    lambda x: po.sqrt(po.abs(x) + 0.5),
    lambda x: po.rsqrt(x * x + 1),
    lambda x: po.exp(-po.abs(x)),
    lambda x: po.log1p(x * x),
    lambda x: po.clip(x, -0.7, 0.9),
    po.tanh,
    po.sin,
    po.atan,
    po.softplus,
)
BINARY = (
    po.add,
    po.subtract,
    po.maximum,
    lambda a, b: a * po.tanh(b),
    lambda a, b: a / (2 + b * b),
    lambda a, b: po.linear_interpolate(0.25, a, b),
)
REDUCTIONS = (po.mean, po.max, po.min, po.logsumexp, lambda x, **where: 0.1 * po.sum(x, **where))


def pick(rng, options):
    return options[rng.integers(len(options))]


def strided(rng, shape, dtype):
    """Return an array of `shape` whose axes are reordered, reversed or spaced out in memory."""
    order = rng.permutation(len(shape)) if rng.random() < 0.3 else np.arange(len(shape))
    steps = [pick(rng, (1, 1, 1, 1, 2, -1)) for _ in shape]
    memory = rng.normal(size=[shape[axis] * abs(steps[axis]) for axis in order]).astype(dtype)
    return memory.transpose(np.argsort(order))[(*(slice(None, None, s) for s in steps), ...)]


def _partner(rng, x, values):
    fitting = []
    for other in values:
        pairs = zip(x.shape[::-1], other.shape[::-1], strict=False)
        if all(a == b or 1 in (a, b) for a, b in pairs):
            fitting += [other] * (math.prod(np.broadcast_shapes(x.shape, other.shape)) < 10**6)
    return pick(rng, fitting)


def _rearranged(rng, x):
    axis = int(rng.integers(x.ndim))
    part = pick(rng, (slice(None, None, -1), slice(None, None, 2), slice(x.shape[axis] // 2, None)))
    return pick(
        rng,
        (
            lambda: po.permute_dims(x, tuple(rng.permutation(x.ndim).tolist())),
            lambda: po.reshape(x, (*x.shape[:axis], -1)),
            lambda: x[(slice(None),) * axis + (part,)],
            lambda: po.broadcast_to(po.mean(x, axis=axis, keepdims=True), x.shape),
            lambda: po.softmax(x, axis=axis),
            lambda: po.roll(x, int(rng.integers(1, 4)), axis=axis),
            lambda: po.concat([x[(slice(None),) * axis + (part,)], -x], axis=axis),
            lambda: po.pad(x, (1, 2)),
            lambda: po.cumulative_sum(x, axis=axis) / x.shape[axis],
        ),
    )()


def _step(rng, values):
    x, kind = pick(rng, values[-4:]), rng.random()
    if kind < 0.3:
        return pick(rng, UNARY)(x)
    if kind < 0.65 or x.ndim == 0:
        return pick(rng, BINARY)(x, _partner(rng, x, values))
    if kind < 0.85:
        axes = tuple(axis for axis in range(x.ndim) if rng.random() < 0.4) or x.ndim - 1
        return pick(rng, REDUCTIONS)(x, axis=axes, keepdims=bool(rng.random() < 0.7))
    return _rearranged(rng, x)


def random_case(seed, dtype=np.float64):
    """Return a function of three arrays, which returns several, and its arguments."""
    rng = np.random.default_rng(seed)
    shape = [pick(rng, SIZES) for _ in range(rng.integers(1, 4))]
    if seed % 8 == 0:  # long enough for a reduction to be cut into chunks
        shape = [70_001, *shape[1:2]][:: pick(rng, (1, -1))]
        shape = [size if size > 70 else min(size, 5) for size in shape]
    thinner = [size if rng.random() < 0.6 else 1 for size in shape]
    args = [strided(rng, each, dtype) for each in (shape, shape, thinner[rng.integers(2) :])]

    def function(*values):
        rng, values = np.random.default_rng(seed), list(values)
        for _ in range(rng.integers(2, 12)):
            values.append(_step(rng, values))
        return values[-1], values[-2], pick(rng, values)

    def with_gradients(*args):
        out, pullback = po.vjp(function, *args)
        return *out, *pullback(tuple(po.cos(each) for each in out))

    return with_gradients if seed % 3 == 0 else function, args
