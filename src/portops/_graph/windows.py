"""Sliding windows as a view, in which neighbouring windows may share elements."""

from __future__ import annotations

from typing import NamedTuple

from portops._core.dtypes import Array, Shape
from portops._core.shelter import imported


class Slide(NamedTuple):
    """How a window moves along one axis.

    Element ``j`` of window ``i`` lies at ``i * stride + j * dilation - before``.
    """

    steps: int  # how many windows there are
    size: int
    stride: int = 1
    dilation: int = 1
    before: int = 0  # padding; if it is negative, so many elements are skipped

    @property
    def span(self) -> int:
        """The distance from a window's first element to just past its last."""
        return (self.size - 1) * self.dilation + 1

    @property
    def extent(self) -> int:
        """The length that all the windows cover, padding included."""
        return (self.steps - 1) * self.stride + self.span


#: One for each of an array's last axes. The windows take their places, and their own axes follow.
Slides = tuple[Slide, ...]


def window_shape(shape: Shape, slides: Slides) -> Shape:
    """Return the shape of all the windows of an array."""
    return (*shape[: -len(slides)], *[x.steps for x in slides], *[x.size for x in slides])


def window_strides(strides: tuple[int, ...], slides: Slides) -> tuple[int, ...]:
    """Return the strides of all the windows of an array that needs no padding."""
    pairs = list(zip(strides[-len(slides) :], slides, strict=True))
    between = [step * slide.stride for step, slide in pairs]
    return (*strides[: -len(slides)], *between, *[step * slide.dilation for step, slide in pairs])


def window_view(library: str, x: Array, slides: Slides) -> Array:
    """Return the windows of an array of "numpy" or "cupy", without copying."""
    as_strided = imported(library).lib.stride_tricks.as_strided
    return as_strided(x, window_shape(x.shape, slides), window_strides(x.strides, slides))
