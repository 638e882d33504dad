"""What a cached plan may assume of a call's values.

Of an array, that is its dtype and shape. A float may differ at each call. A *constant*, such as
an int, a string or a tuple of numbers, is in the key whole. Of any other object only the type is.
"""

from __future__ import annotations

from enum import Enum
from typing import Any

import numpy as np

from portops._core.backend import BY_TYPE, backend_of
from portops._core.dtypes import Key, Spec
from portops._core.selection import Selection
from portops._core.trace import ACTIVE, Box, Provenance
from portops._core.tracer import Tracer

#: Two values of one of these types can stand for each other if they are equal.
SIMPLE = frozenset({int, bool, str, type(None), range, Spec})
#: Likewise. Other objects may be equal and yet differ, as ``Pair(2)`` and ``Pair(2.0)`` do.
_NAMED = (np.dtype, type, Enum)


def is_constant(value: Any) -> bool:
    """Tell whether the key holds all of `value`."""
    if isinstance(value, tuple) and type(value) is not Spec:
        return all(type(each) is float or is_constant(each) for each in value)
    return type(value) in SIMPLE or type(value) is complex or isinstance(value, _NAMED)


def exact_key(value: Any) -> Key:
    """Return the key of a value in which a float counts whole, and -0.0 is not 0.0."""
    return (float, repr(value)) if type(value) is float else describe(value)


def describe_checked(value: Any) -> Key:
    """Like `describe`, for a value that an op's check looks at: there a float counts too."""
    return (float, value) if type(value) is float else describe(value)


def describe(value: Any) -> Key:
    """Return one value's part of a key."""
    kind = type(value)
    if kind is Tracer:
        backend, held = value._backend, value._value if value._memory is None else value._read()
        # A box of the innermost trace goes straight to it, so there the type below counts too.
        below: Any = isinstance(held, Box) and held.trace is ACTIVE.get() and type(held.value)
        if below and held.provenance is not None:  # the op may be rewritten
            below = below, Provenance
        device = backend.has_current_device and value.device.id
        return backend, type(held), below, held.dtype, backend.target and held.shape, device
    if kind is float or kind is Selection:
        return kind
    if kind in SIMPLE:
        return kind, value
    if kind is np.ndarray:
        return value.dtype, value.shape
    if (found := BY_TYPE.get(kind)) is not None:
        return found.describe(value)
    if isinstance(value, _NAMED):
        return kind, value
    if isinstance(value, (tuple, list)):
        kinds = tuple(map(type, value))
        if SIMPLE.issuperset(kinds):
            return kind, kinds, *value
        return kind, *map(exact_key, value)
    if isinstance(value, (Box, Tracer)):
        backend = value.backend if isinstance(value, Box) else value._backend
        return kind, backend, value.dtype, backend.target and value.shape
    if (found := backend_of(value)) is not None:
        return found.describe(value)
    return (kind, repr(value)) if kind is complex else kind
