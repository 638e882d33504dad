"""Student's t distribution."""

from __future__ import annotations

import math

from portops._core import Array, Namespace
from portops._ops.stats.continuous import norm
from portops._ops.stats.family import Continuous
from portops._primitives.tools.formats import by_precision, float_format


def _log_density(xp: Namespace, z: Array, df: Array) -> Array:
    ratio = z / xp.sqrt(df)
    is_far = xp.abs(ratio) > 1 / float_format(xp, z)[0]  # where its square might overflow
    growth = xp.where(is_far, 2 * xp.log(xp.abs(z)) - xp.log(df), xp.log1p(ratio * ratio))
    return -xp.betaln(df / 2, 0.5) - 0.5 * xp.log(df) - (df + 1) / 2 * growth


def _log_tail(xp: Namespace, z: Array, df: Array) -> Array:
    """Return the log of the probability beyond `z`, on its own side of 0."""
    square = z * z
    near, far = square / (df + square), df / (df + square)
    # These add up to 1, so only the smaller has all its digits. The other gets a cheap point.
    is_near = square < df
    inner = xp._log_betaincc(0.5, df / 2, xp.where(is_near, near, 0.0))
    both = xp.where(is_near, inner, xp._log_betainc(df / 2, 0.5, xp.where(is_near, 0.0, far)))
    leading = _log_density(xp, z, df) + xp.log(xp.abs(z)) - xp.log(df)
    return xp.where(far < float_format(xp, z)[0], leading, both - math.log(2))


def _central(xp: Namespace, z: Array, df: Array) -> tuple[Array, Array]:
    """Return whether `z` is near 0, and a series for ``cdf - 1 / 2`` there.

    The tail is a function of ``z**2``, through which the derivatives at 0 would be lost.
    """
    near, series = z * z / (df + z * z), 1.0
    for term in range(by_precision(xp, z, 7, 14), 0, -1):
        series = 1 + series * near * ((df + (2 * term - 1)) / (2 * term + 1))
    return (df + 1) * near < 1 / 16, z * xp.exp(_log_density(xp, z, df)) * series


class Student(Continuous):
    """Student's t distribution: ``t.logpdf(x, df, loc=0, scale=1)``.

    The density of ``z = (x - loc) / scale`` is proportional to
    ``(1 + z**2 / df)**(-(df + 1) / 2)``. Probabilities have the range and the accuracy of
    `portops.betainc`.

    Parameters
    ----------
    df
        The degrees of freedom, above 0. At ``inf`` the distribution is normal.
    loc, scale
        The median, and the factor that stretches the distribution about it.

    Examples
    --------
    >>> po.stats.t.pdf(0, df=1) * np.pi
    np.float64(1.0)
    """

    name, _names, _support = "t", ("x", "df"), (-math.inf, math.inf)

    def _logpdf(self, xp: Namespace, z: Array, df: Array) -> Array:
        return xp.where(df == math.inf, norm._logpdf(xp, z), _log_density(xp, z, df))

    def _cdf(self, xp: Namespace, z: Array, df: Array) -> Array:
        return xp._stdtr(df, z)

    def _sf(self, xp: Namespace, z: Array, df: Array) -> Array:
        return self._cdf(xp, -z, df)

    def _logcdf(self, xp: Namespace, z: Array, df: Array) -> Array:
        tail, (is_central, excess) = _log_tail(xp, z, df), _central(xp, z, df)
        sides = xp.where(z < 0, tail, xp.log1mexp(tail))
        finite = xp.where(is_central, xp.log(0.5 + excess), sides)
        return xp.where(df == math.inf, xp.log_ndtr(z), finite)

    def _logsf(self, xp: Namespace, z: Array, df: Array) -> Array:
        return self._logcdf(xp, -z, df)


t = Student()
