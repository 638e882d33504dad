"""The relative errors of `ive` and `kve`, for orders from 0 to 100."""

import mpmath as mp
import numpy as np

from conformance.accuracy.measure import DTYPES, PATHS, _results
from conformance.accuracy.relative import BOUNDS, Row, worst_by_order
from conformance.accuracy.truth import quantities
from conformance.records.bessel import exact_ive, exact_kve
from portops import ive, kve

OPS = {"ive": (ive, exact_ive), "kve": (kve, exact_kve)}
NAMES = quantities(2, 2)


def random_points(dtype, count, seed=0):
    """Return orders from 0 to 100, and arguments of every size."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    orders = [10 ** rng.uniform(-3, 2, count), rng.uniform(0, 100, count), rng.uniform(0, 3, count)]
    orders += [10 ** rng.uniform(-1, 1.5, count), rng.integers(0, 3, count)]
    least, most = np.log10([info.smallest_subnormal, info.max])
    spans = [(least, 0), (0, most), (-16, 0), (-3, 4), (-1, 2), (0, 2)]
    sizes = np.concatenate([10 ** rng.uniform(*span, count) for span in spans])
    return [rng.choice(each, count).astype(dtype) for each in (np.concatenate(orders), sizes)]


def true_values(formula, v, x):
    """Return the value and the derivatives of `NAMES`, by central differences."""
    v, x = mp.mpf(float(v)), mp.mpf(float(x))
    # Far from 1, a derivative may be smaller than the value by a power or two of `x`.
    # At order 0, that of `ive` in the order is smaller by ``exp(2 * x)``, until it underflows.
    with mp.workprec(300 + 2 * abs(mp.mag(x)) + (3 * int(min(x, 400)) if v == 0 else 0)):
        h, k = mp.ldexp(1, -40), mp.ldexp(x, -40)
        at = {(i, j): formula(v + i * h, x + j * k) for i in (-1, 0, 1) for j in (-1, 0, 1)}
        return [
            at[0, 0],
            (at[1, 0] - at[-1, 0]) / (2 * h),
            (at[0, 1] - at[0, -1]) / (2 * k),
            (at[1, 0] - 2 * at[0, 0] + at[-1, 0]) / h**2,
            (at[1, 1] - at[1, -1] - at[-1, 1] + at[-1, -1]) / (4 * h * k),
            (at[0, 1] - 2 * at[0, 0] + at[0, -1]) / k**2,
        ]


def _error(found, true, info):
    if abs(true) > float(info.max):
        return 0.0 if found == mp.sign(true) * np.inf else np.inf
    error = abs(found - true) / max(abs(true), float(info.smallest_normal))
    return float(error) if np.isfinite(found) else np.inf


def worst_errors(name, v, x, paths=PATHS):
    """Return ``(error, v, x)`` at the worst point, for each path and each of `NAMES`."""
    (function, formula), info, worst = OPS[name], np.finfo(v.dtype), {}
    truth = list(zip(*map(lambda *point: true_values(formula, *point), v, x), strict=True))
    for path in (each for each in paths if not PATHS[each].missing()):
        for quantity, column in zip(NAMES, truth, strict=True):
            with PATHS[path].running():
                results = _results(function, [v, x], quantity)
            worst[path, quantity] = max(
                (_error(float(found), true, info), *point)
                for each in results
                for found, true, *point in zip(each, column, v.tolist(), x.tolist(), strict=True)
            )
    return worst


def rows(count, peers):
    """Neither peer has these functions."""
    for name in OPS:
        for dtype in DTYPES:
            worst = worst_errors(name, *random_points(dtype, count))
            errors = {
                path: worst_by_order(np.array([worst[path, each][0] for each in NAMES]), 2)
                for path, _ in worst
            }
            yield Row(name, dtype, errors | {peer: [] for peer in peers}, BOUNDS[dtype])
