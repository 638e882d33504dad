"""Gamma, beta and zeta functions: `zeta` and `polygamma`, which are sums of inverse powers.

Each adds a few terms, and gets the rest from the Euler-Maclaurin formula.
"""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache
from itertools import zip_longest
from typing import Any

from portops._core import Array, Namespace, device_of, elementwise, is_array
from portops._ops.special import tables
from portops._ops.special.gamma import pi_cotangent, wide_lgamma
from portops._ops.special.wide import Wide
from portops._primitives.tools.formats import bits_of


def term_count(xp: Namespace, x: Array) -> int:
    """Return how many terms to add, and how many corrections, for any exponent above 1."""
    return 4 if bits_of(xp, x) == 32 else 9


@cache
def bernoulli_weight(n: int) -> Fraction:
    """Return the `n`-th Bernoulli number over ``n!``."""
    earlier = (bernoulli_weight(k) / math.factorial(n + 1 - k) for k in range(n))
    return -sum(earlier, Fraction(0)) if n else Fraction(1)


def _end_correction(xp: Namespace, s: Any, base: Array, term: Array) -> Array:
    """Return the sum of the terms from `term` on, less their integral."""
    inverse, count = 1 / base, term_count(xp, base)
    series: Any = float(bernoulli_weight(2 * count))
    for j in range(count - 1, 0, -1):
        growth = (s + (2 * j - 1)) * (s + 2 * j) * inverse * inverse
        series = xp.multiply_add(series, growth, float(bernoulli_weight(2 * j)))
    # Where the series diverges, the first terms dwarf it; but it must not meet them as ``-inf``.
    return xp.chain(term, xp.abs(0.5 + s * inverse * series))


def _hurwitz(xp: Namespace, s: Array, q: Array, order: int, unit: Array | None = None) -> Array:
    """Return a derivative of `zeta` in `q`. It never forms ``s + order``, which would round.

    With a `unit`, return ``unit**s * zeta(s, q)``, which may be in range when neither factor is.
    """

    def power(base: Wide, exponent: Array, steps: int) -> Wide:
        base = base if unit is None else base / unit
        if not steps:
            value = xp.pow(base.high, -exponent)
        else:  # in two halves, so that it does not underflow before the factors raise it again
            value = root = xp.pow(base.high, -0.5 * exponent)
            for step in range(steps):
                value = value * ((exponent + step) / base.high)
            value = value * root
        return Wide(xp, value, -(value * (base.low / base.high) * (exponent + steps)))

    def after_first(start: Array) -> Wide:
        count = term_count(xp, start)
        end = Wide(xp, start) + float(count)
        total = power(end, s, order - 1) if order else power(end, s - 1, 0) / (s - 1)
        total = total if unit is None else total * unit
        total += _end_correction(xp, s + order, end.high, power(end, s, order).rounded())
        for k in range(1, count):
            total += power(Wide(xp, start) + float(k), s, order)
        return total

    # A negative `q` adds the terms on the other side of the nearest pole, as far as `q`.
    start = xp.where(q < 0, q - xp.round(q), q)
    nearest = power(Wide(xp, xp.abs(start)) + 0.0, s, order)
    beyond = after_first(-start) - after_first(-q)
    odd = (xp.round(0.5 * s) * 2 == s) == (order % 2 == 1)
    total = (-nearest).where(odd & (start < 0), nearest) + after_first(start)
    result = (total + (-beyond).where(odd, beyond)).where(q < 0, total).rounded()
    result = xp.where((q < 0) & (s != xp.round(s)), xp.nan, result)
    result = xp.where((start == 0) | ((s == 1) & (q == q) & (order == 0)), xp.inf, result)
    result = xp.where(s >= 1, result, xp.nan)
    return -result if order % 2 else result


@elementwise(accepts="real floating", lift_scalars=True)
def zeta(xp: Namespace, s: Array, q: Array, /) -> Array:
    """Return the Hurwitz zeta function: the sum of ``(q + k) ** -s`` over ``k = 0, 1, 2, ...``.

    It is ``inf`` for ``s = 1`` and for ``q = 0, -1, -2, ...``. It is NaN for ``s < 1``, and for
    any other negative `q` unless `s` is a whole number. It is differentiable in `q` alone:
    differentiating in `s` raises NotImplementedError.

    Parameters
    ----------
    s
        The exponent, above 1.
    q
        The base of the first term, which broadcasts against `s`. With 1, this is Riemann's zeta
        function.

    Examples
    --------
    >>> po.zeta(2.0, np.array([1.0, 2.0]))
    array([1.64493407, 0.64493407])
    """
    return _hurwitz(xp, s, q, 0)


@elementwise(accepts="real floating", lift_scalars=True)
def _zeta_derivative(xp: Namespace, s: Array, q: Array, order: int, /) -> Array:
    return _hurwitz(xp, s, q, order)


zeta.defpartials(q=lambda xp, s, q: xp._zeta_derivative(s, q, 1))
_zeta_derivative.defpartials(q=lambda xp, s, q, order: xp._zeta_derivative(s, q, order + 1))


