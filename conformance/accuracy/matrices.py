"""Functions of matrices at and near ties: their true derivatives, and each library's errors."""

from functools import partial

import mpmath as mp
import numpy as np

import portops as po
from conformance.accuracy.measure import DTYPES
from conformance.accuracy.relative import Row, on_each_path
from portops.testing._targets import TARGETS

GAPS = (0.0, 1e-15, 1e-12, 1e-9, 1e-6, 1e-3)
BOUNDS = {"float64": (1e-12,) * 3, "float32": (1e-4,) * 3}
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


def _sylvester(a):
    """Solve ``a @ x + x @ a == a.T``, as one linear system."""
    pairs = [(i, j) for i in range(a.rows) for j in range(a.rows)]
    system = [[a[i, k] * (j == m) + a[m, j] * (i == k) for k, m in pairs] for i, j in pairs]
    solution = mp.lu_solve(mp.matrix(system), [a[j, i] for i, j in pairs])
    return mp.matrix(np.reshape(solution.tolist(), (a.rows, a.rows)).tolist())


def _tridiagonal(a):
    return mp.lu_solve(mp.matrix(np.triu(np.tril(a.tolist(), 1), -1).tolist()), a[:, 0]).T


def _normal(a):
    cov = (a + a.T) / 2
    distance = (a[0, :] * mp.lu_solve(cov, a[0, :].T))[0]
    return mp.matrix([-(distance + mp.log(mp.det(2 * mp.pi * cov))) / 2])


def _dirichlet(a):
    alpha = [a[i, i] for i in range(3)]
    terms = [(x - 1) * mp.log(p) - mp.loggamma(x) for x, p in zip(alpha, _SHARES, strict=True)]
    return mp.matrix([mp.loggamma(sum(alpha)) + sum(terms)])


_SHARES = (0.125, 0.25, 0.625)
_MEASURED = TRUTH | {
    "hermitian_function": hermitian(mp.log),
    "solve_sylvester": _sylvester,
    "lstsq": lambda a: a**-1 * a.T,
    "solve_tridiagonal": _tridiagonal,
    "multivariate_normal": _normal,
    "dirichlet": _dirichlet,
}


def _log_by_eigh(library, a):
    """Do what a peer's user does, for want of `hermitian_function`."""
    w, v = library.linalg.eigh((a + a.mT) / 2)
    return (v * library.log(w)) @ v.mT


def _portops():
    linalg, diagonal = po.linalg, po.linalg.diagonal
    functions = {name: getattr(linalg, name) for name in ("expm", "sqrtm", "logm")} | {
        "polar": lambda a: linalg.polar(a).u,
        "hermitian_function": partial(linalg.hermitian_function, po.log),
        "solve_sylvester": lambda a: linalg.solve_sylvester(a, a, a.T),
        "lstsq": lambda a: linalg.lstsq(a, a.T),
        "solve_tridiagonal": lambda a: linalg.solve_tridiagonal(
            *[diagonal(a, offset=k) for k in (-1, 0, 1)], a[:, 0]
        ),
        "multivariate_normal": lambda a: po.stats.multivariate_normal.logpdf(
            a[0], cov=(a + a.T) / 2
        ),
        "dirichlet": lambda a: po.stats.dirichlet.logpdf(_SHARES, diagonal(a)),
    }
    return functions, np.asarray, po.jvp


def _jax():
    import jax
    import jax.numpy as jnp
    from jax.scipy import linalg, stats

    def tridiagonal(a):
        lower, upper = jnp.pad(a.diagonal(-1), (1, 0)), jnp.pad(a.diagonal(1), (0, 1))
        return jax.lax.linalg.tridiagonal_solve(lower, a.diagonal(), upper, a[:, :1])[:, 0]

    functions = {
        "expm": linalg.expm,
        "sqrtm": linalg.sqrtm,
        "polar": lambda a: linalg.polar(a)[0],
        "hermitian_function": partial(_log_by_eigh, jnp),
        "solve_sylvester": lambda a: linalg.solve_sylvester(a, a, a.T),
        "lstsq": lambda a: jnp.linalg.lstsq(a, a.T)[0],
        "solve_tridiagonal": tridiagonal,
        "multivariate_normal": lambda a: stats.multivariate_normal.logpdf(
            a[0], 0 * a[0], (a + a.T) / 2
        ),
        "dirichlet": lambda a: stats.dirichlet.logpdf(jnp.array(_SHARES, a.dtype), a.diagonal()),
    }
    return {name: jax.jit(f) for name, f in functions.items()}, jnp.asarray, jax.jvp


def _torch():
    import torch
    from torch import distributions

    functions = {
        "expm": torch.linalg.matrix_exp,
        "hermitian_function": partial(_log_by_eigh, torch),
        "lstsq": lambda a: torch.linalg.lstsq(a, a.T).solution,
        "multivariate_normal": lambda a: distributions.MultivariateNormal(
            0 * a[0], (a + a.T) / 2, validate_args=False
        ).log_prob(a[0]),
        "dirichlet": lambda a: distributions.Dirichlet(a.diagonal(), validate_args=False).log_prob(
            torch.tensor(_SHARES, dtype=a.dtype)
        ),
    }
    return functions, torch.asarray, torch.func.jvp


def _worst_errors(library, name, cases):
    """Return the worst error of each order that the library has. NaN counts as infinite."""
    functions, convert, jvp = library()
    if (f := functions.get(name)) is None:
        return []

    def errors(arrays, truth):
        a, first, second = map(convert, arrays)
        try:
            found = f(a), *jvp(lambda a: jvp(f, (a,), (first,))[1], (a,), (second,))
        except (NotImplementedError, ValueError):
            found = (f(a),)
        return list(map(relative_error, found, truth))

    return list(np.nan_to_num([errors(*case) for case in cases], nan=np.inf, posinf=np.inf).max(0))


def rows(count, peers):
    """The matrices are the same for any `count`."""
    matrices = [2 * np.eye(3), *map(nearly_tied, GAPS), nearly_tied(0.0, coupling=1.0)]
    for name, formula in _MEASURED.items():
        for dtype in DTYPES:
            given = [np.array([a, *random_matrix(1, 2, 3, 3)], dtype) for a in matrices]
            cases = [(arrays, derivatives(formula, *arrays)) for arrays in given]
            errors = on_each_path(_worst_errors, _portops, name, cases)
            for peer in peers:
                library, target = {"PyTorch": (_torch, "torch"), "JAX": (_jax, "jax")}[peer]
                with TARGETS[target].running():
                    errors[peer] = _worst_errors(library, name, cases)
            yield Row(name, dtype, errors, BOUNDS[dtype])
