"""The logarithm of the beta function."""

from __future__ import annotations

import math

from portops._core import Array, Namespace, elementwise
from portops._ops.special import tables
from portops._ops.special.gamma import STIRLING_FROM, stirling_remainder, wide_lgamma
from portops._ops.special.wide import Wide
from portops._ops.special.zeta import bernoulli_weight, term_count
from portops._primitives.scaling import float_format


@elementwise(accepts="real floating", lift_scalars=True)
def betaln(xp: Namespace, a: Array, b: Array, /) -> Array:
    """Return ``lgamma(a) + lgamma(b) - lgamma(a + b)``, without the cancellation of that sum.

    It is ``inf`` where `a` or `b` is a pole of `lgamma`, ``-inf`` where their sum is, and NaN
    where both hold. With one argument positive and the other ``inf``, it is ``-inf``. Where
    ``a + b`` is negative and close to a pole, the rounding of that sum costs accuracy, above all
    in the derivatives.

    Examples
    --------
    >>> po.betaln(np.array([2.0, 1e300]), 1.0)
    array([  -0.69314718, -690.7755279 ])
    """
    low, high = xp.minimum(a, b), xp.maximum(a, b)
    total = Wide(xp, low) + high
    first = wide_lgamma(xp, low)
    rounding = xp._chain(total.low, xp.digamma(total.high))
    rounding = xp.where(xp.isfinite(rounding), rounding, 0.0)
    direct = first + wide_lgamma(xp, high) - wide_lgamma(xp, total.high) - rounding

    # In Stirling's formula for each large argument, the leading terms cancel on paper.
    growth = (Wide(xp, low) / high + 1.0).normalized().log()
    log_low, log_total = Wide(xp, low).log(), Wide(xp, high).log() + growth
    one_large = first - (log_total - 1.0) * low
    both_large = (log_low - log_total).normalized() * low - log_low * 0.5 + tables.LOG_ROOT_2PI
    expanded = one_large.where(low < STIRLING_FROM, both_large + stirling_remainder(xp, low))
    expanded -= (Wide(xp, high) - 0.5) * growth
    expanded += stirling_remainder(xp, high) - stirling_remainder(xp, total.high)

    large = (high >= STIRLING_FROM) & (total.high >= STIRLING_FROM)
    result = expanded.where(large, direct).rounded()
    return xp.where(high == xp.inf, xp.where(low > 0, -high, high), result)


@elementwise(accepts="real floating", lift_scalars=True)
def _polygamma_gap(xp: Namespace, a: Array, b: Array, n: int, /) -> Array:
    """Return ``polygamma(n, a) - polygamma(n, a + b)``, which cancels for a small `b`.

    For positive arguments, the two sums of inverse powers are subtracted term by term.
    """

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
    plain = xp.polygamma(n, a) - xp.polygamma(n, a + b)
    return xp.where((a > 0) & (b > 0) & (b < xp.inf), series if n % 2 else -series, plain)


betaln.defpartials(
    a=lambda xp, a, b: xp._polygamma_gap(a, b, 0), b=lambda xp, a, b: xp._polygamma_gap(b, a, 0)
)
_polygamma_gap.defpartials(
    a=lambda xp, a, b, n: xp._polygamma_gap(a, b, n + 1),
    b=lambda xp, a, b, n: -xp.polygamma(n + 1, a + b),
)
