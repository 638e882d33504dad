"""What a CPU kernel checks as it goes, and the errors that it then raises, which are NumPy's."""

from __future__ import annotations

import struct
from typing import NoReturn

import numpy as np

from portops._fuse.kernel import CHECKS
from portops._fuse.llvm.ir import I64, Value

_ERRORS = {
    "in_range": (IndexError, "index {} is out of bounds for an axis of size {}"),
    "nonzero_pivot": (np.linalg.LinAlgError, "Singular matrix"),
    "positive_pivot": (np.linalg.LinAlgError, "Matrix is not positive definite"),
}


def checked(name: str, x: Value, *size: Value) -> tuple[Value, Value]:
    """Return the result of one of `CHECKS`, and the lanes in which it fails."""
    if name != "in_range":
        return x, x.equals(0) if name == "nonzero_pivot" else x <= 0
    from_front = (x < 0).select(x + size[0], x)
    return from_front, from_front.compare("uge", *size)


def details_of(name: str, fails: Value, x: Value, *size: Value) -> list[Value]:
    """Return the three numbers from which `raise_failure` makes the error."""
    number = x.code.constant(I64, CHECKS.index(name))
    if name != "in_range":
        return [number] * 3
    x = x.convert("sext", "i64")
    if x.type.lanes:
        x = x.code.call(I64, f"llvm.vector.reduce.umax.{x.type.suffix}", [fails.select(x, 0)])
    return [number, x, size[0].lane(0).convert("sext", "i64")]


def raise_failure(details: bytes) -> NoReturn:
    """Raise the error of a check that has failed."""
    number, *facts = struct.unpack("3q", details)
    kind, message = _ERRORS[CHECKS[number]]
    raise kind(message.format(*facts))
