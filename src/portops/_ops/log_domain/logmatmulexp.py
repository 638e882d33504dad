"""The log domain: the matrix product of numbers that are held as their logarithms."""

from __future__ import annotations

import math

from portops._core import Array, Axes, Namespace, op, reduction
from portops._primitives.arrays.views import with_shape
from portops._primitives.linalg.matmul import as_matrices, product_shape

# The rows go in blocks of about this many terms, since the backward pass stores a block's terms.
_BLOCK_TERMS = 2**24


def _offset_sums(xp: Namespace, a: Array, b: Array, axis: Axes) -> tuple[Array, Array, Array]:
    """Return a constant for each row, and ``a + b`` less it, in a high and a low part."""
    total = a + b
    peak = xp._stop_gradient(xp.max(total, axis=axis, keepdims=True))
    peak = xp.where(xp.isfinite(peak), peak, 0)
    below, lost = total - peak, xp.sum_error(a, b) + xp.sum_error(total, -peak)
    return peak, below + lost, xp.sum_error(below, lost)


@reduction(accepts="real floating")
def _logsumexp_of_sums(
    xp: Namespace, a: Array, b: Array, /, axis: Axes = None, *, keepdims: bool = False
) -> Array:
    """Return ``logsumexp(a + b)``: one op, so that the broadcast sum is never kept."""
    peak, terms, _ = _offset_sums(xp, a, b, axis)
    return peak + xp.logsumexp(terms, axis, keepdims=True)


def _share(xp: Namespace, a: Array, b: Array, axis: Axes) -> Array:
    _, terms, low = _offset_sums(xp, a, b, axis)
    share = xp.softmax(terms, axis)
    return share + share * xp.where(xp.abs(low) < 1e-3, low, 0)  # ``exp(low)``, to first order


_logsumexp_of_sums.defpartials(a=_share, b=_share)


@op(composite=True, accepts="real floating", fusible=False)
def logmatmulexp(xp: Namespace, a: Array, b: Array) -> Array:
    """Return ``log(exp(a) @ exp(b))``, without overflow or underflow.

    Each result is scaled by its own largest term, so it is accurate however widely the entries
    differ. An entry of ``-inf``, such as a forbidden transition, has gradient 0; a result with no
    other terms is ``-inf``, with gradient 0.

    It takes an exponential for each of the ``m * k * n`` terms, in bounded memory.

    Parameters
    ----------
    a, b
        Real logarithms, of shapes ``(..., m, k)`` and ``(..., k, n)``. Stacks and vectors are
        treated as in `matmul`.

    Examples
    --------
    >>> a = np.array([[0.0, -1000.0]])
    >>> b = np.array([[-np.inf, 0.0], [-1000.0, -np.inf]])
    >>> po.logmatmulexp(a, b)
    array([[-2000.,     0.]])
    """
    shape = product_shape(a.shape, b.shape)
    a, b = as_matrices(xp, a, b)
    a, b = a[..., :, :, None], b[..., None, :, :]
    if 0 in a.shape or 0 in b.shape:
        return with_shape(xp, xp.logsumexp(a + b, axis=-2), shape)
    rows, terms = a.shape[-3], math.prod(shape) * a.shape[-2]
    step = max(_BLOCK_TERMS * rows // terms, 1)
    if step >= rows:
        return with_shape(xp, _logsumexp_of_sums(a, b, axis=-2), shape)
    blocks = [a[..., at : min(at + step, rows), :, :] for at in range(0, rows, step)]
    return with_shape(xp, xp.concat([_logsumexp_of_sums(x, b, -2) for x in blocks], axis=-2), shape)


logmatmulexp.defcheck(lambda a_shape, b_shape: product_shape(a_shape, b_shape))
