"""Normalisation: layer, RMS, group and batch normalisation, and unit vectors."""

from __future__ import annotations

import math
from typing import Any

from portops._core import (
    Array,
    Axes,
    Namespace,
    Shape,
    check_number,
    gives_several,
    is_array,
    normalize_axes,
    normalize_axis,
    op,
)
from portops._core.config import config
from portops._core.shapes import checked_count


def _check_eps(eps: Any) -> None:
    check_number("eps", eps)
    if not 0 <= eps < math.inf:
        raise ValueError(f"eps must be finite and not negative, got {eps}")


def _check_affine(x_shape: Shape, scale_shape: Shape, shift_shape: Shape, eps: Any) -> None:
    _check_eps(eps)
    for name, shape in (("scale", scale_shape), ("shift", shift_shape)):
        pairs = zip(reversed(shape), reversed(x_shape), strict=False)
        if len(shape) > len(x_shape) or any(size not in (1, full) for size, full in pairs):
            raise ValueError(f"{name} must broadcast to the shape of x, {x_shape}, got {shape}")


@op(accepts="real floating", composite=True, widen=False)
def layer_norm(
    xp: Namespace,
    x: Array,
    /,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    axis: Axes = -1,
    eps: float = 1e-5,
) -> Array:
    """Return ``(x - mean(x)) / sqrt(var(x) + eps) * scale + shift``, over `axis`.

    It stays accurate under a large common offset, and where the variance itself would overflow
    or underflow. With ``eps=0``, a constant row normalises to 0, with gradient 0. A row that
    holds an infinity gives NaN.

    Parameters
    ----------
    x
        A real floating-point array.
    scale, shift
        Arrays that broadcast to the shape of `x`, whatever `axis` is.
    axis
        An int, a tuple of ints, or None for all axes.
    eps
        A number, 0 or more, added to the variance, which is the mean of the squares.

    Examples
    --------
    >>> po.layer_norm(np.array([1e30, 3e30], dtype=np.float32))
    array([-1.,  1.], dtype=float32)
    """
    return xp._standardize(x, normalize_axes(axis, x.ndim), eps, "deviation", scale, shift)


layer_norm.defcheck(_check_affine)


@op(accepts="real floating", composite=True, widen=False)
def rms_norm(
    xp: Namespace,
    x: Array,
    /,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    axis: Axes = -1,
    eps: float = 1e-5,
) -> Array:
    """Return ``x / sqrt(mean(x**2) + eps) * scale + shift``, over `axis`.

    No square overflows or underflows. With ``eps=0``, a row of zeros normalises to 0, with gradient
    0. Infinite entries count as equally large.

    Parameters
    ----------
    x
        A real floating-point array.
    scale, shift
        Arrays that broadcast to the shape of `x`, whatever `axis` is.
    axis
        An int, a tuple of ints, or None for all axes.
    eps
        A number, 0 or more, added to the mean of the squares.

    Examples
    --------
    >>> po.rms_norm(np.array([1e200, -1e200]))
    array([ 1., -1.])
    """
    return xp._standardize(x, normalize_axes(axis, x.ndim), eps, "rms", scale, shift)


rms_norm.defcheck(_check_affine)


@op(accepts="real floating", composite=True)
def normalize(xp: Namespace, x: Array, /, axis: Axes = -1, *, eps: float = 0.0) -> Array:
    """Return ``x / max(norm(x), eps)``, with the 2-norm over `axis`.

    No square overflows or underflows, so `eps` is needed only to bound the gradient. With
    ``eps=0``, a row of zeros gives 0, with gradient 0. Infinite entries count as equally large.

    Parameters
    ----------
    x
        A real floating-point array.
    axis
        The axes that form one vector: an int, a tuple of ints, or None for all.
    eps
        A number, 0 or more. A vector that is shorter than this is divided by it instead.

    Examples
    --------
    >>> po.normalize(np.array([[3e-200, 4e-200], [0.0, 0.0]]))
    array([[0.6, 0.8],
           [0. , 0. ]])
    """
    axes = normalize_axes(axis, x.ndim)
    unit = xp._standardize(x, axes, 0.0, "norm")
    if eps == 0:
        return unit
    return xp.where(xp.sum(x * unit, axis=axes, keepdims=True) < eps, x / eps, unit)


normalize.defcheck(_check_eps)


def _check_per_channel(x: Array, axis: int, **arrays: Any) -> None:
    channels = x.shape[normalize_axis(axis, len(getattr(x, "shape", ())))]
    for name, array in arrays.items():
        if is_array(array) and tuple(array.shape) != (channels,):
            raise ValueError(
                f"{name} must have one entry for each of {channels} channels, "
                f"got shape {tuple(array.shape)}"
            )


def _laid_out(xp: Namespace, per_channel: Any, shape: Shape) -> Any:
    """Reshape an array with one entry for each channel, so that it broadcasts against `x`."""
    return xp.reshape(per_channel, shape) if is_array(per_channel) else per_channel


