"""The log domain: `logsumexp`, with and without weights."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from portops._core import Array, Axes, Namespace, Shape, broadcast_shapes, is_array, op, reduction
from portops._core.dtypes import Spec
from portops._core.shapes import replaced
from portops._graph.graph import Graph, Kind, Node
from portops._graph.lowering import lowering
from portops._ops.log_domain import softmax as _softmax  # noqa: F401 - adds to `xp`
from portops._ops.log_domain.exponentials import (
    at_least_float32,
    check_mask,
    excess_of,
    exp_of_difference,
    exponentials,
    masked,
    peak_of,
)
from portops._ops.log_domain.simplex import AxisTuple, total
from portops._primitives.arrays.views import sliced
from portops._primitives.tools.formats import is_complex

# A reduction down columns goes in blocks of `_BLOCK` rows, if it covers `_CACHE` elements or more
# and has at least `_FEWEST_COLUMNS` columns.
_BLOCK, _CACHE, _FEWEST_COLUMNS = 128, 2**19, 32


@reduction(discrete=("where",), composite=True, widen=False)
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
    share a gradient of 1. `x`, `where` and `weights` broadcast against each other.

    Parameters
    ----------
    x
        A floating-point array. If it is complex, the logarithm is the principal one.
    axis
        None for all axes, an int, or a tuple of ints.
    keepdims
        Keep the reduced axes, with length 1.
    where
        A boolean array: which elements count.
    weights
        Non-negative factors, differentiable too. An element of weight 0 does not count, and
        a negative weight gives NaN. If `x` or they are complex, they may be any numbers.

    Examples
    --------
    >>> po.logsumexp(np.array([[1000.0, 1000.0], [0.0, -np.inf]]), axis=1)
    array([1000.69314718,    0.        ])
    """
    if any(is_complex(xp, z) if is_array(z) else isinstance(z, complex) for z in (x, weights)):
        return _complex_logsumexp(xp, x, weights, axis, where)
    if weights is not None:
        return xp._weighted_logsumexp(x, weights, axis, keepdims=keepdims, where=where)
    return xp._logsumexp(x, axis, where)[0]


logsumexp.defcheck(check_mask)


def _complex_logsumexp(xp: Namespace, x: Array, weights: Any, axes: Any, where: Any) -> Array:
    """Shift by the largest real part that counts. The result does not depend on that shift."""
    given = [x, 1j] if weights is None else [x, weights, 1j]
    x = xp.astype(x if is_array(x) else xp.scalar_like(x, weights), xp.result_type(*given))
    if not is_array(weights):
        weights = xp.scalar_like(1 if weights is None else weights, x)
    x, weights = _counted(xp, x, weights, where)
    real = xp.real(x)
    peak = peak_of(xp, xp._stop_gradient(xp.where(weights == 0, -xp.inf, real)), axes)
    is_empty, top = peak == -xp.inf, real == peak
    # Infinite entries share the sum, as finite ones that are equal do.
    unshifted = x - xp.where(xp.isfinite(peak), peak, 0)
    shifted = xp.where(top & xp.isinf(peak), 1j * xp.imag(x), unshifted)
    vanishes = ((real == -xp.inf) | ((peak == xp.inf) & ~top)) | ((weights == 0) & xp.isnan(x))
    terms = xp.chain(weights, xp.where(vanishes, 0, xp.exp(xp.where(vanishes, 0, shifted))))
    leading, others = (total(xp, xp.where(each, terms, 0), axes) for each in (top, ~top))
    excess = xp.where(is_empty, 0, (leading - 1) + others)
    # Some libraries' `log1p` loses a small real part of a complex number.
    a, b = xp.real(excess), xp.imag(excess)
    near_one = 0.5 * xp.log1p(a * (2 + a) + b * b) + 1j * xp.atan2(b, 1 + a)
    return peak + xp.where(xp.abs(excess) < 0.5, near_one, xp.log(leading + others))


@op(discrete=("where",), widen=False)
def _logsumexp(
    xp: Namespace, x: Array, axes: AxisTuple, where: Array | None = None, /
) -> tuple[Array, Array, Array]:
    """Return `logsumexp`, the peak and the excess. Those save the rules two passes over `x`."""
    counted = masked(xp, at_least_float32(xp, x), where, -xp.inf)
    if xp._backend.target and _has_long_columns(counted.shape, axes):
        peak, excess = _by_blocks(xp, counted, axes)
    else:
        peak, _, _, excess = exponentials(xp, counted, axes)
    return xp.astype(peak + xp.log1p(excess), x.dtype, copy=False), peak, excess


