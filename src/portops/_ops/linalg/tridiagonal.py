"""Tridiagonal systems."""

from __future__ import annotations

from portops._core import Array, Namespace, Shape, broadcast_shapes, op
from portops._loops.api import scan
from portops._ops.linalg.stacks import in_one_stack

#: A row of the system: three neighbouring coefficients, and the right-hand side.
Row = tuple[Array, ...]


@op(fusible=False)
def _tridiagonal(xp: Namespace, lower: Array, diagonal: Array, upper: Array, b: Array, /) -> Array:
    """Like `solve_tridiagonal`, for arrays of one dtype and one stack."""
    if b.shape[-1] == 1 or 0 in b.shape:
        return b / diagonal
    xp = xp._backend.namespace  # the one that takes the tracers of the loops below

    def eliminate(row: Row, below: Row) -> tuple[Row, Row]:
        """Return what is left of the two rows after a step of elimination, and the pivot row."""
        is_better = xp.abs(below[0]) > xp.abs(row[0])
        pivot = tuple(xp.where(is_better, y, x) for x, y in zip(row, below, strict=True))
        other = tuple(xp.where(is_better, x, y) for x, y in zip(row, below, strict=True))
        factor = other[0] / pivot[0]
        first, second, side = (other[at] - factor * pivot[at] for at in (1, 2, 3))
        return (first, second, xp.zeros_like(first), side), pivot

    def substitute(known: Row, row: Row) -> tuple[Row, Array]:
        x = (row[3] - row[1] * known[0] - row[2] * known[1]) / row[0]
        return (x, known[0]), x

    lower, diagonal, upper, b = (xp.moveaxis(x, -1, 0) for x in (lower, diagonal, upper, b))
    zero = xp.zeros_like(b[0, ...])
    upper = xp.concat([upper, zero[None, ...]])
    top = diagonal[0, ...], upper[0, ...], zero, b[0, ...]
    bottom, rows = scan(eliminate, top, (lower, diagonal[1:, ...], upper[1:, ...], b[1:, ...]))
    last = bottom[3] / bottom[0]
    _, others = scan(substitute, (last, zero), rows, reverse=True)
    return xp.moveaxis(xp.concat([others, last[None, ...]]), 0, -1)


@_tridiagonal.defjvp("b")
def _solved(t: Array, lower: Array, diagonal: Array, upper: Array) -> Array:
    return _tridiagonal(lower, diagonal, upper, t)


@_tridiagonal.defvjp("b")
def _pulled(g: Array, lower: Array, diagonal: Array, upper: Array) -> Array:
    return _tridiagonal(upper, diagonal, lower, g)


def _declare_band(name: str, rows: slice, columns: slice) -> None:
    """Declare the rules of the band that lies in these rows and columns."""

    @_tridiagonal.defjvp(name)
    def _(
        t: Array, xp: Namespace, lower: Array, diagonal: Array, upper: Array, out: Array
    ) -> Array:
        zeros, n = xp.zeros_like(out), out.shape[-1]
        start, stop, _ = rows.indices(n)
        parts = [zeros[..., :start], -xp.chain(t, out[..., columns]), zeros[..., stop:]]
        return _solved(xp.concat(parts, axis=-1), lower, diagonal, upper)

    @_tridiagonal.defvjp(name)
    def _(
        g: Array, xp: Namespace, lower: Array, diagonal: Array, upper: Array, out: Array
    ) -> Array:
        return -xp.chain(_pulled(g, lower, diagonal, upper)[..., rows], out[..., columns])


_declare_band("lower", slice(1, None), slice(None, -1))
_declare_band("diagonal", slice(None), slice(None))
_declare_band("upper", slice(None, -1), slice(1, None))


@op(name="linalg.solve_tridiagonal", composite=True, accepts="floating", fusible=False)
def solve_tridiagonal(
    xp: Namespace, lower: Array, diagonal: Array, upper: Array, b: Array
) -> Array:
    """Return the `x` for which ``a @ x == b``, where `a` has these three bands, in O(n).

    It exchanges rows as LAPACK does, so the diagonal need not dominate, and may hold zeros. A
    singular matrix gives inf or NaN. The rows are the steps of a `scan`, so on a GPU only a large
    stack of systems is quick.

    Parameters
    ----------
    lower, diagonal, upper
        The bands, of shapes ``(..., n - 1)``, ``(..., n)`` and ``(..., n - 1)``.
    b
        Vectors of shape ``(..., n)``, where `n` is at least 1. The four stacks broadcast.

    Examples
    --------
    >>> off = np.array([1.0, 1.0])
    >>> po.linalg.solve_tridiagonal(off, np.array([0.0, 2.0, 2.0]), off, np.array([2.0, 8.0, 8.0]))
    array([1., 2., 3.])
    """
    return _tridiagonal(*in_one_stack(xp, lower, diagonal, upper, b, core=1))


@solve_tridiagonal.defcheck
def _(lower_shape: Shape, diagonal_shape: Shape, upper_shape: Shape, b_shape: Shape) -> None:
    shapes = lower_shape, diagonal_shape, upper_shape, b_shape
    n = b_shape[-1] if b_shape else 0
    if [tuple(shape[-1:]) for shape in shapes] != [(n - 1,), (n,), (n - 1,), (n,)]:
        raise ValueError(f"the last axes need lengths n - 1, n, n - 1 and n, got shapes {shapes}")
    broadcast_shapes(*[shape[:-1] for shape in shapes])
