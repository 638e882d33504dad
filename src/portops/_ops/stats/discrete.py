"""Distributions of counts."""

from __future__ import annotations

import math

from portops._core import Array, Namespace
from portops._ops.stats.densities import log_choices
from portops._ops.stats.family import Discrete


def _at_certainty(xp: Namespace, hits: Array, misses: Array, p: Array) -> Array:
    """Return a binomial probability for `p` of 0 or 1, where a logarithm would lose its slope."""
    choices = xp.where((hits == 0) | (misses == 0), 1.0, xp.exp(log_choices(xp, hits, misses)))
    return xp.chain(xp.pow(p, hits) * xp.pow(1 - p, misses), choices)


class Poisson(Discrete):
    """The Poisson distribution: ``poisson.logpmf(k, mu, loc=0)``.

    The probability of `k` is ``mu**k * exp(-mu) / k!``. Cumulative probabilities have the range and
    the accuracy of `portops.gammainc`.

    Parameters
    ----------
    mu
        The mean count, 0 or more.
    loc
        A number that is added to the count.

    Examples
    --------
    >>> po.stats.poisson.logpmf([0, 1, 1.5], mu=1)
    array([ -1.,  -1., -inf])
    """

    name, _names = "poisson", ("k", "mu")

    def _is_valid(self, xp: Namespace, *shapes: Array) -> list[Array]:
        return [shapes[0] >= 0]

    def _logpmf(self, xp: Namespace, k: Array, mu: Array) -> Array:
        return xp._gamma_logpdf(mu, k + 1)

    def _pmf(self, xp: Namespace, k: Array, mu: Array) -> Array:
        at_zero = xp.pow(mu, k) * xp.exp(-mu - xp.lgamma(k + 1))  # a logarithm would lose its slope
        return xp.where(mu == 0, at_zero, xp.exp(self._logpmf(xp, k, mu)))

    def _cdf(self, xp: Namespace, k: Array, mu: Array) -> Array:
        return xp.gammaincc(k + 1, mu)

    def _sf(self, xp: Namespace, k: Array, mu: Array) -> Array:
        return xp.gammainc(k + 1, mu)

    def _logcdf(self, xp: Namespace, k: Array, mu: Array) -> Array:
        return xp.log_gammaincc(k + 1, mu)

    def _logsf(self, xp: Namespace, k: Array, mu: Array) -> Array:
        return xp.log_gammainc(k + 1, mu)


class Binomial(Discrete):
    """The binomial distribution: ``binom.logpmf(k, n, p, loc=0)``.

    The probability of `k` is ``choose(n, k) * p**k * (1 - p)**(n - k)``. Cumulative probabilities
    have the range and the accuracy of `portops.betainc`.

    Parameters
    ----------
    n
        The number of trials: a whole number, 0 or more.
    p
        The chance of success in each, from 0 to 1.
    loc
        A number that is added to the count.

    Examples
    --------
    >>> po.stats.binom.pmf([0, 1, 3], 2, 0.5)
    array([0.25, 0.5 , 0.  ])
    """

    name, _names = "binom", ("k", "n", "p")

    def _is_valid(self, xp: Namespace, *shapes: Array) -> list[Array]:
        n, p = shapes
        return [n >= 0, n == xp.floor(n), p >= 0, p <= 1]

    def _outside(self, xp: Namespace, z: Array, *shapes: Array) -> tuple[Array, Array]:
        return z < 0, z >= shapes[0]

    def _is_impossible(self, xp: Namespace, k: Array, *shapes: Array) -> Array:
        return super()._is_impossible(xp, k) | (k > shapes[0])

    def _logpmf(self, xp: Namespace, k: Array, n: Array, p: Array) -> Array:
        return xp._binomial_logpmf(k, n - k, p)

    def _pmf(self, xp: Namespace, k: Array, n: Array, p: Array) -> Array:
        usual = xp.exp(self._logpmf(xp, k, n, p))
        return xp.where((p == 0) | (p == 1), _at_certainty(xp, k, n - k, p), usual)

    def _cdf(self, xp: Namespace, k: Array, n: Array, p: Array) -> Array:
        return xp._betaincc(k + 1, n - k, p)

    def _sf(self, xp: Namespace, k: Array, n: Array, p: Array) -> Array:
        return xp.betainc(k + 1, n - k, p)

    def _logcdf(self, xp: Namespace, k: Array, n: Array, p: Array) -> Array:
        return xp._log_betaincc(k + 1, n - k, p)

    def _logsf(self, xp: Namespace, k: Array, n: Array, p: Array) -> Array:
        return xp._log_betainc(k + 1, n - k, p)


class NegativeBinomial(Discrete):
    """The negative binomial distribution: ``nbinom.logpmf(k, n, p, loc=0)``.

    The probability of `k` failures before success number `n` is
    ``choose(k + n - 1, k) * p**n * (1 - p)**k``. Cumulative probabilities have the range and the
    accuracy of `portops.betainc`.

    Parameters
    ----------
    n
        The number of successes, above 0. It need not be whole.
    p
        The chance of success in each trial, with ``0 < p <= 1``.
    loc
        A number that is added to the count.

    Examples
    --------
    >>> po.stats.nbinom.pmf([0, 1, 2], 1, 0.5)
    array([0.5  , 0.25 , 0.125])
    """

    name, _names = "nbinom", ("k", "n", "p")

    def _is_valid(self, xp: Namespace, *shapes: Array) -> list[Array]:
        n, p = shapes
        return [n > 0, n < math.inf, p > 0, p <= 1]

    def _logpmf(self, xp: Namespace, k: Array, n: Array, p: Array) -> Array:
        # Of all orders of the trials, a share ``n / (n + k)`` ends in a success.
        return xp._binomial_logpmf(n, k, p) - xp.log1p(k / n)

    def _pmf(self, xp: Namespace, k: Array, n: Array, p: Array) -> Array:
        at_one = _at_certainty(xp, n, k, p) * (n / (n + k))
        return xp.where(p == 1, at_one, xp.exp(self._logpmf(xp, k, n, p)))

    def _cdf(self, xp: Namespace, k: Array, n: Array, p: Array) -> Array:
        return xp.betainc(n, k + 1, p)

    def _sf(self, xp: Namespace, k: Array, n: Array, p: Array) -> Array:
        return xp._betaincc(n, k + 1, p)

    def _logcdf(self, xp: Namespace, k: Array, n: Array, p: Array) -> Array:
        return xp._log_betainc(n, k + 1, p)

    def _logsf(self, xp: Namespace, k: Array, n: Array, p: Array) -> Array:
        return xp._log_betaincc(n, k + 1, p)


poisson, binom, nbinom = Poisson(), Binomial(), NegativeBinomial()
