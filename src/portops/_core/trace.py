"""Traces, and the immutable values that they follow.

A transform starts a `Trace` and puts its inputs in `Box`es. An op that meets boxes hands the
call to the newest of their traces, which takes its own boxes off and applies the op again.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from portops._core.config import SETTINGS, changed_settings, override
from portops._core.dtypes import Array, Device, DType, Shape
from portops._core.uses import Use

if TYPE_CHECKING:
    from portops._core.backend import Backend
    from portops._core.operation import Operation

# Ever-increasing, because a depth would give two threads' traces the same level.
next_level = itertools.count().__next__

ACTIVE: ContextVar[Trace | None] = ContextVar("portops_trace", default=None)


def value_needed(message: str) -> TypeError:
    """Return the error for code that wants an array's value, or a shape that depends on one."""
    if (around := stage()) is not None:
        around.lacked_a_value = True
    error = TypeError(message)
    vars(error)["_portops_value_needed"] = True
    return error


def comes_from_needing_a_value(error: BaseException | None) -> bool:
    """Tell whether `error`, or one that led to it, is from `value_needed`."""
    while error is not None and "_portops_value_needed" not in vars(error):
        error = error.__context__
    return error is not None


class Trace:
    """One run of a transform, used as a context manager."""

    name: ClassVar[str]
    #: Whether this trace, or one around it, rules out shapes that depend on data.
    fixed_shapes = False
    #: Whether its boxes have derivatives.
    differentiates = False
    #: Set on the outermost trace once code has asked a tracer for ``__array_namespace__()``.
    #: Outside a transform that code would get NumPy itself, whose functions give scalars and not
    #: 0-d arrays. From then on 0-d results act as scalars too: ``+=`` makes a new one.
    gives_scalars = False
    #: Where the transform's arrays are, and so where `portops.numpy` makes new ones.
    site: tuple[Backend, Device] | None = None

    def __enter__(self) -> Self:
        outer = ACTIVE.get()
        self.stage: Stage | None = None if outer is None else outer.stage
        self._outermost = outer and outer.outermost
        if outer is not None:
            self.fixed_shapes |= outer.fixed_shapes
            self.site = self.site or outer.site
        self.level = next_level()
        self.alive = True
        self._token = ACTIVE.set(self)
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self.alive = False
        ACTIVE.reset(self._token)
        # NumPy reports a refused ``out[i] = x`` as "setting an array element with a sequence".
        if kind is ValueError and hasattr(error.__cause__, "_portops_use"):
            raise error.__cause__.with_traceback(traceback) from None

    @property
    def outermost(self) -> Trace:
        return self._outermost or self

    def owns(self, value: Any) -> bool:
        """Tell whether `value` is one of this trace's boxes."""
        return isinstance(value, Box) and value.trace is self

    def check_alive(self) -> None:
        """Raise if the transform has returned."""
        if not self.alive:
            raise RuntimeError(
                f"a value traced by {self.name} was used after that call returned; "
                "return it from the function instead of storing it"
            )

    def process(self, op: Operation, backend: Backend, values: tuple[Any, ...]) -> Any:
        """Apply `op` to values of which some are this trace's boxes."""
        raise NotImplementedError

    def plan(self, op: Operation, backend: Backend, values: tuple[Any, ...]) -> Callable[..., Any]:
        """Return a function that does what `process` would, for any values with the same key.

        It outlives this trace, and serves later ones of its kind.
        """
        first = self.unboxed(values)[0][0]
        return lambda *values: values[first].trace.process(op, backend, values)

    def unboxed(self, values: tuple[Any, ...]) -> tuple[tuple[int, ...], tuple[Any, ...]]:
        """Return where this trace's boxes stand among `values`, and the values without them."""
        own, below = [], list(values)
        for position, value in enumerate(values):
            if isinstance(value, Box) and value.trace is self:
                own.append(position)
                below[position] = value.value
        return tuple(own), tuple(below)


class Stage(Trace):
    """A trace that records ops instead of running them, as `fuse`, the loops and Dask need.

    It also records the ops that have no array argument, such as `zeros`.
    """

    #: Whether `value_needed` was raised in it, even if the code then caught that.
    lacked_a_value = False
    #: Whether it records a loop's body or a branch, where a traced index stands for an int.
    is_body = False

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def __enter__(self) -> Self:
        super().__enter__()
        self.stage = self
        self._settings_token = SETTINGS.set(changed_settings(staging=True))
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        SETTINGS.reset(self._settings_token)
        super().__exit__(kind, error, traceback)

    def lift(self, value: Any) -> Any:
        """Return a plain array that has met a box as a box, so that work on it is put off too."""
        return value

    def note_made(self, array: Array) -> None:
        """Note a plain array that only tracers hold, and that nothing can therefore change."""

    def draw(self, function: Callable[[], tuple[float, ...]], count: int) -> Sequence[Any]:
        """Return `count` floats from a random `function`, which runs each time the work does."""
        return function()


class Provenance(NamedTuple):
    """The op that made a box, and what a later op needs to know of that call."""

    op: Operation
    values: tuple[Any, ...]


class Box:
    """An immutable array that a trace follows. `value` is what the trace below it sees."""

    __slots__ = ("backend", "dtype", "provenance", "shape", "trace", "value")
    backend: Backend
    trace: Trace
    value: Any
    shape: Shape
    dtype: DType
    #: None, but for the results of the few ops that have `Operation.remember`, and views of them.
    provenance: Provenance | None
    #: Whether it stands for a Python scalar, which takes the dtype of the arrays beside it.
    _weak = False
    #: Returns the tracer of such a box.
    as_tracer: Callable[[], Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def device(self) -> Device:
        value = self.value
        return value.device if isinstance(value, Box) else self.backend.device_of(value)

    def reveal(self, use: Use) -> Array:
        """Return the value below for `use`, or raise if that would give a wrong result."""
        if use.smooth:
            raise TypeError(
                f"{use.what} would lose the derivative of a value being differentiated: "
                f"{use.instead}. If no derivative is wanted, call portops.stop_gradient(x) first"
            )
        return self.value

    def is_known(self) -> bool:
        """Tell whether it has one value, which can be looked at now."""
        return not isinstance(self.value, Box) or self.value.is_known()

    def is_sure_to_equal(self, other: Self) -> bool:
        """Tell whether another box of its trace holds the same elements."""
        return surely_equal(self.value, other.value)


def surely_equal(first: Any, second: Any) -> bool:
    """Tell whether two boxes or arrays are sure to be equal. No GPU is waited for."""
    if first is second:
        return True
    if isinstance(first, Box):
        return first.trace.owns(second) and first.is_sure_to_equal(second)
    return type(first) is type(second) is np.ndarray and np.array_equal(first, second)


def stage() -> Stage | None:
    """Return the innermost stage around the code that is running, if any."""
    trace = ACTIVE.get()
    return None if trace is None else trace.stage


def newest_trace(values: Sequence[Any]) -> Trace | None:
    """Return the trace that must see an op on these values first; None if none is a box."""
    newest = None
    for value in values:
        if isinstance(value, Box) and (newest is None or value.trace.level > newest.level):
            newest = value.trace
    if newest is None:
        return None
    if not newest.alive:
        newest.check_alive()
    # To a stage, the boxes of the transforms around it are inputs like any other.
    around = (active := ACTIVE.get()) and active.stage
    return around if around and around.level > newest.level else newest


@contextmanager
def suspended() -> Iterator[None]:
    """Run as if no transform were active."""
    token = ACTIVE.set(None)
    try:
        with override(staging=False):
            yield
    finally:
        ACTIVE.reset(token)
