"""Distributions of vectors."""

from __future__ import annotations

import math
from typing import Any

from portops._core import Array, Namespace, device_of, op
from portops._core.backend import namespace
from portops._ops.stats.arguments import as_real
from portops._ops.stats.densities import LOG_ROOT_2PI
from portops._ops.stats.family import Family
from portops._ops.validity import nan_unless
from portops._primitives.tools.formats import by_precision, float_format


def _half_log_determinant(xp: Namespace, factor: Array) -> Array:
    return xp.sum(xp.log(xp.linalg.diagonal(factor)), axis=-1)


def _regular_normal(xp: Namespace, offset: Array, factor: Array) -> Array:
    """Return the log of the density, given the Cholesky factor of the covariance."""
    size = offset.shape[-1]
    if factor.ndim == 2:  # one solve serves all the points
        rows = xp.reshape(offset, (math.prod(offset.shape[:-1]), size))
        columns = xp.linalg.solve_triangular(factor, xp.matrix_transpose(rows), lower=True)
        z = xp.reshape(xp.matrix_transpose(columns), offset.shape)
    else:
        z = xp.linalg.solve_triangular(factor, offset[..., None], lower=True)[..., 0]
    # The solve makes NaN of an infinity.
    is_far = xp.any(xp.isinf(offset), axis=-1) & ~xp.any(xp.isnan(offset), axis=-1)
    distance = xp.where(is_far, math.inf, xp.sum(z * z, axis=-1))
    return -0.5 * distance - _half_log_determinant(xp, factor) - size * LOG_ROOT_2PI


def _singular_normal(xp: Namespace, offset: Array, cov: Array) -> Array:
    """Return the log of the density within the range of `cov`, whose rank is held fixed.

    The null space is filled with a constant, so that no eigenvector is differentiated.
    """
    size = cov.shape[-1]
    values, vectors = xp.linalg.eigh(xp._stop_gradient(cov))
    largest = xp.max(xp.abs(values), axis=-1, keepdims=True)
    filling = xp.where(largest > 0, largest, 1.0)
    negligible = by_precision(xp, cov, 4.0 * size, 1e6) * float_format(xp, cov)[0] * filling
    is_null = xp.astype(xp.abs(values) <= negligible, cov.dtype)
    null = xp.matmul(vectors * is_null[..., None, :], xp.matrix_transpose(vectors))
    filled = null * filling[..., None]
    factor = xp.linalg.cholesky(cov + filled)
    # These columns span the null space as `cov` moves. Their volume is 1, but not to second order.
    moved = xp.linalg.cho_solve(factor, filled)
    identity = xp.eye(size, dtype=cov.dtype, device=device_of(cov))
    volume = xp.linalg.cholesky(xp.matmul(xp.matrix_transpose(moved), moved) + (identity - null))
    added = xp.sum(is_null * (0.5 * xp.log(filling) + LOG_ROOT_2PI), axis=-1)
    inside = _regular_normal(xp, offset, factor) + added - _half_log_determinant(xp, volume)
    escape = xp.linalg.vector_norm(xp.matmul(null, offset[..., None])[..., 0], axis=-1)
    return xp.where(escape > 1e3 * negligible[..., 0], -math.inf, inside)


@op(composite=True, accepts="real floating", fusible=False)
def _multivariate_normal(
    xp: Namespace, x: Array, mean: Array, cov: Array, allow_singular: bool, /
) -> Array:
    offset = xp.subtract(x, mean)
    size = offset.shape[-1]
    if cov.ndim < 2 and not allow_singular:
        terms = -0.5 * (offset * offset / cov + xp.log(cov))
        return xp.sum(terms, axis=-1) - size * LOG_ROOT_2PI
    if cov.ndim < 2:
        cov = cov * xp.eye(size, dtype=cov.dtype, device=device_of(cov))
    if allow_singular:
        return _singular_normal(xp, offset, cov)
    return _regular_normal(xp, offset, xp.linalg.cholesky(cov))


def _squeezed(xp: Namespace, x: Array) -> Array:
    return xp.reshape(x, tuple(length for length in x.shape if length != 1))


