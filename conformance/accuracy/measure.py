"""Measure one record's errors, in units in the last place."""

from typing import NamedTuple

import mpmath as mp
import numpy as np

import portops as po
from conformance.accuracy.peers import peer_results, too_slow
from conformance.accuracy.points import sweep_points
from conformance.accuracy.truth import crossing_scale, quantities, true_values
from conformance.record import Elementwise, Exact, all_records
from portops.testing._targets import TARGETS

ORDERS = ("value", "first", "second")
BOUNDS = {"value": 4, "first": 8, "second": 8}
DTYPES = ("float32", "float64")
PATHS = {"unfused": TARGETS["numpy"], "compiled": TARGETS["numpy-jit"]}


class Worst(NamedTuple):
    ulps: float
    point: tuple = ()
    name: tuple = ()
    found: float = 0.0
    true: float = 0.0

    def __str__(self):
        where = f"d{list(self.name)} " if len(self.point) > 1 and self.name else ""
        return f"{self.ulps:.3g} ULP: {where}at {self.point} is {self.found!r}, not {self.true!r}"


def is_swept(record):
    """Tell whether this is the record of a real elementwise op with an mpmath formula."""
    if not (isinstance(record, Elementwise) and isinstance(record.reference, Exact)):
        return False
    if "real" not in record.dtypes:
        return False
    return (
        record.function(*[np.array([sum(each) / 2]) for each in record.typical]).dtype.kind == "f"
    )


def allowed(record, order):
    """Return the bound on a record's errors of this order: the usual one, or a stated miss."""
    return record.misses.get(order, (BOUNDS[order],))[0]


def _results(function, columns, name):
    """Return one quantity, with its last derivative taken in reverse and in forward mode."""
    if not name:
        return [function(*columns)]

    def reverse(f, index):
        def slope(*xs):
            out, pullback = po.vjp(lambda x: f(*xs[:index], x, *xs[index + 1 :]), xs[index])
            return pullback(np.ones(out.shape, out.dtype))[0]

        return slope

    lower = reverse(function, name[0]) if len(name) == 2 else function
    tangents = [np.ones_like(x) if at == name[-1] else None for at, x in enumerate(columns)]
    return [reverse(lower, name[-1])(*columns), po.jvp(lower, columns, tangents)[1]]


class Sweep:
    """The truth about one op at many points of one dtype."""

    def __init__(self, record, dtype, count, seed=0):
        self.record, self.dtype, self.info = record, dtype, np.finfo(dtype)
        self.columns = sweep_points(record, dtype, count, seed)
        self.points = list(zip(*[column.tolist() for column in self.columns], strict=True))
        moving = set(range(len(self.columns)) if record.wrt is None else record.wrt)
        self.names = [x for x in quantities(len(self.columns), record.order) if moving >= set(x)]
        rows = [true_values(record, point, self.names, dtype) for point in self.points]
        self.truth = dict(zip(self.names, zip(*rows, strict=True), strict=True))
        for name, column in self.truth.items():
            if all(map(mp.isnan, column)):
                raise ValueError(f"{record.label}: the formula gives no derivative {name} at all")
        self._scales = {}

    def _ulps(self, found, true, scale=0):
        if mp.isnan(true):
            return 0.0
        largest = float(self.info.max)
        if abs(true) > largest:
            if found == mp.sign(true) * mp.inf:
                return 0.0
            true = mp.sign(true) * largest
        if not np.isfinite(found):
            return np.inf
        size = min(max(abs(true), scale, float(self.info.smallest_normal)), largest)
        return float(mp.ldexp(abs(found - true), self.info.nmant + 1 - mp.frexp(size)[1]))

    def _scale(self, name, index):
        # The standard's unary functions are expected to keep their relative accuracy throughout.
        if not name and len(self.columns) == 1 and hasattr(np, self.record.name):
            return 0
        if (name, index) not in self._scales:
            point, true = self.points[index], self.truth[name][index]
            self._scales[name, index] = crossing_scale(self.record, point, name, true, self.dtype)
        return self._scales[name, index]

    def _worst(self, name, results, forgiven, good_enough):
        found, truth = results.tolist(), self.truth[name]
        errors = [
            0.0 if forgiven(at, name) else self._ulps(found[at], x) for at, x in enumerate(truth)
        ]
        worst = Worst(0.0)
        for at in np.argsort(errors)[::-1]:
            error = errors[at]
            if error <= worst.ulps:
                break
            if good_enough < error < np.inf:
                error = self._ulps(found[at], truth[at], self._scale(name, at))
            worst = max(worst, Worst(error, self.points[at], name, found[at], float(truth[at])))
        return worst

    def _by_order(self, pairs, forgiven=lambda at, name: False, good_enough=1):
        worst = {}
        for name, results in pairs:
            order, found = ORDERS[len(name)], self._worst(name, results, forgiven, good_enough)
            worst[order] = max(worst.get(order, found), found, key=lambda each: each.ulps)
        return worst

    def of_portops(self, target, good_enough=1):
        """Return the worst error of each order. Under `good_enough`, crossings are not sought."""
        with target.running():
            pairs = [
                (name, results)
                for name in self.names
                for results in _results(self.record.function, self.columns, name)
            ]
        return self._by_order(pairs, good_enough=good_enough)

    def of_peer(self, peer):
        """Return the same for a peer, or None. Peers may flush subnormal numbers to zero."""
        results = peer_results(peer, self.record, self.columns, self.names)
        if results is None:
            return None

        tiny, by_name = (
            float(self.info.smallest_normal),
            dict(zip(self.names, results, strict=True)),
        )

        def forgiven(at, name):
            flushed = abs(self.truth[name][at]) < tiny and abs(by_name[name][at]) < tiny
            untried = too_slow(peer, self.record, self.points[at][0])
            return flushed or untried or min(map(abs, self.points[at])) < tiny

        return self._by_order(by_name.items(), forgiven)


def measure_record(index, dtypes, count, seed, peers):
    """Return ``errors[dtype][column][order]`` for a record, named so that any process finds it."""
    errors = {}
    for dtype in dtypes:
        sweep = Sweep(all_records()[index], dtype, count, seed)
        ours = {path: sweep.of_portops(x) for path, x in PATHS.items() if not x.missing()}
        errors[dtype] = ours | {peer: sweep.of_peer(peer) for peer in peers}
    return errors
