"""Bessel functions: the scaled modified one of the first kind, of real order.

For small `x` it is a power series. Otherwise it is the integral of
``exp(x * (cosh(t) - 1) - v * t) / (2j * pi)`` along a path that comes in from ``inf - pi * 1j``,
crosses the real axis upwards at the saddle point, and leaves for ``inf + pi * 1j``. Each
derivative in `v` brings down a factor ``-t``, and each in `x` a factor ``cosh(t) - 1``.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from numpy.polynomial.legendre import leggauss

from portops._core import Array, Namespace, device_of, elementwise
from portops._ops.special import tables
from portops._ops.special.bessel.saddle import declare_partials, deepening, saddle, times_exp
from portops._ops.special.gamma import wide_lgamma
from portops._ops.special.summation import sum_over
from portops._ops.special.wide import Wide
from portops._primitives.tools.formats import by_precision
from portops._primitives.tools.precision import polynomial, subnormal_lift, widest

_SERIES_BELOW = 2.0

#: The Taylor coefficients of a function of the order, lowest first.
Taylor = list[Any]


def _times_linear(taylor: Taylor, constant: Array) -> Taylor:
    """Multiply by a factor whose value is `constant`, and whose slope is 1."""
    return [each * constant + lower for each, lower in zip(taylor, [0.0, *taylor], strict=False)]


def _over_linear(taylor: Taylor, constant: Array) -> Taylor:
    """Divide by such a factor."""
    quotient = [0.0]
    for each in taylor:
        quotient.append((each - quotient[-1]) / constant)
    return quotient[1:]


def _series_coefficients(xp: Namespace, v: Array, in_v: int, in_x: int) -> dict[int, Taylor]:
    """Return the factor of each power of `x`, beside ``(x / 2)**v * exp(-x) / gamma(v + 1)``."""
    logs = [xp.polygamma(k, v + 1) / -math.factorial(k) for k in range(in_v)]
    term: Taylor = [xp.ones_like(v)]
    for k in range(1, in_v + 1):  # how ``1 / gamma(v + 1)`` varies, from how its logarithm does
        term.append(sum(logs[j] * term[k - 1 - j] for j in range(k)) / k)
    found: dict[int, Taylor] = {}
    for k in range(by_precision(xp, v, 8, 13) + in_x // 2):
        part = term = _over_linear(term, v + k) if k else term
        for j in range(in_x + 1):  # `j` derivatives fall on the power, and the rest on the scaling
            weight = (-1) ** (in_x - j) * math.comb(in_x, j) / (4**k * math.factorial(k))
            so_far = found.get(2 * k - j, [0.0] * len(part))
            found[2 * k - j] = [a + weight * b for a, b in zip(so_far, part, strict=True)]
            part = _times_linear(part, v + (2 * k - j)) if j < in_x else part
    return found


def _by_series(xp: Namespace, v: Array, x: Array, in_v: int, in_x: int) -> Array:
    """Return a derivative of `ive`, for ``0 <= x <= 2``."""
    lift = subnormal_lift(xp, x)
    log_x = Wide(xp, x * lift).log() - Wide(xp, xp.round(xp.log2(lift))) * tables.LOG_2
    log_x = Wide(xp, xp.where(x == 0, -xp.inf, log_x.high), log_x.low)
    shifted = Wide(xp, v) + 1.0
    log_gamma = wide_lgamma(xp, shifted.high) + shifted.low * xp.log(shifted.high)
    common = -(log_gamma + Wide(xp, v) * tables.LOG_2 + x)
    log_half = log_x.high - math.log(2)

    def with_power(taylor: Taylor, power: int) -> Array:
        factor = taylor[0]
        for k in range(1, in_v + 1):  # Leibniz's rule, with the derivatives of ``(x / 2)**v``
            factor = xp.chain(factor, log_half) + math.perm(in_v, k) * taylor[k]
        exponent = (log_x * (Wide(xp, v) + float(power)) + common).where(v != -power, common)
        return times_exp(xp, factor, exponent)

    found = _series_coefficients(xp, v, in_v, in_x)
    stride = 1 if in_x else 2
    rows = [found[power] for power in range(0, max(found) + 1, stride) if power in found]
    total = with_power([polynomial(xp, each, x**stride) for each in zip(*rows, strict=True)], 0)
    for power in range(-1, -in_x - 1, -1):  # these may overflow, and then the lowest prevails
        term = with_power(found[power], power)
        total = xp.where(xp.isinf(term), term, total + term)
    return total


def _product(*factors: Sequence[Any]) -> tuple[Array, Array]:
    """Multiply complex numbers that are given by their parts."""
    real, imag = factors[0]
    for a, b in factors[1:]:
        real, imag = real * a - imag * b, real * b + imag * a
    return real, imag


@elementwise(accepts="real floating")
def _ive_node(xp: Namespace, place: Array, in_v: int, in_x: int, /, *path: Array) -> Array:
    """Return the integrand at the fraction `place` of each leg, times the legs' lengths."""
    v, x, t, depth, slope, curvature, falling, height, length, *corner = path
    # Upwards from the saddle point.
    theta = place * height
    half_sine = xp.sin(0.5 * theta)
    lost, turn = 2 * (curvature * half_sine * half_sine), slope * xp.sin(theta)
    phase = turn - v * theta
    factors = [((depth - lost) / x, turn / x)] * in_x + [(-t, -theta)] * in_v
    upwards = _product((xp.cos(phase), xp.sin(phase)), *factors)[0] * xp.exp(-lost)
    # Outwards from the corner.
    s = place * length
    up = xp.expm1(s)
    deeper = deepening(slope, falling, up, -up / (1 + up))
    factors = [(-2 - (depth + deeper) / x, 0.0)] * in_x + [(-t - s, math.pi)] * in_v
    return upwards * height - _product(corner, *factors)[1] * xp.exp(-v * s - deeper)


