"""What the `linalg` ops share: parts of matrices, checks, and calls of each library's own."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from portops._core import Array, Namespace, Shape, device_of
from portops._core.op import Op
from portops._core.results import map_outputs
from portops._primitives.linalg.matmul import check_matrices, conjugate, transposed


def check_square(x_shape: Shape) -> None:
    """Raise unless this is the shape of a square matrix or of a stack of them."""
    check_matrices(x_shape)
    if x_shape[-2] != x_shape[-1]:
        raise ValueError(f"expected square matrices, got shape {x_shape}")


def check_right_side(a_shape: Shape, b_shape: Shape) -> None:
    """Raise unless `b`, a vector or a stack of matrices, has as many rows as `a`."""
    if not b_shape or b_shape[-min(len(b_shape), 2)] != a_shape[-2]:
        raise ValueError(f"the right-hand side needs {a_shape[-2]} rows, got shape {b_shape}")


def adjoint(xp: Namespace, x: Array) -> Array:
    """Return the conjugate transpose."""
    return conjugate(xp, transposed(xp, x))


def hermitian_part(xp: Namespace, x: Array) -> Array:
    """Return ``(x + x^H) / 2``, without overflow."""
    half = 0.5 * x
    return half + adjoint(xp, half)


def skew_part(xp: Namespace, x: Array) -> Array:
    """Return ``(x - x^H) / 2``."""
    return 0.5 * (x - adjoint(xp, x))


def on_diagonal(xp: Namespace, n: int, like: Array) -> Array:
    """Return the mask of the diagonal of an `n` by `n` matrix."""
    return xp.eye(n, dtype=xp.bool, device=device_of(like))


def diagonal_matrix(xp: Namespace, v: Array) -> Array:
    """Return the matrices that have the vectors `v` on their diagonals."""
    return xp.where(on_diagonal(xp, v.shape[-1], v), v[..., None, :], 0)


def lower_half(xp: Namespace, x: Array) -> Array:
    """Return the lower triangle, with the diagonal halved."""
    return xp.where(on_diagonal(xp, x.shape[-1], x), 0.5 * x, xp.tril(x))


def chained(xp: Namespace, *matrices: Array) -> Array:
    """Multiply matrices from the left, where zero wins over inf and NaN."""
    return reduce(xp.chain_matmul, matrices)


def from_library(xp: Namespace, name: str) -> Callable[..., Any]:
    """Return the library's own function from its `linalg`, or raise."""
    function = getattr(getattr(xp.native, "linalg", None), name, None)
    if function is None:
        raise NotImplementedError(f"this version of {xp._backend.name} has no linalg.{name}")
    return function


def run_dask_by_matrix(op: Op[..., Any], results: Callable[..., Any] | None = None) -> None:
    """On Dask, run the primitive `op` lazily on chunks that hold whole matrices.

    It must have a shape rule. `results` is its named tuple, if it has several.
    """

    @op.implement("dask")
    def _(xp: Namespace, /, *args: Any, **keywords: Any) -> Any:
        if any(0 in x.shape for x in args):  # Dask cannot chunk these, and there is no data
            out = op(*[np.zeros(x.shape, x.dtype) for x in args], **keywords)
            return map_outputs(xp.native.asarray, out)
        assert op.shape_rule is not None
        described = op.shape_rule((), xp, (*args, *map(keywords.get, op.parameters.keywords)), None)
        shapes, dtypes = zip(*(described if results else [described]), strict=True)
        cores = [shape[args[0].ndim - 2 :] for shape in shapes]
        taken = ",".join(f"(rows{at},columns{at})" for at in range(len(args)))
        given = ",".join("(" + ",".join(f"n{size}" for size in core) + ")" for core in cores)
        samples = tuple(np.empty(0, dtype) for dtype in dtypes)
        out = xp.native.apply_gufunc(
            partial(op, **keywords),
            f"{taken}->{given}",
            *[x.rechunk({x.ndim - 2: -1, x.ndim - 1: -1}) for x in args],
            meta=samples if results else samples[0],
            output_sizes={f"n{size}": size for core in cores for size in core},
            allow_rechunk=True,
        )
        return results(*out) if results else out
