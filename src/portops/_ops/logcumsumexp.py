"""`logcumsumexp`, as a scan of logarithmic depth.

A partial result ``peak + log1p(excess)`` is held in those two parts, so that a large peak
rounds nothing away. Its whole derivative is carried by `peak`, and `excess` has none.
"""

from __future__ import annotations

from portops._core import Array, Namespace, elementwise, normalize_axis, op
from portops._ops.softmax import exp_of_difference
from portops._primitives.views import sliced

#: A peak and its excess.
Partial = tuple[Array, Array]


def _rescaled(xp: Namespace, a: Array, b: Array, a_excess: Array, b_excess: Array) -> Partial:
    """Return the sum that has the lower peak, in units of the higher, and the other's excess."""
    decay = xp.where(a == b, 1, exp_of_difference(xp, xp.minimum(a, b), xp.maximum(a, b)))
    lower = xp.where(a < b, a_excess, b_excess)
    return xp.multiply_add(lower, decay, decay), xp.where(a < b, b_excess, a_excess)


@elementwise(widen=False)
def _merged_excess(xp: Namespace, a: Array, b: Array, a_excess: Array, b_excess: Array, /) -> Array:
    lower, higher_excess = _rescaled(xp, a, b, a_excess, b_excess)
    return lower + higher_excess


_merged_excess.defconstant("a", "b", "a_excess", "b_excess")
_merged_excess.derivatives.detached = True


@elementwise(widen=False)
def _merged_peak(xp: Namespace, a: Array, b: Array, a_excess: Array, b_excess: Array, /) -> Array:
    return xp.maximum(a, b)


@elementwise(widen=False)
def _merged_share(xp: Namespace, a: Array, b: Array, a_excess: Array, b_excess: Array, /) -> Array:
    """Return the first sum's share of the two."""
    lower, higher_excess = _rescaled(xp, a, b, a_excess, b_excess)
    share = xp.where(a < b, lower, 1 + higher_excess) / (1 + (lower + higher_excess))
    return xp.where(a == -xp.inf, 0, share)


def _curvature(xp: Namespace, a: Array, b: Array, a_excess: Array, b_excess: Array) -> Array:
    return xp._merged_share(a, b, a_excess, b_excess) * xp._merged_share(b, a, b_excess, a_excess)


_merged_peak.defpartials(
    a=lambda xp, a, b, a_excess, b_excess: xp._merged_share(a, b, a_excess, b_excess),
    b=lambda xp, a, b, a_excess, b_excess: xp._merged_share(b, a, b_excess, a_excess),
)
_merged_share.defpartials(
    a=_curvature,
    b=lambda xp, a, b, a_excess, b_excess: -_curvature(xp, a, b, a_excess, b_excess),
)


def _merge(xp: Namespace, first: Partial, second: Partial) -> Partial:
    parts = (first[0], second[0], first[1], second[1])
    return xp._merged_peak(*parts), xp._merged_excess(*parts)


def _interleave(xp: Namespace, head: Array, odd: Array, even: Array, axis: int) -> Array:
    """Return `head`, and then `odd` and `even` by turns. `odd` may be longer by one."""
    pairs = even.shape[axis]
    stacked = xp.stack([sliced(xp, odd, axis, slice(pairs)), even], axis=axis + 1)
    body = xp.reshape(stacked, (*even.shape[:axis], 2 * pairs, *even.shape[axis + 1 :]))
    return xp.concat([head, body, sliced(xp, odd, axis, slice(pairs, None))], axis=axis)


def _scan(xp: Namespace, items: Partial, axis: int) -> Partial:
    """Merge neighbours, scan those half as many, and fill in the places between."""

    def part(of: Partial, start: int, stop: int | None, step: int = 1) -> Partial:
        peak, excess = (sliced(xp, each, axis, slice(start, stop, step)) for each in of)
        return peak, excess

    length = items[0].shape[axis]
    if length < 2:
        return items
    odd = _scan(xp, _merge(xp, part(items, 0, -1, 2), part(items, 1, None, 2)), axis)
    even = _merge(xp, part(odd, 0, (length - 1) // 2), part(items, 2, None, 2))
    head = part(items, 0, 1)
    peak, excess = (_interleave(xp, head[at], odd[at], even[at], axis) for at in (0, 1))
    return peak, excess


@op(accepts="real floating", composite=True, fusible=False)
def logcumsumexp(xp: Namespace, x: Array, /, axis: int = -1) -> Array:
    """Return ``log(cumulative_sum(exp(x)))`` along `axis`, without overflow.

    Each result is the `logsumexp` of a prefix, with the same limits: a prefix of ``-inf`` gives
    ``-inf``, with gradient 0, and entries of ``+inf`` share a gradient of 1. A small prefix
    keeps its accuracy beside a huge later entry. Work and memory are linear in the length.

    Examples
    --------
    >>> po.logcumsumexp(np.array([-1000.0, 1000.0, 1000.0]))
    array([-1000.        ,  1000.        ,  1000.69314718])
    """
    peak, excess = _scan(xp, (x, xp.zeros_like(x)), normalize_axis(axis, x.ndim))
    return xp.where(peak == -xp.inf, -xp.inf, peak + xp.log1p(excess))
