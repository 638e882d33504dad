"""What portops knows about data types, whichever library they belong to."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, TypeAlias

#: An array of any supported library, or a tracer.
Array: TypeAlias = Any
DType: TypeAlias = Any
Device: TypeAlias = Any
#: Something hashable that a cache is indexed by.
Key: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]
Axes: TypeAlias = int | tuple[int, ...] | None

#: These are *weak*: beside an array they take its dtype. They are compared by exact type, since
#: `np.float64` subclasses `float` but is not weak.
PYTHON_SCALARS = frozenset({bool, int, float, complex})


class DTypeInfo(NamedTuple):
    name: str
    kind: Literal["bool", "signed", "unsigned", "real", "complex"]
    bits: int  # of one component, for a complex type
    inexact: bool


DTYPES = {
    info.name: info
    for info in (
        DTypeInfo("bool", "bool", 8, False),
        *(DTypeInfo(f"int{bits}", "signed", bits, False) for bits in (8, 16, 32, 64)),
        *(DTypeInfo(f"uint{bits}", "unsigned", bits, False) for bits in (8, 16, 32, 64)),
        *(DTypeInfo(f"float{bits}", "real", bits, True) for bits in (16, 32, 64)),
        DTypeInfo("bfloat16", "real", 16, True),
        *(DTypeInfo(f"complex{2 * bits}", "complex", bits, True) for bits in (32, 64)),
    )
}

Accepts: TypeAlias = Literal[
    "any", "numeric", "real", "floating", "real floating", "integer", "integer or bool", "bool"
]

ACCEPTED_KINDS: dict[Accepts, frozenset[str]] = {
    "any": frozenset({"bool", "signed", "unsigned", "real", "complex"}),
    "numeric": frozenset({"signed", "unsigned", "real", "complex"}),
    "real": frozenset({"bool", "signed", "unsigned", "real"}),
    "floating": frozenset({"real", "complex"}),
    "real floating": frozenset({"real"}),
    "integer": frozenset({"signed", "unsigned"}),
    "integer or bool": frozenset({"bool", "signed", "unsigned"}),
    "bool": frozenset({"bool"}),
}


class Spec(NamedTuple):
    """An array's shape and dtype, standing in for an array that is not kept."""

    shape: Shape
    dtype: DType


class DTypeTable(dict[DType, DTypeInfo]):
    """One library's dtypes, described on first sight."""

    def __init__(self, native: Any) -> None:
        self.native = native

    def __missing__(self, dtype: DType) -> DTypeInfo:
        label = getattr(dtype, "name", None) or getattr(dtype, "__name__", None) or str(dtype)
        name = label.rpartition(".")[2]
        if name not in DTYPES:
            known = (each for each in DTYPES if hasattr(self.native, each))
            name = next((each for each in known if getattr(self.native, each) == dtype), "")
        if not name:
            raise TypeError(f"the dtype {dtype} is not supported")
        self[dtype] = DTYPES[name]
        return self[dtype]
