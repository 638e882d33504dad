"""Everything but throughput: tiny arrays, first calls, compile time, memory and odd shapes.

Each measurement yields ``(what, ours, theirs, unit, whose)``.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np

from benchmarks import loops, measure, programs, signals, special
from benchmarks.cases import CASES, make_inputs
from benchmarks.measure import in_fresh_process
from benchmarks.small import best_seconds
from benchmarks.throughput import peer_named


def _random(*shape):
    return np.random.default_rng(0).uniform(0.1, 1, shape).astype(np.float32)


def _best_of_turns(timer, *calls):
    rounds = [[timer(call) for call in calls] for _ in range(5)]
    return [min(times) for times in zip(*rounds, strict=True)]


def _loss(lib, w, x):
    return lib.mean(lib.logsumexp(x @ w, 1))


def _chain(xp, x, steps):
    for _ in range(steps):
        x = xp.tanh(x) * 0.5 + xp.sin(x) * x
    return xp.sum(x)


def _microseconds(*calls):
    return [1e6 * time for time in best_seconds(*calls, turns=200)]


def _tiny_functions(lib, grad):
    """Return each function that is timed on tiny arrays, and the shapes of its arguments."""
    return {
        "call": (lambda x, y: lib.exp(x) * y + lib.sqrt(x), [(4, 16), (4, 16)]),
        "call on a dict": (
            lambda p, x: lib.exp(x * p["scale"] + p["shift"]),
            [{"scale": (16,), "shift": (16,)}, (4, 16)],
        ),
        "gradient with two matrix products": (grad(partial(_loss, lib)), [(16, 16), (4, 16)]),
    }


def _tiny_arrays(peer, shapes):
    if isinstance(shapes, dict):
        return {name: _tiny_arrays(peer, shape) for name, shape in shapes.items()}
    return peer.array(_random(*shapes))


def _tiny_fused():
    ours, theirs = peer_named("portops"), peer_named("jax.jit")
    their_functions = _tiny_functions(theirs.lib, theirs.jax.grad)
    rows = []
    for what, (function, shapes) in _tiny_functions(ours.lib, ours.lib.grad).items():
        fused, jitted = ours.lib.fuse(function), theirs.jax.jit(their_functions[what][0])
        a, b = ([_tiny_arrays(peer, each) for each in shapes] for peer in (ours, theirs))
        calls = partial(fused, *a), partial(lambda f, b: f(*b).block_until_ready(), jitted, b)
        rows.append((f"fused {what}, 4x16", *_microseconds(*calls), "us", "jax.jit"))
    return rows


def tiny():
    import autograd
    import autograd.numpy as anp

    import portops as po

    x = _random(4, 16)
    for steps, what in ((20, "a chain of 100 ops"), (0, "one sum")):
        pairs = ((po, po), (autograd, anp))
        calls = [partial(lib.grad(partial(_chain, xp, steps=steps)), x) for lib, xp in pairs]
        yield f"gradient of {what}, 4x16", *_microseconds(*calls), "us", "autograd"
    yield from in_fresh_process(_tiny_fused)


def fused_as_op():
    import portops as po

    f = partial(_chain, po, steps=9)
    for shape, inside, outside, whose in (
        ((300, 100), po.grad(po.fuse(f)), po.fuse(po.grad(f)), "fuse(grad(f))"),
        ((4, 16), po.grad(po.fuse(f)), po.grad(f), "grad(f)"),
        ((300, 100), po.vmap(po.fuse(f)), po.fuse(po.vmap(f)), "fuse(vmap(f))"),
    ):
        times = _microseconds(*[partial(each, _random(*shape)) for each in (inside, outside)])
        transform = "vmap" if "vmap" in whose else "grad"
        yield f"{transform}(fuse(f)), 45 ops, {shape[0]}x{shape[1]}", *times, "us", whose


def _first_call(peer_name, case_name):
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        peer, case = peer_named(peer_name), CASES[case_name]
        # Each compiler first starts up on another function, which a process pays for only once.
        warm_up = case._replace(function=lambda lib, x: lib.exp(x) + 1)
        peer.forward(warm_up, [peer.array(_random(1000, 1000))])()
        args = [peer.array(x) for x in make_inputs(case, 1000, "float32")]
        return 1e3 * measure.seconds_once(lambda: peer.forward(case, args)())


def first_call():
    for name in (name for name, case in CASES.items() if case.suite == "fused"):
        ours = min(in_fresh_process(_first_call, "portops", name) for _ in range(3))
        for peer, repeats in (("jax.jit", 3), ("torch.compile", 1)):
            theirs = min(in_fresh_process(_first_call, peer, name) for _ in range(repeats))
            yield f"first call: {name}", ours, theirs, "ms", peer


def _kernel_compile_times():
    peer = peer_named("portops")
    start_up = measure.seconds_once(partial(peer.lib.exp, _random(1000, 1000)))
    times = []
    for case in (case for case in CASES.values() if case.suite != "fused"):
        args = make_inputs(case, 1000, "float32")
        call = peer.forward(case, args)
        times.append(measure.seconds_once(call))
        out, pullback = peer.vjp(partial(case.function, peer.lib), *args)
        times.append(measure.seconds_once(partial(pullback, out)))
    return 1e3 * start_up, 1e3 * max(times)


def _long_graph(count):
    import portops as po

    def function(x):
        for step in range(count // 5):  # irregular, so that no two kernels are alike
            x = (po.tanh, po.sin, po.abs)[int(step**1.5) % 3](x) * 0.5 + x * x * 0.1
        return x

    po.fuse(po.exp)(_random(64, 64))
    return 1e6 * measure.seconds_once(partial(po.fuse(function), _random(64, 64))) / count


def compile_time():
    script = "import time, numpy; t = time.time(); import portops; print(time.time() - t)"
    imports = [float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(7)]
    yield "import portops, after numpy", 1e3 * min(imports), None, "ms", None
    start_up, slowest = in_fresh_process(_kernel_compile_times)
    yield "first compiled call of a process", start_up, None, "ms", None
    yield "slowest first call of an op or of its VJP", slowest, None, "ms", None
    for count in (100, 1000, 10_000):
        yield (
            f"compile time per op, {count} ops",
            in_fresh_process(_long_graph, count),
            None,
            "us",
            None,
        )


def _gradient_memory(peer_name):
    peer = peer_named(peer_name)
    x = peer.array(_random(4096, 4096))
    if peer_name == "portops":
        call = partial(peer.lib.grad(partial(_chain, peer.lib)), x, 4)
    else:
        x.requires_grad_()
        call = lambda: peer.torch.autograd.grad(_chain(peer.torch, x, 4), x)  # noqa: E731
    call()
    return measure.peak_bytes(call) / 2**20


def memory():
    import portops as po

    peaks = [in_fresh_process(_gradient_memory, peer) for peer in ("portops", "torch")]
    yield "peak memory, gradient of a chain of 20 ops, 4096x4096", *peaks, "MiB", "torch"
    for side in (1000, 4096):
        x = _random(side, side)
        for name, call in (
            ("clip", partial(po.clip, x, 0.2, 0.8)),
            ("sqrt", partial(po.sqrt, x)),
            ("softmax", partial(po.softmax, x)),
            ("layer_norm", partial(po.layer_norm, x)),
        ):
            times = _best_of_turns(measure.median_seconds, call, x.copy)
            yield f"{name}, {side}x{side}", *(1e3 * time for time in times), "ms", "copy"


def shapes():
    import portops as po

    def unfused(function, x):
        with po.using_config(jit=False):
            return function(x)

    rows = (
        ("softmax", po.softmax),
        ("sum", partial(po.sum, axis=1)),
        ("x + x[0]", lambda x: x + x[0]),
    )
    work = [
        (name, f, partial(_random, *shape))
        for shape in ((10**6, 3), (3, 10**6))
        for name, f in rows
    ]
    work.append(("max(x + 1)", lambda x: po.max(x + 1), partial(np.ones, 2**31 + 5, np.int8)))
    for name, function, make in work:
        x = make()
        calls = partial(po.fuse(function), x), partial(unfused, function, x)
        times = _best_of_turns(measure.median_seconds, *calls)
        yield f"{name}, {'x'.join(map(str, x.shape))}", *(1e3 * t for t in times), "ms", "unfused"


SUITES = {
    "tiny": tiny,
    "fused-as-op": fused_as_op,
    "first-call": first_call,
    "compile": compile_time,
    "memory": memory,
    "shapes": shapes,
    "loops": loops.speed,
    "loop-scaling": loops.scaling,
    "substitution": programs.substitution,
    "special": special.speed,
    "signals": signals.speed,
}


def run(suite):
    """Print and return a suite's rows."""
    rows = []
    for what, ours, theirs, unit, whose in SUITES[suite]():
        figures = {"ours": ours, "theirs": theirs, "unit": unit, "whose": whose}
        rows.append({"suite": suite, "what": what, **figures})
        against = f", {ours / theirs:.2f} of {whose}'s {theirs:.4g} {unit}" if whose else ""
        print(f"{what}: {ours:.4g} {unit}{against}", flush=True)
    return rows
