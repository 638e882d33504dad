"""Products and transposes: of matrices, vectors and tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from portops._core import (
    Array,
    Namespace,
    Shape,
    broadcast_shapes,
    exported,
    normalize_axes,
    normalize_axis,
    op,
)
from portops._core.aliasing import permuted
from portops._core.array_op import ArrayOp
from portops._core.builtin import builtin, link
from portops._core.define import Forward
from portops._core.derivatives import unbroadcast
from portops._core.dtypes import Spec
from portops._core.op import Op, P, R
from portops._core.plan import Plan
from portops._core.shelter import imported
from portops._core.signature import Values
from portops._core.sparse import is_sparse
from portops._graph.graph import Graph, Node
from portops._graph.lowering import NoKernelError, lowering, require_program
from portops._graph.matrices import is_thin, sum_of_terms
from portops._primitives.arrays.views import with_shape
from portops._primitives.linalg.long_products import block_length, in_blocks
from portops._primitives.tools.formats import is_complex


def conjugate(xp: Namespace, x: Array) -> Array:
    """Return the complex conjugate, without copying a real array."""
    return xp.conj(x) if is_complex(xp, x) else x


def transposed(xp: Namespace, x: Array) -> Array:
    """Swap the last two axes."""
    return xp.permute_dims(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def regroup(xp: Namespace, x: Array, *groups: Sequence[int]) -> Array:
    """Return `x` with one axis for each group of its axes."""
    order = tuple(axis for group in groups for axis in group)
    shape = tuple(math.prod(x.shape[axis] for axis in group) for group in groups)
    return with_shape(xp, x if order == tuple(range(x.ndim)) else xp.permute_dims(x, order), shape)


def with_rank(xp: Namespace, x: Array, ndim: int, *, after: int = 0) -> Array:
    """Give `x` `ndim` axes, by putting ones after the first `after`."""
    return with_shape(xp, x, (*x.shape[:after], *[1] * (ndim - x.ndim), *x.shape[after:]))


def check_matrices(x_shape: Shape) -> None:
    """Raise unless this is the shape of a matrix or of a stack of them."""
    if len(x_shape) < 2:
        raise ValueError(f"expected a matrix or a stack of matrices, got shape {x_shape}")


@op(composite=True, view=True)
def matrix_transpose(xp: Namespace, x: Array, /) -> Array:
    """Return `x` with its last two axes swapped.

    Parameters
    ----------
    x
        Matrices of shape ``(..., m, n)``. The result is a view, and is not conjugated.

    Examples
    --------
    >>> po.matrix_transpose(np.ones((5, 2, 3))).shape
    (5, 3, 2)
    """
    return transposed(xp, x)


matrix_transpose.defcheck(check_matrices)
link(matrix_transpose)(lambda base, view: permuted((*range(base.ndim - 2), -1, -2)))


class _Product(ArrayOp[P, R]):
    """A matrix product. The types in a call's key tell if an operand is a sparse matrix."""

    def plan_call(self, given: Values) -> Plan:
        if any(map(is_sparse, given)):
            return Plan(partial(_with_sparse, zero_wins=self is chain_matmul))
        return super().plan_call(given)


def _product_op(forward: Forward[P, R]) -> ArrayOp[P, R]:
    return builtin(_Product(forward, primitive=True, fusible=False))


def _with_sparse(x1: Any, x2: Any, *, zero_wins: bool = False) -> Array:
    products = imported("portops._primitives.linalg.sparse_products")
    return products.sparse_product(x1, x2, zero_wins=zero_wins)


