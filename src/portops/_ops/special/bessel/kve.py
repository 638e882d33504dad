"""Bessel functions: the scaled modified one of the second kind, of any real order.

It is the integral of ``cosh(v * t) * exp(-x * (cosh(t) - 1))`` over ``t > 0``. Each derivative in
`v` brings down a factor `t`, and each in `x` a factor ``1 - cosh(t)``, so no derivative cancels.
The integrands are smooth and even, so the midpoint rule converges geometrically. It is applied to
a window around the peak, with a fixed number of nodes, so that no device has to wait for a test.
"""

from __future__ import annotations

import math
from fractions import Fraction

from portops._core import Array, Namespace, device_of, elementwise
from portops._ops.special.bessel.saddle import (
    Saddle,
    declare_partials,
    deepening,
    saddle,
    times_exp,
)
from portops._ops.special.summation import sum_over
from portops._primitives.tools.formats import by_precision
from portops._primitives.tools.precision import polynomial

#: From this order on, what lies before the window is negligible.
_STEEP_FROM = 8.0


@elementwise(accepts="real floating")
def _kve_nodes(
    xp: Namespace, first: Array, nodes: int, in_v: int, in_x: int, /, *window: Array
) -> Array:
    """Return twice the integrand's sum over some nodes, from the one at position `first` on."""
    v, depth, slope, falling, before, start, spacing, rise, fall, fold_fall = window
    s, t = first * spacing - before, first * spacing + start
    # After the first node, these three follow from their values at the node before.
    up, down, fold = xp.expm1(s), xp.expm1(-s), xp.expm1(t * -2 * v)
    total = 0.0
    for _ in range(nodes):
        deeper = deepening(slope, falling, up, down)
        term = xp.exp(xp.multiply_add(v, s, -deeper))
        for factor in [t] * in_v + [depth + deeper] * in_x:
            term = term * factor
        total = xp.multiply_add(term, -fold if in_v % 2 else 2 + fold, total)
        s, t = s + spacing, t + spacing
        up = xp.multiply_add(up, rise, up + rise)
        down = xp.multiply_add(down, fall, down + fall)
        fold = xp.multiply_add(fold, fold_fall, fold + fold_fall)
    return total


def _in_window(
    xp: Namespace, v: Array, peak: Saddle, before: Array, width: Array, in_v: int, in_x: int
) -> tuple[Array, Array]:
    """Return the midpoint sum over a window that starts `before` the peak, and its spacing."""
    # Each step is a pass over memory, so it takes several nodes.
    steps, nodes = by_precision(xp, v, (8, 4), (8, 13))
    spacing = width / float(steps * nodes)
    window = [v, peak.depth, peak.slope, peak.falling, before, peak.t - before, spacing]
    window += [xp.expm1(spacing), xp.expm1(-spacing), xp.expm1(-2 * v * spacing)]
    firsts = xp.arange(steps, dtype=v.dtype, device=device_of(v)) * nodes + 0.5
    total = sum_over(xp, lambda at: _kve_nodes(at, nodes, in_v, in_x, *window), [firsts], spacing)
    return total * (0.5 * spacing), spacing


def _plateau_moments(xp: Namespace, z: Array, count: int) -> list[Array]:
    """Return ``exp(-z)`` times ``sinh(z) / z`` and its first `count` derivatives."""
    fold, moments = -xp.expm1(-2 * z), []
    far = 0.0
    for order in range(count + 1):
        far = (0.5 * (2 - fold if order % 2 else fold) - order * far) / z
        reach = order + 1  # that recurrence cancels below here
        powers = range(order % 2, 20 + 4 * reach, 2)
        terms = [1 / (math.factorial(power) * (power + order + 1)) for power in powers]
        near = polynomial(xp, terms, z * z) * xp.exp(-z)
        moments.append(xp.where(z < reach, near * z if order % 2 else near, far))
    return moments


