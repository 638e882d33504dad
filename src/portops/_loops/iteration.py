"""Iterate a function until its values no longer change."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from portops._loops.bodies import Flat, Site
from portops._loops.loop import LoopForm, repeat


class Limits(NamedTuple):
    """When an iteration has converged, and when it has failed."""

    tol: float | None
    max_steps: int
    #: Whether the iteration is the one for a derivative.
    is_linear: bool = False

    def for_derivatives(self) -> Limits:
        """Allow 1000 steps or more, since a derivative's iteration has no good first guess."""
        return Limits(self.tol, max(self.max_steps, 1000), True)

    @property
    def failure(self) -> str:
        if self.is_linear:
            return (
                f"fixed_point: the iteration for a derivative did not converge in {self.max_steps} "
                "steps; f must contract in every direction near the solution, and if it does so "
                "slowly, raise max_steps or use root"
            )
        return (
            f"fixed_point: the iteration did not converge in {self.max_steps} steps, or met a NaN "
            "or an overflow; raise max_steps or tol, or use root if f does not contract"
        )


def _largest(site: Site, sizes: Any) -> Any:
    xp = site.xp
    return xp.max(sizes) if 0 not in sizes.shape else xp.sum(sizes)


def _overflows(site: Site, old: Sequence[Any], new: Sequence[Any], limits: Limits) -> Any:
    """Tell whether a step made an infinity. In a derivative, one that spreads does not count."""
    xp = site.xp
    if limits.is_linear:
        before, after = ([xp.all(xp.isfinite(x)) for x in each] for each in (old, new))
        return reduce(xp.logical_and, before) & ~reduce(xp.logical_and, after)
    made = [xp.any(xp.isfinite(a) & xp.isinf(b)) for a, b in zip(old, new, strict=True)]
    return reduce(xp.logical_or, made)


def iterate(site: Site, function: Flat, first: Sequence[Any], limits: Limits) -> list[Any]:
    """Return the function's fixed point.

    A change is measured against the size of its array. For a limit of zero that would never end,
    so it is also measured against the first change, or 1 if that is less. An infinity that the
    first step gives, such as the logarithm of a zero mass, may stay; a later one is divergence.
    """
    xp = site.xp
    real = xp.float64 if any(xp._info(x.dtype).bits == 64 for x in first) else xp.float32

    def step(state: list[Any], slices: list[Any]) -> list[Any]:
        (_, floor, overflowed, *old), new = state, list(function(*state[3:]))
        overflowed = xp.logical_or(
            overflowed, _overflows(site, old, new, limits) & xp.greater_equal(floor, 0)
        )
        pairs = zip(old, new, strict=True)
        changes = [
            _largest(site, xp.where(xp.equal(*x), 0, xp.abs(xp.subtract(*x)))) for x in pairs
        ]
        largest = reduce(xp.maximum, [xp.astype(each, real) for each in changes])
        floor = xp.where(xp.less(floor, 0), xp.where(xp.less(largest, 1), largest, 1), floor)
        moved = []
        for change, x in zip(changes, new, strict=True):
            scale = xp.maximum(_largest(site, xp.where(xp.isfinite(x), xp.abs(x), 0)), floor)
            tol = float(xp.finfo(x.dtype).eps) ** 0.75 if limits.tol is None else limits.tol
            # A NaN in a derivative is passed on. One in a solution is a failure to converge.
            moved.append(change > tol * scale if limits.is_linear else ~(change <= tol * scale))
        return [reduce(xp.logical_or, moved, overflowed), floor, overflowed, *new]

    own = [
        xp.full((), x, dtype=dtype, device=site.device)
        for x, dtype in ((True, xp.bool), (-1.0, real), (False, xp.bool))
    ]
    form = LoopForm("fixed_point", None, max_steps=limits.max_steps, failure=limits.failure)
    return repeat(site, form, step, [*own, *first])[3:]
