"""The relative errors of the incomplete gamma and beta functions, for shapes from 1e-3 to 1e4."""

import itertools

import mpmath as mp
import numpy as np

from conformance.accuracy.measure import DTYPES, PATHS
from conformance.accuracy.relative import BOUNDS, Row, measure, results_of
from conformance.accuracy.truth import quantities
from conformance.tails import beta_tails, gamma_tails, in_form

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


def rows(count, peers):
    for family, (_, names) in FAMILIES.items():
        columns = points_of(family, count)
        for name, truth in zip(names, truth_of(family, columns), strict=True):
            sizes = sizes_of(name, columns, truth)
            for dtype in DTYPES:
                errors = measure(name, columns, truth, sizes, dtype, peers)
                yield Row(name, dtype, errors, BOUNDS[dtype])
