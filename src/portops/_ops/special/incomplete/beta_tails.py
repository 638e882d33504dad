"""The tails of the beta distribution."""

from __future__ import annotations

from collections.abc import Sequence

from portops._core import Array, Namespace
from portops._ops.special.incomplete import factors, sums
from portops._ops.special.incomplete.tails import Direct, Tails, density_at_end, times_exp
from portops._ops.special.incomplete.taylor import Powers, Taylor, up_to
from portops._ops.special.wide import Wide
from portops._ops.special.wide_functions import log_of_product


class BetaTails(Tails):
    """The tails on either side of a point.

    An upper tail is the lower one of the mirrored distribution. So the direct tail is always the
    lower one, of the parameters `p` and `q` at ``x = 1 - y``, and series are in those variables.
    """

    def __init__(self, xp: Namespace, a: Array, b: Array, point: Array) -> None:
        self.xp = xp
        self.valid = (a >= 0) & (b >= 0) & (point >= 0) & (point <= 1)
        self.valid = self.valid & (a + b > 0) & (xp.isfinite(a) | xp.isfinite(b))
        reach, given, rest = sums.series_reach(xp, a), Wide(xp, point) + 0.0, Wide(xp, -point) + 1.0
        beyond = point * xp.maximum(b, reach) > rest.high * xp.maximum(a, reach)
        self.flipped = flipped = beyond | (point == 1)
        self.p, self.q = p, q = xp.where(flipped, b, a), xp.where(flipped, a, b)
        self.x, self.y = x, y = rest.where(flipped, given), given.where(flipped, rest)
        self.empty = (x.high == 0) | (p == xp.inf)
        self.gap = (y * p - x * q).rounded()

        total = Wide(xp, p) + q
        (base, linear, small), of_p, of_q = (factors.anchored(xp, n) for n in (total.high, p, q))
        above_one = total.high >= 1
        whole = total.where(above_one, Wide(xp, base))
        self.log_x = log_of_product(xp, x, whole / of_p[0])
        self.log_y = log_of_product(xp, y, whole / of_q[0])
        excess = Wide(xp, of_p[1]) + of_q[1] - total.where(above_one, Wide(xp, linear))
        #: The logarithm of ``x**p * y**q * gamma(1 + p + q) / gamma(1 + p) / gamma(1 + q)``.
        self.exponent = (self.log_x * p + self.log_y * q + excess).normalized()
        self.exponent += small - of_p[2] - of_q[2]

    def needed_for(self, wanted: Sequence[Powers]) -> tuple[Powers, ...]:
        return up_to([*wanted, *[(j, i, k) for i, j, k in wanted]])

    def coefficient(self, series: Taylor, powers: Powers) -> Array:
        i, j, k = powers
        if i == j and k % 2 == 0:
            return series[powers]
        mirrored = series[j, i, k]
        return self.xp.where(self.flipped, -mirrored if k % 2 else mirrored, series[powers])

    def _log(self, x: Wide) -> Array:
        return self.xp.log(x.high) + x.low / x.high

    def _change(self, kept: tuple[Powers, ...], log_y: Array) -> Taylor:
        """Return how the exponent varies with the parameters."""
        xp, p, q = self.xp, self.p, self.q

        def derivative(i: int, j: int, k: int) -> Array:
            if k:
                return None
            if i and j:
                return xp.polygamma(i + j - 1, p + q + 1)
            own, other = (p, q) if i else (q, p)
            if i + j > 1:
                return -xp._polygamma_gap(own + 1, other, i + j - 1)
            if i:
                return factors.digamma_rise(xp, p, q, self._log(self.x), self.gap, self.y.high)
            gap = xp.where(p < 1, xp.nan, -self.gap)  # the series leaves out the power of y
            return factors.digamma_rise(xp, q, p, log_y, gap, self.x.high)

        return Taylor.of(xp, kept, derivative)

    def _variables(self, kept: tuple[Powers, ...]) -> tuple[Taylor, Taylor, Taylor, Taylor]:
        xp = self.xp
        return (
            Taylor.line(xp, kept, self.p, 1.0),
            Taylor.line(xp, kept, self.q, None, 1.0),
            Taylor.line(xp, kept, self.x.high, None, None, 1.0),
            Taylor.line(xp, kept, self.y.high, None, None, -1.0),
        )

    def _share(self, p: Taylor, q: Taylor) -> Taylor:
        """Return ``q / (p + q)``. The slopes of the smaller share do not cancel."""
        share = q / (p + q)
        return (-(p / (p + q))).starting_at(share.value).where(p.value < q.value, share)

    def direct(self, kept: tuple[Powers, ...]) -> Direct:
        xp, (p, q, x, y) = self.xp, self._variables(kept)
        regular, by_series, product = self.valid & ~self.empty, self.p < 1, q * x
        series = sums.series(regular & by_series, p, product, x)
        total = series * p

        size, gap = self.p + self.q, (p * y - product).starting_at(self.gap)
        spread = xp.maximum(self.p * y.value, product.value)
        smaller, distance = self.p * (self.q / size), self.gap * (self.gap / spread)
        needed = sums.fraction_terms(xp, smaller, distance, size * y.value)
        inverse = p.inverse()
        rest = sums.fraction(xp.where(regular & ~by_series, needed, 0), inverse, product, x, gap)
        divisor = (gap + rest + 1.0) / (inverse + 1.0)

        factor = self._share(p, q) * (total + 1.0).where(by_series, p / divisor)
        log_share = xp.where(self.p < self.q, -xp.log1p(self.p / self.q), xp.log(self.q / size))
        log_factor = xp.where(by_series, log_share + xp.log1p(total.value), xp.log(factor.value))
        rising = factors.log_rising(xp, self.q, self.p, x.value) - factors.lgamma1p(xp, self.p)
        exponent = Wide(xp, rising).where(by_series & (rising > -2), self._without_y(by_series))
        log_y = self._log(self.y)
        change = self._change(kept, xp.where(by_series, 0.0, log_y))

        # Far out, the hazard is nearly ``p / x - q / y``, whose slopes do not cancel.
        hazard = (p / x - q / y + (rest + 1.0) / x / y) / (inverse + 1.0)
        hazard = hazard.starting_at(divisor.value / (x.value * y.value))
        decay = (q - 1.0) * y.change_of_log().starting_at(log_y)
        near_end = p * decay.exp_of_change() * xp.exp(decay.value) / (total + 1.0) / x
        at_end = Taylor(xp, kept, dict.fromkeys(kept, xp.nan)).starting_at(xp.inf)
        hazard = at_end.where(self.empty, near_end.where(by_series, hazard))
        return Direct(exponent, change, factor, log_factor, hazard, series)

    def _without_y(self, condition: Array) -> Wide:
        """Return the exponent, less ``q * log(y)`` where `condition` holds."""
        return self.exponent - self.xp.where(condition, self.q * self._log(self.y), 0.0)

    def density(self, kept: tuple[Powers, ...]) -> Taylor:
        xp, (p, q, x, y) = self.xp, self._variables(kept)

        def in_point(i: int, j: int, k: int) -> Array:
            if not k or i + j > 1:
                return None
            if (i, j, k) == (0, 0, 1):
                return ((self.y * self.p - self.y) - (self.x * self.q - self.x)).rounded() / (
                    x.value * y.value
                )
            left, right = (
                (1.0 if i else self.p - 1) / x.value,
                (-1.0 if j else 1 - self.q) / y.value,
            )
            for n in range(1, k):
                left, right = left * -n / x.value, right * n / y.value
            return left if i else right if j else left + right

        exponent = self.exponent - log_of_product(xp, self.x, self.y)
        change = self._change(kept, self._log(self.y)) + Taylor.of(xp, kept, in_point)
        smaller = (p * self._share(p, q)).where(self.p < self.q, q * self._share(q, p))
        shape = change.exp_of_change() * smaller
        inside = times_exp(shape, exponent, self.empty)
        return density_at_end(xp, kept, self.p, self.q).where(x.value == 0, inside)
