"""What a namespace tells callers about itself."""

from __future__ import annotations

from typing import Any

from portops._core import Device, DType, Namespace, member
from portops._core.trace import ACTIVE


@member("__array_namespace_info__")
class Info:
    """The library's own devices and dtypes, and its capabilities under the active transforms.

    Examples
    --------
    >>> info = po.namespace(np.ones(1)).__array_namespace_info__()
    >>> info.default_device() in info.devices()
    True
    """

    def __init__(self, xp: Namespace) -> None:
        self._native = xp.native.__array_namespace_info__()

    def capabilities(self) -> dict[str, Any]:
        """Return what is supported. Under `fuse` and `vmap`, no shape may depend on data.

        Examples
        --------
        >>> info = po.namespace(np.ones(1)).__array_namespace_info__()
        >>> info.capabilities()["boolean indexing"]
        True
        """
        capabilities = dict(self._native.capabilities())
        trace = ACTIVE.get()
        if trace is not None and trace.fixed_shapes:
            capabilities |= {"boolean indexing": False, "data-dependent shapes": False}
        return capabilities

    def default_device(self) -> Device:
        """Return the device on which arrays are made if none is given.

        Examples
        --------
        >>> po.namespace(np.ones(1)).__array_namespace_info__().default_device()
        'cpu'
        """
        return self._native.default_device()

    def default_dtypes(self, *, device: Device = None) -> dict[str, DType]:
        """Return the default dtype of each kind on `device`.

        Parameters
        ----------
        device
            One of `devices`, or None for the default one.

        Examples
        --------
        >>> info = po.namespace(np.ones(1)).__array_namespace_info__()
        >>> info.default_dtypes()["real floating"]
        dtype('float64')
        """
        return self._native.default_dtypes(device=device)

    def devices(self) -> tuple[Device, ...]:
        """Return the devices that the library can use.

        Examples
        --------
        >>> po.namespace(np.ones(1)).__array_namespace_info__().devices()
        ('cpu',)
        """
        return tuple(self._native.devices())

    def dtypes(
        self, *, device: Device = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """Return the standard's dtypes that `device` has, by name.

        Parameters
        ----------
        device
            One of `devices`, or None for the default one.
        kind
            The name of a kind that `isdtype` knows, a tuple of such names, or None for all.

        Examples
        --------
        >>> info = po.namespace(np.ones(1)).__array_namespace_info__()
        >>> list(info.dtypes(kind="complex floating"))
        ['complex64', 'complex128']
        """
        return self._native.dtypes(device=device, kind=kind)
