"""Random arrays: gamma, beta and Dirichlet draws, differentiable in their parameters."""

from __future__ import annotations

import math

from portops._core import Array, Namespace, Shape, elementwise, exported, op
from portops._ops.random.arguments import check_positive, real_parameters
from portops._ops.random.keys import Rng, draw_key
from portops._ops.random.rejection import Key, first_accepted, part_of
from portops._ops.random.sampling import on_namespace
from portops._ops.stats import densities as _densities  # noqa: F401 - adds to `xp`
from portops._primitives.tools.formats import float_format
from portops._transforms.forward import jvp


def _log_uniform(xp: Namespace, like: Array, key: Key) -> Array:
    """Return the logarithm of a uniform number, accurately at both ends."""
    return -xp.exp(-xp._gumbel(like, *key))


@op(discrete=("key0", "key1", "attempt"))
def _gamma_proposal(xp: Namespace, a: Array, key0: Array, key1: Array, attempt: Array, /) -> Array:
    """Return a draw for ``a >= 1`` or NaN, by the method of Marsaglia and Tsang (2000)."""
    z = xp._normal(a, *part_of(xp, (key0, key1), 2 * attempt, a))
    level = _log_uniform(xp, a, part_of(xp, (key0, key1), 2 * attempt + 1, a))
    d = a - 1 / 3
    step = z / (3 * xp.sqrt(d))
    # The first three terms of the logarithm cancel, which a large `d` would magnify.
    series = 0.0
    for power in range(19, 3, -1):
        series = series * -step + 1 / power
    direct = xp.log1p(step) - step * (1 - step * (0.5 - step / 3))
    rest = xp.where(xp.abs(step) < 0.1, -series * xp.square(step * step), direct)
    root = 1 + step
    return xp.where(level < 3 * (d * rest), d * (root * root * root), math.nan)


@op
def _gamma_draw(xp: Namespace, a: Array, key0: float, key1: float, as_log: bool, /) -> Array:
    """Return a draw for each element of `a`, or its logarithm, with no derivative."""
    is_small = a < 1  # then a draw for ``a + 1`` is shrunk by a power of a uniform number
    raised = xp.where((a > 0) & (a < math.inf), xp.where(is_small, a + 1, a), math.nan)
    draw = first_accepted(xp, _gamma_proposal, raised, (key0, key1), refused=0.05)
    shrink = xp.where(is_small, _log_uniform(xp, a, part_of(xp, (key0, key1), -1, a)) / a, 0.0)
    return xp.log(draw) + shrink if as_log else draw * xp.exp(shrink)


_gamma_draw.defconstant("a")
_gamma_draw.derivatives.detached = _gamma_proposal.derivatives.detached = True


@elementwise(accepts="real floating")
def _at_fixed_quantile(xp: Namespace, draw: Array, a: Array, as_log: bool, /) -> Array:
    """Return a gamma `draw`, which moves with `a` so that ``gammainc(a, draw)`` stays as it is."""
    return xp.positive(draw)


def _slope_at_fixed_quantile(xp: Namespace, out: Array, a: Array, as_log: bool) -> Array:
    x, log = (xp.exp(out), out) if as_log else (out, xp.log(out))
    # Near 0 the probability is ``x**a / gamma(a + 1)``, which serves after `x` underflows too.
    is_tiny = x < float_format(xp, x)[0]
    safe = xp.where(is_tiny, 1.0, x)
    below, slope = jvp(lambda a: xp.log_gammainc(a, safe), (a,), (xp.ones_like(a),))
    usual = -slope * xp.exp(below - xp._gamma_logpdf(safe, a)) / safe
    of_log = xp.where(is_tiny, (xp.digamma(a + 1) - log) / a, usual)
    return of_log if as_log else xp.chain(x, of_log)


_at_fixed_quantile.defpartials(a=_slope_at_fixed_quantile)
_at_fixed_quantile.defconstant("draw")


def _gammas(xp: Namespace, shape: Shape, a: Array, key: Key, *, as_log: bool) -> Array:
    """Return gamma draws, or their logarithms, that are differentiable in `a`."""
    a = xp.broadcast_to(a, shape)
    return _at_fixed_quantile(_gamma_draw(xp._stop_gradient(a), *key, as_log), a, as_log)


