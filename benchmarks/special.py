"""Special functions beside SciPy's, and matrix functions beside JAX's and PyTorch's.

`speed` yields rows as those of `overheads` do.
"""

from functools import partial

import numpy as np

from benchmarks import contest, measure
from benchmarks.libraries import LIBRARIES
from benchmarks.programs import warm_up

SIZE, MATRICES = 10**6, 10_000


def _arguments():
    """Yield an op's name, the range of its parameters, and arguments that are typical for them."""
    rng = np.random.default_rng(0)
    for low, high in ((0.5, 20), (1e-3, 1e4)):
        a, b = np.exp(rng.uniform(np.log(low), np.log(high), (2, SIZE)))
        yield "gammaincc", f"shapes {low:g} to {high:g}", (a, rng.gamma(a + 0.5))
        yield "betainc", f"shapes {low:g} to {high:g}", (a, b, rng.beta(a + 0.5, b + 0.5))
    for high in (10, 100):
        yield (
            "kve",
            f"orders to {high}",
            (rng.uniform(0, high, SIZE), 10 ** rng.uniform(-1, 2, SIZE)),
        )


def _elementwise():
    from scipy import special

    import portops as po

    def with_gradients(op, seed, *args):
        value, pullback = po.vjp(op, *args)
        return value, pullback(seed)

    for name, span, args in _arguments():
        op = getattr(po, name)
        calls = getattr(special, name), op, partial(with_gradients, op, np.ones(SIZE))
        turns = [[measure.seconds_once(partial(x, *args)) for x in calls] for _ in range(4)]
        np.testing.assert_allclose(op(*args), calls[0](*args), rtol=1e-9, atol=1e-290)
        theirs, value, both = 1e3 * np.min(turns, axis=0)
        yield f"`{name}`, {span}", value, theirs, "ms", "SciPy"
        yield f"`{name}`, {span}, with all gradients", both, value, "ms", "its value"


def _matrix_case(name, lib):
    half, weights = np.random.default_rng(0).normal(size=(2, MATRICES, 3, 3))
    a = half if name == "expm" else half @ half.mT + 0.1 * np.eye(3)
    # The square makes the gradient need the value. A peer's root takes symmetric input only.
    function = lib.expm if name == "expm" else lambda a: lib.sqrtm((a + a.mT) / 2)
    return lambda a, weights: lib.sum(function(a) ** 2 * weights), [a, weights], 1


def _matrices():
    with contest.against(LIBRARIES.keys() - {"portops"}, warm_up) as compare:
        for name in ("expm", "sqrtm"):
            row = compare(name, partial(_matrix_case, name))
            times = [1e3 * row["seconds"][each] for each in ("portops", row["fastest_peer"])]
            what = f"`{name}` of {MATRICES:,} 3x3 matrices, with its VJP"
            yield what, *times, "ms", row["fastest_peer"]


def speed():
    yield from _elementwise()
    yield from _matrices()
