"""The one way that work is run: to the newest trace, or else a bridge, a kernel or the library."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from enum import Enum, auto
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from portops._core.backend import Backend, is_array
from portops._core.cache import PlanCache
from portops._core.config import SETTINGS
from portops._core.dtypes import Key
from portops._core.hooks import hooks
from portops._core.keys import SIMPLE, describe, is_constant
from portops._core.namespace import Namespace
from portops._core.plan import (
    CALL_COST,
    CompilingPlan,
    Plan,
    Run,
    on_device_of,
    quiet,
    quiet_and_untraced,
)
from portops._core.results import finish, holds_box, map_outputs, run_traced, wrap
from portops._core.shapes import broadcast_shapes
from portops._core.signature import Values
from portops._core.trace import Box, Trace, newest_trace, next_level, suspended
from portops._core.tree import flatten

if TYPE_CHECKING:
    from portops._core.derivatives import Derivatives

T = TypeVar("T")


class Tier(Enum):
    """How much of an operation the traces see."""

    #: One step, with rules. Its forward is never traced, so it may call anything.
    PRIMITIVE = auto()
    #: One step, with rules. Only the compiler looks into its forward.
    RULED = auto()
    #: Just the ops that its forward calls. It has no rules, and may draw random numbers.
    COMPOSITE = auto()
    #: Just the ops that it calls. portops made it from other ops, such as from their rules.
    DERIVED = auto()


class Reason(Enum):
    """Why something is compiled."""

    ASKED = auto()  # it is a function given to `fuse`
    LARGE = auto()  # its arrays are large
    FREQUENT = auto()  # its arrays are small, but it has been called often


class Operation:
    """A function of a flat tuple of values, which have been checked: an op, or one made of ops."""

    derivatives: Derivatives
    #: Whether it is compiled at its first call on large arrays.
    fusible = True
    #: Whether a result may share memory with an argument.
    shares_memory = False
    #: What `debug=True` adds when its derivative makes NaN.
    nan_advice = ""
    #: Whether it is one of portops' own, which live as long as the process.
    builtin = False
    #: The functions that a user has put in the place of its forward, by back end.
    stand_ins: dict[str, Callable[..., Any]]
    #: ``remember(op, out, values)`` gives the boxes among its results their `provenance`.
    remember: Callable[..., None] | None = None
    #: If an argument has a `provenance`, each ``rewrite(trace, backend, values)`` is tried in turn.
    #: One that does not return None gives the result.
    rewrites: tuple[Callable[..., Any], ...] = ()

    def __init__(self, name: str, tier: Tier) -> None:
        self.name, self.tier, self.stand_ins = name, tier, {}
        #: Whether something may have been cached from its definition.
        self.used = False
        #: Whether, on plain arrays, its code runs as it would outside any transform. The forward of
        #: an op with rules does, and so do rules. The steps of a composite count as the caller's.
        self.hides_transforms = tier is Tier.RULED
        self._age = next_level()
        self._plans: PlanCache[Plan] = PlanCache(1024)
        self._derived: PlanCache[Any] = PlanCache(256)

    @property
    def is_foreign(self) -> bool:
        """Whether it is a user's primitive, which may call code that takes no tracers."""
        return self.tier is Tier.PRIMITIVE and not self.builtin

    def apply(self, backend: Backend, values: Values) -> Any:
        """Run on boxes, plain arrays and parameters."""
        if backend.intercept is not None and newest_trace(values) is None:
            return backend.intercept(self, values)
        key: list[Key] = [backend, SETTINGS.get()]
        for value in values:  # the key of `plan`, with `describe` written out for the commonest
            if (kind := type(value)) is np.ndarray:
                key.append((value.dtype, value.shape))
            elif kind in SIMPLE:
                key.append((kind, value))
            elif isinstance(value, Box):
                return self.under(newest_trace(values), backend, values)
            else:
                key.append(describe(value))
        return (self._plans.get(tuple(key)) or self.plan(backend, values)).run(*values)

    def under(self, trace: Any, backend: Backend, values: Values) -> Any:
        """Show this operation to `trace`, as one step or as the ops that it calls."""
        if self.tier in _ONE_STEP or (backend.name in self.stand_ins and trace is trace.stage):
            for rewrite in self.rewrites if self.rewrites and _has_provenance(values) else ():
                if (out := rewrite(trace, backend, values)) is not None:
                    return out
            out = trace.process(self, backend, values)
            if self.remember is not None:
                self.remember(self, out, values)
            return out
        return run_traced(backend, self.evaluate, values)

    def plan_under(self, trace: Trace, backend: Backend, values: Values) -> Run | None:
        """Return a function that does the work of `under` for values like these, if one helps."""
        if self.tier not in _ONE_STEP or (self.rewrites and _has_provenance(values)):
            return None
        run, remember = trace.plan(self, backend, values), self.remember
        if remember is None:
            return run

        def remembering(*values: Any) -> Any:
            remember(self, out := run(*values), values)
            return out

        return remembering

    def plan(self, backend: Backend, values: Values) -> Plan:
        """Return the plan for plain values like these."""
        key = (backend, SETTINGS.get(), *map(describe, values))
        return self._plans.get(key) or self._plans.put(key, self.new_plan(backend, values))

    def new_plan(self, backend: Backend, values: Values) -> Plan:
        """Choose between the library's functions and kernels."""
        self.used = True
        settings, unfused = SETTINGS.get(), self.unfused(backend, values)
        if settings.debug or not (
            backend.target and settings.jit and self.may_compile(backend, values)
        ):
            return Plan(unfused)
        size = _largest_size(values)
        large = size >= backend.compile_from
        if self.fusible and (large or settings.compile_all):
            return CompilingPlan(unfused, partial(hooks.compile, self, backend, Reason.LARGE))
        on_gpu = size > 1 and self.tier is Tier.COMPOSITE and backend.compiles_always()
        if on_gpu and self.gains_when_small(backend, values):  # each step would be a launch
            compile = partial(hooks.compile, self, backend, Reason.LARGE)
            return CompilingPlan(unfused, compile, CALL_COST)
        # Compiling an op that is not fusible saves only Python's time, so its arrays must be tiny.
        too_large = large or (size > CALL_COST and not self.fusible)
        if too_large or not self.gains_when_small(backend, values):
            return Plan(unfused)
        compile = partial(hooks.compile, self, backend, Reason.FREQUENT)
        if settings.compile_all:
            return CompilingPlan(unfused, compile)
        return CompilingPlan(unfused, compile, size + CALL_COST)

    def may_compile(self, backend: Backend, values: Values) -> bool:
        """Tell whether one trace of such a call would hold for all the calls with its key."""
        return all(is_array(each) or type(each) is float or is_constant(each) for each in values)

    def gains_when_small(self, backend: Backend, values: Values) -> bool:
        """Tell whether compiling would save time on small arrays too."""
        return True

    def evaluate(self, xp: Namespace, *values: Any) -> Any:
        """Run the forward, on tracers or on plain arrays."""
        raise NotImplementedError

    def runner(self, backend: Backend, values: Values) -> Run:
        """Return the quickest function that computes the results for plain values like these."""
        return partial(self.evaluate, backend.eager)

    def unfused(self, backend: Backend, values: Values) -> Run:
        """Return `runner`, made to give arrays, with no warning, on the values' own device."""
        quieted = quiet_and_untraced if self.hides_transforms else quiet
        run = quieted(self.runner(backend, values), self._finished)
        if backend.has_current_device:
            run = on_device_of(run, values)
        if (SETTINGS.get().staging and self.tier is not Tier.COMPOSITE) or self.is_foreign:
            run = suspended()(run)  # the arrays that it makes must be plain too
        return partial(hooks.checked, self, backend, run) if SETTINGS.get().debug else run

    def run_unfused(self, backend: Backend, values: Values) -> Any:
        """Run on plain arrays in the library's own functions, with no plan."""
        return self.unfused(backend, values)(*values)

    def _finished(self, out: Any) -> Any:
        """Return a forward's results as arrays, unwrapping tracers and NumPy's scalars."""
        if type(out) is tuple and _PLAIN.issuperset(map(type, out)):
            return out
        out = map_outputs(finish, out)
        if not holds_box(out):
            return out
        if self.tier in _ONE_STEP:
            raise TypeError("the forward uses a traced value that is not one of its arguments")
        return map_outputs(wrap, out) if self.tier is Tier.COMPOSITE else out

    def derived(self, make: Callable[..., T], *args: Hashable) -> T:
        """Return ``make(self, *args)``, which is kept until a definition changes."""
        if (found := self._derived.get(key := (make, *args))) is None:
            found = self._derived.put(key, make(self, *args))
        return found

    def sources(self) -> list[Any]:
        """Return the other operations that define this one, and the functions that tracing runs."""
        raise NotImplementedError