@op(accepts="real floating", composite=True, widen=False)
def group_norm(
    xp: Namespace,
    x: Array,
    /,
    num_groups: int,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    axis: int = 1,
    eps: float = 1e-5,
) -> Array:
    """Apply `layer_norm` to each group of neighbouring channels of each example.

    Parameters
    ----------
    x
        Examples along the first axis, and channels along `axis`.
    num_groups
        How many groups of equal size the channels form.
    scale, shift
        One entry for each channel.
    axis
        The axis of the channels. Each group's statistics cover all other axes but the first.
    eps
        As in `layer_norm`, whose limits apply too.

    Examples
    --------
    >>> po.group_norm(np.array([[1.0, 3.0, 30.0, 10.0]]), 2, eps=0)
    array([[-1.,  1.,  1., -1.]])
    """
    axis, shape = normalize_axis(axis, x.ndim), tuple(x.shape)
    groups = (num_groups, shape[axis] // num_groups)
    grouped = xp.reshape(x, (*shape[:axis], *groups, *shape[axis + 1 :]))
    axes = tuple(each for each in range(1, x.ndim + 1) if each != axis)
    layout = (*groups, *[1] * (x.ndim - axis - 1))
    affine = [_laid_out(xp, each, layout) for each in (scale, shift)]
    return xp.reshape(xp._standardize(grouped, axes, eps, "deviation", *affine), shape)


@group_norm.defcheck
def _(x: Array, num_groups: Any, scale: Any, shift: Any, axis: int, eps: Any) -> None:
    _check_eps(eps)
    _check_per_channel(x, axis, scale=scale, shift=shift)
    if normalize_axis(axis, x.ndim) == 0:
        raise ValueError(f"axis {axis} holds the examples, so it cannot hold the channels")
    if x.shape[axis] % checked_count(num_groups, "num_groups", least=1):
        raise ValueError(f"num_groups must divide the {x.shape[axis]} channels, got {num_groups}")


@gives_several
@op(accepts="real floating", composite=True, fusible=False)
def batch_norm(
    xp: Namespace,
    x: Array,
    /,
    scale: Array | None = None,
    shift: Array | None = None,
    mean: Array | None = None,
    var: Array | None = None,
    *,
    axis: int = 1,
    eps: float = 1e-5,
    momentum: float = 0.1,
    train: bool | None = None,
) -> tuple[Array, Array, Array]:
    """Normalise each channel over all other axes, and return ``(y, mean, var)``.

    ``y = (x - m) / sqrt(v + eps) * scale + shift``. In training, `m` and `v` are the batch's
    own, as in `layer_norm`; in evaluation they are `mean` and `var`. Nothing is kept between
    calls: pass the statistics that one call returns to the next.

    Parameters
    ----------
    x
        A real floating-point array, with channels along `axis`.
    scale, shift
        One entry for each channel.
    mean, var
        The running statistics, one entry for each channel. Evaluation needs them, and returns
        them unchanged. Training moves them towards the batch's mean and unbiased variance, or
        returns those if none are given.
    axis
        The axis of the channels.
    eps
        A number, 0 or more, added to the variance.
    momentum
        The batch's share of the new running statistics, from 0 to 1.
    train
        Whether this is training; by default ``config.train``.

    Examples
    --------
    >>> y, mean, var = po.batch_norm(np.array([[1.0], [3.0]]), eps=0)
    >>> y.ravel(), mean, var
    (array([-1.,  1.]), array([2.]), array([2.]))
    >>> po.batch_norm(np.array([[2.0]]), mean=mean, var=var, train=False)[0]
    array([[0.]])
    """
    axis = normalize_axis(axis, x.ndim)
    layout = (x.shape[axis], *[1] * (x.ndim - axis - 1))
    scale, shift = _laid_out(xp, scale, layout), _laid_out(xp, shift, layout)
    if not (config.train if train is None else train):
        if mean is None:
            raise ValueError("evaluation needs the running statistics, mean and var")
        factor = xp.rsqrt(xp.reshape(var, layout) + eps)
        y = (x - xp.reshape(mean, layout)) * (factor if scale is None else factor * scale)
        return y if shift is None else y + shift, mean, var
    axes = tuple(each for each in range(x.ndim) if each != axis)
    if (count := math.prod(x.shape[each] for each in axes)) < 2:
        raise ValueError(f"training needs at least 2 values for each channel, got {count}")
    new_mean, new_var = xp.mean(x, axis=axes), xp.var(x, axis=axes, correction=1)
    if mean is not None:
        new_mean = xp.linear_interpolate(momentum, new_mean, mean)
        new_var = xp.linear_interpolate(momentum, new_var, var)
    return xp._standardize(x, axes, eps, "deviation", scale, shift), new_mean, new_var


@batch_norm.defcheck
def _(
    x: Array, scale: Any, shift: Any, mean: Any, var: Any, axis: int, eps: Any, momentum: Any
) -> None:
    _check_eps(eps)
    _check_per_channel(x, axis, scale=scale, shift=shift, mean=mean, var=var)
    if not ((mean is None and var is None) or (is_array(mean) and is_array(var))):
        raise TypeError("mean and var must both be arrays, or both be left out")
    if not 0 <= momentum <= 1:
        raise ValueError(f"momentum must be from 0 to 1, got {momentum}")
