"""The `xp` object: the standard's namespace and portops' ops, for one back end."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from portops._core.cache import clear_when_definitions_change
from portops._core.dtypes import DTYPES, DType, DTypeInfo
from portops._core.shelter import imported

if TYPE_CHECKING:
    from portops._core.backend import Backend

API_VERSION = "2025.12"

#: Built-in ops by name, such as "exp" and "linalg.solve". `dir` omits private names.
OPS: dict[str, Any] = {}
#: Members that need `xp` because they may get no array, such as "zeros".
FUNCTIONS: dict[str, Callable[..., Any]] = {}

#: The module of each member that is defined on first use, to keep the import quick. Such a member
#: is in `OPS` only after `load_member`. `_ops/topics.py` fills this in.
LAZY: dict[str, str] = {"linalg": "linalg", "fft": "fft"}

_SUBMODULES = ("linalg", "fft", "random", "special")
_CONSTANTS = {"e": 2.718281828459045, "pi": 3.141592653589793, "newaxis": None}
_CONSTANTS |= {"inf": float("inf"), "nan": float("nan")}

F = TypeVar("F", bound=Callable[..., Any])


def load_member(name: str) -> None:
    """Make sure that ``xp.<name>`` is defined, if there is such a thing."""
    if name in OPS or name in FUNCTIONS:
        return
    if home := LAZY.get(name) or LAZY.get(name.partition(".")[0]):
        imported(f"portops.{home}")
    elif name.startswith("_") and not name.startswith("__"):
        load_every_member()


def load_every_member() -> None:
    """Define all the ops that would otherwise wait for their first use."""
    for home in dict.fromkeys(LAZY.values()):
        imported(f"portops.{home}")


def where_else(name: str) -> str:
    """Return advice for one who asks for ``portops.<name>``, which does not exist."""
    if name.startswith("_"):
        return ""
    if name in FUNCTIONS or name in DTYPES or name in _CONSTANTS or name == "special":
        return f"; it depends on the array library, so write portops.namespace(x).{name}"
    return "; NumPy's names are in portops.numpy" if name in vars(np) else ""


def member(name: str) -> Callable[[F], F]:
    """Offer ``function(xp, ...)`` as ``xp.<name>(...)``."""

    def add(function: F) -> F:
        FUNCTIONS[name] = function
        return function

    return add


def exported(name: str) -> Callable[[F], F]:
    """Offer a function that is not an op, and takes no `xp`, as ``xp.<name>``."""

    def add(function: F) -> F:
        OPS[name] = function
        return function

    return add


class Namespace:
    """An Array API namespace whose functions are portops' ops.

    Get one from `namespace`; the constructor is private. Besides the standard's names and its
    ``linalg`` and ``fft`` extensions, it has portops' other ops, ``random`` and ``special``.

    Attributes
    ----------
    native
        The library's own namespace, through array-api-compat. It knows nothing of tracers.

    Examples
    --------
    >>> def ramp(x):
    ...     xp = po.namespace(x)
    ...     return xp.sum(x * xp.arange(x.shape[0], dtype=x.dtype, device=x.device))
    >>> po.grad(ramp)(np.ones(3))
    array([0., 1., 2.])
    """

    __array_api_version__ = API_VERSION

    def __init__(self, backend: Backend, prefix: str = "", root: Namespace | None = None) -> None:
        self._backend = backend
        self._prefix = prefix
        self._root = root or self
        self.native = backend.native
        #: Whether arrays are plain NumPy ones. There, checking for a rare case such as NaN is
        #: cheaper than always calling `where`.
        self._on_host = isinstance(self, EagerNamespace) and backend.on_host
        # Callers tell libraries apart by name, and must not take this one for NumPy.
        self.__name__ = f"portops[{backend.name}].{prefix}".rstrip(".")

    def _info(self, dtype: DType) -> DTypeInfo:
        return self._backend.dtypes[dtype]

    def _bind(self, op: Any) -> Any:
        return op

    def __getattr__(self, name: str) -> Any:
        path = self._prefix + name
        load_member(path)
        if path in OPS and path not in FUNCTIONS:
            found = self._bind(OPS[path])
        elif path in FUNCTIONS:
            found = update_wrapper(partial(FUNCTIONS[path], self._root), FUNCTIONS[path])
            del found.__wrapped__  # its signature has `xp`
        elif path in _SUBMODULES:
            found = type(self)(self._backend, f"{name}.", self)
        elif path in _CONSTANTS:
            found = _CONSTANTS[path]
        elif path in DTYPES and hasattr(self.native, path):
            found = getattr(self.native, path)
        else:
            raise AttributeError(f"{self.__name__} has no attribute {name!r}")
        setattr(self, name, found)
        return found

    def __dir__(self) -> list[str]:
        dtypes = [name for name in DTYPES if hasattr(self.native, name)]
        paths = [*(OPS.keys() | LAZY.keys()), *FUNCTIONS, *_SUBMODULES, *_CONSTANTS, *dtypes]
        names = [path.removeprefix(self._prefix) for path in paths if path.startswith(self._prefix)]
        return sorted({name for name in names if name.isidentifier() and not name.startswith("_")})

    def __repr__(self) -> str:
        return f"<namespace {self.__name__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._prefix:
            return getattr, (self._root, self._prefix.rstrip("."))
        return getattr, (self._backend, "namespace")


class EagerNamespace(Namespace):
    """The `xp` inside a forward on plain, checked arrays: primitives go straight to the library."""

    def _bind(self, op: Any) -> Any:
        clear_when_definitions_change(self)
        return op.in_forward(self._backend) if hasattr(op, "in_forward") else op

    def clear(self) -> None:
        """Forget the functions found so far, since one may have a new stand-in."""
        for name in [name for name in list(vars(self)) if self._prefix + name in OPS]:
            vars(self).pop(name, None)
