"""Sums of products: `dot`, `einsum`, `cross`, `convolve` and the like."""

from __future__ import annotations

import operator
import string
from collections.abc import Callable
from typing import Any

import numpy as np

import portops as po
from portops._core import Array, normalize_axis
from portops._numpy.adapter import Layout, Leeway, Out, Raw, adapter, array_adapter
from portops._numpy.arrays import (
    as_array,
    cast,
    dtype_of,
    flat,
    ints,
    kind,
    perhaps_view,
    promoted,
)
from portops._numpy.indexing import diagonal
from portops._numpy.reductions import sum as total
from portops._numpy.shapes import with_ndim

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def contracted(function: Callable[..., Array], *arrays: Array) -> Array:
    """Sum products in the dtype that the arrays promote to. Booleans give whether any is true."""
    arrays = tuple(promoted(*arrays))
    if kind(arrays[0]) == "bool":
        return function(*[cast(each, int) for each in arrays]) != 0
    return function(*arrays)


@array_adapter
def tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    pairs: Any = tuple(map(ints, axes)) if np.iterable(axes) else axes
    return contracted(lambda a, b: po.tensordot(a, b, axes=pairs), a, b).copy()


@adapter
def dot(a: Array, b: Array, out: Out = None) -> Array:
    if not (a.ndim and b.ndim):
        return a * b
    return contracted(po.matmul, a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@adapter
def vdot(a: Array, b: Array, /) -> Array:
    return dot(flat(po.conj(a) if kind(a) == "complex" else a), flat(b))


@adapter
def inner(a: Array, b: Array, /) -> Array:
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@adapter
def outer(a: Array, b: Array, out: Out = None) -> Array:
    return flat(a)[:, None] * flat(b)


@adapter
def kron(a: Array, b: Array) -> Array:
    a, b = with_ndim(a, b.ndim), with_ndim(b, a.ndim)
    whole = slice(None)
    blocks = a[(whole, None) * a.ndim] * b[(None, whole) * b.ndim]
    return po.reshape(blocks, tuple(map(operator.mul, a.shape, b.shape))).copy()


def _spelt(labels: Any) -> str:
    """Turn a list of `einsum`'s integer labels into letters."""
    return "".join(
        "..." if x is Ellipsis else _LETTERS[range(len(_LETTERS)).index(x)] for x in labels
    )


@adapter
def einsum(
    *operands: Raw,
    out: Out = None,
    dtype: Any = None,
    order: Layout = "K",
    casting: str = "safe",
    optimize: Leeway = False,
) -> Array:
    if isinstance(operands[0], str):
        subscripts, given = operands[0], operands[1:]
    else:  # each array is followed by its labels, and the result's may come last
        subscripts, given = ",".join(map(_spelt, operands[1::2])), operands[:-1:2]
        subscripts += f"->{_spelt(operands[-1])}" if len(operands) % 2 else ""
    arrays = promoted(*map(as_array, given), dtype=dtype, casting=casting)
    result = contracted(lambda *arrays: po.einsum(subscripts, *arrays), *arrays)
    inputs, arrow, output = subscripts.partition("->")
    letters = [each for each in inputs if each.isalpha()]
    sums = set(letters) - set(output) if arrow else len(set(letters)) < len(letters)
    # Of one array, with nothing summed, NumPy gives a view.
    return perhaps_view(result, arrays[0]) if len(arrays) == 1 and not sums else result


@adapter
def cross(
    a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    a, b = promoted(po.moveaxis(a, axisa, -1), po.moveaxis(b, axisb, -1))
    lengths = {a.shape[-1], b.shape[-1]}
    if not lengths <= {2, 3}:
        raise ValueError(f"the vectors must have 2 or 3 elements, got {sorted(lengths)}")
    if lengths == {3}:
        product = po.linalg.cross(a, b)
    else:  # terms are left out, since a third element of 0 would make NaN of an infinity
        last = a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
        if lengths == {2}:
            return last
        if a.shape[-1] == 2:
            product = po.stack([a[..., 1] * b[..., 2], -a[..., 0] * b[..., 2], last], axis=-1)
        else:
            product = po.stack([-a[..., 2] * b[..., 1], a[..., 2] * b[..., 0], last], axis=-1)
    return po.moveaxis(product, -1, normalize_axis(axisc, product.ndim, "axisc")).copy()


@adapter
def trace(
    a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Out = None
) -> Array:
    return total(diagonal(a, offset, axis1, axis2), -1, dtype)


def _sliding_products(x: Array, w: Array, mode: Any, *, leans_left: bool = False) -> Array:
    """Return the products of `w` with the runs of `x` that `mode` asks for. `w` is no longer."""
    spare = len(w) - 1
    before = {"valid": 0, "same": (spare + (not leans_left)) // 2, "full": spare}.get(mode)
    if before is None:
        raise ValueError(f"mode must be 'valid', 'same' or 'full', got {mode!r}")
    padding = [(before, spare - before if mode == "same" else before)]
    return contracted(lambda x, w: po.conv(x[None], w[None, None], padding=padding)[0], x, w)


def _vectors(a: Array, v: Array) -> tuple[Array, Array]:
    a, v = with_ndim(a, 1), with_ndim(v, 1)
    if a.ndim > 1 or v.ndim > 1 or not (a.size and v.size):
        raise ValueError(f"expected two vectors that are not empty, got {a.shape} and {v.shape}")
    return a, v


@adapter
def convolve(a: Array, v: Array, mode: Any = "full") -> Array:
    longer, shorter = sorted(_vectors(a, v), key=len, reverse=True)
    return _sliding_products(longer, po.flip(shorter), mode)


@adapter
def correlate(a: Array, v: Array, mode: Any = "valid") -> Array:
    a, v = _vectors(a, v)
    v = po.conj(v) if dtype_of(v).kind == "c" else v
    if len(a) >= len(v):
        return _sliding_products(a, v, mode)
    return _sliding_products(po.flip(v), po.flip(a), mode, leans_left=True)
