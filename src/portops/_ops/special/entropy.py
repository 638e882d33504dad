"""Terms of entropies: products with logarithms, in which ``0 * log(0)`` is 0."""

from __future__ import annotations

from portops._core import Array, Namespace, elementwise
from portops._primitives.tools.xla import unsigned_zero

# The float32 nearest to 1 / e, and ``1 + log`` of it.
_INVERSE_E, _INVERSE_E_EXCESS = 0.3678794503211975, 2.487161295355309e-08


def log_ratio(xp: Namespace, a: Array, b: Array, difference: Array) -> Array:
    """Return ``log(a / b)``, given ``a - b``: accurately near 1, and if the ratio overflows."""
    larger, smaller = xp.maximum(a, b), xp.minimum(a, b)
    excess = xp.abs(difference) / smaller
    in_range = (excess < xp.inf) & (smaller > 0)
    size = xp.where(in_range, xp.log1p(excess), xp.log(larger) - xp.log(smaller))
    return xp.where(difference < 0, -size, size)


@elementwise(lift_scalars=True)
def _log_ratio(xp: Namespace, a: Array, b: Array, /) -> Array:
    return xp.where((a == 0) & (b == 0), xp.inf, log_ratio(xp, a, b, a - b))


_log_ratio.defpartials(
    a=lambda xp, a: 1 / unsigned_zero(xp, a), b=lambda xp, b: -1 / unsigned_zero(xp, b)
)


@elementwise(accepts="real floating", lift_scalars=True)
def xlogy(xp: Namespace, x: Array, y: Array, /) -> Array:
    """Return ``x * log(y)``, and 0 where `x` is 0, unless `y` is NaN.

    At ``x = y = 0`` the slope in `x` is ``-inf`` and the slope in `y` is 0.

    Parameters
    ----------
    x
        The factor, such as a count or a probability.
    y
        The logarithm's argument, which broadcasts against `x`. A negative one gives NaN unless `x`
        is 0.

    Examples
    --------
    >>> po.xlogy(np.array([0.0, 2.0]), np.array([0.0, np.e]))
    array([0., 2.])
    """
    return xp.where((x == 0) & ~xp.isnan(y), 0, x * xp.log(y))


xlogy.defpartials(
    x=lambda xp, y: xp.log(y), y=lambda xp, x, y: xp.chain_divide(x, unsigned_zero(xp, y))
)


@elementwise(accepts="real floating", lift_scalars=True)
def xlog1py(xp: Namespace, x: Array, y: Array, /) -> Array:
    """Return ``x * log1p(y)``, and 0 where `x` is 0, unless `y` is NaN.

    At ``x = 0, y = -1`` the slope in `x` is ``-inf`` and the slope in `y` is 0.

    Parameters
    ----------
    x
        The factor, such as a count or a probability.
    y
        Numbers from -1 on, which broadcast against `x`. Tiny ones keep all their digits.

    Examples
    --------
    >>> po.xlog1py(np.array([0.0, 2.0]), np.array([-1.0, 1e-20]))
    array([0.e+00, 2.e-20])
    """
    return xp.where((x == 0) & ~xp.isnan(y), 0, x * xp.log1p(y))


xlog1py.defpartials(x=lambda xp, y: xp.log1p(y), y=lambda xp, x, y: xp.chain_divide(x, 1 + y))


@elementwise(accepts="real floating")
def entr(xp: Namespace, x: Array, /) -> Array:
    """Return ``-x * log(x)``, a term of the entropy.

    At 0 it is 0, with slope ``inf``. Below 0 it is ``-inf``, with slope NaN.

    Parameters
    ----------
    x
        Real numbers, usually probabilities.

    Examples
    --------
    >>> po.entr(np.array([-1.0, 0.0, 0.5]))
    array([      -inf, 0.        , 0.34657359])
    """
    return xp.where(x < 0, -xp.inf, 0.0 - xp.xlogy(x, x))


# This is ``-1 - log(x)``, measured from its zero so as not to cancel there.
entr.defpartials(x=lambda xp, x: xp._log_ratio(_INVERSE_E, x) - _INVERSE_E_EXCESS)


@elementwise(accepts="real floating", lift_scalars=True)
def rel_entr(xp: Namespace, x: Array, y: Array, /) -> Array:
    """Return ``x * log(x / y)``, a term of the Kullback-Leibler divergence.

    It is 0 for ``x = 0, y >= 0``. There the slope in `y` is 0, and the slope in `x` is
    ``-inf``, or ``inf`` if `y` is 0 too. Where either is negative it is ``inf``, and the slope
    in `x` is NaN.

    Parameters
    ----------
    x, y
        The probabilities under the true distribution and under the model. They broadcast together.

    Examples
    --------
    >>> po.rel_entr(np.array([0.0, 0.5, 0.5]), np.array([0.0, 0.25, 0.0]))
    array([0.        , 0.34657359,        inf])
    """
    term = xp.where(x == 0, 0, x * xp._log_ratio(x, y))
    return xp.where(xp.isnan(x) | xp.isnan(y), xp.nan, xp.where((x < 0) | (y < 0), xp.inf, term))


rel_entr.defpartials(
    x=lambda xp, x, y: xp._log_ratio(x, y) + 1,
    y=lambda xp, x, y: -xp.chain_divide(x, unsigned_zero(xp, y)),
)
