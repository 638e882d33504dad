"""Gamma, beta and zeta functions: the logarithm of the beta function."""

from __future__ import annotations

import math

from portops._core import Array, Namespace, elementwise
from portops._ops.special import tables
from portops._ops.special.gamma import STIRLING_FROM, pi_cotangent, stirling_remainder, wide_lgamma
from portops._ops.special.wide import Wide
from portops._ops.special.zeta import bernoulli_weight, sum_over_all_poles, term_count
from portops._primitives.tools.formats import float_format


def _offset_from_integer(xp: Namespace, x: Wide) -> Array:
    """Return `x` less the nearest integer. Beside a pole, all of that may be in ``x.low``."""
    offset = (x.high - xp.round(x.high)) + (x.low - xp.round(x.low))
    return offset - xp.round(offset)


@elementwise(accepts="real floating", lift_scalars=True)
def betaln(xp: Namespace, a: Array, b: Array, /) -> Array:
    """Return ``lgamma(a) + lgamma(b) - lgamma(a + b)``, without the cancellation of that sum.

    It is ``inf`` where `a` or `b` is a pole of `lgamma`, ``-inf`` where their sum is, and NaN
    where both hold. With one argument positive and the other ``inf``, it is ``-inf``. The
    slope in `a` is ``digamma(a) - digamma(a + b)``, and loses digits to that difference if `a`
    is negative and `b` is tiny or nearly whole; likewise the slope in `b`.

    Parameters
    ----------
    a, b
        Real numbers of either sign. They broadcast together.

    Examples
    --------
    >>> po.betaln(np.array([2.0, 1e300]), 1.0)
    array([  -0.69314718, -690.7755279 ])
    """
    low, high = xp.minimum(a, b), xp.maximum(a, b)
    total = Wide(xp, low) + high
    first = wide_lgamma(xp, low)
    # The reflection takes the exact offset, so only its smooth term sees the sum's rounding.
    smooth = xp.where(total.high < -0.5, 1 - total.high, total.high)
    rounding = xp.chain(total.low, xp.digamma(smooth))
    rounding = xp.where(xp.isfinite(rounding), rounding, 0.0)
    of_total = wide_lgamma(xp, total.high, _offset_from_integer(xp, total))
    direct = first + wide_lgamma(xp, high) - of_total - rounding

    # In Stirling's formula for each large argument, the leading terms are cancelled by algebra.
    growth = (Wide(xp, low) / high + 1.0).normalized().log()
    log_low, log_total = Wide(xp, low).log(), Wide(xp, high).log() + growth
    one_large = first - (log_total - 1.0) * low
    both_large = (log_low - log_total).normalized() * low - log_low * 0.5 + tables.LOG_ROOT_2PI
    expanded = one_large.where(low < STIRLING_FROM, both_large + stirling_remainder(xp, low))
    # A `growth` this small may be subnormal, which some devices flush, and `high` cancels it.
    negligible = xp.abs(low) < high * float_format(xp, high)[0] ** 2
    expanded -= Wide(xp, low).where(negligible, (Wide(xp, high) - 0.5) * growth)
    expanded += stirling_remainder(xp, high) - stirling_remainder(xp, total.high)

    large = (high >= STIRLING_FROM) & (total.high >= STIRLING_FROM)
    result = expanded.where(large, direct).rounded()
    return xp.where(high == xp.inf, xp.where(low > 0, -high, high), result)


@elementwise(accepts="real floating", lift_scalars=True)
def _polygamma_of_sum(xp: Namespace, a: Array, b: Array, n: int, /) -> Array:
    """Return ``polygamma(n, a + b)``, whose poles would magnify the rounding of the sum."""
    total = Wide(xp, a) + b
    offset = _offset_from_integer(xp, total)
    reflected = (total.high < -0.5) & (xp.abs(offset) > 0)
    overflows = total.high == xp.inf  # so far out, halving the sum has a simple effect
    point = xp.where(overflows, 0.5 * a + 0.5 * b, total.high)
    regular = xp.polygamma(n, xp.where(reflected, 1 - point, point))
    regular = xp.where(overflows, regular * 0.5**n if n else regular + math.log(2), regular)
    periodic = sum_over_all_poles(xp, n, offset) if n else pi_cotangent(xp, offset)
    return xp.where(reflected, (-1) ** n * (-periodic + regular).rounded(), regular)


@elementwise(accepts="real floating", lift_scalars=True)
def _polygamma_gap(xp: Namespace, a: Array, b: Array, n: int, /) -> Array:
    """Return ``polygamma(n, a) - polygamma(n, a + b)``, which cancels for a small `b`.

    If both arguments are positive, the two sums of inverse powers are subtracted term by term.
    """
    plain = xp.polygamma(n, a) - xp._polygamma_of_sum(a, b, n)
    falls = b < 0  # then the gap is measured from its lower end
    a, b = xp.where(falls, a + b, a), xp.abs(b)

    # Where ``b / a`` would be subnormal, the gap is linear in `b`, which may thus be scaled.
    epsilon, least = float_format(xp, a)
    tiny = b / a < 2.0**least / epsilon
    step = xp.where(tiny, b / epsilon, b)

    def gaps(base: Array, highest: int) -> list[Array]:
        """Return ``base**-p - (base + step)**-p`` for each `p` up to `highest`."""
        near, far = 1 / base, 1 / (base + step)
        found = [xp.log1p(step / base), 1 / (1 + base / step) / base]  # power 0: the logarithm
        far_power = far
        while len(found) <= highest:
            found.append(found[-1] * near + found[1] * far_power)
            far_power = far_power * far
        return found

    count = term_count(xp, a)
    ends = gaps(a + count, n + 2 * count)
    small = 0.5 * math.factorial(n) * ends[n + 1]
    for j in range(count, 0, -1):
        weight = bernoulli_weight(2 * j) * math.factorial(n + 2 * j - 1)
        small = small + float(weight) * ends[n + 2 * j]
    for k in range(count - 1, 0, -1):
        small = small + float(math.factorial(n)) * gaps(a + k, n + 1)[n + 1]
    integral = float(math.factorial(max(n - 1, 0))) * ends[n]
    series = small + integral + float(math.factorial(n)) * gaps(a, n + 1)[n + 1]
    series = xp.where(tiny, series * epsilon, series)
    series = xp.where(falls, -series, series)
    return xp.where((a > 0) & (b > 0) & (b < xp.inf), series if n % 2 else -series, plain)


betaln.defpartials(
    a=lambda xp, a, b: xp._polygamma_gap(a, b, 0), b=lambda xp, a, b: xp._polygamma_gap(b, a, 0)
)
_polygamma_gap.defpartials(
    a=lambda xp, a, b, n: xp._polygamma_gap(a, b, n + 1),
    b=lambda xp, a, b, n: -xp._polygamma_of_sum(a, b, n + 1),
)
_polygamma_of_sum.defpartials(
    a=lambda xp, a, b, n: xp._polygamma_of_sum(a, b, n + 1),
    b=lambda xp, a, b, n: xp._polygamma_of_sum(a, b, n + 1),
)
