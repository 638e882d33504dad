"""Batching: a boxed value has one more axis, at the front, than it shows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

from portops._core import normalize_axis
from portops._core.backend import Backend, backend_of, device_of, is_array, is_scalar, namespace
from portops._core.derivatives import Derivatives, Positions
from portops._core.dtypes import Array, Spec
from portops._core.kinds import Elementwise, Reduction
from portops._core.namespace import OPS, Namespace
from portops._core.op import Op
from portops._core.operation import Tier
from portops._core.results import finish, map_outputs, run_traced, wrap
from portops._core.signature import Values
from portops._core.trace import Box, Trace, drawing_for_each
from portops._core.tracer import unwrap
from portops._core.tree import flatten, flatten_like, unflatten
from portops._core.warn import Warner
from portops._transforms import boundary
from portops._transforms.transformed import Transformed
from portops._transforms.traps import any_written, check_escapes, check_writes

Mask = tuple[bool, ...]


class Batched(Box):
    __slots__ = ()

    def __init__(self, trace: Trace, backend: Backend, value: Any) -> None:
        self.trace, self.backend, self.value = trace, backend, value
        self.shape, self.dtype = tuple(value.shape[1:]), value.dtype

    def reveal(self, use: str, *, smooth: bool) -> Array:
        raise TypeError(
            f"{use} needs one value, but under vmap there is one for each member of the batch; "
            "choose with xp.where instead of branching"
        )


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
            raise NotImplementedError(f"the op {op.name} has no rule for vmap")
        else:
            mask = tuple(map(self.owns, values))
            out = op.derived(_MappedOp, mask).apply(backend, self.unboxed(values)[1])
        return map_outputs(self.box, out)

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
    """`vmap` for ``function(xp, *values)``."""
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


def _move_axis(value: Any, source: int, target: int) -> Any:
    return value if source == target else _call("moveaxis", value, source, target)


def _mapped_inputs(leaves: Sequence[Any], axes: Sequence[Any]) -> dict[int, Any]:
    """Return the leaves to map over, by index, with that axis first."""
    mapped = {}
    for index, (leaf, axis) in enumerate(zip(leaves, axes, strict=True)):
        if axis is not None and leaf is not None:
            if not is_array(leaf):
                raise TypeError(f"vmap: cannot map over {leaf!r}; give it None in in_axes")
            source = normalize_axis(axis, leaf.ndim, "vmap: in_axes")
            mapped[index] = _move_axis(leaf, source, 0)
    sizes = sorted({value.shape[0] for value in mapped.values()})
    if len(sizes) != 1:
        raise ValueError(f"vmap: the mapped axes must have one length, got {sizes or 'no array'}")
    return mapped


def _mapped_output(trace: BatchTrace, leaf: Any, axis: Any, neighbours: Sequence[Any]) -> Any:
    if axis == 0 and type(axis) is int and trace.owns(leaf):
        return leaf.value
    if axis is None:
        if trace.owns(leaf):
            raise ValueError("vmap: out_axes is None for a result that varies over the batch")
        return leaf
    if type(leaf) in (int, bool):
        like = next(filter(is_array, neighbours))
        leaf = unwrap(namespace(like).full((), leaf, device=device_of(like)))
    elif is_scalar(leaf):
        leaf = boundary.scalar_to_array(leaf, neighbours, "vmap")
    if not is_array(leaf):
        return leaf
    stacked = trace.unbox(leaf)
    return _move_axis(stacked, 0, normalize_axis(axis, stacked.ndim, "vmap: out_axes"))


def vmap(
    f: Callable[..., Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    *,
    randomness: Literal["same", "different"] = "same",
) -> Callable[..., Any]:
    """Make a function that maps `f` over an axis of its arguments, with no Python loop.

    `in_axes` is an int, None, or a tuple with an entry for each positional argument; an entry
    may mirror a nested container. Keyword arrays are mapped over axis 0. `out_axes` says the
    same of the result. Every member of the batch gets the same draws from a random op, or its own
    if `randomness` is "different". A key that is passed as ``rng=`` settles the draws by itself.

    Examples
    --------
    >>> po.vmap(po.logsumexp)(np.zeros((2, 1)))
    array([0., 0.])
    """
    if randomness not in ("same", "different"):
        raise ValueError(f"vmap: randomness must be 'same' or 'different', got {randomness!r}")
    return Transformed(_vmap, f, (in_axes, out_axes, randomness), Warner())


def _members_draw(trace: BatchTrace, like: Any) -> AbstractContextManager[None]:
    return drawing_for_each(trace.box(namespace(like)._positions((trace.size,), like)))


def _vmap(
    f: Callable[..., Any], options: Values, warner: Warner, /, *args: Any, **kwargs: Any
) -> Any:
    in_axes, out_axes, randomness = options
    given, structure = flatten(args)
    axes = flatten_like(structure, in_axes, "vmap: in_axes", spread=True)
    if kwargs:
        named, named_structure = flatten(kwargs)
        given += named
        axes += [0 if is_array(leaf) else None for leaf in named]
    leaves = list(map(boundary.enter, given))
    inputs = _mapped_inputs(leaves, axes)
    first = next(iter(inputs.values()))
    with (
        BatchTrace(first.shape[0]) as trace,
        _members_draw(trace, first) if randomness == "different" else nullcontext(),
    ):
        for at, value in inputs.items():
            given[at] = trace.box(value)
        unplaced = iter(tracers := list(map(boundary.as_tracer, given)))
        args = unflatten(structure, unplaced)
        kwargs = kwargs and unflatten(named_structure, unplaced)
        results, out_structure = boundary.results_of(out := f(*args, **kwargs))
    if any_written(tracers):
        check_writes(warner, "vmap", f, (args, kwargs), out)
    check_escapes(warner, "vmap", results)
    targets = flatten_like(out_structure, out_axes, "vmap: out_axes", spread=True)
    for at, axis in enumerate(targets):
        results[at] = _mapped_output(trace, results[at], axis, leaves)
    return unflatten(out_structure, map(boundary.leave, boundary.unshared(results, leaves)))
