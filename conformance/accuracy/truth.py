"""The value and the derivatives of a scalar formula, to as many bits as a point needs.

A quantity is named by the arguments that it is differentiated in: ``()`` is the value, ``(0,)``
a first derivative and ``(0, 1)`` a mixed second one.
"""

import itertools

import mpmath as mp
import numpy as np

# A step is this much smaller than its argument: tiny even beside a gap of one ULP to a pole.
_STEP_BITS = 112
_WANTED_BITS = 64
_MOST_BITS = 12000


def quantities(arity, order):
    """Return the names of the value and of each derivative up to `order`."""
    choose = itertools.combinations_with_replacement
    return [each for count in range(order + 1) for each in choose(range(arity), count)]


def _real(function, point):
    """Return ``function(*point)``, or NaN at a pole and where it is not real."""
    try:
        value = mp.mpmathify(function(*point))
    except (ZeroDivisionError, ValueError):
        return mp.nan
    return value.real if value.imag == 0 and mp.isfinite(value) else mp.nan


def _noise(point, *values):
    """Bound the rounding error of values whose terms may have been as large as 1 or x log x."""
    return 16 * mp.eps * max(1, 1024 * max(map(abs, point)), *map(abs, values))


def _differences(formula, point, steps, names, floor):
    """Return ``(estimate, rounding error)`` for each quantity; NaN on a kink or a jump."""

    def at(signs):
        shifts = [signs.get(index, 0) * step for index, step in enumerate(steps)]
        pairs = zip(point, shifts, strict=True)
        return _real(formula, [mp.fadd(x, shift, exact=True) for x, shift in pairs])

    centre = at({})
    found = {(): (centre, abs(centre) * mp.eps)}
    for (index,) in (name for name in names if len(name) == 1):
        step, left, right = steps[index], at({index: -1}), at({index: 1})
        noise = _noise(point, left, right)
        bend = left + right - 2 * centre
        if abs(bend) > max(abs(right - left) / 2**34 + noise, floor * step**2):
            left = bend = mp.nan
        found[index,] = ((right - left) / (2 * step), noise / step)
        found[index, index] = (bend / step**2, noise / step**2)
    for i, j in (name for name in names if len(set(name)) == 2):
        corners = [at({i: one, j: other}) for one in (1, -1) for other in (1, -1)]
        twist, area = corners[0] - corners[1] - corners[2] + corners[3], 4 * steps[i] * steps[j]
        smooth = not (mp.isnan(found[i,][0]) or mp.isnan(found[j,][0]))
        found[i, j] = (twist / area if smooth else mp.nan, _noise(point, *corners) / area)
    return [found[name] for name in names]


def true_values(record, point, names, dtype):
    """Return each named quantity at `point`, as an mpmath number; NaN where it has none."""
    floor = mp.mpf(float(np.finfo(dtype).smallest_subnormal)) / 256
    point = [mp.mpf(float(x)) for x in point]
    steps = [mp.ldexp(1, min(mp.mag(x), 0) - _STEP_BITS) for x in point]

    def estimates():
        if not record.derivatives:
            return _differences(record.formula, point, steps, names, floor)
        functions = (record.formula, *record.derivatives)
        return [(_real(functions[len(name)], point), 0) for name in names]

    def settled(value, noise, before):
        if mp.isnan(value) or mp.isnan(before):
            return mp.isnan(value) and mp.isnan(before)
        return max(noise, abs(value - before)) <= max(mp.ldexp(abs(value), -_WANTED_BITS), floor)

    spread = max(max(map(mp.mag, point)), 0)
    # A squared step must show beside 1 at once: two precisions that both lost it would agree.
    fineness = 0 if record.derivatives else -2 * min(map(mp.mag, steps))
    bits = _WANTED_BITS + 32 + spread + fineness
    # A formula can cancel to exactly 0 at two precisions, so a zero is believed only beyond this.
    enough_for_zero = 2 * spread - mp.mag(floor) + _WANTED_BITS
    previous = None
    while True:
        with mp.workprec(bits):
            current = estimates()
            if previous is not None and (current[0][0] != 0 or bits > enough_for_zero):
                done = [settled(*now, old[0]) for now, old in zip(current, previous, strict=True)]
                if all(done) or bits > _MOST_BITS:
                    return [now[0] if ok else mp.nan for now, ok in zip(current, done, strict=True)]
        bits, previous = bits + (32 if previous is None else bits * 3 // 4), current


def crossing_scale(record, point, name, value, dtype):
    """Return the size that a quantity's error is measured against next to a zero crossing, or 0.

    A crossing is next to the point if changing one argument by half changes the sign. The size
    is the change over that distance, or what the slope predicts if that is less.
    """
    names = list(dict.fromkeys([(), *[(index,) for index in name], name]))

    def moved(index, factor):
        shifted = [float(x) * factor if at == index else x for at, x in enumerate(point)]
        low, high = record.domain[index]
        inside = low < shifted[index] < high and shifted[index] != 0
        return true_values(record, shifted, names, dtype)[-1] if inside else mp.nan

    scale = 0
    for index in range(len(point)):
        for factors in ((0.5, 1.5), (0.9, 1.1), (0.99, 1.01)):  # a wide step can span two crossings
            ends = [end for factor in factors if not mp.isnan(end := moved(index, factor))]
            if any(end * value < 0 for end in ends):
                predicted = abs(moved(index, 1 - 2**-20) - value) * 2**19
                scale = max(scale, min(max(map(abs, ends)), predicted))
                break
    return scale
