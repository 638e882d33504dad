"""Time the Bessel functions beside SciPy's, on one thread: ``python -m benchmarks.bessel``.

It fails if `kve` is slower than SciPy's, or if its value and gradients take over 4 times as long.
"""

import argparse
import sys
import time

import numpy as np
from scipy import special

import portops as po

MOST_FOR_GRADIENTS = 4


def _seconds(function, arguments):
    """Return the least processor time of three calls, of which the first may compile."""
    times = []
    for _ in range(3):
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def _measure(name, arguments):
    op, everything = getattr(po, name), tuple(range(len(arguments)))
    with_gradients = po.value_and_grad(lambda *each: po.sum(op(*each)), argnums=everything)
    return [_seconds(each, arguments) for each in (getattr(special, name), op, with_gradients)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["kve"], help="kve (default), ive, j0 or j1")
    parser.add_argument("--size", type=int, default=10**6)
    options, rng, passed = parser.parse_args(), np.random.default_rng(0), True
    v, x = rng.uniform(0, 10, options.size), 10 ** rng.uniform(-1, 2, options.size)
    print(f"{'ms':4}{'SciPy':>10}{'portops':>10}{'with gradients':>16}")
    for name in options.names:
        with po.using_config(num_threads=1):
            theirs, value, both = _measure(name, (v, x) if name.endswith("ve") else (x,))
        print(f"{name:4}{theirs * 1e3:10.0f}{value * 1e3:10.0f}{both * 1e3:16.0f}")
        passed &= name != "kve" or (value <= theirs and both <= MOST_FOR_GRADIENTS * value)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
