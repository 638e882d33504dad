"""Let a traced value remember the op that made it, through views and indexing.

The chain rule sees one op at a time. For a few pairs of ops that loses a derivative, so the second
op looks at where its argument came from: see `Operation.rewrites`.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from portops._core.backend import Backend
from portops._core.operation import Operation
from portops._core.signature import Values
from portops._core.trace import Box, Provenance, Trace
from portops._primitives.arrays.views import _slice, broadcast_to, permute_dims, reshape
from portops._primitives.elementwise.signs import conj
from portops._primitives.indexing.gather import _gather

#: These ops only pick or move the elements of their first argument, up to conjugation.
_MOVES = (reshape, permute_dims, broadcast_to, _slice, _gather, conj)
# Remembering keeps every array on the way in memory, so it stops after this many moves.
_MOST_MOVES = 8


def before_moves(box: Box) -> tuple[Box, list[Provenance]]:
    """Return the box whose elements were moved to make this one, and the moves in order."""
    moves: list[Provenance] = []
    while box.provenance is not None and box.provenance.op in _MOVES:
        moves.insert(0, box.provenance)
        box = box.provenance.values[0]
    return box, moves


def made_by(value: Any) -> Operation | None:
    """Return the op that computed the elements of `value`, if it remembers."""
    provenance = before_moves(value)[0].provenance if isinstance(value, Box) else None
    return None if provenance is None else provenance.op


def moved_alike(backend: Backend, value: Any, moves: list[Provenance]) -> Any:
    """Apply these moves to another array."""
    for move in moves:
        value = move.op.apply(backend, (value, *move.values[1:]))
    return value


def _move(op: Operation, trace: Trace, backend: Backend, values: Values) -> Any:
    """Apply one of `_MOVES`, and let its result remember what its argument remembered."""
    out, (x, *rest) = trace.process(op, backend, values), values
    if trace.owns(out) and made_by(x) and len(before_moves(x)[1]) < _MOST_MOVES:
        # The caller may overwrite an array of indices.
        rest = [each.copy() if type(each) is np.ndarray else each for each in rest]
        out.provenance = Provenance(op, (x, *rest))
    return out


for _op in _MOVES:
    _op.rewrites += (partial(_move, _op),)
