"""Losses: those that act on each element. Their arguments broadcast, and callers reduce."""

from __future__ import annotations

import math
from typing import Any

from portops._core import Array, Namespace, check_number, elementwise, is_array, is_scalar, op
from portops._primitives.tools.formats import by_precision

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


def _observed(xp: Namespace, values: Any, like: Array) -> Array:
    """Return labels or counts, which may be integers or bools, in the dtype of `like`."""
    if is_scalar(values):
        return xp.scalar_like(values, like)
    return values if values.dtype == like.dtype else xp.astype(values, like.dtype)


def _check_observed(xp: Namespace, name: str, values: Any, prediction: Any) -> None:
    kind = xp._info(values.dtype).kind if is_array(values) else "real"
    if kind == "complex":
        raise TypeError(f"{name} must be real, got {values.dtype}")
    if kind != "real" and not is_array(prediction):
        raise TypeError(f"{name} of {values.dtype} need a floating-point array to be compared with")


@elementwise(accepts="real floating", discrete=("targets",), lift_scalars=True)
def binary_cross_entropy(xp: Namespace, logits: Array, targets: Array, /) -> Array:
    """Return ``-targets * log(p) - (1 - targets) * log(1 - p)``, for ``p = sigmoid(logits)``.

    The slope in `logits` is ``p - targets``. An infinite logit on the side of its label costs 0,
    with slope 0.

    Parameters
    ----------
    logits
        The predicted log-odds of the label 1.
    targets
        Probabilities, or labels 0 and 1 of any real dtype. They broadcast against `logits`.

    Examples
    --------
    >>> po.binary_cross_entropy(np.array([40.0, 0.0, -np.inf]), np.array([1, 1, 0]))
    array([4.24835426e-18, 6.93147181e-01, 0.00000000e+00])
    """
    targets, size = _observed(xp, targets, logits), xp.abs(logits)
    return xp.chain(xp.where(logits > 0, 1 - targets, targets), size) + xp.log1p(xp.exp(-size))


def _probability_less_target(xp: Namespace, logits: Array, targets: Any) -> Array:
    # Both are measured from whichever of 0, 1/2 and 1 the probability is near.
    targets, positive = _observed(xp, targets, logits), logits > 0
    tail = xp.sigmoid(xp.where(positive, -logits, logits))
    outer = xp.where(positive, (1 - targets) - tail, tail - targets)
    return xp.where(xp.abs(logits) < 0.5, 0.5 * xp.tanh(0.5 * logits) + (0.5 - targets), outer)


binary_cross_entropy.defpartials(logits=_probability_less_target, targets=lambda logits: -logits)
binary_cross_entropy.defcheck(
    lambda xp, logits, targets: _check_observed(xp, "targets", targets, logits)
)


def _exp_limit(xp: Namespace, x: Array) -> float:
    """Return a little less than where `exp` overflows."""
    return by_precision(xp, x, 88.0, 709.0)


def _rate_less(xp: Namespace, log_rate: Array, counts: Array, factor: Any) -> Array:
    """Return ``exp(log_rate) - counts * factor``, even if both terms overflow."""
    huge, shrink = log_rate > _exp_limit(xp, log_rate), 2.0**-11
    power = xp.exp(xp.where(huge, 0.5 * log_rate, log_rate))
    shrunk = shrink * power * power - xp.chain(shrink * counts, factor)
    return xp.where(huge, shrunk * (1 / shrink), power - xp.chain(counts, factor))


@elementwise(accepts="real floating", discrete=("counts",), lift_scalars=True)
def poisson_nll(xp: Namespace, log_rate: Array, counts: Array, /) -> Array:
    """Return ``exp(log_rate) - counts * log_rate``.

    Adding ``lgamma(counts + 1)``, which does not depend on the rate, gives the whole negative
    log-likelihood. A count of 0 at a `log_rate` of ``-inf`` costs 0.

    Parameters
    ----------
    log_rate
        The logarithm of the expected count.
    counts
        The observed counts, as integers or floats. They broadcast against `log_rate`.

    Examples
    --------
    >>> po.poisson_nll(np.array([0.0, -np.inf]), np.array([3, 0]))
    array([1., 0.])
    """
    bounded = xp.where(log_rate > 1000, 0, log_rate)  # there the rate is infinite, and must win
    return _rate_less(xp, log_rate, _observed(xp, counts, log_rate), bounded)


