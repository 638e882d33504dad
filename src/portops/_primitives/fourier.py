"""Discrete Fourier transforms: three linear primitives, and the standard's functions on them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from portops._core import (
    Array,
    Device,
    DType,
    Namespace,
    Shape,
    device_of,
    linear_op,
    member,
    normalize_axes,
    normalize_axis,
    op,
)
from portops._core.shapes import replaced
from portops._core.shelter import imported
from portops._primitives.arrays.views import zero_padded
from portops._primitives.tools.formats import complex_dtype, default_real_dtype, real_dtype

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


@_irfft.implement("cupy")  # cuFFT does not promise to ignore these imaginary parts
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
    """Return the discrete Fourier transform along `axis`, cut or padded to length `n`."""
    return _complex(xp, x, _length(x, n, axis), norm, inverse=False)


@op(name="fft.ifft", composite=True, accepts="floating", fusible=False)
def ifft(
    xp: Namespace, x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Array:
    """Return the inverse of `fft`."""
    return _complex(xp, x, _length(x, n, axis), norm, inverse=True)


@op(name="fft.fftn", composite=True, accepts="floating", fusible=False)
def fftn(
    xp: Namespace, x: Array, /, *, s: Ints = None, axes: Ints = None, norm: Norm = "backward"
) -> Array:
    """Return the discrete Fourier transform over `axes`, cut or padded to the lengths `s`."""
    return _complex(xp, x, _lengths(x, s, axes), norm, inverse=False)


@op(name="fft.ifftn", composite=True, accepts="floating", fusible=False)
def ifftn(
    xp: Namespace, x: Array, /, *, s: Ints = None, axes: Ints = None, norm: Norm = "backward"
) -> Array:
    """Return the inverse of `fftn`."""
    return _complex(xp, x, _lengths(x, s, axes), norm, inverse=True)


@op(name="fft.rfft", composite=True, accepts="real floating", fusible=False)
def rfft(
    xp: Namespace, x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Array:
    """Return the first ``n // 2 + 1`` terms of the `fft` of a real signal."""
    return _from_real(xp, x, _length(x, n, axis), norm)


@op(name="fft.irfft", composite=True, accepts="floating", fusible=False)
def irfft(
    xp: Namespace, x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Array:
    """Return the real signal of length `n` whose `rfft` is `x`.

    The imaginary parts that a real signal's spectrum cannot have are ignored, with gradient 0.
    """
    return _to_real(xp, x, _length(x, n, axis, from_half=True), norm)


@op(name="fft.rfftn", composite=True, accepts="real floating", fusible=False)
def rfftn(
    xp: Namespace, x: Array, /, *, s: Ints = None, axes: Ints = None, norm: Norm = "backward"
) -> Array:
    """Return the `fftn` of a real signal, with the last of `axes` halved as in `rfft`."""
    return _from_real(xp, x, _lengths(x, s, axes), norm)


@op(name="fft.irfftn", composite=True, accepts="floating", fusible=False)
def irfftn(
    xp: Namespace, x: Array, /, *, s: Ints = None, axes: Ints = None, norm: Norm = "backward"
) -> Array:
    """Return the real signal with lengths `s` whose `rfftn` is `x`."""
    return _to_real(xp, x, _lengths(x, s, axes, from_half=True), norm)


@op(name="fft.hfft", composite=True, accepts="floating", fusible=False)
def hfft(
    xp: Namespace, x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Array:
    """Return the real spectrum, of length `n`, of a Hermitian signal given by its first half."""
    return _to_real(xp, xp.conj(x), _length(x, n, axis, from_half=True), _OPPOSITE[norm])


@op(name="fft.ihfft", composite=True, accepts="real floating", fusible=False)
def ihfft(
    xp: Namespace, x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Array:
    """Return the inverse of `hfft`."""
    return xp.conj(_from_real(xp, x, _length(x, n, axis), _OPPOSITE[norm]))


def _check_norm(norm: Norm) -> None:
    if norm not in _OPPOSITE:
        raise ValueError(f"norm must be one of {list(_OPPOSITE)}, got {norm!r}")


for _op in (fft, ifft, fftn, ifftn, rfft, irfft, rfftn, irfftn, hfft, ihfft):
    _op.defcheck(_check_norm)


def _rolled_by_half(xp: Namespace, x: Array, axes: int | Ints, direction: int) -> Array:
    along = normalize_axes(tuple(axes) if isinstance(axes, Sequence) else axes, x.ndim, "axes")
    if not along:
        return xp.astype(x, x.dtype, copy=True)
    return xp.roll(x, tuple(direction * (x.shape[axis] // 2) for axis in along), axis=along)


@op(name="fft.fftshift", composite=True, widen=False, fusible=False)
def fftshift(xp: Namespace, x: Array, /, *, axes: int | Ints = None) -> Array:
    """Move the zero frequency to the middle of each of `axes`."""
    return _rolled_by_half(xp, x, axes, 1)


@op(name="fft.ifftshift", composite=True, widen=False, fusible=False)
def ifftshift(xp: Namespace, x: Array, /, *, axes: int | Ints = None) -> Array:
    """Undo `fftshift`."""
    return _rolled_by_half(xp, x, axes, -1)


def _frequencies(
    xp: Namespace, name: str, n: int, cycles: range, d: float, dtype: DType, device: Device
) -> Array:
    if n < 1:
        raise ValueError(f"{name}: n must be at least 1, got {n}")
    if dtype is None:
        dtype = default_real_dtype(xp, device)
    info = xp._info(dtype)
    if info.kind != "real":
        raise TypeError(f"{name}: dtype must be real floating, got {dtype}")
    wide = dtype if info.bits > 16 else xp.float32
    counts = xp.astype(xp.arange(cycles.start, cycles.stop, device=device), wide)
    return xp.astype(counts / (n * d), dtype, copy=False)


@member("fft.fftfreq")
def fftfreq(
    xp: Namespace, n: int, /, *, d: float = 1.0, dtype: DType = None, device: Device = None
) -> Array:
    """Return the frequency of each term of an `fft` of `n` samples, `d` apart."""
    cycles = range(-(n // 2), (n + 1) // 2)
    return ifftshift(_frequencies(xp, "fft.fftfreq", n, cycles, d, dtype, device))


@member("fft.rfftfreq")
def rfftfreq(
    xp: Namespace, n: int, /, *, d: float = 1.0, dtype: DType = None, device: Device = None
) -> Array:
    """Return the frequency of each term of an `rfft` of `n` samples, `d` apart."""
    return _frequencies(xp, "fft.rfftfreq", n, range(n // 2 + 1), d, dtype, device)
