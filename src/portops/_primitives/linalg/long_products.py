"""Matrix products with many terms in each sum, whose rounding would otherwise pile up.

BLAS adds terms one after another: in float32, a million of them can be 1% off.
"""

from __future__ import annotations

from portops._core import Array, Namespace

_BLOCK = 1024  # terms that the library adds by itself
_FEWEST_BLOCKS = 4


def block_length(xp: Namespace, x1: Array, x2: Array) -> int:
    """Return how many terms of ``x1 @ x2`` to add at a time, or 0 if all can be."""
    terms = x1.shape[-1]
    if terms <= _FEWEST_BLOCKS * _BLOCK or 0 in (*x1.shape, *x2.shape):
        return 0
    if not all(xp._info(x.dtype).inexact and xp._info(x.dtype).bits == 32 for x in (x1, x2)):
        return 0
    narrow = min(x1.shape[-2], x2.shape[-1]) if min(x1.ndim, x2.ndim) > 1 else 1
    # The blocks' results must stay small beside the factors. BLAS cuts wide products up itself.
    length = max(_BLOCK, 64 * narrow)
    if (
        xp._on_host
        and narrow == 1
        and x1.strides[-1] == x2.strides[-min(x2.ndim, 2)] == x1.itemsize
    ):
        length *= 16  # along contiguous terms, each lane of several vectors has its own total
    return length if terms > _FEWEST_BLOCKS * length else 0


def in_blocks(xp: Namespace, a: Array, b: Array, length: int) -> Array:
    """Multiply two stacks of matrices block by block, and add the results as `sum` does."""
    multiply, count = xp.native.matmul, a.shape[-1] // length
    whole = count * length
    left = xp.reshape(a[..., :whole], (*a.shape[:-1], count, length))
    left = xp.permute_dims(left, (*range(a.ndim - 2), a.ndim - 1, a.ndim - 2, a.ndim))
    right = xp.reshape(b[..., :whole, :], (*b.shape[:-2], count, length, b.shape[-1]))
    total = xp.sum(multiply(left, right), axis=-3)
    return total if whole == a.shape[-1] else total + multiply(a[..., whole:], b[..., whole:, :])
