"""`logsumexp` and its gradient, `softmax`."""

from __future__ import annotations

from typing import Any

from portops._core import (
    Array,
    Axes,
    Namespace,
    is_array,
    normalize_axes,
    op,
    reduction,
)


def _masked(xp: Namespace, x: Array, where: Any, weights: Any = None) -> Array:
    """Return `x` with ``-inf`` wherever it does not count."""
    x = x if where is None else xp.where(where, x, -xp.inf)
    return x if weights is None else xp.where(weights == 0, -xp.inf, x)


def _shifted(xp: Namespace, x: Array, axis: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """Return the largest element, where it stands, and ``x`` less it."""
    peak = xp.max(x, axis=axis, keepdims=True)
    return peak, x == peak, x - peak


def _check_mask(xp: Namespace, where: Any) -> None:
    if where is not None and not (is_array(where) and xp._info(where.dtype).kind == "bool"):
        raise TypeError(f"where must be a boolean array, got {getattr(where, 'dtype', where)}")


@reduction(accepts="real floating", discrete=("where",), lift_scalars=True)
def logsumexp(
    xp: Namespace,
    x: Array,
    /,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    where: Array | None = None,
    weights: Array | None = None,
) -> Array:
    """Return ``log(sum(weights * exp(x)))`` over `axis`, without overflow.

    An empty axis or a row of ``-inf`` gives ``-inf``, with gradient 0. Entries of ``+inf``
    share a gradient of 1.

    Parameters
    ----------
    x
        A real floating-point array.
    axis
        None for all axes, an int, or a tuple of ints.
    keepdims
        Keep the reduced axes, with length 1.
    where
        A boolean array: which elements count.
    weights
        Non-negative factors, differentiable too. An element of weight 0 does not count.

    Examples
    --------
    >>> po.logsumexp(np.array([[1000.0, 1000.0], [0.0, -np.inf]]), axis=1)
    array([1000.69314718,    0.        ])
    """
    x = _masked(xp, x, where, weights)
    if 0 in x.shape:
        return xp.log(xp.sum(x, axis=axis, keepdims=True))
    peak, top, below = _shifted(xp, x, axis)
    # The peak's own term, 1, is left out of the sum, so that the others are not rounded away.
    terms = xp.where(top, 0, xp.exp(below))
    if weights is None:
        ties = xp.sum(xp.astype(top, x.dtype), axis=axis, keepdims=True)
        return peak + xp.log1p(xp.sum(terms, axis=axis, keepdims=True) + (ties - 1))
    lead = xp.sum(xp.where(top, weights, 0), axis=axis, keepdims=True)
    rest = xp.sum(weights * terms, axis=axis, keepdims=True)
    large, small = xp.maximum(lead, rest), xp.minimum(lead, rest)
    return peak + xp.log(large) + xp.log1p(xp._chain_quotient(small, large))


logsumexp.defcheck(_check_mask)


def _slope(xp: Namespace, x: Array, axis: Axes, where: Any, weights: Any) -> Array:
    if weights is None:
        return xp.softmax(x, axis, where=where)
    return xp._chain(weights, _slope_in_weights(xp, x, axis, where, weights))


def _slope_in_weights(xp: Namespace, x: Array, axis: Axes, where: Any, weights: Array) -> Array:
    """Return ``exp(x - logsumexp(x, weights=weights))``, without rounding that difference."""
    x = _masked(xp, x, where)
    counted = _masked(xp, x, None, weights)
    if 0 in counted.shape:
        return counted
    peak = xp._stop_gradient(xp.max(counted, axis=axis, keepdims=True))
    terms = xp.exp(xp.where(xp.isinf(peak) & (x == peak), 0, x - peak))
    terms = xp.where(x == -xp.inf, 0, terms)
    return xp._chain_quotient(terms, xp.sum(xp._chain(weights, terms), axis=axis, keepdims=True))


logsumexp.defpartials(x=_slope, weights=_slope_in_weights)


@op(accepts="real floating", discrete=("where",))
def softmax(xp: Namespace, x: Array, /, axis: Axes = -1, *, where: Array | None = None) -> Array:
    """Return ``exp(x) / sum(exp(x))`` over `axis`.

    Elements where `where` is false get 0, as does a whole row of ``-inf``. Entries of
    ``+inf`` share 1.

    Examples
    --------
    >>> po.softmax(np.array([0.0, 0.0, -np.inf]))
    array([0.5, 0.5, 0. ])
    """
    x = _masked(xp, x, where)
    axes = normalize_axes(axis, x.ndim)
    if 0 in x.shape:
        return xp.exp(x)
    peak, top, below = _shifted(xp, x, axes)
    terms = xp.where(top, 1, xp.exp(below))
    scale = xp.where(peak == -xp.inf, 0, 1 / xp.sum(terms, axis=axes, keepdims=True))
    return terms * scale


softmax.defcheck(_check_mask)


@softmax.defvjp("x")
@softmax.defjvp("x")
def _(t: Array, xp: Namespace, out: Array, axis: Axes) -> Array:
    # Shifting `t` changes nothing, but zeroing it at a dominant entry saves that from cancelling.
    dominant = xp.sum(xp.where(out > 0.75, t, 0), axis=axis, keepdims=True)
    shifted = t - xp.where(xp.isfinite(dominant), dominant, 0)
    return xp._chain(out, shifted - xp.sum(xp._chain(out, shifted), axis=axis, keepdims=True))
