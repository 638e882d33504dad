"""Convolutions."""

from __future__ import annotations

from typing import Literal

from portops._core import Array, Namespace, is_array, op
from portops._core.shapes import checked_count
from portops._graph.windows import Slide
from portops._ops.signals.filtering import spread
from portops._ops.signals.geometry import Padding, PerAxis, margins, per_axis, slides_over


def _operands(xp: Namespace, x: Array, w: Array, groups: int) -> tuple[Array, Array]:
    """Check the ranks. Return both arrays in one dtype, and `x` with an axis of examples."""
    if not (is_array(x) and is_array(w)):
        raise TypeError("x and w must be arrays")
    if not (3 <= w.ndim <= 5 and x.ndim in (w.ndim, w.ndim - 1)):
        raise ValueError(
            "w must have two axes of channels and 1 to 3 spatial ones, and x the shape "
            "(examples, channels, *spatial) or (channels, *spatial)"
        )
    if 0 in w.shape[2:]:
        raise ValueError("the filter must not be empty")
    if w.shape[0] % checked_count(groups, "groups", 1):
        raise ValueError(f"{groups} groups do not divide the {w.shape[0]} channels of w")
    dtype = xp.result_type(x.dtype, w.dtype)
    x, w = (xp.astype(each, dtype, copy=False) for each in (x, w))
    return x if x.ndim == w.ndim else x[None, ...], w


@op(composite=True, accepts="numeric")
def conv(
    xp: Namespace,
    x: Array,
    w: Array,
    /,
    *,
    stride: PerAxis = 1,
    padding: Padding | Literal["valid", "same"] = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Array:
    """Apply filters to every window of a signal, an image or a volume, as PyTorch's ``conv2d``.

    ``out[n, o, i] = sum(w[o, c, j] * x[n, c, i * stride + j * dilation - padding])``, over the
    channels ``c`` and the filter's positions ``j``. So the filter is neither flipped nor
    conjugated. Add a bias yourself: under `fuse` it joins the same kernel.

    Parameters
    ----------
    x
        An array of shape ``(examples, channels, *spatial)``, with 1 to 3 spatial axes. The axis
        of examples may be left out, and the result then has none.
    w
        The filters, of shape ``(filters, channels // groups, *size)``.
    stride
        The distance between windows: an int, or one for each spatial axis.
    padding
        How many zeros to put at each end: an int, or for each spatial axis an int or a
        ``(before, after)`` pair. ``"valid"`` is 0. With a stride of 1, ``"same"`` keeps the
        shape, and puts any odd zero at the end. For other borders, call `pad` first.
    dilation
        The distance between a window's elements: an int, or one for each spatial axis.
    groups
        Cut the channels and the filters into so many groups, each of which sees only its own.

    Returns
    -------
    array
        Of shape ``(examples, filters, *steps)``. An axis of length ``n``, padding included, has
        ``(n - (size - 1) * dilation - 1) // stride + 1`` steps.

    Examples
    --------
    >>> x, w = np.array([[[1.0, 2.0, 4.0, 8.0]]]), np.array([[[-1.0, 0.0, 1.0]]])
    >>> po.conv(x, w, padding="same")
    array([[[ 2.,  3.,  6., -4.]]])
    """
    examples, w = _operands(xp, x, w, groups)
    if examples.shape[1] != w.shape[1] * groups:
        raise ValueError(
            f"x has {examples.shape[1]} channels, but w takes {w.shape[1]} "
            f"for each of groups={groups}"
        )
    slides = slides_over(examples.shape[2:], w.shape[2:], stride, dilation, padding)
    found = xp._filtered(examples, w, slides, groups, False)
    return found if x.ndim == w.ndim else found[0, ...]


@op(composite=True, accepts="numeric")
def conv_transpose(
    xp: Namespace,
    x: Array,
    w: Array,
    /,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Array:
    """Return the transpose of `conv` with the same `w`, as PyTorch's ``conv_transpose2d``.

    Each ``x[n, c, i] * w[c, o, j]`` is added to ``out[n, o, i * stride + j * dilation - padding]``.
    It is computed as a `conv` with zeros put in, so an infinity or a NaN may make NaN of more
    results than it is added to.

    Parameters
    ----------
    x
        An array of shape ``(examples, channels, *spatial)``, with 1 to 3 spatial axes. The axis
        of examples may be left out, and the result then has none.
    w
        The filters, of shape ``(channels, filters // groups, *size)``.
    stride, dilation, groups
        As in `conv`.
    padding
        How many results to cut off at each end: an int, or for each spatial axis an int or a
        ``(before, after)`` pair.
    output_padding
        How many results to add at the end of each axis, since a strided `conv` takes several
        lengths to one. It must be less than the stride or the dilation.

    Returns
    -------
    array
        Of shape ``(examples, filters, *lengths)``. An axis of length ``n`` gets the length
        ``(n - 1) * stride + (size - 1) * dilation + 1 - 2 * padding + output_padding``.

    Examples
    --------
    >>> x, w = np.array([[[2.0, 4.0]]]), np.array([[[0.5, 1.0, 0.5]]])
    >>> po.conv_transpose(x, w, stride=2, padding=1)
    array([[[2., 3., 4.]]])
    """
    examples, w = _operands(xp, x, w, groups)
    if examples.shape[1] != w.shape[0]:
        raise ValueError(f"x has {examples.shape[1]} channels, but w takes {w.shape[0]}")
    count = w.ndim - 2
    (before, after), extra = (
        zip(*margins(padding, count), strict=True),
        per_axis(output_padding, "output_padding", count, 0),
    )
    steps = per_axis(stride, "stride", count), per_axis(dilation, "dilation", count)
    slides = tuple(map(Slide, examples.shape[2:], w.shape[2:], *steps, before))
    if any(n >= max(x.stride, x.dilation) for n, x in zip(extra, slides, strict=True)):
        raise ValueError(
            f"output_padding must be less than the stride or the dilation, got {output_padding}"
        )
    lengths = tuple(x.extent - x.before - after[at] + extra[at] for at, x in enumerate(slides))
    if min(*lengths, *examples.shape[2:]) < 1:
        raise ValueError(f"x is empty, or padding {padding} cuts off the whole result")
    found = spread(xp, examples, w, slides, groups, lengths, False)
    return found if x.ndim == w.ndim else found[0, ...]
