"""Time the founding ops on a GPU with CUDA events, beside each peer that is installed."""

import argparse
import json
import math
import os
import statistics
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks import measure, peers
from benchmarks.cases import CASES, make_inputs
from benchmarks.peers import as_tuple
from benchmarks.throughput import MODES, check_agreement, sample
from portops.testing._targets import TARGETS

NAMES = [name for name, case in CASES.items() if case.suite == "founding"]
#: The targets, which hold for arrays of `TARGET_MEGABYTES`.
TARGET_MEGABYTES, TARGET_SHARE, TARGET_SPEEDUP = 256, 0.85, 3.0
_SPEEDUP_CASES = ("logsumexp", "linear_interpolate")
_ROUNDS, _CALLS = 5, 20


class AbsentError(Exception):
    """A peer is installed, but cannot use the GPU."""


class OnCuPy:
    def __init__(self):
        import cupy

        super().__init__()
        self.cupy, self.array, self.to_numpy = cupy, cupy.asarray, cupy.asnumpy

    def seconds(self, calls):
        start, stop = self.cupy.cuda.Event(), self.cupy.cuda.Event()
        start.record()
        calls()
        stop.record()
        stop.synchronize()
        return self.cupy.cuda.get_elapsed_time(start, stop) / 1e3


class Portops(OnCuPy, peers.Portops):
    pass


class CuPy(OnCuPy, peers.Peer):
    """Each op and each VJP by hand. `grouped` marks the steps that `cupy.fuse` can take."""

    def __init__(self):
        super().__init__()
        cp, grouped = self.cupy, self.grouped
        sloped = grouped(lambda x, unit: cp.where(x >= 0, x, x * (unit * (5 / 24) + 1 / 8)))
        shifted_exp = grouped(lambda x, peak: cp.exp(x - peak))

        def logsumexp(x, axis):
            peak = x.max(axis, keepdims=True)
            return cp.log(shifted_exp(x, peak).sum(axis)) + peak.squeeze(axis)

        self.lib = SimpleNamespace(
            clip=cp.clip,
            linear_interpolate=grouped(lambda p, x, y: p * x + (1 - p) * y),
            rrelu=lambda x: sloped(x, cp.random.random(x.shape, x.dtype)),
            rrelu_given=grouped(lambda x, r: cp.where(x >= 0, x, x * r)),
            sqrt=cp.sqrt,
            rsqrt=grouped(lambda x: 1 / cp.sqrt(x)),
            logsumexp=logsumexp,
        )
        softmax = grouped(lambda g, y, x: g * cp.exp(x - y))
        self.vjps = {
            "clip": grouped(lambda g, y, x: g * (y == x)),
            "linear_interpolate": grouped(lambda g, _, p, x, y: (g * (x - y), g * p, g * (1 - p))),
            "rrelu": grouped(lambda g, y, x: cp.where(x >= 0, g, g * y / x)),
            "rrelu, given r": grouped(lambda g, y, x, r: cp.where(x >= 0, g, g * r)),
            "sqrt": grouped(lambda g, y, x: 0.5 * g / y),
            "rsqrt": grouped(lambda g, y, x: -0.5 * g * y / x),
            "logsumexp axis=0": softmax,
            "logsumexp axis=1": lambda g, y, x: softmax(g[:, None], y[:, None], x),
        }

    def grouped(self, function):
        return function

    def with_vjp(self, case, args, cotangents):
        vjp = next(vjp for name, vjp in self.vjps.items() if CASES[name] is case)

        def both():
            out = case.function(self.lib, *args)
            return out, *as_tuple(vjp(*cotangents, out, *args))

        return both


class CuPyFuse(CuPy):
    def grouped(self, function):
        return self.cupy.fuse(kernel_name="grouped")(function)