@_product_op
def matmul(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return the matrix product, broadcast over all axes but the last two.

    A 1-d `x1` is a row and a 1-d `x2` is a column. In its derivatives zero wins over inf and
    NaN: term by term on NumPy and in CuPy's kernels, and elsewhere where a whole row or column
    is zero, as it is when an example is masked out. On the CPU, long float32 sums are added in
    blocks, so that their error does not grow with their length.

    Parameters
    ----------
    x1, x2
        Arrays of shapes ``(..., n, k)`` and ``(..., k, m)``, or vectors of length `k`. One of
        them may be a sparse matrix or array in any format: SciPy's beside a NumPy array, or
        CuPy's beside a CuPy array. Only its stored entries are multiplied, and the result is
        dense. It is a constant; `sparse_matmul` is differentiable in the entries too.

    Examples
    --------
    >>> po.matmul(np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([1.0, -1.0]))
    array([-1., -1.])
    >>> from scipy.sparse import diags
    >>> differences = diags([-1.0, 1.0], [0, 1], shape=(2, 3))
    >>> po.grad(lambda x: po.sum(po.matmul(differences, x)))(np.zeros(3))
    array([-1.,  0.,  1.])
    """
    # Another op's forward comes straight here, with no plan.
    if type(x1) is not type(x2) and (is_sparse(x1) or is_sparse(x2)):
        return _with_sparse(x1, x2)
    # A GPU's library shares a long sum among many threads, each with its own total.
    if xp._backend.target != "cuda" and (length := block_length(xp, x1, x2)):
        return _long_product(xp, x1, x2, length)
    return xp.native.matmul(x1, x2)


def _long_product(xp: Namespace, x1: Array, x2: Array, length: int) -> Array:
    total = in_blocks(xp, *as_matrices(xp, x1, x2), length)
    return with_shape(xp, total, product_shape(x1.shape, x2.shape))


@matmul.implement("numpy")
def _numpy_matmul(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    if type(x1) is not type(x2) and (is_sparse(x1) or is_sparse(x2)):
        return _with_sparse(x1, x2)
    if x1.size < 1024 and x2.size < 1024:
        return x1 @ x2
    x1, x2 = _for_blas(x1), _for_blas(x2)
    if length := block_length(xp, x1, x2):
        return _long_product(xp, x1, x2, length)
    if x1.ndim > 2 and x2.ndim <= 2 and x1.size and x1.flags.c_contiguous:
        rows = x1.reshape(-1, x1.shape[-1])  # one large product is quicker than many small ones
        return (rows @ x2).reshape(x1.shape[:-1] + x2.shape[1:])
    return x1 @ x2


def _for_blas(x: Array) -> Array:
    """Copy an array that BLAS cannot read: NumPy's own loop is many times slower."""
    strides = x.strides[-2:]
    return x if min(strides) > 0 and x.itemsize in strides else np.ascontiguousarray(x)


@_product_op
def chain_matmul(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    """Return ``x1 @ x2`` for use in rules: zero wins over inf and NaN, as in `chain`.

    It does so term by term on NumPy and in CuPy's kernels, and elsewhere for a whole column of
    `x1` or row of `x2`.

    Parameters
    ----------
    x1, x2
        As in `matmul`.

    Examples
    --------
    >>> po.chain_matmul(np.array([[0.0, 2.0]]), np.array([[np.inf], [3.0]]))
    array([[6.]])
    """
    shape = product_shape(x1.shape, x2.shape)
    a, b = as_matrices(xp, x1, x2)
    in_a, in_b = xp.any(a != 0, axis=-2, keepdims=True), xp.any(b != 0, axis=-1, keepdims=True)
    a = xp.where(_shared_by(xp, transposed(xp, in_b), a), a, 0)
    b = xp.where(_shared_by(xp, transposed(xp, in_a), b), b, 0)
    return with_shape(xp, xp.matmul(a, b), shape)


def _shared_by(xp: Namespace, mask: Array, x: Array) -> Array:
    """Merge the masks of all the products in a stack that use the same matrix of `x`."""
    extra = max(mask.ndim - x.ndim, 0)
    axes = tuple(at for at in range(-mask.ndim, -2) if at < -x.ndim or x.shape[at] == 1)
    mask = xp.any(mask, axis=axes, keepdims=True) if axes else mask
    return with_shape(xp, mask, tuple(mask.shape[extra:]))


@chain_matmul.implement("numpy")
def _(xp: Namespace, x1: Array, x2: Array, /) -> Array:
    product = _numpy_matmul(xp, x1, x2)
    if not np.count_nonzero(np.isnan(product)):
        return product

    def meets(left: Array, right: Array) -> Array:
        return left.astype(np.float32) @ right.astype(np.float32) > 0

    finite1, finite2 = np.isfinite(x1), np.isfinite(x2)
    clean = _numpy_matmul(xp, np.where(finite1, x1, 0), np.where(finite2, x2, 0))
    if product.dtype.kind == "c":
        return np.where(meets(~finite1, x2 != 0) | meets(x1 != 0, ~finite2), product, clean)
    for sign in (1, -1):  # a NaN counts as both infinities
        for a, b in ((x1, sign * x2), (-x1, -sign * x2)):
            infinite = meets(~(a < np.inf), ~(b <= 0)) | meets(~(a <= 0), ~(b < np.inf))
            clean = np.where(infinite, clean + sign * np.inf, clean)
    return clean


def product_shape(x1_shape: Shape, x2_shape: Shape) -> Shape:
    """Return the shape of a `matmul`, or raise."""
    if not x1_shape or not x2_shape:
        raise ValueError("each operand needs at least one dimension; multiply scalars with *")
    inner = x2_shape[-min(len(x2_shape), 2)]
    if x1_shape[-1] != inner:
        raise ValueError(f"the inner dimensions differ: {x1_shape[-1]} and {inner}")
    stack = broadcast_shapes(tuple(x1_shape[:-2]), tuple(x2_shape[:-2]))
    return (*stack, *x1_shape[-2:-1], *x2_shape[1:][-1:])


def _matrix_shapes(x1_shape: Shape, x2_shape: Shape) -> tuple[Shape, Shape]:
    return (
        tuple(x1_shape) if len(x1_shape) > 1 else (1, *x1_shape),
        tuple(x2_shape) if len(x2_shape) > 1 else (*x2_shape, 1),
    )


def as_matrices(xp: Namespace, x1: Array, x2: Array) -> tuple[Array, Array]:
    """Return the operands of a `matmul`, with a vector as a row or as a column."""
    first, second = _matrix_shapes(x1.shape, x2.shape)
    return with_shape(xp, x1, first), with_shape(xp, x2, second)


def product_summed_to(xp: Namespace, a: Array, b: Array, shape: Shape) -> Array:
    """Return ``a @ b`` summed to `shape`, in one product that also runs over the summed axes."""
    ndim = max(a.ndim, b.ndim)
    if ndim == 2:
        return xp.chain_matmul(a, b)
    a, b = with_rank(xp, a, ndim), with_rank(xp, b, ndim)
    padded = (*[1] * (ndim - len(shape)), *shape)
    summed = [axis for axis in range(ndim - 2) if padded[axis] == 1]
    kept = [[axis] for axis in range(ndim - 2) if padded[axis] != 1]
    a = regroup(xp, a, *kept, [ndim - 2], [*summed, ndim - 1])
    b = regroup(xp, b, *kept, [*summed, ndim - 2], [ndim - 1])
    return with_shape(xp, xp.chain_matmul(a, b), shape)


def _cotangent_as_matrices(xp: Namespace, g: Array, first: Shape, second: Shape) -> Array:
    return with_shape(xp, g, (*broadcast_shapes(first[:-2], second[:-2]), first[-2], second[-1]))


def _pull_first(g: Array, xp: Namespace, x1_shape: Shape, x2: Array) -> Array:
    if x2.ndim == 1:
        return xp.chain(xp.reshape(g, (*g.shape, 1)) if g.ndim else g, x2)
    if x2.ndim == 2:
        return xp.chain_matmul(g, transposed(xp, x2))
    first, second = _matrix_shapes(x1_shape, x2.shape)
    g = _cotangent_as_matrices(xp, g, first, second)
    # One product over a stack that shares `x1` must first copy both its factors. On a GPU, a
    # product for each matrix is as quick, and so is better if it writes less.
    (rows, inner), columns = first[-2:], second[-1]
    if xp._backend.target == "cuda" and rows * inner <= columns * (rows + inner):
        result = unbroadcast(xp, xp.chain_matmul(g, transposed(xp, x2)), first)
    else:
        result = product_summed_to(xp, g, transposed(xp, x2), first)
    return with_shape(xp, result, x1_shape)


def _pull_second(g: Array, xp: Namespace, x1: Array, x2_shape: Shape) -> Array:
    if x1.ndim == 2 and len(x2_shape) <= 2:
        return xp.chain_matmul(transposed(xp, x1), g)
    first, second = _matrix_shapes(x1.shape, x2_shape)
    a, g = transposed(xp, with_shape(xp, x1, first)), _cotangent_as_matrices(xp, g, first, second)
    result = xp.chain(a, g) if x1.ndim == 1 else product_summed_to(xp, a, g, second)
    return with_shape(xp, result, x2_shape)


def _batch_product(product: Op[..., Any], size: int, xp: Namespace, x1: Array, x2: Array) -> Array:
    shape = (size, *product_shape(x1.shape[1:], x2.shape[1:]))
    if x2.shape[0] == 1 and x2.ndim <= 3:  # shared, so the batch is only more rows
        return product(x1, xp.reshape(x2, x2.shape[1:]))
    if x1.shape[0] == 1 and x1.ndim <= 3 and x2.ndim == 2:
        shared = xp.reshape(x1, x1.shape[1:])
        return product(x2, transposed(xp, shared) if shared.ndim == 2 else shared)
    first, second = _matrix_shapes(x1.shape[1:], x2.shape[1:])
    ndim = 1 + max(len(first), len(second))
    a = with_rank(xp, with_shape(xp, x1, (x1.shape[0], *first)), ndim, after=1)
    b = with_rank(xp, with_shape(xp, x2, (x2.shape[0], *second)), ndim, after=1)
    return with_shape(xp, product(a, b), shape)


def _in_kernel(multiply: str, g: Graph, x1: Node, x2: Node, out: Spec) -> Node:
    require_program(g)
    parts = [np.empty(0, x.dtype).real for x in (x1, x2)]
    if not (all(g.holds(x.dtype) for x in parts) and x1.size and x2.size) or out.dtype == bool:
        raise NoKernelError("kernels cannot hold its arrays")
    if not is_thin(x1, x2, out):
        raise NoKernelError("the matrices are too wide")
    return sum_of_terms(g, multiply, x1, x2, out)


for _product, _term in ((matmul, "multiply"), (chain_matmul, "chain")):
    lowering(_product, computes=False)(partial(_in_kernel, _term))
    _product.defvjp("x1")(_pull_first)
    _product.defvjp("x2")(_pull_second)
    _product.defjvp("x1")(lambda t, xp, x2: xp.chain_matmul(t, x2))
    _product.defjvp("x2")(lambda t, xp, x1: xp.chain_matmul(x1, t))
    _product.defbatch(partial(_batch_product, _product))
    _product.defshape(
        lambda xp, x1, x2: (product_shape(x1.shape, x2.shape), xp.result_type(x1.dtype, x2.dtype))
    )
    _product.defcheck(product_shape)


@op(composite=True, accepts="numeric")
def vecdot(xp: Namespace, x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """Return ``sum(conj(x1) * x2)`` along `axis`, broadcast over the other axes.

    Parameters
    ----------
    x1, x2
        Arrays of numbers, of one length along `axis`. Only `x1` is conjugated.
    axis
        The axis that holds the vectors, counted in each argument before they are broadcast.

    Examples
    --------
    >>> po.vecdot(np.array([[1, 2], [3, 4]]), np.array([10, 1]))
    array([12, 34])
    """
    a, b = (axis_last(xp, x, axis) for x in (x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"the lengths along axis {axis} differ: {a.shape[-1]} and {b.shape[-1]}")
    terms = conjugate(xp, a) * b
    return xp.sum(terms, axis=-1, dtype=None if xp._info(terms.dtype).inexact else terms.dtype)


def axis_last(xp: Namespace, x: Array, axis: int) -> Array:
    """Move `axis` to the end."""
    axis = normalize_axis(axis, getattr(x, "ndim", 0))
    return regroup(xp, x, *[[each] for each in range(x.ndim) if each != axis], [axis])


@op(composite=True, fusible=False, lift_scalars=True)
def tensordot(
    xp: Namespace, x1: Array, x2: Array, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2
) -> Array:
    """Return the sums of products of `x1` and `x2` over pairs of their axes.

    The result has the remaining axes of `x1`, and then those of `x2`.

    Parameters
    ----------
    x1, x2
        Arrays whose paired axes have equal lengths. Neither is conjugated.
    axes
        An int pairs that many last axes of `x1` with the first ones of `x2`, so 0 gives the outer
        product. Two sequences name the axes of each, in matching order.

    Examples
    --------
    >>> po.tensordot(np.array([[1, 2], [3, 4]]), np.array([10, 1]), axes=([0], [0]))
    array([13, 24])
    """
    first, second = _contracted_axes(axes, x1.ndim, x2.ndim)
    lengths = [x1.shape[axis] for axis in first], [x2.shape[axis] for axis in second]
    if lengths[0] != lengths[1]:
        raise ValueError(f"the contracted axes have lengths {lengths[0]} and {lengths[1]}")
    rows = [axis for axis in range(x1.ndim) if axis not in first]
    columns = [axis for axis in range(x2.ndim) if axis not in second]
    product = xp.matmul(regroup(xp, x1, rows, first), regroup(xp, x2, second, columns))
    shape = (*[x1.shape[axis] for axis in rows], *[x2.shape[axis] for axis in columns])
    return with_shape(xp, product, shape)


def _contracted_axes(axes: Any, ndim1: int, ndim2: int) -> tuple[Sequence[int], Sequence[int]]:
    if isinstance(axes, int):
        if not 0 <= axes <= min(ndim1, ndim2):
            raise ValueError(f"axes must be from 0 to {min(ndim1, ndim2)}, got {axes}")
        return range(ndim1 - axes, ndim1), range(axes)
    if not isinstance(axes, (tuple, list)) or len(axes) != 2:
        raise TypeError(f"axes must be an int or a pair of sequences, got {axes!r}")
    first, second = (tuple(each) if isinstance(each, Sequence) else each for each in axes)
    return normalize_axes(first, ndim1, "axes"), normalize_axes(second, ndim2, "axes")


for _shared in (matmul, matrix_transpose, tensordot, vecdot):
    exported(f"linalg.{_shared.name}")(_shared)
