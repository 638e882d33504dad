"""Elementary functions on vectors, as polynomials after an exact reduction of the argument."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from portops._fuse.llvm.coefficients import (
    ATANH,
    COS,
    EXP,
    EXPM1,
    HALF_PI,
    LN2,
    LOG,
    LOG_OF_2,
    LOG_OF_E,
    SIN,
)
from portops._fuse.llvm.ir import I32, Type, Value

_MANTISSA = {32: 23, 64: 52}
_BIAS = {32: 127, 64: 1023}
_FLOAT = {32: "float", 64: "double"}
# Up to here, multiples of each piece of HALF_PI are exact.
_LARGEST_REDUCED = 2.0**20


def bits_of(x: Value) -> Value:
    """Reinterpret floats as integers."""
    return x.convert("bitcast", f"i{x.type.bits}")


def float_of(bits: Value) -> Value:
    """Reinterpret integers as floats."""
    return bits.convert("bitcast", _FLOAT[bits.type.bits])


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        result = result.muladd(x, coefficient)
    return result


def _nearest(x: Value, factor: float) -> tuple[Value, Value]:
    """Round ``x * factor``. Also return integers whose low bits are that whole number."""
    shifter = 1.5 * 2.0 ** _MANTISSA[x.type.bits]
    shifted = x.muladd(factor, shifter)
    return shifted - shifter, bits_of(shifted)


def _power_of_two(exponent: Value) -> Value:
    width = exponent.type.bits
    return float_of((exponent + _BIAS[width]) << _MANTISSA[width])


def _reduce_by_ln2(x: Value) -> tuple[Value, Value, Value]:
    """Return `r`, and `n` as a float and as bits, for which ``x = r + n log(2)``."""
    high, low = LN2[x.type.bits]
    n, n_bits = _nearest(x, 1 / math.log(2))
    return n.muladd(-low, n.muladd(-high, x)), n, n_bits


def _scale_avx512(x: Value, exponent: Value) -> Value:
    """Return ``x * 2**exponent`` in one instruction for each register."""
    lanes, width = x.type.lanes, 512 // x.type.bits
    if lanes > width:
        low, high = map(_scale_avx512, x.halves(), exponent.halves())
        return low.shuffle(range(lanes), high)
    name = f"llvm.x86.avx512.mask.scalef.{'ps' if width == 16 else 'pd'}.512"
    every_lane, current_rounding = x.code.constant(Type(f"i{width}"), -1), x.code.constant(I32, 4)
    return x.code.call(x.type, name, [x, exponent, x, every_lane, current_rounding])


def _unless(rare: Value, usual: Value, general: Callable[[], Value]) -> Value:
    """Return `usual`, or if any lane is `rare`, what `general` gives: the same in the others."""
    return usual.code.choose(rare.any_lane() ^ 1, lambda: [usual], lambda: [general()])[0]


def exp(x: Value) -> Value:
    width = x.type.bits
    lowest, normal, highest = (-104.0, 86.5, 89.0) if width == 32 else (-745.2, 707.0, 710.0)
    vanishes = x < lowest
    scales = x.code.processor.has("avx512f") and x.type.lanes * width >= 512
    x = vanishes.select(0, x)  # which also spares them an underflow, slow on some processors
    r, n, n_bits = _reduce_by_ln2(x.at_most(highest) if scales else x)
    near_one = _polynomial(r, (*EXP[width], 1, 1))
    if scales:
        return vanishes.select(0, _scale_avx512(near_one, n))

    def at_the_ends() -> Value:
        half = (n_bits << (width - 16)) >> (width - 15)  # two factors, as 2**n may be out of range
        result = near_one * _power_of_two(half) * _power_of_two(n_bits - half)
        return (x > highest).select(math.inf, result)

    scaled = float_of(bits_of(near_one) + (n_bits << _MANTISSA[width]))
    extreme = x.intrinsic("fabs").compare("ugt", normal)
    return vanishes.select(0, _unless(extreme, scaled, at_the_ends))


def expm1(x: Value) -> Value:
    width = x.type.bits
    r, n, n_bits = _reduce_by_ln2(x.at_least(-40.0).at_most(89.0 if width == 32 else 710.0))
    small = (r * r).muladd(_polynomial(r, EXPM1[width]), r)
    half_scale = _power_of_two(n_bits - 1)
    result = n.equals(0).select(small, half_scale.muladd(small, half_scale - 0.5) * 2)
    return result.intrinsic("copysign", x)


def tanh(x: Value) -> Value:
    grown = expm1(x.intrinsic("fabs").at_most(20.0) * 2)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def _exponent_part(x: Value) -> Value:
    """Return the bits to take from `x` to bring it between ``sqrt(1/2)`` and ``sqrt(2)``."""
    return (bits_of(x) - bits_of(x.like(math.sqrt(0.5)))) & -(1 << _MANTISSA[x.type.bits])


def _as_exponent(part: Value, like: Value) -> Value:
    """Return the power of two that an `_exponent_part` stands for, as a float."""
    exponent = (part >> _MANTISSA[like.type.bits]).convert("trunc", "i32")
    return exponent.convert("sitofp", like.type.element)


def _log1p_excess(f: Value, term: Value) -> Value:
    """Return ``log(1 + f) - f + term``."""
    if f.type.bits == 32:
        return (f * f).muladd(_polynomial(f, (*LOG[32], -0.5)), term)
    s, half_square = f / (f + 2), f * f * 0.5
    square = s * s
    return s.muladd(square.muladd(_polynomial(square, ATANH[64]), half_square), term) - half_square


def _log_of_parts(f: Value, k: Value) -> Value:
    """Return ``log((1 + f) * 2**k)``."""
    high, low = LN2[f.type.bits]
    return k.muladd(high, f + _log1p_excess(f, k * low))


def _log_to_base(base: int, f: Value, k: Value) -> Value:
    """Return `_log_of_parts` over ``log(base)``, closely enough to be exact at its powers."""
    (high, low), (k_high, k_low) = LOG_OF_E[base][f.type.bits], LOG_OF_2[base][f.type.bits]
    whole, product = k * k_high, f * high
    total = whole + product
    lost = f.muladd(high, -product) + ((whole - total) + product)
    return total + _log1p_excess(f, f * (low / high)).muladd(high, k.muladd(k_low, lost))


def _is_unusual(x: Value) -> Value:
    """Tell where `x` is not positive, normal and finite."""
    smallest = 1 << _MANTISSA[x.type.bits]
    return (bits_of(x) - smallest).compare("uge", bits_of(x.like(math.inf)) - smallest)


def _with_log_limits(argument: Value, result: Value) -> Value:
    result = (argument < math.inf).select(result, argument)
    at_or_below = argument.equals(0).select(argument.like(-math.inf), math.nan)
    return (argument <= 0).select(at_or_below, result)


def _logarithm(of_parts: Callable[[Value, Value], Value], x: Value) -> Value:
    lift = _MANTISSA[x.type.bits]

    def of_normal(x: Value, extra: Value | None = None) -> Value:
        part = _exponent_part(x)
        k = _as_exponent(part, x)
        return of_parts(float_of(bits_of(x) - part) - 1, k if extra is None else k + extra)

    def of_any() -> Value:
        subnormal = x < 2.0 ** (1 - _BIAS[x.type.bits])
        lifted, extra = subnormal.select(x * 2.0**lift, x), subnormal.select(x.like(-lift), 0)
        return _with_log_limits(x, of_normal(lifted, extra))

    return _unless(_is_unusual(x), of_normal(x), of_any)


log = partial(_logarithm, _log_of_parts)
log2, log10 = (partial(_logarithm, partial(_log_to_base, base)) for base in (2, 10))


def log1p(x: Value) -> Value:
    # The rounded sum gives only the exponent k; f = x / 2**k + (1 / 2**k - 1) loses nothing.
    rounded = x + 1
    part = _exponent_part(rounded)
    f = float_of(bits_of(x) - part) + float_of(bits_of(x.like(4)) - part).muladd(0.25, -1)
    result = _log_of_parts(f, _as_exponent(part, x)).intrinsic("copysign", x)
    return _unless(_is_unusual(rounded), result, lambda: _with_log_limits(rounded, result))


def power(x: Value, y: Value) -> Value:
    """Return ``x ** y`` for float32, by way of float64, since `exp` magnifies a rounding."""
    size = x.intrinsic("fabs")
    wide_size, wide_y = size.convert("fpext", "double"), y.convert("fpext", "double")
    result = exp(log(wide_size) * wide_y).convert("fptrunc", "float")
    result = (y.equals(0) | x.equals(1) | size.equals(1) & (y.is_nan() ^ 1)).select(1, result)

    def with_signs() -> Value:
        whole, half = y.intrinsic("floor").equals(y), y * 0.5
        odd = whole & half.intrinsic("floor").compare("une", half)
        undefined = (x < 0) & (x > -math.inf) & (whole ^ 1)
        return undefined.select(math.nan, odd.select(result.intrinsic("copysign", x), result))

    return _unless(bits_of(x) < 0, result, with_signs)


def by_lane(name: str, x: Value, *others: Value) -> Value:
    """Call the C library for each lane, in a loop, which compiles faster than as many calls."""
    code, element = x.code, Type(x.type.element)
    name += "f" * (element.bits == 32)
    if not x.type.lanes:
        return code.call(element, name, [x, *others])
    with code.loop(0, code.constant(I32, x.type.lanes), 1, [x]) as lane:
        arguments = [
            code.emit(element, f"extractelement {each}, {lane.index}") for each in (x, *others)
        ]
        value = code.call(element, name, arguments)
        lane.carried = [
            code.emit(x.type, f"insertelement {lane.carried[0]}, {value}, {lane.index}")
        ]
    return lane.carried[0]


def _reduce_by_half_pi(x: Value) -> tuple[Value, Value]:
    """Return `r` in float64, and `n` as bits, for which ``x = r + n pi / 2``."""
    r = x.convert("fpext", "double")
    n, n_bits = _nearest(r, 2 / math.pi)
    for piece in HALF_PI[: 3 if x.type.bits == 32 else 4]:
        r = n.muladd(-piece, r)
    return r, n_bits


def _sine_and_cosine(r: Value, width: int) -> tuple[Value, Value]:
    square = r * r
    sine = (r * square).muladd(_polynomial(square, SIN[width]), r)
    return sine, _polynomial(square, (*COS[width], 1))


def _unless_huge(x: Value, usual: Value, by_library: Callable[[], Value]) -> Value:
    """Leave to the C library the rare arguments that are too large to reduce."""
    huge = x.intrinsic("fabs") > _LARGEST_REDUCED
    return _unless(huge, usual, lambda: huge.select(by_library(), usual))


def _shifted_sine(x: Value, quarter_turns: int) -> Value:
    width = x.type.bits
    r, n_bits = _reduce_by_half_pi(x)
    quadrant = n_bits.convert("trunc", f"i{width}") + quarter_turns
    both = _sine_and_cosine(r.convert("fptrunc", x.type.element), width)
    result = (quadrant & 1).equals(0).select(*both)
    return float_of(bits_of(result) ^ ((quadrant & 2) << (width - 2)))


def sin(x: Value) -> Value:
    return _unless_huge(x, x.equals(0).select(x, _shifted_sine(x, 0)), lambda: by_lane("sin", x))


def cos(x: Value) -> Value:
    return _unless_huge(x, _shifted_sine(x, 1), lambda: by_lane("cos", x))


def tan(x: Value) -> Value:
    """Return the tangent for float32, by way of float64, since its slopes magnify a rounding."""
    r, n_bits = _reduce_by_half_pi(x)
    (sine, cosine), even = _sine_and_cosine(r, 32), (n_bits & 1).equals(0)
    result = (even.select(sine, -cosine) / even.select(cosine, sine)).convert("fptrunc", "float")

    def by_library() -> Value:
        wide = x.convert("fpext", "double")
        return (by_lane("sin", wide) / by_lane("cos", wide)).convert("fptrunc", "float")

    return _unless_huge(x, x.equals(0).select(x, result), by_library)
