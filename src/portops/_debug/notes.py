"""What is known of each plain array that ops have made, for as long as it lives."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

from portops._core.backend import BY_TYPE, Backend
from portops._core.dtypes import Array


class Fault(NamedTuple):
    """Something that is an error if it reaches a result. The lower its `order`, the earlier."""

    order: int
    message: str


class Note:
    """What the checks know of one array."""

    #: What made its NaNs, unless they came from the caller.
    nan: Fault | None = None
    #: What it would be at a point near the one being differentiated at, with the same selections.
    nearby: Array | None = None
    #: Where a zero won over an infinity, and a copy of the array with NaN in each element affected.
    won: Fault | None = None
    spoiled: Array | None = None


_NOTES: dict[int, Note] = {}
_BLANK = Note()


def note_of(value: Any) -> Note:
    """Return what is known of a value, to read."""
    return _NOTES.get(id(value), _BLANK)


def note_for(array: Array) -> Note:
    """Return an array's note, to write to."""
    if id(array) not in _NOTES:
        _NOTES[id(array)] = Note()
        weakref.finalize(array, _NOTES.pop, id(array), None)
    return _NOTES[id(array)]


def backend_if_checked(value: Any) -> Backend | None:
    """Return the back end of a plain floating-point array whose elements can be looked at."""
    backend = BY_TYPE.get(type(value))
    if backend is None or not type(value).__weakrefoffset__ or not backend.has_elements(value):
        return None
    is_text = getattr(value.dtype, "kind", "f") in "OSUTMm"
    return backend if not is_text and backend.dtypes[value.dtype].inexact else None
