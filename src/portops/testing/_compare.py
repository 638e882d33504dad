"""Compare NumPy arrays, and word a failure."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from portops._core.dtypes import DTYPES, Array


class MismatchError(AssertionError):
    """A failed check whose message does not yet say where it ran."""


@contextmanager
def failing_as(where: str) -> Iterator[None]:
    """Turn whatever goes wrong into an AssertionError that starts with `where`."""
    try:
        yield
    except MismatchError as error:
        raise AssertionError(f"{where}: {error}") from error.__cause__
    except Exception as error:
        raise AssertionError(f"{where}: raised {type(error).__name__}: {error}") from error


def limits(dtype: str) -> tuple[float, float]:
    """Return the epsilon and the smallest normal number of a floating dtype."""
    if dtype == "bfloat16":
        return 2.0**-7, 2.0**-126
    info = np.finfo(dtype)
    return float(info.eps), float(info.smallest_normal)


def in_precision(dtype: str, precision: str) -> str:
    """Return the dtype that stands for `dtype` in a check of the real dtype `precision`."""
    kind = DTYPES[dtype].kind
    if kind == "complex":
        return f"complex{2 * max(DTYPES[precision].bits, 32)}"
    return precision if kind == "real" else dtype


def rounded(array: Array, dtype: str) -> Array:
    """Return `array` in its own dtype, with the values that it would have in `dtype`."""
    with np.errstate(all="ignore"):
        if dtype != "bfloat16":
            return array.astype(dtype).astype(array.dtype)
        fraction, exponent = np.frexp(array)
        return np.asarray(np.ldexp(np.round(fraction * 256) / 256, exponent))


def is_floating(array: Any) -> bool:
    """Tell whether this is a real or complex floating-point NumPy array."""
    return isinstance(array, np.ndarray) and array.dtype.kind in "fc"


def magnitude(arrays: Iterable[Any]) -> float:
    """Return the largest finite absolute value in the floating-point `arrays`."""
    sizes = [np.abs(x[np.isfinite(x)]).max(initial=0) for x in arrays if is_floating(x)]
    return float(max(sizes, default=0))


def assert_close(actual: Array, expected: Array, tolerance: Any, what: str, source: str) -> None:
    """Raise unless each element is within its tolerance. Infinities and NaN must match."""
    if actual.shape != expected.shape:
        raise MismatchError(f"{what} has shape {actual.shape}, but {source} has {expected.shape}")
    wide = np.result_type(actual, expected, float)
    with np.errstate(all="ignore"):
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        error = np.abs(actual.astype(wide) - expected.astype(wide))
        error = np.where(np.isnan(error), np.inf, error)
        close = (error <= tolerance) & (is_floating(actual) or is_floating(expected))
        wrong = np.asarray(~(same | close))
    if wrong.any():
        worst = np.unravel_index(np.argmax(np.where(wrong, error, -1)), wrong.shape)
        allowed = np.broadcast_to(tolerance, wrong.shape)[worst]
        raise MismatchError(
            f"{what} differs from {source} in {wrong.sum()} of {wrong.size} elements; the worst "
            f"element, {list(map(int, worst))}, is {actual[worst]} instead of {expected[worst]}: "
            f"an error of {error[worst]:.3g}, where {allowed:.3g} is allowed"
        )
