"""`softmax` and `log_softmax`, and the shifted exponentials that the log domain shares."""

from __future__ import annotations

from typing import Any, NamedTuple

from portops._core import Array, Axes, Namespace, broadcast_shapes, is_array, normalize_axes, op
from portops._ops.log_domain.simplex import AxisTuple, total
from portops._primitives.tools.formats import bits_of, by_precision


def masked(xp: Namespace, x: Array, where: Array | None, fill: float) -> Array:
    """Return `x` with `fill` wherever a mask, if there is one, is false."""
    return x if where is None else xp.where(where, x, fill)


def check_mask(xp: Namespace, x: Any, where: Any) -> None:
    """Raise unless `where` is None, or a boolean array that has an array to mask."""
    if where is not None and not is_array(x):
        raise TypeError(f"x must be an array when where is given, got {x!r}")
    if where is not None and not (is_array(where) and xp._info(where.dtype).kind == "bool"):
        raise TypeError(f"where must be a boolean array, got {getattr(where, 'dtype', where)}")


def wide(xp: Namespace, x: Array) -> Array:
    """Widen by hand, since the row statistics must not be rounded with a 16-bit result."""
    return xp.astype(x, xp.float32) if bits_of(xp, x) == 16 else x


def peak_of(xp: Namespace, x: Array, axes: AxisTuple) -> Array:
    """Return the largest element over `axes`, and ``-inf`` if there is none."""
    if 0 in x.shape:
        return total(xp, x, axes) - xp.inf
    return xp.max(x, axis=axes, keepdims=True)


def exp_of_difference(xp: Namespace, a: Array, b: Array) -> Array:
    """Return ``exp(a - b)``, corrected for the rounding of ``a - b``, which `exp` magnifies."""
    difference = a - b
    minus_b = difference - a
    lost = (a - (difference - minus_b)) - (b + minus_b)  # Knuth's two-sum
    rough = xp.exp(difference)
    corrected = xp.multiply_add(rough, lost, rough)
    return xp.where(corrected > 0, corrected, rough)  # `lost` is NaN at an infinity


def _exp_below_peak(xp: Namespace, x: Array, peak: Array) -> Array:
    """Return ``exp(x - peak)`` as `exp_of_difference` does, but with less work for each element.

    Subtracting a whole number is exact if it moves `x` towards 0. So rows are shifted by such a
    number, and only as far as keeps `exp` in range. Far from 0, near neighbours subtract exactly.
    """
    room = by_precision(xp, x, 87, 708)
    whole = xp.ceil(peak)
    origin = xp.where(peak < 2**20, xp.minimum(whole, xp.maximum(whole - room, 0)), whole)
    return xp.exp(x - origin) * xp.where(xp.isinf(peak), 1, xp.exp(origin - peak))


class Exponentials(NamedTuple):
    """``exp(x - peak)``, with its ones set apart so that they round no other term away."""

    peak: Array
    top: Array  # where `x` equals `peak`
    others: Array  # the terms, with 0 at `top`
    excess: Array  # the sum of all the terms, less 1


def excess_of(xp: Namespace, top: Array, others: Array, axes: AxisTuple) -> Array:
    """Return `Exponentials.excess`."""
    return total(xp, others, axes) + (total(xp, xp.astype(top, others.dtype), axes) - 1)


def _split_terms(xp: Namespace, x: Array, peak: Array) -> tuple[Array, Array]:
    top = x == peak
    return top, xp.where(top, 0, _exp_below_peak(xp, x, peak))


def exponentials(xp: Namespace, x: Array, axes: AxisTuple) -> Exponentials:
    """Return the terms of `logsumexp`. Under `fuse`, an op and its rules share this work."""
    peak = peak_of(xp, x, axes)
    top, others = _split_terms(xp, x, peak)
    return Exponentials(peak, top, others, excess_of(xp, top, others, axes))


def log_probability(xp: Namespace, chosen: Array, terms: Exponentials) -> Array:
    """Return ``chosen - logsumexp(x)``, for `chosen` elements of the `x` behind `terms`."""
    peak, _, _, excess = terms
    spread = xp.where(peak == -xp.inf, xp.inf, xp.log1p(excess))
    return xp.where(chosen == peak, 0, chosen - peak) - spread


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
    return _shares(xp, Exponentials(peak, *_split_terms(xp, x, peak), excess), where)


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
    """Also return the peak and the excess, which save the rules two passes over `x`."""
    counted = masked(xp, wide(xp, x), where, -xp.inf)
    terms = exponentials(xp, counted, axes)
    result = masked(xp, log_probability(xp, counted, terms), where, -xp.inf)
    return xp.astype(result, x.dtype, copy=False), terms.peak, terms.excess


@_log_softmax.defvjp("x")
def _(g: Any, xp: Namespace, x: Array, out: Any, axes: AxisTuple, where: Array | None) -> Array:
    shares = xp._softmax_given(wide(xp, x), *out[1:], axes, where)
    return xp._balanced(masked(xp, wide(xp, g[0]), where, 0), shares, axes)


@_log_softmax.defjvp("x")
def _(t: Array, xp: Namespace, x: Array, out: Any, axes: AxisTuple, where: Array | None) -> Any:
    shares = xp._softmax_given(wide(xp, x), *out[1:], axes, where)
    return masked(xp, xp._centered(wide(xp, t), shares, axes), where, 0), None, None
