"""Functions of matrices: the principal logarithm, by repeated square roots and a series."""

from __future__ import annotations

from portops._core import Array, Namespace, op
from portops._ops.linalg.balancing import ratios, units_of
from portops._ops.linalg.schur import (
    diagonal_rounding,
    from_basis,
    in_basis,
    schur_vectors,
    snapped,
)
from portops._ops.linalg.square_root import is_principal_root
from portops._ops.linalg.stacks import as_complex, identity_like, norm, real_if
from portops._ops.validity import nan_unless
from portops._primitives.linalg.matrices import check_square
from portops._primitives.tools.formats import by_precision, float_format


def _central_exponent(xp: Namespace, triangle: Array) -> Array:
    """Return the whole number nearest the middle of the logarithms of the eigenvalues' sizes."""
    logs = xp.log(xp.abs(xp.linalg.diagonal(triangle)))
    return xp.round(0.5 * (xp.max(logs, axis=-1) + xp.min(logs, axis=-1)))[..., None, None]


def _atanh(xp: Namespace, x: Array, terms: int) -> Array:
    """Return the inverse hyperbolic tangent of small matrices, or NaN if they are too large."""
    square, power, total = xp.matmul(x, x), x, x
    for k in range(1, terms):
        power = xp.matmul(power, square)
        total = total + power / (2 * k + 1)
    last, whole = (norm(xp, xp._stop_gradient(each)) for each in (power, total))
    return nan_unless(xp, last <= float_format(xp, x)[0] * whole, total)


@op(name="linalg.logm", composite=True, accepts="floating", fusible=False)
def logm(xp: Namespace, a: Array, /) -> Array:
    """Return the principal logarithm: ``expm(x) == a``, with ``-pi < imag(eigenvalues) <= pi``.

    Values and derivatives are right at repeated eigenvalues and on defective matrices. The result
    has the dtype of `a`, so a real matrix with a negative eigenvalue gives NaN. So does a matrix
    with an eigenvalue that is 0 within rounding, and so may one with two whose sizes are more than
    1e40 times apart (1e20 in float32). On libraries other than NumPy the cost grows as ``n ** 4``,
    and `eig` must be available. For Hermitian matrices, `hermitian_function` is quicker.

    Parameters
    ----------
    a
        Real or complex matrices of shape ``(..., n, n)``.

    Examples
    --------
    >>> po.linalg.logm(np.array([[1.0, 2.0], [0.0, 1.0]]))
    array([[0., 2.],
           [0., 0.]])
    """
    if 0 in a.shape:
        return xp.astype(a, a.dtype, copy=True)
    units = units_of(xp, a)
    factors = ratios(xp, units, units)
    return xp.divide(_logarithm(xp, xp.multiply(a, factors)), factors)


logm.defcheck(lambda a_shape: check_square(a_shape))


def _logarithm(xp: Namespace, a: Array) -> Array:
    roots, terms = by_precision(xp, a, (6, 6), (7, 13))
    whole, fixed = as_complex(xp, a), xp._stop_gradient
    q, identity = schur_vectors(xp, whole), identity_like(xp, whole)
    triangle = in_basis(xp, q, whole)
    noise = diagonal_rounding(xp, q, fixed(a), fixed(triangle))
    triangle = snapped(xp, triangle, noise)
    is_regular = xp.all(xp.abs(xp.linalg.diagonal(fixed(triangle))) > noise, axis=-1)
    exponent = _central_exponent(xp, fixed(triangle))
    scale = xp.exp(exponent)
    root = xp._triangular_root(triangle / scale)
    first = real_if(xp, a, from_basis(xp, q, fixed(root)))
    is_valid = is_principal_root(xp, first, fixed(a) / scale, fixed(triangle))
    # With z the last root, log(z) is 2 atanh((z - 1) / (z + 1)). There z - 1 would cancel, but it
    # is a - 1 over the product of 1 + root, for all of the roots.
    product = xp.add(identity, root)
    for _ in range(roots - 1):
        root = xp._triangular_root(root)
        product = product + xp.matmul(product, root)
    product = product + xp.matmul(product, root)
    ratio = xp.linalg.solve(product, in_basis(xp, q, xp.subtract(whole / scale, identity)))
    log = from_basis(xp, q, 2 ** (roots + 1) * _atanh(xp, ratio, terms))
    log = xp.add(log, xp.multiply(exponent, identity))
    return nan_unless(xp, is_valid & is_regular[..., None, None], real_if(xp, a, log))
