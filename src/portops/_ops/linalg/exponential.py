"""Functions of matrices: the exponential, by a Taylor polynomial and repeated squaring.

Derivatives go through the same steps. A *jet* is a matrix with its mixed derivatives in k
directions: 2^k arrays, of which the one at `i` is the derivative in the directions of `i`'s bits.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

from portops._core import Array, Namespace, gives_several, op
from portops._ops.linalg.stacks import identity_like, in_one_stack, norm
from portops._ops.validity import nan_unless
from portops._primitives.linalg.matmul import transposed
from portops._primitives.linalg.matrices import check_square, on_diagonal, run_dask_by_matrix
from portops._primitives.tools.formats import by_precision

Jet = Sequence[Array]

# Where the norms cannot be read without waiting for a device, all of these steps are taken.
_MOST_SQUARINGS = 40
# The polynomial is evaluated in blocks of this many terms, which saves most of the products.
_BLOCK = 4


def _product(xp: Namespace, x: Jet, y: Jet) -> list[Array]:
    """Multiply jets, by Leibniz's rule."""
    return [
        reduce(xp.add, [xp.matmul(x[i], y[both ^ i]) for i in range(both + 1) if i & both == i])
        for both in range(len(x))
    ]


@gives_several
@op
def _halved_expm1(xp: Namespace, a: Array, /, *directions: Array) -> tuple[Array, ...]:
    """Return the `s` that brings the norm of ``a / 2^s`` to 1, and the jet of its expm less I."""
    halvings = xp.ceil(xp.log2(xp.maximum(norm(xp, a), 1.0)))
    in_range = halvings <= _MOST_SQUARINGS
    halvings = xp.where(in_range, halvings, 0)
    factor = nan_unless(xp, in_range, 1 / xp.round(xp.pow(2.0, halvings)))
    x = [a * factor]
    for direction in directions:
        x += [direction * factor, *[xp.zeros_like(a)] * (len(x) - 1)]
    powers = [x]
    while len(powers) < _BLOCK:
        powers.append(_product(xp, powers[-1], x))

    def block(start: int) -> list[Array]:
        weights = [1 / math.factorial(start + at + 1) for at in range(_BLOCK)]
        return [
            reduce(xp.add, map(xp.multiply, each, weights)) for each in zip(*powers, strict=True)
        ]

    # These degrees leave the third derivative right to rounding.
    *starts, last = range(0, by_precision(xp, a, 12, 20), _BLOCK)
    total = block(last)
    for start in reversed(starts):
        total = list(map(xp.add, block(start), _product(xp, powers[-1], total)))
    return halvings, *total


@gives_several
@op
def _squared(xp: Namespace, is_due: Array, ones: Array, /, *jet: Array) -> tuple[Array, ...]:
    """Square ``diag(ones) + jet`` where that is due, and return it in the same form.

    Keeping the 1 of a diagonal entry apart saves the digits of slow rates beside fast ones. Once
    the entry has decayed, the 1 is added in, so that the entry keeps its own digits.
    """
    diagonal = on_diagonal(xp, ones.shape[-1], ones)
    has_decayed = xp.abs(xp.linalg.diagonal(jet[0]) + ones) < 0.5
    moved = xp.where(has_decayed, ones, 0)
    jet, ones = (jet[0] + xp.where(diagonal, moved[..., None], 0), *jet[1:]), ones - moved
    both_sides = ones[..., :, None] + ones[..., None, :]
    pairs = zip(jet, _product(xp, jet, jet), strict=True)
    return ones, *[xp.where(is_due, square + both_sides * x, x) for x, square in pairs]


@op(primitive=True, fusible=False)
def _expm(xp: Namespace, a: Array, /, *directions: Array) -> Array:
    """Return the mixed derivative of the exponential in `directions`, which are like `a`."""
    if 0 in a.shape:
        return xp.zeros_like(a)
    halvings, *jet = _halved_expm1(a, *directions)
    ones = xp.ones_like(xp.real(a[..., 0]))
    for step in range(int(xp.max(halvings)) if xp._on_host else _MOST_SQUARINGS):
        ones, *jet = _squared(halvings > step, ones, *jet)
    return jet[-1] if directions else jet[0] + identity_like(xp, a) * ones[..., None]


def _replaced(directions: Jet, position: int, new: Array) -> Jet:
    return (*directions[:position], new, *directions[position + 1 :])


_expm.defshape(lambda a: (a.shape, a.dtype))
_expm.defbatch(lambda size, xp, a, directions: _expm(*in_one_stack(xp, a, *directions)))
run_dask_by_matrix(_expm)
_expm.defjvp("a")(lambda t, xp, a, directions: xp._expm(a, *directions, t))


@_expm.defjvp("directions")
def _(t: Array, xp: Namespace, a: Array, directions: Jet, position: int) -> Array:
    return xp._expm(a, *_replaced(directions, position, t))


# The trace of a matrix times a derivative is symmetric in that matrix and all the directions.
@_expm.defvjp("a")
def _(g: Array, xp: Namespace, a: Array, directions: Jet) -> Array:
    return transposed(xp, xp._expm(a, *directions, transposed(xp, g)))


@_expm.defvjp("directions")
def _(g: Array, xp: Namespace, a: Array, directions: Jet, position: int) -> Array:
    return transposed(xp, xp._expm(a, *_replaced(directions, position, transposed(xp, g))))


@op(name="linalg.expm", composite=True, accepts="floating", fusible=False)
def expm(xp: Namespace, a: Array, /) -> Array:
    """Return the exponential of each square matrix: ``I + a + a @ a / 2! + ...``.

    It uses no eigenvectors, so values and derivatives are right at repeated eigenvalues and on
    defective matrices. A matrix gives NaN if it is not finite, or if the magnitudes in one of its
    rows sum to more than 2^40.

    Parameters
    ----------
    a
        Real or complex matrices of shape ``(..., n, n)``.

    Examples
    --------
    >>> po.linalg.expm(np.array([[0.0, 2.0], [0.0, 0.0]]))
    array([[1., 2.],
           [0., 1.]])
    """
    return _expm(a)


expm.defcheck(lambda a_shape: check_square(a_shape))
