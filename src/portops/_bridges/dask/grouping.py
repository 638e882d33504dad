"""The trace that gathers ops into groups, each of which Dask runs as one task for each chunk.

The function is traced on the shapes of whole arrays, so it can use those shapes freely. An op
joins a group if each chunk of its result needs only the matching chunks of its arguments:
elementwise ops, and reductions over axes that are in one chunk. Any other op ends the group.
"""

from __future__ import annotations

import os
import uuid
from collections import Counter
from dataclasses import dataclass
from functools import partial
from operator import getitem
from typing import Any, Self

import dask.array as da
import numpy as np

from portops._bridges.dask.chunking import (
    Chunks,
    are_known,
    common_chunks,
    constant_of,
    fitted,
    remember,
)
from portops._core import Array, Device, DType, Namespace, Shape, broadcast_shapes
from portops._core.backend import Backend, backend_named
from portops._core.config import config, override
from portops._core.kinds import Elementwise, Reduction
from portops._core.namespace import OPS
from portops._core.op import Op
from portops._core.operation import Derived, Tier, cache_beside
from portops._core.results import finish, map_outputs, run_traced
from portops._core.signature import Values
from portops._core.trace import Box, Stage, next_level, suspended
from portops._core.uses import Use
from portops._core.walk import reachable
from portops._primitives.arrays.views import broadcast_to, reshape

#: If their argument is filled with one number, so is their result.
_KEEP_CONSTANTS = (reshape, broadcast_to)
_PROCESS = uuid.uuid4().hex


class Deferred(Box):
    """The result of an op in a group. `value` is its Dask array, once something has needed it."""

    __slots__ = ("chunks", "op", "order", "values", "whole")

    def __init__(
        self, trace: Grouping, op: Op[..., Any], values: Values, chunks: Chunks, dtype: DType
    ) -> None:
        self.trace, self.backend, self.value = trace, trace.backend, None
        self.provenance = None
        self.op, self.values, self.chunks = op, values, chunks
        self.shape, self.dtype = tuple(map(sum, chunks)), dtype
        self.order = next_level()
        #: The axes, counted from the back, that reductions in its group need in one chunk.
        self.whole: frozenset[int] = frozenset().union(*[x.whole for x in _open(values)])

    @property
    def device(self) -> Device:
        return "cpu"

    def reveal(self, use: Use) -> Array:
        return self.array()

    def array(self) -> Array:
        """End the group here, and return this result as a Dask array."""
        if self.value is None:
            self.value, self.values = _blockwise(self), ()
        return self.value


def _is_lazy(value: Any) -> bool:
    return isinstance(value, (da.Array, Deferred))


def _open(values: Values) -> list[Deferred]:
    """Return the values whose groups can still grow."""
    return [each for each in values if type(each) is Deferred and each.value is None]


@dataclass(frozen=True)
class Group:
    """A task. Each step names its arguments by their place among the inputs, then the results."""

    steps: tuple[tuple[Op[..., Any], tuple[int, ...]], ...]
    jit: bool

    def __call__(self, parameters: _Parameters, *blocks: Array) -> Array:
        values = (*map(np.asanyarray, blocks), *parameters.values)
        with suspended(), override(jit=self.jit, num_threads=1):  # the threads are Dask's
            return _as_operation(self).apply(backend_named("numpy"), values)

    def __dask_tokenize__(self) -> Any:
        # Dask's own way would have it remember each op's class, and so keep the op alive.
        ours = (_PROCESS, os.getpid())
        names = [op.name if op.builtin else (ours, op._age) for op, _ in self.steps]
        return names, [places for _, places in self.steps], self.jit

    def replay(self, xp: Namespace, *inputs: Any) -> Any:
        known = dict(enumerate(inputs))
        uses = Counter([place for _, places in self.steps for place in places])
        for here, (op, places) in enumerate(self.steps, len(inputs)):
            values = tuple([finish(known[place]) for place in places])
            known[here] = op.apply(xp._backend, values)
            del values
            for place in places:  # with no compiler, each result takes a chunk's memory
                uses[place] -= 1
                if not uses[place]:
                    del known[place]
        return known[here]


def _as_operation(group: Group) -> Derived:
    cache = cache_beside(ops := [op for op, _ in group.steps])
    return cache.get(group) or cache.put(group, Derived("a group of ops", group.replay, *ops))


@dataclass(frozen=True)
class _Parameters:
    """Keeps Dask from reading tuples and strings as tasks and keys."""

    values: Values


def _blockwise(result: Deferred) -> Array:
    """Return the array that the ops leading to `result` compute, as one layer of tasks."""
    found = reachable([result], lambda node: _open(node.values))
    nodes = sorted(found, key=lambda node: node.order)
    given = [
        [x.value if isinstance(x, Box) and x not in found else x for x in n.values] for n in nodes
    ]
    arrays = {id(x): x for values in given for x in values if isinstance(x, da.Array)}
    others = [x for values in given for x in values if not _is_lazy(x)]
    places = {key: place for place, key in enumerate(arrays)}
    places |= {id(node): place for place, node in enumerate(nodes, len(arrays) + len(others))}
    next_other = iter(range(len(arrays), len(arrays) + len(others)))
    steps = tuple(
        (node.op, tuple([places[id(x)] if _is_lazy(x) else next(next_other) for x in values]))
        for node, values in zip(nodes, given, strict=True)
    )
    axes = tuple(range(result.ndim))
    operands = [(fitted(x, result.chunks), axes[result.ndim - x.ndim :]) for x in arrays.values()]
    return da.blockwise(
        *(partial(Group(steps, config.jit), _Parameters(tuple(others))), axes),
        *[each for pair in operands for each in pair],
        align_arrays=False,
        adjust_chunks=dict(enumerate(result.chunks)),
        meta=np.empty((0,) * result.ndim, result.dtype),
        token=result.op.name.lstrip("_"),
    )


