"""What a namespace tells callers about itself."""

from __future__ import annotations

from typing import Any

from portops._core import Device, DType, Namespace, member
from portops._core.trace import ACTIVE


@member("__array_namespace_info__")
class Info:
    """The library's own devices and dtypes, and its capabilities under the active transforms."""

    def __init__(self, xp: Namespace) -> None:
        self._native = xp.native.__array_namespace_info__()

    def capabilities(self) -> dict[str, Any]:
        """Return what is supported. Under `fuse` and `vmap`, no shape may depend on data."""
        capabilities = dict(self._native.capabilities())
        trace = ACTIVE.get()
        if trace is not None and trace.fixed_shapes:
            capabilities |= {"boolean indexing": False, "data-dependent shapes": False}
        return capabilities

    def default_device(self) -> Device:
        """Return the device on which arrays are made if none is given."""
        return self._native.default_device()

    def default_dtypes(self, *, device: Device = None) -> dict[str, DType]:
        """Return the default dtype of each kind on `device`."""
        return self._native.default_dtypes(device=device)

    def devices(self) -> tuple[Device, ...]:
        """Return the devices that the library can use."""
        return tuple(self._native.devices())

    def dtypes(
        self, *, device: Device = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """Return the standard's dtypes that `device` has, by name."""
        return self._native.dtypes(device=device, kind=kind)
