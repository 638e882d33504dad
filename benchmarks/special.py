"""The incomplete gamma and beta functions on a million elements, beside SciPy's.

``python -m benchmarks.special`` fails if one is slower than SciPy's, or if its value with all its
gradients costs over 4 times its value. Times are those of the processor, summed over threads.
"""

import sys
import time
from functools import partial

import numpy as np
from scipy import special

import portops as po

SIZE, REPEATS, MOST_FOR_GRADIENTS = 10**6, 3, 4


def cases():
    """Yield an op's name, its shapes' range, and arguments at which it is a typical chance."""
    rng = np.random.default_rng(0)
    for low, high in ((0.5, 20), (1e-3, 1e4)):
        a, b = np.exp(rng.uniform(np.log(low), np.log(high), (2, SIZE)))
        yield "gammaincc", (low, high), (a, rng.gamma(a + 0.5))
        yield "betainc", (low, high), (a, b, rng.beta(a + 0.5, b + 0.5))


def seconds(function, *args):
    """Return the least time of a few calls, of which the first may compile."""
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        function(*args)
        times.append(time.process_time() - start)
    return min(times)


def with_gradients(op, seed, *args):
    value, pullback = po.vjp(op, *args)
    return value, pullback(seed)


def main():
    print("| Op | Shapes | SciPy, ms | Value, ms | With all gradients, ms | Over the value |")
    print("| --- " * 6 + "|")
    missed = False
    for name, (low, high), args in cases():
        op = getattr(po, name)
        theirs, value = seconds(getattr(special, name), *args), seconds(op, *args)
        both = seconds(partial(with_gradients, op, np.ones(SIZE)), *args)
        times = " | ".join(f"{1e3 * each:.0f}" for each in (theirs, value, both))
        print(f"| `{name}` | {low:g} to {high:g} | {times} | {both / value:.1f} |")
        missed |= value > theirs or both > MOST_FOR_GRADIENTS * value
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
