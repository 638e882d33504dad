"""What is timed. Each function takes `lib`, a peer's own best version of every op it uses."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    suite: str
    function: Callable
    #: For a side `n`: a shape for each normal array, or a function of a generator.
    inputs: Callable
    differentiated: int = 1  # how many leading arguments
    numpy_vjp: Callable | None = None  # ``(g, y, *args)``; NumPy has no derivatives of its own
    random: bool = False


def square(count):
    return lambda n: [(n, n)] * count


def positive(*shape):
    return lambda rng: rng.uniform(0.05, 1, shape)


def layer_norm_gelu(lib, x, scale, shift):
    return lib.gelu(lib.layer_norm(x, scale, shift))


def sinkhorn_step(lib, cost, g):
    f = -0.1 * lib.logsumexp((g[None, :] - cost) / 0.1, 1)
    return -0.1 * lib.logsumexp((f[:, None] - cost) / 0.1, 0)


def adam_update(lib, w, g, m, v):
    m = 0.9 * m + 0.1 * g
    v = 0.999 * v + 0.001 * g * g
    return w - 0.001 * m / (lib.sqrt(v) + 1e-8), m, v


def cross_entropy(lib, logits, labels):
    return lib.mean(lib.cross_entropy(logits, labels))


def gaussian_mixture(lib, means, log_scales, log_weights, x):
    z = (x[:, None, :] - means) * lib.exp(-log_scales)
    constant = log_weights - lib.sum(log_scales, 1) - 0.5 * x.shape[1] * math.log(2 * math.pi)
    return lib.mean(lib.logsumexp(constant - 0.5 * lib.sum(z * z, 2), 1))


def _logsumexp(axis):
    def vjp(g, y, x):
        return [np.expand_dims(g, axis) * np.exp(x - np.expand_dims(y, axis))]

    return Case("representative", lambda lib, x: lib.logsumexp(x, axis), square(1), 1, vjp)


def _library(name):
    return Case("library", lambda lib, x: getattr(lib, name)(x), square(1))


CASES = {
    "clip": Case(
        "representative",
        lambda lib, x: lib.clip(x, -1.0, 1.0),
        square(1),
        numpy_vjp=lambda g, y, x: [g * (y == x)],
    ),
    "linear_interpolate": Case(
        "representative",
        lambda lib, p, x, y: lib.linear_interpolate(p, x, y),
        lambda n: [positive(n, n), (n, n), (n, n)],
        3,
        lambda g, out, p, x, y: [g * (x - y), g * p, g * (1 - p)],
    ),
    "rrelu": Case(
        "representative",
        lambda lib, x: lib.rrelu(x),
        square(1),
        numpy_vjp=lambda g, y, x: [g * (y / np.where(x == 0, 1, x))],
        random=True,
    ),
    "rrelu, given r": Case(
        "representative",
        lambda lib, x, r: lib.rrelu_given(x, r),
        lambda n: [(n, n), positive(n, n)],
        numpy_vjp=lambda g, y, x, r: [np.where(x >= 0, g, g * r)],
    ),
    "sqrt": Case(
        "representative",
        lambda lib, x: lib.sqrt(x),
        lambda n: [positive(n, n)],
        numpy_vjp=lambda g, y, x: [0.5 * g / y],
    ),
    "rsqrt": Case(
        "representative",
        lambda lib, x: lib.rsqrt(x),
        lambda n: [positive(n, n)],
        numpy_vjp=lambda g, y, x: [-0.5 * g * y / x],
    ),
    "logsumexp axis=0": _logsumexp(0),
    "logsumexp axis=1": _logsumexp(1),
    **{name: _library(name) for name in ("softmax", "log_softmax", "gelu", "softplus", "log_ndtr")},
    "layer_norm": Case(
        "library", lambda lib, *args: lib.layer_norm(*args), lambda n: [(n, n), (n,), (n,)], 3
    ),
    "layer norm into gelu": Case("fused", layer_norm_gelu, lambda n: [(n, n), (n,), (n,)], 3),
    "Sinkhorn step": Case("fused", sinkhorn_step, lambda n: [positive(n, n), (n,)], 2),
    "Adam update": Case("fused", adam_update, lambda n: [(n, n)] * 3 + [positive(n, n)], 4),
    "cross-entropy": Case(
        "fused", cross_entropy, lambda n: [(n, n), lambda rng: rng.integers(n, size=n)]
    ),
    "Gaussian mixture": Case(
        "fused", gaussian_mixture, lambda n: [(8, 16), positive(8, 16), (8,), (n * n // 16, 16)], 3
    ),
}


def make_inputs(case, side, dtype):
    """Return the same NumPy arguments in every process."""
    rng = np.random.default_rng(0)
    arrays = [x(rng) if callable(x) else rng.standard_normal(x, dtype) for x in case.inputs(side)]
    return [x.astype(dtype, copy=False) if x.dtype.kind == "f" else x for x in arrays]
