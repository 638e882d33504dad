"""Eigenvalues and singular values that agree within rounding.

The vectors of such values are arbitrary but for their span. A derivative that needs more than the
span cannot be recovered from them, and must be NaN rather than a quotient of rounding errors.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from portops._core import Array, Namespace, broadcast_shapes, elementwise
from portops._core.backend import Backend
from portops._core.operation import Operation
from portops._core.results import run_traced
from portops._core.signature import Values
from portops._core.trace import Box, Provenance, Trace
from portops._core.tracer import unwrap
from portops._graph.lowering import lowering
from portops._primitives.arrays.views import zero_padded
from portops._primitives.elementwise.arithmetic import add, multiply
from portops._primitives.linalg.matmul import matmul
from portops._primitives.linalg.matrices import on_diagonal
from portops._primitives.tools.formats import by_precision, float_format, is_complex
from portops._primitives.tools.provenance import before_moves, made_by, moved_alike

#: What `debug=True` adds when the derivative of a decomposition makes NaN.
ADVICE = (
    "If values repeat, their vectors have no derivative: for a function of a matrix, use "
    "portops.linalg.hermitian_function, expm, logm, sqrtm or polar"
)


def rounding(xp: Namespace, x: Array, size: int) -> float:
    """Return the relative error to allow for in decomposing a matrix of this `size`.

    float32 has few digits to spare, so it gets a smaller margin. Large matrices are decomposed in
    blocks, and their errors stop growing.
    """
    return float_format(xp, x)[0] * by_precision(xp, x, 1, 8) * (4 + 2 * math.sqrt(min(size, 256)))


def is_none(xp: Namespace, mask: Array) -> bool:
    """Tell whether a mask is known to be all false. Only a plain NumPy array is read."""
    return xp._on_host and not np.count_nonzero(mask)


def uncertainty(xp: Namespace, values: Array, *bases: Array) -> Array:
    """Return how far rounding may have moved each value, given its vectors as columns.

    That depends on the largest value, unless the vectors lie along axes, as in a diagonal matrix.
    """
    sizes = xp.abs(xp._stop_gradient(values))
    if 0 in sizes.shape:
        return sizes
    mixed = sum(xp.count_nonzero(basis, axis=-2) for basis in bases) > len(bases)
    scale = xp.where(mixed, xp.max(sizes, axis=-1, keepdims=True), sizes)
    return scale * rounding(xp, sizes, max(basis.shape[-2] for basis in bases))


def _larger(xp: Namespace, errors: Array) -> Array:
    """Return the larger of ``errors[i]`` and ``errors[j]`` at ``(i, j)``."""
    return xp.maximum(errors[..., None, :], errors[..., :, None])


def differences(xp: Namespace, values: Array) -> Array:
    """Return ``values[j] - values[i]`` at ``(i, j)``, to divide by: the diagonal is inf."""
    every = values[..., None, :] - values[..., :, None]
    return xp.where(on_diagonal(xp, values.shape[-1], values), xp.inf, every)


def unless_noise(xp: Namespace, divisors: Array, errors: Array) -> Array:
    """Put NaN for each sum or difference of two values that is within their `errors`."""
    return xp.where(xp.abs(divisors) <= _larger(xp, errors), xp.nan, divisors)


def gaps(xp: Namespace, values: Array, *bases: Array) -> Array:
    """Return the `differences` of values, with NaN where rounding could have made one."""
    plain = differences(xp, values)
    if xp._on_host and values.size:  # checking the whole stack at once is cheaper
        widest = np.abs(values).max() * rounding(xp, values, max(x.shape[-2] for x in bases))
        if np.abs(plain).min() > widest:
            return plain
    return unless_noise(xp, plain, uncertainty(xp, values, *bases))


def nan_where(xp: Namespace, mask: Array, x: Array) -> Array:
    """Return `x` with NaN where `mask` holds, except that zero wins."""
    if is_none(xp, mask):
        return x
    return xp.chain(x, xp.where(mask, xp.nan, xp.ones_like(mask, dtype=x.dtype)))


def _arbitrary(xp: Namespace, values: Array, zero_counts: bool) -> Array:
    """Tell which values are exactly equal to another, or are zero if that counts."""
    repeated = xp.any(differences(xp, xp._stop_gradient(values)) == 0, axis=-1)
    return repeated | (values == 0) if zero_counts else repeated


def with_vectors(xp: Namespace, result: Array, g: Array, values: Array, divisors: Array) -> Array:
    """Finish the VJP of a function that uses vectors, and gives the values the cotangent `g`.

    If it weighs equal values differently it depends on the choice of their vectors, even where
    the vectors' own cotangent is zero, as it is for a matrix logarithm at the identity.
    """
    lost = xp.isnan(g)
    if not is_none(xp, xp.isnan(divisors)):
        spread = xp.abs(g[..., None, :] - g[..., :, None])
        unequal = spread > _larger(xp, xp.abs(g)) * math.sqrt(float_format(xp, g)[0])
        lost = lost | xp.any(unequal & (differences(xp, values) == 0), axis=-1)
    return _spoiled(xp, result, lost)


def _spoiled(xp: Namespace, result: Array, lost: Array) -> Array:
    """Make a matrix all NaN if a value is `lost`: the zeros in arbitrary vectors must not win."""
    if is_none(xp, lost):
        return result
    return xp.where(xp.any(lost, axis=-1)[..., None, None], xp.nan, result)


def splitting(xp: Namespace, tangent: Array, values: Array, turned: Callable[[], Array]) -> Array:
    """Return the values' `tangent`, which is not exactly zero where the step splits equal ones.

    ``turned()`` is the step in the basis of the vectors. Its diagonal alone may be zero, and would
    then win over the vectors' NaN. What is added is far below rounding, and adds up to zero.
    """
    tied = differences(xp, values) == 0
    if is_none(xp, tied):
        return tangent
    coupling = xp.where(tied, turned(), 0)
    # Unequal weights keep the parts of a step from cancelling.
    coupling = xp.triu(coupling + 0.7 * xp.matrix_transpose(coupling))
    if is_complex(xp, coupling):
        coupling = xp.real(coupling) + 0.6 * xp.imag(coupling)
    apart = xp.sum(coupling, axis=-1) - xp.sum(coupling, axis=-2)
    return tangent + apart * float_format(xp, tangent)[0] ** 2


@elementwise(accepts="any", discrete=("mask",), primitive=True, widen=False, fusible=False)
def _without_slope(xp: Namespace, x: Array, mask: Array, /) -> Array:
    """Return `x`, with the slope NaN where `mask` holds."""
    shape = broadcast_shapes(tuple(x.shape), tuple(mask.shape))
    return x if x.shape == shape else xp.broadcast_to(x, shape)


_without_slope.shares_memory, _without_slope.nan_advice = True, ADVICE
_without_slope.defsymmetric("x")(lambda t, xp, mask: nan_where(xp, mask, t))
lowering(_without_slope, computes=False)(lambda g, x, out: g.broadcast(x, out.shape))


def _lost_slope(xp: Namespace, factor: Array, arbitrary: Array) -> Array:
    """Return zeros to add to the product of `factor` with vectors, of which some are `arbitrary`.

    Those have the slope NaN. A zero in `factor` would win over it, which is right only if it stays
    zero nearby. So there the slope of these zeros is NaN, unless that of `factor` is zero too.
    """
    lost = arbitrary & (factor == 0)
    return xp.where(lost, xp._without_slope(factor, lost), 0)


def without_vectors(
    xp: Namespace, result: Array, g: Array, values: Array, *, zero_counts: bool = False
) -> Array:
    """Finish the VJP of a function of the values alone, in which `g` is a factor of the vectors."""
    result = _spoiled(xp, result, xp.isnan(g))
    if not isinstance(unwrap(g), Box):  # `g` has no derivative
        return result
    lost = _lost_slope(xp, g, _arbitrary(xp, values, zero_counts))
    return result + xp.sum(lost, axis=-1)[..., None, None]


def remember_vectors(op: Operation, out: Any, values: Values) -> None:
    """Note on the traced vectors of `eigh`, `eig` or `svd` the values that they belong to.

    This is their `Operation.remember`. It lets `_guarded` tell which vectors are arbitrary.
    """
    is_svd = len(out) == 3
    spectrum = plain = out[1] if is_svd else out[0]
    if not (isinstance(spectrum, Box) and spectrum.trace.differentiates):
        return
    if spectrum.backend.on_host and spectrum.is_known():
        while isinstance(plain, Box):
            plain = plain.value
        if plain is not None:
            ordered = np.sort(plain)
            if not (ordered[..., 1:] == ordered[..., :-1]).any() and (not is_svd or plain.all()):
                return
    # The vectors of a zero singular value are arbitrary too, unless the matrix is real and square.
    x = values[0]
    is_plain = x.shape[-2] == x.shape[-1] and x.dtype == spectrum.dtype
    zero_counts = is_svd and not is_plain
    for vectors, axis in [(out[0], -1), (out[2], -2)] if is_svd else [(out[1], -1)]:
        if isinstance(vectors, Box):
            vectors.provenance = Provenance(op, (spectrum.value, axis, zero_counts))


def _marks(shape: Any, xp: Namespace, spectrum: Array, axis: int, zero_counts: bool) -> Array:
    """Return an array of the vectors' `shape` that is 1 in those that are arbitrary, else 0."""
    marks = xp.astype(_arbitrary(xp, spectrum, zero_counts), xp.float32)
    marks = zero_padded(xp, marks, (*marks.shape[:-1], shape[axis]))
    return xp.broadcast_to(marks[..., None, :] if axis == -1 else marks[..., None], shape)


