"""Continuous distributions of one number."""

from __future__ import annotations

import math

from portops._core import Array, Namespace
from portops._ops.stats.densities import LOG_ROOT_2PI
from portops._ops.stats.family import Continuous
from portops._primitives.tools.formats import float_format


class Normal(Continuous):
    """The normal distribution: ``norm.logpdf(x, loc=0, scale=1)``.

    The density of ``z = (x - loc) / scale`` is ``exp(-z**2 / 2) / sqrt(2 * pi)``.

    Parameters
    ----------
    loc, scale
        The mean and the standard deviation.

    Examples
    --------
    >>> po.stats.norm.logsf([0, 100])
    array([-6.93147181e-01, -5.00552421e+03])
    """

    name, _names, _support = "norm", ("x",), (-math.inf, math.inf)

    def _logpdf(self, xp: Namespace, z: Array) -> Array:
        return -0.5 * z * z - LOG_ROOT_2PI

    def _cdf(self, xp: Namespace, z: Array) -> Array:
        return xp.ndtr(z)

    def _sf(self, xp: Namespace, z: Array) -> Array:
        return xp.ndtr(-z)

    def _logcdf(self, xp: Namespace, z: Array) -> Array:
        return xp.log_ndtr(z)

    def _logsf(self, xp: Namespace, z: Array) -> Array:
        return xp.log_ndtr(-z)


class LogNormal(Continuous):
    """The log-normal distribution: ``lognorm.logpdf(x, s, loc=0, scale=1)``.

    ``log(x - loc)`` is normal.

    Parameters
    ----------
    s
        The standard deviation of that logarithm, above 0.
    loc
        Where the support starts.
    scale
        The median of ``x - loc``. The mean of the logarithm is ``log(scale)``.

    Examples
    --------
    >>> po.stats.lognorm.cdf([0, 2], 0.5, scale=2)
    array([0. , 0.5])
    """

    name, _names = "lognorm", ("x", "s")

    def _outside(self, xp: Namespace, z: Array, *shapes: Array) -> tuple[Array, Array]:
        return z <= 0, z == math.inf

    def _logpdf(self, xp: Namespace, z: Array, s: Array) -> Array:
        log = xp.log(z)
        return norm._logpdf(xp, log / s) - log - xp.log(s)

    def _cdf(self, xp: Namespace, z: Array, s: Array) -> Array:
        return xp.ndtr(xp.log(z) / s)

    def _sf(self, xp: Namespace, z: Array, s: Array) -> Array:
        return xp.ndtr(-xp.log(z) / s)

    def _logcdf(self, xp: Namespace, z: Array, s: Array) -> Array:
        return xp.log_ndtr(xp.log(z) / s)

    def _logsf(self, xp: Namespace, z: Array, s: Array) -> Array:
        return xp.log_ndtr(-xp.log(z) / s)


class Exponential(Continuous):
    """The exponential distribution: ``expon.logpdf(x, loc=0, scale=1)``.

    The density of ``z = (x - loc) / scale`` is ``exp(-z)``, from 0 on.

    Parameters
    ----------
    loc
        Where the support starts.
    scale
        The mean of ``x - loc``, which is 1 over the rate.

    Examples
    --------
    >>> po.stats.expon.logpdf([-1, 0, 3])
    array([-inf,   0.,  -3.])
    """

    name, _names = "expon", ("x",)

    def _logpdf(self, xp: Namespace, z: Array) -> Array:
        return 0.0 - z

    def _cdf(self, xp: Namespace, z: Array) -> Array:
        return -xp.expm1(-z)

    def _sf(self, xp: Namespace, z: Array) -> Array:
        return xp.exp(-z)

    def _logcdf(self, xp: Namespace, z: Array) -> Array:
        return xp.log1mexp(-z)

    _logsf = _logpdf


