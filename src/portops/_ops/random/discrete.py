"""Random arrays: integers, counts, classes and permutations."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from portops._core import (
    Array,
    DType,
    Namespace,
    Shape,
    device_of,
    exported,
    is_array,
    is_scalar,
    normalize_axis,
    op,
)
from portops._core.backend import common_backend
from portops._core.results import lifted
from portops._core.shapes import checked_count
from portops._ops.random.arguments import check_source, real_parameters, shape_for
from portops._ops.random.keys import Rng, draw_key
from portops._ops.random.rejection import first_accepted, part_of
from portops._ops.random.sampling import on_namespace
from portops._ops.random.threefry import random_words
from portops._ops.stats import densities as _densities  # noqa: F401 - adds to `xp`

_DIGIT = 2**15 - 1  # a product of two such digits fits in int32
#: Poisson draws use rejection from this rate on. Below it, the chance of `_TOP_COUNT` is 1e-21.
_LARGE_RATE, _TOP_COUNT = 10.0, 52
#: So many Poisson probabilities follow from one exponential.
_RUN = 13


def _default_integer(xp: Namespace, device: Any) -> DType:
    return xp.__array_namespace_info__().default_dtypes(device=device)["integral"]


def _place_of(name: str, like: Any, rng: Rng, *values: Any) -> tuple[Namespace, Any]:
    """Return the namespace and the device of a draw that needs no floating-point dtype."""
    check_source(name, like, rng)
    arrays = [x for x in (like, *values, rng) if is_array(x) and not isinstance(x, np.generic)]
    return common_backend(arrays, name).namespace, device_of(arrays[0]) if arrays else None


@op(widen=False)
def _up_to(xp: Namespace, span: Array, key0: float, key1: float, /) -> Array:
    """Return ``floor((span + 1) * u)`` for a uniform `u` of 120 bits. `span` is read as unsigned.

    It multiplies by one digit of `u` at a time, so nothing overflows, and every dtype agrees.
    """
    kept = 2 ** (xp.iinfo(span.dtype).bits - 15) - 1
    high, low, total = (span >> 15) & kept, (span & _DIGIT) + 1, xp.zeros_like(span)
    for part in range(2):
        key = part_of(xp, (key0, key1), part, span)
        for word in random_words(xp, key, tuple(span.shape), device_of(span)):
            for shift in (0, 15):
                digit = xp.astype((word >> shift) & _DIGIT, span.dtype)
                carry = ((total & _DIGIT) + low * digit) >> 15
                total = high * digit + ((total >> 15) & kept) + carry
    return total


@on_namespace
@exported("random.integers")
def integers(
    shape: int | Shape | None = None,
    low: Array = 0,
    high: Array = None,
    *,
    like: Array | None = None,
    rng: Rng = None,
) -> Array:
    """Return integers that are uniform in ``[low, high)``, or without `high` in ``[0, low)``.

    Parameters
    ----------
    shape
        The shape of the result; by default that of the arrays given, broadcast together.
    low, high
        Ints, or integer arrays that broadcast to `shape`. Unless ``low < high``, ints raise
        ValueError, and the entries of arrays give the least value of the dtype.
    like
        An array whose library and device the result takes, and its dtype if that is an integer
        one. Otherwise the dtype is the library's default integer.
    rng
        As for `uniform`. Every dtype gets the same numbers.

    Examples
    --------
    >>> np.unique(po.random.integers(100, -1, 2, rng=0))
    array([-1,  0,  1])
    """
    name = "random.integers"
    bounds = [x.item() if isinstance(x, np.integer) else x for x in (low, high)]
    low, high = (0, bounds[0]) if high is None else lifted(bounds)
    xp, device = _place_of(name, like, rng, low, high)
    for bound in (low, high):
        if not (xp.isdtype(bound.dtype, "integral") if is_array(bound) else type(bound) is int):
            raise TypeError(f"{name}: low and high must be ints or integer arrays, got {bound!r}")
    shape = shape_for(name, shape, like, *(tuple(x.shape) for x in (low, high) if is_array(x)))
    working = dtype = _default_integer(xp, device)
    if like is not None and xp.isdtype(like.dtype, "integral"):
        dtype = like.dtype
        working = xp.int64 if xp.iinfo(dtype).bits == 64 else working
    least, most, bits = xp.iinfo(dtype).min, xp.iinfo(dtype).max, xp.iinfo(working).bits
    is_outside = any(
        type(x) is int and not least <= x - end <= most for x, end in ((low, 0), (high, 1))
    )
    if is_outside or (type(low) is type(high) is int and low >= high):
        raise ValueError(f"{name}: need low < high, within {dtype}, got {low} and {high}")

    def wrapped(x: Any) -> Array:
        if is_array(x):
            return xp.astype(x, working)
        signed = (x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)
        return xp.full((), signed, dtype=working, device=device)

    first, last = wrapped(low), xp.subtract(wrapped(high), 1)
    span = xp.broadcast_to(xp.subtract(last, first), shape)
    draws = xp.astype(xp.add(first, _up_to(span, *draw_key(rng))), dtype, copy=False)
    if is_array(low) or is_array(high):
        is_valid = xp.less(low, high) if is_array(high) else xp.less_equal(low, high - 1)
        return xp.where(is_valid, draws, least)
    return draws


@op(discrete=("key0", "key1", "attempt"))
def _poisson_proposal(
    xp: Namespace, rate: Array, key0: Array, key1: Array, attempt: Array, /
) -> Array:
    """Return a draw less ``floor(rate)``, or NaN, by Hörmann's transformed rejection (1993)."""
    u, v = (
        xp._uniform(rate, 0.0, 1.0, *part_of(xp, (key0, key1), 2 * attempt + part, rate))
        for part in range(2)
    )
    b = 0.931 + 2.53 * xp.sqrt(rate)
    a, margin, whole = 0.02483 * b - 0.059, 0.5 - xp.abs(u - 0.5), xp.floor(rate)
    offset = xp.floor((2 * a / margin + b) * (u - 0.5) + (rate - whole + 0.43))
    level = xp.log((1 - v) * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b))
    count = whole + offset
    return xp.where((count >= 0) & (level <= xp._gamma_logpdf(rate, count + 1)), offset, math.nan)


