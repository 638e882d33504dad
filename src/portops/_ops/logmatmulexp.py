"""The matrix product of numbers that are held as their logarithms."""

from __future__ import annotations

from portops._core import Array, Axes, Namespace, op, reduction
from portops._primitives.matmul import as_matrices, product_shape, with_shape


def _offset_sums(xp: Namespace, a: Array, b: Array, axis: Axes) -> tuple[Array, Array]:
    """Return a constant for each row, and ``a + b`` less it, as if that sum were not rounded."""
    total = a + b
    from_b = total - a
    lost = xp._stop_gradient((a - (total - from_b)) + (b - from_b))
    peak = xp._stop_gradient(xp.max(total, axis=axis, keepdims=True))
    peak = xp.where(xp.isfinite(peak), peak, 0)
    return peak, (total - peak) + xp.where(xp.isfinite(lost), lost, 0)


@reduction(accepts="real floating")
def _logsumexp_of_sums(
    xp: Namespace, a: Array, b: Array, /, axis: Axes = None, *, keepdims: bool = False
) -> Array:
    """Return ``logsumexp(a + b)``: one op, so that the broadcast sum is never kept."""
    peak, terms = _offset_sums(xp, a, b, axis)
    return peak + xp.logsumexp(terms, axis, keepdims=True)


def _share(xp: Namespace, a: Array, b: Array, axis: Axes) -> Array:
    return xp.softmax(_offset_sums(xp, a, b, axis)[1], axis)


_logsumexp_of_sums.defpartials(a=_share, b=_share)


@op(composite=True, accepts="real floating", fusible=False)
def logmatmulexp(xp: Namespace, a: Array, b: Array) -> Array:
    """Return ``log(exp(a) @ exp(b))``, without overflow or underflow.

    Shapes are as in `matmul`. Each result is scaled by its own largest term, so it is accurate
    however widely the entries differ. An entry of ``-inf``, such as a forbidden transition, has
    gradient 0; a result with no other terms is ``-inf``, with gradient 0.

    It takes an exponential for each of the ``m * k * n`` terms. Unfused, it also stores them.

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
    return with_shape(xp, _logsumexp_of_sums(a, b, axis=-2), shape)


logmatmulexp.defcheck(lambda a_shape, b_shape: product_shape(a_shape, b_shape))