def _has_long_columns(shape: Shape, axes: AxisTuple) -> bool:
    """Tell whether the search for the peaks would push the columns out of cache."""
    if not axes or shape[axes[0]] <= 2 * _BLOCK or math.prod(shape[axes[0] :]) < _CACHE:
        return False
    return math.prod(shape[max(axes) + 1 :]) >= _FEWEST_COLUMNS


def _by_blocks(xp: Namespace, x: Array, axes: AxisTuple) -> tuple[Array, Array]:
    """Return the peak and the excess from those of blocks of rows, so that `x` is read once."""
    axis, within = axes[0], tuple([each + 1 for each in axes])
    count, rest = divmod(x.shape[axis], _BLOCK)
    runs = [(0, count, _BLOCK), *[(count * _BLOCK, 1, rest)] * bool(rest)]
    blocks = [exponentials(xp, xp._in_blocks(x, axis, *run), within) for run in runs]
    peaks, excesses = (
        xp.squeeze(xp.concat(each, axis=axis), axis=axis + 1)
        for each in ([block.peak for block in blocks], [block.excess for block in blocks])
    )
    peak, top, others, _ = exponentials(xp, peaks, (axis,))
    terms = xp.where(top, excesses, xp.multiply_add(others, excesses, others))
    return peak, excess_of(xp, top, terms, (axis,))


@op(primitive=True, widen=False, fusible=False)
def _in_blocks(xp: Namespace, x: Array, axis: int, start: int, count: int, length: int, /) -> Array:
    """Return `count` runs of `length` along `axis`, from `start` on, with an axis for each."""
    part = sliced(xp, x, axis, slice(start, start + count * length))
    return xp.reshape(part, replaced(tuple(x.shape), axis, 1, (count, length)))


_in_blocks.defshape(
    lambda x, axis, count, length: (replaced(x.shape, axis, 1, (count, length)), x.dtype)
)
_in_blocks.defbatch(
    lambda size, x, axis, start, count, length: _in_blocks(x, axis + 1, start, count, length)
)


@lowering(_in_blocks)
def _(g: Graph, x: Node, axis: int, start: int, count: int, length: int, out: Spec) -> Node:
    ranges = replaced(tuple(map(range, x.shape)), axis, 1, (range(start, start + count * length),))

    def of(x: Node, depth: int) -> Node:
        """Cut up the operands of cheap arithmetic, so that its result need not lie in memory."""
        if depth and x.kind is Kind.MAP and x.attr in ("add", "sub", "mul", "div", "neg", "select"):
            return g.map(x.attr, *[of(g.broadcast(each, x.shape), depth - 1) for each in x.inputs])
        return g.reshape(g.slice(x, ranges), out.shape)

    return of(x, 4)


@_logsumexp.defvjp("x")
def _(g: Any, xp: Namespace, x: Array, out: Any, axes: AxisTuple, where: Any) -> Array:
    shares = xp._softmax_given(at_least_float32(xp, x), *out[1:], axes, where)
    return xp.chain(at_least_float32(xp, g[0]), shares)


@_logsumexp.defjvp("x")
def _(t: Array, xp: Namespace, x: Array, out: Any, axes: AxisTuple, where: Any) -> Any:
    shares = xp._softmax_given(at_least_float32(xp, x), *out[1:], axes, where)
    return total(xp, xp.chain(at_least_float32(xp, t), shares), axes), None, None


def _counted(xp: Namespace, x: Array, weights: Array, where: Any) -> tuple[Array, Array]:
    """Return `x` and `weights` with the mask applied, and in one shape."""
    x, weights = masked(xp, x, where, -xp.inf), masked(xp, weights, where, 0)
    shape = broadcast_shapes(tuple(x.shape), tuple(weights.shape))
    return xp.broadcast_to(x, shape), xp.broadcast_to(weights, shape)


class _Terms(NamedTuple):
    """The terms ``weights * exp(x)``, measured against the largest, ``weight * exp(peak)``."""

    peak: Array
    weight: Array
    top: Array  # where the largest stands
    ratios: Array
    root: Array  # ``exp((x - peak) / 2)``, which is in range whenever its term matters


