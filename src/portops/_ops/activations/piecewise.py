"""Activation functions: those that are made of pieces."""

from __future__ import annotations

from portops._core import Array, Namespace, elementwise

# With these, `selu` maps a standard normal to a mean of 0 and a variance of 1.
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


@elementwise(accepts="real floating")
def relu(xp: Namespace, x: Array, /) -> Array:
    """Return ``maximum(x, 0)``. The slope at 0 is 0.

    Parameters
    ----------
    x
        Real numbers. A NaN stays NaN.

    Examples
    --------
    >>> po.relu(np.array([-1.0, 0.0, 2.0]))
    array([0., 0., 2.])
    """
    return xp.maximum(x, 0)


# The next op usually keeps the result anyway, so the rule reads that and lets `x` go.
relu.defsymmetric("x")(lambda t, xp, out: xp.where(out <= 0, 0, t))


@elementwise(accepts="real floating")
def relu6(xp: Namespace, x: Array, /) -> Array:
    """Return ``minimum(relu(x), 6)``. The slope at 0 and at 6 is 0.

    Parameters
    ----------
    x
        Real numbers. A NaN stays NaN.

    Examples
    --------
    >>> po.relu6(np.array([-1.0, 2.0, 7.0]))
    array([0., 2., 6.])
    """
    return xp.minimum(xp.maximum(x, 0), 6)


relu6.defsymmetric("x")(lambda t, xp, out: xp.where((out <= 0) | (out >= 6), 0, t))


@elementwise(accepts="real floating")
def hard_sigmoid(xp: Namespace, x: Array, /) -> Array:
    """Return ``relu6(x + 3) / 6``. The slope is 1/6 between -3 and 3, and 0 at both.

    Parameters
    ----------
    x
        Real numbers. The result is 0 up to -3, and 1 from 3 on.

    Examples
    --------
    >>> po.hard_sigmoid(np.array([-4.0, 0.0, 1.5]))
    array([0.  , 0.5 , 0.75])
    """
    return xp.relu6(x + 3) / 6


@hard_sigmoid.defsymmetric("x")
def _(t: Array, xp: Namespace, x: Array) -> Array:
    return xp.where(xp.abs(x) >= 3, 0, t * (1 / 6))


@elementwise(accepts="real floating", lift_scalars=True)
def prelu(xp: Namespace, x: Array, /, slope: Array) -> Array:
    """Return `x` where it is positive and ``slope * x`` elsewhere. The slope at 0 is `slope`.

    Parameters
    ----------
    x
        Real numbers.
    slope
        An array that broadcasts against `x`, and has a derivative of its own. Where it is 0, even
        ``-inf`` gives 0.

    Examples
    --------
    >>> po.prelu(np.array([[-1.0, -1.0], [2.0, 2.0]]), np.array([0.1, 0.5]))
    array([[-0.1, -0.5],
           [ 2. ,  2. ]])
    """
    # A slope of 0 gives 0 even at ``-inf``, but must not hide a NaN.
    return xp.where(x <= 0, xp.chain(x, slope), x)


prelu.defsymmetric("x")(lambda t, xp, x, slope: xp.where(x <= 0, xp.chain(t, slope), t))
prelu.defpartials(slope=lambda xp, x: xp.where(x > 0, 0, x))


@elementwise(accepts="real floating", composite=True)
def leaky_relu(xp: Namespace, x: Array, /, slope: Array | float = 0.01) -> Array:
    """Return `x` where it is positive and ``slope * x`` elsewhere. The slope at 0 is `slope`.

    Parameters
    ----------
    x
        Real numbers.
    slope
        The factor for negative `x`: a number, or an array as in `prelu`.

    Examples
    --------
    >>> po.leaky_relu(np.array([-1.0, 2.0]))
    array([-0.01,  2.  ])
    """
    return xp.prelu(x, slope)


@elementwise(accepts="real floating", lift_scalars=True)
def elu(xp: Namespace, x: Array, /, alpha: Array | float = 1) -> Array:
    """Return `x` where it is positive and ``alpha * expm1(x)`` elsewhere.

    The slope at 0 is `alpha`, and the limit at ``-inf`` is ``-alpha``.

    Parameters
    ----------
    x
        Real numbers.
    alpha
        A number, or an array that broadcasts against `x` and has a derivative of its own.

    Examples
    --------
    >>> po.elu(np.array([-np.inf, -1.0, 2.0]))
    array([-1.        , -0.63212056,  2.        ])
    """
    return xp.where(x > 0, x, alpha * xp.expm1(x))


elu.defpartials(
    x=lambda xp, x, alpha: xp.where(x > 0, 1, alpha * xp.exp(x)),
    alpha=lambda xp, x: xp.where(x > 0, 0, xp.expm1(x)),
)


@elementwise(accepts="real floating")
def selu(xp: Namespace, x: Array, /) -> Array:
    """Return ``1.0507... * elu(x, alpha=1.6732...)``, which keeps a unit normal's moments.

    The slope at 0 is the one from the left, ``1.7580...``.

    Parameters
    ----------
    x
        Real numbers.

    Examples
    --------
    >>> po.selu(np.array([-np.inf, 1.0]))
    array([-1.75809934,  1.05070099])
    """
    return xp.where(x > 0, _SELU_SCALE * x, _SELU_SCALE * _SELU_ALPHA * xp.expm1(x))


selu.defpartials(
    x=lambda xp, x: xp.where(x > 0, _SELU_SCALE, _SELU_SCALE * _SELU_ALPHA * xp.exp(x))
)