def _sample(x: Array) -> Array:
    constant = constant_of(x)
    return np.full((1,) * x.ndim, 1 if constant is None else constant, x.dtype)


def _on_samples(op: Op[..., Any], values: Values) -> Any:
    """Run `op` on one element. Return None unless that gives an array, or a plain tuple of them."""
    samples = [_sample(x) if _is_lazy(x) else x for x in values]
    try:
        with suspended():
            out = op.run_unfused(backend_named("numpy"), tuple(samples))
    except Exception:  # if it is a real error, the op raises it again on the real arrays
        return None
    parts = out if type(out) is tuple and isinstance(op, Elementwise) else (out,)
    return out if parts and all(isinstance(each, np.ndarray) for each in parts) else None


class Grouping(Stage):
    name = "fuse"

    def __enter__(self) -> Self:
        super().__enter__()
        self.level = -1  # it stands for plain arrays, so every transform comes first
        return self

    def array_of(self, value: Any) -> Any:
        """Return one of this trace's boxes as a Dask array, and anything else as it is."""
        return value.array() if self.owns(value) else value

    def process(self, op: Any, backend: Backend, values: Values) -> Any:
        for value in values:
            if isinstance(value, da.Array):
                remember(value)
        if (deferred := self._defer(op, values)) is not None:
            return deferred
        if op.tier is Tier.PRIMITIVE or (isinstance(op, Op) and op.own_function(backend)):
            return op.run_unfused(backend, tuple(map(self.array_of, values)))
        return run_traced(backend, op.evaluate, values)

    def _defer(self, op: Op[..., Any], values: Values) -> Any:
        """Add `op` to its arguments' groups, or return None if it cannot run chunk by chunk."""
        if op in _KEEP_CONSTANTS:
            return self._rearranged(op, values)
        local = isinstance(op, (Elementwise, Reduction)) and op.tier is not Tier.COMPOSITE
        local = local and not (op.shares_memory or self.backend.name in op.stand_ins)
        if not local or not are_known(values):
            return None
        operands = [x.chunks for x in values if _is_lazy(x)]
        if not operands:
            return None
        chunks = common_chunks(operands)
        if isinstance(op, Reduction):
            return self._defer_reduction(op, values, chunks)
        return self._defer_elementwise(op, values, chunks)

    # Ops on arrays filled with one number are worked out now.
    # A cotangent is often such an array. As a task, it would lead Dask to run the whole forward
    # pass first, and so to hold every chunk of the data.
    def _filled(self, shape: Shape, constant: Array) -> Array:
        return OPS["_full"].run_unfused(
            self.backend, (shape, constant.item(), constant.dtype, None)
        )

    def _rearranged(self, op: Op[..., Any], values: Values) -> Any:
        x, shape = values[:2]
        if x.shape == shape and True not in values[2:]:  # `reshape` may be asked for a copy
            return x
        if (constant := constant_of(x)) is None:
            return None
        return self._filled(op.run_unfused(self.backend, values).shape, constant)

    def _defer_elementwise(self, op: Op[..., Any], values: Values, chunks: Chunks) -> Any:
        shape = tuple(map(sum, chunks))
        varying = [x for x in values if _is_lazy(x) and constant_of(x) is None]
        if not varying:
            sample = _on_samples(op, values)
            return None if sample is None else map_outputs(partial(self._filled, shape), sample)
        if broadcast_shapes(*[x.shape for x in varying]) == shape:
            chunks = common_chunks([x.chunks for x in varying])
            values = tuple([x if (c := constant_of(x)) is None else c for x in values])
        return self._join(op, values, chunks)

    def _defer_reduction(self, op: Reduction[..., Any], values: Values, chunks: Chunks) -> Any:
        axes = values[op.axis_at]
        if any(len(chunks[axis]) > 1 for axis in axes):
            return None
        left = tuple([(1,) if axis in axes else cut for axis, cut in enumerate(chunks)])
        if (result := self._join(op, op.keeping_dims(values), left)) is None:
            return None
        result.whole |= {axis - len(chunks) for axis in axes}
        return result if values[op.keepdims_at] else result.array().squeeze(axes)

    def _join(self, op: Op[..., Any], values: Values, chunks: Chunks) -> Any:
        if (sample := _on_samples(op, values)) is None:
            return None
        for operand in _open(values):
            if any(len(chunks[axis]) > 1 for axis in operand.whole):
                operand.array()
        if type(sample) is not tuple:
            return Deferred(self, op, values, chunks, sample.dtype)
        # Several results end the group. Each task gives a tuple, from which they are picked.
        tuples = Deferred(self, op, values, chunks, sample[0].dtype).array()
        metas = [np.empty((0,) * len(chunks), each.dtype) for each in sample]
        return tuple([tuples.map_blocks(getitem, at, meta=x) for at, x in enumerate(metas)])
