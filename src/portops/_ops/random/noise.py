"""Adding noise: `dropout` and `gumbel_softmax`."""

from __future__ import annotations

from typing import Any

from portops._core import Array, Namespace, check_number, is_scalar, linear_op, normalize_axis
from portops._core.config import config
from portops._ops.log_domain.exponentials import peak_of
from portops._ops.losses.cross_entropy import mark_labels
from portops._ops.random import sampling as _sampling  # noqa: F401 - adds to `xp`
from portops._ops.random.keys import Rng, draw_key, random_op
from portops._ops.random.uniform import happens


@linear_op
def _dropped(xp: Namespace, x: Array, p: float, key0: float, key1: float, /) -> Array:
    return xp.where(happens(xp, p, x, (key0, key1)), 0, x / (1 - p))


# The same key gives the same mask, so it is made again instead of being stored.
_dropped.deftranspose("x")(lambda g, xp, p, key0, key1: xp._dropped(g, p, key0, key1))


@random_op(accepts="real floating", widen=False)
def dropout(
    xp: Namespace, x: Array, /, p: float = 0.5, *, train: bool | None = None, rng: Rng = None
) -> Array:
    """Set each element to 0 with probability `p`, and divide the others by ``1 - p``.

    A dropped element is 0 even if it was infinite or NaN. Derivatives use the very mask of the
    forward pass, and keep no array for it. In evaluation the result is a copy of `x`.

    Parameters
    ----------
    x
        A real floating-point array.
    p
        A number from 0 to 1. At 1, every element is dropped.
    train
        Whether this is training; by default ``config.train``.
    rng
        None, a seed, a `numpy.random.Generator` or a key from `portops.random.key`.

    Examples
    --------
    >>> np.unique(po.dropout(np.ones(100), 0.75, rng=0))
    array([0., 4.])
    """
    if not (config.train if train is None else train):
        return xp.positive(x)
    return xp._dropped(x, p, *draw_key(rng))


@dropout.defcheck
def _(p: Any) -> None:
    check_number("p", p)
    if not 0 <= p <= 1:
        raise ValueError(f"p must be from 0 to 1, got {p}")


@random_op(accepts="real floating")
def gumbel_softmax(
    xp: Namespace,
    logits: Array,
    /,
    tau: Array | float = 1.0,
    *,
    axis: int = -1,
    hard: bool = False,
    rng: Rng = None,
) -> Array:
    """Return ``softmax((logits + g) / tau)``, for standard Gumbel noise `g`.

    The largest entry is a draw from ``softmax(logits)``. This is a sampler, so it draws in
    evaluation too. Its limits are those of `softmax`.

    Parameters
    ----------
    logits
        Unnormalised log-probabilities.
    tau
        The temperature: a positive number, or an array of them, which is differentiable.
    axis
        The axis of the classes.
    hard
        Return 1 at the largest entry and 0 elsewhere, with the derivatives of the soft result.
    rng
        None, a seed, a `numpy.random.Generator` or a key from `portops.random.key`.

    Examples
    --------
    >>> po.gumbel_softmax(np.array([-np.inf, 0.0, -100.0]), hard=True, rng=0)
    array([0., 1., 0.])
    """
    axis = normalize_axis(axis, logits.ndim)
    peak = peak_of(xp, xp._stop_gradient(logits), (axis,))
    # A large common offset would round the noise away.
    noisy = (logits - xp.where(xp.isfinite(peak), peak, 0)) + xp._gumbel(logits, *draw_key(rng))
    soft = xp.softmax(noisy / tau, axis)
    if not hard or 0 in soft.shape:
        return soft
    marked, _ = mark_labels(xp, xp.argmax(noisy, axis=axis), noisy, axis)
    return xp.astype(marked & (soft > 0), soft.dtype) + (soft - xp._stop_gradient(soft))


@gumbel_softmax.defcheck
def _(logits_shape: tuple[int, ...], tau: Any, tau_shape: tuple[int, ...]) -> None:
    if is_scalar(tau) and not tau > 0:
        raise ValueError(f"tau must be positive, got {tau}")
    if len(tau_shape) > len(logits_shape):
        raise ValueError(f"tau must not have more dimensions than logits, got shape {tau_shape}")
