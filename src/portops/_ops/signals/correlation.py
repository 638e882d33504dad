"""A filter along one axis without kernels: in few steps and little memory, however long it is."""

from __future__ import annotations

import math

import numpy as np

from portops._core import Array, Namespace
from portops._primitives.arrays.views import sliced, zero_padded
from portops._primitives.linalg.matmul import transposed

#: A filter of up to this many weights is applied one weight at a time.
_FEW_WEIGHTS = 16
#: A longer one is applied in parts, since BLAS's rounding errors grow with its length.
_LONGEST_FLOAT32_FILTER = 2**14


def _part(xp: Namespace, x: Array, start: int, length: int) -> Array:
    """Return `length` elements of the last axis from `start` on, with zeros past its end."""
    part = sliced(xp, x, x.ndim - 1, slice(start, start + length))
    return zero_padded(xp, part, (*x.shape[:-1], length))


def _rows(xp: Namespace, x: Array, start: int, count: int, width: int) -> Array:
    """Return a part of the last axis, folded into `count` rows."""
    return xp.reshape(_part(xp, x, start, count * width), (*x.shape[:-1], count, width))


def _by_weight(xp: Namespace, x: Array, w: Array, zero_wins: bool) -> Array:
    multiply, count = xp.chain if zero_wins else xp.multiply, x.shape[-1] - w.shape[-1] + 1
    terms = (multiply(_part(xp, x, j, count), _part(xp, w, j, 1)) for j in range(w.shape[-1]))
    return sum(terms, next(terms))


def _by_piece(xp: Namespace, x: Array, w: Array, zero_wins: bool) -> Array:
    """Cut a long filter into pieces of the result's length, and apply them as one batch."""
    count = x.shape[-1] - w.shape[-1] + 1
    pieces = w.shape[-1] // count
    stretches = xp.concat([_rows(xp, x, at, pieces, count) for at in (0, count)], axis=-1)
    stretches = _part(xp, stretches, 0, 2 * count - 1)
    shares = _in_steps(xp, stretches, _rows(xp, w, 0, pieces, count), zero_wins)
    return xp.sum(shares, axis=-2, dtype=x.dtype)


def _by_rows(xp: Namespace, x: Array, w: Array, width: int, zero_wins: bool) -> Array:
    """Fold both into rows of `width`, and multiply each row of `w` by each row of `x`.

    The sums along that product's diagonals are results, `width` apart. Each shift of `x` gives
    another such set. Zeros that pad `x` meet only results that are cut off, so they make no NaN.
    """
    count, height = x.shape[-1] - w.shape[-1] + 1, w.shape[-1] // width
    per_shift = -(-count // width)
    columns = per_shift + height - 1
    x = _part(xp, x, 0, (columns + 1) * width)
    w = xp.flip(_rows(xp, w, 0, height, width), axis=-2)
    matmul, sets = xp.chain_matmul if zero_wins else xp.matmul, []
    for shift in range(width):
        product = matmul(w, transposed(xp, _rows(xp, x, shift, columns, width)))
        # In rows that are shorter by one, the diagonals become columns.
        flat = xp.reshape(product, (*product.shape[:-2], height * columns))
        diagonals = _part(xp, _rows(xp, flat, height - 1, height, columns - 1), 0, per_shift)
        sets.append(xp.sum(diagonals, axis=-2, dtype=x.dtype))
    woven = xp.stack(sets, axis=-1)
    return _part(xp, xp.reshape(woven, (*woven.shape[:-2], per_shift * width)), 0, count)


def _in_steps(xp: Namespace, x: Array, w: Array, zero_wins: bool) -> Array:
    """Correlate with the standard's functions, in memory a few times the size of `x`.

    The number of steps grows as the root of the length of `w` or of the result, whichever is less.
    """
    size = w.shape[-1]
    count = x.shape[-1] - size + 1
    if size <= _FEW_WEIGHTS:
        return _by_weight(xp, x, w, zero_wins)
    is_long = size >= 2 * count
    width = count if is_long else math.isqrt(size)
    used = size - size % width
    head = _part(xp, x, 0, count + used - 1), _part(xp, w, 0, used)
    total = _by_piece(xp, *head, zero_wins) if is_long else _by_rows(xp, *head, width, zero_wins)
    if used == size:
        return total
    return total + _in_steps(xp, x[..., used:], w[..., used:], zero_wins)


def _on_numpy(x: Array, w: Array) -> Array:
    if len(w) <= _LONGEST_FLOAT32_FILTER or w.dtype not in (np.float32, np.complex64):
        return np.convolve(x, w[::-1], "valid")  # NumPy's `correlate` would conjugate `w`
    count, length = len(x) - len(w) + 1, _LONGEST_FLOAT32_FILTER
    total = np.zeros(count, np.result_type(w.dtype, np.float64))
    for start in range(0, len(w), length):
        total += _on_numpy(x[start : start + length + count - 1], w[start : start + length])
    return total.astype(w.dtype)


def correlated(xp: Namespace, x: Array, w: Array, zero_wins: bool) -> Array:
    """Return ``out[i] = sum(x[i + j] * w[j] for each j)``, wherever `w` lies wholly within `x`.

    Both have one dtype and one rank, and any axes before the last broadcast.
    """
    if xp._on_host and x.size == x.shape[-1] and w.size == w.shape[-1]:
        result = _on_numpy(x.reshape(-1), w.reshape(-1))
        if not (zero_wins and np.isnan(result).any()):
            return result.reshape(*x.shape[:-1], -1)
    return _in_steps(xp, x, w, zero_wins)
