"""Activation functions: the logistic function and its relatives.

Everything is built on ``decay = exp(-abs(x))``, which cannot overflow and keeps both tails.
"""

from __future__ import annotations

import math
from typing import Any

from portops._core import Array, Namespace, check_number, elementwise
from portops._ops.special.entropy import log_ratio
from portops._primitives.tools.formats import by_precision
from portops._primitives.tools.precision import lifted_exp
from portops._primitives.tools.xla import unsigned_zero


def _decay(xp: Namespace, x: Array) -> Array:
    return xp.exp(-xp.abs(x))


def _corrected(xp: Namespace, decay: Array, x: Array, error: Array | None) -> Array:
    """Turn the decay of `x` into that of ``x + error``, where `error` is what rounding took."""
    return decay if error is None else decay + decay * xp.where(x < 0, error, -error)


def _sigmoid(xp: Namespace, x: Array, error: Array | None = None) -> Array:
    decay = _corrected(xp, _decay(xp, x), x, error)
    return xp.where(x < 0, decay, 1) / (1 + decay)


def _slope_from_decay(decay: Array) -> Array:
    """Return the sigmoid's slope. Expanding the square of ``1 + decay`` saves an ULP."""
    return decay / (1 + decay * (2 + decay))


@elementwise(accepts="real floating")
def sigmoid(xp: Namespace, x: Array, /) -> Array:
    """Return ``1 / (1 + exp(-x))``: 0 at ``-inf`` and 1 at ``inf``.

    Its derivatives stay accurate where the value rounds to 1.

    Parameters
    ----------
    x
        Real numbers, read as log-odds.

    Examples
    --------
    >>> po.sigmoid(np.array([-np.inf, 0.0, 2.0]))
    array([0.        , 0.5       , 0.88079708])
    >>> po.grad(po.sigmoid)(40.0)
    array(4.24835426e-18)
    """
    return _sigmoid(xp, x)


@elementwise(widen=False)
def _sigmoid_of_sum(xp: Namespace, x: Array, error: Array, /) -> Array:
    """Return ``sigmoid(x + error)``, where `error` is what rounding took from `x`."""
    return _sigmoid(xp, x, error)


@elementwise(widen=False)
def _sigmoid_slope(xp: Namespace, x: Array, error: Array | None = None, /) -> Array:
    return _slope_from_decay(_corrected(xp, _decay(xp, x), x, error))


sigmoid.defpartials(x=lambda xp, x: xp._sigmoid_slope(x))
_sigmoid_of_sum.defpartials(x=lambda xp, x, error: xp._sigmoid_slope(x, error))
_sigmoid_of_sum.defconstant("error")
_sigmoid_slope.defpartials(x=lambda xp, x, out: -xp.tanh(0.5 * x) * out)
_sigmoid_slope.defconstant("error")


@elementwise(accepts="real floating")
def log_sigmoid(xp: Namespace, x: Array, /) -> Array:
    """Return ``log(sigmoid(x))``, which tends to `x` at ``-inf`` and to 0 at ``inf``.

    Its slope is ``sigmoid(-x)``.

    Parameters
    ----------
    x
        Real numbers, read as log-odds. The result is finite even where `sigmoid` underflows.

    Examples
    --------
    >>> po.log_sigmoid(np.array([-1000.0, 0.0]))
    array([-1.00000000e+03, -6.93147181e-01])
    """
    return xp.where(x < 0, x, 0) - xp._log1p_of_fraction(_decay(xp, x))


log_sigmoid.defpartials(x=lambda xp, x: xp.sigmoid(-x))


def _is_one(beta: float) -> bool:
    return type(beta) in (int, float) and beta == 1  # a traced float may change later


def _times_beta(xp: Namespace, x: Array, beta: float) -> tuple[Array, Array]:
    """Return ``beta * x`` and its rounding error, which an exponential would magnify."""
    spread = beta * by_precision(xp, x, 2.0**29 + 1, 1.0)
    high = spread - (spread - beta)  # as much of `beta` as the dtype holds
    error = xp.product_error(x, high) + x * (beta - high)
    return x * high, xp.where(xp.isfinite(error), error, 0)


def _lifted_decay(xp: Namespace, x: Array, beta: float) -> tuple[Array, Array]:
    """Return the decay of ``beta * x`` as the two factors of `lifted_exp`."""
    scaled, error = _times_beta(xp, x, beta)
    decay, drop = lifted_exp(xp, -xp.abs(scaled))
    return _corrected(xp, decay, scaled, error), drop


@elementwise(accepts="real floating")
def softplus(xp: Namespace, x: Array, /, beta: float = 1) -> Array:
    """Return ``log(1 + exp(beta * x)) / beta``, a smooth `relu`.

    It tends to 0 at ``-inf`` and to `x` at ``inf``. There is no linear cut-off, so the
    curvature is right in the upper tail too.

    Parameters
    ----------
    x
        Real numbers.
    beta
        A positive, finite number. The larger it is, the sharper the bend at 0.

    Examples
    --------
    >>> po.softplus(np.array([-np.inf, 0.0, 30.0]))
    array([ 0.        ,  0.69314718, 30.        ])
    """
    if _is_one(beta):
        return xp.where(x > 0, x, 0) + xp._log1p_of_fraction(_decay(xp, x))
    decay, drop = _lifted_decay(xp, x, beta)
    return xp.where(x > 0, x, 0) + xp._log1p_of_fraction(decay) / beta * drop


@elementwise(widen=False)
def _softplus_slope(xp: Namespace, x: Array, beta: float, /) -> Array:
    return _sigmoid(xp, *_times_beta(xp, x, beta))


@elementwise(widen=False)
def _softplus_curvature(xp: Namespace, x: Array, beta: float, /) -> Array:
    decay, drop = _lifted_decay(xp, x, beta)
    return _slope_from_decay(decay) * beta * drop


softplus.defpartials(
    x=lambda xp, x, beta: xp.sigmoid(x) if _is_one(beta) else xp._softplus_slope(x, beta)
)
_softplus_slope.defpartials(x=lambda xp, x, beta: xp._softplus_curvature(x, beta))
_softplus_curvature.defpartials(x=lambda xp, x, beta, out: -beta * xp.tanh(0.5 * beta * x) * out)


@softplus.defcheck
def _(beta: Any) -> None:
    check_number("beta", beta)
    if not 0 < beta < math.inf:
        raise ValueError(f"beta must be positive and finite, got {beta}")


@elementwise(accepts="real floating")
def logit(xp: Namespace, x: Array, /) -> Array:
    """Return ``log(x / (1 - x))``, the inverse of `sigmoid`.

    It is ``-inf`` at 0 and ``inf`` at 1, with slope ``inf`` at both, and NaN beyond them.

    Parameters
    ----------
    x
        Probabilities, from 0 to 1.

    Examples
    --------
    >>> po.logit(np.array([0.0, 0.5, 0.75]))
    array([      -inf, 0.        , 1.09861229])
    """
    return log_ratio(xp, x, 1 - x, 2 * x - 1)


@elementwise(widen=False)
def _logit_slope(xp: Namespace, x: Array, /) -> Array:
    return 1 / unsigned_zero(xp, x * (1 - x))


logit.defpartials(x=lambda xp, x: xp._logit_slope(x))
_logit_slope.defpartials(x=lambda x, out: (2 * x - 1) * out * out)