@cache
def _gauss_rule(count: int) -> tuple[list[float], list[float]]:
    """Return the nodes from 0 to 1, and their weights over pi."""
    places, weights = leggauss(count)
    return ((places + 1) / 2).tolist(), (weights / (2 * math.pi)).tolist()


def _by_contour(xp: Namespace, v: Array, x: Array, in_v: int, in_x: int) -> Array:
    """Return a derivative of `ive`, for ``x >= 2``, by Gauss's rule on the path's upper half."""
    peak = saddle(xp, xp.maximum(v, 0.0), x)
    drop = by_precision(xp, x, 17.0, 34.0) + 2 * in_v + 3 * in_x
    height = 2 * xp.asin(xp.minimum(math.sqrt(drop / 2) / xp.sqrt(peak.curvature), 1.0))
    length = xp.minimum(peak.reach(xp, drop), drop / (2 * peak.slope))
    angle, size = math.pi * (v - 2 * xp.round(0.5 * v)), length * xp.exp(-2 * peak.curvature)
    path = [v, x, peak.t, peak.depth, peak.slope, peak.curvature, peak.falling, height, length]
    path += [size * xp.cos(angle), size * xp.sin(angle)]
    rule = _gauss_rule(by_precision(xp, x, 20, 36))
    nodes = [xp.asarray(each, dtype=x.dtype, device=device_of(x)) for each in rule]
    total = sum_over(xp, lambda at, weight: weight * _ive_node(at, in_v, in_x, *path), nodes, v)
    return times_exp(xp, total, -peak.exponent)


@elementwise(accepts="real floating")
def _ive_derivative(xp: Namespace, v: Array, x: Array, in_v: int, in_x: int, /) -> Array:
    """Return `ive`, differentiated so many times in each argument."""
    v, x = xp.broadcast_arrays(v, x)
    dtype = x.dtype
    if in_v + in_x > 1:  # these integrands change sign, and their sums may cancel
        v, x = widest(xp, v, x)
    mirrored = (v <= -1) | (x < 0)  # where only a whole order has a symmetry to go by
    order, a = xp.where(mirrored, xp.abs(v), v), xp.abs(x)
    near = _by_series(xp, order, xp.minimum(a, _SERIES_BELOW), in_v, in_x)
    far = _by_contour(xp, order, xp.maximum(a, _SERIES_BELOW), in_v, in_x)
    result = xp.astype(xp.where(a < _SERIES_BELOW, near, far), dtype, copy=False)
    result = xp.where((a == xp.inf) & (order < xp.inf), 0.0, result)
    if in_v:
        return xp.where(mirrored, xp.nan, result)
    is_odd = (order != 2 * xp.round(0.5 * order)) != bool(in_x % 2)
    result = xp.where((x < 0) & is_odd, -result, result)
    return xp.where(mirrored & (v != xp.round(v)), xp.nan, result)


@elementwise(accepts="real floating", lift_scalars=True)
def ive(xp: Namespace, v: Array, x: Array, /) -> Array:
    """Return ``exp(-abs(x)) * I(v, x)``, with `I` the modified Bessel function of the first kind.

    `I` is the sum of ``(x / 2) ** (v + 2 * k) / (k! * gamma(v + k + 1))``. It is differentiable
    in both arguments. For orders from 0 to 100 and any ``x > 0``, relative errors are below 1e-12
    in the value and 1e-10 in two derivatives (1e-5 and 1e-4 in float32), except close to where
    a derivative changes sign.

    Parameters
    ----------
    v
        The order. From -1 down, only a whole number will do; others give NaN, and so does the
        derivative in `v`.
    x
        A negative number likewise needs a whole order. At 0, derivatives are the limits from
        above. The result is 0 at infinity.

    Examples
    --------
    >>> po.ive(np.array([0.0, 0.5, 2.5]), 2.0)
    array([0.30850832, 0.27692805, 0.05373177])
    """
    return _ive_derivative.forward(xp, v, x, 0, 0)


declare_partials(ive, _ive_derivative)
