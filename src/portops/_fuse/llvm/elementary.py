"""Elementary functions on vectors, as polynomials after an exact reduction of the argument."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial

from portops._fuse.llvm.coefficients import (
    ATANH,
    ATANH_TAIL,
    COS,
    EXP,
    EXPM1,
    HALF_PI,
    LN2,
    LOG,
    LOG_OF_2,
    LOG_OF_E,
    SIN,
    TAN_TAIL,
)
from portops._fuse.llvm.ir import I32, Type, Value

MANTISSA = {32: 23, 64: 52}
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


# Where one float is too coarse, a number is a pair: a rounded value, and what that lacks.
def _exact_sum(larger: Value, smaller: Value) -> tuple[Value, Value]:
    total = larger + smaller
    return total, (larger - total) + smaller


def _exact_product(a: Value, b: Value) -> tuple[Value, Value]:
    product = a * b
    return product, a.intrinsic("fma", b, -product)


def _cubic_and_beyond(x: Value, cubic: Fraction, tail: Sequence[float]) -> tuple[Value, Value]:
    """Return ``x**3 * (cubic + x**2 * tail(x**2))`` as a pair, for a small second term."""
    square, square_low = _exact_product(x, x)
    cube, cube_low = _exact_product(square, x)
    rest, leading = _polynomial(square, tail), float(cubic)
    factor = square.muladd(rest, leading)
    left_out = square_low.muladd(rest, float(cubic - Fraction(leading)))
    factor_low = square.muladd(rest, leading - factor) + left_out
    high, low = _exact_product(cube, factor)
    return high, square_low.muladd(x, cube_low).muladd(factor, cube.muladd(factor_low, low))


def _nearest(x: Value, factor: float) -> tuple[Value, Value]:
    """Round ``x * factor``. Also return integers whose low bits are that whole number."""
    shifter = 1.5 * 2.0 ** MANTISSA[x.type.bits]
    shifted = x.muladd(factor, shifter)
    return shifted - shifter, bits_of(shifted)


def _power_of_two(exponent: Value) -> Value:
    width = exponent.type.bits
    return float_of((exponent + _BIAS[width]) << MANTISSA[width])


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


def _estimate_avx512(x: Value) -> Value:
    """Return ``1 / x`` to 14 bits, for float32."""
    if (lanes := x.type.lanes) > 16:
        low, high = map(_estimate_avx512, x.halves())
        return low.shuffle(range(lanes), high)
    every_lane = x.code.constant(Type("i16"), -1)
    return x.code.call(x.type, "llvm.x86.avx512.rcp14.ps.512", [x, x, every_lane])


def rsqrt(x: Value) -> Value:
    """Return ``1 / sqrt(x)``. The root keeps the divider busy, so refine an estimate if it has one.

    Two of Newton's steps give the quotient's own bits, unless the root's mantissa is all ones.
    """
    root = x.intrinsic("sqrt")
    if not (x.code.processor.has("avx512f") and x.type.bits == 32 and x.type.lanes in (16, 32, 64)):
        return 1 / root
    result = _estimate_avx512(root)
    for _ in range(2):
        result = result.muladd((-root).muladd(result, 1), result)
    is_hard = ((bits_of(root) + 1) << 9).equals(0)
    return unless(is_hard | result.is_nan(), result, lambda: 1 / root)


def unless(rare: Value, usual: Value, general: Callable[[], Value]) -> Value:
    """Return `usual`, or if any lane is `rare`, what `general` gives: the same in the others."""
    return usual.code.choose(rare.any_lane() ^ 1, lambda: [usual], lambda: [general()])[0]


def _exp_near_zero(x: Value, n: Value, low: Value) -> Value:
    """Return ``exp(x + low - n log(2))`` in float64, with little more than one rounding."""
    r, r_low = _exact_sum(n.muladd(-LN2[64][0], x), n.muladd(-LN2[64][1], low))
    head, lost = _exact_sum(r.like(1), r)
    return head + (r * r).muladd(_polynomial(r, EXP[64]), r_low.muladd(head, lost))


def exp(x: Value, low: Value | None = None) -> Value:
    """Return ``exp(x)``, or that of a pair."""
    width = x.type.bits
    lowest, normal, highest = (-104.0, 86.5, 89.0) if width == 32 else (-745.2, 707.0, 710.0)
    vanishes = x < lowest
    scales = x.code.processor.has("avx512f") and x.type.lanes * width >= 512
    x = vanishes.select(0, x)  # which also spares them an underflow, slow on some processors
    r, n, n_bits = _reduce_by_ln2(bounded := x.at_most(highest) if scales else x)
    near_one = _exp_near_zero(bounded, n, low) if low else _polynomial(r, (*EXP[width], 1, 1))
    if scales:
        return vanishes.select(0, _scale_avx512(near_one, n))

    def at_the_ends() -> Value:
        half = (n_bits << (width - 16)) >> (width - 15)  # two factors, as 2**n may be out of range
        result = near_one * _power_of_two(half) * _power_of_two(n_bits - half)
        return (x > highest).select(math.inf, result)

    scaled = float_of(bits_of(near_one) + (n_bits << MANTISSA[width]))
    extreme = x.intrinsic("fabs").compare("ugt", normal)
    return vanishes.select(0, unless(extreme, scaled, at_the_ends))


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
    return (bits_of(x) - bits_of(x.like(math.sqrt(0.5)))) & -(1 << MANTISSA[x.type.bits])


def _as_exponent(part: Value, like: Value) -> Value:
    """Return the power of two that an `_exponent_part` stands for, as a float."""
    exponent = (part >> MANTISSA[like.type.bits]).convert("trunc", "i32")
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
    smallest = 1 << MANTISSA[x.type.bits]
    return (bits_of(x) - smallest).compare("uge", bits_of(x.like(math.inf)) - smallest)


def _with_log_limits(argument: Value, result: Value) -> Value:
    result = (argument < math.inf).select(result, argument)
    at_or_below = argument.equals(0).select(argument.like(-math.inf), math.nan)
    return (argument <= 0).select(at_or_below, result)


def _parts_of_normal(x: Value) -> tuple[Value, Value]:
    """Return `f` and `k`, for which ``x = (1 + f) * 2**k``."""
    part = _exponent_part(x)
    return float_of(bits_of(x) - part) - 1, _as_exponent(part, x)


def _parts_of_positive(x: Value) -> tuple[Value, Value]:
    lift, subnormal = MANTISSA[x.type.bits], x < 2.0 ** (1 - _BIAS[x.type.bits])
    f, k = _parts_of_normal(subnormal.select(x * 2.0**lift, x))
    return f, subnormal.select(k - lift, k)


def _logarithm(of_parts: Callable[[Value, Value], Value], x: Value) -> Value:
    usual = of_parts(*_parts_of_normal(x))
    return unless(
        _is_unusual(x), usual, lambda: _with_log_limits(x, of_parts(*_parts_of_positive(x)))
    )


log = partial(_logarithm, _log_of_parts)
log2, log10 = (partial(_logarithm, partial(_log_to_base, base)) for base in (2, 10))


def log1p(x: Value) -> Value:
    # The rounded sum gives only the exponent k; f = x / 2**k + (1 / 2**k - 1) loses nothing.
    rounded = x + 1
    part = _exponent_part(rounded)
    f = float_of(bits_of(x) - part) + float_of(bits_of(x.like(4)) - part).muladd(0.25, -1)
    result = _log_of_parts(f, _as_exponent(part, x)).intrinsic("copysign", x)
    return unless(_is_unusual(rounded), result, lambda: _with_log_limits(rounded, result))


def _log_as_pair(x: Value) -> tuple[Value, Value]:
    """Return ``log(x)`` to about 65 bits. With no branch, LLVM finds it once for several powers."""
    f, k = _parts_of_positive(x)
    s = f / (f + 2)  # log(1 + f) is 2 atanh(s)
    square, twice = s * s, s + s
    missed = (-s).muladd(f, f - twice)  # the rounding of `s` costs this over 1 + s
    missed = (-s).muladd(missed, missed) * _polynomial(square, (1, 1, 1))
    beyond, low = _cubic_and_beyond(s, Fraction(2, 3), ATANH_TAIL[64])
    high, first_lost = _exact_sum(k * LN2[64][0], twice)
    high, second_lost = _exact_sum(high, beyond)
    return _with_log_limits(x, high), k.muladd(LN2[64][1], missed + first_lost + second_lost + low)


def power(x: Value, y: Value) -> Value:
    """Return ``x ** y``. The logarithm needs more digits than `x`, since `exp` magnifies errors."""
    size = x.intrinsic("fabs")
    if x.type.bits == 32:
        wide_size, wide_y = size.convert("fpext", "double"), y.convert("fpext", "double")
        result = exp(log(wide_size) * wide_y).convert("fptrunc", "float")
    elif x.code.processor.has_fma:
        logarithm, logarithm_low = _log_as_pair(size)
        high, low = _exact_product(logarithm, y)
        result = exp(high, (high.intrinsic("fabs") < 1000).select(logarithm_low.muladd(y, low), 0))
    else:
        return by_lane("pow", x, y)
    result = (y.equals(0) | x.equals(1) | size.equals(1) & (y.is_nan() ^ 1)).select(1, result)

    def with_signs() -> Value:
        whole, half = y.intrinsic("floor").equals(y), y * 0.5
        odd = whole & half.intrinsic("floor").compare("une", half)
        undefined = (x < 0) & (x > -math.inf) & (whole ^ 1)
        return undefined.select(math.nan, odd.select(result.intrinsic("copysign", x), result))

    return unless(bits_of(x) < 0, result, with_signs)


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
    return unless(huge, usual, lambda: huge.select(by_library(), usual))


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


def _tan_of_float32(x: Value) -> Value:
    r, n_bits = _reduce_by_half_pi(x)
    (sine, cosine), even = _sine_and_cosine(r, 32), (n_bits & 1).equals(0)
    return (even.select(sine, -cosine) / even.select(cosine, sine)).convert("fptrunc", "float")


def _tan_of_float64(x: Value) -> Value:
    n, n_bits = _nearest(x, 2 / math.pi)
    r, r_low = n.muladd(-HALF_PI[0], x), n * -HALF_PI[3]
    for piece in HALF_PI[1:3]:
        r, lost = _exact_sum(r, n * -piece)
        r_low += lost
    beyond, low = _cubic_and_beyond(r, Fraction(1, 3), TAN_TAIL[64])
    high, lost = _exact_sum(r, beyond)
    high, low = _exact_sum(high, r_low.muladd(high.muladd(high, 1), low + lost))
    turned = -1 / high  # by a quarter
    turned = turned.muladd(turned.muladd(low, turned.muladd(high, 1)), turned)
    return (n_bits & 1).equals(0).select(high, turned)


def tan(x: Value) -> Value:
    """Return the tangent with little more than one rounding, since its slopes magnify errors."""

    def by_library() -> Value:
        return by_lane("tan", x.convert("fpext", "double")).convert("fptrunc", x.type)

    if x.type.bits == 64 and not x.code.processor.has_fma:
        return by_library()
    result = _tan_of_float32(x) if x.type.bits == 32 else _tan_of_float64(x)
    return _unless_huge(x, x.equals(0).select(x, result), by_library)