_PLAIN = frozenset({np.ndarray, type(None)})
_ONE_STEP = (Tier.PRIMITIVE, Tier.RULED)


def _has_provenance(values: Values) -> bool:
    for value in values:  # noqa: SIM110 - a generator would cost more than the test
        if isinstance(value, Box) and value.provenance is not None:
            return True
    return False


class Derived(Operation):
    """``function(xp, *values)`` as an operation. The function does the work of `origins`."""

    shares_memory = True

    def __init__(self, name: str, function: Callable[..., Any], *origins: Operation) -> None:
        super().__init__(name, Tier.DERIVED)
        self.function, self.origins = function, origins

    def evaluate(self, xp: Namespace, *values: Any) -> Any:
        return self.function(xp, *values)

    def runner(self, backend: Backend, values: Values) -> Run:
        return partial(self.function, backend.eager)

    def sources(self) -> list[Any]:
        return list(self.origins)


_BESIDE_BUILTINS: PlanCache[Any] = PlanCache(256)


def cache_beside(ops: Iterable[Any]) -> PlanCache[Any]:
    """Return a cache for something that is made of `ops`.

    It belongs to the newest of them that is a user's, so that it keeps no such op alive.
    """
    mortal = [op for op in ops if isinstance(op, Operation) and not op.builtin]
    return max(mortal, key=lambda op: op._age)._derived if mortal else _BESIDE_BUILTINS


def _largest_size(values: Values) -> int:
    """Return the size of the largest array, or of what the arrays broadcast to."""
    shapes = [each.shape for each in flatten(values)[0] if is_array(each)]
    try:
        return max(map(math.prod, (broadcast_shapes(*shapes), *shapes)))
    except ValueError:
        return max(map(math.prod, shapes))
