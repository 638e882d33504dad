"""The square of a magnitude is smooth, though the magnitude has a kink at 0.

Step by step its Hessian there would be 0. So `abs`, `hypot`, the 2-norm and `std` remember their
arguments, and a square of their result takes its derivatives from those. A multiple of one, as in
``(norm(x) / scale) ** 2``, remembers it in turn. `tools/provenance.py` has the mechanism.
"""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from portops._core import Array, Namespace, Shape, elementwise, op
from portops._core.backend import Backend
from portops._core.operation import Operation
from portops._core.results import run_traced
from portops._core.shapes import reduced_shape
from portops._core.signature import Values
from portops._core.trace import Box, Provenance, Trace
from portops._primitives.elementwise.arithmetic import divide, multiply, square
from portops._primitives.elementwise.polar import hypot
from portops._primitives.elementwise.powers import pow
from portops._primitives.elementwise.signs import abs
from portops._primitives.linalg.matmul import conjugate
from portops._primitives.reductions.norms import _norm
from portops._primitives.reductions.statistics import std, var
from portops._primitives.tools.provenance import before_moves, made_by, moved_alike


def _plain_square(xp: Namespace, size: Array) -> Array:
    return xp.square(xp._stop_gradient(size))  # or this square would be rewritten too


@elementwise(widen=False)
def _squared_abs(xp: Namespace, size: Array, x: Array, /) -> Array:
    """Return the square of `size`, which is ``abs(x)``."""
    return _plain_square(xp, size)


_squared_abs.defconstant("size")
_squared_abs.defpartials(x=lambda xp, x: conjugate(xp, x + x))


@elementwise(widen=False)
def _squared_hypot(xp: Namespace, size: Array, x1: Array, x2: Array, /) -> Array:
    """Return the square of `size`, which is ``hypot(x1, x2)``."""
    return _plain_square(xp, size)


_squared_hypot.defconstant("size")
_squared_hypot.defpartials(x1=lambda x1: 2 * x1, x2=lambda x2: 2 * x2)


@op
def _squared_norm(xp: Namespace, size: Array, x: Array, axis: Shape, /) -> Array:
    """Return the square of `size`, which is the 2-norm of a real `x` over `axis`."""
    return _plain_square(xp, size)


_squared_norm.defconstant("size")


@_squared_norm.defvjp("x")
def _(g: Array, xp: Namespace, x: Array, axis: Shape) -> Array:
    return xp.chain(xp.reshape(2 * g, reduced_shape(tuple(x.shape), axis, True)), x)


@_squared_norm.defjvp("x")
def _(t: Array, xp: Namespace, x: Array, axis: Shape, size_shape: Shape) -> Array:
    return xp.reshape(2 * xp.sum(xp.chain(t, x), axis=axis), size_shape)


def _remember(magnitude: Operation, out: Any, values: Values) -> None:
    """Note on the traced result of a magnitude which op made it, and from what."""
    is_traced_float = isinstance(out, Box) and out.backend.dtypes[out.dtype].inexact
    if is_traced_float and (magnitude is not _norm or _has_order_two(values)):
        out.provenance = Provenance(magnitude, values)


def _has_order_two(values: Values) -> bool:
    return _is_two(values[_norm.parameters.names.index("ord")])


def _is_two(number: Any) -> bool:
    if isinstance(number, Box):  # of these, only an argument of `fuse` that is a float is known
        is_known = number._weak and number.value is not None
        return is_known and number.trace.observe(operator.eq, number, 2)  # type: ignore[attr-defined]
    return type(number) in (int, float) and number == 2


_MAGNITUDES = (abs, hypot, _norm, std)
_SCALINGS = (multiply, divide)
# Remembering keeps every factor in memory, so it stops after this many.
_MOST_FACTORS = 3


def _smooth_square(backend: Backend, size: Box) -> Any:
    """Return the square of a magnitude."""
    whole, moves = before_moves(size)
    assert whole.provenance is not None
    magnitude, values = whole.provenance
    if magnitude is abs:  # only the elements that were picked need squaring
        return _squared_abs.apply(backend, (size, moved_alike(backend, values[0], moves)))
    if magnitude is hypot:
        squared = _squared_hypot.apply(backend, (whole, *values))
    elif magnitude is _norm:
        squared = _squared_norm.apply(backend, (whole, *values[:2]))
    else:
        squared = var.apply(backend, values)
    return moved_alike(backend, squared, moves)


