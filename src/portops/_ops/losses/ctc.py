"""Losses: connectionist temporal classification, for a sequence whose timing is not known."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from portops._core import Array, Namespace, device_of, is_array, op
from portops._core.shapes import checked_count
from portops._loops.api import scan
from portops._ops.validity import nan_unless
from portops._primitives.indexing.gather import as_index, check_indices

_State = tuple[Array, Array]


def _lengths(xp: Namespace, given: Any, name: str, log_probs: Array, most: int) -> Array:
    """Return one length for each example, as a vector. Those given as ints are checked here."""
    device, count = device_of(log_probs), log_probs.shape[1] if log_probs.ndim == 3 else 1
    if not is_array(given):
        listed = given if isinstance(given, Sequence) else [given]
        known = [checked_count(each, name) for each in listed if _is_known(each)]
        if max(known, default=0) > most:
            raise ValueError(f"{name} must be at most {most}, got {max(known)}")
        if len(known) == len(listed):
            given = xp.asarray(known, dtype=xp._index_dtype(device), device=device)
        else:
            given = xp.stack([xp.asarray(each, device=device) for each in listed])
    check_indices(xp, given, name)
    if tuple(given.shape) != (count,) and (given.ndim or log_probs.ndim == 3):
        raise ValueError(
            f"{name} must have one entry for each example in log_probs {tuple(log_probs.shape)}, "
            f"got shape {tuple(given.shape)}"
        )
    return xp.reshape(as_index(xp, given), (count,))


def _is_known(length: Any) -> bool:
    return isinstance(length, np.generic) or not is_array(length)


def _padded(xp: Namespace, targets: Array, lengths: Array, width: int) -> tuple[Array, Array]:
    """Cut concatenated targets into rows of `width`, and tell if the lengths account for them."""
    total = targets.shape[0]
    in_range = (lengths >= 0) & (lengths <= total)
    is_valid = xp.all(in_range) & (xp.sum(lengths) == total)
    starts = xp.cumulative_sum(lengths) - lengths
    at = starts[:, None] + xp._positions((1, width), targets)
    return xp.take(targets, xp.where((at >= 0) & (at < total), at, 0)), is_valid


def _log_likelihoods(
    xp: Namespace, of_blank: Array, of_labels: Array, repeats: Array, lengths: Array
) -> Array:
    """Add up the probabilities of all alignments, one frame at a time.

    `of_labels` has shape (frames, examples, labels). For each label, the state holds the
    log-probability of having reached the blank before it, and that of being at the label itself.
    """

    def previous(labels: Array) -> Array:
        return xp.concat([xp.full_like(labels[:, :1], -xp.inf), labels[:, :-1]], axis=1)

    def step(state: _State, frame: _State) -> tuple[_State, Array]:
        blanks, labels = state
        before = xp.logaddexp(blanks, previous(labels))
        # A label that repeats the previous one can be entered only from the blank between them.
        labels = xp.logaddexp(labels, xp.where(repeats, blanks, before)) + frame[1]
        blanks = before + frame[0]
        # Without this shift the state would grow with the frames, and its differences lose digits.
        peak = xp.max(xp._stop_gradient(xp.maximum(blanks, labels)), axis=1, keepdims=True)
        peak = xp.where(xp.isfinite(peak), peak, 0)
        return (blanks - peak, labels - peak), peak[:, 0]

    place = xp._positions((1, repeats.shape[1]), repeats)
    never = xp.full(repeats.shape, -xp.inf, dtype=of_labels.dtype, device=device_of(of_labels))
    (blanks, labels), peaks = scan(
        step, (xp.where(place == 0, 0, never), never), (of_blank, of_labels)
    )
    ends = xp.where(place == lengths[:, None], xp.logaddexp(blanks, previous(labels)), -xp.inf)
    return xp.logsumexp(ends, axis=1) + xp.sum(peaks, axis=0)


@op(composite=True, fusible=False)
def _ctc_loss(
    xp: Namespace, log_probs: Array, targets: Array, frames: Array, lengths: Array, blank: int, /
) -> Array:
    """Like `ctc_loss`, for a batch of padded targets. A length past their end gives inf."""
    (duration, count, classes), width = log_probs.shape, targets.shape[1] + 1
    # One more column, which never counts, makes room for the blank after the last label.
    spare = xp.zeros((count, 1), dtype=targets.dtype, device=device_of(targets))
    targets = xp.concat([targets, spare], axis=1)
    counts = xp._positions((1, width), targets) < xp.minimum(lengths, width - 1)[:, None]
    is_label = (targets >= 0) & (targets < classes) & (targets != blank)
    is_valid = xp.all(is_label | ~counts, axis=1) & (frames >= 0) & (frames <= duration)
    targets = xp.where(counts & is_label, targets, blank)
    # After an example's last frame a blank is certain, which changes no alignment's probability.
    is_running = xp._positions((duration, 1, 1), targets) < frames[:, None]
    of_blank = xp.where(is_running, log_probs[:, :, blank : blank + 1], 0)
    rows = xp.reshape(log_probs, (duration, count * classes))
    of_labels = xp.take(rows, targets + classes * xp._positions((count, 1), targets), axis=1)
    of_labels = xp.where(is_running & counts, of_labels, -xp.inf)
    repeats = targets == xp.roll(targets, 1, axis=1)
    return nan_unless(xp, is_valid, 0 - _log_likelihoods(xp, of_blank, of_labels, repeats, lengths))


@op(
    accepts="real floating",
    discrete=("targets", "input_lengths", "target_lengths"),
    composite=True,
    fusible=False,
)
def ctc_loss(
    xp: Namespace,
    log_probs: Array,
    targets: Array,
    input_lengths: Sequence[Any] | Array | int,
    target_lengths: Sequence[Any] | Array | int,
    *,
    blank: int = 0,
) -> Array:
    """Return ``-log(p)`` for each example, where `p` adds up the alignments of its target.

    An alignment gives a class to each frame, and becomes the target when runs of one class are
    merged and the blanks are then dropped. If there is none, the loss is inf and its gradient 0.
    The gradient is the true one, whether or not `log_probs` are normalised; PyTorch's agrees
    with it once both have passed through `log_softmax`. The frames are the steps of a `scan`.

    A length that is out of range raises ValueError if it is an int. In an array it gives NaN for
    that example, as does a label that is out of range or is `blank`.

    Parameters
    ----------
    log_probs
        Shape ``(T, N, C)`` for `T` frames, `N` examples and `C` classes, or ``(T, C)`` for one
        example. It may hold ``-inf``.
    targets
        Integer labels: rows of shape ``(N, S)``, padded with anything, or ``(S,)`` for one
        example. A batch's targets may also be concatenated in one vector.
    input_lengths, target_lengths
        How many frames and how many labels each example has, as an array of integers or a
        sequence; for one example, also an int. Later frames and labels are ignored.
    blank
        The class that stands for no label.

    Examples
    --------
    Of the four alignments of two frames, all but two blanks spell the label 1:

    >>> loss = po.ctc_loss(np.log(np.full((2, 2), 0.5)), np.array([1]), 2, 1)
    >>> print(np.exp(-loss).round(6))
    0.75
    """
    _check_shapes(xp, log_probs, targets)
    duration, classes, width = log_probs.shape[0], log_probs.shape[-1], targets.shape[-1]
    if (blank := checked_count(blank, "blank")) >= classes:
        raise ValueError(f"blank must be one of the {classes} classes, got {blank}")
    frames = _lengths(xp, input_lengths, "input_lengths", log_probs, duration)
    lengths = _lengths(xp, target_lengths, "target_lengths", log_probs, width)
    targets, is_valid = as_index(xp, targets), (lengths >= 0) & (lengths <= width)
    shape = tuple(log_probs.shape[1:-1])
    if not shape:
        log_probs, targets = log_probs[:, None, :], targets[None, :]
    elif shape == (0,):
        return xp.sum(log_probs, axis=(0, 2))
    elif targets.ndim == 1:
        longest = min(width, duration)  # a longer target has no alignment
        if isinstance(target_lengths, Sequence) and all(map(_is_known, target_lengths)):
            if (total := sum(map(int, target_lengths))) != width:
                raise ValueError(f"target_lengths add up to {total}, but there are {width} targets")
            longest = int(max(target_lengths))
        targets, is_valid = _padded(xp, targets, lengths, longest)
    losses = xp._ctc_loss(log_probs, targets, frames, lengths, blank)
    return xp.reshape(nan_unless(xp, is_valid, losses), shape)


def _check_shapes(xp: Namespace, log_probs: Array, targets: Array) -> None:
    check_indices(xp, targets, "targets")
    shape, given = tuple(getattr(log_probs, "shape", ())), tuple(targets.shape)
    if len(shape) not in (2, 3):
        raise ValueError(f"log_probs must have shape (T, N, C) or (T, C), got {shape}")
    if not given or given[:-1] not in ((), shape[1:-1]):
        raise ValueError(
            f"targets must be a vector, or have a row for each example in log_probs {shape}, "
            f"got shape {given}"
        )
