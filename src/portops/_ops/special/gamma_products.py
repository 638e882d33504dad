"""The gamma function itself, and the product of them that normalizes a Wishart distribution."""

from __future__ import annotations

import math
from functools import partial, reduce
from operator import add
from typing import Any

from portops._core import Array, Namespace, device_of, elementwise
from portops._ops.special import tables
from portops._ops.special.gamma import wide_lgamma
from portops._ops.special.wide import Wide
from portops._ops.special.wide_functions import log_of_product, wide_exp


@elementwise(accepts="real floating")
def gamma(xp: Namespace, x: Array, /) -> Array:
    """Return the gamma function, which is ``(x - 1)!`` for a positive whole `x`.

    It is ``inf`` at 0 and at ``inf``, ``-inf`` at -0, and NaN at the other poles -1, -2, ... and
    at ``-inf``. It overflows above 171.6, or 35.04 in float32; `lgamma` does not. Its derivative is
    ``gamma(x) * digamma(x)``.

    Parameters
    ----------
    x
        Real numbers of either sign.

    Examples
    --------
    >>> po.gamma(np.array([5.0, 0.5, -0.5]))
    array([24.        ,  1.77245385, -3.5449077 ])
    """
    return _gamma_times(xp, x, None)


def _gamma_times(xp: Namespace, x: Array, factor: Array | None) -> Array:
    log = wide_lgamma(xp, x, log=partial(log_of_product, xp))
    if factor is None:
        size = wide_exp(xp, log)
    else:  # the product may have digits where the function itself has underflowed
        is_tiny = log.high < -60
        lifted = (log + Wide(xp, xp.scalar_like(64.0, x)) * tables.LOG_2).where(is_tiny, log)
        size = wide_exp(xp, lifted) * factor
        size = xp.where(is_tiny, size * 2.0**-64, size)
    below = xp.floor(x)
    signed = xp.where((x < 0) & (xp.floor(0.5 * below) * 2 != below), -size, size)
    at_zero = 1 / x if factor is None else factor / x
    return xp.where(x == 0, at_zero, xp.where((x < 0) & (x == below), xp.nan, signed))


@elementwise(accepts="real floating")
def _gamma_derivative(xp: Namespace, x: Array, order: int, /) -> Array:
    """It is `gamma` times a Bell polynomial in the derivatives of `lgamma`."""
    slopes = [xp.digamma(x), *[xp.polygamma(n, x) for n in range(1, order)]]
    bell: list[Any] = [1.0]
    for n in range(order):
        bell.append(reduce(add, [math.comb(n, k) * bell[n - k] * slopes[k] for k in range(n + 1)]))
    return _gamma_times(xp, x, bell[order])


gamma.defpartials(x=lambda x: _gamma_derivative(x, 1))
_gamma_derivative.defpartials(x=lambda x, order: _gamma_derivative(x, order + 1))


def _sum_of_halves(xp: Namespace, a: Array, d: int, order: int) -> Array:
    """Add up a derivative of `lgamma` at ``a``, ``a - 1 / 2``, ..., for `d` terms."""
    points = a[..., None] - 0.5 * xp.arange(d, dtype=a.dtype, device=device_of(a))
    terms = xp.polygamma(order - 1, points) if order else xp.lgamma(points)
    return xp.where(a > (d - 1) / 2, xp.sum(terms, axis=-1), xp.nan)


@elementwise(accepts="real floating")
def multigammaln(xp: Namespace, a: Array, /, d: int) -> Array:
    """Return the logarithm of the multivariate gamma function.

    That is ``d * (d - 1) / 4 * log(pi)``, plus ``lgamma(a - j / 2)`` for each `j` in ``range(d)``.

    Parameters
    ----------
    a
        The result is NaN unless ``a > (d - 1) / 2``.
    d
        The dimension, 1 or more.

    Examples
    --------
    >>> po.multigammaln(np.array([0.5, 1.5, 3.0]), 2)
    array([       nan, 0.45158271, 1.55019499])
    """
    return _sum_of_halves(xp, a, d, 0) + d * (d - 1) / 4 * math.log(math.pi)


@multigammaln.defcheck
def _(d: Any) -> None:
    if type(d) is not int:
        raise TypeError(f"d must be an int, got {d!r}")
    if d < 1:
        raise ValueError(f"d must be 1 or more, got {d}")


@elementwise(accepts="real floating")
def _multigammaln_derivative(xp: Namespace, a: Array, d: int, order: int, /) -> Array:
    return _sum_of_halves(xp, a, d, order)


multigammaln.defpartials(a=lambda a, d: _multigammaln_derivative(a, d, 1))
_multigammaln_derivative.defpartials(
    a=lambda a, d, order: _multigammaln_derivative(a, d, order + 1)
)
