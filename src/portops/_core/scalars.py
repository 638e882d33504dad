"""NumPy's scalars beside another library's arrays, as in ``x / np.sqrt(2)``."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from portops._core.backend import Backend, backend_of, is_numpy_scalar
from portops._core.dtypes import Device
from portops._core.namespace import OPS
from portops._core.tracer import unwrap


def other_library(values: Iterable[Any]) -> tuple[Backend, Device] | None:
    """Return the back end of the first array that is not NumPy's, and on CuPy its device."""
    for value in values:
        if (backend := backend_of(value)) is not None and not backend.on_host:
            return backend, value.device if backend.has_current_device else None
    return None


def as_operand_of(backend: Backend, device: Device, scalar: Any) -> Any:
    """Convert a NumPy scalar as another library's operators do: to a number, or a 0-d array."""
    scalar = unwrap(scalar)
    if not backend.types_numpy_scalars:
        return scalar.item()
    if backend.target is None:
        return backend.native.asarray(scalar)
    # Filled in on the device, since a copy from the host would wait.
    return OPS["_full"].apply(backend, ((), scalar.item(), scalar.dtype, device))


def without_numpy_scalars(values: Iterable[Any], others: Iterable[Any] = ()) -> list[Any]:
    """Return `values`, with NumPy's scalars converted if there is another library's array."""
    values = list(values)
    if not any(map(is_numpy_scalar, values)) or not (home := other_library([*values, *others])):
        return values
    return [as_operand_of(*home, each) if is_numpy_scalar(each) else each for each in values]
