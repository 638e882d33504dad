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
from typing import Any, NamedTuple, TypeAlias

from portops._core import Array, Namespace, device_of
from portops._loops.api import fori_loop, scan
from portops._ops.special.incomplete.taylor import Powers, Taylor
from portops._primitives.tools.formats import by_precision

_Terms: TypeAlias = dict[Powers, Array]

#: The most terms that are ever taken. They reach the mean for parameters up to about 1e9.
_MOST_TERMS = 10_000
#: On arrays of `_LARGE` elements or more, each step of the loop updates about `_UPDATES`
#: coefficients, to make fewer passes over memory.
_UPDATES, _LARGE = 12, 2**12
#: Up to so many elements times terms, the coefficients of all terms are held at once.
_TABLE = 2**17


def series_reach(xp: Namespace, x: Array) -> float:
    """Return the `product` up to which a lower tail is used, however small the mean is.

    The fraction for the upper tail is slow below it, and the series cancels above it.
    """
    return by_precision(xp, x, 1.0, 2.0)


def _counts_freely(xp: Namespace, x: Array) -> bool:
    """Tell whether a loop's length may depend on `x` without a wait for its device."""
    if xp._backend.name == "torch":
        return getattr(device_of(x), "type", None) == "cpu"
    return xp._backend.on_host or xp._backend.name == "jax"  # whose loops run on its device


class _Recurrence(NamedTuple):
    """``total = combine(total, *level(n, *given))``, from a total of 0, for `n` down to 1."""

    level: Callable[..., tuple[Taylor, ...]]
    combine: Callable[..., Taylor]
    given: tuple[Taylor, ...]

    def run(self, needed: Array, usual: int) -> tuple[Taylor, Array]:
        """Return the total, and a mask of the elements that `needed` more levels than were taken.

        As many are taken as any element needs, or `usual` if finding that out would wait for a GPU.
        """
        xp, kept, size = self.given[0].xp, self.given[0].kept, math.prod(needed.shape)
        zero = dict.fromkeys(kept, xp.zeros_like(needed))
        count: Any = usual if size else 0
        if size and _counts_freely(xp, needed):
            usual = _MOST_TERMS
            count = xp.ceil(xp.max(xp.where(needed <= usual, needed, 0.0)))
            count = xp.astype(count, xp._index_dtype(device_of(needed)))
            count = int(count) if xp._on_host else count
        on_gpu = xp._backend.target == "cuda"  # each step is a launch, so steps had better be few
        if type(count) is int and count * size <= _TABLE and not (on_gpu and count):
            terms = self._from_a_table(zero, count) if count else zero
        else:
            # Unrolling pays only in kernels, and takes time to compile.
            unrolls = on_gpu or (xp._backend.target and size >= _LARGE)
            block = max(_UPDATES // len(kept), 1) if unrolls else 1
            terms = self._in_blocks(zero, (count + (block - 1)) // block, block)
        return Taylor(xp, kept, terms), needed > usual

    def _in_blocks(self, zero: _Terms, trips: Any, block: int) -> _Terms:
        """Run a loop of `trips` steps, each of which takes a `block` of levels."""
        xp, kept = self.given[0].xp._backend.namespace, self.given[0].kept

        def lifted(x: Any) -> Any:
            return x if type(x) in (int, float) else xp.asarray(x)

        def trip(done: Array, terms: _Terms) -> _Terms:
            given = [Taylor(xp, kept, each.map(lifted).terms) for each in self.given]
            total = Taylor(xp, kept, terms)
            top = xp.astype(lifted(trips) - done, total.value.dtype) * block
            for n in range(block):
                total = self.combine(total, *self.level(top - n, *given))
            return terms | total.terms

        return fori_loop(0, trips, trip, zero)

    def _from_a_table(self, zero: _Terms, count: int) -> _Terms:
        """Compute all levels at once, then combine them. On small arrays that saves calls."""
        xp, kept = self.given[0].xp, self.given[0].kept
        like, traced = zero[kept[0]], xp._backend.namespace
        n = xp.arange(count, 0, -1, dtype=like.dtype, device=device_of(like))
        n = xp.reshape(n, (count, *[1] * like.ndim))
        blank = xp.zeros_like(n)
        table = [each.map(lambda x: blank + x).terms for each in self.level(n, *self.given)]

        if xp._on_host:  # tracing a loop would take longer than running it
            total = Taylor(xp, kept, zero)
            for at in range(count):
                level = [Taylor(xp, kept, {k: x[at] for k, x in each.items()}) for each in table]
                total = self.combine(total, *level)
            return total.terms

        def step(terms: _Terms, level: list[_Terms]) -> tuple[_Terms, None]:
            total = self.combine(*[Taylor(traced, kept, each) for each in (terms, *level)])
            return terms | total.terms, None

        return scan(step, zero, table)[0]


def _fraction_level(
    n: Array, inverse: Taylor, product: Taylor, x: Taylor, gap: Taylor
) -> tuple[Taylor, Taylor, Taylor]:
    """Return a level of the even part of the classical fraction, cleared of its divisions."""
    before, after = inverse.multiply_add(2 * n - 1, 1.0), inverse.multiply_add(2 * n + 1, 1.0)
    lagging, weight = inverse.multiply_add(n - 1, 1.0), x.multiply_add(-n, product) * n
    top = x.multiply_add(lagging, product * inverse) * lagging * weight * after
    linear = inverse.multiply_add(n, 1.0) * x.multiply_add(-n, gap + (2 * n + 1))
    bottom = before.multiply_add(after.multiply_add(n, linear), weight * inverse * after)
    return top, before, bottom


def _fraction_step(rest: Taylor, top: Taylor, scale: Taylor, bottom: Taylor) -> Taylor:
    return top / scale.multiply_add(rest, bottom)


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
    recurrence = _Recurrence(_fraction_level, _fraction_step, (inverse, product, x, gap))
    rest, short = recurrence.run(needed, usual)
    return rest.starting_at(xp.where(short, xp.nan, rest.value))


def _series_level(n: Array, p: Taylor, product: Taylor, x: Taylor) -> tuple[Taylor, Taylor]:
    return product.multiply_add(-1 / n, x), (p + n).inverse()


def _series_step(total: Taylor, ratio: Taylor, term: Taylor) -> Taylor:
    return ratio * (term + total)


def series(is_needed: Array, p: Taylor, product: Taylor, x: Taylor) -> Taylor:
    """Return `total`, for which the tail is ``x**p / beta(p, q) * (1 / p + total)``.

    For a small `p` the tail is nearly 1, and this form tells how nearly. It takes ``x <= 1 / 2``.
    """
    xp, like = x.xp, product.value
    fewest, most = by_precision(xp, like, (12.0, 24), (24.0, 52))
    needed = xp.where(is_needed, x.value * (2 * (most - fewest)) + fewest, xp.zeros_like(like))
    recurrence = _Recurrence(_series_level, _series_step, (p, product, x))
    return recurrence.run(xp.minimum(needed, most), most)[0]
