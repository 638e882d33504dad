"""Decide between a routine and the library, and keep a plan for each layout of the arguments."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from portops._core.plan import Run
from portops._core.signature import Values
from portops._fuse.compile import after_fault
from portops._fuse.routines import elimination, fourier, product, triangles

_MOST_LAYOUTS = 16

#: For each op: whether its routine suits arguments of these shapes and dtypes, and how to plan it.
_ROUTINES: dict[str, tuple[Callable[..., bool], Callable[..., Run]]] = {
    "matmul": (product.suits, partial(product.plan, zero_wins=False)),
    "chain_matmul": (product.suits, partial(product.plan, zero_wins=True)),
    "_solve_triangular": (triangles.suits_solve, triangles.plan_solve),
    "linalg.cholesky": (triangles.suits_cholesky, triangles.plan_cholesky),
    "_fftn": (fourier.suits_complex, fourier.plan_complex),
    "_rfft": (fourier.suits_from_real, fourier.plan_from_real),
    "_irfft": (fourier.suits_to_real, fourier.plan_to_real),
    **{name: (elimination.suits, plan) for name, plan in elimination.PLANS.items()},
}


def routine(name: str, library: Run, arguments: Values) -> Run | None:
    """Return what to call in place of `library`, if anything. Its first call compiles it."""
    if name not in _ROUTINES or not _ROUTINES[name][0](*arguments):
        return None
    (suits, plan), count = _ROUTINES[name], sum(type(x) is np.ndarray for x in arguments)
    plans: dict[Any, Run] = {}

    def new_plan(values: Values) -> Run:
        try:
            return plan(library, *values) if suits(*values) else library
        except Exception as error:
            return after_fault(error, name, name, library)

    def run(*values: Any) -> Any:
        layout = tuple([(x.shape, x.strides, x.dtype) for x in values[:count]])
        if (found := plans.get(layout)) is None:
            if len(plans) >= _MOST_LAYOUTS:
                plans.clear()
            found = plans[layout] = new_plan(values)
        return found(*values)

    return run
