"""How each library runs a case on a GPU, and how that is timed."""

import functools
import os
import statistics
from functools import partial
from types import SimpleNamespace

import numpy as np

from benchmarks import measure, peers
from benchmarks.cases import CASES, make_inputs
from benchmarks.isolation import Lost
from benchmarks.peers import as_tuple
from benchmarks.throughput import sample

_ROUNDS, _CALLS = 5, 20
DISAGREES = "DISAGREES with portops"


class AbsentError(Exception):
    """A peer is installed, but cannot use the GPU."""


class OnCuPy:
    def __init__(self):
        import cupy

        super().__init__()
        self.cupy, self.array, self.to_numpy = cupy, cupy.asarray, cupy.asnumpy
        cupy.cuda.Stream(non_blocking=True).use()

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
        """JAX keeps its stream to itself, so the host's clock stands in for events."""
        return measure.seconds_once(lambda: self.jax.block_until_ready(calls()))


PEERS = {"portops": Portops, "cupy": CuPy, "cupy.fuse": CuPyFuse}
PEERS |= {"torch": Torch, "jax.jit": JaxJit, "torch.compile": TorchCompile}  # slowest to start last


def start(name):
    try:
        return PEERS[name]()
    except (ModuleNotFoundError, AbsentError) as error:
        return Lost(f"absent ({error})")


def disagreement(error):
    return Lost(f"{DISAGREES}: {' '.join(str(error).split())[:300]}")


def is_disputed(row):
    return any(reason.startswith(DISAGREES) for reason in row["lost"].values())


def seconds_per_call(peer, call):
    """Queue many calls between two events, so that the GPU need not wait for Python."""

    def calls():
        for _ in range(_CALLS - 1):
            call()
        return call()

    peer.seconds(calls)
    return statistics.median(peer.seconds(calls) for _ in range(_ROUNDS)) / _CALLS


def copy_bandwidth(peer, side):
    # Zeros can move faster than real data.
    source = peer.array(np.random.default_rng(0).random((side, side), "float32"))
    target = peer.cupy.empty_like(source)
    copy = partial(target.data.copy_from_device_async, source.data, source.nbytes)
    return 2 * source.nbytes / seconds_per_call(peer, copy)


def _least_bytes(args, results, mode):
    """Return the traffic that no implementation can avoid: each array, once for each pass."""
    inputs, out, gradients = sum(x.nbytes for x in args), results[0].nbytes, results[1:]
    if mode == "forward":
        return inputs + out
    return 2 * (inputs + out) + sum(x.nbytes for x in gradients)


@functools.lru_cache(maxsize=1)  # a case's two modes share them
def _inputs(peer, case_name, side):
    return [peer.array(x) for x in make_inputs(CASES[case_name], side, "float32")]


def time_row(peer, side, case_name, mode):
    """Return samples of the results, the bytes that must move, and the time of one call."""
    case, args = CASES[case_name], _inputs(peer, case_name, side)
    if mode == "forward":
        call = peer.forward(case, args)
    else:
        shape = tuple(case.function(peer.lib, *args).shape)
        seed = np.random.default_rng(1).uniform(0.5, 1, shape).astype("float32")
        call = peer.with_vjp(case, args, (peer.array(seed),))
    results = [peer.to_numpy(x) for x in as_tuple(call())]
    return SimpleNamespace(
        samples=list(map(sample, results)),
        least_bytes=_least_bytes(args, results, mode),
        seconds=seconds_per_call(peer, call),
    )
