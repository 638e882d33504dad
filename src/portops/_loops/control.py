"""What loops and branches share: an op that holds traced functions, and transforms as they do.

A *rule* of such an op builds its transformed form out of more such ops. It is recorded once.

These name sets of positions, here and in the rest of the package:

- `moving`: the arguments that are being differentiated.
- `seeded`: the results that have a cotangent.
- `at_hand`: the arguments that the backward pass has anyway, so that keeping them costs nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from portops._core.backend import Backend
from portops._core.config import SETTINGS
from portops._core.derivatives import Derivatives, Positions
from portops._core.dtypes import Spec
from portops._core.hooks import hooks
from portops._core.keys import exact_key, is_constant
from portops._core.namespace import Namespace
from portops._core.op import Op
from portops._core.operation import Operation, cache_beside
from portops._core.plan import Run, on_device_of, quiet
from portops._core.results import finish
from portops._core.signature import Values
from portops._core.trace import Stage, comes_from_needing_a_value, newest_trace, stage, suspended
from portops._core.walk import reachable
from portops._loops.bodies import Site, picked, spec_of
from portops._traced.function import (
    Calculation,
    TracedFunction,
    Variable,
    equations_for,
    variables_in,
)
from portops._traced.record import Recorder
from portops._traced.surroundings import Surroundings
from portops._traced.watch import watch
from portops._transforms import boundary
from portops._transforms.batch import Batched, BatchTrace
from portops._transforms.forward import Dual, ForwardTrace
from portops._transforms.tape import ReverseTrace, Step

T = TypeVar("T")
#: Cotangents by position. Those that are zero are left out.
Cotangents = dict[int, Any]


class Sweeps(NamedTuple):
    """An op's work in reverse mode, cut in two."""

    #: ``forward(values)`` gives the results, and then the *residuals* that `backward` needs.
    forward: Callable[[Sequence[Any]], list[Any]]
    #: ``backward(values, residuals, cotangents, totals)`` adds the arguments' shares to `totals`.
    backward: Callable[[Sequence[Any], Sequence[Any], Cotangents, Cotangents], None]
    #: Whether a residual is a tape, which only these two halves may see.
    has_tape: bool


class _ControlDerivatives(Derivatives):
    op: Control

    def varying(self, positions: Sequence[int]) -> Positions:
        return tuple([at for at in positions if self.op.reach((at,), by_derivatives=True)])

    def needs(self, positions: Positions, count: int) -> tuple[set[int], bool]:
        return set(range(count)), False

    def transposed(self, positions: Positions, count: int, xp: Namespace, *flat: Any) -> Values:
        seeded = tuple([at for at in range(count) if flat[at] is not None])
        given = (*flat[2 * count :], *picked(flat, seeded))
        return tuple(self.op.by_rule(type(self.op).pull, (positions, seeded), given))

    def linearized(self, positions: Positions, count: int, xp: Namespace, *flat: Any) -> Values:
        given = (*flat[len(positions) + count :], *flat[: len(positions)])
        return tuple(self.op.by_rule(_tangents_only, (positions,), given))


def _tangents_only(op: Control, moving: Positions, *given: Any) -> list[Any]:
    return _with_tangents(op, moving, *given)[len(op.results) :]


def _with_tangents(op: Control, moving: Positions, *given: Any) -> list[Any]:
    count = len(op.arguments)
    outs, tangents = op.push(given[:count], dict(zip(moving, given[count:], strict=True)))
    return [*outs, *map(tangents.get, range(len(outs)))]


