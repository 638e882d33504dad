"""The tails of the chi-square, F and t distributions, which `xp.special` offers for p-values."""

from __future__ import annotations

from portops._core import Array, Namespace, op
from portops._primitives.tools.formats import float_format

_composite = op(accepts="real floating", composite=True, lift_scalars=True)


@_composite
def _chdtr(xp: Namespace, df: Array, x: Array, /) -> Array:
    return xp.gammainc(0.5 * df, 0.5 * x)


@_composite
def _chdtrc(xp: Namespace, df: Array, x: Array, /) -> Array:
    return xp.gammaincc(0.5 * df, 0.5 * x)


def _beta_below(xp: Namespace, a: Array, b: Array, part: Array, rest: Array) -> Array:
    """Return ``betainc(a, b, part / (part + rest))``, without rounding a point that is near 1."""
    mirrored = part > rest
    ratio = xp.where(mirrored, rest, part) / xp.where(mirrored, part, rest)
    given = xp.where(mirrored, b, a), xp.where(mirrored, a, b), ratio / (1 + ratio)
    return xp.where(mirrored, xp._betaincc(*given), xp.betainc(*given))


def _f_tail(xp: Namespace, dfn: Array, dfd: Array, x: Array, *, upper: bool) -> Array:
    a, b, scaled = 0.5 * dfn, 0.5 * dfd, dfn * x
    tail = _beta_below(xp, b, a, dfd, scaled) if upper else _beta_below(xp, a, b, scaled, dfd)
    tail = xp.where(xp.isfinite(a + b), tail, xp.nan)
    tail = xp.where(x == xp.inf, 0.0 if upper else 1.0, tail)
    return xp.where((dfn > 0) & (dfd > 0) & (x >= 0), tail, xp.nan)


@_composite
def _fdtr(xp: Namespace, dfn: Array, dfd: Array, x: Array, /) -> Array:
    return _f_tail(xp, dfn, dfd, x, upper=False)


@_composite
def _fdtrc(xp: Namespace, dfn: Array, dfd: Array, x: Array, /) -> Array:
    return _f_tail(xp, dfn, dfd, x, upper=True)


@_composite
def _stdtr(xp: Namespace, df: Array, t: Array, /) -> Array:
    half, square = xp.scalar_like(0.5, t), t * t
    log_beta, ratio = xp.betaln(0.5 * df, half), square / df
    tail = 0.5 * _beta_below(xp, 0.5 * df, half, df, square)
    # Where the point of the beta function would underflow, the tail is its first term.
    power = xp.exp(df * (0.5 * xp.log(df) - xp.log(xp.abs(t))) - log_beta) / df
    tail = xp.where(ratio > 2.0 ** (-4 - float_format(xp, t)[1]), power, tail)
    # At 0 the beta function is infinitely steep and the square is flat, so a series gives slopes.
    total = 1.0
    for n in range(9, -1, -1):
        total = 1 - total * ratio * (0.5 * df + (n + 0.5)) * ((n + 0.5) / (n + 1.5) / (n + 1))
    central = 0.5 + t * total * xp.exp(-log_beta) / xp.sqrt(df)
    result = xp.where(square + ratio < 0.01, central, xp.where(t < 0, tail, 1 - tail))
    return xp.where(df == xp.inf, xp.ndtr(t), xp.where(df > 0, result, xp.nan))
