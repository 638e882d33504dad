"""Division with a remainder, as C does it: the quotient is rounded towards zero."""

from __future__ import annotations

from portops._fuse.llvm.elementary import MANTISSA, by_lane, unless
from portops._fuse.llvm.ir import Value


def fmod(x: Value, y: Value) -> Value:
    """Return the exact remainder of floats, with the sign of `x`."""
    if not x.code.processor.has_fma:
        return by_lane("fmod", x, y)
    size, step = x.intrinsic("fabs"), y.intrinsic("fabs")
    # While whole numbers are exact, rounding can only make this one too large.
    count = (size / step).intrinsic("trunc")
    rest = (-count).intrinsic("fma", step, size)
    rest = (size < step).select(size, (rest < 0).select(rest + step, rest))
    too_many = (count >= 2.0 ** MANTISSA[x.type.bits]) & (step > 0)
    return unless(too_many, rest.intrinsic("copysign", x), lambda: by_lane("fmod", x, y))


def _unsigned_quotient(x: Value, y: Value) -> Value:
    """Vectors can divide only floats, which give the exact quotient if they hold both numbers."""
    if not x.type.lanes:
        return x // y
    element = "float" if x.type.bits <= 16 else "double"
    divisor = y.convert("uitofp", element)
    if x.type.bits < 64:
        return (x.convert("uitofp", element) / divisor).convert("fptoui", x.type)
    # Each estimate falls short, but finds 49 more bits. After two, at most 1 is missing.
    inverse = (1 - 2.0**-50) / divisor
    first = (x.convert("uitofp", element) * inverse).convert("fptoui", x.type)
    rest = x - first * y
    second = (
        (rest.convert("uitofp", element) * inverse).convert("fptosi", "i32").convert("zext", x.type)
    )
    return first + second + (rest - second * y).compare("uge", y).convert("zext", x.type)


def quotient(x: Value, y: Value, *, signed: bool) -> Value:
    """Divide integers without a trap: a `y` of 0 gives 0, and an overflow wraps."""
    size, step = ((each < 0).select(-each, each) if signed else each for each in (x, y))
    result = y.equals(0).select(0, _unsigned_quotient(size, y.equals(0).select(1, step)))
    return ((x ^ y) < 0).select(-result, result) if signed else result
