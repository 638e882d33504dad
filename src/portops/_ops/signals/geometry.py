"""Turn the sizes, strides and padding that callers give into slides, or say what does not fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from portops._core import Shape
from portops._core.shapes import checked_count
from portops._graph.windows import Slide, Slides

#: One number for all the spatial axes, or one for each.
PerAxis: TypeAlias = int | Sequence[int]
#: Likewise, where an axis may also have a ``(before, after)`` pair.
Padding: TypeAlias = int | Sequence[int | tuple[int, int]]


def _each(value: Any, name: str, count: int) -> Sequence[Any]:
    if not isinstance(value, (tuple, list)):
        return [value] * count
    if len(value) != count:
        raise ValueError(f"{name} must be an int, or have {count} entries; got {value}")
    return value


def per_axis(value: PerAxis, name: str, count: int, least: int = 1) -> list[int]:
    """Return a number for each of `count` spatial axes."""
    return [checked_count(each, name, least) for each in _each(value, name, count)]


def margins(padding: Padding, count: int) -> list[list[int]]:
    """Return the padding before and after each of `count` spatial axes."""
    return [per_axis(each, "padding", 2, 0) for each in _each(padding, "padding", count)]


def slides_over(
    lengths: Shape, sizes: Sequence[int], stride: PerAxis, dilation: PerAxis, padding: Padding | str
) -> Slides:
    """Return how windows of `sizes` move over axes of `lengths`, wherever they fit whole."""
    count = len(lengths)
    steps = zip(per_axis(stride, "stride", count), per_axis(dilation, "dilation", count))  # noqa: B905
    slides = [Slide(1, size, *step) for size, step in zip(sizes, steps, strict=True)]
    if isinstance(padding, str):
        padding = _named_padding(padding, slides)
    for at, (before, after) in enumerate(margins(padding, count)):
        if (spare := before + lengths[at] + after - slides[at].span) < 0:
            spans = tuple(slide.span for slide in slides)
            raise ValueError(
                f"a window that spans {spans} does not fit in spatial axes of shape "
                f"{tuple(lengths)} with padding {padding}"
            )
        # A stride that is never taken must not size anything.
        taken = min(slides[at].stride, spare + 1)
        slides[at] = slides[at]._replace(steps=spare // taken + 1, stride=taken, before=before)
    return tuple(slides)


def _named_padding(name: str, slides: list[Slide]) -> Padding:
    if name not in ("valid", "same"):
        raise ValueError(f"padding must be 'valid', 'same' or a number of elements, got {name!r}")
    if name == "same" and any(slide.stride > 1 for slide in slides):
        raise ValueError("padding='same' needs a stride of 1; give the padding as numbers")
    return [((slide.span - 1) // 2, slide.span // 2) for slide in slides] if name == "same" else 0
