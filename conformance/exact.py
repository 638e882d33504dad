"""Check a trial's value and derivatives against a reference written with mpmath."""

import itertools
import math

import mpmath as mp
import numpy as np

from conformance.record import each
from portops._core.tree import flatten
from portops.testing._numerical import inner

# Second differences lose twice the step's 60 bits, and their truncation error is as small.
_BITS = 260
_STEP = mp.mpf(2) ** -60


def _to_exact(array):
    return each(mp.mpmathify)(array) if array.dtype.kind in "fc" else array


def _evaluate(trial, reference, shifts):
    """Return the reference's results, with each ``(step, direction)`` added to the inputs."""
    inputs = list(map(_to_exact, trial.value.inputs))
    for step, direction in shifts:
        for at, change in zip(trial.value.moving, direction, strict=True):
            inputs[at] = np.asarray(inputs[at] + _to_exact(change) * step, object)
    args, params = trial.arguments(inputs)
    return [np.asarray(leaf, object) for leaf in flatten(reference.function(*args, **params))[0]]


def _derivative(trial, reference, *directions):
    """Return the floating results' mixed derivative along `directions`, by central differences."""
    total = [0] * len(trial.value.floating)
    for signs in itertools.product((1, -1), repeat=len(directions)):
        shifts = [(sign * _STEP, each) for sign, each in zip(signs, directions, strict=True)]
        results = _evaluate(trial, reference, shifts)
        weight = math.prod(signs) / (2 * _STEP) ** len(directions)
        total = [
            so_far + results[at] * weight
            for so_far, at in zip(total, trial.value.floating, strict=True)
        ]
    return _rounded(total, [trial.value.outputs[at] for at in trial.value.floating])


def _rounded(results, like):
    kinds = {"f": float, "c": complex, "b": bool}
    return [
        np.asarray(result, object).astype(kinds.get(output.dtype.kind, int))
        for result, output in zip(results, like, strict=True)
    ]


def _check_projection(trial, probe, direction, expected):
    """Check a result that has the inputs' shape, through its inner product with `direction`."""
    (found, _), (wanted, _) = inner(probe.outputs, direction), expected
    allowed = trial.tolerance(probe, "float64") * math.sqrt(sum(x.size for x in direction) + 1)
    assert abs(found - wanted) <= allowed, (
        f"{trial.where()}: the {probe.label} projects to {found}, but mpmath's to {wanted}"
    )


def check_exactly(trial, reference):
    """Check the value, the JVP, the VJP and all four second derivatives."""
    value, rng = trial.value, np.random.default_rng(2)
    with mp.workprec(_BITS), np.errstate(all="ignore"):
        trial.check_results(value, _rounded(_evaluate(trial, reference, []), value.outputs))
        if len(trial.probes) == 1:
            return
        v, w, g = value.tangents(rng), value.tangents(rng), value.cotangents(rng)
        forward, reverse = value.forward(v), value.reverse(g)
        first = _derivative(trial, reference, v)
        if not all(np.isfinite(each).all() for each in first):
            return  # an infinite value, as of an empty logsumexp, has no differences
        trial.check_results(forward, first)
        _check_projection(trial, reverse, v, inner(g, first))
        if trial.order > 1:
            second = _derivative(trial, reference, v, w)
            trial.check_results(forward.forward(w), second)
            _check_projection(trial, forward.reverse(g), w, inner(g, second))
            _check_projection(trial, reverse.forward(w), v, inner(g, second))
            _check_projection(trial, reverse.reverse(v), w, inner(g, second))
