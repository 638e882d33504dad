"""Traces, and the immutable values that they follow.

A transform starts a `Trace` and puts its inputs in `Box`es. An op that meets boxes hands the
call to the newest of their traces, which takes its own boxes off and applies the op again.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, Self

from portops._core.dtypes import Array, Device, DType, Shape

if TYPE_CHECKING:
    from portops._core.backend import Backend
    from portops._core.op import Op

# Ever-increasing, because a depth would give two threads' traces the same level.
next_level = itertools.count().__next__

ACTIVE: ContextVar[Trace | None] = ContextVar("portops_trace", default=None)


class Trace:
    """One run of a transform, used as a context manager."""

    name: ClassVar[str]
    #: Whether this trace, or one around it, rules out shapes that depend on data.
    fixed_shapes = False

    def __enter__(self) -> Self:
        outer = ACTIVE.get()
        #: The trace of `fuse` around this one, which also records ops that have no inputs.
        self.stage: Any = None if outer is None else outer.stage
        self.fixed_shapes |= outer is not None and outer.fixed_shapes
        self.level = next_level()
        self.alive = True
        self._token = ACTIVE.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self.alive = False
        ACTIVE.reset(self._token)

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

    def call_quickly(self, op: Op[..., Any], args: tuple[Any, ...]) -> Any:
        """Return the result of a call, unchecked as yet, if there is a quicker way; else None."""
        return None

    def process(self, op: Op[..., Any], backend: Backend, values: tuple[Any, ...]) -> Any:
        """Apply `op` to values of which some are this trace's boxes."""
        raise NotImplementedError


class Box:
    """An immutable array that a trace follows. `value` is what the trace below it sees."""

    __slots__ = ("backend", "trace", "value")
    backend: Backend
    trace: Trace
    value: Any
    #: Whether it stands for a Python scalar.
    _weak = False

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def device(self) -> Device:
        value = self.value
        return value.device if isinstance(value, Box) else self.backend.device_of(value)

    def reveal(self, use: str, *, smooth: bool) -> Array:
        """Return the value below for `use`, or raise if that would give a wrong result.

        A `smooth` use, unlike ``bool()``, would carry a derivative out of sight.
        """
        if smooth:
            raise TypeError(
                f"{use} would lose the derivative of a value being differentiated; use the "
                "functions of portops.namespace(x), or portops.stop_gradient(x) first"
            )
        return self.value


def stage() -> Any:
    """Return the trace of the `fuse` call now recording, if any."""
    trace = ACTIVE.get()
    return None if trace is None else trace.stage


@contextmanager
def suspended() -> Iterator[None]:
    """Run as if no transform were active."""
    token = ACTIVE.set(None)
    try:
        yield
    finally:
        ACTIVE.reset(token)
