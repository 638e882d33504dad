"""Loops and branches on JAX's arrays, as `lax`'s own wherever those can be used.

JAX never differentiates these: the bridge hands it each op's rules. On its tracers, a loop is one
primitive that `jax.vmap` batches by our rule, so that it becomes `lax` code only under `jax.jit`.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from portops._bridges.autodiff import out_of_sight
from portops._core.dtypes import Array
from portops._core.signature import Values
from portops._loops.branch import Branch
from portops._loops.calculus import mapped
from portops._loops.control import Control, controls_in, foreign_ops
from portops._loops.loop import Loop
from portops._loops.pull import Pull
from portops._traced.function import Equation, TracedFunction

#: Results, and the number of the first loop that passed its `max_steps`, or 0 if none did.
Outcome = tuple[list[Array], Array]


def _cast_like(values: Sequence[Any], likes: Sequence[Any]) -> list[Array]:
    """Drop JAX's weak types, which would not promote like the dtypes that were traced."""
    return [lax.convert_element_type(x, like.dtype) for x, like in zip(values, likes, strict=True)]


class _Staging:
    """Writes a loop or a branch, and those inside it, as `lax` code.

    That code cannot raise, so it returns an `Outcome`, from which the error is raised afterwards.
    """

    def __init__(self, op: Control) -> None:
        self._op, inside = op, controls_in(op)
        self._limited = [x for x in inside if isinstance(x, Loop) and x.form.max_steps is not None]
        self.has_tape = any(each.has_tape for each in inside)
        self.has_foreign_ops = bool(foreign_ops(op))
        self._jitted = jax.jit(lambda *values: self._control(op, values))

    def run(self, *values: Array) -> list[Array]:
        """Run on concrete arrays."""
        outs, failed = self._jitted(*values)
        if self._limited:
            self._check(failed)
        return outs

    def staged(self, *values: Array) -> list[Array]:
        """Run under `jax.jit`, where only a call back to Python can raise."""
        if self.has_tape:
            raise TypeError(
                f"{self._op.name}: reverse mode keeps something for each step, and jax.jit cannot "
                "set aside memory for an unknown number of steps; use scan, fori_loop with ints "
                "for bounds, fixed_point or forward mode, or differentiate outside jax.jit"
            )
        outs, failed = self._jitted(*values)
        if not self._limited:
            return outs
        report = partial(jax.pure_callback, self._check, jax.ShapeDtypeStruct((), bool))
        is_sound = lax.cond(failed == 0, lambda _: jnp.asarray(True), report, failed)
        return [jnp.where(is_sound, x, jnp.zeros_like(x)) for x in outs]  # or XLA drops the call

    def _check(self, failed: Any) -> Any:
        if number := int(np.asarray(failed)):
            raise RuntimeError(self._limited[number - 1].form.failure)
        return np.True_

    def _call(self, function: TracedFunction, values: Sequence[Any], failed: Array) -> Outcome:
        backend = self._op.site.backend

        def run(equation: Equation, args: Values) -> Any:
            nonlocal failed
            if not isinstance(equation.op, Control):
                return equation.op.apply(backend, args)
            outs, failed = self._control(equation.op, args, failed)
            return outs

        with out_of_sight():
            outs = function.evaluate(backend, tuple(values), run)
        return _cast_like(outs, function.outputs), failed

    def _control(self, op: Control, values: Sequence[Any], failed: Any = None) -> Outcome:
        values = _cast_like(values, op.arguments)
        failed = jnp.zeros((), jnp.int32) if failed is None else failed
        if isinstance(op, Pull):
            return self._call(op.sweeping.function, [*op.sweeping.captured, *values], failed)
        if isinstance(op, Branch):
            arms = [partial(self._call, arm) for arm in op.functions]
            return lax.cond(values[0], *arms, values[1:], failed)
        assert isinstance(op, Loop)
        return (self._while if op.form.is_tested else self._scan)(op, values, failed)

    def _scan(self, loop: Loop, values: Sequence[Any], failed: Array) -> Outcome:
        constants, carries, xs, _ = loop.grouped(values)

        def step(state: Outcome, slices: list[Array]) -> tuple[Outcome, list[Array]]:
            outs, failed = self._call(loop.body, [*constants, *state[0], *slices], state[1])
            return (outs[: loop.carries], failed), outs[loop.carries :]

        form = loop.form
        (last, failed), ys = lax.scan(step, (carries, failed), xs, form.length, form.reverse)
        return [*last, *ys], failed

    def _while(self, loop: Loop, values: Sequence[Any], failed: Array) -> Outcome:
        constants, carries, _, _ = loop.grouped(values)
        limit = loop.form.max_steps
        left = jnp.asarray(min(limit or 0, jnp.iinfo(jnp.asarray(0).dtype).max))

        def goes_on(state: tuple[list[Array], Array, Array]) -> Array:
            carries, failed, left = state
            return carries[0] & (failed == 0) & (limit is None or left > 0)

        def step(state: tuple[list[Array], Array, Array]) -> tuple[list[Array], Array, Array]:
            return *self._call(loop.body, [*constants, *state[0]], state[1]), state[2] - 1

        last, failed, _ = lax.while_loop(goes_on, step, (carries, failed, left))
        if limit is not None:
            failed = jnp.where(last[0] & (failed == 0), self._limited.index(loop) + 1, failed)
        return last, failed


def _on_concrete_arrays(*values: Array, op: Control) -> Sequence[Array]:
    staging = op.derived(_Staging)
    with out_of_sight():
        if staging.has_tape or staging.has_foreign_ops:
            return op.step_by_step(tuple(map(jnp.asarray, values)))
        return staging.run(*values)


def _batched(values: Values, axes: Values, *, op: Control) -> tuple[list[Array], list[int]]:
    own = [at for at, axis in enumerate(axes) if axis is not None]
    moved = [
        x if at is None else jnp.moveaxis(x, at, 0) for x, at in zip(values, axes, strict=True)
    ]
    with out_of_sight():
        outs = mapped(lambda *x: op.site.apply(op, x), moved, own, moved[own[0]].shape[0])
    return outs, [0] * len(outs)


def _results(*values: Any, op: Control) -> list[Any]:
    return [jax.core.ShapedArray(each.shape, each.dtype) for each in op.results]


def _staged(*values: Array, op: Control) -> list[Array]:
    return op.derived(_Staging).staged(*values)


_CONTROL = Primitive("portops_control")
_CONTROL.multiple_results = True
_CONTROL.def_impl(_on_concrete_arrays)
_CONTROL.def_abstract_eval(_results)
mlir.register_lowering(_CONTROL, mlir.lower_fun(_staged, multiple_results=True))
batching.primitive_batchers[_CONTROL] = _batched


def run_control(op: Control, values: Values) -> Any:
    """Serve as `Backend.run_control`."""
    return NotImplemented if op.has_tape else _CONTROL.bind(*values, op=op)
