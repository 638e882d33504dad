"""The linear maps from which every derivative of `softmax` and its kin is built.

Each takes probabilities `p` that add up to 1 over `axes`, or are all 0. Written naively, each
cancels to nothing at an entry of `p` close to 1. Their rules are these same maps, so that no
derivative of any order cancels there. The rules in `p` hold only for changes that keep its sum.
"""

from __future__ import annotations

from portops._core import Array, Namespace, op

AxisTuple = tuple[int, ...]


def total(xp: Namespace, x: Array, axes: AxisTuple) -> Array:
    """Return the sum over `axes`, ready to broadcast against `x`."""
    return xp.sum(x, axis=axes, keepdims=True)


def _less_mean(xp: Namespace, t: Array, p: Array, axes: AxisTuple) -> Array:
    t = t if t.shape == p.shape else xp.broadcast_to(t, p.shape)
    if 0 in t.shape:
        return t - p
    # The second mean is the rounding error of the first. A constant `t` must give exactly 0.
    low, high = xp.min(t, axis=axes, keepdims=True), xp.max(t, axis=axes, keepdims=True)
    rough = total(xp, xp.chain(p, t), axes)
    rough = xp.where((low == high) & (rough != 0), low, rough)
    near = t - xp.where(xp.isfinite(rough), rough, 0)
    return near - total(xp, xp.chain(p, near), axes)


@op(widen=False)
def _centered(xp: Namespace, t: Array, p: Array, axes: AxisTuple, /) -> Array:
    """Return ``t - sum(p * t)``: the JVP of `log_softmax`."""
    return _less_mean(xp, t, p, axes)


_centered.defjvp("t")(lambda dt, xp, p, axes: xp._centered(dt, p, axes))
_centered.defvjp("t")(lambda g, xp, p, axes: xp._balanced(g, p, axes))
_centered.defjvp("p")(lambda dp, xp, out, axes: -total(xp, xp.chain(dp, out), axes))
_centered.defvjp("p")(lambda g, xp, out, axes: xp.chain(-total(xp, g, axes), out))


@op(widen=False)
def _balanced(xp: Namespace, t: Array, p: Array, axes: AxisTuple, /) -> Array:
    """Return ``t - p * sum(t)``, for a `t` of the shape of `p`: the VJP of `log_softmax`."""
    dominant = p > 0.75
    whole = total(xp, t, axes)
    other_p, other_t = (total(xp, xp.where(dominant, 0, each), axes) for each in (p, t))
    # The results add up to 0, so the dominant one follows from the others.
    return xp.where(dominant, xp.chain(other_p, whole) - other_t, t - xp.chain(p, whole))


_balanced.defjvp("t")(lambda dt, xp, p, axes: xp._balanced(dt, p, axes))
_balanced.defvjp("t")(lambda g, xp, p, axes: xp._centered(g, p, axes))


@_balanced.defsymmetric("p")
def _(dp: Array, xp: Namespace, t: Array, axes: AxisTuple) -> Array:
    return xp.chain(dp, -total(xp, t, axes))


@op(widen=False)
def _covariance(xp: Namespace, t: Array, p: Array, axes: AxisTuple, /) -> Array:
    """Return ``p * (t - sum(p * t))``: both the JVP and the VJP of `softmax`."""
    return xp.chain(p, _less_mean(xp, t, p, axes))


@_covariance.defsymmetric("t")
def _(dt: Array, xp: Namespace, p: Array, axes: AxisTuple) -> Array:
    return xp._covariance(dt, p, axes)


@_covariance.defjvp("p")
def _(dp: Array, xp: Namespace, t: Array, p: Array, axes: AxisTuple) -> Array:
    return xp._balanced(xp.chain(dp, xp._centered(t, p, axes)), p, axes)


@_covariance.defvjp("p")
def _(g: Array, xp: Namespace, t: Array, p: Array, axes: AxisTuple) -> Array:
    return xp.chain(xp._centered(g, p, axes), xp._centered(t, p, axes))
