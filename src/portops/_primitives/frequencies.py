"""The frequencies of a spectrum, and their order."""

from __future__ import annotations

from collections.abc import Sequence

from portops._core import Array, Device, DType, Namespace, member, normalize_axes, op
from portops._primitives.fourier import Ints
from portops._primitives.tools.formats import default_real_dtype


def _rolled_by_half(xp: Namespace, x: Array, axes: int | Ints, direction: int) -> Array:
    along = normalize_axes(tuple(axes) if isinstance(axes, Sequence) else axes, x.ndim, "axes")
    if not along:
        return xp.astype(x, x.dtype, copy=True)
    return xp.roll(x, tuple(direction * (x.shape[axis] // 2) for axis in along), axis=along)


@op(name="fft.fftshift", composite=True, widen=False, fusible=False)
def fftshift(xp: Namespace, x: Array, /, *, axes: int | Ints = None) -> Array:
    """Move the zero frequency to the middle of each of `axes`.

    Parameters
    ----------
    x
        A spectrum, or its frequencies. An axis of length ``n`` is rolled by ``n // 2``.
    axes
        None for all axes, an int, or a sequence of ints.

    Examples
    --------
    >>> po.fft.fftshift(np.array([0, 1, 2, -2, -1]))
    array([-2, -1,  0,  1,  2])
    """
    return _rolled_by_half(xp, x, axes, 1)


@op(name="fft.ifftshift", composite=True, widen=False, fusible=False)
def ifftshift(xp: Namespace, x: Array, /, *, axes: int | Ints = None) -> Array:
    """Undo `fftshift`, by moving the zero frequency back to the start of each of `axes`.

    Parameters
    ----------
    x
        An array with the zero frequency in the middle. Only for odd lengths do the shifts differ.
    axes
        None for all axes, an int, or a sequence of ints.

    Examples
    --------
    >>> po.fft.ifftshift(np.array([-2, -1, 0, 1, 2]))
    array([ 0,  1,  2, -2, -1])
    """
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
    """Return the frequency of each term of an `fft` of `n` samples, `d` apart.

    Parameters
    ----------
    n
        The number of samples, 1 or more.
    d
        Their spacing. The result is in cycles per unit of it, with the negative frequencies last.
    dtype, device
        Those of the result, which is real floating-point; by default, the library's defaults.

    Examples
    --------
    >>> po.namespace(np.ones(1)).fft.fftfreq(4, d=0.25)
    array([ 0.,  1., -2., -1.])
    """
    cycles = range(-(n // 2), (n + 1) // 2)
    return ifftshift(_frequencies(xp, "fft.fftfreq", n, cycles, d, dtype, device))


@member("fft.rfftfreq")
def rfftfreq(
    xp: Namespace, n: int, /, *, d: float = 1.0, dtype: DType = None, device: Device = None
) -> Array:
    """Return the frequency of each term of an `rfft` of `n` samples, `d` apart.

    Parameters
    ----------
    n, d, dtype, device
        As in `fftfreq`. The result is ``arange(n // 2 + 1) / (n * d)``.

    Examples
    --------
    >>> po.namespace(np.ones(1)).fft.rfftfreq(4, d=0.25)
    array([0., 1., 2.])
    """
    return _frequencies(xp, "fft.rfftfreq", n, range(n // 2 + 1), d, dtype, device)
