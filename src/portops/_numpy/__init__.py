"""NumPy's functions for tracers, as thin adapters over ops. It is loaded on first use."""

from portops._numpy import (  # noqa: F401 - importing a module registers its adapters
    calculus,
    fft,
    inspection,
    polynomials,
)
from portops._numpy.dispatch import call_function, call_ufunc
from portops._numpy.methods import assign, attribute, attribute_names

__all__ = ["assign", "attribute", "attribute_names", "call_function", "call_ufunc"]
