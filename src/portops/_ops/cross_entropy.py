"""The cross entropy between class labels or probabilities and the softmax of logits."""

from __future__ import annotations

from typing import Any

from portops._core import Array, Namespace, device_of, is_array, normalize_axis, op
from portops._core.shapes import reduced_shape
from portops._ops.simplex import total
from portops._ops.softmax import log_probability


def _are_labels(xp: Namespace, targets: Any) -> bool:
    """Tell class labels from floating-point targets."""
    return type(targets) is int or not xp._info(targets.dtype).inexact


def mark_labels(xp: Namespace, labels: Any, scores: Array, axis: int) -> tuple[Array, Array]:
    """Return where in `scores` each label points, and whether it is in range at all.

    Comparing indices, unlike gathering, fuses with the rest of a loss.
    """
    shape, device, classes = tuple(scores.shape), device_of(scores), scores.shape[axis]
    index_type = xp.int32 if classes < 2**31 else xp.int64
    kept = reduced_shape(shape, (axis,), keepdims=True)
    if type(labels) is int:
        labels = xp.full(kept, min(max(labels, -1), classes), dtype=index_type, device=device)
    wide = xp.int64 if xp._info(labels.dtype).bits == 64 else index_type
    labels = xp.astype(xp.reshape(labels, kept), wide, copy=False)
    valid = (labels >= 0) & (labels < classes)
    along = tuple(classes if each == axis else 1 for each in range(len(shape)))
    index = xp._flat_index(along, dtype=index_type, device=device)
    return index == xp.astype(labels, index_type, copy=False), valid


def _check_labels(xp: Namespace, labels: Any, shape: tuple[int, ...], axis: int) -> None:
    """Raise unless `labels` are integers, one for each example in scores of this shape."""
    if type(labels) is int:
        return
    if not is_array(labels) or xp._info(labels.dtype).kind not in ("signed", "unsigned"):
        raise TypeError(f"targets must be integer labels, got {getattr(labels, 'dtype', labels)}")
    wanted = reduced_shape(shape, (axis,), keepdims=False)
    if tuple(labels.shape) != wanted:
        raise ValueError(f"targets must have shape {wanted} as labels, got {tuple(labels.shape)}")


@op(accepts="real floating", discrete=("targets",))
def cross_entropy(xp: Namespace, logits: Array, targets: Array, /, axis: int = -1) -> Array:
    """Return ``-sum(targets * log_softmax(logits))`` over `axis`: one loss for each example.

    A class of probability 0 adds nothing, even if its logit is ``-inf``. The loss and its
    derivatives keep their relative accuracy when the prediction is confident and right.

    Parameters
    ----------
    logits
        Unnormalised log-probabilities.
    targets
        Integer labels, with the shape of `logits` less `axis`; or probabilities, with the
        shape of `logits`. A negative or too large label gives NaN, in the gradient too; to
        ignore such examples, select the others' losses with `where`.
    axis
        The axis of the classes.

    Examples
    --------
    >>> po.cross_entropy(np.array([[40.0, 0.0], [0.0, 0.0]]), np.array([0, 1]))
    array([4.24835426e-18, 6.93147181e-01])
    """
    axes = (normalize_axis(axis, logits.ndim),)
    if not _are_labels(xp, targets):
        return 0 - xp.sum(xp._chain(targets, log_probability(xp, logits, logits, axes)), axis=axes)
    marked, valid = mark_labels(xp, targets, logits, *axes)
    chosen = total(xp, xp.where(marked, logits, 0), axes)
    loss = xp.where(valid, 0 - log_probability(xp, chosen, logits, axes), xp.nan)
    return xp.reshape(loss, reduced_shape(tuple(logits.shape), axes, keepdims=False))


@cross_entropy.defcheck
def _(xp: Namespace, logits: Array, targets: Any, axis: int) -> None:
    shape = tuple(getattr(logits, "shape", ()))
    axis = normalize_axis(axis, len(shape))
    if not (is_array(targets) and xp._info(targets.dtype).kind == "real"):
        _check_labels(xp, targets, shape, axis)
    elif tuple(targets.shape) != shape:
        raise ValueError(
            f"floating-point targets are probabilities, and must have the shape of logits, "
            f"{shape}, got {tuple(targets.shape)}; labels must be integers"
        )


def _per_class(xp: Namespace, g: Array, logits: Array, axis: int) -> Array:
    axes = (normalize_axis(axis, logits.ndim),)
    return xp.reshape(g, reduced_shape(tuple(logits.shape), axes, keepdims=True))


def _weighted_slope(xp: Namespace, weight: Any, logits: Array, targets: Any, axis: int) -> Array:
    """Return ``weight * (softmax(logits) * sum(targets) - targets)``."""
    axes = (normalize_axis(axis, logits.ndim),)
    p = xp._softmax(logits, axes)
    if not _are_labels(xp, targets):
        return xp._chain(weight, xp._balanced(-targets, p, axes))
    marked, valid = mark_labels(xp, targets, logits, *axes)
    one = xp.where(valid, xp._scalar_like(1.0, logits), xp.nan)
    return xp._chain(xp._chain(weight, one), xp._less_marks(p, marked, axes))


@op(discrete=("marked",), widen=False)
def _less_marks(xp: Namespace, p: Array, marked: Array, axes: tuple[int, ...], /) -> Array:
    """Return probabilities less 1 at the marked entry, where subtracting could cancel."""
    others = total(xp, xp.where(marked, 0, p), axes)
    return xp.where(marked, xp.where(total(xp, p, axes) == 0, -1, 0 - others), p)


_less_marks.defvjp("p")(_less_marks.defjvp("p")(lambda t: t))


@cross_entropy.defvjp("logits")
def _(g: Array, xp: Namespace, logits: Array, targets: Any, axis: int) -> Array:
    return _weighted_slope(xp, _per_class(xp, g, logits, axis), logits, targets, axis)


@cross_entropy.defjvp("logits")
def _(t: Array, xp: Namespace, logits: Array, targets: Any, axis: int) -> Array:
    return xp.sum(_weighted_slope(xp, t, logits, targets, axis), axis=axis)


@cross_entropy.defvjp("targets")
def _(g: Array, xp: Namespace, logits: Array, axis: int) -> Array:
    return xp._chain(-_per_class(xp, g, logits, axis), xp.log_softmax(logits, axis))


@cross_entropy.defjvp("targets")
def _(t: Array, xp: Namespace, logits: Array, axis: int) -> Array:
    return -xp.sum(xp._chain(t, xp.log_softmax(logits, axis)), axis=axis)