def _rate_less_count(xp: Namespace, log_rate: Array, counts: Any) -> Array:
    counts = _observed(xp, counts, log_rate)
    near_one = xp.expm1(log_rate) + (1 - counts)
    return xp.where(xp.abs(log_rate) < 0.5, near_one, _rate_less(xp, log_rate, counts, 1.0))


poisson_nll.defpartials(log_rate=_rate_less_count, counts=lambda log_rate: -log_rate)
poisson_nll.defcheck(lambda xp, log_rate, counts: _check_observed(xp, "counts", counts, log_rate))


def _precision(xp: Namespace, ln_var: Array) -> tuple[Array, Array]:
    """Return ``exp(-ln_var)`` as ``first * second**2``. `second` is 1 if `first` can hold it."""
    limit = by_precision(xp, ln_var, 80.0, 700.0)
    within = xp.minimum(xp.maximum(ln_var, -limit), limit)
    return xp.exp(-within), xp.exp(0.5 * (within - ln_var))


@elementwise(widen=False)
def _over_variance(xp: Namespace, error: Array, ln_var: Array, /) -> Array:
    """Return ``error / exp(ln_var)``."""
    first, second = _precision(xp, ln_var)
    return xp.chain(xp._rounded(xp.chain(error, second) * first), second)


@elementwise(widen=False)
def _half_squared_score(xp: Namespace, error: Array, ln_var: Array, /) -> Array:
    """Return ``error**2 / exp(ln_var) / 2``."""
    first, second = _precision(xp, ln_var)
    scaled = xp.chain(error, second)
    return xp._rounded(scaled * (0.5 * first)) * scaled


_over_variance.defpartials(error=lambda xp, ln_var: xp.exp(-ln_var), ln_var=lambda out: -out)
_half_squared_score.defpartials(
    error=lambda xp, error, ln_var: xp._over_variance(error, ln_var), ln_var=lambda out: -out
)


def _error_in_range(xp: Namespace, x: Array, mean: Array) -> tuple[Array, Array]:
    """Return ``x - mean`` as two factors. The second is 2 if the difference overflows, else 1."""
    unit = xp.where(xp.isinf(x - mean), 2, xp.scalar_like(1.0, x))
    shrink = 1.5 - 0.5 * unit  # its reciprocal
    return shrink * x - shrink * mean, unit


def _misfit(xp: Namespace, x: Array, mean: Array, ln_var: Array) -> Array:
    """Return ``(x - mean)**2 / exp(ln_var) / 2``."""
    error, unit = _error_in_range(xp, x, mean)
    return xp._half_squared_score(error, ln_var) * (unit * unit)


def _misfit_slope(xp: Namespace, x: Array, mean: Array, ln_var: Array) -> Array:
    error, unit = _error_in_range(xp, x, mean)
    return xp._over_variance(error, ln_var) * unit


@elementwise(accepts="real floating", lift_scalars=True)
def gaussian_nll(xp: Namespace, x: Array, mean: Array, ln_var: Array, /) -> Array:
    """Return ``(log(2 * pi) + ln_var + (x - mean)**2 / exp(ln_var)) / 2``.

    The difference, its square and the variance need not be in range. At a `ln_var` of ``-inf``
    the loss is ``-inf`` where `x` equals `mean`, and ``inf`` elsewhere.

    Parameters
    ----------
    x
        The observed values.
    mean, ln_var
        The normal distribution's mean, and the logarithm of its variance. All three arguments
        broadcast together.

    Examples
    --------
    >>> po.gaussian_nll(np.array([0.0, 2.0]), 0.0, 0.0)
    array([0.91893853, 2.91893853])
    """
    misfit = _misfit(xp, x, mean, ln_var)
    return xp.where(misfit == xp.inf, misfit, (_HALF_LOG_TWO_PI + 0.5 * ln_var) + misfit)


gaussian_nll.defpartials(
    x=_misfit_slope,
    mean=lambda xp, x, mean, ln_var: -_misfit_slope(xp, x, mean, ln_var),
    ln_var=lambda xp, x, mean, ln_var: 0.5 - _misfit(xp, x, mean, ln_var),
)


def _half_expm1(xp: Namespace, ln_var: Array) -> Array:
    half = math.e / 2 * xp.exp(ln_var - 1)  # the variance overflows a little before half of it does
    return xp.where(ln_var > _exp_limit(xp, ln_var), half, 0.5 * xp.expm1(ln_var))


