"""Measure the ops whose bounds are relative errors, not units in the last place."""

from operator import attrgetter
from typing import NamedTuple

import numpy as np

import portops as po
from conformance.accuracy.measure import PATHS
from conformance.accuracy.peers import PEERS
from conformance.accuracy.truth import quantities

#: On the errors of the value, of first derivatives and of second ones.
BOUNDS = {"float64": (1e-12, 1e-10, 1e-10), "float32": (1e-5, 1e-4, 1e-4)}


class Row(NamedTuple):
    name: str
    dtype: str
    #: For each path and peer, the worst error of each order that it has.
    errors: dict
    bounds: tuple

    def passes(self):
        ours = [errors for column, errors in self.errors.items() if column in PATHS]
        return np.less_equal(ours, self.bounds).all()


def results_of(name, columns):
    """Return an op's value and its derivatives, in the order of `quantities`."""
    function = attrgetter(name)(po if "." in name else po.namespace(*columns))
    every = tuple(range(len(columns)))
    gradient = po.grad(lambda *xs: po.sum(function(*xs)), argnums=every)
    found = [function(*columns), *gradient(*columns)]
    for at in every:
        tangents = [np.ones_like(x) if index == at else None for index, x in enumerate(columns)]
        found += po.jvp(gradient, columns, tangents)[1][at:]
    return np.array(found, float)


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
    """Return as many orders as a peer has in every argument."""
    for order in (2, 1, 0):
        try:
            return np.array(PEERS[peer][1](name, columns, quantities(len(columns), order)), float)
        except (TypeError, ValueError, RuntimeError):
            pass
    return np.empty((0, len(columns[0])))


def on_each_path(function, *args):
    """Return ``function(*args)`` for each way in which portops can run here."""
    found = {}
    for path, target in PATHS.items():
        if not target.missing():
            with target.running():
                found[path] = function(*args)
    return found


def measure(name, columns, truth, sizes, dtype, peers):
    """Return a `Row`'s errors, for an elementwise op."""
    given = [x.astype(dtype) for x in columns]
    found = on_each_path(results_of, name, given)
    found |= {peer: _of_peer(peer, name, given) for peer in peers}
    return {
        column: worst_by_order(errors_of(x, truth[: len(x)], sizes[: len(x)], dtype), len(given))
        for column, x in found.items()
    }
