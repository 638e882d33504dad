"""What the integrals for `ive` and `kve` share: the peak of ``v * t - x * (cosh(t) - 1)``."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from portops._core import Array, Namespace
from portops._core.kinds import Elementwise
from portops._ops.special import tables
from portops._ops.special.wide import Wide
from portops._primitives.tools.formats import by_precision


class Saddle(NamedTuple):
    """A point `t` at or near that peak. Exponents measured from it are small, and so accurate."""

    t: Array
    exponent: Wide  # ``v * t - depth``
    depth: Array  # ``x * (cosh(t) - 1)``
    slope: Array  # ``x * sinh(t)``
    curvature: Array  # ``x * cosh(t)``
    falling: Array  # ``x * exp(-t) / 2``

    def reach(self, xp: Namespace, drop: float) -> Array:
        """Return a step forward over which the exponent falls by at least `drop`."""
        return 2 * xp.asinh(math.sqrt(drop / 2) / xp.sqrt(self.curvature))


def saddle(xp: Namespace, v: Array, x: Array) -> Saddle:
    """Find the peak, for ``v >= 0`` and ``x > 0``. If it is a long plateau, find its far edge."""
    gain = xp.maximum(v + v * (v / (xp.hypot(v, x) + x)), 1 - x)  # ``x * expm1(t)``
    # `exp(t)` may overflow, so it is held in a unit of its own.
    bits = by_precision(xp, x, 64, 512)
    is_tiny = x < 2.0**-bits
    unit = xp.where(is_tiny, 2.0**-bits, xp.scalar_like(1, x))
    # This rounded number defines `t`. All that makes up the exponent follows from it exactly.
    excess = Wide(xp, gain / (x / unit))
    growth = excess + unit
    t = (growth.log() + Wide(xp, xp.astype(is_tiny, x.dtype) * bits) * tables.LOG_2).normalized()
    depth = excess * (x / unit) * (excess / growth) * 0.5
    slope, falling = gain - depth.high, 0.5 * x * (unit / growth.high)
    return Saddle(t.high, t * v - depth, depth.high, slope, x + depth.high, falling)


def deepening(slope: Array, falling: Array, up: Array, down: Array) -> Array:
    """Return what a saddle's `depth` gains over a step `s`, from ``expm1(s)`` and ``expm1(-s)``."""
    return up * (slope - falling * down)


def times_exp(xp: Namespace, factor: Array, exponent: Wide) -> Array:
    """Return ``factor * exp(exponent)``, even if the exponential alone is out of range."""
    low = xp.where(xp.abs(exponent.low) < 1, exponent.low, 0.0)  # else it is far out of range
    root = xp.exp(0.5 * exponent.high)
    return xp.chain(xp.chain(factor * xp.exp(low), root), root)


def declare_partials(function: Elementwise[..., Any], derivative: Elementwise[..., Any]) -> None:
    """Give their rules to ``function(v, x)`` and to ``derivative(v, x, in_v, in_x)``.

    The second is the first, differentiated so many times in each argument.
    """
    name = derivative.name
    function.defpartials(
        v=lambda xp, v, x: getattr(xp, name)(v, x, 1, 0),
        x=lambda xp, v, x: getattr(xp, name)(v, x, 0, 1),
    )
    derivative.defpartials(
        v=lambda xp, v, x, in_v, in_x: getattr(xp, name)(v, x, in_v + 1, in_x),
        x=lambda xp, v, x, in_v, in_x: getattr(xp, name)(v, x, in_v, in_x + 1),
    )
