"""Plans: what was decided once about a kind of call, as a function that does the rest."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy import ndarray

from portops._core.backend import BY_TYPE
from portops._core.signature import Values
from portops._core.trace import ACTIVE

F = TypeVar("F", bound=Callable[..., Any])
Run: TypeAlias = Callable[..., Any]
#: ``(values, otherwise)`` gives a compiled function for such values, or None to stay unfused.
#: That function hands on to ``otherwise(*values)`` any call that it was not made for.
Compiler: TypeAlias = Callable[[Values, Run], Run | None]

#: A plan compiles once it has done this much work unfused, counted in elements...
WORTH_COMPILING = 2**20
#: ...where the Python in each call counts as this many.
CALL_COST = 2**13
# Programs kept by one plan. They differ in memory layouts, or in what they observed of floats.
_MAX_PROGRAMS = 16


def in_own_context(function: F) -> F:
    """Run `function` in a copy of the context, so even Ctrl-C leaves no trace or setting on."""

    def run(*args: Any, **kwargs: Any) -> Any:
        return contextvars.copy_context().run(function, *args, **kwargs)

    return cast(F, run)


class Plan:
    """``run(*values)`` gives the result of every call that has this plan's key."""

    __slots__ = ("run",)

    def __init__(self, run: Run) -> None:
        self.run = run


class CompilingPlan(Plan):
    """Runs unfused until the calls so far, each of which `cost` that much, would repay compiling.

    It counts work and not time, so that a program computes the same bits at every run.
    """

    __slots__ = ("_compile", "_cost", "_programs", "_unfused", "_work")

    def __init__(self, unfused: Run, compile: Compiler, cost: int = WORTH_COMPILING) -> None:
        self._unfused, self._compile, self._cost = unfused, compile, cost
        self._work = self._programs = 0
        self.run = self._count

    def _count(self, *values: Any) -> Any:
        self._work += self._cost
        if self._work < WORTH_COMPILING:
            return self._unfused(*values)
        self._work = 0
        # A program hands the calls that it cannot take to the one before. A full chain starts anew.
        keeps_earlier = self._programs % _MAX_PROGRAMS
        otherwise = self.run if keeps_earlier else self._count
        program = in_own_context(self._compile)(values, otherwise)
        if program is None:
            self._cost = 0
            self.run = self.run if self._programs else self._unfused
            return self._unfused(*values)
        self._programs += 1
        self.run = program
        return program(*values)


# Ops emit no floating-point warning, as kernels do not. `np.errstate` costs more than a small
# ufunc, so the context variable behind it is set directly.
_ERRSTATE: Any = np._core.umath._extobj_contextvar  # type: ignore[attr-defined]
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")
_IGNORE_ALL, _quiet_context = _QUIET[_ERRSTATE], _QUIET.copy


def quiet(function: Run, finish: Callable[[Any], Any] | None = None) -> Run:
    """Return `function` with NumPy's warnings off. `finish` gets any result but a NumPy array."""
    if isinstance(function, np.ufunc) and function.nin <= 2 and finish is not None:
        return _quiet_ufunc(function, finish)

    def run(*values: Any) -> Any:
        before = _ERRSTATE.get()
        try:  # Ctrl-C may come right after the next line, which would lose a token
            _ERRSTATE.set(_IGNORE_ALL)
            out = function(*values)
        finally:
            _ERRSTATE.set(before)
        return out if type(out) is ndarray or finish is None else finish(out)

    return run


def quiet_and_untraced(function: Run, finish: Callable[[Any], Any]) -> Run:
    """Like `quiet`, and run `function` as if no transform were active.

    Otherwise a loop, a transform or `zeros_like` in it would give tracers, which an `xp` for plain
    arrays cannot take.
    """

    def inside(values: Values) -> Any:
        _ERRSTATE.set(_IGNORE_ALL)
        if ACTIVE.get() is not None:
            ACTIVE.set(None)
        return function(*values)

    def run(*values: Any) -> Any:
        out = contextvars.copy_context().run(inside, values)  # cheaper than setting both back
        return out if type(out) is ndarray else finish(out)

    return run


def _quiet_ufunc(ufunc: np.ufunc, finish: Callable[[Any], Any]) -> Run:
    """A ufunc reads no other context variable, so it can run in a context that is quiet already."""

    def unary(x: Any) -> Any:
        out = _quiet_context().run(ufunc, x)
        return out if type(out) is ndarray else finish(out)

    def binary(x1: Any, x2: Any) -> Any:
        out = _quiet_context().run(ufunc, x1, x2)
        return out if type(out) is ndarray else finish(out)

    return unary if ufunc.nin == 1 else binary


def on_device_of(function: Run, values: Iterable[Any]) -> Run:
    """Make `function` run with the device of the first CuPy array among `values` current."""
    arrays = (x for x in values if BY_TYPE.get(type(x)) and not isinstance(x, np.generic))
    device = next((array.device for array in arrays), None)
    if device is None:
        return function

    def placed(*args: Any, **kwargs: Any) -> Any:
        with device:
            return function(*args, **kwargs)

    return placed