def _small_poisson(xp: Namespace, rate: Array, level: Array) -> Array:
    """Return the count at which the survival function, summed from the top, passes `level`."""
    log_rate, tail, count = xp.log(rate), xp.zeros_like(rate), xp.zeros_like(rate)
    for start in reversed(range(1, _TOP_COUNT, _RUN)):
        chances = [xp.exp(start * log_rate - rate - math.lgamma(start + 1))]
        for k in range(start + 1, start + _RUN):
            chances.append(chances[-1] * rate * (1 / k))
        for chance in reversed(chances):
            tail = tail + chance
            count = xp.where(level < tail, count + 1, count)
    return count


@op
def _poisson_draw(xp: Namespace, rate: Array, key0: float, key1: float, /) -> Array:
    """Return a draw for each element of `rate`, or -1."""
    dtype = _default_integer(xp, device_of(rate))
    is_valid = (rate >= 0) & (rate <= 2.0 ** (xp.iinfo(dtype).bits - 2))
    is_large = rate >= _LARGE_RATE
    large = xp.where(is_valid & is_large, rate, math.nan)
    offset = first_accepted(xp, _poisson_proposal, large, (key0, key1), refused=0.26)
    level = xp.ndtr(xp._normal(rate, *part_of(xp, (key0, key1), -1, rate)))
    count = _small_poisson(xp, rate, level)
    # Added as integers, since float32 does not hold every large count.
    whole, rest = xp.where(is_large, xp.floor(rate), 0.0), xp.where(is_large, offset, count)
    is_valid = is_valid & ~xp.isnan(rest)
    whole, rest = xp.where(is_valid, whole, 0.0), xp.where(is_valid, rest, -1.0)
    return xp.astype(whole, dtype) + xp.astype(rest, dtype)


_poisson_draw.derivatives.detached = _poisson_proposal.derivatives.detached = True


