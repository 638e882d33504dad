"""Each of a kernel's instructions, as an expression in CUDA C."""

from __future__ import annotations

import math

from portops._fuse.kernel import ELEMENTARY, itemsize

C_TYPES = {"bool": "bool", "float32": "float", "float64": "double"}
C_TYPES |= {"float16": "bits16", "bfloat16": "bits16", "int64": "i64", "uint64": "u64"}
C_TYPES |= {"int8": "signed char", "int16": "short", "int32": "int"}
C_TYPES |= {"uint8": "unsigned char", "uint16": "unsigned short", "uint32": "unsigned"}

_ANY_DTYPE = {
    "next": "{0}",
    "bitcast": "bitcast({0})",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "select": "{0} ? {1} : {2}",
    "max": "maximum({0}, {1})",
    "min": "minimum({0}, {1})",
}
_FLOATS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "abs": "fabs{f}({0})",
    "fma": "fma{f}({0}, {1}, {2})",
    "muladd": "fma{f}({0}, {1}, {2})",
    "signbit": "copysign{f}(1.0{f}, {0}) < 0",
    **{name: name + "{f}({0})" for name in ("sqrt", "rsqrt", "floor", "ceil", "rint", "trunc")},
    **{name: name + "{f}({0}, {1})" for name in ("pow", "fmod", "copysign")},
    **{name: name + "{f}({0})" for name in ELEMENTARY},
}
# Only unsigned arithmetic wraps in C. A shift by the width or more shifts everything out.
_INTEGERS = {
    "add": "({u}){0} + ({u}){1}",
    "sub": "({u}){0} - ({u}){1}",
    "mul": "({u}){0} * ({u}){1}",
    "quotient": "{1} == 0 ? 0 : {signed} && ({u}){1} + 1 == 0 ? -({u}){0} : {0} / {1}",
    "neg": "-({u}){0}",
    "abs": "{0} < 0 ? -({u}){0} : {0}",
    "not": "~{0}",
    "shl": "({u}){1} < {bits} ? ({u}){0} << {1} : 0",
    "shr": "({u}){1} < {bits} ? {0} >> {1} : {0} >> ({bits} - 1) >> 1",
}
_WIDEN = {"float16": "__half2float(__ushort_as_half({}))", "bfloat16": "from_bfloat16({})"}
_ROUND = {"float16": "__half_as_ushort(__float2half_rn({}))", "bfloat16": "to_bfloat16({})"}


def compute(name: str, dtype: str, *args: str) -> str:
    """Return the instruction `name` for arguments of `dtype`."""
    if name in _ANY_DTYPE:
        return _ANY_DTYPE[name].format(*args)
    if dtype.startswith("float"):
        return _FLOATS[name].format(*args, f="f" * (dtype == "float32"))
    if dtype == "bool":
        return {"not": "!{}"}[name].format(*args)
    bits = 8 * itemsize(dtype)
    unsigned, signed = "u64" if bits == 64 else "unsigned", int(dtype.startswith("int"))
    return _INTEGERS[name].format(*args, u=unsigned, bits=bits, signed=signed)


def cast(x: str, source: str, dtype: str) -> str:
    """Convert between two dtypes. 16-bit floats convert only to and from float32."""
    if source == dtype:
        return x
    if source in _WIDEN:
        return _WIDEN[source].format(x)
    return _ROUND[dtype].format(x) if dtype in _ROUND else f"({C_TYPES[dtype]}){x}"


def constant(text: str, dtype: str) -> str:
    """Return the number whose `repr` is `text`."""
    if dtype == "bool":
        return text.lower()
    if "float" not in dtype:
        return text if abs(int(text)) < 2**31 else f"({C_TYPES[dtype]}){int(text) % 2**64:#x}ULL"
    number = float(text)
    literal = text.replace("inf", "INF") if math.isinf(number) else f"{number}f"
    return cast(literal, "float32", dtype) if dtype in _ROUND else literal
