"""Incomplete gamma and beta functions: the regularized ones and their logarithms, as ops."""

from __future__ import annotations

from collections.abc import Callable

from portops._core import Array, Namespace
from portops._core.define import MakesElementwise
from portops._ops.special.incomplete.beta_tails import BetaTails
from portops._ops.special.incomplete.gamma_tails import GammaTails
from portops._ops.special.incomplete.rules import with_derivatives
from portops._ops.special.incomplete.tails import TailForm, Tails, derivatives
from portops._ops.special.incomplete.taylor import Powers
from portops._primitives.tools.precision import widest

_LOWER, _UPPER = TailForm(upper=False, log=False), TailForm(upper=True, log=False)
_LOG_LOWER, _LOG_UPPER = TailForm(upper=False, log=True), TailForm(upper=True, log=True)


def _derivatives(
    xp: Namespace,
    tails: Callable[..., Tails],
    form: TailForm,
    orders: tuple[Powers, ...],
    *arrays: Array,
) -> tuple[Array, ...]:
    # From the second on, a derivative may be a small difference of products of lower ones.
    given = widest(xp, *arrays) if max(map(sum, orders)) > 1 else arrays
    found = derivatives(tails(xp, *given), form, orders)
    return tuple(xp.astype(each, arrays[0].dtype, copy=False) for each in found)


@with_derivatives(lambda a, x, form, orders: ("_gammainc_derivatives", form, orders))
def _gammainc_derivatives(
    xp: Namespace, a: Array, x: Array, form: TailForm, orders: tuple[Powers, ...], /
) -> tuple[Array, ...]:
    return _derivatives(xp, GammaTails, form, orders, a, x)


@with_derivatives(lambda a, b, x, form, orders: ("_betainc_derivatives", form, orders))
def _betainc_derivatives(
    xp: Namespace, a: Array, b: Array, x: Array, form: TailForm, orders: tuple[Powers, ...], /
) -> tuple[Array, ...]:
    return _derivatives(xp, BetaTails, form, orders, a, b, x)


def _of_gamma(form: TailForm) -> MakesElementwise:
    return with_derivatives(lambda a, x: ("_gammainc_derivatives", form, None))


def _of_beta(form: TailForm) -> MakesElementwise:
    return with_derivatives(lambda a, b, x: ("_betainc_derivatives", form, None))


@_of_gamma(_LOWER)
def gammainc(xp: Namespace, a: Array, x: Array, /) -> Array:
    """Return the integral of ``t**(a - 1) * exp(-t) / gamma(a)`` from 0 to `x`.

    This is the regularized lower incomplete gamma function: the chance that a gamma variable
    of shape `a` is below `x`. It is differentiable in both arguments, to any order.

    For `a` from 1e-3 to 1e4 and any `x`, the relative error is below 1e-12, and 1e-10 in first
    and second derivatives away from their zeros; in float32, below 1e-5 and 1e-4. Beyond that it
    is right, or NaN where `x` is close to an `a` above 1e9 (on a GPU, above 1e4). A second
    derivative that overflows may be NaN.

    Parameters
    ----------
    a, x
        The shape and the point. The result is NaN if either is negative, or if both are 0 or
        both ``inf``. At ``x = 0`` the slope in `x` is its limit; a higher derivative there is NaN
        unless it is 0 for all nearby `a`.

    Examples
    --------
    >>> po.gammainc(np.array([1.0, 2.5]), 2.0)
    array([0.86466472, 0.45058405])
    >>> po.grad(po.gammainc)(1.0, 2.0).round(6)
    np.float64(-0.220825)
    """
    return derivatives(GammaTails(xp, a, x), _LOWER, [(0, 0)])[0]


@_of_gamma(_UPPER)
def gammaincc(xp: Namespace, a: Array, x: Array, /) -> Array:
    """Return ``1 - gammainc(a, x)``, accurate however small it is.

    Its limits and accuracy are those of `gammainc`.

    Parameters
    ----------
    a, x
        The shape and the point, with the ranges that `gammainc` gives.

    Examples
    --------
    >>> po.gammaincc(2.0, np.array([1.0, 100.0]))
    array([7.35758882e-01, 3.75727674e-42])
    """
    return derivatives(GammaTails(xp, a, x), _UPPER, [(0, 0)])[0]


