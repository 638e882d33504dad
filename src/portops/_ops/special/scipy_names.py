"""`xp.special`: the ops under SciPy's names, which is where SciPy looks for them.

As in SciPy, and unlike the ops themselves, these convert integer arrays to floating point.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from portops._core import Array, Axes, Namespace, device_of, exported, is_array
from portops._core.backend import namespace
from portops._primitives.tools.formats import default_real_dtype, is_complex

_SAME_NAME = (
    *("erf", "erfc", "erfcx", "erfinv", "erfcinv", "ndtr", "log_ndtr", "ndtri"),
    *("digamma", "betaln", "i0e", "i1e", "logit", "xlogy", "xlog1py", "entr", "rel_entr"),
    *("exp2", "cbrt", "sinc", "i0", "i1"),
    *("gamma", "exprel", "gammainc", "gammaincc", "log_gammainc", "log_gammaincc", "betainc"),
    *("ive", "kve", "j0", "j1"),
)
_RENAMED = {"gammaln": "lgamma", "psi": "digamma", "expit": "sigmoid", "log_expit": "log_sigmoid"}
_RENAMED |= {name: f"_{name}" for name in ("betaincc", "chdtr", "chdtrc", "fdtr", "fdtrc", "stdtr")}


def _as_floating(*values: Any) -> tuple[Namespace, list[Any]]:
    """Return the namespace, and `values` with any integer array cast to the others' dtype."""
    arrays = [value for value in values if is_array(value)]
    xp = namespace(*arrays)
    floating = [array for array in arrays if xp._info(array.dtype).inexact]
    if len(floating) == len(arrays):
        return xp, list(values)
    dtype = xp.result_type(*floating) if floating else default_real_dtype(xp, device_of(arrays[0]))
    return xp, [
        xp.astype(value, dtype) if is_array(value) and not xp._info(value.dtype).inexact else value
        for value in values
    ]


def _alias(name: str, target: str) -> Callable[..., Array]:
    def function(*args: Any) -> Array:
        xp, values = _as_floating(*args)
        return getattr(xp, target)(*values)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Return `portops.{target}` of the arguments."
    return function


for _name in (*_SAME_NAME, *_RENAMED):
    exported(f"special.{_name}")(_alias(_name, _RENAMED.get(_name, _name)))


@exported("special.polygamma")
def polygamma(n: int | Array, x: Array) -> Array:
    """Return `portops.polygamma` of the arguments."""
    xp, (x,) = _as_floating(x)
    return xp.polygamma(n, x)


@exported("special.multigammaln")
def multigammaln(a: Array, d: int) -> Array:
    """Return `portops.multigammaln` of the arguments."""
    xp, (a,) = _as_floating(a)
    return xp.multigammaln(a, d)


@exported("special._zeta")  # the name of the ufunc behind SciPy's function
@exported("special.zeta")
def zeta(x: Array, q: Array | None = None) -> Array:
    """Return `portops.zeta` of the arguments. Riemann's form, without `q`, is not offered."""
    if q is None:
        raise TypeError("zeta: q is required; for x > 1, q=1 gives Riemann's zeta function")
    xp, values = _as_floating(x, q)
    return xp.zeta(*values)


@exported("special.softmax")
def softmax(x: Array, axis: Axes = None) -> Array:
    """Return `portops.softmax`, over all axes by default."""
    xp, (x,) = _as_floating(x)
    return xp.softmax(x, axis=axis)


@exported("special.log_softmax")
def log_softmax(x: Array, axis: Axes = None) -> Array:
    """Return `portops.log_softmax`, over all axes by default."""
    xp, (x,) = _as_floating(x)
    return xp.log_softmax(x, axis=axis)


@exported("special.logsumexp")
def logsumexp(
    a: Array,
    axis: Axes = None,
    b: Array | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Any:
    """Return ``log(sum(b * exp(a)))``, where `b` may be negative.

    A negative sum gives NaN, unless `return_sign` asks for ``(log(abs(sum)), sign(sum))``.
    """
    xp, (a, b) = _as_floating(a, b)
    if any(is_complex(xp, z) if is_array(z) else isinstance(z, complex) for z in (a, b)):
        result = xp.logsumexp(a, axis, keepdims=keepdims, weights=b)
        if not return_sign:
            return result
        size = xp.real(result)
        return size, xp.where(size == -xp.inf, 0, xp.exp(1j * xp.imag(result)))
    if b is None:
        result = xp.logsumexp(a, axis, keepdims=keepdims)
        sign = xp.where(xp.isnan(result), result, xp.astype(result > -xp.inf, result.dtype))
        return (result, sign) if return_sign else result
    b = b if is_array(b) else xp.scalar_like(b, a)
    # The largest exponent that counts, so that terms which cancel do so exactly.
    counted = xp._stop_gradient(xp.where(b == 0, -xp.inf, a))
    largest = xp.max if 0 not in counted.shape else xp.logsumexp
    peak = largest(counted, axis=axis, keepdims=True)
    peak = xp.where(xp.isfinite(peak), peak, 0.0)
    total = xp.sum(xp.chain(b, xp.exp(a - peak)), axis=axis, keepdims=keepdims)
    result = xp.reshape(peak, total.shape) + xp.log(xp.abs(total) if return_sign else total)
    return (result, xp.sign(total)) if return_sign else result
