"""The log domain: the complement of a probability."""

from __future__ import annotations

import math

from portops._core import Array, Namespace, elementwise


@elementwise(accepts="real floating")
def log1mexp(xp: Namespace, x: Array, /) -> Array:
    """Return ``log(1 - exp(x))`` for ``x < 0``, accurately at both ends.

    It is ``-inf`` at 0, as is its slope, and NaN above.

    Parameters
    ----------
    x
        Real numbers up to 0, such as the logarithms of probabilities.

    Examples
    --------
    >>> po.log1mexp(np.array([-1e-20, -50.0]))
    array([-4.60517019e+01, -1.92874985e-22])
    """
    return xp.where(x > -math.log(2), xp.log(-xp.expm1(x)), xp.log1p(-xp.exp(x)))


@elementwise(widen=False)
def _log1mexp_slope(xp: Namespace, x: Array, /) -> Array:
    return -xp.exp(x) / (0.0 - xp.expm1(x))  # the divisor is +0 for both zeros


log1mexp.defpartials(x=lambda xp, x: xp._log1mexp_slope(x))
_log1mexp_slope.defpartials(x=lambda xp, x, out: out / (0.0 - xp.expm1(x)))
