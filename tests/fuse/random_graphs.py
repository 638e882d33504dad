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
    lambda x: po.tan(po.tanh(x)),
    lambda x: (po.abs(x) + 0.5) ** -1.7,
    lambda x: po.remainder(x, 0.737) - 0.01 * po.floor_divide(x, -0.311),
)
BINARY = (
    po.add,
    po.subtract,
    po.maximum,
    lambda a, b: a * po.tanh(b),
    lambda a, b: a / (2 + b * b),
    lambda a, b: po.linear_interpolate(0.25, a, b),
    lambda a, b: (1 + a * a) ** po.tanh(b),
    lambda a, b: po.imag(po.exp(1j * a) * po.conj(b + 2j) / (a - 3j)),
    lambda a, b: po.abs(po.where(a > 0.123, (a + 1j * b) ** 2, 1j) + 0.5) / (1 + b * b),
)
REDUCTIONS = (po.mean, po.max, po.min, po.logsumexp, lambda x, **where: 0.1 * po.sum(x, **where))
REDUCTIONS += (lambda x, **where: po.prod(1 + po.sin(x) / x.size, **where),)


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


def _assigned(x, *changes):
    x = x * 1
    for index, value in changes:
        x[index] = value(x[index])
    return x


def _picked(rng, x):
    """Read or write parts of `x`."""
    axis = int(rng.integers(x.ndim))
    size, before = x.shape[axis], (slice(None),) * axis
    shape = pick(rng, ((), (1,), (size,), (min(9 * size, 999),), (2, 3)))
    index = po.namespace(x).asarray(rng.integers(-size, size, shape))
    parts = [slice(None, None, 2), slice(None, None, -3), slice(1, 2), -1, 0, slice(size // 2)]
    changes = [
        ((*before, pick(rng, parts)), pick(rng, UNARY[:4])) for _ in range(rng.integers(1, 8))
    ]
    best = pick(rng, (po.argmax, po.argmin))(x, axis=axis, keepdims=True)
    return pick(
        rng,
        (
            lambda: x[(*before, index)],
            lambda: po.scatter_add(x, index, po.sin(x[(*before, index)]) / index.size, axis=axis),
            lambda: po.take_along_axis(x, best, axis=axis),
            lambda: _assigned(x, *changes),
            lambda: _assigned(x, ((*before, index), po.cos)),
            lambda: po.stack([x[(*before, at % size)] * at for at in range(6)], axis=axis),
            lambda: po.imag(po.sum((x + 1j * x * x)[(*before, index[None])], axis=axis)),
        ),
    )()


def _running(rng, x):
    axis = int(rng.integers(x.ndim))
    return pick(
        rng,
        (
            lambda: po.cumulative_prod(1 + po.sin(x) / x.shape[axis], axis=axis),
            lambda: po.logcumsumexp(x, axis=axis),
        ),
    )()


def _as_matrices(rng, x):
    """Multiply by a vector, or work on a small matrix made of each row."""
    row = po.tanh(x[..., : pick(rng, (2, 3, 4))])
    square = row[..., :, None] * po.cos(row[..., None, :])
    identity = po.namespace(x).eye(row.shape[-1], dtype=x.dtype)
    regular = square + 5 * po.flip(identity, axis=0)  # its rows must be exchanged
    definite = square @ square.mT + identity
    return pick(
        rng,
        (
            lambda: x @ po.sin(po.reshape(x, (-1, x.shape[-1]))[0]) / x.shape[-1],
            lambda: po.linalg.inv(regular) @ square,
            lambda: po.linalg.det(regular) / 25 + po.linalg.slogdet(regular).logabsdet,
            lambda: po.linalg.solve(regular, square),
            lambda: po.linalg.cho_solve(po.linalg.cholesky(definite), square),
        ),
    )()


def _step(rng, values):
    x, kind = pick(rng, values[-4:]), rng.random()
    if x.ndim and 0 < x.size < 10**5 and rng.random() < 0.3:
        return pick(rng, (_picked, _picked, _running, _as_matrices))(rng, x)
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
    if seed % 4 == 1:  # enough rows for short axes to be taken apart
        shape = [523, *[pick(rng, (2, 3, 4, 9)) for _ in shape[1:]]]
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
