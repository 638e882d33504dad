"""Activation functions: those that multiply by a smooth gate.

`silu` and `mish` are ``x * gate(x)``. Each, with its first two derivatives, is a rational function
of ``decay = exp(-abs(x))`` on either side of 0. The value and those derivatives are separate ops,
so that the choice of side is never differentiated.
"""

from __future__ import annotations

from portops._core import Array, Namespace, elementwise, normalize_axis, op
from portops._primitives.tools.precision import lifted_exp, polynomial

# The tails have underflowed long before this. Stopping here keeps ``inf * 0`` out of them.
_FAR = 2000.0


def _decay_on_the_left(xp: Namespace, x: Array) -> tuple[Array, Array]:
    """Return `lifted_exp` of ``-abs(x)``, with its second factor set to 1 unless ``x < 0``."""
    decay, drop = lifted_exp(xp, -xp.abs(x))
    return decay, xp.where(x < 0, drop, 1)


def _floored(xp: Namespace, x: Array) -> Array:
    return xp.where(x < -_FAR, -_FAR, x)


def _clamped(xp: Namespace, x: Array) -> Array:
    return _floored(xp, xp.where(x > _FAR, _FAR, x))


@elementwise(accepts="real floating")
def silu(xp: Namespace, x: Array, /) -> Array:
    """Return ``x * sigmoid(x)``. It tends to 0 at ``-inf``, and its slope to 1 at ``inf``.

    Parameters
    ----------
    x
        Real numbers.

    Examples
    --------
    >>> po.silu(np.array([-np.inf, 0.0, 1.0]))
    array([-0.        ,  0.        ,  0.73105858])
    """
    decay, drop = _decay_on_the_left(xp, x)
    return xp.where(x < 0, _floored(xp, x) * decay, x) / (1 + decay) * drop


@elementwise(widen=False)
def _silu_slope(xp: Namespace, x: Array, /) -> Array:
    decay, drop = _decay_on_the_left(xp, x)
    shifted = _clamped(xp, x) + 1
    numerator = xp.where(x < 0, decay * (shifted + decay), 1 + shifted * decay)
    return numerator / polynomial(xp, (1, 2, 1), decay) * drop


@elementwise(widen=False)
def _silu_curvature(xp: Namespace, x: Array, /) -> Array:
    size = xp.abs(_clamped(xp, x))
    decay, drop = lifted_exp(xp, -size)
    numerator = decay * polynomial(xp, (2 - size, 2 + size), decay)
    return numerator / polynomial(xp, (1, 3, 3, 1), decay) * drop


def _silu_third_derivative(xp: Namespace, x: Array) -> Array:
    slope = xp._sigmoid_slope(x)
    return xp.chain(slope, x * (1 - 6 * slope) - 3 * xp.tanh(0.5 * x))


silu.defpartials(x=lambda xp, x: xp._silu_slope(x))
_silu_slope.defpartials(x=lambda xp, x: xp._silu_curvature(x))
_silu_curvature.defpartials(x=_silu_third_derivative)


@elementwise(accepts="real floating")
def mish(xp: Namespace, x: Array, /) -> Array:
    """Return ``x * tanh(softplus(x))``. It tends to 0 at ``-inf``, and its slope to 1 at ``inf``.

    Parameters
    ----------
    x
        Real numbers.

    Examples
    --------
    >>> po.mish(np.array([-np.inf, 0.0, 1.0]))
    array([-0.        ,  0.        ,  0.86509839])
    """
    decay, drop = _decay_on_the_left(xp, x)
    # The gate falls short of its asymptote, `decay` on the left and 1 on the right, by this share.
    share = decay * xp.where(x < 0, 1 + decay, 2 * decay) / (1 + _mish_excess(xp, x, decay))
    share = xp.where(x < 0, 0.5 * share, share)
    return xp.where(x < 0, _floored(xp, x) * decay, x) * (1 - share) * drop


def _mish_excess(xp: Namespace, x: Array, decay: Array) -> Array:
    """Return the gate's denominator less 1, after scaling it to tend to 1 on either side."""
    return decay * xp.where(x < 0, 1 + 0.5 * decay, 2 + 2 * decay)


@elementwise(widen=False)
def _mish_slope(xp: Namespace, x: Array, /) -> Array:
    x = _clamped(xp, x)
    decay, drop = _decay_on_the_left(xp, x)
    left = decay * polynomial(xp, (1 + x, 1.5 + x, 1, 0.25), decay)
    right = decay * decay * polynomial(xp, (4 * x - 2, 4 * x - 4, -4), decay)
    denominator = polynomial(xp, (1, 2, 1), _mish_excess(xp, x, decay))
    ratio = xp.where(x < 0, left, right) / denominator
    return xp.where(x < 0, ratio * drop, 1 + ratio)


@elementwise(widen=False)
def _mish_curvature(xp: Namespace, x: Array, /) -> Array:
    x = _clamped(xp, x)
    decay = xp.exp(-xp.abs(x))
    tail, drop = lifted_exp(xp, xp.where(x < 0, x, -2 * x))
    coefficients = (2 + x, 4 + x, 1.5 * (2 - x), 1 - x)
    left, right = (polynomial(xp, each, decay) for each in (coefficients, coefficients[::-1]))
    denominator = polynomial(xp, (1, 3, 3, 1), _mish_excess(xp, x, decay))
    return tail * xp.where(x < 0, left, 8 * right) / denominator * drop


def _mish_third_derivative(xp: Namespace, x: Array) -> Array:
    # The gate is tanh(s), where s = softplus(x) has the derivatives s1, s2 and s3.
    s, s1, s2 = xp.softplus(x), xp.sigmoid(x), xp._sigmoid_slope(x)
    s3 = -xp.tanh(0.5 * x) * s2
    gate, slope = xp.tanh(s), xp._tanh_slope(s)
    second = slope * (s2 - 2 * gate * s1 * s1)
    third = slope * (s3 - 4 * gate * s1 * s2 - 2 * slope * s1 * s1 * s1) - 2 * gate * s1 * second
    return 3 * second + xp.chain(x, third)


mish.defpartials(x=lambda xp, x: xp._mish_slope(x))
_mish_slope.defpartials(x=lambda xp, x: xp._mish_curvature(x))
_mish_curvature.defpartials(x=_mish_third_derivative)


@op(accepts="real floating", composite=True)
def glu(xp: Namespace, x: Array, /, axis: int = -1) -> Array:
    """Return ``a * sigmoid(b)``, where `a` and `b` are the two halves of `x` along `axis`.

    A gate of ``-inf`` gives 0 whatever `a` is.

    Parameters
    ----------
    x
        A real floating-point array, with the values `a` first and then the gates `b`.
    axis
        The axis to halve. An odd length raises ValueError.

    Examples
    --------
    >>> po.glu(np.array([1.0, 2.0, 0.0, np.inf]))
    array([0.5, 2. ])
    """
    axis = normalize_axis(axis, x.ndim)
    half, odd = divmod(x.shape[axis], 2)
    if odd:
        raise ValueError(f"axis {axis} must have an even length, got {x.shape[axis]}")
    before = (slice(None),) * axis
    values, gates = (x[(*before, part, ...)] for part in (slice(None, half), slice(half, None)))
    # For a very negative `b` the gate is ``exp(b)``, which may underflow though the result does
    # not. There the values are multiplied twice by ``exp(b / 2)``.
    deep = gates < -80
    root = xp.where(deep, xp.exp(0.5 * gates), 1)
    return xp.chain(xp.chain(values, xp.where(deep, root, xp.sigmoid(gates))), root)
