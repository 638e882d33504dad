"""A fused function outside any transform, where it becomes one program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from portops._core.backend import Backend, is_array
from portops._core.config import override
from portops._core.plan import Run
from portops._core.tree import Structure, flatten, paths
from portops._core.warn import Warner, frames_to_caller
from portops._debug.checks import unchecked
from portops._debug.held import same_values
from portops._fuse.compile import after_fault, load, program_for, record_on_device, target_for
from portops._traced.as_op import op_of
from portops._traced.effects import Snapshot, holders
from portops._traced.generators import unseeded_generators
from portops._traced.places import SCALARS
from portops._traced.record import Closure
from portops._traced.refills import Refills
from portops._traced.surroundings import Surroundings
from portops._traced.tracings import MISSED, Kept, Subject, Tracings, as_calls_of
from portops._traced.unrolling import warn_if_long
from portops._traced.watch import Change, Watch, fingerprints, watch
from portops._transforms.boundary import read_all
from portops._transforms.traps import check_escapes, tracers_inside

# After this many traces that went stale, the function's equations are looked up before it is
# compiled. That makes tracing cheaper, and a call costlier.
_RESTLESS = 3


def _missed(*values: Any) -> Any:
    return MISSED


class OutermostTracings(Tracings):
    """What the function raises while it is traced is the caller's, and its traps are warned of."""

    def __init__(
        self, backend: Backend, subject: Subject, warner: Warner, unfused: Run, *, converts: bool
    ) -> None:
        super().__init__(backend, subject, converts=converts)
        self._warner, self._unfused = warner, unfused
        self._stale = 0
        self._refills = Refills()

    def trace(self, arguments: Sequence[Any], values: Sequence[Any]) -> Any:
        if (cause := self.drop_stale(arguments)) is not None:
            self._stale += 1
            self.subject.retraced(cause)
        closure, changed = self._record(arguments, values)
        self._stale *= not self._refills.settled
        if self._stale >= _RESTLESS and not closure.draws_inside_op:
            run = as_calls_of(op_of(closure), closure)
        else:
            run = self._compiled(closure, values)
            closure.function.forget_rules()  # it is kept only for `check`
        self.keep(Kept(changed, closure, run))
        return run(*values)

    def check(self, arguments: Sequence[Any]) -> None:
        values = read_all(arguments) if self.converts else arguments
        self.drop_stale(arguments)
        kept = [x.closure for x in self.kept if not (x.changed and x.changed(arguments))]
        before = self.subject.surroundings(arguments)
        generators, snapshot = before.random_states(), Snapshot(before, with_arrays=True)
        with override(debug=False):
            fresh, changed = self._record(arguments, values)
        generators.restore()  # the run that gives the result comes next
        snapshot.restore()
        if (used := next((each for each in kept if each.holds(values)), None)) is None:
            self.keep(Kept(changed, fresh, _missed))  # a call without `debug` will compile it
        elif not _give_the_same(used, fresh, values):
            *_, caller = frames_to_caller()
            raise RuntimeError(
                "portops: the trace of the fused function called at "
                f"{caller.f_code.co_filename}:{caller.f_lineno} no longer gives what the function "
                "gives, so something that tracing fixed has changed; pass that as an argument"
            )

    def _record(
        self, arguments: Sequence[Any], values: Sequence[Any]
    ) -> tuple[Closure, Watch | None]:
        """Trace the function. Return that with its `Watch`, if anything could change."""
        before = self.subject.surroundings(arguments)
        generators, contents = before.random_states(), fingerprints(before)
        snapshot, stored_earlier = Snapshot(before), _stored(before)
        with unseeded_generators(wanted=before.makes_generators) as unseeded:
            closure = record_on_device(self.backend, self.subject.function, values, given=arguments)
        if closure.captures_box:
            raise TypeError("the function uses a value that another transform is tracing")
        after = self.subject.surroundings(arguments)
        escapes = [where for at, (_, where) in _stored(after).items() if at not in stored_earlier]
        self._warn_of_traps(closure, escapes)
        # A new generator that the random ops were given goes on from call to call.
        if generator := generators.drawn_from() or (
            not closure.draws and max(unseeded, default="")
        ):
            self._warner.warn(
                "draw",
                f"the fused function draws from {generator}, so it is traced again at every "
                "call; draw with portops.random, or pass the numbers as an argument",
            )
            return closure, _always(Change(generator))
        if overwritten := {at for at, now in fingerprints(before).items() if now != contents[at]}:
            self._refills.buffers |= overwritten
            return closure, _always(Change("an array that it overwrites"))
        if not escapes and (state := snapshot.first_change(lambda: after)):
            return closure, _always(Change(state))
        return closure, watch(after, skip=self._refills.live(closure, after))

    def _warn_of_traps(self, closure: Closure, escapes: list[str]) -> None:
        warn_if_long(self.subject.roots[0], closure)
        for at in closure.lost_writes:
            self.subject.lost(at)
        check_escapes(self._warner, "fuse", closure.fixed.values())
        for where in escapes[:1]:
            self._warner.warn(
                "escape",
                f"the fused function stores a traced array in {where}, which will never hold a "
                "value; return it instead",
            )

    def _compiled(self, closure: Closure, values: Sequence[Any]) -> Run:
        try:
            target = target_for(self.backend)
            assert target is not None
            run = load(program_for(closure, target, values), closure, values, _missed)
        except Exception as error:
            return after_fault(error, id(self._warner), "a fused function", self._unfused)
        if not closure.relied_on:
            return run
        return lambda *values: run(*values) if closure.contents_hold() else MISSED


def _stored(surroundings: Surroundings) -> dict[int, tuple[Any, str]]:
    """Return each tracer that the code may have left around it, and where, by its `id`."""
    found: dict[int, tuple[Any, str]] = {}
    searched: dict[int, Any] = {}
    for place, held in holders(surroundings):
        for tracer in tracers_inside(held, searched):
            where = place.label if held is place.value else f"an attribute of {place.label}"
            found.setdefault(id(tracer), (tracer, where))
    return found


def _always(change: Change) -> Watch:
    return lambda arguments: change


def _give_the_same(first: Closure, second: Closure, values: Sequence[Any]) -> bool:
    def results(closure: Closure) -> tuple[list[Any], Structure]:
        # Both get the same key for each draw, and the generators are left alone.
        inputs = closure.function.inputs
        given = (*[values[at] for at in closure.positions], *closure.captured)
        keys = map(float, range(len(inputs) - len(given)))
        return flatten(
            closure.finish(closure.function.evaluate_bodies(closure.backend, (*given, *keys)))
        )

    def same(one: Any, other: Any) -> bool:
        if is_array(one) and is_array(other):
            return same_values(first.backend, one, other)
        return not isinstance(one, SCALARS) or (type(one), repr(one)) == (type(other), repr(other))

    (old, old_tree), (new, new_tree) = map(unchecked(results, tuple(values)), (first, second))
    same_tree = list(paths(old_tree, "")) == list(paths(new_tree, ""))
    return same_tree and all(map(same, old, new))
