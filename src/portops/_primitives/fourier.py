"""Discrete Fourier transforms: three linear primitives, and the standard's functions on them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from portops._core import (
    Array,
    DType,
    Namespace,
    Shape,
    device_of,
    linear_op,
    normalize_axes,
    normalize_axis,
    op,
)
from portops._core.shapes import replaced
from portops._core.shelter import imported
from portops._primitives.arrays.views import zero_padded
from portops._primitives.tools.formats import complex_dtype, real_dtype

Norm: TypeAlias = Literal["backward", "ortho", "forward"]
Ints: TypeAlias = Sequence[int] | None

#: The norm under which the opposite transform has the same factor.
_OPPOSITE: dict[Norm, Norm] = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _run(
    xp: Namespace, name: str, x: Array, along: Shape, result: tuple[Shape, DType], **options: Any
) -> Array:
    """Call the library's transform, and return a result of the given shape and dtype."""
    shape, dtype = result
    if 0 in shape:
        return xp.zeros(shape, dtype=dtype, device=device_of(x))
    if xp._backend.chunked:
        x = x.rechunk(dict.fromkeys(along, -1))
    out = getattr(imported("numpy.fft") if xp._on_host else xp.native.fft, name)(x, **options)
    return out if out.dtype == dtype else xp.astype(out, dtype)


@linear_op(primitive=True, fusible=False)
def _fftn(xp: Namespace, x: Array, axes: Shape, norm: Norm, inverse: bool, /) -> Array:
    name = "ifft" if inverse else "fft"
    if len(axes) == 1:
        return _run(xp, name, x, axes, (x.shape, x.dtype), axis=axes[0], norm=norm)
    name += "n"
    return _run(xp, name, x, axes, (x.shape, x.dtype), axes=axes, norm=norm)


_fftn.deftranspose("x")(lambda g, xp, axes, norm, inverse: xp._fftn(g, axes, norm, inverse))
_fftn.defshape(lambda x: (x.shape, x.dtype))


@_fftn.defbatch
def _(size: int, x: Array, axes: Shape, norm: Norm, inverse: bool) -> Array:
    return _fftn(x, tuple(axis + 1 for axis in axes), norm, inverse)


@linear_op(primitive=True, fusible=False)
def _rfft(xp: Namespace, x: Array, axis: int, norm: Norm, /) -> Array:
    return _run(xp, "rfft", x, (axis,), _half_spectrum(xp, x, axis), axis=axis, norm=norm)


@linear_op(primitive=True, fusible=False)
def _irfft(xp: Namespace, x: Array, n: int, axis: int, norm: Norm, /) -> Array:
    return _run(xp, "irfft", x, (axis,), _signal(xp, x, n, axis), n=n, axis=axis, norm=norm)


@_irfft.implement("cupy")  # cuFFT may use the imaginary parts of terms that must be real
def _(xp: Namespace, x: Array, n: int, axis: int, norm: Norm, /) -> Array:
    return _irfft.forward(xp, xp.where(_has_mirror(xp, x, n, axis), x, xp.real(x)), n, axis, norm)


