"""Gradients of loops: beside JAX, PyTorch and C, and as the number of steps grows.

Each measurement yields rows as those of `overheads` do.
"""

import ctypes
import statistics
import subprocess
import tempfile
from functools import partial

import numpy as np

from benchmarks import contest, measure
from benchmarks.loop_cases import CASES, GARCH_IN_C, OTHERS, garch
from benchmarks.measure import in_fresh_process
from benchmarks.small import best_seconds


def _warm_up(lib):
    def loss(xs):
        return lib.sum(lib.scan(lambda total, x: (lib.exp(-total) * x, total), xs[0], xs)[1])

    return loss, [np.ones(100)], 1


def _build(case, lib):
    return case(lib, np.random.default_rng(0))


def _beside_peers(cases):
    """Yield the rows of these cases, and return each one's speed over the fastest peer's."""
    speeds = []
    with contest.against(["jax.jit", "torch"], _warm_up) as compare:
        for name, case in cases.items():
            row = compare(name, partial(_build, case))
            speeds.append(row["ratio"])
            for what, seconds, peer in (
                (name, row["seconds"], row["fastest_peer"]),
                (f"{name}, first call", row["first_seconds"], "jax.jit"),
            ):
                yield what, 1e3 * seconds["portops"], 1e3 * seconds[peer], "ms", peer
    return speeds


def _garch_beside_c():
    ours = contest.bound(contest.started("portops", _warm_up), partial(_build, garch))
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
    po = contest.started("portops", _warm_up).lib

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
    po = contest.started("portops", _warm_up).lib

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
