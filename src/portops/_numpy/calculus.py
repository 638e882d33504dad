"""Differences, integrals and interpolation of sampled functions."""

from __future__ import annotations

from typing import Any

import numpy as np

import portops as po
from portops._core import Array, normalize_axes, normalize_axis
from portops._numpy.adapter import Floats, Operand, adapter
from portops._numpy.arrays import (
    as_array,
    as_floats,
    cast,
    dtype_of,
    flat,
    ints,
    kind,
    promoted,
    seen,
)


@adapter
def diff(
    a: Array, n: int = 1, axis: int = -1, prepend: Array | None = None, append: Array | None = None
) -> Array:
    return po.diff(a, axis=axis, n=n, prepend=prepend, append=append) if n else a


@adapter
def ediff1d(ary: Array, to_end: Array | None = None, to_begin: Array | None = None) -> Array:
    parts = [to_begin, flat(ary)[1:] - flat(ary)[:-1], to_end]
    return po.concat([cast(flat(x), ary.dtype, "same_kind") for x in parts if x is not None])


def _at_first(f: Array, near: Any, far: Any, order: int) -> Array:
    """Return the slope at the first point. `near` and `far` are the first two spacings."""
    slope = (f[..., 1:2] - f[..., :1]) / near
    if order == 1:
        return slope
    return slope - ((f[..., 2:3] - f[..., 1:2]) / far - slope) * (near / (near + far))


def _slopes(f: Array, spacing: Any, order: int) -> Array:
    """Return the slopes along the last axis, of parabolas through each three points."""
    if f.shape[-1] <= order:
        raise ValueError(f"edge_order {order} needs {order + 1} points, got {f.shape[-1]}")
    if not np.ndim(spacing):
        inner, ends = (f[..., 2:] - f[..., :-2]) / (2.0 * spacing), [spacing] * 4
    elif spacing.shape == f.shape[-1:]:
        steps = po.diff(as_floats(spacing))
        chords, before, after = po.diff(f) / steps, steps[:-1], steps[1:]
        inner = (chords[..., :-1] * after + chords[..., 1:] * before) / (before + after)
        ends = [steps[:1], steps[1:2], steps[-1:], steps[-2:-1]]
    else:
        raise ValueError(f"coordinates of shape {spacing.shape} do not fit {f.shape[-1]} points")
    first = _at_first(f, ends[0], ends[1], order)
    last = -_at_first(po.flip(f, axis=-1), ends[2], ends[3], order)
    return cast(po.concat([first, inner, last], axis=-1), f.dtype)


@adapter
def gradient(f: Floats, *varargs: Operand, axis: Any = None, edge_order: int = 1) -> Any:
    axes = normalize_axes(None if axis is None else ints(axis), f.ndim)
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order must be 1 or 2, got {edge_order}")
    spacings = varargs or (1.0,)
    spacings *= len(axes) if len(spacings) == 1 and not np.ndim(spacings[0]) else 1
    if len(spacings) != len(axes):
        raise TypeError(f"got {len(spacings)} spacings for {len(axes)} axes")
    results = [
        po.moveaxis(_slopes(po.moveaxis(f, at, -1), spacing, edge_order), -1, at).copy()
        for at, spacing in zip(axes, spacings, strict=True)
    ]
    return results[0] if len(results) == 1 else tuple(results)


@adapter
def trapezoid(y: Array, x: Array | None = None, dx: Operand = 1.0, axis: int = -1) -> Array:
    axis = normalize_axis(axis, y.ndim) - y.ndim
    after = [slice(None)] * (-1 - axis)
    if x is not None:
        dx = po.diff(x)[(..., *[None] * len(after))] if x.ndim == 1 else po.diff(x, axis=axis)
    return po.sum(dx * (y[(..., slice(1, None), *after)] + y[(..., slice(-1), *after)]) / 2.0, axis)


@adapter
def interp(
    x: Array,
    xp: Array,
    fp: Array,
    left: Operand | None = None,
    right: Operand | None = None,
    period: Operand | None = None,
) -> Array:
    x, xp = promoted(x, xp, dtype=float)
    fp = cast(fp, complex if kind(fp) == "complex" else float)
    if period is not None:
        if seen(as_array(period) == 0):
            raise ValueError("period must not be 0")
        x, xp = x % abs(period), xp % abs(period)
        order = po.argsort(xp)
        xp, fp = xp[order], fp[order]
        around = po.concat([xp[-1:] - abs(period), xp, xp[:1] + abs(period)])
        return po.interp(x, around, po.concat([fp[-1:], fp, fp[:1]]))
    result = po.interp(x, xp, fp)
    for is_outside, value in ((x < xp[0], left), (x > xp[-1], right)):
        if value is not None:
            result = po.where(is_outside, *promoted(value, result, dtype=dtype_of(fp)))
    return result
