"""Check derivatives against finite differences and against each other, in double precision."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from portops._core.dtypes import Array
from portops.testing._compare import MismatchError, assert_close, limits, magnitude
from portops.testing._probe import Probe

_STEPS = [2.0**-power for power in (12, 18, 24, 30, 36)]
_RELATIVE_ERROR = 1e-6
_ADJOINT_ERROR = 1e-9
_ELEMENTS_SEARCHED = 512


def inner(left: Sequence[Array], right: Sequence[Array]) -> tuple[float, float]:
    """Return the real inner product of two lists of arrays, and the sum of its terms' sizes."""
    terms = [np.conj(a) * b for a, b in zip(left, right, strict=True)]
    return sum(float(t.real.sum()) for t in terms), sum(float(abs(t).sum()) for t in terms)


def _flat(arrays: Sequence[Array]) -> Array:
    return np.concatenate([array.ravel() for array in arrays])


def _split(flat: Array, like: Sequence[Array]) -> list[Array]:
    pieces = np.split(flat, np.cumsum([array.size for array in like])[:-1])
    return [piece.reshape(array.shape) for piece, array in zip(pieces, like, strict=True)]


def _difference(probe: Probe, direction: Sequence[Array], noise: float) -> tuple[Array, Array]:
    """Return the flattened results' derivative along `direction`, and a bound on its error."""

    def at(step: float) -> Array:
        inputs = list(probe.inputs)
        for position, change in zip(probe.moving, direction, strict=True):
            inputs[position] = inputs[position] + step * change
        outputs = probe.on_host(inputs)
        return _flat([outputs[index] for index in probe.floating])

    centre = _flat([probe.outputs[index] for index in probe.floating])
    best, bound = np.zeros_like(centre), np.full(centre.shape, np.inf)
    for step in _STEPS:
        far_left, left, right, far_right = (at(step * each) for each in (-1, -0.5, 0.5, 1))
        coarse, fine = (far_right - far_left) / (2 * step), (right - left) / step
        # Where the function is smooth this vanishes; at a kink it is the jump in the slope.
        jump = (4 * (left + right) - (far_left + far_right) - 6 * centre) / step
        truncation = abs(coarse - fine) + abs(jump)
        better = truncation + noise / step < bound
        best = np.where(better, (4 * fine - coarse) / 3, best)
        bound = np.where(better, truncation + noise / step, bound)
        if np.all(truncation <= _RELATIVE_ERROR * abs(best) + noise / step):
            break
    return best, 2 * bound + _RELATIVE_ERROR * abs(best)


def _natural_scale(x: Array) -> Array:
    """Return a power of two near each huge or tiny element, and 1 for the others."""
    _, exponent = np.frexp(np.where(np.isfinite(x), abs(x), 0))
    return np.ldexp(1.0, np.where((exponent > 4) | (exponent < -10), exponent - 1, 0))


def _check_jvp(probe: Probe, tangents: Sequence[Array], noise: float) -> list[Array]:
    forward = probe.forward(tangents)
    estimates, bounds = (
        _split(each, forward.outputs) for each in _difference(probe, tangents, noise)
    )
    for index, actual in enumerate(forward.outputs):
        what, source = forward.describe(index), "the numerical derivative"
        assert_close(actual, estimates[index], bounds[index], what, source)
    return forward.outputs


def _find_wrong_element(probe: Probe, reverse: Probe, index: int, noise: float) -> None:
    """Compare one of the VJP's results with numerical derivatives, element by element."""
    single = replace(probe, moving=(probe.moving[index],))
    x, actual = probe.inputs[probe.moving[index]], reverse.outputs[index]
    weights = _flat(reverse.inputs[len(probe.inputs) :])
    scale, expected, bounds = _natural_scale(x), actual.copy(), np.zeros(x.shape)
    for element in list(np.ndindex(x.shape))[:_ELEMENTS_SEARCHED]:
        expected[element] = 0
        for unit in (1, 1j) if x.dtype.kind == "c" else (1,):
            direction = np.zeros_like(x)
            direction[element] = unit * scale[element]
            slope, bound = _difference(single, [direction], noise)
            expected[element] += unit * inner([weights], [slope])[0] / scale[element]
            bounds[element] += abs(weights) @ bound / scale[element]
    assert_close(actual, expected, bounds, reverse.describe(index), "the numerical derivative")


def _check_vjp_alone(probe: Probe, tangents: list[Array], reverse: Probe, noise: float) -> None:
    for index in range(len(probe.moving)):
        _find_wrong_element(probe, reverse, index, noise)
    # That reached only so many elements, and this reaches them all.
    weights, (slopes, bounds) = (
        _flat(reverse.inputs[len(probe.inputs) :]),
        _difference(probe, tangents, noise),
    )
    found, expected = inner(reverse.outputs, tangents)[0], inner([weights], [slopes])[0]
    what = f"the {reverse.label} for argument {probe.arguments}, along a random direction,"
    assert_close(
        np.array(found), np.array(expected), abs(weights) @ bounds, what, "the numerical derivative"
    )


def _check_first_order(
    probe: Probe, modes: set[str], rng: np.random.Generator, noise: float
) -> None:
    """Check a probe's JVP against finite differences, and its VJP against the JVP."""
    scales = [_natural_scale(probe.inputs[at]) for at in probe.moving]
    tangents = [np.asarray(t * scale) for t, scale in zip(probe.tangents(rng), scales, strict=True)]
    if "JVP" not in modes:
        return _check_vjp_alone(probe, tangents, probe.reverse(probe.cotangents(rng)), noise)
    pushed = _check_jvp(probe, tangents, noise)
    if "VJP" not in modes:
        return None
    # The JVP is now known to be right, and this identity ties every element of the VJP to it.
    cotangents = probe.cotangents(rng)
    reverse = probe.reverse(cotangents)
    left, left_size = inner(cotangents, pushed)
    right, right_size = inner(reverse.outputs, tangents)
    if abs(left - right) <= _ADJOINT_ERROR * (left_size + right_size) + 16 * noise < np.inf:
        return
    for index in range(len(probe.moving)):
        _find_wrong_element(probe, reverse, index, noise)
    if np.isfinite(left_size + right_size):
        raise MismatchError(
            f"the {reverse.label} for argument {probe.arguments} is not the adjoint of the JVP: "
            f"<VJP(g), t> is {right} and <g, JVP(t)> is {left}, an error of {abs(left - right):.3g}"
        )


def check_derivatives(probes: Sequence[Probe], rng: np.random.Generator) -> None:
    """Check each derivative among `probes`: in each input alone, then in all together."""
    size = 0.0
    for probe in probes:
        if not (modes := {x.modes[0] for x in probes if x.modes and x.modes[1:] == probe.modes}):
            continue
        size = max(size, magnitude(probe.outputs))
        epsilon = max(limits(probe.outputs[at].dtype.name)[0] for at in probe.floating)
        groups: list[tuple[int, ...]] = [(at,) for at in probe.moving]
        groups += [probe.moving] * (len(groups) > 1) + [probe.seeds] * bool(probe.seeds)
        with np.errstate(all="ignore"):
            for group in groups:
                _check_first_order(replace(probe, moving=group), modes, rng, 32 * epsilon * size)