def _weighted_terms(xp: Namespace, x: Array, weights: Array, axes: AxisTuple) -> _Terms:
    counted = xp.where(weights == 0, -xp.inf, x)
    highest = peak_of(xp, counted, axes)
    score = xp.where(counted == highest, 0, counted - highest) + xp.log(weights)
    best_score = peak_of(xp, score, axes)
    best = (score == best_score) | xp.isnan(best_score)
    peak = peak_of(xp, xp.where(best, counted, -xp.inf), axes)
    peak = xp.where(xp.isnan(best_score), xp.nan, peak)
    weight = peak_of(xp, xp.where(best & (counted == peak), weights, 0), axes)
    root = xp.where(x == peak, 1, exp_of_difference(xp, 0.5 * x, 0.5 * peak))
    root = xp.where(x == -xp.inf, 0, root)
    # Either order of the factors leaves the range for some weights, but never both.
    relative = weights / weight
    in_range = (relative >= float(xp.finfo(x.dtype).smallest_normal)) & (relative < xp.inf)
    ratios = xp.where(in_range, relative * root * root, xp.chain(weights * root, root / weight))
    top = (counted == peak) & (weights == weight) & (peak != -xp.inf)
    ratios = xp.where(counted == -xp.inf, 0, xp.where(top, 1, ratios))
    return _Terms(peak, weight, top, ratios, root)


@reduction(discrete=("where",), lift_scalars=True)
def _weighted_logsumexp(
    xp: Namespace,
    x: Array,
    weights: Array,
    /,
    axis: AxisTuple,
    *,
    keepdims: bool,
    where: Array | None = None,
) -> Array:
    (x, weights), axes = _counted(xp, x, weights, where), axis
    peak, weight, top, ratios, root = _weighted_terms(xp, x, weights, axes)
    spread = xp.log(weight) + xp.log1p(excess_of(xp, top, xp.where(top, 0, ratios), axes))
    # Those two logarithms cancel if the terms add up to about 1, as with probabilities.
    others = total(xp, xp.where(top, 0, xp.chain(weights, root) * root), axes)
    excess = (total(xp, xp.where(top, weights, 0), axes) - 1) + others
    spread = xp.where(xp.abs(excess) < 0.5, xp.log1p(excess), spread)
    return xp.where(peak == -xp.inf, peak, peak + spread)


def _slope_in_x(xp: Namespace, x: Array, weights: Array, axis: AxisTuple, where: Any) -> Array:
    return xp._weighted_softmax(*_counted(xp, x, weights, where), axis)


def _slope_in_weights(xp: Namespace, x: Array, weights: Array, axis: Any, where: Any) -> Array:
    return xp._share_per_weight(*_counted(xp, x, weights, where), axis)


_weighted_logsumexp.defpartials(x=_slope_in_x, weights=_slope_in_weights)


@op(widen=False)
def _weighted_softmax(xp: Namespace, x: Array, weights: Array, axes: AxisTuple, /) -> Array:
    """Return ``weights * exp(x) / sum(weights * exp(x))``."""
    ratios = _weighted_terms(xp, x, weights, axes).ratios
    return xp.chain_divide(ratios, total(xp, ratios, axes))


@op(widen=False)
def _share_per_weight(xp: Namespace, x: Array, weights: Array, axes: AxisTuple, /) -> Array:
    """Return ``exp(x) / sum(weights * exp(x))``."""
    terms = _weighted_terms(xp, x, weights, axes)
    share = xp.chain_divide(terms.root, total(xp, terms.ratios, axes))
    return xp.chain(share, terms.root / terms.weight)


@_weighted_softmax.defsymmetric("x")
def _(t: Array, xp: Namespace, out: Array, axes: AxisTuple) -> Array:
    return xp._covariance(t, out, axes)


# The two mixed derivatives of `logsumexp` are each other's transposes.
@_weighted_softmax.defjvp("weights")
@_share_per_weight.defvjp("x")
def _(t: Array, xp: Namespace, x: Array, weights: Array, axes: AxisTuple) -> Array:
    scaled = xp.chain(t, xp._share_per_weight(x, weights, axes))
    return xp._balanced(scaled, xp._weighted_softmax(x, weights, axes), axes)


@_weighted_softmax.defvjp("weights")
@_share_per_weight.defjvp("x")
def _(t: Array, xp: Namespace, x: Array, weights: Array, axes: AxisTuple) -> Array:
    centered = xp._centered(t, xp._weighted_softmax(x, weights, axes), axes)
    return xp.chain(centered, xp._share_per_weight(x, weights, axes))


@_share_per_weight.defsymmetric("weights")
def _(t: Array, xp: Namespace, out: Array, axes: AxisTuple) -> Array:
    return xp.chain(out, -total(xp, xp.chain(t, out), axes))