@_of_gamma(_LOG_LOWER)
def log_gammainc(xp: Namespace, a: Array, x: Array, /) -> Array:
    """Return ``log(gammainc(a, x))``, accurate where that underflows or is nearly 1.

    Its limits and accuracy are those of `gammainc`. At ``x = 0`` it is ``-inf``, with a slope of
    ``inf`` in `x` and of 0 in `a`.

    Parameters
    ----------
    a, x
        The shape and the point, with the ranges that `gammainc` gives.

    Examples
    --------
    >>> po.log_gammainc(np.array([1.0, 1000.0]), 1.0)
    array([-4.58675145e-01, -5.91312718e+03])
    """
    return derivatives(GammaTails(xp, a, x), _LOG_LOWER, [(0, 0)])[0]


@_of_gamma(_LOG_UPPER)
def log_gammaincc(xp: Namespace, a: Array, x: Array, /) -> Array:
    """Return ``log(gammaincc(a, x))``, accurate where that underflows or is nearly 1.

    It is the log-likelihood of a right-censored gamma variable. Its limits and accuracy are those
    of `gammainc`. At ``x = inf`` it is ``-inf``, with a slope of -1 in `x` and of 0 in `a`.

    Parameters
    ----------
    a, x
        The shape and the point, with the ranges that `gammainc` gives.

    Examples
    --------
    >>> po.log_gammaincc(2.0, np.array([1.0, 1000.0]))
    array([-3.06852819e-01, -9.93091245e+02])
    """
    return derivatives(GammaTails(xp, a, x), _LOG_UPPER, [(0, 0)])[0]


@_of_beta(_LOWER)
def betainc(xp: Namespace, a: Array, b: Array, x: Array, /) -> Array:
    """Return the integral of ``t**(a - 1) * (1 - t)**(b - 1) / beta(a, b)`` from 0 to `x`.

    This is the regularized incomplete beta function: the chance that a beta variable is below
    `x`. It is differentiable in all three arguments, to any order. ``xp.special.betaincc`` gives
    the upper tail.

    For `a` and `b` from 1e-3 to 1e4 and any `x`, the relative error is below 1e-12, and 1e-10 in
    first and second derivatives away from their zeros; in float32, below 1e-5 and 1e-4. Beyond
    that it is right, or NaN near the mean if both are above 1e9 (on a GPU, above 1e4).

    Parameters
    ----------
    a, b
        The shapes. The result is NaN if either is negative, or if both are 0 or both ``inf``.
    x
        The point; the result is NaN unless it is from 0 to 1. At either end the slope in `x` is
        its limit, and a higher derivative is NaN unless it is 0 for all nearby shapes.

    Examples
    --------
    >>> po.betainc(2.0, 3.0, np.array([0.0, 0.5, 1.0]))
    array([0.    , 0.6875, 1.    ])
    >>> po.grad(po.betainc)(2.0, 1.0, 0.5).round(6)
    np.float64(-0.173287)
    """
    return derivatives(BetaTails(xp, a, b, x), _LOWER, [(0, 0, 0)])[0]


@_of_beta(_UPPER)
def _betaincc(xp: Namespace, a: Array, b: Array, x: Array, /) -> Array:
    """Return ``1 - betainc(a, b, x)``, accurate however small it is."""
    return derivatives(BetaTails(xp, a, b, x), _UPPER, [(0, 0, 0)])[0]


@_of_beta(_LOG_LOWER)
def _log_betainc(xp: Namespace, a: Array, b: Array, x: Array, /) -> Array:
    """Return ``log(betainc(a, b, x))``, accurate where that underflows or is nearly 1."""
    return derivatives(BetaTails(xp, a, b, x), _LOG_LOWER, [(0, 0, 0)])[0]


@_of_beta(_LOG_UPPER)
def _log_betaincc(xp: Namespace, a: Array, b: Array, x: Array, /) -> Array:
    """Return ``log(1 - betainc(a, b, x))``, accurate where that underflows or is nearly 1."""
    return derivatives(BetaTails(xp, a, b, x), _LOG_UPPER, [(0, 0, 0)])[0]
