"""Solve ``A(u) + shift == 0``, where `A` is a function of arrays that is linear over the reals."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from portops._core.results import wrap
from portops._loops.bodies import Site
from portops._loops.calculus import mapped, pullback_of
from portops._loops.loop import LoopForm, repeat
from portops._loops.sweeps import size_of

Matrix = Callable[[Sequence[Any]], list[Any]]

_DENSE = 256  # unknowns


def _is_complex(site: Site, x: Any) -> bool:
    return site.xp._info(x.dtype).kind == "complex"


def is_small(site: Site, arrays: Sequence[Any]) -> bool:
    """Tell whether a system in such unknowns is best solved by its matrix."""
    return sum(size_of(x) * (1 + _is_complex(site, x)) for x in arrays) <= _DENSE


def _joined(site: Site, arrays: Sequence[Any]) -> Any:
    """Return all the real and imaginary parts as one vector, in 32 bits or more."""
    xp = site.xp
    reals = [
        y for x in arrays for y in ((xp.real(x), xp.imag(x)) if _is_complex(site, x) else (x,))
    ]
    dtype = xp.result_type(xp.float32, *[each.dtype for each in reals])
    return xp.concat([xp.astype(xp.reshape(each, (size_of(each),)), dtype) for each in reals])


def _separated(site: Site, vector: Any, likes: Sequence[Any]) -> list[Any]:
    """Undo `_joined`, to arrays with the shapes and dtypes of `likes`."""
    xp, arrays, start = site.xp, [], 0
    for like in likes:
        parts = []
        for _ in range(1 + _is_complex(site, like)):
            part = wrap(vector)[start : (start := start + size_of(like))]
            parts.append(xp.astype(xp.reshape(part, tuple(like.shape)), like.dtype))
        arrays.append(parts[0] if len(parts) == 1 else parts[0] + xp._imaginary(xp.real(parts[1])))
    return arrays


def _on_vectors(site: Site, matrix: Matrix, likes: Sequence[Any], vector: Any) -> Any:
    return wrap(_joined(site, matrix(_separated(site, vector, likes))))


def by_matrix(site: Site, matrix: Matrix, shift: Sequence[Any]) -> list[Any]:
    """LoopForm the matrix, and factorize it."""
    xp, b = site.xp, _joined(site, shift)
    basis = xp.eye(b.shape[0], dtype=b.dtype, device=site.device)
    (columns,) = mapped(lambda v: [_on_vectors(site, matrix, shift, v)], [basis], [0], b.shape[0])
    return _separated(site, xp.linalg.solve(xp.matrix_transpose(columns), -b), shift)


def by_krylov(site: Site, matrix: Matrix, shift: Sequence[Any]) -> list[Any]:
    """Use only products, and memory for a few vectors.

    BiCGSTAB is quick, but may stall or break down. Conjugate gradients on the normal equations then
    go on from its answer: they are slow, but converge for any matrix that is not singular.
    """
    xp, b = site.xp, -wrap(_joined(site, shift))
    scale = xp.max(xp.abs(b))  # so that no square leaves the range
    b, apply = xp.where(scale > 0, b / scale, b), partial(_on_vectors, site, matrix, shift)
    eps = float(xp.finfo(b.dtype).eps)
    x = _bicgstab(site, apply, b, eps**1.75 * xp.sum(b * b))
    residual = b - apply(x)
    x = xp.where(xp.sum(residual * residual) < xp.sum(b * b), x, 0)
    return _separated(site, _on_normal_equations(site, apply, b, x, eps) * scale, shift)


def _until(site: Site, form: LoopForm, step: Callable[..., Any], *first: Any) -> Any:
    """Repeat ``test, x, ... = step(x, ...)`` while the test holds, and return `x`."""
    return wrap(repeat(site, form, lambda state, _: step(*map(wrap, state[1:])), first)[1])


def _bicgstab(site: Site, apply: Callable[[Any], Any], b: Any, target: Any) -> Any:
    """See van der Vorst, SIAM J. Sci. Stat. Comput. 13 (1992). `target` is a squared residual."""
    xp = site.xp

    def step(x: Any, r: Any, p: Any, left: Any) -> list[Any]:
        rho, v = xp.sum(b * r), apply(p)
        alpha = rho / xp.sum(b * v)
        s = r - alpha * v
        t = apply(s)
        omega = xp.chain_divide(xp.sum(t * s), xp.sum(t * t))
        x, r = x + alpha * p + omega * s, s - omega * t
        p = r + (xp.sum(b * r) / rho) * (alpha / omega) * (p - omega * v)
        return [(xp.sum(r * r) > target) & (left > 0), x, r, p, left - 1]

    left = xp.full((), min(10 * b.shape[0], 2**30), dtype=xp.int32, device=site.device)
    return _until(
        site, LoopForm("root", None), step, xp.sum(b * b) > target, xp.zeros_like(b), b, b, left
    )


def _on_normal_equations(
    site: Site, apply: Callable[[Any], Any], b: Any, x: Any, eps: float
) -> Any:
    xp = site.xp

    def transposed(v: Any) -> Any:
        return wrap(site.or_zeros(pullback_of(site, lambda u: [apply(u)], [v], [0])([v])[0], v))

    def norm(v: Any) -> Any:
        return xp.sqrt(xp.sum(v * v))

    # Rounding alone leaves a residual of about eps |A| |x|.
    probe = xp.cos(xp.square(xp.astype(xp._positions(b.shape, b), b.dtype)))
    gain = norm(apply(probe)) / norm(probe)

    def is_off(r: Any, x: Any) -> Any:
        is_close = norm(r) <= xp.minimum(
            eps**0.75 * norm(b) + 64 * eps * gain * norm(x), 0.01 * norm(b)
        )
        return ~is_close & xp.isfinite(norm(b))

    def step(x: Any, r: Any, p: Any, gamma: Any) -> list[Any]:
        v = apply(p)
        alpha = gamma / xp.sum(v * v)
        x, r = x + alpha * p, r - alpha * v
        slope = transposed(r)
        following = xp.sum(slope * slope)
        return [is_off(r, x), x, r, slope + (following / gamma) * p, following]

    failure = (
        "root: the linear system of a derivative did not converge; its Jacobian may be singular"
    )
    form = LoopForm("root", None, max_steps=20 * b.shape[0], failure=failure)
    r = b - apply(x)
    slope = transposed(r)
    x = _until(site, form, step, is_off(r, x), x, r, slope, xp.sum(slope * slope))
    return xp.where(xp.isfinite(norm(b)), x, xp.nan)
