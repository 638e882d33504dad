"""The log domain: `logcumsumexp`, and the ops that its derivatives are made of.

Its JVP is the running mean of the tangent, weighted by ``exp(x)``, and the derivative of such a
mean is a running covariance. Welford's update gives that from each element's distance to the mean
before it, so that nothing cancels where one element dominates.
"""

from __future__ import annotations

from portops._core import Array, Namespace, normalize_axis, op
from portops._ops.log_domain.exponentials import exp_of_difference
from portops._primitives.reductions import fading  # noqa: F401 - adds to `xp`


class _Prefixes:
    """The sums of ``exp(x)`` along the last axis, each in units of ``exp(floor(peak))``.

    The unit seldom changes, and then by a factor that makes earlier rounding errors fade.
    """

    def __init__(self, xp: Namespace, x: Array) -> None:
        self.xp, self.x, earlier = xp, x, xp._peak_before(x)
        #: The largest element so far, and where that is the element itself.
        self.peak, self.leads = xp.maximum(earlier, x), earlier < x
        self.origin = origin = xp.floor(self.peak)
        #: The factor that takes a sum from the previous element's unit to this one's.
        self.fade = xp.where(xp.floor(earlier) == origin, 1, xp.exp(xp.floor(earlier) - origin))
        #: The largest term is held apart from the `others`, so that it rounds none of them away.
        self.top = xp.where(self.peak == origin, 1, xp.exp(self.peak - origin))
        lesser = xp.minimum(earlier, x)
        self.lesser = xp.where(lesser == origin, 1, exp_of_difference(xp, lesser, origin))
        self.lesser = xp.where(lesser == -xp.inf, 0, self.lesser)
        self.others = xp._fading_sum(self.fade, self.lesser, 1)

    @property
    def term(self) -> Array:
        return self.xp.where(self.leads, self.top, self.lesser)

    @property
    def total(self) -> Array:
        return self.top + self.others


@op
def _logcumsumexp(xp: Namespace, x: Array, /) -> Array:
    sums = _Prefixes(xp, x)
    return sums.peak + xp.log1p(sums.others / sums.top)


@op
def _running_mean(xp: Namespace, t: Array, x: Array, /) -> Array:
    """Return the mean of each prefix of `t`, weighted by ``exp(x)``."""
    sums = _Prefixes(xp, x)
    return xp._fading_sum(sums.fade, xp.chain(sums.term, t), 1) / sums.total


@op
def _running_mean_pullback(xp: Namespace, g: Array, x: Array, /) -> Array:
    """Return the transpose of `_running_mean`."""
    sums = _Prefixes(xp, x)
    shares = xp.where(g == 0, 0, g / sums.total)
    later = xp._fading_sum(sums.fade, xp.chain(sums.fade, shares), -1)
    return xp.chain(sums.term, shares + later)


@op
def _running_share(xp: Namespace, x: Array, own: bool, /) -> Array:
    """Return each element's `own` share of its prefix, or else that of those before it."""
    sums = _Prefixes(xp, x)
    part = sums.term if own else xp.where(sums.leads, sums.others, sums.total - sums.lesser)
    return part / sums.total


def _from_mean(xp: Namespace, t: Array, x: Array) -> Array:
    """Return how far each element of `t` is from the mean of those before it."""
    means = xp._running_mean(t, x)
    return t - xp.concat([xp.zeros_like(t[..., :1]), means[..., :-1]], axis=-1)


def _from_mean_pullback(xp: Namespace, g: Array, x: Array) -> Array:
    """Return the transpose of `_from_mean`."""
    following = xp.concat([g[..., 1:], xp.zeros_like(g[..., :1])], axis=-1)
    return g - xp._running_mean_pullback(following, x)


def _welford_factor(xp: Namespace, t: Array, x: Array) -> Array:
    return xp.chain(xp._running_share(x, False), _from_mean(xp, t, x))


def _curvature(xp: Namespace, t: Array, g: Array, x: Array) -> Array:
    """Return the Hessian of ``sum(g * logcumsumexp(x))``, times `t`."""
    terms = xp.chain(_welford_factor(xp, t, x), xp._running_mean_pullback(g, x))
    return _from_mean_pullback(xp, terms, x)


_logcumsumexp.defjvp("x")(lambda t, xp, x: xp._running_mean(t, x))
_logcumsumexp.defvjp("x")(lambda g, xp, x: xp._running_mean_pullback(g, x))
_running_mean.defjvp("t")(lambda s, xp, x: xp._running_mean(s, x))
_running_mean.defvjp("t")(lambda g, xp, x: xp._running_mean_pullback(g, x))
_running_mean.defvjp("x")(lambda g, xp, t, x: _curvature(xp, t, g, x))
_running_mean_pullback.defjvp("g")(lambda t, xp, x: xp._running_mean_pullback(t, x))
_running_mean_pullback.defvjp("g")(lambda t, xp, x: xp._running_mean(t, x))
_running_mean_pullback.defsymmetric("x")(lambda t, xp, g, x: _curvature(xp, t, g, x))


@_running_mean.defjvp("x")
def _(s: Array, xp: Namespace, t: Array, x: Array) -> Array:
    return xp._running_mean(xp.chain(_welford_factor(xp, t, x), _from_mean(xp, s, x)), x)


def _share_slope(xp: Namespace, x: Array, own: bool) -> Array:
    slope = xp._running_share(x, True) * xp._running_share(x, False)
    return slope if own else -slope


@_running_share.defjvp("x")
def _(t: Array, xp: Namespace, x: Array, own: bool) -> Array:
    return xp.chain(_share_slope(xp, x, own), _from_mean(xp, t, x))


@_running_share.defvjp("x")
def _(g: Array, xp: Namespace, x: Array, own: bool) -> Array:
    return _from_mean_pullback(xp, xp.chain(_share_slope(xp, x, own), g), x)


@op(accepts="real floating", composite=True)
def logcumsumexp(xp: Namespace, x: Array, /, axis: int = -1) -> Array:
    """Return ``log(cumulative_sum(exp(x)))`` along `axis`, without overflow.

    Each result is the `logsumexp` of a prefix, with the same limits: a prefix of ``-inf`` gives
    ``-inf``, with gradient 0, and entries of ``+inf`` share a gradient of 1. A small prefix
    keeps its accuracy beside a huge later entry. Work and memory are linear in the length.

    Parameters
    ----------
    x
        A real floating-point array of the terms' logarithms.
    axis
        The axis along which to accumulate.

    Examples
    --------
    >>> po.logcumsumexp(np.array([-1000.0, 1000.0, 1000.0]))
    array([-1000.        ,  1000.        ,  1000.69314718])
    """
    axis = normalize_axis(axis, x.ndim)
    if 0 in x.shape:
        return x + 0
    return xp.moveaxis(xp._logcumsumexp(xp.moveaxis(x, axis, -1)), -1, axis)
