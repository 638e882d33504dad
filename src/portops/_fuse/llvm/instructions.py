"""Each of a kernel's instructions, on vectors."""

from __future__ import annotations

import operator
from collections.abc import Callable

from portops._fuse.kernel import ELEMENTARY
from portops._fuse.llvm import division, elementary
from portops._fuse.llvm.elementary import bits_of, float_of
from portops._fuse.llvm.ir import I1, Value

#: In registers. 16-bit floats are only moved and converted, so they are held as their bits.
ELEMENTS = {"bool": "i1", "float16": "i16", "bfloat16": "i16", "float32": "float"}
ELEMENTS |= {"float64": "double"}
ELEMENTS |= {f"{sign}int{bits}": f"i{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


def _intrinsic(name: str) -> Callable[..., Value]:
    return lambda x, *others: x.intrinsic(name, *others)


_ANY_DTYPE: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": lambda x: x ^ -1,
    "eq": Value.equals,
    "ne": lambda a, b: a.compare("une" if a.type.is_float else "ne", b),
    "select": Value.select,
    "next": lambda x: x,
    "bitcast": lambda x: bits_of(x) if x.type.is_float else float_of(x),
    "muladd": Value.muladd,
    "pow": elementary.power,
    "fmod": division.fmod,
    "rsqrt": elementary.rsqrt,
    "signbit": lambda x: bits_of(x) < 0,
    **{
        name: _intrinsic(name)
        for name in ("sqrt", "fma", "copysign", "floor", "ceil", "rint", "trunc")
    },
    **{name: getattr(elementary, name) for name in ELEMENTARY},
}


def _widen_half(x: Value, dtype: str) -> Value:
    if dtype == "float16":
        return x.convert("bitcast", "half").convert("fpext", "float")
    return float_of(x.convert("zext", "i32") << 16)


def _round_to_half(x: Value, dtype: str) -> Value:
    if dtype == "float16":
        return bits_of(x.convert("fptrunc", "half"))
    bits = bits_of(x)
    to_even = (bits + ((bits >> 16) & 1) + 0x7FFF) >> 16
    return x.is_nan().select(0x7FC0, to_even).convert("trunc", "i16")


def cast(x: Value, source: str, dtype: str) -> Value:
    """Convert between two dtypes, as NumPy does."""
    if source.endswith("float16"):
        return _widen_half(x, source)
    if dtype.endswith("float16"):
        return _round_to_half(x, dtype)
    wanted = x.type.of(ELEMENTS[dtype])
    signed, grows = source.startswith("int"), wanted.bits > x.type.bits
    if x.type.is_float and wanted.is_float:
        return x.convert("fpext" if grows else "fptrunc", wanted)
    if x.type.is_float:
        whole = x.convert("fptoui" if dtype.startswith("uint") else "fptosi", wanted)
        return x.code.emit(wanted, f"freeze {whole}")  # out of range is unspecified, not poison
    if source == "bool" and wanted.is_float:
        return x.select(x.code.constant(wanted, 1), 0)
    if wanted.is_float:
        return x.convert("sitofp" if signed else "uitofp", wanted)
    return x.convert(("sext" if signed else "zext") if grows else "trunc", wanted)


def _shift(name: str, signed: bool, x: Value, count: Value) -> Value:
    """Shift as NumPy does: by the width or more, everything is shifted out."""
    within = count.compare("ult", x.type.bits)
    if name == "shr" and signed:
        return x >> within.select(count, x.type.bits - 1)
    return within.select(x.binary("shl" if name == "shl" else "lshr", count), 0)


def compute(name: str, dtype: str, *args: Value) -> Value:
    """Write the instruction `name` for arguments of `dtype`."""
    if name in _ANY_DTYPE:
        return _ANY_DTYPE[name](*args)
    x, signed = args[0], dtype.startswith("int")
    prefix = "o" if x.type.is_float else "s" if signed else "u"
    if name in ("lt", "le"):
        return x.compare(prefix + name, args[1])
    if name in ("shl", "shr"):
        return _shift(name, signed, *args)
    if name == "quotient":
        return division.quotient(*args, signed=signed)
    if name == "abs":
        return (
            x.intrinsic("fabs") if x.type.is_float else x.intrinsic("abs", x.code.constant(I1, 0))
        )
    other = args[1]
    if not x.type.is_float:
        return x.intrinsic(prefix + name, other)
    return other.is_nan().select(other, x.at_least(other) if name == "max" else x.at_most(other))