@cache
def _factorial_root(n: int, degree: int) -> Fraction:
    """Return a root of ``n!``. Raised to a power as part of the base, it cannot overflow early."""
    guess = Fraction(math.exp(math.lgamma(n + 1) / degree))
    excess = float(math.factorial(n) / guess**degree - 1)
    return guess * (1 + Fraction(excess) / degree)  # one step of Newton's method


def sum_over_all_poles(xp: Namespace, n: int, x: Array) -> Wide:
    """Return ``n!`` times the sum of ``(x + k) ** -(n + 1)`` over every integer `k`.

    It is a polynomial in ``c = pi * cot(pi * x)``, whose derivative is ``-(pi**2 + c**2)``.
    """
    weights = [0, 1]
    for _ in range(n):
        slopes = [power * each for power, each in enumerate(weights)][1:]
        weights = [a + b for a, b in zip_longest(slopes, [0, 0, *slopes], fillvalue=0)]
    cotangent = pi_cotangent(xp, x)
    square = cotangent**2
    total = square * Fraction(weights[-1]) + weights[-3] * tables.PI**2
    for power in range(n - 3, -1, -2):
        total = total * square + weights[power] * tables.PI ** (n + 1 - power)
    return total if n % 2 else cotangent.where(cotangent.high == 0, total * cotangent)


def _unsigned_polygamma(xp: Namespace, n: int, x: Array) -> Array:
    """Return ``n! * zeta(n + 1, x)``, from products and quotients alone."""
    a, count = xp.abs(x), term_count(xp, x)
    scale = _factorial_root(n, n + 1)

    def exact(k: int) -> Wide:
        return (Wide(xp, a) + float(k)).into(scale) ** (n + 1)

    def cheap(k: int) -> Array:
        # A power multiplies the rounding of its base. Low powers of small terms can bear that.
        if n > 3:
            return exact(k).rounded()
        ratio = float(scale) / (a + k)
        return math.prod([ratio] * n, start=ratio)

    end = Wide(xp, a) + float(count)
    small = _end_correction(xp, n + 1, end.high, cheap(count))
    for k in range(count - 1, 1, -1):
        small = small + cheap(k)
    rest = end.into(_factorial_root(n - 1, n)) ** n + small + exact(1)
    periodic = sum_over_all_poles(xp, n, x)
    reflected = periodic.where(xp.isinf(periodic.high), periodic + (-rest if n % 2 else rest))
    return reflected.where(x < 0, exact(0) + rest).rounded()


@elementwise(accepts="real floating", discrete=("n",))
def polygamma(xp: Namespace, n: int | Array, x: Array, /) -> Array:
    """Return the `n`-th derivative of `digamma`, ``(-1) ** (n + 1) * n! * zeta(n + 1, x)``.

    For ``n > 0`` it is 0 at ``inf``, and at the poles 0, -1, -2, ... it is its limit from the
    right: ``inf`` for an odd `n`, and ``-inf`` for an even one.

    Parameters
    ----------
    n
        The order, from 0 to 170: an int or an array of integers. An int is faster and more
        accurate: with an array, the error grows to about `n` ULP, and a negative entry gives NaN.
    x
        Real numbers of either sign.

    Examples
    --------
    >>> po.polygamma(1, np.array([1.0, -0.5]))
    array([1.64493407, 8.9348022 ])
    """
    if type(n) is int:
        if n == 0:
            return xp.digamma(x)
        return _unsigned_polygamma(xp, n, x) * (1 if n % 2 else -1)
    x = x if is_array(x) else xp.full((), x + 0.0, device=device_of(n))
    s = xp.astype(n, x.dtype) + 1
    log_factorial = wide_lgamma(xp, s).normalized()
    root = xp.exp(log_factorial.high / s)
    # What ``root**s`` lacks of ``n!``. A small factorial is exact once it is rounded.
    exact = xp.round(xp.exp(log_factorial.high) * (1 + log_factorial.low)) / xp.pow(root, s)
    rest = xp.where(s < 12, exact, xp.exp((log_factorial - Wide(xp, root).log() * s).rounded()))
    magnitude = rest * _hurwitz(xp, s, x, 0, root)
    signed = xp.where(xp.round(0.5 * s) * 2 == s, magnitude, -magnitude)
    return xp.where(s == 1, xp.digamma(x), signed)


polygamma.weak_operands.add(polygamma.parameters.slot("n"))


@polygamma.defcheck
def _(xp: Namespace, n: Any) -> None:
    if is_array(n):
        if xp._info(n.dtype).kind not in ("signed", "unsigned"):
            raise TypeError(f"n must have an integer dtype, got {n.dtype}")
    elif type(n) is not int:
        raise TypeError(f"n must be an integer, got {n!r}")
    elif not 0 <= n <= 170:
        raise ValueError(f"n must be from 0 to 170, got {n}")


polygamma.defpartials(x=lambda xp, n, x: xp.polygamma(n + 1, x))
