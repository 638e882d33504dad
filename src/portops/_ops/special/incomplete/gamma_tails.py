"""The tails of the gamma distribution."""

from __future__ import annotations

import math

from portops._core import Array, Namespace
from portops._ops.special.exprel import _exprel_derivative, exprel
from portops._ops.special.incomplete import factors, sums
from portops._ops.special.incomplete.tails import Direct, Tails, density_at_end, times_exp
from portops._ops.special.incomplete.taylor import Powers, Taylor
from portops._ops.special.wide import Wide
from portops._ops.special.wide_functions import log_of_product


class GammaTails(Tails):
    """The tails on either side of `x`, for the shape `a`."""

    def __init__(self, xp: Namespace, a: Array, x: Array) -> None:
        self.xp, self.a, self.x = xp, a, x
        self.valid = (a >= 0) & (x >= 0) & ((a > 0) | (x > 0)) & (xp.isfinite(a) | xp.isfinite(x))
        self.empty = (x == 0) | (x == xp.inf) | (a == xp.inf)
        self.flipped = (x >= a) & (x >= sums.series_reach(xp, x))
        base, linear, rest = factors.anchored(xp, a)
        self.log_ratio = log_of_product(xp, Wide(xp, x), Wide(xp, base).into(1.0))
        #: The logarithm of ``x**a / gamma(1 + a)`` for a small `a`, and of that over ``exp(x)``.
        self.power = self.log_ratio * a - rest
        self.exponent = (self.log_ratio * a + (Wide(xp, linear) - x)).normalized() - rest

    def _change(self, kept: tuple[Powers, ...]) -> Taylor:
        """Return how the exponent varies with `a`."""
        xp, a = self.xp, self.a

        def derivative(i: int, k: int) -> Array:
            if k:
                return None
            if i > 1:
                return -xp.polygamma(i - 1, a + 1)
            return self.log_ratio.high + factors.log_less_digamma(xp, a)

        return Taylor.of(xp, kept, derivative)

    def direct(self, kept: tuple[Powers, ...]) -> Direct:
        xp, upper = self.xp, self.flipped
        a, x = Taylor.line(xp, kept, self.a, 1.0), Taylor.line(xp, kept, self.x, None, 1.0)
        zero = Taylor.line(xp, kept, xp.zeros_like(self.x))
        regular = self.valid & ~self.empty
        by_series = ~upper & (self.a < 1)
        series = sums.series(regular & by_series, a, x, Taylor.line(xp, kept, 0.0))
        total = series * a

        inverse, gap = zero.where(upper, a.inverse()), (x - a).where(upper, a - x)
        far_end = xp.where(upper, self.x, xp.inf)
        distance = gap.value * (gap.value / xp.maximum(self.a, self.x))
        needed = xp.where(
            regular & ~by_series, sums.fraction_terms(xp, self.a, distance, far_end), 0
        )
        end = Taylor.line(xp, kept, xp.astype(upper, self.x.dtype))
        rest = sums.fraction(needed, inverse, a.where(upper, x), end, gap) + 1.0
        divisor = (gap + rest) / (inverse + 1.0)

        factor = (total + 1.0).where(by_series, a / divisor)
        log_factor = xp.where(by_series, xp.log1p(total.value), xp.log(factor.value))
        decay = (-x).exp_of_change() * xp.exp(-self.x)
        # Far out, the hazard is nearly 1. Its slopes come from what it lacks of that.
        hazard = ((rest - a) / x).starting_at(divisor.value / self.x).where(upper, divisor / x)
        hazard = (a * decay / (total + 1.0) / x).where(by_series, hazard)
        at_zero = Taylor(xp, kept, dict.fromkeys(kept, xp.nan)).starting_at(xp.inf)
        at_end = (zero + 1.0).where(self.x == xp.inf, at_zero)
        hazard = at_end.where(self.empty, hazard)
        exponent = self.power.where(by_series, self.exponent)
        return Direct(exponent, self._change(kept), factor, log_factor, hazard, series)

    def other_hazard(self, direct: Direct, quotient: Taylor) -> Taylor:
        xp, kept = self.xp, quotient.kept
        if not any(i for i, _ in kept):
            return quotient
        # The density and the upper tail both vanish with `a`, so the slopes of their quotient
        # cancel. Here that factor is taken out: ``gamma(1 + a) / x**a`` is ``exp(a * rate)``.
        a, x = Taylor.line(xp, kept, self.a, 1.0), Taylor.line(xp, kept, self.x, None, 1.0)
        rate = factors.lgamma1p_over(a) - x.change_of_log().starting_at(xp.log(self.x))
        power = a * rate
        growth = power.composed(
            exprel(power.value), lambda n: _exprel_derivative(power.value, n) / math.factorial(n)
        )
        decay = (-x).exp_of_change() * xp.exp(-self.x)
        hazard = decay / (rate * growth - direct.series.cut(kept)) / x
        return hazard.where(~(self.flipped | self.empty) & (self.a < 0.25), quotient)

    def density(self, kept: tuple[Powers, ...]) -> Taylor:
        xp, a, x = self.xp, self.a, self.x

        def in_point(i: int, k: int) -> Array:
            if not k or i > 1:
                return None
            slope = (1.0 if i else a - 1) / x
            for n in range(1, k):
                slope = slope * -n / x
            return ((a - 1 - x) / x if i == 0 else slope) if k == 1 else slope

        exponent = self.exponent - log_of_product(xp, Wide(xp, x))
        change = self._change(kept) + Taylor.of(xp, kept, in_point)
        shape = change.exp_of_change() * Taylor.line(xp, kept, a, 1.0)
        inside = times_exp(shape, exponent, self.empty)
        return density_at_end(xp, kept, a, 1.0).where(x == 0, inside)

    def outwards(self, density: Array) -> Array:
        return self.xp.where(self.flipped, -density, density)
