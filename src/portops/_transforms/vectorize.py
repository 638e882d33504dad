"""`vmap`, which takes a user's arguments into the batching trace, and its results out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, Literal, NamedTuple

from portops._core.backend import device_of, is_array, is_scalar, namespace
from portops._core.draws import Replay, drawing_for_each
from portops._core.namespace import OPS
from portops._core.results import wrap
from portops._core.shapes import checked_count, normalize_axis
from portops._core.trace import stage
from portops._core.tracer import unwrap
from portops._core.tree import Structure, flatten, flatten_like, unflatten
from portops._core.warn import Warner
from portops._primitives.arrays.manipulation import split_at
from portops._transforms import boundary
from portops._transforms.batch import BatchTrace
from portops._transforms.transformed import Transformed
from portops._transforms.traps import any_written, argument_names, check_escapes, check_writes


class _Options(NamedTuple):
    in_axes: Any
    out_axes: Any
    randomness: str
    chunk_size: int | None


def checked_chunk_size(caller: str, chunk_size: Any) -> int | None:
    """Return a transform's `chunk_size` as an int or None, or raise."""
    return None if chunk_size is None else checked_count(chunk_size, f"{caller}: chunk_size", 1)


def _move_axis(value: Any, source: int, target: int) -> Any:
    return value if source == target else unwrap(OPS["moveaxis"](wrap(value), source, target))


class _Call:
    """A call of `f` on a batch."""

    def __init__(
        self, f: Callable[..., Any], options: _Options, warner: Warner, args: Any, kwargs: Any
    ) -> None:
        self.f, self.options, self.warner = f, options, warner
        self.given, self.structure = flatten((args, kwargs))
        assert self.structure is not None
        axes = flatten_like(
            self.structure.children[0], options.in_axes, "vmap: in_axes", spread=True
        )
        axes += [0 if is_array(leaf) else None for leaf in self.given[len(axes) :]]
        self.leaves = list(map(boundary.enter, self.given))
        #: The leaves to map over, by index, with that axis first.
        self.mapped = {
            at: self._axis_first(at, axis)
            for at, axis in enumerate(axes)
            if axis is not None and self.leaves[at] is not None
        }
        if len(sizes := {value.shape[0] for value in self.mapped.values()}) != 1:
            found = [f"{self._name(at)} has {x.shape[0]}" for at, x in self.mapped.items()]
            raise ValueError(
                f"vmap: the mapped axes must have one length, got {sorted(sizes) or 'no array'}"
                + "".join(f"; {each}" for each in found)
            )
        (self.size,) = sizes

    def _name(self, at: int) -> str:
        return argument_names(self.f, self.structure)[at]

    def _axis_first(self, at: int, axis: Any) -> Any:
        if not is_array(leaf := self.leaves[at]):
            raise TypeError(
                f"vmap: cannot map over {leaf!r} in {self._name(at)}; give it None in in_axes"
            )
        try:
            return _move_axis(leaf, normalize_axis(axis, leaf.ndim, "vmap: in_axes"), 0)
        except ValueError as error:
            raise ValueError(f"{error}, which {self._name(at)} has") from None

    def on_members(
        self, mapped: dict[int, Any], start: int
    ) -> tuple[list[Any], list[Any], Structure]:
        """Call `f` on the members from `start` on. Return its results, their axes and structure."""
        first, given = next(iter(mapped.values())), self.given.copy()
        with BatchTrace(first.shape[0]) as trace:
            trace.site = boundary.site_of([first])
            for at, value in mapped.items():
                given[at] = trace.box(value)
            args, kwargs = unflatten(
                self.structure, tracers := list(map(boundary.as_tracer, given))
            )
            draws: Any = nullcontext()
            if self.options.randomness == "different":
                members = namespace(first)._positions((trace.size,), first)
                draws = drawing_for_each(
                    trace.box(OPS["add"](members, start) if start else members)
                )
            with draws:
                results, structure = boundary.results_of(out := self.f(*args, **kwargs))
        if any_written(tracers):
            check_writes(self.warner, "vmap", self.f, (args, kwargs), out)
        check_escapes(self.warner, "vmap", results)
        axes = flatten_like(structure, self.options.out_axes, "vmap: out_axes", spread=True)
        pairs = zip(results, axes, strict=True)
        return [_mapped_output(trace, *pair, self.leaves) for pair in pairs], axes, structure

    def in_chunks(self, length: int) -> tuple[list[Any], Structure]:
        """Return the results for the whole batch, from calls on so many members at a time."""
        starts, replay, chunks = range(0, self.size, length), Replay(stage()), []
        whole, bounds = {at: wrap(x) for at, x in self.mapped.items()}, (*starts, self.size)
        parts = {at: split_at(namespace(x), x, 0, bounds) for at, x in whole.items()}
        for index, start in enumerate(starts):
            with replay.from_the_start():
                mapped = {at: unwrap(each[index]) for at, each in parts.items()}
                results, axes, structure = self.on_members(mapped, start)
            chunks.append(results)
        return [
            unwrap(OPS["concat"](list(map(wrap, each)), axis=axis))
            if axis is not None and is_array(each[0])
            else each[0]
            for each, axis in zip(zip(*chunks, strict=True), axes, strict=True)
        ], structure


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
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """Make a function that maps `f` over an axis of its arguments, with no Python loop.

    It gives what ``stack([f(x) for x in xs])`` would.

    Parameters
    ----------
    f
        A function for one member of the batch. It cannot branch on a value that is mapped.
    in_axes
        The axis to map over, None for no axis, or a tuple with an entry for each positional
        argument. An entry may mirror a nested container. Keyword arrays are mapped over axis 0.
    out_axes
        Where the mapped axis goes in the result, in the same form. None is for a result that does
        not vary over the batch.
    randomness
        Whether every member gets the "same" draws from a random op, or "different" ones. A key that
        is passed as ``rng=`` settles the draws by itself.
    chunk_size
        Call `f` on so many members at a time, which bounds the memory that its steps take. The
        results are the same, the draws of random ops included.

    Examples
    --------
    >>> slope = po.grad(lambda w, x: (w * x) ** 2)
    >>> po.vmap(slope, in_axes=(None, 0))(0.5, np.array([1.0, 2.0, 3.0]))
    array([1., 4., 9.])
    """
    if randomness not in ("same", "different"):
        raise ValueError(f"vmap: randomness must be 'same' or 'different', got {randomness!r}")
    options = _Options(in_axes, out_axes, randomness, checked_chunk_size("vmap", chunk_size))
    return Transformed(_vmap, f, options, Warner())


def _vmap(
    f: Callable[..., Any], options: _Options, warner: Warner, /, *args: Any, **kwargs: Any
) -> Any:
    call = _Call(f, options, warner, args, kwargs)
    if options.chunk_size is None or call.size <= options.chunk_size:
        results, _, structure = call.on_members(call.mapped, 0)
    else:
        results, structure = call.in_chunks(options.chunk_size)
    return unflatten(structure, map(boundary.leave, boundary.unshared(results, call.leaves)))
