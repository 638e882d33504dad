"""Functions of matrices: any function of a Hermitian matrix."""

from __future__ import annotations

from collections.abc import Callable

from portops._core import Array, device_of, exported, is_array
from portops._core.backend import common_backend
from portops._ops.linalg.spectral import NAME, applied
from portops._primitives.arrays.creation import on_device
from portops._primitives.linalg.matrices import hermitian_part
from portops._primitives.tools.formats import bits_of, is_complex


@exported(NAME)
def hermitian_function(f: Callable[[Array], Array], a: Array) -> Array:
    """Return ``V @ diag(f(w)) @ V^H``, where `w` and `V` are what `eigh` gives for `a`.

    Unlike those of that formula, its derivatives are right at repeated and nearly repeated
    eigenvalues, since they come from divided differences of `f`. The k-th takes memory in
    proportion to ``n ** (k + 1)``. A matrix that is not finite gives NaN.

    Parameters
    ----------
    f
        An elementwise function of real arrays, with real or complex values. It is traced, as the
        body of a loop is, so write it with portops' ops. The result has derivatives in whatever
        `f` closes over. Such an array may have shape ``(..., 1)``, with a value for each matrix.
        It is given one eigenvalue of each matrix at a time, so take `n` from `a`.
    a
        Real or complex matrices of shape ``(..., n, n)``, which are read as ``(a + a^H) / 2``.

    Examples
    --------
    >>> corner = lambda a: po.linalg.hermitian_function(po.log, a)[0, 1]
    >>> po.grad(corner)(np.eye(2))
    array([[0. , 0.5],
           [0.5, 0. ]])
    """
    if not callable(f):
        raise TypeError(f"{NAME}: f must be a function, got {type(f).__name__}")
    if not is_array(a):
        raise TypeError(f"{NAME}: a must be an array, got {type(a).__name__}")
    xp = common_backend([a], NAME).namespace
    if not xp._info(a.dtype).inexact:
        raise TypeError(f"{NAME}: a must be floating-point, got {a.dtype}")
    if a.ndim < 2 or a.shape[-2] != a.shape[-1]:
        raise ValueError(f"{NAME}: expected square matrices, got shape {tuple(a.shape)}")
    is_narrow = bits_of(xp, a) < 32
    with on_device(xp, device_of(a)):
        result = applied(xp, f, hermitian_part(xp, xp.astype(a, xp.float32) if is_narrow else a))
    return xp.astype(result, a.dtype) if is_narrow and not is_complex(xp, result) else result
