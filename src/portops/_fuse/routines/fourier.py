"""Fourier transforms, planned one axis at a time.

If the signals are not finite the library starts afresh, so infinities spread as they do there.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from portops._core.dtypes import Array, Shape
from portops._core.plan import Run
from portops._core.shelter import imported
from portops._fuse.llvm.target import default_target
from portops._fuse.routines import butterflies
from portops._fuse.routines.butterflies import POINT, odd_pass, unrolled_pass, weighing_pass
from portops._fuse.routines.launching import Axis, stack_of, started
from portops._fuse.routines.vectors import copier
from portops._graph.graph import FLOATS

_COMPLEX = np.dtype(np.complex64), np.dtype(np.complex128)
_LARGEST_UNROLLED = 7
_LARGEST_RADIX = 224  # beyond, a convolution is quicker, and NumPy too accepts its larger errors
_LEAST_POINTS = 2**11  # for fewer, NumPy's call is as quick
_LONGEST = 2**12  # of signals that stay in the cache while they are transformed
_PIECE = 2**12  # terms of a real signal's spectrum in one item of work

#: Is given an array, and a flag to set if that is not finite. It returns the next array.
Step: TypeAlias = Callable[[Array, Array], Array]


def _radices(length: int) -> list[int]:
    """Return the factors for which there are passes. They may leave a larger one."""
    radices = []
    for radix in (4, 2, *range(3, _LARGEST_RADIX, 2)):
        while length % radix == 0:
            radices.append(radix)
            length //= radix
    return radices


def _squarest(length: int) -> int:
    """Return the largest factor of `length` that is not above its square root."""
    return next(x for x in range(math.isqrt(length), 0, -1) if length % x == 0)


def _fits(length: int) -> bool:
    return 1 < length <= _LONGEST * _squarest(length)


def _roots(powers: Array, length: int, inverse: bool) -> Array:
    """Return powers of a root of unity. Whole quarter turns are taken out first, and so exact."""
    quarters = (8 * powers + length) // (2 * length)
    roots = np.exp((4 * powers - quarters * length) / length * (0.5j * np.pi))
    roots *= np.array([1, 1j, -1, -1j])[quarters % 4]
    return roots if inverse else roots.conj()


class _Passes:
    """The passes of one transform, and the factors that they read."""

    def __init__(self, length: int, inverse: bool) -> None:
        self.listed: list[tuple[int, ...]] = []
        self.table, self.points = np.empty((0, 4)), length
        if math.prod(_radices(length)) == length:
            self._transform(inverse)
        else:
            self._convolve(length, inverse)

    def _add_factors(self, z: Array) -> int:
        offset = self.table.nbytes
        self.table = np.concat([self.table, np.stack([z.real, z.real, -z.imag, z.imag], 1)])
        return offset

    def _transform(self, inverse: bool) -> None:
        offset, span = self._add_factors(_roots(np.arange(self.points), self.points, inverse)), 1
        for radix in _radices(self.points):
            code = unrolled_pass(radix) if radix <= _LARGEST_UNROLLED else odd_pass()
            self.listed.append((code, offset, radix, self.points // (span * radix), span))
            span *= radix

    def _weigh(self, factors: Array, padded: int) -> None:
        self.listed.append((weighing_pass(), self._add_factors(factors), 1, len(factors), padded))

    def _convolve(self, length: int, inverse: bool) -> None:
        """Bluestein's algorithm makes any transform a convolution, whose length we can choose."""
        self.points = min(odd << (2 * length // odd).bit_length() for odd in (1, 3, 5, 9))
        chirp = _roots(np.arange(length) ** 2, 2 * length, inverse)
        response = np.zeros(self.points, np.clongdouble)
        response[:length] = response[-np.arange(length)] = chirp.conj()
        spectrum = imported("numpy.fft").fft(response, norm="forward").astype(complex)
        self._weigh(chirp, self.points)
        self._transform(False)
        self._weigh(spectrum, self.points)
        self._transform(True)
        self._weigh(chirp, length)


class _Plan:
    """A list of steps. `x` has the layout of what the last of them returns."""

    def __init__(self, x: Array, inverse: bool) -> None:
        self.x, self._inverse, self._is_own = x, inverse, False
        self._steps: list[Step] = []

    def view(self, function: Callable[[Array], Array]) -> None:
        self.x = function(self.x)
        self._steps.append(lambda x, failed: function(x))

    def _launch(self, out: Array, start: Callable[..., None], *tables: Array) -> None:
        in_place = self._is_own and self.x.flags.c_contiguous and self.x.shape == out.shape
        self.x, self._is_own, shape, dtype = out, True, out.shape, out.dtype
        empty = default_target().allocator(shape)

        def step(x: Array, failed: Array) -> Array:
            start(x, out := x if in_place else empty(shape, dtype), *tables, failed)
            return out

        self._steps.append(step)

    def _directly(self, axis: int, factors: Array) -> None:
        """`factors` is a number, or a matrix for the last two axes if `axis` is the first."""
        x, out, size = self.x, np.empty(self.x.shape, self.x.dtype), self.x.itemsize
        length, lanes = x.shape[axis], POINT // size
        others = [(*each[:axis], *each[axis + 1 :]) for each in (x.shape, x.strides, out.strides)]
        signals, *stack = stack_of(*others) or [Axis(1, (size, size))]
        if factors.ndim:
            factors = np.pad(factors, ((0, 0), (0, -signals.extent % lanes)))
            factors = factors.reshape(length, -1, POINT // 16).swapaxes(0, 1).copy()
        passes = _Passes(length, self._inverse)
        buffer = (passes.points + 5) * POINT  # so that the buffers use different sets of the cache
        numbers = butterflies.Numbers(
            *(copier(size), length, signals.extent, x.strides[axis], signals.strides[0]),
            *(out.strides[axis], signals.strides[1], factors.ndim, len(passes.listed), buffer),
        )
        items = math.prod(each.extent for each in stack) * -(-signals.extent // lanes)
        work = items, buffer * (len(passes.listed) + 2), 3 * buffer
        start = started(butterflies.transformer(size), numbers, stack, *work)
        self._launch(out, start, passes.table, np.array(passes.listed), factors)

    def transform(self, axis: int, scale: float) -> None:
        """Signals that are long or few become matrices, whose columns and rows are transformed."""
        shape, length = self.x.shape, self.x.shape[axis]
        too_few = 2 * self.x.nbytes <= length * POINT and length >= 256
        if (rows := _squarest(length)) == 1 or (length <= _LONGEST and not too_few):
            return self._directly(axis, np.array(scale))
        moved = np.moveaxis(self.x, axis, -1).shape
        self.view(lambda x: np.moveaxis(x, axis, -1).reshape(*moved[:-1], rows, -1))
        twiddles = _roots(np.outer(range(rows), range(length // rows)), length, self._inverse)
        self._directly(len(shape) - 1, twiddles)
        self.view(lambda x: x.mT)
        self._directly(len(shape) - 1, np.array(scale))
        return self.view(lambda x: np.moveaxis(x.reshape(moved), -1, axis))

    def mirror(self, half: int) -> None:
        """Convert along the last axis, as `butterflies.mirrorer` describes."""
        x, to_real = self.x, self._inverse
        out, pieces = np.empty((*x.shape[:-1], half + (not to_real)), x.dtype), -(-half // _PIECE)
        factors = _roots(np.arange(half), 2 * half, to_real) * (1j if to_real else -1j)
        numbers = butterflies.MirrorNumbers(half, to_real, _PIECE, pieces)
        stack = stack_of(x.shape[:-1], x.strides, out.strides)
        work = math.prod(x.shape[:-1]) * pieces, 4 * x.itemsize * min(half, _PIECE), 0
        start = started(butterflies.mirrorer(x.itemsize), numbers, stack, *work)
        self._launch(out, start, factors)

    def finished(self, library: Run) -> Run:
        steps = self._steps

        def run(signal: Array, *parameters: object) -> Array:
            x, failed = signal, np.zeros(1, np.int64)
            for step in steps:
                x = step(x, failed)
            return library(signal, *parameters) if failed[0] else x

        return run


def _scale(length: int, norm: str, inverse: bool) -> float:
    if norm == "ortho":
        return length**-0.5
    return 1 / length if inverse == (norm == "backward") else 1.0


def suits_complex(x: Array, axes: Shape, norm: str, inverse: bool) -> bool:
    all_fit = all(_fits(x.shape[axis]) for axis in axes)
    return x.dtype in _COMPLEX and x.size >= _LEAST_POINTS and all_fit


def plan_complex(library: Run, x: Array, axes: Shape, norm: str, inverse: bool) -> Run:
    plan = _Plan(x, inverse)
    for axis in sorted(axes, reverse=True):
        plan.transform(axis, _scale(x.shape[axis], norm, inverse))
    return plan.finished(library)


def _can_be_halved(x: Array, length: int) -> bool:
    return 2 * x.size >= _LEAST_POINTS and length % 2 == 0 and length > 16 and _fits(length // 2)


def _in_rows(x: Array, axis: int) -> Array:
    x = x.swapaxes(axis, -1)
    return x if x.strides[-1] == x.itemsize else np.ascontiguousarray(x)


def suits_from_real(x: Array, axis: int, norm: str) -> bool:
    return x.dtype in FLOATS and _can_be_halved(x, x.shape[axis])


def plan_from_real(library: Run, x: Array, axis: int, norm: str) -> Run:
    plan, length, dtype = _Plan(x, False), x.shape[axis], _COMPLEX[FLOATS.index(x.dtype)]
    plan.view(lambda x: _in_rows(x, axis).view(dtype))
    plan.transform(x.ndim - 1, _scale(length, norm, False) / 2)
    plan.mirror(length // 2)
    plan.view(lambda x: x.swapaxes(axis, -1))
    return plan.finished(library)


def suits_to_real(x: Array, length: int, axis: int, norm: str) -> bool:
    return x.dtype in _COMPLEX and _can_be_halved(x, length) and x.shape[axis] == length // 2 + 1


def plan_to_real(library: Run, x: Array, length: int, axis: int, norm: str) -> Run:
    plan, dtype = _Plan(x, True), x.real.dtype
    plan.view(lambda x: _in_rows(x, axis))
    plan.mirror(length // 2)
    plan.transform(x.ndim - 1, _scale(length, norm, True))
    plan.view(lambda x: x.view(dtype).swapaxes(axis, -1))
    return plan.finished(library)
