"""The time that portops' own Python takes for a call on CuPy. It needs neither CuPy nor a GPU.

``python -m benchmarks.gpu_python softmax exp`` prints the figures of some ops. Stubs that do
nothing take the place of CuPy's array, its allocation and its launches.
"""

import argparse
import functools
import math
import re
import statistics
import sys
import timeit
from types import ModuleType

import numpy as np

from benchmarks import table
from portops._core import backend

#: How many times a fused call's time a forward may take, and a forward with its VJP.
TARGETS = {"forward": 2, "op.vjp": 8, "po.vjp": 8}
REPRESENTATIVE = ["clip", "linear_interpolate", "sqrt", "rsqrt", "logsumexp", "logsumexp-columns"]
REPRESENTATIVE += ["rrelu", "rrelu-seed", "rrelu-generator", "rrelu-given-r"]
OTHERS = ["add", "exp", "where", "sum", "mean", "var", "max", "relu", "gelu", "softplus", "erf"]
OTHERS += ["softmax", "layer_norm", "huber_loss", "matmul", "tensordot", "dropout"]
OTHERS += ["gumbel_softmax", "random.uniform", "random.normal"]
#: The function and its arguments, where they are not those in `table`.
CALLS = {
    "linear_interpolate": ("linear_interpolate", "x, y, negative"),
    "rrelu": ("rrelu", "x"),
    "rrelu-seed": ("rrelu", "x, rng=7"),
    "rrelu-generator": ("rrelu", "x, rng=rng"),
    "rrelu-given-r": ("rrelu", "x, r=y"),
    "logsumexp-columns": ("logsumexp", "x, axis=0"),
    "random.uniform": ("random.uniform", "None, like=x"),
    "random.normal": ("random.normal", "None, like=x"),
}
SHAPE = (256, 256)
_TURNS, _CALLS = 100, 20


class Device:
    id = 0

    def __enter__(self):
        pass

    def __exit__(self, kind, error, traceback):
        pass


class Array:
    """The shape, dtype and strides of a NumPy array, whose memory is never touched."""

    device, base = Device(), None

    def __array__(self, dtype=None, copy=None):
        raise NotImplementedError("this op calls a function of CuPy's that has no stub")

    def copy(self, order="C"):
        return empty(self.shape, self.dtype)

    def _view(self, function, *args):
        if (fields := self.views.get((function, args))) is None:
            fields = self.views[function, args] = _fields(function(self.host, *args))
        view = Array()
        view.__dict__ = fields
        return view

    def reshape(self, *shape):
        return self._view(np.ndarray.reshape, *shape)

    def transpose(self, *axes):
        return self._view(np.ndarray.transpose, *axes)


def _fields(host):
    names = ("shape", "dtype", "strides", "ndim", "size", "itemsize", "flags")
    return {name: getattr(host, name) for name in names} | {"host": host, "views": {}}


_dense_fields = functools.cache(lambda shape, dtype: _fields(np.empty(shape, dtype)))


def empty(shape, dtype=float):
    array = Array()
    array.__dict__ = _dense_fields(shape, dtype)
    return array


class RawKernel:
    def __init__(self, source, name, options):
        pass

    def compile(self):
        pass

    def __call__(self, grid, block, arguments):
        pass


def install_stubs():
    """Make `Array` the array of the back end "cupy", for the rest of this process."""
    cupy = sys.modules["cupy"] = ModuleType("cupy")
    cupy.__getattr__ = functools.partial(getattr, np)  # for dtypes; NumPy's work refuses an `Array`
    cupy.empty, cupy.RawKernel, cupy.ndarray = empty, RawKernel, Array
    cupy.reshape = lambda x, shape, copy=None: x.reshape(shape)
    cupy.permute_dims = Array.transpose
    cupy.broadcast_to = lambda x, shape: x._view(np.broadcast_to, shape)
    cupy.matmul = lambda a, b: empty((*a.shape[:-1], *b.shape[1:]), a.dtype)
    cupy.astype = lambda x, dtype, copy=True: empty(x.shape, dtype)
    cupy.zeros = lambda shape, dtype, device=None: empty(shape, np.dtype(dtype))
    backend.BY_TYPE[Array] = backend._backend_for(cupy)


def _timers(name, names):
    """Return timers for an op: fused, and then in each of the ways in `TARGETS`."""
    function, listed = CALLS.get(name) or (name, table.listed_arguments(name))
    arrays = [x for x in dict.fromkeys(re.findall(r"\w+", listed)) if type(names.get(x)) is Array]
    moving = ", ".join([x for x in listed.split(", ") if x in arrays and x != "mask"])
    call, given = f"po.{function}({listed})", ", ".join(arrays)
    out, scope = eval(call, names), dict(names)
    exec(f"fused = po.fuse(lambda {given}: {call}); f = lambda {moving}: {call}", scope)
    scope["g"] = empty(out.shape, out.dtype)
    sources = [f"fused({given})", call]
    if moving:
        sources += [f"po.{function}.vjp({listed})[1](g)", f"po.vjp(f, {moving})[1](g)"]
    return [timeit.Timer(source, globals=scope) for source in sources]


def _least_seconds(timers):
    """Time all the calls in turns. The first turns also compile whatever pays."""
    least = {timer: math.inf for group in timers.values() for timer in group}
    for _ in range(_TURNS):
        least = {timer: min(best, timer.timeit(_CALLS) / _CALLS) for timer, best in least.items()}
    return {name: [least[timer] for timer in group] for name, group in timers.items()}


def run(chosen):
    """Print the times of each op, and return whether all met their targets."""
    install_stubs()
    names = {
        name: empty(x.shape, x.dtype) if isinstance(x, np.ndarray) else x
        for name, x in table.arguments(SHAPE, "float32").items()
    }
    print(f"{'':22}{'fused':>10}" + "".join(f"{way:>18}" for way in TARGETS))
    ratios = {way: {} for way in TARGETS}
    for name, (fused, *others) in _least_seconds({x: _timers(x, names) for x in chosen}).items():
        line = f"{name:22}{1e6 * fused:7.1f} us"
        for way, seconds in zip(TARGETS, others, strict=False):
            ratios[way][name] = seconds / fused
            line += f"{1e6 * seconds:9.1f} us {seconds / fused:4.1f}x"
        print(line, flush=True)
    ratios = {way: found for way, found in ratios.items() if found}
    for way, found in ratios.items():
        missed = [name for name, ratio in found.items() if ratio > TARGETS[way]]
        print(
            f"{way}: mean {statistics.geometric_mean(found.values()):.1f}x, worst "
            f"{max(found.values()):.1f}x; over {TARGETS[way]}x: {', '.join(missed) or 'none'}"
        )
    return all(max(found.values()) <= TARGETS[way] for way, found in ratios.items())


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_python", description=__doc__)
    parser.add_argument("ops", nargs="*", metavar="OP", help=", ".join(REPRESENTATIVE + OTHERS))
    sys.exit(0 if run(parser.parse_args().ops or REPRESENTATIVE + OTHERS) else 1)


if __name__ == "__main__":
    main()
