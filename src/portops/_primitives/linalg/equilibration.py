"""Scale the rows and columns of square matrices by powers of two, so that all are of one size.

The unit of a row or a column is the power of two by which it is divided.
"""

from __future__ import annotations

from portops._core import Array, Namespace, device_of

# Rounds of averaging. One is enough for a matrix with no zeros.
_SWEEPS = 4


def scaled(xp: Namespace, x: Array, exponents: Array) -> Array:
    """Return ``x * 2 ** exponents``, in two steps since the power may be out of range."""
    half = xp.floor(0.5 * exponents)
    return xp.chain(xp.chain(x, 2.0**half), 2.0 ** (exponents - half))


def units(xp: Namespace, x: Array) -> tuple[Array, Array]:
    """Return whole exponents for the rows and the columns, of shapes ``(n, 1)`` and ``(1, n)``.

    Dividing by those powers of two gives each row and column a largest entry of about one size.
    Each set adds up to 0, so the determinant stays as it is.
    """
    counts = xp.isfinite(x) & (x != 0)
    logs = xp.log2(xp.where(counts, xp.abs(x), 1))
    weights = xp.astype(counts, logs.dtype)

    def mean(others: Array, axis: int) -> Array:
        total = xp.sum((logs - others) * weights, axis=axis, keepdims=True)
        return total / xp.maximum(xp.sum(weights, axis=axis, keepdims=True), 1)

    def largest(others: Array, axis: int) -> Array:
        found = xp.max(xp.where(counts, logs - others, -xp.inf), axis=axis, keepdims=True)
        # A line of zeros gets the least unit of the others.
        is_empty = xp.isinf(found)
        least = xp.min(xp.where(is_empty, xp.inf, found), axis=(-2, -1), keepdims=True)
        return xp.round(xp.where(is_empty, xp.where(xp.isinf(least), 0, least), found))

    # Which side has the units is not known: try the rows, the columns, and a fit of both.
    fitted = plain = xp.zeros_like(logs[..., :1, :])
    for _ in range(_SWEEPS):
        fitted = mean(mean(fitted, -1), -2)
    rows = largest(xp.stack([plain, largest(plain, -2), fitted]), -1)
    columns = largest(rows, -2)
    # With no entry above 1, the least units leave the largest determinant.
    costs = xp.sum(rows, axis=-2, keepdims=True) + xp.sum(columns, axis=-1, keepdims=True)

    def best(each: Array) -> Array:
        earlier = xp.where(costs[1, ...] < costs[0, ...], each[1, ...], each[0, ...])
        return xp.where(costs[2, ...] < xp.min(costs[:2, ...], axis=0), each[2, ...], earlier)

    return _centered(xp, best(rows)[..., 0])[..., None], _centered(xp, best(columns))


def _centered(xp: Namespace, exponents: Array) -> Array:
    """Take the sum along the last axis out of whole numbers, in nearly equal whole shares."""
    n = exponents.shape[-1]
    places = xp.arange(n, dtype=exponents.dtype, device=device_of(exponents))
    return exponents - xp.floor((xp.sum(exponents, axis=-1, keepdims=True) + places + 0.5) / n)
