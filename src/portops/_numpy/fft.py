"""`numpy.fft`."""

from __future__ import annotations

from typing import Any

import portops as po
from portops._core import Array
from portops._numpy.adapter import Floats, Operand, Out, adapts
from portops._numpy.arrays import ints
from portops._numpy.creation import arange

adapter = adapts(within="fft.")


def _along_one_axis(name: str) -> None:
    def transform(
        a: Floats, n: int | None = None, axis: int = -1, norm: Any = None, out: Out = None
    ) -> Array:
        return getattr(po.fft, name)(a, n=n, axis=axis, norm=norm or "backward")

    transform.__name__ = name
    adapter(transform)


def _along_axes(name: str, default: Any) -> None:
    def transform(
        a: Floats, s: Any = None, axes: Any = default, norm: Any = None, out: Out = None
    ) -> Array:
        sizes = None if s is None else ints(s)
        axes = range(-len(a.shape if sizes is None else sizes), 0) if axes is None else axes
        op = getattr(po.fft, f"{name[:-1]}n")
        return op(a, s=sizes, axes=ints(axes), norm=norm or "backward")

    transform.__name__ = name
    adapter(transform)


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    _along_one_axis(_name)
for _name in ("fft", "ifft", "rfft", "irfft"):
    _along_axes(f"{_name}2", (-2, -1))
    _along_axes(f"{_name}n", None)


@adapter
def fftshift(x: Array, axes: Any = None) -> Array:
    return po.fft.fftshift(x, axes=None if axes is None else ints(axes))


@adapter
def ifftshift(x: Array, axes: Any = None) -> Array:
    return po.fft.ifftshift(x, axes=None if axes is None else ints(axes))


@adapts(within="fft.", creates=True)
def fftfreq(n: int, d: Operand = 1.0, device: Any = None) -> Array:
    return ((arange(n, device=device) + n // 2) % n - n // 2) * (1.0 / (n * d))


@adapts(within="fft.", creates=True)
def rfftfreq(n: int, d: Operand = 1.0, device: Any = None) -> Array:
    return arange(n // 2 + 1, device=device) * (1.0 / (n * d))