@elementwise(accepts="real floating", lift_scalars=True)
def gaussian_kl_divergence(xp: Namespace, mean: Array, ln_var: Array, /) -> Array:
    """Return ``(mean**2 + exp(ln_var) - ln_var - 1) / 2``.

    This is the divergence of a normal distribution from the standard one. It keeps its
    relative accuracy as the two meet, and is ``inf`` at an infinite `ln_var`.

    Parameters
    ----------
    mean, ln_var
        The distribution's mean, and the logarithm of its variance. They broadcast together.

    Examples
    --------
    >>> po.gaussian_kl_divergence(np.array([2.0, 0.0]), np.array([0.0, 1e-10]))
    array([2.0e+00, 2.5e-21])
    """
    # Near 0 the first two terms of the exponential's series cancel, so the rest are summed.
    last = by_precision(xp, ln_var, 11, 19)
    series: Any = 0.5 / math.factorial(last)
    for power in range(last - 1, 1, -1):
        series = xp.multiply_add(series, ln_var, 0.5 / math.factorial(power))
    far = xp.where(ln_var == xp.inf, ln_var, _half_expm1(xp, ln_var) - 0.5 * ln_var)
    return 0.5 * mean * mean + xp.where(xp.abs(ln_var) < 1, series * ln_var * ln_var, far)


gaussian_kl_divergence.defpartials(mean=lambda mean: mean, ln_var=_half_expm1)


@elementwise(accepts="real floating", lift_scalars=True)
def huber_loss(xp: Namespace, x: Array, target: Array, /, delta: float = 1) -> Array:
    """Return ``d**2 / 2`` where ``|d| <= delta``, and else ``delta * (|d| - delta / 2)``.

    Here ``d = x - target``. The slope in `x` is ``clip(d, -delta, delta)``, so the second
    derivative is 1 where ``|d|`` equals `delta`.

    Parameters
    ----------
    x, target
        The predictions and the true values. They broadcast together.
    delta
        A positive number: the error at which the loss turns from quadratic to linear.

    Examples
    --------
    >>> po.huber_loss(np.array([0.5, 3.0]), 0.0)
    array([0.125, 2.5  ])
    """
    size = xp.abs(x - target)
    half = xp.abs(0.5 * x - 0.5 * target)  # in range even if `size` is not
    return xp.where(size <= delta, half * size, 2 * (delta * (half - 0.25 * delta)))


huber_loss.defpartials(
    x=lambda xp, x, target, delta: xp.clip(x - target, -delta, delta),
    target=lambda xp, x, target, delta: xp.clip(target - x, -delta, delta),
)


@huber_loss.defcheck
def _(delta: Any) -> None:
    check_number("delta", delta)
    if not delta > 0:
        raise ValueError(f"delta must be positive, got {delta}")


@op(accepts="real floating", discrete=("targets",), composite=True, lift_scalars=True)
def hinge_loss(xp: Namespace, scores: Array, targets: Array, /, margin: float = 1) -> Array:
    """Return ``max(0, margin - targets * scores)``, for `targets` of -1 and 1.

    The slope is 0 at the kink, as for `relu`.

    Parameters
    ----------
    scores
        Real predictions, whose sign is the predicted class.
    targets
        The true classes, as floats or signed integers. They broadcast against `scores`.
    margin
        How far a score must be on the right side of 0 to cost nothing.

    Examples
    --------
    >>> po.hinge_loss(np.array([2.0, 0.25, 0.25]), np.array([1, 1, -1]))
    array([0.  , 0.75, 1.25])
    """
    targets = _observed(xp, targets, scores)
    lost = xp.product_error(targets, scores)  # 0, unless a target is other than -1 or 1
    return xp.relu(margin - xp.chain(targets, scores) - xp.where(xp.isfinite(lost), lost, 0.0))


@hinge_loss.defcheck
def _(xp: Namespace, scores: Any, targets: Any, margin: Any) -> None:
    _check_observed(xp, "targets", targets, scores)
    if not (is_scalar(margin) or is_array(margin)):
        raise TypeError(f"margin must be a number, got {margin!r}")
    if is_array(targets) and xp._info(targets.dtype).kind in ("bool", "unsigned"):
        raise TypeError(f"targets must be -1 or 1, which {targets.dtype} cannot hold")