class MultivariateNormal(Family):
    """The normal distribution of vectors: ``multivariate_normal.logpdf(x, mean=None, cov=1)``.

    The density is ``exp(-d @ inv(cov) @ d / 2) / sqrt(det(2 * pi * cov))``, with ``d = x - mean``.

    Parameters
    ----------
    mean, cov, allow_singular
        The mean, the covariance matrix, and whether that may be singular. See `logpdf`.

    Examples
    --------
    >>> po.stats.multivariate_normal.pdf([[0, 0], [2, 0]], cov=[4, 1]) * 4 * np.pi
    array([1.        , 0.60653066])
    """

    name = "multivariate_normal"

    def logpdf(self, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Array:
        """Return the logarithm of the density.

        Parameters
        ----------
        x
            Points, with their components along the last axis. As in SciPy, the result has no axis
            of length 1, unless `mean` or `cov` is a stack.
        mean
            A vector, or a stack of them. By default it is 0.
        cov
            A matrix, or a stack of them; a vector of variances; or one variance for all. A matrix
            is read as by `portops.linalg.cholesky`, which raises or gives NaN unless it is
            positive definite. A variance that is not positive gives NaN.
        allow_singular
            Take a semidefinite `cov`, and give the density within its range, and ``-inf`` outside.
            Eigenvalues count as 0 up to 2e-10 of the largest, or in float32 up to 5e-7 for each
            component. Derivatives hold the rank fixed.

        Examples
        --------
        >>> po.grad(po.stats.multivariate_normal.logpdf)(np.array([2.0, 2.0]), cov=[4, 1])
        array([-0.5, -2. ])
        """
        name = "stats.multivariate_normal"
        given = (x, 0 if mean is None else mean, 1 if cov is None else cov)
        x, center, cov = as_real(name, *given, lift=True)
        xp = namespace(x, center, cov)
        size = ((cov if mean is None else center).shape or (1,))[-1]
        if x.ndim == 0 or (x.ndim == 1 and size == 1):
            x = xp.expand_dims(x, axis=-1)
        if any(length != size for length in cov.shape[-2:]) or x.shape[-1] not in (1, size):
            shapes = f"x {tuple(x.shape)} and cov {tuple(cov.shape)}"
            raise ValueError(f"{name}: the mean has {size} components, but got {shapes}")
        center = center if center.ndim else xp.broadcast_to(center, (size,))
        result = _multivariate_normal(x, center, cov, bool(allow_singular))
        return result if center.ndim > 1 or cov.ndim > 2 else _squeezed(xp, result)

    def pdf(self, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Array:
        """Return the density.

        Parameters
        ----------
        x, mean, cov, allow_singular
            As for `logpdf`.

        Examples
        --------
        >>> ones = np.ones((2, 2))  # both components are always equal
        >>> frozen = po.stats.multivariate_normal(cov=ones, allow_singular=True)
        >>> frozen.pdf([[0, 0], [1, 0]]).round(4)
        array([0.2821, 0.    ])
        """
        log = self.logpdf(x, mean, cov, allow_singular)
        return namespace(log).exp(log)


@op(composite=True, accepts="real floating", fusible=False)
def _dirichlet(xp: Namespace, x: Array, alpha: Array, /) -> Array:
    x, alpha = xp.moveaxis(x, 0, -1), xp.moveaxis(alpha, 0, -1)
    size = alpha.shape[-1]
    if x.shape[-1] < size:
        x = xp.concat([x, 1 - xp.sum(x, axis=-1, keepdims=True)], axis=-1)
    # This is the density of independent gamma variables over that of their sum. Each is taken
    # near its peak, so that no large terms cancel. The scale drops out, and so is held constant.
    total, mass = xp.sum(alpha, axis=-1), xp.sum(x, axis=-1)
    scale = xp._stop_gradient(total)
    parts = xp.sum(xp._gamma_logpdf(x * scale[..., None], alpha), axis=-1)
    log = parts - xp._gamma_logpdf(scale, total) + (size - 1) * xp.log(scale)
    log = log + scale * (mass - 1)
    tolerance = max(1e-9, 4 * math.sqrt(size) * float_format(xp, x)[0])
    is_outside = xp.any(x < 0, axis=-1) | (xp.abs(mass - 1) > tolerance)
    return nan_unless(xp, xp.all(alpha > 0, axis=-1), xp.where(is_outside, -math.inf, log))


class Dirichlet(Family):
    """The Dirichlet distribution: ``dirichlet.logpdf(x, alpha)``.

    The density is ``prod(x**(alpha - 1) / gamma(alpha)) * gamma(sum(alpha))``, where no component
    of `x` is negative and their sum is 1.

    Parameters
    ----------
    alpha
        A positive number for each component. The mean is ``alpha / sum(alpha)``.

    Examples
    --------
    >>> po.stats.dirichlet.pdf([0.2, 0.3, 0.5], [1, 1, 2]).round(12)
    np.float64(3.0)
    """

    name = "dirichlet"

    def logpdf(self, x: Any, alpha: Any) -> Array:
        """Return the logarithm of the density.

        Parameters
        ----------
        x
            Points, with their components along the *first* axis, as in SciPy. The last component
            may be left out. A point off the simplex, by more than 1e-9 or rounding, gives ``-inf``.
        alpha
            Positive numbers, one for each component; others give NaN. Any further axes broadcast
            with those of `x`.

        Examples
        --------
        >>> po.stats.dirichlet.logpdf([[0.25, 0.5], [0.75, 0.9]], [2, 1]).round(4)
        array([-0.6931,    -inf])
        """
        x, alpha = as_real("stats.dirichlet", x, alpha, lift=True)
        if not (x.ndim and alpha.ndim and 0 <= alpha.shape[0] - x.shape[0] <= 1):
            raise ValueError(
                "stats.dirichlet: the first axis of x must be as long as that of alpha, or one "
                f"shorter, got shapes {tuple(x.shape)} and {tuple(alpha.shape)}"
            )
        result = _dirichlet(x, alpha)
        return result if alpha.ndim > 1 else _squeezed(namespace(result), result)

    def pdf(self, x: Any, alpha: Any) -> Array:
        """Return the density.

        Parameters
        ----------
        x, alpha
            As for `logpdf`.

        Examples
        --------
        >>> po.stats.dirichlet.pdf([[0.25, 0.5]], [2, 2]).round(6)
        array([1.125, 1.5  ])
        """
        log = self.logpdf(x, alpha)
        return namespace(log).exp(log)


multivariate_normal, dirichlet = MultivariateNormal(), Dirichlet()
