"""From the one tail that is computed directly to either tail, its logarithm and its derivatives."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from portops._core import Array, Namespace
from portops._ops.special.incomplete.taylor import Powers, Taylor, factorial, raised, up_to
from portops._ops.special.wide import Wide
from portops._ops.special.wide_functions import wide_exp


class TailForm(NamedTuple):
    """Which function of a distribution is meant: the lower or upper tail, or its logarithm."""

    upper: bool
    log: bool


class Direct(NamedTuple):
    """The tail that is computed directly, as ``exp(exponent + change) * factor``."""

    exponent: Wide
    #: What the exponent gains as the parameters move.
    change: Taylor
    factor: Taylor
    #: The logarithm of the factor's value, accurate near 0 where the tail is nearly 1.
    log_factor: Array
    #: The density over the tail.
    hazard: Taylor
    #: What `sums.series` gave.
    series: Taylor


class Tails(ABC):
    """A distribution at a point. The variables of its series are its parameters, then the point."""

    xp: Namespace
    #: Where the tail that is computed directly is the upper one.
    flipped: Array
    #: Where the arguments are allowed; and of those, where the direct tail is exactly 0.
    valid: Array
    empty: Array

    @abstractmethod
    def direct(self, kept: tuple[Powers, ...]) -> Direct:
        """Return the direct tail. Only its hazard varies with the point."""

    @abstractmethod
    def density(self, kept: tuple[Powers, ...]) -> Taylor:
        """Return the density, at the ends of the support too."""

    def needed_for(self, wanted: Sequence[Powers]) -> tuple[Powers, ...]:
        """Return the powers that series must keep to give the `wanted` ones."""
        return up_to(wanted)

    def coefficient(self, series: Taylor, powers: Powers) -> Array:
        """Return a coefficient of one of its series, in the variables that the caller knows."""
        return series[powers]

    def outwards(self, density: Array) -> Array:
        """Return the slope of the direct tail in the last variable, given the density."""
        return density

    def other_hazard(self, direct: Direct, quotient: Taylor) -> Taylor:
        """Return the density over the other tail, given as the `quotient` of their series."""
        return quotient


def times_exp(series: Taylor, exponent: Wide, is_zero: Array) -> Taylor:
    """Return ``series * exp(exponent)``, of which a term may be in range when `exp` is not."""
    xp = series.xp
    root = wide_exp(xp, Wide(xp, 0.5 * exponent.high, 0.5 * exponent.low))
    vanishes = is_zero | (root == 0)
    return series.map(lambda x: xp.where(vanishes, 0.0, root * x * root))


def density_at_end(
    xp: Namespace, kept: tuple[Powers, ...], power: Array, at_one: Array | float
) -> Taylor:
    """Return the series of a density that goes as ``at_one * x**(power - 1)``, where `x` is 0.

    A derivative that is not 0 there is mostly infinite, and is given as NaN.
    """
    unknown, zero = xp.scalar_like(xp.nan, power), xp.scalar_like(0, power)
    terms = {k: xp.where(power > 1 + k[-1], zero, unknown) for k in kept}
    limit = xp.where(power == 1, at_one, xp.where(power < 1, xp.inf, zero))
    return Taylor(xp, kept, terms).starting_at(limit)


def derivatives(tails: Tails, form: TailForm, wanted: Sequence[Powers]) -> list[Array]:
    """Return derivatives of a tail or of its logarithm. Powers that are all 0 ask for its value."""
    xp = tails.xp
    # A derivative in the point is one of a lower order of the density, which needs no sum.
    # `level` are the powers with no derivative in the point; `sloped` the others, lowered by one.
    level = [k for k in wanted if not k[-1]]
    sloped = [raised(k, -1, -1) for k in wanted if k[-1]]
    is_direct = tails.flipped if form.upper else ~tails.flipped
    density = tails.density(tails.needed_for(sloped)) if sloped else None
    values: Taylor | None
    if form.log:
        values, slopes = _logarithms(tails, is_direct, level, sloped, density)
    else:
        values, slopes = _plain(tails, is_direct, level) if level else None, density

    def derivative(powers: Powers) -> Array:
        series, lower = (slopes, raised(powers, -1, -1)) if powers[-1] else (values, powers)
        assert series is not None
        scale = factorial(lower) * (-1 if powers[-1] and form.upper else 1)
        found = tails.coefficient(series, lower)
        return xp.where(tails.valid, found if scale == 1 else found * scale, xp.nan)

    return list(map(derivative, wanted))


def _both(tails: Tails, direct: Direct, kept: tuple[Powers, ...]) -> tuple[Taylor, Taylor, Array]:
    """Return the direct tail, the other one, and the logarithm of the first."""
    xp = tails.xp
    shape = direct.change.cut(kept).exp_of_change() * direct.factor.cut(kept)
    tail = times_exp(shape, direct.exponent, tails.empty)
    logarithm = xp.where(tails.empty, -math.inf, (direct.exponent + direct.log_factor).rounded())
    is_large = tail.value > 0.5
    rest = xp.where(is_large, 0 - xp.expm1(logarithm), 1 - tail.value)
    tail = tail.starting_at(xp.where(is_large, 1 - rest, tail.value))  # which never exceeds 1
    return tail, tail.map(lambda x: 0 - x).starting_at(rest), logarithm


def _in_parameters(kept: tuple[Powers, ...]) -> tuple[Powers, ...]:
    return tuple(k for k in kept if not k[-1])


def _plain(tails: Tails, is_direct: Array, level: list[Powers]) -> Taylor:
    """Return the series of the wanted tail in the parameters."""
    kept = tails.needed_for(level)
    tail, other, _ = _both(tails, tails.direct(kept), kept)
    return tail.where(is_direct, other)


def _logarithms(
    tails: Tails,
    is_direct: Array,
    level: list[Powers],
    sloped: list[Powers],
    density: Taylor | None,
) -> tuple[Taylor, Taylor | None]:
    """Return the series of the logarithm in the parameters, and that of the hazard."""
    xp, kept = tails.xp, tails.needed_for([*level, *sloped])
    direct, flat = tails.direct(kept), _in_parameters(kept)
    tail, other, logarithm = _both(tails, direct, flat)
    own = direct.change.cut(flat) + direct.factor.cut(flat).change_of_log()
    # Where the tail is 0, its logarithm stays at -inf as the parameters move.
    own = own.map(lambda x: xp.where(tails.empty, xp.zeros_like(logarithm), x))
    of_other = xp.where(tail.value > 0.5, xp.log(other.value), xp.log1p(0 - tail.value))
    values = own.starting_at(logarithm).where(
        is_direct, other.change_of_log().starting_at(of_other)
    )
    if density is None:
        return values, None
    other = other.cut(density.kept)
    for k in density.kept:
        if k[-1]:
            other.terms[k] = tails.outwards(density[raised(k, -1, -1)]) * (-1 / k[-1])
    return values, direct.hazard.cut(density.kept).where(
        is_direct, tails.other_hazard(direct, density / other)
    )
