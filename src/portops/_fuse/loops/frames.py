"""The Python side of a running routine: its objects, and what it calls back for."""

from __future__ import annotations

import ctypes
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from portops._core.cache import cached_property
from portops._core.dtypes import Array, Shape
from portops._core.results import list_outputs
from portops._fuse.program import check_result

# All addresses but the first, for which ctypes makes no buffer.
_Memory: Any = type("_Memory", (ctypes.c_char * sys.maxsize,), {})
_LARGEST_CHUNK = 2**24


class Frame:
    """One call of a routine."""

    def __init__(self, objects: list[Any]) -> None:
        #: The arrays and numbers in its table.
        self.objects = objects
        self.chunks: list[Array] = []

    @cached_property
    def memory(self) -> Any:
        """A buffer that keeps the routine's memory alive, as a traceback may outlast the call."""
        memory = _Memory.from_address(1)
        memory.owners = self.objects, self.chunks
        return memory


#: Takes a frame, and the address of a list of pointers.
Callback = Callable[[Frame, int], None]


class Number(NamedTuple):
    """A Python number, in a slot of the table."""

    slot: int


class Place(NamedTuple):
    """An array whose address comes with the call."""

    shape: Shape
    dtype: np.dtype[Any]
    strides: tuple[int, ...]


def calling(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    results: Sequence[Place],
    *,
    copies: bool,
) -> Callback:
    """Return the callback that fills `results`. With `copies`, the function may keep its arrays."""
    arrays = [at for at, each in enumerate(arguments) if type(each) is Place]
    numbers = [(at, each.slot) for at, each in enumerate(arguments) if type(each) is Number]
    places = [*[arguments[at] for at in arrays], *results]
    read = struct.Struct(f"{len(places)}Q").unpack_from

    def callback(frame: Frame, start: int) -> None:
        memory, given = frame.memory, list(arguments)
        views = [
            np.ndarray(shape, dtype, memory, address - 1, strides)
            for (shape, dtype, strides), address in zip(
                places, read(memory, start - 1), strict=True
            )
        ]
        for at, view in zip(arrays, views, strict=False):
            given[at] = view.copy() if copies else view
        for at, slot in numbers:
            given[at] = frame.objects[slot]
        for view, out in zip(views[len(arrays) :], list_outputs(function(*given)), strict=True):
            check_result(out, view.shape, view.dtype)
            view[...] = out

    return callback


def failing(message: str) -> Callback:
    """Return the callback that raises RuntimeError."""

    def callback(frame: Frame, start: int) -> None:
        raise RuntimeError(message)

    return callback


def extending_tape(allocate: Callable[..., Array], needed: int) -> Callback:
    """Return the callback that moves `Routine.tapes` on to a chunk of the `needed` bytes."""

    def callback(frame: Frame, start: int) -> None:
        *_, count = struct.unpack_from("3Q", frame.memory, start - 1)
        if count == len(frame.chunks) or frame.chunks[count].size < needed:
            size = max(min(2 ** (18 + count), _LARGEST_CHUNK), needed)
            frame.chunks.insert(count, allocate((size,), np.dtype(np.uint8)))
        address, size = frame.chunks[count].ctypes.data, frame.chunks[count].size
        struct.pack_into("3Q", frame.memory, start - 1, address, address + size, count + 1)

    return callback
