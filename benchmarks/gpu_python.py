"""The time that portops' own Python takes for a call on CuPy. It needs neither CuPy nor a GPU.

``python -m benchmarks.gpu_python softmax exp`` prints the figures of some ops. Stubs that do
nothing take the place of CuPy's array, its allocation and its launches.
"""

import argparse
import functools
import statistics
import sys
import timeit
from types import ModuleType

import numpy as np

import portops as po
from benchmarks import table
from benchmarks.small import best_seconds
from portops._core import backend

#: How many times a fused call's time a forward may take, and a forward with its VJP.
TARGETS = {"forward": 2, "op.vjp": 8, "po.vjp": 8}
FOUNDING = ["clip", "linear_interpolate", "rrelu", "sqrt", "rsqrt", "logsumexp"]
OTHERS = ["add", "exp", "where", "sum", "mean", "var", "max", "relu", "gelu", "softplus", "erf"]
OTHERS += ["softmax", "layer_norm", "huber_loss", "matmul", "dropout", "gumbel_softmax"]
SHAPE = (256, 256)


class Device:
    id = 0

    def __enter__(self):
        pass

    def __exit__(self, kind, error, traceback):
        pass


class Array:
    """The shape, dtype and strides of a NumPy array, whose memory is never touched."""

    device, base = Device(), None

    def __init__(self, host):
        self._host, self.flags = host, host.flags
        for name in ("shape", "dtype", "strides", "ndim", "size", "itemsize"):
            setattr(self, name, getattr(host, name))

    def __array__(self, dtype=None, copy=None):
        raise NotImplementedError("this op calls a function of CuPy's that has no stub")

    @functools.cache  # noqa: B019
    def _view(self, method, *args):
        return Array(getattr(self._host, method)(*args))

    def reshape(self, *shape):
        return self._view("reshape", *shape)

    def transpose(self, *axes):
        return self._view("transpose", *axes)


class _Allocated(Array):
    def __init__(self):
        pass


@functools.cache
def _prototype(shape, dtype):
    return vars(Array(np.empty(shape, dtype)))


def empty(shape, dtype=float):
    array = _Allocated.__new__(Array)
    array.__dict__ = _prototype(shape, dtype)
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
    cupy.broadcast_to = functools.cache(lambda x, shape: Array(np.broadcast_to(x._host, shape)))
    cupy.matmul = lambda a, b: empty((*a.shape[:-1], *b.shape[1:]), a.dtype)
    cupy.astype = lambda x, dtype, copy=True: empty(x.shape, dtype)
    cupy.zeros = lambda shape, dtype, device=None: empty(shape, dtype)
    backend.BY_TYPE[Array] = backend._backend_for(cupy)


def _timers(name, names):
    """Return timers for an op: fused, and then in each of the ways in `TARGETS`."""
    listed = table.listed_arguments(name).replace(", rng=rng", "")
    words = listed.split(", ")
    places = [at for at, word in enumerate(words) if isinstance(names.get(word), Array)]
    moving = [at for at in places if names[words[at]].dtype.kind == "f"]

    def function_of(chosen):
        inside = [f"a{at}" if at in chosen else word for at, word in enumerate(words)]
        source = f"lambda {', '.join(f'a{at}' for at in chosen)}: po.{name}({', '.join(inside)})"
        return eval(source, names), ", ".join(words[at] for at in chosen)

    (whole, arrays), (f, primals) = function_of(places), function_of(moving)
    out = eval(f"po.{name}({listed})", names)
    scope = names | {"fused": po.fuse(whole), "f": f, "g": empty(out.shape, out.dtype)}
    sources = [f"fused({arrays})", f"po.{name}({listed})", f"po.{name}.vjp({listed})[1](g)"]
    return [timeit.Timer(x, globals=scope) for x in (*sources, f"po.vjp(f, {primals})[1](g)")]


def run(chosen):
    """Print the times of each op, and return whether all met their targets."""
    install_stubs()
    names = {
        name: empty(x.shape, x.dtype) if isinstance(x, np.ndarray) else x
        for name, x in table.arguments(SHAPE, "float32").items()
    }
    print(f"{'':20}{'fused':>10}" + "".join(f"{way:>18}" for way in TARGETS))
    ratios = {way: {} for way in TARGETS}
    for name in chosen:
        fused, *others = best_seconds(*_timers(name, names), turns=25)
        line = f"{name:20}{1e6 * fused:7.1f} us"
        for way, seconds in zip(TARGETS, others, strict=True):
            ratios[way][name] = seconds / fused
            line += f"{1e6 * seconds:9.1f} us {seconds / fused:4.1f}x"
        print(line, flush=True)
    for way, found in ratios.items():
        missed = [name for name, ratio in found.items() if ratio > TARGETS[way]]
        print(
            f"{way}: mean {statistics.geometric_mean(found.values()):.1f}x, worst "
            f"{max(found.values()):.1f}x; over {TARGETS[way]}x: {', '.join(missed) or 'none'}"
        )
    return all(max(found.values()) <= TARGETS[way] for way, found in ratios.items())


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_python", description=__doc__)
    parser.add_argument("ops", nargs="*", metavar="OP", help=", ".join(FOUNDING + OTHERS))
    sys.exit(0 if run(parser.parse_args().ops or FOUNDING + OTHERS) else 1)


if __name__ == "__main__":
    main()