@on_namespace
@exported("random.poisson")
def poisson(
    shape: int | Shape | None = None,
    rate: Array | float = 1.0,
    *,
    like: Array | None = None,
    rng: Rng = None,
) -> Array:
    """Return counts `k` with probability ``rate**k * exp(-rate) / k!``, as default integers.

    Parameters
    ----------
    shape
        The shape of the result; by default that of `like` and `rate`, broadcast together.
    rate
        The mean count: a number, or an array that broadcasts to `shape`. An entry gives -1 if it is
        negative, NaN, or above half the largest integer; a negative number raises ValueError.
    like, rng
        As for `normal`, except that the dtype of `like` sets only the precision of the work.

    Examples
    --------
    >>> po.random.poisson(10_000, 50.0, rng=0).mean().round()
    np.float64(50.0)
    """
    xp, shape, _, (array,) = real_parameters("random.poisson", shape, like, rng, rate=(rate, 0))
    if is_scalar(rate) and not rate >= 0:
        raise ValueError(f"random.poisson: rate must not be negative, got {rate}")
    return _poisson_draw(xp.broadcast_to(xp._stop_gradient(array), shape), *draw_key(rng))


@on_namespace
@exported("random.categorical")
def categorical(
    shape: int | Shape | None = None,
    logits: Array | None = None,
    *,
    like: Array | None = None,
    rng: Rng = None,
) -> Array:
    """Return indices along the last axis of `logits`, with the probabilities ``softmax(logits)``.

    Each is the place of the largest logit after `gumbel` noise, so the work is that of `shape`
    times the number of classes.

    Parameters
    ----------
    shape
        The shape of the result; by default the leading axes of `logits`, broadcast with `like`.
    logits
        Unnormalised log-probabilities, whose leading axes broadcast to `shape`. A class at ``-inf``
        is never drawn; a row whose largest logit is not finite gives -1.
    like, rng
        As for `normal`.

    Examples
    --------
    >>> po.random.categorical(3, np.array([-np.inf, 0.0, -np.inf]), rng=0)
    array([1, 1, 1])
    """
    name = "random.categorical"
    xp, shape, _, (array,) = real_parameters(name, shape, like, rng, logits=(logits, 1))
    array = xp._stop_gradient(array)
    peak = xp.max(array, axis=-1, keepdims=True)  # large logits would round the noise away
    array = xp.broadcast_to(xp.subtract(array, peak), (*shape, array.shape[-1]))
    chosen = xp.argmax(xp.add(array, xp._gumbel(array, *draw_key(rng))), axis=-1)
    return xp.where(xp.isfinite(peak[..., 0]), chosen, -1)


@op(widen=False)
def _shuffled_range(xp: Namespace, like: Array, key0: float, key1: float, /) -> Array:
    """Return the order of 64 random bits for each element. With 32, ties would be common."""
    high, low = random_words(xp, (key0, key1), tuple(like.shape), device_of(like))
    order = xp.argsort(low, stable=True)
    return xp.take(order, xp.argsort(xp.take(high, order), stable=True))


@on_namespace
@exported("random.permutation")
def permutation(x: Any, axis: int = 0, *, like: Array | None = None, rng: Rng = None) -> Array:
    """Return `x` with its slices along `axis` in a random order. It is differentiable in `x`.

    Parameters
    ----------
    x
        An array, or an int, which stands for ``arange(x)``.
    axis
        The axis to shuffle.
    like
        An array whose library and device the result takes, if `x` is not an array.
    rng
        As for `uniform`. The order depends only on this and on the length of the axis.

    Examples
    --------
    >>> np.sort(po.random.permutation(4, rng=0))
    array([0, 1, 2, 3])
    """
    name = "random.permutation"
    xp, device = _place_of(name, like, rng, x)
    x = xp.asarray(x, device=device) if isinstance(x, (list, tuple, range)) else x
    is_count = not is_array(x) or isinstance(x, np.integer)
    try:
        axis = normalize_axis(axis, 1 if is_count else x.ndim)
        length = checked_count(x, "x, if not an array,") if is_count else x.shape[axis]
    except (TypeError, ValueError, IndexError) as error:
        raise type(error)(f"{name}: {error}") from None
    model = xp.broadcast_to(xp.zeros((), dtype=xp.int32, device=device), (length,))
    order = _shuffled_range(model, *draw_key(rng))
    return order if is_count else xp.take(x, order, axis=axis)
