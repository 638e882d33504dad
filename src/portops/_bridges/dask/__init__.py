"""Ops on Dask arrays: lazy, and compiled chunk by chunk."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from portops._bridges.dask import chunking, combining
from portops._bridges.dask.grouping import Grouping
from portops._core.backend import Backend
from portops._core.operation import Operation
from portops._core.results import finish, map_outputs
from portops._core.signature import Values
from portops._core.trace import stage
from portops._core.tree import flatten, tree_map
from portops._transforms import boundary


def _grouped(backend: Backend, work: Callable[[Grouping], Any]) -> Any:
    """Do `work` in the grouping now open, or else in one of its own."""
    if isinstance(trace := stage(), Grouping):
        return work(trace)
    with Grouping(backend) as trace:
        out = work(trace)
    return map_outputs(trace.array_of, out)


def _run_op(backend: Backend, op: Operation, values: Values) -> Any:
    if not chunking.are_known(values):
        return op.run_unfused(backend, values)
    return _grouped(backend, lambda trace: trace.process(op, backend, values))


def _run_fused(
    backend: Backend, function: Callable[..., Any], args: Values, kwargs: dict[str, Any]
) -> Any:
    if not chunking.are_known(flatten((args, kwargs))[0]):
        return function(*args, **kwargs)
    with Grouping(backend) as trace:
        args, kwargs = boundary.as_tracers((args, kwargs))
        out = function(*args, **kwargs)
    return tree_map(lambda leaf: trace.array_of(finish(leaf)), out)


def attach(backend: Backend) -> None:
    """Make ops on Dask arrays build tasks that run compiled."""
    backend.intercept = partial(_run_op, backend)
    backend.intercept_fused = partial(_run_fused, backend)
    chunking.register(backend)
    combining.register()
