"""Order statistics, covariances and histograms."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import portops as po
from portops._core import Array, is_scalar, normalize_axes
from portops._core.shapes import reduced_shape
from portops._core.tracer import Tracer
from portops._numpy.adapter import (
    Adapter,
    Floats,
    Indices,
    Leeway,
    Operand,
    Out,
    Raw,
    adapter,
    array_adapter,
)
from portops._numpy.arrays import (
    SITE,
    as_array,
    as_floats,
    cast,
    dtype_of,
    flat,
    full,
    is_inexact,
    kept,
    kind,
    promoted,
    seen,
)
from portops._numpy.creation import linspace
from portops._numpy.reductions import average
from portops._numpy.shapes import with_ndim
from portops._ops.data.order_statistics import between_neighbours, sorted_lines


def _plotting(alpha: float, beta: float) -> Callable[[Array, Array], Array]:
    """Return where a quantile stands for the plotting positions `alpha` and `beta`, as in SciPy."""
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


#: Where the quantile `q` stands among `n` sorted elements. These methods pick one element...
_PICKING: dict[str, Callable[[Array, Array], Array]] = {
    "lower": lambda n, q: po.floor((n - 1) * q),
    "higher": lambda n, q: po.ceil((n - 1) * q),
    "nearest": lambda n, q: po.round((n - 1) * q),
    "inverted_cdf": lambda n, q: po.ceil(n * q - 1),
    "closest_observation": lambda n, q: po.round(n * q) - 1,
}
#: ...and these interpolate. The names are those of Hyndman and Fan's definitions, as in NumPy.
_INTERPOLATING: dict[str, Callable[[Array, Array], Array]] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (po.floor((n - 1) * q) + po.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda n, q: (po.ceil(n * q - 1) + po.floor(n * q)) / 2,
    "interpolated_inverted_cdf": _plotting(0, 1),
    "hazen": _plotting(0.5, 0.5),
    "weibull": _plotting(0, 0),
    "median_unbiased": _plotting(1 / 3, 1 / 3),
    "normal_unbiased": _plotting(3 / 8, 3 / 8),
}


def _quantiles(a: Array, q: Any, axis: Any, method: str, keepdims: bool, skips_nan: bool) -> Array:
    if method not in _PICKING and method not in _INTERPOLATING:
        raise ValueError(
            f"{method!r} is not a valid method; use one of {[*_PICKING, *_INTERPOLATING]}"
        )
    if method in _INTERPOLATING:
        a = as_floats(cast(a, np.result_type(dtype_of(a), dtype_of(q))))
    q, axes = cast(as_array(q), float), normalize_axes(axis, a.ndim)
    shape, is_valid = (*q.shape, *reduced_shape(a.shape, axes, keepdims)), (q >= 0) & (q <= 1)
    if seen(~po.all(is_valid)):
        raise ValueError("quantiles must be from 0 to 1, and percentiles from 0 to 100")
    lines = sorted_lines(SITE.get().xp, a, axes)
    if not lines.shape[-1]:
        return full(shape, math.nan, a.dtype)
    numbers = cast(po.sum(~po.isnan(lines), axis=-1, keepdims=True), float)
    places = (_PICKING | _INTERPOLATING)[method](numbers, flat(kept(is_valid, q, 0)))
    places = po.clip(places, 0, po.maximum(numbers - 1, 0))
    below = cast(po.floor(places), int)
    if method in _PICKING:
        found = po.take_along_axis(lines, below)
    else:
        share = cast(places - po.floor(places), a.dtype)
        found = between_neighbours(SITE.get().xp, lines, below, share)
    if is_inexact(found):
        found = kept(flat(is_valid) & (skips_nan | (numbers == lines.shape[-1])), found, math.nan)
    return po.reshape(po.moveaxis(found, -1, 0), shape).copy()


def _quantile(name: str, whole: int) -> Adapter:
    """Register a quantile function whose `q` runs from 0 to `whole`."""

    def quantile(
        a: Array,
        q: Operand,
        axis: Any = None,
        out: Out = None,
        overwrite_input: Leeway = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: Raw = None,
    ) -> Array:
        if weights is not None:
            raise NotImplementedError(f"{name} takes no weights for traced arrays")
        return _quantiles(a, q / whole, axis, method, keepdims, name.startswith("nan"))

    quantile.__name__ = name
    return adapter(quantile)


for _prefix in ("", "nan"):
    _quantile(f"{_prefix}quantile", 1)
    _quantile(f"{_prefix}percentile", 100)


@adapter
def median(
    a: Floats,
    axis: Any = None,
    out: Out = None,
    overwrite_input: Leeway = False,
    keepdims: bool = False,
) -> Array:
    return po.median(a, tuple(axis) if type(axis) is list else axis, keepdims=keepdims).copy()


@adapter
def nanmedian(
    a: Array,
    axis: Any = None,
    out: Out = None,
    overwrite_input: Leeway = False,
    keepdims: bool = False,
) -> Array:
    return _quantiles(a, 0.5, axis, "linear", keepdims, skips_nan=True)


@array_adapter
def cov(
    m: Array,
    y: Array | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Floats | None = None,
    aweights: Floats | None = None,
    *,
    dtype: Any = None,
) -> Array:
    given = [m] if y is None else [m, y]
    if any(each.ndim > 2 for each in given):
        raise ValueError("the data have more than 2 dimensions")
    dtype = dtype or np.result_type(*map(dtype_of, given), np.float64)
    data = po.concat([cast(with_ndim(x if rowvar else x.T, 2), dtype) for x in given])
    ddof = (0 if bias else 1) if ddof is None else ddof
    factors = [each for each in (fweights, aweights) if each is not None]
    if any(seen(po.any(each < 0)) for each in factors):
        raise ValueError("weights must not be negative")
    weights = math.prod(factors) if factors else None
    centre, total = average(data, 1, weights, returned=True, keepdims=True)
    total, data = po.real(total[:1]), data - centre
    lost = ddof if aweights is None else ddof * po.sum(weights * aweights) / total
    product = data @ po.conj(data if weights is None else data * weights).T
    return _squeezed(product / po.maximum(total - lost, 0.0))


def _squeezed(matrix: Array) -> Array:
    return matrix[0, 0].copy() if matrix.size == 1 else matrix


@adapter
def corrcoef(x: Array, y: Array | None = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    covariance = with_ndim(cov(x, y, rowvar, dtype=dtype), 2)
    spread = po.sqrt(po.real(po.linalg.diagonal(covariance)))
    ratio = covariance / spread[:, None] / spread
    if kind(ratio) == "real":  # clip the value, which rounding may take past 1, but keep its slope
        ratio = ratio + po.stop_gradient(po.clip(ratio, -1, 1) - ratio)
    return _squeezed(ratio)


@adapter
def bincount(x: Indices, /, weights: Array | None = None, minlength: int = 0) -> Array:
    weights = weights if weights is None else cast(weights, float, "safe")
    return po.bincount(cast(x, int, "same_kind"), weights, minlength)


@adapter
def digitize(x: Array, bins: Array, right: bool = False) -> Array:
    steps, side = po.diff(cast(bins, float)), "left" if right else "right"
    if seen(po.any(steps > 0) & po.any(steps < 0)):
        raise ValueError("bins must be monotonically increasing or decreasing")
    from_the_end = len(bins) - po.searchsorted(po.flip(bins), x, side=side)  # type: ignore[call-overload]
    return po.where(po.any(steps < 0), from_the_end, po.searchsorted(bins, x, side=side))  # type: ignore[call-overload]


def _edges(a: Array, bins: Any, bounds: Any) -> Array:
    if isinstance(bins, str):
        raise NotImplementedError(f"the number of bins for {bins!r} depends on the data; give it")
    if np.ndim(bins):
        if seen(po.any((edges := as_array(bins))[1:] < edges[:-1])):
            raise ValueError("bins must increase monotonically")
        return edges.copy()
    if (count := operator.index(bins)) < 1:
        raise ValueError(f"the number of bins must be positive, got {count}")
    bounds = ((po.min(a), po.max(a)) if a.size else (0, 1)) if bounds is None else bounds
    ends = [each if is_scalar(each) else as_array(each) for each in bounds]
    dtype = np.result_type(*map(dtype_of, (a, *ends)), 0.0)
    low, high = promoted(*ends, dtype=dtype if any(isinstance(x, Tracer) for x in ends) else float)
    if seen(~(po.isfinite(high - low) & (low <= high))):
        raise ValueError("the range of a histogram must be finite, and in ascending order")
    margin = cast(low == high, low.dtype) / 2
    return linspace(low - margin, high + margin, count + 1, dtype=dtype)


def _counts(columns: list[Array], edges: list[Array], weights: Any, density: Any) -> Array:
    shape = tuple([len(each) - 1 for each in edges])
    cell: Any = 0
    is_inside: Any = True
    for column, own, size in zip(columns, edges, shape, strict=True):
        cell = cell * size + po.minimum(po.searchsorted(own, column, side="right"), size) - 1
        is_inside = is_inside & (column >= own[0]) & (column <= own[-1])
    counts = po.bincount(kept(is_inside, cell, -1), weights, length=math.prod(shape))
    counts = po.reshape(counts, shape).copy()
    if not density:
        return counts
    volumes = math.prod(np.ix_(*[cast(po.diff(each), float) for each in edges]))
    return counts / volumes / po.sum(counts)


@adapter
def histogram_bin_edges(
    a: Array, bins: Raw = 10, range: Raw = None, weights: Leeway = None
) -> Array:
    return _edges(flat(a), bins, range)


@adapter
def histogram(
    a: Array, bins: Raw = 10, range: Raw = None, density: Any = None, weights: Array | None = None
) -> tuple[Array, Array]:
    if weights is not None and weights.shape != a.shape:
        raise ValueError(f"weights have shape {weights.shape}, but the data have {a.shape}")
    edges = _edges(flat(a), bins, range)
    weights = None if weights is None else flat(weights)
    return _counts([flat(a)], [edges], weights, density), edges


@adapter
def histogramdd(
    sample: Raw,
    bins: Raw = 10,
    range: Raw = None,
    density: Any = None,
    weights: Floats | None = None,
) -> tuple[Array, list[Array]]:
    is_table = getattr(sample, "ndim", 0) == 2
    columns = list(as_array(sample).T if is_table else with_ndim(as_array(sample), 2))
    bins = bins if np.iterable(bins) else [bins] * len(columns)
    triples = zip(columns, bins, [None] * len(columns) if range is None else range, strict=True)
    edges = [_edges(*each) for each in triples]
    return cast(_counts(columns, edges, weights, density), float), edges


@adapter
def histogram2d(
    x: Array, y: Array, bins: Raw = 10, range: Raw = None, density: Any = None, weights: Raw = None
) -> tuple[Array, ...]:
    bins = [bins, bins] if hasattr(bins, "__len__") and len(bins) != 2 else bins
    counts, edges = histogramdd([x, y], bins, range, density, weights)
    return counts, *edges
