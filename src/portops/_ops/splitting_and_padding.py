"""Splitting and padding."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from portops._core import (
    Array,
    Namespace,
    arrangement,
    device_of,
    gives_several,
    is_scalar,
    normalize_axis,
    op,
)
from portops._core.shapes import checked_count
from portops._primitives.arrays.manipulation import split_at


@gives_several
@arrangement(view=True)
def split(
    xp: Namespace, x: Array, /, indices_or_sections: int | Sequence[int], axis: int = 0
) -> tuple[Array, ...]:
    """Cut `x` along `axis` into views: a number of equal parts, or at the given indices.

    A part that goes unused has gradient zero.

    Parameters
    ----------
    x
        An array of any dtype.
    indices_or_sections
        An int that divides the axis's length, or a sequence of indices. As in NumPy, ``[i, j]``
        gives ``x[:i]``, ``x[i:j]`` and ``x[j:]``.
    axis
        The axis to cut.

    Examples
    --------
    >>> po.split(np.arange(4.0), 2)
    (array([0., 1.]), array([2., 3.]))
    >>> po.split(np.arange(4.0), [1])
    (array([0.]), array([1., 2., 3.]))
    """
    axis = normalize_axis(axis, x.ndim)
    given: Any = indices_or_sections
    size = x.shape[axis]
    if isinstance(given, Sequence) or getattr(given, "ndim", 0) > 0:
        cuts = [slice(operator.index(cut)).indices(size)[1] for cut in given]
    else:
        sections = checked_count(given, "indices_or_sections")
        if not sections or size % sections:
            raise ValueError(f"an axis of length {size} has no {sections} equal parts")
        cuts = [part * (size // sections) for part in range(1, sections)]
    bounds = (0, *cuts, size)
    if cuts == sorted(cuts):
        return split_at(xp, x, axis, bounds)
    before = [slice(None)] * axis
    return tuple(xp._getitem(x, (*before, slice(*pair))) for pair in itertools.pairwise(bounds))


def _pad_widths(pad_width: Any, ndim: int) -> list[tuple[int, int]]:
    try:
        table = np.broadcast_to(np.asarray(pad_width, dtype=object), (ndim, 2))
    except ValueError:
        raise ValueError(
            f"pad_width must be an int, a pair, or a pair for each of {ndim} axes; got {pad_width}"
        ) from None
    return [
        (checked_count(before, "pad_width"), checked_count(after, "pad_width"))
        for before, after in table
    ]


def _pad_sources(xp: Namespace, places: Array, size: int, mode: str) -> Array:
    """Return which element is repeated at each of `places`, which lie outside the axis."""
    if mode == "edge" or size == 1:
        return xp.clip(places, 0, size - 1)
    if mode == "wrap":
        return places % size
    folded = places % (2 * size - 2)
    return xp.minimum(folded, 2 * size - 2 - folded)


@op(composite=True, widen=False, fusible=False)
def pad(
    xp: Namespace,
    x: Array,
    /,
    pad_width: int | tuple[int, int] | Sequence[tuple[int, int]],
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
    *,
    constant_values: Array | complex = 0,
) -> Array:
    """Extend each axis of `x` at both ends, as NumPy's ``pad`` does.

    An element's gradient is the sum over all its copies.

    Parameters
    ----------
    x
        An array of any dtype.
    pad_width
        How many elements to add: one width, a ``(before, after)`` pair, or a pair for each axis.
    mode
        What the new elements are: ``"constant"``, copies of the ``"edge"``, a mirror image that
        does not repeat the edge (``"reflect"``), or those from the other end (``"wrap"``).
    constant_values
        The value for ``"constant"``: a number, or a 0-d array, which has a derivative.

    Examples
    --------
    >>> po.pad(np.array([1, 2, 3]), (2, 1))
    array([0, 0, 1, 2, 3, 0])
    >>> po.pad(np.array([1, 2, 3]), (2, 1), "reflect")
    array([3, 2, 1, 2, 3, 2])
    """
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise ValueError(f"mode must be 'constant', 'edge', 'reflect' or 'wrap', got {mode!r}")
    widths = _pad_widths(pad_width, x.ndim)
    if mode == "constant" or not any(map(sum, widths)):
        return _pad_constant(xp, x, widths, constant_values)
    for axis, (size, (before, after)) in enumerate(zip(x.shape, widths, strict=True)):
        if before or after:
            if not size:
                raise ValueError(f"axis {axis} is empty, so mode {mode!r} has nothing to repeat")
            margins = (xp._positions((before,), x) - before, xp._positions((after,), x) + size)
            head, tail = (xp._gather(x, _pad_sources(xp, at, size, mode), axis) for at in margins)
            x = xp.concat((head, x, tail), axis=axis)
    return x


def _pad_constant(xp: Namespace, x: Array, widths: list[tuple[int, int]], value: Any) -> Array:
    if value is None:
        raise TypeError("constant_values must be a number or a 0-d array, got None")
    if not is_scalar(value) and value.ndim:
        raise ValueError(f"constant_values must be one value, got shape {tuple(value.shape)}")
    pairs = list(zip(x.shape, widths, strict=True))
    shape = tuple(before + size + after for size, (before, after) in pairs)
    inside = tuple(slice(before, before + size) for size, (before, _) in pairs)
    fill = xp.full((), value, dtype=x.dtype, device=device_of(x))
    return xp._setitem(xp.broadcast_to(fill, shape), inside, x)
