"""Losses: the cross entropy between labels or probabilities and the softmax of logits."""

from __future__ import annotations

from typing import Any

from portops._core import Array, Namespace, device_of, is_array, normalize_axis, op
from portops._core.shapes import reduced_shape
from portops._ops.log_domain import softmax as _softmax  # noqa: F401 - adds to `xp`
from portops._ops.log_domain.exponentials import exponentials, log_probability
from portops._ops.log_domain.simplex import AxisTuple, total
from portops._primitives.tools.formats import bits_of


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
    wide = xp.int64 if bits_of(xp, labels) == 64 else index_type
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


@op(accepts="real floating", discrete=("targets",), composite=True)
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
    if _are_labels(xp, targets):
        loss = xp._label_loss(logits, targets, axes)[0]
    else:
        loss = xp._probability_loss(logits, targets, axes)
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


@op(discrete=("labels",), widen=False)
def _label_loss(
    xp: Namespace, logits: Array, labels: Any, axes: AxisTuple, /
) -> tuple[Array, Array, Array]:
    """Return the loss, and the peak and the excess of `Exponentials`, which the rules reuse."""
    marked, valid = mark_labels(xp, labels, logits, *axes)
    chosen, terms = total(xp, xp.where(marked, logits, 0), axes), exponentials(xp, logits, axes)
    return xp.where(valid, 0 - log_probability(xp, chosen, terms), xp.nan), terms.peak, terms.excess


@op(widen=False)
def _less_marks(xp: Namespace, p: Array, marked: Array, loss: Array, /) -> Array:
    """Return `p` less 1 at the marked entry, which is ``exp(-loss)``: subtracting could cancel."""
    return xp.where(marked, xp.expm1(0 - loss), p)


_less_marks.defsymmetric("p")(lambda t: t)
_less_marks.defconstant("loss")


def _times_slope(xp: Namespace, t: Array, logits: Array, labels: Any, out: Any, axes: Any) -> Array:
    """Return `t` times the gradient in the logits: their softmax, less 1 at the label."""
    loss, peak, excess = out
    marked, valid = mark_labels(xp, labels, logits, *axes)
    slope = xp._less_marks(xp._softmax_given(logits, peak, excess, axes), marked, loss)
    return xp.chain(xp.chain(t, xp.where(valid, xp.scalar_like(1.0, t), xp.nan)), slope)


@_label_loss.defvjp("logits")
def _(g: Any, xp: Namespace, logits: Array, labels: Any, out: Any, axes: AxisTuple) -> Array:
    return _times_slope(xp, g[0], logits, labels, out, axes)


@_label_loss.defjvp("logits")
def _(t: Array, xp: Namespace, logits: Array, labels: Any, out: Any, axes: AxisTuple) -> Any:
    return total(xp, _times_slope(xp, t, logits, labels, out, axes), axes), None, None


@op(widen=False)
def _probability_loss(xp: Namespace, logits: Array, targets: Array, axes: AxisTuple, /) -> Array:
    return 0 - total(xp, xp.chain(targets, xp.log_softmax(logits, axes)), axes)


@_probability_loss.defvjp("logits")
def _by_logits(g: Array, xp: Namespace, logits: Array, targets: Array, axes: AxisTuple) -> Array:
    return xp.chain(g, xp._balanced(-targets, xp._softmax(logits, axes), axes))


@_probability_loss.defjvp("logits")
def _(t: Array, xp: Namespace, logits: Array, targets: Array, axes: AxisTuple) -> Array:
    return total(xp, _by_logits(t, xp, logits, targets, axes), axes)


@_probability_loss.defvjp("targets")
def _(g: Array, xp: Namespace, logits: Array, axes: AxisTuple) -> Array:
    return xp.chain(-g, xp.log_softmax(logits, axes))


@_probability_loss.defjvp("targets")
def _(t: Array, xp: Namespace, logits: Array, axes: AxisTuple) -> Array:
    return xp._probability_loss(logits, t, axes)