@_rfft.defshape
def _half_spectrum(xp: Namespace, x: Array, axis: int) -> tuple[Shape, DType]:
    return replaced(x.shape, axis, 1, (x.shape[axis] // 2 + 1,)), complex_dtype(xp, x)


@_irfft.defshape
def _signal(xp: Namespace, x: Array, n: int, axis: int) -> tuple[Shape, DType]:
    return replaced(x.shape, axis, 1, (n,)), real_dtype(xp, x)


def _has_mirror(xp: Namespace, half: Array, n: int, axis: int) -> Array:
    """Tell which terms of a half spectrum stand for a second one, of negative frequency."""
    shape = (n // 2 + 1, *[1] * (half.ndim - 1 - axis))
    index = xp._flat_index(shape, dtype=xp.int32, device=device_of(half))
    return (index > 0) & (index < (n + 1) // 2)


@_rfft.deftranspose("x")
def _(g: Array, xp: Namespace, x_shape: Shape, axis: int, norm: Norm) -> Array:
    n = x_shape[axis]
    halved = xp.where(_has_mirror(xp, g, n, axis), 0.5 * g, g)
    return xp._irfft(xp.conj(halved), n, axis, _OPPOSITE[norm])


@_irfft.deftranspose("x")
def _(g: Array, xp: Namespace, n: int, axis: int, norm: Norm) -> Array:
    half = xp.conj(xp._rfft(g, axis, _OPPOSITE[norm]))
    return xp.where(_has_mirror(xp, half, n, axis), 2 * half, half)


_rfft.defbatch(lambda size, x, axis, norm: _rfft(x, axis + 1, norm))
_irfft.defbatch(lambda size, x, n, axis, norm: _irfft(x, n, axis + 1, norm))


def _resized(xp: Namespace, x: Array, sizes: dict[int, int]) -> Array:
    """Cut the given axes of `x` to `sizes`, or pad them with zeros."""
    shape = tuple(sizes.get(axis, size) for axis, size in enumerate(x.shape))
    kept = tuple(map(min, shape, x.shape))
    x = x if kept == x.shape else xp._slice(x, tuple(map(range, kept)))
    return zero_padded(xp, x, shape)


def _checked(sizes: dict[int, int]) -> dict[int, int]:
    for axis, size in sizes.items():
        if not hasattr(size, "__index__"):
            raise TypeError(f"the length along axis {axis} must be an int, got {size!r}")
        if size < 1:
            raise ValueError(f"the length along axis {axis} must be at least 1, got {size}")
    return {axis: operator.index(size) for axis, size in sizes.items()}


def _length(x: Array, n: int | None, axis: int, *, from_half: bool = False) -> dict[int, int]:
    """Return the length of the signal along one axis, keyed by that axis."""
    axis = normalize_axis(axis, x.ndim)
    if n is None:
        n = 2 * (x.shape[axis] - 1) if from_half else x.shape[axis]
    return _checked({axis: n})


def _lengths(x: Array, s: Ints, axes: Ints, *, from_half: bool = False) -> dict[int, int]:
    """Return the length of the signal along each axis, keyed by axis in the order given."""
    if axes is None:
        axes = range(x.ndim) if s is None else range(-len(s), 0)
    axes = normalize_axes(tuple(axes), x.ndim, "axes")
    if s is None:
        sizes = {axis: x.shape[axis] for axis in axes}
        return _checked(sizes | _length(x, None, axes[-1], from_half=from_half) if axes else {})
    if len(s) != len(axes):
        raise ValueError(f"s {tuple(s)} must have one length for each of the axes {axes}")
    return _checked({at: x.shape[at] if n == -1 else n for at, n in zip(axes, s, strict=True)})


def _split_last(sizes: dict[int, int]) -> tuple[int, Shape]:
    if not sizes:
        raise ValueError("a real transform needs at least one axis")
    *others, last = sizes
    return last, tuple(others)


def _complex(xp: Namespace, x: Array, sizes: dict[int, int], norm: Norm, inverse: bool) -> Array:
    x = xp.astype(_resized(xp, x, sizes), complex_dtype(xp, x), copy=not sizes)
    return _fftn(x, tuple(sizes), norm, inverse) if sizes else x


def _from_real(xp: Namespace, x: Array, sizes: dict[int, int], norm: Norm) -> Array:
    last, others = _split_last(sizes)
    half = _rfft(_resized(xp, x, sizes), last, norm)
    return _fftn(half, others, norm, False) if others else half


def _to_real(xp: Namespace, x: Array, sizes: dict[int, int], norm: Norm) -> Array:
    last, others = _split_last(sizes)
    half = _resized(xp, x, sizes | {last: sizes[last] // 2 + 1})
    half = xp.astype(half, complex_dtype(xp, x), copy=False)
    return _irfft(_fftn(half, others, norm, True) if others else half, sizes[last], last, norm)


@op(name="fft.fft", composite=True, accepts="floating", fusible=False)
def fft(
    xp: Namespace, x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Array:
    """Return the discrete Fourier transform, ``y[k] = sum(x[t] * exp(-2j * pi * t * k / n))``.

    Parameters
    ----------
    x
        A real or complex floating-point array. The result is complex, of the same precision.
    n
        The length to which `axis` is first cut, or padded with zeros; by default its own.
    axis
        The axis to transform.
    norm
        Which transform is divided by `n`: with "backward" the inverse, and with "forward" this one.
        "ortho" divides both by ``sqrt(n)``.

    Examples
    --------
    >>> po.fft.fft(np.array([1.0, 2.0, 0.0, 0.0]))
    array([ 3.+0.j,  1.-2.j, -1.+0.j,  1.+2.j])
    """
    return _complex(xp, x, _length(x, n, axis), norm, inverse=False)


@op(name="fft.ifft", composite=True, accepts="floating", fusible=False)
def ifft(
    xp: Namespace, x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Array:
    """Return the inverse of `fft`, ``y[t] = sum(x[k] * exp(2j * pi * t * k / n)) / n``.

    Parameters
    ----------
    x
        A spectrum, with the zero frequency first: a real or complex floating-point array.
    n, axis, norm
        As in `fft`. The same `norm` undoes it.

    Examples
    --------
    >>> po.fft.ifft(np.array([3, 1 - 2j, -1, 1 + 2j])).real
    array([1., 2., 0., 0.])
    """
    return _complex(xp, x, _length(x, n, axis), norm, inverse=True)


@op(name="fft.fftn", composite=True, accepts="floating", fusible=False)
def fftn(
    xp: Namespace, x: Array, /, *, s: Ints = None, axes: Ints = None, norm: Norm = "backward"
) -> Array:
    """Return the discrete Fourier transform over several axes: `fft` along each in turn.

    Parameters
    ----------
    x
        A real or complex floating-point array.
    s
        The length to which each of `axes` is first cut, or padded with zeros; -1 keeps its own.
    axes
        The axes to transform. By default all, or the last ``len(s)`` if `s` is given.
    norm
        As in `fft`, with the product of the lengths for `n`.

    Examples
    --------
    >>> po.fft.fftn(np.array([[1.0, 2.0], [3.0, 4.0]])).real
    array([[10., -2.],
           [-4.,  0.]])
    """
    return _complex(xp, x, _lengths(x, s, axes), norm, inverse=False)


@op(name="fft.ifftn", composite=True, accepts="floating", fusible=False)
def ifftn(
    xp: Namespace, x: Array, /, *, s: Ints = None, axes: Ints = None, norm: Norm = "backward"
) -> Array:
    """Return the inverse of `fftn`.

    Parameters
    ----------
    x
        A spectrum, with the zero frequency first along each axis.
    s, axes, norm
        As in `fftn`. The same `norm` undoes it.

    Examples
    --------
    >>> po.fft.ifftn(np.array([[10.0, -2.0], [-4.0, 0.0]])).real
    array([[1., 2.],
           [3., 4.]])
    """
    return _complex(xp, x, _lengths(x, s, axes), norm, inverse=True)


@op(name="fft.rfft", composite=True, accepts="real floating", fusible=False)
def rfft(
    xp: Namespace, x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Array:
    """Return the first ``n // 2 + 1`` terms of the `fft` of a real signal.

    The other terms are the conjugates of these.

    Parameters
    ----------
    x
        A real floating-point array.
    n, axis, norm
        As in `fft`: `n` is the length of the signal, not of the result.

    Examples
    --------
    >>> po.fft.rfft(np.array([1.0, 2.0, 0.0, 0.0]))
    array([ 3.+0.j,  1.-2.j, -1.+0.j])
    """
    return _from_real(xp, x, _length(x, n, axis), norm)


@op(name="fft.irfft", composite=True, accepts="floating", fusible=False)
def irfft(
    xp: Namespace, x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Array:
    """Return the real signal of length `n` whose `rfft` is `x`.

    The imaginary parts that a real signal's spectrum cannot have are ignored, with gradient 0.

    Parameters
    ----------
    x
        The terms of zero and positive frequency. They are cut or padded to ``n // 2 + 1``.
    n
        By default ``2 * (m - 1)`` for ``m`` terms, so an odd length must be given.
    axis, norm
        As in `fft`.

    Examples
    --------
    >>> po.fft.irfft(po.fft.rfft(np.array([1.0, 2.0, 4.0])), n=3).round(6)
    array([1., 2., 4.])
    """
    return _to_real(xp, x, _length(x, n, axis, from_half=True), norm)


@op(name="fft.rfftn", composite=True, accepts="real floating", fusible=False)
def rfftn(
    xp: Namespace, x: Array, /, *, s: Ints = None, axes: Ints = None, norm: Norm = "backward"
) -> Array:
    """Return the `fftn` of a real signal, with the last of `axes` halved as in `rfft`.

    Parameters
    ----------
    x
        A real floating-point array.
    s, axes, norm
        As in `fftn`: `s` has the lengths of the signal, not of the result.

    Examples
    --------
    >>> po.fft.rfftn(np.ones((4, 6))).shape
    (4, 4)
    """
    return _from_real(xp, x, _lengths(x, s, axes), norm)


@op(name="fft.irfftn", composite=True, accepts="floating", fusible=False)
def irfftn(
    xp: Namespace, x: Array, /, *, s: Ints = None, axes: Ints = None, norm: Norm = "backward"
) -> Array:
    """Return the real signal with lengths `s` whose `rfftn` is `x`.

    Parameters
    ----------
    x
        A spectrum whose last transformed axis has only the terms that `rfft` gives.
    s
        By default the lengths of `x`, but ``2 * (m - 1)`` for the ``m`` terms of that last axis.
    axes, norm
        As in `fftn`.

    Examples
    --------
    >>> x = np.array([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])
    >>> po.fft.irfftn(po.fft.rfftn(x), s=x.shape).round(6)
    array([[1., 2., 3.],
           [4., 5., 6.]])
    """
    return _to_real(xp, x, _lengths(x, s, axes, from_half=True), norm)


@op(name="fft.hfft", composite=True, accepts="floating", fusible=False)
def hfft(
    xp: Namespace, x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Array:
    """Return the real spectrum, of length `n`, of a Hermitian signal given by its first half.

    A signal is Hermitian if ``x[-t] == conj(x[t])``.

    Parameters
    ----------
    x
        The first ``n // 2 + 1`` samples. It is cut or padded to that many.
    n
        By default ``2 * (m - 1)`` for ``m`` samples, so an odd length must be given.
    axis, norm
        As in `fft`.

    Examples
    --------
    >>> po.fft.hfft(np.array([1, 2j, 3]))  # the fft of [1, 2j, 3, -2j]
    array([ 4.,  2.,  4., -6.])
    """
    return _to_real(xp, xp.conj(x), _length(x, n, axis, from_half=True), _OPPOSITE[norm])


@op(name="fft.ihfft", composite=True, accepts="real floating", fusible=False)
def ihfft(
    xp: Namespace, x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Array:
    """Return the inverse of `hfft`: the first ``n // 2 + 1`` terms of the `ifft` of a real `x`.

    Parameters
    ----------
    x
        A real floating-point spectrum.
    n, axis, norm
        As in `ifft`: `n` is the length of the spectrum, not of the result.

    Examples
    --------
    >>> po.fft.ihfft(np.array([4.0, 2.0, 4.0, -6.0])) + 0  # adding 0 turns -0 into 0
    array([1.+0.j, 0.+2.j, 3.+0.j])
    """
    return xp.conj(_from_real(xp, x, _length(x, n, axis), _OPPOSITE[norm]))


def _check_norm(norm: Norm) -> None:
    if norm not in _OPPOSITE:
        raise ValueError(f"norm must be one of {list(_OPPOSITE)}, got {norm!r}")


for _op in (fft, ifft, fftn, ifftn, rfft, irfft, rfftn, irfftn, hfft, ihfft):
    _op.defcheck(_check_norm)
