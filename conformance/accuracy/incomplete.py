"""The relative errors of the incomplete gamma and beta functions, whose bounds are not in ULP.

``python -m conformance.accuracy.incomplete [points]`` prints them beside the peers', for shapes
from 1e-3 to 1e4, and fails if one of portops' is over its bound.
"""

import itertools
import sys

import mpmath as mp
import numpy as np

import portops as po
from conformance.accuracy.measure import DTYPES, ORDERS, PATHS
from conformance.accuracy.peers import PEERS, installed_peers
from conformance.accuracy.truth import quantities
from conformance.tails import beta_tails, gamma_tails, in_form

BOUNDS = {"float64": (1e-12, 1e-10, 1e-10), "float32": (1e-5, 1e-4, 1e-4)}
_FORMS = [{"upper": upper, "log": log} for log in (False, True) for upper in (False, True)]
FAMILIES = {
    "gamma": (gamma_tails, ["gammainc", "gammaincc", "log_gammainc", "log_gammaincc"]),
    "beta": (beta_tails, ["betainc", "_betaincc", "_log_betainc", "_log_betaincc"]),
}
_BITS, _STEP_BITS = 280, 50


def points_of(family, count, seed=0):
    """Return columns of numbers that float32 holds: near the mean, in the tails, and far out."""
    rng = np.random.default_rng(seed)

    def either(*options):
        return np.choose(rng.integers(len(options), size=count), options)

    def shape():
        spread = 10 ** rng.uniform(-3, 4, count)
        return either(spread, spread, 10 ** rng.uniform(-1, 1.5, count), np.ceil(spread**0.3))

    a, b = shape(), shape()
    deviations = rng.normal(size=count) * either(0.3, 2, 12)
    remote = 10 ** either(rng.uniform(-30, 8, count), rng.uniform(-3, 3, count))
    if family == "gamma":
        near = (a + rng.random(count)) * np.exp(deviations / np.sqrt(a + 1))
        columns = [a, either(near, near, remote)]
    else:
        odds = (a + rng.random(count)) / (b + rng.random(count))
        odds *= np.exp(deviations * np.sqrt(1 / (a + 1) + 1 / (b + 1)))
        odds = either(odds, odds, remote)
        columns = [a, b, np.clip(odds / (1 + odds), 1e-30, 1 - 2**-24)]
    return [each.astype(np.float32).astype(float) for each in columns]


def _truth_at(tails, point, names):
    """Return each quantity of each form, by central differences."""
    steps = [mp.ldexp(x, -_STEP_BITS) for x in point]
    if len(point) == 3:
        steps[2] *= 1 - point[2]
    known = {}

    def difference(form, name):
        total = 0
        for signs in itertools.product((1, -1), repeat=len(name)):
            moves = tuple(np.bincount(name, signs, len(point)).tolist()) if name else (0,) * 3
            if moves not in known:
                both = tails(*[x + n * h for x, n, h in zip(point, moves, steps, strict=False)])
                known[moves] = [in_form(both, **each) for each in _FORMS]
            # Of two tails that add up to 1, the smaller has the slopes' digits.
            flip = name and form < 2 and smaller != form
            total += mp.fprod(signs) * (-known[moves][1 - form] if flip else known[moves][form])
        return float(total / mp.fprod([2 * steps[at] for at in name]))

    centre = tails(*point)
    smaller = int(centre[1] < centre[0])
    return [[difference(form, name) for name in names] for form in range(len(_FORMS))]


def truth_of(family, columns):
    """Return an array indexed by function, quantity and point."""
    names = quantities(len(columns), 2)
    with mp.workprec(_BITS):
        points = [[mp.mpf(x) for x in point] for point in zip(*columns, strict=True)]
        rows = [_truth_at(FAMILIES[family][0], point, names) for point in points]
    return np.moveaxis(np.array(rows), 0, -1)


def results_of(name, columns):
    """Return an op's value and its derivatives, in the order of `quantities`."""
    function, every = getattr(po.namespace(*columns), name), tuple(range(len(columns)))
    gradient = po.grad(lambda *xs: po.sum(function(*xs)), argnums=every)
    found = [function(*columns), *gradient(*columns)]
    for at in every:
        tangents = [np.ones_like(x) if index == at else None for index, x in enumerate(columns)]
        found += po.jvp(gradient, columns, tangents)[1][at:]
    return np.array(found, float)


def sizes_of(name, columns, truth):
    """Return what errors are measured against: the truth, except beside a derivative's zero.

    There it is the size a tenth of a standard deviation away, or a tenth of the argument if that
    is less. portops' own float64 results serve to find such places.
    """
    sizes, shape = np.abs(truth), np.minimum.reduce(columns[:-1])
    with PATHS["unfused"].running():
        for at, x in enumerate(columns):
            step = 0.1 * x / np.sqrt(1 + shape) * (1 - x if at == 2 else 1)
            moved = [[*columns[:at], end, *columns[at + 1 :]] for end in (x - step, x + step)]
            ends = np.array([results_of(name, each) for each in moved])
            crosses = (np.sign(ends) != np.sign(truth)).any(0) & np.isfinite(ends).all(0)
            sizes = np.where(crosses, np.maximum(sizes, np.abs(ends).max(0)), sizes)
    return sizes


def errors_of(found, truth, sizes, dtype):
    """Return relative errors. Within a few bits of underflow, they count as absolute.

    Within one of overflow, or past it, a result may be infinite or NaN.
    """
    info = np.finfo(dtype)
    with np.errstate(all="ignore"):
        errors = np.abs(found - truth) / np.maximum(sizes, float(info.smallest_normal / info.eps))
    overflows = (np.abs(truth) > float(info.max) / 2) & ~np.isfinite(found)
    return np.where(overflows, 0, np.where(np.isnan(errors), np.inf, errors))


def worst_by_order(errors, arity):
    """Return the largest error in the value, in first derivatives and in second ones."""
    return [each.max() for each in np.split(errors, [1, 1 + arity]) if each.size]


def _of_peer(peer, name, columns):
    """Return as many orders as a peer has in every argument, or None."""
    for order in (2, 1, 0):
        try:
            return np.array(PEERS[peer][1](name, columns, quantities(len(columns), order)), float)
        except (TypeError, ValueError, RuntimeError):
            pass
    return None


def main(count=300):
    print("| Op | dtype | Library |", " | ".join(ORDERS), "|\n" + "| --- " * 6 + "|")
    failed = False
    for family, (_, names) in FAMILIES.items():
        columns = points_of(family, count)
        for name, truth in zip(names, truth_of(family, columns), strict=True):
            sizes = sizes_of(name, columns, truth)
            for dtype in DTYPES:
                given, found = [x.astype(dtype) for x in columns], {}
                for path, target in PATHS.items():
                    if not target.missing():
                        with target.running():
                            found[path] = results_of(name, given)
                found |= {peer: _of_peer(peer, name, given) for peer in installed_peers()}
                for library, results in found.items():
                    if results is not None:
                        part = slice(len(results))
                        errors = errors_of(results, truth[part], sizes[part], dtype)
                        worst = worst_by_order(errors, len(columns))
                        failed |= library in PATHS and any(np.greater(worst, BOUNDS[dtype]))
                        cells = [*[f"{x:.0e}" for x in worst], "none", "none"][:3]
                        print(f"| `{name}` | {dtype} | {library} |", " | ".join(cells), "|")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