def _midpoint_factor(xp: Namespace, z: Array, order: int) -> Array:
    """Return a derivative of ``z / sinh(z)``, for `z` up to about 1/2."""
    series = [Fraction(1)]
    for k in range(1, 10 + order):
        known = [series[k - j] / math.factorial(2 * j + 1) for j in range(1, k + 1)]
        series.append(-sum(known, Fraction(0)))
    terms = [float(each * math.perm(2 * k, order)) for k, each in enumerate(series)]
    total = polynomial(xp, terms[(order + 1) // 2 :], z * z)
    return total * z if order % 2 else total


def _before_window(xp: Namespace, v: Array, end: Array, spacing: Array, in_v: int) -> Array:
    """Return ``exp(-v * end)`` times the midpoint sum of ``cosh(v * t)`` up to `end`.

    For a tiny `x`, that is all there is of the integrand over a stretch too long for nodes.
    """
    half, total = 0.5 * spacing, 0.0
    for order, moment in enumerate(_plateau_moments(xp, v * end, in_v)):
        rest = in_v - order
        factor = _midpoint_factor(xp, v * half, rest) * half**rest
        total = total + math.comb(in_v, order) * end ** (order + 1) * moment * factor
    return total


@elementwise(accepts="real floating")
def _kve_derivative(xp: Namespace, v: Array, x: Array, in_v: int, in_x: int, /) -> Array:
    """Return `kve`, differentiated so many times in each argument."""
    order, x = xp.broadcast_arrays(xp.abs(v), x)
    peak, drop = saddle(xp, order, x), by_precision(xp, x, 14.0, 29.0)
    # A step `s` back lowers the exponent by at least ``rate * s**2 / (2 + s)``.
    length = drop / (xp.hypot(order, x) + max(in_x, 1))
    before = xp.minimum(0.5 * (length + xp.sqrt(length * (length + 8))), peak.t)
    width = before + peak.reach(xp, drop + 3 + 2 * in_v + 4 * in_x)
    total, spacing = _in_window(xp, order, peak, before, width, in_v, in_x)
    if not in_x:
        end = peak.t - before
        plateau = _before_window(xp, order, end, spacing, in_v)
        plateau = plateau * xp.exp(peak.depth - order * before)
        total = total + xp.where((order < _STEEP_FROM) & (end > 0), plateau, 0.0)
    for _ in range(in_x):
        total = total / x
    result = times_exp(xp, total, peak.exponent)
    # The exponent's parts overflow only where the result has long done so.
    is_infinite = (x == 0) | ((x > 0) & (x < xp.inf) & (order > 1) & ~xp.isfinite(peak.t))
    result = xp.where((x == xp.inf) & (order < xp.inf), 0.0, xp.where(is_infinite, xp.inf, result))
    result = xp.chain(xp.sign(v), result) if in_v % 2 else result
    return xp.where((x >= 0) & (order >= 0), -result if in_x % 2 else result, xp.nan)


@elementwise(accepts="real floating", lift_scalars=True)
def kve(xp: Namespace, v: Array, x: Array, /) -> Array:
    """Return ``exp(x) * K(v, x)``, where `K` is the modified Bessel function of the second kind.

    That is the integral of ``cosh(v * t) * exp(-x * (cosh(t) - 1))`` over ``t > 0``. It is
    differentiable in both arguments. For orders up to 100 and any `x`, relative errors are
    below 1e-12 in the value and 1e-10 in two derivatives (1e-5 and 1e-4 in float32).

    Parameters
    ----------
    v
        The order: any real number. The function is even in it.
    x
        The result is ``inf`` at 0, 0 at ``inf``, and NaN for negative numbers.

    Examples
    --------
    >>> po.kve(np.array([0.0, 0.5, 2.5]), 2.0)
    array([0.84156822, 0.88622693, 2.88023751])
    >>> po.grad(po.kve)(0.5, 2.0)  # in the order
    array(0.18286907)
    """
    return _kve_derivative.forward(xp, v, x, 0, 0)


declare_partials(kve, _kve_derivative)
