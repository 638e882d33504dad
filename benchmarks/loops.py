"""Gradients of loops: beside JAX, PyTorch and C, and as the number of steps grows.

Each measurement yields rows as those of `overheads` do.
"""

import ctypes
import functools
import statistics
import subprocess
import tempfile
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import numpy as np

from benchmarks import measure
from benchmarks.loop_cases import CASES, GARCH_IN_C, OTHERS, garch
from benchmarks.measure import in_fresh_process
from benchmarks.small import best_seconds

_ready = {}


def _portops():
    import portops as po

    return po, np.asarray, lambda loss, moving: po.fuse(po.grad(loss, argnums=moving))


def _jax():
    import jax

    jax.config.update("jax_enable_x64", True)
    own = {"scan": jax.lax.scan, "sigmoid": jax.nn.sigmoid, "logsumexp": jax.nn.logsumexp}

    def gradient(loss, moving):
        jitted = jax.jit(jax.grad(loss, moving))
        return lambda *args: jax.block_until_ready(jitted(*args))

    return SimpleNamespace(**vars(jax.numpy) | own), jax.numpy.asarray, gradient


def _torch():
    import torch

    def scan(step, carry, xs):
        ys = []
        for x in xs:
            carry, y = step(carry, x)
            ys.append(y)
        return carry, torch.stack(ys)

    def gradient(loss, moving):
        def run(*args):
            return torch.autograd.grad(loss(*args), [args[at] for at in moving])

        return lambda *args: run(
            *[x.detach().requires_grad_(at in moving) for at, x in enumerate(args)]
        )

    own = {"scan": scan, "roll": lambda x, by, axis: torch.roll(x, by, axis)}
    return SimpleNamespace(**vars(torch) | own), torch.tensor, gradient


_PEERS = {"portops": _portops, "jax.jit": _jax, "torch": _torch}


@functools.cache
def _peer(name):
    """Each compiler first starts up on another loop, which a process pays for only once."""
    lib, array, gradient = peer = _PEERS[name]()

    def loss(xs):
        return lib.sum(lib.scan(lambda total, x: (lib.exp(-total) * x, total), xs[0], xs)[1])

    gradient(loss, (0,))(array(np.ones(100)))
    return peer


def _bound(peer_name, case):
    lib, array, gradient = _peer(peer_name)
    loss, arrays, count = case(lib, np.random.default_rng(0))
    return partial(gradient(loss, tuple(range(count))), *map(array, arrays))


def _prepare(peer_name, case):
    call = _ready["call"] = _bound(peer_name, case)
    return measure.seconds_once(call), list(map(np.asarray, call()))


def _time():
    return measure.median_seconds(_ready["call"])


def _beside_peers(cases):
    """Yield the rows of these cases, and return each one's speed over the fastest peer's."""
    speeds = []
    with ExitStack() as stack:
        processes = {name: stack.enter_context(measure.Process()) for name in _PEERS}
        for name, case in cases.items():
            firsts = {peer: process(_prepare, peer, case) for peer, process in processes.items()}
            for _, results in firsts.values():
                for got, want in zip(firsts["portops"][1], results, strict=True):
                    np.testing.assert_allclose(got, want, atol=1e-3 * abs(want).max(), err_msg=name)
            rounds = [[process(_time) for process in processes.values()] for _ in range(5)]
            times = dict(zip(processes, map(min, zip(*rounds, strict=True)), strict=True))
            ours, best = times.pop("portops"), min(times, key=times.get)
            speeds.append(times[best] / ours)
            yield name, 1e3 * ours, 1e3 * times[best], "ms", best
            yield (
                f"{name}, first call",
                1e3 * firsts["portops"][0],
                1e3 * firsts["jax.jit"][0],
                "ms",
                "jax.jit",
            )
    return speeds


def _garch_beside_c():
    ours = _bound("portops", garch)
    (p, returns), out = ours.args, np.empty(3)
    with tempfile.TemporaryDirectory() as folder:
        command = [
            "cc",
            "-O3",
            "-march=native",
            "-shared",
            "-fPIC",
            "-xc",
            "-",
            "-o",
            f"{folder}/c.so",
        ]
        subprocess.run(command, input=GARCH_IN_C, text=True, check=True)
        arguments = [
            ctypes.c_void_p(x)
            for x in (p.ctypes.data, returns.ctypes.data, len(returns), out.ctypes.data)
        ]
        by_hand = partial(ctypes.CDLL(f"{folder}/c.so").gradient, *arguments)
    times = best_seconds(ours, by_hand, turns=200)
    np.testing.assert_allclose(ours()[0], out, rtol=1e-10)
    return [1e6 * each for each in times]


def speed():
    for what, cases in (("those five", CASES), ("those four", OTHERS)):
        speeds = yield from _beside_peers(cases)
        mean = statistics.geometric_mean(speeds)
        yield f"geometric mean of {what}", mean, None, "times as fast", None
    yield "garch, beside C", *in_fresh_process(_garch_beside_c), "us", "by hand"


def _growth(kind, steps):
    """Return the seconds of the first call and of a later one, and the peak memory in bytes."""
    po = _peer("portops")[0]

    def step(x, rate):
        return x + 1e-6 * po.sin(rate * x)

    def loss(rate, x):
        if kind == "while_loop":
            return po.while_loop(
                lambda c: c[0] < steps, lambda c: (c[0] + 1, step(c[1], rate)), (0, x)
            )[1][0]
        if kind == "fixed_point":  # it contracts so slowly that it needs about as many steps
            return po.fixed_point(
                lambda y: y + 14 / steps * (rate - y), x, tol=1e-5 / steps, max_steps=9 * steps
            )[0]
        last, _ = po.scan(
            lambda y, _: (step(y, rate), None), x, length=steps, checkpoint=kind != "scan"
        )
        return last[0]

    call, seconds = partial(po.fuse(po.grad(loss)), np.ones(8), np.linspace(0, 1, 8)), []
    peak = measure.peak_bytes(lambda: seconds.append(measure.seconds_once(call)))
    return seconds[0], min(measure.seconds_once(call) for _ in range(5)), peak


def _substitution(size):
    po = _peer("portops")[0]

    def loss(triangle, b):
        def row(i, x):
            x[i] = (
                po.fori_loop(0, i, lambda j, rest: rest - triangle[i, j] * x[j], b[i])
                / triangle[i, i]
            )
            return x

        return po.sum(po.fori_loop(0, size, row, po.zeros_like(b)))

    triangle, b = np.eye(size) + np.tri(size) / size, np.ones(size)
    call = partial(po.grad(loss, argnums=(0, 1)), triangle, b)
    times = [measure.seconds_once(call) for _ in range(2)]
    np.testing.assert_allclose(call()[1], np.linalg.solve(triangle.T, b), rtol=1e-10)
    return times


def _calls(name, first, later):
    yield f"{name}: first call", 1e3 * first, None, "ms", None
    yield f"{name}: later calls", 1e3 * later, None, "ms", None


def scaling():
    for kind in ("scan", "scan with checkpoint", "while_loop", "fixed_point"):
        for steps in (10_000, 1_000_000):
            first, later, peak = in_fresh_process(_growth, kind, steps)
            name = f"{kind}, {steps:,} steps"
            yield from _calls(name, first, later)
            yield f"{name}: each step", 1e9 * later / steps, None, "ns", None
            yield f"{name}: peak memory", peak / 2**20, None, "MiB", None
    yield from _calls("forward substitution, 1500x1500", *in_fresh_process(_substitution, 1500))
