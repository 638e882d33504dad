"""Matrices at and near ties, and the true derivatives of functions of them, from mpmath."""

import mpmath as mp
import numpy as np

GAPS = (0.0, 1e-15, 1e-12, 1e-9, 1e-6, 1e-3)
_DIGITS, _STEP = 75, mp.mpf(10) ** -15


def random_matrix(seed, *shape, dtype=float):
    real, imag = np.random.default_rng(seed).normal(size=(2, *shape))
    return real + 1j * imag if np.dtype(dtype).kind == "c" else real


def nearly_tied(gap, dtype=float, coupling=0.0):
    """Return a full matrix with eigenvalues 1, 1 + gap and 2.5: Hermitian, unless coupled."""
    q = np.linalg.qr(random_matrix(0, 3, 3, dtype=dtype)).Q
    return q @ np.array([[1, coupling, 0], [0, 1 + gap, coupling], [0, 0, 2.5]]) @ q.T.conj()


def _by_eigenvectors(f):
    def function(a):
        values, vectors = mp.eig(a)
        return vectors * mp.diag([f(each) for each in values]) * vectors**-1

    return function


def hermitian(f):
    """Return the function of a matrix's Hermitian part, for a function of mpmath numbers."""

    def function(a):
        values, vectors = mp.eigh((a + a.H) / 2)
        return vectors * mp.diag([f(each) for each in values]) * vectors.H

    return function


#: The steps of `derivatives` split every tie, and there are digits to spare for the eigenvectors.
TRUTH = {
    "expm": _by_eigenvectors(mp.exp),
    "logm": _by_eigenvectors(mp.log),
    "sqrtm": _by_eigenvectors(mp.sqrt),
    "polar": lambda a: a * hermitian(lambda w: 1 / mp.sqrt(w))(a.H * a),
}


def derivatives(function, a, first, second):
    """Return a function's value, its derivative along `first`, and that one's along `second`."""
    with mp.workdps(_DIGITS):
        a, first, second = (mp.matrix(each.tolist()) for each in (a, first, second))
        signs = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
        pp, pm, mp_, mm = (function(a + _STEP * (i * first + j * second)) for i, j in signs)
        found = (
            (pp + pm + mp_ + mm) / 4,
            (pp + pm - mp_ - mm) / (4 * _STEP),
            (pp - pm - mp_ + mm) / (4 * _STEP**2),
        )
        return [np.array(each.tolist(), complex) for each in found]


def relative_error(found, wanted):
    """Return the largest error over the largest true magnitude."""
    return np.abs(np.asarray(found) - wanted).max() / np.abs(wanted).max()
