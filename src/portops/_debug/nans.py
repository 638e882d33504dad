"""Trace each NaN back to the op that made it."""

from __future__ import annotations

import cmath
from functools import reduce
from operator import or_
from typing import Any

from portops._core.dtypes import Array
from portops._core.kinds import Elementwise
from portops._core.operation import Operation
from portops._core.signature import Values
from portops._core.trace import next_level
from portops._debug.notes import Fault, backend_if_checked, note_for, note_of
from portops._debug.sites import call_site_of


def explain_nans(xp: Any, op: Operation, values: Values, out: Array) -> None:
    """Note where the NaNs in a result of `op` came from. `xp` is the library's own."""
    if note_of(out).nan or not xp.any(nans := xp.isnan(out)):
        return
    arrays = [each for each in values if backend_if_checked(each)]
    masks = [xp.isnan(each) for each in arrays]
    if isinstance(op, Elementwise):
        masks = [mask & nans for mask in masks]
        is_made = xp.any(nans & ~reduce(or_, masks, nans & ~nans))
    else:
        is_made = not any(map(xp.any, masks))
    carried = [note_of(x).nan for x, mask in zip(arrays, masks, strict=True) if xp.any(mask)]
    if any(carried):
        note_for(out).nan = min(filter(None, carried))
    elif is_made and not _was_asked_for(op, values):
        site = call_site_of(op)
        message = f"{site} made NaN from inputs that have none"
        if site.in_derivative and (advice := site.nan_advice):
            message += f". {advice}"
        note_for(out).nan = Fault(next_level(), message)


def _was_asked_for(op: Operation, values: Values) -> bool:
    """Tell whether the user, and not some op's own code, gave `op` the number NaN."""
    site = call_site_of(op)
    is_direct = site.op == op.name.lstrip("_") and not site.in_derivative
    return is_direct and any(
        type(each) in (float, complex) and cmath.isnan(each) for each in values
    )
