"""Batching: a boxed value has one more axis, at the front, than it shows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from portops._core.backend import Backend, backend_of, is_array
from portops._core.derivatives import Derivatives, Positions
from portops._core.dtypes import Array, Spec
from portops._core.kinds import Elementwise, Reduction
from portops._core.namespace import OPS, Namespace
from portops._core.op import Op
from portops._core.operation import Tier
from portops._core.results import (
    finish,
    list_outputs,
    map_outputs,
    rebuild_outputs,
    run_traced,
    wrap,
)
from portops._core.signature import Values
from portops._core.trace import Box, Trace
from portops._core.tracer import unwrap
from portops._core.uses import Use

Mask = tuple[bool, ...]


class Batched(Box):
    """A batch of arrays, stacked in `value`, that looks like one of them."""

    __slots__ = ()

    def __init__(self, trace: Trace, backend: Backend, value: Any) -> None:
        self.trace, self.backend, self.value = trace, backend, value
        self.shape, self.dtype, self.provenance = tuple(value.shape[1:]), value.dtype, None

    def reveal(self, use: Use) -> Array:
        raise TypeError(
            f"{use.what} needs one value, but under vmap there is one for each member of the "
            f"batch: {use.instead}"
        )

    def is_known(self) -> bool:
        return False


def _call(name: str, value: Any, *parameters: Any) -> Any:
    return unwrap(OPS[name](wrap(value), *parameters))


class BatchTrace(Trace):
    name = "vmap"
    fixed_shapes = True

    def __init__(self, size: int) -> None:
        self.size = size

    def process(self, op: Any, backend: Backend, values: Values) -> Any:
        if isinstance(op, (Elementwise, Reduction)) and op.batch_rule is None:
            out = op.apply(backend, self._aligned(op, values))
        elif op.batch_rule is not None:
            stacked = tuple([self._with_axis(value) for value in values])
            out = run_traced(backend, functools.partial(self._by_rule, op), stacked)
        elif op.tier is Tier.PRIMITIVE:
            out = self._member_by_member(op, backend, values)
        else:
            mask = tuple(map(self.owns, values))
            out = op.derived(_MappedOp, mask).apply(backend, self.unboxed(values)[1])
        return map_outputs(self.box, out)

    def _member_by_member(self, op: Op[..., Any], backend: Backend, values: Values) -> Any:
        def members(value: Any) -> Sequence[Any]:
            if not self.owns(value):
                return [value] * max(self.size, 1)
            if not self.size:  # one member of zeros tells the shapes
                return [_call("sum", value.value, 0)]
            return list(map(unwrap, OPS["unstack"](wrap(value.value))))

        outs = [op.apply(backend, each) for each in zip(*map(members, values), strict=True)]
        columns = zip(*map(list_outputs, outs), strict=True)
        stacked = [OPS["stack"](list(map(wrap, each)))[: self.size] for each in columns]
        return rebuild_outputs(outs[0], stacked)

    def _aligned(self, op: Op[..., Any], values: Values) -> Values:
        """Put the batch axis in front of every axis that the values broadcast to."""
        ndim = max(value.ndim for value in values if is_array(value))
        aligned = list(values)
        for position, value in enumerate(values):
            if self.owns(value):
                shape = (self.size, *[1] * (ndim - value.ndim), *value.shape)
                same = value.ndim == ndim
                aligned[position] = value.value if same else _call("reshape", value.value, shape)
            elif isinstance(op, Reduction) and is_array(value) and value.ndim == ndim:
                aligned[position] = self._with_axis(value)  # so that `axis` still fits it
        if isinstance(op, Reduction):
            aligned[op.axis_at] = tuple(axis + 1 for axis in values[op.axis_at])
        return tuple(aligned)

    def _with_axis(self, value: Any) -> Any:
        if self.owns(value):
            return value.value
        return _call("reshape", value, (1, *value.shape)) if is_array(value) else value

    def _by_rule(self, op: Op[..., Any], xp: Namespace, *values: Any) -> Any:
        assert op.batch_rule is not None
        return op.batch_rule((self.size,), xp, values, None)

    def box(self, value: Any) -> Any:
        """Hide the first axis of an array or of a `Spec`."""
        if isinstance(value, Spec):
            return Spec(value.shape[1:], value.dtype)
        backend = backend_of(value)
        return value if backend is None else Batched(self, backend, unwrap(value))

    def unbox(self, value: Any) -> Any:
        """Show the batch axis again, repeating an array that does not vary along it."""
        if self.owns(value):
            return value.value
        return _call("broadcast_to", value, (self.size, *value.shape)) if is_array(value) else value


def _map_flat(function: Callable[..., Any], xp: Namespace, mask: Mask, values: Values) -> Any:
    """`vmap` for ``function(xp, *values)``, over the first axis of the values that `mask` marks."""
    pairs = list(zip(map(finish, values), mask, strict=True))
    size = next(value.shape[0] for value, own in pairs if own and value is not None)
    with BatchTrace(size) as trace:
        boxed = tuple([trace.box(value) if own else value for value, own in pairs])
        out = run_traced(xp._backend, function, boxed)
    return map_outputs(lambda result: wrap(trace.unbox(result)), out)


class _MappedDerivatives(Derivatives):
    op: _MappedOp

    def varying(self, positions: Sequence[int]) -> Positions:
        return self.op.inner.derivatives.varying(positions)

    def needs(self, positions: Positions, count: int) -> tuple[set[int], bool]:
        return self.op.inner.derivatives.needs(positions, count)

    def transposed(self, positions: Positions, count: int, xp: Namespace, *flat: Any) -> Values:
        inner = functools.partial(self.op.inner.derivatives.transposed, positions, count)
        results = _map_flat(inner, xp, (*[True] * (2 * count), *self.op.mask), flat)
        return tuple(
            result if result is None or self.op.mask[at] else OPS["sum"](result, axis=0)
            for result, at in zip(results, positions, strict=True)
        )

    def linearized(self, positions: Positions, count: int, xp: Namespace, *flat: Any) -> Values:
        moving = [self.op.mask[position] for position in positions]
        inner = functools.partial(self.op.inner.derivatives.linearized, positions, count)
        return _map_flat(inner, xp, (*moving, *[True] * count, *self.op.mask), flat)


class _MappedOp(Op[..., Any]):
    """An op with its forward and its rules batched; tracing the forward would lose the rules."""

    derivatives_type = _MappedDerivatives

    def __init__(self, inner: Op[..., Any], mask: Mask) -> None:
        def forward(xp: Namespace, /, *values: Any) -> Any:
            return _map_flat(inner.evaluate, xp, mask, values)

        super().__init__(forward, name=inner.name, widen=False, fusible=inner.fusible)
        self.inner, self.mask = inner, mask

    def sources(self) -> list[Any]:
        return [self.inner]
