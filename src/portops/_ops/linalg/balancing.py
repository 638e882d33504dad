"""Scale the rows and columns of a square matrix by powers of two, to even out its entries.

For a diagonal `D`, ``f(a) == D @ f(inv(D) @ a @ D) @ inv(D)``. Rounding errors are relative to the
largest entry, so `D` is chosen to make that as small as any `D` can. Its entries are called
*units*, since this is a change of the units in which the variables are measured.
"""

from __future__ import annotations

from portops._core import Array, Namespace, op
from portops._ops.linalg.stacks import MATRIX
from portops._primitives.linalg.matrices import run_dask_by_matrix
from portops._primitives.tools.formats import float_format, real_dtype

# A matrix is left alone if its largest entry could shrink by no more than this factor.
_TOLERATED = 16


@op
def _needs_balancing(xp: Namespace, a: Array, /) -> Array:
    sizes = xp.abs(a)
    roots = xp.sqrt(sizes)  # no similarity changes the product of two mirrored entries
    least = xp.max(roots * xp.matrix_transpose(roots), axis=MATRIX)
    return xp.max(sizes, axis=MATRIX) > _TOLERATED * least


def _exponents(xp: Namespace, a: Array) -> Array:
    """Return the base-2 logarithms of the units, which are 0 or more.

    Take the logarithms of the entries as the weights of a graph's edges. A similarity keeps the
    mean weight of each cycle, and can bring all edges down to the greatest such mean. Karp's
    formula finds that from the heaviest walks of each length, which then give the units too.
    """
    n, weights = a.shape[-1], xp.log2(xp.abs(a))
    walks = [xp.zeros_like(weights[..., 0])]
    for _ in range(n):
        walks.append(xp.max(weights + walks[-1][..., None, :], axis=-1))
    means = xp.min(xp.stack([(walks[n] - walks[k]) / (n - k) for k in range(n)]), axis=0)
    level = xp.max(xp.where(xp.isfinite(means), means, -xp.inf), axis=-1, keepdims=True)
    excess = xp.max(xp.stack([walks[k] - k * level for k in range(n)]), axis=0)
    # There is no level without a cycle. The bound keeps each ratio of units in range.
    excess = xp.where(xp.isfinite(excess), xp.round(excess), 0)
    return xp.minimum(excess, -float_format(xp, a)[1])


@op(primitive=True, fusible=False)
def _units(xp: Namespace, a: Array, /) -> Array:
    ones = xp.ones_like(xp.real(xp.linalg.diagonal(a)))
    if 0 in a.shape:
        return ones
    is_needed = _needs_balancing(a)
    if not xp._on_host:
        return xp.where(is_needed[..., None], xp.round(2.0 ** _exponents(xp, a)), ones)
    if is_needed.any():
        ones[is_needed] = xp.round(2.0 ** _exponents(xp, a[is_needed]))
    return ones


_units.defconstant("a")
_units.defshape(lambda xp, a: (a.shape[:-1], real_dtype(xp, a)))
_units.defbatch(lambda size, a: _units(a))
run_dask_by_matrix(_units)


def units_of(xp: Namespace, a: Array) -> Array:
    """Return the diagonal of `D`: powers of two, as constants."""
    return _units(xp._stop_gradient(a))


def ratios(xp: Namespace, rows: Array, columns: Array) -> Array:
    """Return the factors that take these units out of the rows and columns of a matrix."""
    return xp.divide(columns[..., None, :], rows[..., :, None])
