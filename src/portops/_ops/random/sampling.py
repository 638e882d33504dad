"""Random arrays. Each call draws one key, and each element follows from it and its index."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from portops._core import (
    Array,
    Namespace,
    Shape,
    exported,
    is_array,
    is_scalar,
    member,
    op,
)
from portops._core.backend import BY_TYPE
from portops._core.builtin import builtin
from portops._core.namespace import F
from portops._core.trace import ACTIVE
from portops._ops.random.arguments import check_source, template_for
from portops._ops.random.keys import RandomOp, Rng, draw_key
from portops._ops.random.uniform import folded_uniform, happens, representable_interval

# These take only the shape, the dtype and the device of `like`.


@op
def _normal(xp: Namespace, like: Array, key0: float, key1: float, /) -> Array:
    upper, tail = folded_uniform(xp, like, (key0, key1))
    lower = xp.ndtri(tail)
    return xp.where(upper, -lower, lower)


@op
def _gumbel(xp: Namespace, like: Array, key0: float, key1: float, /) -> Array:
    upper, tail = folded_uniform(xp, like, (key0, key1))
    return -xp.log(-xp.where(upper, xp.log1p(-tail), xp.log(tail)))


@op
def _bernoulli(xp: Namespace, like: Array, p: Array, key0: float, key1: float, /) -> Array:
    outcome = xp.astype(happens(xp, p, like, (key0, key1)), like.dtype)
    return outcome if is_scalar(p) else xp.where((p >= 0) & (p <= 1), outcome, xp.nan)


for _sampler in (_normal, _gumbel, _bernoulli):
    _sampler.defconstant("like")
    _sampler.derivatives.detached = True
_bernoulli.defconstant("p")


def _located(sampler: Any, name: str, shape: Any, loc: Any, scale: Any, like: Any, rng: Rng) -> Any:
    """Return ``loc + scale * z``, where `sampler` draws `z`."""
    xp, template = template_for(name, shape, like, rng, loc=loc, scale=scale)
    if is_scalar(scale) and not scale >= 0:
        raise ValueError(f"{name}: scale must not be negative, got {scale}")
    sample = sampler(template, *draw_key(rng))
    sample = sample if type(scale) in (int, float) and scale == 1 else xp.multiply(sample, scale)
    sample = sample if type(loc) in (int, float) and loc == 0 else xp.add(sample, loc)
    return xp.astype(sample, template.dtype, copy=False)


@exported("random.uniform")
def uniform(
    shape: int | Shape | None = None,
    low: float = 0.0,
    high: float = 1.0,
    *,
    like: Array | None = None,
    rng: Rng = None,
) -> Array:
    """Return numbers that are uniform in ``[low, high)``. Rounding never gives `high`.

    Parameters
    ----------
    shape
        The shape of the result; by default that of `like`.
    low, high
        Numbers with ``low < high``, whose difference is finite in the result's dtype.
    like
        A real floating-point array, whose library, dtype and device the result takes. Without
        it, the result is a NumPy array of float64, or has the library of a key.
    rng
        None, a seed, a `numpy.random.Generator` or a `key`. A seed gives the same stream on every
        back end, and nearly the same numbers in every dtype.

    Examples
    --------
    >>> po.random.uniform(3, like=np.ones(1, dtype=np.float32), rng=0).dtype
    dtype('float32')
    """
    return _sample("random.uniform", shape, low, high, like, rng)


def _uniform_between(name: str, shape: Any, low: Any, high: Any, like: Any, rng: Rng) -> Any:
    xp, template = template_for(name, shape, like, rng)
    if any(getattr(bound, "ndim", 0) or not hasattr(bound, "__float__") for bound in (low, high)):
        raise TypeError("random.uniform: low and high must be numbers; scale the result instead")
    low, high = (1.0 * bound if is_scalar(bound) else float(bound) for bound in (low, high))
    if not (low < high and max(high - low, high, -low) <= float(xp.finfo(template.dtype).max)):
        raise ValueError(
            f"random.uniform: low and high need low < high, within the range of "
            f"{template.dtype}, got low={low} and high={high}"
        )
    interval = representable_interval(xp, low, high, template.dtype)
    return xp._uniform(template, *interval, *draw_key(rng))


@exported("random.normal")
def normal(
    shape: int | Shape | None = None,
    loc: Array | float = 0.0,
    scale: Array | float = 1.0,
    *,
    like: Array | None = None,
    rng: Rng = None,
) -> Array:
    """Return ``loc + scale * z`` for standard normal `z`, which is ``ndtri`` of a uniform number.

    Parameters
    ----------
    shape
        The shape of the result; by default that of `like`, `loc` and `scale`, broadcast together.
    loc, scale
        The mean and the standard deviation: numbers, or arrays that broadcast to `shape` and are
        differentiable. A negative number for `scale` raises ValueError.
    like
        As for `uniform`. If it is left out, the first parameter that is an array takes its place.
    rng
        As for `uniform`.

    Examples
    --------
    >>> po.random.normal((2,), 5.0, 0.0, rng=0)
    array([5., 5.])
    """
    return _sample("random.normal", shape, loc, scale, like, rng)


@exported("random.gumbel")
def gumbel(
    shape: int | Shape | None = None,
    loc: Array | float = 0.0,
    scale: Array | float = 1.0,
    *,
    like: Array | None = None,
    rng: Rng = None,
) -> Array:
    """Return ``loc - scale * log(-log(u))`` for uniform `u`, which is never 0 or 1.

    Parameters
    ----------
    shape
        The shape of the result; by default that of `like`, `loc` and `scale`, broadcast together.
    loc, scale
        The mode and the width: numbers, or arrays that broadcast to `shape` and are differentiable.
        A negative number for `scale` raises ValueError.
    like, rng
        As for `normal`.

    Examples
    --------
    >>> po.random.gumbel(100_000, rng=0).mean().round(1)  # Euler's constant
    np.float64(0.6)
    """
    return _sample("random.gumbel", shape, loc, scale, like, rng)


@exported("random.bernoulli")
def bernoulli(
    shape: int | Shape | None = None,
    p: Array | float = 0.5,
    *,
    like: Array | None = None,
    rng: Rng = None,
) -> Array:
    """Return 1 with probability `p` and else 0, in the floating-point dtype of `like`.

    Parameters
    ----------
    shape
        The shape of the result; by default that of `like` and `p`, broadcast together.
    p
        A number from 0 to 1, or an array that broadcasts to `shape`. The derivative in it is 0, and
        an entry outside that range gives NaN.
    like, rng
        As for `normal`.

    Examples
    --------
    >>> po.random.bernoulli(p=np.array([0.0, 1.0]), rng=0)
    array([0., 1.])
    """
    return _sample("random.bernoulli", shape, p, None, like, rng)


def _ones_at_random(name: str, shape: Any, p: Any, _: None, like: Any, rng: Rng) -> Any:
    xp, template = template_for(name, shape, like, rng, p=p)
    if is_scalar(p) and not 0 <= p <= 1:
        raise ValueError(f"random.bernoulli: p must be from 0 to 1, got {p}")
    outcome = _bernoulli(template, p, *draw_key(rng))
    return xp.astype(outcome, template.dtype, copy=False)


_SAMPLERS: dict[str, Callable[..., Array]] = {
    "random.uniform": _uniform_between,
    "random.normal": partial(_located, _normal),
    "random.gumbel": partial(_located, _gumbel),
    "random.bernoulli": _ones_at_random,
}
_NO_ARRAYS = frozenset({int, float, tuple, type(None)})


class _Samplers(RandomOp[..., Array]):
    def reword(self, error: Exception, given: Any) -> None:
        """Leave the message alone: it already has the name of the public function."""


@builtin
@partial(_Samplers, widen=False)
def _sampled(xp: Namespace, name: str, shape: Any, a: Any, b: Any, like: Any, rng: Rng) -> Array:
    return _SAMPLERS[name](name, shape, a, b, like, rng)


def _sample(name: str, *values: Any) -> Array:
    """Run the named sampler. On a GPU it is one cached program, so its checks are not repeated."""
    *_, like, rng = values
    check_source(name, like, rng)
    kinds = set(map(type, values[:-1])) - _NO_ARRAYS
    backend = BY_TYPE.get(kinds.pop()) if len(kinds) == 1 else None
    if backend is not None and backend.compiles_always() and ACTIVE.get() is None:
        return _sampled(name, *values)
    return _SAMPLERS[name](name, *values)


def on_namespace(sampler: F) -> F:
    """Offer `sampler` as a member of `xp`: with no array, it samples in the library of `xp`."""

    def sample(xp: Namespace, /, *args: Any, like: Array | None = None, **kwargs: Any) -> Array:
        if like is None and not any(map(is_array, (*args[1:], *kwargs.values()))):
            like = xp.zeros(())
        return sampler(*args, like=like, **kwargs)

    sample.__name__, sample.__doc__ = sampler.__name__, sampler.__doc__
    member(f"random.{sampler.__name__}")(sample)
    return sampler


for _public in (uniform, normal, gumbel, bernoulli):
    on_namespace(_public)