class Control(Op[..., Any]):
    """An op that holds traced `functions`. All that they close over is among its arguments."""

    derivatives_type = _ControlDerivatives
    #: Whether a tape is among its arguments or its results.
    has_tape = False
    #: Whether reverse mode runs it again, rather than keep its residuals.
    is_recomputed = False

    def __init__(
        self,
        name: str,
        site: Site,
        functions: Sequence[TracedFunction],
        arguments: Sequence[Spec],
        results: Sequence[Spec],
    ) -> None:
        def forward(xp: Namespace, /, *values: Any) -> Any:
            return self.run(*values)

        super().__init__(forward, name=name, primitive=True, widen=False, fusible=False)
        self.site, self.functions = site, tuple(functions)
        self.arguments, self.results = tuple(arguments), tuple(results)
        self.defshape(lambda: list(self.results))

    # What each kind of control op defines.

    def step_by_step(self, values: Values) -> Sequence[Any]:
        """Run on plain arrays, with Python's own control flow."""
        raise NotImplementedError

    def running(self) -> Sequence[TracedFunction]:
        """Return the functions that `step_by_step` evaluates."""
        return self.functions

    def _reach(self, positions: Positions, by_derivatives: bool) -> Positions:
        raise NotImplementedError

    def push(
        self, values: Sequence[Any], tangents: Mapping[int, Any]
    ) -> tuple[list[Any], dict[int, Any]]:
        """The rule for the results and their tangents."""
        raise NotImplementedError

    def batch(self, positions: Positions, size: int, *values: Any) -> list[Any]:
        """The rule for a first axis of the values at `positions`, and of the results they reach."""
        raise NotImplementedError

    def pull(self, moving: Positions, seeded: Positions, *given: Any) -> list[Any]:
        """The rule for the cotangents at `moving`, `given` the values and those at `seeded`."""
        raise NotImplementedError

    def sweeps(
        self, values: Sequence[Any], moving: Positions, seeded: Positions, at_hand: Positions
    ) -> Sweeps | None:
        """Cut reverse mode into a forward and a backward sweep, if it can be."""
        return None

    # What follows from those.

    def reach(self, positions: Positions, *, by_derivatives: bool) -> Positions:
        """Return the results whose values, or whose derivatives, depend on these arguments."""
        return self.derived(type(self)._reach, positions, by_derivatives)

    def inlined(self, *values: Any) -> list[Any]:
        """Apply the op. Unlike `apply`, this builds it anew, with the floats as they are now."""
        raise NotImplementedError

    def remembered(self, make: Callable[[], T], *key: Hashable) -> T | None:
        """Return what `make` traces, once for each `key`; None if it looks at a float's value."""
        if entry := self.derived(_unset, *key):
            return entry[0]
        try:
            made: Any = make()
        except TypeError as error:
            has_floats = any(each.dtype is None for each in self.arguments)
            if not (has_floats and comes_from_needing_a_value(error)):
                raise
            made = None
        # A constant that was made under `jax.jit` lasts only as long as that call.
        if made is None or all(map(self.site.backend.has_elements, made.captured)):
            entry.append(made)
        return made

    def by_rule(self, rule: Callable[..., Any], key: Values, given: Sequence[Any]) -> list[Any]:
        """Return ``rule(self, *key, *given)``, from a trace that is made once for each `key`."""
        given, bound = list(map(finish, given)), partial(rule, self, *key)
        body = self.remembered(partial(self.site.trace, bound, given, any_floats=True), rule, key)
        return list(map(finish, bound(*given) if body is None else body(self.site, given)))

    def apply(self, backend: Backend, values: Values) -> Any:
        trace = newest_trace(values) or stage()
        if trace is not None and (not isinstance(trace, Stage) or trace.backend is backend):
            return self.under(trace, backend, values)
        if backend.intercept is not None and not backend.chunked:
            return backend.intercept(self, values)
        return self.run_unfused(backend, values)

    def under(self, trace: Any, backend: Backend, values: Values) -> Any:
        if isinstance(trace, Recorder):
            return trace.process(self, backend, values)
        if trace is trace.stage:  # Dask's, which has the steps' ops to group
            with suspended():
                return self.apply(backend, tuple(map(trace.array_of, values)))
        own, below = trace.unboxed(values)
        if type(trace) is BatchTrace:
            outs = self.by_rule(type(self).batch, (own, trace.size), below)
            for at in self.reach(own, by_derivatives=False):
                outs[at] = Batched(trace, backend, outs[at])
            return tuple(outs)
        if not (moving := self.derivatives.varying(own)):
            return self.apply(backend, below)
        if type(trace) is ForwardTrace:
            flat = self.by_rule(
                _with_tangents, (moving,), (*below, *[values[at].tangent for at in moving])
            )
            pairs = zip(flat, flat[len(self.results) :], strict=False)
            return tuple([x if t is None else Dual(trace, backend, x, t) for x, t in pairs])
        assert type(trace) is ReverseTrace
        step = self.taping(own, moving) or Step(self, backend, own)
        outs, reached = step.tape(*values), self.reach(moving, by_derivatives=True)
        return tuple(
            [
                out.value if trace.owns(out) and at not in reached else out
                for at, out in enumerate(outs[: len(self.results)])
            ]
        )

    def taping(self, own: Positions, moving: Positions) -> Step | None:
        """Return a step that keeps residuals, so that the pullback need not run the op again."""
        return None

    def run(self, *values: Any) -> Values:
        """Run on plain arrays."""
        now = SETTINGS.get()
        return self.derived(_executor, now.jit and not now.debug)(*values)

    def unfused(self, backend: Backend, values: Values) -> Run:
        def run(*values: Any) -> Values:
            with suspended():
                return self.run(*values)

        return quiet(on_device_of(run, values) if backend.has_current_device else run)

    def runner(self, backend: Backend, values: Values) -> Run:
        return self.derived(_executor, True)

    def why_no_kernel(self) -> str:
        return "it runs its own code, in which the kernels of its body are called"

    def sources(self) -> list[Any]:
        return _ops_in(self.functions)


