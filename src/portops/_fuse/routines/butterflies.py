"""The kernels of a Fourier transform. A vector holds one complex number of several signals.

They compute in float64, as NumPy's unscaled transforms do even for float32.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from portops._fuse.llvm import engine
from portops._fuse.llvm.ir import I64, PTR, VOID, Function, Type, Value
from portops._fuse.routines.launching import Kernel, compiled
from portops._fuse.routines.vectors import FLOAT_OF_SIZE, call_at, fill_with_zeros, register_bytes

#: The bytes of one point of the signals that are transformed together.
POINT = max(register_bytes(engine.host()), 32)
_WIDE, _LANES = Type("double", POINT // 8), POINT // 16


def _load(address: Value, size: int) -> Value:
    """Read a point's worth of complex numbers of `size` bytes."""
    return address.load(_WIDE.of(FLOAT_OF_SIZE[size // 2])).convert("fpext", _WIDE)


def _store(address: Value, size: int, value: Value) -> None:
    address.store(value.convert("fptrunc", FLOAT_OF_SIZE[size // 2]))


def _swapped(z: Value) -> Value:
    return z.shuffle([lane ^ 1 for lane in range(z.type.lanes)])


def _conjugate(z: Value) -> Value:
    lanes = z.type.lanes
    return z.shuffle([lane + lane % 2 * lanes for lane in range(lanes)], -z)


class _Factor(NamedTuple):
    """Complex numbers ``c + i s``, as the pairs ``(c, c)`` and ``(-s, s)``."""

    cosines: Value
    sines: Value

    @classmethod
    def of(cls, z: Value) -> _Factor:
        real, imaginary = ([at & -2 | part for at in range(z.type.lanes)] for part in (0, 1))
        return cls(z.shuffle(real), _conjugate(-z.shuffle(imaginary)))

    def times(self, z: Value) -> Value:
        return _swapped(z).muladd(self.sines, z * self.cosines)


def _butterfly(x: list[Value], roots: list[_Factor]) -> list[Value]:
    """Return the transform of 2, 4 or an odd number of points."""
    radix = len(x)
    if radix == 2:
        return [x[0] + x[1], x[0] - x[1]]
    sums = [x[k] + x[-k] for k in range(1, (radix + 1) // 2)]
    differences = [_swapped(x[k] - x[-k]) for k in range(1, (radix + 1) // 2)]
    if radix == 4:
        even, odd = _butterfly(x[::2], roots)
        turned = [differences[0].muladd(roots[j].sines, odd) for j in (1, 3)]
        return [even + sums[0], turned[0], even - sums[0], turned[1]]
    out = {0: sum(sums, x[0])}
    for j in range(1, (radix + 1) // 2):
        even, odd = sums[0].muladd(roots[j].cosines, x[0]), differences[0] * roots[j].sines
        for k in range(1, len(sums)):
            root = roots[j * (k + 1) % radix]
            even, odd = sums[k].muladd(root.cosines, even), differences[k].muladd(root.sines, odd)
        out[j], out[radix - j] = even + odd, even - odd
    return [out[j] for j in range(radix)]


class _Pass(Function):
    """``run(source, to, table, radix, groups, span)``, one pass of Stockham's algorithm.

    There are ``radix * groups * span`` points, and `table` has so many roots of unity, each as
    a `_Factor` does. `span` is the product of the earlier passes' radices.
    """

    def __init__(self) -> None:
        super().__init__(engine.host(), VOID, [PTR, PTR, PTR, I64, I64, I64])
        self.source, self.to, self._table, self.radix, self.groups, self.span = self.arguments

    def factor(self, index: Value) -> _Factor:
        pairs = [self._table.offset(index * 32 + at).load(Type("double", 2)) for at in (0, 16)]
        return _Factor(*[pair.shuffle([0, 1] * _LANES) for pair in pairs])


@functools.cache
def unrolled_pass(radix: int) -> int:
    """Compile a pass for one small radix."""
    code = _Pass()
    stride, span_bytes = code.groups * code.span, code.span * POINT
    roots = [code.factor(stride * j) for j in range(radix)]
    with code.loop(0, code.groups) as group:
        twiddles = [code.factor(group.index * code.span * j) for j in range(1, radix)]
        start, goal = group.index * span_bytes, group.index * span_bytes * radix
        with code.loop(0, span_bytes, POINT) as point:
            x = [
                code.source.offset(start + point.index + stride * (POINT * k)) for k in range(radix)
            ]
            first, *others = _butterfly([each.load(_WIDE) for each in x], roots)
            for j, y in enumerate([first, *map(_Factor.times, twiddles, others)]):
                code.to.offset(goal + point.index + span_bytes * j).store(y)
    return compiled(code)


@functools.cache
def odd_pass() -> int:
    """Compile a pass for any odd radix."""
    code = _Pass()
    radix, stride, pairs = code.radix, code.groups * code.span, (code.radix + 1) >> 1
    with (
        code.loop(0, code.groups) as group,
        code.loop(0, code.span) as point,
        code.loop(0, pairs) as j,
    ):
        x = code.source.offset(((turn := group.index * code.span) + point.index) * POINT)
        # Four sums of each kind take turns, which halves the rounding errors.
        with code.loop(1, pairs, 1, [j.index, *[code.constant(_WIDE, 0)] * 8]) as k:
            power, even, odd, *waiting = k.carried
            one, other = (
                x.offset(at * stride * POINT).load(_WIDE) for at in (k.index, radix - k.index)
            )
            root, power = code.factor(power * stride), power + j.index
            even = (one + other).muladd(root.cosines, even)
            odd = _swapped(one - other).muladd(root.sines, odd)
            k.carried = [(power < radix).select(power, power - radix), *waiting, even, odd]
        even, odd = (a + b + (c + d) for a, b, c, d in (k.carried[1::2], k.carried[2::2]))
        even += x.load(_WIDE)
        for at, y in (j.index, even + odd), ((j.index > 0).select(radix - j.index, 0), even - odd):
            goal = code.to.offset((turn * radix + at * code.span + point.index) * POINT)
            goal.store(code.factor(turn * at).times(y))
    return compiled(code)


@functools.cache
def weighing_pass() -> int:
    """Compile a pass that multiplies `groups` points by the table, and pads them to `span`."""
    code = _Pass()
    with code.loop(0, code.groups) as point:
        z = code.source.offset(point.index * POINT).load(_WIDE)
        code.to.offset(point.index * POINT).store(code.factor(point.index).times(z))
    fill_with_zeros(code.to.offset(code.groups * POINT), (code.span - code.groups) * POINT)
    return compiled(code)


class Numbers(NamedTuple):
    """What `transformer` is told."""

    copy: Any
    length: Any
    signals: Any  # in one matrix of the stack
    down: Any  # the source's stride along a signal
    across: Any  # and from one signal to the next
    to_down: Any
    to_across: Any
    has_twiddles: Any
    passes: Any
    buffer: Any  # bytes in each of the three that make up the scratch memory


@functools.cache
def transformer(size: int) -> int:
    """Compile a kernel of ``(source, out, table, passes, factors, failed)``.

    `passes` holds the address of each, its offset in `table` and its three counts. Results are
    multiplied by `factors`: one real number, or twiddles in the order in which they are needed.
    `out` may be the `source`.
    """
    code, lanes = Kernel(), POINT // size
    n, (source, out, table, passes, factors, failed) = code.numbers(Numbers), code.arrays(6)
    strips, room = (n.signals + lanes - 1) // lanes, n.length * POINT
    copied, first_buffer, second_buffer = (code.scratch.offset(n.buffer * at) for at in range(3))

    def transform(signals: Value, twiddles: Value) -> None:
        with code.loop(0, room, POINT) as at:
            first_buffer.offset(at.index).store(_load(signals.offset(at.index), size))
        with code.loop(0, n.passes * 40, 40, [first_buffer, second_buffer]) as turn:
            address, offset, *counts = (
                passes.offset(turn.index + 8 * at).load(I64) for at in range(5)
            )
            call_at(address, *turn.carried, table.offset(offset), *counts)
            turn.carried.reverse()
        points, scale = turn.carried[0], factors.load(Type("double")).splat(_WIDE.lanes)
        with code.only_if((points.load(_WIDE) * 0).is_nan().any_lane(), rare=True):  # the sums
            failed.store(code.constant(I64, 1))
        with code.loop(0, room, POINT) as at:
            z = points.offset(at.index).load(_WIDE)
            (scaled,) = code.choose(
                n.has_twiddles.equals(0),
                lambda: [z * scale],
                lambda: [_Factor.of(twiddles.offset(at.index).load(_WIDE)).times(z)],
            )
            _store(signals.offset(at.index), size, scaled)

    with code.loop(code.first, code.end) as item:
        (start, goal), strip = code.in_stack(item.index // strips, source, out), item.index % strips
        count = (n.signals - (first := strip * lanes)).at_most(lanes)
        start, goal = start.offset(first * n.across), goal.offset(first * n.to_across)
        with code.only_if(count < lanes):
            fill_with_zeros(copied, room)
        call_at(n.copy, start, n.down, n.across, n.length, count, copied, POINT)
        with code.loop(0, count, _LANES) as lane:
            twiddles = factors.offset((first + lane.index) * n.length * 16)
            transform(copied.offset(lane.index * size), twiddles)
        code.choose(
            n.to_down.equals(size),
            lambda: call_at(n.copy, copied, size, POINT, count, n.length, goal, n.to_across),
            lambda: call_at(n.copy, copied, POINT, size, n.length, count, goal, n.to_down),
        )
    return compiled(code, level=1)


class MirrorNumbers(NamedTuple):
    """What `mirrorer` is told."""

    half: Any  # of the real signal's length
    to_real: Any
    piece: Any  # points in an item
    pieces: Any


@functools.cache
def mirrorer(size: int) -> int:
    """Compile a kernel of ``(source, out, factors)``, whose rows are contiguous.

    It converts between the spectrum of a real signal and that of the complex one, half as long,
    with the same bytes. Each term is ``(z + m) + factor * (z - m)``, where `m` is the conjugate
    of its mirror image.
    """
    code, real = Kernel(), Type(FLOAT_OF_SIZE[size // 2])
    n, (source, out, factors) = code.numbers(MirrorNumbers), code.arrays(3)
    backwards = [lane ^ 1 for lane in reversed(range(_WIDE.lanes))]
    with code.loop(code.first, code.end) as item:
        start, goal = code.in_stack(item.index // n.pieces, source, out)
        first = 1 + item.index % n.pieces * n.piece
        with code.loop(first, (first + n.piece).at_most(n.half), _LANES) as step:
            at = step.index.at_most(n.half - _LANES)  # the last vector overlaps another
            z, image = (_load(start.offset(x * size), size) for x in (at, n.half + 1 - _LANES - at))
            m, factor = _conjugate(image.shuffle(backwards)), factors.offset(at * 16).load(_WIDE)
            _store(goal.offset(at * size), size, z + m + _Factor.of(factor).times(z - m))
        with code.only_if(first.equals(1)):  # the two real terms share one complex number
            x = start.load(real)
            y = start.offset((n.to_real > 0).select(n.half * size, size // 2)).load(real)

            def join() -> None:
                goal.store(x + y)
                goal.offset(size // 2).store(x - y)

            def split() -> None:
                for cell, value in (goal, x + y), (goal.offset(n.half * size), x - y):
                    cell.store(value * 2)
                    cell.offset(size // 2).store(x.like(0))

            code.choose(n.to_real > 0, join, split)
    return compiled(code, level=1)
