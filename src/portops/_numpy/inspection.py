"""Functions that need only an array's shape and dtype, or that show it."""

from __future__ import annotations

from typing import Any

import numpy as np

from portops._core.tracer import Tracer
from portops._core.uses import FORMAT
from portops._numpy.adapter import Raw, adapter
from portops._numpy.arrays import dtype_of


def _blank(value: Any) -> Any:
    """Return a tracer as zeros that take no memory, or as the kind of number that it stands for."""
    if type(value) in (list, tuple):
        return type(value)(map(_blank, value))
    if not isinstance(value, Tracer):
        return value
    if value._weak:
        return 0.0
    zero = np.zeros((), dtype_of(value))
    return zero[()] if value._immutable else np.broadcast_to(zero, value.shape)


def _shown(value: Any) -> Any:
    """Return a tracer's value on the host, for printing."""
    array = value._reveal(FORMAT) if isinstance(value, Tracer) else value
    return array.get() if isinstance(value, Tracer) and value._backend.target == "cuda" else array


def _adapt_with(stand_in: Any, name: str) -> None:
    """Adapt a function by calling NumPy's own on ``stand_in(argument)`` for each argument."""

    def function(*args: Raw, **kwargs: Any) -> Any:
        options = {key: stand_in(each) for key, each in kwargs.items()}
        return getattr(np, name)(*map(stand_in, args), **options)

    function.__name__ = name
    adapter(function)


for _name in (
    *("shape", "ndim", "size", "iscomplexobj", "isrealobj", "isscalar", "einsum_path"),
    *("result_type", "can_cast", "common_type"),
    *("diag_indices_from", "tril_indices_from", "triu_indices_from"),
):
    _adapt_with(_blank, _name)
for _name in ("array2string", "array_repr", "array_str"):
    _adapt_with(_shown, _name)