def _factored(value: Any) -> tuple[Box | None, list[Provenance]]:
    """Return the magnitude of which `value` is a multiple, if any, and the steps that scaled it."""
    steps: list[Provenance] = []
    while isinstance(value, Box) and value.provenance and value.provenance.op in _SCALINGS:
        steps.insert(0, value.provenance)
        value = value.provenance.values[0]
    return value if made_by(value) in _MAGNITUDES else None, steps


def _scaled(op: Operation, trace: Trace, backend: Backend, values: Values) -> Any:
    """Apply a product or a quotient, and note on the result if it is a multiple of a magnitude."""
    for size, factor in (values, values[::-1]) if op is multiply else (values,):
        magnitude, steps = _factored(size)
        is_claimed = made_by(factor) not in (None, *_MAGNITUDES, *_SCALINGS)  # by another rewrite
        if magnitude and trace.owns(size) and len(steps) < _MOST_FACTORS and not is_claimed:
            out = trace.process(op, backend, values)
            out.provenance = Provenance(op, (size, factor))
            return out
    return None


def _at_zero(xp: Namespace, size: Array, smooth: Array, plain: Array) -> Array:
    return xp.where(size == 0, smooth, plain)


def _times_square(
    op: Operation, trace: Trace, values: Values, size: Box, steps: list[Provenance]
) -> Any:
    """Return ``op(*values)``, which is the square of `size` after these steps."""
    backend = size.backend
    smooth = _smooth_square(backend, size)
    if not steps:
        return smooth
    # The square may overflow where its multiple does not, so it serves only where it is needed.
    both = moved_alike(backend, smooth, steps), trace.process(op, backend, values)
    return run_traced(backend, _at_zero, (size, *both))


def _of_square(op: Operation, trace: Trace, backend: Backend, values: Values) -> Any:
    """Rewrite the square of a magnitude or of its multiple. For anything else, return None."""
    whole, moves = before_moves(values[0])
    if moves and made_by(whole) in _SCALINGS:
        return moved_alike(backend, square.apply(backend, (whole,)), moves)
    size, steps = _factored(values[0])
    return size and _times_square(op, trace, values, size, steps * 2)


def _are_same(x: Any, y: Any) -> bool:
    """Tell whether two values are one, or are remembered to come from calls that were alike."""
    if x is y or type(x) is not type(y):
        return x is y
    if isinstance(x, Box) and x.provenance and y.provenance:
        (op, these), (other, those) = x.provenance, y.provenance
        return op is other and len(these) == len(those) and all(map(_are_same, these, those))
    return type(x) in (int, float, tuple) and bool(x == y)


def _of_product(trace: Trace, backend: Backend, values: Values) -> Any:
    """Rewrite the product of two multiples of one magnitude, as in ``abs(x) * abs(x)``."""
    (first, these), (second, those) = map(_factored, values)
    if first and second and _are_same(first, second):
        return _times_square(multiply, trace, values, first, these + those)
    return None


def _of_power(trace: Trace, backend: Backend, values: Values) -> Any:
    """Rewrite ``magnitude ** 2``."""
    base, exponent = values
    if made_by(base) not in (*_MAGNITUDES, *_SCALINGS):
        return None
    # NumPy's scalars come as arrays. One that a stage holds may change before it is used.
    is_scalar = type(exponent) is np.ndarray and not exponent.shape and trace.stage is None
    if is_scalar and np.result_type(base.dtype, exponent) == base.dtype:
        exponent = exponent.item()
    return _of_square(pow, trace, backend, values) if _is_two(exponent) else None


for _magnitude in _MAGNITUDES:
    _magnitude.remember = _remember
square.rewrites += (partial(_of_square, square),)
multiply.rewrites += (_of_product, partial(_scaled, multiply))
divide.rewrites += (partial(_scaled, divide),)
pow.rewrites += (_of_power,)
