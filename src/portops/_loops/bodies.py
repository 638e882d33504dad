"""Record a function as the body of a loop or a branch, on any back end."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from portops._core import uses
from portops._core.backend import Backend, is_scalar
from portops._core.dtypes import Array, Device, DType, Spec
from portops._core.namespace import Namespace
from portops._core.op import Op
from portops._core.plan import in_own_context
from portops._core.results import finish
from portops._core.signature import Values
from portops._core.trace import Stage, stage, suspended, value_needed
from portops._traced.function import TracedFunction, Variable, variables_in
from portops._traced.record import Recorder, Staged, StagedFloat
from portops._traced.result_shapes import results_in_library
from portops._transforms import boundary

#: A function of flat lists of arrays, plain or traced.
Flat = Callable[..., Sequence[Any]]

_WRAP = "wrap a closed-over array inside the body, as in xp.asarray(table)[i]"
_ADVICE = {
    uses.BOOL: "branch with portops.cond or xp.where, and write & | ~ for `and`, `or` and `not`",
    uses.INDEX: f"{_WRAP}, and for a slice, index with i + xp.arange(width)",
    uses.TO_NUMPY: f"{_WRAP}; {uses.TO_NUMPY.instead}",
}


class _BodyBox(Staged):
    """An array in a loop's body. Only its error for a missing value differs from `fuse`'s."""

    __slots__ = ()

    def reveal(self, use: uses.Use) -> Array:
        if self.variable.varies:
            advice = _ADVICE.get(use, use.instead)
            if use is uses.BOOL and self.backend.compares_indices:
                advice += f"; to index, {_WRAP}"
            raise value_needed(
                f"{use.what} needs an array's value, which is not known while {self.trace.name} "
                f"traces its function; {advice}"
            )
        return super().reveal(use)


class _BodyRecorder(Recorder):
    is_body, box = True, _BodyBox

    def __init__(self, site: Site, name: str, around: Stage | None, *, trusted: bool) -> None:
        super().__init__(site.backend, site.device, probes=True, trusted=trusted)
        self.name, self._around = name, around  # type: ignore[misc]

    def draw(self, function: Callable[[], tuple[float, ...]], count: int) -> Sequence[Any]:
        if self._depth:  # its rules would get other numbers
            raise TypeError(f"{self.name}: an op that draws in its forward must be composite")
        if isinstance(self._around, Recorder):
            return self._around.draw(function, count)
        # As arrays they are inputs of the loop, which is then the same loop at every call.
        xp, device = self.backend.namespace, self.device
        with suspended():
            words = [xp.full((), int(x), dtype=xp.int32, device=device) for x in function()]
        return list(map(self.lift, words))

    def _blank_results(self, op: Any, values: Values, constants: Values | None) -> Any:
        if self.backend.target or self.backend.chunked:  # its dtypes are NumPy's
            return super()._blank_results(op, values, constants)
        return results_in_library(op, self.backend, self.device, values)


class Body(NamedTuple):
    """A traced `function`, whose first inputs are the values that it `captured`."""

    function: TracedFunction
    captured: Values
    #: Where the Python function returned None.
    gaps: tuple[int, ...] = ()

    def __call__(self, site: Site, values: Iterable[Any]) -> list[Any]:
        outs = site.call(self.function, (*map(boundary.enter, self.captured), *values))
        for at in self.gaps:
            outs.insert(at, None)
        return outs


class Site(NamedTuple):
    """Where the arrays of a loop are."""

    backend: Backend
    device: Device

    @property
    def xp(self) -> Namespace:
        return self.backend.namespace

    def is_inexact(self, like: Any) -> bool:
        """Tell whether an array or a variable can have a derivative."""
        return like.dtype is not None and self.backend.dtypes[like.dtype].inexact

    def scalar(self, dtype: DType) -> Spec:
        """Return the `Spec` of a 0-d array, with the dtype in the form that arrays report."""
        return Spec((), np.dtype(dtype) if isinstance(dtype, type) else dtype)

    def zeros(self, like: Any, *leading: int) -> Array:
        """Return zeros with the shape and dtype of an array, a variable or a `Spec`."""
        return self.xp.zeros((*leading, *like.shape), dtype=like.dtype, device=self.device)

    def or_zeros(self, value: Any, like: Any) -> Array:
        return self.zeros(like) if value is None else value

    def call(self, function: TracedFunction, values: Iterable[Any]) -> list[Any]:
        return list(function.evaluate(self.backend, tuple(map(finish, values))))

    def apply(self, op: Op[..., Any], values: Iterable[Any]) -> list[Any]:
        return list(op.apply(self.backend, tuple(map(finish, values))))

    @in_own_context
    def trace(
        self,
        function: Flat,
        likes: Sequence[Any],
        *,
        users: str | None = None,
        any_floats: bool = False,
    ) -> Body:
        """Record ``function(*boxes)``, with one box in the shape and dtype of each of `likes`.

        A float among them is passed as it is, or with `any_floats` as an input of unknown value.
        `users` is the name of the public function, if the code is a user's.
        """
        around = stage()
        # Seeing whether a closed-over array has been overwritten would wait for a GPU.
        trusted = users is None or not self.backend.on_host
        with (
            suspended(),
            _BodyRecorder(self, users or "a loop", around, trusted=trusted) as recorder,
        ):
            boxes = [_input(recorder, like, any_floats=any_floats) for like in likes]
            try:
                results = list(map(finish, function(*boxes)))
            except (TypeError, IndexError) as error:
                _explain_refusal(error)
                raise
            outputs = [recorder.variable_of(each) for each in results if each is not None]
        own = [box.variable for box in boxes if recorder.owns(box)]
        captured, relied_on = recorder.captures.settle()
        if around is not None and relied_on:  # the outer trace now depends on their contents too
            for each in relied_on:
                if isinstance(lifted := around.lift(each.value), Staged):
                    lifted.reveal(uses.BOOL)
        read = TracedFunction([], variables_in(outputs)).inputs_read()
        captured = {variable: value for variable, value in captured.items() if variable in read}
        gaps = tuple([at for at, each in enumerate(results) if each is None])
        return Body(TracedFunction([*captured, *own], outputs), tuple(captured.values()), gaps)


def _explain_refusal(error: Exception) -> None:
    """Say what to do if an array's own library, which knows no tracers, has refused one."""
    note = f"portops: if a plain array met a traced value, {_WRAP}"
    is_refusal = "Tracer" in str(error) or "0-d array has no length" in str(error)
    if is_refusal and note not in getattr(error, "__notes__", ()):
        error.add_note(note)


