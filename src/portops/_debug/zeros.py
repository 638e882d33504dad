"""Find the zeros that win over an infinity by accident.

A selection, such as `where` or a mask, gives a zero that is still there at nearby points, so it is
right to win. To tell those from the others, each op is also run at one such point.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from portops._core.backend import device_of
from portops._core.dtypes import Array
from portops._core.operation import Operation, Tier
from portops._core.results import list_outputs
from portops._core.shelter import imported
from portops._core.signature import Values
from portops._core.trace import next_level
from portops._debug.notes import Fault, backend_if_checked, note_for, note_of
from portops._debug.sites import call_site_of

#: The ops in which a zero in either of the first two operands wins.
_ZERO_WINS = ("chain", "chain_divide", "chain_matmul", "_over_power")


def nudged(x: Array) -> Array:
    """Return a point near `x`. Each element moves by its own amount, so that no tie lasts."""
    xp: Any = backend_if_checked(x).namespace  # type: ignore[union-attr]
    steps = imported("numpy.random").default_rng(next_level()).uniform(1, 2, tuple(x.shape))
    steps = xp.asarray(steps * xp.finfo(x.dtype).eps ** 0.5, dtype=x.dtype, device=device_of(x))
    return xp.where(xp.isfinite(x), xp.add(x, xp.multiply(steps, xp.add(xp.abs(x), 1))), x)


def _run_again(
    op: Operation, run: Callable[..., Any], values: Values, outs: Values, field: str
) -> list[Array | None]:
    """Run `op` on a `field` of each value's note. Give None for a result that cannot be had."""
    others = [x if (other := getattr(note_of(x), field)) is None else other for x in values]
    if op.builtin or op.tier is Tier.RULED:  # a user's primitive may be slow, or have effects
        with suppress(Exception):  # such as for a matrix that is no longer positive definite
            pairs = zip(list_outputs(run(*others)), outs, strict=True)
            return [
                x if backend_if_checked(x) and x.shape == out.shape else None for x, out in pairs
            ]
    return [None] * len(outs)


def follow_zeros(
    xp: Any, op: Operation, run: Callable[..., Any], values: Values, outs: Values
) -> None:
    """Note the results of `op` at the nearby point, and which of them an accident has spoiled."""
    notes = list(map(note_of, values))
    new = [
        at for at, x in enumerate(outs) if backend_if_checked(x) and id(x) not in map(id, values)
    ]
    if new and any(each.nearby is not None for each in notes):
        others = _run_again(op, run, values, outs, "nearby")
        for at in new:
            out, near = outs[at], others[at]
            if near is None or xp.any(xp.isnan(near)):  # the point has left the op's domain
                near = nudged(out) if near is None else xp.where(xp.isnan(near), nudged(out), near)
            note_for(out).nearby = near
    if new and (faults := [each.won for each in notes if each.won]):
        others = _run_again(op, run, values, outs, "spoiled")
        for at in new:
            hit = xp.isfinite(outs[at])
            _spoil(
                xp, outs[at], hit if others[at] is None else hit & xp.isnan(others[at]), min(faults)
            )
    if new and op.builtin and op.name in _ZERO_WINS:
        _find_accidents(xp, op, run, values, outs[0])


def _find_accidents(
    xp: Any, op: Operation, run: Callable[..., Any], values: Values, out: Array
) -> None:
    """Mark the results that are finite only through a zero that is gone at the nearby point."""
    for at, operand in enumerate(values[:2]):
        if (near := note_of(operand).nearby) is None or not xp.any((operand == 0) & (near != 0)):
            continue
        trial = run(*values[:at], xp.where(operand == 0, near, operand), *values[at + 1 :])
        had_nan = any(xp.any(xp.isnan(each)) for each in values if backend_if_checked(each))
        hit = xp.isfinite(out) & (xp.isinf(trial) if had_nan else ~xp.isfinite(trial))
        message = (
            f"a zero won over an infinity in {call_site_of(op)}, though no selection made that "
            "zero, so the derivative may be wrong there; rewrite the function without the singular "
            "step"
        )
        _spoil(xp, out, hit, Fault(next_level(), message))


def _spoil(xp: Any, out: Array, hit: Array, fault: Fault) -> None:
    """Note that `fault` affects the elements of `out` where `hit` holds."""
    if xp.any(hit):
        note = note_for(out)
        earlier = out if note.spoiled is None else note.spoiled
        note.spoiled, note.won = (
            xp.where(hit, xp.full_like(out, np.nan), earlier),
            note.won or fault,
        )
