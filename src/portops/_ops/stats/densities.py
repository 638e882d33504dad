"""Logarithms of densities whose plain formulas cancel for large parameters.

They follow Loader, "Fast and accurate computation of binomial probabilities" (2000): with
Stirling's formula for each factorial, the large terms are cancelled by algebra.
"""

from __future__ import annotations

import math

from portops._core import Array, Namespace, elementwise
from portops._ops.special.entropy import log_ratio
from portops._ops.special.gamma import STIRLING_FROM, stirling_remainder
from portops._primitives.tools.formats import by_precision

LOG_ROOT_2PI = math.log(2 * math.pi) / 2


def _deviance(xp: Namespace, count: Array, mean: Array) -> Array:
    """Return ``count * log(count / mean) - count + mean``."""
    gap = count - mean
    ratio = (0.5 * gap) / (0.5 * count + 0.5 * mean)
    square, series = ratio * ratio, 0.0
    for power in range(by_precision(xp, ratio, 13, 27), 1, -2):  # of ``atanh(ratio) / ratio - 1``
        series = (series + 1 / power) * square
    near = ratio * (gap + count * (2 * series))
    return xp.where(square < 1 / 16, near, count * log_ratio(xp, count, mean, gap) - gap)


def _large_binomial(xp: Namespace, hits: Array, misses: Array, p: Array) -> Array:
    """Return the log of a binomial probability, if both counts reach `STIRLING_FROM`."""
    n = hits + misses
    rest = stirling_remainder(xp, n) - stirling_remainder(xp, hits) - stirling_remainder(xp, misses)
    peak = rest + 0.5 * xp.log(1 / hits + 1 / misses) - LOG_ROOT_2PI
    return peak - _deviance(xp, hits, n * p) - _deviance(xp, misses, n * (1 - p))


def _slope_in_chance(xp: Namespace, hits: Array, misses: Array, p: Array) -> Array:
    return xp.chain_divide(hits, p) - xp.chain_divide(misses, 1 - p)


@elementwise(accepts="real floating", lift_scalars=True)
def _gamma_logpdf(xp: Namespace, x: Array, a: Array, /) -> Array:
    """Return ``(a - 1) * log(x) - x - lgamma(a)``."""
    n = a - 1
    peak = -stirling_remainder(xp, n) - 0.5 * xp.log(n) - LOG_ROOT_2PI
    plain = xp.xlogy(n, x) - x - xp.lgamma(a)
    return xp.where((n >= STIRLING_FROM) & (x < math.inf), peak - _deviance(xp, n, x), plain)


_gamma_logpdf.defpartials(
    x=lambda xp, x, a: xp.chain_divide(a - 1, x) - 1, a=lambda xp, x, a: xp.log(x) - xp.digamma(a)
)


@elementwise(accepts="real floating", lift_scalars=True)
def _beta_logpdf(xp: Namespace, x: Array, a: Array, b: Array, /) -> Array:
    """Return ``(a - 1) * log(x) + (b - 1) * log(1 - x) - betaln(a, b)``."""
    plain = xp.xlogy(a - 1, x) + xp.xlog1py(b - 1, -x) - xp.betaln(a, b)
    large = _large_binomial(xp, a - 1, b - 1, x) + xp.log(a + b - 1)
    return xp.where(xp.minimum(a, b) >= STIRLING_FROM + 1, large, plain)


_beta_logpdf.defpartials(
    x=lambda xp, x, a, b: _slope_in_chance(xp, a - 1, b - 1, x),
    a=lambda xp, x, a, b: xp.log(x) - xp._polygamma_gap(a, b, 0),
    b=lambda xp, x, a, b: xp.log1p(-x) - xp._polygamma_gap(b, a, 0),
)


def log_choices(xp: Namespace, hits: Array, misses: Array) -> Array:
    """Return the log of the binomial coefficient of ``hits + misses`` over `hits`."""
    return -xp.betaln(hits + 1, misses + 1) - xp.log1p(hits + misses)


@elementwise(accepts="real floating", lift_scalars=True)
def _binomial_logpmf(xp: Namespace, hits: Array, misses: Array, p: Array, /) -> Array:
    """Return the log of the probability of so many hits and misses, in any order."""
    fewer = xp.minimum(hits, misses)
    choices = xp.where(fewer == 0, 0.0, log_choices(xp, hits, misses))
    plain = xp.xlogy(hits, p) + xp.xlog1py(misses, -p) + choices
    return xp.where(fewer >= STIRLING_FROM, _large_binomial(xp, hits, misses, p), plain)


_binomial_logpmf.defpartials(
    hits=lambda xp, hits, misses, p: xp.log(p) - xp._polygamma_gap(hits + 1, misses, 0),
    misses=lambda xp, hits, misses, p: xp.log1p(-p) - xp._polygamma_gap(misses + 1, hits, 0),
    p=lambda xp, hits, misses, p: _slope_in_chance(xp, hits, misses, p),
)