def _in_product(at: int, xp: Namespace, factor: Array, marks: Array) -> Array:
    """Count each zero in `factor` that multiplies an element of an arbitrary vector."""
    return _lost_slope(xp, factor, marks != 0)


def _in_matmul(at: int, xp: Namespace, factor: Array, marks: Array) -> Array:
    """Count each row or column of `factor` that is all zero and multiplies one whole vector."""
    if min(factor.ndim, marks.ndim) < 2:
        return None
    own, other = (-2, -1) if at == 0 else (-1, -2)
    arbitrary = xp.matrix_transpose(xp.all(marks != 0, axis=own, keepdims=True))
    lost = _lost_slope(xp, factor, arbitrary & xp.all(factor == 0, axis=other, keepdims=True))
    return xp.sum(lost, axis=(-2, -1), keepdims=True)


def _guarded(op: Operation, zeros: Any, trace: Trace, backend: Backend, values: Values) -> Any:
    """Add `_lost_slope` to a product of vectors with something else that is differentiated."""
    found = [getattr(made_by(x), "remember", None) is remember_vectors for x in values]
    if sum(found) != 1 or not all(map(trace.owns, values)):
        return None
    at = found.index(True)
    vectors, moves = before_moves(values[at])
    assert vectors.provenance is not None
    marks = run_traced(backend, partial(_marks, tuple(vectors.shape)), vectors.provenance.values)
    marks = moved_alike(backend, marks, moves)
    if (lost := run_traced(backend, partial(zeros, at), (values[1 - at], marks))) is None:
        return None
    return add.apply(backend, (trace.process(op, backend, values), lost))


multiply.rewrites += (partial(_guarded, multiply, _in_product),)
matmul.rewrites += (partial(_guarded, matmul, _in_matmul),)
