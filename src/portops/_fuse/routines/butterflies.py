"""The kernels of a Fourier transform. A vector holds one complex number of several signals."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from portops._fuse.llvm import engine
from portops._fuse.llvm.ir import I64, PTR, VOID, Function, Type, Value
from portops._fuse.routines.launching import Kernel, compiled
from portops._fuse.routines.vectors import ELEMENTS, call_at, fill_with_zeros, register_bytes

#: The bytes of one point of the signals that are transformed together.
POINT = max(register_bytes(engine.host()), 32)


def _vector(size: int) -> Type:
    """Return the type of a point, for complex numbers of `size` bytes."""
    return Type(ELEMENTS[size // 2], 2 * POINT // size)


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


@functools.cache
def one_pass(size: int, radix: int) -> int:
    """Compile ``run(source, to, table, groups, span)``, one pass of Stockham's algorithm.

    There are ``radix * groups * span`` points, and `table` has so many roots of unity, each as
    a `_Factor` does. `span` is the product of the earlier passes' radices.
    """
    code, kind = Function(engine.host(), VOID, [PTR, PTR, PTR, I64, I64]), _vector(size)
    source, to, table, groups, span = code.arguments

    def root(index: Value) -> _Factor:
        cells = [table.offset(index * (2 * size) + at) for at in (0, size)]
        pairs = [cell.load(Type(kind.element, 2)) for cell in cells]
        return _Factor(*[pair.shuffle([0, 1] * (kind.lanes // 2)) for pair in pairs])

    roots, span_bytes = [root(groups * span * j) for j in range(radix)], span * POINT
    with code.loop(0, groups) as group:
        twiddles = [root(group.index * span * j) for j in range(1, radix)]
        start, goal = source.offset(group.index * span_bytes), group.index * span_bytes * radix
        with code.loop(0, span_bytes, POINT) as point:
            x = [start.offset(point.index + groups * span_bytes * k) for k in range(radix)]
            first, *others = _butterfly([each.load(kind) for each in x], roots)
            for j, y in enumerate([first, *map(_Factor.times, twiddles, others)]):
                to.offset(goal + point.index + span_bytes * j).store(y)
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
    factor_step: Any  # 0 if one point of factors serves all
    passes: Any


@functools.cache
def transformer(size: int) -> int:
    """Compile a kernel of ``(source, out, table, passes, factors, failed)``.

    `passes` holds the address and the radix of each. Results are multiplied by `factors`.
    """
    code, kind, lanes = Kernel(), _vector(size), POINT // size
    n, (source, out, table, passes, factors, failed) = code.numbers(Numbers), code.arrays(6)
    strips, room = (n.signals + lanes - 1) // lanes, n.length * POINT
    with code.loop(code.first, code.end) as item:
        (start, goal), strip = code.in_stack(item.index // strips, source, out), item.index % strips
        count = (n.signals - (first := strip * lanes)).at_most(lanes)
        start, goal = start.offset(first * n.across), goal.offset(first * n.to_across)
        with code.only_if(count < lanes):
            fill_with_zeros(code.scratch, room)
        call_at(n.copy, start, n.down, n.across, n.length, count, code.scratch, POINT)
        state = [code.scratch, code.scratch.offset(room), n.length, room.like(1)]
        with code.loop(0, n.passes * 16, 16, state) as turn:
            address, radix = (passes.offset(turn.index + at).load(I64) for at in (0, 8))
            points, spare, groups, span = turn.carried
            call_at(address, points, spare, table, groups := groups // radix, span)
            turn.carried = [spare, points, groups, span * radix]
        points = turn.carried[0]
        with code.only_if((points.load(kind) * 0).is_nan().any_lane(), rare=True):  # the sums
            failed.store(code.constant(I64, 1))
        with code.loop(0, n.length) as point:
            factor = factors.offset((strip * n.length + point.index) * n.factor_step).load(kind)
            cell = points.offset(point.index * POINT)
            cell.store(_Factor.of(factor).times(cell.load(kind)))
        code.choose(
            n.to_down.equals(size),
            lambda: call_at(n.copy, points, size, POINT, count, n.length, goal, n.to_across),
            lambda: call_at(n.copy, points, POINT, size, n.length, count, goal, n.to_down),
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
    code, kind, lanes = Kernel(), _vector(size), POINT // size
    n, (source, out, factors) = code.numbers(MirrorNumbers), code.arrays(3)
    backwards = [(kind.lanes - 1 - lane) ^ 1 for lane in range(kind.lanes)]
    with code.loop(code.first, code.end) as item:
        start, goal = code.in_stack(item.index // n.pieces, source, out)
        first = 1 + item.index % n.pieces * n.piece
        with code.loop(first, (first + n.piece).at_most(n.half), lanes) as step:
            at = step.index.at_most(n.half - lanes) * size  # the last vector overlaps another
            z = start.offset(at).load(kind)
            m = _conjugate(
                start.offset((n.half - lanes + 1) * size - at).load(kind).shuffle(backwards)
            )
            goal.offset(at).store(z + m + _Factor.of(factors.offset(at).load(kind)).times(z - m))
        with code.only_if(first.equals(1)):  # the two real terms share one complex number
            real, other = Type(kind.element), (n.to_real > 0).select(n.half * size, size // 2)
            x, y = start.load(real), start.offset(other).load(real)
            pair = Type(kind.element, 2)

            def join() -> None:
                goal.store(x + y)
                goal.offset(size // 2).store(x - y)

            def split() -> None:
                for cell, value in (goal, x + y), (goal.offset(n.half * size), x - y):
                    cell.store(code.constant(pair, 0))
                    cell.store(value * 2)

            code.choose(n.to_real > 0, join, split)
    return compiled(code)
