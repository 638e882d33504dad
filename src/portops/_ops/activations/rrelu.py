"""Activation functions: the randomised leaky rectifier."""

from __future__ import annotations

from typing import Any

from portops._core import (
    Array,
    Namespace,
    device_of,
    elementwise,
    gives_several,
    is_array,
    is_scalar,
    op,
)
from portops._core.config import config
from portops._ops.random.keys import Rng, draw_key, random_op
from portops._ops.random.uniform import representable_interval


@elementwise(accepts="real floating", widen=False)
def _sloped(xp: Namespace, x: Array, slope: Array, /) -> Array:
    return xp.where(x >= 0, x, x * slope)


@_sloped.defsymmetric("x")
def _along_x(t: Array, xp: Namespace, x: Array, slope: Array) -> Array:
    return xp.where(x >= 0, t, xp.chain(t, slope))


_sloped.defpartials(slope=lambda xp, x: xp.where(x >= 0, 0, x))


@op(widen=False)
def _randomly_sloped(
    xp: Namespace, x: Array, first: float, last: float, key0: float, key1: float, /
) -> Array:
    return xp._sloped(x, xp._uniform(x, first, last, key0, key1))


@_randomly_sloped.defsymmetric("x")
def _(
    t: Array, xp: Namespace, x: Array, first: float, last: float, key0: float, key1: float
) -> Array:
    # The same key gives the same slopes, so they are made again instead of being stored.
    return _along_x(t, xp, x, xp._uniform(x, first, last, key0, key1))


@gives_several
@random_op(accepts="real floating", widen=False)
def rrelu(
    xp: Namespace,
    x: Array,
    /,
    l: float = 1 / 8,  # noqa: E741
    u: float = 1 / 3,
    *,
    r: Array | None = None,
    return_r: bool = False,
    train: bool | None = None,
    rng: Rng = None,
) -> Any:
    """Return ``where(x >= 0, x, x * r)`` for random slopes `r`. The slope at 0 is 1.

    Parameters
    ----------
    x
        A real floating-point array.
    l, u
        In training, each `r` is uniform in ``[l, u)``; in evaluation it is ``(l + u) / 2``.
        They need ``0 <= l < u < 1``.
    r
        Slopes to use in training instead of drawing them, with the shape and dtype of `x`.
    return_r
        Return ``(y, r)``.
    train
        Whether this is training; by default ``config.train``.
    rng
        None, a seed, a `numpy.random.Generator` or a key from `portops.random.key`.

    Examples
    --------
    >>> po.rrelu(np.array([-1.0, 2.0]), 0.25, 0.75, train=False)
    array([-0.5,  2. ])
    """
    if not (config.train if train is None else train):
        slope = (l + u) / 2
        y = xp._sloped(x, slope)
        return (y, xp.full(x.shape, slope, dtype=x.dtype, device=device_of(x))) if return_r else y
    if r is None:
        draw = (*representable_interval(xp, l, u, x.dtype), *draw_key(rng))
        if not return_r:
            return xp._randomly_sloped(x, *draw)
        r = xp._uniform(x, *draw)
    return (xp._sloped(x, r), r) if return_r else xp._sloped(x, r)


@rrelu.defcheck
def _(x: Array, l: float, u: float, r: Any) -> None:  # noqa: E741
    if not (is_scalar(l) and is_scalar(u)):
        raise TypeError(f"l and u must be Python numbers, got l={l!r} and u={u!r}")
    if not 0 <= l < u < 1:
        raise ValueError(f"l and u need 0 <= l < u < 1, got l={l} and u={u}")
    if r is not None:
        if not is_array(x):
            raise TypeError(f"x must be an array when r is given, got {x!r}")
        if not is_array(r) or r.dtype != x.dtype:
            raise TypeError(
                f"r must be an array of {x.dtype}, as x is, got {getattr(r, 'dtype', r)}"
            )
        if r.shape != x.shape:
            raise ValueError(f"r must have the shape of x, {x.shape}, got {r.shape}")
