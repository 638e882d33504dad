"""The log domain: `softmax` and `log_softmax`."""

from __future__ import annotations

from typing import Any

from portops._core import Array, Axes, Namespace, broadcast_shapes, normalize_axes, op
from portops._ops.log_domain.exponentials import (
    Exponentials,
    at_least_float32,
    check_mask,
    exponentials,
    log_probability,
    masked,
    split_terms,
)
from portops._ops.log_domain.simplex import AxisTuple


def _axes_of(x: Array, axis: Axes, where: Array | None) -> AxisTuple:
    shape = x.shape if where is None else broadcast_shapes(tuple(x.shape), tuple(where.shape))
    return normalize_axes(axis, len(shape))


def _shares(xp: Namespace, terms: Exponentials, where: Array | None) -> Array:
    largest = xp.where(terms.peak == -xp.inf, 0, 1 / (1 + terms.excess))
    return masked(xp, xp.where(terms.top, largest, terms.others * largest), where, 0)


@op(discrete=("where",), widen=False)
def _softmax(xp: Namespace, x: Array, axes: AxisTuple, where: Array | None = None, /) -> Array:
    return _shares(xp, exponentials(xp, masked(xp, x, where, -xp.inf), axes), where)


@op(discrete=("where",), widen=False)
def _softmax_given(
    xp: Namespace, x: Array, peak: Array, excess: Array, axes: AxisTuple, where: Array | None = None
) -> Array:
    """Return `_softmax` in one pass, from the `Exponentials` of a forward over the same `x`."""
    x = masked(xp, x, where, -xp.inf)
    return _shares(xp, Exponentials(peak, *split_terms(xp, x, peak), excess), where)


_softmax_given.defconstant("peak", "excess")  # the rules in `x` allow for how these change


@_softmax_given.defsymmetric("x")
@_softmax.defsymmetric("x")
def _(t: Array, xp: Namespace, out: Array, axes: AxisTuple) -> Array:
    return xp._covariance(t, out, axes)


# Composite, so that the result that the rules keep is the one before rounding to 16 bits.
@op(accepts="real floating", discrete=("where",), composite=True)
def softmax(xp: Namespace, x: Array, /, axis: Axes = -1, *, where: Array | None = None) -> Array:
    """Return ``exp(x) / sum(exp(x))`` over `axis`.

    A row of ``-inf`` gives 0, with gradient 0. Entries of ``+inf`` share 1.

    Parameters
    ----------
    x
        A real floating-point array.
    axis
        An int, a tuple of ints, or None for all axes.
    where
        A boolean array that broadcasts against `x`. Where it is false, the result is 0.

    Examples
    --------
    >>> po.softmax(np.array([0.0, 0.0, -np.inf]))
    array([0.5, 0.5, 0. ])
    """
    return xp._softmax(x, _axes_of(x, axis, where), where)


softmax.defcheck(check_mask)


@op(accepts="real floating", discrete=("where",), composite=True, widen=False)
def log_softmax(
    xp: Namespace, x: Array, /, axis: Axes = -1, *, where: Array | None = None
) -> Array:
    """Return ``x - logsumexp(x)`` over `axis`, accurately even at an entry that dominates.

    A row of ``-inf`` gives ``-inf``; there `logsumexp` has gradient 0, so each result has
    slope 1 in its own entry. If k entries are ``+inf``, each of them gives ``-log(k)``.

    Parameters
    ----------
    x
        A real floating-point array.
    axis
        An int, a tuple of ints, or None for all axes.
    where
        A boolean array that broadcasts against `x`. Where it is false, the result is a
        constant ``-inf``.

    Examples
    --------
    >>> po.log_softmax(np.array([40.0, 0.0]))
    array([-4.24835426e-18, -4.00000000e+01])
    """
    return xp._log_softmax(x, _axes_of(x, axis, where), where)[0]


log_softmax.defcheck(check_mask)


@op(discrete=("where",), widen=False)
def _log_softmax(
    xp: Namespace, x: Array, axes: AxisTuple, where: Array | None = None, /
) -> tuple[Array, Array, Array]:
    """Return `log_softmax`, the peak and the excess. Those save the rules two passes over `x`."""
    counted = masked(xp, at_least_float32(xp, x), where, -xp.inf)
    terms = exponentials(xp, counted, axes)
    result = masked(xp, log_probability(xp, counted, terms), where, -xp.inf)
    return xp.astype(result, x.dtype, copy=False), terms.peak, terms.excess


@_log_softmax.defvjp("x")
def _(g: Any, xp: Namespace, x: Array, out: Any, axes: AxisTuple, where: Array | None) -> Array:
    shares = xp._softmax_given(at_least_float32(xp, x), *out[1:], axes, where)
    return xp._balanced(masked(xp, at_least_float32(xp, g[0]), where, 0), shares, axes)


@_log_softmax.defjvp("x")
def _(t: Array, xp: Namespace, x: Array, out: Any, axes: AxisTuple, where: Array | None) -> Any:
    shares = xp._softmax_given(at_least_float32(xp, x), *out[1:], axes, where)
    return masked(xp, xp._centered(at_least_float32(xp, t), shares, axes), where, 0), None, None