class Weibull(Continuous):
    """The Weibull distribution: ``weibull_min.logpdf(x, c, loc=0, scale=1)``.

    The survival function of ``z = (x - loc) / scale`` is ``exp(-z**c)``, from 0 on.

    Parameters
    ----------
    c
        The shape, above 0. The hazard falls with time if it is below 1, and rises if it is above.
    loc, scale
        Where the support starts, and how far beyond that the survival function is ``1 / e``.

    Examples
    --------
    >>> po.stats.weibull_min.logsf([1, 100], c=2)
    array([-1.e+00, -1.e+04])
    """

    name, _names = "weibull_min", ("x", "c")

    def _logpdf(self, xp: Namespace, z: Array, c: Array) -> Array:
        return xp.log(c) + xp.xlogy(c - 1, z) - xp.pow(z, c)

    def _cdf(self, xp: Namespace, z: Array, c: Array) -> Array:
        return -xp.expm1(-xp.pow(z, c))

    def _sf(self, xp: Namespace, z: Array, c: Array) -> Array:
        return xp.exp(-xp.pow(z, c))

    def _logcdf(self, xp: Namespace, z: Array, c: Array) -> Array:
        power = xp.pow(z, c)  # which may underflow where its logarithm is modest
        series = c * xp.log(z) - power * (0.5 - power / 24)
        return xp.where(power < float_format(xp, z)[0] ** 0.25, series, xp.log1mexp(-power))

    def _logsf(self, xp: Namespace, z: Array, c: Array) -> Array:
        return 0.0 - xp.pow(z, c)


class Gamma(Continuous):
    """The gamma distribution: ``gamma.logpdf(x, a, loc=0, scale=1)``.

    The density of ``z = (x - loc) / scale`` is ``z**(a - 1) * exp(-z) / gamma(a)``, from 0 on.
    Probabilities have the range and the accuracy of `portops.gammainc`.

    Parameters
    ----------
    a
        The shape, above 0.
    loc, scale
        Where the support starts, and 1 over the rate. The mean is ``loc + a * scale``.

    Examples
    --------
    >>> po.stats.gamma.logpdf([0, 1], 2)
    array([-inf,  -1.])
    """

    name, _names = "gamma", ("x", "a")

    def _logpdf(self, xp: Namespace, z: Array, a: Array) -> Array:
        return xp._gamma_logpdf(z, a)

    def _cdf(self, xp: Namespace, z: Array, a: Array) -> Array:
        return xp.gammainc(a, z)

    def _sf(self, xp: Namespace, z: Array, a: Array) -> Array:
        return xp.gammaincc(a, z)

    def _logcdf(self, xp: Namespace, z: Array, a: Array) -> Array:
        return xp.log_gammainc(a, z)

    def _logsf(self, xp: Namespace, z: Array, a: Array) -> Array:
        return xp.log_gammaincc(a, z)


class ChiSquared(Continuous):
    """The chi-squared distribution: ``chi2.logpdf(x, df, loc=0, scale=1)``.

    It is `gamma` with ``a = df / 2`` and twice the scale.

    Parameters
    ----------
    df
        The degrees of freedom, above 0. They need not be whole.
    loc, scale
        Where the support starts, and the factor that stretches it.

    Examples
    --------
    >>> po.stats.chi2.pdf(0, df=2)
    array(0.5)
    """

    name, _names = "chi2", ("x", "df")

    def _logpdf(self, xp: Namespace, z: Array, df: Array) -> Array:
        return xp._gamma_logpdf(z / 2, df / 2) - math.log(2)

    def _probability(self, xp: Namespace, method: str, z: Array, *shapes: Array) -> Array:
        return gamma._probability(xp, method, z / 2, shapes[0] / 2)


class Beta(Continuous):
    """The beta distribution: ``beta.logpdf(x, a, b, loc=0, scale=1)``.

    The density of ``z = (x - loc) / scale`` is ``z**(a - 1) * (1 - z)**(b - 1) / beta(a, b)``, from
    0 to 1. Probabilities have the range and the accuracy of `portops.betainc`.

    Parameters
    ----------
    a, b
        The shapes, above 0. The mean of `z` is ``a / (a + b)``.
    loc, scale
        Where the support starts, and its length.

    Examples
    --------
    >>> po.stats.beta.pdf([0.5, 2], 2, 2)
    array([1.5, 0. ])
    """

    name, _names, _support = "beta", ("x", "a", "b"), (0.0, 1.0)

    def _logpdf(self, xp: Namespace, z: Array, a: Array, b: Array) -> Array:
        return xp._beta_logpdf(z, a, b)

    def _cdf(self, xp: Namespace, z: Array, a: Array, b: Array) -> Array:
        return xp.betainc(a, b, z)

    def _sf(self, xp: Namespace, z: Array, a: Array, b: Array) -> Array:
        return xp._betaincc(a, b, z)

    def _logcdf(self, xp: Namespace, z: Array, a: Array, b: Array) -> Array:
        return xp._log_betainc(a, b, z)

    def _logsf(self, xp: Namespace, z: Array, a: Array, b: Array) -> Array:
        return xp._log_betaincc(a, b, z)


norm, lognorm, expon, weibull_min = Normal(), LogNormal(), Exponential(), Weibull()
gamma, chi2, beta = Gamma(), ChiSquared(), Beta()
