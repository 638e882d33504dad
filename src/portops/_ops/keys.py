"""Keys for random bits, and the ops that draw them: `rng` is a run-time input of their kernels."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextvars import ContextVar
from enum import Enum
from functools import lru_cache, partial
from typing import Any, Concatenate, Unpack

import numpy as np

from portops._core.backend import Backend
from portops._core.builtin import builtin
from portops._core.config import SETTINGS
from portops._core.hooks import hooks
from portops._core.namespace import Namespace
from portops._core.op import Op, Options, P, R
from portops._core.operation import Reason
from portops._core.plan import CompilingPlan, Plan, Run
from portops._core.results import wrap
from portops._core.shelter import imported
from portops._core.signature import Values
from portops._core.trace import Trace, stage

#: What ``rng=`` takes, as in Scientific Python's SPEC 7.
Rng = Any


class _Lent(Enum):
    RNG = "whichever `rng` the call that is running was given"


_CALLERS_RNG: ContextVar[Rng] = ContextVar("portops_rng")


def check_rng(rng: Rng) -> None:
    """Raise unless ``rng=`` takes this."""
    if rng is None or type(rng) is (random := imported("numpy.random")).Generator:
        return
    sources = (random.Generator, random.BitGenerator, random.SeedSequence)
    if isinstance(rng, bool) or not isinstance(rng, (int, np.integer, *sources)):
        raise TypeError(f"rng must be None, an int or a numpy.random.Generator, got {rng!r}")
    if isinstance(rng, (int, np.integer)) and rng < 0:
        raise ValueError(f"rng must not be negative, got {rng}")


def _next_bits(rng: Rng) -> int:
    check_rng(rng)
    random = imported("numpy.random")
    generator = random.default_rng(rng)
    if type(bits := generator.bit_generator) is random.PCG64:  # the same, and far quicker
        return bits.random_raw()
    return int(generator.integers(2**64, dtype=np.uint64))


_first_bits = lru_cache(maxsize=256)(_next_bits)


def _draw(rng: Rng) -> tuple[float, float]:
    rng = _CALLERS_RNG.get() if rng is _Lent.RNG else rng
    if rng is None:
        bits = int.from_bytes(os.urandom(8))
    else:
        bits = _first_bits(rng) if type(rng) is int else _next_bits(rng)
    return (bits >> 32) - 2.0**31, (bits & 0xFFFFFFFF) - 2.0**31


def draw_key(rng: Rng) -> tuple[Any, Any]:
    """Draw two key words on the host; under `fuse`, arrange for a draw at every call.

    They are floats because a kernel takes floats at run time, but is built for each int.
    """
    if (around := stage()) is None:
        return _draw(rng)
    if rng is not _Lent.RNG:
        check_rng(rng)
    first, second = around.draw(partial(_draw, rng), 2)
    return wrap(first), wrap(second)


def _lending(plan: Plan) -> Run:
    def run(*values: Any) -> Any:
        token = _CALLERS_RNG.set(values[-1])
        try:
            return plan.run(*values[:-1], _Lent.RNG)
        finally:
            _CALLERS_RNG.reset(token)

    return run


class RandomOp(Op[P, R]):
    """A composite op whose last parameter is `rng`. On a GPU, one program serves every `rng`."""

    def __init__(
        self, forward: Callable[Concatenate[Namespace, P], R], **options: Unpack[Options]
    ) -> None:
        defaults: Options = {"composite": True, "fusible": False}
        super().__init__(forward, **(defaults | options))
        self.keyed_by_type = (len(self.parameters.names) - 1,)

    def _lends(self, backend: Backend, values: Values) -> bool:
        return backend.compiles_always() and self.may_compile(backend, values[:-1])

    def plan(self, backend: Backend, values: Values) -> Plan:
        if values[-1] is _Lent.RNG or not self._lends(backend, values):
            return super().plan(backend, values)
        return Plan(_lending(super().plan(backend, (*values[:-1], _Lent.RNG))))

    def new_plan(self, backend: Backend, values: Values) -> Plan:
        if values[-1] is not _Lent.RNG or not SETTINGS.get().jit:
            return super().new_plan(backend, values)
        compile = partial(hooks.compile, self, backend, Reason.ASKED)
        return CompilingPlan(self.unfused(backend, values), compile)

    def plan_under(self, trace: Trace, backend: Backend, values: Values) -> Run | None:
        run = hooks.plan_composite(self, trace, backend, (*values[:-1], _Lent.RNG))
        return run and _lending(Plan(run))


def random_op(
    **options: Unpack[Options],
) -> Callable[[Callable[Concatenate[Namespace, P], R]], Op[P, R]]:
    """Define a built-in `RandomOp`."""
    return lambda forward: builtin(RandomOp(forward, **options))