def _within(xp: Namespace, x: Array, dtype: object, *, below_one: bool) -> Array:
    """Round `x` to `dtype`, but not to an end of the support, where a log density is not finite."""
    limits = xp.finfo(dtype)
    last = 1 - float(limits.eps) / 2 if below_one else None
    return xp.astype(xp.clip(x, float(limits.smallest_normal), last), dtype, copy=False)


@on_namespace
@exported("random.gamma")
def gamma(
    shape: int | Shape | None = None,
    a: Array | float = 1.0,
    *,
    like: Array | None = None,
    rng: Rng = None,
) -> Array:
    """Return numbers with the density ``x**(a - 1) * exp(-x) / gamma(a)``. Multiply for a scale.

    The derivative in `a` is that of the quantile at which the draw fell, so its mean is the
    derivative of the mean. It has the range of `portops.gammainc`. A draw that would underflow, as
    many do for a small `a`, is the least normal number, with derivative 0.

    Parameters
    ----------
    shape
        The shape of the result; by default that of `like` and `a`, broadcast together.
    a
        A positive number, or an array that broadcasts to `shape`. An entry that is not positive
        and finite gives NaN.
    like, rng
        As for `normal`.

    Examples
    --------
    >>> po.random.gamma(10_000, 3.0, rng=0).mean().round(1)
    np.float64(3.0)
    """
    xp, shape, dtype, (array,) = real_parameters("random.gamma", shape, like, rng, a=(a, 0))
    check_positive("random.gamma", a=a)
    draws = _gammas(xp, shape, array, draw_key(rng), as_log=False)
    return _within(xp, draws, dtype, below_one=False)


@on_namespace
@exported("random.beta")
def beta(
    shape: int | Shape | None = None,
    a: Array | float = 1.0,
    b: Array | float = 1.0,
    *,
    like: Array | None = None,
    rng: Rng = None,
) -> Array:
    """Return numbers whose density is proportional to ``x**(a - 1) * (1 - x)**(b - 1)``.

    Each is ``g / (g + h)`` for `gamma` draws of `a` and `b`, and is differentiable through those.
    Rounding never gives 0 or 1.

    Parameters
    ----------
    shape
        The shape of the result; by default that of `like`, `a` and `b`, broadcast together.
    a, b
        Positive numbers, or arrays that broadcast to `shape`. An entry that is not positive and
        finite gives NaN. The mean is ``a / (a + b)``.
    like, rng
        As for `normal`.

    Examples
    --------
    >>> po.random.beta(10_000, 1.0, 4.0, rng=0).mean().round(2)
    np.float64(0.2)
    """
    xp, shape, dtype, both = real_parameters("random.beta", shape, like, rng, a=(a, 0), b=(b, 0))
    check_positive("random.beta", a=a, b=b)
    pairs = xp.stack([xp.broadcast_to(each, shape) for each in both], axis=-1)
    logs = _gammas(xp, (*shape, 2), pairs, draw_key(rng), as_log=True)
    return _within(xp, xp.sigmoid(xp.subtract(*xp.unstack(logs, axis=-1))), dtype, below_one=True)


@on_namespace
@exported("random.dirichlet")
def dirichlet(
    shape: int | Shape | None = None,
    alpha: Array | None = None,
    *,
    like: Array | None = None,
    rng: Rng = None,
) -> Array:
    """Return vectors that add up to 1, with a density proportional to ``prod(x**(alpha - 1))``.

    Each is a vector of `gamma` draws over its sum, and is differentiable through those. Rounding
    never gives 0.

    Parameters
    ----------
    shape
        How many vectors, as NumPy's `size`: the result has shape ``(*shape, k)``.
    alpha
        Positive numbers of shape ``(..., k)``, whose leading axes broadcast to `shape`. Any other
        entry makes its vector NaN.
    like, rng
        As for `normal`.

    Examples
    --------
    >>> po.random.dirichlet(10_000, np.array([1.0, 4.0]), rng=0).mean(axis=0).round(2)
    array([0.2, 0.8])
    """
    name = "random.dirichlet"
    xp, shape, dtype, (array,) = real_parameters(name, shape, like, rng, alpha=(alpha, 1))
    logs = _gammas(xp, (*shape, array.shape[-1]), array, draw_key(rng), as_log=True)
    return _within(xp, xp.softmax(logs, axis=-1), dtype, below_one=False)