class Torch(peers.Torch):
    def __init__(self):
        super().__init__()
        if not self.torch.cuda.is_available():
            raise AbsentError("this PyTorch cannot use the GPU")

    def array(self, x):
        return self.torch.tensor(x, device="cuda")

    def to_numpy(self, x):
        return x.detach().cpu().numpy()

    def seconds(self, calls):
        start, stop = (self.torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        calls()
        stop.record()
        stop.synchronize()
        return start.elapsed_time(stop) / 1e3


class TorchCompile(Torch, peers.TorchCompile):
    pass


class JaxJit(peers.JaxJit):
    def __init__(self):
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        super().__init__()
        if self.jax.default_backend() != "gpu":
            raise AbsentError("this JAX cannot use the GPU")

    def compiled(self, case, function):
        return self.jax.jit(function)

    def seconds(self, calls):
        """JAX keeps its stream to itself, so the second event waits for the last result."""
        return OnCuPy().seconds(lambda: self.jax.block_until_ready(calls()))


PEERS = {"portops": Portops, "cupy": CuPy, "cupy.fuse": CuPyFuse}
PEERS |= {"torch": Torch, "torch.compile": TorchCompile, "jax.jit": JaxJit}


def _seconds_per_call(peer, call):
    """Queue many calls between two events, so that the GPU need not wait for Python."""

    def calls():
        for _ in range(_CALLS - 1):
            call()
        return call()

    peer.seconds(calls)
    return statistics.median(peer.seconds(calls) for _ in range(_ROUNDS)) / _CALLS


def _copy_bandwidth(side):
    peer = OnCuPy()
    source, target = (peer.cupy.zeros((side, side), "float32") for _ in range(2))
    copy = partial(target.data.copy_from_device_async, source.data, source.nbytes)
    return 2 * source.nbytes / _seconds_per_call(peer, copy)


def _least_bytes(args, results, mode):
    """Return the traffic that no implementation can avoid: each array, once for each pass."""
    inputs, out, gradients = sum(x.nbytes for x in args), results[0].nbytes, results[1:]
    if mode == "forward":
        return inputs + out
    return 2 * (inputs + out) + sum(x.nbytes for x in gradients)


def _time_peer(name, side):
    """In a peer's own process: return its figures by case and mode, or why it is absent."""
    try:
        peer = PEERS[name]()
    except (ImportError, AbsentError) as error:
        return str(error)
    figures = {}
    for case_name in NAMES:
        case = CASES[case_name]
        arrays = make_inputs(case, side, "float32")
        args = [peer.array(x) for x in arrays]
        shape = case.function(peer.lib, *args).shape
        seed = peer.array(np.random.default_rng(1).uniform(0.5, 1, shape).astype("float32"))
        for mode in MODES:
            forward = mode == "forward"
            call = peer.forward(case, args) if forward else peer.with_vjp(case, args, (seed,))
            results = [peer.to_numpy(x) for x in as_tuple(call())]
            figures[case_name, mode] = SimpleNamespace(
                samples=list(map(sample, results)),
                least_bytes=_least_bytes(arrays, results, mode),
                seconds=_seconds_per_call(peer, call),
            )
    return figures


def missed_targets(row):
    """Yield each target that a row falls short of."""
    label = f"{row['case']}, {row['mode']}"
    if row["share_of_copy"] < TARGET_SHARE:
        yield f"{label}: {row['share_of_copy']:.0%} of a copy's bandwidth, not {TARGET_SHARE:.0%}"
    speedup = row["seconds"]["cupy"] / row["seconds"]["portops"]
    if row["case"].startswith(_SPEEDUP_CASES) and speedup < TARGET_SPEEDUP:
        yield f"{label}: {speedup:.1f}x unfused CuPy, not {TARGET_SPEEDUP:.0f}x"


def run(megabytes, isolated=measure.in_fresh_process):
    """Print and return one row for each case and mode. `isolated` runs each peer."""
    side = math.isqrt(int(megabytes * 2**20) // 4)
    bandwidth = isolated(_copy_bandwidth, side)
    print(f"float32, {side}x{side}; a device-to-device copy moves {bandwidth / 1e9:.0f} GB/s")
    timed = {}
    for name in PEERS:
        try:
            figures = isolated(_time_peer, name, side)
        except Exception as error:
            if name in ("portops", "cupy"):
                raise
            print(f"{name}: FAILED with {type(error).__name__}: {error}", flush=True)
            continue
        if isinstance(figures, str):
            print(f"{name}: absent ({figures})", flush=True)
        else:
            timed[name] = figures
    rows = []
    for (case, mode), ours in timed["portops"].items():
        for name, figures in timed.items():
            theirs = figures[case, mode].samples
            check_agreement(f"{case} on {name}", CASES[case], ours.samples, theirs)
        seconds = {name: figures[case, mode].seconds for name, figures in timed.items()}
        rate = ours.least_bytes / ours.seconds
        row = {"case": case, "mode": mode, "side": side, "seconds": seconds}
        rows.append(row | {"bytes_per_second": rate, "share_of_copy": rate / bandwidth})
        times = "  ".join(f"{name} {1e3 * time:.3f}" for name, time in seconds.items())
        print(f"{case:19}{mode:14}{rate / 1e9:6.0f} GB/s {rate / bandwidth:4.0%}  ms: {times}")
    return rows


def require_gpu():
    """Stop with a message unless CuPy can use a GPU."""
    if reason := TARGETS["cupy"].missing():
        sys.exit(
            f"This needs CuPy and an NVIDIA GPU, but {reason}. "
            "`nox -s cuda-host` checks the CUDA kernels without one."
        )


def add_options(parser):
    parser.add_argument("--megabytes", type=float, default=TARGET_MEGABYTES, help="of each array")
    parser.add_argument("--json", type=Path, help="also write every figure to this file")


def report(options, isolated=measure.in_fresh_process):
    """Run the benchmark, and return whether it missed no target."""
    rows = run(options.megabytes, isolated)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    if options.megabytes != TARGET_MEGABYTES:
        print(f"The targets are set at {TARGET_MEGABYTES} MB, and were not checked.")
        return True
    missed = [line for row in rows for line in missed_targets(row)]
    print("\n".join(f"MISSED {line}" for line in missed) or "Every target is met.")
    return not missed


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    add_options(parser)
    options = parser.parse_args()
    require_gpu()
    sys.exit(0 if report(options) else 1)


if __name__ == "__main__":
    main()
