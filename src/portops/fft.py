"""Discrete Fourier transforms: the standard's `fft` extension.

`fftfreq` and `rfftfreq` take no array from which to tell the library, so they are only in
``portops.namespace(x).fft``.
"""

from portops._primitives.fourier import (
    fft,
    fftn,
    hfft,
    ifft,
    ifftn,
    ihfft,
    irfft,
    irfftn,
    rfft,
    rfftn,
)
from portops._primitives.frequencies import fftshift, ifftshift

__all__ = [
    "fft",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftn",
]