def _input(recorder: Recorder, like: Any, *, any_floats: bool) -> Any:
    if is_scalar(like) or like.dtype is None:
        return StagedFloat(recorder, Variable((), None, varies=True)) if any_floats else like
    return recorder.input(like)


def spec_of(value: Any) -> Spec:
    """Return the shape and dtype of an array or a variable. A float has ``()`` and None."""
    return Spec((), None) if is_scalar(value) else Spec(tuple(value.shape), value.dtype)


def slice_of(value: Any) -> Spec:
    """Return the shape and dtype of one step's share of an array."""
    return Spec(tuple(value.shape[1:]), value.dtype)


def picked(values: Sequence[Any], positions: Iterable[int]) -> list[Any]:
    """Return the values at `positions`."""
    return [values[at] for at in positions]


def with_replaced(values: Sequence[Any], positions: Iterable[int], new: Iterable[Any]) -> list[Any]:
    """Return `values` with `new` ones at `positions`."""
    changed = dict(zip(positions, new, strict=True))
    return [changed.get(at, value) for at, value in enumerate(values)]


def parts(values: Sequence[Any], *lengths: int) -> list[list[Any]]:
    """Cut `values` into lists of these lengths, and one more with the rest."""
    cut, start = [], 0
    for length in lengths:
        cut.append(list(values[start : start + length]))
        start += length
    return [*cut, list(values[start:])]
