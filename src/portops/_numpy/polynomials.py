"""Polynomials as vectors of coefficients, the highest power first.

NumPy drops leading zeros from some results. Here a coefficient that is zero still has a derivative,
and so keeps its place.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import portops as po
from portops._core import Array
from portops._numpy.adapter import Floats, adapter
from portops._numpy.arrays import cast, dtype_of, full, kind, positions, promoted
from portops._numpy.elementwise import real_if_seen_to_be
from portops._numpy.indexing import diag
from portops._numpy.joining import trim_zeros
from portops._numpy.linalg import eigvals, lstsq
from portops._numpy.products import convolve
from portops._numpy.shapes import with_ndim


@adapter
def polyval(p: Array, x: Array) -> Array:
    result = po.zeros_like(x)
    for coefficient in po.unstack(p):
        result = result * x + coefficient
    return result


def _of_one_length(*vectors: Array) -> list[Array]:
    length = max(with_ndim(x, 1).size for x in vectors)
    return [po.pad(with_ndim(x, 1), (length - x.size, 0)) for x in vectors]


@adapter
def polyadd(a1: Array, a2: Array) -> Array:
    return po.add(*_of_one_length(a1, a2))


@adapter
def polysub(a1: Array, a2: Array) -> Array:
    return po.subtract(*_of_one_length(a1, a2))


@adapter
def polymul(a1: Array, a2: Array) -> Array:
    return convolve(a1, a2)


@adapter
def polydiv(u: Array, v: Array) -> tuple[Array, Array]:
    rest, v = promoted(with_ndim(u, 1) + 0.0, with_ndim(v, 1) + 0.0)
    quotient = full((max(len(rest) - len(v) + 1, 1),), 0, rest.dtype)
    for at in range(len(rest) - len(v) + 1):
        quotient[at] = rest[at] / v[0]
        rest[at : at + len(v)] -= quotient[at] * v
    return quotient, rest[-max(len(v) - 1, 1) :]


def _check_order(m: int) -> None:
    if m < 0:
        raise ValueError(f"the order must not be negative, got {m}")


@adapter
def polyder(p: Array, m: int = 1) -> Array:
    _check_order(m)
    for _ in range(m):
        p = p[:-1] * (len(p) - 1 - positions(max(len(p) - 1, 0)))
    return p


@adapter
def polyint(p: Array, m: int = 1, k: Array | None = None) -> Array:
    _check_order(m)
    constants = full((1,), 0.0) if k is None else with_ndim(k, 1)
    if 1 != len(constants) < m:
        raise ValueError(f"k must be one constant, or at least {m}")
    for at in range(m):
        p = po.concat([p / (len(p) - positions(len(p))), constants[at % len(constants), None]])
    return p


@adapter
def poly(seq_of_zeros: Floats) -> Any:
    is_of_real_matrix = seq_of_zeros.ndim == 2 and kind(seq_of_zeros) == "real"
    zeros = eigvals(seq_of_zeros) if seq_of_zeros.ndim > 1 else with_ndim(seq_of_zeros, 1)
    result = full((1,), 1, zeros.dtype)
    for zero in po.unstack(zeros):
        result = po.pad(result, (0, 1)) - zero * po.pad(result, (1, 0))
    if is_of_real_matrix:
        return po.real(result).copy()
    return real_if_seen_to_be(result) if len(zeros) else 1.0


@adapter
def roots(p: Floats) -> Array:
    if with_ndim(p, 1).ndim != 1:
        raise ValueError(f"the coefficients must be a vector, got shape {p.shape}")
    p = with_ndim(p, 1)
    p = trim_zeros(p, "f") if p._backend.on_host and p._is_known() else p
    if len(p) < 2:
        return full((0,), 0.0)
    companion = diag(full((len(p) - 2,), 1, p.dtype), -1)
    companion[0] = -p[1:] / p[0]
    found = po.linalg.eigvals(companion)
    return real_if_seen_to_be(found) if kind(companion) == "real" else found


@adapter
def vander(x: Array, N: int | None = None, increasing: bool = False) -> Array:
    if x.ndim != 1:
        raise ValueError(f"x must have one dimension, got {x.ndim}")
    x, count = cast(x, np.promote_types(dtype_of(x), int)), len(x) if N is None else N
    factors = po.broadcast_to(x[:, None], (len(x), max(count - 1, 0)))
    powers = po.cumulative_prod(factors, 1, include_initial=True)[:, :count]
    return (powers if increasing else po.flip(powers, axis=1)).copy()


@adapter
def polyfit(
    x: Floats,
    y: Floats,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: Floats | None = None,
    cov: Any = False,
) -> Any:
    if deg < 0 or x.ndim != 1 or y.ndim not in (1, 2) or len(x) != len(y):
        raise ValueError(f"cannot fit degree {deg} to x of shape {x.shape} and y of {y.shape}")
    rcond = len(x) * np.finfo(dtype_of(x)).eps if rcond is None else rcond
    per_row, design = (..., *[None] * (y.ndim - 1)), vander(x, int(deg) + 1)
    design, y = (design, y) if w is None else (design * w[:, None], y * w[per_row])
    scale = po.linalg.vector_norm(design, axis=0)
    solution, squares, rank, values = lstsq(design := design / scale, y, rcond)
    coefficients = solution / scale[per_row]
    if full or not cov:
        return (coefficients, squares, rank, values, rcond) if full else coefficients
    spread = po.linalg.inv(design.T @ design) / (scale[:, None] * scale)
    if cov != "unscaled" and len(x) <= deg + 1:
        raise ValueError("scaling the covariance needs more points than coefficients")
    return coefficients, spread[per_row] * (
        1 if cov == "unscaled" else squares / (len(x) - deg - 1)
    )
