"""Error functions and the normal distribution: `ndtr` and its logarithm."""

from __future__ import annotations

from portops._core import Array, Namespace, elementwise
from portops._ops.special.bell import Bell, tail_ratios
from portops._ops.special.rational import at_most, flat_from


@elementwise(accepts="real floating")
def ndtr(xp: Namespace, x: Array, /) -> Array:
    """Return the probability that a standard normal variable is below `x`.

    This is ``erfc(-x / sqrt(2)) / 2``, accurately until it underflows. It is 0 at ``-inf`` and
    1 at ``inf``, where every derivative is 0.

    Parameters
    ----------
    x
        Real numbers, in standard deviations from the mean. ``ndtr(-x)`` is the upper tail.

    Examples
    --------
    >>> po.ndtr(np.array([0.0, -10.0]))
    array([5.00000000e-01, 7.61985302e-24])
    """
    tail = Bell.NORMAL.tail(xp, x)
    return xp.where(x > 0, 1 - tail, tail)


ndtr.defpartials(x=lambda xp, x: xp._bell(x, Bell.NORMAL))


def _decay_and_divisor(xp: Namespace, x: Array) -> tuple[Array, Array, Array]:
    """Return the density without its constant, `Bell.divisor`, and the divisor's last rounding."""
    a = at_most(xp, xp.abs(x), flat_from(xp, x))
    exponent, error = Bell.NORMAL.exponent(xp, a)
    decay, excess = xp.exp(exponent), Bell.NORMAL.excess(xp, a)
    divisor = xp.multiply_add(a, 2.0, excess)
    return (
        xp.multiply_add(decay, error, decay),
        divisor,
        xp.multiply_add(a, 2.0, excess - divisor),
    )


@elementwise(accepts="real floating")
def log_ndtr(xp: Namespace, x: Array, /) -> Array:
    """Return ``log(ndtr(x))``, accurately in both tails.

    Towards ``-inf`` it falls like ``-x**2 / 2``: its slope tends to ``inf``, and its second
    derivative to -1. At ``inf`` it is 0, and so is every derivative.

    Parameters
    ----------
    x
        Real numbers, in standard deviations from the mean.

    Examples
    --------
    >>> po.log_ndtr(np.array([-100.0, 10.0]))
    array([-5.00552421e+03, -7.61985302e-24])
    """
    decay, divisor, divisor_error = _decay_and_divisor(xp, x)
    tail = decay / divisor
    rest = 1 - tail
    logarithm = xp.log(xp.where(x > 0, rest, divisor))  # one serves both sides
    # On the right, put back what was rounded off. The divisor's rounding matters only near 0,
    # where its reciprocal is about `tail`; and that of `rest` is about ``2 - rest``.
    lost = xp.multiply_add(tail * tail, divisor_error, (1 - rest) - tail)
    right = xp.multiply_add(lost, 2 - rest, logarithm)
    return xp.where(x > 0, right, xp.multiply_add(-0.5 * x, x, -logarithm))


@elementwise(accepts="real floating")
def _log_ndtr_slope(xp: Namespace, x: Array, /) -> Array:
    """Return the density over `ndtr`."""
    decay, divisor, _ = _decay_and_divisor(xp, x)
    ratio = xp.where(x > 0, decay * divisor / (divisor - decay), divisor)
    return xp.where(x < -flat_from(xp, x), -x, ratio * float(Bell.NORMAL.peak))


@elementwise(accepts="real floating")
def _log_ndtr_curvature(xp: Namespace, x: Array, /) -> Array:
    """Return ``-slope * (x + slope)``, of which the sum would cancel on the left."""
    a = at_most(xp, xp.abs(x), flat_from(xp, x))
    (first,) = tail_ratios(xp, a, 1)
    slope = xp._log_ndtr_slope(x)
    # Far to the right, the slope underflows before its product with `x` does.
    right = xp.where(x > 10, xp._bell(x, Bell.NORMAL, (0, -1)), -slope * (x + slope))
    return xp.where(x > 0, right, -first * (a + first))


def _third_derivative(xp: Namespace, x: Array, out: Array) -> Array:
    slope = xp._log_ndtr_slope(x)
    right = -xp.chain(out, x + 2 * slope) - slope
    a = xp.where(x < 0, -x, 0)
    first, second, third = (xp._tail_ratio(a, n) for n in (1, 2, 3))
    left = first * (2 * first * first + second * (third - 3 * first))
    return xp.where(x < 0, left, right)


@elementwise(accepts="real floating")
def _tail_ratio(xp: Namespace, a: Array, n: int, /) -> Array:
    """Return the `n`-th of `tail_ratios`."""
    return tail_ratios(xp, a, n)[-1]


log_ndtr.defpartials(x=lambda xp, x: xp._log_ndtr_slope(x))
_log_ndtr_slope.defpartials(x=lambda xp, x: xp._log_ndtr_curvature(x))
_log_ndtr_curvature.defpartials(x=_third_derivative)
_tail_ratio.defpartials(a=lambda xp, a, n, out: out * (out - xp._tail_ratio(a, n + 1)))
