"""The continued fraction and the power series from which every tail comes.

Both are those of the lower tail of a beta distribution ``(p, q)`` at `x`, written in terms that
have limits, so that they serve the gamma distribution's tails at `z` too:

=================  ===========  ===========  =====  =====================
Tail               `inverse`    `product`    `x`    `gap`
=================  ===========  ===========  =====  =====================
Beta               ``1 / p``    ``q * x``    `x`    ``p - (p + q) * x``
Lower gamma        ``1 / a``    `z`          0      ``a - z``
Upper gamma        0            `a`          1      ``z - a``
=================  ===========  ===========  =====  =====================

They are evaluated from the last term to the first, where rounding errors die out. The number of
terms is estimated beforehand. A test of convergence would stop too soon for the derivatives where
a whole parameter ends the fraction, and would make a GPU wait.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from portops._core import Array, Namespace, device_of
from portops._core.tracer import unwrap
from portops._loops.api import fori_loop
from portops._ops.special.incomplete.taylor import Taylor
from portops._primitives.formats import by_precision

#: The most terms that are ever taken. They reach the mean for parameters up to about 1e9.
_MOST_TERMS = 10_000
#: On large arrays, about so many coefficients are updated for each trip through memory.
_UPDATES, _LARGE = 12, 2**14


def series_reach(xp: Namespace, x: Array) -> float:
    """Return the `product` up to which a lower tail is used, however small the mean is.

    The fraction for the upper tail is slow below it, and the series cancels above it.
    """
    return by_precision(xp, x, 1.0, 2.0)


def _counts_freely(xp: Namespace, x: Array) -> bool:
    """Tell whether a loop's length may depend on `x` without a wait for its device."""
    if xp._backend.name == "torch":
        return getattr(device_of(x), "type", "cpu") == "cpu"
    return xp._backend.target != "cuda" and not xp._backend.chunked


def _downwards(
    needed: Array, usual: int, step: Callable[..., Taylor], *given: Taylor
) -> tuple[Taylor, Array]:
    """Run ``total = step(n, total, *given)`` from 0, for `n` down to 1.

    It starts from the largest of `needed`, or from `usual` if that cannot be known freely.
    Return the total, and where that was too few.
    """
    xp, kept = given[0].xp, given[0].kept
    traced, size = xp._backend.namespace, math.prod(needed.shape)
    block = max(_UPDATES // len(kept), 1) if size >= _LARGE and xp._backend.target else 1
    trips: Any = -(-usual // block)
    if _counts_freely(xp, needed) and size:
        usual = _MOST_TERMS
        most = xp.max(xp.where(needed <= usual, needed, 0.0))
        trips = xp.astype(xp.ceil(most / block), xp._index_dtype(device_of(needed)))

    def lifted(x: Any) -> Any:
        return x if type(x) is float else traced.asarray(x)

    def trip(done: Array, terms: list[Array]) -> list[Array]:
        inputs = [Taylor(traced, kept, each.map(lifted).terms) for each in given]
        total = Taylor(traced, kept, dict(zip(kept, terms, strict=True)))
        top = traced.astype((trips if type(trips) is int else lifted(trips)) - done, needed.dtype)
        for n in range(block):
            total = step(top * block - n, total, *inputs)
        return [total.terms.get(k, old) for k, old in zip(kept, terms, strict=True)]

    terms = fori_loop(0, trips, trip, [xp.zeros_like(needed)] * len(kept))
    if xp is xp._backend.eager:  # while a transform is running, a loop returns tracers
        terms = list(map(unwrap, terms))
    return Taylor(xp, kept, dict(zip(kept, terms, strict=True))), needed > usual


def _fraction_step(
    n: Array, rest: Taylor, inverse: Taylor, product: Taylor, x: Taylor, gap: Taylor
) -> Taylor:
    """Put one more level on the even part of the classical fraction, with a single division."""
    before, after = inverse.multiply_add(2 * n - 1, 1.0), inverse.multiply_add(2 * n + 1, 1.0)
    lagging, weight = inverse.multiply_add(n - 1, 1.0), x.multiply_add(-n, product) * n
    top = x.multiply_add(lagging, product * inverse) * lagging * weight * after
    level = inverse.multiply_add(n, 1.0).multiply_add(x.multiply_add(-n, gap + (2 * n + 1)), rest)
    return top / before.multiply_add(level, weight.multiply_add(inverse, before * n) * after)


def fraction_terms(xp: Namespace, size: Array, distance: Array, far_end: Array) -> Array:
    """Return how many levels of the fraction give full precision.

    Parameters
    ----------
    size
        The smaller parameter. Near the mean, the levels grow as its cube root.
    distance
        The square of the distance from the mean, in standard deviations.
    far_end
        ``(p + q) * (1 - x)``, or `z` for an upper gamma tail. The fraction diverges where it is 0.
    """
    root, slow, few, far = by_precision(xp, size, (5.6, 22, 3, 90), (9.0, 76, 4, 380))
    reach = series_reach(xp, size)
    central = root * xp.exp(xp.log(size) / 3) + slow / xp.maximum(far_end, reach) + few
    remote = far / distance + 4 * few
    return xp.where(remote < central, remote, central)


def fraction(needed: Array, inverse: Taylor, product: Taylor, x: Taylor, gap: Taylor) -> Taylor:
    """Return `rest`, or NaN where more levels are `needed` than can be taken.

    The tail is ``x**p * (1 - x)**q / beta(p, q) * (1 + inverse) / (gap + 1 + rest)``.
    """
    xp = x.xp
    usual = by_precision(xp, needed, 128, 204)  # enough for parameters up to 1e4
    rest, short = _downwards(needed, usual, _fraction_step, inverse, product, x, gap)
    return rest.starting_at(xp.where(short, xp.nan, rest.value))


def _series_step(n: Array, total: Taylor, p: Taylor, product: Taylor, x: Taylor) -> Taylor:
    return product.multiply_add(-1 / n, x) * ((p + n).inverse() + total)


def series(is_needed: Array, p: Taylor, product: Taylor, x: Taylor) -> Taylor:
    """Return `total`, for which the tail is ``x**p / beta(p, q) * (1 / p + total)``.

    For a small `p` the tail is nearly 1, and this form tells how nearly. It takes ``x <= 1 / 2``.
    """
    xp, like = x.xp, product.value
    fewest, most = by_precision(xp, like, (12.0, 24), (24.0, 52))
    needed = xp.where(is_needed, x.value * (2 * (most - fewest)) + fewest, xp.zeros_like(like))
    return _downwards(xp.minimum(needed, most), most, _series_step, p, product, x)[0]