def shared(kind: Callable[..., T], site: Site, options: Hashable, *functions: TracedFunction) -> T:
    """Return ``kind(site, options, *functions)``: the same op, with its code, if traced anew."""
    make = partial(kind, site, options, *functions)
    keys = [_key(site, each) for each in functions]
    if None in keys:
        return make()
    ops = _ops_in(functions)
    cache, key = cache_beside(ops), (kind, site.backend, str(site.device), options, *keys)
    if (found := cache.get(key)) is not None and not (found[1] and found[1](())):
        return found[0]
    # The rules of a user's op are not among the equations, and may read what changes.
    users = [op for op in _leaf_ops(ops) if not op.builtin]
    around = Surroundings(*users) if users else None
    if around is not None and (around.is_partial or around.is_unpredictable):
        return make()
    return cache.put(key, (make(), around and watch(around)))[0]


def _unset(op: Control, *key: Hashable) -> list[Any]:
    """Return an empty slot, for `Control.remembered` to fill."""
    return []


def _executor(op: Control, compiles: bool) -> Run:
    """Return the function that runs `op`: native code, the library's own loop, or Python's."""
    backend = op.site.backend
    if compiles and backend.on_host and not op.has_tape and (native := hooks.compile_control(op)):
        return native

    def run(*values: Any) -> Values:
        outs = backend.run_control(op, values) if backend.run_control else NotImplemented
        outs = op.step_by_step(values) if outs is NotImplemented else outs
        return tuple(outs if op.has_tape else boundary.unshared(outs, values))

    return run


def _ops_in(functions: Iterable[TracedFunction]) -> list[Operation]:
    ops = {each.op: None for function in functions for each in function.equations}
    return [op for op in ops if type(op) is not Calculation]


def _leaf_ops(ops: Iterable[Operation]) -> list[Operation]:
    """Return `ops`, with the ops inside each control op in its place."""
    return [x for op in ops for x in (_leaf_ops(op.sources()) if isinstance(op, Control) else [op])]


def foreign_ops(op: Control) -> list[Operation]:
    """Return the users' primitives inside an op, which may need the elements of their arrays."""
    functions = [function for each in controls_in(op) for function in each.running()]
    ops = [
        equation.op  # those that the forwards of other ops call too
        for function in functions
        for equation in equations_for(function.outputs, lambda each: each.body or each.args)
        if type(equation.op) is not Calculation and not isinstance(equation.op, Control)
    ]
    return [each for each in ops if each.is_foreign]


def controls_in(op: Control) -> list[Control]:
    """Return an op, and all the loops and branches that run inside it."""

    def inside(outer: Control) -> list[Control]:
        return [each for each in _ops_in(outer.running()) if isinstance(each, Control)]

    return list(reachable([op], inside))


def _key(site: Site, function: TracedFunction) -> Hashable | None:
    """Return what two functions share if they and their ops' forwards compute the same."""
    numbers = {variable: number for number, variable in enumerate(function.inputs)}
    key: list[Any] = [(each.shape, each.dtype) for each in function.inputs]
    for equation in equations_for(function.outputs, lambda x: (*x.args, *(x.body or ()))):
        key += (equation.op, equation.checkpointed)
        for arg in (*equation.args, *(equation.body or ())):
            if type(arg) is Variable:
                key.append(numbers[arg])
            elif type(arg) is float or is_constant(arg):
                key.append(exact_key(arg))
            elif type(arg) is type(site.device) or type(arg) in map(type, site.backend.dtypes):
                key.append(str(arg))
            else:
                return None
        for result in variables_in(equation.results):
            numbers[result] = len(numbers)
    return (*key, None, *[numbers[each] for each in function.outputs])


def reached(
    site: Site, function: TracedFunction, positions: Iterable[int], *, by_derivatives: bool
) -> set[Variable]:
    """Return the variables whose values, or whose derivatives, depend on the inputs there."""
    found = set(picked(function.inputs, positions))
    for equation in function.equations:
        own = tuple(
            [at for at, x in enumerate(equation.args) if type(x) is Variable and x in found]
        )
        if not own:
            continue
        results: Sequence[Any] = equation.results
        if isinstance(equation.op, Control):
            results = picked(results, equation.op.reach(own, by_derivatives=by_derivatives))
        elif by_derivatives and not equation.op.derivatives.varying(own):
            continue
        found.update(x for x in variables_in(results) if not by_derivatives or site.is_inexact(x))
    return found


def reached_outputs(
    site: Site, function: TracedFunction, positions: Iterable[int], *, by_derivatives: bool
) -> Positions:
    """Return the positions of the outputs among the `reached` variables."""
    found = reached(site, function, positions, by_derivatives=by_derivatives)
    return tuple([at for at, output in enumerate(function.outputs) if output in found])


def specs_of(values: Iterable[Any]) -> list[Spec]:
    """Return the shape and dtype of each array or variable."""
    return list(map(spec_of, values))
